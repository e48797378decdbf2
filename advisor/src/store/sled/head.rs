//! The log of batches as they arrived.
//!
//! Batches are numbered in order of arrival, so a sender's clock has no say in where they go. Each
//! head is a partition named after its first number. The index in memory lists a batch only once
//! it is durable, and is rebuilt from the keys at start.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use anyhow::{Context, Result, ensure};
use perstep_proto::v1::Batch;

use super::gather::gather;
use super::room::{self, Purpose};
use super::shelf::{Changes, Key, Shelf};
use super::tier::Tier;
use crate::period::{MINUTE, Period};
use crate::store::{Backlog, Encoded};

/// A head is sealed at this age or size. Longer columns compress better, but a head is read whole
/// at start.
const OLDEST: i64 = 15 * MINUTE;
const LARGEST_BYTES: usize = 512 << 20;
/// An agent's batches of a quarter of an hour take less.
const MOST_FORESEEN_BYTES: usize = 2 << 20;
pub const BATCH: u8 = b'b';

/// Where a batch is, and the times that it touches.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub number: i64,
    pub extent: Period,
}

impl Slot {
    fn key(&self, node_id: &str) -> Key {
        let Period { from, to } = self.extent;
        Key::new(BATCH).number(self.number).number(from).number(to).text(node_id)
    }
}

/// One head's batches by node id, each node's in order of number.
pub type Contents = BTreeMap<String, Vec<Slot>>;
/// By head.
type Index = BTreeMap<i64, Contents>;

struct Writer {
    next: i64,
    /// The head being written. Absent until the first batch after a start or a rotation.
    current: Option<(i64, Arc<Shelf>)>,
    bytes: usize,
    since_ms: Option<i64>,
}

pub struct Heads {
    pub tier: Tier,
    writer: Mutex<Writer>,
    index: RwLock<Index>,
}

fn contents(head: &Shelf) -> Result<Contents> {
    let (all, mut nodes) = (Key::new(BATCH), Contents::new());
    head.scan(&all, &all.end(), |mut key, ()| {
        let (number, from, to) = (key.number()?, key.number()?, key.number()?);
        let slot = Slot { number, extent: Period::new(from, to) };
        nodes.entry(key.text()?.to_owned()).or_default().push(slot);
        Ok(())
    })?;
    Ok(nodes)
}

impl Heads {
    /// Numbers go on from `after`, or from the last batch found.
    pub fn open(folder: PathBuf, after: i64) -> Result<Self> {
        let (tier, index) = Tier::open_reading(folder, contents)?;
        let slots = index.values().flat_map(Contents::values).flatten();
        let last = slots.map(|slot| slot.number).chain(index.keys().copied()).fold(after, i64::max);
        let writer = Writer { next: last + 1, current: None, bytes: 0, since_ms: None };
        Ok(Self { tier, writer: Mutex::new(writer), index: RwLock::new(index) })
    }

    fn index(&self) -> RwLockReadGuard<'_, Index> {
        self.index.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn index_mut(&self) -> RwLockWriteGuard<'_, Index> {
        self.index.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn append(&self, batches: Vec<Encoded>) -> Result<()> {
        room::check(&self.tier.folder, Purpose::Intake)?;
        let mut writer = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
        let (id, shelf) = match &writer.current {
            Some(current) => current.clone(),
            None => {
                let current = (writer.next, self.tier.create(writer.next)?);
                self.index_mut().entry(current.0).or_default();
                writer.current.insert(current).clone()
            }
        };
        let mut changes = Changes::default();
        let mut slots = Vec::with_capacity(batches.len());
        for Encoded { node_id, extent, bytes, .. } in batches {
            let slot = Slot { number: writer.next, extent };
            changes.put_encoded(slot.key(&node_id), bytes);
            slots.push((node_id, slot));
            writer.next += 1;
        }
        writer.bytes += changes.bytes();
        shelf.commit(changes)?;

        let mut index = self.index_mut();
        let nodes = index.entry(id).or_default();
        for (node_id, slot) in slots {
            nodes.entry(node_id).or_default().push(slot);
        }
        if writer.bytes >= LARGEST_BYTES {
            writer.rotate();
        }
        Ok(())
    }

    /// A node's batches that touch `period`. A head that is sealed meanwhile is passed over, so
    /// blocks must be read after this and not before.
    pub fn batches(&self, node_id: &str, period: Period) -> Result<Vec<Batch>> {
        let touching = |(id, nodes): (&i64, &Contents)| {
            let slots =
                nodes.get(node_id)?.iter().filter(|slot| slot.extent.overlap(period).is_some());
            Some((*id, slots.copied().collect::<Vec<Slot>>()))
        };
        let wanted: Vec<_> = self.index().iter().filter_map(touching).collect();
        let mut batches = Vec::new();
        for (id, slots) in wanted {
            batches.extend(self.read(id, node_id, &slots)?);
        }
        Ok(batches)
    }

    /// One node's batches, [gathered](gather) for merging. A head that has gone gives none.
    pub fn read(&self, id: i64, node_id: &str, slots: &[Slot]) -> Result<Vec<Batch>> {
        let Some(shelf) = self.tier.get(id)? else { return Ok(Vec::new()) };
        let (mut bytes, mut places) = (Vec::new(), Vec::new());
        for slot in slots {
            let start = bytes.len();
            let found = shelf.get_encoded(&slot.key(node_id), &mut bytes)?;
            ensure!(found, "batch {} is missing from head {id}", slot.number);
            places.push(start..bytes.len());
            if start == 0 {
                // The others are about as long.
                bytes.reserve((bytes.len() * slots.len()).min(MOST_FORESEEN_BYTES));
            }
        }
        gather(places.into_iter().map(|place| &bytes[place]))
            .with_context(|| format!("cannot decode a batch of head {id}"))
    }

    /// The batches after number `summarised`, up to `most` of them.
    pub fn backlog(&self, summarised: i64, most: usize) -> Backlog {
        let index = self.index();
        let pending = || {
            let nodes = index.values().flatten();
            nodes.filter_map(|(node_id, slots)| {
                let first = slots.partition_point(|slot| slot.number <= summarised);
                (first < slots.len()).then(|| (node_id, &slots[first..]))
            })
        };
        let first = pending().map(|(_, slots)| slots[0].number).min().unwrap_or(summarised);
        let mut backlog = Backlog { ticket: summarised as u64, ..Backlog::default() };
        for (node_id, slots) in pending() {
            let slots = &slots[..slots.partition_point(|slot| slot.number - first < most as i64)];
            let Some(last) = slots.last() else { continue };
            let extents = slots.iter().map(|slot| slot.extent);
            backlog.nodes.entry(node_id.clone()).or_default().extend(extents);
            backlog.batches += slots.len();
            backlog.ticket = backlog.ticket.max(last.number as u64);
        }
        backlog
    }

    /// Closes the current head if it is old enough, and gives the closed heads that hold nothing
    /// after number `summarised`, each with its slots by node.
    pub fn ready_to_seal(&self, now_ms: i64, summarised: i64) -> Vec<(i64, Contents)> {
        let mut writer = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
        if writer.current.is_some()
            && (now_ms - *writer.since_ms.get_or_insert(now_ms)).abs() >= OLDEST
        {
            writer.rotate();
        }
        let current = writer.current.as_ref().map(|(id, _)| *id);
        let ready = |(id, nodes): &(&i64, &Contents)| {
            Some(**id) != current
                && nodes.values().flat_map(|s| s.last()).all(|s| s.number <= summarised)
        };
        self.index().iter().filter(ready).map(|(id, nodes)| (*id, nodes.clone())).collect()
    }

    pub fn remove(&self, id: i64) -> Result<()> {
        let outcome = self.tier.remove(id);
        // It may be gone even after an error.
        if !self.tier.ids().contains(&id) {
            self.index_mut().remove(&id);
        }
        outcome
    }
}

impl Writer {
    fn rotate(&mut self) {
        (self.current, self.bytes, self.since_ms) = (None, 0, None);
    }
}
