//! Sends the batches' samples by Prometheus remote write, as vmagent would after scraping
//! dcgm-exporter. The values are the stored integers, which compress best.
//!
//! The messages are written field by field, since the labels are most of them and seldom change.

use std::thread::sleep;
use std::time::Instant;

use anyhow::{Context, Result};
use perstep_proto::v1::{Batch, Metric};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, message};

use crate::plan::Plan;
use crate::totals::Totals;

/// The default of vmagent's `-remoteWrite.maxRowsPerBlock`.
const REQUEST_SAMPLES: usize = 10_000;

#[derive(Message)]
struct Label {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct Sample {
    #[prost(double, tag = "1")]
    value: f64,
    #[prost(int64, tag = "2")]
    timestamp: i64,
}

/// The `labels` of a `TimeSeries`. An empty label is no label.
fn labels(pairs: &[(&str, &str)]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (name, value) in pairs.iter().filter(|(_, value)| !value.is_empty()) {
        message::encode(1, &Label { name: (*name).into(), value: (*value).into() }, &mut bytes);
    }
    bytes
}

/// dcgm-exporter's labels under Slurm and the two that a scraper adds, for each device.
fn device_labels(batch: &Batch) -> Option<Vec<Vec<u8>>> {
    let roster = batch.roster.as_ref()?;
    let (node, job) = (roster.node.as_ref()?, roster.holders.first());
    let each = roster.devices.iter().map(|device| {
        labels(&[
            ("DCGM_FI_DRIVER_VERSION", &node.driver_version),
            ("Hostname", &node.name),
            ("UUID", &device.id),
            ("device", &format!("nvidia{}", device.index)),
            ("gpu", &device.index.to_string()),
            ("hpc_job", job.map_or("", |job| &job.key)),
            ("instance", &format!("{}:9400", node.name)),
            ("job", "dcgm"),
            ("modelName", &device.model),
            ("pci_bus_id", &device.pci_address),
        ])
    });
    Some(each.collect())
}

struct Writer {
    client: ureq::Agent,
    url: String,
    grouped: bool,
    /// The label of each metric's name, by the metric's number less one.
    names: Vec<Vec<u8>>,
    /// A `WriteRequest`, and how many samples it has.
    request: Vec<u8>,
    samples: usize,
    totals: Totals,
}

impl Writer {
    fn add(&mut self, batch: &Batch) -> Result<()> {
        self.totals.count(batch);
        let (devices, mut samples) = (device_labels(batch).unwrap_or_default(), Vec::new());
        for frame in &batch.frames {
            let rows = if self.grouped { frame.end_ms.len() } else { 1 };
            for (chunk, times) in frame.end_ms.chunks(rows).enumerate() {
                for column in &frame.columns {
                    samples.clear();
                    for (&timestamp, &value) in times.iter().zip(&column.values[chunk * rows..]) {
                        let sample = Sample { value: value as f64, timestamp };
                        message::encode(2, &sample, &mut samples);
                    }
                    let name = &self.names[column.metric as usize - 1];
                    let parts = [name, &devices[frame.device as usize], &samples];
                    let length: usize = parts.iter().map(|part| part.len()).sum();
                    encode_key(1, WireType::LengthDelimited, &mut self.request);
                    encode_varint(length as u64, &mut self.request);
                    parts.iter().for_each(|part| self.request.extend_from_slice(part));
                    self.samples += times.len();
                }
            }
            if self.samples >= REQUEST_SAMPLES {
                self.post()?;
            }
        }
        Ok(())
    }

    fn post(&mut self) -> Result<()> {
        let body = snap::raw::Encoder::new().compress_vec(&self.request)?;
        let request = self.client.post(&self.url).header("content-encoding", "snappy");
        let sent = Instant::now();
        request.send(&body[..]).with_context(|| format!("cannot write to {}", self.url))?;
        self.totals.waits.push(sent.elapsed());
        self.totals.bytes += body.len();
        self.request.clear();
        self.samples = 0;
        Ok(())
    }
}

pub fn send(plan: Plan, address: &str, grouped: bool) -> Result<Totals> {
    let name = |metric: Metric| labels(&[("__name__", &format!("gpu_{}", metric.name()))]);
    let mut writer = Writer {
        client: ureq::Agent::config_builder().proxy(None).build().new_agent(),
        url: format!("http://{address}/api/v1/write"),
        grouped,
        names: Metric::all().map(name).collect(),
        request: Vec::new(),
        samples: 0,
        totals: Totals::default(),
    };
    let (nodes, began) = (plan.nodes(), Instant::now());
    let rounds = nodes.iter().map(|node| plan.batches(node).count()).max().unwrap_or(0);
    for round in 0..rounds {
        for node in &nodes {
            let Some(number) = plan.batches(node).nth(round) else { continue };
            if let Some(due) = plan.due(node.end_ms(number)) {
                sleep(due.saturating_sub(began.elapsed()));
                let behind = began.elapsed().saturating_sub(due);
                writer.totals.behind = writer.totals.behind.max(behind);
            }
            writer.add(&node.batch(number))?;
        }
    }
    if writer.samples > 0 {
        writer.post()?;
    }
    Ok(writer.totals)
}
