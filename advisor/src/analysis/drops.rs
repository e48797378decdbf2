//! When a node ran although no batch says so, going by the batches that it dropped.
//!
//! Within a boot any silence is paid. This is for drops at either end of one.

use perstep_proto::transport::EARLIEST_MS;
use perstep_proto::v1::Loss;

use super::books::BETWEEN_BATCHES;
use super::nodes::same_boot;
use crate::period::{Period, SECOND, coalesce};
use crate::records::{NodeRecord, Sighting};

/// How much time an agent's batch covers.
const BATCH: i64 = 5 * SECOND;
/// Two for each of many reboots.
const REMEMBERED: usize = 256;

/// The time that dropped batches covered. One loss may have drops from both sides of a shutdown,
/// and then its interval is longer than they were: their time goes to its two ends.
fn covered(loss: &Loss) -> Vec<Period> {
    let Some((from, to)) = loss.from_ms.zip(loss.to_ms).filter(|(from, _)| *from >= EARLIEST_MS)
    else {
        return Vec::new();
    };
    let whole = Period::new(from, to);
    let length = i64::try_from(loss.batches).unwrap_or(i64::MAX).saturating_mul(BATCH);
    // On a busy machine batches run a little long.
    match whole.ms() <= length.saturating_add(length / 10) {
        true => vec![whole],
        false => vec![Period::new(from, from + length / 2), Period::new(to - length / 2, to)],
    }
}

impl NodeRecord {
    pub(super) fn note_drops(&mut self, losses: &[Loss]) {
        let new = losses.iter().flat_map(covered).filter(|time| time.ms() > 0);
        let mut times = coalesce(self.dropped_times().chain(new).collect());
        times.retain(|time| {
            let before = self.sightings.iter().rfind(|seen| seen.from_ms <= time.from);
            let after = self.sightings.iter().find(|seen| seen.to_ms >= time.to);
            !before.zip(after).is_some_and(|(before, after)| same_boot(before, after))
        });
        times.drain(..times.len().saturating_sub(REMEMBERED));
        let kept = |time: Period| Sighting { from_ms: time.from, to_ms: time.to, ..<_>::default() };
        self.dropped = times.into_iter().map(kept).collect();
    }

    pub(super) fn dropped_times(&self) -> impl Iterator<Item = Period> {
        self.dropped.iter().map(|time| Period::new(time.from_ms, time.to_ms))
    }

    /// Its life, and the drops that lead up to its first batch. An earlier one may have been dated
    /// by a wrong clock, and says nothing of the time between.
    pub(super) fn known_life(&self) -> Option<Period> {
        let life = self.life()?;
        let leading = self.dropped_times().find(|time| time.to >= life.from - BETWEEN_BATCHES);
        Some(leading.map_or(life, |time| Period::new(time.from.min(life.from), life.to)))
    }
}
