//! Books the time in which nodes sent nothing: as paid `NO_DATA`, or as unobserved.

use std::collections::BTreeMap;

use perstep_config::prices::Rental;
use perstep_proto::v1::{Basis, Cause, NodeInfo};

use super::books::{BETWEEN_BATCHES, Books};
use super::namesakes::Elsewhere;
use super::nodes::Silence;
use super::twins::Twins;
use crate::period::{HOUR, Period, without};
use crate::records::{Entry, NodeHour, NodeRecord, Tally};

impl Books<'_> {
    /// The day on which the configuration retires a node. One that was first heard after that day
    /// is another node, which took the name.
    pub(super) fn retired_at(&self, record: &NodeRecord) -> Option<i64> {
        let mut keys = [record.id(), record.name()].into_iter();
        let day = keys.find_map(|key| self.prices.retired.get(key))?.0;
        (day > record.life()?.from).then_some(day)
    }

    /// Silence within a boot is paid. Other silence is paid on owned and committed devices, and
    /// else is unobserved if the node was `heard` in the period; it ends with the node's service.
    pub(super) fn add_silences(
        &mut self,
        record: &NodeRecord,
        heard: bool,
        ended_ms: Option<i64>,
        twins: &Twins,
        elsewhere: &Elsewhere,
    ) {
        let (Some(node), Some(life)) = (&record.info, record.known_life()) else { return };
        let service = Period::new(life.from, ended_ms.unwrap_or(i64::MAX));
        let may_be_prepaid = self
            .prices
            .own
            .iter()
            .any(|price| price.terms.is_prepaid() && price.fits(&node.labels));
        let mut models: BTreeMap<&str, u32> = BTreeMap::new();
        for device in record.physical_devices() {
            *models.entry(&device.model).or_default() += 1;
        }

        let own = |Silence { time, paid }| {
            let left = twins.unaccounted(&node.id, time).into_iter();
            let left = left.flat_map(move |time| without(time, elsewhere.times(paid)));
            left.map(move |time| Silence { time, paid })
        };
        for silence in record.silences(self.now).into_iter().flat_map(own) {
            let Some(time) = silence.time.overlap(self.period) else { continue };
            if silence.paid {
                self.pay(node, &models, time, true);
                continue;
            }
            let between_batches = silence.time.to == self.now
                && service.to > self.now
                && silence.time.ms() < BETWEEN_BATCHES;
            let Some(time) = time.overlap(service).filter(|_| !between_batches) else { continue };
            let unpaid = match may_be_prepaid {
                true => self.pay(node, &models, time, false),
                false => time.seconds() * f64::from(models.values().sum::<u32>()),
            };
            if heard {
                self.unobserved_device_seconds += unpaid;
            }
        }
    }

    /// Books all devices or the prepaid ones, and gives the device-seconds of the rest. It goes by
    /// the hour, since a price can change within a long gap.
    fn pay(
        &mut self,
        node: &NodeInfo,
        models: &BTreeMap<&str, u32>,
        time: Period,
        all: bool,
    ) -> f64 {
        let mut unpaid = 0.0;
        for hour in time.units(HOUR) {
            let mut entries = Vec::new();
            for (&model, &node_devices) in models {
                let seconds =
                    hour.overlap(time).map_or(0.0, Period::seconds) * f64::from(node_devices);
                let (provider, labels) = (node.provider.parse().ok(), &node.labels);
                let rental = Rental { model, node_devices, provider, labels, at_ms: hour.from };
                if !all && !self.prices.own_price(rental).is_some_and(|own| own.terms.is_prepaid())
                {
                    unpaid += seconds;
                    continue;
                }
                let mut tally = Tally::default();
                tally.book(Cause::NoData, Basis::Inferred, seconds);
                entries.push(Entry {
                    model: model.into(),
                    node_devices,
                    tally: Some(tally),
                    ..Entry::default()
                });
            }
            if !entries.is_empty() {
                let node = Some(node.clone());
                self.add(&NodeHour { start_ms: hour.from, node, entries, ..NodeHour::default() });
            }
        }
        unpaid
    }
}
