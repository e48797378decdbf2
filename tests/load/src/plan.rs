//! What to send, and when.

use std::ops::Range;
use std::time::Duration;

use clap::{Args, value_parser};
use perstep_load::node::{BATCH_MS, DEVICES, Node};

#[derive(Args, Clone, Copy)]
pub struct Plan {
    /// GPUs in the fleet, rounded up to nodes of eight
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    pub devices: u32,
    /// Send the batches that end after this Unix time, in milliseconds
    #[arg(long, value_parser = value_parser!(i64).range(1_000_000_000_000..10_000_000_000_000))]
    pub from_ms: i64,
    /// and at most this much later
    #[arg(long)]
    pub seconds: u32,
    /// Seconds of data to send in each second [default: as many as the receiver takes]
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    pub speed: Option<u32>,
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

impl Plan {
    /// In the order in which their batches fall due.
    pub fn nodes(&self) -> Vec<Node> {
        let count = self.devices.div_ceil(DEVICES);
        let mut nodes: Vec<_> =
            (0..count).map(|index| Node::new(self.seed, index, count)).collect();
        nodes.sort_by_key(|node| node.end_ms(self.batches(node).start));
        nodes
    }

    /// The numbers of a node's batches.
    pub fn batches(&self, node: &Node) -> Range<i64> {
        let first_after = |time_ms: i64| (time_ms - node.end_ms(0)) / BATCH_MS + 1;
        first_after(self.from_ms)..first_after(self.from_ms + i64::from(self.seconds) * 1000)
    }

    /// How long after the start a batch that ends then is sent. Absent without a pace.
    pub fn due(&self, end_ms: i64) -> Option<Duration> {
        Some(Duration::from_millis((end_ms - self.from_ms).unsigned_abs()) / self.speed?)
    }
}
