//! Decides what is read when, so that the cost stays the same however many trainers there are.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use perstep_proto::v1::{Metric, Source};

use super::Readings;
use super::cgroup::{Counters, Limits};
use super::holders::{self, Hold};
use super::trainer::Trainer;
use crate::source::Row;

const REPORT_MS: i64 = 1_000;
/// The time between looks grows by this much with each trainer, within these bounds.
const LOOK_MS_EACH: u64 = 25;
const LOOK_MS: (u64, u64) = (25, 200);
/// A job that has run this long has samples enough, and is looked at a third as often.
const SETTLED_MS: i64 = 120_000;
const SETTLED_EASE: u64 = 3;
/// Children and other threads get one look in this many.
const LOOKS_PER_LOOK_AROUND: u64 = 4;
/// The time between surveys grows by this much with each thread on the node, within these bounds.
const SURVEY_MS_EACH: i64 = 40;
const SURVEY_MS: (i64, i64) = (5_000, 30_000);
/// A new trainer, whose threads are still finding their roles, is surveyed five times as often.
const NEW_MS: i64 = 30_000;
const NEW_HASTE: i64 = 5;
/// After a longer pause of the agent, or of the machine, the counters say too little.
const STALE_MS: i64 = 5_000;
/// A trainer with too many tasks is left alone for this long.
const CROWDED_MS: i64 = 60_000;

struct Watched {
    trainer: Trainer,
    limits: Limits,
    counters: Counters,
    found_ms: i64,
    reported_ms: i64,
    surveyed_ms: i64,
}

#[derive(Default)]
pub struct Watch {
    root: PathBuf,
    holders: BTreeSet<u32>,
    /// By the trainer's pid.
    devices: BTreeMap<u32, Vec<String>>,
    watched: BTreeMap<u32, Watched>,
    /// Trainers with too many tasks to sample, and when each is tried again.
    crowded: BTreeMap<u32, i64>,
    looks: u64,
    due_ms: i64,
}

impl Watch {
    pub fn new(root: &Path) -> Self {
        Self { root: root.into(), ..Self::default() }
    }

    pub fn follow(&mut self, holds: Vec<Hold>, now_ms: i64) {
        self.holders = holds.iter().filter_map(|hold| hold.pid).collect();
        self.devices = holders::trainers(&self.root.join("proc"), &holds);
        self.watched.retain(|pid, _| self.devices.contains_key(pid));
        if self.watched.is_empty() {
            self.due_ms = now_ms + REPORT_MS;
        }
        self.open_missing(now_ms);
    }

    /// How long to wait for the next tick. It varies, so as not to keep time with a training step.
    pub fn pause_ms(&self, now_ms: i64) -> u64 {
        let until_due = (self.due_ms - now_ms).clamp(0, REPORT_MS).unsigned_abs();
        if self.watched.is_empty() {
            return until_due;
        }
        let settled = self.watched.values().all(|it| now_ms - it.found_ms > SETTLED_MS);
        let each = LOOK_MS_EACH * if settled { SETTLED_EASE } else { 1 };
        let mean = (self.watched.len() as u64 * each).clamp(LOOK_MS.0, LOOK_MS.1);
        fastrand::u64(mean * 3 / 4..=mean * 5 / 4).min(until_due)
    }

    /// Looks at every trainer, and once a second gives their rows.
    pub fn tick(&mut self, now_ms: i64) -> Vec<Row> {
        for Watched { trainer, .. } in self.watched.values_mut() {
            trainer.look(now_ms);
            if self.looks.is_multiple_of(LOOKS_PER_LOOK_AROUND) {
                trainer.look_around(&self.holders, now_ms);
            }
        }
        self.looks += 1;
        self.leave_crowded(now_ms);
        if now_ms < self.due_ms {
            return Vec::new();
        }
        self.due_ms = (self.due_ms + REPORT_MS).max(now_ms + REPORT_MS / 2);
        let rows = self.report(now_ms);
        self.open_missing(now_ms);
        rows
    }

    pub fn crowded(&self) -> Option<u32> {
        self.crowded.keys().next().copied()
    }

    /// A part of a trainer's tasks would give wrong readings, so it gives none.
    fn leave_crowded(&mut self, now_ms: i64) {
        let crowded = self.watched.extract_if(.., |_, it| it.trainer.is_crowded());
        self.crowded.extend(crowded.map(|(pid, _)| (pid, now_ms + CROWDED_MS)));
    }

    fn open_missing(&mut self, now_ms: i64) {
        self.crowded.retain(|pid, until_ms| now_ms < *until_ms && self.devices.contains_key(pid));
        for pid in self.devices.keys() {
            if !self.watched.contains_key(pid)
                && !self.crowded.contains_key(pid)
                && let Some(trainer) = Trainer::open(&self.root.join("proc"), *pid, now_ms)
            {
                let (limits, mut counters) = (Limits::read(&self.root, *pid), Counters::default());
                limits.report(&mut counters, REPORT_MS as f64);
                let [found_ms, reported_ms, surveyed_ms] = [now_ms; 3];
                let new = Watched { trainer, limits, counters, found_ms, reported_ms, surveyed_ms };
                self.watched.insert(*pid, new);
            }
        }
        self.leave_crowded(now_ms);
    }

    fn report(&mut self, now_ms: i64) -> Vec<Row> {
        let threads: usize = self.watched.values().map(|it| it.trainer.thread_count()).sum();
        let survey_ms = (threads as i64 * SURVEY_MS_EACH).clamp(SURVEY_MS.0, SURVEY_MS.1);
        let all_limits: Vec<Limits> = self.watched.values().map(|it| it.limits.clone()).collect();
        let mut rows = Vec::new();
        self.watched.retain(|pid, it| {
            let (interval_ms, unsurveyed_ms) = (now_ms - it.reported_ms, now_ms - it.surveyed_ms);
            if !(REPORT_MS / 4..=STALE_MS).contains(&interval_ms) {
                return interval_ms <= STALE_MS;
            }
            let mut write = |interval_ms, readings| {
                let devices = self.devices.get(pid).into_iter().flatten();
                rows.extend(devices.filter_map(|id| row(id, now_ms, interval_ms, &readings)));
            };
            let haste = if now_ms - it.found_ms < NEW_MS { NEW_HASTE } else { 1 };
            if unsurveyed_ms + REPORT_MS / 2 >= survey_ms / haste {
                let mut readings = it.trainer.survey(now_ms, unsurveyed_ms as f64);
                if it.trainer.is_crowded() {
                    return true;
                }
                readings.push((Metric::CpuLimit, it.limits.cores(&all_limits)));
                readings.extend(it.limits.report(&mut it.counters, unsurveyed_ms as f64));
                write(unsurveyed_ms, readings);
                let limits = Limits::read(&self.root, *pid);
                if limits != it.limits {
                    (it.limits, it.counters) = (limits, Counters::default());
                }
                it.surveyed_ms = now_ms;
            }
            it.reported_ms = now_ms;
            let readings = it.trainer.report(now_ms, interval_ms as f64);
            readings.map(|readings| write(interval_ms, readings)).is_some()
        });
        rows
    }
}

fn row(device_id: &str, end_ms: i64, interval_ms: i64, readings: &Readings) -> Option<Row> {
    let stored =
        |(metric, value): &(Metric, Option<f64>)| Some((*metric, metric.encode((*value)?)?));
    let values: Vec<(Metric, i64)> = readings.iter().filter_map(stored).collect();
    let interval_ms = u32::try_from(interval_ms).ok().filter(|_| !values.is_empty())?;
    Some(Row { device_id: device_id.into(), source: Source::Proc, end_ms, interval_ms, values })
}
