//! Machines with wrong clocks, shared names and copied disks, and the bill that they make.

mod clocks;
mod identity;

use std::fs;
use std::path::Path;

use fake_nvml::{FakeNvml, Gpu, Script};
use serde_json::Value;
use tempfile::TempDir;

use crate::clock::Clock;
use crate::rig::*;

const HOUR: i64 = 3_600_000;
const YEAR: i64 = 365 * 24 * HOUR;
const OWNED: &str = "[[price]]\nusd_per_device_hour = 3.6\nterms = 'owned'\n";

/// One GPU, with a clock, firmware, a boot id and a state directory of its own.
struct Machine {
    clock: Clock,
    nvml: FakeNvml,
    root: TempDir,
}

impl Machine {
    fn new(number: u32, clock_error_ms: i64) -> Self {
        let nvml = FakeNvml::new(&Script::new([Gpu::h100(number)]));
        let root = tempfile::tempdir().unwrap();
        let machine = Self { clock: Clock::off_by(clock_error_ms), nvml, root };
        machine.put("sys/class/dmi/id/product_uuid", &format!("machine {number}"));
        machine.reboot();
        machine
    }

    fn put(&self, path: &str, text: &str) {
        let path = self.root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn reboot(&self) {
        self.put("proc/sys/kernel/random/boot_id", &fastrand::u64(..).to_string());
    }

    fn state(&self) -> std::path::PathBuf {
        self.root.path().join("state")
    }

    fn agent(&self, address: &str, name: &str, flags: &[&str]) -> Process {
        let mut command = binary("perstep-agent");
        command.args(["--advisor", address, "--node", name]).args(flags);
        command.arg("--state-dir").arg(self.state()).env("FAKE_MACHINE_ROOT", self.root.path());
        Process::start(command.envs(self.nvml.env()).envs(self.clock.env()))
    }

    fn id(&self) -> String {
        let path = self.state().join("node-id");
        wait_for("an id", || Some(fs::read_to_string(&path).ok()?.lines().next()?.to_owned()))
    }

    fn wait_until_spooled(&self) {
        let is_segment = |path: &Path| path.extension().is_some_and(|it| it == "seg");
        wait_for("a spooled batch", || {
            let mut files = fs::read_dir(self.state().join("spool")).ok()?.flatten();
            files.find(|it| is_segment(&it.path()) && it.metadata().is_ok_and(|it| it.len() > 99))
        });
    }
}

fn millis(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond()
}

/// Every node there is, wherever in time its clock has put it.
fn nodes(advisor: &Advisor) -> Vec<Value> {
    items(&advisor.ask(&["nodes", "--since", "2015-01-01"])["nodes"]).to_vec()
}

/// The node, once it has reported on the time up to now.
#[track_caller]
fn heard(advisor: &Advisor, id: &str) -> Value {
    let since_ms = now_ms();
    let is_it = |node: &Value| node["info"]["id"] == id && millis(&node["last_seen"]) >= since_ms;
    wait_for(id, || nodes(advisor).into_iter().find(is_it))
}

/// The node was dated between `began_ms` and now, and its one device is paid for just its life.
#[track_caller]
fn assert_paid_once(node: &Value, began_ms: i64) {
    let (first_ms, last_ms) = (millis(&node["first_seen"]), millis(&node["last_seen"]));
    assert!(first_ms > began_ms - 2000 && last_ms < now_ms() + 2000, "{node}");
    let paid = node["usage"]["device_seconds"].as_f64().unwrap();
    assert!((paid - (last_ms - first_ms) as f64 / 1000.0).abs() < 0.01, "{node}");
}

fn table(advisor: &Advisor, words: &[&str]) -> String {
    let output = binary("perstep").args(words).args(["--advisor", &advisor.address]).output();
    let text = String::from_utf8(output.unwrap().stdout).unwrap();
    println!("{text}");
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
