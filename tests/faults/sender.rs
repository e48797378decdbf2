//! Simulated nodes whose every sample is known, and the call that sends batches.

use std::error::Error;
use std::sync::LazyLock;

use perstep_proto::FrameSet;
use perstep_proto::v1::ingest_service_client::IngestServiceClient;
use perstep_proto::v1::*;
use tokio::runtime::Runtime;

use crate::host::PATIENCE;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub const NODES: u64 = 3;
pub const DEVICES: u32 = 2;
pub const BATCH_MS: i64 = 40_000;
const ROW_MS: i64 = 2_000;

/// Batch number `sequence` of the simulated nodes together, which take turns.
pub fn batch(sequence: u64, from_ms: i64, random: &mut fastrand::Rng) -> Batch {
    let (name, to_ms) = (format!("simulated-{}", sequence % NODES), from_ms + BATCH_MS);
    let mut frames = FrameSet::default();
    for (device, row) in
        (0..DEVICES).flat_map(|it| (1..=BATCH_MS / ROW_MS).map(move |row| (it, row)))
    {
        let values = [
            (Metric::Duty, random.i64(8_000..=10_000)),
            (Metric::Power, random.i64(300..700)),
            (Metric::Temperature, random.i64(50..70)),
            (Metric::MemoryUsed, random.i64(1 << 30..1 << 36)),
        ];
        frames.push(device, Source::Nvml, from_ms + row * ROW_MS, ROW_MS as u32, &values);
    }
    let device = |index| Device {
        id: format!("GPU-{name}-{index}"),
        kind: DeviceKind::Gpu.into(),
        model: "NVIDIA H100 80GB HBM3".into(),
        index,
        ..Device::default()
    };
    let holder =
        Holder { launcher: Launcher::Process.into(), key: name.clone(), ..Holder::default() };
    let node =
        NodeInfo { id: name.clone(), name: name.clone(), simulated: true, ..NodeInfo::default() };
    let holding = |device| Holding { device: Some(device), from_ms, to_ms, ..Holding::default() };
    let devices = (0..DEVICES).map(device).collect();
    Batch {
        sequence,
        from_ms,
        to_ms,
        roster: Some(Roster { node: Some(node), devices, holders: vec![holder] }),
        frames: frames.take(),
        holdings: (0..DEVICES).map(holding).collect(),
        run_id: name,
        ..Batch::default()
    }
}

/// Sends batches on one stream, and tells of each acknowledgement. None may be refused.
pub async fn push(
    address: &str,
    batches: &[Batch],
    mut acknowledged: impl FnMut(&Batch),
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let request = |batch: &Batch| PushRequest { batch: Some(batch.clone()), health: None };
    let requests = tokio_stream::iter(batches.iter().map(request).collect::<Vec<_>>());
    let stream = async {
        let mut client = IngestServiceClient::connect(format!("http://{address}")).await?;
        let mut answers = client.push(requests).await?.into_inner();
        for batch in batches {
            let answer = answers.message().await?.ok_or("the stream ended early")?;
            assert_eq!((&answer.run_id, answer.sequence), (&batch.run_id, batch.sequence));
            assert_eq!(answer.refusal, None);
            acknowledged(batch);
        }
        Ok(())
    };
    tokio::time::timeout(PATIENCE, stream).await.expect("the advisor hangs")
}
