//! MIG: how a GPU is divided, and the readings of each slice.

use std::path::Path;

use nvml_wrapper_sys::bindings::NVML_DEVICE_MIG_ENABLE;
use perstep_proto::v1::{self, Device, Metric};

use super::call::Question;
use super::failure::{Failure, Outcome};
use super::gauge::Gauge;
use super::library::{Handle, check, function};
use super::processes::{Pids, Processes};
use super::sheet::Sheet;
use super::{Round, gpm, sensors};
use crate::source::Observation;

/// No GPU has more than seven; far more is a corrupt answer.
const MAX_SLOTS: u32 = 64;
/// Fractions are whole multiples of this, rounded down, so that their sum in any order is exact
/// and at most 1.
const GRAIN: f64 = 1.0 / (1u64 << 48) as f64;

/// A GPU with MIG on.
pub struct Layout {
    pub slices: Vec<Shape>,
    /// The driver refused to describe some slices.
    pub incomplete: bool,
}

/// What a slice is. NVML reuses handles, so a slice is the same only while all of this is.
#[derive(Clone, PartialEq)]
pub struct Shape {
    handle: Handle,
    uuid: String,
    profile: String,
    compute_slices: u32,
    /// The parent's compute slices.
    out_of: u32,
    memory_bytes: Option<u64>,
    /// The GPU instance whose counters are this slice's alone.
    instance: Outcome<u32>,
}

/// The layout, or none when MIG is off or the GPU does not have it.
pub fn layout(gpu: &Handle) -> Outcome<Option<Layout>> {
    let device = gpu.device();
    match device.mig_mode().map_err(Failure::from) {
        Ok(mode) if mode.current == NVML_DEVICE_MIG_ENABLE => {}
        Err(failure) if !failure.is_absence() => return Err(failure),
        _ => return Ok(None),
    }
    // The smallest MIG device is one compute slice, so this counts those too.
    let slots = device.mig_device_count()?;
    if slots > MAX_SLOTS {
        return Err(Failure::Impossible);
    }
    let mut layout = Layout { slices: Vec::new(), incomplete: false };
    for slot in 0..slots {
        let slice = device.mig_device_by_index(slot).map_err(Failure::from);
        match slice.and_then(|slice| describe(gpu.to(&slice), slots)) {
            Ok(shape) if layout.slices.iter().any(|known| known.uuid == shape.uuid) => {}
            Ok(shape) => layout.slices.push(shape),
            Err(Failure::NotFound) => {}
            Err(Failure::NoPermission) => layout.incomplete = true,
            Err(failure) => return Err(failure),
        }
    }
    let taken: u32 = layout.slices.iter().map(|shape| shape.compute_slices).sum();
    layout.slices.iter_mut().for_each(|shape| shape.out_of = slots.max(taken));
    Ok(Some(layout))
}

fn describe(handle: Handle, slots: u32) -> Outcome<Shape> {
    let device = handle.device();
    let uuid = device.uuid()?;
    let name = optional(device.name().map_err(Failure::from))?;
    let named = name.as_deref().and_then(profile_in);
    let attributes = optional(device.attributes().map_err(Failure::from))?;
    let stated = attributes
        .as_ref()
        .map(|it| (it.compute_instance_slice_count, it.gpu_instance_slice_count));
    let (compute_slices, instance_slices) =
        stated.or_else(|| sizes_in(named?)).ok_or(Failure::Missing)?;
    if uuid.is_empty() || !(1..=MAX_SLOTS).contains(&compute_slices) {
        return Err(Failure::Impossible);
    }
    let memory_bytes = match attributes.map(|it| it.memory_size_mb.saturating_mul(1 << 20)) {
        Some(bytes @ 1..) if Metric::MemoryUsed.encode(bytes as f64).is_some() => Some(bytes),
        _ => sensors::memory(&handle).ok().map(|memory| memory.total),
    };
    let partial = compute_slices < instance_slices;
    let profile = named.map(String::from).unwrap_or_else(|| {
        let part = partial.then(|| format!("{compute_slices}c."));
        let memory = memory_bytes.map(|bytes| format!(".{}gb", bytes.div_ceil(1 << 30)));
        format!("{}{instance_slices}g{}", part.unwrap_or_default(), memory.unwrap_or_default())
    });
    let instance = if partial { Err(Failure::SharedCounters) } else { gpu_instance(&handle) };
    Ok(Shape { handle, uuid, profile, compute_slices, out_of: slots, memory_bytes, instance })
}

fn optional<T>(outcome: Outcome<T>) -> Outcome<Option<T>> {
    outcome.map(Some).or_else(|failure| if failure.is_absence() { Ok(None) } else { Err(failure) })
}

/// From a slice's name, such as `NVIDIA H100 80GB HBM3 MIG 3g.40gb`.
pub(super) fn profile_in(name: &str) -> Option<&str> {
    Some(name.split_once("MIG ")?.1.trim())
}

/// The compute slices of a profile such as `3g.40gb` or `1c.3g.40gb`, and those of its GPU instance.
pub(super) fn sizes_in(profile: &str) -> Option<(u32, u32)> {
    let count = |unit| profile.split('.').find_map(|part| part.strip_suffix(unit)?.parse().ok());
    let instance = count('g')?;
    Some((count('c').unwrap_or(instance), instance))
}

fn gpu_instance(slice: &Handle) -> Outcome<u32> {
    let (library, slice) = slice.raw();
    let mut id = 0;
    #[allow(unsafe_code)]
    // SAFETY: the function writes one integer.
    check(unsafe { function(&library.nvmlDeviceGetGpuInstanceId)?(slice, &mut id) })?;
    Ok(id)
}

fn fraction(slices: u32, out_of: u32) -> f64 {
    (f64::from(slices) / f64::from(out_of) / GRAIN).floor() * GRAIN
}

pub struct Slice {
    pub shape: Shape,
    gauges: [Gauge; 2],
    pub processes: Processes,
    duty_until_ms: Option<i64>,
}

impl Slice {
    pub fn new(parent: &Handle, shape: Shape) -> Self {
        let activity = gpm::of_slice(parent, shape.instance.clone());
        let gauges = [activity, sensors::memory_used(&shape.handle)];
        Self { gauges, processes: Processes::new(&shape.handle), duty_until_ms: None, shape }
    }

    pub fn calls(&mut self) -> impl Iterator<Item = &mut dyn Question> {
        let Processes { compute, mps } = &mut self.processes;
        let gauges = self.gauges.iter_mut().map(|gauge| &mut gauge.call as &mut dyn Question);
        gauges.chain([&mut compute.call as &mut dyn Question, &mut mps.call])
    }

    pub fn device(&self, parent: &Device) -> Device {
        let Shape { uuid, profile, compute_slices, out_of, memory_bytes, .. } = &self.shape;
        let slice = v1::Slice {
            parent_id: parent.id.clone(),
            profile: profile.clone(),
            fraction: fraction(*compute_slices, *out_of),
        };
        Device {
            id: uuid.clone(),
            memory_bytes: *memory_bytes,
            slice: Some(slice),
            ..parent.clone()
        }
    }

    /// `sm_clock` is the parent's, at which every slice runs.
    pub fn report(
        &mut self,
        round: Round,
        sm_clock: Option<i64>,
        root: &Path,
        seen: &mut Observation,
    ) {
        seen.instances.extend(self.shape.instance.iter().map(|id| (self.shape.uuid.clone(), *id)));
        let mut sheet = Sheet::new(&self.shape.uuid, round, seen);
        self.gauges.iter_mut().for_each(|gauge| gauge.report(&mut sheet));
        if let Some(mhz) = sm_clock {
            sheet.put(Metric::SmClock, mhz);
        }
        self.processes.report_count(&mut sheet, Pids::new());
        self.processes.report_owners(&mut sheet, root);
        sheet.finish(&mut self.duty_until_ms);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_profile_gives_the_size_of_its_slice_and_of_its_instance() {
        let sizes = ["3g.40gb", "1c.3g.71gb", "1g.10gb+me", "40gb"].map(sizes_in);
        assert_eq!(sizes, [Some((3, 3)), Some((1, 3)), Some((1, 1)), None]);
    }

    proptest! {
        #[test]
        fn the_fractions_of_a_full_gpu_never_sum_above_one(sizes in prop::collection::vec(1..8u32, 1..8)) {
            let whole = sizes.iter().sum();
            let sum: f64 = sizes.iter().map(|size| fraction(*size, whole)).sum();
            prop_assert!((1.0 - 1e-12..=1.0).contains(&sum));
        }
    }
}
