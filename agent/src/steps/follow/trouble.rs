//! The limits that a job's output can meet, in words for `perstep nodes`.

use std::collections::BTreeMap;

use perstep_proto::v1::{Problem, Source};

use super::job::{MAX_FILES, MAX_PIDS};
use super::{MAX_JOBS, STUCK_MS};
use crate::clock;
use crate::steps::lines::MAX_LINE_BYTES;

/// A limit that was met is reported for this long, which is longer than the wait between searches.
const SHOWN_MS: i64 = 90_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trouble {
    Stuck,
    Flood,
    LongLine,
    Files,
    Processes,
    Jobs,
}

impl Trouble {
    /// `pid` is one of the job's.
    pub fn problem(self, pid: Option<u32>) -> Problem {
        let (reason, remedy) = match self {
            Self::Stuck => (
                format!("reading its output has not returned for {} s or more", STUCK_MS / 1000),
                "look for a network file system that is down",
            ),
            Self::Flood => (
                "it logs faster than the agent reads, so some is skipped".into(),
                "have it log less",
            ),
            Self::LongLine => (
                format!("it prints lines of over {} KiB, which are skipped", MAX_LINE_BYTES >> 10),
                "have it print its steps on lines of their own",
            ),
            Self::Files => (
                format!("it has more logs open than are read, which is {MAX_FILES} at most"),
                "have it print its steps to standard output, which comes first",
            ),
            Self::Processes => (
                format!("only {MAX_PIDS} of its processes are searched for logs"),
                "look for a job that forks without end",
            ),
            Self::Jobs => (format!("the output of only {MAX_JOBS} jobs is read at once"), ""),
        };
        let job = pid.map_or("a job".into(), |pid| format!("the job of process {pid}"));
        Problem {
            source: Source::Proc.into(),
            reading: format!("some steps of {job}"),
            reason,
            remedy: remedy.into(),
            ..Problem::default()
        }
    }
}

/// When each limit was last met.
#[derive(Clone, Default)]
pub(super) struct Troubles(BTreeMap<Trouble, i64>);

impl Troubles {
    pub fn note(&mut self, trouble: Trouble) {
        self.0.insert(trouble, clock::uptime_ms());
    }

    pub fn add(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    pub fn recent(&self, now_ms: i64) -> impl Iterator<Item = Trouble> {
        self.0.iter().filter(move |(_, at)| now_ms - **at < SHOWN_MS).map(|(trouble, _)| *trouble)
    }
}
