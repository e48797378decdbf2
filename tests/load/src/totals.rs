//! What was sent, in figures that a receiver's answers can be checked against.

use std::time::Duration;

use perstep_proto::v1::{Batch, Metric};
use serde_json::{Value, json};

#[derive(Default)]
pub struct Totals {
    batches: u64,
    samples: u64,
    duty_samples: u64,
    /// In ten-thousandths.
    duty_sum: i64,
    held_device_ms: i64,
    /// Of the requests, without the framing of HTTP.
    pub bytes: usize,
    /// From the sending of each request to its answer.
    pub waits: Vec<Duration>,
    /// The most that a batch was sent after its time.
    pub behind: Duration,
}

impl Totals {
    pub fn count(&mut self, batch: &Batch) {
        self.batches += 1;
        self.samples += batch.sample_count();
        let columns = batch.frames.iter().flat_map(|frame| &frame.columns);
        for duty in columns.filter(|column| column.metric == Metric::Duty as i32) {
            self.duty_samples += duty.values.len() as u64;
            self.duty_sum += duty.values.iter().sum::<i64>();
        }
        self.held_device_ms += batch.holdings.iter().map(|it| it.to_ms - it.from_ms).sum::<i64>();
    }

    pub fn json(mut self) -> Value {
        self.waits.sort_unstable();
        let wait_ms = |percent: usize| {
            let rank = (self.waits.len() * percent).div_ceil(100).checked_sub(1)?;
            Some(self.waits[rank].as_secs_f64() * 1e3)
        };
        json!({
            "batches": self.batches,
            "samples": self.samples,
            "duty_samples": self.duty_samples,
            "duty_sum": self.duty_sum,
            "held_device_seconds": self.held_device_ms / 1000,
            "bytes": self.bytes,
            "p50_ms": wait_ms(50),
            "p99_ms": wait_ms(99),
            "max_ms": wait_ms(100),
            "behind_ms": self.behind.as_secs_f64() * 1e3,
        })
    }
}
