use std::fs;
use std::sync::Arc;

use tempfile::TempDir;

use super::super::{SledStore, summarised};
use super::*;
use crate::backup::verify_store;
use crate::scenario::{Machine, START, hours};
use crate::store::Store;
use crate::summariser::Summariser;

fn take_in(store: &Arc<SledStore>, name: &'static str) -> Result<()> {
    store.append(&Machine { name, ..Machine::new("h100", 1, 100, []) }.batches())?;
    Summariser::new(store.clone()).catch_up()
}

/// Seals every head, and leaves it in place as a fault would.
fn seal(store: &SledStore) {
    for now_ms in [START, START + HOUR] {
        for (id, contents) in store.heads.ready_to_seal(now_ms, summarised(&store.meta).unwrap()) {
            store.blocks.seal(&store.meta, &store.heads, id, contents, now_ms).unwrap();
        }
    }
}

/// A store with one block, and the file that holds it.
fn sealed() -> (Arc<SledStore>, PathBuf, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let store = Arc::new(SledStore::open(folder.path()).unwrap());
    take_in(&store, "node").unwrap();
    seal(&store);
    let file = store.blocks.tier.path(1).join("samples");
    (store, file, folder)
}

#[test]
fn a_seal_that_is_tried_again_adds_nothing_and_mends_what_does_not_read_back() {
    let (store, file, _folder) = sealed();
    let (once, listed) = (fs::read(&file).unwrap(), catalog(&store.meta).unwrap());
    assert_eq!(listed[0].bytes, once.len() as u64);
    // As if the catalog had not been written, and one more block had got no place.
    let mut changes = Changes::default();
    changes.remove(Key::new(CATALOG).number(1));
    store.meta.commit(changes).unwrap();
    fs::write(&file, once.repeat(2)).unwrap();
    seal(&store);
    assert_eq!(fs::read(&file).unwrap(), once);
    assert_eq!(catalog(&store.meta).unwrap()[0].bytes, listed[0].bytes);

    fs::write(&file, vec![0; once.len()]).unwrap();
    seal(&store);
    assert_eq!(catalog(&store.meta).unwrap()[0].bytes, 2 * listed[0].bytes);
    assert_eq!(store.blocks.read(&store.meta, "node", hours(1)).unwrap().len(), 1);
}

#[test]
fn a_damaged_block_is_a_recorded_loss_that_holds_up_no_summary() {
    for (kept, cause) in [(1, "checksum"), (0, "cut short")] {
        let (store, file, folder) = sealed();
        store.heads.remove(1).unwrap();
        fs::write(&file, vec![0; kept * fs::read(&file).unwrap().len()]).unwrap();
        take_in(&store, "node").and_then(|()| take_in(&store, "other")).unwrap();
        assert_eq!(store.ledger_weights(hours(1), &["node", "other"]).unwrap().len(), 2);
        let [loss] = &losses::recorded(folder.path(), "blocks").unwrap()[..] else { panic!() };
        assert!(loss.contains(cause) && loss.contains("\"node\""), "{loss}");

        // Accepting the loss does not hide the block.
        fs::remove_dir_all(folder.path().join("lost")).unwrap();
        let faults = verify_store(&*store).unwrap().faults;
        assert!(faults.iter().any(|fault| fault.contains(cause)), "{faults:?}");
    }
}

#[test]
fn a_block_that_the_disk_does_not_give_is_an_error_and_no_loss() {
    let (store, file, folder) = sealed();
    fs::remove_file(file).unwrap();
    assert!(store.facts("node", hours(1)).is_err());
    assert!(!folder.path().join("lost").exists());
}
