//! Bounds the devices and jobs that a node names over many batches.
//!
//! It counts by the hour that the batches describe, so a backlog or an import is judged as it
//! would have been on time, and a repeat costs nothing.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;

use perstep_proto::v1::Batch;

use crate::analysis::facts;
use crate::period::{HOUR, floor};

/// MIG slices get new ids whenever a GPU is cut again.
pub const MOST_DEVICES_AN_HOUR: usize = 4096;
/// Nearly three new jobs every second.
pub const MOST_JOBS_AN_HOUR: usize = 10_000;
/// Past this many names, which is two days of 1,000 nodes, the counting begins again.
const REMEMBERED: usize = 500_000;

#[derive(Default)]
pub struct Quota {
    /// Hashes of a list and a name in it. A list is a node's devices, or jobs, in an hour.
    names: HashSet<u64>,
    lengths: HashMap<u64, usize>,
}

impl Quota {
    /// Counts a batch's names, or fails with the limit that they would pass and counts none.
    pub fn take(&mut self, batch: &Batch) -> Result<(), String> {
        let Some(roster) = &batch.roster else { return Ok(()) };
        if self.names.len() > REMEMBERED {
            *self = Self::default();
        }
        let hash = self.names.hasher().clone();
        let hour = (facts::node_id(batch), floor(batch.to_ms, HOUR));
        let [devices, jobs] = [0, 1].map(|which| hash.hash_one((hour, which)));
        let unseen = |name: &u64| !self.names.contains(name);
        let device_ids = roster.devices.iter().map(|it| hash.hash_one((devices, &it.id)));
        let job_ids =
            roster.holders.iter().map(|it| hash.hash_one((jobs, it.launcher, &it.key, it.attempt)));
        let lists: [(_, _, Vec<u64>, _); 2] = [
            ("devices", devices, device_ids.filter(unseen).collect(), MOST_DEVICES_AN_HOUR),
            ("jobs", jobs, job_ids.filter(unseen).collect(), MOST_JOBS_AN_HOUR),
        ];
        for (what, list, new, most) in &lists {
            if self.lengths.get(list).unwrap_or(&0) + new.len() > *most {
                return Err(format!("the node is over the limit of {most} {what} in one hour"));
            }
        }
        for (_, list, new, _) in lists.into_iter().filter(|list| !list.2.is_empty()) {
            *self.lengths.entry(list).or_default() += new.len();
            self.names.extend(new);
        }
        Ok(())
    }
}
