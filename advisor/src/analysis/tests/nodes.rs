use perstep_config::prices::Terms;
use perstep_proto::v1::{Batch, Loss};

use super::prices::{node, priced, silence};
use crate::period::HOUR;
use crate::records::{Facts, NodeRecord};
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
