//! Turns the history in Prometheus, or a server with its query API, into batches.
//!
//! An hour's batches depend only on the samples in and around that hour, and never on where an
//! import began or how its queries were split. That is why one can be repeated or resumed.

mod batches;
pub mod bookmark;
mod fetch;
#[cfg(test)]
pub mod fuzz;
mod grid;
mod holders;
mod nodes;
mod server;

use std::collections::{BTreeMap, BTreeSet};
use std::thread;

use anyhow::Result;
use perstep_config::prices::Provider;
use perstep_proto::v1::{Batch, Launcher};
use tokio::sync::mpsc;

use self::fetch::Fetcher;
pub use self::grid::SLOT;
pub use self::server::{Access, Credentials, Server};
use crate::analysis::facts;
use crate::analysis::twins::has_uuid;
use crate::period::{HOUR, Period, floor, seconds};
use crate::words::{count, duration, percent};

/// Longer windows would save few queries, and an interruption would lose more.
const LONGEST_WINDOW: i64 = 6 * HOUR;
/// Windows are sized to hold about this many samples, of 16 bytes each, but at least an hour.
const WINDOW_SAMPLES: usize = 2_000_000;
/// Less work than this without a job's label is the edges of jobs, and not worth a note.
const NOTABLE_NAMELESS: f64 = 0.01;

/// What stands in where labels say nothing.
#[derive(Clone, Debug, Default)]
pub struct Defaults {
    pub cluster: String,
    pub provider: Option<Provider>,
    pub accelerator: Option<String>,
}

/// The batches of the next stretch of time.
pub struct Window {
    pub until_ms: i64,
    pub batches: Vec<Batch>,
}

/// Reads a period of whole [`SLOT`]s in order, on a thread that stays a window ahead of the
/// receiver. An error is the last thing sent.
pub fn read(server: Server, defaults: Defaults, period: Period) -> mpsc::Receiver<Result<Window>> {
    let (sender, windows) = mpsc::channel(1);
    thread::spawn(move || {
        let (fetcher, mut from, mut length) = (Fetcher::new(server), period.from, HOUR);
        while from < period.to {
            let time = Period::new(from, period.to.min(floor(from, HOUR) + length));
            let most = if length > HOUR { 4 * WINDOW_SAMPLES } else { usize::MAX };
            let series = match fetcher.fetch(time.padded(grid::REACH), most) {
                Ok(Some(series)) => series,
                Ok(None) => {
                    length = HOUR;
                    continue;
                }
                Err(error) => return drop(sender.blocking_send(Err(error))),
            };
            let hours = time.units(HOUR).filter_map(|hour| hour.overlap(time));
            let of_hour = |hour| {
                let nodes = nodes::gather(&series, hour, &defaults).into_iter();
                nodes.flat_map(move |node| batches::of(&node, hour))
            };
            let window = Window { until_ms: time.to, batches: hours.flat_map(of_hour).collect() };
            let samples: usize = series.iter().map(|one| one.points.len()).sum();
            drop(series);
            if sender.blocking_send(Ok(window)).is_err() {
                return;
            }
            let fitting = length / HOUR * (WINDOW_SAMPLES as i64) / samples.max(1) as i64;
            (from, length) = (time.to, (fitting * HOUR).clamp(HOUR, LONGEST_WINDOW));
        }
    });
    windows
}

/// What an import has found.
#[derive(Default)]
pub struct Found {
    /// From the first sample to the last.
    pub covered: Option<Period>,
    /// A GPU's UUID, or else a device's id with its node's.
    devices: BTreeSet<String>,
    unnamed_models: BTreeSet<String>,
    /// By cluster and node name, when each device index was last seen.
    last_ms: BTreeMap<(String, String), BTreeMap<u32, i64>>,
    device_ms: i64,
    /// The part of `device_ms` from samples with no other near them.
    lone_ms: i64,
    held_ms: i64,
    nameless_ms: i64,
}

impl Found {
    pub fn add(&mut self, batch: &Batch) {
        let Some(roster) = &batch.roster else { return };
        let time = Period::new(batch.from_ms, batch.to_ms);
        self.covered = Some(self.covered.map_or(time, |known| known.hull(time)));
        let place = roster.node.as_ref().map(|node| (node.cluster.clone(), node.name.clone()));
        let last_ms = self.last_ms.entry(place.unwrap_or_default()).or_default();
        for device in roster.devices.iter().filter(|device| device.slice.is_none()) {
            last_ms.insert(device.index, time.to);
            let node = if has_uuid(device) { "" } else { facts::node_id(batch) };
            self.devices.insert(format!("{node}{}", device.id));
            self.device_ms += time.ms();
            self.lone_ms += if time.ms() == SLOT { SLOT } else { 0 };
            if perstep_config::catalog::find(&device.model).is_none() {
                self.unnamed_models.insert(device.model.clone());
            }
        }
        for held in &batch.holdings {
            self.held_ms += held.to_ms - held.from_ms;
            if roster.holders[held.holder as usize].launcher() == Launcher::Unspecified {
                self.nameless_ms += held.to_ms - held.from_ms;
            }
        }
    }

    /// Such as "1,536 device-hours of 64 devices".
    pub fn amount(&self) -> String {
        let hours = count((self.device_ms + HOUR / 2).unsigned_abs() / HOUR as u64, "device-hour");
        format!("{hours} of {}", count(self.devices.len() as u64, "device"))
    }

    /// What the user should know of a history that was asked for over `asked`.
    pub fn notes(&self, asked: Period) -> Vec<String> {
        let mut notes = Vec::new();
        let missing = self.covered.map_or(0, |covered| covered.from - asked.from);
        if missing >= HOUR {
            let missing = duration(seconds(missing));
            notes.push(format!("the server has no samples of the first {missing} of the period"));
        }
        if self.lone_ms * 2 > self.device_ms {
            notes.push(
                "most samples are too far apart to show the time between them, so device-hours and \
                 costs are far too low; give a server with samples at most 5 minutes apart"
                    .into(),
            );
        }
        let absences = self.last_ms.values().flat_map(|devices| {
            let node_ms = devices.values().copied().max().unwrap_or(0);
            devices.values().map(move |last_ms| node_ms - last_ms).filter(|ms| *ms >= HOUR)
        });
        let absences: Vec<i64> = absences.collect();
        if !absences.is_empty() {
            notes.push(format!(
                "{} vanished from nodes that went on; the {} after that may have been paid for, \
                 and no total includes that time",
                count(absences.len() as u64, "device"),
                count((absences.iter().sum::<i64>() / HOUR).unsigned_abs(), "device-hour")
            ));
        }
        let nameless = self.nameless_ms as f64 / self.held_ms.max(1) as f64;
        if nameless >= NOTABLE_NAMELESS {
            notes.push(format!(
                "{} of the time in use has no pod or hpc_job label, and goes to one nameless job \
                 for each node and day; turn on dcgm-exporter's Kubernetes or HPC job mapping",
                percent(nameless)
            ));
        }
        notes.extend(self.unnamed_models.iter().map(|model| match model.as_str() {
            "" => "some series name no model; give --accelerator".into(),
            _ => format!("the catalog does not know the model {model:?}; give --accelerator"),
        }));
        notes
    }
}

#[cfg(test)]
mod tests;
