//! Reads many nodes' data in one request where each request crosses a network.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Result;

use super::jobs::{parts, parts_from};
use crate::analysis::evidence::NodeMinute;
use crate::analysis::jobs::Parts;
use crate::analysis::part_ids;
use crate::period::{HOUR, Period};
use crate::records::Facts;
use crate::store::Store;

/// How much of nodes' time is read at once, and how many nodes' evidence. Each is under 100 MB.
const FACTS_AT_ONCE: i64 = 8 * HOUR;
const NODES_AT_ONCE: usize = 64;

pub struct FactsAhead<'a> {
    store: &'a dyn Store,
    unread: &'a [(&'a str, Period)],
    ready: VecDeque<Option<Facts>>,
}

impl<'a> FactsAhead<'a> {
    pub fn new(store: &'a dyn Store, wanted: &'a [(&'a str, Period)]) -> Self {
        Self {
            store,
            unread: if store.shared().is_some() { wanted } else { &[] },
            ready: [].into(),
        }
    }

    /// The facts that were wanted next, unless they are better read alone.
    pub fn next(&mut self) -> Result<Option<Facts>> {
        if self.ready.is_empty() && !self.unread.is_empty() {
            let mut ms = 0;
            let fit = self.unread.iter().take_while(|(_, part)| {
                ms += part.ms();
                ms <= FACTS_AT_ONCE
            });
            let (some, rest) = self.unread.split_at(fit.count().max(1));
            self.unread = rest;
            self.ready = match catch_unwind(AssertUnwindSafe(|| self.store.facts_of(some))) {
                Ok(facts) => facts?.into_iter().map(Some).collect(),
                Err(_) => some.iter().map(|_| None).collect(),
            };
        }
        Ok(self.ready.pop_front().flatten())
    }
}

/// The evidence of one period, and the jobs that it speaks of.
pub struct EvidenceAhead<'a> {
    store: &'a dyn Store,
    period: Period,
    ready: BTreeMap<String, Vec<NodeMinute>>,
    parts: Parts,
}

impl<'a> EvidenceAhead<'a> {
    pub fn new(store: &'a dyn Store, period: Period) -> Self {
        Self { store, period, ready: BTreeMap::new(), parts: Parts::new() }
    }

    /// A node's minutes. `next` names the nodes that are likely to follow it.
    pub fn take<'n>(
        &mut self,
        node_id: &'n str,
        next: impl Iterator<Item = &'n String>,
    ) -> Result<Vec<NodeMinute>> {
        if self.store.shared().is_none() {
            return self.store.evidence(node_id, self.period);
        }
        if !self.ready.contains_key(node_id) {
            if self.ready.len() > 2 * NODES_AT_ONCE {
                self.ready.clear();
            }
            let unread = next.map(String::as_str).filter(|id| !self.ready.contains_key(*id));
            let ids = BTreeSet::from_iter(unread.take(NODES_AT_ONCE - 1).chain([node_id]));
            let ids = Vec::from_iter(ids);
            let evidence = self.store.evidence_of(&ids, self.period)?;
            let of_one = |minutes| catch_unwind(AssertUnwindSafe(|| part_ids(minutes)));
            let jobs = evidence.iter().flat_map(|minutes| of_one(minutes).unwrap_or_default());
            let new = parts(self.store, jobs.filter(|id| !self.parts.contains_key(id)))?;
            self.parts.extend(new);
            self.ready.extend(ids.into_iter().map(str::to_owned).zip(evidence));
        }
        Ok(self.ready.remove(node_id).unwrap_or_default())
    }

    /// The records of the jobs that these ids, from evidence that was taken, are parts of.
    pub fn parts(&self, ids: impl IntoIterator<Item = String>) -> Result<Parts> {
        if self.store.shared().is_none() {
            return parts(self.store, ids);
        }
        parts_from(ids, |ids| {
            Ok(ids.iter().filter_map(|id| self.parts.get(*id).cloned()).collect())
        })
    }
}
