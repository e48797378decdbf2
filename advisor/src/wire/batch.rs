//! Batches, each of which has hundreds of short columns. The numbers are those of `ingest.proto` and
//! `telemetry.proto`.

use perstep_proto::v1::{Batch, Column, Frame, PushRequest, Roster};
use prost::encoding::{DecodeContext, decode_key};
use prost::{DecodeError, Message};

use super::{Input, by_prost, refill};

const FRAMES: u8 = 8;

/// A `Batch` whose frames are still encoded.
pub struct Folded<'a> {
    pub rest: Batch,
    pub frames: Vec<&'a [u8]>,
}

impl<'a> Folded<'a> {
    pub fn decode(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        let (mut input, mut rest, mut frames) = (Input(bytes), Batch::default(), Vec::new());
        while !input.0.is_empty() {
            let fold = |frame| {
                frames.push(frame);
                true
            };
            if !input.delimited(FRAMES, fold) {
                let (number, form) = decode_key(&mut input.0)?;
                rest.merge_field(number, form, &mut input.0, DecodeContext::default())?;
            }
        }
        Ok(Self { rest, frames })
    }
}

/// The frames and columns that the last message had no use for. None ever shrinks.
#[derive(Default)]
pub struct Spare {
    frames: Vec<Frame>,
    columns: Vec<Column>,
}

impl Spare {
    /// Makes `it` the request that `bytes` encode.
    pub fn refill_request(
        &mut self,
        it: &mut PushRequest,
        bytes: &[u8],
    ) -> Result<(), DecodeError> {
        refill(it, bytes, |it, input| self.request(it, input))
    }

    /// Makes `it` the frame that `bytes` encode.
    pub fn refill_frame(&mut self, it: &mut Frame, bytes: &[u8]) -> Result<(), DecodeError> {
        refill(it, bytes, |it, input| frame(it, input, &mut self.columns))
    }

    pub(super) fn request(&mut self, it: &mut PushRequest, input: &mut Input<'_>) {
        input.message(1, &mut it.batch, |it, input| self.batch(it, input));
        input.message(2, &mut it.health, by_prost);
    }

    fn batch(&mut self, it: &mut Batch, input: &mut Input<'_>) {
        input.text(1, &mut it.run_id);
        it.sequence = input.integer(2);
        it.from_ms = input.integer(3) as i64;
        it.to_ms = input.integer(4) as i64;
        input.text(5, &mut it.boot_id);
        it.uptime_ms = input.integer(6) as i64;
        input.message(7, &mut it.roster, roster);
        let frames = (&mut it.frames, &mut self.frames);
        input.list_with(FRAMES, frames, |it, input| frame(it, input, &mut self.columns));
        input.list(9, &mut it.holdings, by_prost);
        input.list(10, &mut it.steps, by_prost);
        input.list(11, &mut it.events, by_prost);
        input.list(12, &mut it.losses, by_prost);
        input.list(13, &mut it.problems, by_prost);
    }
}

fn roster(it: &mut Roster, input: &mut Input<'_>) {
    input.message(1, &mut it.node, by_prost);
    input.list(2, &mut it.devices, by_prost);
    input.list(3, &mut it.holders, by_prost);
}

fn frame(it: &mut Frame, input: &mut Input<'_>, spare: &mut Vec<Column>) {
    it.device = input.integer(1) as u32;
    it.source = input.integer(2) as i32;
    input.packed(3, &mut it.end_ms, |ms| ms as i64);
    input.packed(4, &mut it.interval_ms, |ms| ms as u32);
    input.list_with(5, (&mut it.columns, spare), |it, input| {
        it.metric = input.integer(1) as i32;
        input.packed(2, &mut it.values, |value| value as i64);
    });
}
