//! Turns faults into lost device time, of which no second is counted twice.

use std::collections::{BTreeMap, HashMap};

use perstep_proto::v1::{Basis, Cause, Figure, Launcher};

use super::{Fault, Runs};
use crate::analysis::account::Account;
use crate::analysis::books::NodeBook;
use crate::analysis::figure;
use crate::analysis::job::Run;
use crate::words::{count, number};

/// One device slowed one job.
pub struct Drag {
    pub job_id: String,
    /// The share of the device's working time for that job that it lost.
    pub share: Figure,
}

/// Time that was lost outright.
pub enum Loss {
    /// Device-seconds in which the node's devices could not be used.
    Outage(f64),
    /// This run repeated a start-up. `recurs` is false when too little was seen to give a weekly rate.
    Restart { job_id: String, recurs: bool },
}

/// What one fault lost.
pub struct Total {
    pub account: Account,
    pub seconds: Figure,
    /// The job that lost most, else the latest that had the device.
    pub job_id: Option<String>,
    pub wall_time: Option<Figure>,
    /// Another fault slows the same job, so mending this one alone may not speed it up.
    pub shared: bool,
    pub words: String,
}

/// What is needed of all faults to price each.
pub struct Losses<'a> {
    runs: &'a Runs<'a>,
    left: &'a dyn Fn(&Run<'_>) -> f64,
    /// By job: the worst of its drags, their sum, and how many faults they come from.
    drags: HashMap<String, (f64, f64, u32)>,
    /// By job: how many faults are blamed for its start-up.
    restarts: HashMap<String, u32>,
}

/// Whether the job's devices all wait for the slowest of them.
pub fn in_lockstep(run: &Run<'_>) -> bool {
    match run.job.launcher() {
        _ if run.job.serves => false,
        Launcher::Process | Launcher::Torchrun | Launcher::Tpu => true,
        _ => run.book.ranks().any(|(_, rank)| rank.rank.is_some_and(|rank| rank > 0)),
    }
}

fn by_job(fault: &Fault) -> BTreeMap<&str, Vec<&Drag>> {
    let mut jobs: BTreeMap<&str, Vec<&Drag>> = BTreeMap::new();
    fault.drags.iter().for_each(|drag| jobs.entry(&drag.job_id).or_default().push(drag));
    jobs
}

fn add(sum: &mut Figure, more: &Figure) {
    // A part that is only a range adds nothing to the likely value.
    sum.value = [sum.value, more.value].into_iter().flatten().reduce(|a, b| a + b);
    (sum.low, sum.high) = (sum.low + more.low, sum.high + more.high);
    sum.set_basis(sum.basis().max(more.basis()));
    if !sum.source.contains(&more.source) {
        let and = if sum.source.is_empty() { "" } else { " and " };
        sum.source = format!("{}{and}{}", sum.source, more.source);
    }
}

impl<'a> Losses<'a> {
    pub fn new<'f>(
        faults: impl Iterator<Item = &'f Fault>,
        runs: &'a Runs<'a>,
        left: &'a dyn Fn(&Run<'_>) -> f64,
    ) -> Self {
        let mut all = Self { runs, left, drags: HashMap::new(), restarts: HashMap::new() };
        for fault in faults {
            for (job_id, drags) in by_job(fault) {
                let (worst, sum, faults) = all.drags.entry(job_id.to_owned()).or_default();
                for drag in drags {
                    (*worst, *sum) = (worst.max(drag.share.high), *sum + drag.share.high);
                }
                *faults += 1;
            }
            for loss in &fault.losses {
                if let Loss::Restart { job_id, .. } = loss {
                    *all.restarts.entry(job_id.clone()).or_default() += 1;
                }
            }
        }
        all
    }

    /// The share of a job's working time that these of its drags lost. In lockstep the job loses
    /// what its slowest device does, once, and all its slow devices divide that between them.
    fn share(&self, run: &Run<'_>, drags: &[&Drag]) -> Figure {
        let weight = match self.drags.get(&run.job.id) {
            Some((worst, sum, _)) if in_lockstep(run) => worst / sum.max(f64::MIN_POSITIVE),
            _ => 1.0 / f64::from(run.book.training_devices().max(1)),
        };
        let mut share = Figure::default();
        drags.iter().for_each(|drag| add(&mut share, &figure::scaled(&drag.share, weight)));
        share
    }

    pub fn of(&self, fault: &Fault, node: &NodeBook) -> Total {
        let mut parts: Vec<(&Account, Figure)> = Vec::new();
        let (mut most, mut wall_time, mut shared) = ((0.0, None), None, false);
        let mut slowed = 0_u32;
        for (job_id, drags) in by_job(fault) {
            let Some(run) = self.runs.by_id.get(job_id) else { continue };
            let (account, share) = (&run.book.account, self.share(run, &drags));
            let unclaimed = account.tally.seconds() * (self.left)(run);
            let working = account.tally.seconds_of(Cause::Working);
            let lost = figure::scaled(&share, working.min(unclaimed));
            if lost.high > most.0 {
                most = (lost.high, Some(job_id));
                let of_all = figure::scaled(&share, working / account.tally.seconds());
                wall_time = in_lockstep(run).then(|| figure::rest(&of_all));
            }
            shared |= in_lockstep(run) && self.drags.get(job_id).is_some_and(|it| it.2 > 1);
            slowed += 1;
            parts.push((account, lost));
        }
        for loss in &fault.losses {
            parts.extend(self.outright(loss, node));
        }
        parts.retain(|(_, lost)| lost.high > 0.0);
        let mut seconds = Figure::default();
        parts.iter().for_each(|(_, lost)| add(&mut seconds, lost));
        let mut words = lost_in_words(&seconds, slowed);
        if shared {
            words += " Another fault slows the same job, and the loss is divided between them.";
        }
        let touched = fault.jobs.iter().find(|id| self.runs.by_id.contains_key(id.as_str()));
        let job_id = most.1.or(touched.map(String::as_str)).map(str::to_owned);
        let account = Account::sum(parts.iter().map(|(account, _)| *account));
        Total { account, seconds, job_id, wall_time, shared, words }
    }

    fn outright<'n>(&'n self, loss: &Loss, node: &'n NodeBook) -> Option<(&'n Account, Figure)> {
        match loss {
            Loss::Outage(seconds) => {
                let source = "the time in which the device was lost";
                Some((&node.account, figure::exact(*seconds, Basis::Measured, source)))
            }
            Loss::Restart { job_id, recurs } => {
                let account = &self.runs.by_id.get(job_id.as_str())?.book.account;
                let blamed = self.restarts.get(job_id).copied().unwrap_or(1);
                let seconds = account.tally.seconds_of(Cause::Startup) / f64::from(blamed);
                // The fault may never come again.
                let (value, source) = (recurs.then_some(seconds), "the start-up of restarts");
                Some((account, figure::ranged(value, 0.0, seconds, Basis::Inferred, source)))
            }
        }
    }
}

fn lost_in_words(seconds: &Figure, slowed_jobs: u32) -> String {
    let hours = |seconds: f64| number(seconds / 3600.0);
    let amount = match seconds.value {
        _ if seconds.high == 0.0 => return super::NOTHING_LOST.into(),
        Some(value) => format!("About {}", hours(value)),
        None => format!("Up to {}", hours(seconds.high)),
    };
    let jobs = (slowed_jobs > 0).then(|| format!(" across {}", count(slowed_jobs, "job")));
    format!("{amount} device-hours were lost{}.", jobs.unwrap_or_default())
}
