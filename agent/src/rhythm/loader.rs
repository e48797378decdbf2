//! Counts the batches of a PyTorch DataLoader, at both ends of its queues.
//!
//! For each worker the trainer has a feeder thread, which never reads, and writes once to ask for
//! a batch whenever one is taken. The count is exact, but runs ahead at an epoch's start and stops
//! early at its end. A worker's newest thread hands tensors over as they are taken, with several
//! reads for each. That goes on to the epoch's end, but batches that come out of order bunch it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};
use std::path::{Path, PathBuf};
use std::time::Instant;

use procfs::FromRead;
use procfs::process::Stat;

use super::recording::BURST_MS;
use super::tap::Calls;
use crate::host::MOST_TASKS;

const WORKER_NAME: &str = "pt_data_worker";
/// Beyond this, counting costs too much.
const MOST_WORKERS: usize = 64;
const REFRESH_MS: i64 = 1_000;
/// New workers bring new feeder threads, and may then take this long to load Python and a batch.
const SETTLING_MS: i64 = 30_000;
/// A census is followed by a pause this many times as long as it took, within these bounds.
const CENSUS_THRIFT: u32 = 500;
const CENSUS_PAUSE_MS: (i64, i64) = (900, 10_000);

fn numbered(folder: &Path) -> impl Iterator<Item = u32> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// There are none for a process with too many to look at.
fn thread_ids(tasks: &Path) -> BTreeSet<u32> {
    let ids: BTreeSet<u32> = numbered(tasks).take(MOST_TASKS + 1).collect();
    if ids.len() > MOST_TASKS { BTreeSet::new() } else { ids }
}

fn stat(task: &Path) -> Option<Stat> {
    Stat::from_file(task.join("stat")).ok()
}

/// The threads of a process besides the main one, oldest first, each with its start and its id.
fn other_threads(proc: &Path, pid: u32) -> Vec<((u64, u32), PathBuf)> {
    let tasks = proc.join(format!("{pid}/task"));
    let dated = |tid: u32| {
        let task = tasks.join(tid.to_string());
        Some(((stat(&task)?.starttime, tid), task))
    };
    let others = thread_ids(&tasks).into_iter().filter(|tid| *tid != pid);
    let mut threads: Vec<_> = others.filter_map(dated).collect();
    threads.sort_unstable();
    threads
}

/// Every process's parent. Each process is read only once.
pub struct Census {
    proc: PathBuf,
    parents: BTreeMap<u32, u32>,
    due_ms: i64,
}

impl Census {
    pub fn new(proc: PathBuf) -> Self {
        Self { proc, parents: BTreeMap::new(), due_ms: 0 }
    }

    /// Children and, because of Python's fork server, grandchildren.
    fn offspring(&mut self, pid: u32, now_ms: i64) -> Vec<u32> {
        if now_ms >= self.due_ms {
            let (began, known) = (Instant::now(), take(&mut self.parents));
            let read = |pid: u32| stat(&self.proc.join(pid.to_string()))?.ppid.try_into().ok();
            let parent = |pid| Some((pid, known.get(&pid).copied().or_else(|| read(pid))?));
            self.parents = numbered(&self.proc).filter_map(parent).collect();
            let pause_ms = (began.elapsed() * CENSUS_THRIFT).as_millis() as i64;
            self.due_ms = now_ms + pause_ms.clamp(CENSUS_PAUSE_MS.0, CENSUS_PAUSE_MS.1);
        }
        let near = |parent: &u32| *parent == pid || self.parents.get(parent) == Some(&pid);
        self.parents.iter().filter(|(_, parent)| near(parent)).map(|(child, _)| *child).collect()
    }
}

/// A thread at one end of a worker's queues.
struct End {
    calls: Calls,
    /// When it was last counted as handing a batch over.
    handed_ms: i64,
}

type Ends = BTreeMap<PathBuf, End>;

pub struct Loader {
    proc: PathBuf,
    pid: u32,
    threads: BTreeSet<u32>,
    refresh_ms: i64,
    settled_ms: i64,
    workers: usize,
    feeders: Ends,
    handers: Ends,
}

impl Loader {
    pub fn new(proc: &Path, pid: u32) -> Self {
        let (threads, feeders, handers) = Default::default();
        let proc = proc.into();
        Self { proc, pid, threads, refresh_ms: 0, settled_ms: 0, workers: 0, feeders, handers }
    }

    pub fn workers(&self) -> usize {
        self.workers
    }

    /// Looks for workers while the trainer's threads have lately changed.
    pub fn refresh(&mut self, now_ms: i64, census: &mut Census) {
        if now_ms < self.refresh_ms {
            return;
        }
        self.refresh_ms = now_ms + REFRESH_MS;
        let threads = thread_ids(&self.proc.join(format!("{}/task", self.pid)));
        if replace(&mut self.threads, threads) != self.threads {
            self.settled_ms = now_ms + SETTLING_MS;
        }
        if now_ms >= self.settled_ms {
            return;
        }
        let worker = |pid: u32| {
            let stat = stat(&self.proc.join(pid.to_string()))?;
            (stat.comm == WORKER_NAME).then_some((stat.starttime, pid))
        };
        let mut workers: Vec<_> =
            census.offspring(self.pid, now_ms).into_iter().filter_map(worker).collect();
        workers.sort_unstable();
        self.workers = workers.len();
        if workers.len() > MOST_WORKERS {
            workers.clear();
        }
        let handers = workers.iter().filter_map(|(_, pid)| other_threads(&self.proc, *pid).pop());
        self.handers = carry_over(take(&mut self.handers), handers.map(|(_, task)| task));
        let feeders = self.feeders_of(&workers);
        self.feeders = carry_over(take(&mut self.feeders), feeders.into_iter());
    }

    /// Each worker's is the first thread after it that only writes, which leaves loggers out.
    fn feeders_of(&self, workers: &[(u64, u32)]) -> Vec<PathBuf> {
        if workers.is_empty() {
            return Vec::new();
        }
        let only_writes =
            |task: &Path| Calls::of(task).is_some_and(|c| c.reads == 0 && c.writes > 0);
        let mut threads = other_threads(&self.proc, self.pid).into_iter();
        let feeder = |worker| threads.find(|(born, task)| born > worker && only_writes(task));
        workers.iter().filter_map(feeder).map(|(_, task)| task).collect()
    }

    /// The batches asked for, and those handed over, since the last call.
    pub fn count(&mut self, now_ms: i64) -> (u8, u8) {
        let (mut asked, mut handed) = (0_u64, 0_u8);
        for (task, end) in &mut self.feeders {
            let Some(calls) = Calls::of(task) else { continue };
            let before = replace(&mut end.calls, calls);
            asked = asked.saturating_add(calls.writes.saturating_sub(before.writes));
        }
        for (task, end) in &mut self.handers {
            let Some(calls) = Calls::of(task) else { continue };
            let before = replace(&mut end.calls, calls);
            if calls.reads > before.reads && now_ms - end.handed_ms > BURST_MS {
                end.handed_ms = now_ms;
                handed = handed.saturating_add(1);
            }
        }
        (asked.try_into().unwrap_or(u8::MAX), handed)
    }
}

fn carry_over(mut known: Ends, tasks: impl Iterator<Item = PathBuf>) -> Ends {
    let new = |task: &Path| Some(End { calls: Calls::of(task)?, handed_ms: 0 });
    tasks
        .filter_map(|task| known.remove(&task).or_else(|| new(&task)).map(|end| (task, end)))
        .collect()
}
