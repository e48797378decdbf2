//! The child processes that load a trainer's data.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use perstep_proto::v1::Metric;

use super::files::{self, Clock, Stat};
use super::recurring::Recurring;
use super::usage::Usage;
use super::wait::Wait;
use super::{MOST_TASKS, Readings, memory};

/// What PyTorch calls its workers.
pub const WORKER_NAME: &str = "pt_data_worker";
/// Parts of the command lines of children that are not loaders, and of those that may be.
const HELPERS: [&str; 3] = ["compile_worker", "resource_tracker", "semaphore_tracker"];
const FORK_SERVER: &str = "multiprocessing.forkserver";
const SPAWNED: [&str; 2] = ["--multiprocessing-fork", "loky"];
/// A worker that has done nothing for this long serves another loader, such as validation's.
const DORMANT_MS: i64 = 60_000;
/// An idle worker's wake-ups take less of its time than this.
const WORKING_SHARE: f64 = 0.002;
/// A younger child may yet change its name, or end before the next report.
const YOUNG_MS: i64 = 10_000;
/// A process's CPU time moves in clock ticks, and can seem this far ahead of its main thread's.
const ROUNDING_MS: f64 = 20.0;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Named,
    Unnamed,
    /// Its children are the workers.
    ForkServer,
    Other,
}

struct Child {
    folder: PathBuf,
    stat: Recurring,
    schedstat: Recurring,
    kind: Kind,
    /// It is a fork server's child, and so has the server's command line.
    served: bool,
    found_ms: i64,
    /// When it was last measured, with its main thread's clock and the CPU time of all its threads.
    measured: Option<(i64, Clock, f64)>,
    worked_ms: Option<i64>,
}

#[derive(Default)]
pub struct Workers {
    proc: PathBuf,
    children: BTreeMap<u32, Child>,
    /// Where workers have a name, children without it are something else.
    named: bool,
    /// The latest number at work, and when. It stands while they are being replaced.
    crew: Option<(usize, i64)>,
    /// When a worker was last found gone. The first to start replace nobody, and are not counted.
    pub ended_ms: Option<i64>,
    /// How many children it was last given. Beyond the limit none is followed.
    pub listed: usize,
    starts: u32,
    turn: usize,
    usage: Usage,
}

impl Child {
    fn is_worker(&self, named: bool) -> bool {
        self.kind == Kind::Named || (self.kind == Kind::Unnamed && !named)
    }

    fn works(&self, named: bool, now_ms: i64) -> bool {
        self.is_worker(named) && self.worked_ms.is_some_and(|at| now_ms - at < DORMANT_MS)
    }

    fn identify(&self, stat: &Stat) -> Kind {
        if stat.name == WORKER_NAME {
            return Kind::Named;
        }
        let command = memory::read(&self.folder, "cmdline", files::PAGE_BYTES as u64);
        let command = String::from_utf8_lossy(&command);
        let has = |parts: &[&str]| parts.iter().any(|part| command.contains(part));
        match () {
            () if has(&HELPERS) => Kind::Other,
            () if has(&[FORK_SERVER]) && !self.served && !stat.forked => Kind::ForkServer,
            () if stat.forked || has(&SPAWNED) => Kind::Unnamed,
            () => Kind::Other,
        }
    }
}

impl Workers {
    pub fn new(proc: &Path) -> Self {
        Self { proc: proc.into(), ..Self::default() }
    }

    /// Takes in the trainer's present children, less those that hold devices themselves.
    pub fn follow(&mut self, children: BTreeSet<u32>, holders: &BTreeSet<u32>, now_ms: i64) {
        let servers = self.children.iter().filter(|(_, child)| child.kind == Kind::ForkServer);
        let lists = servers
            .filter_map(|(pid, child)| files::read(&child.folder, &format!("task/{pid}/children")));
        let served: BTreeSet<u32> =
            lists.flat_map(|list| files::pids(&list).collect::<Vec<_>>()).collect();
        let present = &(&children | &served) - holders;
        self.listed = present.len();
        if self.listed > MOST_TASKS {
            return;
        }
        let gone = self.children.extract_if(.., |pid, _| !present.contains(pid));
        if gone.filter(|(_, child)| child.is_worker(self.named)).count() > 0 {
            self.ended_ms = Some(now_ms);
        }
        for pid in present {
            if !self.children.contains_key(&pid) {
                let child = Child {
                    folder: self.proc.join(pid.to_string()),
                    stat: Recurring::default(),
                    schedstat: Recurring::default(),
                    kind: Kind::Other,
                    served: served.contains(&pid),
                    found_ms: now_ms,
                    measured: None,
                    worked_ms: None,
                };
                self.children.insert(pid, child);
                self.measure(pid, now_ms);
            }
        }
    }

    /// Looks at what the next worker in turn sleeps on.
    pub fn glance(&mut self, now_ms: i64) -> Option<()> {
        let named = self.named;
        let workers = || self.children.iter().filter(|(_, child)| child.is_worker(named));
        self.turn = self.turn.wrapping_add(1);
        let pid = *workers().nth(self.turn.checked_rem(workers().count())?)?.0;
        let child = self.children.get_mut(&pid)?;
        let wait = files::read(&child.folder, "wchan").map_or(Wait::Awake, |it| Wait::parse(&it));
        // PyTorch's workers are idle in `poll` alone; those of other pools also read a pipe.
        let blocked = matches!(wait, Wait::Storage | Wait::Timer) || (wait == Wait::Peer && named);
        if blocked && named {
            child.worked_ms = Some(now_ms);
        }
        if wait != Wait::Awake && child.works(named, now_ms) {
            self.usage.note_sleep(blocked);
        }
        (now_ms - child.found_ms < YOUNG_MS).then(|| self.measure(pid, now_ms))?
    }

    fn measure(&mut self, pid: u32, now_ms: i64) -> Option<()> {
        let child = self.children.get_mut(&pid)?;
        let stat = Stat::parse(&child.stat.read(&child.folder, "stat")?)?;
        let was_worker = child.is_worker(self.named);
        if now_ms - child.found_ms < YOUNG_MS || stat.name == WORKER_NAME {
            child.kind = child.identify(&stat);
        }
        self.named |= child.kind == Kind::Named;
        if !child.is_worker(self.named) {
            return None;
        }
        self.starts += u32::from(!was_worker && self.ended_ms.is_some());
        if !was_worker && self.named {
            child.worked_ms = Some(now_ms);
        }
        let clock = Clock::parse(&child.schedstat.read(&child.folder, "schedstat")?)?;
        let (then_ms, mut before, cpu_ms) = child.measured.replace((now_ms, clock, stat.cpu_ms))?;
        let (lived_ms, mut used) = ((now_ms - then_ms) as f64, before.advance(clock));
        // Grain's workers, and others, do their work on further threads.
        used.cpu_ms = used.cpu_ms.max((stat.cpu_ms - cpu_ms - ROUNDING_MS).min(lived_ms));
        if used.cpu_ms > WORKING_SHARE * lived_ms {
            child.worked_ms = Some(now_ms);
        }
        child.works(self.named, now_ms).then(|| self.usage.add(lived_ms, used))
    }

    /// How many are at work. While all are dormant, named ones still count.
    pub fn count(&mut self, now_ms: i64) -> usize {
        let working = self.children.values().filter(|it| it.works(self.named, now_ms)).count();
        if working > 0 {
            self.crew = Some((working, now_ms));
        }
        let named = || self.children.values().filter(|child| child.kind == Kind::Named).count();
        self.crew.filter(|(_, at)| now_ms - at < DORMANT_MS).map_or_else(named, |(count, _)| count)
    }

    /// What they did in the `interval_ms` since the last report.
    pub fn report(&mut self, now_ms: i64, interval_ms: f64) -> Readings {
        for pid in self.children.keys().copied().collect::<Vec<_>>() {
            self.measure(pid, now_ms);
        }
        let starts = f64::from(std::mem::take(&mut self.starts)) * 60e3 / interval_ms;
        let mut readings = std::mem::take(&mut self.usage).readings();
        readings.push((Metric::LoaderStarts, Some(starts)));
        readings
    }
}
