//! Adds up a period's ledgers by job, node and accelerator, and puts prices on them.

use std::collections::BTreeMap;

use perstep_config::catalog::{self, Accelerator};
use perstep_config::prices::{PriceBook, Provider, Rental};
use perstep_proto::v1::{Cause, NodeInfo};

use super::account::Account;
use super::course::Course;
use super::facts::join_sightings;
use super::jobs::Jobs;
use super::namesakes;
use super::twins::Twins;
use crate::period::{MINUTE, Period};
use crate::records::{Condition, Entry, JobRecord, NodeHour, NodeRecord, Rank, StepTally};

/// A node that has been silent for less than this is only between batches.
pub const BETWEEN_BATCHES: i64 = 2 * MINUTE;

/// Everything that was paid for in a period.
pub struct Books<'a> {
    pub prices: &'a PriceBook,
    pub period: Period,
    /// When they were opened.
    pub now: i64,
    pub jobs: BTreeMap<String, JobBook>,
    pub nodes: BTreeMap<String, NodeBook>,
    /// By catalog name, else by the driver's name.
    pub accelerators: BTreeMap<String, Account>,
    pub total: Account,
    /// The part of the total that no job held.
    pub unheld: Account,
    pub unobserved_device_seconds: f64,
    /// From the first to the last moment of the period at which any node was heard.
    pub observed: Option<Period>,
    /// By workload, the runs that the store knows and that lie outside the period.
    pub other_runs: BTreeMap<String, Vec<JobRecord>>,
    /// For an imported node that is another node's past, the id of that one.
    shown_as: BTreeMap<String, String>,
}

/// One job's part of the books.
#[derive(Clone, Debug, Default)]
pub struct JobBook {
    pub account: Account,
    pub steps: StepTally,
    pub course: Course,
    /// The catalog's names of the models that it held, else the driver's.
    pub models: Vec<String>,
    /// One of them that has no price.
    pub unpriced_model: Option<String>,
    /// The most that it held at once, and the most that worked in any one hour.
    pub devices: u32,
    pub working_devices: u32,
    /// Of the last node that it was seen on.
    pub provider: Option<Provider>,
    pub labels: BTreeMap<String, String>,
    /// By node id and device id, with the node's name.
    pub ranks: BTreeMap<(String, String), (String, Rank)>,
    /// The NVIDIA driver's version by node id, as of the job's first hour there.
    pub drivers: BTreeMap<String, String>,
    /// The hour being added, with its devices and working devices so far.
    current: (i64, u32, u32),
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
}

/// The name under which a model is shown.
pub fn accelerator_name(model: &str) -> &str {
    catalog::find(model).map_or(model, |known| &known.name)
}

impl JobBook {
    /// Its accelerator, if it has just one and the catalog knows it.
    pub fn accelerator(&self) -> Option<&'static Accelerator> {
        match &self.models[..] {
            [model] => catalog::find(model),
            _ => None,
        }
    }

    /// The devices that its steps ran on: those seen to work, or all where none was read.
    pub fn training_devices(&self) -> u32 {
        if self.working_devices > 0 { self.working_devices } else { self.devices }
    }

    pub(super) fn add(&mut self, hour_ms: i64, node: &NodeInfo, entry: &Entry) {
        if self.current.0 != hour_ms {
            self.current = (hour_ms, 0, 0);
        }
        self.current.1 += entry.devices;
        self.current.2 += entry.working_devices;
        self.devices = self.devices.max(self.current.1);
        self.working_devices = self.working_devices.max(self.current.2);
        let model = accelerator_name(&entry.model);
        if !model.is_empty() && !self.models.iter().any(|known| known == model) {
            self.models.push(model.to_owned());
        }
        self.course.add(hour_ms, entry);
        if let Some(steps) = &entry.steps {
            self.steps.absorb(steps);
        }
        for rank in &entry.ranks {
            let first = || {
                (
                    node.name.clone(),
                    Rank {
                        causes: Vec::new(),
                        delaying_seconds: 0.0,
                        arithmetic: None,
                        ..rank.clone()
                    },
                )
            };
            self.ranks
                .entry((node.id.clone(), rank.device_id.clone()))
                .or_insert_with(first)
                .1
                .absorb(rank);
        }
        if entry.devices > 0
            && !node.driver_version.is_empty()
            && !self.drivers.contains_key(&node.id)
        {
            self.drivers.insert(node.id.clone(), node.driver_version.clone());
        }
        self.provider = node.provider.parse().ok();
        self.labels.clone_from(&node.labels);
    }
}

impl NodeBook {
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

    /// Takes in, from all the jobs that are known, the other runs of the workloads of `present`.
    pub fn recall(&mut self, present: &Jobs, all: &Jobs) {
        self.other_runs = present.iter().map(|job| (job.workload(), Vec::new())).collect();
        for job in all.iter().filter(|job| !self.jobs.contains_key(&job.id)) {
            if let Some(runs) = self.other_runs.get_mut(&job.workload()) {
                runs.push(job.clone());
            }
        }
    }

    /// Whatever was heard at or after this time was still going on at the end of the books.
    pub fn current_from(&self) -> i64 {
        self.observed.map_or(i64::MIN, |observed| observed.to - BETWEEN_BATCHES)
    }

    /// Adds a ledger. A job's ledgers must come in order of hour.
    pub fn add(&mut self, ledger: &NodeHour) {
        let Some(node) = &ledger.node else { return };
        let id = self.shown_as.get(&node.id).unwrap_or(&node.id);
        self.nodes.entry(id.clone()).or_default().note_use(ledger);
        for later in &ledger.conditions {
            let known = &mut self.nodes.entry(id.clone()).or_default().conditions;
            match known.get_mut(&later.device_id) {
                Some(condition) => condition.absorb(later),
                None => drop(known.insert(later.device_id.clone(), later.clone())),
            }
        }
        for entry in &ledger.entries {
            let price = self.prices.price(Rental {
                model: &entry.model,
                node_devices: entry.node_devices,
                provider: node.provider.parse().ok(),
                labels: &node.labels,
                at_ms: ledger.start_ms,
            });
            let payer = if entry.job_id.is_empty() {
                &mut self.unheld
            } else {
                let job = self.jobs.entry(entry.job_id.clone()).or_default();
                job.add(ledger.start_ms, node, entry);
                if price.is_none() {
                    job.unpriced_model = Some(accelerator_name(&entry.model).to_owned());
                }
                &mut job.account
            };
            let Some(tally) = &entry.tally else { continue };
            let accounts = [
                payer,
                &mut self.total,
                &mut self.nodes.entry(id.clone()).or_default().account,
                self.accelerators.entry(accelerator_name(&entry.model).to_owned()).or_default(),
            ];
            accounts.into_iter().for_each(|account| account.add(tally, price));
        }
    }
}
