//! Decodes many of one node's batches at once.
//!
//! A batch has hundreds of columns of a few values, and allocating each costs more than reading it.
//! So frames stay encoded until their values can go straight to the end of a longer column.

use perstep_proto::v1::{Batch, Column, Frame};
use prost::bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType, bytes, decode_key, message};
use prost::{DecodeError, Message};

use crate::analysis::facts;

/// The numbers of `Batch.frames` and `Frame.columns`.
const FRAMES: u32 = 8;
const COLUMNS: u32 = 5;

/// A `Batch` whose frames are still encoded.
#[derive(Default)]
pub struct Folded {
    rest: Batch,
    frames: Vec<Vec<u8>>,
}

impl Message for Folded {
    fn encode_raw(&self, out: &mut impl BufMut) {
        self.rest.encode_raw(out);
        bytes::encode_repeated(FRAMES, &self.frames, out);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        input: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        match tag {
            FRAMES => bytes::merge_repeated(wire_type, &mut self.frames, input, context),
            _ => self.rest.merge_field(tag, wire_type, input, context),
        }
    }

    fn encoded_len(&self) -> usize {
        self.rest.encoded_len() + bytes::encoded_len_repeated(FRAMES, &self.frames)
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

/// Decodes one frame after another into the same memory.
#[derive(Default)]
struct Reader {
    frame: Frame,
    spare: Vec<Column>,
}

impl Reader {
    fn read(&mut self, mut input: &[u8]) -> Result<&Frame, DecodeError> {
        self.spare.append(&mut self.frame.columns);
        self.frame.clear();
        while !input.is_empty() {
            let ((tag, wire_type), context) = (decode_key(&mut input)?, DecodeContext::default());
            if tag == COLUMNS {
                let mut column = self.spare.pop().unwrap_or_default();
                column.clear();
                message::merge(wire_type, &mut column, &mut input, context)?;
                self.frame.columns.push(column);
            } else {
                self.frame.merge_field(tag, wire_type, &mut input, context)?;
            }
        }
        Ok(&self.frame)
    }
}

/// A copy with room for so many times its rows.
fn with_room(frame: &Frame, times: usize) -> Frame {
    fn roomy<T: Copy>(values: &[T], times: usize) -> Vec<T> {
        /// An hour of rows. A frame that is longer by itself is not an agent's, and may be alone.
        const MOST_ROOM: usize = 3600;
        let mut copy = Vec::with_capacity((values.len() * times).min(MOST_ROOM));
        copy.extend_from_slice(values);
        copy
    }
    let column = |it: &Column| Column { metric: it.metric, values: roomy(&it.values, times) };
    Frame {
        end_ms: roomy(&frame.end_ms, times),
        interval_ms: roomy(&frame.interval_ms, times),
        columns: frame.columns.iter().map(column).collect(),
        ..*frame
    }
}

/// The batches in order of time. Of those in a row that have one roster, the first has the frames
/// of all, which makes no difference once they are merged.
pub fn gather(mut folded: Vec<Folded>) -> Result<Vec<Batch>, DecodeError> {
    folded.sort_by_key(|batch| batch.rest.to_ms);
    let mut reader = Reader::default();
    for run in folded.chunk_by_mut(|a, b| a.rest.roster == b.rest.roster) {
        let devices = run[0].rest.roster.as_ref().map_or(0, |roster| roster.devices.len());
        let (mut by_device, batches) = (vec![Vec::new(); devices], run.len());
        for (position, batch) in run.iter_mut().enumerate() {
            for encoded in std::mem::take(&mut batch.frames) {
                let frame = reader.read(&encoded)?;
                let frames = &mut by_device[frame.device as usize];
                if !facts::lengthen(frames, frame) {
                    // Only what a node sends from the start is likely to go on.
                    frames.push(with_room(frame, if position == 0 { batches } else { 1 }));
                }
            }
        }
        run[0].rest.frames = by_device.into_iter().flatten().collect();
    }
    Ok(folded.into_iter().map(|batch| batch.rest).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::Facts;
    use crate::scenario::{Machine, Work};

    #[test]
    fn gathered_batches_merge_to_the_same_facts_in_any_order_and_with_repeats() {
        let works = [Work::new("first", [0, 1], 0, 250), Work::new("second", [1], 370, 600)];
        let mut batches = Machine::new("h100", 2, 600, works).batches();
        batches.extend_from_within(3..9);
        fastrand::Rng::with_seed(1).shuffle(&mut batches);
        let merged = |all: Vec<Batch>| facts::merge(all.into_iter().map(Facts::from).collect());

        let fold = |batch: &Batch| Folded::decode(&batch.encode_to_vec()[..]).unwrap();
        let gathered = gather(batches.iter().map(fold).collect()).unwrap();
        assert!(gathered.iter().filter(|batch| !batch.frames.is_empty()).count() < 6);
        assert!(merged(gathered) == merged(batches));
    }
}
