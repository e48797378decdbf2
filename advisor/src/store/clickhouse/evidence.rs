//! Evidence: a row for each node and minute. Of a minute's rows the heaviest stands, and of those
//! the one whose facts were read last.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use clickhouse::Row;
use perstep_proto::v1::{Metric, Roster};
use prost::Message;
use prost::bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::sql::{among, date_time, text, touching, within};
use super::tables::EVIDENCE;
use super::{CHANCE_BITS, ClickHouseStore, lock};
use crate::analysis::evidence::NodeMinute;
use crate::period::{HOUR, Period, floor};
use crate::records::Minute;
use crate::store::means::{Bucket, Means, Place};
use crate::store::minutes::{pack, unpack};

/// Minutes wait for the commit, or until they hold this many readings, which is some 50 MB.
const MOST_READINGS: usize = 400_000;

#[derive(Default, Row, Serialize)]
struct Written {
    hour: u32,
    node_id: String,
    minute: u32,
    version: u64,
    device_ids: Vec<String>,
    device_indexes: Vec<u32>,
    slices: Vec<bool>,
    metrics: Vec<String>,
    covered_ms: Vec<u32>,
    means: Vec<f32>,
    maxima: Vec<i64>,
    roster: Bytes,
    record: Bytes,
}

/// Minutes that have been put and not yet inserted.
#[derive(Default)]
pub struct Unwritten {
    rows: Vec<Written>,
    readings: usize,
}

#[derive(Deserialize, Row)]
struct Read {
    node_id: String,
    minute: u32,
    version: u64,
    roster: Bytes,
    record: Bytes,
}

#[derive(Deserialize, Row)]
struct Mean {
    device_id: String,
    index: u32,
    is_slice: bool,
    bucket: i64,
    covered_ms: u64,
    sum: f64,
    bits: u64,
}

fn row(node_id: &str, evidence: &NodeMinute, tick: u64) -> Written {
    let (start_ms, most) = (evidence.minute.start_ms, u64::from(u32::MAX));
    let mut row = Written {
        hour: date_time(floor(start_ms, HOUR)),
        node_id: node_id.into(),
        minute: date_time(start_ms),
        version: evidence.weight().min(most) << 32 | (tick >> CHANCE_BITS).min(most),
        roster: evidence.roster.encode_to_vec().into(),
        record: pack(&evidence.minute).encode_to_vec().into(),
        ..Written::default()
    };
    for span in &evidence.minute.spans {
        let device = evidence.device_of(span);
        for metric in span.quantities.iter().filter_map(|it| Metric::try_from(*it).ok()) {
            let Some(summary) = span.summary(metric) else { continue };
            row.device_ids.push(device.id.clone());
            row.device_indexes.push(device.index);
            row.slices.push(device.slice.is_some());
            row.metrics.push(metric.name());
            row.covered_ms.push(summary.covered_ms);
            row.means.push(summary.mean as f32);
            row.maxima.push(summary.max);
        }
    }
    row
}

fn minutes_in(period: Period) -> String {
    format!("{} AND {}", touching("hour", HOUR, period), within("minute", period))
}

impl ClickHouseStore {
    pub(super) fn put_minutes(&self, node_id: &str, minutes: &[NodeMinute]) -> Result<()> {
        let tick = self.journal.tick();
        let rows = Vec::from_iter(minutes.iter().map(|minute| row(node_id, minute, tick)));
        let mut unwritten = lock(&self.unwritten);
        unwritten.readings += rows.iter().map(|row| row.means.len() + 1).sum::<usize>();
        unwritten.rows.extend(rows);
        let is_full = unwritten.readings >= MOST_READINGS;
        drop(unwritten);
        if is_full { self.write_minutes() } else { Ok(()) }
    }

    /// Minutes that cannot be written are given up, since their backlog is offered again.
    pub(super) fn write_minutes(&self) -> Result<()> {
        let rows = std::mem::take(&mut *lock(&self.unwritten)).rows;
        self.connection.insert(EVIDENCE.name, &rows)
    }

    pub(super) fn read_minutes(
        &self,
        node_ids: &[&str],
        period: Period,
    ) -> Result<Vec<Vec<NodeMinute>>> {
        if node_ids.is_empty() {
            return Ok(Vec::new());
        }
        let mut rows: Vec<Read> = self.connection.rows(&format!(
            "SELECT node_id, minute, version, roster, record FROM {} WHERE {} AND {}",
            self.connection.name(EVIDENCE.name),
            minutes_in(period),
            among("node_id", node_ids),
        ))?;
        rows.sort_by(|a, b| {
            (&a.node_id, a.minute, b.version).cmp(&(&b.node_id, b.minute, a.version))
        });
        rows.dedup_by(|a, b| (&a.node_id, a.minute) == (&b.node_id, b.minute));
        let mut nodes: BTreeMap<&str, Vec<NodeMinute>> = BTreeMap::new();
        for run in rows.chunk_by(|a, b| (&a.node_id, &a.roster) == (&b.node_id, &b.roster)) {
            let roster = Arc::new(Roster::decode(&run[0].roster[..])?);
            let minutes = nodes.entry(&run[0].node_id).or_default();
            for row in run {
                let minute = unpack(Minute::decode(&row.record[..])?)?;
                minutes.push(NodeMinute { roster: roster.clone(), minute });
            }
        }
        Ok(node_ids.iter().map(|id| nodes.remove(id).unwrap_or_default()).collect())
    }

    pub(super) fn read_means(
        &self,
        node_id: &str,
        metric: Metric,
        period: Period,
        width: i64,
    ) -> Result<Means> {
        let columns = ["device_ids", "device_indexes", "slices", "covered_ms", "means", "maxima"];
        let name = text(metric.name());
        let latest = columns.map(|column| {
            format!("argMax(arrayFilter((x, m) -> m = {name}, {column}, metrics), version) AS its_{column}")
        });
        let rows: Vec<Mean> = self.connection.rows(&format!(
            "SELECT its_device_ids, min(its_device_indexes), max(its_slices), \
             intDiv(toInt64(toUInt32(minute)) * 1000, {width}) AS bucket, sum(its_covered_ms), \
             sum(toFloat64(its_means) * its_covered_ms / 1000), groupBitOr(toUInt64(its_maxima)) \
             FROM (SELECT minute, {} FROM {} WHERE {} AND node_id = {} GROUP BY minute) \
             ARRAY JOIN {} GROUP BY its_device_ids, bucket",
            latest.join(", "),
            self.connection.name(EVIDENCE.name),
            minutes_in(period),
            text(node_id),
            columns.map(|column| format!("its_{column}")).join(", "),
        ))?;
        let mut means = Means::new();
        for Mean { device_id, index, is_slice, bucket, covered_ms, sum, bits } in rows {
            let place = Place { index, is_slice, id: device_id.clone() };
            let (_, buckets) = means.entry(device_id).or_insert((place, BTreeMap::new()));
            buckets
                .insert(bucket * width, Bucket { ms: covered_ms as i64, sum, bits: bits as i64 });
        }
        Ok(means)
    }
}
