//! Samples the processes that hold devices, and their loaders.
//!
//! It only reads files of `/proc` and of cgroups, on a thread of its own. A metric whose file
//! cannot be read is left out, and the others go on.

mod cgroup;
pub mod files;
#[cfg(test)]
pub(crate) mod fuzz;
mod holders;
pub mod memory;
mod recurring;
#[cfg(test)]
mod tests;
mod threads;
mod trainer;
mod usage;
mod wait;
mod watch;
mod workers;
mod writing;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::time::Duration;

use perstep_proto::v1::{Metric, Problem, Source};

use self::holders::Hold;
use self::watch::Watch;
use crate::clock::uptime_ms;
use crate::source::{Owner, Process, Row};

/// Seconds of rows that may wait. It bounds memory should nobody collect them.
const MAX_BACKLOG: usize = 300;

/// A trainer with more threads, or more children, is not sampled. Real ones have some hundreds.
pub const MOST_TASKS: usize = 2048;

/// Readings in their natural units. An absent one could not be read.
type Readings = Vec<(Metric, Option<f64>)>;

/// Dropping it ends its thread.
pub struct Probe {
    holds: Vec<Hold>,
    changes: Sender<Vec<Hold>>,
    rows: Receiver<Vec<Row>>,
    /// The pid of a trainer with too many tasks, or zero.
    crowded: Arc<AtomicU32>,
}

impl Probe {
    /// `root` is the folder that holds `proc` and `sys`.
    pub fn start(root: &Path) -> Self {
        let (changes, changed) = mpsc::channel();
        let (gathered, rows) = mpsc::sync_channel(MAX_BACKLOG);
        let watch = Watch::new(root);
        let crowded = Arc::new(AtomicU32::new(0));
        let told = Arc::clone(&crowded);
        let thread = std::thread::Builder::new().name("host".into());
        if let Err(error) = thread.spawn(move || keep_time(watch, &changed, &gathered, &told)) {
            tracing::warn!("cannot start the thread that samples trainers: {error}");
        }
        Self { holds: Vec::new(), changes, rows, crowded }
    }

    pub fn problem(&self) -> Option<Problem> {
        let pid = self.crowded.load(Ordering::Relaxed);
        (pid != 0).then(|| Problem {
            source: Source::Proc.into(),
            reading: format!("the threads and loader of process {pid}"),
            reason: format!("it has more than {MOST_TASKS} threads or children"),
            remedy: "look for a job that forks without end".into(),
            ..Problem::default()
        })
    }

    /// Names the present owners, and gives the rows gathered since the last call. It never blocks.
    pub fn exchange(&mut self, owners: &[Owner]) -> Vec<Row> {
        let hold = |owner: &Owner| Hold {
            device_id: owner.device_id.clone(),
            pid: match owner.process {
                Process::Pid(pid) => Some(pid),
                Process::Served { .. } => None,
            },
        };
        let holds: Vec<Hold> = owners.iter().map(hold).collect();
        if holds != self.holds && self.changes.send(holds.clone()).is_ok() {
            self.holds = holds;
        }
        self.rows.try_iter().flatten().collect()
    }
}

fn keep_time(
    mut watch: Watch,
    changes: &Receiver<Vec<Hold>>,
    gathered: &SyncSender<Vec<Row>>,
    crowded: &AtomicU32,
) {
    loop {
        let pause_ms = watch.pause_ms(uptime_ms());
        match changes.recv_timeout(Duration::from_millis(pause_ms)) {
            Ok(holds) => watch.follow(holds, uptime_ms()),
            Err(RecvTimeoutError::Timeout) => {
                let rows = watch.tick(uptime_ms());
                crowded.store(watch.crowded().unwrap_or(0), Ordering::Relaxed);
                if !rows.is_empty() && gathered.try_send(rows).is_err() {
                    tracing::debug!("nobody collects the trainers' readings");
                }
            }
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
