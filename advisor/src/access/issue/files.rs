//! Writes credentials so that only their owner can read them, and nobody sees half of one.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::access::certificate::Certificate;
use crate::outbound::authorities;

pub fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

pub fn first_certificate(path: &Path) -> Result<Certificate> {
    Certificate::parse(&authorities(path)?[0]).with_context(|| path.display().to_string())
}

pub fn ensure_absent(path: &Path) -> Result<()> {
    ensure!(
        path.symlink_metadata().is_err(),
        "{} exists already, and credentials are never overwritten",
        path.display()
    );
    Ok(())
}

/// Makes a folder that holds `files`, or leaves nothing.
pub fn new_folder(path: &Path, files: &[(&str, &str)]) -> Result<()> {
    let cannot = || format!("cannot make {}", path.display());
    DirBuilder::new().mode(0o700).create(path).with_context(cannot)?;
    let written = files.iter().try_for_each(|(name, text)| {
        let mut file =
            File::options().write(true).create_new(true).mode(0o600).open(path.join(name))?;
        file.write_all(text.as_bytes()).and_then(|()| file.sync_all())
    });
    if written.is_err() {
        let _ = fs::remove_dir_all(path);
    }
    written.with_context(cannot)
}

/// Writes `name` in `folder` in one step, with the owner and mode of the file `like` there. An
/// edit by root thus stays readable to the advisor's user.
pub fn replace(folder: &Path, name: &str, text: &str, like: &str) -> Result<()> {
    let path = folder.join(name);
    let write = || -> io::Result<()> {
        let (model, mut draft) = (folder.join(like).metadata()?, NamedTempFile::new_in(folder)?);
        fchown(draft.as_file(), Some(model.uid()), Some(model.gid()))?;
        draft.as_file().set_permissions(model.permissions())?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(&path)?;
        // Some network file systems cannot sync a folder, and the file is in place all the same.
        let _ = File::open(folder).and_then(|folder| folder.sync_all());
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
