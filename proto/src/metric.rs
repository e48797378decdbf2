//! The names and units of metrics, and the conversion between readings and stored integers.

use crate::v1::Metric;

const MIB: f64 = 1024.0 * 1024.0;

/// How a metric's stored integers relate to its natural unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scale {
    /// The natural unit, in OpenTelemetry's spelling.
    pub unit: &'static str,
    /// Stored integers to one natural unit.
    pub per_unit: f64,
    /// No working sensor reads more than this, in the natural unit.
    pub limit: f64,
}

impl Metric {
    /// Every metric that this version knows.
    pub fn all() -> impl Iterator<Item = Self> {
        (1..).map_while(|number| Self::try_from(number).ok())
    }

    /// The name that users type, such as `duty`.
    pub fn name(self) -> String {
        self.as_str_name().trim_start_matches("METRIC_").to_ascii_lowercase()
    }

    /// The metric's unit and bounds.
    pub fn scale(self) -> Scale {
        use Metric::*;
        let (unit, per_unit, limit) = match self {
            Duty | MemoryDuty | SmActive | SmOccupancy | TensorActive | DramActive | Fp16Active
            | Fp32Active | Fp64Active | TrainerAwake | TrainerWriting | TrainerRunQueue
            | LoaderCpu | LoaderRunQueue | LoaderIoWait | CpuThrottled | CpuPressure
            | IoPressure | TrainerInputWait | TrainerLockWait => ("1", 1e4, 1.0),
            PcieTx | PcieRx | NvlinkTx | NvlinkRx => ("By/s", 1.0 / MIB, 1e14),
            MemoryUsed => ("By", 1.0, 1e13),
            Energy => ("J", 1.0, 1e8),
            Power | PowerLimit | DefaultPowerLimit => ("W", 1.0, 2e4),
            SmClock | MemoryClock => ("MHz", 1.0, 1e5),
            Temperature => ("Cel", 1.0, 200.0),
            RowRemapPending | RowRemapFailed => ("1", 1.0, 1.0),
            NvlinksActive => ("1", 1.0, 1e3),
            IdleTime => ("s", 1e3, 1e9),
            ProgramTime | DcnLatency | DevicePeriod | TrainerPeriod | BatchPeriod => {
                ("s", 1e6, 1e6)
            }
            HolderCpu | CpuLimit => ("1", 1e4, 1e4),
            PromptTokens | GeneratedTokens => ("1/s", 1e3, 1e8),
            LoaderStarts => ("1/min", 1.0, 1e7),
            Unspecified
            | ThrottleReasons
            | EccCorrected
            | EccUncorrected
            | RowsRemappedCorrectable
            | RowsRemappedUncorrectable
            | Processes
            | LoaderWorkers
            | QueuedPrograms => ("1", 1.0, 1e15),
        };
        Scale { unit, per_unit, limit }
    }

    /// The stored form of a reading in the natural unit (shares from 0 to 1, bytes, watts).
    /// An impossible reading has none: it is discarded and never clamped.
    pub fn encode(self, reading: f64) -> Option<i64> {
        let Scale { per_unit, limit, .. } = self.scale();
        let stored = (reading * per_unit).round();
        (0.0..=limit * per_unit).contains(&stored).then_some(stored as i64)
    }

    /// The stored values that a working sensor can give.
    pub fn possible(self) -> std::ops::RangeInclusive<i64> {
        let Scale { per_unit, limit, .. } = self.scale();
        0..=(limit * per_unit).round() as i64
    }

    /// A stored value, or a mean of them, in the natural unit.
    pub fn decode(self, stored: f64) -> f64 {
        stored / self.scale().per_unit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn impossible_readings_are_discarded() {
        for reading in [f64::NAN, f64::INFINITY, -0.01, 1.01] {
            assert_eq!(Metric::Duty.encode(reading), None);
        }
    }

    #[test]
    fn a_share_keeps_four_decimals() {
        let stored = Metric::Duty.encode(0.920_944).unwrap();
        assert_eq!(Metric::Duty.decode(stored as f64), 0.9209);
    }

    #[test]
    fn the_list_of_metrics_reaches_the_last() {
        assert_eq!(Metric::all().last().map(Metric::name).as_deref(), Some("generated_tokens"));
    }
}
