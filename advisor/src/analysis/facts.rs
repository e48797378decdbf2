//! Merges a node's batches. The result is the same whatever their order and however often each came.

use std::collections::BTreeMap;

use perstep_proto::v1::{Batch, Column, Frame, Holder, Holding, Roster};

use crate::period::{Period, coalesce};
use crate::records::{Facts, Presence, Sighting};

/// All the time that anything in a batch refers to.
pub fn extent(batch: &Batch) -> Period {
    let moment = |time: i64| Period::new(time, time.saturating_add(1));
    let rows = batch.frames.iter().flat_map(|frame| frame.end_ms.iter().zip(&frame.interval_ms));
    rows.map(|(end, interval)| Period::new(end.saturating_sub(i64::from(*interval)), *end))
        .chain(batch.holdings.iter().map(|held| Period::new(held.from_ms, held.to_ms)))
        .chain(batch.steps.iter().map(|step| moment(step.end_ms)))
        .chain(batch.events.iter().map(|event| moment(event.time_ms)))
        .fold(Period::new(batch.from_ms, batch.to_ms), Period::hull)
}

/// The id of the node that sent a batch.
pub fn node_id(batch: &Batch) -> &str {
    batch.roster.as_ref().and_then(|roster| roster.node.as_ref()).map_or("", |node| &node.id)
}

impl From<Batch> for Facts {
    fn from(batch: Batch) -> Self {
        let Batch { from_ms, to_ms, .. } = batch;
        let to_uptime_ms = Some(batch.uptime_ms).filter(|ms| *ms > 0);
        let from_uptime_ms = to_uptime_ms.map(|ms| ms - Period::new(from_ms, to_ms).ms());
        let boot_id = batch.boot_id;
        let devices = batch.roster.as_ref().map_or(0, |roster| roster.devices.len() as u32);
        Self {
            roster: batch.roster,
            sightings: vec![Sighting { boot_id, from_ms, to_ms, from_uptime_ms, to_uptime_ms }],
            presence: (0..devices).map(|device| Presence { device, from_ms, to_ms }).collect(),
            frames: batch.frames,
            holdings: batch.holdings,
            steps: batch.steps,
            events: batch.events,
            losses: batch.losses,
            problems: batch.problems,
        }
    }
}

impl Facts {
    /// When its latest batch ended.
    pub fn last_ms(&self) -> Option<i64> {
        self.sightings.iter().map(|sighting| sighting.to_ms).max()
    }
}

/// Merges facts whose positions have been checked. Where they describe the same node, device or
/// holder, the latest description stands.
pub fn merge(mut parts: Vec<Facts>) -> Facts {
    parts.sort_by_key(Facts::last_ms);
    let mut all = Facts::default();
    let mut roster = Roster::default();
    let mut frames: Vec<Vec<Frame>> = Vec::new();
    for part in parts {
        let theirs = part.roster.unwrap_or_default();
        roster.node = theirs.node;
        let devices = enrol(&mut roster.devices, theirs.devices, |a, b| a.id == b.id);
        let holders = enrol(&mut roster.holders, theirs.holders, same_holder);
        let device = |position: u32| devices[position as usize];
        let holder = |position: u32| holders[position as usize];

        frames.resize_with(roster.devices.len(), Vec::new);
        for frame in part.frames {
            let device = device(frame.device);
            if !lengthen(&mut frames[device as usize], &frame) {
                frames[device as usize].push(Frame { device, ..frame });
            }
        }
        all.presence
            .extend(part.presence.iter().map(|p| Presence { device: device(p.device), ..*p }));
        all.holdings.extend(part.holdings.iter().map(|held| Holding {
            holder: holder(held.holder),
            device: held.device.map(device),
            ..*held
        }));
        all.steps.extend(part.steps.into_iter().map(|mut step| {
            step.holder = holder(step.holder);
            step
        }));
        all.events.extend(part.events.into_iter().map(|mut event| {
            event.device = device(event.device);
            event
        }));
        all.sightings.extend(part.sightings);
        all.losses.extend(part.losses);
        all.problems = part.problems;
    }
    all.roster = Some(roster);
    all.frames = frames.into_iter().flatten().map(in_order).collect();
    without_repeats(all)
}

fn same_holder(a: &Holder, b: &Holder) -> bool {
    (a.launcher, &a.key, a.attempt) == (b.launcher, &b.key, b.attempt)
}

/// Adds or replaces each item, and gives the position where each went.
fn enrol<T>(known: &mut Vec<T>, items: Vec<T>, same: impl Fn(&T, &T) -> bool) -> Vec<u32> {
    let place = |item: T| match known.iter().position(|other| same(other, &item)) {
        Some(position) => {
            known[position] = item;
            position as u32
        }
        None => {
            known.push(item);
            known.len() as u32 - 1
        }
    };
    items.into_iter().map(place).collect()
}

/// Adds a frame's rows to the one among a device's `frames` that has the same columns, if any has.
pub fn lengthen(frames: &mut [Frame], frame: &Frame) -> bool {
    let alike = |other: &&mut Frame| {
        other.source == frame.source
            && other.columns.iter().map(|c| c.metric).eq(frame.columns.iter().map(|c| c.metric))
    };
    let Some(other) = frames.iter_mut().find(alike) else { return false };
    other.end_ms.extend(&frame.end_ms);
    other.interval_ms.extend(&frame.interval_ms);
    for (column, more) in other.columns.iter_mut().zip(&frame.columns) {
        column.values.extend(&more.values);
    }
    true
}

/// A frame with just the rows at these positions.
pub fn rows_of(frame: &Frame, rows: &[usize]) -> Frame {
    fn pick<T: Copy>(values: &[T], rows: &[usize]) -> Vec<T> {
        rows.iter().map(|row| values[*row]).collect()
    }
    let column = |it: &Column| Column { metric: it.metric, values: pick(&it.values, rows) };
    Frame {
        end_ms: pick(&frame.end_ms, rows),
        interval_ms: pick(&frame.interval_ms, rows),
        columns: frame.columns.iter().map(column).collect(),
        ..*frame
    }
}

/// Sorts a frame's rows by time, keeping one for each time.
pub fn in_order(frame: Frame) -> Frame {
    if frame.end_ms.is_sorted_by(|a, b| a < b) {
        return frame;
    }
    let mut rows: Vec<usize> = (0..frame.end_ms.len()).collect();
    rows.sort_by_key(|row| frame.end_ms[*row]);
    rows.dedup_by_key(|row| frame.end_ms[*row]);
    rows_of(&frame, &rows)
}

fn without_repeats(mut facts: Facts) -> Facts {
    facts.sightings = join_sightings(facts.sightings);
    let presence = facts.presence.iter().map(|p| (p.device, Period::new(p.from_ms, p.to_ms)));
    facts.presence = joined(presence)
        .map(|(device, time)| Presence { device, from_ms: time.from, to_ms: time.to })
        .collect();
    let holdings = facts.holdings.iter();
    facts.holdings =
        joined(holdings.map(|h| ((h.holder, h.device, h.rank), Period::new(h.from_ms, h.to_ms))))
            .map(|((holder, device, rank), time)| Holding {
                rank,
                holder,
                device,
                from_ms: time.from,
                to_ms: time.to,
            })
            .collect();
    facts.steps.sort_by_key(|step| (step.end_ms, step.holder, step.number));
    facts.steps.dedup_by_key(|step| (step.end_ms, step.holder, step.number));
    facts.events.sort_by_key(|event| (event.time_ms, event.device, event.kind, event.code));
    facts.events.dedup();
    facts.losses.sort_by(|a, b| a.id.cmp(&b.id));
    facts.losses.dedup_by(|a, b| a.id == b.id);
    facts
}

/// Joins the sightings of each boot that touch, and sorts them by time.
pub fn join_sightings(mut sightings: Vec<Sighting>) -> Vec<Sighting> {
    let times = |s: &Sighting| (s.from_ms, s.from_uptime_ms, s.to_ms, s.to_uptime_ms);
    sightings.sort_by(|a, b| (&a.boot_id, times(a)).cmp(&(&b.boot_id, times(b))));
    sightings.dedup_by(|next, kept| {
        let touches = next.boot_id == kept.boot_id && next.from_ms <= kept.to_ms;
        if touches {
            (kept.to_ms, kept.to_uptime_ms) =
                (kept.to_ms, kept.to_uptime_ms).max((next.to_ms, next.to_uptime_ms));
        }
        touches
    });
    sightings.sort_by_key(|sighting| sighting.from_ms);
    sightings
}

fn joined<K: Clone + Ord, I: Iterator<Item = (K, Period)>>(
    items: I,
) -> impl Iterator<Item = (K, Period)> + use<K, I> {
    let mut by_key: BTreeMap<K, Vec<Period>> = BTreeMap::new();
    for (key, period) in items {
        by_key.entry(key).or_default().push(period);
    }
    by_key
        .into_iter()
        .flat_map(|(key, all)| coalesce(all).into_iter().map(move |p| (key.clone(), p)))
}
