//! Who holds each device, and what steps they report. A job is what a cluster manager says it is,
//! or else a process tree, which its launcher may tie to others.
//!
//! A process can be stuck, and a user's name may come over the network. So this work has a thread
//! of its own, with one look outstanding at a time, and can never cost a sample. All times are
//! since boot.

mod arguments;
mod cluster;
mod command;
mod family;
mod found;
#[cfg(test)]
pub(crate) mod fuzz;
mod holdback;
mod identity;
mod kubernetes;
mod launcher;
mod lens;
mod output;
mod owners;
mod process;
mod progress;
mod quota;
mod rank;
mod record;
mod scheduler;
pub mod server;
mod slurm;
mod software;
#[cfg(test)]
mod tests;
mod tracker;
mod tree;
mod user;

use std::collections::HashSet;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use perstep_config::AgentConfig;
use perstep_proto::v1::{self, Device, Holder, Problem, Step};

use crate::clock;
use crate::source::{Owner, Process, Row};
use cluster::Cluster;
pub use family::RUN_VARIABLE;
pub use identity::Origin;
use lens::Lens;
use output::CommandOutput;
use process::ProcessTable;
use progress::Steps;
pub use record::tag;
use tracker::Tracker;

/// A look takes well under a millisecond. One that takes longer than this is collected later.
const PATIENCE: Duration = Duration::from_millis(250);
/// The last look also reads logs to their end.
const LAST_PATIENCE: Duration = output::LONGEST_DRAIN.saturating_add(Duration::from_secs(1));
/// A look that is out for this long is stuck, and not merely slow.
const STUCK_MS: i64 = 5_000;

/// Which jobs an embedded agent reports.
pub enum Scope {
    /// All of them.
    Machine,
    /// Those that contain this pid or lie under it.
    Process(u32),
    /// A command that this process has just started. Everything under it is one job.
    Command {
        pid: u32,
        /// Chunks of its standard output (0) and standard error (1), sent as they are read.
        output: Receiver<(usize, Vec<u8>)>,
    },
}

/// What the sources say at one moment.
#[derive(Default)]
pub struct Look {
    pub now_ms: i64,
    pub devices: Vec<Device>,
    pub owners: Vec<Owner>,
    /// The owners that each source saw at its first look.
    pub incumbents: HashSet<Process>,
    /// Every source has looked, so a job that is not among the owners holds no device.
    pub sources_ready: bool,
    pub last: bool,
}

/// A job held a device, or ran without one, for an interval.
#[derive(Debug, Default, PartialEq)]
pub struct Hold {
    /// Its holder's [`tag`].
    pub key: String,
    pub device_id: Option<String>,
    pub rank: Option<u32>,
    pub from_ms: i64,
    pub to_ms: i64,
}

/// What has happened since the previous look.
#[derive(Default)]
pub struct Report {
    /// At least those that the holds and steps name.
    pub holders: Vec<Holder>,
    pub holds: Vec<Hold>,
    /// By holder's [`tag`].
    pub steps: Vec<(String, Vec<Step>)>,
    pub rows: Vec<Row>,
    pub problems: Vec<Problem>,
    pub drain_reason: Option<String>,
    /// Metric servers that a cluster manager knows of.
    pub tpu_endpoints: Vec<String>,
}

/// Dropping it ends its thread without waiting for it.
pub struct Attribution {
    /// When the account begins.
    pub began_ms: i64,
    looks: Sender<Look>,
    reports: Receiver<Report>,
    /// The time of the look that has not been answered.
    outstanding_ms: Option<i64>,
}

impl Attribution {
    /// `root` is the folder that holds `proc`.
    pub fn start(
        scope: Scope,
        root: &Path,
        origin: Origin,
        config: &AgentConfig,
    ) -> anyhow::Result<Self> {
        let (table, now_ms) = (ProcessTable::new(root), clock::uptime_ms());
        let (lens, output) = match scope {
            Scope::Machine => {
                let cluster = Cluster::new(scheduler::start(config, root), root);
                (Lens::machine(table, origin).under(cluster), None)
            }
            Scope::Process(pid) => (Lens::process(table, origin, pid)?, None),
            Scope::Command { pid, output } => {
                let output = CommandOutput::start(output, &config.step_patterns)?;
                (Lens::command(table, origin, pid, now_ms), Some(output))
            }
        };
        let mut tracker = Tracker::new(lens, now_ms);
        let mut steps = Steps::new(root.into(), output, &config.step_patterns);
        let began_ms = tracker.began_ms;
        let (looks, inbox) = mpsc::channel::<Look>();
        let (outbox, reports) = mpsc::channel();
        thread::Builder::new().name("jobs".into()).spawn(move || {
            for look in inbox {
                let mut report = tracker.observe(&look);
                report.steps = steps.collect(&mut tracker, look.last);
                report.problems.append(&mut steps.problems);
                report.holders = tracker.holders().map(|holder| holder.clone()).collect();
                let _ = outbox.send(report);
            }
        })?;
        Ok(Self { began_ms, looks, reports, outstanding_ms: None })
    }

    /// The reports that are ready after a short wait: usually just the one for this look.
    pub fn look(&mut self, look: Look) -> Vec<Report> {
        let (now_ms, last) = (look.now_ms, look.last);
        let mut reports = Vec::new();
        if let Some(since_ms) = self.outstanding_ms {
            let stuck = now_ms - since_ms >= STUCK_MS;
            let wait = if last && !stuck { LAST_PATIENCE } else { Duration::ZERO };
            match self.reports.recv_timeout(wait) {
                Ok(late) => reports.push(late),
                Err(_) => return stuck.then(stuck_report).into_iter().collect(),
            }
        }
        let _ = self.looks.send(look);
        let report = self.reports.recv_timeout(if last { LAST_PATIENCE } else { PATIENCE });
        self.outstanding_ms = report.is_err().then_some(now_ms);
        reports.extend(report);
        reports
    }
}

fn stuck_report() -> Report {
    let problem = Problem {
        source: v1::Source::Proc.into(),
        reading: "jobs".into(),
        reason: "reading a process or looking up its user has not returned".into(),
        remedy: "look for a process stuck in state D, or a directory service that is down".into(),
        ..Problem::default()
    };
    Report { problems: vec![problem], ..Report::default() }
}
