//! Repeats the small fleet's summaries under other names, and a week earlier.

use perstep_proto::stable_id;
use perstep_proto::v1::NodeInfo;

use super::fleet::ONE_OFF;
use crate::period::WEEK;
use crate::records::{JobRecord, NodeHour, NodeRecord, Restraint};

/// So many copies run the same workloads, which scatters a workload's runs over 25 nodes.
const SHARING: usize = 5;
const TEAMS: usize = 10;
/// One copy in so many has a device that overheats: one node in a hundred.
const HOT: usize = 20;

#[derive(Clone, Copy)]
pub struct Replica {
    pub number: usize,
    pub weeks_ago: i64,
}

impl Replica {
    /// Whether this is the small fleet itself.
    pub fn is_original(self) -> bool {
        self.number == 0 && self.weeks_ago == 0
    }

    fn own(self, id: &mut String) {
        if !id.is_empty() {
            *id = stable_id([format!("{id} {} {}", self.number, self.weeks_ago)]);
        }
    }

    fn name(self, node: &str) -> String {
        node.replacen('0', &self.number.to_string(), 1)
    }

    fn info(self, node: &mut NodeInfo) {
        (node.id, node.name) = (self.name(&node.id), self.name(&node.name));
    }

    /// As long as a GPU's UUID.
    fn device(self, id: &mut String) {
        if self.number > 0 {
            let hash = stable_id([self.name(id)]);
            *id = format!("GPU-{hash}-{hash}-00");
        }
    }

    fn shift<'a>(self, times: impl IntoIterator<Item = &'a mut i64>) {
        times.into_iter().for_each(|time| *time -= self.weeks_ago * WEEK);
    }

    /// The node, as it has been heard since this copy's week began.
    pub fn node(self, mut node: NodeRecord) -> NodeRecord {
        node.info.iter_mut().for_each(|info| self.info(info));
        node.devices.iter_mut().for_each(|device| self.device(&mut device.id));
        self.shift(node.sightings.first_mut().map(|first| &mut first.from_ms));
        node
    }

    pub fn job(self, mut job: JobRecord) -> JobRecord {
        if let Some(holder) = &mut job.holder {
            let group = self.number / SHARING;
            if group > 0 {
                holder.user += &format!("-{group}");
                holder.account += &format!("-{}", group % TEAMS);
            }
            if holder.name.starts_with(ONE_OFF) {
                self.own(&mut holder.arguments_hash);
            }
            self.own(&mut holder.key);
            self.own(&mut holder.meeting);
            // By this the benchmark finds the same job in the peer.
            let whole = if job.part_of.is_empty() { &job.id } else { &job.part_of };
            holder.launcher_id = format!("{whole}/{}", self.number);
            self.shift(&mut holder.started_ms);
        }
        for id in [&mut job.id, &mut job.part_of].into_iter().chain(&mut job.members) {
            self.own(id);
        }
        job.nodes = job.nodes.iter().map(|(id, name)| (self.name(id), self.name(name))).collect();
        self.shift([&mut job.first_ms, &mut job.last_ms]);
        self.shift([&mut job.first_work_ms, &mut job.first_steady_ms].into_iter().flatten());
        self.shift([&mut job.first_report_ms, &mut job.last_report_ms].into_iter().flatten());
        job
    }

    pub fn ledger(self, mut ledger: NodeHour) -> NodeHour {
        let hot = self.number % HOT == 1 && ledger.node.iter().any(|it| it.id.ends_with('0'));
        self.shift([&mut ledger.start_ms]);
        ledger.node.iter_mut().for_each(|info| self.info(info));
        for entry in &mut ledger.entries {
            self.own(&mut entry.job_id);
            entry.ranks.iter_mut().for_each(|rank| self.device(&mut rank.device_id));
            // As in every real ledger.
            entry.ranks.sort_by(|a, b| a.device_id.cmp(&b.device_id));
        }
        for device in &mut ledger.conditions {
            self.device(&mut device.device_id);
            self.shift(&mut device.read_ms);
            for spell in &mut device.spells {
                self.own(&mut spell.job_id);
                self.shift([&mut spell.last_ms]);
                if hot && device.index == 1 {
                    spell.set_restraint(Restraint::Heat);
                    spell.mhz_seconds *= 0.7;
                }
            }
        }
        ledger.conditions.sort_by(|a, b| a.device_id.cmp(&b.device_id));
        ledger
    }
}
