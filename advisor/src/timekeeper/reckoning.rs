//! Decides whether to believe the system clock, and what to tell an agent. It is pure.
//!
//! Each clock is held as the Unix time at which it says that this machine booted, which changes only
//! when the clock is set.

use std::collections::HashMap;

use perstep_proto::transport::{CLOCK_TOLERANCE_MS, EARLIEST_MS};

use crate::period::{DAY, HOUR, MINUTE, SECOND};
use crate::records::KeptTime;

/// A clock that has jumped is believed once it has stayed there this long. NTP mends a bad step
/// well within it.
const PROBATION: i64 = HOUR;
/// Long enough after a start for NTP to set the clock, and for agents to come back.
const SETTLING: i64 = 5 * MINUTE;
/// After a reboot, a clock that says that the advisor was away for longer may have jumped. No
/// retention is shorter.
const LONGEST_PLAIN_ABSENCE: i64 = DAY;
/// A machine may have slept, or been left off, this long.
const LONGEST_PAUSE: i64 = 31 * DAY;
/// Bounds memory, however many machines are made up.
pub const MOST_WITNESSES: usize = 10_000;
/// Every batch looks at the clock, so a vote of all witnesses that upholds a doubt stands this long.
const VOTE_STANDS: i64 = SECOND;

#[derive(Default)]
pub struct Reckoning {
    pub booted_ms: i64,
    doubt: Option<Doubt>,
    /// Until then the clock is what the hardware kept through a reboot.
    settled_uptime_ms: i64,
    /// By machine, its clock and the uptime at which it last asked. Empty while the time is sure.
    witnesses: HashMap<String, (i64, i64)>,
    next_vote_uptime_ms: i64,
}

#[derive(Clone, Copy)]
struct Doubt {
    system_ms: i64,
    since_uptime_ms: i64,
}

/// An agent that asks for the time.
pub struct Asker {
    /// Absent for this machine, whose clock is no second opinion.
    pub machine: Option<String>,
    pub booted_ms: i64,
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    Boot(i64),
    /// It is not known which clock is right, and soon may be.
    Wait,
    /// The agent must go by its own clock.
    Nothing,
}

fn agree(a_ms: i64, b_ms: i64) -> bool {
    a_ms.abs_diff(b_ms) <= CLOCK_TOLERANCE_MS.unsigned_abs()
}

impl Reckoning {
    pub fn new(booted_ms: i64) -> Self {
        Self { booted_ms, ..Self::default() }
    }

    /// Goes on from what was kept, in this boot or an earlier one.
    pub fn resume(kept: &KeptTime, boot_id: &str, system_ms: i64, uptime_ms: i64) -> Self {
        let since_uptime_ms = uptime_ms - kept.served_ms;
        let doubt = |system_ms| Some(Doubt { system_ms, since_uptime_ms });
        if !boot_id.is_empty() && kept.boot_id == boot_id {
            let doubt = kept.doubted_ms.and_then(|ahead_ms| doubt(kept.booted_ms + ahead_ms));
            let settled_uptime_ms = kept.settled_uptime_ms;
            return Self { doubt, settled_uptime_ms, ..Self::new(kept.booted_ms) };
        }
        let absence = system_ms + uptime_ms - kept.last_ms;
        let within = |absence, longest| (-CLOCK_TOLERANCE_MS..=longest).contains(&absence);
        let plain = within(absence, LONGEST_PLAIN_ABSENCE);
        let ran_on = kept.doubted_ms.is_some_and(|ahead| within(absence - ahead, LONGEST_PAUSE));
        Self {
            doubt: doubt(system_ms).filter(|_| ran_on && !plain),
            settled_uptime_ms: uptime_ms + SETTLING,
            ..Self::new(if plain { system_ms } else { kept.last_ms - uptime_ms })
        }
    }

    pub fn kept(&self, boot_id: String, uptime_ms: i64) -> KeptTime {
        // The witnesses are not kept, so a start must leave them time to speak again.
        let unopposed = self.doubt.filter(|doubt| !self.is_opposed(doubt.system_ms, uptime_ms));
        let served_ms = unopposed.map_or(0, |doubt| uptime_ms - doubt.since_uptime_ms);
        KeptTime {
            boot_id,
            booted_ms: self.booted_ms,
            last_ms: self.booted_ms + uptime_ms,
            doubted_ms: self.doubted_ms(),
            served_ms: served_ms.min(PROBATION - SETTLING),
            settled_uptime_ms: self.settled_uptime_ms,
        }
    }

    /// How far the system clock is ahead of the time believed, while it is doubted.
    pub fn doubted_ms(&self) -> Option<i64> {
        self.doubt.map(|doubt| doubt.system_ms - self.booted_ms)
    }

    pub fn look(&mut self, system_ms: i64, uptime_ms: i64) {
        let fresh = Doubt { system_ms, since_uptime_ms: uptime_ms };
        let doubt = self.doubt.take().filter(|it| agree(it.system_ms, system_ms)).unwrap_or(fresh);
        let vote_is_due = uptime_ms - doubt.since_uptime_ms >= PROBATION
            && system_ms + uptime_ms >= EARLIEST_MS
            && uptime_ms >= self.next_vote_uptime_ms;
        if vote_is_due {
            self.next_vote_uptime_ms = uptime_ms + VOTE_STANDS;
        }
        let proved = vote_is_due && !self.is_opposed(system_ms, uptime_ms);
        if proved || agree(system_ms, self.booted_ms) || self.booted_ms + uptime_ms < EARLIEST_MS {
            self.booted_ms = system_ms;
        } else {
            self.doubt = Some(doubt);
        }
        if self.is_sure(uptime_ms) {
            self.witnesses.clear();
        }
    }

    fn is_sure(&self, uptime_ms: i64) -> bool {
        self.doubt.is_none() && uptime_ms >= self.settled_uptime_ms
    }

    /// The clocks of the machines that have asked lately.
    fn clocks(&self, uptime_ms: i64) -> impl Iterator<Item = i64> {
        let lately = self.witnesses.values().filter(move |it| uptime_ms - it.1 < PROBATION);
        lately.map(|it| it.0)
    }

    /// Whether most clocks are nearer to the time believed than to the system's. A witness need not
    /// be exact to tell a week's absence from a jump of years, but one far behind both is unset.
    fn is_opposed(&self, system_ms: i64, uptime_ms: i64) -> bool {
        let set = self.clocks(uptime_ms).filter(|ms| *ms > system_ms.min(self.booted_ms) - DAY);
        let vote = |ms: i64| ms.abs_diff(system_ms).cmp(&ms.abs_diff(self.booted_ms)) as i64;
        set.map(vote).sum::<i64>() > 0
    }

    /// Whether the machine has a place among the witnesses, once the silent have given up theirs.
    fn make_room(&mut self, machine: &str, uptime_ms: i64) -> bool {
        if self.witnesses.len() < MOST_WITNESSES || self.witnesses.contains_key(machine) {
            return true;
        }
        self.witnesses.retain(|_, it| uptime_ms - it.1 < PROBATION);
        self.witnesses.len() < MOST_WITNESSES
    }

    /// Call it after [`Self::look`]. A time that is not sure is told only if another clock shows it
    /// too: the asker's, or those of half of the machines.
    pub fn answer(&mut self, asker: Option<Asker>, uptime_ms: i64) -> Answer {
        let is_set = |booted_ms: &i64| booted_ms + uptime_ms >= EARLIEST_MS;
        if self.is_sure(uptime_ms) {
            return Some(self.booted_ms).filter(is_set).map_or(Answer::Nothing, Answer::Boot);
        }
        let Some(Asker { machine, booted_ms: theirs_ms }) = asker else { return Answer::Nothing };
        let system_ms = self.doubt.map_or(self.booted_ms, |doubt| doubt.system_ms);
        let may_confirm = machine.is_some() || (system_ms - self.booted_ms).abs() <= LONGEST_PAUSE;
        if let Some(machine) = machine.filter(|machine| self.make_room(machine, uptime_ms)) {
            self.witnesses.insert(machine, (theirs_ms, uptime_ms));
        }
        let borne_out = || {
            let agreeing = self.clocks(uptime_ms).filter(|ms| agree(*ms, system_ms)).count();
            agreeing > 0 && agreeing * 2 >= self.clocks(uptime_ms).count()
        };
        let shown = if agree(theirs_ms, self.booted_ms) {
            Some(self.booted_ms)
        } else {
            ((may_confirm && agree(theirs_ms, system_ms)) || borne_out()).then_some(system_ms)
        };
        let overdue = self.doubt.is_some_and(|it| uptime_ms - it.since_uptime_ms >= PROBATION);
        match shown.filter(is_set) {
            Some(booted_ms) => Answer::Boot(booted_ms),
            None if overdue => Answer::Nothing,
            None => Answer::Wait,
        }
    }
}
