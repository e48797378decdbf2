//! The store on one machine's disk. `docs/storage.md` describes the layout.
//!
//! Invariants:
//! - An acknowledged batch is in a head, in a block, or for a moment in both. Readers drop repeats.
//! - Every batch up to the number in `meta` has been summarised, and a head is sealed only when
//!   all its batches have. After a crash the rest are summarised again, with the same result.
//! - A ledger that its evidence has outdated is listed in `meta` until it has been rebuilt.

mod block_file;
mod blocks;
mod codec;
mod database;
mod export;
mod fleet_ledgers;
mod format;
#[cfg(test)]
pub mod fuzz;
mod gather;
mod head;
mod load;
mod losses;
mod opened;
mod room;
mod shelf;
mod summaries;
mod tally;
mod tier;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{RwLock, TryLockError};

use anyhow::{Result, ensure};
use perstep_config::Retention;

use self::blocks::Blocks;
pub use self::codec::{pack, unpack};
use self::head::Heads;
use self::shelf::{Changes, Key, Shelf};
use self::tier::Tier;
use super::{Backlog, Detail, Encoded, Stale, Store};
use crate::analysis::evidence::NodeMinute;
use crate::analysis::facts;
use crate::parallel;
use crate::period::{DAY, Period};
use crate::records::item::Kind;
use crate::records::{Facts, JobRecord, NodeHour, NodeRecord, Sighting};

/// The records in `meta`, beside the catalog of blocks and the index of workloads.
const JOB: u8 = b'j';
const MEETING: u8 = b'm';
const NODE: u8 = b'n';
const STALE: u8 = b's';
const SUMMARISED: u8 = b'w';
/// The one kind of record in `documents`.
const DOCUMENT: u8 = b'd';

pub struct SledStore {
    folder: PathBuf,
    meta: Shelf,
    heads: Heads,
    blocks: Blocks,
    evidence: Tier,
    ledgers: Tier,
    documents: Shelf,
    /// The day on which old jobs and nodes were last looked for.
    swept_day: AtomicI64,
    /// Exports share it, and keep out the upkeep that moves and removes what they read.
    exporting: RwLock<()>,
    /// Last, so that it is released after the databases have closed.
    _lock: File,
}

fn stale_key(stale: &Stale) -> Key {
    Key::new(STALE).number(stale.hour_ms).text(&stale.node_id)
}

fn meeting_key(job: &JobRecord) -> Option<Key> {
    Some(Key::new(MEETING).text(&job.meeting()?).text(&job.id))
}

fn summarised(meta: &Shelf) -> Result<i64> {
    Ok(meta.get(&Key::new(SUMMARISED))?.unwrap_or(0))
}

impl SledStore {
    /// Opens the store in a folder, making it if need be.
    pub fn open(folder: &Path) -> Result<Self> {
        let lock = format::claim(folder)?;
        losses::recorded(folder, "")?.iter().for_each(|notice| tracing::error!("{notice}"));
        let store = Self::open_claimed(folder, lock)?;
        // Jobs would be misjudged, and retention would remove the blocks that the catalog has lost.
        losses::refuse(folder, "meta")?;
        Ok(store)
    }

    fn open_claimed(folder: &Path, lock: File) -> Result<Self> {
        let meta = Shelf::open(&folder.join("meta"))?;
        let store = Self {
            folder: folder.to_owned(),
            heads: Heads::open(folder.join("head"), summarised(&meta)?)?,
            blocks: Blocks::open(folder.join("blocks"))?,
            evidence: Tier::open(folder.join("evidence"))?,
            ledgers: Tier::open(folder.join("ledgers"))?,
            documents: Shelf::open(&folder.join("documents"))?,
            meta,
            swept_day: AtomicI64::new(i64::MIN),
            exporting: RwLock::default(),
            _lock: lock,
        };
        shelf::sync_path(folder)?;
        Ok(store)
    }

    fn seal(&self, now_ms: i64) -> Result<()> {
        for (id, contents) in self.heads.ready_to_seal(now_ms, summarised(&self.meta)?) {
            tracing::debug!("sealing head {id}");
            self.heads.tier.get(id)?.map(|head| head.audit()).transpose()?;
            self.blocks.seal(&self.meta, &self.heads, id, contents, now_ms)?;
            self.heads.remove(id)?;
            tracing::debug!("sealed head {id}");
        }
        Ok(())
    }

    fn expire(&self, now_ms: i64, retention: Retention) -> Result<()> {
        let cutoff = |days: u16| now_ms - i64::from(days) * DAY;
        let raw = self.blocks.expire(&self.meta, cutoff(retention.raw_days), now_ms);
        let needed_from = self.stale()?.first().map_or(i64::MAX, |stale| stale.hour_ms);
        let evidence_cutoff = cutoff(retention.evidence_days).min(needed_from);
        summaries::expire(&self.evidence, summaries::EVIDENCE_PARTITION, evidence_cutoff, now_ms)?;
        let ledger_cutoff = cutoff(retention.ledger_days);
        summaries::expire(&self.ledgers, summaries::LEDGER_PARTITION, ledger_cutoff, now_ms)?;
        if self.swept_day.swap(now_ms / DAY, Ordering::Relaxed) != now_ms / DAY {
            let oldest_kept = self.ledgers.ids().first().map(|id| id * summaries::LEDGER_PARTITION);
            self.sweep(oldest_kept.map_or(ledger_cutoff, |kept| kept.min(ledger_cutoff)))?;
        }
        raw
    }

    /// Forgets the jobs, nodes and sightings that ended before `cutoff_ms`.
    fn sweep(&self, cutoff_ms: i64) -> Result<()> {
        let mut changes = Changes::default();
        self.meta.scan(&Key::new(JOB), &Key::new(JOB).end(), |_, job: JobRecord| {
            if job.last_ms < cutoff_ms {
                changes.remove(Key::new(JOB).text(&job.id));
                changes.remove(workloads::key(&job));
                meeting_key(&job).into_iter().for_each(|key| changes.remove(key));
            }
            Ok(())
        })?;
        for mut node in self.nodes()? {
            let (key, before) = (Key::new(NODE).text(node.id()), node.sightings.len());
            node.sightings.retain(|sighting| sighting.to_ms >= cutoff_ms);
            match node.sightings.len() {
                0 => changes.remove(key),
                left if left < before => changes.put(key, &node),
                _ => {}
            }
        }
        self.meta.apply(changes)
    }
}

impl Store for SledStore {
    fn append_encoded(&self, batches: Vec<Encoded>) -> Result<()> {
        self.heads.append(batches)
    }

    fn facts(&self, node_id: &str, period: Period) -> Result<Facts> {
        let recent = self.heads.batches(node_id, period)?;
        let mut parts = self.blocks.read(&self.meta, node_id, period)?;
        parts.extend(recent.into_iter().map(Facts::from));
        Ok(facts::merge(parts))
    }

    fn backlog(&self, most: usize) -> Result<Backlog> {
        Ok(self.heads.backlog(summarised(&self.meta)?, most))
    }

    fn put_evidence(&self, node_id: &str, minutes: Vec<NodeMinute>) -> Result<()> {
        summaries::put_evidence(&self.evidence, node_id, minutes)
    }

    fn evidence(&self, node_id: &str, period: Period) -> Result<Vec<NodeMinute>> {
        summaries::evidence(&self.evidence, node_id, period)
    }

    fn commit(
        &self,
        ticket: u64,
        nodes: &[NodeRecord],
        jobs: &[JobRecord],
        stale: &[Stale],
    ) -> Result<()> {
        self.evidence.sync()?;
        let mut changes = Changes::default();
        nodes.iter().for_each(|node| changes.put(Key::new(NODE).text(node.id()), node));
        for job in jobs {
            workloads::update(&self.meta, job, &mut changes)?;
            changes.put(Key::new(JOB).text(&job.id), job);
            if let Some(key) = meeting_key(job) {
                let Period { from: from_ms, to: to_ms } = job.life();
                changes.put(key, &Sighting { from_ms, to_ms, ..Sighting::default() });
            }
        }
        stale.iter().for_each(|stale| changes.put(stale_key(stale), &()));
        changes.put(Key::new(SUMMARISED), &(ticket as i64));
        self.meta.commit(changes)
    }

    fn stale(&self) -> Result<Vec<Stale>> {
        let mut stale = Vec::new();
        self.meta.scan(&Key::new(STALE), &Key::new(STALE).end(), |mut key, ()| {
            stale.push(Stale { hour_ms: key.number()?, node_id: key.text()?.to_owned() });
            Ok(())
        })?;
        Ok(stale)
    }

    fn put_ledgers(&self, ledgers: &[NodeHour], rebuilt: &[Stale]) -> Result<()> {
        summaries::put_ledgers(&self.ledgers, ledgers)?;
        let mut changes = Changes::default();
        rebuilt.iter().for_each(|stale| changes.remove(stale_key(stale)));
        self.meta.apply(changes)
    }

    fn ledgers(
        &self,
        period: Period,
        node_ids: Option<&[&str]>,
        visit: &mut dyn FnMut(NodeHour),
    ) -> Result<()> {
        summaries::ledgers(&self.ledgers, period, node_ids, visit)?;
        // Totals would be too low, with no gap to show it. Opening a partition is what finds a loss.
        losses::refuse(&self.folder, "ledgers")
    }

    fn fleet_ledgers(
        &self,
        period: Period,
        needed: Detail,
        visit: &mut dyn FnMut(&NodeHour),
    ) -> Result<()> {
        fleet_ledgers::visit(&self.ledgers, period, needed, visit)?;
        losses::refuse(&self.folder, "ledgers")
    }

    fn ledger_weights(&self, hour: Period, node_ids: &[&str]) -> Result<BTreeMap<String, u64>> {
        let mut weights = BTreeMap::new();
        summaries::ledgers(&self.ledgers, hour, Some(node_ids), &mut |ledger| {
            weights.extend(ledger.node.map(|node| (node.id, ledger.weight)));
        })?;
        Ok(weights)
    }

    fn node(&self, id: &str) -> Result<Option<NodeRecord>> {
        self.meta.get(&Key::new(NODE).text(id))
    }

    fn nodes(&self) -> Result<Vec<NodeRecord>> {
        self.meta.all(&Key::new(NODE))
    }

    fn jobs(&self, prefix: &str) -> Result<Vec<JobRecord>> {
        self.meta.all(&Key::new(JOB).beginning(prefix))
    }

    fn jobs_named(&self, ids: &[&str]) -> Result<Vec<JobRecord>> {
        let found = parallel::map(ids, |id| self.meta.get::<JobRecord>(&Key::new(JOB).text(id)));
        found.into_iter().filter_map(Result::transpose).collect()
    }

    fn runs(&self, workloads: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        workloads::runs(&self.meta, workloads)
    }

    fn at_meeting(&self, meeting: &str, period: Period) -> Result<Vec<String>> {
        let (prefix, mut ids) = (Key::new(MEETING).text(meeting), Vec::new());
        self.meta.scan(&prefix, &prefix.end(), |mut key, life: Sighting| {
            if Period::new(life.from_ms, life.to_ms).overlap(period).is_some() {
                key.text()?;
                ids.push(key.text()?.to_owned());
            }
            Ok(())
        })?;
        Ok(ids)
    }

    fn put_documents(&self, documents: &[(String, Option<Vec<u8>>)]) -> Result<()> {
        let mut changes = Changes::default();
        // The last of each name, since the parts of two bodies must not mix.
        let latest: BTreeMap<_, _> = documents.iter().map(|(name, body)| (name, body)).collect();
        for (name, body) in latest {
            ensure!(!name.contains('\0'), "the name of the document {name:?} holds a NUL");
            match body {
                Some(body) => changes.put(Key::new(DOCUMENT).text(name), body),
                None => changes.remove(Key::new(DOCUMENT).text(name)),
            }
        }
        self.documents.commit(changes)
    }

    fn document(&self, name: &str) -> Result<Option<Vec<u8>>> {
        if name.contains('\0') {
            return Ok(None);
        }
        self.documents.get(&Key::new(DOCUMENT).text(name))
    }

    fn documents(
        &self,
        prefix: &str,
        visit: &mut dyn FnMut(&str, Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        if prefix.contains('\0') {
            return Ok(());
        }
        let prefix = Key::new(DOCUMENT).beginning(prefix);
        self.documents.scan(&prefix, &prefix.end(), |mut key, body| visit(key.text()?, body))
    }

    fn export(&self, visit: &mut dyn FnMut(Kind) -> Result<()>) -> Result<()> {
        self.export_to(visit)
    }

    fn load(&self, items: Vec<Kind>) -> Result<()> {
        self.load_items(items)
    }

    fn maintain(&self, now_ms: i64, retention: Retention) -> Result<()> {
        let alone = self.exporting.try_write();
        if matches!(alone, Err(TryLockError::WouldBlock)) {
            return Ok(());
        }
        // Retention comes first and waits on nothing, since it is what makes room.
        let (expired, sealed) = (self.expire(now_ms, retention), self.seal(now_ms));
        let indexed = workloads::complete(&self.meta);
        tracing::debug!("the store has had its upkeep");
        expired.and(sealed).and(indexed)
    }
}
