//! The files of one job: when to look for them, and which to keep reading.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::SystemTime;

use perstep_config::StepPattern;
use perstep_proto::v1::{self, Output};

use super::charts;
use super::find::{Finder, Found, Held};
use super::named::Named;
use super::pinned::FileId;
use super::room::Room;
use super::start::{self, Start};
use super::tail::{POLL_BYTES, Tail};
use super::trouble::{Trouble, Troubles};
use crate::clock;
use crate::steps::Beginning;
use crate::steps::reader::JobLog;

/// Files followed for one job: a few for each of eight ranks.
pub(super) const MAX_FILES: usize = 32;
/// Processes of one job in which files are sought.
pub(super) const MAX_PIDS: usize = 256;
/// Read from all of a job's files in one poll.
const JOB_POLL_BYTES: u64 = 4 * POLL_BYTES;
/// Closed files whose offsets are kept, for loggers that open their file anew for each line.
const MAX_CLOSED_FILES: usize = 256;
/// A job opens its logs as it starts, so searches begin often and then thin out to the longest
/// wait. That is shorter while no step has been found.
const FIRST_SEARCH_WAIT_MS: i64 = 200;
const SEARCH_WAIT_MS: i64 = 4_000;
const SEARCH_WAIT_WITH_STEPS_MS: i64 = 30_000;
/// A job with thousands of descriptors is searched more rarely still, down to once in this time,
/// to keep searching under a thousandth of a core.
const COSTLY_SEARCH_WAIT_MS: i64 = 60_000;
const WAIT_PER_SEARCH_MS: i64 = 1000;
/// Folders are searched for event files at intervals that double from the first to the longest.
const FIRST_WALK_WAIT_MS: i64 = 1_000;
const LONGEST_WALK_WAIT_MS: i64 = 600_000;

pub(super) struct JobOutput {
    finder: Finder,
    from_start: bool,
    since: SystemTime,
    log: JobLog,
    tails: Vec<(FileId, Tail)>,
    closed: VecDeque<(FileId, u64)>,
    /// The logs that the caller names.
    given: Vec<Named>,
    /// The event files that a walk has found.
    charts: Vec<(FileId, Tail)>,
    room: Room,
    /// When each process started. A pid may outlive its process here, and go to a stranger.
    births: HashMap<u32, Option<u64>>,
    pub troubles: Troubles,
    next_walk_ms: i64,
    walk_wait_ms: i64,
    searched_pids: HashSet<u32>,
    next_search_ms: i64,
    search_wait_ms: i64,
    output: Output,
}

impl JobOutput {
    pub fn new(
        proc: PathBuf,
        from_start: bool,
        patterns: &[StepPattern],
        node_files: Arc<AtomicUsize>,
    ) -> Self {
        Self {
            room: Room::new(node_files),
            births: HashMap::new(),
            troubles: Troubles::default(),
            finder: Finder::new(proc),
            from_start,
            since: SystemTime::now(),
            log: JobLog::new(patterns),
            given: Vec::new(),
            charts: Vec::new(),
            next_walk_ms: 0,
            walk_wait_ms: FIRST_WALK_WAIT_MS,
            tails: Vec::new(),
            closed: VecDeque::new(),
            searched_pids: HashSet::new(),
            next_search_ms: 0,
            search_wait_ms: FIRST_SEARCH_WAIT_MS,
            output: Output::Unspecified,
        }
    }

    pub fn framework(&self) -> &Option<String> {
        &self.log.facts().framework
    }

    pub fn output(&self) -> Output {
        if self.framework().is_some() || self.given.iter().any(|file| file.id().is_some()) {
            return Output::Followed;
        }
        if self.given.iter().any(|file| file.denied) { Output::Unreadable } else { self.output }
    }

    pub fn poll(&mut self, pids: &[u32], files: &[PathBuf]) -> Vec<v1::Step> {
        if pids.len() > MAX_PIDS {
            self.troubles.note(Trouble::Processes);
        }
        let pids = &pids[..pids.len().min(MAX_PIDS)];
        self.name(files);
        self.search(pids);
        self.walk(pids);
        let now_ms = clock::uptime_ms();
        self.given.iter_mut().for_each(|file| file.refresh(&mut self.log, now_ms));
        let limit = POLL_BYTES.min(JOB_POLL_BYTES / self.count_files().max(1) as u64);
        let found = self.charts.iter_mut().chain(&mut self.tails).map(|(_, tail)| tail);
        for tail in self.given.iter_mut().filter_map(Named::tail).chain(found) {
            if let Err(error) = tail.read(&mut self.log, limit, now_ms) {
                tracing::debug!("cannot read a job's log: {error}");
            }
            self.troubles.add(std::mem::take(&mut tail.troubles));
        }
        self.log.take(Some(now_ms))
    }

    pub fn finish(&mut self) -> Vec<v1::Step> {
        let now_ms = clock::uptime_ms();
        self.given.iter_mut().for_each(|file| file.read_rest(&mut self.log, now_ms));
        self.tails.splice(..0, self.charts.drain(..));
        self.close_all_but(&[]);
        self.given.drain(..).for_each(|file| file.close(&mut self.log, now_ms));
        self.count_files();
        self.log.take(Some(now_ms))
    }

    /// Gives how many files it has open, and brings the node's count up to date.
    fn count_files(&mut self) -> usize {
        let open = self.given.len() + self.charts.len() + self.tails.len();
        self.room.occupy(open);
        open
    }

    /// Whether a file may be opened beside `alike` of its kind. A refusal is noted.
    fn has_room(&mut self, alike: usize) -> bool {
        self.count_files();
        let room = alike < MAX_FILES && self.room.is_left();
        if !room {
            self.troubles.note(Trouble::Files);
        }
        room
    }

    fn follows(&self, file: FileId) -> bool {
        let found = self.tails.iter().chain(&self.charts).map(|(id, _)| *id);
        found.chain(self.given.iter().filter_map(Named::id)).any(|id| id == file)
    }

    /// Those of `pids` that are still the processes that they first were.
    fn unchanged(&mut self, pids: &[u32]) -> Vec<u32> {
        let is_same = |pid: &u32| {
            let birth = start::process(&self.finder.proc, *pid).map(|process| process.ticks);
            *self.births.entry(*pid).or_insert(birth) == birth
        };
        pids.iter().copied().filter(is_same).collect()
    }

    /// Absent when all that the job's own files hold is wanted.
    fn wanted_since(&self) -> Option<SystemTime> {
        (!self.from_start).then_some(self.since)
    }

    fn name(&mut self, files: &[PathBuf]) {
        let now_ms = clock::uptime_ms();
        for mut gone in self.given.extract_if(.., |file| !files.contains(&file.path)) {
            gone.read_rest(&mut self.log, now_ms);
            gone.close(&mut self.log, now_ms);
        }
        for path in files.iter().take(MAX_FILES) {
            if self.given.iter().all(|file| file.path != *path) && self.has_room(self.given.len()) {
                self.given.push(Named::new(path.clone(), self.wanted_since()));
            }
        }
    }

    /// Ranks' event files say the same, so one search that finds any is the last.
    fn walk(&mut self, pids: &[u32]) {
        let found = !self.charts.is_empty() || self.tails.iter().any(|(_, t)| t.holds_events());
        let now_ms = clock::uptime_ms();
        if found || self.log.prints_waits() || now_ms < self.next_walk_ms {
            return;
        }
        let pids = self.unchanged(pids);
        for (file, metadata) in charts::search(&self.finder.proc, &pids) {
            let id = FileId::of(&metadata);
            if !self.follows(id) && self.has_room(self.charts.len()) {
                let start = start::of_own(&metadata, self.wanted_since());
                self.charts.push((id, Tail::new(file, &start, &mut self.log)));
            }
        }
        self.next_walk_ms = now_ms + self.walk_wait_ms;
        self.walk_wait_ms = (self.walk_wait_ms * 2).min(LONGEST_WALK_WAIT_MS);
    }

    fn search(&mut self, pids: &[u32]) {
        let began_ms = clock::uptime_ms();
        let new: Vec<u32> =
            pids.iter().filter(|p| !self.searched_pids.contains(p)).copied().collect();
        let whole_job = began_ms >= self.next_search_ms || (!new.is_empty() && new == pids);
        if !whole_job && new.is_empty() {
            return;
        }
        self.searched_pids = pids.iter().copied().collect();
        self.births.retain(|pid, _| self.searched_pids.contains(pid));
        let sought = self.unchanged(if whole_job { pids } else { &new });
        let mut found = self.finder.find(&sought, whole_job);
        if whole_job {
            self.close_all_but(&found.files);
        }
        for held in &found.files {
            let opened = self.open(held, pids);
            found.denied |= opened.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        }
        if whole_job {
            self.output = self.judge(&found).unwrap_or(self.output);
            self.schedule(began_ms);
        }
    }

    fn schedule(&mut self, began_ms: i64) {
        let now_ms = clock::uptime_ms();
        let usual_ms =
            if self.framework().is_some() { SEARCH_WAIT_WITH_STEPS_MS } else { SEARCH_WAIT_MS };
        let affordable_ms = ((now_ms - began_ms) * WAIT_PER_SEARCH_MS).min(COSTLY_SEARCH_WAIT_MS);
        self.next_search_ms = now_ms + self.search_wait_ms;
        self.search_wait_ms = (self.search_wait_ms * 2).min(usual_ms.max(affordable_ms));
    }

    /// Absent when the job's processes have gone, and so show nothing.
    fn judge(&self, found: &Found) -> Option<Output> {
        let followed = |held: &&Held| self.tails.iter().any(|(id, _)| *id == held.id);
        let best = found.files.iter().find(followed);
        match best {
            Some(held) if held.standard => Some(Output::Followed),
            // A side file without steps, such as a tracker's debug log, must not hide the cause.
            _ if found.terminal => Some(Output::Terminal),
            _ if found.denied => Some(Output::Unreadable),
            Some(_) => Some(Output::Followed),
            None => found.any_process.then_some(Output::NoFile),
        }
    }

    fn open(&mut self, held: &Held, pids: &[u32]) -> io::Result<()> {
        if self.follows(held.id) || !self.has_room(self.tails.len()) {
            return Ok(());
        }
        let file = held.open()?;
        let metadata = file.metadata()?;
        let start = match self.closed.iter().rfind(|(id, _)| *id == held.id) {
            Some(&(_, offset)) => Start { offset, beginning: Beginning::Missed },
            None if self.from_start => start::from_start(
                &self.finder.proc,
                pids,
                held,
                &file,
                &metadata,
                self.log.patterns(),
            ),
            None => start::from_now(&metadata, self.since),
        };
        self.tails.push((held.id, Tail::new(file, &start, &mut self.log)));
        Ok(())
    }

    fn close_all_but(&mut self, held: &[Held]) {
        let now_ms = clock::uptime_ms();
        let is_gone = |id: &FileId| held.iter().all(|held| held.id != *id);
        let mut gone: Vec<_> = self.tails.extract_if(.., |(id, _)| is_gone(id)).collect();
        // All are read before any is closed, or a copy of a closed file would look like a new run.
        for (_, tail) in &mut gone {
            tail.read_rest(&mut self.log, now_ms);
        }
        for (id, tail) in gone {
            if self.closed.len() == MAX_CLOSED_FILES {
                self.closed.pop_front();
            }
            self.closed.push_back((id, tail.close(&mut self.log, now_ms)));
        }
    }
}
