//! Analysis without a store, for the commands that give one verdict and end.
//!
//! It keeps evidence, encoded, and drops samples as it goes, so a long run or a large file takes
//! little memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use perstep_config::Policy;
use perstep_config::prices::PriceBook;
use perstep_proto::v1::{Assessment, Batch, Roster};
use prost::Message;

use crate::advice;
use crate::analysis::books::Books;
use crate::analysis::evidence::{self, NodeMinute};
use crate::analysis::jobs::{self, Jobs, Parts};
use crate::analysis::reports::Reports;
use crate::analysis::{LONG_IDLE, facts, job, ledger, lives};
use crate::period::{HOUR, MINUTE, Period, coalesce, floor};
use crate::records::{Facts, Minute, NodeHour, NodeRecord};

/// Samples are summarised this much at a time.
const STRIDE: i64 = 10 * MINUTE;

/// Takes batches that come in order of time for each node.
pub struct Collector {
    /// How far back from its own start a batch may reach.
    reach: i64,
    nodes: BTreeMap<String, Node>,
}

#[derive(Default)]
struct Node {
    record: NodeRecord,
    pending: Vec<(Period, Facts)>,
    /// Everything before this has been summarised.
    done_to: Option<i64>,
    minutes: Vec<Packed>,
    parts: Parts,
}

/// A [`NodeMinute`] in a fraction of its memory.
struct Packed {
    start_ms: i64,
    roster: Arc<Roster>,
    minute: Box<[u8]>,
}

impl Packed {
    fn unpack(&self) -> NodeMinute {
        let minute = Minute::decode(&*self.minute).expect("this process encoded it");
        NodeMinute { roster: Arc::clone(&self.roster), minute }
    }
}

/// What a [`Collector`] made of its batches.
#[derive(Default)]
pub struct Ledgers {
    /// In order of hour.
    pub hours: Vec<NodeHour>,
    pub jobs: Jobs,
    pub nodes: Vec<NodeRecord>,
}

impl Node {
    fn summarise(&mut self, until: i64) {
        let open = Period::new(self.done_to.unwrap_or(i64::MIN), until);
        let touched =
            self.pending.iter().filter_map(|(extent, _)| extent.widened(MINUTE).overlap(open));
        for period in coalesce(touched.collect()) {
            let parts = self.pending.iter().filter(|(extent, _)| extent.overlap(period).is_some());
            let facts = facts::merge(parts.map(|(_, facts)| facts.clone()).collect());
            self.record.observe(&facts);
            let latest = self.minutes.last().map(|packed| &packed.roster);
            let same = latest.filter(|latest| Some(&***latest) == facts.roster.as_ref()).cloned();
            for evidence in evidence::summarise(&facts, period) {
                lives::observe(&mut self.parts, &evidence);
                let NodeMinute { roster, minute } = evidence;
                let roster = same.clone().unwrap_or(roster);
                let (start_ms, minute) = (minute.start_ms, minute.encode_to_vec().into());
                self.minutes.push(Packed { start_ms, roster, minute });
            }
        }
        self.pending.retain(|(extent, _)| extent.to > until);
        self.done_to = Some(until);
    }

    fn near(&self, hour: Period) -> Vec<NodeMinute> {
        let position = |time: i64| self.minutes.partition_point(|m| m.start_ms < time);
        let near = position(hour.from - LONG_IDLE)..position(hour.to + LONG_IDLE);
        self.minutes[near].iter().map(Packed::unpack).collect()
    }
}

impl Collector {
    pub fn new(reach: i64) -> Self {
        Self { reach, nodes: BTreeMap::new() }
    }

    pub fn push(&mut self, batch: Batch) {
        let node = self.nodes.entry(facts::node_id(&batch).to_owned()).or_default();
        let settled = floor(batch.from_ms - self.reach, STRIDE);
        node.pending.push((facts::extent(&batch), batch.into()));
        if node.done_to.is_none_or(|done| done < settled) {
            node.summarise(settled);
        }
    }

    pub fn finish(mut self) -> Ledgers {
        let mut ledgers = Ledgers::default();
        let (mut hours, mut parts) = (BTreeSet::new(), Parts::new());
        for node in self.nodes.values_mut() {
            node.summarise(i64::MAX);
            std::mem::take(&mut node.parts)
                .into_values()
                .for_each(|it| lives::absorb(&mut parts, it));
            hours.extend(node.minutes.iter().map(|m| floor(m.start_ms, HOUR)));
        }
        jobs::join(&mut parts);
        ledgers.jobs = parts.into();
        for hour in hours.into_iter().map(|start| Period::new(start, start + HOUR)) {
            let mut reports = Reports::new(hour);
            let evidence: Vec<_> = self.nodes.values().map(|node| node.near(hour)).collect();
            for (id, minutes) in self.nodes.keys().zip(&evidence) {
                reports.gather(id, minutes, &ledgers.jobs);
            }
            let steps = reports.count();
            let judge = |minutes: &Vec<_>| ledger::judge(hour, minutes, &ledgers.jobs, &steps);
            ledgers.hours.extend(ledger::close(evidence.iter().filter_map(judge).collect()));
        }
        ledgers.nodes = self.nodes.into_values().map(|node| node.record).collect();
        ledgers
    }
}

impl Ledgers {
    pub fn books<'a>(&self, prices: &'a PriceBook) -> Books<'a> {
        let lives = self.nodes.iter().filter_map(NodeRecord::life);
        let period = lives.reduce(Period::hull).unwrap_or(Period::new(0, 0));
        let mut books = Books::open(prices, period.widened(HOUR), period.to, self.nodes.clone());
        self.hours.iter().for_each(|hour| books.add(hour));
        books
    }

    /// The verdict on every job.
    pub fn assess(&self, prices: &PriceBook) -> Assessment {
        let books = self.books(prices);
        let runs = job::runs(&books, &self.jobs);
        let advice::Advice { recommendations, abstentions } =
            advice::for_jobs(&books, &runs, &Policy::default());
        let jobs = runs.into_iter().map(|run| run.job).collect();
        Assessment { jobs, recommendations, abstentions, ..Assessment::default() }
    }
}
