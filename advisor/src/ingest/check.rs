//! Decides whether a batch can be stored. Everything behind this trusts its positions and its own times.

use perstep_proto::limits::{MAX_LABEL_BYTES, check_labels};
use perstep_proto::transport::{EARLIEST_MS, MAX_INTERVAL_MS, MOST_AHEAD_MS};
use perstep_proto::v1::{Batch, Roster};

use crate::analysis::positions;
use crate::period::Period;

/// The least share of a GPU. A real slice has a seventh or more.
const LEAST_FRACTION: f64 = 0.001;

fn require(holds: bool, fault: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(fault()) }
}

/// Fails with the reason why the batch can never be stored.
pub fn check(batch: &Batch, now_ms: i64) -> Result<(), String> {
    let roster = batch.roster.as_ref().ok_or("the batch has no roster")?;
    check_roster(roster)?;
    positions::check(roster, &batch.frames, &batch.holdings, &batch.steps, &batch.events)?;
    check_times(batch, now_ms)
}

fn check_roster(roster: &Roster) -> Result<(), String> {
    let id = roster.node.as_ref().map_or("", |node| &node.id);
    require((1..=MAX_LABEL_BYTES).contains(&id.len()) && !id.contains(char::is_control), || {
        format!("the node id must be 1 to {MAX_LABEL_BYTES} bytes without control characters")
    })?;
    roster.node.iter().try_for_each(|node| check_labels(&node.labels))?;
    for slice in roster.devices.iter().filter_map(|device| device.slice.as_ref()) {
        let parent = roster.devices.iter().any(|d| d.id == slice.parent_id && d.slice.is_none());
        require(parent && (LEAST_FRACTION..=1.0).contains(&slice.fraction), || {
            format!(
                "a slice needs a parent in the roster and a fraction from {LEAST_FRACTION} to 1"
            )
        })?;
    }
    Ok(())
}

fn check_times(batch: &Batch, now_ms: i64) -> Result<(), String> {
    let own = Period::new(batch.from_ms, batch.to_ms);
    require(own.from >= EARLIEST_MS && own.to <= now_ms + MOST_AHEAD_MS, || {
        "the batch is dated before 2015 or over two days ahead; check the node's clock".into()
    })?;
    require(own.from < own.to && own.ms() <= MAX_INTERVAL_MS, || {
        "a batch must cover more than no time and at most an hour".into()
    })
}
