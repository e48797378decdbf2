//! Rebuilds the ledgers that new evidence has outdated.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::Result;

use super::Summariser;
use super::ahead::EvidenceAhead;
use super::bounds::alone;
use crate::analysis::evidence::NodeMinute;
use crate::analysis::jobs::Jobs;
use crate::analysis::reports::Reports;
use crate::analysis::twins::Twins;
use crate::analysis::{LONG_IDLE, ledger, part_ids};
use crate::period::{HOUR, Period};
use crate::records::{NodeHour, NodeRecord};
use crate::store::Stale;

/// Evidence of this many nodes of one job is kept between the two readings of a rebuild.
const CACHED_NODES: usize = 16;

impl Summariser {
    /// From evidence to ledgers.
    pub(super) fn rebuild(&self) -> Result<()> {
        let (mut stale, began) = (self.store.stale()?, Instant::now());
        stale.retain(|stale| !self.rests().holds_back(stale.hour_ms, began));
        if stale.is_empty() {
            return self.if_shared(|store| store.end());
        }
        self.if_shared(|store| store.begin())?;
        let mut nodes = self.store.nodes()?;
        let twins = Twins::among(&nodes);
        nodes.retain(NodeRecord::is_imported);
        let imported: BTreeSet<String> = nodes.into_iter().map(|it| it.id().to_owned()).collect();
        for stale in stale.chunk_by(|a, b| a.hour_ms == b.hour_ms) {
            let hour = Period::new(stale[0].hour_ms, stale[0].hour_ms + HOUR);
            let (mut ledgers, mut done) = (Vec::new(), BTreeSet::new());
            let mut ahead = EvidenceAhead::new(&*self.store, hour.padded(LONG_IDLE));
            for (at, Stale { node_id, .. }) in stale.iter().enumerate() {
                let rebuild = || with_peers(hour, &stale[at..], &twins, &mut ahead, &mut done);
                ledgers.extend(alone(node_id, rebuild)?);
            }
            for ledger in &mut ledgers {
                // What a twin has displaced was known all the same, and must not make it lighter.
                if let Some(node) = ledger.node.as_ref().filter(|node| twins.gives_way(&node.id)) {
                    let minutes = self.store.evidence(&node.id, hour)?;
                    ledger.weight = minutes.iter().map(NodeMinute::weight).sum();
                }
            }
            let node_ids: Vec<&str> = done.iter().map(String::as_str).collect();
            let weights = self.store.ledger_weights(hour, &node_ids)?;
            // Once an hour's evidence has expired its ledger is final: a stray batch cannot undo it.
            ledgers.retain(|new| {
                new.node
                    .as_ref()
                    .and_then(|node| weights.get(&node.id))
                    .is_none_or(|old| *old <= new.weight)
            });
            self.store.put_ledgers(&ledgers, stale)?;
            // An import does not come back every minute, and counts on its queries to summarise it.
            self.rests().note(hour.from, done.difference(&imported).count(), began);
        }
        self.if_shared(|store| store.end())
    }
}

/// Judges the first stale node's hour together with every node that shares a job with it, since a
/// job's steps come from one node and bear on all. Nodes in `done` are passed over, and these are added.
fn with_peers(
    hour: Period,
    stale: &[Stale],
    twins: &Twins,
    ahead: &mut EvidenceAhead<'_>,
    done: &mut BTreeSet<String>,
) -> Result<Vec<NodeHour>> {
    let (mut reports, mut jobs) = (Reports::new(hour), Jobs::default());
    let (mut group, mut cached) = (Vec::new(), Vec::new());
    let mut waiting = vec![stale[0].node_id.clone()];
    while let Some(node_id) = waiting.pop() {
        if !done.insert(node_id.clone()) {
            continue;
        }
        alone(&node_id, || {
            let next = waiting.iter().rev().chain(stale.iter().map(|it| &it.node_id));
            let mut minutes = ahead.take(&node_id, next.filter(|id| !done.contains(*id)))?;
            twins.mask(&node_id, &mut minutes);
            let new =
                ahead.parts(part_ids(&minutes).into_iter().filter(|id| jobs.get(id).is_none()))?;
            waiting.extend(new.values().flat_map(|job| job.nodes.keys().cloned()));
            jobs.extend(new);
            reports.gather(&node_id, &minutes, &jobs);
            group.push(node_id.clone());
            cached.extend((cached.len() < CACHED_NODES).then_some(minutes));
            Ok(())
        })?;
    }
    let (steps, mut cached, mut judged) = (reports.count(), cached.into_iter(), Vec::new());
    for (at, node_id) in group.iter().enumerate() {
        judged.extend(alone(node_id, || {
            let minutes = match cached.next() {
                Some(minutes) => minutes,
                None => {
                    let mut minutes = ahead.take(node_id, group[at + 1..].iter())?;
                    twins.mask(node_id, &mut minutes);
                    minutes
                }
            };
            Ok(ledger::judge(hour, &minutes, &jobs, &steps))
        })?);
    }
    Ok(ledger::close(judged))
}
