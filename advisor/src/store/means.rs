//! One metric's means over a node's evidence.

use std::collections::BTreeMap;

use anyhow::Result;
use perstep_proto::v1::{Device, Metric};

use super::Store;
use crate::period::{DAY, Period, floor, seconds};

/// Where a device stands among its node's, which is the order in which they are listed.
#[derive(Eq, Ord, PartialEq, PartialOrd)]
pub struct Place {
    pub index: u32,
    pub is_slice: bool,
    pub id: String,
}

/// What one mean is made of.
#[derive(Default)]
pub struct Bucket {
    /// The time in which the metric was read.
    pub ms: i64,
    /// Its stored value, summed over the seconds of that time.
    pub sum: f64,
    /// The union of its maxima, for a bit mask.
    pub bits: i64,
}

/// By device id, and then by the time at which each bucket begins.
pub type Means = BTreeMap<String, (Place, BTreeMap<i64, Bucket>)>;

impl From<&Device> for Place {
    fn from(device: &Device) -> Self {
        Self { index: device.index, is_slice: device.slice.is_some(), id: device.id.clone() }
    }
}

pub fn from_evidence(
    store: &(impl Store + ?Sized),
    node_id: &str,
    metric: Metric,
    period: Period,
    width: i64,
) -> Result<Means> {
    let mut means = Means::new();
    for day in period.units(DAY).filter_map(|day| day.overlap(period)) {
        for evidence in store.evidence(node_id, day)? {
            for span in &evidence.minute.spans {
                let Some(summary) = span.summary(metric) else { continue };
                let device = evidence.device_of(span);
                let (_, buckets) = means
                    .entry(device.id.clone())
                    .or_insert_with(|| (device.into(), BTreeMap::new()));
                let bucket = buckets.entry(floor(evidence.minute.start_ms, width)).or_default();
                bucket.ms += i64::from(summary.covered_ms);
                bucket.sum += summary.mean * seconds(summary.covered_ms.into());
                bucket.bits |= summary.max;
            }
        }
    }
    Ok(means)
}
