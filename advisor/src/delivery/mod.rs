//! Makes the weekly report when it falls due, stores it, and gets it to each destination.
//!
//! The store holds all that must outlast a restart: what has been reported is read from the stored
//! reports themselves. Only [`Weekly::run`] reads the clock. Those records cannot be changed
//! atomically, so of the advisors that share a store only the named sender touches them.

pub mod archive;
pub mod destination;
mod directory;
mod editor;
mod letter;
mod mail;
mod outbox;
mod schedule;
#[cfg(test)]
mod tests;
mod trial;
mod webhook;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
use perstep_config::AdvisorConfig;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use self::archive::Archive;
use self::editor::Editor;
use self::outbox::Outbox;
pub use self::trial::send_test;
use crate::records::ReportOrigin;
use crate::store::{Shared, Store};
use crate::summariser::Summariser;
use crate::timekeeper::Timekeeper;

/// How often the clock is read. One long sleep would not notice a clock that is set, or a suspend.
const TICK: Duration = Duration::from_secs(10);

pub struct Weekly {
    store: Arc<dyn Store>,
    editor: Mutex<Editor>,
    outbox: Arc<Outbox>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn tell_who_sends(config: &AdvisorConfig) {
    let name = config.name();
    match &config.report.sender {
        Some(sender) if *sender == name => {
            tracing::info!("this advisor, {name}, sends the weekly report");
        }
        Some(sender) => tracing::info!("this advisor is {name}; {sender} sends the weekly report"),
        None => tracing::warn!("no weekly report is made, since [report] names no sender"),
    }
}

impl Weekly {
    pub fn new(store: Arc<dyn Store>, summariser: Arc<Summariser>) -> Self {
        let editor = Mutex::new(Editor::new(store.clone(), summariser));
        Self { outbox: Outbox::new(store.clone(), destination::PATIENCE), editor, store }
    }

    pub async fn run(
        self: Arc<Self>,
        mut settings: watch::Receiver<AdvisorConfig>,
        time: Arc<Timekeeper>,
    ) {
        let (mut last, mut last_fault) = (None, None);
        loop {
            let (weekly, config) = (self.clone(), settings.borrow_and_update().clone());
            // A start or an edit may be the repair, so what has failed is tried again at once.
            let changed = last.replace(config.report.clone()).as_ref() != Some(&config.report);
            let now_ms = time.now_ms();
            if changed && config.shares_store() {
                tell_who_sends(&config);
            }
            let latest = settings.clone();
            let tick = spawn_blocking(move || {
                if changed && config.sends_reports() {
                    trial::check_files(&config);
                }
                weekly.tick(&config, now_ms, changed, &|| latest.borrow().sends_reports())
            });
            let outcome = tick.await.unwrap_or_else(|panic| Err(panic.into()));
            let fault = outcome.err().map(|error| format!("{error:#}"));
            if let Some(new) = fault.as_ref().filter(|_| fault != last_fault) {
                tracing::error!("the weekly report is held up, and will be tried again: {new}");
            }
            last_fault = fault;
            tokio::select! {
                () = sleep(TICK) => {}
                Ok(()) = settings.changed() => {}
            }
        }
    }

    /// Does what is due at `now_ms`, and gives the threads that it left sending.
    fn tick(
        &self,
        config: &AdvisorConfig,
        now_ms: i64,
        hurry: bool,
        still_sends: &dyn Fn() -> bool,
    ) -> Result<Vec<JoinHandle<()>>> {
        if !config.sends_reports() {
            self.outbox.withdraw();
            return Ok(Vec::new());
        }
        // A sender under a new name has no record of the time to check its clock against.
        let theirs_ms = self.store.shared().map(Shared::now_ms).transpose()?;
        let now_ms = theirs_ms.map_or(now_ms, |theirs| theirs.min(now_ms));
        let (began, since_ms) = (Instant::now(), self.since(now_ms)?);
        // Older reports go on being sent while a new one cannot be made.
        let made = lock(&self.editor).look(config, since_ms, now_ms);
        // That can take minutes, in which another sender may have been named.
        if !still_sends() {
            self.outbox.withdraw();
            return made.map(|()| Vec::new());
        }
        self.expire(config, now_ms)?;
        let sending = self.outbox.dispatch(config, outbox::minutes_on(now_ms, began), hurry)?;
        made.map(|()| sending)
    }

    /// When an advisor first ran on this store.
    fn since(&self, now_ms: i64) -> Result<i64> {
        let archive = Archive(&*self.store);
        if let Some(origin) = archive.origin()? {
            return Ok(origin.since_ms);
        }
        archive.put_origin(&ReportOrigin { since_ms: now_ms, nonce: fastrand::u64(..) })?;
        Ok(now_ms)
    }

    /// Reports go with their ledgers. The latest stays, since the next begins where it ends.
    fn expire(&self, config: &AdvisorConfig, now_ms: i64) -> Result<()> {
        let entries = Archive(&*self.store).entries()?;
        let end = |entry| archive::period(entry).to;
        let latest = entries.iter().filter(|entry| entry.team.is_none()).map(end).max();
        let limit = editor::horizon(config, now_ms).min(latest.unwrap_or(i64::MIN));
        let mut expired = entries.iter().filter(|entry| end(entry) < limit);
        expired.try_for_each(|entry| self.outbox.expire(&entry.id))
    }

    /// Stores the reports that an advisor running since `since_ms` would have made by `now_ms`,
    /// each as of the time when it fell due.
    pub fn replay(&self, config: &AdvisorConfig, since_ms: i64, now_ms: i64) -> Result<()> {
        let editor = lock(&self.editor);
        let slots = editor.due(config, since_ms, now_ms)?;
        slots.into_iter().try_for_each(|slot| editor.make(&[slot], config, slot.due_ms))
    }

    /// Begins no more attempts, and returns when those under way have been recorded.
    pub async fn close(&self) {
        self.outbox.close().await;
    }
}
