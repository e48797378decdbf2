//! The life of a job across all its nodes: when it began, and when its start-up ended.

use perstep_proto::stable_id;
use perstep_proto::v1::{Holder, Metric, Output};

use super::causes::{LONG_IDLE, QUIET_DUTY};
use super::evidence::NodeMinute;
use super::hang::Overdue;
use super::jobs::{Jobs, Parts};
use super::payers::{Payers, Share, shares};
use super::steps;
use crate::period::{MINUTE, Period};
use crate::records::JobRecord;

/// Loading and compiling a large model can take this long. A device that waits longer is idle.
const LONGEST_STARTUP: i64 = 30 * MINUTE;
/// A job that is first seen this soon after it began cannot have hidden a memory peak.
const SEEN_FROM_START: i64 = 2 * MINUTE;

/// Where a job's start-up ends and its hang begins. When this changes, hours must be judged again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Phases {
    /// Absent while the job has done no work.
    pub steady_from: Option<i64>,
    /// Waiting after this time is no longer start-up.
    pub patience_until: i64,
    pub overdue: Option<Overdue>,
}

/// Adds what a minute of evidence says of its jobs.
pub fn observe(jobs: &mut Parts, evidence: &NodeMinute) {
    let payers = Payers::new(evidence, &Jobs::default());
    let node = evidence.roster.node.clone().unwrap_or_default();
    let seen = |id: &str, holder: &Holder, time: Period| JobRecord {
        id: id.into(),
        cluster: payers.cluster.into(),
        holder: Some(holder.clone()),
        nodes: [(node.id.clone(), node.name.clone())].into(),
        first_ms: time.from,
        last_ms: time.to,
        simulated: node.simulated,
        imported: node.imported,
        ..JobRecord::default()
    };
    let holder = |at: u32| &evidence.roster.holders[at as usize];

    for held in evidence.minute.holdings.iter().filter(|held| held.device.is_none()) {
        let time = Period::new(held.from_ms, held.to_ms);
        absorb(jobs, seen(payers.id(held.holder), holder(held.holder), time));
    }
    for (span, _) in shares(evidence).filter(|(_, share)| matches!(share, Share::Of(_))) {
        let time = evidence.time_of(span);
        let mut moments = span.readings(time);
        let work = moments.find(|moment| moment.duty.is_some_and(|duty| duty > QUIET_DUTY));
        for (id, holder) in payers.of(span) {
            let record = JobRecord {
                first_work_ms: work.map(|moment| moment.time.from),
                peak_memory_bytes: span.summary(Metric::MemoryUsed).map(|memory| memory.max),
                ..seen(&id, &holder, time)
            };
            absorb(jobs, record);
        }
    }
    for at in 0..evidence.roster.holders.len() as u32 {
        let reports = || evidence.minute.steps.iter().filter(|step| step.holder == at);
        let Some(last) = reports().next_back() else { continue };
        let record = JobRecord {
            first_report_ms: reports().find(|step| step.ordinal == Some(0)).map(|step| step.end_ms),
            first_steady_ms: steps::steady_since(reports()),
            last_report_ms: Some(last.end_ms),
            more_to_come: last.more_to_come,
            longest_report_ms: reports()
                .filter_map(|r| Some(r.end_ms - steps::steady_since([r].into_iter())?))
                .max(),
            ..seen(payers.id(at), holder(at), Period::new(last.end_ms, last.end_ms))
        };
        absorb(jobs, record);
    }
}

pub fn absorb(jobs: &mut Parts, record: JobRecord) {
    match jobs.get_mut(&record.id) {
        Some(known) => known.merge_with(record),
        None => drop(jobs.insert(record.id.clone(), record)),
    }
}

fn least<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).min()
}

impl JobRecord {
    /// Takes in another record of the same job.
    pub fn merge_with(&mut self, other: Self) {
        let (mut older, mut newer) = (self.holder.take(), other.holder);
        if other.last_ms < self.last_ms {
            (older, newer) = (newer, older);
        }
        let (older, mut holder) = (older.unwrap_or_default(), newer.unwrap_or_default());
        holder.started_ms = least(holder.started_ms, older.started_ms);
        // Only the node with the log knows the framework, and an allocation knows no program.
        for (field, known) in [
            (&mut holder.name, older.name),
            (&mut holder.user, older.user),
            (&mut holder.framework, older.framework),
            (&mut holder.arguments_hash, older.arguments_hash),
            (&mut holder.workload, older.workload),
            (&mut holder.meeting, older.meeting),
            (&mut holder.account, older.account),
            (&mut holder.launcher_id, older.launcher_id),
        ] {
            if field.is_empty() {
                *field = known;
            }
        }
        holder.expected_devices = holder.expected_devices.max(older.expected_devices);
        holder.serves |= older.serves;
        if holder.output() == Output::Unspecified || older.output == Output::Followed as i32 {
            holder.output = older.output;
        }
        if other.last_report_ms > self.last_report_ms {
            (self.last_report_ms, self.more_to_come) = (other.last_report_ms, other.more_to_come);
        }
        self.longest_report_ms = self.longest_report_ms.max(other.longest_report_ms);
        self.holder = Some(holder);
        self.nodes.extend(other.nodes);
        self.first_ms = self.first_ms.min(other.first_ms);
        self.last_ms = self.last_ms.max(other.last_ms);
        self.first_work_ms = least(self.first_work_ms, other.first_work_ms);
        self.first_report_ms = least(self.first_report_ms, other.first_report_ms);
        self.first_steady_ms = least(self.first_steady_ms, other.first_steady_ms);
        self.peak_memory_bytes = self.peak_memory_bytes.max(other.peak_memory_bytes);
    }

    pub fn started_ms(&self) -> Option<i64> {
        self.holder.as_ref().and_then(|holder| holder.started_ms)
    }

    pub fn phases(&self) -> Phases {
        let patience_until =
            self.started_ms().unwrap_or(self.first_ms).saturating_add(LONGEST_STARTUP);
        let steady_from = match (self.first_report_ms, self.first_work_ms) {
            // Compilation keeps a device busy, so the log knows better when training began,
            // unless it reports so rarely that training must have begun unannounced.
            (Some(_), Some(work)) => {
                Some(self.first_steady_ms.unwrap_or(i64::MAX).clamp(work, work + LONGEST_STARTUP))
            }
            (Some(report), None) => Some(self.first_steady_ms.unwrap_or(report)),
            (None, Some(_)) if self.first_ms > patience_until => Some(self.first_ms),
            (None, work) => work.or(self.first_steady_ms),
        };
        Phases { steady_from, patience_until, overdue: Overdue::of(self) }
    }

    /// The times whose verdict may differ, now that the job has come to this from `before`.
    pub fn reopened(&self, before: Option<&Self>) -> Vec<Period> {
        let all = Period::new(self.first_ms, self.last_ms);
        let serves = |job: &Self| job.holder.as_ref().is_some_and(|holder| holder.serves);
        let Some(before) =
            before.filter(|old| old.members == self.members && serves(old) == serves(self))
        else {
            return vec![all];
        };
        let (old, new) = (before.phases(), self.phases());
        let mut times = Vec::new();
        if (old.steady_from, old.patience_until) != (new.steady_from, new.patience_until) {
            let ends =
                [old, new].map(|phases| phases.steady_from.unwrap_or(0).max(phases.patience_until));
            times.push(Period::new(all.from, ends[0].max(ends[1])));
        }
        // A report ends the silence before it, which was a pause and neither a hang nor the end.
        let silent_since = before.last_report_ms.unwrap_or(all.from);
        if old.overdue != new.overdue
            || self.last_report_ms.is_some_and(|last| last - silent_since > LONG_IDLE)
        {
            times.push(Period::new(silent_since, all.to));
        }
        times.into_iter().filter_map(|time| time.overlap(all)).collect()
    }

    /// Whether its memory was watched through start-up, where peaks are common.
    pub fn seen_from_start(&self) -> bool {
        self.started_ms()
            .is_some_and(|start| self.first_ms.saturating_sub(start) <= SEEN_FROM_START)
    }

    /// What its repeated runs have in common.
    pub fn workload(&self) -> String {
        match &self.holder {
            Some(holder) if !holder.workload.is_empty() => holder.workload.clone(),
            // A program that could not be identified is not known to be like any other.
            Some(holder) if holder.name.is_empty() && holder.arguments_hash.is_empty() => {
                self.id.clone()
            }
            Some(Holder { user, name, arguments_hash, .. }) => {
                stable_id([&self.cluster, user, name, arguments_hash])
            }
            None => self.id.clone(),
        }
    }
}
