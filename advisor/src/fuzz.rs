//! The advisor's fuzz targets. `docs/fuzzing.md` says how to run them.

#[path = "../../tests/fuzz/driver.rs"]
mod driver;

pub use driver::pieces;
use driver::run;
use perstep_proto::v1::{Assessment, Batch, PushRequest};
use prost::Message;

use crate::api::Page;
use crate::period::DAY;
use crate::scenario::{self, Log, Machine, START, Work};
use crate::{access, backup, cli, history, import, ingest, metrics, store, timekeeper, web};

#[test]
fn recordings() {
    use import::fuzz::*;
    run("recordings", &[("file", file), ("columns", columns), ("analyze", analyze)], &[]);
}

#[test]
fn history() {
    use history::fuzz::*;
    run("history", &[("replies", replies), ("refusal", refusal), ("resuming", resuming)], &[]);
}

#[test]
fn requests() {
    run(
        "requests",
        &[
            ("value", cli::fuzz::value),
            ("address", web::fuzz::address),
            ("page", page),
            ("headers", headers),
            ("tokens", access::fuzz::tokens),
            ("request", access::fuzz::request),
        ],
        &[],
    );
}

#[test]
fn store() {
    use store::sled::fuzz::*;
    run(
        "store",
        &[("block", block), ("key", key), ("marker", marker), ("minute", minute)],
        &[("block", packed()), ("minute", packed_minute())],
    );
}

#[test]
fn backup() {
    use backup::fuzz::*;
    run("backup", &[("records", records), ("file", file)], &seeds());
}

#[test]
fn batches() {
    let work = Work { log: Some(Log::every(1)), ..Work::new("train", [0], 0, 5) };
    let sample = Machine::new("h100", 2, 5, [work]).batches().remove(0);
    run("batches", &[("batch", batch)], &[("batch", moved(sample, -START).encode_to_vec())]);
}

#[test]
fn pushes() {
    use ingest::fuzz::*;
    let sample = PushRequest { batch: Some(scenario::one_batch()), health: None };
    run(
        "pushes",
        &[("request", request), ("stream", stream), ("time", timekeeper::fuzz::claims)],
        &[("request", sample.encode_to_vec())],
    );
}

#[test]
fn wire() {
    use crate::wire::fuzz::*;
    run("wire", &[("ledger", ledger), ("request", request), ("folded", folded)], &seeds());
}

/// A page holds the items that follow one another, and its token leads to the next.
fn page(token: &[u8]) {
    let cut = |token: &str| {
        Page::parse(3, token, START).map(|page| page.cut((0..9).collect(), u8::to_string))
    };
    if let Ok((items, Some(next))) = cut(&String::from_utf8_lossy(token)) {
        assert_eq!(cut(&next).unwrap().0[0], items[0] + 3);
    }
}

fn headers(input: &[u8]) {
    let headers = metrics::headers(holding(input).path()).unwrap_or_default();
    assert!(headers.values().all(|value| value.is_sensitive()));
}

/// Whatever the check lets in can be analysed. Times count from `START`, so that small changes to
/// the input are small changes in time.
fn batch(input: &[u8]) {
    let Ok(batch) = Batch::decode(input) else { return };
    let batch = moved(batch, START);
    if let Ok(batch) = ingest::admitted(batch, START + DAY) {
        assert_sound(&scenario::ledgers([batch]).assess(&scenario::flat_price(3.6)));
    }
}

fn moved(mut batch: Batch, by_ms: i64) -> Batch {
    let times = ([&mut batch.from_ms, &mut batch.to_ms].into_iter())
        .chain(batch.frames.iter_mut().flat_map(|frame| &mut frame.end_ms))
        .chain(batch.holdings.iter_mut().flat_map(|held| [&mut held.from_ms, &mut held.to_ms]))
        .chain(batch.steps.iter_mut().map(|step| &mut step.end_ms))
        .chain(batch.events.iter_mut().map(|event| &mut event.time_ms));
    times.for_each(|ms| *ms = ms.wrapping_add(by_ms));
    batch
}

/// No number in it is infinite or NaN, and no time negative.
pub fn assert_sound(assessment: &Assessment) {
    let shown = format!("{assessment:?}");
    let mut bare = shown.split('"').step_by(2).filter(|_| !shown.contains("\\\""));
    let unsound = bare.find(|text| {
        text.split(|c: char| !c.is_alphanumeric()).any(|word| ["NaN", "inf"].contains(&word))
    });
    assert_eq!(unsound, None);
    for row in assessment.jobs.iter().flat_map(|job| &job.ledger) {
        assert!(row.device_seconds >= 0.0, "{row:?}");
    }
}

pub fn holding(bytes: &[u8]) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}
