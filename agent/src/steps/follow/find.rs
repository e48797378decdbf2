//! Finds the files that a job's output goes to, through `/proc/PID/fd`.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::charts::EVENT_FILE;
use super::job::MAX_FILES;
use super::owner::{self, User};
use super::pinned::{FileId, Pinned};
use crate::host::files;

/// Looking for a pipe's reader means visiting every process, so it is tried only this often. More
/// than once, because a shell may not have started the rest of the pipeline yet.
const PIPE_SEARCHES: u8 = 3;
/// Descriptors looked at in one process. Logs are opened early, and so have low numbers.
const MAX_DESCRIPTORS: usize = 2048;
/// Processes remembered as a pipe's readers. Forked children inherit it.
const MAX_READERS: usize = 16;

/// A regular file that a process holds open for writing.
pub(super) struct Held {
    pub id: FileId,
    pub descriptor: u32,
    pub appending: bool,
    /// It receives standard output or standard error.
    pub standard: bool,
    process: PathBuf,
}

impl Held {
    /// The number may by now stand for another file, so all is checked again on the pin.
    pub fn open(&self) -> io::Result<File> {
        let pinned = Pinned::at(&self.process.join(format!("fd/{}", self.descriptor)))?;
        let info = files::read(&self.process, &format!("fdinfo/{}", self.descriptor));
        let Some(info) = info.filter(|_| pinned.id() == self.id) else {
            return Err(ErrorKind::NotFound.into());
        };
        let user = files::status(&self.process).and_then(|status| User::of(&status));
        if !owner::writes_to(&info, &pinned.info()?, &pinned.metadata, user) {
            return Err(ErrorKind::PermissionDenied.into());
        }
        pinned.open()
    }
}

#[derive(Default)]
pub(super) struct Found {
    pub files: Vec<Held>,
    pub any_process: bool,
    pub terminal: bool,
    pub denied: bool,
    pipes: HashSet<PathBuf>,
}

#[derive(Default)]
struct Pipe {
    searches: u8,
    readers: Vec<u32>,
}

pub(super) struct Finder {
    pub proc: PathBuf,
    pipes: HashMap<PathBuf, Pipe>,
}

impl Finder {
    pub fn new(proc: PathBuf) -> Self {
        Self { proc, pipes: HashMap::new() }
    }

    /// `whole_job` says that `pids` are all of the job's processes, and not only its new ones.
    pub fn find(&mut self, pids: &[u32], whole_job: bool) -> Found {
        let mut found = Found::default();
        for &pid in pids {
            self.look_at(pid, &mut found);
        }
        if whole_job {
            self.pipes.retain(|pipe, _| found.pipes.contains(pipe));
        }
        for reader in self.readers(std::mem::take(&mut found.pipes)) {
            if self.is_tee(reader) && !pids.contains(&reader) {
                self.look_at(reader, &mut found);
            }
        }
        found.files.sort_by_key(|file| !file.standard);
        found
    }

    fn is_tee(&self, pid: u32) -> bool {
        fs::read(self.proc.join(format!("{pid}/comm"))).is_ok_and(|name| name == b"tee\n")
    }

    fn look_at(&self, pid: u32, found: &mut Found) {
        let denied = |error: io::Error| error.kind() == ErrorKind::PermissionDenied;
        let entries = match fs::read_dir(self.proc.join(format!("{pid}/fd"))) {
            Ok(entries) => entries,
            Err(error) => return found.denied |= denied(error),
        };
        let tee = self.is_tee(pid);
        for entry in entries.flatten().take(MAX_DESCRIPTORS) {
            let Some(descriptor) = number(&entry) else { continue };
            let link = entry.path();
            let target = match fs::read_link(&link) {
                Ok(target) => target,
                Err(error) => return found.denied |= denied(error),
            };
            found.any_process = true;
            let name = target.to_string_lossy();
            let standard = matches!(descriptor, 1 | 2);
            if standard && name.starts_with("pipe:") {
                found.pipes.insert(target);
            } else if ["/dev/pts/", "/dev/tty", "/dev/console"].iter().any(|t| name.starts_with(t))
            {
                found.terminal |= standard;
            } else if standard || tee || is_log_like(&name) {
                // One more than are read shows that there are too many.
                let alike = found.files.iter().filter(|file| file.standard == (standard || tee));
                if alike.count() <= MAX_FILES {
                    found.files.extend(self.held(pid, descriptor, standard || tee, &found.files));
                }
            }
        }
    }

    fn held(&self, pid: u32, fd: u32, standard: bool, known: &[Held]) -> Option<Held> {
        let process = self.proc.join(pid.to_string());
        let metadata = fs::metadata(process.join(format!("fd/{fd}"))).ok();
        let id = FileId::of(&metadata.filter(Metadata::is_file)?);
        if known.iter().any(|file| file.id == id) {
            return None;
        }
        let info = files::read(&process, &format!("fdinfo/{fd}"))?;
        let appending = owner::flags(&info)?.contains(OFlags::APPEND);
        owner::writes(&info).then_some(Held { id, descriptor: fd, appending, standard, process })
    }

    /// The processes whose standard input is one of these pipes.
    fn readers(&mut self, pipes: HashSet<PathBuf>) -> Vec<u32> {
        let mut sought = HashSet::new();
        for name in &pipes {
            let pipe = self.pipes.entry(name.clone()).or_default();
            if pipe.readers.is_empty() && pipe.searches < PIPE_SEARCHES {
                pipe.searches += 1;
                sought.insert(name);
            }
        }
        let processes = (!sought.is_empty()).then(|| fs::read_dir(&self.proc).ok()).flatten();
        for pid in processes.into_iter().flatten().filter_map(|entry| number(&entry.ok()?)) {
            let input = fs::read_link(self.proc.join(format!("{pid}/fd/0")));
            let input = input.ok().filter(|input| sought.contains(input));
            if let Some(pipe) = input.and_then(|input| self.pipes.get_mut(&input)) {
                pipe.readers.extend((pipe.readers.len() < MAX_READERS).then_some(pid));
            }
        }
        let reads = |pid: u32, name: &Path| {
            fs::read_link(self.proc.join(format!("{pid}/fd/0"))).is_ok_and(|input| input == name)
        };
        let known = self.pipes.iter().filter(|(name, _)| pipes.contains(*name));
        known
            .flat_map(|(name, pipe)| pipe.readers.iter().copied().filter(|&pid| reads(pid, name)))
            .collect()
    }
}

fn number(entry: &fs::DirEntry) -> Option<u32> {
    entry.file_name().to_str()?.parse().ok()
}

/// Judged by name alone, so that checkpoints and data sets are never touched.
fn is_log_like(path: &str) -> bool {
    let Some((_, name)) = path.trim_end_matches(" (deleted)").rsplit_once('/') else {
        return false;
    };
    let name = name.to_ascii_lowercase();
    match name.rsplit_once('.') {
        Some((_, "log" | "out" | "err" | "txt" | "jsonl" | "stdout" | "stderr")) => true,
        Some(_) if name.starts_with(EVENT_FILE) => true,
        Some((stem, "json")) => stem.contains("metrics"),
        // Such as `train.log.3` and `log.rank0`.
        Some(_) => name.split('.').any(|part| part == "log"),
        None => ["log", "stdout", "stderr", "metrics"].iter().any(|word| name.contains(word)),
    }
}
