//! A machine whose disk and clock a test controls, and the daemons that run on it.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::clock::Clock;
use crate::volume::Volume;

pub const PATIENCE: Duration = Duration::from_secs(120);
/// Orders that make the disk fail, each with the cause that an error should then name.
pub const DISK_FAULTS: [(&str, &str); 2] =
    [("full", "No space left"), ("sync-fails", "Input/output error")];

/// Whether `holds` came true in time. It is asked often, since kills should follow each other closely.
pub fn within(time: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !holds() {
        if began.elapsed() > time {
            return false;
        }
        thread::sleep(Duration::from_millis(5).max(began.elapsed() / 20));
    }
    true
}

pub struct Host {
    pub clock: Clock,
    volume: Option<Volume>,
    folder: TempDir,
}

impl Host {
    pub fn new() -> Self {
        let host = Self { clock: Clock::off_by(0), volume: None, folder: TempDir::new().unwrap() };
        fs::create_dir(host.disk()).unwrap();
        host
    }

    /// With a file system of its own.
    pub fn on(mount: fn(PathBuf) -> Volume) -> Self {
        let host = Self::new();
        Self { volume: Some(mount(host.disk())), ..host }
    }

    /// A file beside the disk, which no fault reaches.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(name)
    }

    pub fn disk(&self) -> PathBuf {
        self.file("disk")
    }

    /// Sets the disk's fault, in the words of `tests/fake-os/src/disk.rs`.
    pub fn order(&self, fault: &str) {
        fs::write(self.file("draft"), fault).unwrap();
        fs::rename(self.file("draft"), self.file("order")).unwrap();
    }

    /// Puts its date and its uptime that far ahead, for the daemons that start from now on.
    pub fn skip_to(&self, ahead_ms: i64) {
        fs::write(self.file("skip"), [0, ahead_ms].map(i64::to_ne_bytes).concat()).unwrap();
    }

    /// Loses what is not synced, if it has a file system of its own.
    pub fn cut_power(&self) {
        self.volume.iter().for_each(Volume::cut_power);
    }

    pub fn start(&self, command: &mut Command) -> Daemon {
        let log = tempfile::NamedTempFile::new().unwrap();
        command.envs(self.clock.env()).env("PERSTEP_LOG", "debug");
        command.env("FAKE_SKIP_FILE", self.file("skip"));
        command.env("FAKE_DISK_FOLDER", self.disk()).env("FAKE_DISK_FILE", self.file("order"));
        Daemon { child: command.stderr(File::create(&log).unwrap()).spawn().unwrap(), log }
    }
}

/// It is killed when dropped.
pub struct Daemon {
    child: Child,
    log: tempfile::NamedTempFile,
}

impl Daemon {
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    pub fn ended(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// The rest of the first line that holds `text`, unless the process ends without one.
    #[track_caller]
    pub fn says(&mut self, text: &str) -> Option<String> {
        let find = |log: String| Some(log.split_once(text)?.1.split_once('\n')?.0.to_owned());
        let settled = within(PATIENCE, || self.ended().is_some() || find(self.log()).is_some());
        assert!(settled, "gave up waiting for {text:?}");
        find(self.log())
    }

    /// Kills it after `delay`, while `work` runs.
    pub fn kill_during(&mut self, delay: Duration, work: impl FnOnce()) {
        let pid = self.ended().is_none().then(|| Pid::from_child(&self.child));
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(delay);
                pid.map(|pid| kill_process(pid, Signal::KILL))
            });
            work();
        });
    }

    pub fn end_with(&mut self, signal: Signal) -> ExitStatus {
        if self.ended().is_none() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
        self.child.wait().unwrap()
    }

    /// Kills it unless that has been done, and gives its log. It must not have ended by itself.
    #[track_caller]
    pub fn kill(mut self) -> String {
        let status = self.end_with(Signal::KILL);
        assert_eq!(status.signal(), Some(Signal::KILL.as_raw()), "it ended by itself: {status}");
        self.log()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.end_with(Signal::KILL);
        if thread::panicking() {
            self.log()
                .lines()
                .filter(|line| !line.contains("DEBUG"))
                .for_each(|it| eprintln!("{it}"));
        }
    }
}
