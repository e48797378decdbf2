//! Fix the one rank that the others wait for.
//!
//! Waiting for a rank that is starved or is saving belongs to those rules, and is left out here.

use perstep_proto::v1::{Cause, Effort, Kind};

use super::Finding;
use super::lost::{Fix, Lost, share_of};
use super::workload::Workload;
use crate::analysis::job::Run;
use crate::analysis::ranks;
use crate::records::Rank;
use crate::words::percent;

/// Ranks of a healthy job take turns to be last, by a percent or two.
const WORTH_FIXING: f64 = 0.05;
/// Once the slowest rank is mended, the next slowest sets the pace.
const LEAST_RECOVERED: f64 = 0.5;

/// The part of others' waiting for a rank that goes with these causes of its own gaps.
fn delay_by(rank: &Rank, causes: &[Cause]) -> f64 {
    let seconds = |causes: &[Cause]| -> f64 {
        rank.causes.iter().filter(|row| causes.contains(&row.cause())).map(|row| row.seconds).sum()
    };
    let gaps =
        seconds(&[Cause::DataStall, Cause::Checkpoint, Cause::HostBound, Cause::Unexplained]);
    if gaps > 0.0 { rank.delaying_seconds * seconds(causes) / gaps } else { 0.0 }
}

/// The device-seconds in which ranks waited for another's checkpoint.
pub fn for_checkpoints(run: &Run<'_>) -> f64 {
    run.book.ranks().map(|(_, rank)| delay_by(rank, &[Cause::Checkpoint])).sum()
}

pub fn rule(workload: &Workload<'_>) -> Result<Finding, String> {
    let run = workload.judged;
    let slowest = run.job.straggler.as_ref().ok_or_else(String::new)?;
    let mut all = run.book.ranks();
    let (_, rank) = all
        .find(|(node, rank)| **node == slowest.node && rank.device_id == slowest.device)
        .ok_or_else(String::new)?;
    let share = share_of(run, delay_by(rank, &[Cause::HostBound, Cause::Unexplained]));
    // The hours do not say for whom ranks waited, so they are asked only once this one is to blame.
    let what = "its wait for the slowest rank";
    Lost::judge(run, what, share, WORTH_FIXING, None)?;
    let lost = Lost::judge(run, what, share, WORTH_FIXING, Some(|hour| hour.waiting_on_peer))?;
    let lost = Lost { most: share, ..lost };
    let name = ranks::name(slowest);
    let host = slowest.host_bound_seconds / slowest.device_seconds;
    let (cause, look) = match delay_by(rank, &[Cause::HostBound])
        > delay_by(rank, &[Cause::Unexplained])
    {
        true => (
            format!(" That rank spent {} of its time in host code.", percent(host)),
            "Profile that rank's host code for work that only it does, such as logging, and check \
             that it has as many cores as the others, on its device's NUMA node.",
        ),
        false => (
            String::new(),
            "Check that it gets as much data as the others, and its node for other load and network errors.",
        ),
    };
    let fix = Fix {
        kind: Kind::FixStraggler,
        title: format!("Fix the slow rank of {}", workload.name()),
        evidence: format!("The other devices waited for {name} for {}.{cause}", lost.words),
        action: format!(
            "Look at {name}. {look} If the next run lags on the same device, leave node {} out.",
            slowest.node
        ),
        risk: "Ranks that do different work by design, such as pipeline stages, can look the same.",
        effort: Effort::Hours,
        recovered: lost.recovered(LEAST_RECOVERED, 1.0, "the wait for the slowest rank"),
    };
    Ok(fix.of(workload))
}
