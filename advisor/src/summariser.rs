//! Keeps the store's summaries in step with its facts, by running analysis over what has changed.

mod ahead;
mod bounds;
mod evidence;
mod jobs;
mod ledgers;
mod live;
mod rest;
#[cfg(test)]
mod tests;
mod turn;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use perstep_config::Retention;

#[cfg(test)]
pub use self::bounds::{MOST_HOLDINGS_A_MINUTE, MOST_SIGHTINGS};
pub use self::jobs::job_records;
use self::live::Live;
use self::rest::Rests;
pub use self::turn::LONG_PASS;
use self::turn::{Held, Turn};
use crate::metrics::Intake;
use crate::store::{Shared, Store};

/// How many batches one pass takes, which bounds its memory and the work that a crash repeats.
const PASS_BATCHES: usize = 20_000;
/// A query first summarises a backlog up to this size, so that a small fleet's figures are current
/// to the second. A large fleet's queries do not wait, and see the last pass.
const QUICK_BATCHES: usize = 1_000;
const ALL_BATCHES: usize = usize::MAX >> 1;
/// The least time between two looks at live data while a backlog is worked through.
const LIVE_REST: Duration = Duration::from_secs(15);
/// After failing to catch up, queries do without for this many times as long as the attempt took.
const RETRY_REST: u32 = 4;

pub struct Summariser {
    store: Arc<dyn Store>,
    intake: Arc<Intake>,
    turn: Turn,
    live: Mutex<Live>,
    rests: Mutex<Rests>,
    /// Until when queries do not try to catch up.
    failing_until: Mutex<Option<Instant>>,
}

impl Summariser {
    pub fn new(store: Arc<dyn Store>) -> Self {
        let (intake, turn, live, rests, failing_until) = Default::default();
        Self { store, intake, turn, live, rests, failing_until }
    }

    /// Tells `intake` of the minutes that it passes over.
    pub fn with_intake(self, intake: Arc<Intake>) -> Self {
        Self { intake, ..self }
    }

    fn turn(&self) -> Held<'_> {
        self.turn.take()
    }

    fn live(&self) -> MutexGuard<'_, Live> {
        self.live.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn rests(&self) -> MutexGuard<'_, Rests> {
        self.rests.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Does what only a store that other advisors use needs.
    fn if_shared(&self, act: impl FnOnce(&dyn Shared) -> Result<()>) -> Result<()> {
        self.store.shared().map_or(Ok(()), act)
    }

    /// Summarises everything that any advisor had stored when it was called.
    pub fn catch_up(&self) -> Result<()> {
        let _turn = self.turn();
        self.if_shared(|store| store.adopt(ALL_BATCHES))?;
        self.work_through(PASS_BATCHES)?;
        self.rests().end();
        self.rebuild()
    }

    /// The same, but that a large fleet's ledgers may wait for a later call, and that advisors
    /// which are at work are left to do their own.
    pub fn keep_up(&self) -> Result<()> {
        let _turn = self.turn();
        self.if_shared(|store| store.adopt(0))?;
        self.work_through(PASS_BATCHES)
    }

    /// Catches up if that will be quick, and else takes just the live facts if that will be.
    pub fn freshen(&self) -> Result<()> {
        let failing_until = || self.failing_until.lock().unwrap_or_else(PoisonError::into_inner);
        let began = Instant::now();
        if self.rests().fleet_is_large(began) {
            return Ok(());
        }
        if failing_until().is_some_and(|end| began < end) {
            tracing::debug!("answering from older summaries, since catching up has just failed");
            return Ok(());
        }
        self.catch_up_if_quick().inspect_err(|_| {
            *failing_until() = Some(Instant::now() + began.elapsed() * RETRY_REST);
        })
    }

    fn catch_up_if_quick(&self) -> Result<()> {
        // A rebuild that is under way would take what is adopted for done.
        self.if_shared(|store| match self.turn.take_within(LONG_PASS) {
            Some(_turn) => store.adopt(QUICK_BATCHES),
            None => Ok(()),
        })?;
        let is_quick = || anyhow::Ok(self.store.backlog(ALL_BATCHES)?.batches <= QUICK_BATCHES);
        if self.store.backlog(1)?.batches == 0 && self.store.stale()?.is_empty() {
            return Ok(());
        }
        let patience = if is_quick()? { LONG_PASS } else { Duration::ZERO };
        let Some(_turn) = self.turn.take_within(patience) else { return Ok(()) };
        if is_quick()? { self.work_through(PASS_BATCHES) } else { self.take_live(QUICK_BATCHES) }
    }

    /// Goes through the backlog from its oldest, and keeps live data current meanwhile.
    fn work_through(&self, pass_batches: usize) -> Result<()> {
        let goal = self.store.backlog(ALL_BATCHES)?.ticket;
        let mut live_due = Instant::now();
        loop {
            let backlog = self.store.backlog(pass_batches)?;
            let (done, began) = (backlog.ticket >= goal, Instant::now());
            if !done && began >= live_due {
                self.take_live(ALL_BATCHES)?;
                // The backlog gets at least half of the time.
                live_due = Instant::now() + LIVE_REST.max(began.elapsed());
            }
            self.summarise(backlog)?;
            self.rebuild()?;
            if done {
                *self.live() = Live::default();
                return Ok(());
            }
        }
    }

    /// Summarises each node's newest facts out of turn, unless they are over `most` batches.
    fn take_live(&self, most: usize) -> Result<()> {
        let summarised = self.store.backlog(0)?.ticket;
        let live = self.live().part_of(self.store.backlog(ALL_BATCHES)?, summarised);
        if !(1..=most).contains(&live.batches) {
            return Ok(());
        }
        self.live().note(&live);
        self.summarise(live)?;
        self.rebuild()
    }

    pub fn maintain(&self, now_ms: i64, retention: Retention) -> Result<()> {
        let _turn = self.turn();
        // One advisor with a wrong clock must not expire what all have stored.
        let theirs_ms = self.store.shared().map(Shared::now_ms).transpose()?;
        self.store.maintain(theirs_ms.map_or(now_ms, |theirs| theirs.min(now_ms)), retention)
    }
}
