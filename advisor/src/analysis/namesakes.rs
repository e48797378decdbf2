//! Nodes that share a name or a GPU: one machine under successive ids, or machines that clash.
//!
//! A machine that is installed afresh comes back under a new id, and must not be paid for twice.
//! Two that were heard at once are two machines, whatever they are called. An imported node ends
//! with its history, and replaces none.

use std::collections::{BTreeSet, HashMap};

use perstep_proto::transport::CLOCK_TOLERANCE_MS;
use perstep_proto::v1::NodeInfo;

use super::twins::has_uuid;
use crate::period::Period;
use crate::records::NodeRecord;

/// Enough of a random id to tell apart the nodes of one name.
const SHORT_ID: usize = 8;

/// What the other nodes mean for one.
#[derive(Default)]
pub struct Kin {
    /// When it gave way for good to a later node.
    pub replaced_ms: Option<i64>,
    /// Times within its life for which the same machine is booked under another id.
    pub elsewhere: Vec<Period>,
    /// Its clashes within the period, in words.
    pub warnings: BTreeSet<String>,
}

/// A name that no other node has.
pub fn full_name(node: &NodeInfo) -> String {
    format!("{}@{}", node.name, node.id.chars().take(SHORT_ID).collect::<String>())
}

impl NodeRecord {
    /// Whether that is its name, its full name or its id.
    pub fn answers_to(&self, typed: &str) -> bool {
        self.info.iter().any(|node| [&*node.name, &node.id, &full_name(node)].contains(&typed))
    }
}

/// Gives the name to show for each of `nodes`, which is the full one where they share a name.
pub fn names<'a>(nodes: impl Iterator<Item = &'a NodeInfo>) -> Box<dyn Fn(&NodeInfo) -> String> {
    let mut counts: HashMap<String, usize> = HashMap::new();
    nodes.for_each(|node| *counts.entry(node.name.clone()).or_default() += 1);
    Box::new(move |node| match counts.get(&node.name) {
        Some(2..) => full_name(node),
        _ => node.name.clone(),
    })
}

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
enum Mark<'a> {
    /// With its cluster.
    Name(&'a str, &'a str),
    Gpu(&'a str),
}

fn marks(node: &NodeRecord) -> impl Iterator<Item = Mark<'_>> {
    let name = node.info.iter().map(|info| Mark::Name(&info.cluster, &info.name));
    let gpus = node.physical_devices().filter(|device| has_uuid(device));
    name.chain(gpus.map(|device| Mark::Gpu(&device.id)))
}

/// Whether both were heard at once within `period`, for longer than clocks may differ.
fn heard_at_once(a: &NodeRecord, b: &NodeRecord, period: Period) -> bool {
    let shared = |own: Period| b.heard().filter_map(move |theirs| theirs.overlap(own));
    let mut both = a.heard().filter(|own| own.overlap(period).is_some()).flat_map(shared);
    both.any(|time| time.ms() > CLOCK_TOLERANCE_MS && time.overlap(period).is_some())
}

/// For each of `nodes`, in order.
pub fn kin(nodes: &[NodeRecord], period: Period) -> Vec<Kin> {
    let mut marked: HashMap<Mark<'_>, Vec<(&NodeRecord, Period)>> = HashMap::new();
    let measured = nodes.iter().filter(|node| !node.is_imported());
    for (node, life) in measured.filter_map(|node| Some((node, node.known_life()?))) {
        marks(node).for_each(|mark| marked.entry(mark).or_default().push((node, life)));
    }
    let of_node = |node: &NodeRecord| {
        let mut kin = Kin::default();
        let Some(life) = node.known_life() else { return kin };
        if node.is_imported() {
            return Kin { replaced_ms: Some(life.to), ..kin };
        }
        for mark in marks(node) {
            for &(other, theirs) in marked[&mark].iter().filter(|it| it.0.id() != node.id()) {
                if let Some(both) = life.overlap(theirs) {
                    if both.overlap(period).is_some_and(|time| heard_at_once(node, other, time)) {
                        kin.warnings.extend(other.info.iter().map(|other| clash(mark, other)));
                    }
                    if matches!(mark, Mark::Name(..)) && heard_at_once(node, other, both) {
                        continue;
                    }
                    // Where neither was heard, the later of the two is booked.
                    match (theirs.from, other.id()) > (life.from, node.id()) {
                        true => kin.elsewhere.push(theirs),
                        false => kin.elsewhere.extend(other.heard()),
                    }
                }
                if theirs.to > life.to {
                    let from = theirs.from.max(life.to);
                    kin.replaced_ms = Some(kin.replaced_ms.map_or(from, |known| known.min(from)));
                }
            }
        }
        kin
    };
    nodes.iter().map(of_node).collect()
}

fn clash(mark: Mark<'_>, other: &NodeInfo) -> String {
    let other = full_name(other);
    match mark {
        Mark::Name(..) => format!(
            "{other} reported under the same name at the same time, and both are counted; give \
             each its own name with `node` in agent.toml"
        ),
        Mark::Gpu(_) => format!(
            "{other} reported the same GPUs at the same time, so they are counted twice; run one \
             agent on a machine"
        ),
    }
}
