use perstep_config::prices::{Midnight, OwnPrice, PriceBook, Terms};
use perstep_proto::v1::{Cause, Device, Grouping, NodeInfo};

use crate::analysis::books::Books;
use crate::analysis::fleet;
use crate::period::{DAY, HOUR, Period};
use crate::records::{NodeRecord, Sighting};
use crate::scenario::*;

/// Two H100s named "a", with a boot for each span of hours.
pub fn node(id: &str, boots: &[(i64, i64)]) -> NodeRecord {
    let sighting = |(from, to): &(i64, i64)| Sighting {
        from_ms: START + from * HOUR,
        to_ms: START + to * HOUR,
        boot_id: format!("boot{from}"),
        ..Sighting::default()
    };
    NodeRecord {
        info: Some(NodeInfo { id: id.into(), name: "a".into(), ..NodeInfo::default() }),
        devices: vec![Device { model: "h100".into(), ..Device::default() }; 2],
        sightings: boots.iter().map(sighting).collect(),
        ..NodeRecord::default()
    }
}

pub fn priced(terms: Terms) -> PriceBook {
    let mut prices = flat_price(2.0);
    prices.own[0].terms = terms;
    prices
}

/// Paid and unobserved device-hours, and nodes, of the first ten hours.
pub fn silence(prices: &PriceBook, nodes: Vec<NodeRecord>) -> (f64, f64, usize) {
    let end = START + 10 * HOUR;
    let books = Books::open(prices, Period::new(START, end), end, nodes);
    let paid = books.total.tally.seconds_of(Cause::NoData);
    (paid / 3600.0, books.unobserved_device_seconds / 3600.0, books.nodes.len())
}

#[test]
fn silence_between_boots_is_paid_only_where_capacity_is_prepaid() {
    let hours = |terms| silence(&priced(terms), vec![node("1", &[(0, 2), (5, 9)])]);
    assert_eq!([Terms::Owned, Terms::Committed].map(hours), [(8.0, 0.0, 1); 2]);
    assert_eq!([Terms::OnDemand, Terms::Spot].map(hours), [(0.0, 8.0, 1); 2]);
}

#[test]
fn a_node_unheard_all_period_is_paid_until_it_is_retired_or_its_commitment_ends() {
    let gone = || vec![node("1", &[(-50, -40)])];
    assert_eq!(silence(&priced(Terms::OnDemand), gone()), (0.0, 0.0, 0));
    let mut prices = priced(Terms::Committed);
    assert_eq!(silence(&prices, gone()), (20.0, 0.0, 1));
    prices.own[0].until_ms = Some(START + 6 * HOUR);
    assert_eq!(silence(&prices, gone()), (12.0, 0.0, 1));
    prices.retired.insert("a".into(), Midnight(START + 4 * HOUR));
    assert_eq!(silence(&prices, gone()), (8.0, 0.0, 1));
    prices.retired.insert("a".into(), Midnight(START));
    assert_eq!(silence(&prices, gone()), (0.0, 0.0, 0));
}

#[test]
fn a_node_installed_afresh_is_not_paid_for_twice() {
    let nodes = vec![node("old", &[(0, 2)]), node("new", &[(3, 10)])];
    assert_eq!(silence(&priced(Terms::Owned), nodes), (2.0, 0.0, 2));
}

#[test]
fn the_books_name_each_price_that_they_used_with_its_age() {
    let mut prices = priced(Terms::Committed);
    prices.own[0].from_ms = Some(START - 30 * DAY);
    let from_ms = Some(START + HOUR);
    prices.own.push(OwnPrice {
        from_ms,
        usd_per_device_hour: 1.0,
        terms: Terms::Spot,
        ..OwnPrice::default()
    });
    let ledgers = ledgers(Machine::new("h100", 1, 7200, []).batches());
    let books = ledgers.books(&prices);
    let used = books.prices_used();
    let ages: Vec<_> = used.iter().map(|one| one.price.as_ref().unwrap().age_days).collect();
    assert_eq!(ages, [Some(30), Some(0)]);
    assert_near(used[0].usd, 2.0);
    assert_near(books.total.prepaid_share(), 2.0 / 3.0);
    let source = books.total.cost().unwrap().source;
    assert!(source.contains("(committed from") && source.contains("(spot from"), "{source}");
    let fleet = fleet::fleet(&books, &ledgers.jobs, Grouping::Unspecified);
    let shown = crate::render::fleet::summary(&fleet);
    assert!(shown.contains("yours, committed") && shown.contains("(30 days)"), "{shown}");
}

#[test]
fn a_job_without_a_price_is_told_the_lines_to_add() {
    let machine = Machine::new("NVIDIA X900", 1, 100, [Work::new("train", [0], 0, 100)]);
    let job = machine.assess(&PriceBook::default()).jobs.remove(0);
    let unknown = job.unknowns.iter().find(|unknown| unknown.field == "cost_usd").unwrap();
    assert!(unknown.remedy.contains("`accelerator = \"NVIDIA X900\"`"), "{unknown:?}");
}
