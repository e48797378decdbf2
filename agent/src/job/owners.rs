//! The processes that own devices: each one's job, and its use of CPU.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use perstep_proto::v1::{self, DeviceKind, Metric};

use super::Look;
use super::found::Found;
use super::launcher::Chips;
use super::lens::Lens;
use super::process::Stat;
use super::record::tag;
use crate::source::{Process, Row};

/// What is known of a process that owns a device. It is identified once, unless its job's identity
/// is provisional or incomplete, or its share of a TPU slice changes.
pub struct Known {
    /// Absent when its job is of no interest.
    pub job: Option<Found>,
    /// As of the last look. Absent if it was never visible.
    pub stat: Option<Stat>,
    /// CPU time between the last two looks.
    used_ms: Option<i64>,
    chips: Option<Chips>,
    /// It was identified while a read of it, or of an ancestor, had not returned.
    incomplete: bool,
}

#[derive(Default)]
pub struct Owners {
    pub known: HashMap<Process, Known>,
}

/// The devices that each process owns.
pub fn devices(look: &Look) -> BTreeMap<&Process, BTreeSet<&str>> {
    let mut devices = BTreeMap::<_, BTreeSet<_>>::new();
    for owner in &look.owners {
        devices.entry(&owner.process).or_default().insert(owner.device_id.as_str());
    }
    devices
}

impl Owners {
    /// Gives the new job of each job that a process has left.
    pub fn update(&mut self, lens: &mut Lens, look: &Look) -> HashMap<String, String> {
        let mut before = std::mem::take(&mut self.known);
        let (mut renamed, table) = (HashMap::new(), lens.table.clone());
        for (process, devices) in devices(look) {
            let stat = match process {
                Process::Pid(pid) => lens.table.stat(*pid),
                Process::Served { .. } => None,
            };
            let chips = chips(look, process, &devices);
            let is_held_up = |stat: Option<&Stat>| stat.is_some_and(|stat| table.is_held_up(stat));
            let mut identify = |stat: Option<&Stat>| {
                lens.identify(process, stat, chips, look.incumbents.contains(process))
            };
            // Its pid may have been given to another process.
            let is_same = |known: &Known| match (&known.stat, &stat) {
                (Some(before), Some(now)) => before.started_ms == now.started_ms,
                _ => true,
            };
            let Some(mut known) = before.remove(process).filter(is_same) else {
                let job = identify(stat.as_ref());
                let incomplete = is_held_up(stat.as_ref());
                self.known
                    .insert(process.clone(), Known { job, stat, used_ms: None, chips, incomplete });
                continue;
            };
            // The driver goes on reporting a process for a while after it has gone.
            let is_there = known.stat.is_some() == stat.as_ref().is_some_and(|stat| !stat.exited);
            known.used_ms =
                known.stat.as_ref().zip(stat.as_ref()).map(|(a, b)| b.cpu_ms - a.cpu_ms);
            known.stat = known.stat.map(|before| stat.unwrap_or(before));
            let has_other_chips = chips.is_some() && known.chips != chips;
            let has_returned = known.incomplete && !is_held_up(known.stat.as_ref());
            if is_there
                && (has_other_chips
                    || has_returned
                    || known.job.as_ref().is_some_and(Found::is_provisional))
            {
                let job = identify(known.stat.as_ref());
                if let Some((old, new)) = known.job.as_ref().zip(job.as_ref()) {
                    renamed.insert(tag(&old.holder), tag(&new.holder));
                }
                (known.job, known.chips) = (job, chips);
                known.incomplete = is_held_up(known.stat.as_ref());
            }
            self.known.insert(process.clone(), known);
        }
        renamed.retain(|old, new| old != new);
        renamed
    }

    pub fn any_is_hidden(&self) -> bool {
        let is_pid = |process: &Process| matches!(process, Process::Pid(_));
        self.known
            .iter()
            .any(|(process, known)| is_pid(process) && known.stat.is_none() && known.job.is_some())
    }

    /// A sum that lacked one of a device's owners could make work look like idleness, so then
    /// there is none.
    pub fn cpu_rows(&self, look: &Look, since_ms: i64) -> Vec<Row> {
        let mut used_ms = BTreeMap::new();
        for (process, devices) in devices(look) {
            let part = self.known.get(process).and_then(|known| known.used_ms);
            for device_id in devices {
                let sum = used_ms.entry(device_id).or_insert(Some(0_i64));
                *sum = sum.zip(part).and_then(|(sum, part)| sum.checked_add(part));
            }
        }
        let row = |(device_id, used_ms): (&str, Option<i64>)| {
            let interval_ms = u32::try_from(look.now_ms - since_ms).ok()?;
            let cores = Metric::HolderCpu.encode(used_ms? as f64 / f64::from(interval_ms))?;
            Some(Row {
                device_id: device_id.into(),
                source: v1::Source::Proc,
                end_ms: look.now_ms,
                interval_ms,
                values: vec![(Metric::HolderCpu, cores)],
            })
        };
        used_ms.into_iter().filter_map(row).collect()
    }
}

fn chips(look: &Look, process: &Process, owned: &BTreeSet<&str>) -> Option<Chips> {
    let all = || look.devices.iter().filter(|device| device.kind() == DeviceKind::Tpu);
    let held = all().filter(|chip| owned.contains(chip.id.as_str())).count() as u32;
    let own = look.owners.iter().filter(|owner| owner.process == *process);
    let in_slice = own.filter_map(|owner| owner.expected_devices).max();
    (held > 0).then(|| Chips { held, on_host: all().count() as u32, in_slice })
}
