//! The records of jobs and nodes, which several advisors may update at once.
//!
//! An update inserts a new revision, which holds all that the revisions it has read held, and cancels
//! those. Two updates at once leave two revisions, and readers merge them. So none is lost.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use clickhouse::{Row, RowOwned};
use perstep_proto::stable_id;
use prost::Message;
use prost::bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::ClickHouseStore;
use super::sql::{LISTED, among};
use super::tables::{JOBS, NODES, Table};
use crate::period::Period;
use crate::records::{JobRecord, NodeRecord};

pub trait Record: Clone + Default + Message {
    const TABLE: Table;
    type Row: RowOwned + Serialize;

    fn key(&self) -> &str;
    /// Takes in another record of the same thing, which prevails where neither is the newer.
    fn absorb(&mut self, other: Self);
    fn row(&self, id: String, revision: u64, sign: i8) -> Self::Row;
}

#[derive(Row, Serialize)]
pub struct JobRow {
    id: String,
    revision: u64,
    sign: i8,
    name: String,
    cluster: String,
    first_ms: i64,
    last_ms: i64,
    user: String,
    account: String,
    part_of: String,
    workload: String,
    meeting: String,
    record: Bytes,
}

impl Record for JobRecord {
    const TABLE: Table = JOBS;
    type Row = JobRow;

    fn key(&self) -> &str {
        &self.id
    }

    fn absorb(&mut self, other: Self) {
        (self.part_of, self.members) = (other.part_of.clone(), other.members.clone());
        self.merge_with(other);
    }

    fn row(&self, id: String, revision: u64, sign: i8) -> JobRow {
        let holder = self.holder.clone().unwrap_or_default();
        JobRow {
            id,
            revision,
            sign,
            name: holder.name,
            cluster: self.cluster.clone(),
            first_ms: self.first_ms,
            last_ms: self.last_ms,
            user: holder.user,
            account: holder.account,
            part_of: self.part_of.clone(),
            workload: stable_id([self.workload()]),
            meeting: self.meeting().unwrap_or_default(),
            record: self.encode_to_vec().into(),
        }
    }
}

#[derive(Row, Serialize)]
pub struct NodeRow {
    id: String,
    revision: u64,
    sign: i8,
    name: String,
    cluster: String,
    first_ms: i64,
    last_ms: i64,
    record: Bytes,
}

impl Record for NodeRecord {
    const TABLE: Table = NODES;
    type Row = NodeRow;

    fn key(&self) -> &str {
        self.id()
    }

    fn absorb(&mut self, other: Self) {
        self.merge_with(other);
    }

    fn row(&self, id: String, revision: u64, sign: i8) -> NodeRow {
        let Period { from: first_ms, to: last_ms } = self.life().unwrap_or(Period::new(0, 0));
        let cluster = self.info.as_ref().map(|info| info.cluster.clone()).unwrap_or_default();
        let (name, record) = (self.name().into(), self.encode_to_vec().into());
        NodeRow { id, revision, sign, name, cluster, first_ms, last_ms, record }
    }
}

#[derive(Deserialize, Row)]
struct Revision {
    id: String,
    revision: u64,
    record: Bytes,
}

/// A record, with the revisions that it was merged from.
pub struct Stored<R> {
    pub record: R,
    revisions: Vec<u64>,
}

impl ClickHouseStore {
    /// The records whose ids meet a condition, by id.
    fn stored<R: Record>(&self, condition: &str) -> Result<BTreeMap<String, Stored<R>>> {
        let mut revisions: Vec<Revision> = self.connection.rows(&format!(
            "SELECT id, revision, anyIf(record, sign > 0) FROM {} WHERE {condition} \
             GROUP BY id, revision HAVING sum(sign) > 0",
            self.connection.name(R::TABLE.name),
        ))?;
        revisions.sort_by_key(|it| it.revision);
        let mut all: BTreeMap<String, Stored<R>> = BTreeMap::new();
        for Revision { id, revision, record } in revisions {
            let record = R::decode(record)?;
            match all.get_mut(&id) {
                Some(known) => {
                    known.record.absorb(record);
                    known.revisions.push(revision);
                }
                None => drop(all.insert(id, Stored { record, revisions: vec![revision] })),
            }
        }
        Ok(all)
    }

    pub(super) fn stored_named<R: Record>(
        &self,
        ids: &[&str],
    ) -> Result<BTreeMap<String, Stored<R>>> {
        let mut all = BTreeMap::new();
        for some in ids.chunks(LISTED) {
            all.extend(self.stored(&among("id", some))?);
        }
        Ok(all)
    }

    pub(super) fn records<R: Record>(&self, condition: &str) -> Result<Vec<R>> {
        Ok(self.stored(condition)?.into_values().map(|it| it.record).collect())
    }

    pub(super) fn records_named<R: Record>(&self, ids: &[&str]) -> Result<Vec<R>> {
        Ok(self.stored_named(ids)?.into_values().map(|it| it.record).collect())
    }

    /// The ids of the records that meet one of these conditions, and of some that once did.
    pub(super) fn candidates<R: Record>(
        &self,
        conditions: impl IntoIterator<Item = String>,
    ) -> Result<Vec<String>> {
        let (table, mut ids) = (self.connection.name(R::TABLE.name), BTreeSet::new());
        for condition in conditions {
            let sql = format!("SELECT DISTINCT id FROM {table} WHERE sign > 0 AND {condition}");
            ids.extend(self.connection.rows::<String>(&sql)?);
        }
        Ok(Vec::from_iter(ids))
    }

    /// Puts each new record, or none, in place of what was read.
    pub(super) fn replace<R: Record>(
        &self,
        changes: Vec<(Option<Stored<R>>, Option<R>)>,
    ) -> Result<()> {
        let (mut rows, blank) = (Vec::new(), R::default());
        for (old, new) in changes {
            rows.extend(new.map(|new| new.row(new.key().into(), fastrand::u64(..), 1)));
            if let Some(Stored { record, revisions }) = old {
                rows.extend(revisions.into_iter().map(|it| blank.row(record.key().into(), it, -1)));
            }
        }
        self.connection.insert(R::TABLE.name, &rows)
    }

    pub(super) fn update<R: Record>(&self, records: &[R]) -> Result<()> {
        let mut stored = self.stored_named::<R>(&Vec::from_iter(records.iter().map(R::key)))?;
        let change = |record: &R| {
            let old = stored.remove(record.key());
            let mut new = old.as_ref().map_or(record, |old| &old.record).clone();
            if old.is_some() {
                new.absorb(record.clone());
            }
            (old, Some(new))
        };
        self.replace(records.iter().map(change).collect())
    }

    pub(super) fn read_runs(&self, workloads: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        let hashes = Vec::from_iter(workloads.iter().map(|workload| stable_id([workload])));
        let ids =
            self.candidates::<JobRecord>(hashes.chunks(LISTED).map(|it| among("workload", it)))?;
        let mut runs = BTreeSet::new();
        for some in ids.chunks(LISTED) {
            let jobs = self.records::<JobRecord>(&among("id", some))?.into_iter();
            runs.extend(jobs.filter(|job| workloads.contains(&job.workload())).map(|job| job.id));
        }
        Ok(runs)
    }

    pub(super) fn read_meetings(&self, meetings: &BTreeMap<String, Period>) -> Result<Vec<String>> {
        let Some(from) = meetings.values().map(|period| period.from).min() else {
            return Ok(Vec::new());
        };
        let names = Vec::from_iter(meetings.keys());
        let condition = |some| format!("{} AND last_ms > {from}", among("meeting", some));
        let ids = self.candidates::<JobRecord>(names.chunks(LISTED).map(condition))?;
        let jobs = self.records_named::<JobRecord>(&Vec::from_iter(ids.iter().map(|id| &**id)))?;
        let met = |job: &JobRecord| meetings.get(&job.meeting()?)?.overlap(job.life());
        Ok(jobs.into_iter().filter(|job| met(job).is_some()).map(|job| job.id).collect())
    }
}
