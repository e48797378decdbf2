//! Jobs that misbehave, in fixture `/proc` trees. `agent/tests/steps_follow.rs` has real ones.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{CWD, Mode, mkfifoat};
use tempfile::TempDir;

use super::*;

const STEPS: &str = "perstep step=1\nperstep step=2\n";

/// Process 7, in a container whose host is called `box`.
struct Host(TempDir);

impl Host {
    fn new() -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        host.run_as(host.0.path().metadata().unwrap().uid());
        host.write("proc/7/stat", "7 (x) S 1 1 1 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 5 0");
        host.write("proc/7/cmdline", "train\0--logdir\0/out\0");
        host.write("box/etc/hostname", "box\n");
        for link in ["proc/7/root", "proc/7/cwd"] {
            symlink(host.path("box"), host.path(link)).unwrap();
        }
        host
    }

    fn run_as(&self, uid: u32) {
        self.write("proc/7/status", &format!("Uid:\t{uid}\t{uid}\t{uid}\t{uid}\n"));
    }

    fn path(&self, name: &str) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        fs::write(self.path(name), text).unwrap();
        self.path(name)
    }

    fn charts(&self) -> Vec<String> {
        let found = charts::search(&self.path("proc"), &[7]).into_iter();
        found.map(|(file, _)| std::io::read_to_string(file.take(99)).unwrap()).collect()
    }

    fn job(&self) -> JobOutput {
        JobOutput::new(self.path("proc"), true, &[], Arc::default())
    }
}

fn event_file(folder: &str) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    format!("{folder}/events.out.tfevents.{now}.box.7")
}

fn watched(key: usize, pid: u32) -> Watched {
    Watched { key: key.to_string(), pids: vec![pid], files: Vec::new(), from_start: true }
}

fn wait_until(mut done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !done() {
        assert!(began.elapsed() < Duration::from_secs(60), "the condition never came true");
        thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_walk_finds_only_event_files_that_the_job_made_inside_its_own_root() {
    let host = Host::new();
    host.write(&event_file("box/runs"), "own");
    let foreign = host.write(&event_file("elsewhere"), "foreign");
    symlink(host.path("elsewhere"), host.path("box/out")).unwrap();
    symlink(host.path("elsewhere"), host.path("box/tb")).unwrap();
    symlink(&foreign, host.path(&event_file("box/logs"))).unwrap();
    fs::hard_link(host.write("secret", "linked"), host.path(&event_file("box/output"))).unwrap();
    mkfifoat(CWD, host.path(&event_file("box/outputs")), Mode::RWXU).unwrap();
    assert_eq!(host.charts(), ["own"]);
    host.run_as(4321);
    assert!(host.charts().is_empty());
}

#[test]
fn a_job_in_a_thousand_groups_is_known_by_its_pid_in_the_container() {
    let host = Host::new();
    let opening = fs::read_to_string(host.path("proc/7/status")).unwrap();
    let groups = "1234567890 ".repeat(1000);
    host.write("proc/7/status", &format!("{opening}Groups:\t{groups}\nNSpid:\t7\t71\n"));
    host.write(&(event_file("box/runs") + "1"), "own");
    assert_eq!(host.charts(), ["own"]);
}

#[test]
fn a_containers_host_name_may_be_a_pipe_a_terabyte_or_a_link_to_the_hosts_files() {
    let harms: [fn(&Host, &Path); 3] = [
        |_, name| mkfifoat(CWD, name, Mode::RWXU).unwrap(),
        |_, name| File::create(name).unwrap().set_len(1 << 40).unwrap(),
        |host, name| symlink(host.write("secret", "box"), name).unwrap(),
    ];
    for harm in harms {
        let host = Host::new();
        host.write(&event_file("box/runs"), "own");
        fs::remove_file(host.path("box/etc/hostname")).unwrap();
        harm(&host, &host.path("box/etc/hostname"));
        assert!(host.charts().is_empty());
    }
}

#[test]
fn a_link_in_a_pods_folder_is_followed_only_to_dockers_log() {
    let host = Host::new();
    host.write("pods/other/main/0.log", STEPS);
    host.write("containers/abc/abc-json.log", STEPS);
    host.write("home/ana/train-json.log", STEPS);
    for (link, target, log, steps) in [
        ("pods/a/main/0.log", "pods/other/main/0.log", "pods/a/main/0.log", 0),
        ("pods/b/main", "pods/other/main", "pods/b/main/0.log", 0),
        ("pods/c/main/0.log", "containers/abc/abc-json.log", "pods/c/main/0.log", 2),
        ("pods/d/main/0.log", "home/ana/train-json.log", "pods/d/main/0.log", 0),
    ] {
        symlink(host.path(target), host.path(link)).unwrap();
        let mut job = host.job();
        let found = [job.poll(&[], &[host.path(log)]), job.finish()].concat();
        assert_eq!(found.len(), steps, "{link}");
    }
}

#[test]
fn a_stranger_that_is_given_a_jobs_pid_is_not_searched() {
    for (born, files) in [(5, 1), (6, 0)] {
        let (host, open) = (Host::new(), Arc::new(AtomicUsize::new(0)));
        let mut job = JobOutput::new(host.path("proc"), true, &[], open.clone());
        job.poll(&[7], &[]);
        host.write(
            "proc/7/stat",
            &format!("7 (x) S 1 1 1 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 {born} 0"),
        );
        host.write(&event_file("box/runs"), "");
        thread::sleep(Duration::from_millis(1100));
        job.poll(&[7], &[]);
        assert_eq!(open.load(std::sync::atomic::Ordering::Relaxed), files);
    }
}

#[test]
fn on_a_node_full_of_logs_a_job_gets_its_first_two() {
    let (host, open) = (Host::new(), Arc::new(AtomicUsize::new(1000)));
    let logs = Vec::from_iter((0..9).map(|n| host.write(&format!("pod/{n}/0.log"), STEPS)));
    let mut job = JobOutput::new(host.path("proc"), true, &[], open.clone());
    job.poll(&Vec::from_iter(100..100_000), &logs);
    assert_eq!(open.load(std::sync::atomic::Ordering::Relaxed), 1002);
    assert!(job.troubles.recent(clock::uptime_ms()).eq([Trouble::Files, Trouble::Processes]));
    job.finish();
    assert_eq!(open.load(std::sync::atomic::Ordering::Relaxed), 1000);
}

#[test]
fn a_flood_of_steps_is_held_in_bounded_memory() {
    let host = Host::new();
    let flood: String = (0..60_000).map(|n| format!("perstep step={n}\n")).collect();
    let steps = host.job().poll(&[], &[host.write("pod/main/0.log", &flood)]).len();
    assert!((MAX_WAITING_STEPS..2 * MAX_WAITING_STEPS).contains(&steps), "{steps}");
}

#[test]
fn jobs_beyond_the_limit_wait_for_a_place() {
    let host = Host::new();
    let follower = Follower::start(host.0.path().into());
    follower.follow((0..1000).map(|key| watched(key, 8)).collect());
    assert_eq!(lock(&follower.readings).len(), MAX_JOBS);
    assert!(follower.collect()[999].problems[0].reason.contains("only 128 jobs"));
    follower.follow(vec![watched(999, 8)]);
    wait_until(|| matches!(&follower.collect()[..], [one] if one.problems.is_empty()));
}

#[test]
fn a_job_that_is_named_again_while_its_read_is_stuck_gets_no_second_thread() {
    let host = Host::new();
    mkfifoat(CWD, host.path("proc/8/stat"), Mode::RWXU).unwrap();
    let follower = Follower::start(host.0.path().into());
    follower.follow(vec![watched(0, 8)]);
    // The reader is now in the pipe, and stays for as long as this is open.
    let _writer = File::options().write(true).open(host.path("proc/8/stat")).unwrap();
    for _ in 0..5 {
        follower.follow(Vec::new());
        follower.follow(vec![watched(0, 8)]);
    }
    let [stuck] = &follower.collect_at(clock::uptime_ms() + STUCK_MS)[..] else { panic!() };
    assert!(
        stuck.output == v1::Output::Unreadable && stuck.problems[0].reason.contains("returned")
    );
    fs::remove_file(host.path("proc/8/stat")).unwrap();
}
