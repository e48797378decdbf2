//! Tells apart the nodes that share a name.

mod kin;

use std::collections::HashMap;

use perstep_proto::v1::NodeInfo;

pub use self::kin::{Elsewhere, kin};
use crate::records::NodeRecord;

/// Enough of a random id to tell apart the nodes of one name.
const SHORT_ID: usize = 8;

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
