//! Stops writing before the disk is full, since sled must write even to open a database.

use std::path::Path;

use anyhow::{Context, Result, ensure};

/// New batches leave this much free, or an eighth of a smaller disk, so that what has been
/// acknowledged can still be summarised and sealed.
const RESERVE_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy)]
pub enum Purpose {
    Intake,
    /// A write that only removes records, as retention does in order to make room.
    Removal,
    /// Any other write. It leaves a quarter of the reserve, for queries and a restart to open databases.
    Upkeep,
}

/// Fails if the disk of `path` has too little room left for the purpose.
pub fn check(path: &Path, purpose: Purpose) -> Result<()> {
    let shown = path.display();
    let disk = rustix::fs::statvfs(path).with_context(|| format!("cannot use {shown}"))?;
    let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
    let reserve = RESERVE_BYTES.min(bytes(disk.f_blocks) / 8);
    let needed = match purpose {
        Purpose::Intake => reserve,
        Purpose::Upkeep => reserve / 4,
        Purpose::Removal => reserve / 64,
    };
    ensure!(
        bytes(disk.f_bavail) >= needed,
        "the disk of {shown} is full: {} MiB are free, and {} MiB must stay so; make room or shorten [retention]",
        bytes(disk.f_bavail) >> 20,
        needed.div_ceil(1 << 20),
    );
    Ok(())
}
