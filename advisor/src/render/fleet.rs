//! The fleet and its nodes.

use perstep_proto::v1::{Cause, Fleet, Node, Usage};

use super::{banner, brief, full, ledger, moment, or_unknown, paragraph, table, word};
use crate::analysis::namesakes;
use crate::analysis::pricing::lines_to_add;
use crate::words::{count, number, percent, usd};

const NO_NODES: &str =
    "No node has reported in this period. Start perstep-agent with this advisor's address.\n";

fn share(usage: &Usage, causes: &[Cause]) -> String {
    let rows = usage.ledger.iter().filter(|row| causes.contains(&row.cause()));
    let seconds = rows.fold(0.0, |sum, row| sum + row.device_seconds);
    or_unknown((usage.device_seconds > 0.0).then(|| percent(seconds / usage.device_seconds)))
}

pub fn summary(fleet: &Fleet) -> String {
    let Some(total) = fleet.total.as_ref().filter(|_| fleet.node_count > 0) else {
        return NO_NODES.into();
    };
    let mut text = format!(
        "{}{} to {}: {}, {}, {}\n",
        banner(fleet.simulated),
        moment(fleet.start_time),
        moment(fleet.end_time),
        count(fleet.node_count, "node"),
        count(total.device_count(), "device"),
        count(fleet.job_count, "job"),
    );
    if let Some(cost) = &total.cost_usd {
        text += &paragraph("", &format!("Spent {}, at {}.", full(cost, usd), cost.source));
    }
    for usage in fleet.accelerators.iter().filter(|usage| usage.unpriced_device_seconds > 0.0) {
        let hours = number(usage.unpriced_device_seconds / 3600.0);
        let lines = lines_to_add(usage.accelerator());
        text += &paragraph("", &format!("{hours} device-hours have no price; {lines}."));
    }
    if fleet.unobserved_device_seconds > 0.0 {
        let hours = number(fleet.unobserved_device_seconds / 3600.0);
        text += &format!(
            "{hours} device-hours of nodes that may have been switched off are outside these totals.\n"
        );
    }
    if total.device_seconds == 0.0 {
        return text + "No accelerator has been measured. `perstep nodes` says why.\n";
    }
    let groups = if fleet.groups.is_empty() { &fleet.accelerators } else { &fleet.groups };
    let row = |usage: &Usage| {
        let name = if fleet.groups.is_empty() { &usage.accelerator } else { &usage.name };
        let unnamed = if usage.unheld { "(no job)" } else { "(unknown)" };
        [
            name.clone().unwrap_or_else(|| unnamed.into()),
            or_unknown(usage.device_count),
            number(usage.device_seconds / 3600.0),
            share(usage, &[Cause::Working]),
            share(
                usage,
                &[Cause::DataStall, Cause::HostBound, Cause::WaitingOnPeer, Cause::Checkpoint],
            ),
            share(usage, &[Cause::IdleAllocated, Cause::Hung]),
            share(usage, &[Cause::Unallocated]),
            brief(&usage.cost_usd, usd),
        ]
    };
    let headings = [
        "NAME",
        ">DEVICES",
        ">DEVICE-HOURS",
        ">WORKING",
        ">WAITING",
        ">IDLE OR HUNG",
        ">UNALLOCATED",
        ">COST",
    ];
    let mut parts = vec![text, table(headings, groups.iter().map(row)), ledger(&total.ledger)];
    parts.extend((!fleet.prices.is_empty()).then(|| super::prices::used(&fleet.prices)));
    parts.join("\n")
}

pub fn nodes(nodes: &[Node]) -> String {
    if nodes.is_empty() {
        return NO_NODES.into();
    }
    let shown = namesakes::names(nodes.iter().flat_map(|node| &node.info));
    let name = |node: &Node| node.info.as_ref().map_or(String::new(), &shown);
    let row = |node: &Node| {
        let usage = node.usage.clone().unwrap_or_default();
        [
            name(node),
            or_unknown(usage.device_count),
            or_unknown(usage.accelerator.as_ref()),
            brief(&usage.duty, percent),
            share(&usage, &[Cause::Unallocated]),
            share(&usage, &[Cause::NoData]),
            brief(&usage.cost_usd, usd),
            moment(node.last_seen),
        ]
    };
    let headings = [
        "NODE",
        ">DEVICES",
        "ACCELERATOR",
        ">DUTY",
        ">UNALLOCATED",
        ">NO DATA",
        ">COST",
        "LAST SEEN",
    ];
    let simulated = nodes.iter().flat_map(|node| &node.info).any(|info| info.simulated);
    let mut text = banner(simulated).to_owned() + &table(headings, nodes.iter().map(row));
    for node in nodes {
        let lines = troubles(node);
        if !lines.is_empty() {
            text = text + "\n" + &paragraph("", &name(node));
            text.extend(lines.iter().map(|line| paragraph("- ", line)));
        }
    }
    text
}

/// What a node cannot measure, in words, each said once however many devices it concerns. That it
/// has no TPU is no trouble on a node with GPUs, nor the other way round.
pub fn problems(node: &Node) -> Vec<String> {
    use perstep_proto::v1::{DeviceKind, Problem, Source};
    let has = |kind: DeviceKind| node.devices.iter().any(|device| device.kind() == kind);
    let relevant = |problem: &&Problem| match problem.source() {
        Source::Nvml => has(DeviceKind::Gpu) || node.devices.is_empty(),
        Source::Libtpu => has(DeviceKind::Tpu) || node.devices.is_empty(),
        _ => true,
    };
    let mut lines = Vec::new();
    for Problem { reading, reason, remedy, .. } in node.problems.iter().filter(relevant) {
        let line = format!(
            "{reading} not measured: {reason}{}{remedy}",
            if remedy.is_empty() { "" } else { "; " }
        );
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    lines
}

/// What has happened to its devices and its agent.
pub fn incidents(node: &Node) -> Vec<String> {
    let events = node.events.iter().map(|event| {
        let code = event.code.map(|code| format!(" {code}")).unwrap_or_default();
        let kind = word(&event.kind().as_str_name()["EVENT_".len()..]);
        format!("{}: {kind}{code} on {}", moment(event.time), event.device_id)
    });
    let losses = node.losses.iter().map(|loss| {
        let reason = word(&loss.reason().as_str_name()["LOSS_".len()..]);
        format!("the agent dropped {} ({reason})", count(loss.samples, "sample"))
    });
    let rejected = node.rejected_readings.map(|readings| {
        format!(
            "the advisor has rejected {} since it started",
            count(readings, "impossible reading")
        )
    });
    events.chain(losses).chain(rejected).collect()
}

fn troubles(node: &Node) -> Vec<String> {
    let drained =
        node.info.iter().flat_map(|info| &info.drain_reason).map(|why| format!("drained: {why}"));
    let imported = node.info.iter().filter(|info| info.imported);
    let imported = imported.map(|_| "imported history, with no agent".to_owned());
    let warnings = node.warnings.iter().cloned();
    warnings.chain(imported).chain(drained).chain(problems(node)).chain(incidents(node)).collect()
}
