//! Reads the records of whole jobs, and adds to them what a pass has seen.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use super::Summariser;
use super::evidence::hours;
use crate::analysis::jobs::{self, Jobs, Parts};
use crate::analysis::lives;
use crate::period::Period;
use crate::records::{JobRecord, NodeRecord};
use crate::store::{Stale, Store};

/// Each round of settling needs another advisor to have changed the same jobs' parts meanwhile.
const MOST_ROUNDS: usize = 10;

/// The records of the jobs that these ids are parts of. `named` gives those of some ids.
pub fn parts_from(
    ids: impl IntoIterator<Item = String>,
    named: impl Fn(&[&str]) -> Result<Vec<JobRecord>>,
) -> Result<Parts> {
    let (mut parts, mut waiting) = (Parts::new(), Vec::from_iter(ids));
    loop {
        waiting.retain(|id| !id.is_empty() && !parts.contains_key(id));
        waiting.sort_unstable();
        waiting.dedup();
        if waiting.is_empty() {
            return Ok(parts);
        }
        let found = named(&Vec::from_iter(waiting.iter().map(String::as_str)))?;
        waiting.clear();
        for part in found {
            waiting.extend(part.members.iter().chain([&part.part_of]).cloned());
            parts.insert(part.id.clone(), part);
        }
    }
}

pub fn parts(store: &dyn Store, ids: impl IntoIterator<Item = String>) -> Result<Parts> {
    parts_from(ids, |ids| store.jobs_named(ids))
}

/// The whole jobs that have these ids or aliases.
pub fn job_records<'a>(
    store: &dyn Store,
    ids: impl IntoIterator<Item = &'a String>,
) -> Result<Jobs> {
    parts(store, ids.into_iter().cloned()).map(Jobs::from)
}

/// The stored records of these parts, and of all that they may be one job with.
fn related(store: &dyn Store, known: &Parts) -> Result<Parts> {
    let mut meetings: BTreeMap<String, Period> = BTreeMap::new();
    for (meeting, life) in known.values().filter_map(|part| Some((part.meeting()?, part.life()))) {
        meetings.entry(meeting).and_modify(|known| *known = known.hull(life)).or_insert(life);
    }
    parts(store, known.keys().cloned().chain(store.at_meetings(&meetings)?))
}

fn changed(now: &Parts, stored: &Parts) -> Vec<JobRecord> {
    now.values().filter(|part| stored.get(&part.id) != Some(part)).cloned().collect()
}

/// The hours whose verdict may differ, now that `job` has come to this.
fn reopened(job: &JobRecord, before: &Jobs) -> Vec<Stale> {
    let times = job.reopened(before.get(&job.id).filter(|old| old.id == job.id));
    times
        .into_iter()
        .flat_map(|time| job.nodes.keys().flat_map(move |id| hours(id, time)))
        .collect()
}

impl Summariser {
    /// Adds what was seen to the jobs' records, marks the hours that this outdates, and commits.
    pub(super) fn commit(
        &self,
        ticket: u64,
        nodes: &[NodeRecord],
        seen: &Parts,
        mut stale: BTreeSet<Stale>,
    ) -> Result<()> {
        let stored = related(&*self.store, seen)?;
        let mut updated = stored.clone();
        seen.values().for_each(|part| lives::absorb(&mut updated, part.clone()));
        jobs::join(&mut updated);
        let changed = changed(&updated, &stored);
        let (before, after) = (Jobs::from(stored), Jobs::from(updated));
        stale.extend(after.iter().flat_map(|job| reopened(job, &before)));
        self.store.commit(ticket, nodes, &changed, &Vec::from_iter(stale))?;
        match self.store.shared().is_some() && !changed.is_empty() {
            true => self.settle(ticket, seen, &before, after),
            false => Ok(()),
        }
    }

    /// Follows up on what other advisors wrote of the same jobs between our reading and writing them.
    /// Of two that write at once, at least one sees the other here.
    pub(super) fn settle(
        &self,
        ticket: u64,
        seen: &Parts,
        before: &Jobs,
        mut ours: Jobs,
    ) -> Result<()> {
        for _ in 0..MOST_ROUNDS {
            let stored = related(&*self.store, seen)?;
            let mut joined = stored.clone();
            jobs::join(&mut joined);
            let (changed, now) = (changed(&joined, &stored), Jobs::from(joined));
            let mut stale = BTreeSet::new();
            for job in now.iter().filter(|it| ours.get(&it.id) != Some(it)) {
                stale.extend([before, &ours].into_iter().flat_map(|view| reopened(job, view)));
            }
            self.store.commit(ticket, &[], &changed, &Vec::from_iter(stale))?;
            if changed.is_empty() {
                return Ok(());
            }
            ours = now;
        }
        bail!("other advisors kept changing which parts make up a job")
    }
}
