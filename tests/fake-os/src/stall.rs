//! Reads that do not return, as on a dead mount or from a stuck process.
//!
//! `FAKE_STALL_LINK` names a symbolic link, which can be read without `read`. For as long as it
//! exists, reading waits on every file whose path ends as the link's target does.

use std::ffi::{c_int, c_void};
use std::time::Duration;
use std::{env, fs, thread};

fn is_stalled(descriptor: c_int) -> Option<bool> {
    let ending = fs::read_link(env::var_os("FAKE_STALL_LINK")?).ok()?;
    Some(fs::read_link(format!("/proc/self/fd/{descriptor}")).ok()?.ends_with(ending))
}

fn stall(descriptor: c_int) {
    while is_stalled(descriptor) == Some(true) {
        thread::sleep(Duration::from_millis(50));
    }
}

/// # Safety
/// `bytes` must be valid for writing `count`, as the C library requires.
#[unsafe(no_mangle)]
unsafe extern "C" fn read(descriptor: c_int, bytes: *mut c_void, count: usize) -> isize {
    stall(descriptor);
    // SAFETY: the system call takes the same arguments as this function.
    unsafe { libc::syscall(libc::SYS_read, descriptor, bytes, count) as isize }
}

/// # Safety
/// As for [`read`].
#[unsafe(no_mangle)]
unsafe extern "C" fn pread64(
    descriptor: c_int,
    bytes: *mut c_void,
    count: usize,
    at: i64,
) -> isize {
    stall(descriptor);
    // SAFETY: on 64 bits the system call takes the same arguments as this function.
    unsafe { libc::syscall(libc::SYS_pread64, descriptor, bytes, count, at) as isize }
}
