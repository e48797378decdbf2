//! The latest that each agent has said, kept as batches arrive so that a scrape reads no store.
//!
//! Times are on the advisor's clock unless they say otherwise.

use std::collections::{BTreeMap, VecDeque};

use perstep_proto::v1::{
    AgentHealth, Batch, Column, Device, Frame, LossReason, Metric, NodeInfo, Problem,
};

use crate::period::{DAY, MINUTE, millis};
use crate::records::NodeRecord;

/// Longer than the slowest reading's interval and an agent's restart. An older one is not exported.
pub const FRESH: i64 = 2 * MINUTE;
/// A silent node's last time and a device's event stay this long, for alerts to be seen.
pub const REMEMBERED: i64 = DAY;
/// A failing device raises a few kinds of event, many times each.
const MOST_EVENTS: usize = 16;
/// A loss is repeated only until one batch that carries it has been answered.
const RECENT_LOSSES: usize = 16;

#[derive(Clone, Default)]
pub struct Node {
    pub info: NodeInfo,
    pub last_seen_ms: i64,
    /// The batch that was taken last. Absent for a node that only the store knows.
    pub newest: Option<Newest>,
    pub health: Option<AgentHealth>,
    pub devices: BTreeMap<String, Readings>,
    pub problems: Vec<Problem>,
    /// Batches, since the advisor started.
    pub dropped: BTreeMap<LossReason, u64>,
    loss_ids: VecDeque<String>,
    /// When each last happened by the node's clock, by device, kind and code.
    pub events: BTreeMap<(String, i32, Option<u64>), i64>,
}

#[derive(Clone)]
pub struct Newest {
    run_id: String,
    sequence: u64,
    pub taken_ms: i64,
}

#[derive(Clone, Default)]
pub struct Readings {
    pub device: Device,
    /// By the number of its metric: when it was taken, and its stored value.
    latest: Vec<Option<(i64, i64)>>,
    /// Of energy and traffic, over the batches that came live.
    totals: BTreeMap<Metric, f64>,
}

impl Readings {
    pub fn latest(&self, metric: Metric, now_ms: i64) -> Option<f64> {
        let (taken_ms, stored) = (*self.latest.get(metric as usize)?)?;
        (now_ms - taken_ms <= FRESH).then(|| metric.decode(stored as f64))
    }

    pub fn total(&self, metric: Metric, now_ms: i64) -> Option<f64> {
        self.latest(metric, now_ms).and(self.totals.get(&metric).copied())
    }

    /// `taken_ms` is the time of the frame's last row.
    fn add(&mut self, frame: &Frame, column: &Column, taken_ms: i64) {
        use Metric::*;
        let (metric, Some(last)) = (column.metric(), column.values.last()) else { return };
        if self.latest.len() <= metric as usize {
            self.latest.resize(metric as usize + 1, None);
        }
        self.latest[metric as usize] = Some((taken_ms, *last));
        let values = column.values.iter().map(|stored| metric.decode(*stored as f64));
        let amount: f64 = match metric {
            Energy => values.sum(),
            PcieTx | PcieRx | NvlinkTx | NvlinkRx => {
                values.zip(&frame.interval_ms).map(|(rate, ms)| rate * f64::from(*ms) / 1e3).sum()
            }
            _ => return,
        };
        *self.totals.entry(metric).or_default() += amount;
    }
}

impl Node {
    /// A node as the store knew it, so that one that fell silent outlives the advisor's restart.
    pub fn recalled(record: NodeRecord) -> Option<Self> {
        let last_seen_ms = record.life()?.to;
        let mut node = Self { info: record.info?, last_seen_ms, ..Self::default() };
        for event in record.events {
            node.note((event.device_id, event.kind, event.code), event.time.map_or(0, millis));
        }
        Some(node)
    }

    pub fn is_live(&self, now_ms: i64) -> bool {
        self.newest.as_ref().is_some_and(|newest| now_ms - newest.taken_ms <= FRESH)
    }

    /// Takes in a checked and sifted batch, which may be old or a repeat.
    pub fn hear(&mut self, batch: &Batch, health: Option<AgentHealth>, now_ms: i64) {
        let Some(roster) = &batch.roster else { return };
        (self.last_seen_ms, self.health) = (now_ms, health);
        for event in &batch.events {
            let device = roster.devices[event.device as usize].id.clone();
            self.note((device, event.kind, event.code), event.time_ms);
        }
        for loss in &batch.losses {
            if !self.loss_ids.contains(&loss.id) {
                self.loss_ids.push_front(loss.id.clone());
                self.loss_ids.truncate(RECENT_LOSSES);
                let dropped = self.dropped.entry(loss.reason()).or_default();
                *dropped = dropped.saturating_add(loss.batches);
            }
        }

        // Ages are taken on the agent's own clock, so one that is wrong hides no reading.
        let sent_ms = health.map_or(now_ms, |it| it.sent_ms.saturating_add(it.correction_ms));
        let ours = |time_ms: i64| now_ms - sent_ms.saturating_sub(time_ms).clamp(0, now_ms);
        let taken_ms = ours(batch.to_ms);
        let newer = self.newest.as_ref().is_none_or(|newest| {
            match newest.run_id == batch.run_id && !batch.run_id.is_empty() {
                true => batch.sequence > newest.sequence,
                false => taken_ms > newest.taken_ms,
            }
        });
        if !newer {
            return;
        }
        let (run_id, sequence) = (batch.run_id.clone(), batch.sequence);
        self.newest = Some(Newest { run_id, sequence, taken_ms });
        if roster.node.as_ref() != Some(&self.info) {
            self.info = roster.node.clone().unwrap_or_default();
        }
        self.problems.clone_from(&batch.problems);
        if !self.is_live(now_ms) {
            return;
        }
        self.devices.retain(|id, _| roster.devices.iter().any(|device| device.id == *id));
        for device in &roster.devices {
            if self.devices.get(&device.id).is_none_or(|known| known.device != *device) {
                self.devices.entry(device.id.clone()).or_default().device.clone_from(device);
            }
        }
        // A reading that comes and goes lies in several frames, and its last row must come last.
        let mut frames: Vec<_> = batch.frames.iter().collect();
        frames.sort_by_key(|frame| frame.end_ms.last());
        for frame in frames {
            let id = &roster.devices[frame.device as usize].id;
            let Some((readings, end_ms)) = self.devices.get_mut(id).zip(frame.end_ms.last()) else {
                continue;
            };
            let taken_ms = ours(*end_ms);
            frame.columns.iter().for_each(|column| readings.add(frame, column, taken_ms));
        }
    }

    fn note(&mut self, event: (String, i32, Option<u64>), time_ms: i64) {
        let latest = self.events.entry(event).or_default();
        *latest = time_ms.max(*latest);
        if self.events.len() > MOST_EVENTS {
            let oldest = self.events.iter().min_by_key(|(_, time)| **time);
            oldest.map(|(event, _)| event.clone()).and_then(|event| self.events.remove(&event));
        }
    }
}
