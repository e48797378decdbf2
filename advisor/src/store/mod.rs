//! Where the advisor keeps its data.
//!
//! Every write is idempotent and nothing is incremented, so a shared database can stand behind the
//! interface. Methods that have a default are there for a store that can do better than it.

pub mod clickhouse;
pub mod means;
mod minutes;
pub mod sled;
pub mod sorted;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use perstep_config::Retention;
use perstep_proto::v1::{Batch, Metric};
use prost::Message;

use self::means::Means;
use crate::analysis::evidence::NodeMinute;
use crate::analysis::facts;
use crate::period::Period;
use crate::records::item::Kind;
use crate::records::{Facts, JobRecord, NodeHour, NodeRecord};

/// A checked batch, ready to store. Decoded, it is hundreds of allocations, which cost least if the
/// thread that made them frees them at once.
pub struct Encoded {
    pub node_id: String,
    pub extent: Period,
    pub samples: u64,
    /// A `Batch`.
    pub bytes: Vec<u8>,
}

impl From<&Batch> for Encoded {
    fn from(batch: &Batch) -> Self {
        let (node_id, extent) = (facts::node_id(batch).to_owned(), facts::extent(batch));
        Self { node_id, extent, samples: batch.sample_count(), bytes: batch.encode_to_vec() }
    }
}

/// Facts that have been stored and not yet summarised.
#[derive(Debug, Default)]
pub struct Backlog {
    /// The times that they touch, by node id.
    pub nodes: BTreeMap<String, Vec<Period>>,
    pub batches: usize,
    /// Names these facts to [`Store::commit`].
    pub ticket: u64,
}

/// A node's hour whose ledger is out of date.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Stale {
    pub hour_ms: i64,
    pub node_id: String,
}

/// How much of each ledger a reader needs.
#[derive(Clone, Copy, Debug)]
pub enum Detail {
    Whole,
    /// Its hour, its node and its entries.
    Ranks,
    /// The same, without the entries' ranks.
    Sums,
}

/// What a store adds when other advisors use it too. Its backlog and its stale ledgers are then
/// those of this advisor, and those that it has adopted. Calls come from the thread that writes summaries.
pub trait Shared {
    /// Takes on the work that other advisors have abandoned, and all the rest of theirs if that is
    /// at most `most` batches and ledgers.
    fn adopt(&self, most: usize) -> Result<()>;

    /// Comes before the inputs of summaries are read. Those summaries then prevail over any whose
    /// inputs were read before this was called, whichever are written last.
    fn begin(&self) -> Result<()>;

    /// Lets the others know what has been done.
    fn end(&self) -> Result<()>;

    /// The database's own clock.
    fn now_ms(&self) -> Result<i64>;
}

/// Calls block, so they belong on blocking threads. Any of them may run at once, except that
/// writes of summaries and `maintain` come from one thread at a time. Documents never expire.
pub trait Store: Send + Sync {
    fn shared(&self) -> Option<&dyn Shared> {
        None
    }

    /// Stores checked batches. When it returns, they survive a crash and a power loss.
    fn append_encoded(&self, batches: Vec<Encoded>) -> Result<()>;

    fn append(&self, batches: &[Batch]) -> Result<()> {
        self.append_encoded(batches.iter().map(Encoded::from).collect())
    }

    /// A node's facts, merged and without repeats: all that touch `period`, and maybe more.
    fn facts(&self, node_id: &str, period: Period) -> Result<Facts>;

    fn facts_of(&self, wanted: &[(&str, Period)]) -> Result<Vec<Facts>> {
        wanted.iter().map(|(node_id, period)| self.facts(node_id, *period)).collect()
    }

    /// The oldest of the facts that are not yet summarised, up to about `most` batches.
    fn backlog(&self, most: usize) -> Result<Backlog>;

    /// Replaces a node's minutes, by the next [`Self::commit`] at the latest.
    fn put_evidence(&self, node_id: &str, minutes: Vec<NodeMinute>) -> Result<()>;

    /// The same for minutes of `period`, but that it keeps those for which it has more evidence.
    fn improve_evidence(
        &self,
        node_id: &str,
        period: Period,
        mut minutes: Vec<NodeMinute>,
    ) -> Result<()> {
        let stored = self.evidence(node_id, period)?;
        let weights: BTreeMap<i64, u64> =
            stored.iter().map(|old| (old.minute.start_ms, old.weight())).collect();
        minutes
            .retain(|new| weights.get(&new.minute.start_ms).is_none_or(|old| *old <= new.weight()));
        self.put_evidence(node_id, minutes)
    }

    /// A node's minutes that begin in `period`, in order.
    fn evidence(&self, node_id: &str, period: Period) -> Result<Vec<NodeMinute>>;

    /// The same for each of some distinct nodes.
    fn evidence_of(&self, node_ids: &[&str], period: Period) -> Result<Vec<Vec<NodeMinute>>> {
        node_ids.iter().map(|node_id| self.evidence(node_id, period)).collect()
    }

    /// Adds up a metric over those minutes, in buckets of `width` milliseconds.
    fn means(&self, node_id: &str, metric: Metric, period: Period, width: i64) -> Result<Means> {
        means::from_evidence(self, node_id, metric, period, width)
    }

    /// Records that a backlog's evidence has been put, with what follows from it. After a crash,
    /// either the backlog is offered again or all of this is in place. A shared store merges the
    /// records with what other advisors have written meanwhile.
    fn commit(
        &self,
        ticket: u64,
        nodes: &[NodeRecord],
        jobs: &[JobRecord],
        stale: &[Stale],
    ) -> Result<()>;

    /// The ledgers to rebuild, oldest first.
    fn stale(&self) -> Result<Vec<Stale>>;

    /// Replaces ledgers, and then forgets that `rebuilt` were stale.
    fn put_ledgers(&self, ledgers: &[NodeHour], rebuilt: &[Stale]) -> Result<()>;

    /// Visits the ledgers that begin in `period`, in order of hour: those of `node_ids`, or all.
    fn ledgers(
        &self,
        period: Period,
        node_ids: Option<&[&str]>,
        visit: &mut dyn FnMut(NodeHour),
    ) -> Result<()>;

    /// Visits all nodes' ledgers as [`Self::ledgers`] does, and may leave out what is not needed.
    fn fleet_ledgers(
        &self,
        period: Period,
        _needed: Detail,
        visit: &mut dyn FnMut(&NodeHour),
    ) -> Result<()> {
        self.ledgers(period, None, &mut |ledger| visit(&ledger))
    }

    /// The weights of these nodes' ledgers of an hour, by node id. Unlike [`Self::ledgers`] it
    /// answers even when some are known to be lost, since nothing is totalled from it.
    fn ledger_weights(&self, hour: Period, node_ids: &[&str]) -> Result<BTreeMap<String, u64>>;

    fn node(&self, id: &str) -> Result<Option<NodeRecord>>;

    fn nodes(&self) -> Result<Vec<NodeRecord>>;

    /// The jobs whose ids begin with `prefix`.
    fn jobs(&self, prefix: &str) -> Result<Vec<JobRecord>>;

    /// The job records that have these whole ids.
    fn jobs_named(&self, ids: &[&str]) -> Result<Vec<JobRecord>> {
        let mut jobs = Vec::with_capacity(ids.len());
        ids.iter().try_for_each(|id| self.jobs(id).map(|found| jobs.extend(found)))?;
        Ok(jobs)
    }

    /// The ids of the job records whose [`JobRecord::workload`] is one of these.
    fn runs(&self, workloads: &BTreeSet<String>) -> Result<BTreeSet<String>>;

    /// The ids of the job records of a [`JobRecord::meeting`] whose lives touch `period`.
    fn at_meeting(&self, meeting: &str, period: Period) -> Result<Vec<String>>;

    fn at_meetings(&self, meetings: &BTreeMap<String, Period>) -> Result<Vec<String>> {
        let each = meetings.iter().map(|(meeting, period)| self.at_meeting(meeting, *period));
        Ok(each.collect::<Result<Vec<_>>>()?.concat())
    }

    /// Replaces the documents of these names, or removes those that have no body. When it returns,
    /// that survives a crash and a power loss. Each document is replaced whole, and the last write
    /// wins. A name holds no NUL; a body may be empty, or some megabytes long.
    fn put_documents(&self, documents: &[(String, Option<Vec<u8>>)]) -> Result<()>;

    fn document(&self, name: &str) -> Result<Option<Vec<u8>>>;

    /// Visits the documents whose names begin with `prefix`, in order of name. `visit` must not
    /// call the store.
    fn documents(
        &self,
        prefix: &str,
        visit: &mut dyn FnMut(&str, Vec<u8>) -> Result<()>,
    ) -> Result<()>;

    /// Visits everything in the store, in the order that `backup.proto` gives. Loading these items
    /// and summarising what remains yields all that was stored before the call, whatever is written
    /// meanwhile. `visit` may be slow: it holds up nothing but `maintain`, which then does nothing.
    fn export(&self, visit: &mut dyn FnMut(Kind) -> Result<()>) -> Result<()>;

    /// Durably adds some of an export's items to a store that nothing else is writing. They must be
    /// sound and in their order. Loading them again changes no answer.
    fn load(&self, items: Vec<Kind>) -> Result<()>;

    /// Compacts and expires. `now_ms` is the advisor's clock: a sender's never shortens retention.
    fn maintain(&self, now_ms: i64, retention: Retention) -> Result<()>;
}

#[cfg(test)]
pub mod contract;
#[cfg(test)]
mod properties;
