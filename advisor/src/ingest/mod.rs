//! Takes batches from agents and acknowledges each once it is durable.
//!
//! One writer gathers the batches of all streams, so that they share a sync of the disk.

mod check;

use std::pin::Pin;
use std::sync::Arc;
use std::thread;

use perstep_agent::clock::wall_ms;
pub use perstep_proto::transport::EARLIEST_MS;
use perstep_proto::v1::ingest_service_server::IngestService;
use perstep_proto::v1::{Batch, PushRequest, PushResponse};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tokio_stream::{Stream, StreamExt};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

#[cfg(test)]
pub use self::check::check;
use crate::analysis::facts;
use crate::metrics::Intake;
use crate::store::Store;
use crate::timekeeper::Timekeeper;

/// Batches that may wait for the writer, from all streams. When they do, senders are slowed.
const QUEUED: usize = 512;
/// Batches of one stream that may wait for their answer, so that a backlog cannot fill the queue.
const PER_STREAM: usize = 32;

type Outcome = Result<(), Status>;

pub struct Ingest {
    writer: mpsc::Sender<(Batch, oneshot::Sender<Outcome>)>,
    intake: Arc<Intake>,
    time: Arc<Timekeeper>,
    stopping: CancellationToken,
}

impl Ingest {
    /// Starts the writer. Streams end, after their last answers, once `stopping` is cancelled.
    pub fn start(
        store: Arc<dyn Store>,
        intake: Arc<Intake>,
        time: Arc<Timekeeper>,
        stopping: CancellationToken,
    ) -> Self {
        let (writer, mut queue) = mpsc::channel::<(Batch, oneshot::Sender<Outcome>)>(QUEUED);
        let counts = intake.clone();
        thread::spawn(move || {
            let mut waiting = Vec::new();
            while queue.blocking_recv_many(&mut waiting, QUEUED) > 0 {
                let (batches, answers): (Vec<_>, Vec<_>) = waiting.drain(..).unzip();
                let outcome = store.append(&batches).map_err(|error| {
                    tracing::error!("cannot store batches, so agents will keep them: {error:#}");
                    Status::unavailable(format!("the advisor cannot store batches: {error:#}"))
                });
                counts.written(&batches, outcome.is_ok());
                answers.into_iter().for_each(|answer| drop(answer.send(outcome.clone())));
            }
        });
        Self { writer, intake, time, stopping }
    }
}

/// An answer that may still wait for the disk.
type Promise = (PushResponse, Option<oneshot::Receiver<Outcome>>);

async fn receive(
    mut requests: Streaming<PushRequest>,
    writer: mpsc::Sender<(Batch, oneshot::Sender<Outcome>)>,
    intake: Arc<Intake>,
    time: Arc<Timekeeper>,
    promises: &mpsc::Sender<Result<Promise, Status>>,
) -> Outcome {
    let gone = || Status::unavailable("the advisor is stopping");
    while let Some(request) = requests.message().await? {
        let batch = request.batch.unwrap_or_default();
        let refusal = check::check(&batch, time.admit(&batch, request.health)?).err();
        let response =
            PushResponse { run_id: batch.run_id.clone(), sequence: batch.sequence, refusal };
        let stored = if let Some(refusal) = &response.refusal {
            tracing::warn!("refused a batch of node {:?}: {refusal}", facts::node_id(&batch));
            intake.refused();
            None
        } else {
            intake.heard(&batch, request.health, wall_ms());
            let (answer, stored) = oneshot::channel();
            writer.send((batch, answer)).await.map_err(|_| gone())?;
            Some(stored)
        };
        promises.send(Ok((response, stored))).await.map_err(|_| gone())?;
    }
    Ok(())
}

#[tonic::async_trait]
impl IngestService for Ingest {
    type PushStream = Pin<Box<dyn Stream<Item = Result<PushResponse, Status>> + Send>>;

    async fn push(
        &self,
        request: Request<Streaming<PushRequest>>,
    ) -> Result<Response<Self::PushStream>, Status> {
        let (promises, promised) = mpsc::channel(PER_STREAM);
        let (writer, stopping) = (self.writer.clone(), self.stopping.clone());
        let (intake, time) = (self.intake.clone(), self.time.clone());
        tokio::spawn(async move {
            let outcome = stopping
                .run_until_cancelled(receive(request.into_inner(), writer, intake, time, &promises))
                .await;
            if let Err(status) =
                outcome.unwrap_or_else(|| Err(Status::unavailable("the advisor is stopping")))
            {
                let _ = promises.send(Err(status)).await;
            }
        });
        let answers =
            ReceiverStream::new(promised).then(async |promise: Result<Promise, Status>| {
                let (response, stored) = promise?;
                if let Some(stored) = stored {
                    stored
                        .await
                        .map_err(|_| Status::unavailable("the advisor's writer has stopped"))??;
                }
                Ok(response)
            });
        Ok(self.time.tell(Response::new(Box::pin(answers))))
    }
}
