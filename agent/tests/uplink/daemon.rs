//! The real binary.

mod spool;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::net::UnixDatagram;
use std::process::{Child, Command, Output};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fake_nvml::{FakeNvml, Gpu, Script};
use perstep_proto::v1::{Batch, LossReason, NodeInfo};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tonic::Status;

use crate::advisor::{Advisor, eventually};

/// A state directory, a configuration file and a driver.
struct Node {
    folder: TempDir,
    nvml: FakeNvml,
}

/// Killed when dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Running {
    fn terminate(mut self) {
        kill_process(Pid::from_child(&self.0), Signal::TERM).unwrap();
        assert!(self.0.wait().unwrap().success());
    }
}

impl Node {
    /// It has two GPUs, and no driver until that is installed.
    fn new(advisor: &str) -> Self {
        let nvml = FakeNvml::absent(&Script::new([Gpu::h100(0), Gpu::a100(1)]));
        let node = Self { folder: tempfile::tempdir().unwrap(), nvml };
        node.configure(advisor, "");
        node
    }

    fn configure(&self, advisor: &str, more: &str) {
        let draft = self.folder.path().join("draft");
        fs::write(&draft, format!("advisor = \"{advisor}\"\n{more}")).unwrap();
        fs::rename(draft, self.folder.path().join("agent.toml")).unwrap();
    }

    fn command(&self, first: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_perstep-agent"));
        command.current_dir(self.folder.path()).envs(self.nvml.env()).env_remove("PERSTEP_LOG");
        command.args(first).args([
            "--config",
            "agent.toml",
            "--state-dir",
            "state",
            "--node",
            "n1",
        ]);
        command
    }

    fn spawn(&self, command: &mut Command) -> Running {
        let log = File::create(self.folder.path().join("log")).unwrap();
        Running(command.stderr(log).spawn().unwrap())
    }

    fn start(&self) -> Running {
        self.spawn(&mut self.command(&[]))
    }

    fn logged(&self, words: &str) -> usize {
        fs::read_to_string(self.folder.path().join("log")).unwrap().matches(words).count()
    }
}

fn node_of(batch: &Batch) -> NodeInfo {
    batch.roster.clone().unwrap().node.unwrap()
}

#[track_caller]
fn assert_fails(output: Output, words: &str) {
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && said.contains(words), "{said}");
}

#[test]
fn a_node_with_no_accelerator_says_so_once_and_sigterm_sends_the_rest() {
    let advisor = Advisor::accepting();
    let node = Node::new(&advisor.address);
    let systemd = UnixDatagram::bind(node.folder.path().join("notify")).unwrap();
    systemd.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let agent =
        node.spawn(node.command(&[]).env("NOTIFY_SOCKET", node.folder.path().join("notify")));
    for expected in ["READY=1", "WATCHDOG=1", "WATCHDOG=1", "WATCHDOG=1"] {
        let mut message = [0; 64];
        systemd.recv(&mut message).unwrap();
        assert!(message.starts_with(expected.as_bytes()));
    }
    agent.terminate();

    let stored = advisor.stored();
    assert!(stored.len() >= 2 && stored.windows(2).all(|pair| pair[0].to_ms == pair[1].from_ms));
    assert!(!stored[0].boot_id.is_empty() && node_of(&stored[0]).name == "n1");
    assert!(!stored.last().unwrap().problems.is_empty());
    assert_eq!(node.logged("no accelerator found"), 1);
}

#[test]
fn what_an_outage_held_back_arrives_after_a_stop_and_a_kill() {
    let away = Arc::new(AtomicBool::new(true));
    let is_away = away.clone();
    let (offer, offered) = std::sync::mpsc::channel();
    let advisor = Advisor::judging(move |batch| {
        let _ = offer.send(batch.run_id.clone());
        if is_away.load(Ordering::Relaxed) { Err(Status::unavailable("away")) } else { Ok(None) }
    });
    let node = Node::new(&advisor.address);
    let agent = node.start();
    let [.., stopped_run] =
        [(); 4].map(|()| offered.recv_timeout(Duration::from_secs(60)).unwrap());
    agent.terminate();
    assert_eq!(node.logged("cannot send"), 1);

    let agent = node.start();
    let spool = node.folder.path().join("state/spool/000000000002.seg");
    eventually(|| fs::metadata(&spool).is_ok_and(|segment| segment.len() > 100));
    drop(agent);

    away.store(false, Ordering::Relaxed);
    let _agent = node.start();
    eventually(|| advisor.stored().iter().filter(|batch| batch.sequence == 0).count() == 3);
    let stored = advisor.stored();
    assert!(stored.iter().filter(|batch| batch.run_id == stopped_run).count() >= 2);
    assert_eq!(BTreeSet::from_iter(stored.iter().map(|batch| node_of(batch).id)).len(), 1);
}

#[test]
fn a_refused_batch_is_reported_as_a_loss_in_the_next() {
    let advisor = Advisor::judging(|batch| Ok((batch.sequence == 0).then(|| "bad".into())));
    let node = Node::new(&advisor.address);
    let _agent = node.start();
    eventually(|| !advisor.stored().is_empty());
    let next = advisor.stored().remove(0);
    let loss = &next.losses[0];
    assert_eq!(
        (loss.reason(), loss.batches, loss.to_ms),
        (LossReason::Refused, 1, Some(next.from_ms))
    );
}

#[test]
fn an_edit_takes_effect_but_a_flag_still_wins() {
    let (first, second) = (Advisor::accepting(), Advisor::accepting());
    let node = Node::new(&first.address);
    let _agent = node.start();
    eventually(|| !first.stored().is_empty());
    node.configure(
        &second.address,
        "node = \"n2\"\naccelerator = \"h100\"\n[labels]\npool = \"spot\"",
    );
    eventually(|| second.stored().iter().any(|batch| node_of(batch).labels.contains_key("pool")));
    assert_eq!(node_of(second.stored().last().unwrap()).name, "n1");
    assert_eq!(node.logged("accelerator takes effect only after a restart"), 1);
}

#[test]
fn a_second_agent_and_a_bad_configuration_end_with_the_cause() {
    let advisor = Advisor::accepting();
    let node = Node::new(&advisor.address);
    let _agent = node.start();
    eventually(|| node.logged("is sending") == 1);
    assert_fails(node.command(&[]).output().unwrap(), "in use by another agent");
    assert_fails(
        node.command(&["--accelerator", "h1000"]).output().unwrap(),
        "unknown accelerator",
    );
    node.configure(&advisor.address, "clustre = \"a\"");
    assert_fails(node.command(&["check"]).output().unwrap(), "agent.toml:2: unknown key");
}

#[test]
fn check_without_a_driver_or_a_working_advisor_explains_and_writes_nothing() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let node = Node::new(&silent.local_addr().unwrap().to_string());
    let output = node.command(&["check"]).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success());
    for words in ["No accelerator found", "state is writable", "does not answer", "fix: start"] {
        assert!(text.contains(words), "{text}");
    }
    assert!(!node.folder.path().join("state").exists());
}

#[test]
fn check_lists_what_each_device_measures_and_who_holds_it() {
    let advisor = Advisor::accepting();
    let node = Node::new(&advisor.address);
    let job = Running(Command::new("sleep").arg("120").spawn().unwrap());
    node.nvml.update(|script| script.gpus[1].processes.push(job.0.id()));
    node.nvml.install();
    let output = node.command(&["check", "--json"]).output().unwrap();
    let found: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let measures = |at: usize, metric: &str| {
        found["devices"][at]["measured"].as_array().unwrap().contains(&metric.into())
    };
    assert!(measures(0, "tensor_active") && !measures(1, "tensor_active"), "{found:#}");
    assert!(measures(1, "duty") && measures(1, "holder_cpu"), "{found:#}");
    assert!(!found["problems"].to_string().contains("TPU"), "{found:#}");
    assert_eq!(found["devices"][1]["holders"][0]["name"], "sleep");
    assert_eq!((&found["advisor"]["ok"], advisor.stored().len()), (&true.into(), 0));
}
