//! Warnings that outsiders can cause, and that must not flood the log.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// The least time between two lines of one kind.
const REST: Duration = Duration::from_secs(60);

/// For each kind, when it was last logged and how many have been held back since.
#[derive(Default)]
pub struct Notices(Mutex<HashMap<&'static str, (Instant, u64)>>);

impl Notices {
    pub fn warn(&self, kind: &'static str, line: impl FnOnce() -> String) {
        match self.turn(kind, Instant::now()) {
            None => {}
            Some(0) => tracing::warn!("{}", line()),
            Some(held) => {
                tracing::warn!("{} (and {held} like it since the last such line)", line())
            }
        }
    }

    /// How many were held back, if it is this one's turn.
    fn turn(&self, kind: &'static str, now: Instant) -> Option<u64> {
        let mut kinds = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, held)) = kinds.get_mut(kind).filter(|(last, _)| now - *last < REST) {
            *held += 1;
            return None;
        }
        Some(kinds.insert(kind, (now, 0)).map_or(0, |(_, held)| held))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_gets_a_line_a_minute_which_counts_those_held_back() {
        let (notices, start) = (Notices::default(), Instant::now());
        let turns = [("a", 0), ("a", 1), ("b", 2), ("a", 59), ("a", 60), ("a", 61), ("a", 500)]
            .map(|(kind, second)| notices.turn(kind, start + Duration::from_secs(second)));
        assert_eq!(turns, [Some(0), None, Some(0), None, Some(2), None, Some(1)]);
    }
}
