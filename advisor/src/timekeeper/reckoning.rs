//! Decides whether to believe the system clock. It is pure.
//!
//! Each clock is held as the Unix time at which it says that this machine booted, which changes only
//! when the clock is set.

use perstep_proto::transport::{CLOCK_TOLERANCE_MS, EARLIEST_MS};

use crate::period::{DAY, HOUR};

/// A clock that has jumped is believed once it has stayed there this long. NTP mends a bad step
/// well within it.
const PROBATION: i64 = HOUR;
/// After a reboot, a clock that says that the advisor was away for longer may have jumped. No
/// retention is shorter.
const LONGEST_PLAIN_ABSENCE: i64 = DAY;

pub struct Reckoning {
    pub booted_ms: i64,
    doubt: Option<Doubt>,
}

struct Doubt {
    system_ms: i64,
    since_uptime_ms: i64,
    /// Batches whose senders' clocks bear the system clock out, less those whose do not.
    support: i64,
}

fn agree(a_ms: i64, b_ms: i64) -> bool {
    (a_ms - b_ms).abs() <= CLOCK_TOLERANCE_MS
}

impl Reckoning {
    pub fn new(booted_ms: i64) -> Self {
        Self { booted_ms, doubt: None }
    }

    /// In another boot than the one in which the time was `last_ms`.
    pub fn after_reboot(last_ms: i64, system_ms: i64, uptime_ms: i64) -> Self {
        let absence = system_ms + uptime_ms - last_ms;
        let plain = (-CLOCK_TOLERANCE_MS..=LONGEST_PLAIN_ABSENCE).contains(&absence);
        Self::new(if plain { system_ms } else { last_ms - uptime_ms })
    }

    pub fn doubts(&self) -> bool {
        self.doubt.is_some()
    }

    pub fn look(&mut self, system_ms: i64, uptime_ms: i64) {
        if agree(system_ms, self.booted_ms) || self.booted_ms + uptime_ms < EARLIEST_MS {
            *self = Self::new(system_ms);
            return;
        }
        let fresh = Doubt { system_ms, since_uptime_ms: uptime_ms, support: 0 };
        let doubt = self.doubt.take().filter(|it| agree(it.system_ms, system_ms)).unwrap_or(fresh);
        let lasted = uptime_ms - doubt.since_uptime_ms >= PROBATION;
        match lasted && doubt.support >= 0 && system_ms + uptime_ms >= EARLIEST_MS {
            true => self.booted_ms = system_ms,
            false => self.doubt = Some(doubt),
        }
    }

    /// Takes in when this machine booted by another machine's clock.
    pub fn witness(&mut self, theirs_ms: i64) {
        if let Some(doubt) = &mut self.doubt {
            // A witness need not be exact to tell a week's absence from a jump of years.
            let near = doubt.system_ms.abs_diff(self.booted_ms) / 2;
            doubt.support +=
                if theirs_ms.abs_diff(doubt.system_ms) < near.min(HOUR as u64) { 1 } else { -1 };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::period::{MINUTE, WEEK};
    use crate::scenario::START;

    /// What is believed after the system clock has said `system_ms` for `hours`.
    fn after(mut reckoning: Reckoning, system_ms: i64, hours: i64, witness: Option<i64>) -> i64 {
        for uptime_ms in (0..=hours * 60).map(|minute| minute * MINUTE) {
            reckoning.look(system_ms, uptime_ms);
            witness.into_iter().for_each(|theirs_ms| reckoning.witness(theirs_ms));
        }
        assert_eq!(reckoning.doubts(), reckoning.booted_ms != system_ms);
        reckoning.booted_ms
    }

    #[test]
    fn a_jump_is_believed_after_an_hour_unless_the_agents_contradict_it() {
        for jumped in [START + 500 * WEEK, START - 3 * HOUR] {
            let after = |hours, witness| after(Reckoning::new(START), jumped, hours, witness);
            assert_eq!([after(0, Some(jumped)), after(100, Some(START))], [START; 2]);
            assert_eq!([after(1, Some(jumped + MINUTE)), after(1, None)], [jumped; 2]);
        }
    }

    #[test]
    fn an_unset_clock_is_never_believed_and_its_setting_is_at_once() {
        assert_eq!(after(Reckoning::new(START), 0, 100, None), START);
        assert_eq!(after(Reckoning::new(0), START, 0, None), START);
    }

    #[test]
    fn after_a_reboot_a_clock_that_went_back_or_days_ahead_is_doubted() {
        let believed =
            |system_ms| after(Reckoning::after_reboot(START, system_ms, 0), system_ms, 0, None);
        assert_eq!([START - HOUR, START + WEEK].map(believed), [START; 2]);
        assert_eq!(believed(START + HOUR), START + HOUR);
    }
}
