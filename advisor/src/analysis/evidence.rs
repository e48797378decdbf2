//! The first layer of summary: time-weighted sums for each device-minute.
//!
//! Evidence is node-local and holds no judgement, so a better rule can be run over it again. A
//! minute is always made afresh from all its facts, which is why repeats and late data do no harm.

use std::collections::BTreeMap;
use std::sync::Arc;

use perstep_proto::v1::{Device, Holding, Metric, Roster, Source};

use super::gaps::{self, Split, Trainer};
use super::rhythm;
use super::track::{Sample, Track, Walk, by_preference, precedence, tracks};
use crate::period::{MINUTE, Period, SECOND};
use crate::records::{Facts, Joint, Minute, Span};

/// The shares that a span keeps second by second.
const BY_SECOND: [Metric; 4] =
    [Metric::Duty, Metric::TrainerAwake, Metric::TrainerWriting, Metric::TrainerInputWait];
/// A whole share in those tracks, and the mark of a second without a reading.
const WHOLE: f64 = 200.0;
const UNREAD: u8 = 255;

/// A minute of evidence with the roster that its positions refer to.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeMinute {
    pub roster: Arc<Roster>,
    pub minute: Minute,
}

impl NodeMinute {
    pub fn time_of(&self, span: &Span) -> Period {
        let start = self.minute.start_ms;
        Period::new(start + i64::from(span.from_ms), start + i64::from(span.to_ms))
    }

    pub fn device_of(&self, span: &Span) -> &Device {
        &self.roster.devices[span.device as usize]
    }

    /// Grows with everything that is known of the minute. Once raw samples have expired, a resent
    /// batch yields a lighter minute than the stored one, and must not replace it.
    pub fn weight(&self) -> u64 {
        let of_span = |span: &Span| {
            let read: u64 = span.covered_ms.iter().copied().map(u64::from).sum();
            read + u64::from(span.to_ms - span.from_ms)
        };
        self.minute.spans.iter().map(of_span).sum::<u64>() + self.minute.steps.len() as u64
    }
}

/// A second of a span, or all of it where its seconds are alike.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub time: Period,
    pub duty: Option<f64>,
    pub trainer: Option<Trainer>,
    /// Why the device was idle for the rest, should this be steady state.
    pub split: Option<Split>,
}

/// One quantity over a span, in its stored unit.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    pub covered_ms: u32,
    pub mean: f64,
    pub min: i64,
    pub max: i64,
}

impl Span {
    /// The summary of a `Metric` or a `Joint`, if it was read.
    pub fn summary(&self, quantity: impl Into<i32>) -> Option<Summary> {
        let quantity = quantity.into();
        let at = self.quantities.iter().position(|known| *known == quantity)?;
        Some(Summary {
            covered_ms: *self.covered_ms.get(at)?,
            mean: f64::from(*self.means.get(at)?),
            min: *self.minima.get(at)?,
            max: *self.maxima.get(at)?,
        })
    }

    /// A metric's mean in its natural unit.
    pub fn mean(&self, metric: Metric) -> Option<f64> {
        self.summary(metric).map(|summary| metric.decode(summary.mean))
    }

    /// The span's `time`, cut into stretches that each have one duty and one state of the trainer.
    pub fn moments(&self, time: Period) -> Vec<Moment> {
        let mut moments = Vec::with_capacity((MINUTE / SECOND) as usize);
        moments.extend(self.readings(time));
        gaps::explain(&mut moments, self);
        moments
    }

    /// The same without their splits.
    pub fn readings(&self, time: Period) -> impl Iterator<Item = Moment> {
        let tracks = [
            &self.duty_by_second,
            &self.awake_by_second,
            &self.writing_by_second,
            &self.input_wait_by_second,
        ];
        let means = BY_SECOND.map(|metric| self.mean(metric));
        let moment = move |(second, time): (usize, Period)| {
            let [duty, awake, writing, input_wait] =
                [0, 1, 2, 3].map(|which| match tracks[which].get(second) {
                    Some(code) => (*code != UNREAD).then(|| f64::from(*code) / WHOLE),
                    None => means[which],
                });
            let trainer =
                awake.map(|awake| Trainer { awake, writing: writing.unwrap_or(0.0), input_wait });
            Moment { time, duty, trainer, split: None }
        };
        // A span lies within one minute.
        let unit = if tracks.iter().all(|track| track.is_empty()) { MINUTE } else { SECOND };
        time.units(unit).filter_map(move |unit| unit.overlap(time)).enumerate().map(moment)
    }

    fn add(&mut self, (quantity, source): (i32, i32), samples: &[Sample], time: Period) {
        let [is_energy, is_mask] =
            [Metric::Energy, Metric::ThrottleReasons].map(|metric| quantity == metric as i32);
        let (mut covered, mut sum, mut min, mut max) = (0, 0.0, i64::MAX, 0);
        for sample in samples {
            let ms = sample.time.overlap(time).map_or(0, Period::ms);
            let (mut value, mut whole) = (sample.value as f64, sample.value);
            if is_energy {
                value *= 1.0 / sample.time.seconds();
                whole = value as i64;
            }
            covered += ms;
            sum += value * ms as f64;
            min = min.min(whole);
            max = if is_mask { max | whole } else { max.max(whole) };
        }
        self.quantities.push(quantity);
        self.sources.push(source);
        self.covered_ms.push(covered as u32);
        self.means.push((sum / covered as f64) as f32);
        self.minima.push(min);
        self.maxima.push(max);
    }
}

/// The evidence of each whole minute that `period` touches and of which anything is known.
pub fn summarise(facts: &Facts, period: Period) -> Vec<NodeMinute> {
    let roster = Arc::new(facts.roster.clone().unwrap_or_default());
    let mut minutes: Vec<(Period, Minute)> =
        period.units(MINUTE).map(|time| (time, without_spans(facts, time))).collect();
    for device in 0..roster.devices.len() as u32 {
        let mut tracks = tracks(&facts.frames, device);
        let joints = tensor_clock(&tracks).into_iter().chain(rhythm::agreed(&tracks));
        tracks.extend(joints);
        let mut tracks = Vec::from_iter(tracks);
        tracks.sort_by_key(|((quantity, source), _)| (*quantity, precedence(*source)));
        for (time, minute) in &mut minutes {
            for (part, holders) in stretches(facts, &minute.holdings, device, *time) {
                let offset = |at: i64| (at - time.from) as u32;
                let (from_ms, to_ms) = (offset(part.from), offset(part.to));
                let span = Span { device, from_ms, to_ms, holders, ..Span::default() };
                minute.spans.push(filled(span, &tracks, part));
            }
        }
    }
    let known = |m: &Minute| !(m.spans.is_empty() && m.holdings.is_empty() && m.steps.is_empty());
    let minutes = minutes.into_iter().map(|(_, minute)| minute).filter(known);
    minutes.map(|minute| NodeMinute { roster: roster.clone(), minute }).collect()
}

fn without_spans(facts: &Facts, time: Period) -> Minute {
    let clipped = |held: &Holding| {
        let part = Period::new(held.from_ms, held.to_ms).overlap(time)?;
        Some(Holding { from_ms: part.from, to_ms: part.to, ..*held })
    };
    Minute {
        start_ms: time.from,
        holdings: facts.holdings.iter().filter_map(clipped).collect(),
        steps: facts.steps.iter().filter(|step| time.contains(step.end_ms)).copied().collect(),
        events: facts.events.iter().filter(|event| time.contains(event.time_ms)).copied().collect(),
        ..Minute::default()
    }
}

/// The parts of a minute in which a device was present and kept its holders. They also end where
/// any other device comes or goes, so that a GPU's MIG slices are the same throughout each.
fn stretches(
    facts: &Facts,
    holdings: &[Holding],
    device: u32,
    minute: Period,
) -> Vec<(Period, Vec<u32>)> {
    let holdings = || holdings.iter().filter(|held| held.device == Some(device));
    let presence = facts.presence.iter().flat_map(|there| [there.from_ms, there.to_ms]);
    let mut cuts: Vec<i64> = presence
        .chain(holdings().flat_map(|held| [held.from_ms, held.to_ms]))
        .filter(|cut| minute.contains(*cut))
        .chain([minute.from, minute.to])
        .collect();
    cuts.sort_unstable();
    cuts.dedup();
    let present = |part: &Period| {
        let mut presence = facts.presence.iter().filter(|there| there.device == device);
        presence.any(|there| (there.from_ms..there.to_ms).contains(&part.from))
    };
    let with_holders = |part: Period| {
        let now = holdings().filter(|held| (held.from_ms..held.to_ms).contains(&part.from));
        (part, now.map(|held| held.holder).collect())
    };
    cuts.windows(2)
        .map(|cut| Period::new(cut[0], cut[1]))
        .filter(present)
        .map(with_holders)
        .collect()
}

fn filled(mut span: Span, tracks: &[((i32, i32), Track)], time: Period) -> Span {
    for list in [&mut span.quantities, &mut span.sources] {
        list.reserve_exact(tracks.len());
    }
    for list in [&mut span.minima, &mut span.maxima] {
        list.reserve_exact(tracks.len());
    }
    span.covered_ms.reserve_exact(tracks.len());
    span.means.reserve_exact(tracks.len());
    for (key, track) in tracks {
        let samples = track.within(time);
        // Each quantity comes from one source: the first that has it.
        if samples.is_empty() || span.quantities.last() == Some(&key.0) {
            continue;
        }
        span.add(*key, samples, time);
        let uneven = |read: Summary| read.min < read.max || i64::from(read.covered_ms) < time.ms();
        let which = BY_SECOND.iter().position(|metric| *metric as i32 == key.0);
        // Scraped history says nothing of single seconds.
        let which = which.filter(|_| key.1 != Source::Prometheus as i32);
        if let Some(which) = which.filter(|_| span.summary(key.0).is_some_and(uneven)) {
            let tracks = [
                &mut span.duty_by_second,
                &mut span.awake_by_second,
                &mut span.writing_by_second,
                &mut span.input_wait_by_second,
            ];
            *tracks[which] = by_second(track, time);
        }
    }
    span
}

fn by_second(shares: &Track, time: Period) -> Vec<u8> {
    let mut walk = shares.walk(time.from);
    let code = |second: Period| {
        let (mut covered, mut sum) = (0, 0);
        for sample in walk.within(second) {
            let ms = sample.time.overlap(second).map_or(0, Period::ms);
            covered += ms;
            sum += sample.value * ms;
        }
        match covered {
            0 => UNREAD,
            _ => (Metric::Duty.decode(sum as f64 / covered as f64) * WHOLE).round() as u8,
        }
    };
    time.units(SECOND).filter_map(|second| second.overlap(time)).map(code).collect()
}

/// Tensor activity times the clock at that moment. A product of means would be wrong, as an idle
/// GPU lowers its clock.
fn tensor_clock(tracks: &BTreeMap<(i32, i32), Track>) -> Vec<((i32, i32), Track)> {
    let clocks = by_preference(tracks, Metric::SmClock);
    let product = |clocks: &mut [Walk<'_>], sample: &Sample| {
        let mut meanwhile = clocks.iter_mut().map(|clock| clock.within(sample.time));
        let (mut ms, mut sum) = (0, 0);
        // An exporter's sample spans many of the driver's.
        for clock in meanwhile.find(|samples| !samples.is_empty())? {
            let shared = clock.time.overlap(sample.time).map_or(0, Period::ms);
            (ms, sum) = (ms + shared, sum + clock.value * shared);
        }
        Some(Sample { value: (sample.value * sum).checked_div(ms)?, ..*sample })
    };
    let joint = |(source, tensor): (i32, &Track)| {
        let mut clocks = Vec::from_iter(clocks.iter().map(|(_, clock)| clock.walk(i64::MIN)));
        let mut samples = Vec::with_capacity(tensor.0.len());
        samples.extend(tensor.0.iter().filter_map(|sample| product(&mut clocks, sample)));
        ((Joint::TensorClock as i32, source), Track(samples))
    };
    by_preference(tracks, Metric::TensorActive).into_iter().map(joint).collect()
}
