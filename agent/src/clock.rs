//! The agent's two clocks. Sources use only the first, which never jumps.

use std::path::Path;

use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};

/// The request header of `Push` that names the boot of an agent which asks for the time. Its own
/// time goes with it, under the name that the advisor's has in the response.
pub const BOOT_HEADER: &str = "perstep-boot-id";
/// The response header of an advisor that cannot yet say which of the two clocks is right.
pub const WAIT_HEADER: &str = "perstep-time-in-doubt";

/// A reading of both clocks that took longer was interrupted.
const LONGEST_READING_MS: i64 = 20;

/// Milliseconds since boot, suspension included. It asks the C library, which tests can stand in for.
#[allow(unsafe_code)]
pub fn uptime_ms() -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is valid for writing. Linux always has this clock, so the call succeeds.
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &raw mut time) };
    time.tv_sec * 1000 + time.tv_nsec / 1_000_000
}

/// Unix milliseconds, also from the C library.
pub fn wall_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

/// The CPU time that the calling thread has used.
pub(crate) fn thread_cpu_time() -> std::time::Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// The Unix time of the boot by the wall clock. NTP slews both clocks alike, so only a step of the
/// wall clock changes it.
pub fn booted_ms() -> i64 {
    let measure = || {
        let (before, wall, after) = (uptime_ms(), wall_ms(), uptime_ms());
        (after - before <= LONGEST_READING_MS).then_some(wall - before)
    };
    measure().or_else(measure).unwrap_or_else(|| wall_ms() - uptime_ms())
}

/// Names the boot that [`uptime_ms`] counts from. Empty when the kernel does not say.
pub fn boot_id() -> String {
    crate::node::boot_id(Path::new("/"))
}
