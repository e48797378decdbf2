//! A disk that fails under the folder `FAKE_DISK_FOLDER`, as the file `FAKE_DISK_FILE` says. The
//! file is read at every call, and holds nothing or `FAULT [CALLS [TEXT]]`.
//!
//! | Fault | Effect |
//! |---|---|
//! | `full` | Whatever makes or grows a file fails with `ENOSPC`, as under a quota: `statvfs` shows room |
//! | `sync-fails` | Syncs fail with `EIO` |
//! | `sync-lies` | Syncs succeed and do nothing |
//! | `kill` | The process is killed, in the middle of the call if that writes several pages |
//!
//! The fault begins after `CALLS` calls that change the folder, counted from when the process
//! writes `TEXT` to its standard error.

use std::ffi::{CStr, OsStr, c_char, c_int, c_long, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, fs, slice};

use libc::{AT_FDCWD, syscall};

const PAGE: usize = 4096;

enum Call {
    Grows,
    Changes,
    Syncs,
}

struct Progress {
    order: String,
    heard: bool,
    calls: u64,
}

static PROGRESS: Mutex<Progress> =
    Mutex::new(Progress { order: String::new(), heard: false, calls: 0 });

/// Gives `look` the progress of the order in force, and its fault, calls and text.
fn with_order<T>(look: impl FnOnce(&mut Progress, &str, u64, &str) -> Option<T>) -> Option<T> {
    let file = env::var_os("FAKE_DISK_FILE")?;
    let mut progress = PROGRESS.lock().ok()?;
    let order = fs::read_to_string(file).ok()?;
    if progress.order != order {
        *progress = Progress { order: order.clone(), heard: false, calls: 0 };
    }
    let mut words = order.trim().splitn(3, ' ');
    let (fault, calls) = (words.next()?, words.next().unwrap_or("0").parse().ok()?);
    look(&mut progress, fault, calls, words.next().unwrap_or_default())
}

fn path_of(fd: c_int) -> Option<PathBuf> {
    fs::read_link(format!("/proc/self/fd/{fd}")).ok()
}

/// # Safety
/// `name` must be a C string.
unsafe fn path_at(folder: c_int, name: *const c_char) -> Option<PathBuf> {
    // SAFETY: the caller's promise.
    let name = Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(name) }.to_bytes()));
    Some(if folder == AT_FDCWD { env::current_dir().ok()? } else { path_of(folder)? }.join(name))
}

/// Makes the call, or does what the order says in its place. `pass` is told whether the process is
/// about to die, and then does only the part of its work that a kill could leave done.
fn judge(
    path: impl FnOnce() -> Option<PathBuf>,
    call: impl FnOnce(&Path) -> Call,
    pass: impl Fn(bool) -> c_long,
) -> c_long {
    let fail = |errno| {
        // SAFETY: the C library gives every thread its own errno.
        unsafe { *libc::__errno_location() = errno };
        Some(-1)
    };
    let outcome = env::var_os("FAKE_DISK_FOLDER").and_then(|folder| {
        let path = path().filter(|path| path.starts_with(folder))?;
        let fault = with_order(|progress, fault, calls, text| {
            progress.calls += u64::from(progress.heard || text.is_empty());
            (progress.calls > calls).then(|| fault.to_owned())
        })?;
        match (fault.as_str(), call(&path)) {
            ("full", Call::Grows) => fail(libc::ENOSPC),
            ("sync-fails", Call::Syncs) => fail(libc::EIO),
            ("sync-lies", Call::Syncs) => Some(0),
            ("kill", _) => {
                pass(true);
                let line = format!("fake-os: killed at {}\n", path.display());
                // SAFETY: the pointer and length are those of `line`.
                unsafe {
                    syscall(libc::SYS_write, 2, line.as_ptr(), line.len());
                    Some(libc::raise(libc::SIGKILL).into())
                }
            }
            _ => None,
        }
    });
    outcome.unwrap_or_else(|| pass(false))
}

/// Replaces a function that a kill leaves either done or undone with the system call given.
macro_rules! replace {
    ($name:ident($($argument:ident: $kind:ty),*), $path:expr, $call:expr, $($system:expr),+) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $kind),*) -> c_int {
            // SAFETY: the system call is the one that the C library makes of these arguments.
            unsafe { judge(|| $path, $call, |dying| if dying { 0 } else { syscall($($system),+) }) as c_int }
        }
    };
}

fn made_if_absent(path: &Path) -> Call {
    if path.exists() { Call::Changes } else { Call::Grows }
}

replace! { fsync(fd: c_int), path_of(fd), |_| Call::Syncs, libc::SYS_fsync, fd }
replace! { fdatasync(fd: c_int), path_of(fd), |_| Call::Syncs, libc::SYS_fdatasync, fd }
replace! {
    ftruncate64(fd: c_int, length: i64), path_of(fd), |_| Call::Changes,
    libc::SYS_ftruncate, fd, length
}
replace! {
    mkdir(name: *const c_char, mode: c_uint), path_at(AT_FDCWD, name), made_if_absent,
    libc::SYS_mkdirat, AT_FDCWD, name, mode
}
replace! {
    rename(old: *const c_char, new: *const c_char), path_at(AT_FDCWD, old), |_| Call::Changes,
    libc::SYS_renameat2, AT_FDCWD, old, AT_FDCWD, new, 0
}
replace! {
    unlink(name: *const c_char), path_at(AT_FDCWD, name), |_| Call::Changes,
    libc::SYS_unlinkat, AT_FDCWD, name, 0
}
replace! {
    unlinkat(folder: c_int, name: *const c_char, flags: c_int), path_at(folder, name), |_| Call::Changes,
    libc::SYS_unlinkat, folder, name, flags
}
// In C the mode is a variadic argument, which Linux passes as it does any other.
replace! {
    open64(name: *const c_char, flags: c_int, mode: c_uint),
    if flags & libc::O_CREAT == 0 { None } else { path_at(AT_FDCWD, name) }, made_if_absent,
    libc::SYS_openat, AT_FDCWD,
    crate::machine::stand_in(name).as_ref().map_or(name, |other| other.as_ptr()), flags, mode
}

/// The kernel looks for a fatal signal between pages.
fn written(length: usize, dying: bool) -> usize {
    if dying { length / 2 / PAGE * PAGE } else { length }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pwrite64(fd: c_int, bytes: *const c_void, length: usize, at: i64) -> isize {
    let call = |path: &Path| match fs::metadata(path) {
        Ok(file) if at as u64 + length as u64 <= file.len() => Call::Changes,
        _ => Call::Grows,
    };
    // SAFETY: the system call takes the same arguments as this function.
    let pass =
        |dying| unsafe { syscall(libc::SYS_pwrite64, fd, bytes, written(length, dying), at) };
    judge(|| path_of(fd), call, pass) as isize
}

#[unsafe(no_mangle)]
unsafe extern "C" fn write(fd: c_int, bytes: *const c_void, length: usize) -> isize {
    // SAFETY: the system call takes the same arguments as this function.
    let pass = |dying| unsafe { syscall(libc::SYS_write, fd, bytes, written(length, dying)) };
    if fd != libc::STDERR_FILENO || length == 0 {
        return judge(|| path_of(fd), |_| Call::Grows, pass) as isize;
    }
    let outcome = pass(false);
    // SAFETY: the caller of `write` promises this many bytes.
    let said = String::from_utf8_lossy(unsafe { slice::from_raw_parts(bytes.cast(), length) });
    with_order(|progress, _, _, text| said.contains(text).then(|| progress.heard = true));
    outcome as isize
}
