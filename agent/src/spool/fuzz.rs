//! Whatever its files hold, a spool opens, drains, and carries a new batch exactly once.

use std::fs;

use perstep_proto::v1::{Batch, LossReason};

use super::{Extent, Spool, directory, verify};
use crate::fuzz::{pieces, plant};

const ROOMY: u64 = 1 << 30;
const SEGMENT: u64 = 1;

fn batch(run_id: &str) -> Batch {
    Batch { run_id: run_id.into(), from_ms: 5_000, to_ms: 10_000, ..Batch::default() }
}

/// A segment and the record of losses, as an agent leaves them.
pub fn written() -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let mut spool = Spool::open(folder.path(), ROOMY).unwrap();
    ["a", "b", "c"].into_iter().for_each(|run_id| spool.put(batch(run_id)));
    spool.count(LossReason::SpoolFull, Extent::of(&batch("d")));
    let number = *directory::segments(folder.path()).unwrap().keys().next().unwrap();
    let segment = fs::read(directory::segment_path(folder.path(), number)).unwrap();
    let losses = fs::read(folder.path().join("losses")).unwrap();
    // The rest of a copy is padding.
    [&segment[..], b"\n--\n", &losses[..128]].concat()
}

pub fn damaged(input: &[u8]) {
    let [segment, losses] = pieces(input);
    drain(segment, losses);
}

/// Puts every checksum right, so that the fields behind them are read.
pub fn checksummed(input: &[u8]) {
    fn sign(bytes: &mut [u8], at: usize, length: usize) -> Option<()> {
        let checksum = crc32fast::hash(bytes.get(at + 4..at + 4 + length)?);
        bytes[at..at + 4].copy_from_slice(&checksum.to_le_bytes());
        Some(())
    }
    let [mut segment, mut losses] = pieces(input).map(Vec::from);
    for at in (0..segment.len()).rev() {
        if let [0xff, b'p', b'r', 0xfe, _, _, _, _, _, _, _, _, a, b, c, d, ..] = segment[at..] {
            sign(&mut segment, at + 8, 28 + u32::from_le_bytes([a, b, c, d]) as usize);
        }
    }
    sign(&mut segment, 4, 24);
    losses.resize(4096, 0);
    sign(&mut losses, 0, 4092);
    drain(&segment, &losses);
}

pub fn marker(input: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    plant(folder.path(), ["FORMAT"], input);
    assert!(verify(folder.path()).is_err() || input.starts_with(b"perstep-spool"));
}

fn drain(segment: &[u8], losses: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    plant(folder.path(), ["FORMAT"], b"perstep-spool 1\n");
    fs::write(directory::segment_path(folder.path(), SEGMENT), segment).unwrap();
    fs::write(folder.path().join("losses"), losses).unwrap();
    let mut spool = Spool::open(folder.path(), ROOMY).unwrap();
    // Too long for any input to hold.
    let new = batch(&"n".repeat(segment.len() + 1));
    spool.put(new.clone());
    spool.health();
    let mut lent = Vec::new();
    while let Some((ticket, batch)) = spool.lend() {
        lent.push(batch.run_id);
        assert!(lent.len() <= segment.len() + 1, "the spool does not drain");
        spool.settle(ticket, false);
    }
    assert_eq!(lent.iter().filter(|run_id| **run_id == new.run_id).count(), 1);
}
