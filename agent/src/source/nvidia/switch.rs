//! Turns all use of NVML off and on. The state is the process's, as a loaded library is.

use std::sync::Mutex;

use perstep_proto::v1::Device;

use super::discovery::ALL_GPUS;
use super::failure::{Failure, Outcome};
use super::lock;
use crate::source::Observation;

struct Switch {
    off: bool,
    /// Libraries that are open, or being opened or shut down.
    permits: usize,
    ever_loaded: bool,
    /// The GPUs from before it was turned off. They stay listed until the driver shows GPUs again,
    /// so that their time is booked as without data and does not vanish.
    devices: Option<Vec<Device>>,
}

static SWITCH: Mutex<Switch> =
    Mutex::new(Switch { off: false, permits: 0, ever_loaded: false, devices: None });

/// Held from before the library is loaded until after it is unloaded.
pub(super) struct Permit(());

impl Permit {
    pub fn obtain() -> Outcome<Self> {
        let mut switch = lock(&SWITCH);
        if switch.off {
            return Err(Failure::Released);
        }
        switch.permits += 1;
        switch.ever_loaded = true;
        Ok(Self(()))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        lock(&SWITCH).permits -= 1;
    }
}

/// `devices` are those that an earlier process had, if this one is yet to look.
pub fn turn_off(devices: Option<Vec<Device>>) {
    let mut switch = lock(&SWITCH);
    (switch.off, switch.devices) = (true, devices.or(switch.devices.take()));
}

pub fn turn_on() {
    lock(&SWITCH).off = false;
}

/// Absent until the source has noticed that it is off.
pub fn devices() -> Option<Vec<Device>> {
    lock(&SWITCH).devices.clone()
}

pub fn is_in_use() -> bool {
    lock(&SWITCH).permits > 0
}

pub fn was_ever_loaded() -> bool {
    lock(&SWITCH).ever_loaded
}

/// What the source reports while it is off. `listed` gives the GPUs that it reported last.
pub(super) fn stand_in(listed: impl FnOnce() -> Vec<Device>) -> Option<Observation> {
    let mut switch = lock(&SWITCH);
    switch.off.then(|| Observation {
        ready: true,
        devices: switch.devices.get_or_insert_with(listed).clone(),
        problems: vec![Failure::Released.problem("", ALL_GPUS)],
        ..Observation::default()
    })
}

/// Goes on listing the GPUs from before a release until the driver lists any.
pub(super) fn bridge(seen: &mut Observation) {
    let mut switch = lock(&SWITCH);
    if seen.devices.is_empty() {
        seen.devices = switch.devices.clone().unwrap_or_default();
    } else if !switch.off {
        switch.devices = None;
    }
}
