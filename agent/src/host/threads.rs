//! A trainer's other threads: which of them feed the device, which load data, and which do neither.

use std::collections::BTreeMap;
use std::fs;
use std::mem::take;
use std::path::{Path, PathBuf};

use super::Readings;
use super::files::{self, Clock, Io, Stat};
use super::recurring::Recurring;
use super::usage::Usage;
use super::wait::Wait;

/// Parts of thread names, in lower case. The kernel keeps a name's first 15 bytes.
const NAMES: [(Role, &[&str]); 4] = [
    (Role::Backward, &["autograd"]),
    (Role::Receiver, &["pt_data_pin"]),
    (Role::Loader, &["tf_data", "dali", "grain"]),
    (Role::Helper, &["nccl", "cuda", "gloo", "tcpstore", "grpc", "event_engine", "jemalloc"]),
];
/// A thread that is awake for less of its time is only keeping house.
const BUSY_SHARE: f64 = 0.02;
/// A backward pass takes turns with the forward pass, so it is never engaged for this much.
const CEASELESS_SHARE: f64 = 0.9;
/// For the same reason it is found running beside the lead thread in fewer looks than this part.
const BESIDE_PART: f64 = 0.3;
/// Fewer looks say nothing, and beyond the second number old ones fade.
const FEWEST_LOOKS: f64 = 10.0;
const MOST_LOOKS: f64 = 200.0;
/// Less CPU time than this in threads that come and go is the rounding of the process's clock.
const PASSING_SHARE: f64 = 0.04;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Backward,
    Loader,
    /// Takes in the workers' batches and hands them on.
    Receiver,
    Helper,
}

/// How often a thread was looked at, and what was found.
#[derive(Clone, Copy, Default)]
struct Looks {
    all: f64,
    locked: f64,
    awake: f64,
    /// Awake while the lead thread was too, or waited for input.
    beside: f64,
}

#[derive(Default)]
struct Thread {
    folder: PathBuf,
    schedstat: Recurring,
    named: Option<Role>,
    role: Option<Role>,
    /// Its clock at the last scan, and what the scan found added.
    scanned: Clock,
    used: Clock,
    /// A backward thread's clock, which is read every second.
    followed: Option<Clock>,
    /// Its read calls and its sleeps at the last scan that found it busy.
    counts: (Option<u64>, Option<u64>),
    reads: bool,
    spins: bool,
    looks: Looks,
}

#[derive(Default)]
pub struct Threads {
    process: PathBuf,
    all: BTreeMap<u32, Thread>,
    /// When they were last scanned, with the process's CPU time.
    scanned: Option<(i64, f64)>,
    interval_ms: f64,
    /// The CPU share of threads that did not last from one scan to the next.
    passing: f64,
    /// The threads that have children.
    pub parents: Vec<u32>,
    /// How many the last scan came upon. It stops at one over the limit.
    listed: usize,
    turn: usize,
    usage: Usage,
}

impl Thread {
    fn clock(&mut self) -> Option<Clock> {
        Clock::parse(&self.schedstat.read(&self.folder, "schedstat")?)
    }

    fn read_name(&mut self) {
        let name = files::read(&self.folder, "comm").unwrap_or_default().to_lowercase();
        let known = NAMES.iter().find(|(_, parts)| parts.iter().any(|part| name.contains(part)));
        self.named = known.map(|(role, _)| *role);
    }

    fn read_habits(&mut self, share: f64) {
        let reads = files::read(&self.folder, "io").and_then(|io| Some(Io::parse(&io)?.read_calls));
        let status = (share >= CEASELESS_SHARE).then(|| files::status(&self.folder));
        let sleeps = status.flatten().and_then(|it| files::number(&it, "voluntary_ctxt_switches:"));
        let (reads_before, sleeps_before) = std::mem::replace(&mut self.counts, (reads, sleeps));
        self.reads = reads_before.is_some() && reads > reads_before;
        let slept = sleeps_before.is_some() && sleeps > sleeps_before;
        self.spins = share >= CEASELESS_SHARE && !slept && !self.reads;
    }

    fn takes_turns(&self) -> bool {
        let Looks { awake, beside, .. } = self.looks;
        !self.reads && (awake < FEWEST_LOOKS || beside < BESIDE_PART * awake)
    }

    fn rests(&self, share: f64) -> bool {
        let Looks { all, locked, .. } = self.looks;
        share < CEASELESS_SHARE && (all < FEWEST_LOOKS || locked > (1.0 - CEASELESS_SHARE) * all)
    }
}

impl Threads {
    pub fn new(process: &Path) -> Self {
        Self { process: process.into(), ..Self::default() }
    }

    pub fn count(&self) -> usize {
        self.listed
    }

    /// Reads every thread, and gives the busy ones their roles.
    pub fn scan(&mut self, lead: u32, has_workers: bool, now_ms: i64) -> Option<()> {
        let cpu_ms = Stat::of(&self.process)?.cpu_ms;
        let entries = fs::read_dir(self.process.join("task")).ok()?.flatten();
        let before = self.scanned.replace((now_ms, cpu_ms));
        let (then_ms, cpu_before_ms) = before.unwrap_or((now_ms, cpu_ms));
        self.interval_ms = (now_ms - then_ms).max(1) as f64;
        let (mut known, mut passing_ms) = (take(&mut self.all), cpu_ms - cpu_before_ms);
        self.parents.clear();
        self.listed = 0;
        for entry in entries.take(super::MOST_TASKS + 1) {
            self.listed += 1;
            let tid = entry.file_name().to_str().and_then(|name| name.parse().ok());
            let Some(tid) = tid else { continue };
            let old = known.remove(&tid);
            let is_new = old.is_none();
            let mut thread =
                old.unwrap_or_else(|| Thread { folder: entry.path(), ..Thread::default() });
            let Some(clock) = thread.clock() else { continue };
            if is_new {
                thread.scanned = clock;
            }
            thread.used = thread.scanned.advance(clock);
            let share = thread.used.awake_ms() / self.interval_ms;
            // A thread takes its name some time after it starts.
            if is_new || (share >= BUSY_SHARE && thread.named.is_none()) {
                thread.read_name();
            }
            if share >= BUSY_SHARE && thread.named.is_none() && tid != lead {
                thread.read_habits(share);
            }
            let children = || files::read(&thread.folder, "children");
            if (is_new || share > 0.0) && children().is_some_and(|list| !list.trim().is_empty()) {
                self.parents.push(tid);
            }
            let started_named = is_new && thread.named.is_some();
            passing_ms -= if started_named { clock.cpu_ms } else { thread.used.cpu_ms };
            self.all.insert(tid, thread);
        }
        self.passing = passing_ms / self.interval_ms;
        self.assign(lead, has_workers);
        Some(())
    }

    fn assign(&mut self, lead: u32, has_workers: bool) {
        let share = |thread: &Thread| thread.used.awake_ms() / self.interval_ms;
        let is_open = |(tid, thread): (&u32, &Thread)| {
            *tid != lead && thread.named.is_none() && !thread.spins && share(thread) >= BUSY_SHARE
        };
        let alone = self.all.iter().filter(|it| is_open(*it)).count() == 1;
        let named_backward = self.all.values().any(|it| it.named == Some(Role::Backward));
        for (tid, thread) in &mut self.all {
            let backward = !named_backward
                && thread.takes_turns()
                && (has_workers || (alone && thread.rests(share(thread))));
            thread.role = match thread.named {
                _ if *tid == lead => None,
                // A pool has more threads than it needs.
                Some(Role::Loader) if thread.used.cpu_ms <= 0.0 => None,
                Some(role) => Some(role),
                None if !is_open((tid, thread)) => None,
                None if backward => Some(Role::Backward),
                None if has_workers => Some(Role::Helper),
                None => Some(Role::Loader),
            };
            if thread.role != Some(Role::Backward) {
                thread.followed = None;
            }
            if thread.role == Some(Role::Loader) {
                self.usage.add(self.interval_ms, thread.used);
            }
        }
    }

    /// Looks at the next busy thread in turn, while the lead thread is in `lead`.
    pub fn glance(&mut self, lead: Wait) -> Option<()> {
        let watched = |thread: &Thread| {
            thread.role.is_some_and(|role| role == Role::Loader || thread.named.is_none())
        };
        self.turn = self.turn.wrapping_add(1);
        let turn = self.turn.checked_rem(self.all.values().filter(|it| watched(it)).count())?;
        let thread = self.all.values_mut().filter(|it| watched(it)).nth(turn)?;
        let wait = Wait::parse(&files::read(&thread.folder, "wchan")?);
        let Looks { all, locked, awake, beside } = &mut thread.looks;
        let kept = if *all > MOST_LOOKS { 0.5 } else { 1.0 };
        let is_beside = wait == Wait::Awake && (lead == Wait::Awake || lead.is_input());
        let found = [true, wait == Wait::Lock, wait == Wait::Awake, is_beside];
        for (count, found) in [all, locked, awake, beside].into_iter().zip(found) {
            *count = *count * kept + f64::from(u8::from(found));
        }
        if thread.role == Some(Role::Loader) && wait != Wait::Awake {
            self.usage.note_sleep(matches!(wait, Wait::Storage | Wait::Poll));
        }
        Some(())
    }

    /// The busiest backward thread's time in the `interval_ms` since the last call.
    pub fn backward(&mut self, interval_ms: f64) -> Clock {
        let scale = interval_ms / self.interval_ms;
        let threads = self.all.values_mut().filter(|thread| thread.role == Some(Role::Backward));
        let used = threads.filter_map(|thread| {
            let (now, Clock { cpu_ms, queued_ms }) = (thread.clock()?, thread.used);
            let scanned = Clock { cpu_ms: cpu_ms * scale, queued_ms: queued_ms * scale };
            Some(thread.followed.replace(now).map_or(scanned, |mut before| before.advance(now)))
        });
        used.max_by(|a, b| a.awake_ms().total_cmp(&b.awake_ms())).unwrap_or_default()
    }

    /// The share of time taken by threads that are started for each step, unless they may load.
    pub fn passing(&self) -> f64 {
        if self.passing >= PASSING_SHARE && self.loaders() == 0 { self.passing } else { 0.0 }
    }

    pub fn loaders(&self) -> usize {
        self.all.values().filter(|thread| thread.role == Some(Role::Loader)).count()
    }

    pub fn has_receiver(&self) -> bool {
        self.all.values().any(|thread| thread.role == Some(Role::Receiver))
    }

    /// The thread that runs the loop in place of a dormant `lead`, as under Ray: the busiest that has
    /// children, or the busiest of all where the lead serves an event loop.
    pub fn successor(&self, lead: u32, wait: Wait) -> Option<u32> {
        let is_busy = |thread: &Thread| thread.used.awake_ms() >= BUSY_SHARE * self.interval_ms;
        self.all.get(&lead).filter(|lead| !is_busy(lead))?;
        let others = self.all.iter().filter(|(_, it)| it.named.is_none() && is_busy(it));
        let fit = others.filter(|(tid, _)| wait == Wait::EventLoop || self.parents.contains(tid));
        let rank =
            |(tid, it): &(&u32, &Thread)| (self.parents.contains(tid), it.used.cpu_ms as u64);
        fit.max_by_key(rank).map(|(tid, _)| *tid)
    }

    /// What the loader's threads did between the scans since the last report.
    pub fn report(&mut self) -> Readings {
        take(&mut self.usage).readings()
    }
}
