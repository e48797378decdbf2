//! Ledgers: a row for each node and hour. Of an hour's rows, the one whose evidence was read last stands.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use clickhouse::Row;
use prost::Message;
use prost::bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::ClickHouseStore;
use super::sql::{LISTED, among, date_time, ms_of, within};
use super::tables::LEDGERS;
use crate::period::{HOUR, Period};
use crate::records::NodeHour;
use crate::store::Detail;

/// About this many are read at once, and never less than an hour's.
const ROWS_AT_ONCE: u64 = 20_000;

#[derive(Default, Row, Serialize)]
struct Written {
    hour: u32,
    node_id: String,
    version: u64,
    weight: u64,
    job_ids: Vec<String>,
    models: Vec<String>,
    causes: Vec<String>,
    device_seconds: Vec<f64>,
    sums: Bytes,
    record: Bytes,
}

#[derive(Deserialize, Row)]
struct Read {
    hour: u32,
    node_id: String,
    version: u64,
    record: Bytes,
}

fn row(ledger: &NodeHour, version: u64) -> Result<Written> {
    let mut sums = NodeHour { conditions: Vec::new(), ..ledger.clone() };
    sums.entries.iter_mut().for_each(|entry| entry.ranks.clear());
    let mut row = Written {
        hour: date_time(ledger.start_ms),
        node_id: ledger.node.as_ref().context("a ledger names no node")?.id.clone(),
        version,
        weight: ledger.weight,
        sums: sums.encode_to_vec().into(),
        record: ledger.encode_to_vec().into(),
        ..Written::default()
    };
    for entry in &ledger.entries {
        for time in entry.tally.iter().flat_map(|tally| &tally.causes) {
            row.job_ids.push(entry.job_id.clone());
            row.models.push(entry.model.clone());
            row.causes.push(time.cause().as_str_name().trim_start_matches("CAUSE_").into());
            row.device_seconds.push(time.seconds);
        }
    }
    Ok(row)
}

impl ClickHouseStore {
    pub(super) fn write_ledgers(&self, ledgers: &[NodeHour]) -> Result<()> {
        let version = self.journal.tick();
        let rows: Vec<Written> =
            ledgers.iter().map(|it| row(it, version)).collect::<Result<_>>()?;
        self.connection.insert(LEDGERS.name, &rows)
    }

    /// Cuts `period` into stretches whose ledgers can be held at once.
    fn stretches(&self, period: Period, nodes: Option<usize>) -> Result<Vec<Period>> {
        if nodes.is_some_and(|nodes| (period.ms() / HOUR + 1) as u64 * nodes as u64 <= ROWS_AT_ONCE)
        {
            return Ok(vec![period]);
        }
        let hours: Vec<(u32, u64)> = self.connection.rows(&format!(
            "SELECT hour, count() FROM {} WHERE {} GROUP BY hour ORDER BY hour",
            self.connection.name(LEDGERS.name),
            within("hour", period),
        ))?;
        let (mut stretches, mut rows) = (Vec::<Period>::new(), 0);
        for (hour, count) in hours {
            let count = nodes.map_or(count, |nodes| count.min(nodes as u64));
            let hour = Period::new(ms_of(hour), ms_of(hour) + HOUR);
            rows += count;
            match stretches.last_mut().filter(|_| rows <= ROWS_AT_ONCE) {
                Some(last) => *last = last.hull(hour),
                None => {
                    stretches.push(hour);
                    rows = count;
                }
            }
        }
        Ok(stretches)
    }

    pub(super) fn read_ledgers(
        &self,
        period: Period,
        node_ids: Option<&[&str]>,
        needed: Detail,
        visit: &mut dyn FnMut(NodeHour),
    ) -> Result<()> {
        let column = if matches!(needed, Detail::Sums) { "sums" } else { "record" };
        let whose = match node_ids {
            None => vec!["1".to_owned()],
            Some(ids) => ids.chunks(LISTED).map(|some| among("node_id", some)).collect(),
        };
        for stretch in self.stretches(period, node_ids.map(<[_]>::len))? {
            let mut rows: Vec<Read> = Vec::new();
            for nodes in &whose {
                rows.extend(self.connection.rows::<Read>(&format!(
                    "SELECT hour, node_id, version, {column} FROM {} WHERE {} AND {nodes}",
                    self.connection.name(LEDGERS.name),
                    within("hour", stretch),
                ))?);
            }
            rows.sort_by(|a, b| {
                (a.hour, &a.node_id, b.version).cmp(&(b.hour, &b.node_id, a.version))
            });
            rows.dedup_by(|a, b| (a.hour, &a.node_id) == (b.hour, &b.node_id));
            for row in rows {
                visit(NodeHour::decode(row.record)?);
            }
        }
        Ok(())
    }

    pub(super) fn read_weights(
        &self,
        hour: Period,
        node_ids: &[&str],
    ) -> Result<BTreeMap<String, u64>> {
        let mut weights = BTreeMap::new();
        for some in node_ids.chunks(LISTED) {
            weights.extend(self.connection.rows::<(String, u64)>(&format!(
                "SELECT node_id, argMax(weight, version) FROM {} WHERE {} AND {} GROUP BY node_id",
                self.connection.name(LEDGERS.name),
                within("hour", hour),
                among("node_id", some),
            ))?);
        }
        Ok(weights)
    }
}
