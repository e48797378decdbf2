//! Decides whether a batch can be stored. Everything behind this trusts a batch's positions and times.

use perstep_proto::transport::{EARLIEST_MS, MAX_INTERVAL_MS, MOST_AHEAD_MS};
use perstep_proto::v1::{Batch, Roster};

use crate::analysis::facts;
use crate::period::Period;

const LONGEST_ID: usize = 256;
/// Far above any real node, with every GPU cut into MIG slices.
const MOST_IN_ROSTER: usize = 1024;

fn require(holds: bool, fault: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(fault()) }
}

/// Fails with the reason why the batch can never be stored.
pub fn check(batch: &Batch, now_ms: i64) -> Result<(), String> {
    let roster = batch.roster.as_ref().ok_or("the batch has no roster")?;
    check_roster(roster)?;
    let device = |at: u32| {
        require((at as usize) < roster.devices.len(), || {
            format!("device {at} is not in the roster")
        })
    };
    let holder = |at: u32| {
        require((at as usize) < roster.holders.len(), || {
            format!("holder {at} is not in the roster")
        })
    };
    for frame in &batch.frames {
        device(frame.device)?;
        let mut lengths =
            frame.columns.iter().map(|c| c.values.len()).chain([frame.interval_ms.len()]);
        require(lengths.all(|length| length == frame.end_ms.len()), || {
            "a frame's columns differ in length".into()
        })?;
    }
    for held in &batch.holdings {
        holder(held.holder)?;
        held.device.map_or(Ok(()), device)?;
        require(held.from_ms <= held.to_ms, || "a holding ends before it begins".into())?;
    }
    batch.steps.iter().try_for_each(|step| holder(step.holder))?;
    batch.events.iter().try_for_each(|event| device(event.device))?;
    check_times(batch, now_ms)
}

fn check_roster(roster: &Roster) -> Result<(), String> {
    let id = roster.node.as_ref().map_or("", |node| &node.id);
    require((1..=LONGEST_ID).contains(&id.len()) && !id.contains(char::is_control), || {
        format!("the node id must be 1 to {LONGEST_ID} bytes without control characters")
    })?;
    require(roster.devices.len().max(roster.holders.len()) <= MOST_IN_ROSTER, || {
        format!("a node may have at most {MOST_IN_ROSTER} devices and as many jobs")
    })?;
    for slice in roster.devices.iter().filter_map(|device| device.slice.as_ref()) {
        let parent = roster.devices.iter().any(|d| d.id == slice.parent_id && d.slice.is_none());
        require(parent && slice.fraction > 0.0 && slice.fraction <= 1.0, || {
            "a slice needs a parent in the roster and a fraction above 0 and up to 1".into()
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
    })?;
    let allowed = own.padded(MAX_INTERVAL_MS);
    require(allowed.hull(facts::extent(batch)) == allowed, || {
        "the batch has a sample, holding or step more than an hour outside it".into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::{self, START};

    #[test]
    fn each_malformed_batch_is_refused_with_its_cause() {
        let good = scenario::one_batch();
        assert_eq!(check(&good, START), Ok(()));
        type Spoil = fn(&mut Batch);
        let faults: [(Spoil, &str); 8] = [
            (|b| b.roster = None, "no roster"),
            (|b| b.roster.as_mut().unwrap().node.as_mut().unwrap().id = "a\0b".into(), "node id"),
            (|b| b.frames[0].device = 99, "device 99"),
            (|b| b.frames[0].columns[0].values.clear(), "differ in length"),
            (|b| b.holdings[0].holder = 7, "holder 7"),
            (|b| b.frames[0].end_ms[0] = i64::MIN, "outside it"),
            (|b| b.to_ms = i64::MAX, "clock"),
            (|b| b.to_ms = b.from_ms, "at most an hour"),
        ];
        for (spoil, cause) in faults {
            let mut batch = good.clone();
            spoil(&mut batch);
            assert!(check(&batch, START).unwrap_err().contains(cause), "{cause}");
        }
    }
}
