use perstep_config::prices::Terms;
use perstep_proto::v1::{Batch, Loss};

use super::prices::{node, priced, silence};
use crate::analysis::namesakes::kin;
use crate::period::{HOUR, Period};
use crate::records::{Facts, NodeRecord, Sighting};
use crate::scenario::*;

#[test]
fn a_namesake_that_was_live_at_the_same_time_replaces_nothing() {
    let nodes = vec![node("1", &[(0, 2)]), node("2", &[(1, 10)])];
    assert_eq!(silence(&priced(Terms::Committed), nodes), (16.0, 0.0, 2));
}

#[test]
fn a_machine_that_goes_back_and_forth_between_two_ids_is_paid_once() {
    let nodes = vec![node("1", &[(0, 1), (4, 5)]), node("2", &[(2, 3), (6, 7)])];
    assert_eq!(silence(&priced(Terms::Owned), nodes), (12.0, 0.0, 2));
}

#[test]
fn a_jump_of_the_dates_within_a_boot_is_paid_only_for_the_time_that_passed() {
    let mut record = NodeRecord::default();
    for (dated, uptime) in [(1, 1), (10, 3)] {
        let (to_ms, uptime_ms) = (START + dated * HOUR, uptime * HOUR);
        record.observe(&Facts::from(Batch {
            from_ms: to_ms - HOUR,
            to_ms,
            uptime_ms,
            ..one_batch()
        }));
    }
    let devices = record.devices.len() as f64;
    for terms in [Terms::OnDemand, Terms::Owned] {
        assert_eq!(silence(&priced(terms), vec![record.clone()]), (devices, 0.0, 1));
    }
}

#[test]
fn drops_are_paid_before_the_first_batch_and_around_a_shutdown_but_not_through_it() {
    let loss = |from: i64, to: i64, hours: u64| Loss {
        from_ms: Some(START + from * HOUR),
        to_ms: Some(START + to * HOUR),
        batches: hours * 720,
        ..Loss::default()
    };
    let mut record = node("1", &[(1, 2), (9, 10)]);
    record.note_drops(&[loss(0, 1, 1), loss(2, 9, 2), loss(0, 1, 1)]);
    assert_eq!(silence(&priced(Terms::OnDemand), vec![record]), (6.0, 10.0, 1));
}

#[test]
fn a_drop_that_a_slow_clock_dated_is_paid_without_the_time_between() {
    let (from_ms, to_ms) = (Some(START), Some(START + HOUR));
    let mut record = node("1", &[(8, 10)]);
    record.note_drops(&[Loss { from_ms, to_ms, batches: 720, ..Loss::default() }]);
    assert_eq!(silence(&priced(Terms::Owned), vec![record]), (2.0, 0.0, 1));
}

/// A node with a name of its own whose last batch had the GPU, and sightings as (boot, from, to).
fn with_the_gpu(id: &str, sightings: &[(&str, i64, i64)]) -> NodeRecord {
    let mut record = node(id, &[]);
    record.info.as_mut().unwrap().name = id.into();
    record.devices[0].id = "GPU-1".into();
    record.sightings.extend(sightings.iter().map(|(boot, from, to)| Sighting {
        boot_id: (*boot).into(),
        from_ms: START + from * HOUR,
        to_ms: START + to * HOUR,
        ..Sighting::default()
    }));
    record
}

fn warnings(nodes: &[NodeRecord]) -> Vec<String> {
    let all = kin(nodes, Period::new(START, START + 10 * HOUR));
    all.into_iter().flat_map(|kin| kin.warnings).collect()
}

#[test]
fn a_gpu_that_moves_to_a_sibling_takes_no_paid_time_and_raises_no_alarm() {
    let x = with_the_gpu("x", &[("x", 0, 2), ("x", 4, 5)]);
    let nodes = vec![x, with_the_gpu("y", &[("y1", 1, 6), ("y2", 6, 10)])];
    assert!(warnings(&nodes).is_empty());
    assert_eq!(silence(&priced(Terms::OnDemand), nodes.clone()), (4.0, 10.0, 2));
    assert_eq!(silence(&priced(Terms::Owned), nodes), (14.0, 0.0, 2));
}

#[test]
fn silence_within_a_boot_gives_way_only_to_a_node_of_that_boot() {
    let paid = |boot| {
        let x = with_the_gpu("x", &[("x", 0, 2), ("x", 5, 10)]);
        silence(&priced(Terms::OnDemand), vec![x, with_the_gpu("y", &[(boot, 3, 4)])]).0
    };
    assert_eq!([paid("y"), paid("x")], [6.0, 4.0]);
}

#[test]
fn two_agents_on_one_machine_are_warned_of_and_the_one_that_stays_replaces_the_other() {
    let x = with_the_gpu("x", &[("one", 0, 2)]);
    let nodes = vec![x, with_the_gpu("y", &[("one", 1, 3), ("two", 3, 10)])];
    assert_eq!(warnings(&nodes).iter().filter(|it| it.contains("same GPUs")).count(), 2);
    assert_eq!(silence(&priced(Terms::Owned), nodes), (0.0, 0.0, 2));
}

#[test]
fn many_namesakes_have_one_warning_each_and_one_of_them_can_still_be_installed_afresh() {
    let mut nodes: Vec<_> = (0..300).map(|id| node(&id.to_string(), &[(0, 10)])).collect();
    nodes.extend([node("old", &[(0, 2)]), node("new", &[(3, 10)])]);
    let said = warnings(&nodes);
    assert!(said.len() == 302 && said[0].contains("one of 302 namesakes"), "{}", said[0]);
    assert_eq!(silence(&priced(Terms::Owned), nodes), (2.0, 0.0, 302));
}
