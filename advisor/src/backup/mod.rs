//! Backups: a store's items in one checksummed file. `docs/backup.md` describes the format.

mod audit;
mod file;
#[cfg(test)]
pub mod fixtures;
#[cfg(test)]
pub mod fuzz;
mod service;
mod soundness;
#[cfg(test)]
mod tests;

use std::io::{Read, Write};
use std::path::Path;

use anyhow::Result;

pub use self::audit::{Audit, Findings, place};
use self::file::{Reader, Writer};
pub use self::service::Admin;
use crate::store::Store;
use crate::store::sled::SledStore;

/// Writes a backup of a store, which may be in use.
pub fn write(store: &dyn Store, out: impl Write) -> Result<()> {
    let mut writer = Writer::new(out)?;
    store.export(&mut |item| writer.push(item))?;
    writer.finish()
}

/// Fails if the file is not as it was written. Faults of the store that it came from are findings.
pub fn verify_file(file: impl Read) -> Result<Findings> {
    let (mut reader, mut audit) = (Reader::new(file)?, Audit::default());
    while let Some(items) = reader.next()? {
        for item in items {
            audit.admit(&item);
        }
    }
    Ok(audit.finish())
}

pub fn verify_store(store: &dyn Store) -> Result<Findings> {
    let mut audit = Audit::default();
    store.export(&mut |item| {
        audit.admit(&item);
        Ok(())
    })?;
    Ok(audit.finish())
}

/// Makes a store from an intact file, without the records that are unsound in themselves.
pub fn restore(file: impl Read, folder: &Path) -> Result<Findings> {
    let (mut reader, mut audit) = (Reader::new(file)?, Audit::default());
    SledStore::create(folder, |store| {
        while let Some(mut items) = reader.next()? {
            items.retain(|item| audit.admit(item));
            store.load(items)?;
        }
        Ok(audit.finish())
    })
}
