//! Any two pages of metrics give only possible readings, and vLLM's count each token once.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::symlink;
use std::path::Path;

use perstep_proto::v1::{Device, DeviceKind};

use super::{Arrival, Node, Reader, dcgm, gke, vllm};
use crate::fuzz::{assert_possible, pieces, plant};
use crate::prometheus::Sample;
use crate::source::{Owner, Process, Row};

pub fn page(input: &[u8]) {
    let root = tempfile::tempdir().unwrap();
    let gpu = Device { id: "GPU-a".into(), kind: DeviceKind::Gpu.into(), ..Device::default() };
    let node = Node { devices: vec![gpu], ..Node::default() };
    let mut readers: [Box<dyn Reader>; 3] = [
        Box::new(dcgm::Dcgm::default()),
        Box::new(gke::Gke::default()),
        Box::new(vllm::Vllm::new(root.path().into(), true)),
    ];
    for (now_ms, page) in [5_000, 10_000].into_iter().zip(pieces::<2>(input)) {
        let page = String::from_utf8_lossy(page);
        let samples = samples_of(&page);
        for reader in &mut readers {
            let at = Arrival { now_ms, peer: ([127, 0, 0, 1], 0).into() };
            reader.read(&samples, at, &node).rows.iter().for_each(assert_possible);
        }
    }
}

fn samples_of(page: &str) -> Vec<Sample<'_>> {
    Vec::from_iter(page.lines().filter_map(|line| {
        let sample = Sample::parse(line).ok()??;
        // Lines are sifted by this before they are parsed.
        assert_eq!(Sample::name_in(line), sample.name);
        Some(sample)
    }))
}

/// A count of devices, then three pages, each after the milliseconds since the one before.
pub fn counters(input: &[u8]) {
    let [devices, rest @ ..] = pieces::<7>(input).map(String::from_utf8_lossy);
    let Ok(devices @ 1..=16) = devices.parse::<usize>() else { return };
    let root = tempfile::tempdir().unwrap();
    let node = serving(root.path(), devices);
    let mut reader = vllm::Vllm::new(root.path().into(), false);
    let (mut now_ms, mut before) = (0, Vec::new());
    for [gap_ms, page] in rest.as_chunks().0 {
        let Ok(gap_ms) = gap_ms.parse::<u32>() else { return };
        now_ms += i64::from(gap_ms);
        let now = samples_of(page);
        // The address is only looked for in the files.
        let outcome =
            reader.read(&now, Arrival { now_ms, peer: ([127, 0, 0, 1], 1).into() }, &node);
        assert_eq!(outcome.supplied.len(), devices);
        let served = vllm::COUNTERS.map(|(name, _)| served(name, &before, &now));
        let is_ordinary = served.iter().all(|tokens| tokens.is_some_and(|tokens| tokens < 1e6));
        if !outcome.rows.is_empty() || (is_ordinary && (1_000..=60_000).contains(&gap_ms)) {
            assert_eq!(outcome.rows.len(), devices);
            assert_counted_once(&outcome.rows, served, gap_ms);
        }
        before = now;
    }
}

/// A node whose every device is held by process 9, which listens on port 1.
fn serving(root: &Path, devices: usize) -> Node {
    let stat = format!("9 (vllm) S 0 {}", "0 ".repeat(30));
    let files = format!("{stat}\n--\n0: 00000000:0001 0:0 0A 0:0 0:0 0 0 0 70\n");
    let names = ["proc/9/stat", "proc/9/net/tcp", "proc/9/fd/0", "proc/9/ns/pid"];
    plant(root, names, files.as_bytes());
    for (to, link) in [("net:[1]", "9/ns/net"), ("socket:[70]", "9/fd/3"), ("9", "self")] {
        symlink(to, root.join("proc").join(link)).unwrap();
    }
    let owner = |device: usize| Owner {
        device_id: device.to_string(),
        process: Process::Pid(9),
        framework: None,
        expected_devices: None,
    };
    Node { owners: (0..devices).map(owner).collect(), ..Node::default() }
}

/// Known only if the counter has the same series on both pages, and none has fallen.
fn served(counter: &str, before: &[Sample<'_>], now: &[Sample<'_>]) -> Option<f64> {
    let [before, now] = [before, now].map(|page| {
        let own = page.iter().filter(|sample| sample.name == counter);
        BTreeMap::from_iter(own.map(|it| (BTreeSet::from_iter(&it.labels), it.value)))
    });
    let rises = Vec::from_iter(now.values().zip(before.values()).map(|(now, then)| now - then));
    let is_known = !now.is_empty() && now.keys().eq(before.keys());
    (is_known && rises.iter().all(|rise| *rise >= 0.0)).then(|| rises.iter().sum())
}

fn assert_counted_once(rows: &[Row], served: [Option<f64>; 2], gap_ms: u32) {
    rows.iter().for_each(assert_possible);
    assert!(rows.iter().all(|row| row.interval_ms == gap_ms));
    for ((_, metric), served) in vllm::COUNTERS.into_iter().zip(served) {
        let stored = rows.iter().flat_map(|row| &row.values).filter(|(of, _)| *of == metric);
        let rate: f64 = stored.map(|(_, stored)| metric.decode(*stored as f64)).sum();
        let true_rate = served.expect("a rate that cannot be known") * 1e3 / f64::from(gap_ms);
        // Each device's part is rounded.
        assert!((rate - true_rate).abs() <= metric.decode(rows.len() as f64), "{rate} {true_rate}");
    }
}
