//! Counts what a request holds before it is decoded. Two bytes on the wire can be hundreds in
//! memory, so a limit on bytes alone is no limit.

use perstep_proto::limits::{MAX_EVENTS, MAX_IN_ROSTER, MAX_LABELS, MAX_PROBLEMS, MAX_STEPS};
use prost::bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType};
use prost::{DecodeError, Message};

/// An imported hour has a frame for each device and each set of metrics that it had at some time.
pub const MOST_FRAMES: usize = 65_536;
pub const MOST_COLUMNS: usize = 500_000;
/// An imported hour of 16 devices that change hands every few seconds.
pub const MOST_HOLDINGS: usize = 16_384;
/// An agent keeps at most a few dozen.
pub const MOST_LOSSES: usize = 256;
const FRAMES_TAG: u32 = 8;

#[derive(Debug, Default)]
pub struct Outline {
    pub batch: Batch,
    /// Counted as they pass, since a list of frames that count their columns would take memory.
    frames: usize,
}

/// These mirror the messages of `telemetry.proto`, with items that take no memory.
#[derive(Message)]
pub struct Batch {
    #[prost(string, tag = "1")]
    pub run_id: String,
    #[prost(uint64, tag = "2")]
    pub sequence: u64,
    #[prost(message, required, tag = "7")]
    roster: Roster,
    /// As it is not repeated, each frame is merged into it.
    #[prost(message, required, tag = "8")]
    all_frames: Frame,
    #[prost(message, repeated, tag = "9")]
    holdings: Vec<()>,
    #[prost(message, repeated, tag = "10")]
    steps: Vec<()>,
    #[prost(message, repeated, tag = "11")]
    events: Vec<()>,
    #[prost(message, repeated, tag = "12")]
    losses: Vec<()>,
    #[prost(message, repeated, tag = "13")]
    problems: Vec<()>,
}

#[derive(Message)]
struct Request {
    #[prost(message, required, tag = "1")]
    batch: Outline,
}

#[derive(Message)]
struct Roster {
    #[prost(message, required, tag = "1")]
    node: Node,
    #[prost(message, repeated, tag = "2")]
    devices: Vec<()>,
    #[prost(message, repeated, tag = "3")]
    holders: Vec<()>,
}

#[derive(Message)]
struct Node {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(message, repeated, tag = "5")]
    labels: Vec<()>,
}

#[derive(Message)]
struct Frame {
    #[prost(message, repeated, tag = "5")]
    columns: Vec<()>,
}

impl Message for Outline {
    fn merge_field(
        &mut self,
        tag: u32,
        kind: WireType,
        bytes: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        self.frames += usize::from(tag == FRAMES_TAG);
        self.batch.merge_field(tag, kind, bytes, context)
    }

    fn encode_raw(&self, bytes: &mut impl BufMut) {
        self.batch.encode_raw(bytes);
    }

    fn encoded_len(&self) -> usize {
        self.batch.encoded_len()
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

impl Outline {
    /// As much as can be read of a request, which may be damaged or only its opening.
    pub fn of(request: &[u8], whole: bool) -> Self {
        let mut found = Request::default();
        // Decoding the whole request tells of any damage.
        let _ = match request {
            // The batch's tag and length, which claims more than the opening has.
            [0x0a, rest @ ..] if !whole => {
                let length_bytes = rest.iter().take_while(|byte| **byte >= 0x80).count() + 1;
                found.batch.merge(rest.get(length_bytes..).unwrap_or_default())
            }
            _ => found.merge(request),
        };
        found.batch
    }

    pub fn node_id(&self) -> &str {
        &self.batch.roster.node.id
    }

    /// Fails with the limit that the batch passes.
    pub fn check(&self) -> Result<(), String> {
        let Self { batch, frames } = self;
        let counts = [
            ("devices", batch.roster.devices.len(), MAX_IN_ROSTER),
            ("jobs", batch.roster.holders.len(), MAX_IN_ROSTER),
            ("labels", batch.roster.node.labels.len(), MAX_LABELS),
            ("frames", *frames, MOST_FRAMES),
            ("columns", batch.all_frames.columns.len(), MOST_COLUMNS),
            ("holdings", batch.holdings.len(), MOST_HOLDINGS),
            ("steps", batch.steps.len(), MAX_STEPS),
            ("events", batch.events.len(), MAX_EVENTS),
            ("losses", batch.losses.len(), MOST_LOSSES),
            ("problems", batch.problems.len(), MAX_PROBLEMS),
        ];
        match counts.into_iter().find(|(_, count, most)| count > most) {
            Some((what, count, most)) => {
                Err(format!("the batch has {count} {what}, over the limit of {most}"))
            }
            None => Ok(()),
        }
    }
}
