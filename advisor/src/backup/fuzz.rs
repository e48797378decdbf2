//! Any file is refused or verified, whatever its records hold.

use std::sync::Arc;

use prost::Message;

use super::file::Writer;
use super::{verify_file, write};
use crate::records::{Item, Items};
use crate::scenario::one_batch;
use crate::store::Store;
use crate::store::sled::SledStore;
use crate::summariser::Summariser;

/// A small store as a backup file, and as its bare records.
pub fn seeds() -> [(&'static str, Vec<u8>); 2] {
    let folder = tempfile::tempdir().unwrap();
    let store: Arc<dyn Store> = Arc::new(SledStore::open(folder.path()).unwrap());
    store.append(&[one_batch()]).unwrap();
    Summariser::new(store.clone()).catch_up().unwrap();
    let (mut file, mut items) = (Vec::new(), Vec::new());
    write(&*store, &mut file).unwrap();
    let mut keep = |kind| {
        items.push(Item { kind: Some(kind) });
        Ok(())
    };
    store.export(&mut keep).unwrap();
    [("file", file), ("records", Items { items }.encode_to_vec())]
}

pub fn file(input: &[u8]) {
    if verify_file(input).is_ok() {
        assert!(verify_file(&input[..input.len() - 1]).is_err());
    }
}

/// They are written out first, since no fuzzer would guess the checksums.
pub fn records(input: &[u8]) {
    let Ok(Items { items }) = Items::decode(input) else { return };
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file).unwrap();
    items.into_iter().filter_map(|item| item.kind).for_each(|kind| writer.push(kind).unwrap());
    writer.finish().unwrap();
    verify_file(&file[..]).unwrap();
}
