//! Keeps one sled database usable and truthful when the disk fails.
//!
//! - After an I/O error sled refuses every write, and still shows changes that it never stored. So
//!   a database that has failed is closed, and its next use opens it again.
//! - A sync succeeds only if every change since the last sync or error is on the disk.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use anyhow::{Context, Result, ensure};

use super::opened::{Opened, open};

pub struct Database {
    pub path: PathBuf,
    /// Absent while it cannot be opened again.
    current: Mutex<Option<Arc<Opened>>>,
    /// The opening that took the changes which are not yet synced.
    unsynced: Mutex<Option<Weak<Opened>>>,
}

impl Database {
    /// Opens the database in a folder, making it if need be.
    pub fn open(path: &Path) -> Result<Self> {
        let current = Mutex::new(Some(open(path)?));
        Ok(Self { path: path.to_owned(), current, unsynced: Mutex::default() })
    }

    pub fn opened(&self) -> Result<Arc<Opened>> {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        close(current.take_if(|opened| opened.failed.load(Ordering::SeqCst)));
        if let Some(opened) = &*current {
            return Ok(opened.clone());
        }
        ensure!(self.path.join("db").exists(), "{} has been removed", self.path.display());
        let opened = open(&self.path)?;
        tracing::info!("{} is open again after a fault", self.path.display());
        Ok(current.insert(opened).clone())
    }

    /// After an error from this or from [`Self::sync`], all changes since the last sync must be made again.
    pub fn change(&self, change: impl FnOnce(&sled::Db) -> sled::Result<()>) -> Result<()> {
        self.write("write", |opened| {
            change(&opened.db)?;
            Ok(Some(Arc::downgrade(opened)))
        })
    }

    /// Makes all changes so far survive a power loss.
    pub fn sync(&self) -> Result<()> {
        self.write("sync", |opened| opened.sync(&self.path).map(|()| None))
    }

    /// Reads the whole database, unless this opening has, and records any loss. Writers wait.
    pub fn audit(&self) -> Result<()> {
        let _writing = self.unsynced.lock().unwrap_or_else(PoisonError::into_inner);
        let opened = self.opened()?;
        opened.check(opened.audit(&self.path))
    }

    /// `work` gives the opening in which it leaves changes unsynced.
    fn write(
        &self,
        verb: &str,
        work: impl FnOnce(&Arc<Opened>) -> Result<Option<Weak<Opened>>>,
    ) -> Result<()> {
        let mut unsynced = self.unsynced.lock().unwrap_or_else(PoisonError::into_inner);
        let (earlier, opened) = (unsynced.take(), self.opened()?);
        let fault = || format!("cannot {verb} {}", self.path.display());
        let kept = earlier.is_none_or(|earlier| earlier.ptr_eq(&Arc::downgrade(&opened)));
        ensure!(kept, "{}: a fault of the disk has undone earlier changes", fault());
        *unsynced = opened.check(work(&opened)).with_context(fault)?;
        Ok(())
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        close(self.current.get_mut().unwrap_or_else(PoisonError::into_inner).take());
    }
}

/// sled panics if it cannot sync as it closes, which must not end the caller's thread.
fn close(opened: Option<Arc<Opened>>) {
    let _ = catch_unwind(AssertUnwindSafe(|| drop(opened)));
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn insert(database: &Database) {
        // Beside the tally's padding, which no audit reads.
        database.change(|db| db.insert("\0key", "value").map(drop)).unwrap();
    }

    #[test]
    fn half_written_settings_and_snapshots_do_not_keep_a_database_shut() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("conf"), "segment_size: 524288\nuse_compr").unwrap();
        insert(&Database::open(folder.path()).unwrap());
        fs::write(folder.path().join("snap.00000000000FFFFF.generating"), "").unwrap();
        let database = Database::open(folder.path()).unwrap();
        assert!(database.opened().unwrap().db.contains_key("\0key").unwrap());
    }

    #[test]
    fn a_sync_does_not_vouch_for_changes_made_before_a_reader_met_a_fault() {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::open(folder.path()).unwrap();
        insert(&database);
        database.opened().unwrap().check(Err::<(), ()>(())).unwrap_err();
        assert!(database.sync().unwrap_err().to_string().contains("undone"));
        insert(&database);
        database.sync().unwrap();
    }
}
