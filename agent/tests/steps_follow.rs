//! The follower against real processes and the real `/proc`.
#![cfg(test)]

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use perstep_agent::steps::{Follower, Watched};
use perstep_proto::v1::{Output, Step};
use tempfile::TempDir;

fn lines(numbers: Range<u64>) -> String {
    numbers.map(|n| format!("completed step: {n}, seconds: 1.000, loss: 2.000\n")).collect()
}

fn wait_until(mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !done() {
        assert!(Instant::now() < deadline, "the condition never came true");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A shell script that ends when its input does.
struct Job {
    folder: TempDir,
    shell: Child,
    follower: Follower,
    steps: Vec<Step>,
    output: Output,
}

impl Job {
    /// The script runs `job` for the process that is followed, which prints its own input.
    fn start(folder: TempDir, script: &str, from_start: bool) -> Self {
        let script = format!("job() {{ sh -c 'echo $$ > pid; exec cat'; }}; {script}");
        let mut command = Command::new("sh");
        command.args(["-c", &script]).current_dir(&folder).stdin(Stdio::piped());
        let shell = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let pid = || fs::read_to_string(folder.path().join("pid")).ok()?.trim().parse().ok();
        let is_cat = |pid: u32| fs::read(format!("/proc/{pid}/comm")).unwrap() == b"cat\n";
        wait_until(|| pid().is_some_and(is_cat));
        let follower = Follower::start("/".into());
        let pids = vec![pid().unwrap()];
        follower.follow(vec![Watched { key: "job".into(), pids, files: Vec::new(), from_start }]);
        let output = Output::Unspecified;
        let mut job = Self { folder, shell, follower, steps: Vec::new(), output };
        job.until(|job| job.output != Output::Unspecified);
        job
    }

    fn print(&mut self, text: &str) {
        self.shell.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    fn until(&mut self, done: impl Fn(&Self) -> bool) {
        wait_until(|| {
            self.collect();
            done(self)
        });
    }

    /// Ends the job, and gives each step's number and ordinal.
    fn end(mut self) -> Vec<(u64, Option<u32>)> {
        self.shell.wait().unwrap();
        self.follower.follow(Vec::new());
        wait_until(|| !self.collect());
        self.steps.iter().map(|step| (step.number, step.ordinal)).collect()
    }

    fn collect(&mut self) -> bool {
        let Some(progress) = self.follower.collect().pop() else { return false };
        self.steps.extend(progress.steps);
        self.output = progress.output;
        true
    }
}

fn folder_with(name: &str, text: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    let mut file = File::create(folder.path().join(name)).unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
    folder
}

fn start(script: &str) -> Job {
    Job::start(folder_with("steps", &lines(0..2)), script, true)
}

#[test]
fn redirected_output_is_read_to_the_last_line_of_a_job_that_has_gone() {
    let mut job = start("job > out");
    assert_eq!(job.output, Output::Followed);
    job.print(lines(0..2).trim_end());
    assert_eq!(job.end(), [(0, Some(0)), (1, Some(1))]);
}

#[test]
fn steps_that_tee_writes_to_two_files_count_once() {
    let mut job = start("job | tee first second");
    job.until(|job| job.output == Output::Followed);
    job.print(&lines(0..500));
    assert_eq!(job.end(), Vec::from_iter((0..500).map(|n| (n, Some(n as u32)))));
}

#[test]
fn steps_printed_before_the_file_was_found_have_no_arrival_intervals() {
    // The process makes the file itself: one made well before its start is an earlier run's.
    let mut job = start("sh -c 'cp steps train.log; echo $$ > pid; exec cat 5<> train.log'");
    job.until(|job| job.steps.len() == 2);
    assert_eq!((job.steps[1].covered, job.steps[1].arrival_seconds), (Some(1), None));
}

#[test]
fn pipes_and_files_held_for_reading_are_left_alone() {
    let mut job = start("cp steps in.log; mkfifo fifo.log; job 4< in.log 5<> fifo.log | cat");
    assert_eq!(job.output, Output::NoFile);
    job.print(&lines(0..3));
    assert_eq!(job.end(), []);
}

#[test]
#[allow(unsafe_code)]
fn a_log_under_a_lease_holds_up_no_other() {
    use std::os::fd::AsRawFd;
    const F_SETSIG: i32 = 10;
    let folder = folder_with("steps", &lines(0..2));
    let leased = File::create(folder.path().join("leased")).unwrap();
    // SAFETY: neither call takes a pointer. The signal that asks for the lease back is ignored.
    let refused = unsafe {
        libc::fcntl(leased.as_raw_fd(), F_SETSIG, libc::SIGWINCH)
            | libc::fcntl(leased.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK)
    };
    assert_eq!(refused, 0);
    let steps = File::options().append(true).open(folder.path().join("steps")).unwrap();
    let mut command = Command::new("cat");
    let mut job = command.stdin(Stdio::piped()).stdout(leased).stderr(steps).spawn().unwrap();
    let (follower, pids) = (Follower::start("/".into()), vec![job.id()]);
    follower.follow(vec![Watched { key: "job".into(), pids, files: Vec::new(), from_start: true }]);
    wait_until(|| {
        let progress = follower.collect().remove(0);
        assert_eq!(progress.problems, [], "the open waited for the lease");
        progress.output == Output::Followed
    });
    job.wait().unwrap();
}

#[test]
fn a_terminal_is_named_as_the_reason_for_having_no_steps() {
    use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
    let terminal = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    unlockpt(&terminal).unwrap();
    let name = ptsname(&terminal, Vec::new()).unwrap().into_string().unwrap();
    let job = start(&format!("job > {name} 5> debug.log"));
    assert_eq!(job.output, Output::Terminal);
    job.end();
}

#[test]
fn an_earlier_runs_steps_in_an_appended_file_are_not_counted() {
    let mut job = Job::start(folder_with("out", &lines(0..50)), "job >> out", true);
    job.print(&lines(50..52));
    assert_eq!(job.end(), [(50, Some(0)), (51, Some(1))]);
}

#[test]
fn a_job_joined_late_is_read_from_the_next_whole_line() {
    let mut job = Job::start(folder_with("out", &(lines(0..5) + "val ")), "job >> out", false);
    job.print(&lines(5..8));
    assert_eq!(job.end(), [(6, None), (7, None)]);
}

#[test]
fn a_file_that_is_emptied_and_refilled_is_read_anew() {
    let mut job = start("job >> out");
    job.print(&lines(0..2));
    job.until(|job| job.steps.len() == 2);
    fs::write(job.folder.path().join("out"), lines(2..6)).unwrap();
    assert_eq!(job.end(), Vec::from_iter((0..6).map(|n| (n, Some(n as u32)))));
}
