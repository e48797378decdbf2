//! Where a workload may get other devices, and at what price.

use std::collections::BTreeMap;

use perstep_config::catalog::Family;
use perstep_config::prices::{Origin, Provider, Quote, Terms};

use super::present::Present;
use crate::advice::predict::Setup;
use crate::analysis::books::Books;
use crate::analysis::job::Run;
use crate::words::{count, number};

/// A job of many devices needs machines with at least this many, or it runs over the network.
pub const SMALLEST_NODE: u32 = 4;

/// What other devices would cost.
#[derive(Clone)]
pub struct Deal {
    /// Their hourly price over the present one, and its range where the provider is unknown.
    pub ratio: f64,
    pub low: f64,
    pub high: f64,
    pub origin: Origin,
    /// Set where the job would have to leave its provider.
    pub new_provider: Option<Provider>,
    /// Why the two prices may not be alike.
    pub doubt: Option<String>,
}

/// The deals for another model that the configuration allows.
pub fn deals(present: &Present<'_>, to: Setup) -> Vec<Deal> {
    let Present { workload, .. } = present;
    if !workload.policy.allows(to.model) {
        return Vec::new();
    }
    if present.prepaid {
        return in_the_fleet(present, to).into_iter().collect();
    }
    let (home, labels) = (home(present), &*workload.judged.book.labels);
    let own = quote(present, to, home, labels).filter(|quote| quote.origin.is_own());
    let mut quotes = Vec::new();
    let allowed = |provider: &Provider| match &workload.policy.providers {
        Some(providers) => providers.contains(provider),
        // An assumed provider is no ground for tying a job to Google.
        None if to.model.family == Family::Tpu => present.provider == Some(*provider),
        None => home == Some(*provider),
    };
    for provider in Provider::ALL.into_iter().filter(allowed) {
        // The labels of its present nodes say nothing of another cloud's.
        let labels = if home == Some(provider) { labels } else { &BTreeMap::new() };
        let sells = to.model.family == Family::Gpu || provider == Provider::Gcp;
        let quote = quote(present, to, Some(provider), labels).filter(|_| sells);
        quotes.extend(quote.map(|quote| (quote, Some(provider))));
    }
    // A price of the user's own needs no provider.
    if present.provider.is_none() && to.model.family == Family::Gpu {
        quotes.extend(own.map(|quote| (quote, home)));
    }
    // Prepaid devices are billed for every hour, so their price holds only for those that exist.
    let (prepaid, rented): (Vec<_>, Vec<_>) =
        quotes.into_iter().partition(|(quote, _)| quote.terms.is_prepaid());
    let held = prepaid.first().and_then(|_| in_the_fleet(present, to));
    rented.into_iter().filter_map(|(quote, at)| deal(present, to, quote, at)).chain(held).collect()
}

/// The deal for a share of the present devices, of which the job would keep `kept` whole or in part.
pub fn share(present: &Present<'_>, ratio: f64, kept: Setup) -> Deal {
    let doubt = match present.origin {
        Origin::Assumed(_) => Some(format!("It rests on {}.", present.origin)),
        _ => leftover(present.workload.books, present.workload.judged, kept),
    };
    Deal { ratio, low: ratio, high: ratio, origin: present.origin, new_provider: None, doubt }
}

/// The doubt that a run at a list price could not rent only the devices that it keeps.
pub fn leftover(books: &Books<'_>, run: &Run<'_>, kept: Setup) -> Option<String> {
    let (Origin::Listed(offer) | Origin::Assumed(offer)) = run.book.account.origin()? else {
        return None;
    };
    let (labels, at_ms) = (&run.book.labels, run.record.last_ms);
    let quote = books.prices.quote(kept.model, kept.count, Some(offer.provider), labels, at_ms)?;
    (quote.devices_paid > kept.count).then(|| {
        let devices = count(quote.devices_paid, "device");
        format!("The smallest such machine has {devices}, so other work must take the rest.")
    })
}

/// Why two prices that are not assumed may yet not be alike.
pub fn unlike(here: Origin, there: Origin) -> Option<String> {
    let (now, then) = (here.terms(), there.terms());
    if here.is_own() != there.is_own() {
        return Some("It sets your own price against a list price.".into());
    }
    (now != then && !(now.is_prepaid() && then.is_prepaid())).then(|| {
        let billed = if then.is_prepaid() { ", which is billed for idle hours too" } else { "" };
        format!("The present price is {now} and the other is {then}{billed}.")
    })
}

/// What narrowed the search, as the reason for finding nothing.
pub fn limits(present: &Present<'_>) -> Option<String> {
    let policy = present.workload.policy;
    let reason = if present.prepaid {
        "its capacity is prepaid, and no other device that the fleet has would suit it for less"
    } else if policy.accelerators.is_some() || policy.providers.is_some() {
        "no other device that it fits and [advice] allows would cost enough less per iteration"
    } else if home(present).is_none() {
        "no other device is proposed without a provider or prices to compare"
    } else {
        return None;
    };
    Some(reason.into())
}

/// Its provider, or the one whose price is assumed for it.
pub(super) fn home(present: &Present<'_>) -> Option<Provider> {
    present.provider.or(match present.origin {
        Origin::Listed(offer) | Origin::Assumed(offer) => Some(offer.provider),
        Origin::Own(_) => None,
    })
}

fn quote(
    present: &Present<'_>,
    to: Setup,
    provider: Option<Provider>,
    labels: &BTreeMap<String, String>,
) -> Option<Quote> {
    let (prices, at_ms) = (present.workload.books.prices, present.workload.judged.record.last_ms);
    prices.quote(to.model, to.count, provider, labels, at_ms)
}

/// Prices a model as the fleet's dearest nodes of it are priced, if there are enough of it.
fn in_the_fleet(present: &Present<'_>, to: Setup) -> Option<Deal> {
    let (mut devices, mut dearest) = (0, None::<Quote>);
    let kinds = present.workload.books.stock().get(to.model.name.as_str())?;
    for (kind, nodes) in kinds.iter().filter(|it| it.0.devices >= to.count.min(SMALLEST_NODE)) {
        let quote = quote(present, to, kind.provider, &kind.labels);
        // Renting a device while a prepaid one stands idle saves nothing.
        let Some(quote) = quote.filter(|quote| quote.terms.is_prepaid()) else { continue };
        devices += kind.devices * nodes;
        dearest = dearest.filter(|known| known.usd_per_hour >= quote.usd_per_hour).or(Some(quote));
    }
    deal(present, to, dearest.filter(|_| devices >= to.count)?, home(present))
}

fn deal(present: &Present<'_>, to: Setup, quote: Quote, at: Option<Provider>) -> Option<Deal> {
    let terms = (present.origin.terms(), quote.terms);
    let scattered = quote.machine_devices < to.count.min(SMALLEST_NODE);
    // A job that can be interrupted is a different thing to buy, however cheap.
    if scattered || terms.0 != Terms::Spot && terms.1 == Terms::Spot {
        return None;
    }
    let ratio = quote.usd_per_hour / present.hourly_usd;
    let (mut low, mut high) = (ratio, ratio);
    let doubt = if matches!(present.origin, Origin::Assumed(_)) {
        for provider in Provider::ALL.into_iter().filter(|_| present.provider.is_none()) {
            let price = |setup| self::quote(present, setup, Some(provider), &BTreeMap::new());
            let Some(here) = price(present.on) else { continue };
            let here =
                here.usd_per_hour / f64::from(here.devices_paid) * f64::from(present.on.count);
            let there = if at == home(present) { price(to) } else { Some(quote) };
            if let Some(other) = there.map(|there| there.usd_per_hour / here) {
                (low, high) = (low.min(other), high.max(other));
            }
        }
        let range = match high > low {
            true => {
                format!(" By provider, the price ratio is {} to {}.", number(low), number(high))
            }
            false => String::new(),
        };
        Some(format!(
            "It rests on {}; name your provider or your own prices.{range}",
            present.origin
        ))
    } else {
        unlike(present.origin, quote.origin)
    };
    let new_provider = at.filter(|_| at != home(present));
    Some(Deal { ratio, low, high, origin: quote.origin, new_provider, doubt })
}
