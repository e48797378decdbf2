//! The thread that reads one job.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use perstep_proto::v1;

use super::job::JobOutput;
use super::trouble::Troubles;
use super::{MAX_WAITING_STEPS, Watched};
use crate::clock;
use crate::mutex::lock;

/// Files are polled, since inotify misses writes on network file systems.
const POLL: Duration = Duration::from_millis(250);
/// A poll is followed by a rest of at least this many times its CPU time, which holds a job that
/// floods its logs to a tenth of a core.
const REST_PER_COST: u32 = 9;

/// What the caller and a job's thread tell each other. It is never locked across I/O.
#[derive(Default)]
pub(super) struct Exchange {
    pub pids: Vec<u32>,
    pub files: Vec<PathBuf>,
    pub ended: bool,
    pub steps: VecDeque<v1::Step>,
    pub framework: Option<String>,
    pub output: v1::Output,
    pub troubles: Troubles,
    /// When the poll that is under way began.
    pub polling_since_ms: Option<i64>,
}

pub(super) struct Reading {
    pub key: String,
    pub exchange: Arc<Mutex<Exchange>>,
    pub thread: JoinHandle<()>,
}

impl Reading {
    pub fn start(job: Watched, output: JobOutput) -> std::io::Result<Self> {
        let exchange = Arc::new(Mutex::new(Exchange {
            pids: job.pids,
            files: job.files,
            ..Exchange::default()
        }));
        let shared = Arc::clone(&exchange);
        let thread = thread::Builder::new().name("steps".into());
        Ok(Self { key: job.key, exchange, thread: thread.spawn(move || run(output, &shared))? })
    }

    pub fn end(&self) {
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
