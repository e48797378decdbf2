//! The small fleet's duty as a series for each device and job, for VictoriaMetrics to import.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use perstep_proto::v1::{Batch, Metric};
use serde_json::json;

use crate::analysis::job_id;
use crate::analysis::jobs::Jobs;
use crate::period::{SECOND, floor};

/// The simulation gives a mean for each minute. A GPU's samples scatter around that, by up to so
/// many percent here.
const SCATTER: f64 = 3.0;

#[derive(Default)]
struct Series {
    times: Vec<i64>,
    percents: Vec<u8>,
    /// What scatter and rounding have taken from the sum so far.
    owed: f64,
}

/// Writes JSON lines, with a sample in whole percent every second. Unheld time has no `job`.
pub fn write(batches: &[Batch], jobs: &Jobs, mut out: impl Write) -> Result<()> {
    let (mut all, mut random) = (BTreeMap::<_, Series>::new(), fastrand::Rng::with_seed(0));
    for batch in batches {
        let Some(roster) = &batch.roster else { continue };
        for frame in &batch.frames {
            let Some(duty) = frame.columns.iter().find(|it| it.metric() == Metric::Duty) else {
                continue;
            };
            for ((end, length), value) in
                frame.end_ms.iter().zip(&frame.interval_ms).zip(&duty.values)
            {
                let held = batch.holdings.iter().find(|held| {
                    held.device == Some(frame.device) && held.from_ms < *end && *end <= held.to_ms
                });
                let part = held.map(|held| job_id("", &roster.holders[held.holder as usize]));
                let job = part.map(|id| jobs.resolve(&id).to_owned()).unwrap_or_default();
                let series =
                    all.entry((job, &roster.devices[frame.device as usize].id)).or_default();
                let first = floor(end - i64::from(*length), SECOND) + SECOND;
                for time in (first..=*end).step_by(SECOND as usize) {
                    let mean = 100.0 * Metric::Duty.decode(*value as f64);
                    let scatter = SCATTER.min(mean) * (2.0 * random.f64() - 1.0);
                    let percent = (mean + series.owed + scatter).round().clamp(0.0, 100.0);
                    series.owed += mean - percent;
                    series.times.push(time);
                    series.percents.push(percent as u8);
                }
            }
        }
    }
    for ((job, device), Series { times, percents, .. }) in all {
        let metric = json!({"__name__": "duty", "job": job, "device": device});
        writeln!(out, r#"{{"metric":{metric},"values":{percents:?},"timestamps":{times:?}}}"#)?;
    }
    Ok(out.flush()?)
}
