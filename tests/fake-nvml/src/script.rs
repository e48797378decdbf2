//! What the library pretends to have. Values are in NVML's own ranges and are passed on unchecked,
//! so that a script can hold impossible ones.

use std::collections::BTreeMap;
use std::path::PathBuf;

use nvml_wrapper_sys::bindings as nvml;
use serde::{Deserialize, Serialize};

const MIB: u64 = 1 << 20;

/// A driver and its GPUs. Every field may be left out of the JSON.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Script {
    pub driver_version: String,
    /// Once initialised, the library survives `dlclose`.
    pub stays_loaded: bool,
    /// The library never looks at the file again, which spares each call a system call.
    pub is_final: bool,
    /// A file that gains a line of JSON every five seconds: `time_us`, and by function the `calls`
    /// so far.
    pub call_log: Option<PathBuf>,
    pub gpus: Vec<Gpu>,
    /// By function, on every device. `nvmlInit` covers `nvmlInit_v2` too, and `*` covers all.
    pub faults: BTreeMap<String, Fault>,
}

impl Script {
    /// A working driver with these GPUs.
    pub fn new(gpus: impl IntoIterator<Item = Gpu>) -> Self {
        let gpus = gpus.into_iter().collect();
        Self { driver_version: "590.48.01".into(), gpus, ..Self::default() }
    }

    /// Makes `function` fail on every device.
    pub fn fail(&mut self, function: &str, fault: Fault) {
        self.faults.insert(function.into(), fault);
    }
}

/// What a function does in place of answering.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    NotSupported,
    NoPermission,
    DriverNotLoaded,
    GpuLost,
    /// Any `nvmlReturn_t`.
    Error(u32),
    /// Does not return for as long as the script says so.
    Hang,
    /// Answers after this many milliseconds.
    Delay(u64),
}

impl Fault {
    pub(crate) fn code(self) -> Option<nvml::nvmlReturn_t> {
        match self {
            Self::NotSupported => Some(nvml::nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED),
            Self::NoPermission => Some(nvml::nvmlReturn_enum_NVML_ERROR_NO_PERMISSION),
            Self::DriverNotLoaded => Some(nvml::nvmlReturn_enum_NVML_ERROR_DRIVER_NOT_LOADED),
            Self::GpuLost => Some(nvml::nvmlReturn_enum_NVML_ERROR_GPU_IS_LOST),
            Self::Error(code) => Some(code),
            Self::Hang | Self::Delay(_) => None,
        }
    }
}

/// A physical GPU.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Gpu {
    pub model: String,
    pub uuid: String,
    pub pci_bus: u32,
    /// Percent.
    pub duty: u32,
    /// Percent. The sample buffer gains the next of these every 200 ms, round and round; it gains
    /// `duty` when there are none.
    pub duty_samples: Vec<u32>,
    /// A file in which a process notes when the GPU is busy, as `tests/lab/device.py` does. Duty
    /// then comes from it, and memory duty, GPM and `power_watts` are the values under full load.
    pub timeline: Option<PathBuf>,
    /// The power drawn while the timeline shows no work.
    pub idle_watts: f64,
    /// Percent.
    pub memory_duty: u32,
    /// Absent before Hopper.
    pub gpm: Option<Gpm>,
    pub memory_total_bytes: u64,
    /// What the driver keeps. The first version of the memory call counts it as used.
    pub memory_reserved_bytes: u64,
    pub memory_used_bytes: u64,
    pub power_watts: f64,
    pub power_limit_watts: f64,
    pub default_power_limit_watts: f64,
    /// The counter reads this plus `power_watts` over time. Lower it to reset the counter.
    pub energy_base_millijoules: u64,
    pub sm_clock_mhz: u32,
    pub memory_clock_mhz: u32,
    pub temperature_celsius: u32,
    pub throttle_reasons: u64,
    pub ecc_corrected: u64,
    pub ecc_uncorrected: u64,
    pub remaps: Remaps,
    /// Whether each link is up. A card without NVLink has none.
    pub nvlinks: Vec<bool>,
    /// Push one to raise it. As in NVML, a client gets only those raised after it registered.
    pub xids: Vec<u64>,
    /// The pids with a compute context.
    pub processes: Vec<u32>,
    pub mps_clients: Vec<u32>,
    /// Present when MIG is on. A position is a slot, of seven.
    pub mig: Option<Vec<MigSlice>>,
    /// Like [`Script::faults`], for this GPU and its slices.
    pub faults: BTreeMap<String, Fault>,
}

impl Gpu {
    /// An idle H100 SXM. `number` sets it apart in its UUID and PCI address.
    pub fn h100(number: u32) -> Self {
        Self {
            model: "NVIDIA H100 80GB HBM3".into(),
            uuid: format!("GPU-{number:08x}-0100-4000-8000-00000000f00d"),
            pci_bus: 0x18 + number,
            gpm: Some(Gpm::default()),
            memory_total_bytes: 81_559 * MIB,
            memory_reserved_bytes: 480 * MIB,
            power_watts: 70.0,
            power_limit_watts: 700.0,
            default_power_limit_watts: 700.0,
            nvlinks: vec![true; 18],
            energy_base_millijoules: 5_000_000_000,
            sm_clock_mhz: 1980,
            memory_clock_mhz: 2619,
            temperature_celsius: 33,
            ..Self::default()
        }
    }

    /// An idle A100 SXM of 40 GB, which has no GPM.
    pub fn a100(number: u32) -> Self {
        Self {
            model: "NVIDIA A100-SXM4-40GB".into(),
            uuid: format!("GPU-{number:08x}-a100-4000-8000-00000000f00d"),
            gpm: None,
            memory_total_bytes: 40_960 * MIB,
            power_watts: 55.0,
            power_limit_watts: 400.0,
            default_power_limit_watts: 400.0,
            nvlinks: vec![true; 12],
            sm_clock_mhz: 1410,
            memory_clock_mhz: 1215,
            ..Self::h100(number)
        }
    }

    /// Makes `function` fail on this GPU. `fail("*", Fault::GpuLost)` drops it off the bus.
    pub fn fail(&mut self, function: &str, fault: Fault) {
        self.faults.insert(function.into(), fault);
    }
}

/// GPM's metrics: activity in percent and traffic in MiB a second.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Gpm {
    pub graphics: f64,
    pub sm: f64,
    pub occupancy: f64,
    pub tensor: f64,
    pub dram: f64,
    pub fp64: f64,
    pub fp32: f64,
    pub fp16: f64,
    pub pcie_tx: f64,
    pub pcie_rx: f64,
    pub nvlink_rx: f64,
    pub nvlink_tx: f64,
    /// The ids of metrics that answer "not supported".
    pub unsupported: Vec<u32>,
}

impl Gpm {
    /// Each value under its `nvmlGpmMetricId_t`.
    pub(crate) fn by_id(&self) -> [(u32, f64); 12] {
        [
            (1, self.graphics),
            (2, self.sm),
            (3, self.occupancy),
            (5, self.tensor),
            (10, self.dram),
            (11, self.fp64),
            (12, self.fp32),
            (13, self.fp16),
            (20, self.pcie_tx),
            (21, self.pcie_rx),
            (60, self.nvlink_rx),
            (61, self.nvlink_tx),
        ]
    }
}

/// The state of row remapping.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Remaps {
    pub correctable: u32,
    pub uncorrectable: u32,
    pub pending: bool,
    pub failed: bool,
}

/// A MIG device: one compute instance of a GPU instance.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct MigSlice {
    pub uuid: String,
    pub profile: String,
    pub gpu_instance: u32,
    pub compute_instance: u32,
    pub gpu_instance_slices: u32,
    pub compute_slices: u32,
    pub memory_total_bytes: u64,
    pub memory_used_bytes: u64,
    /// Read only when the parent has GPM.
    pub gpm: Gpm,
    pub processes: Vec<u32>,
    pub mps_clients: Vec<u32>,
}

impl MigSlice {
    /// An idle slice that fills its GPU instance: `new(1, 3, 40)` is instance 1, a `3g.40gb`.
    pub fn new(gpu_instance: u32, slices: u32, memory_gb: u64) -> Self {
        Self {
            uuid: format!("MIG-{gpu_instance:08x}-{slices:04x}-5000-8000-00000000f00d"),
            profile: format!("{slices}g.{memory_gb}gb"),
            gpu_instance,
            gpu_instance_slices: slices,
            compute_slices: slices,
            memory_total_bytes: (memory_gb * 1024 - 256) * MIB,
            ..Self::default()
        }
    }
}
