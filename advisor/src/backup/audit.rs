//! Checks the items of an export, each by itself and against the others.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use perstep_proto::v1::Batch;

use super::soundness::{self, ROUNDING_SECONDS};
use crate::analysis::evidence::NodeMinute;
use crate::analysis::facts;
use crate::analysis::payers::{Share, job_id, nameless_holder, shares};
use crate::analysis::twins::Twins;
use crate::delivery::archive::{BODY, ENTRY};
use crate::period::{DAY, HOUR, floor};
use crate::records::item::Kind;
use crate::records::{Evidence, NodeHour, NodeRecord};

#[derive(Debug, Default, PartialEq)]
pub struct Findings {
    pub nodes: u64,
    pub jobs: u64,
    pub ledgers: u64,
    pub minutes: u64,
    pub samples: u64,
    pub documents: u64,
    pub unsummarised: u64,
    /// Each says what is damaged, and where.
    pub faults: Vec<String>,
}

#[derive(Default)]
pub struct Audit {
    found: Findings,
    nodes: Vec<NodeRecord>,
    node_ids: HashSet<String>,
    job_ids: HashSet<String>,
    report_bodies: HashSet<String>,
    /// The weight and device-seconds of the evidence of each hour and node whose ledger has not come.
    unbooked: BTreeMap<(i64, String), (u64, f64)>,
    first_ledger_ms: Option<i64>,
    /// Hours with work pending, whose ledgers need not agree with their evidence.
    open_hours: BTreeSet<i64>,
    /// What a later item may yet explain, each with the first ledger that raised it.
    strange_nodes: BTreeMap<String, String>,
    strange_jobs: BTreeMap<String, String>,
    disagreements: Vec<Disagreement>,
}

struct Disagreement {
    hour_ms: i64,
    node_id: String,
    booked: f64,
    measured: f64,
}

pub fn place(what: &str, node_id: &str, ms: i64) -> String {
    let time =
        jiff::Timestamp::from_millisecond(ms).map_or(format!("{ms} ms"), |it| it.to_string());
    format!("the {what} of node {node_id:?} at {time}")
}

impl Audit {
    /// Whether the item is sound in itself.
    pub fn admit(&mut self, item: &Kind) -> bool {
        self.check(item).map_err(|fault| self.found.faults.push(format!("{fault:#}"))).is_ok()
    }

    fn check(&mut self, item: &Kind) -> Result<()> {
        match item {
            Kind::Job(job) => {
                soundness::id(&job.id).context("a job's record")?;
                // The part after which a job is named may expire before the others.
                self.job_ids.extend([job.id.clone(), job.part_of.clone()]);
                self.found.jobs += u64::from(job.part_of.is_empty());
            }
            Kind::Node(node) => {
                soundness::id(node.id()).context("a node's record")?;
                self.node_ids.insert(node.id().into());
                self.nodes.push(node.clone());
                self.found.nodes += 1;
            }
            Kind::Stale(stale) => {
                let sound = soundness::id(&stale.node_id).and(soundness::time(stale.hour_ms, HOUR));
                sound.with_context(|| place("stale mark", &stale.node_id, stale.hour_ms))?;
                self.open_hours.insert(stale.hour_ms);
            }
            Kind::Samples(samples) => {
                let at = || place("samples", &samples.node_id, samples.from_ms);
                self.found.samples += soundness::samples(samples).with_context(at)?;
            }
            Kind::Evidence(evidence) => self.evidence(evidence)?,
            Kind::Ledger(ledger) => self.ledger(ledger)?,
            Kind::Document(document) => {
                let name = &document.name;
                soundness::document(document).with_context(|| format!("the document {name:?}"))?;
                self.report_bodies.extend(name.strip_prefix(BODY).map(String::from));
                if name.strip_prefix(ENTRY).is_some_and(|id| !self.report_bodies.contains(id)) {
                    bail!("the document {name:?}: the report itself is missing");
                }
                self.found.documents += 1;
            }
            Kind::Arrival(arrival) => {
                let batch = arrival.batch.as_ref().context("a batch is missing")?;
                let at = || place("batch", facts::node_id(batch), batch.from_ms);
                self.found.samples += soundness::batch(batch).with_context(at)?;
                if !arrival.summarised {
                    self.pending(batch);
                }
            }
            Kind::Damage(damage) => bail!("{damage}"),
        }
        Ok(())
    }

    fn evidence(&mut self, evidence: &Evidence) -> Result<()> {
        let first_ms = evidence.minutes.first().map_or(0, |minute| minute.start_ms);
        let at = || place("evidence", &evidence.node_id, first_ms);
        soundness::evidence(evidence).with_context(at)?;
        let roster = Arc::new(evidence.roster.clone().unwrap_or_default());
        for minute in &evidence.minutes {
            let key = (floor(minute.start_ms, HOUR), evidence.node_id.clone());
            let minute = NodeMinute { roster: roster.clone(), minute: minute.clone() };
            let (weight, seconds) = self.unbooked.entry(key).or_default();
            *weight += minute.weight();
            for (span, Share::Of(share) | Share::Remainder(share)) in shares(&minute) {
                *seconds += minute.time_of(span).seconds() * share;
            }
            self.found.minutes += 1;
        }
        Ok(())
    }

    fn ledger(&mut self, ledger: &NodeHour) -> Result<()> {
        let node_id = ledger.node.as_ref().map(|node| node.id.clone()).unwrap_or_default();
        let hour_ms = ledger.start_ms;
        let at = || place("ledger", &node_id, hour_ms);
        let evidence = self.unbooked.remove(&(hour_ms, node_id.clone()));
        let booked = soundness::ledger(ledger).with_context(at)?;
        self.found.ledgers += 1;
        self.first_ledger_ms.get_or_insert(hour_ms);
        if !self.node_ids.contains(&node_id) {
            self.strange_nodes.entry(node_id.clone()).or_insert_with(at);
        }
        for id in ledger.entries.iter().map(|entry| &entry.job_id) {
            if !id.is_empty() && !self.job_ids.contains(id) {
                self.strange_jobs.entry(id.clone()).or_insert_with(at);
            }
        }
        // Lighter evidence is what a stray batch left after the hour's own had expired.
        if let Some((_, measured)) = evidence.filter(|(weight, _)| *weight >= ledger.weight)
            && (booked - measured).abs() > ROUNDING_SECONDS
        {
            self.disagreements.push(Disagreement { hour_ms, node_id, booked, measured });
        }
        Ok(())
    }

    /// Summaries that were made during the export may already speak of this batch's node and jobs.
    fn pending(&mut self, batch: &Batch) {
        let (node_id, extent) = (facts::node_id(batch), facts::extent(batch));
        self.found.unsummarised += 1;
        self.open_hours.extend(extent.units(HOUR).map(|hour| hour.from));
        self.strange_nodes.remove(node_id);
        let Some(roster) = &batch.roster else { return };
        let cluster = roster.node.as_ref().map_or("", |node| &node.cluster);
        let nameless = extent.units(DAY).map(|day| nameless_holder(node_id, day.from));
        for holder in roster.holders.iter().cloned().chain(nameless) {
            self.strange_jobs.remove(&job_id(cluster, &holder));
        }
    }

    pub fn finish(mut self) -> Findings {
        let (faults, twins) = (&mut self.found.faults, Twins::among(&self.nodes));
        let nodes = self.strange_nodes.into_values();
        faults.extend(nodes.map(|at| format!("{at}: the node has no record")));
        let jobs = self.strange_jobs.into_iter();
        faults.extend(jobs.map(|(id, at)| format!("{at}: its job {id} has no record")));
        for Disagreement { hour_ms, node_id, booked, measured } in self.disagreements {
            let displaced = booked < measured && twins.gives_way(&node_id);
            if !displaced && !self.open_hours.contains(&hour_ms) {
                faults.push(format!(
                    "{}: it does not balance: it books {booked:.2} device-seconds, and its evidence has {measured:.2}",
                    place("ledger", &node_id, hour_ms)
                ));
            }
        }
        for (hour_ms, node_id) in self.unbooked.into_keys() {
            // Evidence may be kept for longer than ledgers, and then than its node's record.
            let due =
                self.first_ledger_ms.map_or(self.node_ids.contains(&node_id), |it| it <= hour_ms);
            if due && !self.open_hours.contains(&hour_ms) && !twins.gives_way(&node_id) {
                faults.push(format!("{}: it is missing", place("ledger", &node_id, hour_ms)));
            }
        }
        self.found
    }
}
