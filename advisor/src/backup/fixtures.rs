//! Stores and backups of earlier versions, in `tests/formats`, must give the answers kept beside them.
//!
//! The answers rest on what is stored, at a fixed time and an own price. They hold no wording, and
//! for what was not yet summarised no cause, so better rules and newer lists leave them alone.

use std::fmt::Write;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use perstep_config::{AdvisorConfig, Retention};
use perstep_proto::v1::{self, Batch};
use tempfile::tempdir;

use crate::api::Queries;
use crate::delivery::Weekly;
use crate::delivery::archive::Archive;
use crate::period::{DAY, HOUR, WEEK, timestamp};
use crate::scenario::*;
use crate::store::Store;
use crate::store::sled::SledStore;
use crate::summariser::Summariser;

pub fn formats() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/formats")
}

fn queries(store: &Arc<dyn Store>) -> Queries {
    let (prices, policy) = (flat_price(3.6), Default::default());
    Queries { store: store.clone(), prices, policy, now_ms: START + DAY }
}

/// A simulated node whose job logs its steps, and leaves one of its two devices idle.
pub fn node(name: &'static str, seconds: i64) -> Vec<Batch> {
    let duty = |device, age| Some(if device == 0 { 0.5 + (age % 37) as f64 / 100.0 } else { 0.0 });
    let work = Work { duty, log: Some(Log::every(10)), ..Work::new(name, 0..2, 100, seconds) };
    let mut batches = Machine { name, ..Machine::new("h100", 2, seconds, [work]) }.batches();
    let nodes = batches.iter_mut().flat_map(|batch| &mut batch.roster).flat_map(|it| &mut it.node);
    nodes.for_each(|node| node.simulated = true);
    batches
}

/// A store with something of every kind.
pub fn fill(folder: &Path) -> Arc<dyn Store> {
    let store: Arc<dyn Store> = Arc::new(SledStore::open(folder).unwrap());
    let summariser = Arc::new(Summariser::new(store.clone()));
    store.append(&node("sealed", 4000)).unwrap();
    summariser.catch_up().unwrap();
    for hour in [2, 3] {
        store.maintain(START + hour * HOUR, Retention::default()).unwrap();
    }
    store.append(&node("summarised", 3700)).unwrap();
    summariser.catch_up().unwrap();

    let asked = queries(&store);
    let advice = asked.recommendations(Default::default()).unwrap().recommendations;
    let (id, note) = (advice[0].id.clone(), "agreed".to_owned());
    asked.accept(v1::AcceptRecommendationRequest { id, note }).unwrap();
    let (id, note) = (advice[1].id.clone(), "a benchmark".to_owned());
    asked.dismiss(v1::DismissRecommendationRequest { id, note }).unwrap();
    let weekly = Weekly::new(store.clone(), summariser);
    let config = AdvisorConfig { data_dir: "simulated".into(), ..AdvisorConfig::default() };
    weekly.replay(&config, START, START + WEEK).unwrap();
    store.append(&node("waiting", 700)).unwrap();
    store
}

/// Summarises what waits, and says what the store holds before and after.
pub fn answers(store: &Arc<dyn Store>) -> String {
    let mut lines = String::new();
    let mut say = |line: String| writeln!(lines, "{line}").unwrap();
    let period = Some(v1::Period {
        start_time: Some(timestamp(START)),
        end_time: Some(timestamp(START + DAY)),
    });
    let jobs = || {
        let request = v1::ListJobsRequest { period, ..Default::default() };
        let mut jobs = queries(store).jobs(request).unwrap().jobs;
        jobs.sort_by(|a, b| a.id.cmp(&b.id));
        jobs
    };
    for job in jobs() {
        for row in &job.ledger {
            say(format!(
                "job {} cause {}: {:.2} device-seconds",
                job.id, row.cause, row.device_seconds
            ));
        }
    }
    let mut decided = |_: &str, body: Vec<u8>| {
        let advice: v1::Recommendation = prost::Message::decode(&body[..])?;
        let v1::Decision { state, note, .. } = advice.decision.unwrap();
        say(format!("decision {}: state {state}, {}", advice.id, note.unwrap()));
        Ok(())
    };
    store.documents(crate::api::DECISION, &mut decided).unwrap();
    for entry in Archive(&**store).entries().unwrap() {
        let total = Archive(&**store).body(&entry.id).unwrap().unwrap().total.unwrap();
        say(format!(
            "report {}: {:.2} device-seconds",
            entry.id,
            total.usage.unwrap().device_seconds
        ));
    }
    say(format!("{} batches wait", store.backlog(10_000).unwrap().batches));

    Summariser::new(store.clone()).catch_up().unwrap();
    for job in jobs() {
        let seconds: f64 = job.ledger.iter().map(|row| row.device_seconds).sum();
        say(format!("job {}: {seconds:.2} device-seconds, ${:.3}", job.id, value(&job.cost_usd)));
    }
    for node in store.nodes().unwrap() {
        let (id, minutes) = (node.id(), store.evidence(node.id(), hours(3)).unwrap());
        let spans = minutes.iter().flat_map(|it| &it.minute.spans);
        let busy: f64 = spans.filter_map(|span| span.mean(v1::Metric::Duty)).sum();
        say(format!("node {id}: {} minutes, whose duties sum to {busy:.3}", minutes.len()));
        let facts = store.facts(id, hours(3)).unwrap();
        let columns = facts.frames.iter().flat_map(|it| it.columns.iter().map(move |c| (it, c)));
        let mut samples: Vec<[i64; 5]> = Vec::new();
        for (frame, column) in columns {
            let rows = frame.end_ms.iter().zip(&frame.interval_ms).zip(&column.values);
            let (device, metric) = (frame.device.into(), column.metric.into());
            samples.extend(rows.map(|((end, ms), it)| [device, metric, *end, (*ms).into(), *it]));
        }
        samples.sort_unstable();
        let digest = perstep_proto::stable_id(samples.iter().flatten().map(|it| it.to_le_bytes()));
        say(format!("node {id}: {} steps, {} samples {digest}", facts.steps.len(), samples.len()));
    }
    lines
}

fn check(fixture: &Path) {
    let (scratch, shown) = (tempdir().unwrap(), fixture.display());
    let (unpacked, restored) = (scratch.path().join("store"), scratch.path().join("restored"));
    let archive = GzDecoder::new(File::open(fixture.join("store.tar.gz")).unwrap());
    tar::Archive::new(archive).unpack(scratch.path()).unwrap();
    let found = super::restore(File::open(fixture.join("backup")).unwrap(), &restored).unwrap();
    assert!(found.faults.is_empty(), "{shown}: {found:?}");
    for folder in [unpacked, restored] {
        let store: Arc<dyn Store> = Arc::new(SledStore::open_existing(&folder).unwrap());
        assert_eq!(super::verify_store(&*store).unwrap(), found, "{shown}");
        let expected = fs::read_to_string(fixture.join("answers.txt")).unwrap();
        assert_eq!(answers(&store), expected, "{shown}");
    }
}

#[test]
fn every_committed_store_and_backup_gives_its_answers() {
    let entries = fs::read_dir(formats().join("store")).unwrap();
    assert!(entries.map(|entry| check(&entry.unwrap().path())).count() > 0);
}

/// With `PERSTEP_NEW_FIXTURE=NAME` it is kept under that name, which must be new.
#[test]
fn this_version_writes_a_fixture_that_gives_its_answers() {
    let scratch = tempdir().unwrap();
    let kept = std::env::var_os("PERSTEP_NEW_FIXTURE").map(|it| formats().join("store").join(it));
    let fixture = kept.unwrap_or(scratch.path().join("fixture"));
    fs::create_dir(&fixture).unwrap();
    let folder = scratch.path().join("store");
    super::write(&*fill(&folder), File::create(fixture.join("backup")).unwrap()).unwrap();

    let file = File::create(fixture.join("store.tar.gz")).unwrap();
    let mut archive = tar::Builder::new(GzEncoder::new(file, Default::default()));
    archive.mode(tar::HeaderMode::Deterministic);
    archive.append_dir_all("store", &folder).unwrap();
    archive.into_inner().unwrap().finish().unwrap();
    let store: Arc<dyn Store> = Arc::new(SledStore::open(&folder).unwrap());
    fs::write(fixture.join("answers.txt"), answers(&store)).unwrap();
    check(&fixture);
}
