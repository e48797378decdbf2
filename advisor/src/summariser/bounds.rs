//! Keeps one node's data from stopping or bloating the summaries of all.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Result;

use crate::period::{MINUTE, Period};
use crate::records::{Facts, Sighting};

/// The work of a minute grows with the square of its holdings. A real one has a few dozen.
pub const MOST_HOLDINGS_A_MINUTE: usize = 4096;
/// Every query reads every node's record. This is a hundred gaps a day for over a year.
pub const MOST_SIGHTINGS: usize = 50_000;

/// Runs work on one node's data, and passes over it if it panics, as it would each time. A failure
/// of the store is handed on, since trying again may help.
pub fn alone<T: Default>(node_id: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        tracing::error!("some data of node {node_id:?} cannot be summarised, and is passed over");
        Ok(T::default())
    })
}

pub fn is_crowded(facts: &Facts, period: Period) -> bool {
    let crowded = |minute: Period| {
        let held =
            facts.holdings.iter().filter(|it| it.from_ms < minute.to && it.to_ms > minute.from);
        held.count() > MOST_HOLDINGS_A_MINUTE
    };
    facts.holdings.len() > MOST_HOLDINGS_A_MINUTE && period.units(MINUTE).any(crowded)
}

/// Closes the shortest gaps between a node's sightings until few enough are left.
pub fn thin(sightings: &mut Vec<Sighting>) {
    let mut shortest_kept = 1;
    while sightings.len() > MOST_SIGHTINGS {
        sightings.dedup_by(|next, kept| {
            let close = next.from_ms - kept.to_ms < shortest_kept;
            if close && next.to_ms > kept.to_ms {
                (kept.to_ms, kept.to_uptime_ms) = (next.to_ms, next.to_uptime_ms);
                kept.boot_id = std::mem::take(&mut next.boot_id);
            }
            close
        });
        shortest_kept *= 2;
    }
}
