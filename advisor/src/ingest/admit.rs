//! Decides what becomes of each request, and counts and logs what is turned away.

use std::cell::Cell;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use perstep_agent::clock::wall_ms;
use perstep_proto::limits::MAX_NAME_BYTES;
use perstep_proto::transport::MAX_BATCH_BYTES;
use perstep_proto::v1::{AgentHealth, Batch, PushRequest, PushResponse};
use tonic::Status;

use super::check::check;
use super::framing::LARGEST_REQUEST;
use super::outline::Outline;
use super::quota::Quota;
use super::sift::sift;
use crate::analysis::facts;
use crate::metrics::Intake;
use crate::store::Encoded;
use crate::wire::Spare;

/// The least time between two lines of one kind in the log.
pub const LOG_REST: Duration = Duration::from_secs(10);

/// A thread's memory for decoding only grows, so it is let go after this many bytes of requests.
const RENEWED_AFTER: usize = 1 << 20;

#[derive(Default)]
struct Decoded {
    request: PushRequest,
    spare: Spare,
    bytes_taken: usize,
}

thread_local! {
    static DECODED: Cell<Decoded> = Cell::default();
}

/// Lets a line into the log now and then.
#[derive(Default)]
pub struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    pub fn is_due(&self) -> bool {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let due = last.is_none_or(|last| last.elapsed() >= LOG_REST);
        if due {
            *last = Some(Instant::now());
        }
        due
    }
}

#[derive(Default)]
pub struct Door {
    intake: Arc<Intake>,
    quota: Mutex<Quota>,
    refusals: Throttle,
    rejections: Throttle,
}

impl Door {
    pub fn new(intake: Arc<Intake>) -> Self {
        Self { intake, ..Self::default() }
    }

    /// The answer to a request of `length` bytes, with the batch to store before it is given.
    /// `clock` gives the time against which to check it, or fails so that the sender keeps it.
    pub fn admit(
        &self,
        bytes: &[u8],
        length: usize,
        clock: impl FnOnce(&Batch, Option<AgentHealth>) -> Result<i64, Status>,
    ) -> Result<(PushResponse, Option<Encoded>), Status> {
        let mut decoded = DECODED.take();
        let Decoded { request, spare, bytes_taken } = &mut decoded;
        let outline = Outline::of(bytes, bytes.len() == length);
        let read = match length > LARGEST_REQUEST {
            true => {
                Err(format!("the batch has {length} bytes, over the limit of {MAX_BATCH_BYTES}"))
            }
            false => outline
                .check()
                .and_then(|()| spare.refill_request(request, bytes).map_err(|e| e.to_string())),
        };
        let outcome = match read {
            Ok(()) => {
                let batch = request.batch.take().unwrap_or_default().clipped();
                let (batch, health) = (request.batch.insert(batch), request.health);
                let now_ms = clock(batch, health)?;
                self.take(batch, health, now_ms).map(|()| Encoded::from(&*batch))
            }
            Err(refusal) => Err(refusal),
        };
        *bytes_taken += bytes.len();
        if *bytes_taken < RENEWED_AFTER {
            DECODED.set(decoded);
        }
        if let Err(refusal) = &outcome {
            self.intake.refused();
            if self.refusals.is_due() {
                let node = outline.node_id();
                tracing::warn!("refused a batch of node \"{node:.64}\": {refusal}");
            }
        }
        let run_id = &outline.batch.run_id;
        let run_id = run_id[..run_id.floor_char_boundary(MAX_NAME_BYTES)].to_owned();
        let refusal = outcome.as_ref().err().cloned();
        Ok((PushResponse { run_id, sequence: outline.batch.sequence, refusal }, outcome.ok()))
    }

    fn take(
        &self,
        batch: &mut Batch,
        health: Option<AgentHealth>,
        now_ms: i64,
    ) -> Result<(), String> {
        check(batch, now_ms)?;
        self.quota.lock().unwrap_or_else(PoisonError::into_inner).take(batch)?;
        let rejected = sift(batch);
        if rejected.count > 0 {
            let (node, count, example) = (facts::node_id(batch), rejected.count, rejected.example);
            self.intake.rejected(node, count);
            if self.rejections.is_due() {
                tracing::warn!(
                    "rejected {count} impossible readings of node {node:?}, such as {example}"
                );
            }
        }
        self.intake.heard(batch, health, wall_ms());
        Ok(())
    }
}
