//! Tells the few trails that can have an outcome from the many whose advice only waits, so that a
//! large fleet's outcomes are listed without holding all of them.

use std::collections::{BTreeSet, HashMap};

use perstep_proto::v1::{Outcome, Recommendation};

use super::{Week, list, move_on, trail_key};
use crate::decisions::Decisions;
use crate::records::{Baseline, Trail};

pub struct Bearing<'a> {
    week: &'a Week<'a>,
    /// The keys of the trails whose advice someone has decided on.
    decided: BTreeSet<String>,
    /// By workload, when its latest run began.
    latest_ms: HashMap<&'a str, i64>,
}

impl<'a> Bearing<'a> {
    pub fn new(week: &'a Week<'a>, known: &Decisions) -> Self {
        let mut latest_ms = HashMap::new();
        for run in week.runs {
            let latest = latest_ms.entry(run.job.workload.as_str()).or_insert(i64::MIN);
            *latest = run.record.first_ms.max(*latest);
        }
        Self { week, decided: known.decided.values().map(trail_key).collect(), latest_ms }
    }

    /// Without a decision, it takes a later run for a workload's trail to get its first change.
    pub fn includes(&self, key: &str, trail: &Trail) -> bool {
        let may_change = |Baseline { advice, run, .. }: &Baseline| {
            let workload = advice.first().and_then(|advice| advice.workload.as_deref());
            workload.zip(run.as_ref()).is_none_or(|(workload, before)| {
                self.latest_ms.get(workload).is_some_and(|latest| *latest > before.first_ms)
            })
        };
        !trail.changes.is_empty() || self.decided.contains(key) || trail.open.iter().any(may_change)
    }

    /// What [`list`] would give after a review. `known` needs only the trails that this includes,
    /// and is left with those that had a change, which are all that [`Decisions::sort`] needs.
    pub fn outcomes(&self, known: &mut Decisions) -> Vec<Outcome> {
        let trails = std::mem::take(&mut known.trails);
        let changed = trails.iter().filter(|(_, trail)| !trail.changes.is_empty());
        known.trails = changed.map(|(key, trail)| (key.clone(), trail.clone())).collect();
        let bears = |advice: &&Recommendation| {
            let key = trail_key(advice);
            trails.contains_key(&key) || self.decided.contains(&key)
        };
        let advice = Vec::from_iter(self.week.advice.iter().filter(bears).cloned());
        let moved = move_on(&Week { advice: &advice, ..*self.week }, known, trails);
        let changed = std::mem::replace(&mut known.trails, moved);
        let outcomes = list(known);
        known.trails = changed;
        outcomes
    }
}
