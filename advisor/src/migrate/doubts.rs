//! Samples and steps that read back with other figures. A store that was sent two versions of one
//! holds both, and which is read is not defined. So each is in doubt until the source shows it too.

use std::collections::BTreeMap;

use perstep_proto::v1::{Holder, Metric, Step};
use prost::Message;

use super::compare::Differences;
use super::raw::columns;
use crate::backup::place;
use crate::records::Facts;

/// A sample's node, device, source, metric and time.
type SampleName = (String, String, i32, i32, i64);
/// A step's time and number, and its holder's launcher, key and attempt.
type StepName = (i64, u64, Vec<u8>);

/// Each with what was read back.
#[derive(Default)]
pub struct Doubts {
    /// The interval and the value.
    pub samples: BTreeMap<SampleName, (u32, i64)>,
    /// By node id and name.
    pub steps: BTreeMap<(String, StepName), Vec<u8>>,
}

/// Each step with its figures, in a form that does not depend on the order of the roster.
pub fn steps(facts: &Facts) -> impl Iterator<Item = (StepName, Vec<u8>)> {
    let holders = facts.roster.as_ref().map_or(&[][..], |roster| &roster.holders);
    facts.steps.iter().map(move |step| {
        let holder = holders.get(step.holder as usize).map(|it| {
            let (launcher, key, attempt) = (it.launcher, it.key.clone(), it.attempt);
            Holder { launcher, key, attempt, ..Holder::default() }.encode_to_vec()
        });
        let figures = Step { holder: 0, ..*step }.encode_to_vec();
        ((step.end_ms, step.number, holder.unwrap_or_default()), figures)
    })
}

impl Doubts {
    pub fn count(&self) -> usize {
        self.samples.len() + self.steps.len()
    }

    /// Drops those whose figures these facts of the source have.
    pub fn excuse(&mut self, node_id: &str, facts: &Facts) {
        for (device_id, frame, column) in columns(facts) {
            let mut key =
                (node_id.to_owned(), device_id.to_owned(), frame.source, column.metric, 0);
            for (row, end_ms) in frame.end_ms.iter().enumerate() {
                key.4 = *end_ms;
                if self.samples.get(&key) == Some(&(frame.interval_ms[row], column.values[row])) {
                    self.samples.remove(&key);
                }
            }
        }
        for (name, figures) in steps(facts) {
            let key = (node_id.to_owned(), name);
            if self.steps.get(&key) == Some(&figures) {
                self.steps.remove(&key);
            }
        }
    }

    pub fn report(self, differences: &mut Differences) {
        for (node_id, device_id, _, metric, end_ms) in self.samples.keys() {
            let what = format!("{} sample", Metric::try_from(*metric).unwrap_or_default().name());
            differences
                .add(format!("{}, of {device_id:?}, differs", place(&what, node_id, *end_ms)));
        }
        for (node_id, (end_ms, number, _)) in self.steps.keys() {
            differences
                .add(format!("{}, number {number}, differs", place("step", node_id, *end_ms)));
        }
    }
}
