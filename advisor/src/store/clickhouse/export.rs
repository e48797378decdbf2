//! Reads the whole store as items, a little at a time, while all advisors go on.
//!
//! As with sled, the order makes the whole consistent: jobs come before stale marks, and those before
//! the summaries; and every batch that was not summarised at the start comes last.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;

use super::facts::SLOT;
use super::journal::Line;
use super::records::Record;
use super::sql::{LISTED, among, ms_of, within};
use super::tables::{BATCHES, DOCUMENTS, EVIDENCE, JOURNAL, LEDGERS, PROGRESS, Table};
use super::work::{ARRIVALS, STALE};
use super::{ClickHouseStore, slots};
use crate::period::{DAY, Period};
use crate::records::item::Kind;
use crate::records::{Arrival, Document, Evidence, Samples, StaleHour};
use crate::store::Detail;
use crate::store::sled::pack;

/// How many of each are read at once. For nodes of eight GPUs, each is some tens of megabytes.
const SLOTS: usize = 8;
const DAYS_OF_EVIDENCE: usize = 4;
const BODIES: usize = 64;
const BATCHES_AT_ONCE: usize = 200;
const LINES: usize = 100;
/// Keeps an item well within a backup's frame.
const MINUTES_AN_ITEM: usize = 60;

type Visit<'a> = &'a mut dyn FnMut(Kind) -> Result<()>;
/// By advisor, the number up to which one of its lists is done.
type Done = BTreeMap<u64, u64>;

impl ClickHouseStore {
    pub(super) fn export_to(&self, visit: Visit<'_>) -> Result<()> {
        let summarised = self.done(ARRIVALS)?;
        self.export_records(Kind::Job, visit)?;
        self.export_records(Kind::Node, visit)?;
        self.pending(STALE, &self.done(STALE)?, &mut |marks| {
            marks.into_iter().try_for_each(|(node_id, hour)| {
                visit(Kind::Stale(StaleHour { hour_ms: hour.from, node_id }))
            })
        })?;
        self.days(&BATCHES)?.into_iter().try_for_each(|day| self.export_samples(day, visit))?;
        self.days(&EVIDENCE)?.into_iter().try_for_each(|day| self.export_evidence(day, visit))?;
        for day in self.days(&LEDGERS)? {
            let mut outcome = Ok(());
            self.read_ledgers(day, None, Detail::Whole, &mut |ledger| {
                if outcome.is_ok() {
                    outcome = visit(Kind::Ledger(ledger));
                }
            })?;
            outcome?;
        }
        // The names are taken at one moment, so no report that is added meanwhile lacks its body.
        for names in self.distinct(&DOCUMENTS, "name", "1")?.chunks(BODIES) {
            for (name, body) in self.read_documents(&among("name", names))? {
                visit(Kind::Document(Document { name, body }))?;
            }
        }
        self.pending(ARRIVALS, &summarised, &mut |arrivals| {
            for some in Vec::from_iter(arrivals).chunks(BATCHES_AT_ONCE) {
                for batch in self.whole_batches(some)? {
                    visit(Kind::Arrival(Arrival { batch: Some(batch), summarised: false }))?;
                }
            }
            Ok(())
        })
    }

    fn distinct(&self, table: &Table, column: &str, condition: &str) -> Result<Vec<String>> {
        let table = self.connection.name(table.name);
        let sql = format!("SELECT DISTINCT {column} FROM {table} WHERE {condition}");
        Ok(Vec::from_iter(BTreeSet::from_iter(self.connection.rows::<String>(&sql)?)))
    }

    /// The days that a table has rows of, in order.
    fn days(&self, table: &Table) -> Result<Vec<Period>> {
        let Some(partitions) = table.partitions else { return Ok(Vec::new()) };
        let (column, table) = (partitions.column, self.connection.name(table.name));
        let times: Vec<u32> =
            self.connection.rows(&format!("SELECT DISTINCT {column} FROM {table}"))?;
        let day = |time| Period::new(ms_of(time), ms_of(time) + 1).widened(DAY);
        Ok(Vec::from_iter(BTreeSet::from_iter(times.into_iter().map(day))))
    }

    fn export_records<R: Record>(&self, kind: fn(R) -> Kind, visit: Visit<'_>) -> Result<()> {
        for ids in self.candidates::<R>(["1".to_owned()])?.chunks(LISTED) {
            self.records::<R>(&among("id", ids))?.into_iter().try_for_each(|it| visit(kind(it)))?;
        }
        Ok(())
    }

    fn export_samples(&self, day: Period, visit: Visit<'_>) -> Result<()> {
        let mut listed: Vec<(u32, String)> = self.connection.rows(&format!(
            "SELECT DISTINCT slot, node_id FROM {} WHERE {}",
            self.connection.name(BATCHES.name),
            within("slot", day),
        ))?;
        listed.sort();
        for some in listed.chunks(SLOTS) {
            let slot = |start| Period::new(ms_of(start), ms_of(start) + SLOT);
            let wanted = Vec::from_iter(some.iter().map(|(start, id)| (&**id, slot(*start))));
            for ((node_id, slot), facts) in wanted.iter().zip(self.read_facts(&wanted)?) {
                let Some((extent, part)) = slots::part(&facts, *slot) else { continue };
                visit(Kind::Samples(Samples {
                    node_id: (*node_id).into(),
                    from_ms: extent.from,
                    to_ms: extent.to,
                    // Here they expire with their day.
                    kept_since_ms: day.to,
                    block: Some(pack(part)?),
                }))?;
            }
        }
        Ok(())
    }

    fn export_evidence(&self, day: Period, visit: Visit<'_>) -> Result<()> {
        let node_ids = self.distinct(&EVIDENCE, "node_id", &within("hour", day))?;
        for some in Vec::from_iter(node_ids.iter().map(|id| &**id)).chunks(DAYS_OF_EVIDENCE) {
            for (node_id, minutes) in some.iter().zip(self.read_minutes(some, day)?) {
                let runs = minutes.chunk_by(|a, b| Arc::ptr_eq(&a.roster, &b.roster));
                for run in runs.flat_map(|run| run.chunks(MINUTES_AN_ITEM)) {
                    visit(Kind::Evidence(Evidence {
                        node_id: (*node_id).into(),
                        roster: Some((*run[0].roster).clone()),
                        minutes: run.iter().map(|it| it.minute.clone()).collect(),
                    }))?;
                }
            }
        }
        Ok(())
    }

    fn done(&self, list: u8) -> Result<Done> {
        self.highest(&PROGRESS, "done", list)
    }

    fn highest(&self, table: &Table, column: &str, list: u8) -> Result<Done> {
        let rows: Vec<(u64, u64)> = self.connection.rows(&format!(
            "SELECT advisor, max({column}) FROM {} WHERE list = {list} GROUP BY advisor",
            self.connection.name(table.name),
        ))?;
        Ok(rows.into_iter().collect())
    }

    /// Gives `take` what all advisors have added to a list after `done` and up to now, in pages.
    fn pending(
        &self,
        list: u8,
        done: &Done,
        take: &mut dyn FnMut(BTreeSet<(String, Period)>) -> Result<()>,
    ) -> Result<()> {
        for (advisor, last) in self.highest(&JOURNAL, "number", list)? {
            let mut after = done.get(&advisor).copied().unwrap_or(0);
            while after < last {
                let lines: Vec<Line> = self.connection.rows(&format!(
                    "SELECT {} FROM {} WHERE advisor = {advisor} \
                         AND list = {list} AND number > {after} AND number <= {last} \
                         ORDER BY number LIMIT {LINES}",
                    Line::COLUMNS,
                    self.connection.name(JOURNAL.name),
                ))?;
                after = lines.last().map_or(last, |line| line.number);
                take(lines.into_iter().flat_map(Line::items).collect())?;
            }
        }
        Ok(())
    }
}
