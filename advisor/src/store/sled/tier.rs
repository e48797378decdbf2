//! A folder of numbered databases. Deleting from sled frees little, so data expires a database at
//! a time; and each open database costs memory, so few stay open.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};

use super::shelf::{Changes, Shelf, sync_path};
use crate::parallel;

/// Enough for a week of daily partitions to be read without reopening any.
const MOST_OPEN: usize = 9;
/// A partition is renamed before it is deleted, so that a crash cannot leave half of one in use.
const EXPIRED: &str = "expired";

pub struct Tier {
    pub folder: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// With when each was last written, as [`Tier::written`] stamps it.
    known: BTreeMap<i64, Option<i64>>,
    /// The most recently used last.
    open: Vec<(i64, Arc<Shelf>)>,
    unsynced: BTreeSet<i64>,
}

impl Tier {
    pub fn open(folder: PathBuf) -> Result<Self> {
        let fault = || format!("cannot use {}", folder.display());
        fs::create_dir_all(&folder).with_context(fault)?;
        delete_expired(&folder)?;
        let mut state = State::default();
        for entry in fs::read_dir(&folder).with_context(fault)? {
            let path = entry.with_context(fault)?.path();
            if let Some(id) = path.file_name().and_then(|name| name.to_str()?.parse().ok()) {
                state.known.insert(id, None);
            }
        }
        Ok(Self { folder, state: Mutex::new(state) })
    }

    /// The same, with what `read` makes of each partition. sled reads a whole database to open it,
    /// so several are opened at once.
    pub fn open_reading<T: Send>(
        folder: PathBuf,
        read: impl Fn(&Shelf) -> Result<T> + Sync,
    ) -> Result<(Self, BTreeMap<i64, T>)> {
        let (tier, mut found) = (Self::open(folder)?, BTreeMap::new());
        let open = |id: &i64| -> Result<(i64, T, Shelf)> {
            let shelf = Shelf::open(&tier.path(*id))?;
            Ok((*id, read(&shelf)?, shelf))
        };
        for some in tier.ids().chunks(MOST_OPEN) {
            for opened in parallel::map_few(some, open) {
                let ((id, made, shelf), mut state) = (opened?, tier.state());
                found.insert(id, made);
                if state.open.len() < MOST_OPEN {
                    state.open.push((id, Arc::new(shelf)));
                }
            }
        }
        Ok((tier, found))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn path(&self, id: i64) -> PathBuf {
        self.folder.join(format!("{id:010}"))
    }

    pub fn ids(&self) -> Vec<i64> {
        self.state().known.keys().copied().collect()
    }

    /// A partition, if it exists.
    pub fn get(&self, id: i64) -> Result<Option<Arc<Shelf>>> {
        let mut state = self.state();
        state.known.contains_key(&id).then(|| self.shelf(&mut state, id)).transpose()
    }

    /// A partition, made if need be.
    pub fn create(&self, id: i64) -> Result<Arc<Shelf>> {
        let mut state = self.state();
        let shelf = self.shelf(&mut state, id)?;
        state.known.insert(id, None);
        Ok(shelf)
    }

    /// Changes a partition, making it if need be. [`Self::sync`] makes the changes durable.
    pub fn apply(&self, id: i64, changes: Changes) -> Result<()> {
        if self.state().unsynced.len() >= MOST_OPEN {
            self.sync()?;
        }
        let shelf = self.create(id)?;
        shelf.apply(changes)?;
        self.state().unsynced.insert(id);
        Ok(())
    }

    pub fn sync(&self) -> Result<()> {
        let unsynced = self.state().unsynced.clone();
        for id in unsynced {
            self.get(id)?.map(|shelf| shelf.sync()).transpose()?;
            self.state().unsynced.remove(&id);
        }
        Ok(())
    }

    fn shelf(&self, state: &mut State, id: i64) -> Result<Arc<Shelf>> {
        let shelf = match state.open.iter().position(|(open, _)| *open == id) {
            Some(position) => state.open.remove(position).1,
            None => Arc::new(Shelf::open(&self.path(id))?),
        };
        let mut excess = (state.open.len() + 1).saturating_sub(MOST_OPEN);
        state.open.retain(|(other_id, other)| {
            // One that is in use stays listed, since it cannot be opened a second time. So does one
            // that awaits a sync, since closing it could lose changes without an error.
            let close =
                excess > 0 && Arc::strong_count(other) == 1 && !state.unsynced.contains(other_id);
            excess -= usize::from(close);
            !close
        });
        state.open.push((id, shelf.clone()));
        Ok(shelf)
    }

    /// Each partition with the first `now_ms` given since it was last written or the store opened.
    pub fn written(&self, now_ms: i64) -> Vec<(i64, i64)> {
        self.state().known.iter_mut().map(|(id, time)| (*id, *time.get_or_insert(now_ms))).collect()
    }

    /// Removes a partition that is not wanted any more.
    pub fn expire(&self, id: i64) -> Result<()> {
        tracing::debug!("expiring {}", self.path(id).display());
        self.remove(id)?;
        tracing::info!("expired {}", self.path(id).display());
        Ok(())
    }

    pub fn remove(&self, id: i64) -> Result<()> {
        let expired = self.path(id).with_extension(EXPIRED);
        {
            let mut state = self.state();
            if !state.known.contains_key(&id) {
                return Ok(());
            }
            state.open.retain(|(open, _)| *open != id);
            fs::rename(self.path(id), &expired)
                .with_context(|| format!("cannot remove {}", self.path(id).display()))?;
            state.known.remove(&id);
        }
        sync_path(&self.folder)?;
        delete_expired(&self.folder)
    }
}

/// Also deletes what a crash or an error kept an earlier call from deleting.
fn delete_expired(folder: &Path) -> Result<()> {
    let fault = || format!("cannot use {}", folder.display());
    for entry in fs::read_dir(folder).with_context(fault)? {
        let path = entry.with_context(fault)?.path();
        if path.extension().is_some_and(|extension| extension == EXPIRED) {
            fs::remove_dir_all(&path)
                .with_context(|| format!("cannot remove {}", path.display()))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::shelf::Key;
    use super::*;

    #[test]
    fn more_partitions_than_stay_open_are_all_read_at_the_start_and_after_it() {
        let (folder, key) = (tempfile::tempdir().unwrap(), Key::new(b'x'));
        let ids = 1..=MOST_OPEN as i64 + 3;
        let tier = Tier::open(folder.path().into()).unwrap();
        for id in ids.clone() {
            let mut changes = Changes::default();
            changes.put(key.clone(), &(10 * id));
            tier.create(id).unwrap().commit(changes).unwrap();
        }
        drop(tier);

        let read = |shelf: &Shelf| shelf.get::<i64>(&key);
        let (tier, found) = Tier::open_reading(folder.path().into(), read).unwrap();
        assert_eq!(found, BTreeMap::from_iter(ids.clone().map(|id| (id, Some(10 * id)))));
        assert_eq!(tier.state().open.len(), MOST_OPEN);
        for id in ids {
            assert_eq!(read(&tier.get(id).unwrap().unwrap()).unwrap(), Some(10 * id));
        }
    }
}
