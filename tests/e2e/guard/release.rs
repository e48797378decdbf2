use fake_nvml::Fault;
use rustix::process::Signal;

use super::*;

impl Node {
    /// Whether the command succeeded, and all that it said.
    fn tell(&self, words: &[&str]) -> (bool, String) {
        let output = command(&self.advisor, &self.nvml).args(words).output().unwrap();
        (
            output.status.success(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    }

    #[track_caller]
    fn order(&self, verb: &str) {
        let (succeeded, said) = self.tell(&[verb, "--timeout", "60"]);
        assert!(succeeded, "{said}");
    }

    fn maps(&self, name: &str) -> bool {
        fs::read_to_string(format!("/proc/{}/maps", self.agent.pid())).unwrap().contains(name)
    }

    fn seconds_without_data(&self) -> f64 {
        let fleet = self.advisor.ask(&["fleet"]);
        let mut rows = items(&fleet["fleet"]["total"]["ledger"]).iter();
        let row = rows.find(|row| row["cause"] == "CAUSE_NO_DATA");
        row.and_then(|row| row["device_seconds"].as_f64()).unwrap_or(0.0)
    }

    fn until_measuring(&self, driver: &str) {
        wait_for("readings", || {
            let state = self.state().to_string();
            (state.contains(driver) && state.contains("H100") && !state.contains("released"))
                .then_some(())
        });
    }
}

#[test]
fn a_release_unloads_the_library_outlasts_a_restart_and_ends_with_the_new_library() {
    let mut node = Node::start(&[std::process::id()], &[]);
    node.until_measuring("");
    assert!(node.maps("libfake_nvml.so"));
    node.order("release");
    assert!(!node.maps("libfake_nvml.so"));
    node.until_it_says("released on request");

    assert!(node.agent.end_with(Signal::TERM).success());
    let (succeeded, said) = node.tell(&["release"]);
    assert!(!succeeded && said.contains("no agent is running"), "{said}");
    let before = node.seconds_without_data();
    node.agent = Process::start(&mut command(&node.advisor, &node.nvml));
    node.agent.line_after("NVML is released");
    wait_for("time without data", || (node.seconds_without_data() >= before + 4.0).then_some(()));
    assert!(node.says("perstep-agent resume") && !node.maps("libfake_nvml.so"));
    assert_eq!(items(&node.state()["devices"]).len(), 1);

    // A copy, which has a name of its own in the memory map.
    node.nvml.install_only(|_| true);
    node.nvml.update(|script| script.driver_version = "999.1".into());
    node.order("resume");
    node.until_measuring("999.1");
    assert!(node.maps("libnvidia-ml.so.1") && !node.maps("libfake_nvml.so"));
}

#[test]
fn a_library_that_will_not_unload_is_shed_by_starting_afresh() {
    let mut node = Node::start(&[std::process::id()], &[]);
    node.agent.end_with(Signal::KILL);
    node.nvml.update(|script| script.stays_loaded = true);
    node.agent = Process::start(&mut command(&node.advisor, &node.nvml));
    node.agent.line_after("measuring 1");
    node.order("release");
    node.agent.line_after("starting afresh");
    assert!(!node.maps("libfake_nvml.so"));
    node.until_it_says("released on request");
    assert!(node.agent.end_with(Signal::TERM).success());
}

#[test]
fn a_call_that_hangs_fails_the_release_until_it_returns_and_never_holds_up_sigterm() {
    let mut node = Node::start(&[std::process::id()], &[]);
    node.agent.line_after("measuring 1");
    node.nvml.update(|script| script.fail("nvmlShutdown", Fault::Hang));
    wait_for("the refusal", || {
        let (succeeded, said) = node.tell(&["release", "--timeout", "1"]);
        assert!(!succeeded);
        said.contains("a call to the driver has not returned").then_some(())
    });
    wait_for("the call", || (node.nvml.hung_calls() == ["nvmlShutdown"]).then_some(()));
    node.nvml.update(|script| script.faults.clear());
    node.order("release");

    node.nvml.update(|script| script.gpus[0].faults = [("*".into(), Fault::Hang)].into());
    node.order("resume");
    wait_for("a call to hang", || (node.nvml.hung_calls().len() > 1).then_some(()));
    assert!(node.agent.end_with(Signal::TERM).success());
}

#[test]
fn a_reboot_ends_a_release() {
    let mut node = Node::start(&[std::process::id()], &[]);
    node.agent.line_after("measuring 1");
    node.agent.end_with(Signal::KILL);
    fs::write(node.advisor.path("state/release"), "another boot").unwrap();
    node.agent = Process::start(&mut command(&node.advisor, &node.nvml));
    node.agent.line_after("the reboot has ended the release");
    node.agent.line_after("measuring 1");
}
