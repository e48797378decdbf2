//! The small files of `/proc`. A task can vanish or be hidden at any moment, so nothing here fails.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

/// The kernel fills in a page at a time, and of most files all that is needed lies in the first.
pub const PAGE_BYTES: usize = 4096;
/// Room for the 65,536 groups that a process may have.
const LONGEST_STATUS_BYTES: u64 = 1 << 20;
/// Room for the routes to tens of thousands of pods.
const LONGEST_TABLE_BYTES: u64 = 8 << 20;
/// The kernel's `PF_FORKNOEXEC`.
const FORKED_WITHOUT_EXEC: u64 = 0x40;

/// A file that is kept open. That halves the cost of a read, and it never comes to speak of a
/// later task with the same id.
pub struct Kept(Option<File>);

impl Kept {
    pub fn open(folder: &Path, name: &str) -> Self {
        Self(File::open(folder.join(name)).ok())
    }

    pub fn read(&self) -> Option<String> {
        let mut page = [0; PAGE_BYTES];
        let length = self.0.as_ref()?.read_at(&mut page, 0).ok()?;
        Some(String::from_utf8_lossy(page.get(..length)?).into_owned())
    }
}

pub fn read(folder: &Path, name: &str) -> Option<String> {
    Kept::open(folder, name).read()
}

/// A task's whole `status`. Most of its fields follow the list of groups, which may pass a page.
pub fn status(task: &Path) -> Option<String> {
    let mut bytes = Vec::with_capacity(PAGE_BYTES);
    let file = File::open(task.join("status")).ok()?;
    file.take(LONGEST_STATUS_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// A table of a process's network, such as its routes, which a container may fill as it likes.
pub fn network_table(process: &Path, name: &str) -> String {
    let file = File::open(process.join("net").join(name));
    file.and_then(|file| std::io::read_to_string(file.take(LONGEST_TABLE_BYTES)))
        .unwrap_or_default()
}

/// The TCP sockets of a process's network, a line at a time, since a job may open any number.
pub fn tcp_sockets(process: &Path) -> impl Iterator<Item = String> + use<> {
    let tables = ["net/tcp", "net/tcp6"].map(|name| File::open(process.join(name)));
    tables
        .into_iter()
        .flatten()
        .flat_map(|table| BufReader::new(table).lines().map_while(Result::ok))
}

/// What follows `key` on the line that begins with it.
pub fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim)
}

pub fn number(text: &str, key: &str) -> Option<u64> {
    field(text, key)?.parse().ok()
}

/// The pids in a thread's `children`.
pub fn pids(text: &str) -> impl Iterator<Item = u32> {
    text.split_ascii_whitespace().filter_map(|pid| pid.parse().ok())
}

/// A thread's milliseconds on a CPU and waiting for one, from `schedstat`.
#[derive(Clone, Copy, Default)]
pub struct Clock {
    pub cpu_ms: f64,
    pub queued_ms: f64,
}

impl Clock {
    /// A kernel that does not keep these counts shows zeros.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split_ascii_whitespace().map(|word| word.parse::<u64>().ok());
        let (cpu_ns, queued_ns) = (numbers.next()?.filter(|ns| *ns > 0)?, numbers.next()??);
        Some(Self { cpu_ms: cpu_ns as f64 / 1e6, queued_ms: queued_ns as f64 / 1e6 })
    }

    /// Moves on to `now`, and gives what has been added.
    pub fn advance(&mut self, now: Self) -> Self {
        let before = std::mem::replace(self, now);
        Self {
            cpu_ms: (now.cpu_ms - before.cpu_ms).max(0.0),
            queued_ms: (now.queued_ms - before.queued_ms).max(0.0),
        }
    }

    pub fn awake_ms(self) -> f64 {
        self.cpu_ms + self.queued_ms
    }
}

/// Counts from `io`. A process's take in those of its children once it has reaped them.
#[derive(Clone, Copy, Default)]
pub struct Io {
    pub read_calls: u64,
    /// Bytes passed to `write`, counted when it returns.
    pub written: u64,
    /// Bytes bound for storage, counted as their pages fill. A file system in memory has none.
    pub dirtied: u64,
}

impl Io {
    pub fn parse(text: &str) -> Option<Self> {
        Some(Self {
            read_calls: number(text, "syscr:")?,
            written: number(text, "wchar:")?,
            dirtied: number(text, "write_bytes:")?,
        })
    }

    /// Reads the file into `last`, and gives what has been added.
    pub fn advance(last: &mut Option<Self>, file: &Kept) -> Option<Self> {
        let before = std::mem::replace(last, file.read().and_then(|text| Self::parse(&text)));
        let (now, before) = last.zip(before)?;
        Some(Self {
            read_calls: now.read_calls.saturating_sub(before.read_calls),
            written: now.written.saturating_sub(before.written),
            dirtied: now.dirtied.saturating_sub(before.dirtied),
        })
    }
}

/// A live process, from `stat`.
pub struct Stat {
    pub name: String,
    pub parent: u32,
    /// Of all its threads, past ones included, in steps of a clock tick.
    pub cpu_ms: f64,
    /// It still runs its parent's program.
    pub forked: bool,
}

impl Stat {
    pub fn of(process: &Path) -> Option<Self> {
        Self::parse(&read(process, "stat")?)
    }

    pub fn parse(text: &str) -> Option<Self> {
        // The name may itself hold spaces and brackets.
        let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<&str> = rest.split_ascii_whitespace().take(13).collect();
        // Numbered as in proc_pid_stat(5).
        let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
        let ticks = number(14)?.saturating_add(number(15)?);
        let stat = Self {
            name: name.into(),
            parent: number(4)?.try_into().ok()?,
            cpu_ms: ticks as f64 * 1e3 / rustix::param::clock_ticks_per_second() as f64,
            forked: number(9)? & FORKED_WITHOUT_EXEC != 0,
        };
        (!matches!(fields.first(), Some(&("Z" | "X")))).then_some(stat)
    }
}
