//! A wall clock that is wrong by the milliseconds in the file that `FAKE_CLOCK_FILE` names.

use std::sync::LazyLock;
use std::{env, fs, mem};

use crate::skip::skipped_ms;

type ClockGettime = unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> i32;

/// The C library's own, which makes no system call. One would add to what the benchmarks measure.
static REAL: LazyLock<ClockGettime> = LazyLock::new(|| {
    // SAFETY: the name is a C string, and the C library's function of that name has this type.
    unsafe { mem::transmute(libc::dlsym(libc::RTLD_NEXT, c"clock_gettime".as_ptr())) }
});

fn error_ms(clock: libc::clockid_t) -> i64 {
    let set = || fs::read_to_string(env::var_os("FAKE_CLOCK_FILE")?).ok()?.trim().parse().ok();
    skipped_ms(clock) + (clock == libc::CLOCK_REALTIME).then(set).flatten().unwrap_or(0)
}

/// # Safety
/// `time` must be valid for writing, as the C library requires.
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> i32 {
    // SAFETY: it takes the same arguments as this function.
    let outcome = unsafe { REAL(clock, time) };
    if outcome == 0 {
        let error_ms = error_ms(clock);
        // SAFETY: the kernel has just written through this pointer.
        let time = unsafe { &mut *time };
        let nanos = time.tv_nsec + error_ms.rem_euclid(1000) * 1_000_000;
        time.tv_sec += error_ms.div_euclid(1000) + nanos / 1_000_000_000;
        time.tv_nsec = nanos % 1_000_000_000;
    }
    outcome
}
