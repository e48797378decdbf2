//! Everything that a job's page shows, from one reading of the job's ledgers and one of its
//! workload's.

use perstep_proto::v1::{CompareRequest, CompareResponse, Job};
use tonic::Status;

use super::queries::{Queries, internal};
use super::workload::week_of;
use crate::advice::workload;
use crate::analysis::books::Books;
use crate::analysis::jobs::Jobs;
use crate::analysis::timeline::{self, Plotter, Timeline};
use crate::analysis::{LONG_IDLE, job};
use crate::compare;
use crate::decisions::Sorted;
use crate::period::{DAY, HOUR, MINUTE, Period};
use crate::records::{JobRecord, NodeHour, StepTally};
use crate::summariser::job_records;

/// A job is read as far back as this many ledgers reach: 6 years of one node, or 2 days of 1,000.
const MOST_NODE_HOURS: i64 = 50_000;
/// So many of its workload's other runs are described, each from at most so many ledgers.
const OTHER_RUNS: usize = 8;
const OTHER_NODE_HOURS: i64 = 2_000;

/// About one stretch to three pixels of a laptop's chart.
const MOST_STRETCHES: i64 = 360;
/// Each divides a day, so that stretches begin at round times.
const HOURS: [i64; 7] = [1, 2, 3, 4, 6, 12, 24];
/// A job longer than this has enough hours to show its shape.
const LONGEST_BY_MINUTE: i64 = 12 * HOUR;
const MINUTES: [i64; 6] = [1, 2, 5, 10, 15, 30];
/// Judging evidence is far slower than adding ledgers, so there are fewer such stretches, and a
/// limit on the device-minutes judged, the margins of each stretch included.
const MOST_JUDGED_STRETCHES: i64 = 90;
const MOST_DEVICE_MINUTES: i64 = 40_000;
/// Evidence expires before ledgers do. It is used while it has this much of their time.
const WHOLE: f64 = 0.99;

pub struct Profile {
    /// Over the period of `hourly`.
    pub job: Job,
    /// Whether that period leaves out the beginning of the job.
    pub cut_short: bool,
    pub steps: StepTally,
    /// In stretches of an hour or more.
    pub hourly: Timeline,
    /// In shorter ones. Absent for a long or a large job, and once its evidence has expired.
    pub fine: Option<Timeline>,
    /// Its workload's.
    pub advice: Sorted,
    /// With the whole catalog, or why there is none.
    pub comparison: Result<CompareResponse, String>,
    /// The runs of its workload that began nearest to it, and how many more there are.
    pub other_runs: Vec<Job>,
    pub more_runs: usize,
}

impl Profile {
    pub fn finest(&self) -> &Timeline {
        self.fine.as_ref().unwrap_or(&self.hourly)
    }
}

/// The end of a job's life, as far back as so many ledgers reach.
fn latest(record: &JobRecord, node_hours: i64) -> Period {
    let hours = (node_hours / record.nodes.len().max(1) as i64).max(1);
    let life = Period::new(record.first_ms, record.last_ms.max(record.first_ms + 1));
    Period::new(life.from.max(life.widened(HOUR).to - hours * HOUR), life.to)
}

fn hourly_width(period: Period) -> i64 {
    let least = period.ms() / MOST_STRETCHES;
    HOURS
        .map(|hours| hours * HOUR)
        .into_iter()
        .find(|ms| *ms >= least)
        .unwrap_or(least / DAY * DAY + DAY)
}

/// The shortest stretches that can be afforded on nodes with so many devices in all.
fn fine_width(period: Period, devices: i64, least_ms: i64) -> Option<i64> {
    let affordable = |width: &i64| {
        let count = period.widened(*width).ms() / width;
        let device_minutes = devices * count * (width + 2 * LONG_IDLE) / MINUTE;
        count <= MOST_JUDGED_STRETCHES && device_minutes <= MOST_DEVICE_MINUTES
    };
    let widths = MINUTES.map(|minutes| minutes * MINUTE).into_iter();
    widths.filter(|width| *width >= least_ms && period.ms() <= LONGEST_BY_MINUTE).find(affordable)
}

impl Queries {
    /// `id` may be an alias, or a beginning that only one job's id has.
    pub fn profile(&self, id: &str) -> Result<Profile, Status> {
        let id = self.find_job(id)?.id;
        let own = job_records(&*self.store, [&id]).map_err(internal)?;
        let expired = || Status::not_found(format!("job {id} has no ledger"));
        let record = own.get(&id).ok_or_else(expired)?;

        let period = latest(record, MOST_NODE_HOURS);
        let mut plotter = Plotter::new(record, period, hourly_width(period));
        let books = self.own_books(record, period, |ledger| plotter.add(ledger))?;
        let run = job::runs(&books, &own).pop().ok_or_else(expired)?;
        let hourly = plotter.finish();
        let fine = self.fine(record, &own, period).map_err(internal)?;
        let fine = fine.filter(|fine| {
            !fine.stretches.is_empty() && fine.device_seconds() >= WHOLE * hourly.device_seconds()
        });

        let until_ms = self.now_ms.max(record.last_ms + 1);
        let (week, records) = self.workload_books(week_of(record, until_ms), record)?;
        let runs = job::brief_runs(&week, &records);
        let judged = runs.iter().find(|run| run.job.id == record.id);
        let comparison = match workload::group(&week, &runs, &self.policy).pop().zip(judged) {
            Some((mut workload, judged)) => {
                workload.judged = judged;
                compare::job(&CompareRequest::default(), &workload, self.now_ms)
            }
            None => Err("it has no ledger in its last week".into()),
        };

        let mut others = Vec::from_iter(records.iter().filter(|other| other.id != record.id));
        others.sort_by_key(|other| (other.first_ms - record.first_ms).abs());
        let more_runs = others.len().saturating_sub(OTHER_RUNS);
        others.truncate(OTHER_RUNS);
        let other_runs = others.into_iter().filter_map(|other| self.other_run(other).transpose());

        Ok(Profile {
            cut_short: period.from > record.first_ms,
            steps: run.book.steps.clone(),
            job: run.job,
            hourly,
            fine,
            advice: self.workload_advice(&week, &runs)?,
            comparison,
            other_runs: other_runs.collect::<Result<_, _>>()?,
            more_runs,
        })
    }

    /// Books that are good for this job's figures alone.
    fn own_books(
        &self,
        record: &JobRecord,
        period: Period,
        mut visit: impl FnMut(&NodeHour),
    ) -> Result<Books<'_>, Status> {
        let period = period.hull(Period::new(period.from, record.last_ms + 1)).widened(HOUR);
        let node_ids: Vec<&str> = record.nodes.keys().map(String::as_str).collect();
        let mut books = Books::open(&self.prices, period, self.now_ms, Vec::new());
        let mut add = |mut ledger: NodeHour| {
            ledger.conditions.clear();
            ledger.entries.retain(|entry| entry.job_id == record.id);
            visit(&ledger);
            books.add(&ledger);
        };
        self.store.ledgers(period, Some(&node_ids), &mut add).map_err(internal)?;
        Ok(books)
    }

    /// Absent once its ledgers have expired.
    fn other_run(&self, record: &JobRecord) -> Result<Option<Job>, Status> {
        let books = self.own_books(record, latest(record, OTHER_NODE_HOURS), |_| ())?;
        Ok(books.jobs.get(&record.id).map(|book| job::describe(book, record)))
    }

    fn fine(
        &self,
        job: &JobRecord,
        own: &Jobs,
        period: Period,
    ) -> anyhow::Result<Option<Timeline>> {
        // Every device of a node is judged, whoever holds it.
        let mut devices = 0;
        for id in job.nodes.keys() {
            devices += self.store.node(id)?.map_or(1, |node| node.devices.len().max(1)) as i64;
            if fine_width(period, devices, 0).is_none() {
                return Ok(None);
            }
        }
        let reach = period.widened(MINUTES[MINUTES.len() - 1] * MINUTE).padded(2 * LONG_IDLE);
        let mut evidence = Vec::new();
        for id in job.nodes.keys() {
            evidence.push((id.as_str(), self.store.evidence(id, reach)?));
        }
        let least_ms = timeline::reporting_interval(&job.id, own, &evidence).unwrap_or(0);
        let plotter = fine_width(period, devices, least_ms).map(|ms| Plotter::new(job, period, ms));
        Ok(plotter.map(|plotter| timeline::from_evidence(plotter, own, &evidence)))
    }
}

#[cfg(test)]
mod tests;
