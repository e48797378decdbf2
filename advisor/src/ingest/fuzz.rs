//! Any stream gives the same messages however it is cut, and any request an answer that names it.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Bytes;
use perstep_proto::limits::MAX_NAME_BYTES;
use perstep_proto::v1::{Batch, PushRequest};
use prost::Message;
use tokio::sync::Semaphore;
use tonic::Code;

use super::admit::Door;
use super::framing::{LARGE_ROOM_BYTES, LARGEST_REQUEST, OPENING_BYTES, Requests, SMALL_BYTES};
use crate::period::DAY;
use crate::scenario::START;

/// The length of each message with the bytes that are kept of it, and how the stream ends.
type Reading = (Vec<(usize, Vec<u8>)>, Code);

/// The first byte gives the size of the chunks. If it is odd, zeros complete the last message, so
/// that a short input can stand for a large or an oversized one.
pub fn stream(input: &[u8]) {
    let Some((&manner, sent)) = input.split_first() else { return };
    let (_, lacking) = expected(sent);
    let zeros = vec![0; if manner % 2 == 1 && lacking < 2 * LARGEST_REQUEST { lacking } else { 0 }];
    let (whole, _) = expected(&[sent, &zeros].concat());
    let chunks = sent.chunks(usize::from(manner / 2) + 1).chain([&[][..], &zeros]);
    assert!(received(chunks.map(Bytes::copy_from_slice).collect()) == whole);
}

/// By the definition of gRPC's framing, with the count of bytes that the last message lacks.
fn expected(mut rest: &[u8]) -> (Reading, usize) {
    let mut messages = Vec::new();
    while let Some(([compressed, length @ ..], after)) = rest.split_first_chunk::<5>() {
        if *compressed != 0 {
            return ((messages, Code::Unimplemented), 0);
        }
        let length = u32::from_be_bytes(*length) as usize;
        let Some((message, after)) = after.split_at_checked(length) else {
            return ((messages, Code::Internal), length - after.len());
        };
        let kept = if length > LARGEST_REQUEST { OPENING_BYTES } else { length };
        messages.push((length, message[..kept].to_vec()));
        rest = after;
    }
    ((messages, if rest.is_empty() { Code::Ok } else { Code::Internal }), 0)
}

/// Only a large message takes room, and only while it is kept.
fn received(chunks: Vec<Bytes>) -> Reading {
    let chunks = tokio_stream::iter(chunks.into_iter().map(Ok::<_, Infallible>));
    let body = tonic::body::Body::new(axum::body::Body::from_stream(chunks));
    let room = Arc::new(Semaphore::new(LARGE_ROOM_BYTES));
    let taken = || LARGE_ROOM_BYTES - room.available_permits();
    let (mut requests, mut messages) = (Requests::new(body, room.clone()), Vec::new());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let end = loop {
        match runtime.block_on(requests.next()) {
            Ok(Some(message)) => {
                let is_large = (SMALL_BYTES + 1..=LARGEST_REQUEST).contains(&message.length);
                assert_eq!(taken(), if is_large { message.length } else { 0 });
                messages.push((message.length, message.bytes));
            }
            Ok(None) => break Code::Ok,
            Err(status) => break status.code(),
        }
    };
    assert_eq!(taken(), 0);
    (messages, end)
}

/// A sender drops a batch only for an answer with its name, so a refusal must have that too.
pub fn request(input: &[u8]) {
    let answer = |bytes: &[u8], length| {
        let (answer, batch) = Door::default().admit(bytes, length, |_, _| Ok(START + DAY)).unwrap();
        assert_ne!(answer.refusal.is_some(), batch.is_some());
        assert!(answer.run_id.len() <= MAX_NAME_BYTES);
        assert!(length <= LARGEST_REQUEST || batch.is_none());
        (answer.run_id, answer.sequence)
    };
    let opening = |bytes: &[u8]| answer(&bytes[..bytes.len().min(OPENING_BYTES)], usize::MAX);
    let (named, _) = (answer(input, input.len()), opening(input));
    let Ok(request) = PushRequest::decode(input) else { return };
    let Some(Batch { run_id, sequence, .. }) = &request.batch else { return };
    if run_id.len() <= MAX_NAME_BYTES {
        assert_eq!(named, (run_id.clone(), *sequence));
        // As a sender writes it, with the name first.
        assert_eq!(opening(&PushRequest { health: None, ..request }.encode_to_vec()), named);
    }
}
