//! Lets go of NVML on request, so that the driver can be upgraded under a running agent.
//!
//! The commands and the agent talk through files in the state directory, so its permissions decide
//! who may ask, and a request outlasts a restart of the agent. A reboot ends it.

mod commands;
mod remains;
mod warden;

pub use commands::{release, resume};
pub use remains::start_afresh;
pub use warden::Warden;

/// Made by `release` and removed by `resume`. It holds the boot id.
const REQUEST: &str = "release";
/// Made by the agent when it sees the request. It holds the GPUs, as a `Roster`.
const RELEASING: &str = "releasing";
/// What the agent renames that to once nothing of NVML is left in it.
const RELEASED: &str = "released";
