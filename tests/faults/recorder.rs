//! Stands between agents and the advisor, and notes what is sent and what is acknowledged.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use perstep_proto::v1::ingest_service_server::{IngestService, IngestServiceServer};
use perstep_proto::v1::{Batch, PushRequest, PushResponse};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

use crate::sender::{self, RUNTIME};
use crate::site::Shared;
use crate::truth::Fate;

/// One in this many new batches is refused, so that agents have drops to count while they are killed.
const REFUSE_EVERY: u64 = 4;

pub struct Recorder {
    pub address: String,
    pub relay: Relay,
    serving: JoinHandle<()>,
}

#[derive(Clone)]
pub struct Relay {
    pub refusing: Arc<AtomicBool>,
    seen: Arc<AtomicU64>,
    shared: Arc<Mutex<Shared>>,
}

impl Recorder {
    pub fn start(shared: Arc<Mutex<Shared>>) -> Self {
        let _runtime = RUNTIME.enter();
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = incoming.local_addr().unwrap().to_string();
        let relay = Relay { refusing: Arc::default(), seen: Arc::default(), shared };
        let server = Server::builder().add_service(IngestServiceServer::new(relay.clone()));
        let serving = tokio::spawn(async { server.serve_with_incoming(incoming).await.unwrap() });
        Self { address, relay, serving }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.serving.abort();
    }
}

impl Relay {
    /// Notes a batch, and says whether it is refused.
    fn refuses(&self, batch: &Batch) -> bool {
        let truth = &mut self.shared.lock().unwrap().truth;
        if *truth.fate(batch) == Fate::Unsent
            && self.refusing.load(Ordering::SeqCst)
            && self.seen.fetch_add(1, Ordering::SeqCst) % REFUSE_EVERY == 1
        {
            *truth.fate(batch) = Fate::Refused;
        }
        truth.sending(batch);
        *truth.fate(batch) == Fate::Refused
    }

    /// Waits for an advisor, since they live too briefly for an agent's retries to find them.
    async fn answer(&self, batch: Batch) -> Result<PushResponse, Status> {
        let refusal = self.refuses(&batch).then(|| "the test refuses it".to_owned());
        let response =
            PushResponse { run_id: batch.run_id.clone(), sequence: batch.sequence, refusal };
        if response.refusal.is_none() {
            let address = loop {
                if let Some(address) = self.shared.lock().unwrap().address.clone() {
                    break address;
                }
                tokio::time::sleep(Duration::from_millis(10)).await;
            };
            let note = |batch: &Batch| self.shared.lock().unwrap().acknowledged(batch);
            let outcome = sender::push(&address, &[batch], note).await;
            outcome.map_err(|error| Status::unavailable(error.to_string()))?;
        }
        Ok(response)
    }
}

#[tonic::async_trait]
impl IngestService for Relay {
    type PushStream = ReceiverStream<Result<PushResponse, Status>>;

    async fn push(
        &self,
        request: Request<Streaming<PushRequest>>,
    ) -> Result<Response<Self::PushStream>, Status> {
        let (relay, mut requests) = (self.clone(), request.into_inner());
        let (answers, answered) = mpsc::channel(1);
        tokio::spawn(async move {
            while let Ok(Some(request)) = requests.message().await {
                let answer = tokio::select! {
                    answer = relay.answer(request.batch.unwrap()) => answer,
                    () = answers.closed() => return,
                };
                let failed = answer.is_err();
                if answers.send(answer).await.is_err() || failed {
                    return;
                }
            }
        });
        Ok(Response::new(ReceiverStream::new(answered)))
    }
}
