//! What only a shared store must do. These need a server: see `tests/clickhouse.sh`.

use std::sync::Arc;
use std::{env, thread};

use perstep_proto::v1::Batch;

use super::journal::{ABANDONED, Oldest};
use super::*;
use crate::analysis::facts::node_id;
use crate::period::{DAY, HOUR};
use crate::scenario::{START, at, hours};
use crate::store::contract::{Advisor, two_nodes};
use crate::summariser::Summariser;

/// A database of a test's own on the servers that the environment names. It is dropped with this.
pub struct Database {
    pub config: ClickHouseConfig,
    connection: Connection,
}

impl Database {
    pub fn empty() -> Self {
        let urls = env::var("PERSTEP_TEST_CLICKHOUSE").expect("run tests/clickhouse.sh");
        let config = ClickHouseConfig {
            urls: urls.split(',').map(String::from).collect(),
            database: format!("test_{}", fastrand::u64(..)),
            cluster: env::var("PERSTEP_TEST_CLICKHOUSE_CLUSTER").ok(),
            credentials_file: env::var_os("PERSTEP_TEST_CLICKHOUSE_CREDENTIALS").map(Into::into),
            ..ClickHouseConfig::default()
        };
        Self { connection: Connection::new(&config).unwrap(), config }
    }

    pub fn open(&self) -> Arc<ClickHouseStore> {
        Arc::new(ClickHouseStore::open(&self.config).unwrap())
    }

    pub fn rows(&self, table: &str) -> u64 {
        let sql = format!("SELECT count() FROM {}", self.connection.name(table));
        self.connection.value(&sql).unwrap()
    }

    /// Whether a table is empty within seconds. Replicas drop a partition in their own time.
    pub fn empties(&self, table: &str) -> bool {
        (0..100).any(|_| {
            let is_empty = self.rows(table) == 0;
            thread::sleep(std::time::Duration::from_millis(if is_empty { 0 } else { 100 }));
            is_empty
        })
    }

    /// Runs a statement on every server. `DB` stands for the database, and `HERE` ends a table's name.
    fn everywhere(&self, sql: &str) {
        let sql = sql
            .replace("DB", &self.config.database)
            .replace(" HERE", &self.connection.everywhere());
        self.connection.execute(&sql).unwrap();
    }

    fn refusal(&self) -> String {
        format!("{:#}", ClickHouseStore::open(&self.config).err().unwrap())
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let (database, everywhere) = (&self.config.database, self.connection.everywhere());
        let _ = self.connection.execute(&format!("DROP DATABASE IF EXISTS {database}{everywhere}"));
    }
}

/// What an advisor's upkeep does, which takes over nothing from one that is at work.
fn keep_up(store: &Arc<ClickHouseStore>) {
    Summariser::new(store.clone()).keep_up().unwrap();
}

fn split(belongs: impl Fn(usize, &Batch) -> bool) -> [Vec<Batch>; 2] {
    let (first, second): (Vec<_>, Vec<_>) =
        two_nodes().into_iter().enumerate().partition(|(n, it)| belongs(*n, it));
    [first, second].map(|some| some.into_iter().map(|(_, batch)| batch).collect())
}

#[test]
#[ignore = "needs ClickHouse"]
fn advisors_that_start_and_work_at_once_on_alternate_and_resent_batches_agree_with_one() {
    let database = Database::empty();
    let mut shares = split(|n, _| n % 2 == 0);
    let resent = shares[0][30..50].to_vec();
    shares[1].extend(resent);
    thread::scope(|scope| {
        for mut share in shares {
            share.sort_by_key(|batch| batch.to_ms);
            let database = &database;
            scope.spawn(move || {
                let store = database.open();
                for some in share.chunks(40) {
                    store.append(some).unwrap();
                    keep_up(&store);
                }
            });
        }
    });
    Advisor::reference(&two_nodes()).assert_same(database.open());
    assert_eq!(Oldest::read(&database.connection).unwrap(), Oldest::NONE);
}

#[test]
#[ignore = "needs ClickHouse"]
fn a_dead_advisors_work_is_taken_over_once_it_has_been_abandoned() {
    let database = Database::empty();
    let (dead, survivor, now) = (database.open(), database.open(), Instant::now());
    let [early, late] = split(|_, batch| batch.to_ms <= at(3900));
    dead.append(&early).unwrap();
    keep_up(&dead);
    dead.append(&late).unwrap();
    let adopted = |periods: u32| {
        survivor.journal.adopt(&survivor.connection, 0, now + ABANDONED * periods).unwrap();
        survivor.backlog(usize::MAX).unwrap().batches
    };
    assert_eq!(adopted(0), 0);
    dead.begin().unwrap();
    assert_eq!([adopted(1), adopted(2), adopted(3)], [0, late.len(), late.len()]);
    keep_up(&survivor);
    Advisor::reference(&two_nodes()).assert_same(survivor);
}

#[test]
#[ignore = "needs ClickHouse"]
fn summaries_and_records_from_older_reads_do_no_harm_by_being_written_last() {
    let database = Database::empty();
    let (slow, quick) = (database.open(), database.open());
    let [early, late] = split(|_, batch| batch.to_ms <= at(3900) && node_id(batch) == "node");
    slow.append(&early).unwrap();
    keep_up(&slow);
    let (mut ledgers, minutes) = (Vec::new(), slow.evidence("node", hours(3)).unwrap());
    slow.ledgers(hours(3), None, &mut |ledger| ledgers.push(ledger)).unwrap();
    let (nodes, jobs) = (slow.nodes().unwrap(), slow.jobs("").unwrap());

    quick.append(&late).unwrap();
    keep_up(&quick);
    let settled = quick.evidence("node", hours(3)).unwrap();
    slow.put_evidence("node", minutes).unwrap();
    slow.write_minutes().unwrap();
    slow.put_ledgers(&ledgers, &[]).unwrap();
    // As if it had read them before the other wrote: it cancels no revision of the other's.
    slow.replace(nodes.into_iter().map(|node| (None, Some(node))).collect()).unwrap();
    slow.replace(jobs.iter().map(|job| (None, Some(job.clone()))).collect()).unwrap();
    Summariser::new(slow.clone()).settle_as_writer_of(jobs);

    assert!(slow.evidence("node", hours(3)).unwrap() == settled);
    Advisor::reference(&two_nodes()).assert_same(slow);
}

#[test]
#[ignore = "needs ClickHouse"]
fn parts_of_a_job_that_two_advisors_wrote_unaware_of_each_other_are_joined() {
    let (database, apart) = (Database::empty(), split(|_, batch| node_id(batch) == "node"));
    let store = database.open();
    store.append(&two_nodes()).unwrap();
    keep_up(&store);
    // What each would have made of its own node alone.
    let alone = apart.map(|batches| Advisor::reference(&batches));
    store.begin().unwrap();
    for view in alone.iter().map(|it| &it.store) {
        let mut ledgers = Vec::new();
        view.ledgers(hours(3), None, &mut |ledger| ledgers.push(ledger)).unwrap();
        store.put_ledgers(&ledgers, &[]).unwrap();
        store.commit(0, &[], &view.jobs("").unwrap(), &[]).unwrap();
    }
    assert!(store.jobs("").unwrap().iter().all(|job| job.part_of.is_empty()));
    Summariser::new(store.clone()).settle_as_writer_of(alone[1].store.jobs("").unwrap());
    Advisor::reference(&two_nodes()).assert_same(store);
}

#[test]
#[ignore = "needs ClickHouse"]
fn an_advisor_summarises_its_own_batches_without_reading_samples_back() {
    let database = Database::empty();
    let store = database.open();
    store.append(&two_nodes()).unwrap();
    store.connection.drop_partition(&tables::SAMPLES, (START / DAY) as u64).unwrap();
    assert!(database.empties("samples"));
    keep_up(&store);
    Advisor::reference(&two_nodes()).assert_same(store);
}

#[test]
#[ignore = "needs ClickHouse"]
fn a_ledger_that_another_advisor_must_rebuild_keeps_its_evidence_but_not_its_samples() {
    let database = Database::empty();
    let (store, other) = (database.open(), database.open());
    store.append(&two_nodes()[..10]).unwrap();
    keep_up(&store);
    other.commit(0, &[], &[], &[Stale { hour_ms: START, node_id: "node".into() }]).unwrap();
    for hour in [0, 1] {
        store.maintain(START + 20 * DAY + hour * HOUR, Retention::default()).unwrap();
    }
    assert!(database.empties("samples") && database.rows("evidence") > 0);
    Summariser::new(store.clone()).catch_up().unwrap();
    store.maintain(START + 20 * DAY + HOUR, Retention::default()).unwrap();
    assert!(database.empties("evidence"));
}

#[test]
#[ignore = "needs ClickHouse"]
fn an_older_schema_gains_its_columns_and_a_newer_or_foreign_one_is_refused() {
    let database = Database::empty();
    database.everywhere("CREATE DATABASE DB HERE");
    database.everywhere("CREATE TABLE DB.jobs HERE (id String) ENGINE = Memory");
    assert!(database.refusal().contains("a table jobs that perstep did not make"));
    database.everywhere("DROP TABLE DB.jobs HERE");

    database.open().append(&two_nodes()[..100]).unwrap();
    let local = database.connection.local(&tables::SAMPLES);
    database.everywhere(&format!("ALTER TABLE DB.{local} HERE DROP COLUMN generated_tokens"));
    if let Some(cluster) = &database.config.cluster {
        database.everywhere("DROP TABLE DB.samples HERE");
        database.everywhere(&format!(
            "CREATE TABLE DB.samples HERE (hour DateTime) ENGINE = Distributed({cluster}, DB, {local})"
        ));
    }
    let store = database.open();
    store.append(&two_nodes()[100..]).unwrap();
    Summariser::new(store.clone()).catch_up().unwrap();
    Advisor::reference(&two_nodes()).assert_same(store.clone());

    store
        .connection
        .execute(&format!("INSERT INTO {} VALUES (2)", store.connection.name("format")))
        .unwrap();
    assert!(database.refusal().contains("has format 2, and this perstep knows up to 1"));
}

#[test]
#[ignore = "needs ClickHouse"]
fn a_batch_that_was_sent_again_is_exported_with_each_sample_once() {
    let (database, batches) = (Database::empty(), crate::backup::fixtures::node("node", 200));
    let store = database.open();
    store.append(&batches[..1]).unwrap();
    store.append(&batches[..2]).unwrap();
    let mut counts = Vec::new();
    let mut count = |item| {
        if let crate::records::item::Kind::Arrival(arrival) = item {
            counts.extend(arrival.batch.map(|batch| batch.sample_count()));
        }
        Ok(())
    };
    store.export(&mut count).unwrap();
    assert_eq!(counts, [batches[0].sample_count(), batches[1].sample_count()]);
}
