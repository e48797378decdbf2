//! Keeps savings from overlapping, and their sum within what was spent.
//!
//! Most rules each take one cause of the ledger, and so cannot overlap. The rest are ordered: a NaN
//! loss takes its whole stretch of steady state, the causes take their part of what is left, and
//! what makes every step cheaper applies to the remainder. Faults of a node come after its jobs'.

use perstep_proto::v1::Kind;

use super::Finding;
use crate::analysis::account::Account;
use crate::analysis::books::{Books, NodeBook};
use crate::analysis::figure;
use crate::period::Period;

/// Where a NaN loss leaves less of steady state than this, faster steps are beside the point.
const NOTHING_LEFT: f64 = 0.01;

pub fn likely(finding: &Finding) -> f64 {
    finding.saved_seconds.value.unwrap_or(finding.saved_seconds.low).max(0.0)
}

/// The device-seconds that these findings likely save.
pub fn claimed(findings: &[Finding]) -> f64 {
    findings.iter().map(likely).sum()
}

/// Settles the findings of one workload, which spent `spend` over all its runs.
pub fn settle_workload(findings: &mut Vec<Finding>, spend: &Account) {
    keep_best_change(findings);
    // Idle and hung time lie outside steady state.
    let steady =
        |finding: &&mut Finding| !matches!(finding.kind, Kind::ReleaseIdle | Kind::EndHungJob);
    let turn = |finding: &Finding| match finding.kind {
        Kind::StopNanLoss => 0,
        _ if finding.change.is_some() => 3,
        _ if finding.compounds => 2,
        _ => 1,
    };
    let mut ordered: Vec<&mut Finding> = findings.iter_mut().filter(steady).collect();
    ordered.sort_by_key(|finding| turn(finding));
    let (mut left, mut after_nan) = (1.0_f64, 1.0);
    for finding in ordered {
        let applies_to = if finding.compounds { left } else { after_nan };
        finding.saved_seconds = figure::scaled(&finding.saved_seconds, applies_to);
        let steady_seconds = finding.account.tally.steady_seconds;
        if steady_seconds > 0.0 {
            left = (left - likely(finding) / steady_seconds).max(0.0);
        }
        if finding.kind == Kind::StopNanLoss {
            after_nan = left;
        }
    }
    if after_nan < NOTHING_LEFT {
        findings.retain(|it| {
            matches!(it.kind, Kind::StopNanLoss | Kind::ReleaseIdle | Kind::EndHungJob)
        });
    }
    keep_within(&mut findings.iter_mut().collect::<Vec<_>>(), spend);
}

/// Cuts savings until even their high ends add up to no more than `spend`: in device
/// time, in money and in cash, which differ where prices do.
pub fn keep_within(findings: &mut [&mut Finding], spend: &Account) {
    fn usd(account: &Account) -> f64 {
        account.priced_usd().unwrap_or(0.0)
    }
    let measures: [fn(&Account) -> f64; 3] = [
        |account| account.tally.seconds(),
        usd,
        |account| usd(account) * (1.0 - account.prepaid_share()),
    ];
    for measure in measures {
        let rate = |finding: &Finding| {
            measure(&finding.account) / finding.account.tally.seconds().max(f64::MIN_POSITIVE)
        };
        let rates: Vec<f64> = findings.iter().map(|finding| rate(finding)).collect();
        let total = |part: fn(&Finding) -> f64| -> f64 {
            findings.iter().zip(&rates).map(|(finding, rate)| part(finding) * rate).sum()
        };
        let (values, highs) = (total(likely), total(|it| it.saved_seconds.high.max(likely(it))));
        let budget = measure(spend);
        if highs <= budget {
            continue;
        }
        // What is only possible gives way before what is likely.
        let kept = if values > budget { budget / values } else { 1.0 };
        let room = if values < budget { (budget - values) / (highs - values) } else { 0.0 };
        for (finding, _) in findings.iter_mut().zip(&rates).filter(|(_, rate)| **rate > 0.0) {
            let (value, high) = (likely(finding), finding.saved_seconds.high);
            finding.saved_seconds = figure::scaled(&finding.saved_seconds, kept);
            finding.saved_seconds.high = (value * kept + (high - value) * room).min(high);
        }
    }
}

/// Devices that are priced as idle all week cannot also run the work that their workload's other
/// advice makes cheaper.
pub fn leave_room(findings: &mut [Finding], books: &Books<'_>) {
    let observed = books.observed.map_or(0.0, Period::seconds).max(1.0);
    let others: f64 = findings.iter().filter(|it| it.idle_devices == 0.0).map(likely).sum();
    for finding in findings {
        finding.idle_devices = (finding.idle_devices - others / observed).max(0.0);
    }
}

/// Cuts what idle devices claim beyond the time seen to what the other findings leave of the fleet,
/// had the nodes that it has now been there all along.
pub fn keep_idle_within(findings: &mut [&mut Finding], books: &Books<'_>) {
    let observed = books.observed.map_or(0.0, Period::seconds).max(1.0);
    let paid = |node: &NodeBook| {
        let present = node.record.life().is_some_and(|life| life.to >= books.current_from());
        let devices = if present { node.record.physical_devices().count() } else { 0 };
        node.account.tally.seconds().max(devices as f64 * observed)
    };
    let highs: f64 = findings.iter().map(|it| it.saved_seconds.high.max(likely(it))).sum();
    let room = (books.nodes.values().map(paid).sum::<f64>() - highs).max(0.0);
    let beyond = |it: &Finding| (it.idle_devices * observed - likely(it)).max(0.0);
    let wanted: f64 = findings.iter().map(|it| beyond(it)).sum();
    if wanted > room {
        for finding in findings {
            finding.idle_devices -= beyond(finding) * (1.0 - room / wanted) / observed;
        }
    }
}

fn keep_best_change(findings: &mut Vec<Finding>) {
    // A stall that has only just begun is not in the whole run's figures, which moves go by.
    if findings
        .iter()
        .any(|it| it.kind == Kind::FixInputPipeline && it.saved_seconds.value.is_some())
    {
        let faster = |it: &Finding| {
            it.consequences
                .wall_time
                .as_ref()
                .and_then(|time| time.value)
                .is_some_and(|time| time < 1.0)
        };
        findings.retain(|it| it.change.is_none() || !faster(it));
    }
    let moves = findings.iter().filter(|finding| finding.change.is_some());
    let best = moves.max_by(|a, b| likely(a).total_cmp(&likely(b))).map(|finding| finding.kind);
    findings.retain(|finding| finding.change.is_none() || Some(finding.kind) == best);
}
