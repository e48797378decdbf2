//! Put all the nodes of a job on one driver.

use std::collections::BTreeMap;

use perstep_proto::v1::{Effort, Figure, Kind};

use super::{NOTHING_LOST, listed};
use crate::advice::workload::Workload;
use crate::advice::{Consequences, Finding};
use crate::analysis::account::Account;
use crate::words::count;

/// More names than this are counted and not listed.
const MOST_NAMED: usize = 8;

fn naming(nodes: &[&str]) -> String {
    let mut names: Vec<String> = nodes.iter().take(MOST_NAMED).map(|it| (*it).to_owned()).collect();
    if nodes.len() > MOST_NAMED {
        names.push(count((nodes.len() - MOST_NAMED) as u64, "other node"));
    }
    listed(&names)
}

pub fn rule(workload: &Workload<'_>) -> Result<Finding, String> {
    let run = workload.judged;
    let mut by_version: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for seat in run.book.seats.iter().filter(|seat| !seat.driver.is_empty()) {
        let (id, version) = (&seat.node_id, &seat.driver);
        let info = workload.books.nodes.get(id).and_then(|node| node.record.info.as_ref());
        // A node that has changed its driver since is no longer part of the mix.
        if let Some(info) = info.filter(|info| info.driver_version == *version) {
            by_version.entry(version).or_default().push(&info.name);
        }
    }
    let numbers =
        |version: &str| version.split('.').map(|n| n.parse().ok()).collect::<Vec<Option<u32>>>();
    let usual = by_version.iter().max_by_key(|(version, nodes)| (nodes.len(), numbers(version)));
    let (usual, _) = usual.filter(|_| by_version.len() > 1).ok_or_else(String::new)?;
    let others = by_version.iter().filter(|(version, _)| *version != usual);
    let others: Vec<&str> = others.flat_map(|(_, nodes)| nodes).copied().collect();
    let versions =
        by_version.iter().map(|(version, nodes)| format!("{version} on {}", naming(nodes)));
    Ok(Finding {
        kind: Kind::AlignDrivers,
        job_id: Some(run.job.id.clone()),
        title: format!("Run {} on one NVIDIA driver", workload.name()),
        evidence: format!(
            "Its nodes have different drivers: {}. {NOTHING_LOST}",
            versions.collect::<Vec<_>>().join("; ")
        ),
        action: format!(
            "Drain {}, install driver {usual} with the Fabric Manager of that version where there is \
             one, and reboot. Until then keep each job to nodes of one version.",
            naming(&others)
        ),
        account: Account::default(),
        saved_seconds: Figure::default(),
        compounds: false,
        idle_devices: 0.0,
        change: None,
        consequences: Consequences {
            wall_time: None,
            risk: "An older driver may not support a job's CUDA version; if so, upgrade the rest instead.".into(),
            effort: Effort::Hours,
        },
        doubtful: false,
        observed_seconds: run.job.steady_seconds,
    })
}
