//! The gRPC framing of a push.
//!
//! tonic buffers a message before the service sees it, and ends the stream at one that is too
//! large, which the sender would send again for ever. Here a message's length decides first
//! whether it is read, waits for room, or is passed over and refused.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{BodyDataStream, Bytes};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderValue, Response};
use http_body_util::StreamBody;
use hyper::body::Frame;
use perstep_proto::transport::MAX_BATCH_BYTES;
use perstep_proto::v1::PushResponse;
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_stream::{Stream, StreamExt};
use tonic::Status;
use tonic::body::Body;

/// The request around a batch adds a few bytes to it.
pub const LARGEST_REQUEST: usize = MAX_BATCH_BYTES + 64;
/// Ten times an agent's usual batch. One up to this size never waits for larger ones.
pub const SMALL_BYTES: usize = 64 << 10;
/// The larger batches of all streams, from their first byte until they are stored.
pub const LARGE_ROOM_BYTES: usize = 16 << 20;
/// A sender that stalls within a large batch must give up its room.
pub const LARGE_DEADLINE: Duration = Duration::from_secs(30);
/// Enough of an oversized request to hold the name of its batch.
pub const OPENING_BYTES: usize = 1024;

pub struct Received {
    /// Only the opening of an oversized request.
    pub bytes: Vec<u8>,
    pub length: usize,
    pub room: Option<OwnedSemaphorePermit>,
}

pub struct Requests {
    body: BodyDataStream,
    chunk: Bytes,
    large_room: Arc<Semaphore>,
}

impl Requests {
    pub fn new(body: Body, large_room: Arc<Semaphore>) -> Self {
        let body = axum::body::Body::new(body).into_data_stream();
        Self { body, chunk: Bytes::new(), large_room }
    }

    /// Whether the stream has more bytes.
    async fn fill(&mut self) -> Result<bool, Status> {
        while self.chunk.is_empty() {
            let Some(chunk) = self.body.next().await else { return Ok(false) };
            self.chunk = chunk.map_err(|error| Status::from_error(error.into_inner()))?;
        }
        Ok(true)
    }

    /// Reads `length` bytes and gives the first `keep` of them.
    async fn read(&mut self, mut length: usize, keep: usize) -> Result<Vec<u8>, Status> {
        let mut kept = Vec::with_capacity(keep);
        while length > 0 {
            if !self.fill().await? {
                return Err(Status::internal("the stream ended within a message"));
            }
            let part = self.chunk.split_to(length.min(self.chunk.len()));
            kept.extend_from_slice(&part[..part.len().min(keep - kept.len())]);
            length -= part.len();
        }
        Ok(kept)
    }

    pub async fn next(&mut self) -> Result<Option<Received>, Status> {
        if !self.fill().await? {
            return Ok(None);
        }
        let [0, a, b, c, d] = self.read(5, 5).await?[..] else {
            return Err(Status::unimplemented("the advisor takes no compressed messages"));
        };
        let length = u32::from_be_bytes([a, b, c, d]) as usize;
        let (bytes, room) = if length <= SMALL_BYTES {
            (self.read(length, length).await?, None)
        } else if length > LARGEST_REQUEST {
            (self.read(length, OPENING_BYTES).await?, None)
        } else {
            let room = self.large_room.clone().acquire_many_owned(length as u32).await.ok();
            let read = timeout(LARGE_DEADLINE, self.read(length, length)).await.map_err(|_| {
                let limit = LARGE_DEADLINE.as_secs();
                Status::deadline_exceeded(format!("a batch must arrive within {limit} s"))
            });
            (read??, room)
        };
        Ok(Some(Received { bytes, length, room }))
    }
}

/// The response that carries these answers, up to the first failure.
pub fn respond(
    answers: impl Stream<Item = Result<PushResponse, Status>> + Send + 'static,
) -> Response<Body> {
    let frames = answers.chain(tokio_stream::once(Err(Status::ok("")))).map(|answer| {
        Ok::<_, Infallible>(match answer {
            Ok(answer) => {
                let length = (answer.encoded_len() as u32).to_be_bytes();
                let parts: [&[u8]; 3] = [&[0], &length, &answer.encode_to_vec()];
                Frame::data(Bytes::from(parts.concat()))
            }
            // Trailers end the body.
            Err(status) => {
                let mut trailers = HeaderMap::new();
                let _ = status.add_header(&mut trailers);
                Frame::trailers(trailers)
            }
        })
    });
    let mut response = Response::new(Body::new(StreamBody::new(frames)));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}
