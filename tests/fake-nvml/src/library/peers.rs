//! What other monitors ask for and the agent does not. The answers are those of a training GPU.

use nvml_wrapper_sys::bindings as nvml;

use super::driver::{Handle, enter, on_gpu};
use super::{
    Array, INSUFFICIENT_SIZE, INVALID_ARGUMENT, NOT_FOUND, NOT_SUPPORTED, Out, Reply, put,
};

const CUDA_13_1: i32 = 13_010;
/// The time over which the video engines' utilization is taken.
const VIDEO_PERIOD_US: u32 = 200_000;

fn idle_engine(function: &str, device: Handle, percent: Out<u32>, period_us: Out<u32>) -> Reply {
    on_gpu(function, device, |_| put(percent, 0).and(put(period_us, VIDEO_PERIOD_US)))
}

export! { name;
    fn nvmlSystemGetCudaDriverVersion(version: Out<i32>) {
        drop(enter(name, None)?);
        put(version, CUDA_13_1)
    }

    fn nvmlDeviceGetEncoderUtilization(device: Handle, percent: Out<u32>, period_us: Out<u32>) {
        idle_engine(name, device, percent, period_us)
    }

    fn nvmlDeviceGetDecoderUtilization(device: Handle, percent: Out<u32>, period_us: Out<u32>) {
        idle_engine(name, device, percent, period_us)
    }

    fn nvmlDeviceGetFanSpeed(device: Handle, _percent: Out<u32>) {
        on_gpu(name, device, |_| Err(NOT_SUPPORTED))
    }

    fn nvmlDeviceGetPcieThroughput(device: Handle, counter: u32, kib_per_second: Out<u32>) {
        on_gpu(name, device, |it| {
            let gpm = it.gpu.gpm.as_ref().ok_or(NOT_SUPPORTED)?;
            let sent = counter == nvml::nvmlPcieUtilCounter_enum_NVML_PCIE_UTIL_TX_BYTES;
            put(kib_per_second, (if sent { gpm.pcie_tx } else { gpm.pcie_rx } * 1024.0) as u32)
        })
    }

    fn nvmlDeviceGetGraphicsRunningProcesses_v3(
        device: Handle,
        count: Out<u32>,
        _room: Array<nvml::nvmlProcessInfo_v2_t>
    ) {
        on_gpu(name, device, |_| put(count, 0))
    }

    fn nvmlDeviceGetProcessUtilization(
        device: Handle,
        samples: Array<nvml::nvmlProcessUtilizationSample_t>,
        count: Out<u32>,
        _last_seen: u64
    ) {
        on_gpu(name, device, |it| {
            let needed = it.gpu.processes.len() as u32;
            if needed == 0 {
                return Err(NOT_FOUND);
            }
            if std::mem::replace(count.ok_or(INVALID_ARGUMENT)?, needed) < needed {
                return Err(INSUFFICIENT_SIZE);
            }
            let ((duty, memory_duty), mut samples) = (it.history.utilization(it.gpu), samples);
            for (sample, pid) in samples.get(needed)?.iter_mut().zip(&it.gpu.processes) {
                *sample = nvml::nvmlProcessUtilizationSample_t {
                    pid: *pid,
                    timeStamp: it.history.until_us,
                    smUtil: duty / needed,
                    memUtil: memory_duty / needed,
                    encUtil: 0,
                    decUtil: 0,
                };
            }
            Ok(())
        })
    }
}
