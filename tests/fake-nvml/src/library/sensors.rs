//! Duty, memory, power, clocks and health.

use nvml_wrapper_sys::bindings::{self as nvml, field_id};

use super::driver::{Handle, Target, on_device, on_gpu};
use super::history::BUFFERED_SAMPLES;
use super::{
    Array, INVALID_ARGUMENT, NOT_FOUND, NOT_SUPPORTED, Out, Reply, VERSION_MISMATCH, put,
    struct_version,
};
use crate::Remaps;

const UNSIGNED_INT: u32 = nvml::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT;

fn without_mig(it: &Target) -> Reply {
    if it.gpu.mig.is_some() { Err(NOT_SUPPORTED) } else { Ok(()) }
}

/// Total, reserved, used and free bytes.
fn memory(it: &Target) -> [u64; 4] {
    let (total, reserved, used) = match it.slice {
        Some(slice) => (slice.memory_total_bytes, 0, slice.memory_used_bytes),
        None => (it.gpu.memory_total_bytes, it.gpu.memory_reserved_bytes, it.gpu.memory_used_bytes),
    };
    [total, reserved, used, total.saturating_sub(reserved).saturating_sub(used)]
}

fn remap_field(remaps: Remaps, id: u32) -> Option<u32> {
    match id {
        field_id::NVML_FI_DEV_REMAPPED_COR => Some(remaps.correctable),
        field_id::NVML_FI_DEV_REMAPPED_UNC => Some(remaps.uncorrectable),
        field_id::NVML_FI_DEV_REMAPPED_PENDING => Some(remaps.pending.into()),
        field_id::NVML_FI_DEV_REMAPPED_FAILURE => Some(remaps.failed.into()),
        _ => None,
    }
}

export! { name;
    fn nvmlDeviceGetUtilizationRates(device: Handle, rates: Out<nvml::nvmlUtilization_t>) {
        on_gpu(name, device, |it| {
            without_mig(&it)?;
            let (gpu, memory) = it.history.utilization(it.gpu);
            put(rates, nvml::nvmlUtilization_t { gpu, memory })
        })
    }

    fn nvmlDeviceGetSamples(
        device: Handle,
        kind: u32,
        last_seen: u64,
        value_type: Out<u32>,
        count: Out<u32>,
        samples: Array<nvml::nvmlSample_t>
    ) {
        on_gpu(name, device, |it| {
            without_mig(&it)?;
            if kind != nvml::nvmlSamplingType_enum_NVML_GPU_UTILIZATION_SAMPLES {
                return Err(NOT_SUPPORTED);
            }
            put(value_type, UNSIGNED_INT)?;
            let (count, mut samples) = (count.ok_or(INVALID_ARGUMENT)?, samples);
            let room = match samples.get(*count) {
                Err(_) => return put(Some(count), BUFFERED_SAMPLES as u32),
                Ok([]) => return Err(INVALID_ARGUMENT),
                Ok(room) => room,
            };
            let new = it.history.duty.iter().filter(|(time, _)| *time > last_seen);
            *count = 0;
            for (sample, (time, percent)) in room.iter_mut().zip(new) {
                (sample.timeStamp, sample.sampleValue.uiVal) = (*time, *percent);
                *count += 1;
            }
            if *count == 0 { Err(NOT_FOUND) } else { Ok(()) }
        })
    }

    fn nvmlDeviceGetMemoryInfo(device: Handle, out: Out<nvml::nvmlMemory_t>) {
        let [total, reserved, used, free] = on_device(name, device, |it| Ok(memory(&it)))?;
        put(out, nvml::nvmlMemory_t { total, free, used: used.saturating_add(reserved) })
    }

    fn nvmlDeviceGetMemoryInfo_v2(device: Handle, out: Out<nvml::nvmlMemory_v2_t>) {
        let [total, reserved, used, free] = on_device(name, device, |it| Ok(memory(&it)))?;
        let version = struct_version::<nvml::nvmlMemory_v2_t>(2);
        if out.as_ref().is_some_and(|out| out.version != version) {
            return Err(VERSION_MISMATCH);
        }
        put(out, nvml::nvmlMemory_v2_t { version, total, reserved, free, used })
    }

    fn nvmlDeviceGetPowerUsage(device: Handle, milliwatts: Out<u32>) {
        on_gpu(name, device, |it| put(milliwatts, (it.history.power_watts(it.gpu) * 1e3) as u32))
    }

    fn nvmlDeviceGetEnforcedPowerLimit(device: Handle, milliwatts: Out<u32>) {
        on_gpu(name, device, |it| put(milliwatts, (it.gpu.power_limit_watts * 1e3) as u32))
    }

    fn nvmlDeviceGetPowerManagementLimit(device: Handle, milliwatts: Out<u32>) {
        on_gpu(name, device, |it| put(milliwatts, (it.gpu.power_limit_watts * 1e3) as u32))
    }

    fn nvmlDeviceGetPowerManagementDefaultLimit(device: Handle, milliwatts: Out<u32>) {
        on_gpu(name, device, |it| put(milliwatts, (it.gpu.default_power_limit_watts * 1e3) as u32))
    }

    fn nvmlDeviceGetNvLinkState(device: Handle, link: u32, active: Out<u32>) {
        on_gpu(name, device, |it| match it.gpu.nvlinks.get(link as usize) {
            Some(up) => put(active, u32::from(*up)),
            None if it.gpu.nvlinks.is_empty() => Err(NOT_SUPPORTED),
            None => Err(INVALID_ARGUMENT),
        })
    }

    fn nvmlDeviceGetTotalEnergyConsumption(device: Handle, millijoules: Out<u64>) {
        on_gpu(name, device, |it| {
            let used = it.history.millijoules as u64;
            put(millijoules, it.gpu.energy_base_millijoules.wrapping_add(used))
        })
    }

    fn nvmlDeviceGetClockInfo(device: Handle, clock: u32, mhz: Out<u32>) {
        on_gpu(name, device, |it| match clock {
            nvml::nvmlClockType_enum_NVML_CLOCK_GRAPHICS
            | nvml::nvmlClockType_enum_NVML_CLOCK_SM => put(mhz, it.gpu.sm_clock_mhz),
            nvml::nvmlClockType_enum_NVML_CLOCK_MEM => put(mhz, it.gpu.memory_clock_mhz),
            _ => Err(NOT_SUPPORTED),
        })
    }

    fn nvmlDeviceGetTemperature(device: Handle, _sensor: u32, celsius: Out<u32>) {
        on_gpu(name, device, |it| put(celsius, it.gpu.temperature_celsius))
    }

    fn nvmlDeviceGetTemperatureV(device: Handle, out: Out<nvml::nvmlTemperature_t>) {
        on_gpu(name, device, |it| {
            let out = out.ok_or(INVALID_ARGUMENT)?;
            if out.version != struct_version::<nvml::nvmlTemperature_t>(1) {
                return Err(VERSION_MISMATCH);
            }
            put(Some(&mut out.temperature), it.gpu.temperature_celsius as i32)
        })
    }

    fn nvmlDeviceGetCurrentClocksEventReasons(device: Handle, mask: Out<u64>) {
        on_gpu(name, device, |it| put(mask, it.gpu.throttle_reasons))
    }

    fn nvmlDeviceGetCurrentClocksThrottleReasons(device: Handle, mask: Out<u64>) {
        on_gpu(name, device, |it| put(mask, it.gpu.throttle_reasons))
    }

    fn nvmlDeviceGetTotalEccErrors(device: Handle, kind: u32, _counter: u32, count: Out<u64>) {
        on_gpu(name, device, |it| match kind {
            nvml::nvmlMemoryErrorType_enum_NVML_MEMORY_ERROR_TYPE_CORRECTED => {
                put(count, it.gpu.ecc_corrected)
            }
            nvml::nvmlMemoryErrorType_enum_NVML_MEMORY_ERROR_TYPE_UNCORRECTED => {
                put(count, it.gpu.ecc_uncorrected)
            }
            _ => Err(INVALID_ARGUMENT),
        })
    }

    fn nvmlDeviceGetRemappedRows(
        device: Handle,
        correctable: Out<u32>,
        uncorrectable: Out<u32>,
        pending: Out<u32>,
        failed: Out<u32>
    ) {
        on_gpu(name, device, |it| {
            without_mig(&it)?;
            put(correctable, it.gpu.remaps.correctable)?;
            put(uncorrectable, it.gpu.remaps.uncorrectable)?;
            put(pending, it.gpu.remaps.pending.into())?;
            put(failed, it.gpu.remaps.failed.into())
        })
    }

    fn nvmlDeviceGetFieldValues(device: Handle, count: u32, fields: Array<nvml::nvmlFieldValue_t>) {
        on_gpu(name, device, |it| {
            for field in { fields }.get(count)? {
                let value = remap_field(it.gpu.remaps, field.fieldId);
                field.nvmlReturn = if value.is_some() { 0 } else { NOT_SUPPORTED };
                field.timestamp = it.history.until_us as i64;
                (field.valueType, field.value.uiVal) = (UNSIGNED_INT, value.unwrap_or(0));
            }
            Ok(())
        })
    }
}
