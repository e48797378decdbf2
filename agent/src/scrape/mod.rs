//! Readings that other programs on the node publish for Prometheus: dcgm-exporter, GKE's TPU device
//! plugin and vLLM. None is read unless it is configured.
//!
//! Each endpoint has a thread that asks, waits for the reply and makes sense of it, so one that
//! hangs or fails costs nothing but its own readings. The sampler only exchanges values with it.

mod activity;
mod dcgm;
mod fetch;
#[cfg(test)]
pub(crate) mod fuzz;
mod gke;
mod kind;
#[cfg(test)]
mod tests;
mod vllm;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use perstep_config::{MetricsUrl, SourcesConfig};
use perstep_proto::v1::{Device, Metric, Problem};

use crate::clock::uptime_ms;
use crate::mutex::lock;
use crate::prometheus::Sample;
use crate::source::{Observation, Owner, Row};
use fetch::{Failure, Page};
pub use kind::Kind;

/// Minutes of a full node's rows. Beyond that nobody is collecting, and new ones are dropped.
const MAX_WAITING_ROWS: usize = 10_000;

/// What the node's own sources say, to which a page is joined.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub devices: Vec<Device>,
    pub owners: Vec<Owner>,
    /// The GPU instance of each MIG slice that fills one.
    pub instances: Vec<(String, u32)>,
    /// Each device's latest duty, from 0 to 1.
    pub duty: HashMap<String, f64>,
}

impl Node {
    pub fn hear(&mut self, rows: &[Row]) {
        for Row { device_id, values, .. } in rows {
            if let Some((_, duty)) = values.iter().find(|(metric, _)| *metric == Metric::Duty) {
                self.duty.insert(device_id.clone(), Metric::Duty.decode(*duty as f64));
            }
        }
    }
}

/// What one page, or the lack of one, came to.
#[derive(Clone, Debug, Default)]
struct Outcome {
    rows: Vec<Row>,
    /// The devices for which the endpoint has what it is read for.
    supplied: Vec<String>,
    troubles: Vec<Trouble>,
    /// Chips that no other source knows of, and who holds them.
    devices: Vec<Device>,
    owners: Vec<Owner>,
}

/// A problem of one endpoint. Its reason reads on from the endpoint's address.
#[derive(Clone, Debug, Default)]
struct Trouble {
    device_id: String,
    reason: String,
    remedy: &'static str,
}

impl Outcome {
    fn trouble(&mut self, device_id: &str, reason: impl Into<String>, remedy: &'static str) {
        self.troubles.push(Trouble { device_id: device_id.into(), reason: reason.into(), remedy });
    }
}

/// Makes sense of one endpoint's pages, each with at least one sample.
trait Reader: Send {
    fn read(&mut self, samples: &[Sample<'_>], at: Arrival, node: &Node) -> Outcome;
}

#[derive(Clone, Copy)]
struct Arrival {
    now_ms: i64,
    peer: std::net::SocketAddr,
}

/// How a configured endpoint is doing.
#[derive(Clone, Debug)]
pub struct Status {
    pub kind: Kind,
    pub url: MetricsUrl,
    /// Absent until it has been asked once.
    pub answers: Option<bool>,
    /// The devices for which it has what it is read for.
    pub supplied: Vec<String>,
}

struct Endpoint {
    status: Status,
    latest: Arc<Mutex<(Option<bool>, Outcome)>>,
    /// A message starts its thread's work, and dropping it ends that.
    running: Sender<()>,
}

/// Every configured endpoint. Dropping it ends their threads without waiting for them.
#[derive(Default)]
pub struct Scrapers {
    node: Arc<Mutex<Node>>,
    endpoints: Vec<Endpoint>,
    begun: bool,
}

impl Scrapers {
    /// `root` is the folder that holds `proc`.
    pub fn start(config: &SourcesConfig, root: &Path) -> io::Result<Self> {
        let mut all = Self::default();
        let interval = Duration::from_secs(config.interval_seconds.into());
        if let Some(url) = &config.dcgm_exporter {
            all.add(Kind::DcgmExporter, url, interval, dcgm::Dcgm::default())?;
        }
        if let Some(url) = &config.gke_tpu_plugin {
            all.add(Kind::GkeTpuPlugin, url, interval, gke::Gke::default())?;
        }
        for url in &config.vllm {
            let reader = vllm::Vllm::new(PathBuf::from(root), config.vllm.len() == 1);
            all.add(Kind::Vllm, url, interval, reader)?;
        }
        Ok(all)
    }

    fn add(
        &mut self,
        kind: Kind,
        url: &MetricsUrl,
        interval: Duration,
        mut reader: impl Reader + 'static,
    ) -> io::Result<()> {
        let status = Status { kind, url: url.clone(), answers: None, supplied: Vec::new() };
        let (running, stop) = mpsc::channel();
        let endpoint = Endpoint { status, latest: Arc::default(), running };
        let (url, node, latest) = (url.clone(), self.node.clone(), endpoint.latest.clone());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let look = move || {
            let page = runtime.block_on(fetch::get(&url, kind.wanted()));
            let (answered, node) = (page.is_ok(), lock(&node).clone());
            let mut outcome = interpret(kind, &mut reader, page, &node);
            let (answers, before) = &mut *lock(&latest);
            if !answered {
                // Chips do not go away with the program that told of them.
                outcome.devices = mem::take(&mut before.devices);
            }
            outcome.rows.splice(..0, mem::take(&mut before.rows));
            outcome.rows.truncate(MAX_WAITING_ROWS);
            (*answers, *before) = (Some(answered), outcome);
        };
        thread::Builder::new()
            .name("scrape".into())
            .spawn(move || repeat(look, interval, &stop))?;
        self.endpoints.push(endpoint);
        Ok(())
    }

    /// Hands over what the node's own sources say, once they are `ready`, and takes what has been
    /// gathered since the last call. It never waits for an endpoint.
    pub fn exchange(&mut self, node: &Node, ready: bool) -> Observation {
        let mut seen = Observation::default();
        if self.endpoints.is_empty() {
            return seen;
        }
        lock(&self.node).clone_from(node);
        for Endpoint { status, latest, running } in &mut self.endpoints {
            if ready && !self.begun {
                let _ = running.send(());
            }
            let (answers, outcome) = &mut *lock(latest);
            (status.answers, status.supplied) = (*answers, outcome.supplied.clone());
            seen.rows.append(&mut outcome.rows);
            let is_new = |device: &Device| node.devices.iter().all(|it| it.kind != device.kind);
            if outcome.devices.iter().all(is_new) {
                seen.devices.extend_from_slice(&outcome.devices);
                seen.owners.extend_from_slice(&outcome.owners);
            }
            seen.problems.extend(outcome.troubles.iter().map(|trouble| status.problem(trouble)));
        }
        self.begun |= ready;
        seen
    }

    pub fn statuses(&self) -> Vec<Status> {
        self.endpoints.iter().map(|endpoint| endpoint.status.clone()).collect()
    }
}

impl Status {
    /// Whether the endpoint gives what another source says that it cannot.
    pub fn solves(&self, problem: &Problem) -> bool {
        let concerned = |id: &String| problem.device_id.is_empty() || problem.device_id == *id;
        self.kind.stands_in_for(problem) && self.supplied.iter().any(concerned)
    }

    fn problem(&self, Trouble { device_id, reason, remedy }: &Trouble) -> Problem {
        Problem {
            source: self.kind.source().into(),
            device_id: device_id.clone(),
            reading: self.kind.gives().into(),
            reason: format!("{} at {} {reason}", self.kind.name(), self.url),
            remedy: (*remedy).into(),
        }
    }
}

fn repeat(mut look: impl FnMut(), interval: Duration, stop: &Receiver<()>) {
    let mut running = stop.recv().is_ok();
    while running {
        let began = Instant::now();
        look();
        // A slow endpoint gets a rest too.
        let pause = interval.saturating_sub(began.elapsed()).max(interval / 2);
        running = stop.recv_timeout(pause) == Err(RecvTimeoutError::Timeout);
    }
}

fn interpret(
    kind: Kind,
    reader: &mut impl Reader,
    page: Result<Page, Failure>,
    node: &Node,
) -> Outcome {
    let mut failed = Outcome::default();
    match &page {
        Ok(Page { text, peer }) => {
            let samples = Vec::from_iter(text.lines().filter_map(|line| Sample::parse(line).ok()?));
            if !samples.is_empty() {
                return reader.read(&samples, Arrival { now_ms: uptime_ms(), peer: *peer }, node);
            }
            failed.trouble("", "has none of the series that it should", kind.remedy());
        }
        Err(failure) => failed.trouble("", failure.to_string(), kind.remedy()),
    }
    failed
}
