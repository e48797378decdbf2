//! Cuts merged facts at the edges of slots. Merging the parts gives the same facts again.

use perstep_proto::v1::{Frame, Holding};

use crate::analysis::facts::rows_of;
use crate::period::Period;
use crate::records::{Facts, Presence, Sighting};

/// The part of a stretch that lies in `slot`. A stretch of no length lies where it begins.
fn clip(from_ms: i64, to_ms: i64, slot: Period) -> Option<(i64, i64)> {
    let shared = Period::new(from_ms, to_ms).overlap(slot).map(|it| (it.from, it.to));
    shared.or(Some((from_ms, to_ms)).filter(|_| to_ms <= from_ms && slot.contains(from_ms)))
}

fn clip_sighting(whole: &Sighting, slot: Period) -> Option<Sighting> {
    let (from_ms, to_ms) = clip(whole.from_ms, whole.to_ms, slot)?;
    let uptime_at = |ms: i64| whole.from_uptime_ms.map(|uptime| uptime + (ms - whole.from_ms));
    let to_uptime_ms = if to_ms == whole.to_ms { whole.to_uptime_ms } else { uptime_at(to_ms) };
    let (boot_id, from_uptime_ms) = (whole.boot_id.clone(), uptime_at(from_ms));
    Some(Sighting { boot_id, from_ms, to_ms, from_uptime_ms, to_uptime_ms })
}

/// The rows of a frame that `wanted` picks by the time that they cover, if there are any.
pub fn rows(frame: &Frame, wanted: impl Fn(Period) -> bool) -> Option<Frame> {
    let is_wanted = |row: &usize| wanted(covered(frame, *row));
    let rows = Vec::from_iter((0..frame.end_ms.len()).filter(is_wanted));
    (!rows.is_empty()).then(|| rows_of(frame, &rows))
}

fn covered(frame: &Frame, row: usize) -> Period {
    Period::new(frame.end_ms[row] - i64::from(frame.interval_ms[row]), frame.end_ms[row])
}

/// What lies in `slot`, with all the time that it refers to. A sample lies where its interval ends.
pub fn part(facts: &Facts, slot: Period) -> Option<(Period, Facts)> {
    let ends_here = |row: Period| slot.contains(row.to - 1);
    let presence = |it: &Presence| {
        clip(it.from_ms, it.to_ms, slot).map(|(from_ms, to_ms)| Presence { from_ms, to_ms, ..*it })
    };
    let holding = |it: &Holding| {
        clip(it.from_ms, it.to_ms, slot).map(|(from_ms, to_ms)| Holding { from_ms, to_ms, ..*it })
    };
    let part = Facts {
        roster: facts.roster.clone(),
        sightings: facts.sightings.iter().filter_map(|it| clip_sighting(it, slot)).collect(),
        presence: facts.presence.iter().filter_map(presence).collect(),
        frames: facts.frames.iter().filter_map(|frame| rows(frame, ends_here)).collect(),
        holdings: facts.holdings.iter().filter_map(holding).collect(),
        steps: Vec::from_iter(facts.steps.iter().filter(|it| slot.contains(it.end_ms)).cloned()),
        events: Vec::from_iter(facts.events.iter().filter(|it| slot.contains(it.time_ms)).copied()),
        losses: facts.losses.clone(),
        problems: facts.problems.clone(),
    };
    let stretch = |from: i64, to: i64| Period::new(from, to.max(from + 1));
    let extent = (part.sightings.iter().map(|it| stretch(it.from_ms, it.to_ms)))
        .chain(part.presence.iter().map(|it| stretch(it.from_ms, it.to_ms)))
        .chain(part.holdings.iter().map(|it| stretch(it.from_ms, it.to_ms)))
        .chain(part.steps.iter().map(|it| stretch(it.end_ms, it.end_ms)))
        .chain(part.events.iter().map(|it| stretch(it.time_ms, it.time_ms)))
        .chain(part.frames.iter().flat_map(|it| (0..it.end_ms.len()).map(|row| covered(it, row))))
        .reduce(Period::hull)?;
    Some((extent, part))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::facts::merge;
    use crate::backup::fixtures::node;
    use crate::period::SECOND;
    use crate::scenario::hours;

    #[test]
    fn the_parts_merge_into_the_whole_and_hold_each_sample_once() {
        let mut batches = node("node", 700);
        batches.drain(4..6);
        let whole = merge(batches.into_iter().map(Facts::from).collect());
        let rows = |facts: &Facts| facts.frames.iter().map(|it| it.end_ms.len()).sum::<usize>();
        for length in [60 * SECOND, 77_777] {
            let slots = hours(1).padded(length).units(length);
            let parts = Vec::from_iter(slots.filter_map(|slot| part(&whole, slot)).map(|it| it.1));
            assert!(parts.len() > 5 && !whole.steps.is_empty() && whole.sightings.len() == 2);
            assert_eq!(parts.iter().map(rows).sum::<usize>(), rows(&whole));
            assert!(merge(parts) == whole);
        }
    }
}
