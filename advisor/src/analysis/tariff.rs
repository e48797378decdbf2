//! Remembers the prices of one node's devices. A large fleet's week would ask a million times.

use perstep_config::prices::{Price, PriceBook, Provider, Rental};

use super::books::accelerator_name;

/// It must be given the same labels each time.
#[derive(Clone, Debug, Default)]
pub struct Tariff {
    /// The provider, and how many of the dates in the user's prices had passed.
    holds_for: (Option<Provider>, usize),
    rates: Vec<Rate>,
}

#[derive(Clone, Debug)]
pub struct Rate {
    model: String,
    node_devices: u32,
    /// The name under which the model is shown.
    pub name: String,
    pub price: Option<Price>,
}

impl Tariff {
    pub fn rate(&mut self, prices: &PriceBook, rental: Rental<'_>) -> &Rate {
        let Rental { model, node_devices, provider, at_ms, .. } = rental;
        let dates = prices.own.iter().flat_map(|own| [own.from_ms, own.until_ms]).flatten();
        let holds_for = (provider, dates.filter(|date| *date <= at_ms).count());
        if self.holds_for != holds_for {
            *self = Self { holds_for, rates: Vec::new() };
        }
        let same = |rate: &Rate| rate.node_devices == node_devices && rate.model == model;
        let at = self.rates.iter().position(same).unwrap_or_else(|| {
            let (name, price) = (accelerator_name(model).to_owned(), prices.price(rental));
            self.rates.push(Rate { model: model.to_owned(), node_devices, name, price });
            self.rates.len() - 1
        });
        &self.rates[at]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::flat_price;

    #[test]
    fn it_gives_the_price_of_each_date_provider_and_machine_in_any_order() {
        let mut prices = flat_price(2.0);
        (prices.own[0].from_ms, prices.own[0].until_ms) = (Some(10), Some(20));
        let (mut tariff, labels) = (Tariff::default(), &Default::default());
        let mut chance = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let rental = Rental {
                model: ["h100", "a100", ""][chance.usize(..3)],
                node_devices: [1, 8][chance.usize(..2)],
                provider: (chance.u8(..8) == 0).then_some(Provider::Gcp),
                labels,
                at_ms: [9, 10, 19, 20][chance.usize(..4)],
            };
            assert_eq!(tariff.rate(&prices, rental).price, prices.price(rental), "{rental:?}");
        }
    }
}
