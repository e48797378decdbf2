//! Take host code out of the way of a device that waits for it.

use perstep_proto::v1::{Cause, Effort, Kind};

use super::Finding;
use super::lost::{Fix, Lost, share_of};
use super::workload::Workload;
use crate::analysis::{loader, ranks};

/// Healthy jobs lose up to a fifth to launches and synchronisation.
const WORTH_FIXING: f64 = 0.2;
/// Some host work stays between kernels whatever is done. These are priors, and not measured.
const LEAST_RECOVERED: f64 = 0.2;
const LIKELY_RECOVERED: f64 = 0.5;

pub fn rule(workload: &Workload<'_>) -> Result<Finding, String> {
    let run = workload.judged;
    let tally = &run.book.account.tally;
    // Its host work may all be loading, which the input pipeline's rule asks about.
    if loader::loads_inline(tally) && tally.wait_logged_seconds == 0.0 {
        return Err(String::new());
    }
    // What a straggler does beyond the others is advised on as that.
    let beyond = run.job.straggler.as_ref().and_then(|slowest| {
        let others = ranks::ranks(run.book).into_iter().filter(|rank| rank != slowest);
        let others = others.map(|rank| rank.host_bound_seconds).reduce(f64::max)?;
        Some((slowest.host_bound_seconds - others).max(0.0))
    });
    let share = share_of(run, tally.seconds_of(Cause::HostBound) - beyond.unwrap_or(0.0));
    let lost =
        Lost::judge(run, "its host-bound time", share, WORTH_FIXING, Some(|hour| hour.host_bound))?;
    let fix = Fix {
        kind: Kind::FixHostBound,
        title: format!("Cut the host work in each step of {}", workload.name()),
        evidence: format!(
            "Its devices had nothing to run while the trainer was busy on a CPU for {}. A faster \
             device would not shorten that.",
            lost.words
        ),
        action: "Profile a few steps (torch.profiler, py-spy). Take .item(), .cpu() and logging out of \
                 the step, then launch fewer and larger kernels: a larger batch, a fused optimizer, \
                 torch.compile or CUDA graphs."
            .into(),
        risk: "A larger batch needs more memory and can change convergence. CUDA graphs need fixed shapes.",
        effort: Effort::Days,
        recovered: lost.recovered(LEAST_RECOVERED, LIKELY_RECOVERED, "the host-bound time"),
    };
    Ok(fix.of(workload))
}
