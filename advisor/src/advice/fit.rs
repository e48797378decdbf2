//! Whether a workload's memory fits other devices. A wrong "yes" ends in an out-of-memory crash, so
//! whatever is not known counts against a move.

use perstep_config::catalog::{Accelerator, Family};
use perstep_proto::v1::Metric;

use super::SETTLED_SECONDS;
use super::predict::Setup;
use super::stack::{self, Stack};
use super::workload::Workload;
use crate::analysis::books::PastRun;
use crate::analysis::job::Run;
use crate::words::{GIB, count, gib};

/// Room above the highest sample, for fragmentation and for peaks between samples.
pub const HEADROOM: f64 = 1.25;
/// The share of nominal memory that a job can have: an L4's 24 GiB are 22.5 with ECC.
const USABLE: f64 = 0.93;
/// Memory must have been read for this much of the time in which duty was.
const ALL_READ: f64 = 0.97;
/// XLA takes 75% of a GPU at start. The CUDA context and NCCL's buffers come on top.
const XLA_POOL: std::ops::Range<f64> = 0.70..0.85;
/// vLLM takes 90% of what is usable, and TensorFlow nearly all of it.
const NEARLY_FULL: f64 = 0.88;
/// Memory whose mean is this close to its peak was taken at once and never given back.
const FLAT: f64 = 0.97;

/// The answer, with its reason as a clause about the workload.
#[derive(Clone, Debug, PartialEq)]
pub enum Fit {
    Fits,
    TooSmall(String),
    Unknown(String),
}

/// What is known of a workload's memory, with an entry for each run.
#[derive(Clone, Debug)]
pub struct Footprint {
    peaks: Vec<Peak>,
    /// Each device holds a whole copy, so that fewer devices need no more memory each.
    replicated: bool,
    /// Its framework keeps a pool of a size that the job may have set.
    pools: bool,
}

#[derive(Clone, Copy, Debug)]
struct Peak {
    /// Absent where the run's devices are not known.
    model: Option<&'static Accelerator>,
    devices: u32,
    /// The most in use on one device. Absent unless all of them were read.
    bytes: Option<f64>,
    /// Where `bytes` is a pool that was taken in advance: how to learn the need.
    pool: Option<&'static str>,
    /// It trained on these devices. A short run elsewhere may have ended for lack of memory.
    trained: bool,
}

/// Whether the workload fits `devices` of a model.
pub fn fit(footprint: &Footprint, model: &Accelerator, devices: u32) -> Fit {
    footprint.within(Some(model), model.memory_gib, devices)
}

/// Whether it fits one part of a device, such as a MIG slice.
pub fn fit_part(footprint: &Footprint, memory_gib: f64) -> Fit {
    footprint.within(None, memory_gib, 1)
}

impl Footprint {
    /// From all of its runs, start-up included, and from those outside the books' period too.
    pub fn of(workload: &Workload<'_>) -> Self {
        let Workload { judged, books, policy, .. } = workload;
        let runs = workload.runs.iter().filter(|run| run.book.devices > 0);
        let others = books.other_runs.get(&judged.job.workload).into_iter().flatten();
        let now = Peak::of(judged, judged);
        let others = others.map(|past| now.recalled(past, judged));
        let facts = policy.facts(&judged.job.workload, judged.job.name());
        Self {
            peaks: runs.map(|run| Peak::of(run, judged)).chain(others).collect(),
            replicated: facts.is_some_and(|facts| facts.sharded == Some(false)),
            pools: stack::of(judged.job.framework()) == Some(Stack::Xla)
                || judged.job.framework() == "keras"
                || judged.book.accelerator().is_some_and(|model| model.family == Family::Tpu),
        }
    }

    pub fn runs(&self) -> usize {
        self.peaks.len()
    }

    /// Whether even a low peak may be the size of a pool, or leave out a compiler's scratch space.
    pub fn may_be_pooled(&self) -> bool {
        self.pools
    }

    /// From a user's word: it runs on these devices, and needs so many bytes on each.
    pub fn stated(model: &'static Accelerator, devices: u32, bytes: Option<f64>) -> Self {
        let peak = Peak { model: Some(model), devices, bytes, pool: None, trained: true };
        Self { peaks: vec![peak], replicated: false, pools: false }
    }

    /// With a user's word in place of the peaks that show no need. The others still count, as a
    /// framework's own figure leaves out the CUDA context, NCCL's buffers and its cache.
    pub fn with_stated(mut self, on: Setup, bytes: f64) -> Self {
        self.peaks.retain(|peak| peak.need().is_ok());
        self.peaks.extend(Self::stated(on.model, on.count, Some(bytes)).peaks);
        self
    }

    /// The bytes that each of so many devices would hold, without headroom. Fails with the reason
    /// why that is not known.
    pub fn need(&self, devices: u32) -> Result<f64, String> {
        let needs: Result<Vec<f64>, String> =
            self.peaks.iter().map(|peak| Ok(peak.need()? * self.growth(peak, devices))).collect();
        needs?.into_iter().reduce(f64::max).ok_or_else(|| UNREAD.into())
    }

    /// More devices may each hold a whole copy, and fewer may have to hold all the shards.
    fn growth(&self, peak: &Peak, devices: u32) -> f64 {
        let ratio = f64::from(peak.devices) / f64::from(devices.max(1));
        if self.replicated { 1.0 } else { ratio.max(1.0) }
    }

    fn within(&self, model: Option<&Accelerator>, memory_gib: f64, devices: u32) -> Fit {
        let usable = memory_gib * GIB * USABLE;
        let (mut lacking, mut unknown) = (None, self.peaks.is_empty().then(|| UNREAD.to_owned()));
        let there = |peak: &Peak| model.is_some() && peak.model == model;
        let proven = self.peaks.iter().any(|p| p.trained && there(p) && p.devices <= devices);
        for peak in &self.peaks {
            // Once it has trained there, only a higher peak on a larger device speaks against it.
            if proven && (there(peak) || !peak.need().is_ok_and(|bytes| bytes > usable)) {
                continue;
            }
            let growth = self.growth(peak, devices);
            let had_gib = peak.model.map_or(f64::INFINITY, |own| own.memory_gib) * growth;
            // Models with the same nominal memory differ in what is usable, so they need the peak.
            let as_large = peak.trained
                && memory_gib >= had_gib
                && peak.model.map(|own| own.family) == model.map(|other| other.family);
            let holds_peak = peak.bytes.is_some_and(|bytes| bytes * growth <= usable);
            if as_large && holds_peak || usable >= had_gib * GIB {
                continue;
            }
            match peak.need().map(|bytes| bytes * growth * HEADROOM) {
                Ok(_) if as_large => unknown = Some(NEARLY_ALL.into()),
                Ok(bytes) if bytes > usable => lacking = Some(bytes.max(lacking.unwrap_or(0.0))),
                Ok(_) => {}
                Err(reason) => unknown = Some(reason),
            }
        }
        match (lacking, unknown) {
            (Some(bytes), _) => Fit::TooSmall(format!(
                "on {} it needs {} each with headroom, and {} are usable",
                count(devices, "device"),
                gib(bytes),
                gib(usable)
            )),
            (None, Some(reason)) => Fit::Unknown(reason),
            (None, None) => Fit::Fits,
        }
    }
}

const UNREAD: &str = "not all of its memory use is known";
const NEARLY_ALL: &str = "it fills its memory, and models of one size differ in what is usable";

impl Peak {
    fn of(run: &Run<'_>, judged: &Run<'_>) -> Self {
        let tally = &run.book.account.tally;
        // A device whose memory was not read might have been the fullest.
        let read = |metric| tally.integral(metric).map_or(0.0, |sum| sum.seconds);
        let all_read = read(Metric::MemoryUsed) >= ALL_READ * read(Metric::Duty);
        let bytes = run.job.peak_memory_bytes.filter(|bytes| all_read && *bytes > 0.0);
        let expected = run.record.holder.as_ref().and_then(|holder| holder.expected_devices);
        let model = run.book.accelerator();
        let pool = model.zip(bytes).and_then(|(model, bytes)| {
            let flat = tally.mean(Metric::MemoryUsed).is_some_and(|mean| mean >= FLAT * bytes);
            pool(run.job.framework(), model, bytes, flat)
        });
        let trained =
            run.job.steady_seconds >= SETTLED_SECONDS || Setup::of(run) == Setup::of(judged);
        Self { model, devices: run.book.devices.max(expected.unwrap_or(0)), bytes, pool, trained }
    }

    /// A run of which only the record is at hand. That names no devices, so they are taken to be
    /// like the judged run's, as far as the peak and the number of nodes allow.
    fn recalled(self, past: &PastRun, judged: &Run<'_>) -> Self {
        let (bytes, now) = (past.peak_memory_bytes as f64, self);
        let model = now.model.filter(|model| bytes <= model.memory_gib * GIB);
        let nodes = past.nodes.div_ceil(judged.record.nodes.len().max(1)).max(1);
        let devices = past.expected_devices.unwrap_or(now.devices.saturating_mul(nodes as u32));
        let pool = model.and_then(|model| pool(&past.framework, model, bytes, now.pool.is_some()));
        // With fewer devices than now, it would pass for proof that fewer of this model will do.
        Self { model, devices: devices.max(now.devices), bytes: Some(bytes), pool, trained: true }
    }

    fn need(&self) -> Result<f64, String> {
        let bytes = self.bytes.ok_or(UNREAD)?;
        match self.pool {
            Some(remedy) => Err(format!(
                "its {} of memory may be preallocated, which shows neither need nor fit ({remedy})",
                gib(bytes)
            )),
            None => Ok(bytes),
        }
    }
}

/// How to learn the need, if this peak looks like a pool. TPUs report what is in use within theirs.
fn pool(framework: &str, model: &Accelerator, bytes: f64, flat: bool) -> Option<&'static str> {
    let share = bytes / (model.memory_gib * GIB);
    match framework {
        _ if model.family == Family::Tpu => None,
        "jax" | "maxtext" if share >= XLA_POOL.start => {
            Some("run it with XLA_PYTHON_CLIENT_PREALLOCATE=false under a new PERSTEP_WORKLOAD")
        }
        "tensorflow" | "keras" if share >= XLA_POOL.start => {
            Some("run it with TF_FORCE_GPU_ALLOW_GROWTH=true under a new PERSTEP_WORKLOAD")
        }
        "vllm" | "sglang" | "tgi" | "tensorrt-llm" => {
            Some("lower the engine's share of memory, and see what still runs")
        }
        _ if flat
            && (share >= NEARLY_FULL
                || stack::of(framework).is_none() && XLA_POOL.contains(&share)) =>
        {
            Some("give the framework's own peak to `perstep compare --memory-gb`")
        }
        _ => None,
    }
}
