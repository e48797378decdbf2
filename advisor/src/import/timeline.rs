//! Turns one device's samples, which are moments, into rows that cover intervals.

use perstep_proto::v1::Metric;

use super::Item;
use super::units::Quantity;

/// The contract's longest interval.
pub const MAX_INTERVAL_MS: i64 = 3_600_000;
/// A step of more than so many usual intervals, and more than this time, is a gap in the
/// recording. Anything shorter is a sampler that was held up.
const GAP_INTERVALS: i64 = 5;
const MIN_GAP_MS: i64 = 2000;

/// What happened to the samples of all devices.
#[derive(Default)]
pub struct Tally {
    pub rows: u64,
    pub merged: u64,
    pub out_of_order: u64,
    pub gaps: u64,
    pub impossible: u64,
}

/// Where rows go, and what they share.
pub struct Outlet<'a> {
    pub sink: &'a mut dyn FnMut(Item<'_>),
    pub metrics: Vec<Metric>,
    pub usual_ms: i64,
    pub tally: Tally,
    pub values: Vec<(Metric, i64)>,
}

/// One metric's readings in the row that is held back.
#[derive(Clone, Copy, Default)]
struct Sum {
    total: f64,
    count: u32,
    /// The stored form of a lone reading, which was made to see that it is possible.
    encoded: Option<i64>,
}

pub struct Timeline {
    device: u32,
    /// The time of the row that is held back, since the next sample may share it.
    held_ms: Option<i64>,
    sums: Vec<Sum>,
    given_ms: Option<i64>,
    previous_step_ms: i64,
    /// The energy counter at `given_ms`, in whole joules so that rounding does not add up.
    joules: Option<f64>,
    pub samples: i64,
}

impl Timeline {
    pub fn new(device: u32, metrics: usize) -> Self {
        let sums = vec![Sum::default(); metrics];
        Self {
            device,
            held_ms: None,
            sums,
            given_ms: None,
            previous_step_ms: 0,
            joules: None,
            samples: 0,
        }
    }

    /// `readings` are in natural units, one for each of the outlet's metrics.
    pub fn add(&mut self, time_ms: i64, readings: &[Option<f64>], outlet: &mut Outlet<'_>) {
        self.samples += 1;
        match self.held_ms {
            Some(held_ms) if time_ms > held_ms => self.flush(outlet),
            Some(held_ms) if time_ms == held_ms => outlet.tally.merged += 1,
            Some(held_ms) => {
                outlet.tally.out_of_order += 1;
                // One time far in the future must not shut out all the rows after it.
                let stray = self.given_ms.is_some_and(|given_ms| {
                    time_ms > given_ms && self.is_gap(held_ms - given_ms, outlet.usual_ms)
                });
                if !stray {
                    return;
                }
                self.sums.fill(Sum::default());
            }
            None => {}
        }
        self.held_ms = Some(time_ms);
        for (sum, (reading, metric)) in
            self.sums.iter_mut().zip(readings.iter().zip(&outlet.metrics))
        {
            let Some(reading) = *reading else { continue };
            let counter = *metric == Metric::Energy;
            let encoded = metric.encode(reading);
            if !(counter && reading >= 0.0) && encoded.is_none() {
                outlet.tally.impossible += 1;
            } else if sum.count > 0 && !counter && Quantity::of(*metric) != Quantity::Count {
                let (total, count) = (sum.total + reading, sum.count.saturating_add(1));
                *sum = Sum { total, count, encoded: None };
            } else {
                *sum = Sum { total: reading, count: 1, encoded: encoded.filter(|_| !counter) };
            }
        }
    }

    /// Two long steps alike in a row are a slower rate of sampling.
    fn is_gap(&self, step_ms: i64, usual_ms: i64) -> bool {
        let long = step_ms > (usual_ms * GAP_INTERVALS).max(MIN_GAP_MS);
        let repeated = (step_ms - self.previous_step_ms).abs() * GAP_INTERVALS < step_ms;
        step_ms > MAX_INTERVAL_MS || (long && !repeated)
    }

    pub fn flush(&mut self, outlet: &mut Outlet<'_>) {
        let Some(end_ms) = self.held_ms.take() else { return };
        let step_ms = self.given_ms.replace(end_ms).map(|given_ms| end_ms - given_ms);
        let tiling_ms = step_ms.filter(|&step_ms| !self.is_gap(step_ms, outlet.usual_ms));
        outlet.tally.gaps += u64::from(step_ms != tiling_ms);
        self.previous_step_ms = step_ms.unwrap_or(0);
        let joules_before = self.joules.take().filter(|_| tiling_ms.is_some());
        outlet.values.clear();
        for (sum, &metric) in self.sums.iter_mut().zip(&outlet.metrics) {
            let Sum { total, count: count @ 1.., encoded } = std::mem::take(sum) else { continue };
            let mut reading = total / f64::from(count);
            if metric == Metric::Energy {
                self.joules = Some(reading.round());
                let Some(before) = joules_before else { continue };
                reading = reading.round() - before;
            }
            match encoded.or_else(|| metric.encode(reading)) {
                Some(value) => outlet.values.push((metric, value)),
                None => outlet.tally.impossible += 1,
            }
        }
        outlet.tally.rows += u64::from(!outlet.values.is_empty());
        let interval_ms = tiling_ms.unwrap_or(outlet.usual_ms) as u32;
        (outlet.sink)(Item::Row {
            device: self.device,
            end_ms,
            interval_ms,
            values: &outlet.values,
        });
    }
}
