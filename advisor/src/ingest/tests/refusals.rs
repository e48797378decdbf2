use std::sync::Arc;

use perstep_proto::limits::*;
use perstep_proto::v1::*;

use super::super::admit::{Door, Throttle};
use super::super::quota::MOST_JOBS_AN_HOUR;
use super::{admit, check};
use crate::analysis::track;
use crate::metrics::Intake;
use crate::period::HOUR;
use crate::scenario::{START, one_batch};

fn roster(batch: &mut Batch) -> &mut Roster {
    batch.roster.as_mut().unwrap()
}

fn node(batch: &mut Batch) -> &mut NodeInfo {
    roster(batch).node.as_mut().unwrap()
}

#[test]
fn each_malformed_or_overfull_batch_is_refused_with_its_cause() {
    assert_eq!(check(&one_batch(), START), Ok(()));
    type Spoil = fn(&mut Batch);
    let faults: [(Spoil, &str); _] = [
        (|b| b.roster = None, "no roster"),
        (|b| node(b).id = "a\0b".into(), "node id"),
        (|b| b.frames[0].device = 99, "device 99"),
        (|b| b.frames[0].columns[0].values.clear(), "differ in length"),
        (|b| b.holdings[0].holder = 7, "holder 7"),
        (|b| b.to_ms = i64::MAX, "clock"),
        (|b| b.to_ms = b.from_ms, "at most an hour"),
        (|b| roster(b).devices[0].slice = Some(Slice::default()), "fraction"),
        (|b| node(b).labels = [("a".into(), "b".repeat(257))].into(), "limit of 256 bytes"),
        (|b| node(b).labels.extend((0..65).map(|n| (n.to_string(), "".into()))), "65 labels"),
        (|b| roster(b).devices.resize_with(1025, Default::default), "1025 devices"),
        (|b| roster(b).holders.resize_with(1025, Default::default), "1025 jobs"),
        (|b| b.frames.resize_with(65_537, Default::default), "65537 frames"),
        (|b| b.frames[0].columns.resize_with(500_001, Default::default), "500001 columns"),
        (
            |b| {
                b.frames =
                    vec![Frame { columns: vec![Column::default(); 500], ..Frame::default() }; 1001]
            },
            "500500 columns",
        ),
        (|b| b.holdings.resize_with(16_385, Default::default), "16385 holdings"),
        (|b| b.steps.resize_with(50_001, Default::default), "50001 steps"),
        (|b| b.events.resize_with(20_001, Default::default), "20001 events"),
        (|b| b.losses.resize_with(257, Default::default), "257 losses"),
        (|b| b.problems.resize_with(1025, Default::default), "1025 problems"),
    ];
    for (spoil, cause) in faults {
        let mut batch = one_batch();
        spoil(&mut batch);
        let refusal = check(&batch, START).unwrap_err();
        assert!(refusal.contains(cause), "{refusal} does not say {cause}");
    }
}

#[test]
fn an_impossible_reading_is_counted_and_unknown_and_the_rest_is_kept() {
    let mut batch = one_batch();
    let frame = &mut batch.frames[0];
    frame.columns[0].values[1..3].copy_from_slice(&[-1, 10_001]);
    frame.end_ms[4] = frame.end_ms[3];
    frame.columns.push(Column { metric: 999, values: vec![1; 5] });
    let (step_seconds, tokens) = (Some(f64::NAN), Some(8.0));
    batch.steps.push(Step { end_ms: START, step_seconds, tokens, ..Step::default() });
    batch.holdings[0].from_ms = START - 5 * HOUR;

    let intake = Arc::new(Intake::default());
    let kept = admit(&Door::new(intake.clone()), batch, START).unwrap();
    // A row of four columns, two duties, the rest of the unknown metric, a figure and a holding.
    assert_eq!(intake.rejected_of("node"), Some(4 + 2 + 4 + 1 + 1));
    let tracks = track::tracks(&kept.frames, 0);
    let read = |metric| {
        let samples = track::preferred(&tracks, metric).unwrap().1.0.iter();
        Vec::from_iter(samples.map(|sample| (sample.time.to - START, sample.value)))
    };
    assert_eq!(read(Metric::Duty), [(1000, 9000), (4000, 9000)]);
    assert_eq!(read(Metric::MemoryUsed).len(), 4);
    assert_eq!((kept.steps[0].step_seconds, kept.steps[0].tokens), (None, tokens));
    assert_eq!(kept.holdings[0].from_ms, START - HOUR);
}

#[test]
fn a_huge_name_is_clipped_and_costs_no_reading() {
    let mut batch = one_batch();
    roster(&mut batch).holders[0].workload = "w".repeat(100_000);
    let mut kept = admit(&Door::default(), batch, START).unwrap();
    assert_eq!(roster(&mut kept).holders[0].workload.len(), MAX_NAME_BYTES);
    assert_eq!(kept.frames, one_batch().frames);
}

#[test]
fn a_node_that_mints_jobs_is_refused_for_that_hour_and_no_other_node_is() {
    let door = Door::default();
    let send = |id: &str, first: usize, later_ms: i64| {
        let mut batch = Batch { frames: Vec::new(), holdings: Vec::new(), ..one_batch() };
        (batch.from_ms, batch.to_ms) = (START + later_ms, START + later_ms + 1);
        let job = |n: usize| Holder { key: n.to_string(), ..Holder::default() };
        roster(&mut batch).holders = (first..first + 1000).map(job).collect();
        node(&mut batch).id = id.into();
        admit(&door, batch, START).err()
    };
    (0..MOST_JOBS_AN_HOUR).step_by(1000).for_each(|first| assert_eq!(send("a", first, 0), None));
    assert!(send("a", MOST_JOBS_AN_HOUR, 0).unwrap().contains("10000 jobs in one hour"));
    assert_eq!(send("a", 0, 0), None, "a repeat names no new job");
    assert_eq!(send("a", MOST_JOBS_AN_HOUR, HOUR), None);
    assert_eq!(send("b", MOST_JOBS_AN_HOUR, 0), None);
}

#[test]
fn a_flood_of_refusals_gets_one_line() {
    let throttle = Throttle::default();
    assert_eq!((0..100).filter(|_| throttle.is_due()).count(), 1);
}
