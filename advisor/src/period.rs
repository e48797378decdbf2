//! Stretches of time, in Unix milliseconds.

use prost_types::Timestamp;

pub const SECOND: i64 = 1000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;
pub const WEEK: i64 = 7 * DAY;

/// From `from` up to but not including `to`.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Period {
    pub from: i64,
    pub to: i64,
}

impl Period {
    pub fn new(from: i64, to: i64) -> Self {
        Self { from, to }
    }

    /// Its length, which is zero when it ends before it begins.
    pub fn ms(self) -> i64 {
        self.to.saturating_sub(self.from).max(0)
    }

    pub fn seconds(self) -> f64 {
        seconds(self.ms())
    }

    pub fn contains(self, time: i64) -> bool {
        (self.from..self.to).contains(&time)
    }

    /// The time that the two share, if any.
    pub fn overlap(self, other: Self) -> Option<Self> {
        Some(Self::new(self.from.max(other.from), self.to.min(other.to))).filter(|p| p.ms() > 0)
    }

    /// The shortest period that holds both.
    pub fn hull(self, other: Self) -> Self {
        Self::new(self.from.min(other.from), self.to.max(other.to))
    }

    pub fn padded(self, margin: i64) -> Self {
        Self::new(self.from - margin, self.to + margin)
    }

    /// Widened to whole multiples of `unit`.
    pub fn widened(self, unit: i64) -> Self {
        Self::new(floor(self.from, unit), floor(self.to + unit - 1, unit))
    }

    /// Each whole `unit` that it touches.
    pub fn units(self, unit: i64) -> impl Iterator<Item = Self> {
        let Self { from, to } = self.widened(unit);
        (from..to).step_by(unit as usize).map(move |start| Self::new(start, start + unit))
    }
}

/// Sorts periods and joins those that touch.
pub fn coalesce(mut periods: Vec<Period>) -> Vec<Period> {
    periods.sort_unstable();
    periods.dedup_by(|next, kept| {
        let touches = next.from <= kept.to;
        if touches {
            *kept = kept.hull(*next);
        }
        touches
    });
    periods
}

/// What is left of `time` without any of `taken`.
pub fn without(time: Period, taken: impl Iterator<Item = Period>) -> Vec<Period> {
    let mut taken: Vec<Period> = taken.filter_map(|part| part.overlap(time)).collect();
    taken.sort_unstable();
    let (mut left, mut from) = (Vec::new(), time.from);
    for part in taken.into_iter().chain([Period::new(time.to, time.to)]) {
        left.extend(Some(Period::new(from, part.from)).filter(|free| free.ms() > 0));
        from = from.max(part.to);
    }
    left
}

pub fn floor(time: i64, unit: i64) -> i64 {
    time - time.rem_euclid(unit)
}

pub fn seconds(ms: i64) -> f64 {
    ms as f64 / 1000.0
}

pub fn timestamp(ms: i64) -> Timestamp {
    Timestamp { seconds: ms.div_euclid(1000), nanos: ms.rem_euclid(1000) as i32 * 1_000_000 }
}

pub fn millis(time: Timestamp) -> i64 {
    time.seconds.saturating_mul(1000).saturating_add(i64::from(time.nanos) / 1_000_000)
}
