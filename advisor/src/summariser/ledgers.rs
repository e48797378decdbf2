//! Rebuilds the ledgers that new evidence has outdated.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::Result;

use super::bounds::alone;
use super::{Summariser, parts};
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
        let mut nodes = if stale.is_empty() { Vec::new() } else { self.store.nodes()? };
        let twins = Twins::among(&nodes);
        nodes.retain(NodeRecord::is_imported);
        let imported: BTreeSet<String> = nodes.into_iter().map(|it| it.id().to_owned()).collect();
        for stale in stale.chunk_by(|a, b| a.hour_ms == b.hour_ms) {
            let hour = Period::new(stale[0].hour_ms, stale[0].hour_ms + HOUR);
            let (mut ledgers, mut done) = (Vec::new(), BTreeSet::new());
            for Stale { node_id, .. } in stale {
                let rebuild = || self.rebuild_with_peers(hour, node_id, &twins, &mut done);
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
        Ok(())
    }

    /// Judges a node's hour together with every node that shares a job with it, since a job's steps
    /// come from one node and bear on all. Nodes in `done` are passed over, and these are added.
    fn rebuild_with_peers(
        &self,
        hour: Period,
        first: &str,
        twins: &Twins,
        done: &mut BTreeSet<String>,
    ) -> Result<Vec<NodeHour>> {
        let load = |node_id: &str| -> Result<_> {
            let mut minutes = self.store.evidence(node_id, hour.padded(LONG_IDLE))?;
            twins.mask(node_id, &mut minutes);
            Ok(minutes)
        };
        let (mut reports, mut jobs) = (Reports::new(hour), Jobs::default());
        let mut group: Vec<(String, Option<Vec<NodeMinute>>)> = Vec::new();
        let mut waiting = vec![first.to_owned()];
        while let Some(node_id) = waiting.pop() {
            if !done.insert(node_id.clone()) {
                continue;
            }
            let minutes = load(&node_id)?;
            let new = parts(
                &*self.store,
                part_ids(&minutes).into_iter().filter(|id| jobs.get(id).is_none()),
            )?;
            waiting.extend(new.values().flat_map(|job| job.nodes.keys().cloned()));
            jobs.extend(new);
            reports.gather(&node_id, &minutes, &jobs);
            group.push((node_id, (group.len() < CACHED_NODES).then_some(minutes)));
        }
        let steps = reports.count();
        let judge = |(node_id, minutes): (String, Option<Vec<NodeMinute>>)| {
            let minutes = minutes.map_or_else(|| load(&node_id), Ok)?;
            Ok(ledger::judge(hour, &minutes, &jobs, &steps))
        };
        group
            .into_iter()
            .map(judge)
            .filter_map(Result::transpose)
            .collect::<Result<_>>()
            .map(ledger::close)
    }
}
