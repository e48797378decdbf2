//! Whether one record can be trusted, whatever the others say. Readers index by a record's positions.

use anyhow::{Context, Error, Result, ensure};
use perstep_proto::v1;
use prost::Message;

use crate::analysis::{facts, positions};
use crate::api::{DECISION, EXEMPTION, TRAIL};
use crate::delivery::archive::{BODY, ENTRY, ORIGIN};
use crate::period::{DAY, HOUR, MINUTE, seconds};
use crate::records::{self, CauseTime, Document, Evidence, NodeHour, Samples};
use crate::store::sled::unpack;

/// Sums of the same device-seconds in another order differ by less than this.
pub const ROUNDING_SECONDS: f64 = 0.01;
/// The start of the year 2200. Arithmetic on earlier times cannot overflow.
const LATEST_MS: i64 = 84_006 * DAY;

pub fn id(text: &str) -> Result<()> {
    ensure!(!text.is_empty() && !text.contains('\0'), "its id is empty or holds a NUL");
    Ok(())
}

pub fn time(ms: i64, unit: i64) -> Result<()> {
    ensure!((0..LATEST_MS).contains(&ms) && ms % unit == 0, "its time is impossible");
    Ok(())
}

fn samples_of(facts: &records::Facts) -> Result<u64> {
    let roster = facts.roster.as_ref().context("it has no roster")?;
    positions::check_facts(roster, facts).map_err(Error::msg)?;
    Ok(facts.frames.iter().map(|frame| (frame.end_ms.len() * frame.columns.len()) as u64).sum())
}

/// Gives the number of samples. Limits of ingest do not apply, since they may have changed since.
pub fn batch(batch: &v1::Batch) -> Result<u64> {
    let extent = facts::extent(batch);
    id(facts::node_id(batch)).and(time(extent.from, 1)).and(time(extent.to, 1))?;
    ensure!(extent.ms() <= DAY, "it covers over a day");
    samples_of(&batch.clone().into())
}

/// Gives the number of samples.
pub fn samples(samples: &Samples) -> Result<u64> {
    id(&samples.node_id).and(time(samples.from_ms, 1)).and(time(samples.to_ms, 1))?;
    samples_of(&unpack(samples.block.clone().context("it has no block")?)?)
}

pub fn evidence(evidence: &Evidence) -> Result<()> {
    id(&evidence.node_id)?;
    let roster = evidence.roster.as_ref().context("it has no roster")?;
    evidence.minutes.iter().try_for_each(|minute| {
        time(minute.start_ms, MINUTE)?;
        let spans = || minute.spans.iter();
        let inside = spans().all(|it| it.from_ms <= it.to_ms && i64::from(it.to_ms) <= MINUTE);
        ensure!(inside, "a span lies outside its minute");
        let mut holders = spans().flat_map(|span| &span.holders);
        positions::check(roster, &[], &minute.holdings, &minute.steps, &minute.events)
            .and(spans().try_for_each(|span| positions::device(roster, span.device)))
            .and(holders.try_for_each(|at| positions::holder(roster, *at)))
            .map_err(Error::msg)
    })
}

/// Gives the device-seconds that it books.
pub fn ledger(ledger: &NodeHour) -> Result<f64> {
    id(&ledger.node.as_ref().context("it names no node")?.id).and(time(ledger.start_ms, HOUR))?;
    let sum = |causes: &[CauseTime]| {
        let possible = |row: &CauseTime| row.seconds.is_finite() && row.seconds > -ROUNDING_SECONDS;
        ensure!(causes.iter().all(possible), "it books a time that is negative or no number");
        Ok(causes.iter().map(|row| row.seconds).sum::<f64>())
    };
    let mut total = 0.0;
    for entry in &ledger.entries {
        let booked = sum(entry.tally.as_ref().map_or(&[], |tally| &tally.causes))?;
        let ranks = entry.ranks.iter().map(|rank| sum(&rank.causes)).sum::<Result<f64>>()?;
        ensure!(
            entry.job_id.is_empty() || (booked - ranks).abs() <= ROUNDING_SECONDS,
            "it does not balance: job {} has {booked:.2} device-seconds, and its devices {ranks:.2}",
            entry.job_id
        );
        let most = f64::from(entry.node_devices.max(entry.devices)) * seconds(HOUR);
        ensure!(booked <= most + ROUNDING_SECONDS, "it books more time than its devices had");
        total += booked;
    }
    Ok(total)
}

pub fn document(Document { name, body }: &Document) -> Result<()> {
    type Decode = fn(&[u8]) -> Result<()>;
    fn decodes<M: Message + Default>(body: &[u8]) -> Result<()> {
        Ok(M::decode(body).map(drop)?)
    }
    let kinds: [(&str, Decode); 6] = [
        (DECISION, decodes::<v1::Recommendation>),
        (EXEMPTION, decodes::<v1::Exemption>),
        (TRAIL, decodes::<records::Trail>),
        (ENTRY, decodes::<v1::StoredReport>),
        (BODY, decodes::<v1::Report>),
        (ORIGIN, decodes::<records::ReportOrigin>),
    ];
    id(name)?;
    kinds.iter().filter(|kind| name.starts_with(kind.0)).try_for_each(|(_, decode)| decode(body))
}
