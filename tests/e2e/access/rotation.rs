//! Credentials change under running programs, and no reading is lost.

use std::thread::sleep;
use std::time::Duration;

use fake_nvml::{Gpu, Script};
use jiff::Timestamp;

use super::*;

/// Longer than a batch, so that a whole one waits in the spool.
const LOCKED_OUT: Duration = Duration::from_secs(6);

/// Runs an agent as `name` until `lock_out` makes it say `complaint`, and on after `let_in`.
fn ride_out(fleet: &Secured, name: &str, lock_out: impl Fn(), complaint: &str, let_in: impl Fn()) {
    let nvml = FakeNvml::new(&Script::new([Gpu { duty: 10, ..Gpu::h100(0) }]));
    let set_duty = |duty| nvml.update(|script| script.gpus[0].duty = duty);
    let agent = Process::start(&mut fleet.agent(name, &nvml));
    fleet.wait_for_node(name);

    lock_out();
    assert!(agent.line_after(complaint).contains("credentials"), "it says what to do");
    set_duty(20);
    sleep(LOCKED_OUT);
    set_duty(30);
    let_in();
    agent.line_after("answers now");

    wait_for("every sample, once", || {
        // The test's own client may need the advisor's new certificate too.
        run(&mut fleet.client("read", &["nodes"])).0.then_some(())?;
        let points = fleet.duties(name);
        let has = |duty: f64| points.iter().any(|point| point["value"] == duty);
        let ms = |point: &Value| {
            point["time"].as_str().unwrap().parse::<Timestamp>().unwrap().as_millisecond()
        };
        // Each sample begins where the one before it ended.
        let joined =
            |pair: &[Value]| pair[1]["seconds"] == (ms(&pair[1]) - ms(&pair[0])) as f64 / 1000.0;
        (has(0.1) && has(0.2) && has(0.3) && points.windows(2).all(joined)).then_some(())
    });
    assert_eq!(agent.output().matches(complaint).count(), 1, "{}", agent.output());
}

#[test]
fn an_agent_whose_token_is_revoked_says_so_once_and_sends_everything_with_the_next() {
    let fleet = Secured::start();
    let own = &fleet.credentials;
    let replace = || {
        own.edit("issue", &["agent-2", "--role", "agent"]);
        own.assemble("agent", &[own.path("agent-2/token")]);
    };
    ride_out(&fleet, "agent", || own.edit("revoke", &["agent"]), "the token is unknown", replace);
}

#[test]
fn both_sides_change_to_certificates_of_a_new_authority_without_a_restart() {
    let (credentials, next) = (Credentials::create(), Credentials::create());
    for set in [&credentials, &next] {
        set.edit("issue", &["node", "--role", "agent", "--certificate"]);
    }
    let fleet = Secured::start_with(credentials, &[]);
    let take = |folder: &str, files: &[&str]| {
        let files = Vec::from_iter(files.iter().map(|file| next.path(folder).join(file)));
        fleet.credentials.assemble(folder, &files);
    };
    let advisor_first = || take("advisor", &["tls.crt", "tls.key", "clients.crt"]);
    let then_clients = || {
        take("node", &["tls.crt", "tls.key", "ca.crt"]);
        take("read", &["ca.crt"]);
    };
    ride_out(&fleet, "node", advisor_first, "unknown authority", then_clients);
}
