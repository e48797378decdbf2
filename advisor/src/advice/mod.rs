//! From figures to recommendations. Like analysis, this is pure.
//!
//! A rule looks at one workload or node. `overlap` then settles what the findings may claim
//! together, and `weekly` prices them.

mod checkpoint;
mod finding;
pub mod fit;
mod fp8;
mod hang;
pub mod health;
mod host_bound;
mod idle;
mod input_pipeline;
mod lost;
mod mixed_precision;
pub mod moves;
mod nan_loss;
mod overlap;
mod pipes;
pub mod predict;
mod stack;
mod straggler;
mod unallocated;
mod uneven_work;
mod unused_devices;
mod weekly;
pub mod workload;

use std::collections::HashMap;

use perstep_config::Policy;
use perstep_proto::v1::{Abstention, Recommendation};

use crate::analysis::account::Account;
use crate::analysis::books::Books;
use crate::analysis::job::Run;
use crate::parallel;
use finding::{Change, Consequences, Finding};
use weekly::Subject;
pub use weekly::{by_saving, scaled_up};
use workload::Workload;

/// Advice is provisional until there is this much steady state behind it.
pub const SETTLED_SECONDS: f64 = 30.0 * 60.0;

/// However busy they were before, devices with no work for this long are not between two jobs.
const ABANDONED_SECONDS: f64 = 24.0 * 3600.0;

/// A rule finds something to change, or says why not where that is worth saying.
type Rule = fn(&Workload<'_>) -> Result<Finding, String>;
const RULES: &[Rule] = &[
    health::xid::by_program,
    hang::rule,
    idle::rule,
    nan_loss::rule,
    input_pipeline::rule,
    checkpoint::rule,
    straggler::rule,
    uneven_work::rule,
    host_bound::rule,
    mixed_precision::rule,
    fp8::rule,
    moves::rule,
    health::drivers::rule,
];

/// All the advice for a period.
#[derive(Default)]
pub struct Advice {
    /// The largest saving first.
    pub recommendations: Vec<Recommendation>,
    pub abstentions: Vec<Abstention>,
}

/// Findings that have not been priced yet.
#[derive(Default)]
struct Draft<'a> {
    findings: Vec<(Subject<'a>, Vec<Finding>)>,
    abstentions: Vec<Abstention>,
    /// By workload, the share of its time that its advice likely saves.
    claimed: HashMap<&'a str, f64>,
}

/// Advice for the workloads of these runs, and for the faulty devices that they had.
pub fn for_jobs(books: &Books<'_>, runs: &[Run<'_>], policy: &Policy) -> Advice {
    let mut draft = Draft::of_jobs(books, runs, policy);
    draft.add_faults(books, runs, |fault| fault.job_id.is_some());
    draft.finish(books)
}

/// Advice for these runs and for the nodes in the books.
pub fn for_fleet(books: &Books<'_>, runs: &[Run<'_>], policy: &Policy) -> Advice {
    let mut draft = Draft::of_jobs(books, runs, policy);
    draft.add_faults(books, runs, |_| true);
    for (id, node) in &books.nodes {
        draft
            .findings
            .push((Subject::node(id, node), Vec::from_iter(unallocated::rule(books, node))));
    }
    draft.finish(books)
}

/// A workload's findings with the share of its time that they likely save, or why it has none.
fn judge<'a>(workload: &Workload<'a>) -> Result<(Subject<'a>, Vec<Finding>, f64), Abstention> {
    let (mut findings, mut reasons) = (Vec::new(), Vec::new());
    for rule in RULES {
        match rule(workload) {
            Ok(finding) => findings.push(finding),
            Err(reason) if reason.is_empty() || reasons.contains(&reason) => {}
            Err(reason) => reasons.push(reason),
        }
    }
    let (job, name) = (&workload.judged.job, workload.name());
    if findings.is_empty() {
        // With no steady state the other rules have nothing to judge, and would only repeat it.
        if job.steady_seconds == 0.0 {
            reasons = vec![idle::why_no_steady_state(workload.judged).to_owned()];
        }
        return Err(Abstention {
            job_id: job.id.clone(),
            subject: name,
            reason: reasons.join("; "),
        });
    }
    let spend = Account::sum(workload.runs.iter().map(|run| &run.book.account));
    overlap::settle_workload(&mut findings, &spend);
    let share = overlap::claimed(&findings) / spend.tally.seconds().max(f64::MIN_POSITIVE);
    overlap::leave_room(&mut findings, workload.books);
    findings.shrink_to_fit();
    let (one_off, part_time) = (workload.is_one_off(), workload.is_part_time());
    let (key, simulated) = (&job.workload, job.simulated);
    Ok((Subject { key, name, simulated, job: Some(job), one_off, part_time }, findings, share))
}

impl<'a> Draft<'a> {
    fn of_jobs(books: &'a Books<'a>, runs: &'a [Run<'a>], policy: &'a Policy) -> Self {
        let mut draft = Self::default();
        for verdict in parallel::map(&workload::group(books, runs, policy), judge) {
            match verdict {
                Ok((about, findings, share)) => {
                    draft.claimed.insert(about.key, share);
                    draft.findings.push((about, findings));
                }
                Err(none) => draft.abstentions.push(none),
            }
        }
        draft
    }

    /// Faults of hardware take their part of what the workloads' own advice leaves.
    fn add_faults(&mut self, books: &'a Books<'a>, runs: &[Run<'_>], wanted: fn(&Finding) -> bool) {
        let claimed = |run: &Run<'_>| self.claimed.get(run.job.workload.as_str()).copied();
        let faults =
            health::findings(books, runs, |run| (1.0 - claimed(run).unwrap_or(0.0)).max(0.0));
        for (id, fault) in faults.into_iter().filter(|(_, fault)| wanted(fault)) {
            self.abstentions.retain(|none| Some(&none.job_id) != fault.job_id.as_ref());
            self.findings.push((Subject::node(id, &books.nodes[id]), vec![fault]));
        }
    }

    fn finish(mut self, books: &Books<'_>) -> Advice {
        let mut all: Vec<&mut Finding> =
            self.findings.iter_mut().flat_map(|it| &mut it.1).collect();
        if !books.partial {
            overlap::keep_within(&mut all, &books.total);
            overlap::keep_idle_within(&mut all, books);
        }
        let mut recommendations = Vec::with_capacity(all.len());
        for (about, findings) in self.findings {
            recommendations
                .extend(findings.into_iter().map(|it| weekly::recommend(books, &about, it)));
        }
        recommendations.sort_by(by_saving);
        Advice { recommendations, abstentions: self.abstentions }
    }
}

#[cfg(test)]
mod tests;
#[cfg(test)]
mod waste_tests;
