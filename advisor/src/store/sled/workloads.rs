//! The index of job records by workload.
//!
//! A store from before the index lacks it until its next upkeep, and is searched whole meanwhile.

use std::collections::BTreeSet;

use anyhow::Result;
use perstep_proto::stable_id;

use super::JOB;
use super::shelf::{Changes, Key, Shelf};
use crate::parallel;
use crate::records::JobRecord;

const RUN: u8 = b'k';
/// Present once every record is in the index.
const COMPLETE: u8 = b'K';
/// The index of an older store is written so many keys at a time.
const KEYS_AT_ONCE: usize = 10_000;

/// A workload's key can be any text, so its hash stands for it.
fn prefix(workload_hash: &str) -> Key {
    Key::new(RUN).text(workload_hash)
}

pub fn key(job: &JobRecord) -> Key {
    prefix(&stable_id([job.workload()])).text(&job.id)
}

/// Adds to `changes` what keeps the index true when this record is stored.
pub fn update(meta: &Shelf, job: &JobRecord, changes: &mut Changes) -> Result<()> {
    match meta.get::<JobRecord>(&Key::new(JOB).text(&job.id))? {
        Some(old) if old.workload() == job.workload() => return Ok(()),
        Some(old) => changes.remove(key(&old)),
        None => {}
    }
    changes.put(key(job), &());
    Ok(())
}

fn each_job(meta: &Shelf, mut visit: impl FnMut(JobRecord)) -> Result<()> {
    meta.scan(&Key::new(JOB), &Key::new(JOB).end(), |_, job| {
        visit(job);
        Ok(())
    })
}

fn is_complete(meta: &Shelf) -> Result<bool> {
    Ok(meta.get::<()>(&Key::new(COMPLETE))?.is_some())
}

/// No job may be stored meanwhile.
pub fn complete(meta: &Shelf) -> Result<()> {
    if is_complete(meta)? {
        return Ok(());
    }
    let mut keys = Vec::new();
    each_job(meta, |job| keys.push(key(&job)))?;
    for some in keys.chunks(KEYS_AT_ONCE).chain([&[Key::new(COMPLETE)][..]]) {
        let mut changes = Changes::default();
        some.iter().for_each(|key| changes.put(key.clone(), &()));
        meta.commit(changes)?;
    }
    Ok(())
}

pub fn runs(meta: &Shelf, workloads: &BTreeSet<String>) -> Result<BTreeSet<String>> {
    if !is_complete(meta)? {
        let mut ids = BTreeSet::new();
        each_job(meta, |job| ids.extend(workloads.contains(&job.workload()).then_some(job.id)))?;
        return Ok(ids);
    }
    // In the order of the keys, so that each page is read once.
    let hashes = BTreeSet::from_iter(workloads.iter().map(|workload| stable_id([workload])));
    let each = parallel::map(&Vec::from_iter(hashes), |hash| {
        let mut ids = Vec::new();
        meta.scan(&prefix(hash), &prefix(hash).end(), |mut key, ()| {
            key.text()?;
            ids.push(key.text()?.to_owned());
            Ok(())
        })?;
        Ok(ids)
    });
    Ok(each.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

#[cfg(test)]
mod tests {
    use perstep_proto::v1::Holder;

    use super::*;

    fn store(meta: &Shelf, id: &str, workload: &str, indexed: bool) {
        let holder = Some(Holder { workload: workload.into(), ..Holder::default() });
        let job = JobRecord { id: id.into(), holder, ..JobRecord::default() };
        let mut changes = Changes::default();
        if indexed {
            update(meta, &job, &mut changes).unwrap();
        }
        changes.put(Key::new(JOB).text(id), &job);
        meta.apply(changes).unwrap();
    }

    #[test]
    fn runs_are_found_before_and_after_an_older_store_is_indexed_and_follow_a_new_name() {
        let folder = tempfile::tempdir().unwrap();
        let meta = Shelf::open(folder.path()).unwrap();
        let of = |name: &str| Vec::from_iter(runs(&meta, &[name.to_owned()].into()).unwrap());
        store(&meta, "old", "nightly", false);
        store(&meta, "new", "nightly", true);
        store(&meta, "other", "sweep", true);
        assert_eq!(of("nightly"), ["new", "old"]);
        complete(&meta).unwrap();
        assert!(is_complete(&meta).unwrap());
        assert_eq!(of("nightly"), ["new", "old"]);
        store(&meta, "old", "sweep", true);
        assert_eq!(of("nightly"), ["new"]);
        assert_eq!(of("sweep"), ["old", "other"]);
    }
}
