//! Every batch that was made, and what became of it.

use std::collections::BTreeMap;

use perstep_proto::v1::{Batch, Metric};

/// The metrics whose samples are looked up one by one.
pub const METRICS: [Metric; 4] =
    [Metric::Duty, Metric::Power, Metric::Temperature, Metric::MemoryUsed];

/// A device's id, a metric and the end of the sample's interval.
pub type Sample = (String, Metric, i64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// Found in a spool.
    Unsent,
    Sent,
    /// First acknowledged at about this time of the advisor's clock.
    Acknowledged(i64),
    Refused,
}

#[derive(Clone, Default)]
pub struct Truth {
    /// By run and sequence.
    pub batches: BTreeMap<(String, u64), (Batch, Fate)>,
    /// The samples in each acknowledged record of a drop, by its id.
    pub drops: BTreeMap<String, u64>,
}

impl Truth {
    /// A batch's fate, which for a new one is `Unsent`.
    pub fn fate(&mut self, batch: &Batch) -> &mut Fate {
        let entry = self.batches.entry((batch.run_id.clone(), batch.sequence));
        &mut entry.or_insert_with(|| (batch.clone(), Fate::Unsent)).1
    }

    pub fn sending(&mut self, batch: &Batch) {
        if *self.fate(batch) == Fate::Unsent {
            *self.fate(batch) = Fate::Sent;
        }
    }

    pub fn acknowledged(&mut self, batch: &Batch, now_ms: i64) {
        if *self.fate(batch) == Fate::Sent {
            *self.fate(batch) = Fate::Acknowledged(now_ms);
        }
        self.drops.extend(batch.losses.iter().map(|loss| (loss.id.clone(), loss.samples)));
    }

    pub fn with(&self, wanted: impl Fn(Fate) -> bool) -> impl Iterator<Item = &Batch> {
        self.batches.values().filter(move |(_, fate)| wanted(*fate)).map(|(batch, _)| batch)
    }

    pub fn stored(&self) -> impl Iterator<Item = &Batch> {
        self.with(|fate| matches!(fate, Fate::Acknowledged(_)))
    }
}

/// A batch's samples of [`METRICS`], with the values that a query should give.
pub fn samples(batch: &Batch) -> Vec<(Sample, f64)> {
    let mut samples = Vec::new();
    for frame in &batch.frames {
        let device = &batch.roster.as_ref().unwrap().devices[frame.device as usize].id;
        for column in frame.columns.iter().filter(|column| METRICS.contains(&column.metric())) {
            let metric = column.metric();
            let rows = frame.end_ms.iter().zip(&column.values);
            samples.extend(
                rows.map(|(end, it)| ((device.clone(), metric, *end), metric.decode(*it as f64))),
            );
        }
    }
    samples
}
