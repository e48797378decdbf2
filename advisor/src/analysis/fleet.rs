//! The figures of the fleet and of its nodes.

use std::collections::BTreeMap;

use perstep_proto::v1::{Basis, Fleet, Grouping, Holder, Metric, Node, Usage};

use super::account::Account;
use super::books::{Books, NodeBook, accelerator_name};
use super::jobs::Jobs;
use super::{figure, namesakes};
use crate::period::timestamp;

pub fn usage(account: &Account, accelerator: &str, devices: usize) -> Usage {
    let duty = account.tally.mean(Metric::Duty);
    Usage {
        accelerator: (!accelerator.is_empty()).then(|| accelerator.to_owned()),
        device_count: Some(devices as u32),
        device_seconds: account.tally.seconds(),
        unpriced_device_seconds: account.unpriced_seconds,
        cost_usd: account.priced_cost(),
        duty: duty.map(|duty| figure::exact(duty, Basis::Measured, "device readings")),
        ledger: account.ledger(),
        ..Usage::default()
    }
}

fn models(node: &NodeBook) -> impl Iterator<Item = &str> {
    node.record.physical_devices().map(|device| accelerator_name(&device.model))
}

/// The jobs' spend by something that their holders say, and then the time that no job held.
fn by_holder(books: &Books<'_>, jobs: &Jobs, key: fn(&Holder) -> &String) -> Vec<Usage> {
    let mut accounts: BTreeMap<Option<&String>, Vec<&Account>> = BTreeMap::new();
    for (id, book) in &books.jobs {
        let name = jobs.get(id).and_then(|job| job.holder.as_ref()).map(key);
        accounts.entry(name.filter(|name| !name.is_empty())).or_default().push(&book.account);
    }
    let group = |account: &Account| Usage { device_count: None, ..usage(account, "", 0) };
    let held = accounts
        .into_iter()
        .map(|(name, all)| Usage { name: name.cloned(), ..group(&Account::sum(all.into_iter())) });
    let unheld = Usage { unheld: true, ..group(&books.unheld) };
    held.chain([unheld]).filter(|usage| usage.device_seconds > 0.0).collect()
}

/// `jobs` is needed only to group by user or account.
pub fn fleet(books: &Books<'_>, jobs: &Jobs, by: Grouping) -> Fleet {
    let devices: Vec<&str> = books.nodes.values().flat_map(models).collect();
    let of_model = |(name, account): (&String, &Account)| {
        usage(account, name, devices.iter().filter(|model| *model == name).count())
    };
    let mut accelerators: Vec<Usage> = books.accelerators.iter().map(of_model).collect();
    let named = |usage: &Usage, name: Option<&str>| Usage {
        name: name.map(str::to_owned),
        ..usage.clone()
    };
    let mut groups = match by {
        Grouping::Unspecified => Vec::new(),
        Grouping::User => by_holder(books, jobs, |holder| &holder.user),
        Grouping::Account => by_holder(books, jobs, |holder| &holder.account),
        Grouping::Accelerator => {
            accelerators.iter().map(|one| named(one, one.accelerator.as_deref())).collect()
        }
        Grouping::Node => {
            let name = namesakes::names(books.nodes.values().flat_map(|one| &one.record.info));
            let group = |one: &NodeBook| Usage {
                name: one.record.info.as_ref().map(&name),
                ..node_usage(one)
            };
            books.nodes.values().map(group).collect()
        }
    };
    let cost = |usage: &Usage| usage.cost_usd.as_ref().and_then(|cost| cost.value).unwrap_or(0.0);
    for list in [&mut accelerators, &mut groups] {
        list.sort_by(|a, b| cost(b).total_cmp(&cost(a)));
    }
    Fleet {
        start_time: Some(timestamp(books.period.from)),
        end_time: Some(timestamp(books.period.to)),
        node_count: books.nodes.len() as u32,
        job_count: books.jobs.len() as u32,
        total: Some(usage(&books.total, "", devices.len())),
        accelerators,
        groups,
        prices: books.prices_used(),
        unobserved_device_seconds: books.unobserved_device_seconds,
        simulated: books.nodes.values().flat_map(|node| &node.record.info).any(|i| i.simulated),
    }
}

fn node_usage(book: &NodeBook) -> Usage {
    let mut names: Vec<&str> = models(book).collect();
    let devices = names.len();
    names.sort_unstable();
    names.dedup();
    usage(&book.account, &names.join(" + "), devices)
}

pub fn node(book: &NodeBook) -> Node {
    let record = book.record.clone();
    Node {
        first_seen: record.life().map(|life| timestamp(life.from)),
        last_seen: record.life().map(|life| timestamp(life.to)),
        usage: Some(node_usage(book)),
        info: record.info,
        devices: record.devices,
        problems: record.problems,
        events: record.events,
        losses: record.losses,
        warnings: book.warnings.clone(),
        rejected_readings: None,
    }
}
