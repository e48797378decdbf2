//! Why a reading is missing, and what an operator can do about it.

use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::nvmlReturn_enum_NVML_ERROR_ARGUMENT_VERSION_MISMATCH as OLD_LAYOUT;
use perstep_proto::v1::{Problem, Source};

pub type Outcome<T> = Result<T, Failure>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error("no NVIDIA driver library can be loaded ({0})")]
    NoLibrary(String),
    #[error("the NVIDIA driver is not loaded")]
    NoDriver,
    #[error("the NVIDIA kernel module and libnvidia-ml.so.1 are of different versions")]
    Mismatch,
    #[error("the NVIDIA driver sees no GPU")]
    NoGpu,
    #[error("NVML was released on request, with `perstep-agent release`")]
    Released,
    #[error("this version of NVML lacks the function")]
    Missing,
    #[error("the GPU or its driver does not support it")]
    Unsupported,
    #[error("NVML has these counters only on Hopper (H100) and later data-centre GPUs")]
    NoCounters,
    #[error("the counters cover a whole GPU instance, and this slice is only a part of one")]
    SharedCounters,
    #[error("the driver denied permission")]
    NoPermission,
    #[error("the driver found nothing to report")]
    NotFound,
    #[error("the GPU is lost: it has fallen off the bus or no longer answers its driver")]
    Lost,
    #[error("the GPU needs a reset")]
    NeedsReset,
    #[error("the driver has not answered for {} s or more", super::STALE_MS / 1000)]
    Stuck,
    #[error("the driver gave an impossible value")]
    Impossible,
    #[error("NVML failed: {0}")]
    Other(String),
}

impl Failure {
    /// The GPU or the library never has this reading, as opposed to failing at it.
    pub fn is_absence(&self) -> bool {
        matches!(self, Self::Missing | Self::Unsupported)
    }

    pub fn problem(&self, device_id: &str, reading: &str) -> Problem {
        Problem {
            source: Source::Nvml.into(),
            device_id: device_id.into(),
            reading: reading.into(),
            reason: self.to_string(),
            remedy: self.remedy().into(),
        }
    }

    fn remedy(&self) -> &'static str {
        match self {
            Self::NoLibrary(_) => {
                "if this node has NVIDIA GPUs, install the driver or add the folder of \
                 libnvidia-ml.so.1 to LD_LIBRARY_PATH; a container needs \
                 NVIDIA_DRIVER_CAPABILITIES=utility"
            }
            Self::NoDriver => "if this node has NVIDIA GPUs, load it with `modprobe nvidia`",
            Self::Mismatch => "reboot, or reload the kernel module, to finish the driver's upgrade",
            Self::NoGpu => {
                "compare with `nvidia-smi -L`; a container needs NVIDIA_VISIBLE_DEVICES=all"
            }
            Self::Released => "run `perstep-agent resume` on the node",
            Self::NoCounters => "run dcgm-exporter on this node, and name it with --dcgm-exporter",
            Self::Missing => "upgrade the NVIDIA driver",
            Self::NoPermission => {
                "run the agent as root, outside any container or cgroup that hides the GPU"
            }
            Self::Lost | Self::NeedsReset => {
                "look for Xid lines in `dmesg`; then reboot, or run `perstep-agent release` and \
                 `nvidia-smi --gpu-reset`"
            }
            Self::Stuck => {
                "look for Xid lines in `dmesg`; if the driver is only slow to start, run \
                 nvidia-persistenced"
            }
            Self::Other(_) => {
                "if it lasts, see whether `nvidia-smi -q` fails too, and read `dmesg`"
            }
            Self::Unsupported | Self::SharedCounters | Self::NotFound | Self::Impossible => "",
        }
    }
}

impl From<NvmlError> for Failure {
    fn from(error: NvmlError) -> Self {
        use NvmlError::*;
        match error {
            LibloadingError(error) => Self::NoLibrary(error.to_string()),
            LibraryNotFound => Self::NoLibrary(error.to_string()),
            DriverNotLoaded | Uninitialized => Self::NoDriver,
            LibRmVersionMismatch => Self::Mismatch,
            FailedToLoadSymbol(_) | FunctionNotFound | UnexpectedVariant(OLD_LAYOUT) => {
                Self::Missing
            }
            NotSupported => Self::Unsupported,
            NoPermission | OperatingSystem => Self::NoPermission,
            NotFound => Self::NotFound,
            GpuLost => Self::Lost,
            ResetRequired => Self::NeedsReset,
            UnexpectedVariant(code) => Self::Other(format!("error {code}")),
            other => Self::Other(other.to_string()),
        }
    }
}

/// Tries another function for the same reading when the first is absent.
pub fn or_else<T>(first: Outcome<T>, other: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    match first {
        Err(absence) if absence.is_absence() => {
            other().map_err(|failure| if failure == Failure::Missing { absence } else { failure })
        }
        first => first,
    }
}
