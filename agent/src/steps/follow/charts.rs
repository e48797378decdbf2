//! Finds a job's TensorBoard files where no descriptor leads to them.
//!
//! Without TensorFlow installed, the writer opens its file anew for each flush. But the file's name,
//! `events.out.tfevents.TIME.HOST.PID.N`, says who writes it, so a short walk from the job's working
//! folder and from the folders on its command line can find it.

use std::collections::{HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::job::MAX_FILES;
use super::owner::User;
use super::pinned::Pinned;
use super::start;
use crate::host::{files, memory};

pub(super) const EVENT_FILE: &str = "events.out.tfevents.";
/// Limits on one walk, which may be on a network file system and beside a data set.
const MAX_FOLDERS: usize = 48;
const MAX_ENTRIES: usize = 512;
const MAX_STATS: usize = 512;
const MAX_WRITERS: usize = 16;
/// The longest name in DNS, and a line end.
const MAX_HOST_BYTES: u64 = 256;
/// Folders that frameworks log under. Any other is entered only if it changed since the job began.
const USUAL_FOLDERS: [&str; 9] =
    ["runs", "logs", "lightning_logs", "outputs", "output", "out", "tb", "tb_logs", "tensorboard"];
/// The time in a name is in whole seconds, and a file server's clock may be a little off.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

/// A process, as it would name itself in an event file.
struct Writer {
    folder: PathBuf,
    /// `HOST.PID`, for each name that its host may have.
    signatures: Vec<String>,
    started: SystemTime,
    user: User,
}

impl Writer {
    fn of(proc: &Path, pid: u32) -> Option<Self> {
        let folder = proc.join(pid.to_string());
        let status = files::status(&folder)?;
        let inner = files::field(&status, "NSpid:").and_then(|pids| pids.rsplit('\t').next());
        let inner = inner.map_or(pid.to_string(), str::to_owned);
        let hosts = [files::read(proc, "sys/kernel/hostname"), own_host_name(&folder)];
        let hosts = hosts.iter().flatten();
        let signatures = hosts.map(|host| format!("{}.{inner}", host.trim())).collect();
        let started = start::process(proc, pid)?.started.checked_sub(CLOCK_SLACK)?;
        Some(Self { folder, signatures, started, user: User::of(&status)? })
    }

    fn wrote(&self, name: &str) -> bool {
        let Some((time, rest)) = name.strip_prefix(EVENT_FILE).and_then(|n| n.split_once('.'))
        else {
            return false;
        };
        let made = time.parse().ok().and_then(|s| UNIX_EPOCH.checked_add(Duration::from_secs(s)));
        let signed = |signature: &String| {
            rest.strip_prefix(signature)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        made.is_some_and(|made| made >= self.started) && self.signatures.iter().any(signed)
    }

    /// The folders that it names, as the process itself sees them, and its working folder.
    fn starting_points(&self) -> Vec<Pinned> {
        let [Ok(root), Ok(cwd)] = ["root", "cwd"].map(|link| Pinned::at(&self.folder.join(link)))
        else {
            return Vec::new();
        };
        let arguments = memory::read(&self.folder, "cmdline", memory::LONGEST_FILE_BYTES);
        let words: Vec<&[u8]> = arguments.split(|byte| b"\0=".contains(byte)).collect();
        let names_folder = |flag: &[u8]| {
            let flag = String::from_utf8_lossy(flag).to_ascii_lowercase();
            ["log", "out", "tensorboard", "dump", "root"].iter().any(|word| flag.contains(word))
        };
        let named = words.windows(2).filter(|pair| names_folder(pair[0]) && !pair[1].is_empty());
        let paths = named.map(|pair| Path::new(OsStr::from_bytes(pair[1]))).take(MAX_WRITERS);
        let mut folders: Vec<_> = paths.flat_map(|path| cwd.resolve(path, &root)).collect();
        folders.push(cwd);
        folders
    }
}

/// A container's, from a file that is the job's to replace with anything.
fn own_host_name(process: &Path) -> Option<String> {
    let root = Pinned::at(&process.join("root")).ok()?;
    let file = root.resolve("etc/hostname".as_ref(), &root).ok()?.open().ok()?;
    let mut name = String::new();
    file.take(MAX_HOST_BYTES).read_to_string(&mut name).ok().map(|_| name)
}

/// The event files that these processes have made, opened.
pub(super) fn search(proc: &Path, pids: &[u32]) -> Vec<(File, Metadata)> {
    let writers = pids.iter().filter_map(|&pid| Writer::of(proc, pid));
    let writers: Vec<Writer> = writers.take(MAX_WRITERS).collect();
    let Some(began) = writers.iter().map(|writer| writer.started).min() else { return Vec::new() };
    let mut known = HashSet::new();
    let starts = writers.iter().flat_map(Writer::starting_points);
    let starts = starts.filter(|start| start.metadata.is_dir() && known.insert(start.id()));
    // Each is an entry of a pinned folder, so no link is followed and few descriptors are open.
    let mut folders: VecDeque<(Rc<Pinned>, OsString)> =
        starts.take(MAX_FOLDERS).map(|start| (Rc::new(start), ".".into())).collect();
    let (mut found, mut stats) = (Vec::new(), 0);
    for _ in 0..MAX_FOLDERS {
        let Some((parent, name)) = folders.pop_front() else { break };
        let Ok(folder) = parent.entry(&name).map(Rc::new) else { continue };
        let entries = folder.metadata.is_dir().then(|| fs::read_dir(folder.path()).ok());
        for entry in entries.flatten().into_iter().flatten().flatten().take(MAX_ENTRIES) {
            let (Ok(name), Ok(kind)) = (entry.file_name().into_string(), entry.file_type()) else {
                continue;
            };
            let inner = || (Rc::clone(&folder), entry.file_name());
            if kind.is_file() && found.len() < MAX_FILES {
                found.extend(writers.iter().filter(|it| it.wrote(&name)).find_map(|writer| {
                    let pinned = folder.entry(name.as_ref()).ok();
                    let pinned = pinned.filter(|pinned| writer.user.made(&pinned.metadata))?;
                    Some((pinned.open().ok()?, pinned.metadata))
                }));
            } else if kind.is_dir() && USUAL_FOLDERS.contains(&name.as_str()) {
                folders.push_front(inner());
            } else if kind.is_dir() && stats < MAX_STATS && may_hold_logs(&name) {
                stats += 1;
                let changed = entry.metadata().and_then(|metadata| metadata.modified());
                folders.extend(changed.is_ok_and(|at| at >= began).then(inner));
            }
        }
    }
    found
}

fn may_hold_logs(folder: &str) -> bool {
    !folder.starts_with('.') && !["proc", "sys", "dev", "__pycache__"].contains(&folder)
}
