//! What to rent next, from a period's use. Like advice, this is pure.

mod commitment;
mod demand;

use perstep_config::prices::{Rental, Terms};
use perstep_proto::v1::{AcceleratorPlan, Basis, Confidence, Figure, Plan, Recommendation};

use crate::analysis::books::{Books, NodeBook, accelerator_name};
use crate::analysis::figure;
use crate::period::{DAY, HOUR, Period, WEEK, seconds, timestamp};
use crate::words::{duration, number};
use commitment::Offer;
pub use demand::Demands;
use demand::{Demand, Slot};

/// Use has a weekly rhythm, so less than about a week of it says little of the next.
const SETTLED: i64 = WEEK - DAY / 2;
/// A peak's two bounds agree if they are within this many devices.
const SAME_PEAK: f64 = 0.05;

/// Checks a commitment's discount that a user gave.
pub fn check_discount(share: f64) -> Result<f64, String> {
    match (0.0..1.0).contains(&share) {
        true => Ok(share),
        false => Err(format!("a discount is a share from 0 to below 1, such as 0.3, not {share}")),
    }
}

pub fn plan(
    books: &Books<'_>,
    demands: &Demands,
    advice: &[Recommendation],
    discount: Option<f64>,
) -> Plan {
    let Some(observed) = books.observed else { return Plan::default() };
    let of_model =
        |(name, demand): (&String, _)| accelerator(books, observed, name, demand, discount);
    let mut accelerators: Vec<AcceleratorPlan> = demands.0.iter().map(of_model).collect();
    let size = |plan: &AcceleratorPlan| {
        (plan.median_devices, plan.peak_devices.as_ref().map_or(0.0, |peak| peak.low))
    };
    accelerators.sort_by(|a, b| size(b).partial_cmp(&size(a)).unwrap_or(std::cmp::Ordering::Equal));
    let cost = books.total.priced_cost();
    let with = |source: &str, taken: fn(&&Recommendation) -> bool| {
        let savings = advice.iter().filter(taken).filter_map(|it| it.weekly_saving_usd.as_ref());
        Some(less(cost.as_ref()?, savings.collect(), observed, source))
    };
    let provisional = observed.ms() < SETTLED;
    Plan {
        start_time: Some(timestamp(observed.from)),
        end_time: Some(timestamp(observed.to)),
        cost_with_firm_advice_usd: with("firm", |it| it.confidence() == Confidence::Firm),
        cost_with_all_advice_usd: with("firm and trial", |_| true),
        notes: notes(books, observed, &accelerators, advice),
        accelerators,
        cost_usd: cost,
        provisional,
        simulated: books.nodes.values().flat_map(|node| &node.record.info).any(|it| it.simulated),
    }
}

/// A cost less weekly savings. A high price raises both, so their ranges are combined as shares.
fn less(cost: &Figure, savings: Vec<&Figure>, observed: Period, which: &str) -> Figure {
    if savings.is_empty() {
        return cost.clone();
    }
    let weeks = observed.seconds() / seconds(WEEK);
    let left = |of: f64, part: fn(&Figure) -> f64| {
        let saved = savings.iter().map(|saving| part(saving)).sum::<f64>() * weeks;
        (1.0 - saved / of.max(f64::MIN_POSITIVE)).max(0.0)
    };
    let value = cost.value.map(|usd| usd * left(usd, |it| it.value.unwrap_or(it.low.max(0.0))));
    let low = cost.low * left(cost.high, |saving| saving.high);
    let high = cost.high * left(cost.low, |saving| saving.low);
    let (low, high) = (low.min(value.unwrap_or(low)), high.max(value.unwrap_or(high)));
    let source = format!("the cost less the cash that {which} advice saves");
    figure::ranged(value, low, high, Basis::Estimated, source)
}

/// The devices that are owned or committed at the end, and the dearest committed price among them.
fn prepaid(books: &Books<'_>, observed: Period, name: &str) -> (u32, Option<f64>) {
    let (mut devices, mut committed) = (0, None::<f64>);
    let in_service = |node: &&NodeBook| {
        // An imported node ends with its history, so it is enough that this reaches the end.
        let end = if node.record.is_imported() { books.current_from() } else { observed.to };
        node.ended_ms.is_none_or(|ended| ended > end)
    };
    for record in books.nodes.values().filter(in_service).map(|node| &node.record) {
        let own: Vec<_> =
            record.physical_devices().filter(|it| accelerator_name(&it.model) == name).collect();
        let Some((info, device)) = record.info.as_ref().zip(own.first()) else {
            continue;
        };
        let price = books.prices.price(Rental {
            model: &device.model,
            node_devices: own.len() as u32,
            provider: info.provider.parse().ok(),
            labels: &info.labels,
            at_ms: observed.to - 1,
        });
        let Some(price) = price.filter(|price| price.terms.is_prepaid()) else { continue };
        devices += own.len() as u32;
        if price.terms == Terms::Committed {
            committed = Some(committed.map_or(price.usd, |usd| usd.max(price.usd)));
        }
    }
    (devices, committed)
}

fn accelerator(
    books: &Books<'_>,
    observed: Period,
    name: &str,
    demand: &Demand,
    discount: Option<f64>,
) -> AcceleratorPlan {
    let mut slots = demand.slots(observed);
    slots.sort_by(|a, b| a.used.total_cmp(&b.used));
    let (prepaid_devices, paid) = prepaid(books, observed, name);
    let plan = AcceleratorPlan {
        accelerator: (!name.is_empty()).then(|| name.to_owned()),
        median_devices: median(&slots),
        peak_devices: Some(peak(&slots)),
        prepaid_devices,
        ..AcceleratorPlan::default()
    };
    let Some(offer) = Offer::new(name, demand, books.prices, (paid, discount), observed.to) else {
        return plan;
    };
    let machine = demand.machine_devices();
    let additional = offer.worth(&slots, prepaid_devices, machine) - prepaid_devices;
    let worth = match additional {
        0 => offer.worth(&slots, 0, machine).min(prepaid_devices),
        more => prepaid_devices + more,
    };
    AcceleratorPlan {
        break_even_use: Some(offer.break_even),
        worth_committing_devices: Some(worth),
        additional_devices: Some(additional),
        weekly_saving_usd: offer.weekly_saving(&slots, prepaid_devices, additional),
        commit_discount: Some(offer.discount),
        ..plan
    }
}

/// Of slots in order of use. Where half the time ends just between two, it is between them.
fn median(slots: &[Slot]) -> f64 {
    let half = slots.iter().map(|slot| slot.seconds).sum::<f64>() / 2.0;
    let middle = |slots: &mut dyn Iterator<Item = &Slot>| {
        let mut passed = 0.0;
        let mut reached = slots.filter(|slot| {
            passed += slot.seconds;
            passed >= half
        });
        reached.next().map_or(0.0, |slot| slot.used)
    };
    (middle(&mut slots.iter()) + middle(&mut slots.iter().rev())) / 2.0
}

fn peak(slots: &[Slot]) -> Figure {
    let low = slots.iter().map(|slot| slot.used).fold(0.0, f64::max);
    let high = slots.iter().map(|slot| f64::from(slot.at_most)).fold(low, f64::max);
    match high - low < SAME_PEAK {
        true => figure::exact(high, Basis::Measured, "the busiest hour"),
        false => {
            let source = "from the busiest hour's mean to all of an hour's jobs at once";
            figure::ranged(None, low, high, Basis::Inferred, source)
        }
    }
}

fn notes(
    books: &Books<'_>,
    observed: Period,
    plans: &[AcceleratorPlan],
    advice: &[Recommendation],
) -> Vec<String> {
    let mut notes = vec![
        "Use is the devices that jobs held, as a mean for each hour, so shorter bursts are smoothed. \
         Commitments leave out idle and hung time, and are set against renting just when needed."
            .to_owned(),
    ];
    if observed.ms() < SETTLED {
        let time = duration(observed.seconds());
        notes.push(format!("This rests on {time}. Watch a whole week or more before you commit."));
    }
    let moves = advice.iter().any(|advice| advice.accelerator.is_some());
    if moves && plans.iter().any(|plan| plan.additional_devices() > 0) {
        notes.push(
            "Some advice moves work to other devices. Take or dismiss it before you commit.".into(),
        );
    }
    if books.total.unpriced_seconds > 0.0 {
        let hours = number(books.total.unpriced_seconds / seconds(HOUR));
        notes.push(format!(
            "{hours} device-hours have no price and are not in the cost; add a [[price]]."
        ));
    }
    if books.unobserved_device_seconds > 0.0 {
        let hours = number(books.unobserved_device_seconds / seconds(HOUR));
        notes.push(format!("{hours} device-hours of nodes that were silent count as not in use."));
    }
    for plan in plans.iter().filter(|plan| plan.break_even_use.is_none()) {
        let name = plan.accelerator();
        notes.push(format!(
            "{name} has only a spot price; add an on-demand [[price]] to size a commitment."
        ));
    }
    notes
}

#[cfg(test)]
mod tests;
