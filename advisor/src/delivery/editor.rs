//! Makes each report once, when it has fallen due and its data is in.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use perstep_config::AdvisorConfig;
use perstep_proto::v1::{self, GetReportRequest, Report, StoredReport, Team};

use super::archive::{self, Archive};
use super::destination::Destination;
use super::schedule::Slot;
use crate::api::Queries;
use crate::period::{DAY, HOUR, MINUTE, Period, floor, timestamp};
use crate::report;
use crate::store::Store;
use crate::summariser::Summariser;

/// After a long downtime only the latest reports are made, so that no inbox is flooded.
const MOST_MISSED: usize = 8;
/// Twice an agent's longest wait to reconnect. If no data comes for this long, none is on its way.
const QUIET: i64 = MINUTE;
/// A slow link holds up the report no longer than this.
const LONGEST_WAIT: i64 = 30 * MINUTE;

pub struct Editor {
    store: Arc<dyn Store>,
    summariser: Arc<Summariser>,
    wait: Option<Wait>,
}

/// The wait for agents to deliver what they have of a report's time.
#[derive(Clone, Copy)]
struct Wait {
    began_ms: i64,
    /// The node-time that had arrived, and when that last changed.
    heard_ms: i64,
    changed_ms: i64,
}

/// Ledgers from before this may have expired.
pub(super) fn horizon(config: &AdvisorConfig, now_ms: i64) -> i64 {
    floor(now_ms - i64::from(config.retention.ledger_days) * DAY, HOUR) + HOUR
}

impl Editor {
    pub fn new(store: Arc<dyn Store>, summariser: Arc<Summariser>) -> Self {
        Self { store, summariser, wait: None }
    }

    /// Stores the reports that have fallen due after `since_ms`, unless their data is still arriving.
    pub fn look(&mut self, config: &AdvisorConfig, since_ms: i64, now_ms: i64) -> Result<()> {
        let slots = self.due(config, since_ms, now_ms)?;
        let Some(last) = slots.last() else {
            self.wait = None;
            return Ok(());
        };
        self.summariser.catch_up()?;
        if self.is_settled(last.period.to, now_ms)? {
            self.make(&slots, config, now_ms)?;
            self.wait = None;
        }
        Ok(())
    }

    pub fn due(&self, config: &AdvisorConfig, since_ms: i64, now_ms: i64) -> Result<Vec<Slot>> {
        let entries = Archive(&*self.store).entries()?;
        let mut slots = Vec::new();
        let mut slot = archive::next_slot(&entries, &config.report, since_ms, now_ms)?;
        while slot.due_ms <= now_ms {
            slots.push(slot);
            slot = Slot::following(&config.report, slot.period.to)?;
        }
        // With the clock set back, a new schedule could name time that has been reported.
        let fleet = || entries.iter().filter(|entry| entry.team.is_none()).map(archive::period);
        slots.retain(|slot| fleet().all(|reported| reported.overlap(slot.period).is_none()));
        Ok(slots)
    }

    fn is_settled(&mut self, end_ms: i64, now_ms: i64) -> Result<bool> {
        let mut nodes = self.store.nodes()?;
        nodes.retain(|node| !node.is_imported());
        let all_past = nodes.iter().all(|node| node.life().is_none_or(|life| life.to >= end_ms));
        let sightings = nodes.iter().flat_map(|node| &node.sightings);
        let heard_ms =
            sightings.map(|one| Period::new(one.from_ms, one.to_ms.min(end_ms)).ms()).sum();
        let fresh = Wait { began_ms: now_ms, heard_ms, changed_ms: now_ms };
        let wait = match self.wait.filter(|wait| wait.changed_ms <= now_ms) {
            Some(wait) if wait.heard_ms == heard_ms => wait,
            Some(wait) => Wait { began_ms: wait.began_ms, ..fresh },
            None => fresh,
        };
        self.wait = Some(wait);
        Ok(all_past && !nodes.is_empty()
            || now_ms - wait.changed_ms >= QUIET
            || now_ms - wait.began_ms >= LONGEST_WAIT)
    }

    pub fn make(&self, slots: &[Slot], config: &AdvisorConfig, now_ms: i64) -> Result<()> {
        // A report on expired ledgers would call a busy week empty.
        let kept = Period::new(horizon(config, now_ms), i64::MAX);
        let latest = slots[slots.len().saturating_sub(MOST_MISSED)..].iter();
        let wanted: Vec<Slot> = latest
            .filter_map(|slot| Some(Slot { period: slot.period.overlap(kept)?, ..*slot }))
            .collect();
        if wanted.len() < slots.len() {
            let (missed, made) = (slots.len(), wanted.len());
            tracing::warn!("{missed} weekly reports were missed; making only the latest {made}");
        }
        let (prices, policy) = (config.price_book(), config.policy());
        let queries = Queries { store: self.store.clone(), prices, policy, now_ms };
        let teams = config.report.teams.iter().cloned();
        let teams = Vec::from_iter(teams.map(|t| Team {
            name: t.name,
            accounts: t.accounts,
            users: t.users,
        }));
        // The fleet's comes last, since it marks the week as done.
        let teams = Vec::from_iter(teams.iter().map(Some).chain([None]));
        for slot in wanted {
            let (start_time, end_time) =
                (Some(timestamp(slot.period.from)), Some(timestamp(slot.period.to)));
            let request = GetReportRequest {
                period: Some(v1::Period { start_time, end_time }),
                team: None,
                time_zone: config.report.time_zone.iana_name().unwrap_or_default().to_owned(),
            };
            let made = queries.team_reports(&request, &teams);
            let made = made.map_err(|status| anyhow!("{}", status.message()))?;
            for body in &made {
                self.keep(config, slot, body, &made[made.len() - 1], now_ms)?;
            }
        }
        Ok(())
    }

    fn keep(
        &self,
        config: &AdvisorConfig,
        slot: Slot,
        body: &Report,
        fleet: &Report,
        now_ms: i64,
    ) -> Result<()> {
        let (archive, name) = (Archive(&*self.store), body.team.as_ref().map(|it| it.name.clone()));
        let id = archive::id(slot.date, name.as_deref());
        if archive.entry(&id)?.is_some() {
            return Ok(());
        }
        for hint in report::misspellings(body, fleet) {
            tracing::warn!("report {id}: {hint}");
        }
        let destinations = Destination::all(config, name.as_deref());
        let entry = StoredReport {
            deliveries: destinations.iter().map(|one| one.pending(name.as_deref())).collect(),
            id,
            team: name,
            start_time: Some(timestamp(slot.period.from)),
            end_time: Some(timestamp(slot.period.to)),
            create_time: Some(timestamp(now_ms)),
            subject: report::subject(body),
        };
        archive.add(&entry, body)
    }
}
