//! Dates batches: time since boot, plus the moment of the boot.
//!
//! - Nothing is sent before that moment is settled, and from then on a batch's times never change,
//!   across restarts too. Until then it follows the system clock, for the batches already made too.
//! - It is settled by the advisor's clock, or by the system's where the two agree or the advisor
//!   does not tell the time. An advisor that doubts its clock may ask it to wait.
//! - Afterwards it moves, for later batches, only when both clocks agree that it is wrong. So
//!   neither can move it alone.

mod epochs;
#[cfg(test)]
pub(crate) mod fuzz;
mod telling;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use perstep_proto::transport::{CLOCK_TOLERANCE_MS, EARLIEST_MS, MOST_AHEAD_MS};
use perstep_proto::v1::{AgentHealth, Batch};

use self::epochs::{Epoch, Standing};
pub use self::telling::{Telling, keep_asking};
use crate::clock;

pub struct Dates {
    file: PathBuf,
    earlier: Vec<Epoch>,
    current: Epoch,
    /// What the file holds of `current`.
    saved: Option<Epoch>,
    /// Absent until an advisor has answered.
    told: Option<Telling>,
    system_ms: i64,
}

impl Dates {
    /// Call it before the first batch is made. `copied` says that the state is another machine's.
    pub fn open(state_dir: &Path, boot_id: String, copied: bool) -> Self {
        let mut dates =
            Self::at(state_dir, boot_id, clock::booted_ms(), clock::uptime_ms(), copied);
        if copied {
            // The next start will not know that it is a copy.
            dates.review();
        }
        dates
    }

    fn at(state_dir: &Path, boot_id: String, system_ms: i64, uptime_ms: i64, copied: bool) -> Self {
        let file = state_dir.join("clock");
        // Without a boot id, one boot cannot be told from the next.
        let mut earlier = if boot_id.is_empty() { Vec::new() } else { epochs::read(&file) };
        if let Some(last) = earlier.last_mut().filter(|it| copied && it.standing == Standing::Draft)
        {
            tracing::warn!("batches that the original had yet to date are left for it to send");
            last.standing = Standing::Foreign;
        }
        let saved = earlier.pop_if(|it| it.boot_id == boot_id && it.standing != Standing::Foreign);
        let standing = Standing::Draft;
        let draft = Epoch { boot_id, from_uptime_ms: uptime_ms, booted_ms: system_ms, standing };
        let current = saved.clone().unwrap_or(draft);
        Self { file, earlier, current, saved, told: None, system_ms }
    }

    /// Whether batches may be sent.
    pub fn is_settled(&self) -> bool {
        self.current.standing != Standing::Draft
    }

    pub fn hear(&mut self, told: Telling) {
        let was_apart = self.skew_seconds().is_some();
        let waited = matches!(self.told.replace(told), Some(Telling::Wait));
        self.review();
        if matches!(told, Telling::Wait) && !waited && !self.is_settled() {
            tracing::warn!(
                "this node's clock differs from the advisor's, which is in doubt; batches are \
                 spooled until one of the two is set or borne out"
            );
        }
        if let Some(seconds) = self.skew_seconds().filter(|_| !was_apart) {
            let side = if seconds > 0 { "ahead of" } else { "behind" };
            tracing::warn!(
                "this node's clock is {} s {side} the advisor's; synchronise both with NTP",
                seconds.abs()
            );
        }
    }

    /// Looks at the system clock.
    pub fn review(&mut self) {
        self.weigh(clock::booted_ms(), clock::uptime_ms());
    }

    fn weigh(&mut self, system_ms: i64, uptime_ms: i64) {
        self.system_ms = system_ms;
        let (advisor, own_ms) = (self.told.and_then(Telling::boot), self.current.booted_ms);
        let is_apart = |booted_ms: i64| (booted_ms - own_ms).abs() > CLOCK_TOLERANCE_MS;
        // No batch that is dated so far ahead can have been stored.
        let unstored = advisor.is_some_and(|advisor| own_ms - advisor.latest_ms > MOST_AHEAD_MS);
        if unstored && self.current.standing == Standing::Sent {
            self.current.standing = Standing::Draft;
        }
        match (self.current.standing, advisor) {
            (Standing::Draft, Some(advisor)) => {
                let booted_ms =
                    if advisor.allows(system_ms) { system_ms } else { advisor.middle() };
                (self.current.booted_ms, self.current.standing) = (booted_ms, Standing::Checked);
            }
            (Standing::Draft, None) => {
                if is_apart(system_ms) {
                    self.current.booted_ms = system_ms;
                }
                if matches!(self.told, Some(Telling::Nothing))
                    && system_ms + uptime_ms >= EARLIEST_MS
                {
                    self.current.standing = Standing::Sent;
                }
            }
            (_, Some(advisor)) if advisor.allows(own_ms) => {
                self.current.standing = Standing::Checked;
            }
            (_, Some(advisor)) if advisor.allows(system_ms) && is_apart(system_ms) => {
                self.move_to(system_ms, uptime_ms);
            }
            (Standing::Sent, Some(advisor)) => self.move_to(advisor.middle(), uptime_ms),
            _ => {}
        }
        if self.saved.as_ref() != Some(&self.current) {
            // Should this fail, batches still go out, and it is tried again with the next one.
            let written = epochs::write(&self.file, &self.earlier, &self.current);
            self.saved = written.ok().map(|()| self.current.clone());
        }
    }

    fn move_to(&mut self, booted_ms: i64, uptime_ms: i64) {
        let moved = (booted_ms - self.current.booted_ms) / 1000;
        tracing::warn!("the dates of this node's batches were wrong, and move by {moved} s");
        let (from_uptime_ms, standing) = (uptime_ms + 1, Standing::Checked);
        let next = Epoch { from_uptime_ms, booted_ms, standing, ..self.current.clone() };
        self.earlier.push(std::mem::replace(&mut self.current, next));
    }

    /// How far the system clock is ahead of the advisor's, where that is more than a little.
    fn skew_seconds(&self) -> Option<i64> {
        let advisor = self.told?.boot().filter(|advisor| !advisor.allows(self.system_ms))?;
        Some((self.system_ms - advisor.middle() + 500).div_euclid(1000))
    }

    fn epoch_of(&self, batch: &Batch) -> Option<&Epoch> {
        let covers = |epoch: &&Epoch| {
            epoch.boot_id == batch.boot_id && epoch.from_uptime_ms <= batch.uptime_ms
        };
        self.earlier.iter().chain([&self.current]).rfind(covers)
    }

    /// Whether only the machine that this state was copied from may send it.
    pub fn is_foreign(&self, batch: &Batch) -> bool {
        self.epoch_of(batch).is_some_and(|epoch| epoch.standing == Standing::Foreign)
    }

    /// The date of a recent moment of this boot.
    pub fn date_of(&self, uptime_ms: i64) -> i64 {
        self.current.booted_ms + uptime_ms
    }

    /// Gives a batch its times. Doing it twice changes nothing, and one that is older than all
    /// that is on record keeps those that it has.
    pub fn date(&self, batch: &mut Batch) {
        if let Some(epoch) = self.epoch_of(batch) {
            shift(batch, epoch.booted_ms + batch.uptime_ms - batch.to_ms);
        }
    }

    /// Dates a batch that is about to be sent, and says what is known of the system clock.
    pub fn stamp(&self, batch: &mut Batch, health: &mut AgentHealth) {
        self.date(batch);
        health.correction_ms = self.current.booted_ms - clock::booted_ms();
        let node = batch.roster.as_mut().and_then(|roster| roster.node.as_mut());
        if let Some(node) = node.filter(|_| batch.boot_id == self.current.boot_id) {
            node.clock_offset_seconds = self.skew_seconds().map(|seconds| seconds as f64);
        }
    }
}

fn shift(batch: &mut Batch, by_ms: i64) {
    let holders = batch.roster.iter_mut().flat_map(|roster| &mut roster.holders);
    let times = [&mut batch.from_ms, &mut batch.to_ms]
        .into_iter()
        .chain(batch.frames.iter_mut().flat_map(|frame| &mut frame.end_ms))
        .chain(batch.holdings.iter_mut().flat_map(|held| [&mut held.from_ms, &mut held.to_ms]))
        .chain(batch.steps.iter_mut().map(|step| &mut step.end_ms))
        .chain(batch.events.iter_mut().map(|event| &mut event.time_ms))
        .chain(holders.filter_map(|holder| holder.started_ms.as_mut()));
    times.for_each(|time| *time = time.saturating_add(by_ms));
}
