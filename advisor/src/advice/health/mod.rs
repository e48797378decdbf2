//! Faults of hardware, priced in the device time that they lost.
//!
//! A rule looks at one node. What it finds takes time from the `WORKING`, `STARTUP` and `NO_DATA`
//! causes alone, so none of it is the waiting or the hung time that other rules price.

mod clocks;
mod cooling;
pub mod drivers;
mod loss;
mod lost;
mod memory;
mod nvlink;
mod power;
pub mod xid;
pub mod xid_codes;

use std::collections::{BTreeSet, HashMap};

use perstep_proto::v1::{Effort, Kind};

use super::{Consequences, Finding};
use crate::analysis::books::{Books, NodeBook};
use crate::analysis::job::Run;
use crate::records::{Condition, Restraint};
use loss::{Drag, Loss, Losses};

type Rule = fn(&Site<'_>) -> Option<Fault>;
const RULES: [Rule; 5] = [xid::rule, memory::rule, cooling::rule, power::rule, nvlink::rule];

/// A node, with the jobs that its faults may have touched.
struct Site<'a> {
    books: &'a Books<'a>,
    node: &'a NodeBook,
    runs: &'a Runs<'a>,
}

#[derive(Default)]
struct Runs<'a> {
    by_id: HashMap<&'a str, &'a Run<'a>>,
    by_workload: HashMap<&'a str, Vec<&'a Run<'a>>>,
}

/// What a rule found on one node.
struct Fault {
    kind: Kind,
    title: String,
    /// Whole sentences.
    evidence: Vec<String>,
    action: String,
    risk: &'static str,
    effort: Effort,
    /// The jobs that had the device, by id.
    jobs: Vec<String>,
    drags: Vec<Drag>,
    losses: Vec<Loss>,
    doubtful: bool,
}

/// The findings on each node that still stands, with its id. `left` gives the share of a job's
/// time that advice about its workload has not claimed.
pub fn findings<'a>(
    books: &'a Books<'a>,
    runs: &[Run<'_>],
    left: impl Fn(&Run<'_>) -> f64,
) -> Vec<(&'a str, Finding)> {
    let mut index = Runs::default();
    for run in runs {
        index.by_id.insert(&run.job.id, run);
        index.by_workload.entry(&run.job.workload).or_default().push(run);
    }
    let mut faults = Vec::new();
    for (id, node) in books.nodes.iter().filter(|(_, node)| stands(books, node)) {
        let site = Site { books, node, runs: &index };
        faults.extend(RULES.iter().filter_map(|rule| Some((id.as_str(), node, rule(&site)?))));
    }
    let losses = Losses::new(faults.iter().map(|(.., fault)| fault), &index, &left);
    let finding = |(id, node, fault): (&'a str, &NodeBook, Fault)| {
        let total = losses.of(&fault, node);
        let heard = node.record.life().and_then(|life| life.overlap(books.period));
        let finding = Finding {
            kind: fault.kind,
            job_id: total.job_id,
            title: fault.title,
            evidence: format!("{} {}", fault.evidence.join(" "), total.words),
            action: fault.action,
            account: total.account,
            saved_seconds: total.seconds,
            compounds: false,
            idle_devices: 0.0,
            change: None,
            consequences: Consequences {
                wall_time: total.wall_time,
                risk: fault.risk.into(),
                effort: fault.effort,
            },
            doubtful: fault.doubtful || total.shared,
            observed_seconds: heard.map_or(0.0, |heard| heard.seconds()),
        };
        (id, finding)
    };
    faults.into_iter().map(finding).collect()
}

/// The ids of the nodes that show any sign of a fault in books that hold only some of their hours.
pub fn suspects(books: &Books<'_>) -> BTreeSet<String> {
    let runs = &Runs::default();
    let troubled = |device: &Condition| {
        !device.incidents.is_empty()
            || device.spells.iter().any(|spell| spell.restraint() != Restraint::Unspecified)
    };
    let suspect = |node: &NodeBook| {
        let site = Site { books, node, runs };
        node.conditions.values().any(troubled) || RULES.iter().any(|rule| rule(&site).is_some())
    };
    let read = books.nodes.iter().filter(|(_, node)| !node.conditions.is_empty());
    read.filter(|(_, node)| suspect(node)).map(|(id, _)| id.clone()).collect()
}

/// A fault can take a node down, so it counts until it has been silent for this long.
const GONE_AFTER: i64 = crate::period::DAY;

fn stands(books: &Books<'_>, node: &NodeBook) -> bool {
    let since = books.current_from().saturating_sub(GONE_AFTER);
    node.record.life().is_some_and(|life| life.to >= since)
}

impl Site<'_> {
    fn name(&self) -> &str {
        self.node.record.name()
    }

    /// By index, less those that have since been swapped for another.
    fn devices(&self) -> Vec<&Condition> {
        let all = || self.node.conditions.values();
        let present =
            |it: &Condition| self.node.record.devices.iter().any(|d| d.id == it.device_id);
        let swapped = |old: &Condition| {
            !present(old) && all().any(|new| new.index == old.index && new.read_ms > old.read_ms)
                // The others move up when one drops out, and that is no swap.
                && all().all(|it| (it.index as usize) < self.node.record.physical_devices().count())
        };
        let mut devices: Vec<_> = all().filter(|it| !swapped(it)).collect();
        devices.sort_by_key(|device| device.index);
        devices
    }

    /// Such as "GPUs 2 and 5 of node-a".
    fn naming(&self, devices: &[&Condition]) -> String {
        let indices: Vec<String> = devices.iter().map(|it| it.index.to_string()).collect();
        let plural = if devices.len() == 1 { "" } else { "s" };
        format!("GPU{plural} {} of {}", listed(&indices), self.name())
    }
}

/// A device as a service request would name it.
fn label(device: &Condition) -> String {
    format!("GPU {} ({})", device.index, device.device_id)
}

/// The argument of `nvidia-smi -i`. Ids are used because indices move when a device drops out.
fn selector(devices: &[&Condition]) -> String {
    devices.iter().map(|device| device.device_id.as_str()).collect::<Vec<_>>().join(",")
}

fn reset(devices: &[&Condition]) -> String {
    format!(
        "stop perstep-agent and whatever else has the GPU open, and run `nvidia-smi --gpu-reset -i {}` or reboot",
        selector(devices)
    )
}

fn jobs_on(devices: &[&Condition]) -> Vec<String> {
    let spells = devices.iter().flat_map(|device| &device.spells);
    let mut latest: Vec<_> = spells.map(|spell| (spell.last_ms, &spell.job_id)).collect();
    latest.sort_by(|a, b| b.cmp(a));
    latest.into_iter().map(|(_, id)| id.clone()).collect()
}

/// Such as "a, b and c".
fn listed(items: &[String]) -> String {
    match items {
        [rest @ .., last] if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

const NOTHING_LOST: &str = "No device time was measurably lost.";
const DRAINING: &str = "Its jobs must finish or restart elsewhere while the node is drained.";

#[cfg(test)]
mod tests;
