//! One opening of a sled database: its recovery, its syncs, and the check that nothing was lost.

use std::fs::{self, File};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::fs::{Advice, fadvise};

use super::losses;
use super::shelf::sync_path;
use super::tally::{self, Mark, Tally};

const CACHE_BYTES: u64 = 8 << 20;
/// sled's lock can outlive the handle that held it, for as long as its threads take to finish.
const LOCK_TRIES: u32 = 200;
const LOCK_PAUSE: Duration = Duration::from_millis(25);
/// A database up to this size is audited as it opens, which then takes some tens of milliseconds.
const QUICK_AUDIT_BYTES: u64 = 16 << 20;

pub struct Opened {
    pub db: sled::Db,
    /// sled's one large file. Linux reports a failed write once to each descriptor that was open at
    /// the time, and sled ignores what its own is told, so this one stays open.
    file: File,
    mark: Mark,
    audited: AtomicBool,
    pub failed: AtomicBool,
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
    pub fn sync(&self, path: &Path) -> Result<()> {
        let tally = Tally::read(&self.db)?.unwrap_or_default();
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
        if any {
            sync_path(&folder)?;
        }
        self.mark.set(tally.writes);
        Ok(())
    }

    /// Records a lost end of the log. It must come before any sync, which moves the mark.
    fn compare_with_mark(&self, path: &Path) -> Result<()> {
        let found = Tally::read(&self.db)?.unwrap_or_default().writes;
        let synced = self.mark.writes();
        if found < synced {
            let how = format!("the last {} of {synced} synced writes are gone", synced - found);
            losses::record(path, found, &how)?;
        }
        Ok(())
    }

    /// Records a hole in the log, or starts the tally where there is none. Nothing may be writing.
    pub fn audit(&self, path: &Path) -> Result<()> {
        if self.audited.load(Ordering::SeqCst) {
            return Ok(());
        }
        // What cannot be read fails its readers, and must not keep the rest from being salvaged.
        let Ok(Ok(digest)) = catch_unwind(AssertUnwindSafe(|| tally::digest(&self.db))) else {
            return Ok(());
        };
        let tally = Tally::read(&self.db)?;
        if tally.is_none_or(|tally| tally.digest != digest) {
            let writes = tally.unwrap_or_default().writes;
            if tally.is_some() {
                losses::record(path, writes, "its contents are not those that were written")?;
            }
            Tally { writes, digest }.begin(&self.db)?;
            self.sync(path)?;
        }
        self.audited.store(true, Ordering::SeqCst);
        Ok(())
    }
}

pub fn open(path: &Path) -> Result<Arc<Opened>> {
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
        let (file, mark) = (File::open(path.join("db"))?, Mark::open(path)?);
        let quick = file.metadata()?.len() <= QUICK_AUDIT_BYTES;
        let opened = Opened { db, file, mark, audited: false.into(), failed: false.into() };
        opened.check(opened.compare_with_mark(path))?;
        // Without a tally, as in store format 1, no later loss would be noticed.
        if quick || opened.check(Tally::read(&opened.db))?.is_none() {
            opened.check(opened.audit(path))?;
        }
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

    #[test]
    fn a_large_database_without_a_tally_gets_one_as_it_opens() {
        let folder = tempfile::tempdir().unwrap();
        let old = sled::open(folder.path()).unwrap();
        for number in 0..QUICK_AUDIT_BYTES / 1900 {
            old.insert(format!("b{number:09}"), vec![7u8; 2000]).unwrap();
        }
        old.flush().unwrap();
        drop(old);
        let opened = open(folder.path()).unwrap();
        assert!(opened.file.metadata().unwrap().len() > QUICK_AUDIT_BYTES);
        let digest = Tally::read(&opened.db).unwrap().unwrap().digest;
        assert_eq!(digest, tally::digest(&opened.db).unwrap());
    }
}
