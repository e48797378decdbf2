//! The store in ClickHouse, which any number of advisors share. `docs/clickhouse.md` describes it.
//!
//! Invariants:
//! - An insert that has returned is seen by every later read, through any server.
//! - An acknowledged batch has its samples in `samples`, the rest in `batches`, and a line in
//!   `journal`, written in that order. Repeats replace one another, and readers drop those that remain.
//! - A line of the journal is marked as done only when all that follows from it is stored.
//! - No summary depends on which advisor wrote last, nor on any advisor's clock.

mod connection;
mod documents;
mod evidence;
mod export;
mod facts;
mod journal;
mod ledgers;
mod load;
mod recent;
mod records;
mod retention;
mod samples;
mod setup;
mod slots;
mod sql;
mod tables;
#[cfg(test)]
pub mod tests;
mod whole;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result};
use perstep_config::{ClickHouseConfig, Retention};
use perstep_proto::v1::Metric;

use self::connection::Connection;
use self::journal::Journal;
use super::means::Means;
use super::{Backlog, Detail, Encoded, Shared, Stale, Store};
use crate::analysis::evidence::NodeMinute;
use crate::period::Period;
use crate::records::item::Kind;
use crate::records::{Facts, JobRecord, NodeHour, NodeRecord};

/// Versions end in this many random bits, so that of two writes at once the same one wins in every row.
const CHANCE_BITS: u32 = 24;

pub struct ClickHouseStore {
    connection: Connection,
    journal: Journal,
    recent: Mutex<recent::Recent>,
    unwritten: Mutex<evidence::Unwritten>,
    upkeep: Mutex<retention::Upkeep>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A version that is greater than `version`.
fn successor(version: u64) -> u64 {
    ((version >> CHANCE_BITS) + 1) << CHANCE_BITS | fastrand::u64(..1 << CHANCE_BITS)
}

impl ClickHouseStore {
    /// Connects, and makes or migrates the tables.
    pub fn open(config: &ClickHouseConfig) -> Result<Self> {
        let mut connection = Connection::new(config)?;
        setup::prepare(&mut connection).context("cannot open the store in ClickHouse")?;
        let (recent, unwritten, upkeep) = Default::default();
        Ok(Self { connection, journal: Journal::new()?, recent, unwritten, upkeep })
    }
}

impl Shared for ClickHouseStore {
    fn adopt(&self, most: usize) -> Result<()> {
        self.journal.adopt(&self.connection, most, Instant::now())
    }

    fn begin(&self) -> Result<()> {
        self.journal.begin(&self.connection)
    }

    fn end(&self) -> Result<()> {
        self.journal.tell(&self.connection)
    }

    fn now_ms(&self) -> Result<i64> {
        self.connection.value("SELECT now()").map(sql::ms_of)
    }
}

impl Store for ClickHouseStore {
    fn shared(&self) -> Option<&dyn Shared> {
        Some(self)
    }

    fn append_encoded(&self, batches: Vec<Encoded>) -> Result<()> {
        self.append_batches(batches)
    }

    fn facts(&self, node_id: &str, period: Period) -> Result<Facts> {
        Ok(self.read_facts(&[(node_id, period)])?.pop().unwrap_or_default())
    }

    fn facts_of(&self, wanted: &[(&str, Period)]) -> Result<Vec<Facts>> {
        self.journal.pulse(&self.connection)?;
        self.read_facts(wanted)
    }

    fn backlog(&self, most: usize) -> Result<Backlog> {
        Ok(self.journal.work().backlog(most))
    }

    fn put_evidence(&self, node_id: &str, minutes: Vec<NodeMinute>) -> Result<()> {
        self.put_minutes(node_id, &minutes)
    }

    fn improve_evidence(&self, node_id: &str, _: Period, minutes: Vec<NodeMinute>) -> Result<()> {
        self.put_minutes(node_id, &minutes)
    }

    fn evidence(&self, node_id: &str, period: Period) -> Result<Vec<NodeMinute>> {
        Ok(self.read_minutes(&[node_id], period)?.pop().unwrap_or_default())
    }

    fn evidence_of(&self, node_ids: &[&str], period: Period) -> Result<Vec<Vec<NodeMinute>>> {
        self.journal.pulse(&self.connection)?;
        self.read_minutes(node_ids, period)
    }

    fn means(&self, node_id: &str, metric: Metric, period: Period, width: i64) -> Result<Means> {
        self.read_means(node_id, metric, period, width)
    }

    fn commit(
        &self,
        ticket: u64,
        nodes: &[NodeRecord],
        jobs: &[JobRecord],
        stale: &[Stale],
    ) -> Result<()> {
        self.write_minutes()?;
        // Once a job's record has changed, doing this again would not find what that outdated.
        self.journal.add_stale(&self.connection, stale)?;
        self.update(jobs)?;
        self.update(nodes)?;
        self.journal.work().summarised(ticket);
        Ok(())
    }

    fn stale(&self) -> Result<Vec<Stale>> {
        Ok(self.journal.work().stale())
    }

    fn put_ledgers(&self, ledgers: &[NodeHour], rebuilt: &[Stale]) -> Result<()> {
        self.write_ledgers(ledgers)?;
        self.journal.work().rebuilt(rebuilt);
        Ok(())
    }

    fn ledgers(
        &self,
        period: Period,
        node_ids: Option<&[&str]>,
        visit: &mut dyn FnMut(NodeHour),
    ) -> Result<()> {
        self.read_ledgers(period, node_ids, Detail::Whole, visit)
    }

    fn fleet_ledgers(
        &self,
        period: Period,
        needed: Detail,
        visit: &mut dyn FnMut(&NodeHour),
    ) -> Result<()> {
        self.read_ledgers(period, None, needed, &mut |ledger| visit(&ledger))
    }

    fn ledger_weights(&self, hour: Period, node_ids: &[&str]) -> Result<BTreeMap<String, u64>> {
        self.read_weights(hour, node_ids)
    }

    fn node(&self, id: &str) -> Result<Option<NodeRecord>> {
        Ok(self.records_named(&[id])?.pop())
    }

    fn nodes(&self) -> Result<Vec<NodeRecord>> {
        self.records("1")
    }

    fn jobs(&self, prefix: &str) -> Result<Vec<JobRecord>> {
        self.records(&sql::begins("id", prefix))
    }

    fn jobs_named(&self, ids: &[&str]) -> Result<Vec<JobRecord>> {
        self.records_named(ids)
    }

    fn runs(&self, workloads: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        self.read_runs(workloads)
    }

    fn at_meeting(&self, meeting: &str, period: Period) -> Result<Vec<String>> {
        self.read_meetings(&[(meeting.to_owned(), period)].into())
    }

    fn at_meetings(&self, meetings: &BTreeMap<String, Period>) -> Result<Vec<String>> {
        self.read_meetings(meetings)
    }

    fn put_documents(&self, documents: &[(String, Option<Vec<u8>>)]) -> Result<()> {
        self.write_documents(documents)
    }

    fn document(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.read_documents(&sql::among("name", [name]))?.pop().map(|(_, body)| body))
    }

    fn documents(
        &self,
        prefix: &str,
        visit: &mut dyn FnMut(&str, Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let found = self.read_documents(&sql::begins("name", prefix))?;
        found.into_iter().try_for_each(|(name, body)| visit(&name, body))
    }

    fn export(&self, visit: &mut dyn FnMut(Kind) -> Result<()>) -> Result<()> {
        self.export_to(visit)
    }

    fn load(&self, items: Vec<Kind>) -> Result<()> {
        self.load_items(items)
    }

    fn maintain(&self, now_ms: i64, retention: Retention) -> Result<()> {
        lock(&self.recent).forget(Instant::now());
        let expired = self.expire(now_ms, retention);
        tracing::debug!("the store has had its upkeep");
        expired
    }
}
