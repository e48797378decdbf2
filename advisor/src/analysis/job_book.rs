//! One job's part of the books. A large fleet's week has tens of thousands, so it is kept small.

use std::collections::BTreeMap;
use std::sync::Arc;

use perstep_config::catalog::{self, Accelerator};
use perstep_config::prices::Provider;
use perstep_proto::v1::NodeInfo;

use super::account::Account;
use super::course::Course;
use crate::records::{Entry, JobRecord, Rank, StepTally};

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
    pub labels: Arc<BTreeMap<String, String>>,
    /// In order of node id.
    pub seats: Vec<Seat>,
    accelerator: Option<&'static Accelerator>,
    /// The hour being added, with its devices and working devices so far.
    current: (i64, u32, u32),
}

/// A job on one node.
#[derive(Clone, Debug, Default)]
pub struct Seat {
    pub node_id: String,
    node_name: String,
    /// The NVIDIA driver's version as of the job's first hour there. Empty when unknown.
    pub driver: String,
    /// In order of device id.
    ranks: Vec<Rank>,
}

/// What advice needs of a run that lies outside the books' period.
pub struct PastRun {
    pub peak_memory_bytes: i64,
    pub nodes: usize,
    pub expected_devices: Option<u32>,
    pub framework: String,
}

impl PastRun {
    pub(super) fn of(record: &JobRecord) -> Option<Self> {
        let holder = record.holder.as_ref()?;
        Some(Self {
            peak_memory_bytes: record.peak_memory_bytes?,
            nodes: record.nodes.len(),
            expected_devices: holder.expected_devices,
            framework: holder.framework.clone(),
        })
    }
}

/// The item that `compare` finds in a sorted list, which is added if it is not there.
fn sorted_entry<T>(
    list: &mut Vec<T>,
    compare: impl FnMut(&T) -> std::cmp::Ordering,
    new: impl FnOnce() -> T,
) -> &mut T {
    let at = list.binary_search_by(compare).unwrap_or_else(|at| {
        list.insert(at, new());
        at
    });
    &mut list[at]
}

impl JobBook {
    /// Its accelerator, if it has just one and the catalog knows it.
    pub fn accelerator(&self) -> Option<&'static Accelerator> {
        self.accelerator
    }

    /// The devices that its steps ran on: those seen to work, or all where none was read.
    pub fn training_devices(&self) -> u32 {
        if self.working_devices > 0 { self.working_devices } else { self.devices }
    }

    /// Each with the name of its node.
    pub fn ranks(&self) -> impl Iterator<Item = (&String, &Rank)> {
        self.seats.iter().flat_map(|seat| seat.ranks.iter().map(|rank| (&seat.node_name, rank)))
    }

    /// Adds all of an entry but its money and its ranks. `model` is the name shown for the entry's.
    pub(super) fn add(&mut self, hour_ms: i64, model: &str, entry: &Entry) {
        if self.current.0 != hour_ms {
            self.current = (hour_ms, 0, 0);
        }
        self.current.1 += entry.devices;
        self.current.2 += entry.working_devices;
        self.devices = self.devices.max(self.current.1);
        self.working_devices = self.working_devices.max(self.current.2);
        if !model.is_empty() && !self.models.iter().any(|known| known == model) {
            self.accelerator = if self.models.is_empty() { catalog::find(model) } else { None };
            self.models.push(model.to_owned());
        }
        self.course.add(hour_ms, entry);
        if let Some(steps) = &entry.steps {
            self.steps.absorb(steps);
        }
    }

    pub(super) fn add_ranks(&mut self, node: &NodeInfo, entry: &Entry) {
        if self.seats.is_empty() {
            self.seats.reserve_exact(1);
        }
        let seat = sorted_entry(
            &mut self.seats,
            |seat| seat.node_id.cmp(&node.id),
            || Seat { node_id: node.id.clone(), node_name: node.name.clone(), ..Seat::default() },
        );
        if entry.devices > 0 && seat.driver.is_empty() {
            seat.driver.clone_from(&node.driver_version);
        }
        if seat.ranks.is_empty() {
            seat.ranks.reserve_exact(entry.ranks.len());
        }
        for (at, rank) in entry.ranks.iter().enumerate() {
            if let Some(known) = seat.ranks.get_mut(at).filter(|it| it.device_id == rank.device_id)
            {
                known.absorb(rank);
                continue;
            }
            let first =
                || Rank { device_id: rank.device_id.clone(), index: rank.index, ..Rank::default() };
            sorted_entry(&mut seat.ranks, |it| it.device_id.cmp(&rank.device_id), first)
                .absorb(rank);
        }
    }
}
