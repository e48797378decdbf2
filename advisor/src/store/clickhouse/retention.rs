//! Drops partitions that have expired, and forgets old jobs and nodes. Any advisor may do either.

use std::collections::BTreeMap;

use anyhow::Result;
use perstep_config::Retention;

use super::journal::Oldest;
use super::records::Record;
use super::sql::{LISTED, ms_of, within};
use super::tables::{BATCHES, EVIDENCE, JOURNAL, LEDGERS, SAMPLES, Table};
use super::{ClickHouseStore, lock};
use crate::period::{DAY, HOUR, Period, floor};
use crate::records::{JobRecord, NodeRecord};

/// An old partition that is still being written, as by an import, stays until it has rested this long.
const REST: i64 = HOUR;

#[derive(Default)]
pub struct Upkeep {
    /// By table and number: the rows of each expired partition, and since when they have not grown.
    resting: BTreeMap<&'static str, BTreeMap<u64, (u64, i64)>>,
    swept_day: Option<i64>,
}

impl ClickHouseStore {
    pub(super) fn expire(&self, now_ms: i64, retention: Retention) -> Result<()> {
        let mut upkeep = lock(&self.upkeep);
        let cutoff = |days: u16| now_ms - i64::from(days) * DAY;
        let oldest = Oldest::read(&self.connection)?;
        // Work reads the minutes around what it describes.
        let raw_from = oldest.batch_ms - HOUR;
        let needed_from = raw_from.min(oldest.stale_ms - HOUR);
        let ledger_cutoff = cutoff(retention.ledger_days);
        // Batches go before their samples, since a listed batch is taken to be whole.
        for (table, cutoff_ms, needed_from) in [
            (&BATCHES, cutoff(retention.raw_days), raw_from),
            (&SAMPLES, cutoff(retention.raw_days), raw_from),
            (&EVIDENCE, cutoff(retention.evidence_days), needed_from),
            (&LEDGERS, ledger_cutoff, i64::MAX),
            (&JOURNAL, cutoff(1), oldest.written_ms),
        ] {
            let resting = upkeep.resting.entry(table.name).or_default();
            self.drop_before(table, cutoff_ms, needed_from, now_ms, resting)?;
        }
        if upkeep.swept_day != Some(now_ms / DAY) {
            let sql = format!("SELECT min(hour) FROM {}", self.connection.name(LEDGERS.name));
            let oldest_kept = Some(ms_of(self.connection.value(&sql)?)).filter(|ms| *ms > 0);
            self.sweep(
                oldest_kept.map_or(ledger_cutoff, |kept| kept.min(ledger_cutoff)).min(needed_from),
            )?;
            upkeep.swept_day = Some(now_ms / DAY);
        }
        Ok(())
    }

    fn drop_before(
        &self,
        table: &Table,
        cutoff_ms: i64,
        needed_from: i64,
        now_ms: i64,
        resting: &mut BTreeMap<u64, (u64, i64)>,
    ) -> Result<()> {
        let Some(partitions) = table.partitions else { return Ok(()) };
        let expired: Vec<(u64, u64)> = self.connection.rows(&format!(
            "SELECT toUInt64({}) AS part, count() FROM {} WHERE {} GROUP BY part",
            partitions.number(),
            self.connection.name(table.name),
            within(partitions.column, Period::new(0, floor(cutoff_ms, partitions.length))),
        ))?;
        let watch = |(number, rows): (u64, u64)| {
            let before = resting.get(&number).filter(|(known, _)| rows <= *known);
            (number, (rows, before.map_or(now_ms, |(_, since_ms)| *since_ms)))
        };
        *resting = expired.into_iter().map(watch).collect();
        let is_due = |number: &u64, (_, since_ms): &mut (u64, i64)| {
            now_ms - *since_ms >= REST && (*number as i64 + 1) * partitions.length <= needed_from
        };
        resting
            .extract_if(.., is_due)
            .try_for_each(|(it, _)| self.connection.drop_partition(table, it))
    }

    /// Forgets the jobs, nodes and sightings that ended before `cutoff_ms`.
    fn sweep(&self, cutoff_ms: i64) -> Result<()> {
        self.trim(cutoff_ms, |job: &JobRecord| (job.last_ms < cutoff_ms).then_some(None))?;
        self.trim(cutoff_ms, |node: &NodeRecord| {
            let mut left = node.clone();
            left.sightings.retain(|sighting| sighting.to_ms >= cutoff_ms);
            (left != *node).then(|| (!left.sightings.is_empty()).then_some(left))
        })
    }

    /// `change` says whether a record that began before `cutoff_ms` is replaced, and by what if anything.
    fn trim<R: Record>(
        &self,
        cutoff_ms: i64,
        change: impl Fn(&R) -> Option<Option<R>>,
    ) -> Result<()> {
        for some in self.candidates::<R>([format!("first_ms < {cutoff_ms}")])?.chunks(LISTED) {
            let stored = self.stored_named::<R>(&Vec::from_iter(some.iter().map(|id| &**id)))?;
            let changes = stored.into_values().filter_map(|old| {
                let new = change(&old.record)?;
                Some((Some(old), new))
            });
            self.replace(changes.collect())?;
        }
        Ok(())
    }
}
