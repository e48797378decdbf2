//! Keeps decisions and trails in the store's documents, and answers the queries that read them.
//!
//! Nothing is cached, so all advisors of a store see a decision at once. Only people write decisions
//! and exemptions, each in a document of its own. Reviews write only trails.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use perstep_proto::stable_id;
use perstep_proto::v1::*;
use prost::Message;
use tonic::Status;

use super::paging::Page;
use super::queries::{Queries, internal, period};
use crate::decisions::Decisions;
use crate::period::{DAY, Period, millis};
use crate::{outcomes, records};

pub const DECISION: &str = "decision/";
pub const EXEMPTION: &str = "exemption/";
pub const TRAIL: &str = "trail/";

/// Outcomes are listed for a quarter, since a change shows only when its workload runs again.
pub(super) const OUTCOMES_PERIOD: i64 = 90 * DAY;

impl Queries {
    /// The documents under a prefix, by the rest of their names.
    fn stored<M: Message + Default>(&self, prefix: &str) -> Result<BTreeMap<String, M>, Status> {
        self.stored_if(prefix, |_, _| true)
    }

    pub(super) fn stored_if<M: Message + Default>(
        &self,
        prefix: &str,
        wanted: impl Fn(&str, &M) -> bool,
    ) -> Result<BTreeMap<String, M>, Status> {
        let mut found = BTreeMap::new();
        let mut keep = |name: &str, body: Vec<u8>| {
            let record = M::decode(&body[..]).with_context(|| format!("cannot decode {name}"))?;
            let key = &name[prefix.len()..];
            found.extend(wanted(key, &record).then(|| (key.to_owned(), record)));
            Ok(())
        };
        self.store.documents(prefix, &mut keep).map_err(internal)?;
        Ok(found)
    }

    fn keep(&self, name: String, record: Option<&impl Message>) -> Result<(), Status> {
        self.store.put_documents(&[(name, record.map(Message::encode_to_vec))]).map_err(internal)
    }

    pub(super) fn without_trails(&self) -> Result<Decisions, Status> {
        let exemptions = self.stored::<Exemption>(EXEMPTION)?.into_values();
        Ok(Decisions {
            decided: self.stored(DECISION)?,
            exemptions: exemptions.map(|one| (one.workload.clone(), one)).collect(),
            trails: BTreeMap::new(),
        })
    }

    pub(super) fn decisions(&self) -> Result<Decisions, Status> {
        Ok(Decisions { trails: self.stored::<records::Trail>(TRAIL)?, ..self.without_trails()? })
    }

    /// With the trails of this advice alone.
    pub(super) fn decisions_on(&self, advice: &[Recommendation]) -> Result<Decisions, Status> {
        let mut known = self.without_trails()?;
        for key in BTreeSet::from_iter(advice.iter().map(outcomes::trail_key)) {
            let trail = self.stored::<records::Trail>(&format!("{TRAIL}{key}"))?.remove("");
            known.trails.extend(trail.map(|trail| (key, trail)));
        }
        Ok(known)
    }

    pub(super) fn keep_decision(
        &self,
        id: &str,
        decided: Option<&Recommendation>,
    ) -> Result<(), Status> {
        self.keep(format!("{DECISION}{id}"), decided)
    }

    pub(super) fn exemption(&self, workload: &str) -> Result<Option<Exemption>, Status> {
        let body = self.store.document(&exemption_name(workload)).map_err(internal)?;
        let exemption = body.map(|body| Exemption::decode(&body[..])).transpose();
        exemption.context("cannot decode an exemption").map_err(internal)
    }

    pub(super) fn keep_exemption(
        &self,
        workload: &str,
        exemption: Option<&Exemption>,
    ) -> Result<(), Status> {
        self.keep(exemption_name(workload), exemption)
    }

    /// Brings the stored trails up to date, and hands back the week's advice.
    pub fn review(&self) -> Result<Vec<Recommendation>, Status> {
        let known = self.decisions()?;
        let (trails, advice) =
            self.with_week(|week| (outcomes::review(week, &known), week.advice.to_vec()))?;
        let changed = trails.iter().filter(|(key, trail)| known.trails.get(*key) != Some(trail));
        let gone = known.trails.keys().filter(|key| !trails.contains_key(*key));
        let mut keys = Vec::from_iter(changed.map(|(key, _)| key).chain(gone));
        // A review takes long, and only this advisor's other writers have waited for it.
        if !keys.is_empty() && self.store.shared().is_some() {
            let overtaken = overtaken(&known, &self.decisions()?);
            keys.retain(|key| !overtaken.contains(*key));
        }
        let document = |key| (format!("{TRAIL}{key}"), trails.get(key).map(Message::encode_to_vec));
        let documents = Vec::from_iter(keys.into_iter().map(document));
        if !documents.is_empty() {
            self.store.put_documents(&documents).map_err(internal)?;
        }
        Ok(advice)
    }

    pub fn exemptions(
        &self,
        request: ListExemptionsRequest,
    ) -> Result<ListExemptionsResponse, Status> {
        let page = Page::parse(request.page_size, &request.page_token, self.now_ms)?;
        let mut all: Vec<Exemption> = self.stored(EXEMPTION)?.into_values().collect();
        all.sort_by(|a, b| a.subject.cmp(&b.subject));
        let (exemptions, next_page_token) = page.cut(all, |one| one.workload.clone());
        Ok(ListExemptionsResponse { exemptions, next_page_token })
    }

    pub fn outcomes(&self, request: ListOutcomesRequest) -> Result<ListOutcomesResponse, Status> {
        self.outcomes_among(request, || self.all_outcomes())
    }

    /// `all` is called only for a sound request.
    pub fn outcomes_among(
        &self,
        request: ListOutcomesRequest,
        all: impl FnOnce() -> Result<Vec<Outcome>, Status>,
    ) -> Result<ListOutcomesResponse, Status> {
        let page = Page::parse(request.page_size, &request.page_token, self.now_ms)?;
        let period = period(request.period, page.now_ms, OUTCOMES_PERIOD)?;
        let all = within(period, all()?);
        let weekly_saving_usd = outcomes::total(all.iter().flat_map(|o| &o.weekly_saving_usd));
        let weekly_device_hours_freed =
            outcomes::total(all.iter().flat_map(|one| &one.weekly_device_hours_freed));
        let (outcomes, next_page_token) = page.cut(all, |one| {
            let id = one.recommendation.as_ref().map_or("", |advice| &advice.id);
            format!("{id} {:?}", one.change_time.map(millis))
        });
        Ok(ListOutcomesResponse {
            outcomes,
            next_page_token,
            weekly_saving_usd,
            weekly_device_hours_freed,
        })
    }
}

/// The keys of the trails that have been written, or decided on, between two readings.
fn overtaken(before: &Decisions, after: &Decisions) -> BTreeSet<String> {
    let mut keys = BTreeSet::new();
    for (one, other) in [(before, after), (after, before)] {
        let trails = one.trails.iter().filter(|(key, it)| other.trails.get(*key) != Some(it));
        keys.extend(trails.map(|(key, _)| key.clone()));
        let decided = one.decided.iter().filter(|(id, it)| other.decided.get(*id) != Some(it));
        keys.extend(decided.map(|(_, advice)| outcomes::trail_key(advice)));
        let exempt = one.exemptions.keys().filter(|it| !other.exemptions.contains_key(*it));
        keys.extend(exempt.map(|workload| stable_id([workload])));
    }
    keys
}

/// The changes made in a period, and the advice that is awaited.
pub(super) fn within(period: Period, mut all: Vec<Outcome>) -> Vec<Outcome> {
    all.retain(|one| one.change_time.is_none_or(|time| period.contains(millis(time))));
    all
}

/// A workload's key can be any text, so its hash stands in the name.
fn exemption_name(workload: &str) -> String {
    format!("{EXEMPTION}{}", stable_id([workload]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trail_is_overtaken_by_a_write_a_decision_or_an_exemption_and_by_nothing_else() {
        let of = |workload: &str| stable_id([workload]);
        let decided = |workload: &str| {
            let advice = Recommendation { workload: Some(workload.into()), ..Default::default() };
            (workload.to_owned(), advice)
        };
        let trail = |workload, open| (of(workload), records::Trail { open, changes: Vec::new() });
        let before = Decisions {
            decided: [decided("same"), decided("reopened")].into(),
            exemptions: BTreeMap::new(),
            trails: [trail("same", None), trail("written", None), trail("removed", None)].into(),
        };
        let after = Decisions {
            decided: [decided("same"), decided("accepted")].into(),
            exemptions: [("exempted".into(), Exemption::default())].into(),
            trails: [trail("same", None), trail("written", Some(Default::default()))].into(),
        };
        let expected = ["reopened", "accepted", "exempted", "written", "removed"].map(of);
        assert_eq!(overtaken(&before, &after), expected.into());
    }
}
