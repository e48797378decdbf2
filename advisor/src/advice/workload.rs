//! The repeated runs of one thing, which is what advice is about.

use std::collections::HashMap;

use perstep_config::Policy;
use perstep_proto::v1::{Basis, Figure};

use super::SETTLED_SECONDS;
use crate::analysis::account::Account;
use crate::analysis::books::Books;
use crate::analysis::figure;
use crate::analysis::job::Run;

/// Restarts and queueing take some time even from a workload that always runs.
const FULL_TIME: f64 = 0.9;

pub struct Workload<'a> {
    /// The whole fleet's.
    pub books: &'a Books<'a>,
    pub policy: &'a Policy,
    pub runs: Vec<&'a Run<'a>>,
    /// The run that stands for the next one: the latest with enough steady state, else the longest.
    pub judged: &'a Run<'a>,
}

/// The workloads of these runs, in the order of their first.
pub fn group<'a>(
    books: &'a Books<'a>,
    runs: impl IntoIterator<Item = &'a Run<'a>>,
    policy: &'a Policy,
) -> Vec<Workload<'a>> {
    let rank = |run: &Run<'_>| match run.job.steady_seconds {
        steady if steady >= SETTLED_SECONDS => (true, run.record.last_ms),
        steady => (false, (steady * 1000.0) as i64),
    };
    let mut positions: HashMap<&str, usize> = HashMap::new();
    let mut workloads: Vec<Workload<'a>> = Vec::new();
    for run in runs {
        let position = *positions.entry(&run.job.workload).or_insert_with(|| {
            workloads.push(Workload { books, policy, runs: Vec::new(), judged: run });
            workloads.len() - 1
        });
        let workload = &mut workloads[position];
        workload.runs.push(run);
        if rank(run) > rank(workload.judged) {
            workload.judged = run;
        }
    }
    workloads
}

impl Run<'_> {
    /// Its wall time afterwards over that now, when all its devices are spared so many device-seconds.
    pub fn shortened_by(&self, likely: f64, least: f64) -> Figure {
        let left =
            |seconds: f64| 1.0 - seconds / self.book.account.tally.seconds().max(seconds).max(1.0);
        figure::ranged(
            Some(left(likely)),
            left(likely),
            left(least),
            Basis::Estimated,
            "the time lost",
        )
    }
}

impl Workload<'_> {
    /// What its owners know it by.
    pub fn name(&self) -> String {
        let (job, holder) = (&self.judged.job, self.judged.record.holder.as_ref());
        let chosen = holder.map(|holder| holder.workload.clone()).filter(|name| !name.is_empty());
        chosen.or(job.name.clone()).unwrap_or_else(|| format!("job {}", job.id))
    }

    pub fn has_ended(&self, run: &Run<'_>) -> bool {
        run.record.last_ms < self.books.current_from()
    }

    /// It ran once and has ended, so nothing says that it will run again.
    pub fn is_one_off(&self) -> bool {
        self.runs.len() == 1 && self.has_ended(self.judged)
    }

    /// For a good part of the time observed it had no run.
    pub fn is_part_time(&self) -> bool {
        let Some(observed) = self.books.observed else { return false };
        let mut lives =
            Vec::from_iter(self.runs.iter().map(|run| (run.record.first_ms, run.record.last_ms)));
        lives.sort_unstable();
        let (mut running_ms, mut reached) = (0, observed.from);
        for (from, to) in lives {
            let to = to.min(observed.to).max(reached);
            running_ms += (to - from.max(reached)).max(0);
            reached = to;
        }
        (running_ms as f64) < FULL_TIME * observed.ms() as f64
    }

    /// The runs that have a fault, less those after whose end a run without it did steady work.
    pub fn unmended(&self, faulty: impl Fn(&Run<'_>) -> bool) -> Vec<&Run<'_>> {
        let sound = self.runs.iter().filter(|run| !faulty(run) && run.job.steady_seconds > 0.0);
        let mended_ms = sound.map(|run| run.record.first_ms).max().unwrap_or(i64::MIN);
        self.runs
            .iter()
            .filter(|run| faulty(run) && run.record.last_ms > mended_ms)
            .copied()
            .collect()
    }

    /// The spend of the runs that had the same devices as the judged one.
    pub fn alike(&self) -> Account {
        let shape = |run: &Run<'_>| (run.job.accelerator.clone(), run.job.device_count);
        let alike = self.runs.iter().filter(|run| shape(run) == shape(self.judged));
        Account::sum(alike.map(|run| &run.book.account))
    }

    /// The judged run's stall, where it is known and not only bounded.
    pub fn stall(&self) -> Option<f64> {
        self.judged.job.data_stall.as_ref()?.value
    }
}
