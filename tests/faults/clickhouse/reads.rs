//! Looks up what was acknowledged up to some moment, while more goes on arriving.

use std::collections::BTreeSet;
use std::sync::Mutex;

use perstep_proto::v1::Metric;

use super::servers::Database;
use crate::audit;
use crate::host::{PATIENCE, within};
use crate::sender::{BATCH_MS, DEVICES};
use crate::site::Shared;
use crate::truth::{Truth, samples};

/// Waits until the advisor's ledgers have all of the simulated nodes' time.
#[track_caller]
pub fn await_summaries(address: &str, truth: &Truth) {
    let has = |ledger: &audit::Ledger, node: &String| {
        let batches = truth.stored().filter(|batch| batch.run_id == *node).count() as i64;
        let rows = ledger.iter().filter(|((name, _), _)| name == node);
        rows.map(|(_, seconds)| seconds).sum::<f64>() + 1e-3
            >= (batches * BATCH_MS / 1000 * i64::from(DEVICES)) as f64
    };
    let runs = truth.stored().map(|batch| &batch.run_id);
    let nodes = BTreeSet::from_iter(runs.filter(|run| run.starts_with("simulated")));
    let has_all = || audit::ledger(address).is_ok_and(|it| nodes.iter().all(|node| has(&it, node)));
    assert!(within(PATIENCE, has_all), "acknowledged batches are not summarised");
}

/// The advisor gives each sample of duty once. It looks only at times that it has summarised.
#[track_caller]
pub fn assert_served(address: &str, truth: &Truth, when: &str) {
    // Each metric would take more queries, and each of those summarises what has come meanwhile.
    let mut truth = truth.clone();
    for frame in truth.batches.values_mut().flat_map(|(batch, _)| &mut batch.frames) {
        frame.columns.retain(|column| column.metric() == Metric::Duty);
    }
    let shared = Mutex::new(Shared { truth: truth.clone(), ..Shared::default() });
    let findings = audit::audit(address, &shared);
    assert_eq!(findings.lost, BTreeSet::new(), "samples are missing {when}");
    let mut known = truth.stored().flat_map(samples).map(|(sample, _)| sample);
    assert_eq!(known.find(|it| findings.doubled.contains(it)), None, "it comes twice {when}");
}

/// One server's `samples` has a row for each.
#[track_caller]
pub fn assert_in_table(database: &Database, server: usize, truth: &Truth, when: &str) {
    let sql = "SELECT device_id, end_ms FROM samples WHERE duty IS NOT NULL";
    let rows = BTreeSet::from_iter(database.rows(server, sql));
    let of_duty = truth.stored().flat_map(samples).filter(|((_, it, _), _)| *it == Metric::Duty);
    let due = BTreeSet::from_iter(of_duty.map(|((id, _, end), _)| vec![id, end.to_string()]));
    assert!(!due.is_empty());
    assert_eq!(due.difference(&rows).next(), None, "a row is missing {when}");
}
