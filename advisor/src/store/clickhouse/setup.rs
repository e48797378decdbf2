//! Fits the connection to the server, and makes or migrates the tables.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use clickhouse::Row;
use serde::Serialize;

use super::connection::{Connection, PATIENCE};
use super::sql::{among, text};
use super::tables::{self, Column, FORMAT, Holds, Table};

/// The format of the tables. New columns need no new format, since older advisors name theirs.
const VERSION: u32 = 1;
/// The first major version whose codecs, `LowCardinality` and syncing of inserts are used.
const CURRENT: u32 = 22;
/// The lists of node ids in a statement can be long.
const LONGEST_STATEMENT: usize = 4 << 20;
/// How long a change of the schema waits for every server of the cluster.
const SCHEMA_WAIT_SECONDS: u32 = 45;
/// Without the last two, a replica's copy and a merged part would be lost with the power.
const SYNCED: &str = ", fsync_after_insert = 1, fsync_part_directory = 1, \
    min_compressed_bytes_to_fsync_after_fetch = 1, min_rows_to_fsync_after_merge = 1";

#[derive(Row, Serialize)]
struct Format {
    version: u32,
}

struct Schema<'a> {
    connection: &'a Connection,
    is_current: bool,
}

pub fn prepare(connection: &mut Connection) -> Result<()> {
    let version: String = connection.value("SELECT version()")?;
    let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
    let major = major.with_context(|| format!("ClickHouse gives {version:?} as its version"))?;
    let replicas = apply_settings(connection)?;
    tracing::info!("ClickHouse is version {version}; replicas of each shard: {replicas}");
    Schema { connection, is_current: major >= CURRENT }.bring_up_to_date()
}

/// How many replicas each shard has.
fn replicas(connection: &Connection) -> Result<u64> {
    let Some(cluster) = &connection.config.cluster else { return Ok(1) };
    let counts: Vec<u64> = connection.rows(&format!(
        "SELECT DISTINCT count() FROM system.clusters WHERE cluster = {} GROUP BY shard_num",
        text(cluster)
    ))?;
    match counts[..] {
        [count] => Ok(count),
        [] => bail!("ClickHouse has no cluster \"{cluster}\"; system.clusters lists those it has"),
        _ => bail!("the shards of the cluster \"{cluster}\" must have as many replicas each"),
    }
}

/// Makes every insert wait until it is stored, and every read see all inserts that have returned.
fn apply_settings(connection: &mut Connection) -> Result<u64> {
    let replicas = replicas(connection)?;
    let quorum = if connection.config.majority_quorum { replicas / 2 + 1 } else { replicas };
    // Where some replicas may lag, reads must ask which do, and that needs inserts to take turns.
    let may_lag = quorum < replicas;
    // What looks like one server may be a service with replicas behind it. A real one ignores this.
    let is_opaque = connection.config.cluster.is_none();
    let wanted = [
        ("async_insert", 0),
        ("insert_distributed_sync", 1),
        ("distributed_foreground_insert", 1),
        ("insert_quorum", if replicas > 1 { quorum } else { 0 }),
        ("insert_quorum_timeout", PATIENCE.as_millis() as u64),
        ("insert_quorum_parallel", (!may_lag).into()),
        ("select_sequential_consistency", (may_lag || is_opaque).into()),
        ("skip_unavailable_shards", 0),
        ("use_query_cache", 0),
        ("max_partitions_per_insert_block", 0),
        ("max_partition_size_to_drop", 0),
        ("max_query_size", LONGEST_STATEMENT as u64),
        ("distributed_ddl_task_timeout", SCHEMA_WAIT_SECONDS.into()),
    ];
    let names = among("name", wanted.map(|(name, _)| name));
    let known: Vec<String> =
        connection.rows(&format!("SELECT name FROM system.settings WHERE {names}"))?;
    for (name, value) in wanted.into_iter().filter(|(name, _)| known.iter().any(|it| it == name)) {
        connection.set(name, value);
    }
    Ok(replicas)
}

impl Connection {
    /// The clause that makes a statement run on every server.
    pub fn everywhere(&self) -> String {
        self.config.cluster.as_ref().map(|name| format!(" ON CLUSTER `{name}`")).unwrap_or_default()
    }

    /// The name of the table that holds a server's own share of the rows.
    pub fn local(&self, table: &Table) -> String {
        format!("{}{}", table.name, if self.config.cluster.is_some() { "_local" } else { "" })
    }

    pub fn drop_partition(&self, table: &Table, number: u64) -> Result<()> {
        let (name, everywhere) = (self.name(&self.local(table)), self.everywhere());
        self.execute(&format!("ALTER TABLE {name}{everywhere} DROP PARTITION {number}"))
    }
}

impl Schema<'_> {
    fn bring_up_to_date(&self) -> Result<()> {
        let connection = self.connection;
        let database = &connection.config.database;
        let present: Vec<(String, String)> = connection.rows(&format!(
            "SELECT table, name FROM system.columns WHERE database = {}",
            text(database)
        ))?;
        let present = BTreeSet::from_iter(present);
        let has = |name: &str| present.iter().any(|(table, _)| table == name);
        let version = self.version(has)?;
        ensure!(
            version <= VERSION,
            "the database {database} has format {version}, and this perstep knows up to {VERSION}; \
             upgrade it"
        );
        if version == 0 {
            let everywhere = connection.everywhere();
            connection
                .execute(&format!("CREATE DATABASE IF NOT EXISTS `{database}`{everywhere}"))?;
        }
        for table in tables::ALL {
            // A start that was cut short may have reached only some of the servers.
            if version == 0 || !has(table.name) {
                self.create(table)?;
                continue;
            }
            let lacks =
                |name: &str, it: &Column| !present.contains(&(name.into(), it.name.clone()));
            let (local, columns) = (connection.local(table), table.columns());
            let missing = |name: &str| Vec::from_iter(columns.iter().filter(|it| lacks(name, it)));
            self.add(&local, missing(&local))?;
            if local == table.name || missing(table.name).is_empty() {
                continue;
            }
            if self.is_current {
                self.add(table.name, missing(table.name))?;
            } else {
                // Old servers cannot alter it on a whole cluster, and it holds no rows.
                let (name, everywhere) = (connection.name(table.name), connection.everywhere());
                connection.execute(&format!("DROP TABLE IF EXISTS {name}{everywhere}"))?;
                self.create(table)?;
            }
        }
        match version {
            VERSION => Ok(()),
            _ => connection.insert(FORMAT.name, &[Format { version: VERSION }]),
        }
    }

    /// The format of the tables, or 0 until all have been made. Refuses tables that are not ours.
    fn version(&self, has: impl Fn(&str) -> bool) -> Result<u32> {
        let config = &self.connection.config;
        let (database, is_clustered) = (&config.database, has("format_local"));
        if !has(FORMAT.name) && !is_clustered {
            let names =
                tables::ALL.into_iter().flat_map(|it| [it.name.into(), self.connection.local(it)]);
            return match names.into_iter().find(|name: &String| has(name)) {
                None => Ok(0),
                Some(name) => bail!(
                    "the database {database} has a table {name} that perstep did not make; set \
                     clickhouse.database to another"
                ),
            };
        }
        ensure!(
            is_clustered == config.cluster.is_some(),
            "the database {database} was made {} clickhouse.cluster, and must be used so",
            if is_clustered { "with" } else { "without" }
        );
        let sql = format!("SELECT max(version) FROM {}", self.connection.name(FORMAT.name));
        match self.connection.value(&sql) {
            // While another advisor makes the tables, some servers lack this one.
            Err(_) if !tables::ALL.iter().all(|table| has(table.name)) => Ok(0),
            outcome => outcome,
        }
    }

    fn define(&self, Column { name, kind, holds }: &Column) -> String {
        let codec = match holds {
            _ if !self.is_current => return format!("`{name}` {kind}"),
            Holds::Times => "Delta, ZSTD(1)",
            Holds::Readings => "T64, ZSTD(1)",
            Holds::Label | Holds::Sought | Holds::Other => "ZSTD(1)",
        };
        let kind = match holds {
            Holds::Label => &kind.replace("String", "LowCardinality(String)"),
            _ => kind,
        };
        format!("`{name}` {kind} CODEC({codec})")
    }

    fn create(&self, table: &Table) -> Result<()> {
        let connection = self.connection;
        let (database, everywhere) = (&connection.config.database, connection.everywhere());
        let Table { name, engine: (family, arguments), order, granule, shard_by, .. } = table;
        let engine = match connection.config.cluster {
            None => format!("{family}MergeTree({arguments})"),
            Some(_) => format!(
                "Replicated{family}MergeTree('/clickhouse/tables/{{shard}}/{database}/{name}', \
                 '{{replica}}'{}{arguments})",
                if arguments.is_empty() { "" } else { ", " }
            ),
        };
        let columns = Vec::from_iter(table.columns().iter().map(|it| self.define(it))).join(", ");
        let parted = table.partitions.map(|it| format!(" PARTITION BY {}", it.number()));
        let synced = self.is_current.then_some(SYNCED);
        let sought = table
            .columns()
            .into_iter()
            .filter(|it| self.is_current && matches!(it.holds, Holds::Sought));
        let indexes = String::from_iter(sought.map(|Column { name, .. }| {
            format!(", INDEX by_{name} {name} TYPE bloom_filter(0.001) GRANULARITY 1")
        }));
        let local = connection.local(table);
        connection.execute(&format!(
            "CREATE TABLE IF NOT EXISTS {}{everywhere} ({columns}{indexes}) ENGINE = {engine}{} \
             ORDER BY ({order}) SETTINGS index_granularity = {granule}{}",
            connection.name(&local),
            parted.unwrap_or_default(),
            synced.unwrap_or_default(),
        ))?;
        let Some(cluster) = &connection.config.cluster else { return Ok(()) };
        connection.execute(&format!(
            "CREATE TABLE IF NOT EXISTS {}{everywhere} ({columns}) ENGINE = \
             Distributed('{cluster}', '{database}', '{local}', cityHash64({shard_by}))",
            connection.name(name),
        ))
    }

    /// Adds the columns that a table lacks, as one that an older perstep made does.
    fn add(&self, table: &str, columns: Vec<&Column>) -> Result<()> {
        if columns.is_empty() {
            return Ok(());
        }
        let connection = self.connection;
        let add = if self.is_current { "ADD COLUMN IF NOT EXISTS" } else { "ADD COLUMN" };
        let changes = Vec::from_iter(columns.iter().map(|it| format!("{add} {}", self.define(it))));
        let (name, everywhere) = (connection.name(table), connection.everywhere());
        connection.execute(&format!("ALTER TABLE {name}{everywhere} {}", changes.join(", ")))
    }
}
