//! Which job has a node at a given time.
//!
//! The nodes form fixed groups, and each group runs one job after another.

use perstep_proto::v1::{Holder, Launcher, Output, Step};

use crate::chance::Chance;
use crate::node::DEVICES;

/// The sizes of the groups, in nodes. They repeat across the fleet.
const GROUPS: [u32; 11] = [1, 2, 1, 4, 8, 2, 1, 1, 4, 8, 32];
const MINUTE_MS: i64 = 60_000;
/// From one job's start to the next's.
const TURN_MS: (i64, i64) = (30 * MINUTE_MS, 480 * MINUTE_MS);
/// The group is free for this long before the next job.
const FREE_MS: i64 = 3 * MINUTE_MS;
/// A job loads its model for this long before it trains.
const LOADING_MS: i64 = MINUTE_MS;
/// Between two lines of a job's log.
const REPORT_MS: (i64, i64) = (1_000, 10_000);

pub struct Group {
    first_node: u32,
    nodes: u32,
    chance: Chance,
}

pub struct Job {
    pub chance: Chance,
    /// The node of rank 0, which writes the log.
    pub first_node: u32,
    nodes: u32,
    turn: i64,
    started_ms: i64,
}

impl Group {
    pub fn of(fleet: Chance, node: u32, fleet_nodes: u32) -> Self {
        let mut first_node = 0;
        let mut sizes = GROUPS.into_iter().cycle();
        let size = sizes.find(|size| {
            first_node += size;
            node < first_node
        });
        first_node -= size.unwrap_or(1);
        let nodes = size.unwrap_or(1).min(fleet_nodes - first_node);
        Self { first_node, nodes, chance: fleet.of(first_node) }
    }

    pub fn job_at(&self, time_ms: i64) -> Option<Job> {
        let turn_ms = TURN_MS.0 + self.chance.of(-1).below(TURN_MS.1 - TURN_MS.0);
        let shifted_ms = time_ms + self.chance.of(-2).below(turn_ms);
        let (turn, age_ms) = (shifted_ms / turn_ms, shifted_ms % turn_ms);
        let (chance, started_ms) = (self.chance.of(turn), time_ms - age_ms);
        let job = Job { chance, first_node: self.first_node, nodes: self.nodes, turn, started_ms };
        (age_ms < turn_ms - FREE_MS).then_some(job)
    }
}

impl Job {
    pub fn is_training(&self, time_ms: i64) -> bool {
        time_ms >= self.started_ms + LOADING_MS
    }

    pub fn holder(&self) -> Holder {
        let key = format!("{}{:05}", self.turn % 10_000, self.first_node);
        Holder {
            launcher: Launcher::Slurm.into(),
            launcher_id: key.clone(),
            key,
            name: format!("train_{}.py", self.first_node),
            user: format!("user{}", self.first_node % 23),
            account: format!("team{}", self.first_node % 7),
            framework: "pytorch".into(),
            arguments_hash: format!("{:016x}", self.chance.0),
            started_ms: Some(self.started_ms),
            pid: Some(10_000 + self.chance.below(1_000_000) as u32),
            output: Output::Followed.into(),
            expected_devices: Some(self.nodes * DEVICES),
            ..Holder::default()
        }
    }

    /// The lines of its log, one for each step, that are seen after `from_ms` and up to `to_ms`.
    pub fn steps(&self, from_ms: i64, to_ms: i64) -> Vec<Step> {
        let each_ms = REPORT_MS.0 + self.chance.of(-1).below(REPORT_MS.1 - REPORT_MS.0);
        let began_ms = self.started_ms + LOADING_MS;
        let done = |time_ms: i64| (time_ms - began_ms).max(0) / each_ms;
        let step = |number: i64| {
            let seconds = each_ms as f64 / 1e3;
            let logged = seconds * (1.0 + 0.01 * self.chance.of(-2).of(number).normal());
            Step {
                number: number.unsigned_abs(),
                end_ms: began_ms + number * each_ms,
                covered: (number > 1).then_some(1),
                ordinal: Some(number as u32 - 1),
                arrival_seconds: (number > 1).then_some(seconds),
                step_seconds: Some((logged * 1e4).round() / 1e4),
                tokens: Some(f64::from(self.nodes) * 524_288.0),
                ..Step::default()
            }
        };
        (done(from_ms) + 1..=done(to_ms)).map(step).collect()
    }
}
