use std::collections::BTreeMap;

use perstep_proto::v1::{Batch, Metric};

use crate::plan::Plan;

const PLAN: Plan =
    Plan { devices: 512, from_ms: 1_800_000_000_000, seconds: 25, speed: None, seed: 1 };
/// How long the recordings are.
const RECORDED_SECONDS: usize = 22;

/// By node.
fn batches(plan: Plan) -> BTreeMap<String, Vec<Batch>> {
    let all = plan.nodes().into_iter().map(|node| {
        let batches: Vec<_> = plan.batches(&node).map(|number| node.batch(number)).collect();
        (batches[0].run_id.clone(), batches)
    });
    all.collect()
}

#[test]
fn a_run_that_begins_where_another_ended_continues_it() {
    let mut joined = batches(Plan { seconds: 12, ..PLAN });
    for (node, rest) in batches(Plan { from_ms: PLAN.from_ms + 12_000, seconds: 13, ..PLAN }) {
        joined.get_mut(&node).unwrap().extend(rest);
    }
    assert!(joined.values().all(|batches| batches.len() == 5));
    assert!(joined == batches(PLAN));
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn spread(values: &[f64]) -> f64 {
    let middle = mean(values);
    mean(&values.iter().map(|value| (value - middle).powi(2)).collect::<Vec<_>>()).sqrt()
}

/// Over all devices: the mean, the spread in one device, and the spread of the change in a second.
fn statistics(devices: &[Vec<f64>]) -> [f64; 3] {
    let changes = |values: &Vec<f64>| values.windows(2).map(|it| it[1] - it[0]).collect::<Vec<_>>();
    [
        mean(&devices.concat()),
        mean(&devices.iter().map(|values| spread(values)).collect::<Vec<_>>()),
        spread(&devices.iter().flat_map(changes).collect::<Vec<_>>()),
    ]
}

/// The values of each device that trains throughout.
fn simulated(fleet: &BTreeMap<String, Vec<Batch>>, metric: Metric) -> Vec<Vec<f64>> {
    let series = |batches: &[Batch], device: u32, metric: Metric| -> Vec<f64> {
        let frames = batches.iter().flat_map(|it| &it.frames).filter(|it| it.device == device);
        let columns = frames.flat_map(|it| &it.columns).filter(|it| it.metric() == metric);
        columns.flat_map(|it| &it.values).map(|it| *it as f64).take(RECORDED_SECONDS).collect()
    };
    let training = fleet.values().filter(|it| !series(it, 0, Metric::Duty).contains(&0.0));
    training.flat_map(|it| (0..8).map(move |device| series(it, device, metric))).collect()
}

#[derive(Clone, Copy)]
enum Reading {
    Mean,
    Last,
    Counter,
}

/// Each device's values as the agent would store them, from ten rows a second.
fn recorded(csv: &str, column: &str, reading: Reading, scale: f64) -> Vec<Vec<f64>> {
    let rows: Vec<Vec<&str>> = csv.lines().map(|line| line.split(',').collect()).collect();
    let [gpu, at] = ["gpu", column].map(|name| rows[0].iter().position(|it| *it == name).unwrap());
    let device = |index: u32| {
        let own = rows[1..].iter().filter(|row| row[gpu] == index.to_string());
        let values: Vec<f64> = own.filter_map(|row| row[at].parse().ok()).collect();
        let seconds = values.chunks(10).filter(|second| second.len() == 10);
        let seconds: Vec<f64> = match reading {
            Reading::Mean => seconds.map(mean).collect(),
            Reading::Last => seconds.map(|second| second[9]).collect(),
            Reading::Counter => {
                seconds.clone().zip(seconds.skip(1)).map(|(a, b)| b[9] - a[9]).collect()
            }
        };
        seconds.iter().map(|value| (value * scale).round()).collect()
    };
    (0..8).map(device).collect()
}

#[test]
#[ignore = "needs the recordings in ../shared/data"]
fn training_is_as_noisy_as_in_the_h100_recording() {
    use Reading::*;
    let path = "/../../../shared/data/gpu/h100x8-dcgm-ddp-136m.csv";
    let csv = std::fs::read_to_string([env!("CARGO_MANIFEST_DIR"), path].concat()).unwrap();
    let (fleet, per_mib) = (batches(PLAN), 1.0 / 1024.0 / 1024.0);
    for (metric, column, reading, scale) in [
        (Metric::Duty, "gpu_util_pct", Mean, 100.0),
        (Metric::MemoryDuty, "mem_util_pct", Last, 100.0),
        (Metric::SmActive, "sm_active", Mean, 1e4),
        (Metric::TensorActive, "tensor_active", Mean, 1e4),
        (Metric::DramActive, "dram_active", Mean, 1e4),
        (Metric::PcieTx, "pcie_tx_bytes_s", Mean, per_mib),
        (Metric::PcieRx, "pcie_rx_bytes_s", Mean, per_mib),
        (Metric::NvlinkTx, "nvlink_tx_bytes_s", Mean, per_mib),
        (Metric::NvlinkRx, "nvlink_rx_bytes_s", Mean, per_mib),
        (Metric::Energy, "energy_mj", Counter, 1e-3),
        (Metric::Power, "power_w", Last, 1.0),
        (Metric::Temperature, "temp_c", Last, 1.0),
    ] {
        let real = statistics(&recorded(&csv, column, reading, scale));
        let ours = statistics(&simulated(&fleet, metric));
        println!("{column}: recorded {real:.2?}, simulated {ours:.2?}");
        // The change in a second is what decides the size on disk.
        for ((real, ours), tolerance) in real.into_iter().zip(ours).zip([0.02, 0.3, 0.1]) {
            assert!((ours / real - 1.0).abs() <= tolerance, "{column}: {ours} against {real}");
        }
    }
}
