//! Converts time since boot into Unix time, and keeps steps of the system clock out of the data.

use perstep_proto::transport::{CLOCK_TOLERANCE_MS, MAX_INTERVAL_MS};
use perstep_proto::v1::Step;

use crate::clock;

/// One offset serves for the sampler's life, so that intervals which meet go on meeting. The
/// daemon's uplink replaces it with that of the whole boot.
pub struct Timeline {
    pub offset_ms: i64,
    /// The system clock's offset at the last look.
    system_ms: i64,
    /// When it last jumped ahead, and how far.
    jump: Option<(i64, i64)>,
}

impl Timeline {
    pub fn new() -> Self {
        let offset_ms = clock::booted_ms();
        Self { offset_ms, system_ms: offset_ms, jump: None }
    }

    /// A log's timestamps come from the system clock, so a jump ahead would be one very long step.
    /// A jump back gives no interval at all.
    pub fn mend(&mut self, steps: &mut [Step]) {
        self.watch(clock::booted_ms(), clock::uptime_ms());
        steps.iter_mut().for_each(|step| self.take_out_jump(step));
    }

    fn watch(&mut self, system_ms: i64, uptime_ms: i64) {
        let moved_ms = system_ms - std::mem::replace(&mut self.system_ms, system_ms);
        // A log may be written, or flushed, this seldom.
        self.jump.take_if(|(at_ms, _)| uptime_ms - *at_ms > MAX_INTERVAL_MS);
        if moved_ms.abs() > CLOCK_TOLERANCE_MS {
            tracing::warn!("the system clock moved by {} s", moved_ms / 1000);
        }
        if moved_ms > CLOCK_TOLERANCE_MS {
            self.jump = Some((uptime_ms, moved_ms));
        }
    }

    fn take_out_jump(&self, step: &mut Step) {
        let Some(((_, jump_ms), stamped)) = self.jump.zip(step.clock_seconds) else { return };
        let (jump, waited) = (jump_ms as f64 / 1000.0, step.arrival_seconds.unwrap_or(0.0));
        if stamped > jump && stamped - waited > jump / 2.0 {
            step.clock_seconds = Some(stamped - jump);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_ahead_moves_no_date_and_is_taken_out_of_the_step_that_spans_it() {
        let mut timeline = Timeline { offset_ms: 0, system_ms: 0, jump: None };
        timeline.watch(600_000, 1);
        let mended = [(2.0, 2.0), (602.0, 2.0), (700.0, 700.0)].map(|(stamped, waited)| {
            let (clock_seconds, arrival_seconds) = (Some(stamped), Some(waited));
            let mut step = Step { clock_seconds, arrival_seconds, ..Step::default() };
            timeline.take_out_jump(&mut step);
            step.clock_seconds.unwrap()
        });
        assert_eq!((mended, timeline.offset_ms), ([2.0, 2.0, 700.0], 0));
        timeline.watch(600_000, 2 * MAX_INTERVAL_MS);
        assert_eq!(timeline.jump, None);
    }
}
