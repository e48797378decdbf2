//! Holds an advisor's answers against the truth.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::sync::Mutex;
use std::time::{Duration, UNIX_EPOCH};

use perstep_proto::v1::query_service_client::QueryServiceClient;
use perstep_proto::v1::*;

use crate::host::{Host, PATIENCE};
use crate::sender::{self, DEVICES, RUNTIME};
use crate::site::{HOUR, RAW_MS, Shared, Site};
use crate::truth::{Fate, Sample, samples};

/// Device-seconds by node and cause, without `NO_DATA`, which grows for as long as a node is silent.
pub type Ledger = BTreeMap<(String, Cause), f64>;

#[derive(Debug, Default, PartialEq)]
pub struct Findings {
    /// Acknowledged, within retention, and missing or changed.
    pub lost: BTreeSet<Sample>,
    /// Given twice, or never sent.
    pub doubled: BTreeSet<Sample>,
    pub wrong_ledgers: Vec<String>,
}

impl Findings {
    pub fn add(&mut self, other: Self) {
        self.lost.extend(other.lost);
        self.doubled.extend(other.doubled);
        self.wrong_ledgers.extend(other.wrong_ledgers);
    }

    fn compare(&mut self, what: impl std::fmt::Debug, found: f64, expected: f64) {
        if (found - expected).abs() > 1e-3 {
            self.wrong_ledgers.push(format!("{what:?}: {found} device-seconds, not {expected}"));
        }
    }
}

fn period(from_ms: i64, to_ms: Option<i64>) -> Option<Period> {
    let time = |ms: i64| (UNIX_EPOCH + Duration::from_millis(ms as u64)).into();
    Some(Period { start_time: Some(time(from_ms)), end_time: to_ms.map(time) })
}

/// Asking also makes the advisor summarise what it has stored.
pub fn ledger(address: &str) -> Result<Ledger, Box<dyn Error>> {
    let period = period(jiff::Timestamp::now().as_millisecond() - 24 * HOUR, None);
    let ask = async {
        let mut client = QueryServiceClient::connect(format!("http://{address}")).await?;
        let request = ListNodesRequest { period, ..ListNodesRequest::default() };
        let mut ledger = Ledger::new();
        for node in client.list_nodes(request).await?.into_inner().nodes {
            let (name, rows) = (node.info.unwrap().name, node.usage.unwrap_or_default().ledger);
            let measured = rows.iter().filter(|row| row.cause() != Cause::NoData);
            ledger.extend(measured.map(|row| ((name.clone(), row.cause()), row.device_seconds)));
        }
        Ok(ledger)
    };
    RUNTIME
        .block_on(async { tokio::time::timeout(PATIENCE, ask).await.expect("the advisor hangs") })
}

fn hour_of(end_ms: i64) -> i64 {
    (end_ms - 1).div_euclid(HOUR) * HOUR
}

/// The points of all devices that end in one hour.
async fn points(address: &str, metric: Metric, hour: i64) -> Vec<(Sample, f64)> {
    let mut client = QueryServiceClient::connect(format!("http://{address}")).await.unwrap();
    let period = period(hour, Some(hour + HOUR));
    let request = ListSeriesRequest { metric: metric.name(), period, ..Default::default() };
    let answer = client.list_series(request).await.unwrap().into_inner();
    assert_eq!(answer.next_page_token, None);
    let mut found = Vec::new();
    for Series { device, points, .. } in answer.series {
        for Point { time, value, .. } in points {
            let end_ms = time.map_or(0, |it| it.seconds * 1000 + i64::from(it.nanos / 1_000_000));
            found.extend(
                (hour_of(end_ms) == hour).then(|| ((device.clone(), metric, end_ms), value)),
            );
        }
    }
    found
}

/// Looks up every sample that must still be kept, and the simulated nodes' device-seconds. Those
/// nodes must have no batch waiting; agents may go on sending.
pub fn audit(address: &str, shared: &Mutex<Shared>) -> Findings {
    let (truth, now_ms) = shared.lock().map(|it| (it.truth.clone(), it.now_ms())).unwrap();
    let kept = |fate| matches!(fate, Fate::Acknowledged(at_ms) if now_ms - at_ms < RAW_MS);
    let due: BTreeMap<Sample, f64> = truth.with(kept).flat_map(samples).collect();
    let series: BTreeSet<_> =
        due.keys().map(|(id, metric, end)| (id, *metric, hour_of(*end))).collect();
    let queries: BTreeSet<_> = series.iter().map(|(_, metric, hour)| (*metric, *hour)).collect();
    let ask = |(metric, hour)| RUNTIME.block_on(points(address, metric, hour));
    let mut answers: Vec<_> = queries.into_iter().flat_map(ask).collect();
    // A series whose samples have all expired is given as means.
    answers.retain(|((id, metric, end), _)| series.contains(&(id, *metric, hour_of(*end))));

    let was_sent = |fate| !matches!(fate, Fate::Unsent | Fate::Refused);
    let sent: BTreeMap<_, _> =
        shared.lock().unwrap().truth.with(was_sent).flat_map(samples).collect();
    let (mut findings, mut given) = (Findings::default(), BTreeMap::new());
    for (sample, value) in answers {
        if given.insert(sample.clone(), value).is_some() || !sent.contains_key(&sample) {
            findings.doubled.insert(sample);
        }
    }
    let missing = due.iter().filter(|(sample, value)| given.get(*sample) != Some(*value));
    findings.lost.extend(missing.map(|(sample, _)| sample.clone()));

    let mut seconds = BTreeMap::new();
    for batch in truth.stored().filter(|batch| batch.run_id.starts_with("simulated")) {
        *seconds.entry(&batch.run_id).or_insert(0.0) +=
            (batch.to_ms - batch.from_ms) as f64 / 1000.0 * f64::from(DEVICES);
    }
    let ledger = ledger(address).unwrap();
    for (node, expected) in seconds {
        let rows = ledger.iter().filter(|((name, _), _)| name == node);
        findings.compare(node, rows.map(|(_, seconds)| seconds).sum(), expected);
    }
    findings
}

/// Compares every node's ledger, cause by cause, with that of an advisor which gets each
/// acknowledged batch once and meets no fault. Nobody may be sending.
pub fn against_a_calm_advisor(address: &str, shared: &Mutex<Shared>) -> Findings {
    let shared = shared.lock().unwrap();
    let mut calm = Site::new(Host::new(), 0);
    calm.pass_hours(shared.ahead_ms / HOUR);
    let (_advisor, calm_address) = calm.start();
    let batches: Vec<Batch> = shared.truth.stored().cloned().collect();
    // A query summarises first only if at most 1,000 batches wait.
    for some in batches.chunks(500) {
        RUNTIME.block_on(sender::push(&calm_address, some, |_| ())).unwrap();
        ledger(&calm_address).unwrap();
    }
    let [found, expected] = [address, &calm_address].map(|address| ledger(address).unwrap());
    let mut findings = Findings::default();
    for row in found.keys().chain(expected.keys()).collect::<BTreeSet<_>>() {
        let [found, expected] = [&found, &expected].map(|it| it.get(row).copied().unwrap_or(0.0));
        findings.compare(row, found, expected);
    }
    findings
}
