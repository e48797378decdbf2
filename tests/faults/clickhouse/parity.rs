//! ClickHouse behind two advisors gives the answers that sled gives behind one.

use std::collections::{BTreeMap, BTreeSet};

use super::answers::{self, assert_same, differences};
use super::fleet::{self, SETTINGS};
use super::is_long;
use super::servers::Database;
use crate::audit;
use crate::host::{PATIENCE, within};
use crate::period::{HOUR, MINUTE, Period};
use crate::rig::{Advisor, items};

#[test]
#[ignore = "needs ClickHouse"]
fn a_fleet_sent_through_two_advisors_gets_the_ledgers_advice_and_report_that_it_gets_on_sled() {
    let (database, sled) = (Database::given(), Advisor::start(SETTINGS));
    let shared = database.two_advisors(SETTINGS);
    let (time, batches) = fleet::batches();
    let dense = Period::new(time.to - HOUR - MINUTE, time.to - HOUR + MINUTE);
    let (last, rest) = batches.split_last().unwrap();

    // A query has an advisor summarise what has come, so both work on the same nodes and jobs.
    let (mut turns, rounds) = (BTreeMap::new(), if is_long() { 16 } else { 3 });
    for some in rest.chunks(rest.len().div_ceil(rounds)) {
        fleet::send(&sled, some);
        fleet::send_through_both(&shared, some, &mut turns);
        std::thread::scope(|scope| {
            for advisor in shared.iter().chain([&sled]) {
                scope.spawn(|| audit::ledger(&advisor.address).unwrap());
            }
        });
    }

    let without_the_last = answers::of(&sled, time, dense);
    fleet::send(&sled, std::slice::from_ref(last));
    fleet::send(&shared[0], std::slice::from_ref(last));
    // On a busy machine a query stops waiting for a pass, so each is given time to agree.
    let mut expected = without_the_last.clone();
    within(PATIENCE, || {
        expected = answers::of(&sled, time, dense);
        !differences("", &without_the_last, &expected).is_empty()
    });
    assert!(
        !differences("", &without_the_last, &expected).is_empty(),
        "a batch makes no difference"
    );
    let advice = items(&expected["advice"]["recommendations"]);
    let kinds = BTreeSet::from_iter(advice.iter().map(|it| it["kind"].as_str().unwrap()));
    assert!(kinds.len() >= 5, "the fleet gets little advice: {kinds:?}");
    // First the advisor that has not had the last batch.
    for (name, advisor) in [("two", &shared[1]), ("one", &shared[0])] {
        let ask = || answers::of(advisor, time, dense);
        if !within(PATIENCE, || differences("", &expected, &ask()).is_empty()) {
            assert_same(name, &expected, &ask());
        }
    }

    let id = advice[0]["id"].as_str().unwrap();
    let is_hidden = |advisor: &Advisor| {
        let hidden = advisor.ask(&["advice", "--since", "15d", "hidden"]);
        items(&hidden["recommendations"]).iter().any(|it| it["id"] == id)
    };
    assert!(!is_hidden(&shared[1]));
    shared[0].ask(&["advice", "dismiss", id]);
    assert!(is_hidden(&shared[1]), "a decision on one advisor does not hold on the other");
    shared[1].ask(&["advice", "reopen", id]);
    assert!(!is_hidden(&shared[0]), "a decision is not undone through the other advisor");
}
