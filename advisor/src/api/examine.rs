//! Reads the whole fleet's books once, for its advice and for what came of earlier advice.

use std::collections::BTreeSet;

use perstep_proto::v1::Outcome;
use tonic::Status;

use super::memory::TRAIL;
use super::queries::{Queries, internal};
use crate::advice::{self, Advice};
use crate::analysis::books::Books;
use crate::analysis::job::{self, Run};
use crate::analysis::jobs::Jobs;
use crate::decisions::{Decisions, Sorted};
use crate::outcomes::{Bearing, Week};
use crate::parallel;
use crate::period::{HOUR, MINUTE, Period, WEEK};
use crate::records::{JobRecord, Trail};
use crate::summariser::job_records;

/// Earlier runs are loaded so many at a time, since a year has millions.
const RECALLED_AT_ONCE: usize = 2000;
/// A weekly report is made within this time of its period's end, unless the advisor was away.
const JUST_DUE: i64 = 15 * MINUTE;
/// Books grow with their period, so two are held at once only up to a week and its odd hours.
const READ_BESIDE: i64 = WEEK + 2 * HOUR;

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
    /// The ids of all runs of these jobs' workloads, and maybe more. The store lists each part of a
    /// joined job under what that part alone knows, which may be less than the whole does.
    pub(super) fn runs_like<'a>(
        &self,
        jobs: impl IntoIterator<Item = &'a JobRecord>,
    ) -> anyhow::Result<Vec<String>> {
        let (mut keys, mut parts) = (BTreeSet::new(), Vec::new());
        for job in jobs {
            keys.insert(job.workload());
            let ids = job.members.iter().chain(job.members.first().map(|_| &job.id));
            parts.extend(ids.map(String::as_str));
        }
        parts.sort_unstable();
        for some in parts.chunks(RECALLED_AT_ONCE) {
            keys.extend(self.store.jobs_named(some)?.iter().map(JobRecord::workload));
        }
        Ok(Vec::from_iter(self.store.runs(&keys)?))
    }

    /// Gives the books their workloads' runs from other periods, whose memory peaks count too.
    fn recall(&self, books: &mut Books<'_>, records: &Jobs) -> anyhow::Result<()> {
        let ids = self.runs_like(records.iter())?;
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
        let runs = job::bare_runs(books, &records);
        look(books, &records, &runs, advice::for_fleet(books, &runs, &self.policy))
    }

    /// The advice for these books, less what people have hidden or already done. Every list and
    /// total of savings starts here or at [`Self::examine`].
    pub fn advice_in_force(&self, books: &mut Books<'_>) -> Result<Sorted, Status> {
        self.advise(books, |_, _, runs, all| Ok(self.changed()?.sort(all, runs, self.now_ms)))
    }

    /// The decisions, with the trails that have a change. No others hide advice.
    fn changed(&self) -> Result<Decisions, Status> {
        let trails = self.stored_if(TRAIL, |_, trail: &Trail| !trail.changes.is_empty())?;
        Ok(Decisions { trails, ..self.without_trails()? })
    }

    /// The same, and every outcome as of this week.
    fn outcomes_after(&self, week: &Week<'_>) -> Result<(Decisions, Vec<Outcome>), Status> {
        let mut known = self.without_trails()?;
        let bearing = Bearing::new(week, &known);
        known.trails = self.stored_if(TRAIL, |key, trail| bearing.includes(key, trail))?;
        let outcomes = bearing.outcomes(&mut known);
        Ok((known, outcomes))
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
        self.with_week(|week| Ok(self.outcomes_after(week)?.1))?
    }

    pub fn examine<T>(
        &self,
        period: Period,
        look: impl FnOnce(Examined<'_>) -> Result<T, Status>,
    ) -> Result<T, Status> {
        self.examine_beside(period, || Ok(()), |(), examined| look(examined))
    }

    /// The same, with other books read beside these, or before them if the period is long.
    pub(super) fn examine_beside<E: Send, T>(
        &self,
        period: Period,
        meanwhile: impl Fn() -> Result<E, Status> + Sync,
        look: impl FnOnce(E, Examined<'_>) -> Result<T, Status>,
    ) -> Result<T, Status> {
        // Outcomes rest on the last 7 days. So does a weekly report that has just fallen due, but
        // for the minutes since. For another period they come first, so that their books are gone.
        let (hours, last_week) =
            (period.widened(HOUR), Period::new(self.now_ms - WEEK, self.now_ms).widened(HOUR));
        let same = hours.from == last_week.from
            && hours.to <= last_week.to
            && self.now_ms - hours.to <= JUST_DUE;
        let apart = (!same).then(|| self.all_outcomes()).transpose()?;
        let (early, books) = if hours.ms() <= READ_BESIDE {
            parallel::join(meanwhile, || self.books(period, None))
        } else {
            (meanwhile(), self.books(period, None))
        };
        let early = early?;
        self.advise(&mut books?, |books, records, runs, all| {
            let week = Week { books, runs, advice: &all.recommendations, now_ms: self.now_ms };
            let (known, outcomes) = match apart {
                Some(outcomes) => (self.changed()?, outcomes),
                None => self.outcomes_after(&week)?,
            };
            let advice = known.sort(all, runs, self.now_ms);
            look(early, Examined { books, records, runs, advice, outcomes })
        })
    }
}

#[cfg(test)]
mod tests {
    use perstep_proto::v1::Holder;

    use super::*;
    use crate::scenario::{Machine, Stored};

    /// A job in two parts, of which one knows its user and the other its program.
    fn joined(id: &str) -> [JobRecord; 2] {
        let (user, name) = ("trainer".to_owned(), "train.py".to_owned());
        let part = |id, holder| JobRecord { id, holder: Some(holder), ..JobRecord::default() };
        let head = part(id.to_owned(), Holder { user, ..Holder::default() });
        let member = part(format!("part-of-{id}"), Holder { name, ..Holder::default() });
        [
            JobRecord { members: vec![member.id.clone()], ..head },
            JobRecord { part_of: id.into(), ..member },
        ]
    }

    #[test]
    fn an_earlier_run_is_found_though_none_of_its_parts_knows_the_whole_workload() {
        let stored = Stored::of(&Machine::new("h100", 1, 5, []));
        let store = &*stored.queries.store;
        store.commit(0, &[], &[joined("earlier"), joined("present")].concat(), &[]).unwrap();
        let present = job_records(store, [&"present".to_owned()]).unwrap();
        let whole_key = BTreeSet::from_iter(present.iter().map(JobRecord::workload));
        assert!(store.runs(&whole_key).unwrap().is_empty());
        let found = stored.queries.runs_like(present.iter()).unwrap();
        assert!(job_records(store, &found).unwrap().get("earlier").is_some());
    }
}
