//! Copies one store into another that no advisor has used, and reads it all back.
//!
//! - The source is read three times: to check it, to copy it and to compare it. It does not change
//!   meanwhile, so its items have the same numbers each time, in a later run too.
//! - The target holds a mark of how far that has come. Loading is idempotent, so a run that was cut
//!   off repeats at most one chunk. No advisor starts on it until all has been compared.

mod compare;
mod doubts;
mod mark;
mod raw;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use prost::Message;
use sha2::{Digest, Sha256};

use self::compare::Comparison;
use self::mark::Mark;
pub use self::mark::refuse_unfinished;
use crate::backup::{Audit, Findings};
use crate::records::item::Kind;
use crate::store::Store;

/// About two million samples, which make an insert of over 100,000 rows.
pub const CHUNK_BYTES: usize = 32 << 20;
/// What a sample takes between its block and the database.
const SAMPLE_BYTES: usize = 16;
/// Bounds the statements that name a chunk's records.
const LEAST_ITEM_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Copying,
    Comparing,
}

pub struct Migration<'a> {
    pub source: &'a dyn Store,
    /// Each call connects afresh, so that nothing is read back from the writer's memory.
    pub open_target: &'a dyn Fn() -> Result<Arc<dyn Store>>,
    pub chunk_bytes: usize,
    /// Hears how many items of how many are done, at the start of a stage and after each chunk.
    pub progress: &'a dyn Fn(Stage, u64, u64) -> Result<()>,
}

#[derive(Debug)]
pub struct Outcome {
    /// What the source holds. Its faults lie between records, and were copied as they are.
    pub found: Findings,
    /// Whether an earlier run had finished.
    pub was_done: bool,
    /// The first of the things that did not read back as they should, and how many did not.
    pub differences: (Vec<String>, usize),
}

fn weight(item: &Kind) -> usize {
    let frames = match item {
        Kind::Samples(samples) => samples.block.as_ref().map_or(&[][..], |block| &block.frames),
        _ => &[],
    };
    let samples = match item {
        Kind::Arrival(arrival) => arrival.batch.iter().map(|it| it.sample_count() as usize).sum(),
        _ => frames.iter().map(|frame| frame.rows as usize * frame.metrics.len()).sum::<usize>(),
    };
    (item.encoded_len() + samples * SAMPLE_BYTES).max(LEAST_ITEM_BYTES)
}

impl Migration<'_> {
    pub fn run(&self) -> Result<Outcome> {
        // First, since a wrong address should not take a reading of the whole source to find.
        let target = (self.open_target)()?;
        mark::reserve(&*target)?;
        let claimed = self.survey().and_then(|(found, fresh)| Ok((found, fresh.claim(&*target)?)));
        let (found, mut mark) = claimed.inspect_err(|_| drop(mark::release(&*target)))?;
        let (was_done, items) = (mark.is_done(), mark.items);
        if was_done {
            return Ok(Outcome { found, was_done, differences: Default::default() });
        }
        (self.progress)(Stage::Copying, mark.copied, items)?;
        self.chunks(mark.copied..items, &mut |chunk| {
            mark.copied += chunk.len() as u64;
            target.load(chunk).context("cannot copy; run this again to go on")?;
            mark.save(&*target)?;
            (self.progress)(Stage::Copying, mark.copied, items)
        })?;

        let target = (self.open_target)()?;
        let (mut comparison, mut read) = (Comparison::new(&*target)?, mark.compared);
        (self.progress)(Stage::Comparing, read, items)?;
        self.chunks(read..items, &mut |chunk| {
            read += chunk.len() as u64;
            comparison.check(chunk).context("cannot read back; run this again to go on")?;
            // Doubts take about as much memory as a chunk before they are settled.
            if comparison.doubts() * 2 * SAMPLE_BYTES >= self.chunk_bytes {
                self.settle(&mut comparison)?;
            }
            if comparison.is_clean() && read < items {
                mark.compared = read;
                mark.save(&*target)?;
            }
            (self.progress)(Stage::Comparing, read, items)
        })?;
        ensure!(read == items, "the store changed while it was being migrated");
        self.settle(&mut comparison)?;
        let differences = comparison.finish();
        // The next run copies again from the first chunk that differed.
        mark.compared = if differences.1 == 0 { items } else { mark.compared };
        mark.copied = mark.compared;
        mark.save(&*target)?;
        Ok(Outcome { found, was_done, differences })
    }

    /// Reads the source once more for second copies of what is in doubt.
    fn settle(&self, comparison: &mut Comparison<'_>) -> Result<()> {
        if comparison.doubts() > 0 {
            self.items(&mut |item| comparison.excuse(item))?;
            comparison.end_doubts();
        }
        Ok(())
    }

    /// Refuses a source that has lost data, before anything is copied.
    fn survey(&self) -> Result<(Findings, Mark)> {
        let (mut audit, mut hash, mut items) = (Audit::default(), Sha256::new(), 0);
        let mut is_sound = true;
        self.items(&mut |item| {
            is_sound = is_sound && audit.admit(&item);
            hash.update(crate::records::Item { kind: Some(item) }.encode_length_delimited_to_vec());
            items += 1;
            Ok(())
        })?;
        let found = audit.finish();
        if let Some(fault) = found.faults.first().filter(|_| !is_sound) {
            bail!(
                "the store has lost data, so nothing was copied: {fault}; `perstep verify` names all \
                 that is damaged. Restore a backup, or salvage it with `perstep backup --data-dir` \
                 and `perstep restore`, and migrate that"
            );
        }
        Ok((found, Mark::new(hex::encode(hash.finalize()), items)))
    }

    fn items(&self, visit: &mut dyn FnMut(Kind) -> Result<()>) -> Result<()> {
        self.source.export(&mut |item| match &item {
            // A store that was restored from an earlier target has that one's.
            Kind::Document(document) if document.name == mark::DOCUMENT => Ok(()),
            _ => visit(item),
        })
    }

    /// The items whose numbers are `left`, which runs to the last.
    fn chunks(
        &self,
        left: Range<u64>,
        take: &mut dyn FnMut(Vec<Kind>) -> Result<()>,
    ) -> Result<()> {
        if left.is_empty() {
            return Ok(());
        }
        let (mut chunk, mut bytes, mut number) = (Vec::new(), 0, 0);
        self.items(&mut |item| {
            number += 1;
            if number > left.start {
                bytes += weight(&item);
                chunk.push(item);
            }
            if bytes >= self.chunk_bytes {
                bytes = 0;
                take(std::mem::take(&mut chunk))?;
            }
            Ok(())
        })?;
        if chunk.is_empty() { Ok(()) } else { take(chunk) }
    }
}
