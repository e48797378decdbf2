//! Puts ready-made batches through a spool and the uplink.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use perstep_proto::transport::Target;
use perstep_proto::v1::Batch;
use tokio::sync::mpsc;

use super::{Rota, Uplink, detach};
use crate::node::random_id;
use crate::spool::Spool;

/// An advisor that has not come back in this long is not merely restarting.
const PATIENCE: Duration = Duration::from_secs(10);
/// How far the making of batches may run ahead of sending them.
const AHEAD_BATCHES: usize = 32;

/// Sends `batches` in order through the spool in `spool_dir`, and returns when `advisor` has
/// acknowledged them all. One that has no `run_id` is given one, and a `sequence`.
///
/// Fails as soon as a batch is refused or dropped, or when the advisor stays away.
pub async fn deliver(
    batches: impl Iterator<Item = Batch> + Send + 'static,
    spool_dir: &Path,
    advisor: &str,
) -> anyhow::Result<()> {
    let target = Target::at(advisor);
    target.check_address()?;
    // The sender is paced by the window, so the spool needs no cap.
    let mut uplink = Uplink::new(Spool::open(spool_dir, u64::MAX)?, Rota::new("", vec![target]));
    let (queue, mut made) = mpsc::channel(AHEAD_BATCHES);
    let maker = tokio::task::spawn_blocking(move || {
        let run_id = random_id();
        for (mut batch, sequence) in batches.zip(0..) {
            if batch.run_id.is_empty() {
                (batch.run_id, batch.sequence) = (run_id.clone(), sequence);
            }
            if queue.blocking_send(batch).is_err() {
                break;
            }
        }
    });
    let (_wanted, mut abandoned) = mpsc::channel::<()>(1);
    let sent = detach(async move {
        let outcome = tokio::select! {
            outcome = send_all(&mut uplink, &mut made) => outcome,
            _ = abandoned.recv() => Ok(()),
        };
        uplink.spool.close();
        outcome
    });
    sent.context("cannot start the uplink")?.await.context("the uplink failed")??;
    maker.await.context("the batches could not be made")
}

async fn send_all(uplink: &mut Uplink, made: &mut mpsc::Receiver<Batch>) -> anyhow::Result<()> {
    let mut more = true;
    while more || !uplink.is_drained() {
        tokio::select! {
            batch = made.recv(), if more && uplink.has_room() => match batch {
                Some(batch) => uplink.put(batch),
                None => more = false,
            },
            () = uplink.advance() => {}
        }
        if let Some(reason) = &uplink.refusal {
            bail!("the advisor refused a batch: {reason}");
        }
        ensure!(uplink.spool.dropped() == 0, "a batch was too large, or the spool dropped it");
        if let Some(outage) = &uplink.outage
            && uplink.session.is_none()
            && outage.since.elapsed() > PATIENCE
        {
            bail!("cannot send to the advisor at {}: {}", uplink.rota.current(), outage.fault);
        }
    }
    Ok(())
}
