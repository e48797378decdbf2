//! Raw samples: a row for each device, source and time, with a column for each metric.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use clickhouse::Row;
use perstep_proto::v1::{Column, Device, Frame, Metric, Source};
use prost::encoding::encode_varint;
use serde::Deserialize;

use super::connection::Connection;
use super::sql::{among, date_time, touching};
use super::tables::{SAMPLES, width};
use crate::period::{HOUR, MINUTE, Period, floor};

/// As in the table's key.
const STRETCH: i64 = 10 * MINUTE;

static METRICS: LazyLock<Vec<(Metric, usize)>> =
    LazyLock::new(|| Metric::all().map(|metric| (metric, width(metric))).collect());

/// Rows to insert. Their columns are not known when compiling, so they are written here.
#[derive(Default)]
pub struct Rows(Vec<u8>);

fn source_name(source: Source) -> String {
    source.as_str_name().trim_start_matches("SOURCE_").to_ascii_lowercase()
}

impl Rows {
    pub fn add(&mut self, node_id: &str, devices: &[Device], frame: &Frame) -> Result<()> {
        let device = devices.get(frame.device as usize).context("a frame names no device")?;
        let values = Vec::from_iter(METRICS.iter().map(|(metric, width)| {
            let column = frame.columns.iter().find(|column| column.metric == *metric as i32);
            column.map(|column| (&column.values, *width, metric.possible()))
        }));
        let mut key = Vec::new();
        for text in [node_id, &device.id, &source_name(frame.source())] {
            encode_varint(text.len() as u64, &mut key);
            key.extend(text.as_bytes());
        }
        // Frames that share a time and differ in their metrics must not replace each other.
        let bits = frame.columns.iter().fold(0_u64, |bits, it| bits | 1 << it.metric() as u32);
        key.extend(bits.to_le_bytes());
        for (row, (end_ms, interval_ms)) in frame.end_ms.iter().zip(&frame.interval_ms).enumerate()
        {
            self.0.extend(date_time(floor(*end_ms, HOUR)).to_le_bytes());
            self.0.extend(&key);
            self.0.extend(end_ms.to_le_bytes());
            self.0.extend(interval_ms.to_le_bytes());
            for column in &values {
                // Analysis passes over an impossible reading too.
                let value = column.as_ref().and_then(|(values, width, possible)| {
                    values.get(row).filter(|it| possible.contains(it)).map(|it| (it, *width))
                });
                self.0.push(value.is_none().into());
                if let Some((value, width)) = value {
                    self.0.extend(&value.to_le_bytes()[..width]);
                }
            }
        }
        Ok(())
    }

    pub fn insert(self, connection: &Connection) -> Result<()> {
        let names = Vec::from_iter(SAMPLES.columns().iter().map(|it| format!("`{}`", it.name)));
        connection.insert_binary(SAMPLES.name, &names.join(", "), self.0.into())
    }
}

#[derive(Deserialize, Row)]
struct Read {
    node_id: String,
    device_id: String,
    source: String,
    end_ms: i64,
    interval_ms: u32,
    values: Vec<Option<u64>>,
}

/// A node's frames, each with the id of its device in place of a position.
pub type Frames = Vec<(String, Frame)>;

/// The samples of some nodes that ended in a period of each. They may be out of order or repeated.
pub fn read(
    connection: &Connection,
    wanted: &[(&str, Period)],
) -> Result<BTreeMap<String, Frames>> {
    let mut by_period: BTreeMap<Period, Vec<&str>> = BTreeMap::new();
    wanted.iter().for_each(|(id, period)| by_period.entry(*period).or_default().push(id));
    let conditions = Vec::from_iter(by_period.into_iter().map(|(period, ids)| {
        let (hours, Period { from, to }) = (touching("hour", HOUR, period), period);
        let (first, last, nodes) = (from / STRETCH, (to - 1) / STRETCH, among("node_id", ids));
        format!(
            "({hours} AND intDiv(end_ms, {STRETCH}) BETWEEN {first} AND {last} AND {nodes} \
             AND end_ms >= {from} AND end_ms < {to})"
        )
    }));
    if conditions.is_empty() {
        return Ok(BTreeMap::new());
    }
    let values = Vec::from_iter(METRICS.iter().map(|(it, _)| format!("toUInt64(`{}`)", it.name())));
    let rows: Vec<Read> = connection.rows(&format!(
        "SELECT node_id, device_id, source, end_ms, interval_ms, [{}] FROM {} WHERE {}",
        values.join(", "),
        connection.name(SAMPLES.name),
        conditions.join(" OR "),
    ))?;
    let mut frames: BTreeMap<_, Frame> = BTreeMap::new();
    for Read { node_id, device_id, source, end_ms, interval_ms, values } in rows {
        let read =
            || METRICS.iter().zip(&values).filter_map(|((it, _), value)| Some((*it, (*value)?)));
        let bits = read().fold(0_u64, |bits, (metric, _)| bits | 1 << metric as u32);
        let frame = frames.entry((node_id, device_id, source, bits)).or_insert_with(|| {
            let column = |(metric, _)| Column { metric: metric as i32, values: Vec::new() };
            Frame { columns: read().map(column).collect(), ..Frame::default() }
        });
        frame.end_ms.push(end_ms);
        frame.interval_ms.push(interval_ms);
        frame
            .columns
            .iter_mut()
            .zip(read())
            .for_each(|(it, (_, value))| it.values.push(value as i64));
    }
    let mut nodes: BTreeMap<String, Frames> = BTreeMap::new();
    for ((node_id, device_id, name, _), mut frame) in frames {
        let source = Source::from_str_name(&format!("SOURCE_{}", name.to_ascii_uppercase()));
        ensure!(source.is_some(), "a newer advisor has stored samples of {name}; upgrade this one");
        frame.set_source(source.unwrap_or_default());
        nodes.entry(node_id).or_default().push((device_id, frame));
    }
    Ok(nodes)
}
