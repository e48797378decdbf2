//! Several advisors on one store. The settings say that it is shared; sled stands in for the database.

use super::*;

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
