//! How far a migration has come, as a document of its target.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::store::Store;
use crate::timekeeper;

pub const DOCUMENT: &str = "migration";
const ELSEWHERE: &str = "drop it, or name another with database under [clickhouse]";

#[derive(Deserialize, Serialize)]
pub struct Mark {
    /// A hash of all the source's items. It is empty while the source is still being checked.
    source: String,
    pub items: u64,
    pub copied: u64,
    /// It reaches `items` only when nothing has differed.
    pub compared: u64,
}

fn read(store: &dyn Store) -> Result<Option<Mark>> {
    let mark = store.document(DOCUMENT)?.map(|body| serde_json::from_slice(&body)).transpose();
    mark.context("cannot decode the record of a migration")
}

/// An advisor would answer from part of the data, and write over what is still to be compared.
pub fn refuse_unfinished(store: &dyn Store) -> Result<()> {
    ensure!(
        read(store)?.is_none_or(|mark| mark.is_done()),
        "the database holds a migration that has not finished; let `perstep migrate` finish, or run \
         it again"
    );
    Ok(())
}

fn refuse_used(target: &dyn Store) -> Result<()> {
    // An advisor records its clock as it starts, so this finds one that has no agents yet too.
    let mut is_used = !target.nodes()?.is_empty();
    target.documents(timekeeper::DOCUMENT, &mut |_, _| {
        is_used = true;
        Ok(())
    })?;
    ensure!(
        !is_used,
        "an advisor has used this database, and two histories cannot be joined; {ELSEWHERE}, and \
         start advisors only after the migration"
    );
    Ok(())
}

/// Keeps advisors off an unused target until it is claimed or released.
pub fn reserve(target: &dyn Store) -> Result<()> {
    if read(target)?.is_some() {
        return Ok(());
    }
    refuse_used(target)?;
    Mark::new(String::new(), 0).save(target)
}

/// Undoes [`reserve`], and leaves the mark of a migration that has begun to copy.
pub fn release(target: &dyn Store) -> Result<()> {
    match read(target)? {
        Some(mark) if mark.is_provisional() => target.put_documents(&[(DOCUMENT.into(), None)]),
        _ => Ok(()),
    }
}

impl Mark {
    pub fn new(source: String, items: u64) -> Self {
        Self { source, items, copied: 0, compared: 0 }
    }

    fn is_provisional(&self) -> bool {
        self.source.is_empty()
    }

    pub fn is_done(&self) -> bool {
        !self.is_provisional() && self.compared == self.items
    }

    /// Marks a target that nobody has used, or gives the mark that this source's earlier run left.
    pub fn claim(self, target: &dyn Store) -> Result<Self> {
        if let Some(mark) = self.own(target)? {
            return Ok(mark);
        }
        // An advisor may have been starting as the target was reserved.
        refuse_used(target)?;
        ensure!(self.items > 0, "the store is empty, so there is nothing to migrate");
        self.save(target).map(|()| self)
    }

    fn own(&self, target: &dyn Store) -> Result<Option<Self>> {
        match read(target)?.filter(|mark| !mark.is_provisional()) {
            Some(mark) if mark.source != self.source => bail!(
                "the database holds {} migration of another store, or of this one before it changed; \
                 {ELSEWHERE}",
                if mark.is_done() { "the finished" } else { "a half-done" }
            ),
            own => Ok(own),
        }
    }

    /// It fails if another store's migration, begun at the same moment, has marked the target since.
    pub fn save(&self, target: &dyn Store) -> Result<()> {
        self.own(target)?;
        target.put_documents(&[(DOCUMENT.into(), Some(serde_json::to_vec(self)?))])
    }
}
