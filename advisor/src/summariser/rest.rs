//! Spaces out the rebuilding of a large fleet's ledgers.
//!
//! A ledger is judged afresh from its whole hour, so doing that every minute would cost far more
//! than everything else that is done with a batch.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// Up to this many nodes with agents, a rebuild is quick enough to follow every pass and precede a query.
pub const SMALL_FLEET: usize = 128;
/// With more, an hour that has been rebuilt waits this long. It stays listed as stale meanwhile.
const REST: Duration = Duration::from_secs(10 * 60);

/// When each hour was last rebuilt for a large fleet.
#[derive(Default)]
pub struct Rests(BTreeMap<i64, Instant>);

impl Rests {
    pub fn note(&mut self, hour_ms: i64, nodes: usize, began: Instant) {
        self.0.retain(|_, rebuilt| began.duration_since(*rebuilt) < 2 * REST);
        if nodes > SMALL_FLEET {
            self.0.insert(hour_ms, began);
        }
    }

    pub fn holds_back(&self, hour_ms: i64, now: Instant) -> bool {
        self.0.get(&hour_ms).is_some_and(|rebuilt| now.duration_since(*rebuilt) < REST)
    }

    pub fn fleet_is_large(&self, now: Instant) -> bool {
        self.0.values().any(|rebuilt| now.duration_since(*rebuilt) < 2 * REST)
    }

    pub fn end(&mut self) {
        self.0.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_hour_that_a_large_fleet_rebuilt_waits_and_not_for_ever() {
        let (mut rests, began) = (Rests::default(), Instant::now());
        rests.note(0, SMALL_FLEET, began);
        assert!(!rests.holds_back(0, began) && !rests.fleet_is_large(began));
        rests.note(0, SMALL_FLEET + 1, began);
        assert!(rests.holds_back(0, began + REST / 2) && !rests.holds_back(1, began));
        assert!(!rests.holds_back(0, began + REST) && rests.fleet_is_large(began + REST));
        assert!(!rests.fleet_is_large(began + 2 * REST));
    }
}
