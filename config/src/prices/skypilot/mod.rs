//! Imports SkyPilot's price catalogs: one `vms.csv` for each cloud.

mod offers;
mod rows;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use jiff::Timestamp;

use super::{Offer, Provider, day};

const FILE: &str = "vms.csv";

/// What one file gave.
#[derive(Debug, PartialEq)]
pub struct Import {
    pub path: PathBuf,
    pub provider: Provider,
    pub offers: Vec<Offer>,
    /// The accelerators that it names and that gave no offer.
    pub passed_over: BTreeSet<String>,
}

/// The files that a configured path stands for: itself, a cloud's folder, a folder of clouds, or a
/// folder of catalog versions, of which the newest with the cloud counts.
pub(crate) fn files(path: &Path) -> Result<Vec<PathBuf>, String> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    if path.join(FILE).exists() {
        return Ok(vec![path.join(FILE)]);
    }
    let entries = fs::read_dir(path).map_err(|e| format!("cannot read {}: {e}", path.display()))?;
    let version = |entry: fs::DirEntry| {
        let number: u32 = entry.file_name().to_str()?.strip_prefix('v')?.parse().ok()?;
        Some((number, entry.path()))
    };
    let versions: BTreeMap<u32, PathBuf> = entries.flatten().filter_map(version).collect();
    let of_cloud = |cloud: Provider| {
        let folders = [path].into_iter().chain(versions.values().rev().map(PathBuf::as_path));
        folders.map(|folder| folder.join(cloud.to_string()).join(FILE)).find(|file| file.exists())
    };
    let found: Vec<PathBuf> = Provider::ALL.into_iter().filter_map(of_cloud).collect();
    match found.is_empty() {
        true => Err(format!(
            "{} has no {FILE}, nor a folder aws, azure, gcp or lambda with one",
            path.display()
        )),
        false => Ok(found),
    }
}

/// Reads a file. A price's origin is `Copy` and refers to its offer, so offers are never freed;
/// reading an unchanged file again takes no more memory.
pub(crate) fn import(path: &Path) -> Result<&'static Import, String> {
    static LAST: Mutex<BTreeMap<PathBuf, &Import>> = Mutex::new(BTreeMap::new());
    let new = read(path)?;
    let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
    let kept = last.get(path).copied().filter(|known| **known == new);
    let kept = kept.unwrap_or_else(|| Box::leak(Box::new(new)));
    last.insert(path.to_owned(), kept);
    Ok(kept)
}

pub(crate) fn read(path: &Path) -> Result<Import, String> {
    let name = path.display().to_string();
    let bytes = fs::read(path).map_err(|error| format!("cannot read {name}: {error}"))?;
    let rows = rows::parse(&bytes).map_err(|(line, fault)| format!("{name}:{line}: {fault}"))?;
    let provider = offers::provider(&rows).map_err(|fault| format!("{name}: {fault}"))?;
    let written = fs::metadata(path).and_then(|file| file.modified()).ok();
    let written = written.and_then(|time| Timestamp::try_from(time).ok());
    let date = written.map_or_else(|| "undated".into(), |time| day(time.as_millisecond()));
    let (offers, passed_over) = offers::offers(provider, &rows, &date, &name);
    if offers.is_empty() {
        return Err(format!("{name}: no row prices a whole accelerator that the catalog has"));
    }
    Ok(Import { path: path.to_owned(), provider, offers, passed_over })
}
