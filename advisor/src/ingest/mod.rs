//! Takes batches from agents and acknowledges each once it is durable.
//!
//! - One writer gathers the batches of all streams, so that they share a sync of the disk.
//! - Streams wait for the writer in order of arrival, each with one batch, so they take turns.
//! - A batch gives up its room when it is stored. A stream that reads no answers stops only itself.

mod admit;
mod check;
mod framing;
#[cfg(test)]
pub mod fuzz;
mod outline;
mod quota;
mod sift;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::thread;
use std::time::{Duration, Instant};

use axum::http::{Request, Response};
pub use perstep_proto::transport::EARLIEST_MS;
use perstep_proto::v1::{PushResponse, ingest_service_server};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::server::NamedService;

use self::admit::{Door, Throttle};
use self::framing::{LARGE_ROOM_BYTES, Received, Requests};
#[cfg(test)]
pub use self::tests::{admitted, check};
use crate::metrics::Intake;
use crate::store::{Encoded, Store};
use crate::timekeeper::Timekeeper;

/// Batches that may wait for the writer, from all streams. When they do, senders are slowed.
const QUEUED: usize = 512;
/// Batches of one stream that may wait for their answer, so that a backlog cannot fill the queue.
const PER_STREAM: usize = 32;
/// Each agent has one, and may have a second while the first is found dead.
const MOST_STREAMS: usize = 20_000;
/// A sync costs more than a batch does. With this many streams, several batches come within
/// [`SYNC_EVERY`], so the writer waits for them. With fewer, it answers each at once.
const MANY_STREAMS: usize = 256;
const SYNC_EVERY: Duration = Duration::from_millis(70);
/// An insert into a shared database costs far more than a sync. Each stream lengthens the time
/// between two by this much, up to the second that ClickHouse asks for.
const INSERT_PAUSE: Duration = Duration::from_millis(20);
const INSERT_EVERY: Duration = Duration::from_secs(1);

type Outcome = Result<(), Status>;
type Queued = (Encoded, (oneshot::Sender<Outcome>, Option<OwnedSemaphorePermit>));
/// An answer that may still wait for the disk.
type Promise = (PushResponse, Option<oneshot::Receiver<Outcome>>);

/// The `IngestService`.
#[derive(Clone)]
pub struct Ingest {
    writer: mpsc::Sender<Queued>,
    door: Arc<Door>,
    time: Arc<Timekeeper>,
    streams: Arc<Semaphore>,
    large_room: Arc<Semaphore>,
    stopping: CancellationToken,
}

fn write_every(store: &dyn Store, streams: usize) -> Duration {
    match store.shared() {
        Some(_) => INSERT_EVERY.min(INSERT_PAUSE * streams as u32),
        None if streams >= MANY_STREAMS => SYNC_EVERY,
        None => Duration::ZERO,
    }
}

fn gone() -> Status {
    Status::unavailable("the advisor is stopping")
}

impl Ingest {
    /// Starts the writer. Streams end, after their last answers, once `stopping` is cancelled.
    pub fn start(
        store: Arc<dyn Store>,
        intake: Arc<Intake>,
        time: Arc<Timekeeper>,
        stopping: CancellationToken,
    ) -> Self {
        let (writer, mut queue) = mpsc::channel::<Queued>(QUEUED);
        let door = Arc::new(Door::new(intake.clone()));
        let [streams, large_room] =
            [MOST_STREAMS, LARGE_ROOM_BYTES].map(Semaphore::new).map(Arc::new);
        let places = streams.clone();
        thread::spawn(move || {
            let (mut waiting, failures) = (Vec::new(), Throttle::default());
            while queue.blocking_recv_many(&mut waiting, QUEUED) > 0 {
                let began = Instant::now();
                let (batches, answers): (Vec<Encoded>, Vec<_>) = waiting.drain(..).unzip();
                let (count, samples) = (batches.len(), batches.iter().map(|it| it.samples).sum());
                let outcome = store.append_encoded(batches).map_err(|error| {
                    if failures.is_due() {
                        tracing::error!(
                            "cannot store batches, so agents will keep them: {error:#}"
                        );
                    }
                    Status::unavailable(format!("the advisor cannot store batches: {error:#}"))
                });
                intake.written(count, samples, outcome.is_ok());
                answers.into_iter().for_each(|(answer, _room)| drop(answer.send(outcome.clone())));
                if count < QUEUED {
                    let every = write_every(&*store, MOST_STREAMS - places.available_permits());
                    thread::sleep(every.saturating_sub(began.elapsed()));
                }
            }
        });
        Self { writer, door, time, streams, large_room, stopping }
    }

    async fn receive(
        &self,
        body: Body,
        promises: &mpsc::Sender<Result<Promise, Status>>,
    ) -> Outcome {
        let mut requests = Requests::new(body, self.large_room.clone());
        while let Some(Received { bytes, length, room }) = requests.next().await? {
            let (response, batch) =
                self.door.admit(&bytes, length, |batch, health| self.time.admit(batch, health))?;
            drop(bytes);
            let stored = if let Some(batch) = batch {
                let (answer, stored) = oneshot::channel();
                self.writer.send((batch, (answer, room))).await.map_err(|_| gone())?;
                Some(stored)
            } else {
                drop(room);
                None
            };
            promises.send(Ok((response, stored))).await.map_err(|_| gone())?;
        }
        Ok(())
    }

    fn push(&self, request: Request<Body>) -> Response<Body> {
        let Ok(place) = self.streams.clone().try_acquire_owned() else {
            let limit = format!("the advisor is at its limit of {MOST_STREAMS} streams of batches");
            return Status::resource_exhausted(limit).into_http();
        };
        let (told, body) = (self.time.tell(request.headers()), request.into_body());
        let ((promises, promised), ingest) = (mpsc::channel(PER_STREAM), self.clone());
        tokio::spawn(async move {
            let _place = place;
            let outcome =
                ingest.stopping.run_until_cancelled(ingest.receive(body, &promises)).await;
            if let Err(status) = outcome.unwrap_or_else(|| Err(gone())) {
                let _ = promises.send(Err(status)).await;
            }
        });
        let mut response = framing::respond(ReceiverStream::new(promised).then(keep));
        response.headers_mut().extend(told);
        response
    }
}

async fn keep(promise: Result<Promise, Status>) -> Result<PushResponse, Status> {
    let (response, stored) = promise?;
    if let Some(stored) = stored {
        stored.await.map_err(|_| Status::unavailable("the advisor's writer has stopped"))??;
    }
    Ok(response)
}

impl NamedService for Ingest {
    const NAME: &'static str = ingest_service_server::SERVICE_NAME;
}

impl Service<Request<Body>> for Ingest {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        ready(Ok(match request.uri().path() == "/perstep.v1.IngestService/Push" {
            true => self.push(request),
            false => Status::unimplemented("").into_http(),
        }))
    }
}
