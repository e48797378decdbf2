//! Reads the whole fleet's ledgers: several hours at once, and only the fields that are wanted.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::thread;

use anyhow::{Context, Result};
use perstep_proto::v1::NodeInfo;
use prost::Message;

use super::shelf::Shelf;
use super::summaries::{LEDGER_PARTITION, ledger_key, touched};
use super::tier::Tier;
use crate::period::{HOUR, Period};
use crate::records::{Entry, NodeHour, StepTally, Tally};
use crate::store::Detail;

/// Decoding a ledger takes a few times as long as adding it up, which one thread does.
const MOST_READERS: usize = 3;

/// A `NodeHour` without its conditions.
#[derive(Message)]
struct Ranked {
    #[prost(int64, tag = "1")]
    start_ms: i64,
    #[prost(message, optional, tag = "3")]
    node: Option<NodeInfo>,
    #[prost(message, repeated, tag = "5")]
    entries: Vec<Entry>,
}

/// The same without ranks.
#[derive(Message)]
struct Sums {
    #[prost(int64, tag = "1")]
    start_ms: i64,
    #[prost(message, optional, tag = "3")]
    node: Option<NodeInfo>,
    #[prost(message, repeated, tag = "5")]
    entries: Vec<EntrySums>,
}

#[derive(Message)]
struct EntrySums {
    #[prost(string, tag = "1")]
    job_id: String,
    #[prost(string, tag = "2")]
    model: String,
    #[prost(uint32, tag = "3")]
    node_devices: u32,
    #[prost(uint32, tag = "4")]
    devices: u32,
    #[prost(uint32, tag = "5")]
    working_devices: u32,
    #[prost(message, optional, tag = "6")]
    tally: Option<Tally>,
    #[prost(message, optional, tag = "7")]
    steps: Option<StepTally>,
}

impl From<Ranked> for NodeHour {
    fn from(Ranked { start_ms, node, entries }: Ranked) -> Self {
        Self { start_ms, node, entries, ..Self::default() }
    }
}

impl From<Sums> for NodeHour {
    fn from(Sums { start_ms, node, entries }: Sums) -> Self {
        let entry = |sums: EntrySums| {
            let EntrySums { job_id, model, node_devices, devices, working_devices, tally, steps } =
                sums;
            let ranks = Vec::new();
            Entry { job_id, model, node_devices, devices, working_devices, tally, steps, ranks }
        };
        Self {
            start_ms,
            node,
            entries: entries.into_iter().map(entry).collect(),
            ..Self::default()
        }
    }
}

fn hour<M: Message + Default + Into<NodeHour>>(
    shelf: &Shelf,
    hour_ms: i64,
) -> Result<Vec<NodeHour>> {
    Ok(shelf.all::<M>(&ledger_key(hour_ms))?.into_iter().map(M::into).collect())
}

pub fn visit(
    tier: &Tier,
    period: Period,
    detail: Detail,
    visit: &mut dyn FnMut(&NodeHour),
) -> Result<()> {
    let read = match detail {
        Detail::Whole => hour::<NodeHour>,
        Detail::Ranks => hour::<Ranked>,
        Detail::Sums => hour::<Sums>,
    };
    let readers = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_READERS);
    for id in touched(tier, LEDGER_PARTITION, period) {
        let Some(shelf) = tier.get(id)? else { continue };
        let week = Period::new(id * LEDGER_PARTITION, (id + 1) * LEDGER_PARTITION);
        let starts = week.units(HOUR).map(|hour| hour.from);
        let hours = Vec::from_iter(starts.filter(|start| period.contains(*start)));
        thread::scope(|scope| -> Result<()> {
            let mut queues = Vec::new();
            for first in 0..readers.min(hours.len()) {
                let (sender, queue) = sync_channel(0);
                let (shelf, own) = (&shelf, hours[first..].iter().step_by(readers));
                thread::Builder::new().spawn_scoped(scope, move || {
                    // An hour is held until the next is taken, so that the thread that allocated
                    // it frees it.
                    let mut _lent = None;
                    for hour_ms in own {
                        let ledgers = read(shelf, *hour_ms).map(Arc::new);
                        let next = ledgers.as_ref().ok().cloned();
                        if sender.send(ledgers).is_err() {
                            return;
                        }
                        _lent = next;
                    }
                })?;
                queues.push(queue);
            }
            for queue in queues.iter().cycle().take(hours.len()) {
                queue
                    .recv()
                    .context("a reader of ledgers has failed")??
                    .iter()
                    .for_each(&mut *visit);
            }
            Ok(())
        })?;
    }
    Ok(())
}
