//! Follows the output of running jobs.
//!
//! Each job is read on a thread of its own, because a read on a dead network mount never returns.
//! It must hold up neither the caller nor other jobs.

mod charts;
mod find;
#[cfg(test)]
pub(crate) mod fuzz;
mod job;
mod named;
mod owner;
mod pinned;
mod reading;
mod room;
mod start;
mod tail;
#[cfg(test)]
mod tests;
mod trouble;

use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use perstep_config::StepPattern;
use perstep_proto::v1;

use crate::clock;
use crate::mutex::lock;
use job::JobOutput;
use reading::Reading;
use trouble::Trouble;

/// Steps kept for a caller that does not collect them. The oldest go first.
pub(super) const MAX_WAITING_STEPS: usize = 20_000;
/// Jobs that are read at once. One whose read never returns keeps its place.
const MAX_JOBS: usize = 128;
/// A poll that has taken this long is stuck, and not merely slow.
const STUCK_MS: i64 = 10_000;

/// A job whose output is to be read.
#[derive(Clone, Debug, PartialEq)]
pub struct Watched {
    pub key: String,
    pub pids: Vec<u32>,
    /// Logs that a cluster manager names and no process of the job holds, such as a pod's. Each is
    /// opened by this very path, and need not exist yet.
    pub files: Vec<PathBuf>,
    /// Read what the job has printed already. Only its value when the job is first named counts.
    pub from_start: bool,
}

/// What a job has reported since the last collection. Times are milliseconds since boot.
#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    pub key: String,
    pub steps: Vec<v1::Step>,
    pub framework: Option<String>,
    /// Unspecified until the job's descriptors have been looked at.
    pub output: v1::Output,
    /// The limits that it has lately met.
    pub problems: Vec<v1::Problem>,
}

/// Reads the steps of a changing set of jobs. No call waits for a file.
pub struct Follower {
    proc: PathBuf,
    patterns: Vec<StepPattern>,
    readings: Mutex<Vec<Reading>>,
    /// Jobs for which there is no room yet, or whose earlier reading has yet to end.
    waiting: Mutex<Vec<Watched>>,
    open_files: Arc<AtomicUsize>,
}

impl Follower {
    /// `root` is the folder that holds `proc`.
    pub fn start(root: PathBuf) -> Self {
        Self::with_patterns(root, &[])
    }

    pub fn with_patterns(root: PathBuf, patterns: &[StepPattern]) -> Self {
        Self {
            proc: root.join("proc"),
            patterns: patterns.to_vec(),
            readings: Mutex::default(),
            waiting: Mutex::default(),
            open_files: Arc::default(),
        }
    }

    /// Replaces the set of jobs. One that is left out gets a last read.
    pub fn follow(&self, mut jobs: Vec<Watched>) {
        let mut readings = lock(&self.readings);
        for reading in readings.iter().filter(|reading| !lock(&reading.exchange).ended) {
            match jobs.iter().position(|job| job.key == reading.key) {
                Some(at) => {
                    let (job, mut exchange) = (jobs.remove(at), lock(&reading.exchange));
                    (exchange.pids, exchange.files) = (job.pids, job.files);
                }
                None => reading.end(),
            }
        }
        *lock(&self.waiting) = jobs;
        self.admit(&mut readings);
    }

    fn admit(&self, readings: &mut Vec<Reading>) {
        lock(&self.waiting).retain(|job| {
            if readings.len() >= MAX_JOBS || readings.iter().any(|reading| reading.key == job.key) {
                return true;
            }
            let (proc, open_files) = (self.proc.clone(), Arc::clone(&self.open_files));
            let output = JobOutput::new(proc, job.from_start, &self.patterns, open_files);
            match Reading::start(job.clone(), output) {
                Ok(reading) => readings.push(reading),
                Err(error) => tracing::warn!("cannot start reading a job's output: {error}"),
            }
            false
        });
    }

    /// Notes that the caller had no room for all of a job's steps.
    pub(crate) fn note_flood(&self, key: &str) {
        for reading in lock(&self.readings).iter().filter(|reading| reading.key == key) {
            lock(&reading.exchange).troubles.note(Trouble::Flood);
        }
    }

    /// Gives an entry for each job. One that has ended is listed until its last read is in.
    pub fn collect(&self) -> Vec<Progress> {
        self.collect_at(clock::uptime_ms())
    }

    fn collect_at(&self, now_ms: i64) -> Vec<Progress> {
        let (mut all, mut readings) = (Vec::new(), lock(&self.readings));
        readings.retain(|reading| {
            let finished = reading.thread.is_finished();
            let mut exchange = lock(&reading.exchange);
            let stuck = exchange.polling_since_ms.is_some_and(|since| now_ms - since >= STUCK_MS);
            let troubles = stuck.then_some(Trouble::Stuck).into_iter();
            let troubles = troubles.chain(exchange.troubles.recent(now_ms));
            let problems = troubles.map(|it| it.problem(exchange.pids.first().copied())).collect();
            all.push(Progress {
                key: reading.key.clone(),
                steps: std::mem::take(&mut exchange.steps).into(),
                framework: exchange.framework.clone(),
                output: if stuck { v1::Output::Unreadable } else { exchange.output },
                problems,
            });
            !finished
        });
        self.admit(&mut readings);
        if readings.len() >= MAX_JOBS {
            all.extend(lock(&self.waiting).iter().map(|job| Progress {
                key: job.key.clone(),
                steps: Vec::new(),
                framework: None,
                output: v1::Output::Unspecified,
                problems: vec![Trouble::Jobs.problem(job.pids.first().copied())],
            }));
        }
        all
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        lock(&self.readings).iter().for_each(Reading::end);
    }
}
