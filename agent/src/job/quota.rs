//! Keeps a storm of unrelated processes from making more jobs than an advisor takes from a node.
//! It would refuse the whole batch, with the devices' readings.

use perstep_proto::v1::{Problem, Source};

/// Jobs that hold a device, or lately did. It is half of what a batch may have.
const MOST_CURRENT: usize = 512;
/// Two such hours overlap one of the clock's, and are still within what the advisor takes in it.
const MOST_PER_HOUR: usize = 4_000;
const HOUR_MS: i64 = 3_600_000;

#[derive(Default)]
pub struct Quota {
    hour: i64,
    admitted: usize,
    current: usize,
    refused: bool,
}

impl Quota {
    /// Begins a look, with so many `current` jobs.
    pub fn renew(&mut self, now_ms: i64, current: usize) {
        let hour = now_ms / HOUR_MS;
        let admitted = if hour == self.hour { self.admitted } else { 0 };
        *self = Self { hour, admitted, current, refused: false };
    }

    /// Whether there is room for one more job.
    pub fn admit(&mut self) -> bool {
        let room = self.current < MOST_CURRENT && self.admitted < MOST_PER_HOUR;
        self.current += usize::from(room);
        self.admitted += usize::from(room);
        self.refused |= !room;
        room
    }

    pub fn problem(&self) -> Option<Problem> {
        self.refused.then(|| Problem {
            source: Source::Proc.into(),
            reading: "some jobs".into(),
            reason: format!("there are over {MOST_CURRENT} at once or {MOST_PER_HOUR} in an hour"),
            remedy: "look for a program that starts others without end".into(),
            ..Problem::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::{Host, look};
    use super::*;

    #[test]
    fn a_storm_of_strangers_is_cut_off_and_known_jobs_keep_their_devices() {
        let mut tracker = Host::new().machine(0);
        tracker.observe(&look(1000, &[("1", 9000)]));
        let storm = (100..2000).map(|pid| ("0", pid)).chain([("1", 9000)]);
        let report = tracker.observe(&look(2000, &Vec::from_iter(storm)));
        assert_eq!((tracker.holders().count(), report.holds.len()), (MOST_CURRENT, MOST_CURRENT));
        assert!(report.holds.iter().any(|hold| hold.device_id.as_deref() == Some("1")));
        assert!(report.problems.iter().any(|problem| problem.reading == "some jobs"));
    }

    #[test]
    fn an_hours_quota_returns_in_the_next() {
        let mut quota = Quota::default();
        let mut admit = |now_ms| {
            quota.renew(now_ms, 0);
            quota.admit()
        };
        assert_eq!((0..5000).filter(|now_ms| admit(*now_ms)).count(), MOST_PER_HOUR);
        assert!(admit(HOUR_MS));
    }
}
