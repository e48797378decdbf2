//! Reads what is needed to judge one job's workload, which is little of a large fleet's week.

use std::collections::{BTreeMap, BTreeSet};

use tonic::Status;

use super::queries::{Queries, internal};
use crate::advice::{self, health};
use crate::analysis::books::Books;
use crate::analysis::job::Run;
use crate::analysis::jobs::Jobs;
use crate::decisions::Sorted;
use crate::period::{HOUR, Period, WEEK};
use crate::records::JobRecord;
use crate::summariser::job_records;

/// Node ids by the start of an hour.
type Wanted<'a> = BTreeMap<i64, BTreeSet<&'a str>>;

/// The week in which a job is judged: the last before `until_ms`, or the job's own last if it had
/// ended by then.
pub(super) fn week_of(job: &JobRecord, until_ms: i64) -> Period {
    let end = if job.last_ms > until_ms - WEEK { until_ms } else { job.last_ms + 1 };
    Period::new(end - WEEK, end)
}

fn want<'a>(wanted: &mut Wanted<'a>, node_id: &'a str, time: Option<Period>) {
    for hour in time.into_iter().flat_map(|time| time.units(HOUR)) {
        wanted.entry(hour.from).or_default().insert(node_id);
    }
}

impl Queries {
    /// The records of all runs of this job's workload, and books that are good for those runs and
    /// for the faults of their devices. They know all the fleet's nodes, and not all its time.
    pub(super) fn workload_books(
        &self,
        period: Period,
        job: &JobRecord,
    ) -> Result<(Books<'_>, Jobs), Status> {
        let workload = job.workload();
        let ids = self.runs_like([job]).map_err(internal)?;
        let mut records =
            job_records(&*self.store, ids.iter().chain([&job.id])).map_err(internal)?;
        records.retain(|other| other.workload() == workload);

        let mut books = self.open_books(period)?;
        let (period, mut wanted) = (books.period, Wanted::new());
        for run in records.iter() {
            let Some(time) = Period::new(run.first_ms, run.last_ms + 1).overlap(period) else {
                continue;
            };
            for id in run.nodes.keys() {
                want(&mut wanted, id, Some(time));
                // A node's first and last hours show what its devices had then, and have now.
                let life = books.nodes.get(id).and_then(|node| node.record.life());
                let heard = life.and_then(|life| life.overlap(period)).unwrap_or(period);
                want(&mut wanted, id, Some(Period::new(heard.from, heard.from + 1)));
                want(&mut wanted, id, Period::new(heard.to - HOUR, heard.to).overlap(period));
            }
        }
        self.add_ledgers(&mut books, &wanted)?;

        // A fault is judged on all of its node's time.
        let suspects = health::suspects(&books);
        if !suspects.is_empty() {
            let nodes = records.iter().flat_map(|run| run.nodes.keys());
            let nodes = nodes.filter(|id| suspects.contains(books.shown_as(id))).chain(&suspects);
            BTreeSet::from_iter(nodes)
                .into_iter()
                .for_each(|id| want(&mut wanted, id, Some(period)));
            books = self.open_books(period)?;
            self.add_ledgers(&mut books, &wanted)?;
        }
        books.recall(records.iter());
        books.partial = true;
        Ok((books, records))
    }

    fn add_ledgers(&self, books: &mut Books<'_>, wanted: &Wanted<'_>) -> Result<(), Status> {
        for (start, ids) in wanted {
            let (hour, ids) =
                (Period::new(*start, start + HOUR), Vec::from_iter(ids.iter().copied()));
            self.store.ledgers(hour, Some(&ids), &mut |it| books.add(&it)).map_err(internal)?;
        }
        Ok(())
    }

    /// The advice for the runs in [`Self::workload_books`].
    pub(super) fn workload_advice(
        &self,
        books: &Books<'_>,
        runs: &[Run<'_>],
    ) -> Result<Sorted, Status> {
        let advice = advice::for_jobs(books, runs, &self.policy);
        Ok(self.decisions_on(&advice.recommendations)?.sort(advice, runs, self.now_ms))
    }
}

#[cfg(test)]
mod tests {
    use perstep_proto::v1::{Batch, Kind, Metric};

    use super::*;
    use crate::analysis::job;
    use crate::scenario::{Machine, Stored, Work, hours};
    use crate::summariser::Summariser;

    /// Twelve hours of a node. Its clock is held down by heat from the fourth, where it is `hot`.
    fn node(name: &'static str, hot: bool) -> Vec<Batch> {
        let work = |program: &str, from: i64, to: i64| {
            let mut work = Work::new(&format!("{name} {from}"), 0..2, from * 3600, to * 3600);
            let (reasons, mhz) = if hot && from >= 3 { (32.0, 1000.0) } else { (0.0, 1900.0) };
            work.readings.extend([(Metric::ThrottleReasons, reasons), (Metric::SmClock, mhz)]);
            work.holder.name = program.into();
            Work { duty: |device, _| Some(if device == 0 { 0.9 } else { 0.0 }), ..work }
        };
        let jobs = [work("other", 0, 4), work("ours", 4, 6), work("other", 6, 12)];
        Machine { name, every: 50, ..Machine::new("h100", 2, 12 * 3600, jobs) }.batches()
    }

    #[test]
    fn a_workload_gets_the_advice_that_the_whole_books_give_from_a_part_of_them() {
        let mut stored = Stored::of(&Machine::new("h100", 1, 5, []));
        let (store, queries) = (stored.queries.store.clone(), &mut stored.queries);
        store.append(&[node("hot", true), node("cool", false)].concat()).unwrap();
        Summariser::new(store.clone()).catch_up().unwrap();
        queries.now_ms = hours(12).to;
        let mut jobs = store.jobs("").unwrap().into_iter();
        let ours = jobs.find(|job| job.holder.as_ref().unwrap().name == "ours").unwrap();

        let (part, records) = queries.workload_books(hours(12), &ours).unwrap();
        let whole = queries.books(hours(12), None).unwrap();
        let advice = |books: &Books<'_>| {
            let sorted = queries.workload_advice(books, &job::brief_runs(books, &records)).unwrap();
            (sorted.recommendations, sorted.abstentions)
        };
        assert_eq!(advice(&part), advice(&whole));
        let kinds = Vec::from_iter(advice(&part).0.iter().map(|advice| advice.kind()));
        assert!(kinds.contains(&Kind::FixCooling) && kinds.len() > 1, "{kinds:?}");
        assert!(part.total.tally.seconds() < 0.8 * whole.total.tally.seconds());
    }
}
