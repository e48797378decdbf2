//! Follows the output of running jobs.
//!
//! Each job is read on a thread of its own, because a read on a dead network mount never returns.
//! It must hold up neither the caller nor other jobs.

mod charts;
mod find;
mod job;
mod named;
mod owner;
mod pinned;
mod start;
mod tail;
#[cfg(test)]
mod tests;
mod trouble;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use perstep_config::StepPattern;
use perstep_proto::v1;

use crate::clock;
use job::JobOutput;
use trouble::{Trouble, Troubles};

/// Files are polled, since inotify misses writes on network file systems.
const POLL: Duration = Duration::from_millis(250);
/// Steps kept for a caller that does not collect them. The oldest go first.
pub(super) const MAX_WAITING_STEPS: usize = 20_000;
/// Jobs that are read at once. One whose read never returns keeps its place.
const MAX_JOBS: usize = 128;
/// A poll that has taken this long is stuck, and not merely slow.
const STUCK_MS: i64 = 10_000;
/// A poll is followed by a rest of at least this many times its CPU time, which holds a job that
/// floods its logs to a tenth of a core.
const REST_PER_COST: u32 = 9;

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

/// What the caller and a job's thread tell each other. It is never locked across I/O.
#[derive(Default)]
struct Exchange {
    pids: Vec<u32>,
    files: Vec<PathBuf>,
    ended: bool,
    steps: VecDeque<v1::Step>,
    framework: Option<String>,
    output: v1::Output,
    troubles: Troubles,
    /// When the poll that is under way began.
    polling_since_ms: Option<i64>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Reading {
    key: String,
    exchange: Arc<Mutex<Exchange>>,
    thread: JoinHandle<()>,
}

impl Reading {
    fn start(job: Watched, output: JobOutput) -> std::io::Result<Self> {
        let exchange = Arc::new(Mutex::new(Exchange {
            pids: job.pids,
            files: job.files,
            ..Exchange::default()
        }));
        let shared = Arc::clone(&exchange);
        let thread = thread::Builder::new().name("steps".into());
        Ok(Self { key: job.key, exchange, thread: thread.spawn(move || run(output, &shared))? })
    }

    fn end(&self) {
        lock(&self.exchange).ended = true;
        self.thread.thread().unpark();
    }
}

fn run(mut job: JobOutput, exchange: &Mutex<Exchange>) {
    let mut used = clock::thread_cpu_time();
    loop {
        let (pids, files, ended) = {
            let mut exchange = lock(exchange);
            exchange.polling_since_ms = Some(clock::uptime_ms());
            (exchange.pids.clone(), exchange.files.clone(), exchange.ended)
        };
        let steps = if ended { job.finish() } else { job.poll(&pids, &files) };
        let mut shared = lock(exchange);
        shared.steps.extend(steps);
        let excess = shared.steps.len().saturating_sub(MAX_WAITING_STEPS);
        shared.steps.drain(..excess);
        shared.framework.clone_from(job.framework());
        shared.output = job.output();
        shared.troubles.add(std::mem::take(&mut job.troubles));
        shared.polling_since_ms = None;
        drop(shared);
        if ended {
            return;
        }
        let before = std::mem::replace(&mut used, clock::thread_cpu_time());
        thread::park_timeout(POLL.max(used.saturating_sub(before) * REST_PER_COST));
    }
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
