//! Fills a store with exported items, and makes a new store that opens only once it is whole.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use prost::Message;

use super::blocks::{CATALOG, Name};
use super::format::{self, DRAFT, MARKER, UNFINISHED};
use super::shelf::{Changes, Key};
use super::{SledStore, summarised};
use crate::period::Period;
use crate::records::item::Kind;
use crate::records::{BlockPartition, Samples};
use crate::store::Store;
use crate::store::sorted::Sorted;

/// A loaded partition of blocks is numbered by its time less this, a time in the year 2286. It then
/// sorts before the partitions that seals make, which are numbered after batches, from 1.
const LOADED_BEFORE_MS: i64 = 10_000_000_000_000;
/// All that a store puts in its folder, with the marker last.
const PARTS: [&str; 7] = ["meta", "head", "blocks", "evidence", "ledgers", "documents", MARKER];

impl SledStore {
    /// Makes a store in an absent or empty folder. Until `fill` has succeeded no advisor opens it,
    /// and if that fails the folder is left empty.
    pub fn create<T>(folder: &Path, fill: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let (shown, marker) = (folder.display(), folder.join(MARKER));
        let unusable = || format::unusable(folder);
        let entries = match fs::read_dir(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            outcome => Some(outcome.with_context(unusable)?),
        };
        for entry in entries.into_iter().flatten() {
            let name = entry.with_context(unusable)?.file_name();
            ensure!(
                name == "lost+found",
                "{shown} is not empty: it holds {name:?}; a restore replaces nothing, so move that \
                 away or choose another with --data-dir"
            );
        }
        let lock = format::claim(folder)?;
        ensure!(!folder.join(PARTS[0]).exists(), "an advisor has just made a store in {shown}");
        let make = || {
            let whole = fs::read(&marker)?;
            format::mark(folder, UNFINISHED.as_bytes())?;
            let filled = fill(&Self::open_claimed(folder, lock.try_clone()?)?)?;
            format::mark(folder, &whole).map(|()| filled)
        };
        make().inspect_err(|_| {
            let _ = fs::remove_file(folder.join(DRAFT));
            for part in PARTS.map(|part| folder.join(part)) {
                let _ = fs::remove_dir_all(&part).or_else(|_| fs::remove_file(&part));
            }
        })
    }

    pub(super) fn load_items(&self, items: Vec<Kind>) -> Result<()> {
        let Sorted { jobs, nodes, stale, samples, evidence, ledgers, documents, arrivals } =
            items.into();
        evidence.into_iter().try_for_each(|(id, minutes)| self.put_evidence(&id, minutes))?;
        let (mut done, mut waiting) = (vec![], vec![]);
        for arrival in arrivals {
            let batches = if arrival.summarised { &mut done } else { &mut waiting };
            batches.extend(arrival.batch);
        }
        let alike = |a: &Samples, b: &Samples| a.kept_since_ms == b.kept_since_ms;
        samples.chunk_by(alike).try_for_each(|some| self.load_samples(some))?;
        self.put_ledgers(&ledgers, &[])?;
        self.put_documents(&documents)?;
        let mut ticket = summarised(&self.meta)? as u64;
        if !done.is_empty() {
            let up_to_date = self.backlog(1)?.batches == 0;
            self.append(&done)?;
            if up_to_date {
                ticket = self.backlog(done.len())?.ticket;
            }
        }
        if !waiting.is_empty() {
            self.append(&waiting)?;
        }
        self.commit(ticket, &nodes, &jobs, &stale)
    }

    /// They are one or more, kept since the same time.
    fn load_samples(&self, all: &[Samples]) -> Result<()> {
        let Samples { kept_since_ms: written_ms, from_ms, to_ms, .. } = all[0];
        let id = written_ms.clamp(0, LOADED_BEFORE_MS - 1) - LOADED_BEFORE_MS;
        // With no `created_ms` it is too old for later seals, which would put off its expiry.
        let new =
            BlockPartition { id: id as u64, from_ms, to_ms, written_ms, ..Default::default() };
        let mut partition = self.meta.get(&Key::new(CATALOG).number(id))?.unwrap_or(new);
        let blocks = all.iter().map(|Samples { node_id, from_ms, to_ms, block, .. }| {
            let block = block.clone().context("a block is missing")?;
            // Blocks of one time stay apart, and one that is loaded again replaces itself.
            let first_batch = i64::from(crc32fast::hash(&block.encode_to_vec()));
            let extent = Period::new(*from_ms, *to_ms);
            Ok((Name { node_id: node_id.clone(), extent, first_batch }, block))
        });
        self.blocks.put(&mut partition, blocks)?;
        let mut changes = Changes::default();
        changes.put(Key::new(CATALOG).number(id), &partition);
        self.meta.apply(changes)
    }
}
