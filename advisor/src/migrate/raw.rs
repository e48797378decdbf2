//! Whether one store's raw facts are among another's. The two cut them differently, so neither
//! their bytes nor their positions can be compared.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use perstep_proto::v1::{Column, Frame, Metric};
use prost::Message;

use super::compare::Differences;
use crate::analysis::facts::{self, merge};
use crate::backup::place;
use crate::period::Period;
use crate::records::Facts;
use crate::records::item::Kind;
use crate::store::sled::unpack;

/// Bounds memory. A sample that differs beyond these counts as a difference at once.
const MOST_DOUBTS: usize = 1_000_000;

/// A node's id, the time that some of its facts refer to, and those.
type Raw = (String, Period, Facts);
/// A sample's interval and value.
type Reading = (u32, i64);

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

/// Samples that read back with another value, by node, device, source, metric and time. A store that
/// was sent two values for one sample holds both, and which one is read is not defined.
#[derive(Default)]
pub struct Doubts(BTreeMap<(String, String, i32, i32, i64), Reading>);

impl Doubts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Drops those whose value these facts of the source have.
    pub fn excuse(&mut self, node_id: &str, facts: &Facts) {
        for (device_id, frame, column) in columns(facts) {
            let mut key =
                (node_id.to_owned(), device_id.to_owned(), frame.source, column.metric, 0);
            for (row, end_ms) in frame.end_ms.iter().enumerate() {
                key.4 = *end_ms;
                if self.0.get(&key) == Some(&(frame.interval_ms[row], column.values[row])) {
                    self.0.remove(&key);
                }
            }
        }
    }

    pub fn report(&self, differences: &mut Differences) {
        for (node_id, device_id, _, metric, end_ms) in self.0.keys() {
            let what = format!("{} sample", Metric::try_from(*metric).unwrap_or_default().name());
            differences
                .add(format!("{}, of {device_id:?}, differs", place(&what, node_id, *end_ms)));
        }
    }
}

fn columns(facts: &Facts) -> impl Iterator<Item = (&str, &Frame, &Column)> {
    let devices = facts.roster.as_ref().map_or(&[][..], |roster| &roster.devices);
    facts.frames.iter().flat_map(move |frame| {
        let device_id = devices.get(frame.device as usize).map_or("", |device| &device.id);
        frame.columns.iter().map(move |column| (device_id, frame, column))
    })
}

/// Says what `found` lacks of `wanted`, but for samples that it leaves in `doubts`. Both are merged.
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
            match read().next().filter(|_| doubts.0.len() < MOST_DOUBTS) {
                Some(other) => {
                    let (source, metric) = (frame.source, column.metric);
                    doubts
                        .0
                        .insert((node_id.into(), device_id.into(), source, metric, *end_ms), other);
                }
                None => lacking += 1,
            }
        }
    }
    if lacking > 0 {
        return Some(format!("{lacking} of its samples are missing"));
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
    fn same<M: Message>(a: &[M], b: &[M]) -> bool {
        a.iter().map(M::encode_to_vec).eq(b.iter().map(M::encode_to_vec))
    }
    let sizes = |it: &Facts| it.roster.as_ref().map(|it| (it.devices.len(), it.holders.len()));
    let parts = [
        ("devices or jobs", sizes(&alone) == sizes(&both)),
        ("times online", alone.sightings == both.sightings && alone.presence == both.presence),
        ("holdings", alone.holdings == both.holdings),
        ("steps", same(&alone.steps, &both.steps)),
        ("events", same(&alone.events, &both.events)),
        ("records of dropped batches", alone.losses.len() == both.losses.len()),
    ];
    parts.into_iter().find(|(_, same)| !same).map(|(part, _)| format!("its {part} differ"))
}
