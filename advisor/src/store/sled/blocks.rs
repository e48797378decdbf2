//! Raw samples after sealing: compressed blocks, each of one node and at most a few hours.
//!
//! Partitions follow the order of arrival, like heads, and expire by when they were written. The
//! catalog in `meta` says which times each one holds.

#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use perstep_proto::transport::{MAX_INTERVAL_MS, MOST_AHEAD_MS};

use super::block_file::Damaged;
use super::head::{Contents, Heads, Slot};
use super::shelf::{Changes, Fields, Key, Shelf};
use super::tier::Tier;
use super::{block_file, codec, losses};
use crate::analysis::facts;
use crate::period::{HOUR, Period, floor};
use crate::records::{Block, BlockPartition, BlockPlace, Facts};

/// A partition takes no more seals past this size or age. It expires whole, so the age is also
/// how long raw samples may outlive their retention.
const LARGEST_BYTES: u64 = 1 << 30;
const OLDEST: i64 = 12 * HOUR;
/// A block's batches all begin within one hour, and each reaches at most three intervals from there.
const LONGEST_BLOCK: i64 = HOUR + 3 * MAX_INTERVAL_MS + 1;

/// In a partition: a block's place, and in format 1 the block itself, under the same fields.
pub const PLACE: u8 = b'f';
const BLOCK: u8 = b'b';
/// In `meta`.
pub const CATALOG: u8 = b'p';

pub struct Blocks {
    pub tier: Tier,
}

/// What a partition knows a block by.
pub struct Name {
    pub node_id: String,
    pub extent: Period,
    pub first_batch: i64,
}

impl Name {
    pub fn read(mut fields: Fields<'_>) -> Result<Self> {
        let node_id = fields.text()?.to_owned();
        let extent = Period::new(fields.number()?, fields.number()?);
        Ok(Self { node_id, extent, first_batch: fields.number()? })
    }

    fn key(&self, tag: u8) -> Key {
        let Self { node_id, extent, first_batch } = self;
        Key::new(tag).text(node_id).number(extent.from).number(extent.to).number(*first_batch)
    }
}

pub fn catalog(meta: &Shelf) -> Result<Vec<BlockPartition>> {
    meta.all(&Key::new(CATALOG))
}

impl Blocks {
    pub fn open(folder: PathBuf) -> Result<Self> {
        Ok(Self { tier: Tier::open(folder)? })
    }

    /// Copies a head into blocks, durably. Doing it again after a fault writes only what is missing.
    pub fn seal(
        &self,
        meta: &Shelf,
        heads: &Heads,
        head: i64,
        contents: Contents,
        now_ms: i64,
    ) -> Result<()> {
        let Some(extent) = contents.values().flatten().map(|slot| slot.extent).reduce(Period::hull)
        else {
            return Ok(());
        };
        let has_room = |last: &BlockPartition| {
            last.bytes < LARGEST_BYTES && (now_ms - last.created_ms).abs() < OLDEST
        };
        let mut partition = catalog(meta)?.pop().filter(has_room).unwrap_or(BlockPartition {
            id: head as u64,
            from_ms: extent.from,
            to_ms: extent.to,
            created_ms: now_ms,
            ..BlockPartition::default()
        });
        partition.from_ms = partition.from_ms.min(extent.from);
        partition.to_ms = partition.to_ms.max(extent.to);
        let id = partition.id as i64;
        let shelf = self.tier.create(id)?;
        self.cut_unplaced(&shelf, &partition)?;
        // Nodes whose batches came one after another share the head's pages.
        let mut contents = Vec::from_iter(contents);
        contents.sort_by_key(|(_, slots)| slots.first().map(|slot| slot.number));
        contents.iter_mut().for_each(|(_, slots)| slots.sort_by_key(|slot| slot.extent.from));
        let same_hour =
            |a: &Slot, b: &Slot| floor(a.extent.from, HOUR) == floor(b.extent.from, HOUR);
        let groups = contents.iter().flat_map(|(node_id, slots)| {
            slots.chunk_by(same_hour).map(move |group| (node_id.clone(), group))
        });
        let blocks = groups.map(|(node_id, group)| {
            let extent = group.iter().fold(group[0].extent, |all, slot| all.hull(slot.extent));
            let name = Name { node_id, extent, first_batch: group[0].number };
            if let Some(place) = shelf.get::<BlockPlace>(&name.key(PLACE))?
                && matches!(self.get(id, &name, place), Ok(Some(_)))
            {
                return Ok(None);
            }
            let batches = heads.read(head, &name.node_id, group)?;
            // An empty block would replace the one that an earlier seal wrote.
            ensure!(batches.len() == group.len(), "head {head} has gone during its seal");
            let block = codec::pack(facts::merge(batches.into_iter().map(Facts::from).collect()))?;
            Ok(Some((name, block)))
        });
        self.put(&mut partition, blocks.filter_map(Result::transpose))?;
        partition.written_ms = now_ms;
        let mut changes = Changes::default();
        changes.put(Key::new(CATALOG).number(id), &partition);
        meta.commit(changes)
    }

    /// Removes the blocks that a failed seal wrote and gave no place. It cannot do so itself, since
    /// places whose write has failed may yet prove to be on the disk.
    fn cut_unplaced(&self, shelf: &Shelf, partition: &BlockPartition) -> Result<()> {
        let (path, mut needed) = (self.tier.path(partition.id as i64), partition.bytes);
        let length = block_file::length(&path)?;
        if length > needed {
            shelf.scan(&Key::new(PLACE), &Key::new(PLACE).end(), |_, place: BlockPlace| {
                needed = needed.max(place.offset.saturating_add(place.length));
                Ok(())
            })?;
        }
        if length > needed { block_file::cut(&path, needed) } else { Ok(()) }
    }

    /// Durably adds blocks to a partition. The caller puts its new entry in the catalog.
    pub fn put(
        &self,
        partition: &mut BlockPartition,
        blocks: impl Iterator<Item = Result<(Name, Block)>>,
    ) -> Result<()> {
        let (id, mut changes) = (partition.id as i64, Changes::default());
        self.tier.create(id)?;
        for (name, place) in block_file::append(&self.tier.path(id), blocks)? {
            changes.put(name.key(PLACE), &place);
            partition.from_ms = partition.from_ms.min(name.extent.from);
            partition.to_ms = partition.to_ms.max(name.extent.to);
        }
        partition.bytes = block_file::length(&self.tier.path(id))?;
        self.tier.apply(id, changes)?;
        self.tier.sync()
    }

    /// A block of a partition, unless that has expired meanwhile.
    pub fn get(&self, id: i64, name: &Name, place: BlockPlace) -> Result<Option<Block>> {
        if place.length == 0 {
            return self.tier.get(id)?.map_or(Ok(None), |shelf| shelf.get(&name.key(BLOCK)));
        }
        match block_file::read(&self.tier.path(id), place) {
            Err(_) if !self.tier.ids().contains(&id) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// A node's blocks that touch `period`. A damaged one is recorded as a loss and left out, so
    /// that it does not stop the summaries of every node.
    pub fn read(&self, meta: &Shelf, node_id: &str, period: Period) -> Result<Vec<Facts>> {
        let mut found = Vec::new();
        for partition in catalog(meta)? {
            if Period::new(partition.from_ms, partition.to_ms).overlap(period).is_none() {
                continue;
            }
            let Some(shelf) = self.tier.get(partition.id as i64)? else { continue };
            let at = |time: i64| Key::new(PLACE).text(node_id).number(time);
            let mut places = Vec::new();
            shelf.scan(&at(period.from - LONGEST_BLOCK), &at(period.to), |fields, place| {
                let name = Name::read(fields)?;
                places.extend(name.extent.overlap(period).map(|_| (name, place)));
                Ok(())
            })?;
            for (name, place) in places {
                match self.get(partition.id as i64, &name, place) {
                    Err(error) if error.is::<Damaged>() => {
                        let how = format!("the samples of node {node_id:?}: {error:#}");
                        let path = self.tier.path(partition.id as i64);
                        losses::record(&path, format_args!("byte-{}", place.offset), &how)?;
                    }
                    block => found.extend(block?.map(codec::unpack).transpose()?),
                }
            }
        }
        Ok(found)
    }

    /// Removes the partitions that are over by `cutoff_ms`, and any that a crash left out of the
    /// catalog.
    pub fn expire(&self, meta: &Shelf, cutoff_ms: i64, now_ms: i64) -> Result<()> {
        // A seal is dated too early if the advisor doubted a clock that proved right. Its samples'
        // own dates show that, and are heeded as far ahead as a batch is taken in.
        let recent = cutoff_ms..=now_ms + MOST_AHEAD_MS + LONGEST_BLOCK;
        let (kept, old): (Vec<_>, Vec<_>) = catalog(meta)?
            .into_iter()
            .partition(|p| p.written_ms >= cutoff_ms || recent.contains(&p.to_ms));
        let unlist = || {
            let mut changes = Changes::default();
            old.iter().for_each(|p| changes.remove(Key::new(CATALOG).number(p.id as i64)));
            if old.is_empty() { Ok(()) } else { meta.commit(changes) }
        };
        // The catalog goes first, since an entry without its folder is taken for damage. On a disk
        // that is too full for that, the folders make the room.
        let unlisted = unlist();
        for id in self.tier.ids().into_iter().filter(|id| kept.iter().all(|p| p.id as i64 != *id)) {
            self.tier.expire(id)?;
        }
        unlisted.or_else(|_| unlist())
    }
}
