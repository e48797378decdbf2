//! The batches of one simulated node of eight H100s.

use perstep_proto::v1::{
    Batch, Column, Device, DeviceKind, Frame, Holding, Metric, NodeInfo, Roster, Source,
};

use crate::chance::Chance;
use crate::jobs::{Group, Job};
use crate::signals::{KINDS, Kind, Signal};

pub const DEVICES: u32 = 8;
pub const BATCH_MS: i64 = 5_000;
const SECONDS: i64 = BATCH_MS / 1000;
/// Every node has been up since the start of 2015.
const BOOTED_MS: i64 = 1_420_070_400_000;

pub struct Node {
    index: u32,
    chance: Chance,
    group: Group,
    /// Agents start at different moments, so their batches do not come together.
    phase_ms: i64,
    roster: Roster,
    boot_id: String,
}

fn uuid(chance: Chance) -> String {
    let hex = format!("{:016x}{:016x}", chance.of(0).0, chance.of(1).0);
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

impl Node {
    pub fn new(seed: u64, index: u32, fleet_nodes: u32) -> Self {
        let chance = Chance(seed).of(0).of(index);
        let node = NodeInfo {
            id: format!("{:016x}", chance.0),
            name: format!("node-{index:04}"),
            agent_version: env!("CARGO_PKG_VERSION").into(),
            driver_version: "590.48.01".into(),
            simulated: true,
            ..NodeInfo::default()
        };
        let device = |index: u32| Device {
            id: format!("GPU-{}", uuid(chance.of(index))),
            kind: DeviceKind::Gpu.into(),
            model: "NVIDIA H100 80GB HBM3".into(),
            index,
            pci_address: format!("0000:{:02x}:00.0", 0x18 + 0x12 * index),
            memory_bytes: Some(81_559 << 20),
            slice: None,
        };
        let devices = (0..DEVICES).map(device).collect();
        Self {
            index,
            chance,
            group: Group::of(Chance(seed).of(1), index, fleet_nodes),
            phase_ms: chance.of(-1).below(BATCH_MS),
            roster: Roster { node: Some(node), devices, holders: Vec::new() },
            boot_id: uuid(chance.of(-2)),
        }
    }

    /// When the batch of this number ends.
    pub fn end_ms(&self, number: i64) -> i64 {
        number * BATCH_MS + self.phase_ms
    }

    pub fn batch(&self, number: i64) -> Batch {
        let (from_ms, to_ms) = (self.end_ms(number - 1), self.end_ms(number));
        let mut batch = Batch {
            run_id: format!("{:016x}", self.chance.of(-3).0),
            sequence: number.unsigned_abs(),
            from_ms,
            to_ms,
            boot_id: self.boot_id.clone(),
            uptime_ms: (to_ms - BOOTED_MS).max(0),
            ..Batch::default()
        };
        let (job, mut roster) = (self.group.job_at(from_ms), self.roster.clone());
        for device in 0..DEVICES {
            let frames =
                KINDS.iter().filter_map(|kind| self.frame(number, device, kind, job.as_ref()));
            batch.frames.extend(frames);
        }
        if let Some(job) = job {
            let first_rank = (self.index - job.first_node) * DEVICES;
            let holding = |device: u32| {
                let (rank, device) = (Some(first_rank + device), Some(device));
                Holding { holder: 0, device, from_ms, to_ms, rank }
            };
            roster.holders.push(job.holder());
            batch.holdings = (0..DEVICES).map(holding).collect();
            batch.steps = if first_rank == 0 { job.steps(from_ms, to_ms) } else { Vec::new() };
        }
        Batch { roster: Some(roster), ..batch }
    }

    fn frame(&self, number: i64, device: u32, kind: &Kind, job: Option<&Job>) -> Option<Frame> {
        let seconds = (number - 1) * SECONDS + 1..=number * SECONDS;
        let due = seconds.filter(|second| second % kind.every_seconds == 0);
        let rows: Vec<i64> = due.map(|second| second / kind.every_seconds).collect();
        if rows.is_empty() || (job.is_none() && kind.source == Source::Proc) {
            return None;
        }
        // One thread reads all of a node's devices, so they are late together.
        let end_ms = |second: i64| {
            let late = self.chance.of(kind.lag_ms).of(second).below(kind.late.0) == 0;
            second * 1000 + self.phase_ms - kind.lag_ms + if late { kind.late.1 } else { 0 }
        };
        // The device's health is read in one round, and speaks for that round alone.
        let covered = if kind.source == Source::Nvml { 1 } else { kind.every_seconds };
        let interval_ms = |second: i64| (end_ms(second) - end_ms(second - covered)) as u32;

        let chance = self.chance.of(device).of(job.map_or(0, |job| job.chance.0 as i64));
        let training = job.is_some_and(|job| job.is_training(self.end_ms(number - 1)));
        let column = |signal: &Signal| {
            let values = match signal.metric {
                Metric::Processes | Metric::MemoryUsed if job.is_none() => vec![0; rows.len()],
                _ if training => signal.values(signal.training, chance, &rows),
                _ => signal.values(signal.idle, chance, &rows),
            };
            Column { metric: signal.metric.into(), values }
        };
        let seconds = || rows.iter().map(|row| row * kind.every_seconds);
        Some(Frame {
            device,
            source: kind.source.into(),
            end_ms: seconds().map(end_ms).collect(),
            interval_ms: seconds().map(interval_ms).collect(),
            columns: kind.signals.iter().map(column).collect(),
        })
    }
}
