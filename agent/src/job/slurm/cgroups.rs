//! Finds the jobs on this node, and a few processes of each step, in the cgroup tree.

use std::fs;
use std::path::{Path, PathBuf};

use super::place::{self, Place};
use crate::host::files;

/// The folders under which Slurm makes its own: cgroup v2's, alone or beside v1, and then v1's.
const PARENTS: [&str; 6] =
    ["system.slice", "unified/system.slice", "freezer", "devices", "cpuset", "memory"];
/// A step's first processes are its script and what that started. They have its variables and
/// hold its output.
const MOST_PIDS_OF_STEP: usize = 16;
/// From a step down to `user/task_N`, and one further for a container's own.
const DEEPEST: usize = 3;
/// A job with a cgroup of its own to manage can make any number of folders in it.
const MOST_FOLDERS_OF_STEP: usize = 256;

/// A step that has processes.
pub struct Step {
    pub place: Place,
    pub pids: Vec<u32>,
}

pub fn steps(root: &Path) -> Vec<Step> {
    let mut found = PARENTS.iter().map(|parent| {
        let tops = folders(&root.join("sys/fs/cgroup").join(parent), place::is_top);
        let users = tops.iter().flat_map(|top| folders(top, |name| name.starts_with("uid_")));
        let parents: Vec<PathBuf> = users.chain(tops.iter().cloned()).collect();
        let jobs =
            parents.iter().flat_map(|top| folders(top, |name| place::job_of(name).is_some()));
        let steps = jobs.flat_map(|job| folders(&job, |name| name.starts_with("step_")));
        Vec::from_iter(steps.filter_map(|folder| step(root, &folder)))
    });
    found.find(|steps| !steps.is_empty()).unwrap_or_default()
}

fn step(root: &Path, folder: &Path) -> Option<Step> {
    let place = Place::of_cgroup(folder.strip_prefix(root).ok()?.to_str()?)?;
    let mut pids = Vec::new();
    gather(folder, DEEPEST, &mut { MOST_FOLDERS_OF_STEP }, &mut pids);
    // A folder that Slurm failed to remove is no job.
    (!pids.is_empty()).then_some(Step { place, pids })
}

fn gather(folder: &Path, depth: usize, allowance: &mut usize, pids: &mut Vec<u32>) {
    let listed = files::read(folder, "cgroup.procs").unwrap_or_default();
    pids.extend(listed.lines().filter_map(|line| line.parse::<u32>().ok()));
    pids.truncate(MOST_PIDS_OF_STEP);
    for inner in folders(folder, |_| depth > 0) {
        if pids.len() < MOST_PIDS_OF_STEP && *allowance > 0 {
            *allowance -= 1;
            gather(&inner, depth - 1, allowance, pids);
        }
    }
}

fn folders(parent: &Path, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let wanted = entries.filter(|entry| {
        entry.file_type().is_ok_and(|kind| kind.is_dir())
            && entry.file_name().to_str().is_some_and(&is_wanted)
    });
    let mut folders: Vec<PathBuf> = wanted.map(|entry| entry.path()).collect();
    folders.sort();
    folders
}
