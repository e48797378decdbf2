//! Shares the agent's descriptors between jobs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// With this many logs open for all jobs together, each gets only its first few. The spool and the
/// sources then still have room within the usual limit of 1,024 descriptors.
const MAX_NODE_FILES: usize = 384;
const ASSURED_FILES: usize = 2;

/// One job's part of the node's count of open logs.
pub(super) struct Room {
    node: Arc<AtomicUsize>,
    own: usize,
}

impl Room {
    pub fn new(node: Arc<AtomicUsize>) -> Self {
        Self { node, own: 0 }
    }

    pub fn occupy(&mut self, files: usize) {
        self.node.fetch_add(files, Ordering::Relaxed);
        self.node.fetch_sub(std::mem::replace(&mut self.own, files), Ordering::Relaxed);
    }

    pub fn is_left(&self) -> bool {
        self.own < ASSURED_FILES || self.node.load(Ordering::Relaxed) < MAX_NODE_FILES
    }
}
