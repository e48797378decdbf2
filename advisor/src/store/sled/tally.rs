//! Notices that a database has lost writes. sled takes damage in its log for a write that a crash cut
//! off, and without an error drops the rest of the log, or the rest of one segment of it.
//!
//! Every write also replaces a tally, in the same atomic batch, so a crash cannot part the two.
//! - A lost end leaves the count of writes behind the mark, a copy outside sled. The mark is written
//!   only after a sync, so it may lag but never leads, and needs no sync of its own.
//! - A hole leaves contents that do not add up to the digest.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// The key of the tally. All other keys that begin with it are padding.
const KEY: [u8; 1] = [0];
/// sled often rewrites the tally's page, which holds at most this many keys. Padding keeps records out.
const PAGE_KEYS: u8 = 16;
const MARK: &str = "synced";

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub writes: u64,
    /// The sum of the checksums of all keys with their values.
    pub digest: u64,
}

pub fn checksum(key: &[u8], value: &[u8]) -> u64 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(value);
    hasher.finalize().into()
}

/// What the tally's digest should be. It reads the whole database.
pub fn digest(db: &sled::Db) -> sled::Result<u64> {
    db.range([KEY[0] + 1]..).try_fold(0, |sum: u64, item| {
        item.map(|(key, value)| sum.wrapping_add(checksum(&key, &value)))
    })
}

fn pair(bytes: &[u8]) -> Option<(u64, u64)> {
    let (first, second) = bytes.split_first_chunk()?;
    Some((u64::from_le_bytes(*first), u64::from_le_bytes(second.try_into().ok()?)))
}

fn bytes_of(first: u64, second: u64) -> Vec<u8> {
    [first.to_le_bytes(), second.to_le_bytes()].concat()
}

impl Tally {
    pub fn read(db: &sled::Db) -> sled::Result<Option<Self>> {
        Ok(db.get(KEY)?.and_then(|it| pair(&it)).map(|(writes, digest)| Self { writes, digest }))
    }

    pub fn put(self, batch: &mut sled::Batch) {
        batch.insert(&KEY, bytes_of(self.writes, self.digest));
    }

    /// Gives a database its first tally, or a new one after a loss.
    pub fn begin(self, db: &sled::Db) -> sled::Result<()> {
        let mut batch = sled::Batch::default();
        (0..PAGE_KEYS).for_each(|number| batch.insert(&[KEY[0], number], Vec::new()));
        self.put(&mut batch);
        db.apply_batch(batch)
    }
}

/// The count of writes at the last sync, and its complement, by which a torn one is known.
pub struct Mark(File);

impl Mark {
    pub fn open(database: &Path) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false);
        options.open(database.join(MARK)).map(Self)
    }

    /// A mark that is absent or torn claims nothing.
    pub fn writes(&self) -> u64 {
        let mut bytes = [0; 16];
        let read = self.0.read_exact_at(&mut bytes, 0).ok().and_then(|()| pair(&bytes));
        read.filter(|(writes, check)| *writes == !check).map_or(0, |(writes, _)| writes)
    }

    /// The data is safe whether or not this succeeds.
    pub fn set(&self, writes: u64) {
        let _ = self.0.write_all_at(&bytes_of(writes, !writes), 0);
    }
}
