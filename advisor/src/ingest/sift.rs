//! Takes impossible readings out of a checked batch. What is taken out is unknown, and never zero.

use std::ops::RangeInclusive;

use perstep_proto::transport::MAX_INTERVAL_MS;
use perstep_proto::v1::{Batch, Column, EventKind, Frame, Metric, Source, Step};

use crate::period::Period;

/// From a nanosecond, below which rates overflow, to three years.
const SECONDS: RangeInclusive<f64> = 1e-9..=1e8;
/// Hundreds of times the peak of any device.
const TFLOPS: RangeInclusive<f64> = 1e-9..=1e7;
/// Tokens and samples, in a step or in a second.
const AMOUNTS: RangeInclusive<f64> = 1e-9..=1e12;
/// No clock is wrong by three thousand years.
const CLOCK_SECONDS: f64 = 1e11;
/// No fleet has a job on more devices.
const JOB_DEVICES: u32 = 10_000_000;
/// No agent drops more batches or samples, and sums of such counts cannot overflow.
const MOST_DROPPED: u64 = 1 << 48;

/// The readings that were taken out.
#[derive(Debug, Default)]
pub struct Rejected {
    pub count: u64,
    /// What the first of them was.
    pub example: &'static str,
}

impl Rejected {
    fn add(&mut self, count: usize, what: &'static str) {
        if self.count == 0 && count > 0 {
            self.example = what;
        }
        self.count += count as u64;
    }

    fn retain<T>(&mut self, all: &mut Vec<T>, what: &'static str, keep: impl FnMut(&T) -> bool) {
        let before = all.len();
        all.retain(keep);
        self.add(before - all.len(), what);
    }

    fn unless<T>(&mut self, value: &mut Option<T>, what: &'static str, keep: impl Fn(&T) -> bool) {
        self.add(value.take_if(|value| !keep(value)).is_some().into(), what);
    }
}

/// Afterwards everything in the batch lies within an hour of it.
pub fn sift(batch: &mut Batch) -> Rejected {
    let mut out = Rejected::default();
    let allowed = Period::new(batch.from_ms, batch.to_ms).padded(MAX_INTERVAL_MS);
    let mut parted = Vec::new();
    for frame in &mut batch.frames {
        sift_rows(frame, allowed, &mut out);
        sift_values(frame, &mut parted, &mut out);
    }
    batch.frames.append(&mut parted);
    batch.frames.retain(|frame| !frame.columns.is_empty() && !frame.end_ms.is_empty());

    batch.holdings.retain_mut(|held| {
        let kept = (held.from_ms.max(allowed.from), held.to_ms.min(allowed.to));
        let whole = kept == (held.from_ms, held.to_ms) && kept.0 <= kept.1;
        out.add((!whole).into(), "a holding's time");
        (held.from_ms, held.to_ms) = kept;
        kept.0 <= kept.1
    });
    out.retain(&mut batch.steps, "a step's time", |step| allowed.contains(step.end_ms));
    batch.steps.iter_mut().for_each(|step| sift_step(step, &mut out));
    out.retain(&mut batch.events, "an event's time or kind", |event| {
        allowed.contains(event.time_ms) && EventKind::try_from(event.kind).is_ok()
    });
    out.retain(&mut batch.losses, "a loss's size", |it| it.batches.max(it.samples) <= MOST_DROPPED);
    // A loss travels with any batch, so it may be later than this one.
    let dated = |time: &i64| (0..allowed.to * 2).contains(time);
    for time in batch.losses.iter_mut().flat_map(|loss| [&mut loss.from_ms, &mut loss.to_ms]) {
        out.unless(time, "a loss's time", dated);
    }
    if !(0..=batch.to_ms).contains(&batch.uptime_ms) {
        batch.uptime_ms = 0;
        out.add(1, "the uptime");
    }
    let Some(roster) = &mut batch.roster else { return out };
    if let Some(node) = &mut roster.node {
        out.unless(&mut node.clock_offset_seconds, "the clock's offset", |it| {
            it.abs() < CLOCK_SECONDS
        });
    }
    for device in &mut roster.devices {
        let possible = |bytes: &u64| Metric::MemoryUsed.encode(*bytes as f64) > Some(0);
        out.unless(&mut device.memory_bytes, "a device's memory", possible);
    }
    for holder in &mut roster.holders {
        out.unless(&mut holder.started_ms, "a job's start", dated);
        out.unless(&mut holder.expected_devices, "a job's size", |count| *count <= JOB_DEVICES);
    }
    out
}

fn kept<T: Copy>(values: &[T], keep: &[bool]) -> Vec<T> {
    values.iter().zip(keep).filter(|(_, keep)| **keep).map(|(value, _)| *value).collect()
}

fn sift_rows(frame: &mut Frame, allowed: Period, out: &mut Rejected) {
    let known_source = Source::try_from(frame.source).is_ok();
    let verdicts = || {
        let mut last = i64::MIN;
        frame.end_ms.iter().zip(&frame.interval_ms).map(move |(&end, &interval)| {
            let interval = i64::from(interval);
            let good = known_source
                && (1..=MAX_INTERVAL_MS).contains(&interval)
                && (allowed.from + interval..=allowed.to).contains(&end)
                && end > last;
            last = if good { end } else { last };
            good
        })
    };
    let bad = verdicts().filter(|good| !good).count();
    if bad > 0 {
        out.add(bad * frame.columns.len(), "a sample's time or source");
        let keep: Vec<bool> = verdicts().collect();
        frame.end_ms = kept(&frame.end_ms, &keep);
        frame.interval_ms = kept(&frame.interval_ms, &keep);
        frame.columns.iter_mut().for_each(|column| column.values = kept(&column.values, &keep));
    }
}

/// A column has a value in every row, so one that loses some goes into a frame of its own.
fn sift_values(frame: &mut Frame, parted: &mut Vec<Frame>, out: &mut Rejected) {
    let Frame { device, source, end_ms, interval_ms, columns } = frame;
    // A bit for each metric that has had its column.
    let mut seen = 0_u128;
    columns.retain(|column| {
        let (metric, values) = (column.metric(), &column.values);
        let repeated = seen & (1 << metric as u32) != 0;
        seen |= 1 << metric as u32;
        if metric == Metric::Unspecified || repeated {
            out.add(values.len(), "an unknown or repeated metric");
            return false;
        }
        let possible = metric.possible();
        let bad = values.iter().filter(|value| !possible.contains(*value)).count();
        if bad > 0 {
            out.add(bad, metric.as_str_name());
            let keep: Vec<bool> = values.iter().map(|value| possible.contains(value)).collect();
            parted.push(Frame {
                device: *device,
                source: *source,
                end_ms: kept(end_ms, &keep),
                interval_ms: kept(interval_ms, &keep),
                columns: vec![Column { metric: column.metric, values: kept(values, &keep) }],
            });
        }
        bad == 0
    });
}

fn sift_step(step: &mut Step, out: &mut Rejected) {
    let each = *SECONDS.start()..=SECONDS.end() / f64::from(step.covered.unwrap_or(1).max(1));
    for (figure, possible) in [
        (&mut step.clock_seconds, &SECONDS),
        (&mut step.arrival_seconds, &SECONDS),
        (&mut step.step_seconds, &each),
        (&mut step.data_wait_seconds, &each),
        (&mut step.device_tflops, &TFLOPS),
        (&mut step.device_tokens_per_second, &AMOUNTS),
        (&mut step.tokens, &AMOUNTS),
        (&mut step.samples, &AMOUNTS),
    ] {
        out.unless(figure, "a step's figure", |value| *value == 0.0 || possible.contains(value));
    }
}
