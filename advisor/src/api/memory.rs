//! Keeps decisions and trails in the store's documents, and answers the queries that read them.

use std::collections::BTreeMap;

use anyhow::Context;
use perstep_proto::stable_id;
use perstep_proto::v1::*;
use prost::Message;
use tonic::Status;

use super::paging::Page;
use super::queries::{Queries, internal, period};
use crate::analysis::job;
use crate::decisions::Decisions;
use crate::outcomes::{self, Week};
use crate::period::{DAY, Period, WEEK, millis};
use crate::{advice, records};

pub const DECISION: &str = "decision/";
pub const EXEMPTION: &str = "exemption/";
pub const TRAIL: &str = "trail/";

/// Outcomes are listed for a quarter, since a change shows only when its workload runs again.
pub(super) const OUTCOMES_PERIOD: i64 = 90 * DAY;

impl Queries {
    /// The documents under a prefix, by the rest of their names.
    fn stored<M: Message + Default>(&self, prefix: &str) -> Result<BTreeMap<String, M>, Status> {
        let mut found = BTreeMap::new();
        let mut keep = |name: &str, body: Vec<u8>| {
            let record = M::decode(&body[..]).with_context(|| format!("cannot decode {name}"))?;
            found.insert(name[prefix.len()..].to_owned(), record);
            Ok(())
        };
        self.store.documents(prefix, &mut keep).map_err(internal)?;
        Ok(found)
    }

    fn keep(&self, name: String, record: Option<&impl Message>) -> Result<(), Status> {
        self.store.put_documents(&[(name, record.map(Message::encode_to_vec))]).map_err(internal)
    }

    pub(super) fn decisions(&self) -> Result<Decisions, Status> {
        let exemptions = self.stored::<Exemption>(EXEMPTION)?.into_values();
        Ok(Decisions {
            decided: self.stored(DECISION)?,
            exemptions: exemptions.map(|one| (one.workload.clone(), one)).collect(),
            trails: self.stored::<records::Trail>(TRAIL)?,
        })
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

    /// Looks at the last 7 days with all their advice, hidden or not.
    pub(super) fn with_week<T>(&self, look: impl FnOnce(&Week<'_>) -> T) -> Result<T, Status> {
        let mut books = self.books(Period::new(self.now_ms - WEEK, self.now_ms), None)?;
        let records = self.records(&books)?;
        self.recall(&mut books, &records)?;
        let runs = job::runs(&books, &records);
        let advice = advice::for_fleet(&books, &runs, &self.policy).recommendations;
        Ok(look(&Week { books: &books, runs: &runs, advice: &advice, now_ms: self.now_ms }))
    }

    /// Brings the stored trails up to date, and hands back the week's advice.
    pub fn review(&self) -> Result<Vec<Recommendation>, Status> {
        let known = self.decisions()?;
        let (trails, advice) =
            self.with_week(|week| (outcomes::review(week, &known), week.advice.to_vec()))?;
        let changed = trails.iter().filter(|(key, trail)| known.trails.get(*key) != Some(trail));
        let changed = changed.map(|(key, trail)| (key, Some(trail.encode_to_vec())));
        let gone = known.trails.keys().filter(|key| !trails.contains_key(*key));
        let documents = changed.chain(gone.map(|key| (key, None)));
        let documents: Vec<_> =
            documents.map(|(key, body)| (format!("{TRAIL}{key}"), body)).collect();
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

    /// The changes made in a period, and the advice that is awaited. It judges the latest runs too,
    /// and stores nothing.
    pub(super) fn outcomes_in(&self, period: Period) -> Result<Vec<Outcome>, Status> {
        let mut known = self.decisions()?;
        known.trails = self.with_week(|week| outcomes::review(week, &known))?;
        let mut all = outcomes::list(&known);
        all.retain(|one| one.change_time.is_none_or(|time| period.contains(millis(time))));
        Ok(all)
    }

    pub fn outcomes(&self, request: ListOutcomesRequest) -> Result<ListOutcomesResponse, Status> {
        let page = Page::parse(request.page_size, &request.page_token, self.now_ms)?;
        let period = period(request.period, page.now_ms, OUTCOMES_PERIOD)?;
        let all = self.outcomes_in(period)?;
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

/// A workload's key can be any text, so its hash stands in the name.
fn exemption_name(workload: &str) -> String {
    format!("{EXEMPTION}{}", stable_id([workload]))
}
