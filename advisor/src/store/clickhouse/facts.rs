//! Stores batches, and puts a node's facts together again.
//!
//! A batch is listed in `batches` only once its samples are stored. The list says what a node's facts
//! are; their contents come from memory where this advisor has them, and from the tables otherwise.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use anyhow::Result;
use clickhouse::Row;
use perstep_proto::v1::{Batch, Frame};
use prost::Message;
use prost::bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::sql::{among, date_time, touching};
use super::tables::BATCHES;
use super::{ClickHouseStore, lock, samples};
use crate::analysis::{facts, positions};
use crate::period::{MINUTE, Period, coalesce};
use crate::records::Facts;
use crate::store::Encoded;

/// A batch is listed in each slot that it touches. A slot is short enough to be read whole for its
/// last minute, and long enough for a node's rosters to compress together.
pub const SLOT: i64 = 15 * MINUTE;
/// Begins a record that is not a `Batch` but loaded `Facts`. No protobuf message begins with it.
pub const MERGED: u8 = 0;

#[derive(Row, Serialize)]
pub struct Written {
    slot: u32,
    node_id: String,
    from_ms: i64,
    to_ms: i64,
    digest: u64,
    record: Bytes,
}

#[derive(Deserialize, Row)]
struct Listed {
    node_id: String,
    from_ms: i64,
    to_ms: i64,
    digest: u64,
}

#[derive(Deserialize, Row)]
struct Contents {
    digest: u64,
    record: Bytes,
}

impl Listed {
    fn extent(&self) -> Period {
        Period::new(self.from_ms, self.to_ms)
    }
}

pub fn digest(bytes: &[u8]) -> u64 {
    Sha256::digest(bytes).iter().take(8).fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

/// A record's rows, one for each slot that it touches.
pub fn listing(
    node_id: &str,
    extent: Period,
    digest: u64,
    record: Bytes,
) -> impl Iterator<Item = Written> {
    extent.units(SLOT).map(move |slot| Written {
        slot: date_time(slot.from),
        node_id: node_id.into(),
        from_ms: extent.from,
        to_ms: extent.to,
        digest,
        record: record.clone(),
    })
}

/// The condition for the batches of these nodes that touch these times, and maybe others of theirs.
pub fn condition<'a>(wanted: impl Iterator<Item = (&'a str, Period)>) -> String {
    let mut by_time: BTreeMap<Period, BTreeSet<&str>> = BTreeMap::new();
    for (node_id, period) in wanted {
        by_time.entry(period.widened(MINUTE)).or_default().insert(node_id);
    }
    let one = |(period, node_ids): (Period, BTreeSet<&str>)| {
        let (slots, Period { from, to }) = (touching("slot", SLOT, period), period);
        format!(
            "({slots} AND {} AND to_ms > {from} AND from_ms < {to})",
            among("node_id", node_ids)
        )
    };
    Vec::from_iter(by_time.into_iter().map(one)).join(" OR ")
}

impl ClickHouseStore {
    /// Stores batches without entering them in the journal. Gives their digests.
    pub(super) fn put_batches(&self, batches: &[Encoded]) -> Result<Vec<u64>> {
        let (mut rows, mut listed, mut digests) = (samples::Rows::default(), vec![], vec![]);
        for Encoded { node_id, extent, bytes, .. } in batches {
            let (mut batch, digest) = (Batch::decode(&bytes[..])?, digest(bytes));
            let devices = batch.roster.as_ref().map_or(&[][..], |roster| &roster.devices);
            batch.frames.drain(..).try_for_each(|frame| rows.add(node_id, devices, &frame))?;
            listed.extend(listing(node_id, *extent, digest, batch.encode_to_vec().into()));
            digests.push(digest);
        }
        rows.insert(&self.connection)?;
        self.connection.insert(BATCHES.name, &listed)?;
        Ok(digests)
    }

    pub(super) fn append_batches(&self, batches: Vec<Encoded>) -> Result<()> {
        let digests = self.put_batches(&batches)?;
        let (mut arrivals, mut recent, now) = (Vec::new(), lock(&self.recent), Instant::now());
        for (digest, Encoded { node_id, extent, bytes, .. }) in digests.into_iter().zip(batches) {
            recent.add(digest, bytes.into(), now);
            arrivals.push((node_id, extent));
        }
        drop(recent);
        self.journal.add_arrivals(&self.connection, arrivals)
    }

    pub(super) fn read_facts(&self, wanted: &[(&str, Period)]) -> Result<Vec<Facts>> {
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let mut listed: Vec<Listed> = self.connection.rows(&format!(
            "SELECT DISTINCT node_id, from_ms, to_ms, digest FROM {} WHERE {}",
            self.connection.name(BATCHES.name),
            condition(wanted.iter().copied()),
        ))?;
        listed
            .sort_by(|a, b| (&a.node_id, a.to_ms, a.digest).cmp(&(&b.node_id, b.to_ms, b.digest)));
        let recent = lock(&self.recent);
        let mut contents: BTreeMap<u64, Bytes> =
            listed.iter().filter_map(|it| Some((it.digest, recent.get(it.digest)?))).collect();
        drop(recent);

        let mut missing = Vec::new();
        for node in listed.chunk_by(|a, b| a.node_id == b.node_id) {
            let absent = node.iter().filter(|it| !contents.contains_key(&it.digest));
            // A sample is dated by its end, which may be the end of its batch.
            let minutes = absent.map(|it| Period::new(it.from_ms, it.to_ms + 1).widened(MINUTE));
            missing
                .extend(coalesce(minutes.collect()).into_iter().map(|it| (&*node[0].node_id, it)));
        }
        if !missing.is_empty() {
            let read: Vec<Contents> = self.connection.rows(&format!(
                "SELECT digest, record FROM {} WHERE {}",
                self.connection.name(BATCHES.name),
                condition(missing.iter().copied()),
            ))?;
            for Contents { digest, record } in read {
                contents.entry(digest).or_insert(record);
            }
        }
        let frames = samples::read(&self.connection, &missing)?;

        let of_one = |(node_id, period): &(&str, Period)| {
            let own = &listed[listed.partition_point(|it| *it.node_id < **node_id)..];
            let own = own.iter().take_while(|it| it.node_id == *node_id);
            let touching = own.filter(|it| it.extent().overlap(*period).is_some());
            let batches = touching.filter_map(|it| contents.get(&it.digest));
            assemble(batches, frames.get(*node_id), *period)
        };
        wanted.iter().map(of_one).collect()
    }
}

/// Merges batches, some of which lack their frames, with the rows of `frames` that touch `period`.
fn assemble<'a>(
    batches: impl Iterator<Item = &'a Bytes>,
    frames: Option<&samples::Frames>,
    period: Period,
) -> Result<Facts> {
    let decode = |bytes: &Bytes| {
        let part = match bytes.strip_prefix(&[MERGED]) {
            Some(merged) => Facts::decode(merged)?,
            None => Batch::decode(&bytes[..])?.into(),
        };
        if let Some(roster) = &part.roster {
            positions::check_facts(roster, &part).map_err(anyhow::Error::msg)?;
        }
        anyhow::Ok(part)
    };
    let mut all = facts::merge(batches.map(decode).collect::<Result<_>>()?);
    let (Some(frames), Some(roster)) = (frames, &all.roster) else { return Ok(all) };
    for (device_id, frame) in frames {
        let Some(device) = roster.devices.iter().position(|it| it.id == *device_id) else {
            continue;
        };
        let frame = rows_touching(frame, period);
        all.frames
            .extend((!frame.end_ms.is_empty()).then_some(Frame { device: device as u32, ..frame }));
    }
    Ok(facts::merge(vec![all]))
}

fn rows_touching(frame: &Frame, period: Period) -> Frame {
    let touches = |row: &usize| {
        let end = frame.end_ms[*row];
        Period::new(end - i64::from(frame.interval_ms[*row]), end + 1).overlap(period).is_some()
    };
    facts::rows_of(frame, &Vec::from_iter((0..frame.end_ms.len()).filter(touches)))
}
