use perstep_proto::v1::{Event, Frame, Holder, Holding, Roster, Step};

use super::telling::Window;
use super::*;

/// When the machine truly booted.
const TRUE: i64 = 1_800_000_000_000;
const HOUR: i64 = 3_600_000;

fn open(state: &Path, boot: &str, system_ms: i64, uptime_ms: i64) -> Dates {
    let mut dates = Dates::at(state, boot.into(), system_ms, uptime_ms, false);
    dates.weigh(system_ms, uptime_ms);
    dates
}

fn tell(dates: &mut Dates, advisor_ms: Option<i64>, system_ms: i64, uptime_ms: i64) {
    let window = advisor_ms.map(|ms| Window { earliest_ms: ms - 10, latest_ms: ms + 10 });
    dates.told = Some(window.map_or(Telling::Nothing, Telling::Boot));
    dates.weigh(system_ms, uptime_ms);
}

/// How far ahead a batch is dated that the sampler dated a day ahead.
fn error(dates: &Dates, boot: &str, uptime_ms: i64) -> i64 {
    let to_ms = TRUE + uptime_ms + 24 * HOUR;
    let mut batch = Batch { boot_id: boot.into(), uptime_ms, to_ms, ..Batch::default() };
    dates.date(&mut batch);
    batch.to_ms - uptime_ms - TRUE
}

#[test]
fn batches_made_before_the_first_contact_get_the_advisors_time_and_keep_it() {
    let state = tempfile::tempdir().unwrap();
    assert!(!open(state.path(), "a", 0, 100).is_settled());
    let mut dates = open(state.path(), "a", 0, 200);
    tell(&mut dates, Some(TRUE), 0, 300);
    assert_eq!((error(&dates, "a", 150), dates.skew_seconds()), (0, Some(-TRUE / 1000)));
    for boot in ["a", "b"] {
        assert_eq!(error(&open(state.path(), boot, TRUE + HOUR, 400), "a", 150), 0);
    }
}

#[test]
fn a_batch_from_before_the_record_began_may_have_been_sent_and_is_left_alone() {
    let state = tempfile::tempdir().unwrap();
    let dates = open(state.path(), "a", TRUE, 100);
    assert_eq!([error(&dates, "a", 99), error(&dates, "other", 200)], [24 * HOUR; 2]);
}

#[test]
fn a_boot_that_never_reached_the_advisor_is_dated_by_the_last_of_its_own_clock() {
    let state = tempfile::tempdir().unwrap();
    open(state.path(), "a", 0, 100).weigh(TRUE, 200);
    assert_eq!(error(&open(state.path(), "b", 0, 100), "a", 150), 0);
}

#[test]
fn neither_clock_moves_the_dates_alone_and_together_they_move_only_later_batches() {
    let state = tempfile::tempdir().unwrap();
    let mut dates = open(state.path(), "a", TRUE, 0);
    tell(&mut dates, Some(TRUE + 3000), TRUE, 100);
    tell(&mut dates, Some(TRUE), TRUE - HOUR, 200);
    tell(&mut dates, Some(TRUE + HOUR), TRUE, 300);
    tell(&mut dates, None, TRUE + HOUR, 400);
    tell(&mut dates, Some(TRUE + HOUR), TRUE + HOUR, 500);
    for dates in [dates, open(state.path(), "a", 0, 600)] {
        assert_eq!([500, 501].map(|uptime_ms| error(&dates, "a", uptime_ms)), [0, HOUR]);
    }
}

#[test]
fn without_the_advisors_time_an_unset_clock_waits_and_a_set_one_serves_until_it_is_told() {
    let state = tempfile::tempdir().unwrap();
    let mut dates = open(state.path(), "a", 0, 0);
    tell(&mut dates, None, 0, 100);
    assert!(!dates.is_settled());
    dates.weigh(TRUE - HOUR, 200);
    assert!(dates.is_settled());
    tell(&mut dates, Some(TRUE), TRUE - HOUR, 300);
    assert_eq!([50, 350].map(|uptime_ms| error(&dates, "a", uptime_ms)), [-HOUR, 0]);
}

#[test]
fn nothing_is_settled_while_the_advisor_asks_to_wait() {
    let state = tempfile::tempdir().unwrap();
    let mut dates = open(state.path(), "a", TRUE - HOUR, 0);
    dates.told = Some(Telling::Wait);
    dates.weigh(TRUE - HOUR, 100);
    assert!(!dates.is_settled());
    tell(&mut dates, Some(TRUE), TRUE - HOUR, 200);
    assert_eq!(error(&dates, "a", 50), 0);
}

#[test]
fn batches_that_were_sent_too_far_ahead_to_be_stored_are_dated_again() {
    let (state, fast) = (tempfile::tempdir().unwrap(), TRUE + 9000 * HOUR);
    let mut dates = open(state.path(), "a", fast, 0);
    tell(&mut dates, None, fast, 100);
    assert!(dates.is_settled());
    tell(&mut dates, Some(TRUE), fast, 200);
    assert_eq!(error(&dates, "a", 50), 0);
}

#[test]
fn a_copy_leaves_undated_batches_to_the_original_also_after_a_restart() {
    for own in ["b", "c"] {
        let state = tempfile::tempdir().unwrap();
        open(state.path(), "a", TRUE, 0);
        open(state.path(), "b", TRUE, 0);
        Dates::at(state.path(), own.into(), TRUE, 100, true).weigh(TRUE, 100);
        let dates = open(state.path(), own, TRUE, 200);
        let is_foreign = |(boot, uptime_ms): (&str, i64)| {
            dates.is_foreign(&Batch { boot_id: boot.into(), uptime_ms, ..Batch::default() })
        };
        assert_eq!([("a", 50), ("b", 50), (own, 150)].map(is_foreign), [false, true, false]);
    }
}

#[test]
fn every_time_in_a_batch_moves() {
    let batch = |at: i64| Batch {
        from_ms: at,
        to_ms: at,
        roster: Some(Roster {
            holders: vec![Holder { started_ms: Some(at), ..Holder::default() }],
            ..Roster::default()
        }),
        frames: vec![Frame { end_ms: vec![at], ..Frame::default() }],
        holdings: vec![Holding { from_ms: at, to_ms: at, ..Holding::default() }],
        steps: vec![Step { end_ms: at, ..Step::default() }],
        events: vec![Event { time_ms: at, ..Event::default() }],
        ..Batch::default()
    };
    let mut moved = batch(1);
    shift(&mut moved, 4);
    assert_eq!(moved, batch(5));
}
