//! How a job's use of its devices changed from hour to hour, so that it is judged as it is now.

use perstep_proto::v1::Cause;

use crate::records::Entry;

/// A job's recent behaviour is this many of its last hours with steady state: enough to take in an
/// epoch's end or an evaluation, and few enough to show a change on the day that it happens.
const RECENT_HOURS: usize = 6;

/// One hour of a job on all its nodes. Times are device-seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hour {
    start_ms: i64,
    pub devices: u32,
    pub working_devices: u32,
    pub seconds: f64,
    pub steady: f64,
    pub idle: f64,
    /// Peers' waiting for a starved rank is part of the stall.
    pub stall: f64,
    pub host_bound: f64,
    pub waiting_on_peer: f64,
}

impl Hour {
    fn has_unused_devices(&self) -> bool {
        self.working_devices < self.devices && self.idle > 0.0
    }
}

/// In order of time, as far back as its methods look.
#[derive(Clone, Debug, Default)]
pub struct Course(Vec<Hour>);

impl Course {
    pub fn add(&mut self, start_ms: i64, entry: &Entry) {
        if self.0.last().is_none_or(|hour| hour.start_ms != start_ms) {
            if self.0.len() == self.0.capacity() {
                self.forget();
            }
            self.0.push(Hour { start_ms, ..Hour::default() });
        }
        let (Some(hour), Some(tally)) = (self.0.last_mut(), &entry.tally) else { return };
        hour.devices += entry.devices;
        hour.working_devices += entry.working_devices;
        hour.seconds += tally.seconds();
        hour.steady += tally.steady_seconds;
        hour.idle += tally.seconds_of(Cause::IdleAllocated);
        hour.stall += tally.seconds_of(Cause::DataStall) + tally.peer_stall_seconds;
        hour.host_bound += tally.seconds_of(Cause::HostBound);
        hour.waiting_on_peer += tally.seconds_of(Cause::WaitingOnPeer) - tally.peer_stall_seconds;
    }

    /// Drops the hours that no later one can make matter again. All must be complete.
    fn forget(&mut self) {
        let mut steady = self.0.iter().enumerate().filter(|(_, hour)| hour.steady > 0.0);
        let recent_from = steady.nth_back(RECENT_HOURS).map_or(0, |(at, _)| at);
        let unused_from = self.0.len() - self.ending_unused(|_| true).len();
        self.0.drain(..recent_from.min(unused_from));
    }

    /// The last hours, as far back as each of them left a device unused and is as described.
    pub fn ending_unused(&self, described: impl Fn(&Hour) -> bool) -> &[Hour] {
        let other = self.0.iter().rposition(|hour| !hour.has_unused_devices() || !described(hour));
        &self.0[other.map_or(0, |at| at + 1)..]
    }

    /// A part's share of recent steady state, and the wall time of that. Absent while the job is
    /// too young for its recent hours to differ from its life.
    pub fn lately(&self, part: fn(&Hour) -> f64) -> Option<(f64, f64)> {
        let mut steady = self.0.iter().rev().filter(|hour| hour.steady > 0.0);
        let recent: Vec<&Hour> = steady.by_ref().take(RECENT_HOURS).collect();
        steady.next()?;
        let sum = |part: fn(&Hour) -> f64| recent.iter().map(|hour| part(hour)).sum::<f64>();
        let wall = sum(|hour| hour.steady / f64::from(hour.working_devices.max(1)));
        Some((sum(part) / sum(|hour| hour.steady), wall))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::Tally;

    fn entry(working_devices: u32, steady_seconds: f64, peer_stall_seconds: f64) -> Entry {
        let mut tally = Tally { steady_seconds, peer_stall_seconds, ..Tally::default() };
        let idle = f64::from(2 - working_devices);
        tally.book(Cause::IdleAllocated, perstep_proto::v1::Basis::Measured, idle);
        Entry { devices: 2, working_devices, tally: Some(tally), ..Entry::default() }
    }

    #[test]
    fn forgetting_old_hours_changes_no_answer() {
        let mut chance = fastrand::Rng::with_seed(1);
        let (mut short, mut whole) = (Course::default(), Course(Vec::with_capacity(1000)));
        let answers = |course: &Course| {
            (course.lately(|hour| hour.stall), course.ending_unused(|_| true).len())
        };
        let mut working = 2;
        for hour in 0..999 {
            working = if chance.u8(..15) == 0 { chance.u32(..3) } else { working };
            let entry = entry(working, f64::from(working * chance.u32(..3)), chance.f64());
            [&mut short, &mut whole].into_iter().for_each(|course| course.add(hour, &entry));
            assert_eq!(answers(&short), answers(&whole));
        }
        assert!(short.0.len() < whole.0.len() / 3);
    }
}
