//! The agent under hostile jobs, under calls that never return, and while its driver is upgraded.

mod jobs;
mod release;
mod stalls;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use fake_nvml::{FakeNvml, Script};
use serde_json::Value;

use crate::rig::*;

/// An advisor, and the agent of one node.
struct Node {
    agent: Process,
    advisor: Advisor,
    nvml: FakeNvml,
}

impl Node {
    /// Each of `pids` holds a GPU.
    fn start(pids: &[u32], variables: &[(&str, PathBuf)]) -> Self {
        let gpus = (0..).zip(pids).map(|(number, pid)| training_gpu(number, *pid));
        let (advisor, nvml) = (Advisor::start(""), FakeNvml::new(&Script::new(gpus)));
        let agent = Process::start(command(&advisor, &nvml).envs(variables.iter().cloned()));
        Self { agent, advisor, nvml }
    }

    fn state(&self) -> Value {
        self.advisor.ask(&["nodes"])["nodes"][0].clone()
    }

    fn says(&self, words: &str) -> bool {
        self.state()["problems"].to_string().contains(words)
    }

    #[track_caller]
    fn until_it_says(&self, words: &str) {
        wait_for(words, || self.says(words).then_some(()));
    }

    /// The job of this name, once it has a step time.
    #[track_caller]
    fn until_timed(&self, name: &str) -> Value {
        wait_for(&format!("the steps of {name}"), || {
            let jobs = self.advisor.ask(&["jobs"]);
            let timed = |job: &&Value| job["step_seconds_median"]["value"].is_number();
            items(&jobs["jobs"]).iter().filter(timed).find(|job| job["name"] == name).cloned()
        })
    }

    /// The entries of a folder of the agent's in `/proc`.
    fn entries(&self, folder: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(format!("/proc/{}/{folder}", self.agent.pid())).unwrap();
        entries.map(|entry| entry.unwrap().path()).collect()
    }

    fn threads(&self, name: &str) -> usize {
        let names = self.entries("task").into_iter().flat_map(|it| fs::read(it.join("comm")));
        names.filter(|found| found.trim_ascii() == name.as_bytes()).count()
    }
}

fn command(advisor: &Advisor, nvml: &FakeNvml) -> Command {
    let mut command = binary("perstep-agent");
    command.args(["--advisor", &format!("http://{}", advisor.address), "--state-dir"]);
    command.arg(advisor.path("state")).envs(nvml.env());
    command
}
