//! From facts to evidence, and to the records of nodes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::ahead::FactsAhead;
use super::{Summariser, bounds};
use crate::analysis::jobs::Parts;
use crate::analysis::twins::Twins;
use crate::analysis::{LONG_IDLE, evidence, lives};
use crate::period::{HOUR, MINUTE, Period, coalesce};
use crate::records::{Facts, NodeRecord};
use crate::store::{Backlog, Stale};

pub fn hours(node_id: &str, period: Period) -> impl Iterator<Item = Stale> {
    period.units(HOUR).map(|hour| Stale { hour_ms: hour.from, node_id: node_id.to_owned() })
}

/// The whole minutes that these extents touch, in parts that each lie within an hour.
fn parts_of_hours(extents: &[Period]) -> impl Iterator<Item = Period> + use<> {
    let touched = coalesce(extents.iter().map(|extent| extent.widened(MINUTE)).collect());
    touched.into_iter().flat_map(|time| time.units(HOUR).filter_map(move |it| it.overlap(time)))
}

/// The imported hours that the new facts of stale nodes may displace.
fn twins_of(stale: &BTreeSet<Stale>, all: &[NodeRecord]) -> BTreeSet<Stale> {
    let (twins, mut displaced) = (Twins::among(all), BTreeSet::new());
    for Stale { hour_ms, node_id } in stale {
        let hour = Period::new(*hour_ms, hour_ms + HOUR);
        for twin in twins.giving_way_to(node_id) {
            let shared = twin.life().and_then(|life| life.overlap(hour));
            displaced.extend(shared.into_iter().flat_map(|time| hours(twin.id(), time)));
        }
    }
    displaced
}

impl Summariser {
    pub(super) fn summarise(&self, backlog: Backlog) -> Result<()> {
        if backlog.batches == 0 {
            return Ok(());
        }
        self.if_shared(|store| store.begin())?;
        // Nodes whose batches came one after another lie together in the store.
        let mut in_turn = Vec::from_iter(&backlog.nodes);
        in_turn.sort_by_key(|(_, extents)| extents.last().map(|extent| extent.to));
        let wanted: Vec<(&str, Period)> = in_turn
            .into_iter()
            .flat_map(|(id, extents)| parts_of_hours(extents).map(move |part| (&**id, part)))
            .collect();
        let mut others: BTreeMap<String, NodeRecord> =
            self.store.nodes()?.into_iter().map(|node| (node.id().to_owned(), node)).collect();

        let (mut nodes, mut seen, mut stale) = (Vec::new(), Parts::new(), BTreeSet::new());
        let mut ahead = FactsAhead::new(&*self.store, &wanted);
        for own in wanted.chunk_by(|a, b| a.0 == b.0) {
            let mut node = others.remove(own[0].0).unwrap_or_default();
            for (node_id, part) in own {
                let lives = self.take_in_what_can_be(node_id, *part, ahead.next()?, &mut node)?;
                lives.into_values().for_each(|life| lives::absorb(&mut seen, life));
                stale.extend(hours(node_id, part.padded(LONG_IDLE)));
            }
            bounds::thin(&mut node.sightings);
            nodes.extend(node.info.is_some().then_some(node));
        }
        let updated = nodes.len();
        nodes.extend(others.into_values());
        let marked = &stale | &twins_of(&stale, &nodes);
        if self.store.shared().is_none() {
            return self.commit(backlog.ticket, &nodes[..updated], &seen, marked);
        }
        self.commit(self.store.backlog(0)?.ticket, &nodes[..updated], &seen, marked.clone())?;
        // Another advisor may have stored a twin meanwhile, unaware of what these nodes have sent.
        let more = &twins_of(&stale, &self.store.nodes()?) - &marked;
        self.store.commit(backlog.ticket, &[], &[], &Vec::from_iter(more))
    }

    /// Stores the evidence of a part of a node's hour, and gives what it says of jobs, unless it is
    /// crowded. The node's record hears of it last, so that time which fails shows as a silence.
    pub(super) fn take_in(
        &self,
        node_id: &str,
        part: Period,
        read_ahead: Option<Facts>,
        node: &mut NodeRecord,
    ) -> Result<Option<Parts>> {
        let facts = read_ahead.map_or_else(|| self.store.facts(node_id, part), Ok)?;
        if bounds::is_crowded(&facts, part) {
            return Ok(None);
        }
        let (minutes, mut seen) = (evidence::summarise(&facts, part), Parts::new());
        minutes.iter().for_each(|minute| lives::observe(&mut seen, minute));
        self.store.improve_evidence(node_id, part, minutes)?;
        node.observe(&facts);
        Ok(Some(seen))
    }
}
