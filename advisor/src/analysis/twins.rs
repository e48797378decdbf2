//! Nodes that are one machine under two ids, because its history was imported.
//!
//! An imported node gives way to an agent that has one of its GPUs, and to another import that has
//! and whose id sorts first. Without UUIDs to go by, as for TPUs, the name decides. All of this is
//! read from the nodes' records, so it does not matter whose data came first.

use std::collections::{BTreeSet, HashMap};

use perstep_proto::v1::Device;

use super::evidence::NodeMinute;
use super::ledger::physical;
use crate::period::{MINUTE, Period, without};
use crate::records::{NodeRecord, Span};

#[derive(Default)]
pub struct Twins {
    /// Only the nodes that have a twin, each with the ids of those.
    nodes: HashMap<String, (NodeRecord, BTreeSet<String>)>,
}

/// Whether its id is a GPU's UUID, which is the same on any node.
pub fn has_uuid(device: &Device) -> bool {
    device.id.starts_with("GPU-")
}

impl NodeRecord {
    pub fn is_imported(&self) -> bool {
        self.info.as_ref().is_some_and(|info| info.imported)
    }

    pub fn heard(&self) -> impl Iterator<Item = Period> {
        self.sightings.iter().map(|sighting| Period::new(sighting.from_ms, sighting.to_ms))
    }

    /// The lesser prevails.
    fn standing(&self) -> (bool, &str) {
        (self.is_imported(), self.id())
    }

    fn uuids(&self) -> impl Iterator<Item = &str> {
        self.physical_devices().filter(|device| has_uuid(device)).map(|device| &*device.id)
    }

    fn cluster(&self) -> &str {
        self.info.as_ref().map_or("", |info| &info.cluster)
    }
}

impl Twins {
    pub fn among(all: &[NodeRecord]) -> Self {
        let mut twins = Self::default();
        if !all.iter().any(NodeRecord::is_imported) {
            return twins;
        }
        let mut marked: HashMap<&str, Vec<&NodeRecord>> = HashMap::new();
        for node in all {
            node.uuids()
                .chain([node.name()])
                .for_each(|it| marked.entry(it).or_default().push(node));
        }
        for node in all.iter().filter(|node| node.is_imported()) {
            let mut others: Vec<&NodeRecord> =
                node.uuids().flat_map(|uuid| &marked[uuid]).copied().collect();
            if others.is_empty() {
                let clusters =
                    |other: &NodeRecord| [node.cluster(), other.cluster()].map(String::from);
                let alike = |other: &&NodeRecord| {
                    let [own, theirs] = clusters(other);
                    !other.is_imported() && (own == theirs || own.is_empty() || theirs.is_empty())
                };
                others.extend(marked[node.name()].iter().copied().filter(alike));
            }
            for other in others.into_iter().filter(|other| other.id() != node.id()) {
                for (one, twin) in [(node, other), (other, node)] {
                    let blank = || (one.clone(), BTreeSet::new());
                    twins
                        .nodes
                        .entry(one.id().into())
                        .or_insert_with(blank)
                        .1
                        .insert(twin.id().into());
                }
            }
        }
        twins
    }

    /// A node's twins, each with whether it prevails over the node.
    fn of(&self, id: &str) -> impl Iterator<Item = (&NodeRecord, bool)> {
        self.nodes.get(id).into_iter().flat_map(|(node, ids)| {
            let twins = ids.iter().map(|id| &self.nodes[id].0);
            twins.map(|twin| (twin, twin.standing() < node.standing()))
        })
    }

    pub fn gives_way(&self, id: &str) -> bool {
        self.of(id).any(|(_, prevails)| prevails)
    }

    /// The twins whose ledgers depend on when this node was heard.
    pub fn giving_way_to(&self, id: &str) -> impl Iterator<Item = &NodeRecord> {
        self.of(id).filter(|(_, prevails)| !prevails).map(|(twin, _)| twin)
    }

    /// The twin under which an imported node is shown for a period: one that was heard in it.
    pub fn shown_as(&self, id: &str, period: Period) -> Option<&str> {
        let heard = |twin: &NodeRecord| twin.life().and_then(|life| life.overlap(period)).is_some();
        let twins = self.of(id).filter(|(twin, prevails)| *prevails && heard(twin));
        let first = twins.map(|(twin, _)| twin).min_by_key(|twin| twin.standing())?.id();
        Some(self.shown_as(first, period).unwrap_or(first))
    }

    /// The parts of a node's silence that no twin accounts for. An agent accounts for all the time
    /// after its first batch, except what an import fills in.
    pub fn unaccounted(&self, id: &str, silence: Period) -> Vec<Period> {
        let accounted = |(twin, prevails): (&NodeRecord, bool)| match twin.life() {
            Some(life) if prevails && twin.is_imported() => vec![life],
            Some(life) if prevails => vec![Period::new(life.from, i64::MAX)],
            _ => twin.heard().collect(),
        };
        without(silence, self.of(id).flat_map(accounted))
    }

    /// Takes out of a node's evidence whatever a prevailing twin has measured too.
    pub fn mask(&self, id: &str, minutes: &mut [NodeMinute]) {
        let (Some(first), Some(last)) = (minutes.first(), minutes.last()) else { return };
        let all = Period::new(first.minute.start_ms, last.minute.start_ms + MINUTE);
        let prevailing = self.of(id).filter(|(_, prevails)| *prevails);
        let taken: Vec<(&NodeRecord, Period)> = prevailing
            .flat_map(|(twin, _)| {
                twin.heard().filter_map(move |time| Some((twin, time.overlap(all)?)))
            })
            .collect();
        if taken.is_empty() {
            return;
        }
        for evidence in minutes {
            let left = |device: &Device, time: Period| {
                let device = physical(evidence, device);
                let has =
                    |twin: &NodeRecord| !has_uuid(device) || twin.uuids().any(|id| id == device.id);
                without(time, taken.iter().filter(|(twin, _)| has(twin)).map(|(_, time)| *time))
            };
            let parts = |span: &Span| {
                let parts = left(evidence.device_of(span), evidence.time_of(span)).into_iter();
                parts.map(|part| narrowed(span, part, evidence.minute.start_ms)).collect::<Vec<_>>()
            };
            let spans: Vec<Span> = evidence.minute.spans.iter().flat_map(parts).collect();
            let minute = &mut evidence.minute;
            minute
                .holdings
                .retain(|held| spans.iter().any(|span| span.holders.contains(&held.holder)));
            minute.events.retain(|event| spans.iter().any(|span| span.device == event.device));
            minute.spans = spans;
        }
    }
}

/// A part of a span, which is taken to have the means of the whole.
fn narrowed(span: &Span, part: Period, minute_ms: i64) -> Span {
    let (from_ms, to_ms) = ((part.from - minute_ms) as u32, (part.to - minute_ms) as u32);
    let covered_ms = span.covered_ms.iter().map(|ms| (*ms).min(to_ms - from_ms)).collect();
    Span { from_ms, to_ms, covered_ms, duty_by_second: Vec::new(), ..span.clone() }
}
