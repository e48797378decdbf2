//! What ingest and the summariser tell the metrics, and the series that follow from it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use perstep_config::AdvisorConfig;
use perstep_proto::v1::{AgentHealth, Batch};

use super::heard::{Node, REMEMBERED};
use super::sheet::{Labels, Sheet, Spec, counter};
use super::{agents, devices, omitted};
use crate::analysis::facts;
use crate::period::SECOND;
use crate::records::NodeRecord;

/// Bounds both memory and series, however many node ids are made up.
const MOST_NODES: usize = 10_000;
/// Data that is this much later than an agent was last heard here came through another advisor. It is
/// several batches, and well over what clocks may differ by.
const MOVED: i64 = 20 * SECOND;

const BATCHES: Spec =
    counter("perstep.advisor.batches", "{batch}", "Batches received, by what became of them.");
const SAMPLES: Spec = counter("perstep.advisor.samples", "{sample}", "Samples stored.");
const REJECTED: Spec = counter(
    "perstep.advisor.rejected_readings",
    "{reading}",
    "Impossible readings that were taken out of batches.",
);
const PASSED_OVER: Spec = counter(
    "perstep.advisor.failed_summaries",
    "{summary}",
    "Times that a node's minute could not be summarised.",
);
const UNTRACKED: Spec = counter(
    "perstep.metrics.untracked_batches",
    "{batch}",
    "Batches of nodes that have no series, because too many others do.",
);

/// A count for each node, and for all.
#[derive(Default)]
struct Counts {
    all: AtomicU64,
    by_id: Mutex<BTreeMap<String, u64>>,
}

impl Counts {
    fn add(&self, node_id: &str, more: u64) {
        self.all.fetch_add(more, Relaxed);
        let mut nodes = self.by_id.lock().unwrap_or_else(PoisonError::into_inner);
        if nodes.len() < MOST_NODES || nodes.contains_key(node_id) {
            *nodes.entry(node_id.to_owned()).or_default() += more;
        }
    }

    fn of(&self, node_id: &str) -> Option<u64> {
        self.by_id.lock().unwrap_or_else(PoisonError::into_inner).get(node_id).copied()
    }
}

#[derive(Default)]
pub struct Intake {
    /// By id.
    nodes: Mutex<BTreeMap<String, Node>>,
    /// The nodes of a shared store, which other advisors may be hearing.
    shared: Mutex<BTreeMap<String, Node>>,
    stored: AtomicU64,
    failed: AtomicU64,
    refused: AtomicU64,
    samples: AtomicU64,
    untracked: AtomicU64,
    rejected: Counts,
    passed_over: Counts,
}

fn recalled(records: Vec<NodeRecord>, now_ms: i64) -> BTreeMap<String, Node> {
    let nodes = records.into_iter().filter(|node| !node.is_imported()).filter_map(Node::recalled);
    let recent = nodes.filter(|node| now_ms - node.last_seen_ms <= REMEMBERED);
    recent.take(MOST_NODES).map(|node| (node.info.id.clone(), node)).collect()
}

impl Intake {
    /// Starts with the nodes that the store has heard of lately.
    pub fn new(records: Vec<NodeRecord>, now_ms: i64) -> Self {
        Self { nodes: Mutex::new(recalled(records, now_ms)), ..Self::default() }
    }

    /// Takes what a shared store now knows of all advisors' nodes.
    pub fn compare_with(&self, records: Vec<NodeRecord>, now_ms: i64) {
        let nodes = recalled(records, now_ms);
        *self.shared.lock().unwrap_or_else(PoisonError::into_inner) = nodes;
    }

    fn nodes(&self) -> MutexGuard<'_, BTreeMap<String, Node>> {
        self.nodes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A batch has passed its check.
    pub fn heard(&self, batch: &Batch, health: Option<AgentHealth>, now_ms: i64) {
        // History is no sign of life, and its end must raise no alert.
        if batch.roster.iter().flat_map(|roster| &roster.node).any(|node| node.imported) {
            return;
        }
        let (mut nodes, id) = (self.nodes(), facts::node_id(batch));
        if nodes.len() < MOST_NODES || nodes.contains_key(id) {
            nodes.entry(id.to_owned()).or_default().hear(batch, health, now_ms);
        } else {
            self.untracked.fetch_add(1, Relaxed);
        }
    }

    pub fn refused(&self) {
        self.refused.fetch_add(1, Relaxed);
    }

    /// Readings were taken out of a node's batch.
    pub fn rejected(&self, node_id: &str, readings: u64) {
        self.rejected.add(node_id, readings);
    }

    pub fn rejected_of(&self, node_id: &str) -> Option<u64> {
        self.rejected.of(node_id)
    }

    /// Minutes of a node could not be summarised.
    pub fn passed_over(&self, node_id: &str, minutes: u64) {
        self.passed_over.add(node_id, minutes);
    }

    pub fn passed_over_of(&self, node_id: &str) -> Option<u64> {
        self.passed_over.of(node_id)
    }

    pub fn written(&self, batches: usize, samples: u64, stored: bool) {
        let outcome = if stored { &self.stored } else { &self.failed };
        outcome.fetch_add(batches as u64, Relaxed);
        if stored {
            self.samples.fetch_add(samples, Relaxed);
        }
    }

    pub fn put(&self, sheet: &mut Sheet, config: &AdvisorConfig, now_ms: i64) {
        let (none, read) = (&Labels::default(), |count: &AtomicU64| count.load(Relaxed) as f64);
        for (outcome, count) in
            [("stored", &self.stored), ("failed", &self.failed), ("refused", &self.refused)]
        {
            sheet.put(BATCHES, &none.with("outcome", outcome), read(count));
        }
        sheet.put(SAMPLES, none, read(&self.samples));
        sheet.put(REJECTED, none, read(&self.rejected.all));
        sheet.put(PASSED_OVER, none, read(&self.passed_over.all));
        sheet.put(UNTRACKED, none, read(&self.untracked));

        // Ingest waits for the lock, so the series are made from a copy.
        let shared = self.shared.lock().unwrap_or_else(PoisonError::into_inner);
        let mut nodes = {
            // An agent that has moved to another advisor is not silent. Its readings are old here, and
            // its counters would look like news if it came back.
            let has_left = |id: &String, own: &Node| {
                shared
                    .get(id)
                    .is_some_and(|it| it.last_seen_ms.min(now_ms) - own.last_seen_ms > MOVED)
            };
            let mut nodes = self.nodes();
            nodes
                .retain(|id, node| now_ms - node.last_seen_ms <= REMEMBERED && !has_left(id, node));
            nodes.clone()
        };
        for (id, known) in &*shared {
            nodes.entry(id.clone()).or_insert_with(|| known.clone());
        }
        drop(shared);
        let (most, mut found) = (config.metrics.max_devices, 0);
        for node in nodes.values() {
            let (live, names) = (node.is_live(now_ms), [&node.info.id, &node.info.name]);
            if !live && names.iter().any(|name| config.retired.contains_key(*name)) {
                continue;
            }
            let labels = agents::labels(node);
            agents::put(sheet, &labels, node, now_ms);
            for readings in node.devices.values().filter(|_| live) {
                found += 1;
                if found <= most {
                    devices::put(sheet, &labels, readings, now_ms);
                }
            }
        }
        omitted(sheet, "device", found.saturating_sub(most));
    }
}
