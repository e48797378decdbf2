//! The time that the advisor acts on. Retention and reports cannot be undone, so they do not follow
//! a jump of the system clock until it has proved right; nor are agents told the time meanwhile.

mod reckoning;

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use perstep_agent::clock::{boot_id, booted_ms, uptime_ms, wall_ms};
use perstep_proto::transport::{CLOCK_TOLERANCE_MS, EARLIEST_MS, MOST_AHEAD_MS, TIME_HEADER};
use perstep_proto::v1::{AgentHealth, Batch};
use prost::Message;
use tonic::{Response, Status};

use self::reckoning::Reckoning;
use crate::period::{HOUR, seconds};
use crate::records::KeptTime;
use crate::store::Store;
use crate::words::duration;

const DOCUMENT: &str = "clock";
/// How old the stored time may grow.
const KEPT_FOR: i64 = HOUR;

pub struct Timekeeper(Mutex<Reckoning>);

fn kept(store: &dyn Store) -> Result<Option<KeptTime>> {
    Ok(store.document(DOCUMENT)?.and_then(|body| KeptTime::decode(&body[..]).ok()))
}

impl Timekeeper {
    /// Goes on from the time that the store last knew.
    pub fn open(store: &dyn Store) -> Result<Self> {
        Ok(Self(Mutex::new(match kept(store)? {
            None => Reckoning::new(booted_ms()),
            Some(kept) if !kept.boot_id.is_empty() && kept.boot_id == boot_id() => {
                Reckoning::new(kept.booted_ms)
            }
            Some(kept) => Reckoning::after_reboot(kept.last_ms, booted_ms(), uptime_ms()),
        })))
    }

    /// Records the time for the next start.
    pub fn keep(&self, store: &dyn Store) -> Result<()> {
        let booted_ms = self.look().booted_ms;
        let now = KeptTime { boot_id: boot_id(), booted_ms, last_ms: booted_ms + uptime_ms() };
        let serves = |kept: KeptTime| {
            kept.boot_id == now.boot_id
                && (kept.booted_ms - booted_ms).abs() <= CLOCK_TOLERANCE_MS / 2
                && now.last_ms - kept.last_ms < KEPT_FOR
        };
        if kept(store)?.is_some_and(serves) {
            return Ok(());
        }
        store.put_documents(&[(DOCUMENT.into(), Some(now.encode_to_vec()))])
    }

    fn look(&self) -> MutexGuard<'_, Reckoning> {
        let mut reckoning = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (doubted, system_ms) = (reckoning.doubts(), booted_ms());
        reckoning.look(system_ms, uptime_ms());
        let ahead_ms = system_ms - reckoning.booted_ms;
        match (doubted, reckoning.doubts()) {
            (false, true) => tracing::warn!(
                "the system clock is {} {} the time last known; retention and reports go by that \
                 time until the clock has held for an hour and most agents agree with it",
                duration(seconds(ahead_ms.abs())),
                if ahead_ms > 0 { "ahead of" } else { "behind" },
            ),
            (true, false) => tracing::info!("the system clock is believed again"),
            _ => {}
        }
        reckoning
    }

    /// Unix milliseconds that do not jump.
    pub fn now_ms(&self) -> i64 {
        self.look().booted_ms + uptime_ms()
    }

    /// Tells an agent the time, unless it is in doubt.
    pub fn tell<T>(&self, mut response: Response<T>) -> Response<T> {
        let reckoning = self.look();
        let now_ms = reckoning.booted_ms + uptime_ms();
        if !reckoning.doubts() && now_ms >= EARLIEST_MS {
            response.metadata_mut().insert(TIME_HEADER, now_ms.into());
        }
        response
    }

    /// The time against which to check a batch. It fails, so that the sender keeps the batch, where
    /// that is too far ahead only because the two disagree on the time: the fault may be ours.
    pub fn admit(&self, batch: &Batch, health: Option<AgentHealth>) -> Result<i64, Status> {
        let mut reckoning = self.look();
        let now_ms = wall_ms().max(reckoning.booted_ms + uptime_ms());
        let Some(health) = health else { return Ok(now_ms) };
        reckoning.witness(health.sent_ms.saturating_sub(uptime_ms()));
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
