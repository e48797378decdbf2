//! Any bytes, decoded over a full message, give what prost gives.

use perstep_proto::v1::{Batch, Frame};

use super::tests::{assert_same, full_ledger, full_request};
use super::*;
use crate::store::Detail;

pub fn seeds() -> [(&'static str, Vec<u8>); 3] {
    let request = full_request();
    [
        ("ledger", full_ledger().encode_to_vec()),
        ("request", request.encode_to_vec()),
        ("folded", request.batch.unwrap().encode_to_vec()),
    ]
}

pub fn ledger(input: &[u8]) {
    assert_same(&full_ledger(), input, |it, bytes| refill_ledger(it, bytes, Detail::Whole));
}

pub fn request(input: &[u8]) {
    assert_same(&full_request(), input, |it, bytes| Spare::default().refill_request(it, bytes));
}

pub fn folded(input: &[u8]) {
    let unfolded = || {
        let (Folded { rest: mut batch, frames }, mut spare) =
            (Folded::decode(input)?, Spare::default());
        let mut frame: Frame = full_request().batch.unwrap().frames.remove(0);
        let unfold = |bytes| spare.refill_frame(&mut frame, bytes).map(|()| frame.clone());
        let frames: Vec<Frame> = frames.into_iter().map(unfold).collect::<Result<_, _>>()?;
        // A frame whose key is written in an unusual way is left in the rest.
        let is_split = !batch.frames.is_empty() && !frames.is_empty();
        batch.frames.extend(frames);
        Ok::<_, DecodeError>((batch, is_split))
    };
    match (unfolded(), Batch::decode(input)) {
        (Ok((found, true)), Ok(expected)) => assert_eq!(found.frames.len(), expected.frames.len()),
        (Ok((found, _)), Ok(expected)) => {
            assert!(found.encode_to_vec() == expected.encode_to_vec())
        }
        (found, expected) => assert!(found.is_err() && expected.is_err()),
    }
}
