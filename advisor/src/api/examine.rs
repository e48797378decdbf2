//! Reads the whole fleet's books once, for its advice and for what came of earlier advice.

use std::collections::BTreeSet;

use perstep_proto::v1::Outcome;
use tonic::Status;

use super::queries::{Queries, internal};
use crate::advice::{self, Advice};
use crate::analysis::books::Books;
use crate::analysis::job::{self, Run};
use crate::analysis::jobs::Jobs;
use crate::decisions::Sorted;
use crate::outcomes::{self, Week};
use crate::period::{HOUR, Period, WEEK};
use crate::records::JobRecord;
use crate::summariser::job_records;

/// Earlier runs are loaded so many at a time, since a year has millions.
const RECALLED_AT_ONCE: usize = 2000;

/// All that is known of a period.
pub struct Examined<'a> {
    pub books: &'a Books<'a>,
    pub records: &'a Jobs,
    pub runs: &'a [Run<'a>],
    pub advice: Sorted,
    /// Of any time.
    pub outcomes: Vec<Outcome>,
}

impl Queries {
    /// Gives the books their workloads' runs from other periods, whose memory peaks count too.
    fn recall(&self, books: &mut Books<'_>, records: &Jobs) -> anyhow::Result<()> {
        let ids = self.store.runs(&records.iter().map(JobRecord::workload).collect())?;
        let ids = Vec::from_iter(ids.iter().filter(|id| records.get(id).is_none()));
        let mut joined = BTreeSet::new();
        for some in ids.chunks(RECALLED_AT_ONCE) {
            let past = job_records(&*self.store, some.iter().copied())?;
            // Each part of a job brings the whole.
            books.recall(
                past.iter().filter(|it| it.members.is_empty() || joined.insert(it.id.clone())),
            );
        }
        Ok(())
    }

    /// Looks at the runs in these books with all their advice, hidden or not.
    fn advise<T>(
        &self,
        books: &mut Books<'_>,
        look: impl for<'a> FnOnce(&'a Books<'a>, &'a Jobs, &'a [Run<'a>], Advice) -> Result<T, Status>,
    ) -> Result<T, Status> {
        let records = self.records(books)?;
        self.recall(books, &records).map_err(internal)?;
        let runs = job::brief_runs(books, &records);
        look(books, &records, &runs, advice::for_fleet(books, &runs, &self.policy))
    }

    /// The advice for these books, less what people have hidden or already done. Every list and
    /// total of savings starts here or at [`Self::examine`].
    pub fn advice_in_force(&self, books: &mut Books<'_>) -> Result<Sorted, Status> {
        self.advise(books, |_, _, runs, all| Ok(self.decisions()?.sort(all, runs, self.now_ms)))
    }

    /// Looks at the last 7 days with all their advice, hidden or not.
    pub(super) fn with_week<T>(&self, look: impl FnOnce(&Week<'_>) -> T) -> Result<T, Status> {
        let mut books = self.books(Period::new(self.now_ms - WEEK, self.now_ms), None)?;
        self.advise(&mut books, |books, _, runs, all| {
            Ok(look(&Week { books, runs, advice: &all.recommendations, now_ms: self.now_ms }))
        })
    }

    /// Every outcome. It judges the latest runs too, and stores nothing.
    pub(super) fn all_outcomes(&self) -> Result<Vec<Outcome>, Status> {
        let mut known = self.decisions()?;
        known.trails = self.with_week(|week| outcomes::review_in_place(week, &mut known))?;
        Ok(outcomes::list(&known))
    }

    pub fn examine<T>(
        &self,
        period: Period,
        look: impl FnOnce(Examined<'_>) -> Result<T, Status>,
    ) -> Result<T, Status> {
        // Outcomes rest on the last 7 days. So does a weekly report that has just fallen due, but
        // for the minutes since. For another period they come first, so as not to hold two books.
        let (hours, last_week) =
            (period.widened(HOUR), Period::new(self.now_ms - WEEK, self.now_ms).widened(HOUR));
        let same = hours.from == last_week.from && (WEEK..=last_week.ms()).contains(&hours.ms());
        let apart = (!same).then(|| self.all_outcomes()).transpose()?;
        self.advise(&mut self.books(period, None)?, |books, records, runs, all| {
            let mut known = self.decisions()?;
            let week = Week { books, runs, advice: &all.recommendations, now_ms: self.now_ms };
            let trails = apart.is_none().then(|| outcomes::review_in_place(&week, &mut known));
            let advice = known.sort(all, runs, self.now_ms);
            known.trails = trails.unwrap_or_default();
            let outcomes = apart.unwrap_or_else(|| outcomes::list(&known));
            drop(known);
            look(Examined { books, records, runs, advice, outcomes })
        })
    }
}
