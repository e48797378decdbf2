//! Keeps batches until the advisor has answered them.
//!
//! - Every batch put here is acknowledged, or still queued, or counted in a `Loss`.
//! - An answer is marked in the batch's own record, so batches may be answered in any order and no
//!   side file can disagree with the data. A lost mark costs only a resend.
//! - New batches are lent before the backlog, and the backlog oldest first.
//! - Memory does not grow with the backlog.
//! - A disk that cannot be written does not stop live data: a few batches wait in memory.
//!
//! `docs/agent.md` describes the files. Every later version must open them.

mod directory;
mod disk;
#[cfg(test)]
mod fixtures;
#[cfg(test)]
pub(crate) mod fuzz;
mod losses;
mod record;
mod segment;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io;
use std::path::Path;

use perstep_proto::transport::MAX_BATCH_BYTES;
use perstep_proto::v1::{AgentHealth, Batch, LossReason};
use prost::Message;

pub use directory::{create_whole, is_claimed, verify};
use disk::{Disk, Place};
pub use losses::Extent;

/// Leaves room for the losses and the request's own framing within the advisor's limit. A larger
/// batch would end the stream unanswered, again and again.
const LARGEST_BATCH_BYTES: usize = MAX_BATCH_BYTES - 4096;
/// Two minutes of batches: enough for an advisor to restart while the disk is full.
const MOST_IN_MEMORY: usize = 24;

/// Stands for a lent batch.
#[derive(Debug)]
pub struct Ticket {
    home: Home,
    carries_losses: bool,
}

#[derive(Debug)]
enum Home {
    Disk(Place),
    Memory(u64),
}

/// A batch that could not be written.
struct Unwritten {
    serial: u64,
    batch: Batch,
    reason: LossReason,
    lent: bool,
}

pub struct Spool {
    disk: Disk,
    unwritten: VecDeque<Unwritten>,
    serial: u64,
    failing: bool,
    losses_lent: bool,
}

impl Spool {
    /// Opens or creates the spool in `folder`, whose segments may take `max_bytes`.
    pub fn open(folder: &Path, max_bytes: u64) -> anyhow::Result<Self> {
        let disk = Disk::open(folder, max_bytes)?;
        Ok(Self { disk, unwritten: VecDeque::new(), serial: 0, failing: false, losses_lent: false })
    }

    /// Takes effect with the next batch.
    pub fn set_max_bytes(&mut self, max_bytes: u64) {
        self.disk.max_bytes = max_bytes;
    }

    /// Queues a batch. It survives a crash from now on, and a power cut after [`Self::sync`].
    pub fn put(&mut self, batch: Batch) {
        if batch.encoded_len() > LARGEST_BATCH_BYTES {
            return self.count(LossReason::Refused, Extent::of(&batch));
        }
        self.serial += 1;
        let reason = LossReason::SpoolUnwritable;
        self.unwritten.push_back(Unwritten { serial: self.serial, batch, reason, lent: false });
        self.write_out(MOST_IN_MEMORY);
    }

    /// Counts batches that were dropped before they got here.
    pub fn count(&mut self, reason: LossReason, extent: Extent) {
        self.disk.losses.count(reason, extent);
        self.disk.losses.save(None);
    }

    /// Forgets the losses that the advisor has yet to hear of.
    pub fn forget_losses(&mut self) {
        while !self.disk.losses.outgoing().is_empty() {
            self.disk.losses.delivered();
        }
    }

    /// How many batches have been dropped since the spool was opened.
    pub fn dropped(&self) -> u64 {
        self.disk.losses.dropped
    }

    /// Its depth at this moment.
    pub(crate) fn health(&self) -> AgentHealth {
        AgentHealth {
            sent_ms: crate::clock::wall_ms(),
            correction_ms: 0,
            spool_bytes: self.disk.bytes(),
            spool_max_bytes: self.disk.max_bytes,
            spool_batches: self.disk.waiting().map(|on_disk| on_disk + self.unwritten.len() as u64),
        }
    }

    /// The next batch to send, with any losses that the advisor has yet to hear of.
    pub fn lend(&mut self) -> Option<(Ticket, Batch)> {
        let (home, mut batch) = match self.unwritten.iter_mut().find(|held| !held.lent) {
            Some(held) => {
                held.lent = true;
                (Home::Memory(held.serial), held.batch.clone())
            }
            None => self.disk.lend().map(|(place, batch)| (Home::Disk(place), batch))?,
        };
        let losses = if self.losses_lent { &[] } else { self.disk.losses.outgoing() };
        batch.losses.extend_from_slice(losses);
        let carries_losses = !losses.is_empty();
        self.losses_lent |= carries_losses;
        Some((Ticket { home, carries_losses }, batch))
    }

    /// Takes the advisor's answer to a lent batch.
    pub fn settle(&mut self, ticket: Ticket, refused: bool) {
        if ticket.carries_losses {
            self.losses_lent = false;
            if !refused {
                self.disk.losses.delivered();
            }
        }
        match ticket.home {
            Home::Disk(place) => self.disk.settle(place, refused),
            Home::Memory(serial) => {
                let position = self.unwritten.iter().position(|held| held.serial == serial);
                let held = position.and_then(|position| self.unwritten.remove(position));
                if let Some(held) = held.filter(|_| refused) {
                    self.count(LossReason::Refused, Extent::of(&held.batch));
                }
            }
        }
    }

    /// Forgets a lent batch that is not ours to send. Its losses go with the next.
    pub fn discard(&mut self, ticket: Ticket) {
        self.losses_lent &= !ticket.carries_losses;
        self.settle(Ticket { carries_losses: false, ..ticket }, false);
    }

    /// Takes back every lent batch, whose tickets must not be used again.
    pub fn rewind(&mut self) {
        self.disk.rewind();
        self.unwritten.iter_mut().for_each(|held| held.lent = false);
        self.losses_lent = false;
    }

    pub fn sync(&mut self) {
        self.disk.sync();
    }

    /// Leaves everything unanswered on disk, or counted.
    pub fn close(&mut self) {
        self.rewind();
        self.write_out(0);
        self.disk.retire_active();
    }

    /// Writes what waits in memory, and drops the oldest of the rest until `keep` remain.
    fn write_out(&mut self, keep: usize) {
        while let Some(position) = self.unwritten.iter().position(|held| !held.lent) {
            let Some(mut held) = self.unwritten.remove(position) else { break };
            let Err(error) = self.disk.append(&held.batch) else {
                if std::mem::take(&mut self.failing) {
                    tracing::info!("the spool can be written again");
                }
                continue;
            };
            if !std::mem::replace(&mut self.failing, true) {
                tracing::warn!("cannot write the spool, so batches wait in memory: {error}");
            }
            if error.kind() == io::ErrorKind::QuotaExceeded && error.raw_os_error().is_none() {
                held.reason = LossReason::SpoolFull;
            }
            if self.unwritten.len() < keep {
                self.unwritten.insert(position, held);
                break;
            }
            self.count(held.reason, Extent::of(&held.batch));
        }
    }
}
