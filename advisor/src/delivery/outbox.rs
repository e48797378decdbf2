//! Gets each stored report to each of its destinations, and records how that went.
//!
//! An attempt is recorded before it begins, and its outcome after. So a store that cannot be
//! written sends nothing, and a message goes twice only after a crash between the two, or where
//! the receiver took it and did not say so.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, TryLockError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use perstep_config::AdvisorConfig;
use perstep_proto::v1::{Delivery, DeliveryState};

use super::archive::Archive;
use super::destination::{self, Destination, Lane, Patience, UNCONFIRMED, lane};
use super::letter::Letter;
use super::lock;
use crate::period::{HOUR, MINUTE, millis, timestamp};
use crate::store::Store;
use crate::words;

/// The wait after a failure doubles from the first to the longest.
const FIRST_WAIT: i64 = MINUTE;
const LONGEST_WAIT: i64 = HOUR;
/// With those waits this is a week, by when there is a newer report. Downtime uses up none of it.
pub(super) const MOST_ATTEMPTS: u32 = 174;
/// How long an attempt that another advisor began may still be running. See [`destination::PATIENCE`].
/// On a shared store that is its wait until it has an outcome. No wait after a failure is the same.
const UNDER_WAY: i64 = 15 * MINUTE;
/// How often an outcome is offered again to a shared store that has not taken it.
const RECORD_AGAIN: Duration = Duration::from_secs(5);

pub struct Outbox {
    store: Arc<dyn Store>,
    patience: Patience,
    /// The lanes that have a thread.
    busy: Mutex<BTreeSet<Lane>>,
    /// Lanes share a report's entry, so they change it one at a time.
    writing: Mutex<()>,
    closed: AtomicBool,
    /// Whether another advisor has been named the sender since the last dispatch.
    withdrawn: AtomicBool,
}

/// A report's id, and a place in its deliveries.
type Task = (String, usize);

/// Frees a lane however its thread ends.
struct Turn(Arc<Outbox>, Lane);

impl Drop for Turn {
    fn drop(&mut self) {
        lock(&self.0.busy).remove(&self.1);
    }
}

fn is_owed(delivery: &Delivery) -> bool {
    matches!(delivery.state(), DeliveryState::Pending | DeliveryState::Retrying)
}

fn may_be_under_way(delivery: &Delivery, now_ms: i64) -> bool {
    let times = delivery.attempt_time.map(millis).zip(delivery.next_attempt_time.map(millis));
    times.is_some_and(|(began, next)| {
        next - began == UNDER_WAY && (now_ms - began).abs() < UNDER_WAY
    })
}

/// The time now, in whole minutes after the moment `then`, when it was `then_ms`.
pub(super) fn minutes_on(then_ms: i64, then: Instant) -> i64 {
    then_ms + (then.elapsed().as_secs() / 60) as i64 * MINUTE
}

fn is_due(delivery: &Delivery, now_ms: i64, hurry: bool) -> bool {
    // A wait beyond the longest means that the clock has gone back.
    let waiting = |next| (1..=LONGEST_WAIT).contains(&(millis(next) - now_ms));
    is_owed(delivery) && (hurry || !delivery.next_attempt_time.is_some_and(waiting))
}

impl Outbox {
    pub fn new(store: Arc<dyn Store>, patience: Patience) -> Arc<Self> {
        let (busy, writing, closed, withdrawn) = Default::default();
        Arc::new(Self { store, patience, busy, writing, closed, withdrawn })
    }

    /// Starts the attempts that are due, or with `hurry` all that are owed, and waits for none.
    pub fn dispatch(
        self: &Arc<Self>,
        config: &AdvisorConfig,
        now_ms: i64,
        hurry: bool,
    ) -> Result<Vec<JoinHandle<()>>> {
        self.withdrawn.store(false, Ordering::SeqCst);
        // While this is held no lane ends, so what is read of a free lane is final.
        let mut busy = lock(&self.busy);
        let mut lanes: BTreeMap<Lane, Vec<Task>> = BTreeMap::new();
        for entry in Archive(&*self.store).entries()? {
            for (place, delivery) in entry.deliveries.iter().enumerate() {
                let waits = may_be_under_way(delivery, now_ms);
                if !waits && is_due(delivery, now_ms, hurry) && !busy.contains(&lane(delivery)) {
                    lanes.entry(lane(delivery)).or_default().push((entry.id.clone(), place));
                }
            }
        }
        busy.extend(lanes.keys().cloned());
        drop(busy);
        let turns = lanes.into_iter().map(|(lane, tasks)| (Turn(self.clone(), lane), tasks));
        let start = |(turn, tasks): (Turn, Vec<Task>)| {
            let config = config.clone();
            thread::Builder::new().spawn(move || {
                let turn = turn;
                turn.0.work(&tasks, &config, now_ms);
            })
        };
        Ok(Vec::from_iter(turns).into_iter().map(start).collect::<Result<_, _>>()?)
    }

    /// Begins no more attempts until the next dispatch.
    pub fn withdraw(&self) {
        self.withdrawn.store(true, Ordering::SeqCst);
    }

    fn is_open(&self) -> bool {
        !self.closed.load(Ordering::SeqCst) && !self.withdrawn.load(Ordering::SeqCst)
    }

    fn work(&self, tasks: &[Task], config: &AdvisorConfig, now_ms: i64) {
        let began = Instant::now();
        for task in tasks.iter().take_while(|_| self.is_open()) {
            if let Err(error) = self.attempt(task, config, minutes_on(now_ms, began)) {
                tracing::error!("cannot keep track of report {}: {error:#}", task.0);
            }
        }
    }

    fn attempt(&self, task: &Task, config: &AdvisorConfig, now_ms: i64) -> Result<()> {
        let (archive, id) = (Archive(&*self.store), &task.0);
        let Some(entry) = archive.entry(id)? else { return Ok(()) };
        let mut delivery = entry.deliveries.get(task.1).context("it has changed")?.clone();
        // Another sender may have begun it, or recorded an outcome, since the dispatch.
        if !is_owed(&delivery) || may_be_under_way(&delivery, now_ms) {
            return Ok(());
        }
        let Some(destination) = Destination::of(config, &delivery) else {
            let name = destination::name(&delivery);
            tracing::warn!("report {id} will not go to {name}, which is no longer configured");
            delivery.set_state(DeliveryState::Cancelled);
            return self.record(task, &Delivery { next_attempt_time: None, ..delivery });
        };
        let wait = (FIRST_WAIT << delivery.attempts.min(16)).min(LONGEST_WAIT);
        delivery.address = destination.pending(None).address;
        delivery.attempts += 1;
        delivery.attempt_time = Some(timestamp(now_ms));
        let held = if config.shares_store() { UNDER_WAY } else { wait };
        delivery.next_attempt_time = Some(timestamp(now_ms + held));
        self.record(task, &delivery)?;

        let outcome = Letter::stored(archive, &entry)
            .and_then(|letter| destination.send(Arc::new(letter), config, self.patience));
        let unconfirmed = |delivery: &Delivery| delivery.error().starts_with(UNCONFIRMED);
        let unconfirmed_before = unconfirmed(&delivery);
        delivery.error = outcome.err().as_ref().map(destination::reason);
        // Each further try would most likely be one more copy.
        let repeating = unconfirmed_before && unconfirmed(&delivery);
        let name = destination::name(&delivery);
        let state = match &delivery.error {
            None => {
                tracing::info!("report {id} went to {name}");
                DeliveryState::Sent
            }
            Some(error) if delivery.attempts < MOST_ATTEMPTS && !repeating => {
                let wait = words::duration(crate::period::seconds(wait));
                tracing::error!("report {id} did not reach {name}; next try in {wait}: {error}");
                DeliveryState::Retrying
            }
            Some(error) => {
                tracing::error!("report {id} did not reach {name}, and is given up: {error}");
                DeliveryState::Failed
            }
        };
        delivery.set_state(state);
        delivery.next_attempt_time =
            (state == DeliveryState::Retrying).then(|| timestamp(now_ms + wait));
        // A database that is away for a minute must not cost everyone a second copy. A failure is not
        // worth writing over what a new sender has recorded.
        let is_wanted = || match state {
            DeliveryState::Sent => !self.closed.load(Ordering::SeqCst),
            _ => self.is_open(),
        };
        loop {
            match self.record(task, &delivery) {
                Err(_) if config.shares_store() && is_wanted() => thread::sleep(RECORD_AGAIN),
                outcome => return outcome,
            }
        }
    }

    fn record(&self, (id, place): &Task, delivery: &Delivery) -> Result<()> {
        let (archive, _writing) = (Archive(&*self.store), lock(&self.writing));
        let Some(mut entry) = archive.entry(id)? else { return Ok(()) };
        entry.deliveries.get_mut(*place).context("it has changed")?.clone_from(delivery);
        archive.update(&entry)
    }

    /// Removes a report, so that no attempt under way brings its entry back.
    pub fn expire(&self, id: &str) -> Result<()> {
        let _writing = lock(&self.writing);
        Archive(&*self.store).remove(id)
    }

    /// Begins no more attempts, and returns when those under way have been recorded.
    pub async fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
        // A dispatch holds the lock while it waits for the store.
        let is_idle = || match self.busy.try_lock() {
            Ok(busy) => busy.is_empty(),
            Err(TryLockError::Poisoned(busy)) => busy.into_inner().is_empty(),
            Err(TryLockError::WouldBlock) => false,
        };
        while !is_idle() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}
