//! Collects from the sources once a second and makes a batch of every five.
//!
//! It touches neither the disk nor the network, and waits only briefly for attribution.

mod draft;
#[cfg(test)]
mod tests;
mod timeline;

use std::collections::HashSet;
use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use perstep_config::AgentConfig;
use perstep_proto::transport::MAX_INTERVAL_MS;
use perstep_proto::v1::{Batch, Device, NodeInfo, Problem};

use crate::host::Probe;
use crate::job::{Attribution, Look, Origin, Scope};
use crate::rhythm::Rhythm;
use crate::scrape::{self, Scrapers};
use crate::source::{self, Observation, Owner, Process, Source};
use crate::{clock, node};
use draft::Draft;
use timeline::Timeline;

const TICK_MS: i64 = 1_000;
const TICKS_PER_BATCH: u64 = 5;
/// The first batch comes early, so that a new node shows at once, but has a reading of each kind.
const FIRST_BATCH_TICK: u64 = 2;
/// Until a source has had its first look it is asked this often, so that the owners it then names
/// are those that were there before the agent.
const FIRST_LOOK_POLL_MS: i64 = 10;
/// A source that takes longer than this to start is asked at the usual pace.
const FIRST_LOOK_MS: i64 = 5_000;
/// An agent that is stopped at once waits this long to learn what devices there are.
const LAST_CHANCE_MS: i64 = 500;

/// What the sources say now.
#[derive(Default)]
pub struct Present {
    /// Every source has had its first look.
    pub ready: bool,
    pub devices: Vec<Device>,
    pub problems: Vec<Problem>,
    /// Other programs' metrics endpoints.
    pub endpoints: Vec<scrape::Status>,
    owners: Vec<Owner>,
    driver_version: Option<String>,
}

pub struct Sampler {
    /// May be replaced when the configuration changes.
    pub node: NodeInfo,
    pub present: Present,
    /// Each with whether it has had its first look.
    sources: Vec<(Box<dyn Source>, bool)>,
    /// TPU endpoints are configured, so their source's problems matter even beside GPUs.
    expects_tpus: bool,
    scrapers: Scrapers,
    /// What the sources say, for the scrapers.
    own: scrape::Node,
    incumbents: HashSet<Process>,
    jobs: Attribution,
    probe: Probe,
    rhythm: Rhythm,
    job_problems: Vec<Problem>,
    drain_reason: Option<String>,
    timeline: Timeline,
    draft: Draft,
    boot_id: String,
    run_id: String,
    sequence: u64,
    batch_from_ms: i64,
    ticked_ms: i64,
}

impl Sampler {
    /// Starts measuring this machine.
    pub fn start(scope: Scope, config: &AgentConfig, node_id: &str) -> anyhow::Result<Self> {
        let root = Path::new("/");
        let origin = Origin { node_id: node_id.into(), boot_id: node::boot_id(root) };
        let sources = source::start(&source::Options {
            root: root.into(),
            tpu_endpoints: config.tpu_endpoints.clone(),
            accelerator: config.accelerator.clone(),
        });
        let jobs = Attribution::start(scope, root, origin.clone(), config)?;
        let sampler =
            Self::new(sources, jobs, node::describe(node_id, config, root), origin.boot_id);
        let scrapers = Scrapers::start(&config.sources, root)?;
        Ok(Self { expects_tpus: !config.tpu_endpoints.is_empty(), scrapers, ..sampler })
    }

    fn new(
        sources: Vec<Box<dyn Source>>,
        jobs: Attribution,
        node: NodeInfo,
        boot_id: String,
    ) -> Self {
        Self {
            node,
            present: Present::default(),
            sources: sources.into_iter().map(|source| (source, false)).collect(),
            expects_tpus: false,
            scrapers: Scrapers::default(),
            own: scrape::Node::default(),
            incumbents: HashSet::new(),
            probe: Probe::start(Path::new("/")),
            rhythm: Rhythm::start(Path::new("/")),
            job_problems: Vec::new(),
            drain_reason: None,
            timeline: Timeline::new(),
            draft: Draft::default(),
            boot_id,
            run_id: node::random_id(),
            sequence: 0,
            batch_from_ms: jobs.began_ms,
            ticked_ms: jobs.began_ms,
            jobs,
        }
    }

    /// Calls `after_tick` every second and `sink` with every batch, until `stop` gets a message or
    /// loses its sender. The last batch covers what remains.
    pub fn run(
        mut self,
        stop: &Receiver<()>,
        mut after_tick: impl FnMut(&mut Self),
        mut sink: impl FnMut(Batch),
    ) {
        let began_ms = clock::uptime_ms();
        let (mut ticks, mut due_ms) = (0, began_ms + TICK_MS);
        loop {
            let now_ms = clock::uptime_ms();
            let starting = !self.present.ready && now_ms - began_ms < FIRST_LOOK_MS;
            let longest_ms = if starting { FIRST_LOOK_POLL_MS } else { TICK_MS };
            let wait = Duration::from_millis((due_ms - now_ms).clamp(0, longest_ms).unsigned_abs());
            if stop.recv_timeout(wait) != Err(RecvTimeoutError::Timeout) {
                break;
            }
            self.gather();
            let now_ms = clock::uptime_ms();
            if now_ms >= due_ms {
                // After a pause the missed ticks are not made up.
                due_ms = (due_ms + TICK_MS).max(now_ms + TICK_MS / 2);
                ticks += 1;
                self.attribute(now_ms, false);
                if ticks % TICKS_PER_BATCH == FIRST_BATCH_TICK {
                    sink(self.batch());
                }
                after_tick(&mut self);
            }
        }
        let stopped_ms = clock::uptime_ms();
        self.gather();
        while !self.present.ready && clock::uptime_ms() - began_ms < LAST_CHANCE_MS {
            std::thread::sleep(Duration::from_millis(FIRST_LOOK_POLL_MS.unsigned_abs()));
            self.gather();
        }
        self.attribute(stopped_ms, true);
        sink(self.batch());
    }

    fn gather(&mut self) {
        // A reading may come after its device has gone.
        self.draft.add_devices(&self.present.devices);
        let mut present = Present { ready: true, ..Present::default() };
        let mut of_absent_kinds = Vec::new();
        self.own.instances.clear();
        for (source, has_looked) in &mut self.sources {
            let mut seen = source.collect();
            self.rhythm.hear(std::mem::take(&mut seen.duty_samples));
            self.own.instances.append(&mut seen.instances);
            self.own.hear(&seen.rows);
            let Observation { ready, devices, owners, problems, rows, incidents, .. } = seen;
            if ready && !std::mem::replace(has_looked, true) {
                self.incumbents.extend(owners.iter().map(|owner| owner.process.clone()));
            }
            self.draft.add_devices(&devices);
            self.draft.add_readings(rows, incidents);
            present.ready &= ready;
            match devices.is_empty() {
                true => of_absent_kinds.extend(problems),
                false => present.problems.extend(problems),
            }
            present.devices.extend(devices);
            present.owners.extend(owners);
            present.driver_version = present.driver_version.or(seen.driver_version);
        }
        self.add_scraped(&mut present);
        // That a GPU node has no TPUs, or the reverse, is no problem.
        if present.devices.is_empty() || self.expects_tpus {
            present.problems.extend(of_absent_kinds);
        }
        self.present = present;
    }

    fn add_scraped(&mut self, present: &mut Present) {
        self.own.devices.clone_from(&present.devices);
        self.own.owners.clone_from(&present.owners);
        let seen = self.scrapers.exchange(&self.own, present.ready);
        if self.present.endpoints.iter().any(|endpoint| endpoint.answers.is_none()) {
            self.incumbents.extend(seen.owners.iter().map(|owner| owner.process.clone()));
        }
        self.draft.add_devices(&seen.devices);
        self.draft.add_readings(seen.rows, Vec::new());
        present.endpoints = self.scrapers.statuses();
        present.problems.retain(|problem| !present.endpoints.iter().any(|it| it.solves(problem)));
        present.problems.extend(seen.problems);
        present.devices.extend(seen.devices);
        present.owners.extend(seen.owners);
    }

    fn attribute(&mut self, now_ms: i64, last: bool) {
        self.ticked_ms = now_ms.max(self.ticked_ms + 1);
        let overdue = self.ticked_ms - self.jobs.began_ms >= FIRST_LOOK_MS;
        let look = Look {
            now_ms: self.ticked_ms,
            devices: self.present.devices.clone(),
            owners: self.present.owners.clone(),
            incumbents: self.incumbents.clone(),
            sources_ready: self.present.ready || overdue || last,
            last,
        };
        self.draft.add_readings(self.probe.exchange(&self.present.owners), Vec::new());
        for mut report in self.jobs.look(look) {
            self.job_problems = std::mem::take(&mut report.problems);
            self.drain_reason = report.drain_reason.take();
            self.sources.iter_mut().for_each(|(source, _)| source.suggest(&report.tpu_endpoints));
            self.rhythm.follow(&report);
            self.draft.add_jobs(report);
        }
        self.present.problems.extend(self.probe.problem());
        self.draft.add_readings(self.rhythm.exchange(&self.present.owners, last), Vec::new());
    }

    fn batch(&mut self) -> Batch {
        let offset_ms = self.timeline.offset_ms;
        let to_ms = self.ticked_ms;
        let from_ms =
            std::mem::replace(&mut self.batch_from_ms, to_ms).max(to_ms - MAX_INTERVAL_MS);
        let driver_version = self.present.driver_version.clone().unwrap_or_default();
        let drain_reason = self.drain_reason.clone();
        let node = NodeInfo { driver_version, drain_reason, ..self.node.clone() };
        self.sequence += 1;
        let mut batch = Batch {
            run_id: self.run_id.clone(),
            sequence: self.sequence - 1,
            from_ms: from_ms + offset_ms,
            to_ms: to_ms + offset_ms,
            boot_id: self.boot_id.clone(),
            uptime_ms: to_ms,
            problems: self.present.problems.iter().chain(&self.job_problems).cloned().collect(),
            ..std::mem::take(&mut self.draft).finish(node, offset_ms)
        };
        self.timeline.mend(&mut batch.steps);
        batch.clipped()
    }
}
