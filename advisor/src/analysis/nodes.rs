//! What is known of a node, and when it was silent.

use perstep_proto::transport::CLOCK_TOLERANCE_MS;
use perstep_proto::v1::{Device, DeviceEvent};

use super::facts::join_sightings;
use crate::period::{Period, millis, timestamp, without};
use crate::records::{Facts, NodeRecord, Sighting};
use crate::words::duration;

/// A failing device can raise an event every second; the record keeps only the latest.
const REMEMBERED: usize = 20;

/// Time in which a node sent nothing.
pub struct Silence {
    pub time: Period,
    /// The node was running, and so paid for: it was in the same boot before and after, or it
    /// dropped batches of this time.
    pub paid: bool,
}

impl NodeRecord {
    /// Takes in facts of any age.
    pub fn observe(&mut self, facts: &Facts) {
        let Some((roster, last_ms)) = facts.roster.as_ref().zip(facts.last_ms()) else { return };
        let device = |at: u32| &roster.devices[at as usize];
        if self.life().is_none_or(|life| life.to <= last_ms) {
            let present = facts.presence.iter().filter(|there| there.to_ms == last_ms);
            self.devices = present.map(|there| device(there.device).clone()).collect();
            self.info.clone_from(&roster.node);
            self.problems.clone_from(&facts.problems);
            self.in_use =
                facts.holdings.iter().any(|held| held.device.is_some() && held.to_ms >= last_ms);
        }
        self.sightings = join_sightings([&self.sightings[..], &facts.sightings].concat());
        self.note_drops(&facts.losses);

        let events = facts.events.iter().map(|event| DeviceEvent {
            device_id: device(event.device).id.clone(),
            time: Some(timestamp(event.time_ms)),
            kind: event.kind,
            code: event.code,
        });
        remember(&mut self.events, events, |event| event.time.map(millis));
        remember(&mut self.losses, facts.losses.iter().cloned(), |loss| {
            loss.to_ms.or(Some(last_ms))
        });
    }

    /// Takes in another record of the same node.
    pub fn merge_with(&mut self, mut other: Self) {
        let last_ms = |node: &Self| node.life().map(|life| life.to);
        if last_ms(&other) >= last_ms(self) {
            std::mem::swap(self, &mut other);
        }
        self.sightings = join_sightings([&self.sightings[..], &other.sightings].concat());
        self.dropped.extend(other.dropped);
        self.note_drops(&[]);
        remember(&mut self.events, other.events.into_iter(), |event| event.time.map(millis));
        let last_ms = last_ms(self);
        remember(&mut self.losses, other.losses.into_iter(), |loss| loss.to_ms.or(last_ms));
    }

    pub fn id(&self) -> &str {
        self.info.as_ref().map_or("", |info| &info.id)
    }

    pub fn name(&self) -> &str {
        self.info.as_ref().map_or("", |info| &info.name)
    }

    /// From its first batch to its last.
    pub fn life(&self) -> Option<Period> {
        self.sightings.iter().map(|s| Period::new(s.from_ms, s.to_ms)).reduce(Period::hull)
    }

    pub fn physical_devices(&self) -> impl Iterator<Item = &Device> {
        self.devices.iter().filter(|device| device.slice.is_none())
    }

    /// Its silences up to `until`, from its first batch or else the first that it dropped.
    pub fn silences(&self, until: i64) -> Vec<Silence> {
        let Some(mut latest) = self.sightings.first() else { return Vec::new() };
        let first_ms = self.dropped_times().next().map_or(latest.from_ms, |time| time.from);
        let mut silences = Vec::new();
        let mut between_boots = vec![Period::new(first_ms, latest.from_ms)];
        for next in &self.sightings {
            match same_boot(latest, next) {
                true => silences.push(Silence { time: time_between(latest, next), paid: true }),
                false => between_boots.push(Period::new(latest.to_ms, next.from_ms)),
            }
            if next.to_ms > latest.to_ms {
                latest = next;
            }
        }
        between_boots.push(Period::new(latest.to_ms, until));
        for gap in between_boots {
            let dropped = self.dropped_times().filter_map(|time| time.overlap(gap));
            silences.extend(dropped.map(|time| Silence { time, paid: true }));
            let rest = without(gap, self.dropped_times()).into_iter();
            silences.extend(rest.map(|time| Silence { time, paid: false }));
        }
        silences.retain(|silence| silence.time.ms() > 0);
        silences
    }

    /// What is wrong with its clock at present, and with its id within `period`.
    pub fn warnings(&self, period: Period) -> impl Iterator<Item = String> {
        let clock = self.info.as_ref().and_then(|info| info.clock_offset_seconds).map(|ahead| {
            let side = if ahead > 0.0 { "ahead of" } else { "behind" };
            let far = duration(ahead.abs());
            format!("its clock is {far} {side} the advisor's; synchronise both with NTP")
        });
        let shared = self.ran_twice(period).then(|| {
            "its id reported from two boots at once. Either machines share a copied state \
             directory, and some of their time is not counted: delete `node-id` in it on each copy \
             and restart the agent. Or its clock was wrong before a reboot"
                .to_owned()
        });
        clock.into_iter().chain(shared)
    }

    fn ran_twice(&self, period: Period) -> bool {
        let mut reached_ms = i64::MIN;
        // Sightings of one boot never overlap.
        self.heard().any(|time| {
            let both = Period::new(time.from, time.to.min(reached_ms));
            reached_ms = reached_ms.max(time.to);
            both.ms() > CLOCK_TOLERANCE_MS && both.overlap(period).is_some()
        })
    }
}

pub(super) fn same_boot(a: &Sighting, b: &Sighting) -> bool {
    !a.boot_id.is_empty() && a.boot_id == b.boot_id
}

/// The silence between two sightings of one boot. Where the node's dates jumped, it is only as long
/// as the time since boot says.
fn time_between(before: &Sighting, after: &Sighting) -> Period {
    let dated = Period::new(before.to_ms, after.from_ms);
    let uptimes = before.to_uptime_ms.zip(after.from_uptime_ms);
    match uptimes.map(|(from, to)| Period::new(from, to).ms()) {
        Some(passed_ms) if dated.ms() - passed_ms > CLOCK_TOLERANCE_MS => {
            Period::new(dated.to - passed_ms, dated.to)
        }
        _ => dated,
    }
}

fn remember<T: PartialEq>(
    known: &mut Vec<T>,
    new: impl Iterator<Item = T>,
    time: impl Fn(&T) -> Option<i64>,
) {
    for item in new {
        if !known.contains(&item) {
            known.push(item);
            known.sort_by_key(&time);
            known.drain(..known.len().saturating_sub(REMEMBERED));
        }
    }
}
