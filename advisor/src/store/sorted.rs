//! Exported items, sorted by kind.

use std::sync::Arc;

use super::Stale;
use crate::analysis::evidence::NodeMinute;
use crate::records::item::Kind;
use crate::records::{Arrival, Evidence, JobRecord, NodeHour, NodeRecord, Samples};

/// Each kind keeps its order. Notes of damage are left out.
#[derive(Default)]
pub struct Sorted {
    pub jobs: Vec<JobRecord>,
    pub nodes: Vec<NodeRecord>,
    pub stale: Vec<Stale>,
    pub samples: Vec<Samples>,
    /// By node id.
    pub evidence: Vec<(String, Vec<NodeMinute>)>,
    pub ledgers: Vec<NodeHour>,
    /// As `put_documents` takes them.
    pub documents: Vec<(String, Option<Vec<u8>>)>,
    pub arrivals: Vec<Arrival>,
}

impl From<Vec<Kind>> for Sorted {
    fn from(items: Vec<Kind>) -> Self {
        let mut all = Self::default();
        for item in items {
            match item {
                Kind::Job(job) => all.jobs.push(job),
                Kind::Node(node) => all.nodes.push(node),
                Kind::Stale(it) => {
                    all.stale.push(Stale { hour_ms: it.hour_ms, node_id: it.node_id })
                }
                Kind::Samples(block) => all.samples.push(block),
                Kind::Evidence(Evidence { node_id, roster, minutes }) => {
                    let roster = Arc::new(roster.unwrap_or_default());
                    let minute = |minute| NodeMinute { roster: roster.clone(), minute };
                    all.evidence.push((node_id, minutes.into_iter().map(minute).collect()));
                }
                Kind::Ledger(ledger) => all.ledgers.push(ledger),
                Kind::Document(it) => all.documents.push((it.name, Some(it.body))),
                Kind::Arrival(arrival) => all.arrivals.push(arrival),
                Kind::Damage(_) => {}
            }
        }
        all
    }
}
