//! Joins steps that only a poor clock times, until together they are timed well.
//!
//! Timestamps in whole seconds would make steps of 0 s and 1 s. A container runtime stamps a line
//! when it gets it, and so gives all that a buffer held the time of its last line.

use perstep_proto::v1::Step;

/// Whole seconds are then at most 3% off, and 10% for what is left when a pool must end early.
pub(super) const EXACT_SECONDS: f64 = 30.0;
const FAIR_SECONDS: f64 = 10.0;
/// Lines that are stamped closer together than this were written at once.
const BURST_SECONDS: f64 = 0.002;
/// The rest of a burst is in the file by the next poll.
const BURST_WAIT_MS: i64 = 500;
/// No buffer holds more reports than this.
const LONGEST_BURST: u32 = 1024;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Clock {
    Exact,
    WholeSeconds,
    Relayed,
}

#[derive(Default)]
pub(super) struct Pool {
    /// The steps so far, the clock that timed them and the number of their reports.
    open: Option<(Step, Clock, u32)>,
    ready: Vec<Step>,
}

fn join(earlier: Step, later: Step) -> Step {
    let sum = |figure: fn(&Step) -> Option<f64>| Some(figure(&earlier)? + figure(&later)?);
    let steps = sum(|step| step.covered.map(f64::from));
    let waited = sum(|step| Some(step.data_wait_seconds? * f64::from(step.covered?)));
    Step {
        covered: earlier.covered.zip(later.covered).and_then(|(a, b)| a.checked_add(b)),
        clock_seconds: sum(|step| step.clock_seconds),
        arrival_seconds: sum(|step| step.arrival_seconds),
        data_wait_seconds: waited.zip(steps).map(|(waited, steps)| waited / steps),
        loss_not_finite: earlier.loss_not_finite || later.loss_not_finite,
        ..later
    }
}

impl Pool {
    pub fn push(&mut self, step: Step, clock: Clock) {
        let seconds = step.clock_seconds.filter(|_| step.step_seconds.is_none());
        let Some(seconds) = seconds.filter(|_| clock != Clock::Exact) else {
            self.release();
            return self.ready.push(step);
        };
        let joins = self.open.is_some_and(|(_, open, reports)| match clock {
            Clock::Relayed => open == clock && seconds < BURST_SECONDS && reports < LONGEST_BURST,
            _ => open == clock,
        });
        if !joins {
            self.release();
        }
        let (step, reports) = match self.open {
            Some((earlier, _, reports)) => (join(earlier, step), reports.saturating_add(1)),
            None => (step, 1),
        };
        self.open = Some((step, clock, reports));
        if clock == Clock::WholeSeconds && step.clock_seconds >= Some(EXACT_SECONDS) {
            self.release();
        }
    }

    pub fn waiting(&self) -> usize {
        self.ready.len()
    }

    pub fn release(&mut self) {
        let Some((mut step, clock, reports)) = self.open.take() else { return };
        let shortest = match clock {
            Clock::Relayed => BURST_SECONDS * f64::from(reports),
            _ => FAIR_SECONDS,
        };
        step.clock_seconds = step.clock_seconds.filter(|seconds| *seconds >= shortest);
        self.ready.push(step);
    }

    pub fn take(&mut self, now_ms: Option<i64>) -> Vec<Step> {
        let overdue = self.open.zip(now_ms).is_some_and(|((step, clock, _), now_ms)| {
            let wait_ms = match clock {
                Clock::Relayed => BURST_WAIT_MS,
                _ => EXACT_SECONDS as i64 * 1000,
            };
            now_ms.saturating_sub(step.end_ms) >= wait_ms
        });
        if overdue {
            self.release();
        }
        std::mem::take(&mut self.ready)
    }
}
