//! Whether one store's raw facts are among another's. The two cut them differently, so neither
//! their bytes nor their positions can be compared.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use perstep_proto::v1::{Column, Frame};

use super::doubts::{Doubts, steps};
use crate::analysis::facts::{self, merge};
use crate::period::Period;
use crate::records::Facts;
use crate::records::item::Kind;
use crate::store::sled::unpack;

/// A node's id, the time that some of its facts refer to, and those.
type Raw = (String, Period, Facts);

pub fn of(item: Kind) -> Result<Option<Raw>> {
    Ok(match item {
        Kind::Samples(it) => {
            let facts = unpack(it.block.context("a block is missing")?)?;
            Some((it.node_id, Period::new(it.from_ms, it.to_ms), facts))
        }
        Kind::Arrival(it) => it
            .batch
            .map(|batch| (facts::node_id(&batch).into(), facts::extent(&batch), batch.into())),
        _ => None,
    })
}

/// Merges those of a node whose times touch.
pub fn joined(mut all: Vec<Raw>) -> Vec<Raw> {
    all.sort_by(|a, b| (&a.0, a.1).cmp(&(&b.0, b.1)));
    let mut groups: Vec<(String, Period, Vec<Facts>)> = Vec::new();
    for (id, period, facts) in all {
        match groups.last_mut().filter(|last| last.0 == id && period.from <= last.1.to) {
            Some(last) => {
                last.1 = last.1.hull(period);
                last.2.push(facts);
            }
            None => groups.push((id, period, vec![facts])),
        }
    }
    groups.into_iter().map(|(id, period, parts)| (id, period.padded(1), merge(parts))).collect()
}

pub fn columns(facts: &Facts) -> impl Iterator<Item = (&str, &Frame, &Column)> {
    let devices = facts.roster.as_ref().map_or(&[][..], |roster| &roster.devices);
    facts.frames.iter().flat_map(move |frame| {
        let device_id = devices.get(frame.device as usize).map_or("", |device| &device.id);
        frame.columns.iter().map(move |column| (device_id, frame, column))
    })
}

/// Says what `found` lacks of `wanted`, but for what it leaves in `doubts`. Both are merged.
pub fn lack(node_id: &str, wanted: &Facts, found: Facts, doubts: &mut Doubts) -> Option<String> {
    let mut by_series: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (device_id, frame, column) in columns(&found) {
        by_series
            .entry((device_id, frame.source, column.metric))
            .or_default()
            .push((frame, column));
    }
    let mut lacking = 0;
    for (device_id, frame, column) in columns(wanted) {
        let theirs = by_series.get(&(device_id, frame.source, column.metric));
        // An impossible reading counts for nothing, and ClickHouse has no room for it.
        let possible = column.metric().possible();
        for (row, end_ms) in frame.end_ms.iter().enumerate() {
            let reading = (frame.interval_ms[row], column.values[row]);
            let read = || {
                theirs.into_iter().flatten().filter_map(|(frame, column)| {
                    let row = frame.end_ms.binary_search(end_ms).ok()?;
                    Some((frame.interval_ms[row], column.values[row]))
                })
            };
            if !possible.contains(&reading.1) || read().any(|it| it == reading) {
                continue;
            }
            match read().next() {
                Some(other) => {
                    let (source, metric) = (frame.source, column.metric);
                    doubts
                        .samples
                        .insert((node_id.into(), device_id.into(), source, metric, *end_ms), other);
                }
                None => lacking += 1,
            }
        }
    }
    if lacking > 0 {
        return Some(format!("{lacking} of its samples are missing"));
    }
    let mut theirs = BTreeMap::from_iter(steps(&found));
    for (name, figures) in steps(wanted) {
        match theirs.remove(&name) {
            Some(other) if other == figures => {}
            Some(other) => drop(doubts.steps.insert((node_id.into(), name), other)),
            None => lacking += 1,
        }
    }
    if lacking > 0 {
        return Some(format!("{lacking} of its steps are missing"));
    }
    lack_of_rest(
        Facts { frames: Vec::new(), ..wanted.clone() },
        Facts { frames: Vec::new(), ..found },
    )
}

/// Merging facts with some of themselves changes nothing.
fn lack_of_rest(wanted: Facts, found: Facts) -> Option<String> {
    // It has no time, so it is merged first, and gives both results the same positions.
    let roster = Facts { roster: found.roster.clone(), ..Facts::default() };
    let alone = merge(vec![roster.clone(), found.clone()]);
    let both = merge(vec![roster, wanted, found]);
    // Merging joins these by their ids, so one that `found` lacks makes a list longer.
    let sizes = |it: &Facts| it.roster.as_ref().map(|it| (it.devices.len(), it.holders.len()));
    let parts = [
        ("devices or jobs", sizes(&alone) == sizes(&both)),
        ("times online", alone.sightings == both.sightings && alone.presence == both.presence),
        ("holdings", alone.holdings == both.holdings),
        ("events", alone.events == both.events),
        ("records of dropped batches", alone.losses.len() == both.losses.len()),
    ];
    parts.into_iter().find(|(_, same)| !same).map(|(part, _)| format!("its {part} differ"))
}
