//! The loaded library, and device handles that can outlive the function that found them.

#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc;

use nvml_wrapper::error::nvml_try;
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::{NvmlLib, nvmlDevice_t, nvmlReturn_t};

use super::failure::{Failure, Outcome};
use super::switch::Permit;

/// An initialised NVML, which is shut down when its last handle goes.
pub struct Library {
    nvml: ManuallyDrop<Nvml>,
    _permit: Permit,
}

impl Library {
    /// Finds `libnvidia-ml.so.1` as the dynamic loader does.
    pub fn open() -> Outcome<Arc<Self>> {
        let permit = Permit::obtain()?;
        Ok(Arc::new(Self { nvml: ManuallyDrop::new(Nvml::init()?), _permit: permit }))
    }

    pub fn gpu(self: &Arc<Self>, index: u32) -> Outcome<Handle> {
        Ok(self.keep(&self.device_by_index(index)?))
    }

    fn keep(self: &Arc<Self>, device: &Device) -> Handle {
        // SAFETY: the pointer is only ever passed back to this library, which the handle keeps.
        Handle { raw: unsafe { device.handle() }, library: Arc::clone(self) }
    }
}

impl Deref for Library {
    type Target = Nvml;

    fn deref(&self) -> &Nvml {
        &self.nvml
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // nvml-wrapper's destructor panics without this function.
        if self.lib().nvmlShutdown.is_ok() {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.nvml) }
        }
    }
}

/// A GPU or a MIG slice.
#[derive(Clone)]
pub struct Handle {
    raw: nvmlDevice_t,
    library: Arc<Library>,
}

// SAFETY: NVML is thread-safe, and its device handles belong to no thread.
unsafe impl Send for Handle {}

impl PartialEq for Handle {
    fn eq(&self, other: &Self) -> bool {
        self.raw == other.raw
    }
}

impl Handle {
    pub fn device(&self) -> Device<'_> {
        // SAFETY: the pointer came from this library, which rejects one whose device has gone.
        unsafe { Device::new(self.raw, &self.library) }
    }

    /// The device, for making GPM samples and event sets that are kept from one call to the next.
    ///
    /// # Safety
    /// All that is made from it must be dropped before this handle is.
    pub unsafe fn unbound_device(&self) -> Device<'static> {
        // SAFETY: the library stays in place behind its `Arc` for as long as the caller promises.
        unsafe { Device::new(self.raw, &*Arc::as_ptr(&self.library)) }
    }

    /// The handle of another device of the same library.
    pub fn to(&self, device: &Device) -> Self {
        self.library.keep(device)
    }

    /// For the functions that nvml-wrapper does not wrap, or wraps only in their newest version.
    pub fn raw(&self) -> (&NvmlLib, nvmlDevice_t) {
        (self.library.lib(), self.raw)
    }
}

/// A function of the library, any of which may be missing.
pub fn function<F: Copy, E>(symbol: &Result<F, E>) -> Outcome<F> {
    symbol.as_ref().copied().map_err(|_| Failure::Missing)
}

pub fn check(code: nvmlReturn_t) -> Outcome<()> {
    Ok(nvml_try(code)?)
}
