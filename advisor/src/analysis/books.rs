//! Adds up a period's ledgers by job, node and accelerator, and puts prices on them.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use perstep_config::catalog;
use perstep_config::prices::{PriceBook, Rental};
use perstep_proto::v1::Cause;

use super::account::Account;
use super::facts::join_sightings;
pub use super::job_book::{JobBook, PastRun};
use super::namesakes;
use super::stock::{self, Stock};
use super::tariff::{Rate, Tariff};
use super::twins::Twins;
use crate::period::{MINUTE, Period};
use crate::records::{Condition, JobRecord, NodeHour, NodeRecord};

/// A node that has been silent for less than this is only between batches.
pub const BETWEEN_BATCHES: i64 = 2 * MINUTE;

/// Everything that was paid for in a period.
pub struct Books<'a> {
    pub prices: &'a PriceBook,
    pub period: Period,
    /// When they were opened.
    pub now: i64,
    /// Boxed, since a map leaves up to half of its room empty.
    pub jobs: BTreeMap<String, Box<JobBook>>,
    pub nodes: BTreeMap<String, NodeBook>,
    /// By catalog name, else by the driver's name.
    pub accelerators: BTreeMap<String, Account>,
    pub total: Account,
    /// The total by the start of each hour, with its causes and their cost alone.
    pub hours: BTreeMap<i64, Account>,
    /// The part of the total that no job held.
    pub unheld: Account,
    pub unobserved_device_seconds: f64,
    /// From the first to the last moment of the period at which any node was heard.
    pub observed: Option<Period>,
    /// By workload, the runs that the store knows and that lie outside the period.
    pub other_runs: BTreeMap<String, Vec<PastRun>>,
    /// They lack some of the fleet's ledgers, so their total bounds nothing.
    pub partial: bool,
    /// For an imported node that is another node's past, the id of that one.
    shown_as: BTreeMap<String, String>,
    stock: OnceLock<Stock>,
}

/// One node's part of the books.
#[derive(Clone, Debug, Default)]
pub struct NodeBook {
    pub record: NodeRecord,
    /// By device id.
    pub conditions: BTreeMap<String, Condition>,
    pub account: Account,
    /// Its unallocated device-seconds after the last hour in which any device was held or busy.
    pub lately_free_seconds: f64,
    /// What is wrong with its clock or its identity.
    pub warnings: Vec<String>,
    /// When it was retired or replaced, if it has been.
    pub ended_ms: Option<i64>,
    /// As of its latest ledger. Its jobs share them.
    pub labels: Arc<BTreeMap<String, String>>,
    /// For those labels.
    pub tariff: Tariff,
}

/// The name under which a model is shown.
pub fn accelerator_name(model: &str) -> &str {
    catalog::find(model).map_or(model, |known| &known.name)
}

impl NodeBook {
    fn note_conditions(&mut self, hour: &[Condition]) {
        // Nearly every hour has the same devices in the same order, and needs no search.
        let pairs = self.conditions.iter_mut().zip(hour);
        let alike = pairs.take_while(|((id, _), later)| **id == later.device_id);
        let done = alike.fold(0, |done, ((_, condition), later)| {
            condition.absorb(later);
            done + 1
        });
        for later in &hour[done..] {
            match self.conditions.get_mut(&later.device_id) {
                Some(condition) => condition.absorb(later),
                None => drop(self.conditions.insert(later.device_id.clone(), later.clone())),
            }
        }
    }

    fn note_use(&mut self, ledger: &NodeHour) {
        let tallies = || ledger.entries.iter().filter_map(|entry| entry.tally.as_ref());
        let free: f64 = tallies().map(|tally| tally.seconds_of(Cause::Unallocated)).sum();
        let used =
            tallies().any(|tally| tally.held_seconds + tally.seconds_of(Cause::Unexplained) > 0.0);
        self.lately_free_seconds = if used { 0.0 } else { self.lately_free_seconds + free };
    }
}

impl<'a> Books<'a> {
    /// Opens the books of a period of whole hours that may reach past `now`, and books the
    /// silences. A node that was not heard in it is left out, unless its silence is paid for.
    pub fn open(prices: &'a PriceBook, period: Period, now: i64, nodes: Vec<NodeRecord>) -> Self {
        let twins = Twins::among(&nodes);
        let shown_as = |id: &str| Some((id.to_owned(), twins.shown_as(id, period)?.to_owned()));
        let mut books = Self {
            shown_as: nodes.iter().filter_map(|node| shown_as(node.id())).collect(),
            prices,
            period,
            now,
            jobs: BTreeMap::new(),
            nodes: BTreeMap::new(),
            accelerators: BTreeMap::new(),
            total: Account::default(),
            unheld: Account::default(),
            unobserved_device_seconds: 0.0,
            observed: None,
            other_runs: BTreeMap::new(),
            partial: false,
            hours: BTreeMap::new(),
            stock: OnceLock::new(),
        };
        let mut pasts = Vec::new();
        for (kin, record) in namesakes::kin(&nodes, period).into_iter().zip(nodes) {
            let replaced = kin.replaced_ms;
            let heard = record.life().and_then(|life| life.overlap(period));
            books.observed = books.observed.into_iter().chain(heard).reduce(Period::hull);
            let ended_ms = books.retired_at(&record).into_iter().chain(replaced).min();
            books.add_silences(&record, heard.is_some(), ended_ms, &twins, &kin.elsewhere);
            let id = record.id().to_owned();
            if let Some(twin) = books.shown_as.get(&id) {
                pasts.push((twin.clone(), record.sightings));
            } else if heard.is_some() || books.nodes.contains_key(&id) {
                let node = books.nodes.entry(id).or_default();
                node.warnings = record.warnings(period).chain(kin.warnings).collect();
                (node.record, node.ended_ms) = (record, ended_ms);
            }
        }
        for (id, sightings) in pasts {
            let record = &mut books.nodes.entry(id).or_default().record;
            record.sightings = join_sightings([&record.sightings[..], &sightings].concat());
        }
        books
    }

    /// Takes in those of these runs that are not in the books. Ledgers must have been added first.
    pub fn recall<'r>(&mut self, runs: impl IntoIterator<Item = &'r JobRecord>) {
        for run in runs.into_iter().filter(|run| !self.jobs.contains_key(&run.id)) {
            self.other_runs.entry(run.workload()).or_default().extend(PastRun::of(run));
        }
    }

    /// The id under which a node's time is booked.
    pub fn shown_as<'s>(&'s self, node_id: &'s str) -> &'s str {
        self.shown_as.get(node_id).map_or(node_id, String::as_str)
    }

    pub fn stock(&self) -> &Stock {
        self.stock.get_or_init(|| stock::take(self))
    }

    /// Whatever was heard at or after this time was still going on at the end of the books.
    pub fn current_from(&self) -> i64 {
        self.observed.map_or(i64::MIN, |observed| observed.to - BETWEEN_BATCHES)
    }

    /// Adds a ledger. A job's ledgers must come in order of hour.
    pub fn add(&mut self, ledger: &NodeHour) {
        self.enter(ledger, true);
    }

    /// The same, but that it leaves out the accounts of nodes, accelerators and hours.
    pub fn add_to_payers(&mut self, ledger: &NodeHour) {
        self.enter(ledger, false);
    }

    fn enter(&mut self, ledger: &NodeHour, everywhere: bool) {
        let Some(node) = &ledger.node else { return };
        let id = self.shown_as(&node.id).to_owned();
        let book = self.nodes.entry(id).or_default();
        book.note_use(ledger);
        if *book.labels != node.labels {
            (book.labels, book.tariff) = (Arc::new(node.labels.clone()), Tariff::default());
        }
        book.note_conditions(&ledger.conditions);
        let provider =
            Some(&node.provider).filter(|it| !it.is_empty()).and_then(|it| it.parse().ok());
        for entry in &ledger.entries {
            let rental = Rental {
                model: &entry.model,
                node_devices: entry.node_devices,
                provider,
                labels: &node.labels,
                at_ms: ledger.start_ms,
            };
            let Rate { name: model, price, .. } = book.tariff.rate(self.prices, rental);
            let price = *price;
            let payer = if entry.job_id.is_empty() {
                &mut self.unheld
            } else {
                let job = self.jobs.entry(entry.job_id.clone()).or_default();
                job.add(ledger.start_ms, model, entry);
                job.add_ranks(node, entry);
                (job.provider, job.labels) = (provider, book.labels.clone());
                if price.is_none() {
                    job.unpriced_model = Some(model.clone());
                }
                &mut job.account
            };
            let Some(tally) = &entry.tally else { continue };
            payer.add(tally, price);
            self.total.add(tally, price);
            if everywhere {
                book.account.add(tally, price);
                self.accelerators.entry(model.clone()).or_default().add(tally, price);
                self.hours.entry(ledger.start_ms).or_default().add_causes(tally, price);
            }
        }
    }
}
