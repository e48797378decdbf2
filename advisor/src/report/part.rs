//! The part of the books that a report covers: all of them, or a team's jobs.

use std::collections::{BTreeMap, BTreeSet};

use perstep_proto::v1::{Basis, Cause, Coverage, Figure, Grouping, Spend, Team, Usage};

use crate::analysis::account::Account;
use crate::analysis::books::{Books, JobBook, NodeBook};
use crate::analysis::job::{self, Run};
use crate::analysis::jobs::Jobs;
use crate::analysis::utilization::real_utilization;
use crate::analysis::{figure, fleet};
use crate::period::Period;
use crate::records::JobRecord;

/// A mean is as well known as its parts, but for this much of it: one small job whose figure is a
/// guess should not relabel a measured fleet. Its range still widens the mean's.
const NEGLIGIBLE: f64 = 0.05;

pub struct Part<'a> {
    pub books: &'a Books<'a>,
    pub team: Option<&'a Team>,
    /// The costliest first.
    pub runs: Vec<&'a Run<'a>>,
    /// Their books.
    jobs: Vec<&'a JobBook>,
    /// Those that a team's jobs had, or all.
    pub nodes: Vec<&'a NodeBook>,
    pub total: Account,
}

pub fn check_team(team: &Team) -> Result<(), String> {
    let names = || team.accounts.iter().chain(&team.users);
    match names().next().is_none() || names().any(String::is_empty) {
        true => Err("a team needs at least one account or user, and none may be empty".into()),
        false => Ok(()),
    }
}

/// The dollars of an account that are owned or committed. Absent when nothing has a price.
pub fn prepaid_usd(account: &Account) -> Option<f64> {
    let prepaid = account.uses().iter().filter(|one| one.origin.terms().is_prepaid());
    account.origin().map(|_| prepaid.fold(0.0, |sum, one| sum + one.usd))
}

/// The usage of devices that were held in turns, and so have no count.
pub fn held_usage(account: &Account, accelerator: &str) -> Usage {
    Usage { device_count: None, ..fleet::usage(account, accelerator, 0) }
}

pub fn usd(usage: &Usage) -> Option<f64> {
    usage.cost_usd.as_ref()?.value
}

/// Orders by cost and then by time, the largest first.
pub fn by_cost(a: &Usage, b: &Usage) -> std::cmp::Ordering {
    let cost = |usage| usd(usage).unwrap_or(0.0);
    cost(b).total_cmp(&cost(a)).then(b.device_seconds.total_cmp(&a.device_seconds))
}

fn belongs(team: Option<&Team>, user: Option<&String>, account: Option<&String>) -> bool {
    let among = |names: &[String], name: Option<&String>| name.is_some_and(|it| names.contains(it));
    team.is_none_or(|team| among(&team.users, user) || among(&team.accounts, account))
}

fn has(team: Option<&Team>, job: &JobRecord) -> bool {
    let holder = job.holder.as_ref();
    let [user, account] = [holder.map(|it| &it.user), holder.map(|it| &it.account)];
    belongs(team, user.filter(|it| !it.is_empty()), account.filter(|it| !it.is_empty()))
}

impl<'a> Part<'a> {
    /// `runs` are all those in the books.
    pub fn new(books: &'a Books<'a>, runs: &'a [Run<'a>], team: Option<&'a Team>) -> Self {
        let runs = Vec::from_iter(runs.iter().filter(|run| has(team, run.record)));
        let jobs = runs.iter().map(|run| (run.book, run.record)).collect();
        Self { runs, ..Self::without_runs(books, jobs, team) }
    }

    /// One that is good for [`Self::spend`] alone.
    pub fn without_runs(
        books: &'a Books<'a>,
        mut jobs: Vec<(&'a JobBook, &'a JobRecord)>,
        team: Option<&'a Team>,
    ) -> Self {
        if team.is_none() {
            return Self::whole(books, jobs.into_iter().map(|(book, _)| book).collect());
        }
        jobs.retain(|(_, job)| has(team, job));
        let used: BTreeSet<_> = jobs.iter().flat_map(|(_, job)| job.nodes.keys()).collect();
        let nodes = used.into_iter().filter_map(|id| books.nodes.get(id)).collect();
        let jobs = Vec::from_iter(jobs.into_iter().map(|(book, _)| book));
        let total = Account::sum(jobs.iter().map(|book| &book.account));
        Self { books, team, runs: Vec::new(), jobs, nodes, total }
    }

    /// The same for the whole fleet.
    pub fn without_records(books: &'a Books<'a>) -> Self {
        Self::whole(books, job::by_cost(books).map(|(_, book)| book).collect())
    }

    fn whole(books: &'a Books<'a>, jobs: Vec<&'a JobBook>) -> Self {
        let (nodes, total) = (books.nodes.values().collect(), books.total.clone());
        Self { books, team: None, runs: Vec::new(), jobs, nodes, total }
    }

    pub fn owns(&self, user: &Option<String>, account: &Option<String>) -> bool {
        belongs(self.team, user.as_ref(), account.as_ref())
    }

    pub fn by_accelerator(&self) -> BTreeMap<String, Account> {
        if self.team.is_none() {
            return self.books.accelerators.clone();
        }
        let mut models: BTreeMap<&str, Vec<&Account>> = BTreeMap::new();
        for run in &self.runs {
            models.entry(run.job.accelerator()).or_default().push(&run.book.account);
        }
        models.into_iter().map(|(name, all)| (name.into(), Account::sum(all.into_iter()))).collect()
    }

    /// The costliest first.
    pub fn accelerators(&self) -> Vec<Usage> {
        let mut all = match self.team {
            None => fleet::fleet(self.books, &Jobs::default(), Grouping::Unspecified).accelerators,
            Some(_) => self.by_accelerator().iter().map(|(it, sum)| held_usage(sum, it)).collect(),
        };
        all.retain(|usage| usage.device_seconds > 0.0);
        all.sort_by(by_cost);
        all
    }

    pub fn spend(&self) -> Spend {
        let nodes = &self.nodes;
        let devices = nodes.iter().flat_map(|node| node.record.physical_devices()).count();
        let device_count = self.team.is_none().then_some(devices as u32);
        Spend {
            usage: Some(Usage { device_count, ..held_usage(&self.total, "") }),
            prepaid_usd: prepaid_usd(&self.total),
            real_utilization: self.real_utilization(),
            job_count: if self.team.is_some() { self.jobs.len() } else { self.books.jobs.len() }
                as u32,
            node_count: nodes.len() as u32,
        }
    }

    fn real_utilization(&self) -> Option<Figure> {
        let weighted = self.jobs.iter().filter_map(|book| {
            let tally = &book.account.tally;
            let figure = real_utilization(book).filter(|it| it.value.is_some())?;
            Some((figure, tally.seconds() - tally.seconds_of(Cause::NoData)))
        });
        let weighted: Vec<(Figure, f64)> = weighted.collect();
        let seconds = Some(weighted.iter().map(|it| it.1).sum::<f64>()).filter(|it| *it > 0.0)?;
        let mean = |part: &dyn Fn(&Figure) -> f64| {
            weighted.iter().map(|(figure, weight)| part(figure) * weight).sum::<f64>() / seconds
        };
        let weak = |basis: &Basis| mean(&|it| f64::from(it.basis() >= *basis)) > NEGLIGIBLE;
        let basis = [Basis::Estimated, Basis::Inferred].into_iter().find(weak);
        Some(figure::ranged(
            Some(mean(&Figure::value)),
            mean(&|it| it.low),
            mean(&|it| it.high),
            basis.unwrap_or(Basis::Measured),
            "the jobs' real utilization, weighted by their device time",
        ))
    }

    pub fn coverage(&self) -> Coverage {
        let seconds = |wanted: fn(&Run<'_>) -> bool| {
            let runs = self.runs.iter().filter(|run| wanted(run));
            runs.fold(0.0, |sum, run| sum + run.book.account.tally.seconds())
        };
        let nodes = &self.nodes;
        let count = |wanted: &dyn Fn(&NodeBook) -> bool| {
            nodes.iter().filter(|it| wanted(it)).count() as u32
        };
        let lossy = |node: &NodeBook| {
            let times = node.record.losses.iter().filter_map(|it| it.from_ms.zip(it.to_ms));
            let mut lost = times.map(|(from, to)| Period::new(from, to.max(from + 1)));
            lost.any(|time| time.overlap(self.books.period).is_some())
        };
        Coverage {
            observed_seconds: self.books.observed.map_or(0.0, Period::seconds),
            unobserved_device_seconds: Some(self.books.unobserved_device_seconds)
                .filter(|_| self.team.is_none()),
            job_device_seconds: seconds(|_| true),
            step_time_device_seconds: seconds(|run| run.job.step_seconds.is_some()),
            real_utilization_device_seconds: seconds(|run| {
                run.job.real_utilization.as_ref().is_some_and(|it| it.basis() != Basis::Estimated)
            }),
            limited_node_count: count(&|node| {
                !crate::render::fleet::problems(&fleet::node(node)).is_empty()
            }),
            lossy_node_count: count(&lossy),
        }
    }
}
