//! Keeps one sled database usable and truthful when the disk fails.
//!
//! - After an I/O error sled refuses every write, and still shows changes that it never stored. So
//!   a database that has failed is closed, and its next use opens it again.
//! - A sync succeeds only if every change since the last sync or error is on the disk.

use std::fs::{self, File};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::fs::{Advice, fadvise};

use super::shelf::sync_path;

const CACHE_BYTES: u64 = 8 << 20;
/// sled's lock can outlive the handle that held it, for as long as its threads take to finish.
const LOCK_TRIES: u32 = 200;
const LOCK_PAUSE: Duration = Duration::from_millis(25);

pub struct Database {
    pub path: PathBuf,
    /// Absent while it cannot be opened again.
    current: Mutex<Option<Arc<Opened>>>,
    /// The opening that took the changes which are not yet synced.
    unsynced: Mutex<Option<Weak<Opened>>>,
}

pub struct Opened {
    pub db: sled::Db,
    /// sled's one large file. Linux reports a failed write once to each descriptor that was open at
    /// the time, and sled ignores what its own is told, so this one stays open.
    file: File,
    failed: AtomicBool,
}

impl Opened {
    /// Passes on the outcome of a call to sled, and notes a failure.
    pub fn check<T, E>(&self, outcome: Result<T, E>) -> Result<T, E> {
        outcome.inspect_err(|_| {
            self.failed.store(true, Ordering::SeqCst);
            // Pages that could not be written stay in the kernel's cache as if they had been.
            // Recovery must see what the disk holds, or it would append after a hole.
            let _ = fadvise(&self.file, 0, None, Advice::DontNeed);
        })
    }

    /// sled's own flush does not survive a power loss: it uses `sync_file_range`, and never syncs
    /// the files in which it keeps large pages.
    fn sync(&self, path: &Path) -> Result<()> {
        self.db.flush()?;
        self.file.sync_data()?;
        let (folder, mut any) = (path.join("blobs"), false);
        for blob in fs::read_dir(&folder)? {
            match blob.and_then(|blob| File::open(blob.path())?.sync_data()) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                outcome => outcome?,
            }
            any = true;
        }
        if any { sync_path(&folder) } else { Ok(()) }
    }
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

fn open(path: &Path) -> Result<Arc<Opened>> {
    let attempt = || -> Result<Arc<Opened>> {
        remove_drafts(path)?;
        let config = sled::Config::new().path(path).cache_capacity(CACHE_BYTES);
        let (config, mut tries) = (config.flush_every_ms(Some(2000)), 0);
        let db = loop {
            match config.open() {
                Err(sled::Error::Io(error))
                    if error.to_string().contains("lock") && tries < LOCK_TRIES =>
                {
                    tries += 1;
                    thread::sleep(LOCK_PAUSE);
                }
                outcome => break outcome?,
            }
        };
        let opened = Opened { db, file: File::open(path.join("db"))?, failed: false.into() };
        // Even if it is not new: whoever made it may have been killed before syncing it.
        opened.check(opened.sync(path))?;
        sync_path(&path.join("conf"))?;
        path.ancestors().take(2).try_for_each(sync_path)?;
        Ok(Arc::new(opened))
    };
    catch_unwind(attempt)
        .unwrap_or_else(|panic| {
            let said = panic.downcast_ref::<String>().map_or("see the log", String::as_str);
            Err(anyhow::anyhow!("the storage engine failed: {said}"))
        })
        .with_context(|| format!("cannot open {}", path.display()))
}

/// Removes the files that a crash or a full disk can leave half written, and for which sled would
/// call the database corrupt ever after: a snapshot in the making, and a new database's settings.
fn remove_drafts(path: &Path) -> io::Result<()> {
    let new = !path.join("db").try_exists()?;
    for entry in fs::read_dir(path).into_iter().flatten() {
        let file = entry?.path();
        if file.extension().is_some_and(|it| it == "generating") || new && file.ends_with("conf") {
            fs::remove_file(file)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn insert(database: &Database) {
        database.change(|db| db.insert("key", "value").map(drop)).unwrap();
    }

    #[test]
    fn half_written_settings_and_snapshots_do_not_keep_a_database_shut() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("conf"), "segment_size: 524288\nuse_compr").unwrap();
        insert(&Database::open(folder.path()).unwrap());
        fs::write(folder.path().join("snap.00000000000FFFFF.generating"), "").unwrap();
        let database = Database::open(folder.path()).unwrap();
        assert!(database.opened().unwrap().db.contains_key("key").unwrap());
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
