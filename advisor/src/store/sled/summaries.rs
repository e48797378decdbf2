//! Evidence and ledgers, partitioned by the time that they describe.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use anyhow::{Context, Result};
use perstep_proto::stable_id;
use perstep_proto::v1::Roster;
use prost::Message;

use super::shelf::{Changes, Key};
use super::tier::Tier;
use crate::analysis::evidence::NodeMinute;
use crate::period::{DAY, HOUR, Period, WEEK};
use crate::records::{Minute, NodeHour};
use crate::store::minutes::{pack, unpack};

/// The time that one partition covers.
pub const EVIDENCE_PARTITION: i64 = DAY;
pub const LEDGER_PARTITION: i64 = WEEK;
/// An old partition that is still being written, as by a backlog, stays until it has rested this long.
const REST: i64 = HOUR;

pub const MINUTE: u8 = b'm';
pub const ROSTER: u8 = b'r';
pub const LEDGER: u8 = b'l';

fn minute_key(node_id: &str, start_ms: i64) -> Key {
    Key::new(MINUTE).text(node_id).number(start_ms)
}

pub fn ledger_key(hour_ms: i64) -> Key {
    Key::new(LEDGER).number(hour_ms)
}

/// The existing partitions that `period` touches.
pub fn touched(tier: &Tier, length: i64, period: Period) -> impl Iterator<Item = i64> {
    let touches =
        move |id: &i64| Period::new(id * length, (id + 1) * length).overlap(period).is_some();
    tier.ids().into_iter().filter(touches)
}

pub fn put_evidence(tier: &Tier, node_id: &str, minutes: Vec<NodeMinute>) -> Result<()> {
    let day = |evidence: &NodeMinute| evidence.minute.start_ms.div_euclid(EVIDENCE_PARTITION);
    for run in minutes.chunk_by(|a, b| day(a) == day(b) && Arc::ptr_eq(&a.roster, &b.roster)) {
        let (id, roster) = (day(&run[0]), &*run[0].roster);
        let roster_id = stable_id([roster.encode_to_vec()]);
        let roster_key = Key::new(ROSTER).text(&roster_id);
        let mut changes = Changes::default();
        if tier.create(id)?.get::<()>(&roster_key)?.is_none() {
            changes.put(roster_key, roster);
        }
        for NodeMinute { minute, .. } in run {
            let stored = Minute { roster_id: roster_id.clone(), ..pack(minute) };
            changes.put(minute_key(node_id, minute.start_ms), &stored);
        }
        tier.apply(id, changes)?;
    }
    Ok(())
}

pub fn evidence(tier: &Tier, node_id: &str, period: Period) -> Result<Vec<NodeMinute>> {
    let mut found = Vec::new();
    for id in touched(tier, EVIDENCE_PARTITION, period) {
        let Some(shelf) = tier.get(id)? else { continue };
        let mut minutes: Vec<Minute> = Vec::new();
        shelf.scan(
            &minute_key(node_id, period.from),
            &minute_key(node_id, period.to),
            |_, minute| {
                minutes.push(minute);
                Ok(())
            },
        )?;
        let mut rosters: BTreeMap<String, Arc<Roster>> = BTreeMap::new();
        for mut minute in minutes {
            let roster = match rosters.entry(std::mem::take(&mut minute.roster_id)) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(new) => {
                    let roster = shelf.get(&Key::new(ROSTER).text(new.key()))?;
                    new.insert(Arc::new(roster.context("a minute's roster is missing")?)).clone()
                }
            };
            found.push(NodeMinute { roster, minute: unpack(minute)? });
        }
    }
    Ok(found)
}

pub fn put_ledgers(tier: &Tier, ledgers: &[NodeHour]) -> Result<()> {
    for hour in ledgers.chunk_by(|a, b| a.start_ms == b.start_ms) {
        let mut changes = Changes::default();
        for ledger in hour {
            let node = ledger.node.as_ref().context("a ledger names no node")?;
            changes.put(ledger_key(ledger.start_ms).text(&node.id), ledger);
        }
        tier.apply(hour[0].start_ms.div_euclid(LEDGER_PARTITION), changes)?;
    }
    tier.sync()
}

pub fn ledgers(
    tier: &Tier,
    period: Period,
    node_ids: Option<&[&str]>,
    visit: &mut dyn FnMut(NodeHour),
) -> Result<()> {
    for id in touched(tier, LEDGER_PARTITION, period) {
        let Some(shelf) = tier.get(id)? else { continue };
        let week = Period::new(id * LEDGER_PARTITION, (id + 1) * LEDGER_PARTITION);
        // An hour at a time, so that a long report does not hold up the writer.
        for hour in week.units(HOUR).filter(|hour| period.contains(hour.from)) {
            match node_ids {
                None => shelf.all(&ledger_key(hour.from))?.into_iter().for_each(&mut *visit),
                Some(node_ids) => {
                    for node_id in node_ids {
                        shelf
                            .get(&ledger_key(hour.from).text(node_id))?
                            .into_iter()
                            .for_each(&mut *visit);
                    }
                }
            }
        }
    }
    Ok(())
}

/// Removes the partitions of `length` that ended before `cutoff_ms`.
pub fn expire(tier: &Tier, length: i64, cutoff_ms: i64, now_ms: i64) -> Result<()> {
    let expired =
        |(id, written): &(i64, i64)| (id + 1) * length <= cutoff_ms && now_ms - written >= REST;
    tier.written(now_ms).into_iter().filter(expired).try_for_each(|(id, _)| tier.expire(id))
}
