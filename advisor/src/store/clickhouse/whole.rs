//! Puts stored batches together again with their samples.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use clickhouse::Row;
use perstep_proto::v1::{Batch, Frame};
use prost::Message;
use prost::bytes::Bytes;
use serde::Deserialize;

use super::facts::{MERGED, condition};
use super::tables::BATCHES;
use super::{ClickHouseStore, samples, slots};
use crate::analysis::facts::in_order;
use crate::period::{MINUTE, Period, coalesce};

#[derive(Deserialize, Row)]
struct Stored {
    node_id: String,
    from_ms: i64,
    to_ms: i64,
    record: Bytes,
}

impl ClickHouseStore {
    /// The batches of these nodes that have exactly these extents, which must be in order and distinct.
    /// Each gets all the samples within its extent, so one that overlaps another may get some of those.
    pub(super) fn whole_batches(&self, wanted: &[(String, Period)]) -> Result<Vec<Batch>> {
        let mut times = Vec::new();
        for node in wanted.chunk_by(|a, b| a.0 == b.0) {
            let minutes =
                node.iter().map(|(_, it)| Period::new(it.from, it.to + 1).widened(MINUTE));
            times.extend(coalesce(minutes.collect()).into_iter().map(|it| (&*node[0].0, it)));
        }
        let rows: Vec<Stored> = self.connection.rows(&format!(
            "SELECT node_id, from_ms, to_ms, record FROM {} WHERE {}",
            self.connection.name(BATCHES.name),
            condition(times.iter().copied()),
        ))?;
        let mut records: BTreeMap<(String, Period), BTreeSet<Bytes>> = BTreeMap::new();
        for row in rows.into_iter().filter(|row| row.record.first() != Some(&MERGED)) {
            let key = (row.node_id, Period::new(row.from_ms, row.to_ms));
            records.entry(key).or_default().insert(row.record);
        }
        let (frames, mut batches) = (samples::read(&self.connection, &times)?, Vec::new());
        for key @ (node_id, extent) in wanted {
            let records = records.remove(key).unwrap_or_default();
            ensure!(
                !records.is_empty(),
                "a batch of node {node_id:?} expired meanwhile; try again"
            );
            for record in records {
                let mut batch = Batch::decode(record)?;
                let devices = batch.roster.as_ref().map_or(&[][..], |roster| &roster.devices);
                let own = |(device_id, frame): &(String, Frame)| {
                    let device = devices.iter().position(|it| it.id == *device_id)? as u32;
                    let rows = slots::rows(frame, |row| row.hull(*extent) == *extent)?;
                    Some(in_order(Frame { device, ..rows }))
                };
                batch.frames = frames.get(node_id).into_iter().flatten().filter_map(own).collect();
                batches.push(batch);
            }
        }
        Ok(batches)
    }
}
