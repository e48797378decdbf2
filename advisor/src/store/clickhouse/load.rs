//! Fills the tables with exported items, with one insert for each table.
//!
//! Summaries get the tick of a store that has summarised nothing, so any later one prevails.

use anyhow::{Context, Result};
use prost::Message;

use super::facts::{MERGED, SLOT, listing};
use super::records::Record;
use super::tables::BATCHES;
use super::{ClickHouseStore, samples, slots};
use crate::period::Period;
use crate::records::Samples;
use crate::records::item::Kind;
use crate::store::Encoded;
use crate::store::sled::unpack;
use crate::store::sorted::Sorted;

impl ClickHouseStore {
    pub(super) fn load_items(&self, items: Vec<Kind>) -> Result<()> {
        let Sorted { jobs, nodes, stale, samples: blocks, evidence, ledgers, documents, arrivals } =
            items.into();
        evidence.iter().try_for_each(|(id, minutes)| self.put_minutes(id, minutes))?;
        let (mut batches, mut waiting) = (vec![], vec![]);
        for arrival in arrivals {
            let batch = Encoded::from(&arrival.batch.context("a batch is missing")?);
            if !arrival.summarised {
                waiting.push((batch.node_id.clone(), batch.extent));
            }
            batches.push(batch);
        }
        self.overwrite(jobs)?;
        self.overwrite(nodes)?;
        self.journal.add_stale(&self.connection, &stale)?;
        self.load_blocks(blocks)?;
        self.write_minutes()?;
        self.write_ledgers(&ledgers)?;
        self.write_documents(&documents)?;
        self.put_batches(&batches)?;
        self.journal.add_arrivals(&self.connection, waiting)
    }

    /// Unlike an update it merges nothing, so a record that is loaded again stays exactly as it was.
    fn overwrite<R: Record>(&self, records: Vec<R>) -> Result<()> {
        let mut stored = self.stored_named::<R>(&Vec::from_iter(records.iter().map(R::key)))?;
        self.replace(records.into_iter().map(|it| (stored.remove(it.key()), Some(it))).collect())
    }

    /// A block cannot be taken apart into its batches, so each slot of it is listed as if it were one.
    fn load_blocks(&self, blocks: Vec<Samples>) -> Result<()> {
        let (mut rows, mut listed) = (samples::Rows::default(), Vec::new());
        for Samples { node_id, from_ms, to_ms, block, .. } in blocks {
            let facts = unpack(block.context("a block is missing")?)?;
            let devices = facts.roster.as_ref().map_or(&[][..], |roster| &roster.devices);
            facts.frames.iter().try_for_each(|frame| rows.add(&node_id, devices, frame))?;
            // What has no length may lie on the very edge.
            for slot in Period::new(from_ms, to_ms).padded(1).units(SLOT) {
                let Some((extent, mut part)) = slots::part(&facts, slot) else { continue };
                part.frames.clear();
                let record = [&[MERGED][..], &part.encode_to_vec()].concat();
                listed.extend(listing(
                    &node_id,
                    extent,
                    super::facts::digest(&record),
                    record.into(),
                ));
            }
        }
        rows.insert(&self.connection)?;
        self.connection.insert(BATCHES.name, &listed)
    }
}
