//! Reads the process table. A process can vanish or be hidden at any moment, so nothing here fails.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::host::files;
use crate::host::memory::{self, LONGEST_FILE_BYTES};

/// The only environment variables that are ever kept.
pub const ALLOWED_VARIABLES: &[&str] = &[
    "PERSTEP_WORKLOAD",
    "PERSTEP_RUN",
    "RANK",
    "LOCAL_RANK",
    "NODE_RANK",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "MASTER_ADDR",
    "MASTER_PORT",
    "TORCHELASTIC_RUN_ID",
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_RANK",
    "PMI_SIZE",
    "RAY_JOB_ID",
    "SLURM_JOB_ID",
    "SLURM_JOB_NAME",
    "SLURM_JOB_ACCOUNT",
    "SLURM_JOB_START_TIME",
    "SLURM_JOB_NUM_NODES",
    "SLURM_JOB_GPUS",
    "SLURM_STEP_GPUS",
    "SLURM_STEP_NUM_TASKS",
    "SLURM_PROCID",
    "SLURM_ARRAY_JOB_ID",
    "SLURM_ARRAY_TASK_ID",
    "SLURM_CLUSTER_NAME",
    "SLURM_RESTART_COUNT",
    "TPU_WORKER_ID",
    "TPU_WORKER_HOSTNAMES",
    "MEGASCALE_COORDINATOR_ADDRESS",
    "MEGASCALE_NUM_SLICES",
    "MEGASCALE_SLICE_ID",
];
/// Each costs more as a string than it did in the file.
const MOST_ARGUMENTS: usize = 16_384;
/// A job with many files mapped has its libraries after them.
const LONGEST_MAPS_BYTES: u64 = 8 << 20;
/// Real process trees are far shallower. It also ends a loop that a reused pid could make.
const DEEPEST_TREE: usize = 64;
/// The kernel's `PF_FORKNOEXEC`.
const FORKED_WITHOUT_EXEC: u64 = 0x40;

/// A process as `/proc/PID/stat` shows it.
#[derive(Clone, Debug)]
pub struct Stat {
    pub pid: u32,
    pub parent: u32,
    pub group: u32,
    pub session: u32,
    /// The kernel's short name for it.
    pub comm: String,
    /// Milliseconds since boot. With the pid, it names a process for ever.
    pub started_ms: i64,
    pub cpu_ms: i64,
    /// It was forked and still runs its parent's program.
    pub forked: bool,
    pub exited: bool,
}

impl Stat {
    fn parse(pid: u32, text: &str) -> Option<Self> {
        // The name may itself hold spaces and brackets.
        let (comm, rest) = text.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<&str> = rest.split_ascii_whitespace().take(20).collect();
        // Numbered as in proc_pid_stat(5).
        let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
        let id = |field| u32::try_from(number(field)?).ok();
        let to_ms = |ticks: u64| {
            let ms = ticks.checked_mul(1000)?.checked_div(rustix::param::clock_ticks_per_second());
            i64::try_from(ms?).ok()
        };
        Some(Self {
            pid,
            parent: id(4)?,
            group: id(5).unwrap_or_default(),
            session: id(6).unwrap_or_default(),
            comm: comm.into(),
            started_ms: to_ms(number(22)?)?,
            cpu_ms: to_ms(number(14)?.checked_add(number(15)?)?)?,
            forked: number(9)? & FORKED_WITHOUT_EXEC != 0,
            exited: matches!(fields.first(), Some(&("Z" | "X"))),
        })
    }
}

/// The allowed variables that a process was started with.
pub type Environment = BTreeMap<&'static str, String>;

pub fn number(variables: &Environment, name: &str) -> Option<u32> {
    variables.get(name)?.trim().parse().ok()
}

#[derive(Clone)]
pub struct ProcessTable {
    root: PathBuf,
    proc: PathBuf,
}

impl ProcessTable {
    /// `root` is the folder that holds `proc`.
    pub fn new(root: &Path) -> Self {
        Self { root: root.into(), proc: root.join("proc") }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    fn read(&self, pid: u32, name: &str) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(files::PAGE_BYTES);
        let file = File::open(self.proc.join(format!("{pid}/{name}"))).ok()?;
        file.take(LONGEST_FILE_BYTES).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    fn folder(&self, pid: u32) -> PathBuf {
        self.proc.join(pid.to_string())
    }

    /// A process whose arguments, variables or memory map are still being waited for.
    pub fn first_stuck(&self) -> Option<u32> {
        memory::first_stuck(&self.proc)
    }

    /// Whether such a wait hides something of this process or of an ancestor.
    pub fn is_held_up(&self, process: &Stat) -> bool {
        self.lineage(process).any(|stat| memory::is_held_up(&self.folder(stat.pid)))
    }

    pub fn stat(&self, pid: u32) -> Option<Stat> {
        Stat::parse(pid, &files::read(&self.folder(pid), "stat")?)
    }

    /// Whether this very process, and not a later one with its pid, still runs.
    pub fn is_running(&self, process: &Stat) -> bool {
        self.stat(process.pid)
            .is_some_and(|now| now.started_ms == process.started_ms && !now.exited)
    }

    /// The process and then its ancestors, as far as they are visible.
    pub fn lineage(&self, process: &Stat) -> impl Iterator<Item = Stat> {
        let parent = |child: &Stat| {
            self.stat(child.parent).filter(|parent| parent.started_ms <= child.started_ms)
        };
        std::iter::successors(Some(process.clone()), parent).take(DEEPEST_TREE)
    }

    /// Empty for a process that has exited.
    pub fn arguments(&self, pid: u32) -> Vec<String> {
        let bytes = memory::read(&self.folder(pid), "cmdline", LONGEST_FILE_BYTES);
        let text = String::from_utf8_lossy(&bytes);
        text.trim_end_matches('\0')
            .split_terminator('\0')
            .take(MOST_ARGUMENTS)
            .map(String::from)
            .collect()
    }

    pub fn environment(&self, pid: u32) -> Environment {
        let bytes = memory::read(&self.folder(pid), "environ", LONGEST_FILE_BYTES);
        let allowed = |entry: &[u8]| {
            let (name, value) = str::from_utf8(entry).ok()?.split_once('=')?;
            Some((*ALLOWED_VARIABLES.iter().find(|allowed| **allowed == name)?, value.to_owned()))
        };
        bytes.split(|byte| *byte == 0).filter_map(allowed).collect()
    }

    /// The variables of the first of a lineage. One that sets its title wipes them, and then those
    /// of its nearest ancestor in the same cgroup stand in.
    pub fn inherited(&self, lineage: &[Stat]) -> Environment {
        let cgroups = lineage.first().map(|stat| self.cgroups(stat.pid));
        let kin = lineage.iter().take_while(|stat| Some(self.cgroups(stat.pid)) == cgroups);
        let mut all = kin.map(|stat| self.environment(stat.pid));
        all.find(|variables| !variables.is_empty()).unwrap_or_default()
    }

    /// Its path in each hierarchy.
    pub fn cgroups(&self, pid: u32) -> Vec<String> {
        let bytes = self.read(pid, "cgroup").unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        text.lines().filter_map(|line| Some(line.splitn(3, ':').nth(2)?.to_owned())).collect()
    }

    /// The name of its network namespace.
    pub fn network(&self, pid: u32) -> Option<String> {
        let link = fs::read_link(self.proc.join(format!("{pid}/ns/net"))).ok()?;
        Some(link.to_string_lossy().into_owned())
    }

    pub fn memory_map(&self, pid: u32) -> String {
        String::from_utf8_lossy(&memory::read(&self.folder(pid), "maps", LONGEST_MAPS_BYTES)).into()
    }

    /// The real user.
    pub fn uid(&self, pid: u32) -> Option<u32> {
        let status = self.read(pid, "status")?;
        let status = String::from_utf8_lossy(&status);
        let ids = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
        ids.split_ascii_whitespace().next()?.parse().ok()
    }

    pub fn executable(&self, pid: u32) -> Option<PathBuf> {
        fs::read_link(self.proc.join(format!("{pid}/exe"))).ok()
    }

    /// Every pid. This is costly on a large host, so the daemon never asks.
    pub fn pids(&self) -> impl Iterator<Item = u32> + use<> {
        let entries = fs::read_dir(&self.proc).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
    }
}
