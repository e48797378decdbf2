use std::process::Command;

use fake_tpu::FakeTpu;
use rustix::process::Signal;

use super::*;

fn copy_state(from: &Machine, to: &Machine) {
    assert!(
        Command::new("cp").arg("-a").args([from.state(), to.state()]).status().unwrap().success()
    );
}

fn no_data(node: &Value) -> f64 {
    let row = items(&node["usage"]["ledger"]).iter().find(|row| row["cause"] == "CAUSE_NO_DATA");
    row.map_or(0.0, |row| row["device_seconds"].as_f64().unwrap())
}

fn warned(advisor: &Advisor, words: &str, count: usize) {
    let has = |node: &&Value| node["warnings"].to_string().contains(words);
    wait_for(words, || (nodes(advisor).iter().filter(has).count() == count).then_some(()));
}

#[test]
fn a_cloned_tpu_node_is_a_second_node_of_the_same_name_and_its_spool_counts_once() {
    let (mut advisor, began_ms) = (Advisor::start(""), now_ms());
    advisor.process.end_with(Signal::KILL);
    let tpu = FakeTpu::start(fake_tpu::Script::v6e(0.5));
    let [original, clone] = [0, 1].map(|number| Machine {
        nvml: FakeNvml::absent(&Script::default()),
        ..Machine::new(number, if number == 0 { -3 * HOUR } else { 0 })
    });
    let address = advisor.address.clone();
    let start = |it: &Machine| it.agent(&address, "tpu", &["--tpu-endpoint", &tpu.address()]);
    let mut agent = start(&original);
    original.wait_until_spooled();
    agent.end_with(Signal::TERM);
    copy_state(&original, &clone);
    let cloned_ms = now_ms();
    advisor.restart();
    let mut agents = [&original, &clone].map(start);
    agents[1].line_after("was copied from another machine");
    warned(&advisor, "under the same name", 2);
    // On a busy machine the chips are found late, and are paid for only from then.
    let has_chips = |node: &Value| items(&node["devices"]).len() == 4;
    wait_for("the chips", || nodes(&advisor).iter().all(has_chips).then_some(()));
    agents.iter_mut().for_each(|agent| assert!(agent.end_with(Signal::TERM).success()));

    let shown = table(&advisor, &["nodes"]) + &table(&advisor, &["fleet", "--by", "node"]);
    for (machine, from_ms) in [(&original, began_ms - 2000), (&clone, cloned_ms)] {
        let node =
            nodes(&advisor).into_iter().find(|it| it["info"]["id"] == *machine.id()).unwrap();
        let (first_ms, last_ms) = (millis(&node["first_seen"]), millis(&node["last_seen"]));
        let paid_ms = node["usage"]["device_seconds"].as_f64().unwrap() * 1000.0 / 4.0;
        assert!(
            first_ms >= from_ms - 5 && (1.0..(last_ms - first_ms + 9) as f64).contains(&paid_ms),
            "{node}"
        );
        let name = format!("tpu@{}", &machine.id()[..8]);
        assert!(shown.contains(&format!("{name} 4 ")), "{shown}");
        let series = advisor.ask(&["series", "duty", "--node", &name]);
        assert_eq!(
            (items(&series["series"]).len(), &series["series"][0]["node"]),
            (4, &name.into())
        );
    }
}

#[test]
fn a_clone_that_nothing_tells_apart_is_noticed_by_the_advisor() {
    let advisor = Advisor::start("");
    let [original, clone] = [0, 1].map(|number| Machine::new(number, 0));
    clone.put("sys/class/dmi/id/product_uuid", "machine 0");
    let _first = original.agent(&advisor.address, "a", &[]);
    original.id();
    clone.put("state/node-id", &fs::read_to_string(original.state().join("node-id")).unwrap());
    let _second = clone.agent(&advisor.address, "b", &[]);
    warned(&advisor, "two boots at once", 1);
}

#[test]
fn a_reboot_with_a_new_name_and_gpu_keeps_the_id_and_a_reimaged_node_is_paid_once() {
    let advisor = Advisor::start(OWNED);
    let machine = Machine::new(0, 0);
    let run = |name| {
        let mut agent = machine.agent(&advisor.address, name, &[]);
        heard(&advisor, &machine.id());
        agent.end_with(Signal::TERM);
        machine.reboot();
        machine.id()
    };
    let first = run("a");
    machine.nvml.update(|script| script.gpus[0] = Gpu::h100(7));
    assert_eq!(run("b"), first);
    fs::remove_dir_all(machine.state()).unwrap();
    assert_ne!(run("c"), first);

    let all = nodes(&advisor);
    let paid: f64 = all.iter().map(|node| node["usage"]["device_seconds"].as_f64().unwrap()).sum();
    let life_ms = millis(&all[1]["last_seen"]) - millis(&all[0]["first_seen"]);
    assert!(all.len() == 2 && (paid - life_ms as f64 / 1000.0).abs() < 0.01, "{all:?}");
}

#[test]
fn batches_dropped_before_a_reboot_are_no_data_until_they_arrive_after_all() {
    use perstep_proto::v1::{Batch, Loss, LossReason::*};
    let advisor = Advisor::start("");
    let reasons = [SpoolFull, SpoolDamaged, SpoolUnwritable, Refused];
    // Each has three devices and 50 minutes, and an hour lies between their starts.
    let in_boot =
        |boot: &str, hours| Batch { boot_id: boot.into(), ..crate::hostile::batch(hours * HOUR) };
    let (first, mut next) = (in_boot("first", 1), in_boot("next", 0));
    assert_eq!(crate::hostile::send(&advisor, first.clone()), None);
    let base = no_data(&nodes(&advisor)[0]);
    for (reason, number) in reasons.into_iter().zip(0..) {
        let from_ms = first.to_ms + number * 60_000;
        let (id, to_ms) = (number.to_string(), Some(from_ms + 60_000));
        let (reason, from_ms) = (reason.into(), Some(from_ms));
        next.losses.push(Loss { id, reason, from_ms, to_ms, batches: 12, samples: 70 });
    }
    assert_eq!(crate::hostile::send(&advisor, next), None);
    assert!((no_data(&nodes(&advisor)[0]) - base - 3.0 * 240.0).abs() < 0.01);
    assert_eq!(table(&advisor, &["nodes"]).matches("dropped 70 samples").count(), 4);

    let (from_ms, to_ms) = (first.to_ms, first.to_ms + 60_000);
    let mut late = Batch { from_ms, to_ms, ..first };
    late.frames.iter_mut().for_each(|it| it.end_ms.iter_mut().for_each(|end| *end += 60_000));
    assert_eq!(crate::hostile::send(&advisor, late), None);
    assert!((no_data(&nodes(&advisor)[0]) - base - 3.0 * 180.0).abs() < 0.01);
}
