//! Makes the `Report` message. This is pure: even the time comes from the books.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use perstep_config::Policy;
use perstep_proto::v1::{Figure, Kind, Outcome, Recommendation, Report, Team, WorkloadSpend};

use super::bill;
use super::part::{Part, by_cost, held_usage};
use super::previous::Previous;
use crate::advice::workload::{self, Workload};
use crate::analysis::account::Account;
use crate::analysis::books::Books;
use crate::analysis::job::Run;
use crate::analysis::pricing;
use crate::decisions::Sorted;
use crate::period::{Period, millis, timestamp};
use crate::{outcomes, parallel};

/// How long the lists are. A mail must stay under the 102 kB at which Gmail cuts it off.
pub const LISTED: usize = 10;
const LISTED_ADVICE: usize = 20;

/// What a report is made of.
pub struct Sources<'a> {
    pub books: &'a Books<'a>,
    /// All those in the books.
    pub runs: &'a [Run<'a>],
    /// The period of the same length just before, of the same team.
    pub previous: &'a Previous,
    pub advice: &'a Sorted,
    pub outcomes: &'a [Outcome],
}

/// The zone with an IANA name. No name means UTC.
pub fn time_zone(name: &str) -> Result<TimeZone, String> {
    if name.is_empty() || name.eq_ignore_ascii_case("UTC") {
        return Ok(TimeZone::UTC);
    }
    perstep_config::time_zone(name)
}

pub fn make(sources: &Sources<'_>, team: Option<&Team>, zone: &TimeZone) -> Report {
    let books = sources.books;
    let (part, policy) = (Part::new(books, sources.runs, team), Policy::default());
    let workloads = workload::group(books, part.runs.iter().copied(), &policy);
    let mut spends: Vec<WorkloadSpend> = parallel::map(&workloads, workload_spend);
    spends.sort_by(|a, b| match (&a.usage, &b.usage) {
        (Some(a), Some(b)) => by_cost(a, b),
        _ => std::cmp::Ordering::Equal,
    });
    let (spends, workload_count) = first(LISTED, spends);
    let previous = sources.previous.beside(books);
    let local = |ms: i64| {
        let time = Timestamp::from_millisecond(ms).unwrap_or(Timestamp::MAX);
        time.to_zoned_datetime(zone.clone()).strftime("%Y-%m-%dT%H:%M").to_string()
    };
    let Period { from, to } = books.period;
    let mut report = Report {
        start_time: Some(timestamp(from)),
        end_time: Some(timestamp(to)),
        create_time: Some(timestamp(books.now)),
        time_zone: zone.iana_name().unwrap_or("UTC").to_owned(),
        local_start: local(from),
        local_end: local(if books.now > from { to.min(books.now) } else { to }),
        team: team.cloned(),
        simulated: part.nodes.iter().flat_map(|it| &it.record.info).any(|it| it.simulated),
        total: Some(part.spend()),
        no_previous_reason: previous.as_ref().err().map(|reason| (*reason).to_owned()),
        previous: previous.ok(),
        coverage: Some(part.coverage()),
        charges: bill::charges(&part, &workloads),
        workloads: spends,
        workload_count,
        ..Report::default()
    };
    (report.accelerators, report.accelerator_count) = first(LISTED, part.accelerators());
    let prices = pricing::used(&part.by_accelerator(), books.now);
    (report.prices, report.price_count) = first(LISTED_ADVICE, prices);
    add_advice(&mut report, &part, sources.advice);
    add_outcomes(&mut report, &part, sources.outcomes);
    report
}

fn first<T>(most: usize, mut all: Vec<T>) -> (Vec<T>, u32) {
    let count = all.len() as u32;
    all.truncate(most);
    all.shrink_to_fit();
    (all, count)
}

fn sum<'a>(figures: impl Iterator<Item = &'a Figure>, source: &str) -> Option<Figure> {
    Some(Figure { source: source.into(), ..outcomes::total(figures)? })
}

fn workload_spend(workload: &Workload<'_>) -> WorkloadSpend {
    let job = &workload.judged.job;
    let account = Account::sum(workload.runs.iter().map(|run| &run.book.account));
    WorkloadSpend {
        workload: job.workload.clone(),
        name: workload.name(),
        run_count: workload.runs.len() as u32,
        usage: Some(held_usage(&account, "")),
        job_id: job.id.clone(),
        user: job.user.clone(),
        account: job.account.clone(),
        accelerator: job.accelerator.clone(),
        device_count: job.device_count,
        real_utilization: job.real_utilization.clone(),
        cost_per_iteration_usd: job.cost_per_iteration_usd.clone(),
    }
}

fn is_fault(advice: &Recommendation) -> bool {
    use Kind::*;
    matches!(
        advice.kind(),
        InvestigateXid | RepairMemory | FixCooling | RaisePowerLimit | RepairNvlink | AlignDrivers
    )
}

fn add_advice(report: &mut Report, part: &Part<'_>, advice: &Sorted) {
    let ours = |advice: &&Recommendation| part.owns(&advice.user, &advice.account);
    let in_force = Vec::from_iter(advice.recommendations.iter().filter(ours));
    let total = |figure: fn(&Recommendation) -> &Option<Figure>| {
        sum(in_force.iter().copied().flat_map(figure), "the advice in force")
    };
    report.weekly_saving_usd = total(|it| &it.weekly_saving_usd);
    report.weekly_prepaid_freed_usd = total(|it| &it.weekly_prepaid_freed_usd);
    report.weekly_device_hours_freed = total(|it| &it.weekly_device_hours_freed);
    report.hidden_count = advice.hidden.iter().filter(ours).count() as u32;
    report.recommendation_count = in_force.len() as u32;
    report.recommendations = in_force.into_iter().take(LISTED_ADVICE).cloned().collect();

    let faults = advice.recommendations.iter().filter(|it| is_fault(it)).filter_map(|fault| {
        if ours(&fault) {
            return Some(fault.clone());
        }
        // A node's loss may be several teams', so none of them is given the saving.
        let hurt = part.runs.iter().any(|run| fault.job_id.as_ref() == Some(&run.job.id));
        hurt.then(|| Recommendation {
            weekly_saving_usd: None,
            weekly_prepaid_freed_usd: None,
            weekly_device_hours_freed: None,
            ..fault.clone()
        })
    });
    (report.faults, report.fault_count) = first(LISTED, faults.collect());
}

fn add_outcomes(report: &mut Report, part: &Part<'_>, outcomes: &[Outcome]) {
    let ours = |outcome: &&Outcome| {
        outcome.recommendation.as_ref().is_some_and(|advice| {
            let accepted = advice.decision.as_ref().and_then(|made| made.time).map(millis);
            part.owns(&advice.user, &advice.account)
                && (outcome.change_time.is_some()
                    || accepted.is_none_or(|ms| ms < part.books.period.to))
        })
    };
    let all: Vec<Outcome> = outcomes.iter().filter(ours).cloned().collect();
    let source = "the runs before and after each change";
    report.achieved_weekly_saving_usd = sum(all.iter().flat_map(|o| &o.weekly_saving_usd), source);
    report.achieved_weekly_device_hours_freed =
        sum(all.iter().flat_map(|one| &one.weekly_device_hours_freed), source);
    (report.outcomes, report.outcome_count) = first(LISTED, all);
}
