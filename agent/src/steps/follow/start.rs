//! Decides where reading begins in a file that a job is found to hold.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use perstep_config::StepPattern;

use super::find::Held;
use super::pinned::FileId;
use super::tail::CHUNK_BYTES;
use crate::clock;
use crate::steps::{Beginning, LogReader};

/// File times and process start times are each good to a clock tick or two.
const CLOCK_SLACK: Duration = Duration::from_millis(50);
/// An older file is searched for steps up to this size, which is more than a start-up prints.
const MAX_SEARCHED_BYTES: u64 = 1 << 20;

pub(super) struct Start {
    pub offset: u64,
    pub beginning: Beginning,
}

pub(super) struct Process {
    parent: u32,
    pub started: SystemTime,
    /// Its start on the kernel's clock, which tells it from a later process with its pid.
    pub ticks: u64,
}

pub(super) fn process(proc: &Path, pid: u32) -> Option<Process> {
    let stat = fs::read(proc.join(format!("{pid}/stat"))).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    let parent = fields.nth(1)?.parse().ok()?;
    let ticks: u64 = fields.nth(17)?.parse().ok()?;
    let started_ms =
        ticks.checked_mul(1000)?.checked_div(rustix::param::clock_ticks_per_second())?;
    let age_ms = u64::try_from(clock::uptime_ms()).ok()?.saturating_sub(started_ms);
    Some(Process {
        parent,
        ticks,
        started: SystemTime::now().checked_sub(Duration::from_millis(age_ms))?,
    })
}

/// For a job that was running before it was followed: only what it prints from `since` on.
pub(super) fn from_now(metadata: &Metadata, since: SystemTime) -> Start {
    let new = metadata.created().is_ok_and(|born| born > since);
    Start { offset: if new { 0 } else { metadata.len() }, beginning: Beginning::Missed }
}

/// For a file that is all the job's. Without `since`, all of it is wanted.
pub(super) fn of_own(metadata: &Metadata, since: Option<SystemTime>) -> Start {
    since.map_or(Start { offset: 0, beginning: Beginning::Seen }, |since| from_now(metadata, since))
}

/// For a job that is followed from its start: all of the file, unless steps in it may be those of
/// an earlier run.
pub(super) fn from_start(
    proc: &Path,
    pids: &[u32],
    held: &Held,
    file: &File,
    metadata: &Metadata,
    patterns: &[StepPattern],
) -> Start {
    let whole = Start { offset: 0, beginning: Beginning::Seen };
    let oldest = pids.iter().filter_map(|&pid| process(proc, pid)).min_by_key(|p| p.started);
    let before_job = |time: SystemTime| {
        let started = oldest.as_ref().and_then(|oldest| oldest.started.checked_sub(CLOCK_SLACK));
        started.is_none_or(|started| time < started)
    };
    // A script that runs one job after another hands each the same descriptor.
    let inherited = oldest.as_ref().is_some_and(|oldest| {
        fs::metadata(proc.join(format!("{}/fd/{}", oldest.parent, held.descriptor)))
            .is_ok_and(|parents| FileId::of(&parents) == held.id)
    });
    let untouched = oldest.is_some() && metadata.modified().is_ok_and(before_job);
    let older = untouched || metadata.created().ok().is_none_or(before_job);
    if !(older && (held.appending || inherited) && may_hold_steps(file, metadata.len(), patterns)) {
        return whole;
    }
    let beginning = if untouched { Beginning::Seen } else { Beginning::Missed };
    Start { offset: metadata.len(), beginning }
}

fn may_hold_steps(file: &File, length: u64, patterns: &[StepPattern]) -> bool {
    if length > MAX_SEARCHED_BYTES {
        return true;
    }
    let mut reader = LogReader::with_patterns(Beginning::Missed, patterns);
    let mut chunk = vec![0; CHUNK_BYTES];
    for offset in (0..length).step_by(CHUNK_BYTES) {
        let Ok(read) = file.read_at(&mut chunk, offset) else { return true };
        reader.feed(&chunk[..read], None);
    }
    reader.finish(None);
    reader.facts().framework.is_some()
}
