//! Puts a log's steps on an advisor's clock.

use anyhow::{Context, Result};
use perstep_proto::v1::{Batch, Holding, Roster, Step};

use super::capture::BATCH_LENGTH;
use crate::period::{DAY, Period, coalesce};

pub const UNDATED: &str =
    "give the time at which it began with --start, such as 2026-07-01T09:30:00Z";
/// Closes the cracks that rounding leaves between steps.
const SLACK_MS: i64 = 2;
/// With every figure logged, this many fill about a quarter of the largest batch.
const STEPS_PER_BATCH: usize = perstep_proto::limits::MAX_STEPS / 5;

/// The time since the report before.
fn length_ms(step: &Step) -> f64 {
    let stated = step.step_seconds.map(|seconds| seconds * f64::from(step.covered.unwrap_or(1)));
    let ms = step.clock_seconds.or(stated).map(|seconds| seconds * 1000.0);
    ms.filter(|ms| (0.0..DAY as f64).contains(ms)).unwrap_or(0.0)
}

/// Gives times to the reports that have none, running on from `start_ms`.
pub fn timed(
    mut logs: Vec<Vec<Step>>,
    start_ms: Option<i64>,
    keep_dates: bool,
) -> Result<Vec<Step>> {
    logs.sort_by_key(|reports| reports.first().map(|step| step.number));
    let (mut steps, mut clock) = (logs.concat(), start_ms.map(|ms| ms as f64));
    for step in &mut steps {
        if step.end_ms == 0 || !keep_dates {
            let before = clock.with_context(|| format!("the log has no dates; {UNDATED}"))?;
            step.end_ms = *clock.insert(before + length_ms(step)) as i64;
        }
    }
    steps.sort_by_key(|step| step.end_ms);
    Ok(steps)
}

pub fn span(steps: &[Step]) -> Option<Period> {
    Some(Period::new(steps.first()?.end_ms - 1, steps.last()?.end_ms))
}

/// The time in which steps were taken, without the breaks between runs.
pub fn stretches(steps: &[Step]) -> Vec<Period> {
    let during =
        |step: &Step| Period::new(step.end_ms - length_ms(step) as i64 - SLACK_MS, step.end_ms + 1);
    coalesce(steps.iter().map(during).collect())
}

/// Batches in which the roster's holder has all of its devices, or runs with none.
pub fn holding(roster: &Roster, stretches: &[Period], mut steps: &[Step]) -> Vec<Batch> {
    let mut batches = Vec::new();
    for time in stretches {
        for from_ms in (time.from..time.to).step_by(BATCH_LENGTH as usize) {
            let to_ms = time.to.min(from_ms + BATCH_LENGTH);
            let held = |device| Holding { holder: 0, device, from_ms, to_ms, rank: None };
            let devices = (0..roster.devices.len() as u32).map(Some);
            let holdings = devices.chain(roster.devices.is_empty().then_some(None)).map(held);
            let now;
            (now, steps) = steps.split_at(steps.partition_point(|step| step.end_ms <= to_ms));
            let whole = Batch {
                from_ms,
                to_ms,
                roster: Some(roster.clone()),
                holdings: holdings.collect(),
                ..Batch::default()
            };
            let parts = now.chunks(STEPS_PER_BATCH).chain(now.is_empty().then_some(now));
            batches.extend(parts.map(|steps| Batch { steps: steps.to_vec(), ..whole.clone() }));
        }
    }
    batches
}
