//! The agent's two clocks. Sources use only the first, which never jumps.

use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};

/// Milliseconds since boot, suspension included.
pub fn uptime_ms() -> i64 {
    let time = clock_gettime(ClockId::Boottime);
    time.tv_sec * 1000 + time.tv_nsec / 1_000_000
}

/// Unix milliseconds. It asks the C library, which tests can stand in for.
pub fn wall_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

/// The CPU time that the calling thread has used.
pub(crate) fn thread_cpu_time() -> std::time::Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
