//! Timers that skip ahead. The monotonic clock gains the milliseconds that the file
//! `FAKE_SKIP_FILE` holds as a native `i64`. The file is mapped, so that a look costs nothing.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering};
use std::{env, ptr};

static SKIPPED_MS: LazyLock<Option<&AtomicI64>> = LazyLock::new(|| {
    let file = File::options().read(true).write(true).open(env::var_os("FAKE_SKIP_FILE")?).ok()?;
    let (length, access) = (size_of::<AtomicI64>(), libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: a new mapping overlaps nothing.
    let map = unsafe {
        libc::mmap(ptr::null_mut(), length, access, libc::MAP_SHARED, file.as_raw_fd(), 0)
    };
    // SAFETY: the mapping is aligned to a page, and is never removed.
    (map != libc::MAP_FAILED).then(|| unsafe { AtomicI64::from_ptr(map.cast()) })
});

pub fn skipped_ms() -> Option<i64> {
    SKIPPED_MS.map(|ms| ms.load(Ordering::Relaxed))
}
