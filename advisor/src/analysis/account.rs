//! Device-seconds with the money that they cost.

use std::collections::{BTreeMap, BTreeSet};

use perstep_config::prices::{Origin, Price};
use perstep_proto::v1::{Basis, Cause, Figure, LedgerRow};

use super::figure;
use crate::records::Tally;

/// The sums of any number of ledger entries, each at the price of its own time and place.
#[derive(Clone, Debug, Default)]
pub struct Account {
    pub tally: Tally,
    /// Dollars by cause. A cause with any time that has no price has none.
    usd: BTreeMap<Cause, Option<f64>>,
    pub unpriced_seconds: f64,
    /// Dollars in all, and not for an hour.
    cost: Option<Price>,
    uses: Vec<Use>,
}

/// What was booked at one price.
#[derive(Clone, Copy, Debug)]
pub struct Use {
    pub origin: Origin,
    pub seconds: f64,
    pub usd: f64,
}

/// How weak the ground under a price is.
pub fn basis(origin: Origin) -> Basis {
    match origin {
        Origin::Own(_) => Basis::Measured,
        Origin::Listed(_) => Basis::Inferred,
        Origin::Assumed(_) => Basis::Estimated,
    }
}

impl Account {
    pub fn add(&mut self, tally: &Tally, price: Option<Price>) {
        self.tally.absorb(tally, 1.0);
        self.charge(tally, price);
    }

    /// Adds what [`Self::ledger`] shows, and no readings.
    pub fn add_causes(&mut self, tally: &Tally, price: Option<Price>) {
        self.tally.absorb_causes(tally);
        self.charge(tally, price);
    }

    fn charge(&mut self, tally: &Tally, price: Option<Price>) {
        for row in &tally.causes {
            self.add_usd(row.cause(), price.map(|price| price.usd * row.seconds / 3600.0));
        }
        let hours = tally.seconds() / 3600.0;
        match price.filter(|_| hours > 0.0) {
            Some(Price { usd, low, high, origin, terms }) => {
                self.add_use(Use { origin, seconds: tally.seconds(), usd: usd * hours });
                self.add_cost(Price {
                    usd: usd * hours,
                    low: low * hours,
                    high: high * hours,
                    origin,
                    terms,
                });
            }
            None => self.unpriced_seconds += tally.seconds(),
        }
    }

    pub fn sum<'a>(accounts: impl Iterator<Item = &'a Self>) -> Self {
        Self::sum_by(accounts, |total, tally| total.absorb(tally, 1.0))
    }

    /// The same without their readings.
    pub fn sum_of_causes<'a>(accounts: impl Iterator<Item = &'a Self>) -> Self {
        Self::sum_by(accounts, Tally::absorb_causes)
    }

    fn sum_by<'a>(accounts: impl Iterator<Item = &'a Self>, add: fn(&mut Tally, &Tally)) -> Self {
        let mut total = Self::default();
        for account in accounts {
            add(&mut total.tally, &account.tally);
            account.usd.iter().for_each(|(cause, usd)| total.add_usd(*cause, *usd));
            total.unpriced_seconds += account.unpriced_seconds;
            account.uses.iter().for_each(|one| total.add_use(*one));
            account.cost.into_iter().for_each(|cost| total.add_cost(cost));
        }
        total
    }

    fn add_usd(&mut self, cause: Cause, more: Option<f64>) {
        let usd = self.usd.entry(cause).or_insert(Some(0.0));
        *usd = usd.zip(more).map(|(usd, more)| usd + more);
    }

    fn add_cost(&mut self, more: Price) {
        let cost = self.cost.get_or_insert(Price { usd: 0.0, low: 0.0, high: 0.0, ..more });
        cost.usd += more.usd;
        cost.low += more.low;
        cost.high += more.high;
        if basis(more.origin) > basis(cost.origin) {
            cost.origin = more.origin;
        }
    }

    /// The share of its cost, or of its time where some has no price, that is owned or committed.
    pub fn prepaid_share(&self) -> f64 {
        let prepaid = self.uses.iter().filter(|one| one.origin.terms().is_prepaid());
        let (usd, seconds) =
            prepaid.fold((0.0, 0.0), |sum, one| (sum.0 + one.usd, sum.1 + one.seconds));
        match self.cost.filter(|_| self.unpriced_seconds == 0.0) {
            _ if seconds == 0.0 => 0.0,
            Some(cost) => (usd / cost.usd).min(1.0),
            None => (seconds / self.tally.seconds()).min(1.0),
        }
    }

    fn add_use(&mut self, more: Use) {
        match self.uses.iter_mut().find(|known| known.origin == more.origin) {
            Some(known) => {
                known.seconds += more.seconds;
                known.usd += more.usd;
            }
            None => self.uses.push(more),
        }
    }

    /// Each price at which some of its time was booked.
    pub fn uses(&self) -> &[Use] {
        &self.uses
    }

    /// Its prices in words: one or two in full, and more by their kinds.
    fn source(&self) -> String {
        let kind = |one: &Use| match one.origin {
            Origin::Own(own) => format!("your {} prices", own.terms),
            Origin::Listed(offer) => format!("{} on-demand list prices", offer.provider),
            Origin::Assumed(_) => "assumed on-demand list prices".to_owned(),
        };
        match &self.uses[..] {
            [one] => one.origin.to_string(),
            [one, other] => format!("{} and {}", one.origin, other.origin),
            uses => Vec::from_iter(uses.iter().map(kind).collect::<BTreeSet<_>>()).join(", "),
        }
    }

    /// The least certain of its prices.
    pub fn origin(&self) -> Option<Origin> {
        self.cost.map(|cost| cost.origin)
    }

    /// What the time that has a price cost.
    pub fn priced_cost(&self) -> Option<Figure> {
        let Price { usd, low, high, origin, .. } = self.cost?;
        Some(figure::ranged(Some(usd), low, high, basis(origin), self.source()))
    }

    /// The value of [`Self::priced_cost`], without its words.
    pub fn priced_usd(&self) -> Option<f64> {
        self.cost.map(|cost| cost.usd)
    }

    /// What all of it cost. Absent when any of it has no price.
    pub fn cost(&self) -> Option<Figure> {
        self.priced_cost().filter(|_| self.unpriced_seconds == 0.0)
    }

    /// The value of [`Self::cost`], without its words.
    pub fn usd(&self) -> Option<f64> {
        self.cost.filter(|_| self.unpriced_seconds == 0.0).map(|cost| cost.usd)
    }

    /// What so many of its device-seconds cost, at its mean price.
    pub fn cost_of(&self, device_seconds: f64) -> Option<Figure> {
        Some(figure::scaled(&self.cost()?, device_seconds / self.tally.seconds()))
    }

    pub fn ledger(&self) -> Vec<LedgerRow> {
        let row = |(cause, usd): (&Cause, &Option<f64>)| {
            // The basis of most of the time: one inferred second should not relabel a measured week.
            let rows = self.tally.causes.iter().filter(|row| row.cause() == *cause);
            let basis = rows.max_by(|a, b| a.seconds.total_cmp(&b.seconds))?.basis;
            let device_seconds = self.tally.seconds_of(*cause);
            Some(LedgerRow { cause: *cause as i32, device_seconds, usd: *usd, basis })
        };
        self.usd.iter().filter_map(row).collect()
    }
}
