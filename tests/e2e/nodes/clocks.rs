use rustix::process::Signal;

use super::*;

fn advisor_on(clock: &Clock) -> Advisor {
    let variables = clock.env();
    let variables: Vec<_> = variables.iter().map(|(k, v)| (*k, v.to_str().unwrap())).collect();
    Advisor::start_with("", &variables)
}

#[test]
fn nodes_that_are_hours_off_or_jump_are_dated_rightly_and_paid_once() {
    let (advisor, began_ms) = (Advisor::start(""), now_ms());
    let errors = [(3 * HOUR, 3 * HOUR), (-5 * HOUR, 0), (0, 9 * YEAR), (0, -HOUR)];
    let machines: Vec<_> = (0..).zip(errors).map(|(n, it)| Machine::new(n, it.0)).collect();
    let start = |machine: &Machine, n| machine.agent(&advisor.address, &format!("n{n}"), &[]);
    let mut agents: Vec<_> = machines.iter().zip(0..).map(|(it, n)| start(it, n)).collect();
    wait_for("all nodes", || (nodes(&advisor).len() == 4).then_some(()));
    machines.iter().zip(errors).for_each(|(machine, it)| machine.clock.jump_to(it.1));
    agents[3].end_with(Signal::KILL);
    agents[3] = start(&machines[3], 3);
    heard(&advisor, &machines[3].id());
    agents.iter_mut().for_each(|agent| assert!(agent.end_with(Signal::TERM).success()));

    for (node, (_, error_ms)) in nodes(&advisor).iter().zip(errors) {
        assert_paid_once(node, began_ms);
        let shown = node["info"]["clock_offset_seconds"].as_f64().unwrap_or(0.0);
        assert!((shown - error_ms as f64 / 1000.0).abs() < 5.0, "{node}");
    }
    assert!(table(&advisor, &["nodes"]).contains("n0 - its clock is 3.0 h ahead of the advisor's"));
}

#[test]
fn an_import_does_not_mind_an_advisor_whose_clock_is_behind() {
    let clock = Clock::off_by(-HOUR);
    let advisor = advisor_on(&clock);
    let file = advisor.path("gpu.txt");
    fs::write(&file, format!("# gpu sm mem\n{}", "0 90 30\n".repeat(60))).unwrap();
    let options = ["--interval", "10", "--accelerator", "l4", "--start", "2025-07-01T00:00:00Z"];
    let words = [&["import", file.to_str().unwrap()], &options[..]].concat();
    assert!(table(&advisor, &words).starts_with("Imported the job"));
}

#[test]
fn batches_made_with_an_unset_clock_during_an_outage_land_at_their_true_time() {
    let (mut advisor, began_ms) = (Advisor::start(""), now_ms());
    advisor.process.end_with(Signal::KILL);
    let machine = Machine::new(0, HOUR - began_ms);
    let mut agent = machine.agent(&advisor.address, "n", &[]);
    machine.wait_until_spooled();
    agent.end_with(Signal::KILL);
    let killed_ms = now_ms();
    advisor.restart();
    let _agent = machine.agent(&advisor.address, "n", &[]);
    let node = heard(&advisor, &machine.id());
    assert!(millis(&node["first_seen"]) < killed_ms - 1000 && items(&node["losses"]).is_empty());
    assert_paid_once(&node, began_ms);
}

#[test]
fn an_advisor_that_jumps_by_years_expires_nothing_and_moves_no_agents_dates() {
    let (clock, began_ms) = (Clock::off_by(0), now_ms());
    let mut advisor = advisor_on(&clock);
    let machines = [0, 1, 2].map(|number| Machine::new(number, 0));
    let mut first = machines[0].agent(&advisor.address, "first", &[]);
    let before = heard(&advisor, &machines[0].id());
    // Each jump has a machine of its own, whose node shows that a batch was taken under it.
    let jumps = [(9 * YEAR, "ahead of"), (-5 * YEAR, "behind")];
    for (machine, (error_ms, side)) in machines[1..].iter().zip(jumps) {
        advisor.process.end_with(Signal::TERM);
        clock.jump_to(error_ms);
        // Retention runs at the start.
        advisor.restart_with(clock.env());
        advisor.process.line_after(&format!("{side} the time last known"));
        let mut agent = machine.agent(&advisor.address, &format!("later{error_ms}"), &[]);
        machine.wait_until_spooled();
        agent.end_with(Signal::TERM);
    }
    assert!(first.end_with(Signal::TERM).success());
    clock.jump_to(0);
    let after = nodes(&advisor);
    assert_eq!((after.len(), &after[0]["first_seen"]), (3, &before["first_seen"]));
    for node in &after {
        assert_paid_once(node, began_ms);
        assert!(items(&node["losses"]).is_empty(), "{node}");
    }
}

#[test]
fn a_new_advisor_that_is_years_behind_leaves_batches_with_the_agent_and_refuses_none() {
    let (mut advisor, began_ms) = (Advisor::start(""), now_ms());
    let machine = Machine::new(0, 0);
    let agent = machine.agent(&advisor.address, "n", &[]);
    heard(&advisor, &machine.id());
    advisor.process.end_with(Signal::TERM);
    drop(agent);
    let clock = Clock::off_by(-5 * YEAR);
    let behind = advisor_on(&clock);
    let agent = machine.agent(&behind.address, "n", &[]);
    agent.line_after("behind the sender's");
    let held_ms = now_ms();
    drop(agent);
    let right = Advisor::start("");
    let _agent = machine.agent(&right.address, "n", &[]);
    let node = heard(&right, &machine.id());
    assert!(millis(&node["first_seen"]) < held_ms && items(&node["losses"]).is_empty(), "{node}");
    assert_paid_once(&node, began_ms);
}

#[test]
fn an_advisor_that_reboots_fast_overrules_no_node_and_dates_follow_a_pause_at_once() {
    let (mut advisor, began_ms) = (Advisor::start(""), now_ms());
    nodes(&advisor);
    advisor.process.end_with(Signal::TERM);
    let (host, machine) = (Machine::new(0, 3 * HOUR), Machine::new(1, 0));
    let root = ("FAKE_MACHINE_ROOT", host.root.path().into());
    advisor.restart_with(host.clock.env().into_iter().chain([root]));
    let mut agent = machine.agent(&advisor.address, "n", &[]);
    agent.line_after("which is in doubt");
    host.clock.jump_to(0);
    assert_paid_once(&heard(&advisor, &machine.id()), began_ms);

    host.clock.jump_to(8 * HOUR);
    machine.clock.jump_to(8 * HOUR);
    agent.line_after("were wrong, and move by");
    let moved_ms = now_ms();
    // Only a batch that ends after the move is dated by it.
    wait_for("a later moment", || (now_ms() > moved_ms + 10).then_some(()));
    assert!(agent.end_with(Signal::TERM).success());
    let node = &nodes(&advisor)[0];
    assert!(millis(&node["last_seen"]) > began_ms + 8 * HOUR, "{node}");
    let paid_ms = node["usage"]["device_seconds"].as_f64().unwrap() * 1000.0;
    assert!(paid_ms < (now_ms() - began_ms) as f64, "{node}");
}
