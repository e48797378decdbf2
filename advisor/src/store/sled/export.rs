//! Reads the whole store as items, while ingest and summarising go on.
//!
//! No lock is held while an item is handed over, so the parts are read at different times. Their
//! order makes the whole consistent all the same: jobs come before stale marks, and those before
//! the summaries, so an hour that a job's record has outdated is either marked or already rebuilt;
//! and every batch that was not summarised at the start comes last, to be summarised again.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::{Arc, PoisonError};

use anyhow::{Context, Result, anyhow, ensure};
use perstep_proto::v1::Batch;
use prost::Message;

use super::shelf::{Fields, Key, Shelf};
use super::tier::Tier;
use super::{JOB, NODE, STALE, SledStore, blocks, format, head, losses, summaries, summarised};
use crate::period::Period;
use crate::records::item::Kind;
use crate::records::{Arrival, Document, Evidence, Minute, Samples, StaleHour};
use crate::store::Store;
use crate::store::minutes;

/// How much is read at a time. A database's writer waits for that long.
const PAGE_BYTES: usize = 256 << 10;

/// Ends a scan early.
#[derive(Debug, thiserror::Error)]
#[error("the page is full")]
struct PageFull;

/// The receiver's failure, which ends the export.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Stopped(anyhow::Error);

/// Whether the disk failed, as it may not the next time. Any other error is damage.
fn may_pass(error: &anyhow::Error) -> bool {
    use ErrorKind::{InvalidData, InvalidInput, NotADirectory, NotFound, Other, UnexpectedEof};
    let mut of_disk = error.chain().filter_map(|cause| match cause.downcast_ref::<sled::Error>() {
        Some(sled::Error::Io(error)) => Some(error),
        _ => cause.downcast_ref::<io::Error>(),
    });
    let damage = [InvalidData, InvalidInput, NotADirectory, NotFound, Other, UnexpectedEof];
    of_disk.any(|error| !damage.contains(&error.kind()))
}

struct Out<'a>(&'a mut dyn FnMut(Kind) -> Result<()>);

impl Out<'_> {
    fn give(&mut self, item: Kind) -> Result<()> {
        self.0(item).map_err(|error| Stopped(error).into())
    }

    /// Damage ends only the part that it is in.
    fn part(&mut self, name: &str, read: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        match read(self).map_err(anyhow::Error::downcast::<Stopped>) {
            Ok(()) => Ok(()),
            Err(Ok(Stopped(error))) => Err(error),
            Err(Err(error)) if may_pass(&error) => Err(error),
            Err(Err(damage)) => self.0(Kind::Damage(format!("{name}: {damage:#}"))),
        }
    }

    /// All the records with a tag that are items as they stand.
    fn all<M: Message + Default>(
        &mut self,
        from: &Shelf,
        tag: u8,
        kind: fn(M) -> Kind,
    ) -> Result<()> {
        pages(from, tag, |_, record| Ok(kind(record)), |page| self.page(page))
    }

    fn page(&mut self, page: Vec<Kind>) -> Result<()> {
        page.into_iter().try_for_each(|item| self.give(item))
    }
}

/// Gives `take` the records with a tag, a page at a time and with the shelf unlocked.
fn pages<M: Message + Default, T>(
    shelf: &Shelf,
    tag: u8,
    mut read: impl FnMut(Fields<'_>, M) -> Result<T>,
    mut take: impl FnMut(Vec<T>) -> Result<()>,
) -> Result<()> {
    let (mut from, mut count) = (Key::new(tag), 0);
    loop {
        let (mut page, mut bytes) = (Vec::new(), 0);
        let outcome = shelf.scan(&from.clone(), &Key::new(tag).end(), |fields, record: M| {
            bytes += record.encoded_len() + size_of::<T>();
            from = fields.key(tag).end();
            page.push(read(fields, record)?);
            if bytes < PAGE_BYTES { Ok(()) } else { Err(PageFull.into()) }
        });
        count += page.len();
        take(page)?;
        match outcome {
            Err(error) if error.is::<PageFull>() => {}
            outcome => return outcome.with_context(|| format!("unreadable after {count} records")),
        }
    }
}

fn partition(tier: &Tier, id: i64) -> Result<Arc<Shelf>> {
    tier.get(id)?.context("the folder is missing")
}

impl SledStore {
    /// Opens a store to read it, looks for losses in all its databases, and makes none where there is none.
    pub fn open_existing(folder: &Path) -> Result<Self> {
        let shown = folder.display();
        let marked = folder.join(format::MARKER).try_exists();
        let marked = marked.with_context(|| format!("cannot read {shown}"))?;
        ensure!(marked, "{shown} is not a perstep store: it has no {} file", format::MARKER);
        let lock = format::claim(folder)?;
        // sled would put an empty database in the place of a lost one.
        for part in ["meta/db", "documents/db", "head", "blocks", "evidence", "ledgers"] {
            ensure!(folder.join(part).exists(), "{shown} is damaged: {part} is missing");
        }
        let store = Self::open_claimed(folder, lock)?;
        store.meta.audit().and(store.documents.audit())?;
        for tier in [&store.heads.tier, &store.blocks.tier, &store.evidence, &store.ledgers] {
            // The export names a partition that does not open.
            for shelf in tier.ids().into_iter().filter_map(|id| partition(tier, id).ok()) {
                shelf.audit()?;
            }
        }
        Ok(store)
    }

    pub(super) fn export_to(&self, visit: &mut dyn FnMut(Kind) -> Result<()>) -> Result<()> {
        let _exporting = self.exporting.read().unwrap_or_else(PoisonError::into_inner);
        let (out, done) = (&mut Out(visit), summarised(&self.meta)?);
        out.part("the jobs in meta", |out| out.all(&self.meta, JOB, Kind::Job))?;
        out.part("the nodes in meta", |out| out.all(&self.meta, NODE, Kind::Node))?;
        let stale = |mut key: Fields<'_>, ()| {
            Ok(Kind::Stale(StaleHour { hour_ms: key.number()?, node_id: key.text()?.into() }))
        };
        out.part("the marks in meta", |out| pages(&self.meta, STALE, stale, |p| out.page(p)))?;

        let mut catalog = Vec::new();
        out.part("the catalog in meta", |_| blocks::catalog(&self.meta).map(|all| catalog = all))?;
        for entry in catalog {
            let (id, listed) = (entry.id as i64, Period::new(entry.from_ms, entry.to_ms));
            let name = format!("blocks/{id:010}");
            out.part(&name, |out| self.samples(id, listed, entry.written_ms, out))?;
        }
        for id in self.evidence.ids() {
            let name = format!("evidence/{id:010}");
            out.part(&name, |out| evidence(&*partition(&self.evidence, id)?, out))?;
        }
        for id in self.ledgers.ids() {
            out.part(&format!("ledgers/{id:010}"), |out| {
                out.all(&*partition(&self.ledgers, id)?, summaries::LEDGER, Kind::Ledger)
            })?;
        }
        out.part("documents", |out| self.named(out))?;

        let last = self.heads.backlog(done, usize::MAX >> 1).ticket as i64;
        for id in self.heads.tier.ids() {
            let arrival = |mut key: Fields<'_>, batch: Batch| {
                let number = key.number()?;
                let arrival = Arrival { batch: Some(batch), summarised: number <= done };
                Ok((number <= last).then_some(Kind::Arrival(arrival)))
            };
            let mut reached = false;
            out.part(&format!("head/{id:010}"), |out| {
                // The head that is being written may grow as fast as it is read.
                let take = |page: Vec<Option<Kind>>| {
                    reached = page.last().is_some_and(Option::is_none);
                    out.page(page.into_iter().flatten().collect())?;
                    if reached { Err(PageFull.into()) } else { Ok(()) }
                };
                match pages(&*partition(&self.heads.tier, id)?, head::BATCH, arrival, take) {
                    Err(error) if error.is::<PageFull>() => Ok(()),
                    outcome => outcome,
                }
            })?;
        }
        losses::recorded(&self.folder, "")?.into_iter().try_for_each(|it| out.0(Kind::Damage(it)))
    }

    fn samples(
        &self,
        id: i64,
        listed: Period,
        kept_since_ms: i64,
        out: &mut Out<'_>,
    ) -> Result<()> {
        let mut found: Option<Period> = None;
        let placed = |key: Fields<'_>, place| Ok((blocks::Name::read(key)?, place));
        pages(&*partition(&self.blocks.tier, id)?, blocks::PLACE, placed, |page| {
            page.into_iter().try_for_each(|(name, place)| {
                found = Some(found.map_or(name.extent, |all| all.hull(name.extent)));
                out.part(&format!("the samples of node {:?}", name.node_id), |out| {
                    let block =
                        Some(self.blocks.get(id, &name, place)?.context("a block is missing")?);
                    let (node_id, Period { from: from_ms, to: to_ms }) =
                        (name.node_id, name.extent);
                    out.give(Kind::Samples(Samples {
                        node_id,
                        from_ms,
                        to_ms,
                        kept_since_ms,
                        block,
                    }))
                })
                // What has ended the inner part must not pass for damage to the outer.
                .map_err(|error| Stopped(error).into())
            })
        })?;
        let whole = found.is_some_and(|all| all.hull(listed) == all);
        ensure!(whole, "it lacks blocks that the catalog lists");
        Ok(())
    }

    /// The names are taken at one moment, so a report that is added meanwhile is left out whole.
    fn named(&self, out: &mut Out<'_>) -> Result<()> {
        let mut names = Vec::new();
        let listed = self.documents("", &mut |name, _| {
            names.push(name.to_owned());
            Ok(())
        });
        for name in names {
            if let Some(body) = self.document(&name)? {
                out.give(Kind::Document(Document { name, body }))?;
            }
        }
        listed
    }
}

fn evidence(shelf: &Shelf, out: &mut Out<'_>) -> Result<()> {
    let read = |mut key: Fields<'_>, mut minute: Minute| {
        let names = (key.text()?.to_owned(), std::mem::take(&mut minute.roster_id));
        Ok((names, minutes::unpack(minute)?))
    };
    pages(shelf, summaries::MINUTE, read, |page| {
        page.chunk_by(|a, b| a.0 == b.0).try_for_each(|run| {
            let (node_id, roster_id) = run[0].0.clone();
            let minutes = run.iter().map(|(_, minute)| minute.clone()).collect();
            let roster = shelf.get(&Key::new(summaries::ROSTER).text(&roster_id))?;
            let roster =
                roster.ok_or_else(|| anyhow!("a roster of node {node_id:?} is missing"))?;
            out.give(Kind::Evidence(Evidence { node_id, roster: Some(roster), minutes }))
        })
    })
}
