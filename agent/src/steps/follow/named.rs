//! Files that are followed by their path, and so through rotation by renaming.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::pinned::{FileId, Pinned};
use super::start;
use super::tail::Tail;
use crate::steps::reader::JobLog;

/// A pod's folder, its container's and the file. What lies above them is the administrator's.
const OWN_PARTS: usize = 3;
/// Under Docker the kubelet's file is a link to `containers/ID/ID-json.log`.
const DOCKER_LOG: &str = "-json.log";

pub(super) struct Named {
    pub path: PathBuf,
    /// Absent when all that the file holds is the job's and is wanted.
    since: Option<SystemTime>,
    open: Option<(FileId, Tail)>,
    pub denied: bool,
}

impl Named {
    pub fn new(path: PathBuf, since: Option<SystemTime>) -> Self {
        Self { path, since, open: None, denied: false }
    }

    pub fn id(&self) -> Option<FileId> {
        self.open.as_ref().map(|(id, _)| *id)
    }

    pub fn tail(&mut self) -> Option<&mut Tail> {
        self.open.as_mut().map(|(_, tail)| tail)
    }

    /// While no new file has taken the name, the writer may still be adding to the old one.
    pub fn refresh(&mut self, log: &mut JobLog, now_ms: i64) {
        let opened = self.reopen(log, now_ms);
        self.denied = opened.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
    }

    pub fn read_rest(&mut self, log: &mut JobLog, now_ms: i64) {
        self.refresh(log, now_ms);
        if let Some((_, tail)) = &mut self.open {
            tail.read_rest(log, now_ms);
        }
    }

    pub fn close(self, log: &mut JobLog, now_ms: i64) {
        if let Some((_, tail)) = self.open {
            tail.close(log, now_ms);
        }
    }

    fn reopen(&mut self, log: &mut JobLog, now_ms: i64) -> io::Result<()> {
        if self.id() == Some(FileId::of(&fs::metadata(&self.path)?)) {
            return Ok(());
        }
        let pinned = Pinned::at(&self.path)?;
        if !is_as_named(&fs::read_link(pinned.path())?, &self.path) {
            return Err(ErrorKind::PermissionDenied.into());
        }
        let (id, file) = (pinned.id(), pinned.open()?);
        match &mut self.open {
            Some((open, tail)) => {
                tail.go_on_in(file, log, now_ms);
                *open = id;
            }
            None => {
                let start = start::of_own(&pinned.metadata, self.since);
                self.open = Some((id, Tail::new(file, &start, log)));
            }
        }
        Ok(())
    }
}

/// A pod that has the node's logs mounted can put a link in place of its own.
fn is_as_named(real: &Path, named: &Path) -> bool {
    real.iter().rev().take(OWN_PARTS).eq(named.iter().rev().take(OWN_PARTS)) || is_dockers(real)
}

fn is_dockers(log: &Path) -> bool {
    let id = log.file_name().and_then(|name| name.to_str()?.strip_suffix(DOCKER_LOG));
    id.zip(log.parent()).is_some_and(|(id, folder)| folder.ends_with(format!("containers/{id}")))
}
