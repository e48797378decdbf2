//! Time that skips ahead. The file `FAKE_SKIP_FILE` holds milliseconds as native `i64`s: those that
//! timers gain, and optionally those that the date and the uptime gain. The file is mapped, so that
//! a look costs nothing.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering};
use std::{env, ptr};

static SKIPPED_MS: LazyLock<Option<&[AtomicI64; 2]>> = LazyLock::new(|| {
    let file = File::options().read(true).write(true).open(env::var_os("FAKE_SKIP_FILE")?).ok()?;
    let (length, access) = (size_of::<[AtomicI64; 2]>(), libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: a new mapping overlaps nothing.
    let map = unsafe {
        libc::mmap(ptr::null_mut(), length, access, libc::MAP_SHARED, file.as_raw_fd(), 0)
    };
    // SAFETY: the mapping is aligned to a page, and is never removed.
    (map != libc::MAP_FAILED).then(|| unsafe { &*map.cast() })
});

pub fn skipped_ms(clock: libc::clockid_t) -> i64 {
    let which = match clock {
        libc::CLOCK_MONOTONIC => 0,
        libc::CLOCK_REALTIME | libc::CLOCK_BOOTTIME => 1,
        _ => return 0,
    };
    SKIPPED_MS.map_or(0, |ms| ms[which].load(Ordering::Relaxed))
}
