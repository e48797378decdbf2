//! A simulated fleet with every kind of job, and a way to send it through two advisors.

use std::collections::BTreeMap;
use std::thread;

use perstep_load::node::{BATCH_MS, Node};
use perstep_proto::v1::Batch;

use super::{is_long, now_ms};
use crate::demo;
use crate::period::{HOUR, MINUTE, Period, floor};
use crate::rig::Advisor;
use crate::sender::{self, RUNTIME};
use crate::simulation::{self, Machine, Run};

/// The demo's price, and retention that keeps its two weeks.
pub const SETTINGS: &str = "[retention]\nraw_days = 20\nevidence_days = 20\n\
    [[price]]\nlabels.pool = 'committed'\nusd_per_device_hour = 3.9\nterms = 'committed'\n";
/// Long enough for the demo's notebook to be left, and for its loss to diverge.
const HOURS: i64 = 7;
/// Two of them share a job.
const DENSE_NODES: u32 = 3;

/// The last run of one of the demo's machines, moved into the first hours.
fn hurried(machine: Machine) -> Machine {
    let time = Period::new(10 * MINUTE, HOURS * HOUR - 20 * MINUTE);
    let runs = machine.runs.last().map(|run| Run { program: run.program.clone(), time });
    let outage = machine.outage.map(|_| Period::new(2 * HOUR, 3 * HOUR));
    Machine {
        runs: Vec::from_iter(runs),
        boots: vec![Period::new(0, HOURS * HOUR)],
        outage,
        ..machine
    }
}

/// The whole hours that it covers, and its batches. The demo's nodes send an hour at a time. A few
/// more send as agents do, every 5 s, for some minutes around the turn of an hour.
pub fn batches() -> (Period, Vec<Batch>) {
    let (length, machines) = match is_long() {
        true => (demo::END, demo::machines()),
        false => (HOURS * HOUR, demo::machines().into_iter().map(hurried).collect()),
    };
    // Nothing is so recent that an answer depends on the second at which it is asked.
    let end = floor(now_ms(), HOUR) - 3 * HOUR;
    let time = Period::new(end - length, end);
    let numbered = |(batch, sequence)| Batch { run_id: "demo".into(), sequence, ..batch };
    let mut all = Vec::from_iter(simulation::batches(machines, time, 0).zip(0..).map(numbered));
    let nodes = Vec::from_iter((0..DENSE_NODES).map(|index| Node::new(1, index, DENSE_NODES)));
    for number in (end - HOUR - 2 * MINUTE) / BATCH_MS..(end - HOUR + 2 * MINUTE) / BATCH_MS {
        all.extend(nodes.iter().map(|node| node.batch(number)));
    }
    (time, all)
}

pub fn node_id(batch: &Batch) -> &str {
    &batch.roster.as_ref().unwrap().node.as_ref().unwrap().id
}

pub fn send(advisor: &Advisor, batches: &[Batch]) {
    RUNTIME.block_on(sender::push(&advisor.address, batches, |_| ())).unwrap();
}

/// Each node's batches go to the advisors in turn, and every fifth goes to both.
pub fn send_through_both(
    advisors: &[Advisor; 2],
    batches: &[Batch],
    seen: &mut BTreeMap<String, usize>,
) {
    let mut shares = [Vec::new(), Vec::new()];
    for batch in batches {
        // So the nodes of a job are not in step either.
        let first = seen.len();
        let turn = seen.entry(node_id(batch).into()).or_insert(first);
        *turn += 1;
        shares[*turn % 2].push(batch.clone());
        shares[1 - *turn % 2].extend(turn.is_multiple_of(5).then(|| batch.clone()));
    }
    thread::scope(|scope| {
        for (advisor, share) in advisors.iter().zip(&shares) {
            scope.spawn(|| send(advisor, share));
        }
    });
}
