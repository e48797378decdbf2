//! Whatever passes the door must go through the store, the summariser and the queries.

use std::sync::Arc;

use perstep_proto::v1::*;
use proptest::collection::vec;
use proptest::prelude::*;

use super::super::admit::Door;
use super::admit;
use crate::api::Queries;
use crate::period::{HOUR, MINUTE};
use crate::scenario::{Log, Machine, START, Work, flat_price, ledgers, starved_loader};
use crate::store::Store;
use crate::store::sled::SledStore;
use crate::summariser::Summariser;

const INTEGERS: [i64; 10] =
    [i64::MIN, -1, 0, 1, 10_000, 3_600_000, u32::MAX as i64, 1 << 47, i64::MAX - 1, i64::MAX];
const FLOATS: [f64; 10] =
    [f64::NAN, f64::INFINITY, -1.0, 0.0, 5e-324, 1e-9, 1e7, 1e8, 1e12, f64::MAX];
const SHIFTS: [i64; 10] = [-2 * HOUR, -HOUR, -MINUTE, -1000, -1, 1, 1000, MINUTE, HOUR, 2 * HOUR];

/// Puts an extreme value into one field.
fn spoil(batch: &mut Batch, field: usize, at: usize, value: usize) {
    fn pick<T>(all: &mut [T], at: usize) -> &mut T {
        &mut all[at % all.len()]
    }
    let (integer, float, shift) = (INTEGERS[value], Some(FLOATS[value]), SHIFTS[value]);
    let Batch { frames, holdings, steps, events, losses, roster, .. } = batch;
    let (frame, held, step) = (pick(frames, at), pick(holdings, at), pick(steps, at));
    let Roster { devices, holders, .. } = roster.as_mut().unwrap();
    let (device, holder) = (pick(devices, at), pick(holders, at));
    let (rows, now) = (frame.end_ms.len(), batch.from_ms);
    match field {
        0 => *pick(&mut pick(&mut frame.columns, at).values, at / 7) = integer,
        1 => *pick(&mut frame.end_ms, at) = integer,
        2 => *pick(&mut frame.end_ms, at) = now + shift,
        3 => *pick(&mut frame.interval_ms, at) = integer as u32,
        4 => frame.source = at as i32 % 12,
        5 => frame.columns.push(Column { metric: at as i32 % 60, values: vec![integer; rows] }),
        6 => frame.columns.extend(Metric::all().map(|metric| {
            let value = if at.is_multiple_of(2) { *metric.possible().end() } else { 0 };
            Column { metric: metric as i32, values: vec![value; rows] }
        })),
        7 => held.from_ms = integer,
        8 => held.to_ms = integer,
        9 => held.to_ms = now + shift,
        10 => (held.rank, held.device) = (Some(integer as u32), held.device.filter(|_| at > 99)),
        11 => step.number = integer as u64,
        12 => step.end_ms = now + shift,
        13 => step.covered = Some(integer as u32),
        14 => step.ordinal = Some(integer as u32),
        15 => (step.clock_seconds, step.more_to_come) = (float, true),
        16 => step.arrival_seconds = float,
        17 => steps.iter_mut().for_each(|step| step.step_seconds = float),
        18 => step.data_wait_seconds = float,
        19 => (step.device_tflops, step.device_tokens_per_second) = (float, float),
        20 => (step.tokens, step.samples, step.loss_not_finite) = (float, float, true),
        21 => holder.started_ms = Some(integer),
        22 => holder.expected_devices = Some(integer as u32),
        23 => (holder.launcher, holder.output) = (integer as i32, integer as i32),
        24 => (holder.key, holder.meeting) = ("\0".into(), "\0".into()),
        25 => (device.memory_bytes, device.index) = (Some(integer as u64), integer as u32),
        26 => (device.id, device.kind) = ("d0".into(), integer as i32),
        27 => {
            device.slice = Some(Slice { parent_id: "d0".into(), fraction: 1.0, profile: "".into() })
        }
        28 => {
            let (kind, code) = (at as i32 % 4, Some(integer as u64));
            events.push(Event { device: 0, time_ms: now + shift, kind, code });
        }
        29 => {
            let (time, size) = (Some(integer), integer as u64);
            let loss = Loss { id: at.to_string(), reason: at as i32 % 7, ..Loss::default() };
            losses.push(Loss { from_ms: time, to_ms: time, batches: size, samples: size, ..loss });
        }
        _ => (batch.uptime_ms, batch.boot_id) = (integer, at.to_string()),
    }
}

fn honest() -> Vec<Batch> {
    let mut work = Work { log: Some(Log::every(5)), ..Work::new("train", [0, 1], 0, 400) };
    work.readings.extend(starved_loader());
    Machine { every: 10, ..Machine::new("h100", 3, 400, [work]) }.batches()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(
        std::env::var("PROPTEST_CASES").map_or(24, |cases| cases.parse().unwrap())
    ))]

    #[test]
    fn no_admitted_batch_breaks_a_summary_or_a_query(
        faults in vec((0..8usize, 0..31usize, 0..200usize, 0..10usize), 1..40),
    ) {
        let (mut batches, door, now_ms) = (honest(), Door::default(), START + 3 * HOUR);
        for (batch, field, at, value) in faults {
            spoil(&mut batches[batch], field, at, value);
        }
        let admitted = batches.into_iter().filter_map(|batch| admit(&door, batch, now_ms).ok());
        let admitted: Vec<Batch> = admitted.collect();
        // The summariser outlives a panic, so the same analysis also runs bare.
        ledgers(admitted.clone()).assess(&flat_price(3.6));

        let folder = tempfile::tempdir().unwrap();
        let store: Arc<dyn Store> = Arc::new(SledStore::open(folder.path()).unwrap());
        store.append(&admitted).unwrap();
        Summariser::new(store.clone()).catch_up().unwrap();
        for time in [now_ms, now_ms + HOUR] {
            store.maintain(time, Default::default()).unwrap();
        }
        let queries = Queries { store, prices: flat_price(3.6), policy: Default::default(), now_ms };
        let nodes = queries.nodes(Default::default()).unwrap();
        prop_assert_eq!(nodes.nodes.is_empty(), admitted.is_empty());
        let mut answers = format!(
            "{nodes:?}{:?}{:?}{:?}",
            queries.recommendations(Default::default()).unwrap(),
            queries.report(Default::default()).unwrap(),
            queries.plan(Default::default()).unwrap(),
        );
        for Job { id, .. } in queries.jobs(Default::default()).unwrap().jobs {
            queries.profile(&id).unwrap();
            answers += &format!("{:?}", queries.job(GetJobRequest { id, period: None }).unwrap());
        }
        for bad in ["(NaN)", ": NaN", "(inf)", ": inf,", "-inf"] {
            let found = answers.find(bad).map(|at| &answers.as_bytes()[at.saturating_sub(150)..at + 9]);
            prop_assert_eq!(found.map(String::from_utf8_lossy), None);
        }
    }
}
