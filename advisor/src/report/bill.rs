//! Divides a report's total into charges that add up to it.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashMap};

use perstep_proto::v1::{Cause, Charge, ChargeKind};

use super::part::{Part, prepaid_usd};
use crate::advice::workload::Workload;
use crate::analysis::account::Account;

/// With these limits a bill stays under 200 kB, and an account's total is whole in all but the
/// largest organisations.
pub const WORKLOAD_CHARGES: usize = 500;
const ACCOUNT_CHARGES: usize = 500;

type Line = (Charge, Account);

fn costliest_first<A: Borrow<Account>>(lines: impl Iterator<Item = (Charge, Vec<A>)>) -> Vec<Line> {
    let line = |(payer, parts): (Charge, Vec<A>)| {
        let account = Account::sum_of_causes(parts.iter().map(A::borrow));
        let cost = account.priced_cost();
        let charge = Charge {
            device_seconds: account.tally.seconds(),
            working_device_seconds: account.tally.seconds_of(Cause::Working),
            unpriced_device_seconds: account.unpriced_seconds,
            usd: cost.as_ref().and_then(|cost| cost.value),
            prepaid_usd: prepaid_usd(&account),
            basis: cost.map_or(0, |cost| cost.basis),
            ..payer
        };
        (charge, account)
    };
    let mut lines: Vec<Line> = lines.map(line).filter(|it| it.0.device_seconds > 0.0).collect();
    lines.sort_by(|(a, _), (b, _)| {
        b.usd().total_cmp(&a.usd()).then(b.device_seconds.total_cmp(&a.device_seconds))
    });
    lines
}

fn of_kind(kind: ChargeKind) -> Charge {
    Charge { kind: kind as i32, ..Charge::default() }
}

pub fn charges(part: &Part<'_>, workloads: &[Workload<'_>]) -> Vec<Charge> {
    let names: HashMap<&str, String> =
        workloads.iter().map(|one| (one.judged.job.workload.as_str(), one.name())).collect();
    let jobs: HashMap<&str, _> = part.runs.iter().map(|run| (&*run.job.id, &run.job)).collect();
    let mut groups: BTreeMap<_, Vec<&Account>> = BTreeMap::new();
    for (id, book) in &part.books.jobs {
        // A job whose record has expired is nobody's, but is still on the fleet's bill.
        let job = jobs.get(id.as_str());
        if job.is_some() || part.team.is_none() {
            let key = job.map(|job| (&job.account, &job.user, &job.workload, &job.accelerator));
            groups.entry(key).or_default().push(&book.account);
        }
    }
    let mut lines = costliest_first(groups.into_iter().map(|(key, parts)| {
        let mut payer = of_kind(ChargeKind::Workload);
        if let Some((account, user, workload, accelerator)) = key {
            (payer.account, payer.user) = (account.clone(), user.clone());
            payer.name = names.get(workload.as_str()).cloned();
            (payer.workload, payer.accelerator) = (Some(workload.clone()), accelerator.clone());
        }
        (payer, parts)
    }));

    let mut small: BTreeMap<Option<String>, Vec<Account>> = BTreeMap::new();
    for (charge, account) in lines.drain(WORKLOAD_CHARGES.min(lines.len())..) {
        small.entry(charge.account).or_default().push(account);
    }
    let mut accounts = costliest_first(small.into_iter().map(|(account, parts)| {
        (Charge { account, ..of_kind(ChargeKind::OtherWorkloads) }, parts)
    }));
    let rest = accounts.drain(ACCOUNT_CHARGES.min(accounts.len())..).map(|it| it.1).collect();
    let unheld = Vec::from_iter(part.team.is_none().then(|| part.books.unheld.clone()));
    let last = [(of_kind(ChargeKind::OtherAccounts), rest), (of_kind(ChargeKind::NoJob), unheld)];
    let all = lines.into_iter().chain(accounts).chain(costliest_first(last.into_iter()));
    all.map(|(charge, _)| charge).collect()
}
