//! Picks each node's newest facts out of a backlog, so that they can be summarised ahead of it.
//!
//! Their batches stay in the backlog, and are summarised again in their turn with the same result.

use std::collections::HashMap;

use crate::period::{MINUTE, Period};
use crate::store::Backlog;

/// How far back from a node's newest batch its facts are live. It spans several rounds of upkeep.
const LIVE: i64 = 3 * MINUTE;

/// How far each node's live facts have been taken, by its own clock.
#[derive(Default)]
pub struct Live(HashMap<String, i64>);

fn newest(extents: &[Period]) -> i64 {
    extents.iter().map(|extent| extent.to).max().unwrap_or(0)
}

impl Live {
    /// The live part of `all` that has not been taken. `ticket` must name what is already summarised.
    pub fn part_of(&self, mut all: Backlog, ticket: u64) -> Backlog {
        all.nodes.retain(|node_id, extents| {
            let taken = self.0.get(node_id).copied().unwrap_or(0);
            let after = taken.max(newest(extents) - LIVE);
            extents.retain(|extent| extent.to > after);
            !extents.is_empty()
        });
        Backlog { batches: all.nodes.values().map(Vec::len).sum(), ticket, ..all }
    }

    pub fn note(&mut self, taken: &Backlog) {
        self.0.extend(taken.nodes.iter().map(|(id, extents)| (id.clone(), newest(extents))));
    }
}
