//! Claims a data directory: checks whose it is, and keeps a second advisor out.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::shelf::sync_path;

const NAME: &str = "perstep advisor store";
/// Each format only adds to the one before, so an older store becomes this one by its marker alone.
const VERSION: u32 = 2;
pub const MARKER: &str = "FORMAT";
/// The marker while a restore is under way.
pub const UNFINISHED: &str = "perstep unfinished restore\n";
pub const DRAFT: &str = "FORMAT.new";

pub fn unusable(folder: &Path) -> String {
    format!("cannot use the data directory {}; choose another with --data-dir", folder.display())
}

/// Durably replaces the marker. A crash leaves the old one or the new.
pub fn mark(folder: &Path, text: &[u8]) -> Result<()> {
    let draft = folder.join(DRAFT);
    fs::write(&draft, text).with_context(|| unusable(folder))?;
    sync_path(&draft)?;
    fs::rename(&draft, folder.join(MARKER)).with_context(|| unusable(folder))?;
    sync_path(folder)
}

/// Holds the directory until it is dropped. A newer or foreign directory is left untouched:
/// sled would open another version's files without complaint, and show them as empty.
pub fn claim(folder: &Path) -> Result<File> {
    let shown = folder.display();
    let fault = || unusable(folder);
    fs::create_dir_all(folder).with_context(fault)?;
    let lock = File::open(folder).with_context(fault)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another advisor is using {shown}"),
        outcome => outcome.with_context(fault)?,
    }
    let mark_current = || mark(folder, format!("{NAME} {VERSION}\n").as_bytes());
    let marker = match fs::read(folder.join(MARKER)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            // Other files may share the folder, as `lost+found` and configuration do.
            if let Some(name) =
                ["db", "meta", "head", "blocks"].iter().find(|n| folder.join(n).exists())
            {
                bail!(
                    "{shown} holds \"{name}\" but no {MARKER} file, so it is not a perstep store; choose another with --data-dir"
                );
            }
            mark_current()?;
            // The folder may be new too. Those above it need not be readable, or be able to sync.
            std::path::absolute(folder)?.ancestors().skip(1).for_each(|it| drop(sync_path(it)));
            return Ok(lock);
        }
        outcome => outcome.with_context(fault)?,
    };
    let version =
        str::from_utf8(&marker).ok().and_then(|text| text.strip_prefix(NAME)?.trim().parse().ok());
    match version {
        Some(VERSION) => Ok(lock),
        Some(1..VERSION) => mark_current().map(|()| lock),
        Some(other) => bail!(
            "{shown} is in store format {other}, and this perstep reads format {VERSION}; upgrade perstep"
        ),
        None if marker == UNFINISHED.as_bytes() => {
            bail!("{shown} holds a restore that did not finish; empty it and restore again")
        }
        None => {
            bail!("{shown} is not a perstep advisor store: its {MARKER} file names something else")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(name: &str, contents: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(name), contents).unwrap();
        let refusal = claim(folder.path()).unwrap_err().to_string();
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        assert_eq!(fs::read_to_string(folder.path().join(name)).unwrap(), contents);
        refusal
    }

    #[test]
    fn a_newer_or_foreign_directory_is_refused_untouched() {
        assert!(refusal(MARKER, "perstep advisor store 99\n").contains("format 99"));
        assert!(refusal(MARKER, "perstep agent spool 1\n").contains("something else"));
        assert!(refusal("db", "").contains("not a perstep store"));
    }

    #[test]
    fn a_second_advisor_is_kept_out() {
        let folder = tempfile::tempdir().unwrap();
        let _first = claim(folder.path()).unwrap();
        assert!(claim(folder.path()).unwrap_err().to_string().contains("another advisor"));
    }
}
