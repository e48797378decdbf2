//! Decodes many of one node's batches at once.
//!
//! A batch has hundreds of columns of a few values, and allocating each costs more than reading it.
//! So frames stay encoded until their values can go straight to the end of a longer column.

use perstep_proto::v1::{Batch, Column, Frame};
use prost::DecodeError;

use crate::analysis::facts;
use crate::wire::{Folded, Spare};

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
pub fn gather<'a>(encoded: impl Iterator<Item = &'a [u8]>) -> Result<Vec<Batch>, DecodeError> {
    let mut folded: Vec<Folded<'_>> = encoded.map(Folded::decode).collect::<Result<_, _>>()?;
    folded.sort_by_key(|batch| batch.rest.to_ms);
    let (mut frame, mut spare) = (Frame::default(), Spare::default());
    for run in folded.chunk_by_mut(|a, b| a.rest.roster == b.rest.roster) {
        let devices = run[0].rest.roster.as_ref().map_or(0, |roster| roster.devices.len());
        let (mut by_device, batches) = (vec![Vec::new(); devices], run.len());
        for (position, batch) in run.iter().enumerate() {
            for encoded in &batch.frames {
                spare.refill_frame(&mut frame, encoded)?;
                let frames = &mut by_device[frame.device as usize];
                if !facts::lengthen(frames, &frame) {
                    // Only what a node sends from the start is likely to go on.
                    frames.push(with_room(&frame, if position == 0 { batches } else { 1 }));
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

        let encoded = Vec::from_iter(batches.iter().map(prost::Message::encode_to_vec));
        let gathered = gather(encoded.iter().map(Vec::as_slice)).unwrap();
        assert!(gathered.iter().filter(|batch| !batch.frames.is_empty()).count() < 6);
        assert!(merged(gathered) == merged(batches));
    }
}
