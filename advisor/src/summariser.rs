//! Keeps the store's summaries in step with its facts, by running analysis over what has changed.

mod bounds;
mod ledgers;
mod live;
mod rest;
#[cfg(test)]
mod tests;
mod turn;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use perstep_config::Retention;

#[cfg(test)]
pub use self::bounds::{MOST_HOLDINGS_A_MINUTE, MOST_SIGHTINGS};
use self::live::Live;
use self::rest::Rests;
pub use self::turn::LONG_PASS;
use self::turn::{Held, Turn};
use crate::analysis::evidence::{self, NodeMinute};
use crate::analysis::jobs::{self, Jobs, Parts};
use crate::analysis::twins::Twins;
use crate::analysis::{LONG_IDLE, lives};
use crate::metrics::Intake;
use crate::period::{HOUR, MINUTE, Period, coalesce};
use crate::records::{JobRecord, NodeRecord};
use crate::store::{Backlog, Stale, Store};

/// How many batches one pass takes, which bounds its memory and the work that a crash repeats.
const PASS_BATCHES: usize = 20_000;
/// A query first summarises a backlog up to this size, so that a small fleet's figures are current
/// to the second. A large fleet's queries do not wait, and see the last pass.
const QUICK_BATCHES: usize = 1_000;
const ALL_BATCHES: usize = usize::MAX >> 1;
/// The least time between two looks at live data while a backlog is worked through.
const LIVE_REST: Duration = Duration::from_secs(15);

pub struct Summariser {
    store: Arc<dyn Store>,
    intake: Arc<Intake>,
    turn: Turn,
    live: Mutex<Live>,
    rests: Mutex<Rests>,
}

/// The stored records of the jobs that these ids are parts of.
fn parts(store: &dyn Store, ids: impl IntoIterator<Item = String>) -> Result<Parts> {
    let (mut parts, mut waiting) = (Parts::new(), Vec::from_iter(ids));
    while let Some(id) = waiting.pop() {
        if id.is_empty() || parts.contains_key(&id) {
            continue;
        }
        for part in store.jobs(&id)? {
            waiting.extend(part.members.iter().chain([&part.part_of]).cloned());
            parts.insert(part.id.clone(), part);
        }
    }
    Ok(parts)
}

/// The whole jobs that have these ids or aliases.
pub fn job_records<'a>(
    store: &dyn Store,
    ids: impl IntoIterator<Item = &'a String>,
) -> Result<Jobs> {
    parts(store, ids.into_iter().cloned()).map(Jobs::from)
}

impl Summariser {
    pub fn new(store: Arc<dyn Store>) -> Self {
        let (intake, turn, live, rests) = Default::default();
        Self { store, intake, turn, live, rests }
    }

    /// Tells `intake` of the minutes that it passes over.
    pub fn with_intake(self, intake: Arc<Intake>) -> Self {
        Self { intake, ..self }
    }

    fn turn(&self) -> Held<'_> {
        self.turn.take()
    }

    fn live(&self) -> MutexGuard<'_, Live> {
        self.live.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn rests(&self) -> MutexGuard<'_, Rests> {
        self.rests.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Summarises everything that had been stored when it was called.
    pub fn catch_up(&self) -> Result<()> {
        let _turn = self.turn();
        self.work_through(PASS_BATCHES)?;
        self.rests().end();
        self.rebuild()
    }

    /// The same, but that a large fleet's ledgers may wait for a later call.
    pub fn keep_up(&self) -> Result<()> {
        let _turn = self.turn();
        self.work_through(PASS_BATCHES)
    }

    /// Catches up if that will be quick, and else takes just the live facts if that will be.
    pub fn freshen(&self) -> Result<()> {
        if self.rests().fleet_is_large(Instant::now()) {
            return Ok(());
        }
        let is_quick = || anyhow::Ok(self.store.backlog(ALL_BATCHES)?.batches <= QUICK_BATCHES);
        if self.store.backlog(1)?.batches == 0 && self.store.stale()?.is_empty() {
            return Ok(());
        }
        let patience = if is_quick()? { LONG_PASS } else { Duration::ZERO };
        let Some(_turn) = self.turn.take_within(patience) else { return Ok(()) };
        if is_quick()? { self.work_through(PASS_BATCHES) } else { self.take_live(QUICK_BATCHES) }
    }

    /// Goes through the backlog from its oldest, and keeps live data current meanwhile.
    fn work_through(&self, pass_batches: usize) -> Result<()> {
        let goal = self.store.backlog(ALL_BATCHES)?.ticket;
        let mut live_due = Instant::now();
        loop {
            let backlog = self.store.backlog(pass_batches)?;
            let (done, began) = (backlog.ticket >= goal, Instant::now());
            if !done && began >= live_due {
                self.take_live(ALL_BATCHES)?;
                // The backlog gets at least half of the time.
                live_due = Instant::now() + LIVE_REST.max(began.elapsed());
            }
            self.summarise(backlog)?;
            self.rebuild()?;
            if done {
                *self.live() = Live::default();
                return Ok(());
            }
        }
    }

    /// Summarises each node's newest facts out of turn, unless they are over `most` batches.
    fn take_live(&self, most: usize) -> Result<()> {
        let summarised = self.store.backlog(0)?.ticket;
        let live = self.live().part_of(self.store.backlog(ALL_BATCHES)?, summarised);
        if !(1..=most).contains(&live.batches) {
            return Ok(());
        }
        self.live().note(&live);
        self.summarise(live)?;
        self.rebuild()
    }

    pub fn maintain(&self, now_ms: i64, retention: Retention) -> Result<()> {
        let _turn = self.turn();
        self.store.maintain(now_ms, retention)
    }

    /// From facts to evidence, and to the records of nodes and jobs.
    fn summarise(&self, backlog: Backlog) -> Result<()> {
        if backlog.batches == 0 {
            return Ok(());
        }
        let (mut nodes, mut seen, mut stale) = (Vec::new(), Parts::new(), BTreeSet::new());
        // Nodes whose batches came one after another lie together in the store.
        let mut in_turn = Vec::from_iter(backlog.nodes);
        in_turn.sort_by_key(|(_, extents)| extents.last().map(|extent| extent.to));
        for (node_id, extents) in in_turn {
            let mut node: NodeRecord = self.store.node(&node_id)?.unwrap_or_default();
            for touched in coalesce(extents.iter().map(|extent| extent.widened(MINUTE)).collect()) {
                for part in touched.units(HOUR).filter_map(|hour| hour.overlap(touched)) {
                    let lives = self.take_in_what_can_be(&node_id, part, &mut node)?;
                    lives.into_values().for_each(|life| lives::absorb(&mut seen, life));
                }
                stale.extend(hours(&node_id, touched.padded(LONG_IDLE)));
            }
            bounds::thin(&mut node.sightings);
            nodes.extend(node.info.is_some().then_some(node));
        }
        self.mark_twins(&nodes, &mut stale)?;
        let jobs = self.update_jobs(seen, &mut stale)?;
        self.store.commit(backlog.ticket, &nodes, &jobs, &Vec::from_iter(stale))
    }

    /// Stores the evidence of a part of a node's hour, and gives what it says of jobs, unless it is
    /// crowded. The node's record hears of it last, so that time which fails shows as a silence.
    fn take_in(&self, node_id: &str, part: Period, node: &mut NodeRecord) -> Result<Option<Parts>> {
        let (facts, mut seen) = (self.store.facts(node_id, part)?, Parts::new());
        if bounds::is_crowded(&facts, part) {
            return Ok(None);
        }
        let minutes = evidence::summarise(&facts, part);
        minutes.iter().for_each(|minute| lives::observe(&mut seen, minute));
        self.store.put_evidence(node_id, self.no_lighter(node_id, part, minutes)?)?;
        node.observe(&facts);
        Ok(Some(seen))
    }

    /// Marks the imported hours that the new facts of these nodes may displace.
    fn mark_twins(&self, updated: &[NodeRecord], stale: &mut BTreeSet<Stale>) -> Result<()> {
        let ids: BTreeSet<&str> = updated.iter().map(NodeRecord::id).collect();
        let mut all = self.store.nodes()?;
        all.retain(|node| !ids.contains(node.id()));
        all.extend_from_slice(updated);
        let (twins, mut displaced) = (Twins::among(&all), Vec::new());
        for Stale { hour_ms, node_id } in stale.iter() {
            let hour = Period::new(*hour_ms, hour_ms + HOUR);
            for twin in twins.giving_way_to(node_id) {
                let shared = twin.life().and_then(|life| life.overlap(hour));
                displaced.extend(shared.into_iter().flat_map(|time| hours(twin.id(), time)));
            }
        }
        stale.extend(displaced);
        Ok(())
    }

    /// Adds what was seen to the jobs' records, and marks the hours whose verdict that changes.
    fn update_jobs(&self, seen: Parts, stale: &mut BTreeSet<Stale>) -> Result<Vec<JobRecord>> {
        let mut meetings: BTreeMap<String, Period> = BTreeMap::new();
        for (meeting, life) in seen.values().filter_map(|part| Some((part.meeting()?, part.life())))
        {
            meetings.entry(meeting).and_modify(|known| *known = known.hull(life)).or_insert(life);
        }
        let mut ids: Vec<String> = seen.keys().cloned().collect();
        for (meeting, life) in meetings {
            ids.extend(self.store.at_meeting(&meeting, life)?);
        }
        let stored = parts(&*self.store, ids)?;
        let mut updated = stored.clone();
        seen.into_values().for_each(|part| lives::absorb(&mut updated, part));
        jobs::join(&mut updated);

        let changed =
            updated.values().filter(|part| stored.get(&part.id) != Some(part)).cloned().collect();
        let before = Jobs::from(stored);
        for job in Jobs::from(updated).iter() {
            for time in job.reopened(before.get(&job.id).filter(|old| old.id == job.id)) {
                stale.extend(job.nodes.keys().flat_map(|node_id| hours(node_id, time)));
            }
        }
        Ok(changed)
    }

    /// Leaves out the minutes for which the store already has more evidence.
    fn no_lighter(
        &self,
        node_id: &str,
        period: Period,
        mut minutes: Vec<NodeMinute>,
    ) -> Result<Vec<NodeMinute>> {
        let stored = self.store.evidence(node_id, period)?;
        let weights: BTreeMap<i64, u64> =
            stored.iter().map(|old| (old.minute.start_ms, old.weight())).collect();
        minutes
            .retain(|new| weights.get(&new.minute.start_ms).is_none_or(|old| *old <= new.weight()));
        Ok(minutes)
    }
}

fn hours(node_id: &str, period: Period) -> impl Iterator<Item = Stale> {
    period.units(HOUR).map(|hour| Stale { hour_ms: hour.from, node_id: node_id.to_owned() })
}
