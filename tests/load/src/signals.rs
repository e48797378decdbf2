//! The rows that an agent sends for an H100, and how much each of their values varies.
//!
//! Figures marked "recorded" come from DCGM recordings of eight H100s, training and idle with a model
//! loaded: `data/t2_telemetry.csv` and `data/b1_telemetry.csv` of
//! github.com/atharvanihalani/gpu-telemetry-exploration at e7e6625. They were reduced from 10 Hz to
//! the second as the agent would read them. A test compares this simulation with them.

use perstep_proto::v1::Metric::{self, *};
use perstep_proto::v1::Source;

use crate::chance::Chance;

const MIB: f64 = 1024.0 * 1024.0;
/// A value drifts in a straight line to a new level every this many rows.
const DRIFT_ROWS: i64 = 4;

/// How a value behaves, in stored units. Each spread is a standard deviation.
#[derive(Clone, Copy)]
pub struct Noise {
    mean: f64,
    /// The spread of devices' means.
    between: f64,
    /// The spread of one device's values over 22 s.
    within: f64,
    /// The spread of the change from one row to the next.
    change: f64,
}

const fn noise(mean: f64, between: f64, within: f64, change: f64) -> Noise {
    Noise { mean, between, within, change }
}

const fn steady(value: f64) -> Noise {
    noise(value, 0.0, 0.0, 0.0)
}

const ZERO: Noise = steady(0.0);

pub struct Signal {
    pub metric: Metric,
    /// Values are multiples of this.
    pub resolution: f64,
    pub training: Noise,
    pub idle: Noise,
}

const fn signal(metric: Metric, resolution: f64, training: Noise, idle: Noise) -> Signal {
    Signal { metric, resolution, training, idle }
}

const fn fixed(metric: Metric, value: f64) -> Signal {
    signal(metric, 1.0, steady(value), steady(value))
}

/// Rows that have the same metrics.
pub struct Kind {
    pub source: Source,
    pub every_seconds: i64,
    /// How long before the sampler's tick such a row ends.
    pub lag_ms: i64,
    /// One row in so many is late by so many milliseconds.
    pub late: (i64, i64),
    pub signals: &'static [Signal],
}

/// Recorded: one poll in 452 came 35 ms late. The agent rounds away what is under 20 ms.
const NVML_LATE: (i64, i64) = (452, 35);
/// Recorded: one poll in 11 came a millisecond late.
const PROC_LATE: (i64, i64) = (11, 1);

const fn nvml(every_seconds: i64, signals: &'static [Signal]) -> Kind {
    Kind { source: Source::Nvml, every_seconds, lag_ms: 400, late: NVML_LATE, signals }
}

const fn proc(every_seconds: i64, lag_ms: i64, signals: &'static [Signal]) -> Kind {
    Kind { source: Source::Proc, every_seconds, lag_ms, late: PROC_LATE, signals }
}

pub const KINDS: [Kind; 6] = [
    nvml(1, &DEVICE),
    nvml(10, &HEALTH),
    nvml(60, &LINKS),
    proc(1, 1, &HOLDER),
    proc(1, 700, &TRAINER),
    proc(10, 700, &LOADERS),
];

/// Recorded, but for occupancy and the FP32 pipe, which are given the noise of their neighbours,
/// and the clocks, which are those of an H100 under load.
const DEVICE: [Signal; 21] = [
    // The mean of six readings in whole percent.
    signal(Duty, 100.0 / 6.0, noise(8331.0, 93.0, 256.0, 257.0), ZERO),
    signal(MemoryDuty, 100.0, noise(4078.0, 13.0, 200.0, 283.0), ZERO),
    signal(SmActive, 1.0, noise(6261.0, 59.0, 200.0, 202.0), ZERO),
    signal(SmOccupancy, 1.0, noise(3130.0, 30.0, 100.0, 101.0), ZERO),
    signal(TensorActive, 1.0, noise(1895.0, 7.0, 62.0, 59.0), ZERO),
    signal(DramActive, 1.0, noise(3172.0, 5.0, 98.0, 91.0), ZERO),
    fixed(Fp16Active, 0.0),
    signal(Fp32Active, 1.0, noise(950.0, 4.0, 31.0, 30.0), ZERO),
    fixed(Fp64Active, 0.0),
    signal(PcieTx, 1.0, noise(11.7, 0.1, 0.62, 0.71), noise(0.69, 0.01, 0.1, 0.12)),
    signal(PcieRx, 1.0, noise(68.6, 0.24, 2.6, 2.6), noise(0.59, 0.02, 0.12, 0.13)),
    signal(NvlinkTx, 1.0, noise(8378.0, 18.0, 264.0, 318.0), ZERO),
    signal(NvlinkRx, 1.0, noise(7936.0, 25.0, 269.0, 304.0), ZERO),
    signal(MemoryUsed, MIB, noise(11_940.0 * MIB, 77.0 * MIB, 0.0, 0.0), steady(16_605.0 * MIB)),
    signal(Energy, 1.0, noise(538.0, 6.6, 40.0, 71.0), noise(120.0, 2.1, 8.4, 14.4)),
    signal(Power, 1.0, noise(537.0, 7.4, 11.8, 9.5), noise(120.0, 2.1, 0.1, 0.11)),
    fixed(SmClock, 1980.0),
    fixed(MemoryClock, 2619.0),
    signal(Temperature, 1.0, noise(58.5, 5.1, 0.59, 0.87), noise(34.8, 1.6, 0.0, 0.0)),
    fixed(ThrottleReasons, 0.0),
    fixed(Processes, 1.0),
];

const HEALTH: [Signal; 8] = [
    fixed(PowerLimit, 700.0),
    fixed(EccCorrected, 0.0),
    fixed(EccUncorrected, 0.0),
    fixed(RowsRemappedCorrectable, 0.0),
    fixed(RowsRemappedUncorrectable, 0.0),
    fixed(RowRemapPending, 0.0),
    fixed(RowRemapFailed, 0.0),
    fixed(DefaultPowerLimit, 700.0),
];

const LINKS: [Signal; 1] = [fixed(NvlinksActive, 18.0)];

// No recording has the host's side, so the rest is assumed. The kernel counts CPU time in hundredths.
const HOLDER: [Signal; 1] =
    [signal(HolderCpu, 100.0, noise(10_800.0, 200.0, 300.0, 420.0), steady(10_000.0))];

const TRAINER: [Signal; 6] = [
    signal(TrainerAwake, 1.0, noise(9600.0, 50.0, 100.0, 140.0), steady(10_000.0)),
    fixed(TrainerWriting, 0.0),
    signal(TrainerRunQueue, 1.0, noise(12.0, 2.0, 4.0, 5.6), ZERO),
    fixed(LoaderWorkers, 8.0),
    fixed(TrainerInputWait, 0.0),
    fixed(TrainerLockWait, 0.0),
];

const LOADERS: [Signal; 8] = [
    signal(LoaderCpu, 1.0, noise(2500.0, 100.0, 80.0, 110.0), ZERO),
    signal(LoaderRunQueue, 1.0, noise(20.0, 3.0, 5.0, 7.0), ZERO),
    signal(LoaderIoWait, 1.0, noise(150.0, 20.0, 40.0, 56.0), ZERO),
    fixed(LoaderStarts, 0.0),
    fixed(CpuLimit, 140_000.0),
    fixed(CpuThrottled, 0.0),
    signal(CpuPressure, 1.0, noise(30.0, 3.0, 8.0, 11.0), ZERO),
    signal(IoPressure, 1.0, noise(60.0, 6.0, 15.0, 21.0), ZERO),
];

impl Signal {
    /// The values of these rows: a device's own level, a slow drift, and noise in each row.
    pub fn values(&self, noise: Noise, chance: Chance, rows: &[i64]) -> Vec<i64> {
        let Noise { mean, between, within, change } = noise;
        let Self { metric, resolution, .. } = *self;
        let (chance, most) = (chance.of(metric as i32), metric.scale());
        let stored = |value: f64| {
            let possible = value.clamp(0.0, most.limit * most.per_unit);
            ((possible / resolution).round() * resolution).round() as i64
        };
        let level = mean + between * chance.normal();
        if change == 0.0 {
            return vec![stored(level); rows.len()];
        }
        // The variances for which the sum of the two has the spreads that are asked for.
        let slope = 2.0 / (DRIFT_ROWS * DRIFT_ROWS) as f64;
        let drift = ((2.0 * within.powi(2) - change.powi(2)) / (4.0 / 3.0 - slope)).max(0.0);
        let each = (change.powi(2) - drift * slope) / 2.0;
        // Rounding adds noise of its own, which the spreads of the livelier values include.
        let rounding = resolution.powi(2) / 12.0;
        let (drift, each) = (drift.sqrt(), (each - rounding).max(each / 2.0).sqrt());
        let value = |&row: &i64| {
            let (knot, along) = (row / DRIFT_ROWS, (row % DRIFT_ROWS) as f64 / DRIFT_ROWS as f64);
            let [from, to] = [knot, knot + 1].map(|knot| chance.of(-knot).normal());
            stored(level + drift * (from + (to - from) * along) + each * chance.of(row).normal())
        };
        rows.iter().map(value).collect()
    }
}
