use std::time::Duration;

use perstep_proto::v1::{Batch, Holding};
use tempfile::TempDir;

use super::*;
use crate::records::{NodeHour, Sighting};
use crate::scenario::{self, Log, Machine, START, Work, at};
use crate::store::sled::SledStore;

fn open() -> (Summariser, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (Summariser::new(Arc::new(SledStore::open(folder.path()).unwrap())), folder)
}

fn ledgers(summariser: &Summariser) -> Vec<NodeHour> {
    let mut all = Vec::new();
    summariser.store.ledgers(scenario::hours(99), None, &mut |one| all.push(one)).unwrap();
    all
}

/// The hours of which there are ledgers, from 0.
fn known_hours(summariser: &Summariser) -> Vec<i64> {
    ledgers(summariser).iter().map(|ledger| (ledger.start_ms - START) / HOUR).collect()
}

#[test]
fn a_backlog_of_48_hours_lands_as_if_on_time_and_live_data_goes_first() {
    let end = 48 * 3600 + 1800;
    let logs = Work { log: Some(Log::every(300)), ..Work::new("logs", [0], 600, 100_000) };
    let idles = Work {
        duty: |_, age| Some(if age % 20_000 < 9000 { 0.8 } else { 0.0 }),
        ..Work::new("idles", [0], 110_000, end)
    };
    let batches = Machine { every: 50, ..Machine::new("h100", 1, end, [logs, idles]) }.batches();
    let (on_time, _folder) = open();
    for some in batches.chunks(300) {
        on_time.store.append(some).unwrap();
        on_time.catch_up().unwrap();
    }

    let (late, _folder) = open();
    let (old, live) = batches.split_at(batches.len() - 2);
    late.store.append(&[&live[..1], &old[..2000]].concat()).unwrap();
    late.freshen().unwrap();
    assert_eq!(known_hours(&late), [48]);
    late.store.append(&[&old[2000..], &live[1..]].concat()).unwrap();
    late.freshen().unwrap();
    assert_eq!(late.store.node("node").unwrap().unwrap().life().unwrap().to, at(end));
    assert_eq!(late.store.backlog(ALL_BATCHES).unwrap().batches, batches.len());

    late.work_through(1000).unwrap();
    assert_eq!(known_hours(&late), Vec::from_iter(0..=48));
    assert!(ledgers(&late) == ledgers(&on_time));
    assert_eq!(late.store.jobs("").unwrap(), on_time.store.jobs("").unwrap());
    assert_eq!(late.store.nodes().unwrap(), on_time.store.nodes().unwrap());
}

fn batch_of(name: &'static str) -> Batch {
    Machine { name, ..Machine::new("h100", 1, 5, [Work::new(name, [0], 0, 5)]) }.batches().remove(0)
}

#[test]
fn a_node_that_cannot_be_summarised_holds_up_no_other() {
    let (summariser, _folder) = open();
    let (mut broken, mut crowded) = (batch_of("broken"), batch_of("crowded"));
    broken.frames[0].device = 99;
    let held = crowded.holdings[0];
    crowded.holdings = (0..5000).map(|rank| Holding { rank: Some(rank), ..held }).collect();
    summariser.store.append(&[broken, crowded, batch_of("sound")]).unwrap();
    summariser.catch_up().unwrap();
    let names = ledgers(&summariser).into_iter().map(|ledger| ledger.node.unwrap().id);
    assert_eq!(Vec::from_iter(names), ["sound"]);
    assert_eq!(summariser.store.backlog(9).unwrap().batches, 0);
}

#[test]
fn a_large_fleets_ledgers_rest_between_passes_but_catching_up_ends_that() {
    let (summariser, _folder) = open();
    let batches = Machine::new("h100", 1, 100, []).batches();
    let send = |batch: &Batch| {
        let of_node = |number: usize| {
            let mut batch = batch.clone();
            batch.roster.as_mut().unwrap().node.as_mut().unwrap().id = number.to_string();
            batch
        };
        summariser.store.append(&Vec::from_iter((0..=rest::SMALL_FLEET).map(of_node))).unwrap();
        summariser.keep_up().unwrap();
    };
    let booked = || -> f64 {
        let entries = ledgers(&summariser).into_iter().flat_map(|ledger| ledger.entries);
        entries.filter_map(|entry| Some(entry.tally?.seconds())).sum()
    };
    send(&batches[0]);
    let first = booked();
    assert_eq!(first, 50.0 * (rest::SMALL_FLEET + 1) as f64);
    send(&batches[1]);
    summariser.freshen().unwrap();
    assert_eq!((booked(), summariser.store.backlog(1).unwrap().batches), (first, 0));
    summariser.catch_up().unwrap();
    assert_eq!(booked(), 2.0 * first);
    assert!(summariser.store.stale().unwrap().is_empty());
}

#[test]
fn a_query_does_not_wait_for_a_long_pass() {
    let turn = Turn::default();
    let pass = turn.take();
    assert!(turn.take_within(Duration::from_millis(20)).is_none());
    drop(pass);
    assert!(turn.take_within(Duration::ZERO).is_some());
}

#[test]
fn a_record_with_too_many_gaps_loses_the_shortest() {
    let sighting = |from_ms| Sighting { from_ms, to_ms: from_ms + 1, ..Sighting::default() };
    let stutter = (0..MOST_SIGHTINGS as i64).map(|n| 2 * n);
    let mut all = Vec::from_iter(stutter.chain([HOUR]).map(sighting));
    bounds::thin(&mut all);
    assert_eq!(all, [Sighting { to_ms: 99_999, ..sighting(0) }, sighting(HOUR)]);
}
