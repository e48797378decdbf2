//! Another machine: a file of `/proc` or `/sys` is read from under `FAKE_MACHINE_ROOT` if it is there.

use std::env;
use std::ffi::{CStr, CString, c_char};
use std::path::Path;

/// # Safety
/// `path` must be a C string.
pub unsafe fn stand_in(path: *const c_char) -> Option<CString> {
    // SAFETY: the caller promises it.
    let path = unsafe { CStr::from_ptr(path) };
    let path =
        path.to_str().ok().filter(|it| it.starts_with("/proc/") || it.starts_with("/sys/"))?;
    let other = env::var("FAKE_MACHINE_ROOT").ok()? + path;
    Path::new(&other).is_file().then(|| CString::new(other).ok())?
}
