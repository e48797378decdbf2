use std::fs;
use std::time::Duration;

use perstep_proto::v1::{Batch, Holding};
use tempfile::TempDir;

use super::*;
use crate::period::{DAY, HOUR, Period};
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

fn booked(summariser: &Summariser) -> f64 {
    let entries = ledgers(summariser).into_iter().flat_map(|ledger| ledger.entries);
    entries.filter_map(|entry| Some(entry.tally?.seconds())).sum()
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

/// Over a thousand batches, of which the last lie in hour 25 and on another day than the first.
fn long_backlog() -> Vec<Batch> {
    Machine { every: 50, ..Machine::new("h100", 1, 25 * 3600 + 1800, []) }.batches()
}

#[test]
fn upkeep_takes_live_data_before_the_backlog_with_no_query() {
    let (summariser, folder) = open();
    summariser.store.append(&long_backlog()).unwrap();
    // The first day's evidence cannot be written, so the work stops where the backlog begins.
    fs::write(folder.path().join(format!("evidence/{:010}", START / DAY)), "").unwrap();
    summariser.work_through(1000).unwrap_err();
    assert_eq!(known_hours(&summariser), [25]);
}

#[test]
fn a_query_leaves_a_large_backlog_that_follows_a_gap_in_the_numbers() {
    let ((summariser, folder), batches) = (open(), long_backlog());
    summariser.store.append(&batches[..1]).unwrap();
    drop(summariser);
    // An empty head uses up numbers, as failed writes do.
    fs::create_dir(folder.path().join("head/0000005000")).unwrap();
    let summariser = Summariser::new(Arc::new(SledStore::open(folder.path()).unwrap()));
    summariser.store.append(&batches[1..]).unwrap();
    summariser.freshen().unwrap();
    assert_eq!(summariser.store.backlog(ALL_BATCHES).unwrap().batches, batches.len());
}

#[test]
fn a_crowded_minute_is_counted_and_silent_and_the_rest_of_its_hour_is_summarised() {
    let (summariser, _folder) = open();
    let mut batches = Machine::new("h100", 1, 300, [Work::new("job", [0], 0, 300)]).batches();
    let held = Holding { from_ms: at(130), to_ms: at(135), ..batches[0].holdings[0] };
    batches[0].holdings.extend((0..5000).map(|rank| Holding { rank: Some(rank), ..held }));
    summariser.store.append(&batches).unwrap();
    summariser.catch_up().unwrap();
    let minutes = summariser.store.evidence("node", scenario::hours(1)).unwrap();
    let starts = Vec::from_iter(minutes.iter().map(|it| it.minute.start_ms));
    assert_eq!(starts, [0, 60, 180, 240].map(at));
    let silences = summariser.store.node("node").unwrap().unwrap().silences(at(300));
    let silences = Vec::from_iter(silences.iter().map(|it| it.time));
    assert_eq!(silences, [Period::new(at(120), at(180))]);
    assert_eq!(summariser.intake.passed_over_of("node"), Some(1));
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
fn a_node_whose_evidence_cannot_be_judged_costs_its_peers_nothing() {
    let (summariser, _folder) = open();
    let of =
        |name| Machine { name, ..Machine::new("h100", 1, 100, [Work::new("job", [0], 0, 100)]) };
    summariser.store.append(&["broken", "sound"].map(|name| of(name).batches()).concat()).unwrap();
    summariser.summarise(summariser.store.backlog(9).unwrap()).unwrap();
    let mut minutes = summariser.store.evidence("broken", scenario::hours(1)).unwrap();
    minutes[0].minute.spans[0].holders = vec![99];
    summariser.store.put_evidence("broken", minutes).unwrap();
    summariser.rebuild().unwrap();
    assert_eq!(summariser.store.jobs("").unwrap()[0].nodes.len(), 2);
    assert_eq!((ledgers(&summariser).len(), booked(&summariser)), (1, 100.0));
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
    send(&batches[0]);
    let first = booked(&summariser);
    assert_eq!(first, 50.0 * (rest::SMALL_FLEET + 1) as f64);
    send(&batches[1]);
    summariser.freshen().unwrap();
    assert_eq!((booked(&summariser), summariser.store.backlog(1).unwrap().batches), (first, 0));
    summariser.catch_up().unwrap();
    assert_eq!(booked(&summariser), 2.0 * first);
    assert!(summariser.store.stale().unwrap().is_empty());
}

#[test]
fn each_query_of_a_large_import_summarises_all_that_it_has_sent() {
    let (summariser, _folder) = open();
    let batches = Machine::new("h100", 1, 100, []).batches();
    for (batch, seconds) in batches.iter().zip([50.0, 100.0]) {
        let of_node = |number: usize| {
            let mut batch = batch.clone();
            let roster = batch.roster.as_mut().unwrap();
            roster.devices[0].id = format!("GPU-{number}");
            let node = roster.node.as_mut().unwrap();
            (node.id, node.imported) = (number.to_string(), true);
            batch
        };
        summariser.store.append(&Vec::from_iter((0..=rest::SMALL_FLEET).map(of_node))).unwrap();
        summariser.freshen().unwrap();
        assert_eq!(booked(&summariser), seconds * (rest::SMALL_FLEET + 1) as f64);
    }
}

#[test]
fn a_loss_of_ledgers_stops_queries_but_not_the_rebuilding() {
    let (summariser, folder) = open();
    let lost = folder.path().join("lost");
    fs::create_dir(&lost).and_then(|()| fs::write(lost.join("ledgers-0000000001.1"), "")).unwrap();
    summariser.store.append(&[batch_of("node")]).unwrap();
    summariser.catch_up().unwrap();
    assert!(summariser.store.stale().unwrap().is_empty());
    summariser.store.ledgers(scenario::hours(1), None, &mut drop).unwrap_err();
    fs::remove_dir_all(lost).unwrap();
    assert_eq!(known_hours(&summariser), [0]);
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

impl Summariser {
    /// Does what follows a commit to a shared store, for an advisor that has just written these records.
    pub fn settle_as_writer_of(&self, jobs: Vec<crate::records::JobRecord>) {
        let written: crate::analysis::jobs::Parts =
            jobs.into_iter().map(|job| (job.id.clone(), job)).collect();
        self.settle(0, &written, &Default::default(), written.clone().into()).unwrap();
        self.rebuild().unwrap();
    }
}
