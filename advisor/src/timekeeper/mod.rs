//! The time that the advisor acts on. Retention and reports cannot be undone, so they do not follow
//! a jump of the system clock until it has proved right.

#[cfg(test)]
pub mod fuzz;
mod reckoning;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use perstep_agent::clock::{BOOT_HEADER, WAIT_HEADER, boot_id, booted_ms, uptime_ms, wall_ms};
use perstep_config::AdvisorConfig;
use perstep_proto::stable_id;
use perstep_proto::transport::{CLOCK_TOLERANCE_MS, MOST_AHEAD_MS, TIME_HEADER};
use perstep_proto::v1::{AgentHealth, Batch};
use prost::Message;
use tonic::Status;
use tonic::codegen::http::HeaderMap;

use self::reckoning::{Answer, Asker, Reckoning};
use crate::period::{HOUR, MINUTE, seconds};
use crate::records::KeptTime;
use crate::store::Store;
use crate::words::duration;

/// In a shared store each advisor has its own, with its name after a slash.
pub const DOCUMENT: &str = "clock";
/// How old the stored time may grow.
const KEPT_FOR: i64 = HOUR;
/// The same while a probation is being served, which a stop should not set back by much.
const KEPT_IN_DOUBT_FOR: i64 = MINUTE / 2;

pub struct Timekeeper {
    document: String,
    /// Whether the document has been this process's.
    has_kept: AtomicBool,
    boot_id: String,
    reckoning: Mutex<Reckoning>,
}

fn kept(store: &dyn Store, document: &str) -> Result<Option<KeptTime>> {
    Ok(store.document(document)?.and_then(|body| KeptTime::decode(&body[..]).ok()))
}

fn warn_of_doubt(ahead_ms: i64) {
    tracing::warn!(
        "the system clock is {} {} the time last known; retention and reports go by that time \
         until the clock has held for an hour, and for as long as most nodes contradict it",
        duration(seconds(ahead_ms.abs())),
        if ahead_ms > 0 { "ahead of" } else { "behind" },
    );
}

impl Timekeeper {
    /// Goes on from the time that the store last knew.
    pub fn open(store: &dyn Store, config: &AdvisorConfig) -> Result<Self> {
        let document = match config.shares_store() {
            true => format!("{DOCUMENT}/{}", config.name()),
            false => DOCUMENT.to_owned(),
        };
        let boot_id = boot_id();
        let mut reckoning = match kept(store, &document)? {
            None => Reckoning::new(booted_ms()),
            Some(kept) => Reckoning::resume(&kept, &boot_id, booted_ms(), uptime_ms()),
        };
        reckoning.look(booted_ms(), uptime_ms());
        reckoning.doubted_ms().into_iter().for_each(warn_of_doubt);
        Ok(Self { document, has_kept: false.into(), boot_id, reckoning: Mutex::new(reckoning) })
    }

    /// Records the time for the next start.
    pub fn keep(&self, store: &dyn Store) -> Result<()> {
        let now = self.look().kept(self.boot_id.clone(), uptime_ms());
        let serves = |kept: KeptTime| {
            kept.boot_id == now.boot_id
                && kept.doubted_ms.is_some() == now.doubted_ms.is_some()
                && (kept.booted_ms - now.booted_ms).abs() <= CLOCK_TOLERANCE_MS / 2
                && now.last_ms - kept.last_ms
                    < now.doubted_ms.map_or(KEPT_FOR, |_| KEPT_IN_DOUBT_FOR)
        };
        let found = kept(store, &self.document)?;
        if self.has_kept.load(Relaxed) && found.as_ref().is_some_and(|it| it.boot_id != now.boot_id)
        {
            tracing::error!(
                "an advisor on another machine has this one's name, so the weekly report may go out \
                 twice; give each its own"
            );
        }
        if !found.is_some_and(serves) {
            store.put_documents(&[(self.document.clone(), Some(now.encode_to_vec()))])?;
        }
        self.has_kept.store(true, Relaxed);
        Ok(())
    }

    fn look(&self) -> MutexGuard<'_, Reckoning> {
        let mut reckoning = self.reckoning.lock().unwrap_or_else(PoisonError::into_inner);
        let before = reckoning.doubted_ms();
        reckoning.look(booted_ms(), uptime_ms());
        match (before, reckoning.doubted_ms()) {
            (None, Some(ahead_ms)) => warn_of_doubt(ahead_ms),
            (Some(_), None) => tracing::info!("the system clock is believed again"),
            _ => {}
        }
        reckoning
    }

    /// How far the system clock is ahead of [`Self::now_ms`], while it is doubted.
    pub fn doubted_ms(&self) -> Option<i64> {
        self.look().doubted_ms()
    }

    /// Unix milliseconds that do not jump.
    pub fn now_ms(&self) -> i64 {
        self.look().booted_ms + uptime_ms()
    }

    /// The response headers that tell the time to the sender of these request headers.
    pub fn tell(&self, asked: &HeaderMap) -> HeaderMap {
        let text = |name: &str| asked.get(name).and_then(|value| value.to_str().ok());
        let theirs_ms = text(TIME_HEADER).and_then(|text| text.parse::<i64>().ok());
        let asker = theirs_ms.zip(text(BOOT_HEADER)).map(|(theirs_ms, boot_id)| Asker {
            machine: (boot_id != self.boot_id).then(|| stable_id([boot_id])),
            booted_ms: theirs_ms.saturating_sub(uptime_ms()),
        });
        let mut told = HeaderMap::new();
        let answer = self.look().answer(asker, uptime_ms());
        match answer {
            Answer::Boot(booted_ms) => told.insert(TIME_HEADER, (booted_ms + uptime_ms()).into()),
            Answer::Wait => told.insert(WAIT_HEADER, 1_i64.into()),
            Answer::Nothing => None,
        };
        told
    }

    /// The time against which to check a batch. It fails, so that the sender keeps the batch, where
    /// that is too far ahead only because the two disagree on the time: the fault may be ours.
    pub fn admit(&self, batch: &Batch, health: Option<AgentHealth>) -> Result<i64, Status> {
        let now_ms = wall_ms().max(self.now_ms());
        let Some(health) = health else { return Ok(now_ms) };
        let theirs_ms = health.sent_ms.saturating_add(health.correction_ms);
        let too_late = |now_ms: i64| batch.to_ms > now_ms.saturating_add(MOST_AHEAD_MS);
        if too_late(now_ms) && !too_late(theirs_ms) {
            return Err(Status::unavailable(format!(
                "the advisor's clock is {} behind the sender's; set the one that is wrong",
                duration(seconds(theirs_ms.saturating_sub(now_ms)))
            )));
        }
        Ok(now_ms)
    }
}
