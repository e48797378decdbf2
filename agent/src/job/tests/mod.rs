//! Jobs as found in fixture `/proc` trees.

mod allocations;
mod holdings;
mod launchers;
mod programs;
mod scopes;
mod trees;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use tempfile::TempDir;

use super::*;

/// Each process starts at ten times its pid, in milliseconds, unless a test says otherwise.
pub struct Host {
    pub root: TempDir,
}

/// Fields of `stat`, by their numbers in proc_pid_stat(5).
const GROUP: usize = 5;
const SESSION: usize = 6;
const FLAGS: usize = 9;
const USER_TICKS: usize = 14;
const START_TICKS: usize = 22;

impl Host {
    /// With pid 1 and, as pid 2, a login shell.
    pub fn new() -> Self {
        assert_eq!(rustix::param::clock_ticks_per_second(), 100);
        let host = Self { root: tempfile::tempdir().unwrap() };
        host.spawn(1, 0, "/sbin/init|splash").spawn(2, 1, "-bash");
        host
    }

    fn file(&self, pid: u32, name: &str) -> PathBuf {
        self.root.path().join(format!("proc/{pid}/{name}"))
    }

    /// The words of `line` are parted by `|`.
    pub fn spawn(&self, pid: u32, parent: u32, line: &str) -> &Self {
        fs::create_dir_all(self.file(pid, "")).unwrap();
        let stat = format!("{pid} (x) S {parent} 1 1 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 {pid} 0 0");
        fs::write(self.file(pid, "stat"), stat).unwrap();
        fs::write(self.file(pid, "cmdline"), line.replace('|', "\0") + "\0").unwrap();
        fs::write(self.file(pid, "status"), "Name:\tx\nUid:\t0\t7\t7\t7\n").unwrap();
        let program = line.split('|').next().unwrap();
        symlink(if program.contains("::") { "python" } else { program }, self.file(pid, "exe"))
            .unwrap();
        self
    }

    pub fn set(&self, pid: u32, field: usize, value: u64) -> &Self {
        let stat = fs::read_to_string(self.file(pid, "stat")).unwrap();
        let mut fields: Vec<String> = stat.split(' ').map(String::from).collect();
        fields[field - 1] = value.to_string();
        fs::write(self.file(pid, "stat"), fields.join(" ")).unwrap();
        self
    }

    pub fn environ(&self, pid: u32, variables: &str) -> &Self {
        fs::write(self.file(pid, "environ"), variables.replace(' ', "\0")).unwrap();
        self
    }

    /// The kernel's short name for it.
    pub fn comm(&self, pid: u32, name: &str) -> &Self {
        let stat = fs::read_to_string(self.file(pid, "stat")).unwrap();
        self.write(&format!("proc/{pid}/stat"), &stat.replace("(x)", &format!("({name})")))
    }

    pub fn user(&self, pid: u32, uid: u32) -> &Self {
        self.write(&format!("proc/{pid}/status"), &format!("Uid:\t{uid}\t{uid}\n"))
    }

    pub fn write(&self, path: &str, text: &str) -> &Self {
        let path = self.root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        self
    }

    pub fn reap(&self, pid: u32) -> &Self {
        fs::remove_dir_all(self.file(pid, "")).unwrap();
        self
    }

    pub fn table(&self) -> ProcessTable {
        ProcessTable::new(self.root.path())
    }

    pub fn machine(&self, now_ms: i64) -> Tracker {
        Tracker::new(self.lens(), now_ms)
    }

    pub fn under(&self, scheduler: impl scheduler::Scheduler + 'static, now_ms: i64) -> Tracker {
        let cluster = Cluster::new(vec![Box::new(scheduler)], self.root.path());
        Tracker::new(self.lens().under(cluster), now_ms)
    }

    /// Each host is a node of its own.
    fn lens(&self) -> Lens {
        let node_id = self.root.path().display().to_string();
        Lens::machine(self.table(), Origin { node_id, ..Origin::default() })
    }

    /// The holders when each of `pids` holds a device.
    pub fn holders(&self, pids: &[u32]) -> Vec<Holder> {
        let mut tracker = self.machine(100_000);
        tracker.observe(&look(101_000, &Vec::from_iter(pids.iter().map(|pid| ("gpu", *pid)))));
        holders(&mut tracker)
    }
}

pub fn holders(tracker: &mut Tracker) -> Vec<Holder> {
    let mut holders: Vec<Holder> = tracker.holders().map(|holder| holder.clone()).collect();
    holders.sort_by_key(|holder| holder.pid);
    holders
}

fn owner(device: &str, process: Process) -> Owner {
    Owner { device_id: device.into(), process, framework: None, expected_devices: None }
}

/// At a node with GPUs "0" to "3".
pub fn look(now_ms: i64, owners: &[(&str, u32)]) -> Look {
    let owners = owners.iter().map(|(device, pid)| owner(device, Process::Pid(*pid))).collect();
    let gpu = |index: u32| Device {
        id: index.to_string(),
        kind: v1::DeviceKind::Gpu.into(),
        index,
        pci_address: format!("00000000:{:02X}:00.0", 0x1a + index),
        ..Device::default()
    };
    Look {
        now_ms,
        devices: (0..4).map(gpu).collect(),
        owners,
        sources_ready: true,
        ..Look::default()
    }
}

/// Each hold's device, or `-` for none, and its interval.
pub fn spans(report: &Report) -> Vec<(&str, i64, i64)> {
    let holds = report.holds.iter();
    holds.map(|hold| (hold.device_id.as_deref().unwrap_or("-"), hold.from_ms, hold.to_ms)).collect()
}
