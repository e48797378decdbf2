//! The files of `/proc` that come from a process's own memory: `cmdline`, `environ` and `maps`.
//!
//! Reading one waits for that process's memory lock, for ever if it is stuck in a driver or on a
//! dead mount. So each read has a thread of its own, and a process has one read outstanding at most.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::mutex::lock;

/// A job chooses the size of its arguments and environment, so only this much of them is read.
pub const LONGEST_FILE_BYTES: u64 = 1 << 20;
/// A read takes microseconds. Its caller is held up this long, once, by each process that is stuck.
const PATIENCE: Duration = Duration::from_secs(2);
/// With this many reads outstanding no other is begun.
const MOST_STUCK: usize = 64;

type Stuck = Vec<(PathBuf, JoinHandle<()>)>;

/// The folders of processes, with their reads. It is shared, so that one caller's wait spares the rest.
static STUCK: Mutex<Stuck> = Mutex::new(Vec::new());

fn outstanding() -> MutexGuard<'static, Stuck> {
    let mut stuck = lock(&STUCK);
    stuck.retain(|(_, read)| !read.is_finished());
    stuck
}

/// Whether nothing can be read now of the process with this folder.
pub fn is_held_up(process: &Path) -> bool {
    let stuck = outstanding();
    stuck.len() >= MOST_STUCK || stuck.iter().any(|(folder, _)| folder == process)
}

/// The pid of a process under `proc` whose read has not returned.
pub fn first_stuck(proc: &Path) -> Option<u32> {
    let pid = |folder: &Path| folder.strip_prefix(proc).ok()?.to_str()?.parse().ok();
    outstanding().iter().find_map(|(folder, _)| pid(folder))
}

/// The first `limit` bytes of the file. There are none if it cannot be read.
pub fn read(process: &Path, name: &str, limit: u64) -> Vec<u8> {
    if is_held_up(process) {
        return Vec::new();
    }
    let (path, (answer, answered)) = (process.join(name), mpsc::channel());
    let reader = thread::Builder::new().name("proc-read".into()).spawn(move || {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes));
        let _ = answer.send(read.map(|_| bytes).unwrap_or_default());
    });
    let Ok(reader) = reader else { return Vec::new() };
    answered.recv_timeout(PATIENCE).unwrap_or_else(|_| {
        outstanding().push((process.into(), reader));
        Vec::new()
    })
}
