//! One metric of one device as a run of samples that never overlap.

use std::collections::{BTreeMap, BTreeSet};

use perstep_proto::v1::{Frame, Metric, Source};

use crate::period::Period;

/// A stored value and the time that it covers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub time: Period,
    pub value: i64,
}

/// Samples in order of time.
#[derive(Debug, Default)]
pub struct Track(pub Vec<Sample>);

/// The rest of a track, for periods that are asked about in order.
pub struct Walk<'a>(&'a [Sample]);

impl<'a> Walk<'a> {
    /// What [`Track::within`] gives, without a search.
    pub fn within(&mut self, period: Period) -> &'a [Sample] {
        let over = self.0.iter().take_while(|sample| sample.time.to <= period.from).count();
        self.0 = &self.0[over..];
        &self.0[..self.0.iter().take_while(|sample| sample.time.from < period.to).count()]
    }
}

impl Track {
    pub fn walk(&self, from_ms: i64) -> Walk<'_> {
        Walk(self.within(Period::new(from_ms, i64::MAX)))
    }

    /// The samples that share any time with `period`.
    pub fn within(&self, period: Period) -> &[Sample] {
        let first = self.0.partition_point(|sample| sample.time.to <= period.from);
        let rest = &self.0[first..];
        &rest[..rest.partition_point(|sample| sample.time.from < period.to)]
    }

    /// Time that two samples both claim goes to the earlier, so that none is counted twice.
    fn untangle(&mut self) {
        let apart = self.0.is_sorted_by(|a, b| a.time.to <= b.time.from);
        if apart && self.0.iter().all(|sample| sample.time.from < sample.time.to) {
            return;
        }
        self.0.sort_by_key(|sample| sample.time.to);
        let mut covered = i64::MIN;
        self.0.retain_mut(|sample| {
            sample.time.from = sample.time.from.max(covered);
            covered = sample.time.to;
            sample.time.ms() > 0
        });
    }
}

/// A device's tracks by metric and source. Impossible values are left out.
pub fn tracks(frames: &[Frame], device: u32) -> BTreeMap<(i32, i32), Track> {
    let mut tracks: BTreeMap<(i32, i32), Track> = BTreeMap::new();
    let (mut times, mut tangled) = (Vec::new(), BTreeSet::new());
    for frame in frames.iter().filter(|frame| frame.device == device) {
        let rows = frame.end_ms.iter().zip(&frame.interval_ms);
        times.clear();
        times.extend(rows.map(|(end, interval)| Period::new(end - i64::from(*interval), *end)));
        let apart = times.is_sorted_by(|a, b| a.to <= b.from) && times.iter().all(|it| it.ms() > 0);
        for column in &frame.columns {
            let key = (column.metric, frame.source);
            let Track(samples) = tracks.entry(key).or_default();
            if !(apart && samples.is_empty()) {
                tangled.insert(key);
            }
            let rows = times.iter().zip(&column.values);
            samples.extend(rows.map(|(&time, &value)| Sample { time, value }));
            let possible = column.metric().possible();
            if !column.values.iter().all(|value| possible.contains(value)) {
                samples.retain(|sample| possible.contains(&sample.value));
            }
        }
    }
    for key in tangled {
        tracks.entry(key).and_modify(Track::untangle);
    }
    tracks
}

/// The order of preference: the driver, then an exporter that an agent read, then imports.
pub fn precedence(source: i32) -> (bool, i32) {
    (source == Source::Recording as i32 || source == Source::Prometheus as i32, source)
}

/// The tracks of `metric` with their sources, in order of preference.
pub fn by_preference(tracks: &BTreeMap<(i32, i32), Track>, metric: Metric) -> Vec<(i32, &Track)> {
    let sources = tracks.range((metric as i32, i32::MIN)..=(metric as i32, i32::MAX));
    let mut all = Vec::from_iter(sources.map(|((_, source), track)| (*source, track)));
    all.sort_by_key(|(source, _)| precedence(*source));
    all
}

/// The track of the first source that has `metric`, with that source.
pub fn preferred(tracks: &BTreeMap<(i32, i32), Track>, metric: Metric) -> Option<(i32, &Track)> {
    by_preference(tracks, metric).into_iter().find(|(_, track)| !track.0.is_empty())
}
