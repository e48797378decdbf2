use perstep_config::Policy;
use perstep_config::prices::{Midnight, OwnPrice, PriceBook};
use perstep_proto::v1::Batch;

use super::*;
use crate::advice;
use crate::analysis::job;
use crate::scenario::*;

const HOUR: i64 = 3600;

/// Three nodes of two devices, busy for all, for three quarters and for a quarter of four hours.
fn machines() -> Vec<Machine> {
    let node = |(name, hours): (&'static str, i64)| {
        let work = Work::new(name, 0..2, 0, hours * HOUR);
        Machine { name, every: 50, ..Machine::new("h100", 2, 4 * HOUR, [work]) }
    };
    [("a", 4), ("b", 3), ("c", 1)].map(node).into()
}

fn planned(machines: &[Machine], prices: &PriceBook, discount: Option<f64>) -> Plan {
    plan_of(machines.iter().flat_map(Machine::batches).collect(), prices, discount)
}

fn plan_of(mut batches: Vec<Batch>, prices: &PriceBook, discount: Option<f64>) -> Plan {
    for node in batches.iter_mut().flat_map(|it| &mut it.roster).flat_map(|it| &mut it.node) {
        node.labels.insert("name".into(), node.name.clone());
    }
    let ledgers = ledgers(batches);
    let (books, mut demands) = (ledgers.books(prices), Demands::default());
    ledgers.hours.iter().for_each(|hour| demands.add(hour, prices));
    let advice = advice::for_fleet(&books, &job::runs(&books, &ledgers.jobs), &Policy::default());
    plan(&books, &demands, &advice.recommendations, discount)
}

fn with_price(node: &str, terms: Terms, usd_per_device_hour: f64) -> PriceBook {
    let mut prices = flat_price(2.0);
    let labels = [("name".to_owned(), node.to_owned())].into();
    prices.own.push(OwnPrice { labels, terms, usd_per_device_hour, ..OwnPrice::default() });
    prices
}

#[test]
fn a_machine_is_worth_committing_to_while_its_use_is_above_the_price_ratio() {
    let with = |discount| planned(&machines(), &flat_price(2.0), discount).accelerators.remove(0);
    let assumed = with(None);
    assert_eq!((assumed.median_devices, value(&assumed.peak_devices)), (4.0, 6.0));
    assert_eq!(assumed.additional_devices, Some(4));
    assert_near(value(&assumed.weekly_saving_usd), 2.0 * 168.0 * 2.0 * (0.3 + 0.05));
    assert!(assumed.commit_discount.unwrap().source.contains("assumed"));
    let quantities = [0.0, 0.25, 0.8].map(|discount| with(Some(discount)).additional_devices);
    assert_eq!(quantities, [0, 2, 6].map(Some));
}

#[test]
fn the_users_committed_price_sets_the_discount_and_its_devices_count() {
    let prices = with_price("a", Terms::Committed, 1.2);
    let plan = planned(&machines(), &prices, Some(0.9)).accelerators.remove(0);
    assert_near(value(&plan.commit_discount), 0.4);
    let counts = (plan.prepaid_devices, plan.additional_devices, plan.worth_committing_devices);
    assert_eq!(counts, (2, Some(2), Some(4)));
    assert_near(value(&plan.weekly_saving_usd), 2.0 * 168.0 * (0.75 * 2.0 - 1.2));
}

#[test]
fn a_machine_that_comes_back_under_a_new_id_is_prepaid_once_though_the_old_one_is_retired() {
    let mut batches = machines()[0].batches();
    for batch in batches.iter_mut().filter(|batch| batch.from_ms >= START + 2 * HOUR * 1000) {
        batch.roster.as_mut().unwrap().node.as_mut().unwrap().id = "installed afresh".into();
    }
    let mut prices = with_price("a", Terms::Committed, 1.2);
    let prepaid =
        |prices: &_| plan_of(batches.clone(), prices, None).accelerators[0].prepaid_devices;
    assert_eq!(prepaid(&prices), 2);
    prices.retired.insert("a".into(), Midnight(START + HOUR * 1000));
    assert_eq!(prepaid(&prices), 2);
    prices.retired.insert("a".into(), Midnight(START + 3 * HOUR * 1000));
    assert_eq!(prepaid(&prices), 0);
}

#[test]
fn cheap_spot_devices_are_not_worth_replacing() {
    let plan = planned(&machines()[..1], &with_price("a", Terms::Spot, 0.5), None);
    assert_eq!(plan.accelerators[0].additional_devices, Some(0));
}

#[test]
fn idle_devices_are_in_use_but_are_not_committed_to_and_their_cost_can_go() {
    let idle = Work { duty: |_, _| Some(0.0), ..Work::new("notebook", [0], 0, HOUR) };
    let plan = planned(&[Machine::new("h100", 1, HOUR, [idle])], &flat_price(2.0), None);
    let h100 = &plan.accelerators[0];
    assert_eq!((h100.median_devices, h100.additional_devices), (1.0, Some(0)));
    assert_near(value(&plan.cost_usd), 2.0);
    assert!((0.0..1e-9).contains(&value(&plan.cost_with_firm_advice_usd)));
    assert!(plan.provisional && plan.cost_with_all_advice_usd.unwrap().low >= 0.0);
}

#[test]
fn a_peak_within_an_hour_is_a_range_and_an_unknown_device_has_no_dollars() {
    let jobs = [Work::new("one", [0], 0, 1800), Work::new("two", [1], 1800, HOUR)];
    let plan = planned(&[Machine::new("NVIDIA X900", 2, HOUR, jobs)], &PriceBook::default(), None);
    let peak = plan.accelerators[0].peak_devices.clone().unwrap();
    assert_eq!((peak.value, peak.low, peak.high), (None, 1.0, 2.0));
    assert_eq!((plan.cost_usd, plan.cost_with_all_advice_usd), (None, None));
}
