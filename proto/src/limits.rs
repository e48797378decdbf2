//! How much a batch may hold. `docs/limits.md` says what happens past each limit.

use std::collections::BTreeMap;

use crate::stable_id;
use crate::v1::{Batch, Problem};

/// Devices in a roster, and as many jobs: far above a real node with every GPU cut into slices.
pub const MAX_IN_ROSTER: usize = 1024;
/// A node's labels, which its configuration gives.
pub const MAX_LABELS: usize = 64;
/// A node's id, and the key or the value of a label. They are never clipped: prices match on them.
pub const MAX_LABEL_BYTES: usize = 256;
/// Any other name or key. A Kubernetes namespace and name together take 317.
pub const MAX_NAME_BYTES: usize = 512;
/// A reason or a remedy.
pub const MAX_SENTENCE_BYTES: usize = 2048;
/// Steps in a batch: ten thousand a second from an agent.
pub const MAX_STEPS: usize = 50_000;
/// Events in a batch. A failing device raises a few each second.
pub const MAX_EVENTS: usize = 20_000;
/// Problems in a batch.
pub const MAX_PROBLEMS: usize = 1024;

/// Fails with the limit that these labels pass.
pub fn check_labels(labels: &BTreeMap<String, String>) -> Result<(), String> {
    if labels.len() > MAX_LABELS {
        return Err(format!("{} labels are over the limit of {MAX_LABELS}", labels.len()));
    }
    match labels.iter().find(|(key, value)| key.len().max(value.len()) > MAX_LABEL_BYTES) {
        Some((key, _)) => Err(format!(
            "the key or value of the label \"{key:.40}\" is over the limit of {MAX_LABEL_BYTES} bytes"
        )),
        None => Ok(()),
    }
}

/// The clipped text ends in a hash of the whole, so that two long keys remain two.
fn clip(text: &mut String, most_bytes: usize) {
    if text.len() > most_bytes {
        let end = format!("…{}", stable_id([&*text]));
        *text = text[..text.floor_char_boundary(most_bytes - end.len())].to_owned() + &end;
    }
}

/// Leaves out what is over a limit, and says so.
fn cut<T>(items: &mut Vec<T>, most: usize, noun: &str) -> Option<Problem> {
    let found = items.len();
    items.truncate(most);
    (found > most).then(|| Problem {
        reading: format!("some {noun}"),
        reason: format!("a batch had {found} {noun}, over the limit of {most}"),
        ..Problem::default()
    })
}

impl Batch {
    /// Cuts down whatever a job or a driver can make too long, so that the rest is not refused.
    pub fn clipped(mut self) -> Self {
        let steps = cut(&mut self.steps, MAX_STEPS, "steps");
        let events = cut(&mut self.events, MAX_EVENTS, "events");
        // They go first, so that they outlast the cut of the problems themselves.
        self.problems.splice(..0, steps.into_iter().chain(events));
        if let Some(problem) = cut(&mut self.problems, MAX_PROBLEMS, "problems") {
            self.problems[MAX_PROBLEMS - 1] = problem;
        }
        let name = |text: &mut String| clip(text, MAX_NAME_BYTES);
        let sentence = |text: &mut String| clip(text, MAX_SENTENCE_BYTES);
        [&mut self.run_id, &mut self.boot_id].into_iter().for_each(name);
        self.losses.iter_mut().for_each(|loss| name(&mut loss.id));
        for it in &mut self.problems {
            [&mut it.device_id, &mut it.reading].into_iter().for_each(name);
            [&mut it.reason, &mut it.remedy].into_iter().for_each(sentence);
        }
        let Some(roster) = &mut self.roster else { return self };
        if let Some(it) = &mut roster.node {
            [&mut it.name, &mut it.cluster, &mut it.provider].into_iter().for_each(name);
            [&mut it.agent_version, &mut it.driver_version].into_iter().for_each(name);
            it.drain_reason.iter_mut().for_each(sentence);
        }
        for it in &mut roster.devices {
            [&mut it.id, &mut it.model, &mut it.pci_address].into_iter().for_each(name);
            it.slice.iter_mut().flat_map(|it| [&mut it.parent_id, &mut it.profile]).for_each(name);
        }
        for it in &mut roster.holders {
            [&mut it.key, &mut it.name, &mut it.user, &mut it.framework].into_iter().for_each(name);
            [&mut it.arguments_hash, &mut it.workload, &mut it.meeting].into_iter().for_each(name);
            [&mut it.account, &mut it.launcher_id].into_iter().for_each(name);
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_left_out_is_counted_within_the_limit_on_problems() {
        let mut batch = Batch::default();
        batch.steps.resize_with(MAX_STEPS + 7, Default::default);
        batch.problems.resize_with(MAX_PROBLEMS, Default::default);
        let batch = batch.clipped();
        assert_eq!((batch.steps.len(), batch.problems.len()), (MAX_STEPS, MAX_PROBLEMS));
        assert_eq!(batch.problems[0].reason, "a batch had 50007 steps, over the limit of 50000");
        assert!(batch.problems[MAX_PROBLEMS - 1].reason.contains("1025 problems"));
        assert!(batch.clone().clipped() == batch);
    }

    #[test]
    fn long_keys_stay_apart_and_clipping_twice_changes_nothing() {
        let clipped = |last: char| {
            Batch { boot_id: format!("{}{last}", "é".repeat(9999)), ..Batch::default() }.clipped()
        };
        assert!(clipped('a').boot_id.len() <= MAX_NAME_BYTES);
        assert_ne!(clipped('a'), clipped('b'));
        assert_eq!(clipped('a').clipped(), clipped('a'));
    }
}
