//! What is remembered of a run or a node, and the shares that can be read from that.

use perstep_config::prices::{PriceBook, Rental};
use perstep_proto::stable_id;
use perstep_proto::v1::{Cause, Job};

use crate::analysis::account::Account;
use crate::analysis::books::{Books, NodeBook, accelerator_name};
use crate::analysis::job::Run;
use crate::period::Period;
use crate::records::Snapshot;

fn hourly(account: &Account) -> Option<f64> {
    account.cost_of(3600.0)?.value
}

/// See [`Snapshot::family`].
pub fn family(run: &Run<'_>) -> String {
    match &run.record.holder {
        Some(held)
            if held.workload.is_empty() && !held.name.is_empty() && !held.user.is_empty() =>
        {
            stable_id([&run.record.cluster, &held.name, &held.user, &held.account])
        }
        _ => String::new(),
    }
}

impl Snapshot {
    pub fn of_run(books: &Books<'_>, run: &Run<'_>) -> Self {
        let (book, account) = (run.book, &run.book.account);
        let node = run.record.nodes.keys().find_map(|id| books.nodes.get(id)).map(|n| &n.record);
        let job =
            Job { ranks: Vec::new(), aliases: Vec::new(), unknowns: Vec::new(), ..run.job.clone() };
        Self {
            job: Some(Job { nodes: Vec::new(), ..job }),
            first_ms: run.record.first_ms,
            last_ms: run.record.last_ms.min(books.period.to),
            paid_devices: f64::from(book.devices) * account.tally.device_share(),
            working_devices: book.training_devices(),
            family: family(run),
            usd_per_hour: hourly(account),
            prepaid_share: account.prepaid_share(),
            provider: node
                .and_then(|n| Some(n.info.as_ref()?.provider.clone()))
                .unwrap_or_default(),
            labels: (*book.labels).clone(),
            node_devices: node.map_or(book.devices, |node| node.physical_devices().count() as u32),
        }
    }

    pub fn of_node(books: &Books<'_>, node: &NodeBook) -> Self {
        let heard = node.record.life().and_then(|life| life.overlap(books.period));
        let heard = heard.unwrap_or(Period::new(0, 0));
        let devices = || node.record.physical_devices();
        Self {
            job: Some(Job {
                id: node.record.id().to_owned(),
                accelerator: devices().next().map(|one| accelerator_name(&one.model).to_owned()),
                device_count: Some(devices().count() as u32),
                ledger: node.account.ledger(),
                ..Job::default()
            }),
            first_ms: heard.from,
            last_ms: heard.to,
            usd_per_hour: hourly(&node.account),
            prepaid_share: node.account.prepaid_share(),
            ..Self::default()
        }
    }

    pub fn job(&self) -> &Job {
        static NONE: std::sync::LazyLock<Job> = std::sync::LazyLock::new(Job::default);
        self.job.as_ref().unwrap_or(&NONE)
    }

    /// What a device-hour in its place costs at another time.
    pub fn price_at(&self, prices: &PriceBook, at_ms: i64) -> Option<f64> {
        let rental = Rental {
            model: self.job().accelerator.as_deref()?,
            node_devices: self.node_devices,
            provider: self.provider.parse().ok(),
            labels: &self.labels,
            at_ms,
        };
        prices.price(rental).map(|price| price.usd)
    }

    pub fn length_ms(&self) -> i64 {
        self.last_ms - self.first_ms
    }

    pub fn device_seconds(&self) -> f64 {
        self.job().ledger.iter().map(|row| row.device_seconds).sum()
    }

    /// The share of its paid time that went to a cause.
    pub fn share(&self, cause: Cause) -> f64 {
        let rows = self.job().ledger.iter().filter(|row| row.cause() == cause);
        rows.fold(0.0, |sum, row| sum + row.device_seconds) / self.device_seconds().max(1.0)
    }

    /// The share of its paid time that lay in steady state, its unused devices' included.
    pub fn steady_share(&self) -> f64 {
        (self.job().steady_seconds * self.paid_devices / self.device_seconds().max(1.0)).min(1.0)
    }

    pub fn has_unused_devices(&self) -> bool {
        self.working_devices < self.job().device_count.unwrap_or(0)
    }

    pub fn step_seconds(&self) -> Option<f64> {
        self.job().step_seconds.as_ref()?.value.filter(|seconds| *seconds > 0.0)
    }

    /// The work of a later run's iteration over the work of one of its own, where both log it.
    pub fn work_ratio(&self, after: &Self) -> Option<f64> {
        let (old, new) = (self.job(), after.job());
        let tokens = old.tokens_per_iteration.zip(new.tokens_per_iteration);
        let (old, new) = tokens.or(old.samples_per_iteration.zip(new.samples_per_iteration))?;
        (old > 0.0 && new > 0.0).then(|| new / old)
    }
}
