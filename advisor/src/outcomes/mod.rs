//! What came of the advice. Like the advice, this is pure.
//!
//! Each workload and node has a trail: the advice that waits to be taken, with the one run that it is
//! to improve on, and the changes seen so far. [`review`] moves the trails on by what a week shows.
//!
//! Nothing is counted twice. Advice that one run shows together shares one saving, and that run is
//! the baseline for the rest. A change whose fault comes back stops counting.

mod bearing;
mod node;
mod saving;
mod signs;
mod snapshot;
mod workload;

use std::collections::{BTreeMap, BTreeSet};

use perstep_proto::stable_id;
use perstep_proto::v1::{Basis, Figure, Outcome, Progress, Recommendation, State};

pub use self::bearing::Bearing;
use self::signs::Verdict;
use crate::analysis::books::Books;
use crate::analysis::figure;
use crate::analysis::job::Run;
use crate::decisions::Decisions;
use crate::period::{DAY, WEEK, millis, seconds, timestamp};
use crate::records::{Baseline, Change, Snapshot, Trail};
use crate::words::count;

/// After this long, a workload's next run says more about other changes than about the advice.
const AWAITED_FOR: i64 = 90 * DAY;
/// A year can be compared with the year before it, as with ledgers.
const KEPT_FOR: i64 = 400 * DAY;

/// The 7 days up to a review.
pub struct Week<'a> {
    pub books: &'a Books<'a>,
    pub runs: &'a [Run<'a>],
    /// All of it, hidden or not, the largest saving first.
    pub advice: &'a [Recommendation],
    pub now_ms: i64,
}

impl Week<'_> {
    /// Device-seconds for a week like the time observed, as in the advice.
    fn weekly(&self, device_seconds: f64) -> f64 {
        let observed = self.books.observed.map_or(0.0, |observed| observed.seconds());
        device_seconds * seconds(WEEK) / observed.max(1.0)
    }
}

/// A workload's advice shares a trail. Each recommendation for a node has its own.
pub fn trail_key(advice: &Recommendation) -> String {
    advice.workload.as_ref().map_or_else(|| advice.id.clone(), |workload| stable_id([workload]))
}

/// The trails as they stand after this week.
pub fn review(week: &Week<'_>, known: &Decisions) -> BTreeMap<String, Trail> {
    move_on(week, known, known.trails.clone())
}

fn move_on(
    week: &Week<'_>,
    known: &Decisions,
    mut trails: BTreeMap<String, Trail>,
) -> BTreeMap<String, Trail> {
    let wanted = |advice: &Recommendation| {
        !matches!(known.on(advice, week.now_ms).state(), State::Dismissed | State::Exempt)
    };
    let mut issued: BTreeMap<String, Vec<Recommendation>> = BTreeMap::new();
    // An imported job seems to end with its history, so nothing can be told of what came of it.
    let imported = week.runs.iter().filter(|run| run.record.imported);
    let imported: BTreeSet<&String> = imported.map(|run| &run.job.workload).collect();
    let traceable =
        |advice: &&Recommendation| !advice.workload.iter().any(|it| imported.contains(it));
    for advice in week.advice.iter().filter(traceable) {
        if !advice.provisional && signs::sign(advice).is_some() && wanted(advice) {
            issued.entry(trail_key(advice)).or_default().push(advice.clone());
        }
    }
    for key in issued.keys() {
        trails.entry(key.clone()).or_default();
    }
    let mut workloads = workload::Workloads::new(week, known);
    for (key, trail) in &mut trails {
        for open in trail.open.iter_mut() {
            // Someone has accepted another move under the same id since.
            open.advice.retain(|advice| wanted(advice) && known.accepted_instead(advice).is_none());
        }
        trail.open.take_if(|o| o.advice.is_empty() || week.now_ms - o.issued_ms > AWAITED_FOR);
        trail.changes.retain(|change| week.now_ms - change.made_ms <= KEPT_FOR);
        let issued = issued.remove(key).unwrap_or_default();
        let baselines = trail.open.iter().chain(trail.changes.iter().flat_map(|c| &c.before));
        let any = issued.iter().chain(baselines.flat_map(|one| &one.advice)).next();
        match any.map(|advice| advice.workload.clone()) {
            Some(Some(workload)) => workloads.follow(&workload, trail, issued),
            Some(None) => node::follow(week, known, trail, issued),
            None => {}
        }
    }
    trails.retain(|_, trail| trail.open.is_some() || !trail.changes.is_empty());
    trails
}

impl Trail {
    /// When a recommendation was accepted, unless a change has answered that since.
    pub fn accepted_ms(&self, known: &Decisions, id: &String) -> Option<i64> {
        let answered = |ms: &i64| {
            self.changes.iter().any(|change| change.seen_ms >= *ms && change.accepted.contains(id))
        };
        known.accepted_ms(id).filter(|ms| !answered(ms))
    }

    /// The open advice that has been accepted.
    fn accepted(&self, known: &Decisions) -> Vec<&Recommendation> {
        let open = self.open.iter().flat_map(|open| &open.advice);
        open.filter(|advice| known.accepted_instead(advice).is_none())
            .filter(|advice| self.accepted_ms(known, &advice.id).is_some())
            .collect()
    }
}

/// The changes, the latest first, and then the accepted advice that none has shown.
pub fn list(known: &Decisions) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    for trail in known.trails.values() {
        outcomes.extend(trail.changes.iter().flat_map(of_change));
        outcomes.extend(trail.accepted(known).into_iter().map(awaited));
    }
    outcomes.sort_by_key(|outcome| std::cmp::Reverse(outcome.change_time.map(millis)));
    outcomes
}

fn awaited(advice: &Recommendation) -> Outcome {
    let evidence = match advice.workload {
        Some(_) => "No later run with 30 minutes of steady state shows the change yet.",
        None => "The node is not retired, and has not been silent for a day while others report.",
    };
    Outcome {
        recommendation: Some(advice.clone()),
        progress: Progress::Awaited as i32,
        accepted: true,
        evidence: evidence.to_owned(),
        ..Outcome::default()
    }
}

fn of_change(change: &Change) -> Vec<Outcome> {
    let Some(baseline @ Baseline { run: Some(before), advice, .. }) = &change.before else {
        return Vec::new();
    };
    let saving = match &change.after {
        Some(after) => saving::of_run(baseline, before, after),
        None => saving::of_node(baseline, before),
    };
    let one = |(one, share): (&Recommendation, f64)| {
        let undone = change.undone.contains(&one.id);
        let part = |whole: &Option<Figure>| {
            let mut part =
                figure::scaled(whole.as_ref().filter(|_| !undone && share > 0.0)?, share);
            if change.inferred || share < 1.0 {
                part.set_basis(part.basis().max(Basis::Inferred));
            }
            Some(part)
        };
        let shown = |after: &Snapshot| match signs::verdict(one, before, after) {
            Verdict::Shown(evidence) => Some(evidence),
            _ => None,
        };
        let others = count(advice.len() as u64 - 1, "other recommendation");
        let sentences = [
            change.after.as_ref().and_then(shown),
            Some(saving.evidence.clone()).filter(|text| !text.is_empty()),
            (share > 0.0 && share < 1.0).then(|| format!("It shares one saving with {others}.")),
            change.inferred.then(|| {
                "The run has other arguments, and was matched by program, user and account.".into()
            }),
            undone.then(|| "That did not last, so it counts for nothing.".into()),
        ];
        Outcome {
            recommendation: Some(one.clone()),
            progress: if undone { Progress::Undone } else { Progress::Shown } as i32,
            accepted: change.accepted.contains(&one.id),
            change_time: Some(timestamp(change.made_ms)),
            job_id: change.after.as_ref().map(|after| after.job().id.clone()),
            inferred: change.inferred,
            weekly_saving_usd: part(&saving.usd),
            weekly_device_hours_freed: part(&saving.hours),
            evidence: sentences.into_iter().flatten().collect::<Vec<String>>().join(" "),
        }
    };
    advice.iter().zip(saving::shares(advice)).map(one).collect()
}

/// The sum of outcomes' figures. A range adds to the value its point that is nearest to zero.
pub fn total<'a>(figures: impl Iterator<Item = &'a Figure>) -> Option<Figure> {
    let firm = |one: &Figure| one.value.unwrap_or(0f64.max(one.low).min(one.high));
    figures.fold(None, |sum: Option<Figure>, one| {
        let sum = sum.unwrap_or_default();
        let (value, basis) = (firm(&sum) + firm(one), sum.basis().max(one.basis()));
        Some(figure::ranged(Some(value), sum.low + one.low, sum.high + one.high, basis, "outcomes"))
    })
}

#[cfg(test)]
mod tests;
