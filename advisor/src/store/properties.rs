//! The stored summaries depend on the facts alone, and not on how or when those were handled.

use std::collections::BTreeMap;
use std::sync::Arc;

use perstep_config::Retention;
use perstep_proto::v1::Batch;
use proptest::collection::vec;
use proptest::prelude::*;
use tempfile::{TempDir, tempdir};

use super::Store;
use super::sled::SledStore;
use crate::backup;
use crate::period::HOUR;
use crate::records::NodeHour;
use crate::scenario::*;
use crate::summariser::Summariser;

const NODES: [&str; 2] = ["a", "b"];
const SECONDS: i64 = 4000;

#[derive(Clone, Copy, Debug)]
enum Then {
    Wait,
    Summarise,
    Seal,
    Reopen,
    Restore,
}

fn open(folder: TempDir) -> (Arc<dyn Store>, TempDir) {
    (Arc::new(SledStore::open(folder.path()).unwrap()), folder)
}

/// Each span by its devices' and holders' names, since positions follow the order of arrival.
fn evidence(store: &dyn Store) -> Vec<String> {
    let mut lines = Vec::new();
    for it in NODES.into_iter().flat_map(|node| store.evidence(node, hours(3)).unwrap()) {
        for span in &it.minute.spans {
            let holders = span.holders.iter().map(|at| &it.roster.holders[*at as usize].key);
            let holders = std::collections::BTreeSet::from_iter(holders);
            let whose = (&it.roster.node, it.time_of(span), &it.device_of(span).id, holders);
            let read = (&span.quantities, &span.covered_ms, &span.means, &span.duty_by_second);
            lines.push(format!("{whose:?} {read:?} {}", it.minute.steps.len()));
        }
    }
    lines.sort();
    lines
}

/// Device-seconds by hour, node, job and cause.
fn books(store: &dyn Store) -> BTreeMap<(i64, String, String, i32), f64> {
    let mut books = BTreeMap::new();
    let mut add = |NodeHour { start_ms, node, entries, .. }| {
        for entry in entries {
            for row in entry.tally.iter().flat_map(|tally| &tally.causes) {
                let key = (start_ms, node.clone().unwrap().id, entry.job_id.clone(), row.cause);
                *books.entry(key).or_default() += row.seconds;
            }
        }
    };
    store.ledgers(hours(3), None, &mut add).unwrap();
    books
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 8, ..ProptestConfig::with_cases(8) })]

    #[test]
    fn any_order_repeats_and_upkeep_give_the_same_evidence_and_ledgers(
        jobs in [vec(any_work(), 0..4), vec(any_work(), 0..4)],
        steps in vec(prop::sample::select(&[Then::Wait, Then::Summarise, Then::Seal, Then::Reopen, Then::Restore][..]), 1..7),
        seed: u64,
    ) {
        let node = |(name, jobs)| Machine { name, ..Machine::new("h100", 3, SECONDS, jobs) }.batches();
        let mut batches: Vec<Batch> = NODES.into_iter().zip(jobs).flat_map(node).collect();
        let (orderly, _folder) = open(tempdir().unwrap());
        orderly.append(&batches).unwrap();
        Summariser::new(orderly.clone()).catch_up().unwrap();

        let mut random = fastrand::Rng::with_seed(seed);
        random.shuffle(&mut batches);
        batches.extend_from_within(..30);
        random.shuffle(&mut batches);
        let (mut store, mut folder) = open(tempdir().unwrap());
        for (round, then) in (4..).zip(steps) {
            store.append(&batches.split_off(random.usize(batches.len() / 3..=batches.len()))).unwrap();
            if matches!(then, Then::Summarise | Then::Seal) {
                Summariser::new(store.clone()).catch_up().unwrap();
            }
            match then {
                Then::Wait | Then::Summarise => {}
                Then::Seal => for hour in [2 * round, 2 * round + 1] {
                    store.maintain(START + hour * HOUR, Retention::default()).unwrap();
                },
                Then::Reopen => {
                    drop(store);
                    (store, folder) = open(folder);
                }
                Then::Restore => {
                    let (mut file, next) = (Vec::new(), tempdir().unwrap());
                    backup::write(&*store, &mut file).unwrap();
                    prop_assert_eq!(backup::restore(&file[..], next.path()).unwrap().faults, [""; 0]);
                    (store, folder) = open(next);
                }
            }
        }
        store.append(&batches).unwrap();
        Summariser::new(store.clone()).catch_up().unwrap();

        prop_assert!(evidence(&*store) == evidence(&*orderly), "the evidence differs");
        let (actual, expected) = (books(&*store), books(&*orderly));
        for key in actual.keys().chain(expected.keys()) {
            let [a, b] = [&actual, &expected].map(|books| books.get(key).copied().unwrap_or(0.0));
            prop_assert!((a - b).abs() < 1e-3, "{key:?}: {a} is not {b}");
        }
        assert_near(actual.values().sum(), (6 * SECONDS) as f64);
        prop_assert_eq!(backup::verify_store(&*store).unwrap().faults, [""; 0]);
    }
}
