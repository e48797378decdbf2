//! Reads the whole fleet's ledgers. Other threads fetch the coming hours, while the caller's decodes
//! one ledger after another into the same memory.

use std::num::NonZero;
use std::sync::mpsc::{channel, sync_channel};
use std::thread;

use anyhow::{Context, Result};

use super::shelf::Shelf;
use super::summaries::{LEDGER_PARTITION, ledger_key, touched};
use super::tier::Tier;
use crate::period::{HOUR, Period};
use crate::records::NodeHour;
use crate::store::Detail;
use crate::wire::refill_ledger;

/// More would fetch ledgers faster than one thread adds them up.
const MOST_READERS: usize = 2;

/// An hour's ledgers, encoded.
#[derive(Default)]
struct Hour {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Hour {
    fn fetch(mut self, shelf: &Shelf, hour_ms: i64) -> Result<Self> {
        self.bytes.clear();
        self.ends.clear();
        let key = ledger_key(hour_ms);
        shelf.scan_encoded(&key, &key.end(), |_, ledger| {
            self.bytes.extend_from_slice(ledger);
            self.ends.push(self.bytes.len());
            Ok(())
        })?;
        Ok(self)
    }

    fn ledgers(&self) -> impl Iterator<Item = &[u8]> {
        let starts = [&0].into_iter().chain(&self.ends);
        starts.zip(&self.ends).map(|(start, end)| &self.bytes[*start..*end])
    }
}

pub fn visit(
    tier: &Tier,
    period: Period,
    needed: Detail,
    visit: &mut dyn FnMut(&NodeHour),
) -> Result<()> {
    let readers = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_READERS);
    let mut ledger = NodeHour::default();
    for id in touched(tier, LEDGER_PARTITION, period) {
        let Some(shelf) = tier.get(id)? else { continue };
        let week = Period::new(id * LEDGER_PARTITION, (id + 1) * LEDGER_PARTITION);
        let starts = week.units(HOUR).map(|hour| hour.from);
        let hours = Vec::from_iter(starts.filter(|start| period.contains(*start)));
        thread::scope(|scope| -> Result<()> {
            let mut queues = Vec::new();
            for first in 0..readers.min(hours.len()) {
                let ((sender, fetched), (spent, spare)) = (sync_channel(1), channel::<Hour>());
                let (shelf, own) = (&shelf, hours[first..].iter().step_by(readers));
                thread::Builder::new().spawn_scoped(scope, move || {
                    own.map(|hour_ms| spare.try_recv().unwrap_or_default().fetch(shelf, *hour_ms))
                        .all(|hour| sender.send(hour).is_ok())
                })?;
                queues.push((fetched, spent));
            }
            for (fetched, spent) in queues.iter().cycle().take(hours.len()) {
                let hour = fetched.recv().context("a reader of ledgers has failed")??;
                for bytes in hour.ledgers() {
                    refill_ledger(&mut ledger, bytes, needed)
                        .with_context(|| shelf.fault("decode"))?;
                    visit(&ledger);
                }
                // Its reader may have finished.
                let _ = spent.send(hour);
            }
            Ok(())
        })?;
    }
    Ok(())
}
