//! The devices that the fleet has at the end of a period, in groups that share a price.

use std::collections::{BTreeMap, BTreeSet};

use perstep_config::catalog;
use perstep_config::prices::Provider;

use super::books::Books;

/// Nodes that no price of the user's own can tell apart.
#[derive(Clone, Eq, Ord, PartialEq, PartialOrd)]
pub struct Kind {
    /// How many devices of the model each has.
    pub devices: u32,
    pub provider: Option<Provider>,
    /// Only those that some own price asks about.
    pub labels: BTreeMap<String, String>,
}

/// By the catalog's name of a model, the number of nodes of each kind.
pub type Stock = BTreeMap<&'static str, BTreeMap<Kind, u32>>;

pub(super) fn take(books: &Books<'_>) -> Stock {
    let asked: BTreeSet<&String> =
        books.prices.own.iter().flat_map(|it| it.labels.keys()).collect();
    let mut stock = Stock::new();
    for node in books.nodes.values().map(|node| &node.record) {
        let heard = node.life().is_some_and(|life| life.to >= books.current_from());
        let Some(info) = node.info.as_ref().filter(|_| heard) else { continue };
        let mut models: BTreeMap<&'static str, u32> = BTreeMap::new();
        let devices = Vec::from_iter(node.physical_devices());
        for alike in devices.chunk_by(|a, b| a.model == b.model) {
            if let Some(model) = catalog::find(&alike[0].model) {
                *models.entry(&model.name).or_default() += alike.len() as u32;
            }
        }
        for (model, devices) in models {
            let labels = info.labels.iter().filter(|(key, _)| asked.contains(key));
            let kind = Kind {
                devices,
                provider: info.provider.parse().ok().or(books.prices.provider),
                labels: labels.map(|(key, value)| (key.clone(), value.clone())).collect(),
            };
            *stock.entry(model).or_default().entry(kind).or_default() += 1;
        }
    }
    stock
}
