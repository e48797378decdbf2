//! Whether the positions in a record lie within its roster. Readers index by them unchecked.

use perstep_proto::v1::{Event, Frame, Holding, Roster, Step};

use crate::records::Facts;

fn within(noun: &str, at: u32, count: usize) -> Result<(), String> {
    if (at as usize) < count { Ok(()) } else { Err(format!("{noun} {at} is not in the roster")) }
}

pub fn device(roster: &Roster, at: u32) -> Result<(), String> {
    within("device", at, roster.devices.len())
}

pub fn holder(roster: &Roster, at: u32) -> Result<(), String> {
    within("holder", at, roster.holders.len())
}

/// Checks what batches, blocks and evidence have in common.
pub fn check(
    roster: &Roster,
    frames: &[Frame],
    holdings: &[Holding],
    steps: &[Step],
    events: &[Event],
) -> Result<(), String> {
    for frame in frames {
        device(roster, frame.device)?;
        let mut lengths =
            frame.columns.iter().map(|c| c.values.len()).chain([frame.interval_ms.len()]);
        if lengths.any(|length| length != frame.end_ms.len()) {
            return Err("a frame's columns differ in length".into());
        }
    }
    for held in holdings {
        holder(roster, held.holder)?;
        held.device.map_or(Ok(()), |at| device(roster, at))?;
    }
    steps.iter().try_for_each(|step| holder(roster, step.holder))?;
    events.iter().try_for_each(|event| device(roster, event.device))
}

pub fn check_facts(roster: &Roster, facts: &Facts) -> Result<(), String> {
    check(roster, &facts.frames, &facts.holdings, &facts.steps, &facts.events)?;
    facts.presence.iter().try_for_each(|there| device(roster, there.device))
}
