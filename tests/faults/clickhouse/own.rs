//! Faults of advisors and of ClickHouse itself, on servers that each test starts. An advisor that
//! is dropped gets SIGKILL.

use std::fs;

use perstep_proto::v1::Batch;

use super::load::Load;
use super::servers::Servers;
use super::{fleet, is_long, now_ms, reads};
use crate::host::{PATIENCE, within};
use crate::period::HOUR;
use crate::rig::{Advisor, binary, items};
use crate::sender::{self, RUNTIME};

/// Puts two advisors under load. An agent sends to the first.
fn loaded_advisors(servers: &Servers, more: &str) -> (Load, [Advisor; 2]) {
    let mut advisors = servers.database.two_advisors(more);
    let mut load = Load::start(advisors.each_ref().map(|advisor| advisor.address.clone()));
    load.await_progress("at first");
    if load.first_choice().ends_with(&advisors[1].address) {
        advisors.reverse();
    }
    assert!(load.first_choice().ends_with(&advisors[0].address));
    (load, advisors)
}

/// Batches of so many more nodes that some fall to each shard.
fn of_many_nodes() -> Vec<Batch> {
    let batch = |number| {
        // Too old for the audit to see.
        let mut batch = sender::batch(0, now_ms() - 30 * HOUR, &mut fastrand::Rng::new());
        let node = batch.roster.as_mut().unwrap().node.as_mut().unwrap();
        (node.id, node.name) = (format!("other-{number}"), format!("other-{number}"));
        batch
    };
    (0..20).map(batch).collect()
}

/// The servers that are killed in turn.
fn victims(servers: &Servers) -> Vec<usize> {
    let count = servers.database.urls().len();
    (0..count)
        .cycle()
        .skip(fastrand::usize(..count))
        .take(if is_long() { 2 * count } else { 1 })
        .collect()
}

#[test]
#[ignore = "needs ClickHouse"]
fn with_two_replicas_agents_spool_while_one_is_dead_and_nothing_is_lost_or_doubled() {
    let mut servers = Servers::start("2x2");
    let (load, [doomed, survivor]) = loaded_advisors(&servers, "");
    let mut doomed = Some(doomed);
    for victim in victims(&servers) {
        let summarised = load.so_far();
        reads::await_summaries(&survivor.address, &summarised);
        drop(doomed.take());
        servers.order(&format!("kill {victim}"));
        let when = format!("while server {victim} is dead");
        let mut answered = Vec::new();
        let note = |it: &Batch| answered.extend(it.roster.clone().and_then(|it| it.node));
        let outcome = RUNTIME.block_on(sender::push(&survivor.address, &of_many_nodes(), note));
        let of_its_shard = servers
            .database
            .rows(victim ^ 1, "SELECT DISTINCT node_id FROM samples_local")
            .concat();
        assert!(
            outcome.is_err() && answered.iter().all(|node| !of_its_shard.contains(&node.id)),
            "batches are acknowledged without a quorum {when}"
        );
        reads::assert_served(&survivor.address, &summarised, &when);
        reads::assert_in_table(&servers.database, victim ^ 1, &load.so_far(), &when);
        servers.order(&format!("start {victim}"));
        load.await_progress(&format!("after server {victim} is back"));
    }
    for server in 0..4 {
        let rows = servers.database.sum(server, "SELECT count() FROM samples_local");
        assert!(rows > 0.0, "server {server} holds no samples");
    }
    load.settle(&survivor.address);
}

#[test]
#[ignore = "needs ClickHouse"]
fn with_a_majority_of_three_replicas_storing_goes_on_and_nothing_is_lost_when_all_die() {
    let mut servers = Servers::start("1x3");
    let (load, [doomed, survivor]) = loaded_advisors(&servers, "majority_quorum = true");
    drop(doomed);
    for victim in victims(&servers) {
        servers.order(&format!("kill {victim}"));
        let when = format!("while server {victim} is dead");
        load.await_progress(&when);
        let stored = load.so_far();
        reads::await_summaries(&survivor.address, &stored);
        reads::assert_served(&survivor.address, &stored, &when);
        // It comes back without what was stored meanwhile.
        servers.order(&format!("start {victim}"));
        reads::assert_served(&survivor.address, &stored, &format!("as server {victim} returns"));
    }

    servers.order("kill 0 1 2");
    assert!(within(PATIENCE, || load.spooled().iter().all(|waiting| *waiting > 0)));
    let mut command = binary("perstep");
    let refusal = command.args(["fleet", "--advisor", &survivor.address]).output().unwrap();
    let said = String::from_utf8_lossy(&refusal.stderr);
    assert!(!refusal.status.success() && said.contains("ClickHouse"), "{said}");
    servers.order("start 0 1 2");
    load.await_progress("after all servers are back");
    load.settle(&survivor.address);
}

#[test]
#[ignore = "needs ClickHouse"]
fn tls_and_the_password_come_from_files_and_a_refusal_to_start_names_the_one_at_fault() {
    let servers = Servers::start("single");
    let (database, folder) = (&servers.database, tempfile::tempdir().unwrap());
    let (right, password) = (database.variable("_CREDENTIALS"), folder.path().join("password"));
    let untrusting = (database.config("one", ""))
        .replace(database.variable(""), database.variable("_TLS"))
        .replace(right, password.to_str().unwrap());
    let trusting = format!("{untrusting}ca_file = '{}'", database.variable("_CA"));
    let refusal = |config: &str| {
        fs::write(folder.path().join("advisor.toml"), config).unwrap();
        let output = Advisor::command(folder.path(), "127.0.0.1:0").output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stderr).unwrap()
    };

    let said = refusal(&trusting);
    assert!(said.contains(&format!("cannot read {}", password.display())), "{said}");
    fs::write(&password, "perstep:mistyped\n").unwrap();
    let said = refusal(&trusting);
    assert!(said.contains("Wrong password") && !said.contains("mistyped"), "{said}");
    fs::copy(right, &password).unwrap();
    let said = refusal(&untrusting);
    assert!(said.contains("certificate") && said.contains("ca_file"), "{said}");

    let advisor = Advisor::start(&trusting);
    let batch = [sender::batch(0, now_ms() - HOUR, &mut fastrand::Rng::with_seed(1))];
    fs::write(&password, "perstep:mistyped\n").unwrap();
    assert!(RUNTIME.block_on(sender::push(&advisor.address, &batch, |_| ())).is_err());
    fs::copy(right, &password).unwrap();
    fleet::send(&advisor, &batch);
    assert_eq!(items(&advisor.ask(&["nodes"])["nodes"]).len(), 1);
}
