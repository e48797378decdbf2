//! Keeps one node's data from stopping or bloating the summaries of all.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Result;

use super::Summariser;
use crate::analysis::facts::join_sightings;
use crate::analysis::jobs::Parts;
use crate::analysis::lives;
use crate::period::{MINUTE, Period, without};
use crate::records::{Facts, NodeRecord, Sighting};
use crate::words::count;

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

impl Summariser {
    /// Takes in a part of a node's hour, or else each of its minutes that can be.
    pub(super) fn take_in_what_can_be(
        &self,
        node_id: &str,
        part: Period,
        read_ahead: Option<Facts>,
        node: &mut NodeRecord,
    ) -> Result<Parts> {
        if let Some(seen) = alone(node_id, || self.take_in(node_id, part, read_ahead, node))? {
            return Ok(seen);
        }
        let (mut heard, mut seen, mut failed) = (node.sightings.clone(), Parts::new(), Vec::new());
        for minute in part.units(MINUTE) {
            match alone(node_id, || self.take_in(node_id, minute, None, node))? {
                Some(more) => more.into_values().for_each(|life| lives::absorb(&mut seen, life)),
                None => failed.push(minute),
            }
        }
        // The facts of the other minutes reach into these, which must stay silences.
        heard.extend(node.sightings.iter().flat_map(|sighting| outside(sighting, &failed)));
        node.sightings = join_sightings(heard);
        if !failed.is_empty() {
            self.intake.passed_over(node_id, failed.len() as u64);
            tracing::error!(
                "passed over {} of node {node_id:?}, for an error above or for being over the \
                 limit of {MOST_HOLDINGS_A_MINUTE} holdings in a minute",
                count(failed.len() as u64, "minute")
            );
        }
        Ok(seen)
    }
}

fn outside(whole: &Sighting, times: &[Period]) -> Vec<Sighting> {
    let piece = |time: Period| Sighting {
        boot_id: whole.boot_id.clone(),
        from_ms: time.from,
        to_ms: time.to,
        from_uptime_ms: whole.from_uptime_ms.map(|ms| ms + (time.from - whole.from_ms)),
        to_uptime_ms: whole.to_uptime_ms.map(|ms| ms - (whole.to_ms - time.to)),
    };
    let left = without(Period::new(whole.from_ms, whole.to_ms), times.iter().copied());
    left.into_iter().map(piece).collect()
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
