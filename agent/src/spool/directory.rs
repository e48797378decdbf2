//! The spool's folder: its format marker, its lock and the names of its files.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

use super::segment::Segment;

const MARKER: &str = "FORMAT";
const FORMAT_NAME: &str = "perstep-spool";
const FORMAT_VERSION: u32 = 1;
const LOCK: &str = "lock";
pub const LOSSES: &str = "losses";
/// The extension of a file that is still being made.
const UNFINISHED: &str = "new";

/// Refuses a folder that holds anything but a spool that this version knows. It changes nothing.
pub fn verify(folder: &Path) -> anyhow::Result<()> {
    let name = folder.display();
    let marker = match fs::read(folder.join(MARKER)) {
        Ok(marker) => marker,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let ours = [LOCK, "FORMAT.new", "lost+found"];
            let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
            if entries.any(|entry| ours.iter().all(|own| entry.file_name() != *own)) {
                bail!("{name} holds files but no {MARKER}, so it is not a spool; move them away");
            }
            return Ok(());
        }
        Err(error) => return Err(error).with_context(|| format!("cannot read {name}/{MARKER}")),
    };
    let damaged = is_damaged(&marker) && folder.join(LOSSES).exists();
    let marker = String::from_utf8_lossy(&marker);
    match marker.strip_prefix(FORMAT_NAME).and_then(|rest| rest.trim().parse::<u32>().ok()) {
        Some(FORMAT_VERSION) => Ok(()),
        Some(version) if version > FORMAT_VERSION => bail!(
            "{name} is a spool of the newer format {version}, and this agent reads format \
             {FORMAT_VERSION}; upgrade the agent or use another state directory"
        ),
        _ if damaged => Ok(()),
        _ => bail!("{name}/{MARKER} does not name a perstep spool format; move the folder away"),
    }
}

fn own_marker() -> Vec<u8> {
    format!("{FORMAT_NAME} {FORMAT_VERSION}\n").into_bytes()
}

/// Whether it is this version's marker, but cut short, zeroed or with one wrong byte.
fn is_damaged(marker: &[u8]) -> bool {
    let own = own_marker();
    let wrong = marker.iter().zip(&own).filter(|(found, own)| found != own).count();
    own.starts_with(marker)
        || (marker.len() == own.len() && wrong == 1)
        || marker.iter().all(|byte| *byte == 0)
}

/// Whether an agent has the spool open.
pub fn is_claimed(folder: &Path) -> io::Result<bool> {
    match File::open(folder.join(LOCK)).map(|lock| lock.try_lock_shared()) {
        Ok(Ok(())) => Ok(false),
        Ok(Err(TryLockError::WouldBlock)) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Ok(Err(TryLockError::Error(error))) | Err(error) => Err(error),
    }
}

/// Creates the spool if need be, and locks it for as long as the returned file is open.
pub fn claim(folder: &Path) -> anyhow::Result<File> {
    verify(folder)?;
    let name = folder.display();
    let unwritable =
        || format!("cannot write to {name}; make room or choose another state directory");
    // Batches name other users' programs.
    DirBuilder::new().recursive(true).mode(0o700).create(folder).with_context(unwritable)?;
    let lock = File::options().append(true).create(true).open(folder.join(LOCK));
    let lock = lock.with_context(unwritable)?;
    match lock.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            bail!("{name} is in use by another agent; stop it or use another state directory")
        }
        Err(TryLockError::Error(error)) => bail!("cannot lock {name}: {error}"),
    }
    let marker = folder.join(MARKER);
    match fs::read(&marker) {
        Ok(found) if found == own_marker() => {}
        Ok(_) => {
            tracing::warn!("{} is damaged, and is written anew", marker.display());
            // On a full disk the spool serves all the same.
            let _ = create_whole(&marker, &own_marker());
        }
        Err(_) => {
            // Any of the folders above may be as new as the spool.
            let whole = fs::canonicalize(folder).with_context(unwritable)?;
            whole.ancestors().skip(1).for_each(sync_folder);
            create_whole(&marker, &own_marker()).with_context(unwritable)?;
        }
    }
    Ok(lock)
}

pub fn segment_path(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("{number:012}.seg"))
}

/// The segments by number, unread, so that a large backlog does not delay the start.
pub fn segments(folder: &Path) -> io::Result<BTreeMap<u64, Segment>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let number = path.file_stem().and_then(|stem| stem.to_str()?.parse::<u64>().ok());
        match number {
            Some(number) if path == segment_path(folder, number) => {
                let bytes = fs::metadata(&path).map_or(0, |metadata| metadata.len());
                found.insert(number, Segment::existing(path, bytes));
            }
            Some(_) if path.extension().is_some_and(|extension| extension == UNFINISHED) => {
                let _ = fs::remove_file(path);
            }
            _ => {}
        }
    }
    Ok(found)
}

/// Creates a file that, even after a power cut, is either absent or whole.
pub fn create_whole(path: &Path, contents: &[u8]) -> io::Result<()> {
    let draft = path.with_extension(UNFINISHED);
    let written = File::create(&draft).and_then(|mut file| {
        file.write_all(contents)?;
        file.sync_data()?;
        fs::rename(&draft, path)
    });
    written.inspect_err(|_| drop(fs::remove_file(&draft)))?;
    path.parent().into_iter().for_each(sync_folder);
    Ok(())
}

/// Makes the names in a folder survive a power cut, on the file systems that can.
pub fn sync_folder(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}
