//! Lets one thread at a time write summaries, without making queries wait behind a long pass.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A pass that has run this long is not a small fleet's, whose queries expect to see all.
pub const LONG_PASS: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Turn {
    /// When the present holder took it.
    since: Mutex<Option<Instant>>,
    freed: Condvar,
}

pub struct Held<'a>(&'a Turn);

impl Turn {
    fn since(&self) -> MutexGuard<'_, Option<Instant>> {
        self.since.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take(&self) -> Held<'_> {
        let free = self.freed.wait_while(self.since(), |since| since.is_some());
        *free.unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
        Held(self)
    }

    /// Gives up once the holder has had the turn for `patience`.
    pub fn take_within(&self, patience: Duration) -> Option<Held<'_>> {
        let mut since = self.since();
        while let Some(began) = *since {
            let left = patience.checked_sub(began.elapsed())?;
            since = self.freed.wait_timeout(since, left).unwrap_or_else(PoisonError::into_inner).0;
        }
        *since = Some(Instant::now());
        Some(Held(self))
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        *self.0.since() = None;
        self.0.freed.notify_all();
    }
}
