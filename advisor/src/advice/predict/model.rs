//! The speed of one setup over another, from their specifications alone. Its logarithm is a sum of
//! terms, whose weights `training.rs` fits on published throughput.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use perstep_config::catalog::{Accelerator, Family};

use super::{Precision, Setup};

pub const FLOPS: &str = "flops";
pub const BANDWIDTH: &str = "bandwidth";
/// Jobs on one device are small, and gain less from a larger one.
pub const ONE_DEVICE: &str = "one_device";
/// TF32 speeds up only matrix products, so a chip without it loses less than its peak says.
pub const NO_TF32: &str = "no_tf32";
pub const BEYOND_FABRIC: &str = "beyond_fabric";
/// What each doubling of the count loses against linear scaling.
pub const DOUBLING: &str = "doubling";
/// The half-widths of the 80% interval, for a unit of [`Case::distance`] and of [`Case::rescaling`].
pub const MODEL_SPREAD: &str = "model_spread";
pub const COUNT_SPREAD: &str = "count_spread";

/// The powers of peak arithmetic and bandwidth before any fit. They lie between the geometric mean
/// of the two and a free fit, which predict about equally well.
pub const USUAL_POWERS: (f64, f64) = (0.5, 0.3);
/// The penalty for leaving a fabric is complete this many doublings past its edge.
const FABRIC_DOUBLINGS: f64 = 5.0;
/// Published scaling runs, on the best networks, lose far less at that edge than comparisons of
/// racks with nodes show. A change of count takes this share of the penalty.
const EDGE_SHARE: f64 = 1.0 / 3.0;
/// Jobs on one device are of all kinds, where large jobs are mostly transformers.
const ONE_DEVICE_DOUBT: f64 = 1.2;
/// Between GPUs and TPUs the software changes too, and only two published pairs exist.
const FAMILY_DOUBT: f64 = 1.5;

/// The weight of each term. A model's name is the term for its own efficiency.
#[derive(Debug, Default)]
pub struct Weights(pub BTreeMap<String, f64>);

fn table(text: &str) -> BTreeMap<String, f64> {
    let rows: Result<_, _> = csv::Reader::from_reader(text.as_bytes()).deserialize().collect();
    rows.expect("the tables compiled into the binary are valid")
}

pub static FITTED: LazyLock<Weights> = LazyLock::new(|| Weights(table(include_str!("fitted.csv"))));

/// Peak TFLOP/s without tensor cores, from the sources of the catalog.
static FP32: LazyLock<BTreeMap<String, f64>> = LazyLock::new(|| table(include_str!("fp32.csv")));

/// One move.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub precision: Option<Precision>,
    pub from: Setup,
    pub to: Setup,
}

/// TF32 and BF16 came with the same generation of GPUs.
fn lacks_tf32(model: &Accelerator) -> bool {
    model.family == Family::Gpu && !model.bf16
}

fn peak(model: &Accelerator, precision: Option<Precision>) -> Option<f64> {
    let plain = || FP32.get(&model.name).copied();
    match precision.unwrap_or(Precision::Half) {
        Precision::Fp32 => plain(),
        Precision::Tf32 if lacks_tf32(model) => plain(),
        Precision::Tf32 => Some(model.tflops / 2.0),
        Precision::Fp8 if model.fp8 => Some(model.tflops * 2.0),
        Precision::Half | Precision::Fp8 => Some(model.tflops),
    }
}

/// How unlike two devices are, from the logarithms of the ratios of their peaks and bandwidths.
pub fn unlikeness(flops: f64, bandwidth: f64) -> f64 {
    /// Workloads differ even between devices with the same specifications.
    const AT_LEAST: f64 = 2.0;
    AT_LEAST + (flops.powi(2) + bandwidth.powi(2)).sqrt()
}

impl Case {
    /// The logarithms of one device's peak and bandwidth there over those here. TPUs state no FP32
    /// peak, so with one of them the 16-bit peaks stand in.
    pub fn gains(&self) -> (f64, f64) {
        let (from, to) = (self.from.model, self.to.model);
        let peaks = peak(from, self.precision).zip(peak(to, self.precision));
        let (here, there) = peaks.unwrap_or((from.tflops, to.tflops));
        ((there / here).ln(), (to.bandwidth_gbs / from.bandwidth_gbs).ln())
    }

    /// The terms of the logarithm of the speed-up of each device.
    pub fn terms(&self) -> [(&'static str, f64); 8] {
        let (flops, bandwidth) = self.gains();
        let change = |of: &dyn Fn(Setup) -> f64| of(self.to) - of(self.from);
        let usual = USUAL_POWERS.0 * flops + USUAL_POWERS.1 * bandwidth;
        let tf32 = self.precision == Some(Precision::Tf32);
        let beyond = |Setup { model, count }| {
            let fabrics = f64::from(count) / f64::from(model.fabric_size());
            (fabrics.log2() / FABRIC_DOUBLINGS).clamp(0.0, 1.0)
        };
        let resized = beyond(Setup { count: self.to.count, ..self.from });
        [
            (FLOPS, flops),
            (BANDWIDTH, bandwidth),
            (ONE_DEVICE, if self.from.count == 1 { usual } else { 0.0 }),
            (NO_TF32, change(&|setup| f64::from(tf32 && lacks_tf32(setup.model)))),
            (BEYOND_FABRIC, beyond(self.to) - resized + EDGE_SHARE * (resized - beyond(self.from))),
            (DOUBLING, self.doublings()),
            (&self.to.model.name, 1.0),
            (&self.from.model.name, -1.0),
        ]
    }

    pub fn doublings(&self) -> f64 {
        (f64::from(self.to.count) / f64::from(self.from.count)).log2()
    }

    /// How unlike the two models are. Errors grow with it.
    pub fn distance(&self) -> f64 {
        let (from, to) = (self.from.model, self.to.model);
        let (flops, bandwidth) = self.gains();
        let alone = if self.from.count == 1 { ONE_DEVICE_DOUBT } else { 1.0 };
        let foreign = if from.family == to.family { 1.0 } else { FAMILY_DOUBT };
        if from == to { 0.0 } else { unlikeness(flops, bandwidth) * alone * foreign }
    }

    /// How unlike the two counts are. The errors of successive doublings add as variances.
    pub fn rescaling(&self) -> f64 {
        self.doublings().abs().sqrt()
    }
}

impl Weights {
    /// A term that the fit never saw, such as a new model's efficiency, has no effect.
    pub fn of(&self, term: &str) -> f64 {
        self.0.get(term).copied().unwrap_or(0.0)
    }

    /// The logarithm of the speed-up of each device.
    pub fn gain(&self, case: &Case) -> f64 {
        let present = case.terms().into_iter().filter(|(_, size)| *size != 0.0);
        present.map(|(term, size)| self.of(term) * size).sum()
    }

    /// Half the width of its 80% interval.
    pub fn spread(&self, case: &Case) -> f64 {
        let model = self.of(MODEL_SPREAD) * case.distance();
        let count = self.of(COUNT_SPREAD) * case.rescaling();
        (model.powi(2) + count.powi(2)).sqrt()
    }
}
