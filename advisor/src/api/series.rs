//! Answers requests for one metric over time.

use anyhow::Result;
use perstep_proto::v1::{Device, Metric, Point, Series};

use crate::analysis::track;
use crate::period::{HOUR, MINUTE, Period, seconds, timestamp};
use crate::records::NodeRecord;
use crate::store::Store;
use crate::store::means::{Bucket, Place};

/// Up to this much of a node's life is given as sampled.
const LONGEST_RAW: i64 = 2 * HOUR;
/// Longer stretches are given as means, in at most about this many points.
const MOST_MEANS: i64 = 1500;
/// At some 30 bytes a point, a page of this many and one more series stays under gRPC's 4 MiB.
pub const POINTS_PER_PAGE: usize = 60_000;

/// The metric with this name, or a refusal that lists the names.
pub fn metric(name: &str) -> Result<Metric, String> {
    let wanted = name.to_ascii_lowercase().replace('-', "_");
    Metric::all().find(|metric| metric.name() == wanted).ok_or_else(|| {
        let names: Vec<String> = Metric::all().map(Metric::name).collect();
        let near = perstep_config::closest(&wanted, names.iter().map(String::as_str));
        let hint = near.map(|near| format!(" did you mean \"{near}\"?")).unwrap_or_default();
        format!("unknown metric \"{name}\";{hint} the metrics are {}", names.join(", "))
    })
}

/// The series of each of a node's devices that has the metric, by index.
pub fn of_node(
    store: &dyn Store,
    node: &NodeRecord,
    metric: Metric,
    period: Period,
) -> Result<Vec<(Place, Series)>> {
    let Some(period) = node.life().and_then(|life| life.padded(MINUTE).overlap(period)) else {
        return Ok(Vec::new());
    };
    let mut found = if period.ms() <= LONGEST_RAW + MINUTE {
        samples(store, node.id(), metric, period)?
    } else {
        Vec::new()
    };
    if found.is_empty() {
        found = means(store, node.id(), metric, period)?;
    }
    found.sort_by(|(a, _), (b, _)| a.cmp(b));
    let series = |(device, points): (Place, Vec<Point>)| {
        let series = Series {
            node: node.name().to_owned(),
            device: device.id.clone(),
            metric: metric.name(),
            unit: metric.scale().unit.to_owned(),
            points,
            simulated: node.info.as_ref().is_some_and(|info| info.simulated),
        };
        (device, series)
    };
    Ok(found.into_iter().map(series).collect())
}

fn samples(
    store: &dyn Store,
    node_id: &str,
    metric: Metric,
    period: Period,
) -> Result<Vec<(Place, Vec<Point>)>> {
    let facts = store.facts(node_id, period)?;
    let of_device = |(position, device): (u32, Device)| {
        let tracks = track::tracks(&facts.frames, position);
        let point = |sample: &track::Sample| Point {
            time: Some(timestamp(sample.time.to)),
            value: metric.decode(sample.value as f64),
            seconds: sample.time.seconds(),
        };
        let points: Vec<Point> =
            track::preferred(&tracks, metric)?.1.within(period).iter().map(point).collect();
        (!points.is_empty()).then(|| (Place::from(&device), points))
    };
    let devices = facts.roster.clone().unwrap_or_default().devices;
    Ok((0..).zip(devices).filter_map(of_device).collect())
}

fn means(
    store: &dyn Store,
    node_id: &str,
    metric: Metric,
    period: Period,
) -> Result<Vec<(Place, Vec<Point>)>> {
    let width = MINUTE * (period.ms() / MINUTE / MOST_MEANS + 1);
    let point = |(start, Bucket { ms, sum, bits }): (i64, Bucket)| {
        let value = match metric {
            Metric::Energy => sum,
            Metric::ThrottleReasons => bits as f64,
            _ => metric.decode(sum / seconds(ms)),
        };
        Point { time: Some(timestamp(start + width)), value, seconds: seconds(ms) }
    };
    let means = store.means(node_id, metric, period.widened(MINUTE), width)?.into_values();
    Ok(means.map(|(device, buckets)| (device, buckets.into_iter().map(point).collect())).collect())
}
