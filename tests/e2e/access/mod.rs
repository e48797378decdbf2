//! A fleet with TLS and credentials, as its agents, commands and other programs meet it.

mod mistakes;
mod others;
mod roles;
mod rotation;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use fake_nvml::FakeNvml;
use serde_json::Value;
use tempfile::TempDir;

use crate::rig::*;

/// What `perstep credentials create` made.
pub struct Credentials(TempDir);

impl Credentials {
    pub fn create() -> Self {
        let made = Self(tempfile::tempdir().unwrap());
        made.edit("create", &["--host", "advisor.invalid"]);
        made
    }

    fn edit(&self, verb: &str, words: &[&str]) {
        let mut command = binary("perstep");
        let (succeeded, said) =
            run(command.args(["credentials", verb]).arg(self.0.path()).args(words));
        assert!(succeeded, "{said}");
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn token(&self, name: &str) -> String {
        fs::read_to_string(self.path(name).join("token")).unwrap().trim().into()
    }

    /// Makes or amends the folder `name` with copies of `files`.
    fn assemble(&self, name: &str, files: &[PathBuf]) {
        fs::create_dir_all(self.path(name)).unwrap();
        for file in files {
            fs::copy(file, self.path("draft")).unwrap();
            fs::rename(self.path("draft"), self.path(name).join(file.file_name().unwrap()))
                .unwrap();
        }
    }
}

struct Secured {
    advisor: Advisor,
    credentials: Credentials,
}

impl Secured {
    fn start() -> Self {
        Self::start_with(Credentials::create(), &[])
    }

    fn start_with(credentials: Credentials, variables: &[(&str, &str)]) -> Self {
        let config = format!("credentials = {:?}", credentials.path("advisor"));
        Self { advisor: Advisor::start_with(&config, variables), credentials }
    }

    /// A client command with the credentials called `name`.
    fn client(&self, name: &str, words: &[&str]) -> Command {
        client(&self.advisor.address, &self.credentials.path(name), words)
    }

    fn agent(&self, name: &str, nvml: &FakeNvml) -> Command {
        let mut command = binary("perstep-agent");
        command.args(["--advisor", &self.advisor.address, "--node", name]).envs(nvml.env());
        command.arg("--credentials").arg(self.credentials.path(name));
        command.arg("--state-dir").arg(self.advisor.path(name));
        command
    }

    /// Of the first device of `node`.
    fn duties(&self, node: &str) -> Vec<Value> {
        let series = json(&mut self.client("read", &["series", "duty", "--json", "--node", node]));
        items(&series["series"][0]["points"]).to_vec()
    }

    fn wait_for_node(&self, node: &str) {
        wait_for(node, || {
            let nodes = json(&mut self.client("read", &["nodes", "--json"]));
            items(&nodes["nodes"]).iter().any(|it| it["info"]["name"] == node).then_some(())
        });
    }
}

fn client(address: &str, credentials: &Path, words: &[&str]) -> Command {
    let mut command = binary("perstep");
    command.args(words).args(["--advisor", address]).env("PERSTEP_CREDENTIALS", credentials);
    command
}

/// Whether it succeeded, and all that it wrote.
fn run(command: &mut Command) -> (bool, String) {
    let output = command.output().unwrap();
    (
        output.status.success(),
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
    )
}

#[track_caller]
fn assert_refused(command: &mut Command, words: &str) -> String {
    let (succeeded, said) = run(command);
    assert!(!succeeded && said.contains(words), "{command:?} did not say {words:?}: {said}");
    said
}
