//! What a library that has been shut down may leave behind, and the way to be rid of it.
//!
//! `dlclose` may keep a library mapped, and the next `dlopen` then gives the old one, which the new
//! driver rejects. One descriptor left open keeps the kernel module loaded.

use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, fs, io};

const DEVICES: &str = "/dev/nvidia";

pub fn any() -> bool {
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    is_loaded() || maps.contains(DEVICES) || !descriptors().is_empty()
}

/// Whether the loader would give what it has, which it may have found through a link by any name.
#[allow(unsafe_code)]
fn is_loaded() -> bool {
    // SAFETY: the name is a C string. With RTLD_NOLOAD nothing is loaded, and the handle is given
    // back at once.
    unsafe {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
        let handle = libc::dlopen(c"libnvidia-ml.so.1".as_ptr(), flags);
        !handle.is_null() && libc::dlclose(handle) == 0
    }
}

fn descriptors() -> Vec<RawFd> {
    let all = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let devices = all.filter(|entry| {
        fs::read_link(entry.path()).is_ok_and(|path| path.to_string_lossy().starts_with(DEVICES))
    });
    devices.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Runs this program anew under the same pid, with the same arguments. It returns only on failure.
pub fn start_afresh() -> io::Error {
    for descriptor in descriptors() {
        #[allow(unsafe_code)]
        // SAFETY: the call takes no pointer, and fails harmlessly if the descriptor has gone.
        unsafe {
            libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC)
        };
    }
    // An upgrade may have replaced the file, which the link still leads to.
    let program = env::current_exe().ok().filter(|path| path.exists());
    let mut words = env::args_os();
    let mut command = Command::new(program.unwrap_or_else(|| "/proc/self/exe".into()));
    command.arg0(words.next().unwrap_or_default()).args(words).exec()
}
