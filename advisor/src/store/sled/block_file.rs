//! The file in a partition of blocks that holds the blocks themselves, one after another.
//!
//! A block is written once and expires with its partition. In sled it would be written three times
//! over as pages split, and take nearly twice its size. So sled holds only each block's place.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use prost::Message;

use super::room::{self, Purpose};
use super::shelf::sync_path;
use crate::records::{Block, BlockPlace};

const NAME: &str = "samples";

/// The file was read and does not hold the block, so trying again cannot help.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Damaged(&'static str);

pub fn length(partition: &Path) -> Result<u64> {
    let path = partition.join(NAME);
    match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
        outcome => Ok(outcome.with_context(|| format!("cannot read {}", path.display()))?.len()),
    }
}

/// Removes all but the first bytes. No place may lie beyond them.
pub fn cut(partition: &Path, kept: u64) -> Result<()> {
    let path = partition.join(NAME);
    let cut = File::options().write(true).open(&path).and_then(|file| file.set_len(kept));
    cut.with_context(|| format!("cannot write {}", path.display()))
}

/// Durably adds blocks, and gives their places. What a crash leaves at the end of the file has no
/// place, and is never read.
pub fn append<K>(
    partition: &Path,
    blocks: impl Iterator<Item = Result<(K, Block)>>,
) -> Result<Vec<(K, BlockPlace)>> {
    let path = partition.join(NAME);
    let fault = || format!("cannot write {}", path.display());
    let mut file = File::options().append(true).create(true).open(&path).with_context(fault)?;
    let start = file.metadata().with_context(fault)?.len();
    let write = || {
        let (mut places, mut offset) = (Vec::new(), start);
        for block in blocks {
            let (key, bytes) = block.map(|(key, block)| (key, block.encode_to_vec()))?;
            room::check(partition, Purpose::Upkeep)?;
            file.write_all(&bytes).with_context(fault)?;
            let (length, crc32) = (bytes.len() as u64, crc32fast::hash(&bytes));
            places.push((key, BlockPlace { offset, length, crc32 }));
            offset += length;
        }
        file.sync_data().with_context(fault)?;
        sync_path(partition).map(|()| places)
    };
    // Upkeep tries again every minute, which must not fill the disk.
    write().inspect_err(|_| drop(file.set_len(start)))
}

pub fn read(partition: &Path, place: BlockPlace) -> Result<Block> {
    let (path, BlockPlace { offset, length, crc32 }) = (partition.join(NAME), place);
    let read = || {
        let file = File::open(&path)?;
        let whole = offset.saturating_add(length) <= file.metadata()?.len();
        ensure!(whole, Damaged("the file is cut short"));
        let mut bytes = vec![0; length as usize];
        file.read_exact_at(&mut bytes, offset)?;
        ensure!(crc32fast::hash(&bytes) == crc32, Damaged("its checksum is wrong"));
        Ok(Block::decode(&bytes[..])?)
    };
    read().with_context(|| format!("cannot read the block at byte {offset} of {}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use anyhow::anyhow;

    use super::super::codec::pack;
    use super::*;
    use crate::scenario::one_batch;

    #[test]
    fn a_failed_append_leaves_nothing_and_damage_fails_only_its_own_block() {
        let scratch = tempfile::tempdir().unwrap();
        let (folder, block) = (scratch.path(), pack(one_batch().into()).unwrap());
        let add = |last| append(folder, [Ok(((), block.clone())), last].into_iter());
        add(Err(anyhow!("no"))).unwrap_err();
        let places = add(Ok(((), block.clone()))).unwrap();
        let mut bytes = fs::read(folder.join(NAME)).unwrap();
        assert_eq!(bytes.len(), 2 * block.encoded_len());

        bytes[20] ^= 1;
        fs::write(folder.join(NAME), &bytes).unwrap();
        let fault = |which: usize| format!("{:#}", read(folder, places[which].1).unwrap_err());
        assert!(fault(0).contains("checksum"));
        assert_eq!(read(folder, places[1].1).unwrap(), block);
        fs::write(folder.join(NAME), &bytes[1..]).unwrap();
        assert!(fault(1).contains("cut short"));
    }
}
