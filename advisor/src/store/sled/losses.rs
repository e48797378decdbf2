//! The record of databases that have lost writes: a file for each loss, in the store's folder `lost`.
//! It outlives the database, and stays until a person removes it.

use std::fmt::Display;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::format::MARKER;
use super::shelf::sync_path;

const FOLDER: &str = "lost";

fn notice(store: &Path, what: &str) -> String {
    let folder = store.join(FOLDER);
    format!("{what}; restore a backup, or accept the loss by removing {}", folder.display())
}

/// Durably notes that a database has lost data. `which` tells its losses apart, as its count of
/// writes does, and one that is met again is not logged again.
pub fn record(database: &Path, which: impl Display, how: &str) -> Result<()> {
    let store = database.ancestors().skip(1).find(|folder| folder.join(MARKER).exists());
    let store = store.with_context(|| format!("{} has lost data: {how}", database.display()))?;
    let name = database.strip_prefix(store)?.to_string_lossy();
    let (folder, what) = (store.join(FOLDER), format!("{name} has lost data: {how}"));
    let file = folder.join(format!("{}.{which}", name.replace('/', "-")));
    if !fs::read_to_string(&file).is_ok_and(|noted| noted.trim_end() == what) {
        tracing::error!("{}", notice(store, &what));
        fs::create_dir_all(&folder)
            .and_then(|()| fs::write(&file, format!("{what}\n")))
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    // A note that is there already may be from a process that died before it could sync.
    [&file, &folder, store].into_iter().try_for_each(sync_path)
}

/// A notice for each recorded loss of the databases whose names begin so.
pub fn recorded(store: &Path, beginning: &str) -> Result<Vec<String>> {
    let folder = store.join(FOLDER);
    let fault = || format!("cannot read {}", folder.display());
    let entries = match fs::read_dir(&folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        outcome => outcome.with_context(fault)?,
    };
    let mut notices = Vec::new();
    for entry in entries {
        let entry = entry.with_context(fault)?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(beginning) {
            let text = fs::read_to_string(entry.path()).ok().filter(|text| !text.is_empty());
            let what = text.unwrap_or(format!("{name} has lost data"));
            notices.push(notice(store, what.trim()));
        }
    }
    notices.sort();
    Ok(notices)
}

/// Fails while such a loss has not been accepted.
pub fn refuse(store: &Path, beginning: &str) -> Result<()> {
    match recorded(store, beginning)?.first() {
        Some(notice) => bail!("{notice}"),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;
    use std::path::PathBuf;

    use super::super::SledStore;
    use super::*;
    use crate::backup::verify_store;
    use crate::records::{NodeHour, NodeRecord};
    use crate::scenario::{START, hours, one_batch};
    use crate::store::Store;

    const TELLTALE: &str = "telltale";

    /// Overwrites four bytes wherever a database's log has the telltale.
    fn damage(database: &Path) {
        let log = fs::read(database.join("db")).unwrap();
        let file = fs::File::options().write(true).open(database.join("db")).unwrap();
        let places = log.windows(8).enumerate().filter(|(_, it)| *it == TELLTALE.as_bytes());
        assert!(places.map(|(at, _)| file.write_all_at(b"XXXX", at as u64).unwrap()).count() > 0);
    }

    fn partition(store: &Path, tier: &str) -> PathBuf {
        fs::read_dir(store.join(tier)).unwrap().next().unwrap().unwrap().path()
    }

    fn faults(folder: &Path) -> Vec<String> {
        verify_store(&SledStore::open_existing(folder).unwrap()).unwrap().faults
    }

    fn put(store: &SledStore, name: &str, bytes: usize) {
        store.put_documents(&[(name.into(), Some(vec![7; bytes]))]).unwrap();
    }

    fn info() -> Option<perstep_proto::v1::NodeInfo> {
        Some(perstep_proto::v1::NodeInfo { id: TELLTALE.into(), ..Default::default() })
    }

    #[test]
    fn a_lost_end_is_reported_after_its_database_has_gone_and_until_it_is_accepted() {
        let scratch = tempfile::tempdir().unwrap();
        let (folder, mut batch) = (scratch.path(), one_batch());
        batch.run_id = TELLTALE.into();
        SledStore::open(folder).unwrap().append(&[batch]).unwrap();
        damage(&partition(folder, "head"));

        SledStore::open(folder).unwrap().maintain(START, Default::default()).unwrap();
        assert_eq!(fs::read_dir(folder.join("head")).unwrap().count(), 0);
        for _ in 0..2 {
            let [fault] = &faults(folder)[..] else { panic!() };
            assert!(fault.starts_with("head/0000000001 has lost data: the last 1 of"), "{fault}");
        }
        fs::remove_dir_all(folder.join(FOLDER)).unwrap();
        assert_eq!(faults(folder), [""; 0]);
    }

    #[test]
    fn a_record_that_is_gone_while_later_writes_remain_is_reported_once() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path();
        let store = SledStore::open(folder).unwrap();
        ["a", "b", "a"].into_iter().for_each(|name| put(&store, name, 500));
        drop(store);
        // Where a real hole falls depends on the timing of sled's cleaner.
        let database = super::super::database::Database::open(&folder.join("documents")).unwrap();
        database.change(|db| db.pop_max().map(drop)).and(database.sync()).unwrap();
        drop(database);

        assert!(faults(folder).iter().any(|it| it.starts_with("documents has lost data")));
        fs::remove_dir_all(folder.join(FOLDER)).unwrap();
        assert_eq!(faults(folder), [""; 0]);
    }

    #[test]
    fn totals_are_withheld_until_a_loss_of_ledgers_or_meta_is_accepted() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path();
        let store = SledStore::open(folder).unwrap();
        let ledger = NodeHour { start_ms: START, node: info(), ..NodeHour::default() };
        store.put_ledgers(&[ledger], &[]).unwrap();
        store.commit(0, &[NodeRecord { info: info(), ..Default::default() }], &[], &[]).unwrap();
        drop(store);
        damage(&folder.join("meta"));
        damage(&partition(folder, "ledgers"));

        for _ in 0..2 {
            let refusal = SledStore::open(folder).err().unwrap().to_string();
            assert!(refusal.starts_with("meta has lost data"), "{refusal}");
        }
        fs::remove_dir_all(folder.join(FOLDER)).unwrap();
        let store = SledStore::open(folder).unwrap();
        let refusal = store.ledgers(hours(1), None, &mut drop).unwrap_err().to_string();
        assert!(refusal.starts_with("ledgers/"), "{refusal}");
        fs::remove_dir_all(folder.join(FOLDER)).unwrap();
        store.ledgers(hours(1), None, &mut drop).unwrap();
    }

    #[test]
    fn a_mark_that_is_torn_absent_or_behind_claims_nothing() {
        let scratch = tempfile::tempdir().unwrap();
        let (folder, mark) = (scratch.path(), scratch.path().join("documents/synced"));
        put(&SledStore::open(folder).unwrap(), "a", 5000);
        let old = fs::read(&mark).unwrap();
        put(&SledStore::open(folder).unwrap(), "a", 1);
        for bytes in [&old[..], &[0xff; 16], &[0x7f; 9], &[]] {
            fs::write(&mark, bytes).unwrap();
            assert_eq!(faults(folder), [""; 0]);
        }
    }
}
