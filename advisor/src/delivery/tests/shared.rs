//! Several advisors on one store. The settings say that it is shared; sled stands in for the database.

use super::*;
use crate::period::timestamp;

fn settings(name: &str, report: &str) -> String {
    let store = "store = 'clickhouse'\nclickhouse.urls = ['https://unused.invalid']";
    format!("name = '{name}'\n{store}\n[report]\n{report}")
}

impl Rig {
    /// Another advisor on the same store.
    fn peer(&self, settings: &str) -> Self {
        let store = self.weekly.store.clone();
        let weekly = Weekly::new(store.clone(), Arc::new(Summariser::new(store)));
        let mut peer = Self { weekly, config: Default::default(), folder: TempDir::new().unwrap() };
        peer.configure(settings);
        peer
    }
}

fn pass_together(rigs: [&Rig; 2], now_ms: i64) {
    std::thread::scope(|scope| {
        for rig in rigs {
            scope.spawn(move || rig.pass(now_ms));
        }
    });
}

#[test]
fn only_the_named_sender_makes_and_sends_a_report_and_the_other_serves_it() {
    let hook = Hook::start(None);
    let report = format!("sender = 'a'\n{}", hook.setting());
    let a = Rig::new(&settings("a", &report), START);
    let b = a.peer(&settings("b", &report));
    b.pass(MONDAY);
    assert!(b.ids().is_empty());
    pass_together([&a, &b], MONDAY + HOUR);
    assert_eq!((b.ids(), hook.texts().len()), (vec!["2026-07-06".to_owned()], 1));
    assert!(a.path("store/reports").exists() && !b.path("store/reports").exists());
}

#[test]
fn only_the_sender_retries_and_a_new_one_sends_just_what_is_owed() {
    let hook = Hook::start(None);
    let report = |sender: &str| format!("sender = '{sender}'\n{}", hook.setting());
    let mut a = Rig::new(&settings("a", &report("a")), START);
    let mut b = a.peer(&settings("b", &report("a")));
    a.pass(MONDAY);
    hook.refuse(Some((500, "")));
    a.pass(MONDAY + WEEK);
    hook.refuse(None);
    b.pass(MONDAY + WEEK + HOUR);
    assert_eq!(hook.texts().len(), 1);

    a.configure(&settings("a", &report("b")));
    b.configure(&settings("b", &report("b")));
    pass_together([&a, &b], MONDAY + WEEK + 2 * HOUR);
    assert_eq!((a.ids().len(), hook.texts().len()), (2, 2));
}

#[test]
fn with_no_sender_no_report_is_made() {
    let rig = Rig::new(&settings("a", ""), START);
    rig.pass(MONDAY + WEEK);
    assert!(rig.ids().is_empty());
}

#[test]
fn an_edit_during_a_tick_stops_the_old_sender_and_the_new_one_waits_for_an_attempt_under_way() {
    let hook = Hook::start(None);
    let report = |sender: &str| format!("sender = '{sender}'\n{}", hook.setting());
    let (a, now_ms) = (Rig::new(&settings("a", &report("a")), START), MONDAY + MINUTE);
    a.tick(MONDAY);
    assert!(a.weekly.tick(&a.config, now_ms, false, &|| false).unwrap().is_empty());

    let mut entry = a.entries().remove(0);
    for delivery in &mut entry.deliveries {
        (delivery.attempts, delivery.attempt_time) = (1, Some(timestamp(now_ms)));
        delivery.next_attempt_time = Some(timestamp(now_ms + 15 * MINUTE));
    }
    a.archive().update(&entry).unwrap();
    let b = a.peer(&settings("b", &report("b")));
    assert!(b.weekly.tick(&b.config, now_ms + 1, true, &|| true).unwrap().is_empty());
    b.tick(now_ms + 10 * MINUTE);
    assert!(hook.texts().is_empty());
    b.tick(now_ms + 15 * MINUTE);
    assert_eq!(hook.texts().len(), 1);
}

#[test]
fn a_new_sender_waits_for_a_retry_that_is_under_way_and_hurries_one_that_has_failed() {
    let hook = Hook::start(None);
    let report = |sender: &str| format!("sender = '{sender}'\n{}", hook.setting());
    let a = Rig::new(&settings("a", &report("a")), START);
    let b = a.peer(&settings("b", &report("b")));
    let hurry = |rig: &Rig, now_ms| rig.weekly.tick(&rig.config, now_ms, true, &|| true).unwrap();
    hook.refuse(Some((500, "")));
    a.pass(MONDAY);
    let attempts = || a.entries()[0].deliveries.iter().map(|it| it.attempts).max().unwrap();
    let (failed, now_ms) = (attempts(), MONDAY + 5 * MINUTE);

    let stall = hook.stall();
    let sending = hurry(&a, now_ms);
    while attempts() == failed {
        std::thread::yield_now();
    }
    for minutes in [0, 14] {
        assert!(hurry(&b, now_ms + minutes * MINUTE).is_empty());
    }
    drop(stall);
    sending.into_iter().for_each(|thread| thread.join().unwrap());

    hook.refuse(None);
    hurry(&b, now_ms + 1).into_iter().for_each(|thread| thread.join().unwrap());
    assert_eq!((attempts(), hook.texts().len()), (failed + 2, 1));
}

#[test]
fn an_old_sender_passes_over_what_a_new_one_has_begun_since_it_was_queued() {
    let hook = Hook::start(None);
    let a = Rig::new(&settings("a", &format!("sender = 'a'\n{}", hook.setting())), START);
    hook.refuse(Some((500, "")));
    a.pass(MONDAY);
    let now_ms = MONDAY + WEEK + 2 * HOUR;
    a.pass(MONDAY + WEEK);
    hook.refuse(None);
    let begun = |it: &Delivery| it.attempt_time == Some(timestamp(now_ms));

    let stall = hook.stall();
    let sending = a.weekly.tick(&a.config, now_ms, true, &|| true).unwrap();
    while !a.entries().iter().any(|entry| entry.deliveries.iter().any(begun)) {
        std::thread::yield_now();
    }
    let mut queued = a.entries().into_iter().find(|it| !it.deliveries.iter().any(begun)).unwrap();
    for delivery in &mut queued.deliveries {
        delivery.attempt_time = Some(timestamp(now_ms));
        delivery.next_attempt_time = Some(timestamp(now_ms + 15 * MINUTE));
    }
    a.archive().update(&queued).unwrap();
    drop(stall);
    sending.into_iter().for_each(|thread| thread.join().unwrap());
    assert_eq!(hook.texts().len(), 1);
    a.tick(now_ms + 15 * MINUTE);
    assert_eq!(hook.texts().len(), 2);
}

/// `tests/clickhouse.sh` picks its tests by this name.
mod clickhouse {
    use super::*;
    use crate::store::clickhouse::tests::Database;

    #[test]
    #[ignore = "needs ClickHouse"]
    fn a_sender_whose_clock_is_years_ahead_of_clickhouse_makes_no_report() {
        let (database, now_ms) = (Database::empty(), perstep_agent::clock::wall_ms());
        let store: Arc<dyn Store> = database.open();
        let weekly = Weekly::new(store.clone(), Arc::new(Summariser::new(store)));
        let mut rig = Rig { weekly, config: Default::default(), folder: TempDir::new().unwrap() };
        rig.configure(&settings("a", "sender = 'a'"));
        rig.tick(now_ms);
        rig.pass(now_ms + 200 * WEEK);
        assert!(rig.ids().is_empty());
    }
}
