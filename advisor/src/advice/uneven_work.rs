//! Share the work out where one rank has more of it than the others.
//!
//! The others wait for it inside a collective, so all have the same duty and the ledger shows no
//! waiting. Only their arithmetic differs. That is taken with the clock, so a throttled device,
//! which does the same work more slowly, does not stand out here.

use perstep_proto::v1::{Basis, Cause, Effort, Kind, Metric};

use super::lost::{Fix, share_of};
use super::workload::Workload;
use super::{Finding, SETTLED_SECONDS};
use crate::analysis::{figure, ranks};
use crate::words::percent;

/// The rank that logs or holds the output layer does a few percent more in a healthy job.
const WORTH_SHARING: f64 = 0.1;
/// A rank with less than this part of the most arithmetic has another role, such as a reward model.
const SAME_ROLE: f64 = 1.0 / 3.0;
/// Under this tensor activity, arithmetic is not what a step's time goes on.
const COMPUTING: f64 = 0.05;
/// Ranks that wait for each other in kernels are busy for the same time, to within this share.
const IN_STEP: f64 = 0.9;

pub fn rule(workload: &Workload<'_>) -> Result<Finding, String> {
    find(workload).map(|fix| fix.of(workload)).ok_or_else(String::new)
}

fn find(workload: &Workload<'_>) -> Option<Fix> {
    let run = workload.judged;
    let (job, tally) = (&run.job, &run.book.account.tally);
    let ranks = ranks::ranks(run.book);
    let working = || ranks.iter().map(|rank| rank.working_seconds);
    let in_step = working().reduce(f64::min)? >= IN_STEP * working().reduce(f64::max)?;
    // A straggler with gaps has its own rule, and a shared device's readings may be another job's.
    let comparable = job.straggler.is_none() && !job.serves && tally.device_share() >= 0.99;
    let telling =
        job.steady_seconds >= SETTLED_SECONDS && tally.mean(Metric::TensorActive)? >= COMPUTING;
    if !(in_step && comparable && telling) {
        return None;
    }
    let mut loads = Vec::new();
    for (node, rank) in run.book.ranks() {
        let read = rank.arithmetic?;
        loads.push((read.sum / read.seconds, rank.rank?, rank.index, node));
    }
    loads.sort_by(|a, b| b.0.total_cmp(&a.0));
    let [(most, number, index, node), ref others @ ..] = loads[..] else { return None };
    let (next, least) = (others.first()?.0, others.last()?.0);
    let mean = loads.iter().map(|load| load.0).sum::<f64>() / loads.len() as f64;
    let alone = next <= (1.0 - WORTH_SHARING) * most && others.iter().all(|it| it.1 != number);
    let share = (1.0 - mean / most) * share_of(run, tally.seconds_of(Cause::Working));
    (alone && least >= SAME_ROLE * most && share >= WORTH_SHARING).then(|| Fix {
        kind: Kind::FixStraggler,
        title: format!("Even out the work of the ranks of {}", workload.name()),
        evidence: format!(
            "Rank {number} (device {index} of {node}) did {} more arithmetic than any other. All \
             were as busy, so the others probably waited for it in collectives.",
            percent(most / next - 1.0)
        ),
        action: "Give ranks equal work: batch by tokens and not by samples, shuffle before \
                 sharding, or move layers off the fullest pipeline stage."
            .into(),
        risk: "The others may have work that uses no tensor cores, and then nothing is gained.",
        effort: Effort::Days,
        recovered: figure::ranged(None, 0.0, share, Basis::Estimated, "at most an even split"),
    })
}
