//! One job's figures over time: each stretch is summed and described as the whole job is.

use std::collections::BTreeMap;

use perstep_proto::v1::{Figure, LedgerRow};

use super::books::{JobBook, accelerator_name};
use super::evidence::NodeMinute;
use super::jobs::Jobs;
use super::payers::Payers;
use super::reports::Reports;
use super::{LONG_IDLE, job, ledger};
use crate::period::{MINUTE, Period, floor};
use crate::records::{JobRecord, NodeHour};

/// The spread of step times is that of the steps between these quantiles.
const SPREAD: (f64, f64) = (0.1, 0.9);

/// The job over a stretch in which it held a device or logged a step.
#[derive(Clone, Debug)]
pub struct Stretch {
    pub time: Period,
    pub duty: Option<Figure>,
    pub real_utilization: Option<Figure>,
    pub step_seconds: Option<Figure>,
    /// The median step, with the [`SPREAD`] as its range.
    pub typical_step_seconds: Option<Figure>,
    /// Without prices.
    pub ledger: Vec<LedgerRow>,
}

/// Where nothing is known of the job there is no stretch.
#[derive(Clone, Debug)]
pub struct Timeline {
    pub period: Period,
    /// The length of a stretch, except at the ends of the period.
    pub width_ms: i64,
    /// In order of time.
    pub stretches: Vec<Stretch>,
}

impl Timeline {
    pub fn device_seconds(&self) -> f64 {
        self.stretches.iter().flat_map(|s| &s.ledger).map(|row| row.device_seconds).sum()
    }
}

/// Sums one job's ledger entries into stretches.
pub struct Plotter<'a> {
    record: &'a JobRecord,
    period: Period,
    width_ms: i64,
    books: BTreeMap<i64, JobBook>,
}

impl<'a> Plotter<'a> {
    pub fn new(record: &'a JobRecord, period: Period, width_ms: i64) -> Self {
        Self { record, period, width_ms, books: BTreeMap::new() }
    }

    /// Ledgers must come in order of time, and none may be longer than a stretch.
    pub fn add(&mut self, ledger: &NodeHour) {
        for entry in ledger.entries.iter().filter(|entry| entry.job_id == self.record.id) {
            let book = self.books.entry(floor(ledger.start_ms, self.width_ms)).or_default();
            book.add(ledger.start_ms, accelerator_name(&entry.model), entry);
            entry.tally.iter().for_each(|tally| book.account.add(tally, None));
        }
    }

    pub fn finish(self) -> Timeline {
        let Self { record, period, width_ms, books } = self;
        let stretch = |(start, book): (i64, JobBook)| {
            let time = Period::new(start, start + width_ms).overlap(period)?;
            let job = job::describe(&book, record);
            let spread = book.steps.quantile(SPREAD.0).zip(book.steps.quantile(SPREAD.1));
            let typical = |(median, (low, high))| {
                let value = Figure::value(&median);
                Figure { low: value.min(low), high: value.max(high), ..median }
            };
            Some(Stretch {
                time,
                duty: job.duty,
                real_utilization: job.real_utilization,
                step_seconds: job.step_seconds,
                typical_step_seconds: job.step_seconds_median.zip(spread).map(typical),
                ledger: job.ledger,
            })
        };
        Timeline { period, width_ms, stretches: books.into_iter().filter_map(stretch).collect() }
    }
}

/// Each node's id with its minutes, in order.
pub type Evidence<'a> = [(&'a str, Vec<NodeMinute>)];

/// Judges stretches shorter than an hour as hours are judged. The evidence reaches [`LONG_IDLE`]
/// beyond them.
pub fn from_evidence(mut plotter: Plotter<'_>, jobs: &Jobs, evidence: &Evidence<'_>) -> Timeline {
    for time in plotter.period.units(plotter.width_ms) {
        let reach = time.padded(LONG_IDLE);
        let near = |minutes: &[NodeMinute]| {
            let before = |ms| minutes.partition_point(|evidence| evidence.minute.start_ms < ms);
            before(reach.from)..before(reach.to)
        };
        let nodes = || evidence.iter().map(|(id, minutes)| (id, &minutes[near(minutes)]));
        let mut reports = Reports::new(time);
        nodes().for_each(|(id, minutes)| reports.gather(id, minutes, jobs));
        let steps = reports.count();
        let judged = nodes().filter_map(|(_, minutes)| ledger::judge(time, minutes, jobs, &steps));
        ledger::close(judged.collect()).iter().for_each(|ledger| plotter.add(ledger));
    }
    plotter.finish()
}

/// The usual time from one minute in which the job reported a step to the next. Shorter stretches
/// would show gaps where it only had nothing to say. Absent with fewer than two such minutes.
pub fn reporting_interval(id: &str, jobs: &Jobs, evidence: &Evidence<'_>) -> Option<i64> {
    let reported = |evidence: &&NodeMinute| {
        let payers = Payers::new(evidence, jobs);
        evidence.minute.steps.iter().any(|report| payers.id(report.holder) == id)
    };
    let minutes = evidence.iter().flat_map(|(_, minutes)| minutes).filter(reported);
    let mut times: Vec<i64> = minutes.map(|evidence| evidence.minute.start_ms).collect();
    times.sort_unstable();
    let mut intervals: Vec<i64> =
        times.windows(2).map(|pair| pair[1] - pair[0]).filter(|ms| *ms >= MINUTE).collect();
    intervals.sort_unstable();
    intervals.get(intervals.len() * 3 / 4).copied()
}
