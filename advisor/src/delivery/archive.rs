//! Keeps reports, and what became of each, in the store's documents.

use anyhow::{Context, Result};
use jiff::civil::Date;
use perstep_config::ReportConfig;
use perstep_proto::stable_id;
use perstep_proto::v1::{DeliveryState, Report, StoredReport};
use prost::Message;

use super::schedule::Slot;
use crate::period::{Period, millis};
use crate::records::ReportOrigin;
use crate::store::Store;

pub const ORIGIN: &str = "report-origin";
/// A report's entry is apart from its body, so that listing and retrying read and write little.
pub const ENTRY: &str = "report/";
pub const BODY: &str = "report-body/";

#[derive(Clone, Copy)]
pub struct Archive<'a>(pub &'a dyn Store);

/// Fit for a file's name, a URL and a Message-ID, whatever the team is called.
pub fn id(date: Date, team: Option<&str>) -> String {
    let Some(team) = team else { return date.to_string() };
    let words = team.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let words: String = words.map(|word| format!("{}-", word.to_lowercase())).collect();
    format!("{date}-{words}{}", &stable_id([team])[..8])
}

pub fn period(entry: &StoredReport) -> Period {
    Period::new(entry.start_time.map_or(0, millis), entry.end_time.map_or(0, millis))
}

/// The next report after those in `entries`. Reports that end after `now_ms` are passed over, so
/// that a clock which was once years ahead does not silence the years between.
pub fn next_slot(
    entries: &[StoredReport],
    config: &ReportConfig,
    since_ms: i64,
    now_ms: i64,
) -> Result<Slot> {
    let ends = entries.iter().filter(|entry| entry.team.is_none()).map(|entry| period(entry).to);
    match ends.filter(|end| *end <= now_ms).max() {
        Some(end) => Slot::following(config, end),
        None => Slot::first(config, since_ms),
    }
}

impl Archive<'_> {
    fn read<M: Message + Default>(self, name: &str) -> Result<Option<M>> {
        let record = self.0.document(name)?.map(|body| M::decode(&body[..])).transpose();
        record.with_context(|| format!("cannot decode {name}"))
    }

    pub fn origin(self) -> Result<Option<ReportOrigin>> {
        self.read(ORIGIN)
    }

    pub fn put_origin(self, origin: &ReportOrigin) -> Result<()> {
        self.0.put_documents(&[(ORIGIN.to_owned(), Some(origin.encode_to_vec()))])
    }

    /// Oldest first, with the fleet's before its teams'.
    pub fn entries(self) -> Result<Vec<StoredReport>> {
        let mut entries = Vec::new();
        self.0.documents(ENTRY, &mut |name, body| {
            let entry = StoredReport::decode(&body[..]);
            entries.push(entry.with_context(|| format!("cannot decode {name}"))?);
            Ok(())
        })?;
        Ok(entries)
    }

    pub fn entry(self, id: &str) -> Result<Option<StoredReport>> {
        self.read(&format!("{ENTRY}{id}"))
    }

    pub fn body(self, id: &str) -> Result<Option<Report>> {
        self.read(&format!("{BODY}{id}"))
    }

    /// The body is durable first, so no entry is without one.
    pub fn add(self, entry: &StoredReport, body: &Report) -> Result<()> {
        self.0.put_documents(&[(format!("{BODY}{}", entry.id), Some(body.encode_to_vec()))])?;
        self.update(entry)
    }

    pub fn update(self, entry: &StoredReport) -> Result<()> {
        self.0.put_documents(&[(format!("{ENTRY}{}", entry.id), Some(entry.encode_to_vec()))])
    }

    pub fn remove(self, id: &str) -> Result<()> {
        self.0.put_documents(&[BODY, ENTRY].map(|prefix| (format!("{prefix}{id}"), None)))
    }

    /// How many deliveries have failed and are still being tried.
    pub fn failing(self) -> Result<usize> {
        let deliveries = self.entries()?.into_iter().flat_map(|entry| entry.deliveries);
        Ok(deliveries.filter(|delivery| delivery.state() == DeliveryState::Retrying).count())
    }
}
