//! One sled database that holds records of any size.
//!
//! sled's cache grows with the size of its values, so a record is cut into parts, stored under its
//! key and the part's number. No key may be the beginning of another; [`Key`] sees to that.

use std::fs::File;
use std::path::Path;
use std::sync::{Mutex, PoisonError, RwLock};

use anyhow::{Context, Result};
use prost::Message;

use super::database::Database;
use super::room::{self, Purpose};
use super::tally::{Tally, checksum};

const PART_BYTES: usize = 2000;

/// A key that sorts as its fields do. Keys with one tag must have the same fields. No tag is 0.
#[derive(Clone, Debug)]
pub struct Key(Vec<u8>);

impl Key {
    pub fn new(tag: u8) -> Self {
        Self(vec![tag])
    }

    /// The text must hold no NUL.
    pub fn text(self, text: &str) -> Self {
        let mut key = self.beginning(text);
        key.0.push(0);
        key
    }

    /// The beginning of a text, for scans.
    pub fn beginning(mut self, text: &str) -> Self {
        self.0.extend(text.as_bytes());
        self
    }

    pub fn number(mut self, number: i64) -> Self {
        self.0.extend((number ^ i64::MIN).to_be_bytes());
        self
    }

    /// The first key after all that begin with this one. No text holds the byte 255, and no number
    /// in use begins with it.
    pub fn end(&self) -> Self {
        Self([&self.0[..], &[u8::MAX]].concat())
    }

    fn part(&self, part: u32) -> Vec<u8> {
        [&self.0[..], &part.to_be_bytes()].concat()
    }
}

/// Reads a key's fields back, after its tag.
pub struct Fields<'a>(pub(super) &'a [u8]);

impl<'a> Fields<'a> {
    /// The key that has this tag and the fields not yet read.
    pub fn key(&self, tag: u8) -> Key {
        Key([&[tag], self.0].concat())
    }

    pub fn number(&mut self) -> Result<i64> {
        let (bytes, rest) = self.0.split_first_chunk().context("a key is cut short")?;
        self.0 = rest;
        Ok(i64::from_be_bytes(*bytes) ^ i64::MIN)
    }

    pub fn text(&mut self) -> Result<&'a str> {
        let end = self.0.iter().position(|byte| *byte == 0).context("a key is cut short")?;
        let text = str::from_utf8(&self.0[..end])?;
        self.0 = &self.0[end + 1..];
        Ok(text)
    }
}

pub struct Shelf {
    database: Database,
    committing: Mutex<()>,
    /// sled's scans are not snapshots, so without this a reader could join old parts to new.
    replacing: RwLock<()>,
}

/// Changes that a crash leaves either all made or all unmade.
#[derive(Default)]
pub struct Changes(Vec<(Key, Option<Vec<u8>>)>);

impl Changes {
    pub fn put(&mut self, key: Key, record: &impl Message) {
        self.put_encoded(key, record.encode_to_vec());
    }

    pub fn put_encoded(&mut self, key: Key, record: Vec<u8>) {
        self.0.push((key, Some(record)));
    }

    pub fn remove(&mut self, key: Key) {
        self.0.push((key, None));
    }

    fn purpose(&self) -> Purpose {
        let adds = self.0.iter().any(|(_, value)| value.is_some());
        if adds { Purpose::Upkeep } else { Purpose::Removal }
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().flat_map(|(_, value)| value).map(Vec::len).sum()
    }
}

/// Makes a file's contents, or a folder's list of names, survive a power loss.
pub fn sync_path(path: &Path) -> Result<()> {
    File::open(path)
        .and_then(|file| file.sync_all())
        .with_context(|| format!("cannot sync {}", path.display()))
}

/// Adds to `batch` what replaces or removes a record, and gives what that adds to the digest.
fn replace(
    db: &sled::Db,
    batch: &mut sled::Batch,
    key: &Key,
    record: Option<&[u8]>,
) -> sled::Result<u64> {
    // An empty record still needs a part to exist by.
    let empty = record.filter(|record| record.is_empty());
    let mut parts = record.unwrap_or_default().chunks(PART_BYTES).chain(empty);
    let (mut added, mut more_old) = (0u64, true);
    for key in (0..u32::MAX).map(|part| key.part(part)) {
        let old = if more_old { db.get(&key)? } else { None };
        more_old = old.is_some();
        added = added.wrapping_sub(old.map_or(0, |old| checksum(&key, &old)));
        match parts.next() {
            Some(part) => {
                added = added.wrapping_add(checksum(&key, part));
                batch.insert(key, part);
            }
            None if more_old => batch.remove(key),
            None => break,
        }
    }
    Ok(added)
}

impl Shelf {
    /// Opens the database in a folder, making it if need be.
    pub fn open(path: &Path) -> Result<Self> {
        let database = Database::open(path)?;
        Ok(Self { database, committing: Mutex::new(()), replacing: RwLock::new(()) })
    }

    /// After an error from this or from [`Self::sync`], all changes since the last sync must be made
    /// again. Only the caller learns of it, so a shelf with several writers needs [`Self::commit`].
    pub fn apply(&self, mut changes: Changes) -> Result<()> {
        if changes.0.is_empty() {
            return Ok(());
        }
        room::check(&self.database.path, changes.purpose())?;
        // Only the last change of each key counts.
        changes.0.reverse();
        changes.0.sort_by(|a, b| a.0.0.cmp(&b.0.0));
        changes.0.dedup_by(|a, b| a.0.0 == b.0.0);
        let _replacing = self.replacing.write().unwrap_or_else(PoisonError::into_inner);
        self.database.change(|db| {
            let (mut batch, mut added) = (sled::Batch::default(), 0u64);
            for (key, value) in &changes.0 {
                added = added.wrapping_add(replace(db, &mut batch, key, value.as_deref())?);
            }
            if let Some(Tally { writes, digest }) = Tally::read(db)? {
                Tally { writes: writes + 1, digest: digest.wrapping_add(added) }.put(&mut batch);
            }
            db.apply_batch(batch)
        })
    }

    /// Makes all changes so far survive a power loss.
    pub fn sync(&self) -> Result<()> {
        self.database.sync()
    }

    /// Looks for a hole in what was written before the database opened, and records it.
    pub fn audit(&self) -> Result<()> {
        self.database.audit()
    }

    /// Applies and syncs.
    pub fn commit(&self, changes: Changes) -> Result<()> {
        let _committing = self.committing.lock().unwrap_or_else(PoisonError::into_inner);
        self.apply(changes)?;
        self.sync()
    }

    pub fn get<M: Message + Default>(&self, key: &Key) -> Result<Option<M>> {
        let mut bytes = Vec::new();
        let found = self.get_encoded(key, &mut bytes)?;
        found.then(|| M::decode(&bytes[..])).transpose().with_context(|| self.fault("decode"))
    }

    /// Adds a record to `bytes`, and tells whether there is one.
    pub fn get_encoded(&self, key: &Key, bytes: &mut Vec<u8>) -> Result<bool> {
        let _reading = self.replacing.read().unwrap_or_else(PoisonError::into_inner);
        let opened = self.database.opened()?;
        for number in 0..u32::MAX {
            let part = opened.check(opened.db.get(key.part(number)));
            let Some(part) = part.with_context(|| self.fault("read"))? else {
                return Ok(number > 0);
            };
            bytes.extend_from_slice(&part);
            if part.len() < PART_BYTES {
                break;
            }
        }
        Ok(true)
    }

    /// All records whose keys begin with `prefix`.
    pub fn all<M: Message + Default>(&self, prefix: &Key) -> Result<Vec<M>> {
        let mut records = Vec::new();
        self.scan(prefix, &prefix.end(), |_, record| {
            records.push(record);
            Ok(())
        })?;
        Ok(records)
    }

    /// Visits the records from one key up to another, in order. With `()` as the record type it
    /// reads only the keys. `visit` must not call back into this shelf.
    pub fn scan<M: Message + Default>(
        &self,
        from: &Key,
        to: &Key,
        mut visit: impl FnMut(Fields<'_>, M) -> Result<()>,
    ) -> Result<()> {
        self.scan_encoded(from, to, |key, bytes| {
            visit(key, M::decode(bytes).with_context(|| self.fault("decode"))?)
        })
    }

    /// The same, for a reader that decodes them itself.
    pub fn scan_encoded(
        &self,
        from: &Key,
        to: &Key,
        mut visit: impl FnMut(Fields<'_>, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let _reading = self.replacing.read().unwrap_or_else(PoisonError::into_inner);
        let mut finish = |key: &[u8], bytes: &[u8]| match key.split_first() {
            Some((_tag, fields)) => visit(Fields(fields), bytes),
            None => Ok(()),
        };
        let (mut current, mut bytes, mut unnoted) = (Vec::new(), Vec::new(), 0);
        let opened = self.database.opened()?;
        for item in opened.db.range(&from.0[..]..&to.0[..]) {
            let (key, value) = opened.check(item).with_context(|| self.fault("read"))?;
            // sled evicts nothing until it has noted 16,384 uses of pages, and a scan counts as one
            // use of each. A use for every part's worth keeps that to tens of megabytes, not hundreds.
            unnoted += value.len();
            if unnoted >= PART_BYTES {
                unnoted -= PART_BYTES;
                opened.check(opened.db.contains_key(&key)).with_context(|| self.fault("read"))?;
            }
            let (key, _part) = key.split_last_chunk::<4>().with_context(|| self.fault("decode"))?;
            if key != current {
                finish(&current, &bytes)?;
                key.clone_into(&mut current);
                bytes.clear();
            }
            bytes.extend_from_slice(&value);
        }
        finish(&current, &bytes)
    }

    pub fn fault(&self, verb: &str) -> String {
        format!("cannot {verb} {}", self.database.path.display())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shorter_record_leaves_nothing_of_the_one_that_it_replaces() {
        let folder = tempfile::tempdir().unwrap();
        let shelf = Shelf::open(folder.path()).unwrap();
        let key = Key::new(b'x').text("node");
        for record in
            ["long".repeat(5000), "x".repeat(PART_BYTES - 3), "short".into(), String::new()]
        {
            let mut changes = Changes::default();
            changes.put(key.clone(), &record);
            changes.put(Key::new(b'x').text("node-2"), &"other".to_owned());
            shelf.apply(changes).unwrap();
            assert_eq!(shelf.get(&key).unwrap(), Some(record));
        }
    }
}
