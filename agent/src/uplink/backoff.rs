//! How long to wait before connecting again.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(100);
/// An advisor that is only restarting is found again within this.
const SHORT: Duration = Duration::from_secs(2);
/// In a long outage a large fleet must not come back all at once.
const LONGEST: Duration = Duration::from_secs(30);
/// Between those two, the wait is this part of the outage so far.
const OUTAGE_DIVISOR: u32 = 10;

/// The wait after `failures` in a row, over an `outage`. Trying an advisor on this host costs
/// nobody anything, so that wait stays short.
pub fn delay(failures: u32, outage: Duration, is_local: bool) -> Duration {
    let longest = if is_local { SHORT } else { LONGEST };
    let ceiling = (outage / OUTAGE_DIVISOR).clamp(SHORT, longest);
    let doubled = FIRST.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1)));
    doubled.min(ceiling).mul_f64(0.5 + fastrand::f64() / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    #[test]
    fn waits_start_short_and_grow_only_in_a_long_outage_of_a_distant_advisor() {
        assert!(delay(1, Duration::ZERO, false) <= FIRST);
        assert!(delay(50, Duration::from_secs(15), false) <= SHORT);
        assert!((LONGEST / 2..=LONGEST).contains(&delay(u32::MAX, DAY, false)));
        assert!(delay(u32::MAX, DAY, true) <= SHORT);
    }

    #[test]
    fn agents_that_fail_together_do_not_return_together() {
        assert!((0..8).any(|_| delay(20, DAY, false) != delay(20, DAY, false)));
    }
}
