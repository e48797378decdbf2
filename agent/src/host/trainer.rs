//! One process that feeds a device.
//!
//! Its lead thread runs the training loop. The kernel's clocks say exactly how long that thread
//! slept; frequent looks at it say on what.

use std::collections::BTreeSet;
use std::mem::take;
use std::path::{Path, PathBuf};

use perstep_proto::v1::Metric;

use super::Readings;
use super::files::{self, Clock, Io, Kept};
use super::threads::Threads;
use super::wait::Wait;
use super::workers::Workers;
use super::writing::{SLOWEST_PACE, Writing};

/// Other threads that write less than this in a second keep logs.
const POOL_BULK_BYTES: u64 = 8 << 20;
/// After this many seconds of contrary signs, the view of who takes in the batches has turned.
const MOST_VOTES: i32 = 2;
/// A reaped child's counts pass to its parent, within this long of its being missed.
const REAPING_MS: i64 = 2_000;

/// Looks that found the lead thread asleep.
#[derive(Clone, Copy, Default)]
struct Sleeps {
    all: f64,
    input: f64,
    /// On a lock or anything else that does not tell.
    lock: f64,
}

struct Lead {
    tid: u32,
    schedstat: Kept,
    wchan: Kept,
    io: Kept,
    children: Kept,
    clock: Clock,
    counts: Option<Io>,
}

pub struct Trainer {
    process: PathBuf,
    lead: Lead,
    threads: Threads,
    workers: Workers,
    writing: Writing,
    /// The whole process's.
    io: Kept,
    counts: Option<Io>,
    /// The lead thread's in this second.
    added: Io,
    sleeps: Sleeps,
    /// Those of the latest second that had any, which stand in for a second with none.
    latest_sleeps: Option<Sleeps>,
    wait: Wait,
    /// Below zero when another thread makes most read calls, and so takes in the batches.
    votes: i32,
    lists_children: bool,
    looked_ms: i64,
}

impl Lead {
    fn open(process: &Path, tid: u32) -> Option<Self> {
        let folder = process.join(format!("task/{tid}"));
        let [schedstat, wchan, io, children] =
            ["schedstat", "wchan", "io", "children"].map(|name| Kept::open(&folder, name));
        let clock = Clock::parse(&schedstat.read()?)?;
        let counts = io.read().and_then(|text| Io::parse(&text));
        Some(Self { tid, schedstat, wchan, io, children, clock, counts })
    }
}

impl Trainer {
    pub fn open(proc: &Path, pid: u32, now_ms: i64) -> Option<Self> {
        let process = proc.join(pid.to_string());
        let (lead, io) = (Lead::open(&process, pid)?, Kept::open(&process, "io"));
        let mut threads = Threads::new(&process);
        threads.scan(pid, false, now_ms);
        Some(Self {
            process,
            lead,
            threads,
            workers: Workers::new(proc),
            writing: Writing::default(),
            counts: io.read().and_then(|text| Io::parse(&text)),
            io,
            added: Io::default(),
            sleeps: Sleeps::default(),
            latest_sleeps: None,
            wait: Wait::Awake,
            votes: 0,
            lists_children: false,
            looked_ms: now_ms,
        })
    }

    pub fn thread_count(&self) -> usize {
        self.threads.count()
    }

    pub fn is_crowded(&self) -> bool {
        self.threads.count().max(self.workers.listed) > super::MOST_TASKS
    }

    /// Looks at the lead thread.
    pub fn look(&mut self, now_ms: i64) {
        let elapsed_ms = (now_ms - std::mem::replace(&mut self.looked_ms, now_ms)) as f64;
        self.wait = self.lead.wchan.read().map_or(Wait::Awake, |name| Wait::parse(&name));
        let added = Io::advance(&mut self.lead.counts, &self.lead.io).unwrap_or_default();
        self.added.read_calls = self.added.read_calls.saturating_add(added.read_calls);
        self.added.dirtied = self.added.dirtied.saturating_add(added.dirtied);
        let writes = self.writing.observe(added.written.max(added.dirtied), self.wait, elapsed_ms);
        self.sleeps.all += f64::from(u8::from(self.wait != Wait::Awake));
        match self.wait {
            _ if writes => {}
            Wait::Awake | Wait::Timer | Wait::Storage => {}
            Wait::Poll | Wait::Peer => self.sleeps.input += 1.0,
            Wait::Lock | Wait::EventLoop | Wait::Other => self.sleeps.lock += 1.0,
        }
    }

    /// Lists its children, and looks at one worker and one other thread.
    pub fn look_around(&mut self, holders: &BTreeSet<u32>, now_ms: i64) {
        self.threads.glance(self.wait);
        let Some(own) = self.lead.children.read() else { return };
        self.lists_children = true;
        let others = self.threads.parents.iter().filter(|tid| **tid != self.lead.tid);
        let lists =
            others.filter_map(|it| files::read(&self.process, &format!("task/{it}/children")));
        let list = lists.fold(own, |all, list| all + " " + &list);
        self.workers.follow(files::pids(&list).collect(), holders, now_ms);
        self.workers.glance(now_ms);
    }

    /// Reads all its threads and workers, and says what the loader did since the last call.
    pub fn survey(&mut self, now_ms: i64, interval_ms: f64) -> Readings {
        let of_workers = self.workers.report(now_ms, interval_ms);
        let has_workers = self.workers.count(now_ms) > 0;
        self.threads.scan(self.lead.tid, has_workers, now_ms);
        let of_threads = self.threads.report();
        if has_workers { of_workers } else { of_threads }
    }

    /// What it did in the `interval_ms` since the last call. Absent once its lead thread has gone.
    pub fn report(&mut self, now_ms: i64, interval_ms: f64) -> Option<Readings> {
        let own = self.lead.clock.advance(Clock::parse(&self.lead.schedstat.read()?)?);
        let asleep = (1.0 - own.awake_ms() / interval_ms).max(0.0);
        self.latest_sleeps =
            Some(take(&mut self.sleeps)).filter(|it| it.all > 0.0).or(self.latest_sleeps);
        let waits =
            self.latest_sleeps.map(|it| (asleep * it.input / it.all, asleep * it.lock / it.all));

        // While another thread does the backward pass, the lead thread waits for it on a lock.
        let other = self.threads.backward(interval_ms);
        let passing = self.threads.passing().min(waits.map_or(0.0, |(_, lock)| lock));
        let backward = (other.awake_ms() / interval_ms + passing).min(asleep);
        let lock = waits.map(|(_, lock)| (lock - backward).max(0.0));

        let pool_bytes = self.read_other_threads(now_ms);
        let pool_writing = lock.unwrap_or(0.0).min(pool_bytes as f64 / SLOWEST_PACE / interval_ms);
        let writing = (self.writing.take_ms(interval_ms) / interval_ms + pool_writing).min(1.0);

        let workers = self.workers.count(now_ms);
        let receives = workers > 0 && self.votes >= 0 && !self.threads.has_receiver();
        let lock = lock.map(|lock| if receives { 0.0 } else { lock - pool_writing });
        let workers = if workers > 0 { workers } else { self.threads.loaders() };
        let queued = ((own.queued_ms + other.queued_ms) / interval_ms).min(1.0);
        let readings = vec![
            (Metric::TrainerAwake, Some(1.0 - asleep + backward)),
            (Metric::TrainerWriting, self.lead.counts.map(|_| writing)),
            (Metric::TrainerRunQueue, Some(queued)),
            (Metric::LoaderWorkers, (workers > 0 || self.lists_children).then_some(workers as f64)),
            (Metric::TrainerInputWait, waits.zip(lock).map(|((input, _), lock)| input + lock)),
            (Metric::TrainerLockWait, lock),
        ];
        let successor = self.threads.successor(self.lead.tid, self.wait);
        if let Some(lead) = successor.and_then(|tid| Lead::open(&self.process, tid)) {
            self.lead = lead;
        }
        Some(readings)
    }

    /// Compares the process's I/O with the lead thread's. Gives the bytes that others wrote in bulk.
    fn read_other_threads(&mut self, now_ms: i64) -> u64 {
        let (whole, own) = (Io::advance(&mut self.counts, &self.io), take(&mut self.added));
        let reaped = self.workers.ended_ms.is_some_and(|at| now_ms - at < REAPING_MS);
        let Some(whole) = whole.filter(|_| !reaped) else { return 0 };
        if whole.read_calls > 0 {
            let vote = if own.read_calls >= whole.read_calls.div_ceil(2) { 1 } else { -1 };
            self.votes = (self.votes + vote).clamp(-MOST_VOTES, MOST_VOTES);
        }
        let bytes = whole.dirtied.saturating_sub(own.dirtied);
        if bytes >= POOL_BULK_BYTES { bytes } else { 0 }
    }
}
