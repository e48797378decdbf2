//! What this node can and cannot measure, found by running the real sampler for a moment.

mod access;
mod render;
mod sources;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::mpsc;

use perstep_config::{AgentConfig, SourcesConfig};
use perstep_proto::v1::{Batch, Device, Holder, Metric, NodeInfo, Problem};

use crate::job::Scope;
use crate::node;
use crate::sampler::Sampler;
use crate::scrape::Status;
use access::Finding;
use sources::SourceReport;

/// Rates need two readings, so devices are sampled for this many seconds.
const SAMPLED_TICKS: u32 = 3;
/// A driver that has not answered in this many seconds is reported as it is.
const MOST_TICKS: u32 = 15;

struct DeviceReport {
    device: Device,
    measured: BTreeSet<Metric>,
    holders: Vec<Holder>,
}

/// The outcome of a check. It displays as text for people.
pub struct Checkup {
    node: NodeInfo,
    devices: Vec<DeviceReport>,
    problems: Vec<Problem>,
    sources: Vec<SourceReport>,
    processes: Finding,
    state_dir: Finding,
    advisor: Finding,
}

impl Checkup {
    /// Takes a few seconds. It writes nothing and sends no batch, so it may run beside an agent.
    pub async fn run(config: &AgentConfig) -> anyhow::Result<Self> {
        // Each endpoint must be read twice within those few seconds.
        let sources = SourcesConfig { interval_seconds: 1, ..config.sources.clone() };
        let config = &AgentConfig { sources, ..config.clone() };
        let sampler = Sampler::start(Scope::Machine, config, &node::random_id())?;
        let batches = tokio::task::spawn_blocking(move || sample(sampler));
        let advisor = access::advisors(config.targets()).await?;
        let (batches, endpoints) = batches.await?;
        let last = batches.last().cloned().unwrap_or_default();
        let roster = last.roster.unwrap_or_default();
        let report = |(device, position): (Device, u32)| {
            let holdings = last.holdings.iter().filter(|held| held.device == Some(position));
            let holders: BTreeSet<usize> = holdings.map(|held| held.holder as usize).collect();
            let holders =
                holders.iter().filter_map(|at| roster.holders.get(*at)).cloned().collect();
            let measured = batches.iter().flat_map(|batch| metrics(batch, &device.id)).collect();
            DeviceReport { device, measured, holders }
        };
        Ok(Self {
            sources: sources::reports(&endpoints, &last.problems, &roster.holders),
            devices: roster.devices.into_iter().zip(0..).map(report).collect(),
            node: roster.node.unwrap_or_default(),
            problems: last.problems,
            processes: access::processes(Path::new("/")),
            state_dir: access::state_dir(config),
            advisor,
        })
    }
}

fn sample(sampler: Sampler) -> (Vec<Batch>, Vec<Status>) {
    let (stop, stopped) = mpsc::channel();
    let (mut ticks, mut ready_ticks, mut batches) = (0, 0, Vec::new());
    let mut endpoints = Vec::new();
    let after_tick = |sampler: &mut Sampler| {
        let present = &sampler.present;
        ticks += 1;
        ready_ticks += u32::from(present.ready);
        let nothing_to_sample = present.ready && present.devices.is_empty();
        endpoints.clone_from(&present.endpoints);
        let all_asked = endpoints.iter().all(|endpoint| endpoint.answers.is_some());
        if (all_asked && (nothing_to_sample || ready_ticks >= SAMPLED_TICKS)) || ticks >= MOST_TICKS
        {
            let _ = stop.send(());
        }
    };
    sampler.run(&stopped, after_tick, |batch| batches.push(batch));
    (batches, endpoints)
}

fn metrics(batch: &Batch, device_id: &str) -> impl Iterator<Item = Metric> {
    let mut devices = batch.roster.iter().flat_map(|roster| &roster.devices);
    let position = devices.position(|device| device.id == device_id);
    let frames = batch.frames.iter().filter(move |frame| Some(frame.device as usize) == position);
    frames.flat_map(|frame| &frame.columns).map(|column| column.metric())
}
