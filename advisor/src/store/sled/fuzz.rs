//! Any block is refused, or gives frames whose columns agree and that pack again unchanged.

use prost::Message;

use super::codec::{pack, unpack};
use super::format;
use super::shelf::Fields;
use crate::analysis::{evidence, facts};
use crate::records::{Block, Minute};
use crate::scenario::one_batch;
use crate::store::minutes;

/// A few bytes can rightly stand for millions of equal values, which would only slow the search.
const MOST_ROWS: u32 = 4096;

pub fn packed() -> Vec<u8> {
    pack(one_batch().into()).unwrap().encode_to_vec()
}

pub fn block(input: &[u8]) {
    let block = Block::decode(input).ok();
    let block = block.filter(|block| block.frames.iter().all(|frame| frame.rows <= MOST_ROWS));
    let Some(Ok(facts)) = block.map(unpack) else { return };
    for frame in &facts.frames {
        let lengths = frame.columns.iter().map(|column| column.values.len());
        assert!(lengths.chain([frame.interval_ms.len()]).all(|it| it == frame.end_ms.len()));
    }
    assert_eq!(unpack(pack(facts.clone()).unwrap()).unwrap().frames, facts.frames);
}

pub fn minute(input: &[u8]) {
    let stored = Minute { packed: input.to_vec(), ..Minute::default() };
    let Ok(minute) = minutes::unpack(stored) else { return };
    let again = minutes::unpack(minutes::pack(&minute)).unwrap();
    assert_eq!(again.encode_to_vec(), minute.encode_to_vec());
}

pub fn packed_minute() -> Vec<u8> {
    let time = facts::extent(&one_batch());
    minutes::pack(&evidence::summarise(&one_batch().into(), time)[0].minute).packed
}

pub fn key(input: &[u8]) {
    let mut fields = Fields(input);
    if let (Ok(text), Ok(number)) = (fields.text(), fields.number()) {
        let number = (number ^ i64::MIN).to_be_bytes();
        assert!(input.starts_with(&[text.as_bytes(), &[0], &number].concat()));
    }
}

pub fn marker(input: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("FORMAT"), input).unwrap();
    assert!(format::claim(folder.path()).is_err() || input.starts_with(b"perstep advisor store"));
}
