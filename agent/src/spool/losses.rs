//! The record of dropped batches, kept until the advisor has acknowledged it.
//!
//! The file has a fixed size and is overwritten in place, so it can be written on a full disk. It
//! holds two copies, written in turn, so neither a crash nor one damaged stretch loses it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use perstep_proto::v1::{Batch, Loss, LossReason};
use prost::Message;

use super::directory::{LOSSES, create_whole};
use super::record::take;
use crate::node::random_id;

/// One disk block. At most two losses of each reason are kept, which is far less.
const COPY_BYTES: usize = 4096;

/// How much some batches hold.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Extent {
    /// From and to, in Unix milliseconds. Absent when damage hides it.
    pub span: Option<(i64, i64)>,
    pub batches: u64,
    pub samples: u64,
}

impl Extent {
    pub fn of(batch: &Batch) -> Self {
        Self { span: Some((batch.from_ms, batch.to_ms)), batches: 1, samples: batch.sample_count() }
    }

    pub fn sum(parts: impl IntoIterator<Item = Self>) -> Self {
        let add = |a: Self, b: Self| Self {
            span: a.span.zip(b.span).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1))),
            batches: a.batches.saturating_add(b.batches),
            samples: a.samples.saturating_add(b.samples),
        };
        parts.into_iter().reduce(add).unwrap_or_default()
    }
}

/// A change to a segment that a loss has already counted. It is noted with the loss and repeated
/// after a crash, so that no batch is both counted and sent, or counted twice.
#[derive(Clone, Copy, Message, PartialEq)]
pub struct Deed {
    #[prost(uint64, tag = "1")]
    pub segment: u64,
    #[prost(bool, tag = "2")]
    pub remove: bool,
    /// The offset of a record to mark as answered.
    #[prost(uint64, optional, tag = "3")]
    pub settle: Option<u64>,
}

#[derive(Message)]
struct Contents {
    /// Never sent, so later drops for the same reason are added to them.
    #[prost(message, repeated, tag = "1")]
    growing: Vec<Loss>,
    /// Perhaps stored by the advisor already, so they never change.
    #[prost(message, repeated, tag = "2")]
    sealed: Vec<Loss>,
    #[prost(message, optional, tag = "3")]
    deed: Option<Deed>,
}

impl Contents {
    fn to_copy(&self) -> Vec<u8> {
        let mut body = self.encode_length_delimited_to_vec();
        body.resize(COPY_BYTES - 4, 0);
        [&crc32fast::hash(&body).to_le_bytes()[..], &body].concat()
    }

    fn from_copy(mut copy: &[u8]) -> Option<Self> {
        let intact = u32::from_le_bytes(take(&mut copy)?) == crc32fast::hash(copy);
        intact.then(|| Self::decode_length_delimited(copy).ok())?
    }
}

pub struct Losses {
    path: PathBuf,
    contents: Contents,
    /// The batches counted since the spool was opened.
    pub dropped: u64,
}

impl Losses {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let path = folder.join(LOSSES);
        if !path.exists() {
            create_whole(&path, &Contents::default().to_copy().repeat(2))?;
        }
        let found = fs::read(&path)?.chunks(COPY_BYTES).take(2).find_map(Contents::from_copy);
        let unreadable = found.is_none();
        let mut losses = Self { path, contents: found.unwrap_or_default(), dropped: 0 };
        if unreadable {
            losses.count(LossReason::SpoolDamaged, Extent::default());
            losses.save(None);
        }
        Ok(losses)
    }

    /// What a crash may have left half done.
    pub fn deed(&self) -> Option<Deed> {
        self.contents.deed
    }

    /// Adds a drop. [`Self::save`] makes it durable.
    pub fn count(&mut self, reason: LossReason, mut extent: Extent) {
        self.dropped = self.dropped.saturating_add(extent.batches);
        let growing = &mut self.contents.growing;
        let mut id = random_id();
        if let Some(position) = growing.iter().position(|loss| loss.reason == reason as i32) {
            let Loss { id: kept, from_ms, to_ms, batches, samples, .. } = growing.remove(position);
            extent = Extent::sum([extent, Extent { span: from_ms.zip(to_ms), batches, samples }]);
            id = kept;
        } else {
            tracing::warn!("batches are being dropped and counted: {}", describe(reason));
        }
        let (from_ms, to_ms) = extent.span.filter(|(from, to)| from <= to).unzip();
        let Extent { batches, samples, .. } = extent;
        growing.push(Loss { id, reason: reason.into(), from_ms, to_ms, batches, samples });
    }

    /// The losses that the next batch should carry.
    pub fn outgoing(&mut self) -> &[Loss] {
        if self.contents.sealed.is_empty() && !self.contents.growing.is_empty() {
            self.contents.sealed = std::mem::take(&mut self.contents.growing);
            self.save(None);
        }
        &self.contents.sealed
    }

    /// Forgets the outgoing losses, which the advisor has stored.
    pub fn delivered(&mut self) {
        self.contents.sealed.clear();
        self.save(None);
    }

    /// When even this fails the losses stay in memory, and travel all the same.
    pub fn save(&mut self, deed: Option<Deed>) {
        self.contents.deed = deed;
        let copy = self.contents.to_copy();
        let written = File::options().write(true).open(&self.path).and_then(|file| {
            [0, COPY_BYTES as u64].into_iter().try_for_each(|offset| {
                file.write_all_at(&copy, offset).and_then(|()| file.sync_data())
            })
        });
        if let Err(error) = written {
            tracing::debug!("cannot write {}: {error}", self.path.display());
        }
    }
}

fn describe(reason: LossReason) -> &'static str {
    match reason {
        LossReason::SpoolFull => "the spool is full; raise spool_max_mib to keep more",
        LossReason::SpoolDamaged | LossReason::Unspecified => "part of the spool is damaged",
        LossReason::SpoolUnwritable => "the spool cannot be written",
        LossReason::Refused => "the advisor cannot take them",
    }
}
