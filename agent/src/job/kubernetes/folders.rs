//! The kubelet's log folders, `NAMESPACE_POD_UID/CONTAINER/RESTART.log`. They name each pod without
//! the API, and hold its output.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use super::PodName;
use crate::clock;

/// One pod's folder. It outlives the pod by some minutes.
pub struct Folder {
    pub name: PodName,
    pub uid: String,
    path: PathBuf,
}

pub fn list(pod_logs: &Path) -> io::Result<Vec<Folder>> {
    let folder = |entry: fs::DirEntry| {
        let file_name = entry.file_name();
        // Neither a namespace nor a pod can have an underscore in its name.
        let (namespace, rest) = file_name.to_str()?.split_once('_')?;
        let (name, uid) = rest.split_once('_')?;
        let name = PodName { namespace: namespace.into(), name: name.into() };
        Some(Folder { name, uid: uid.into(), path: entry.path() })
    };
    Ok(fs::read_dir(pod_logs)?.flatten().filter_map(folder).collect())
}

/// The name of a container, from the links `POD_NAMESPACE_CONTAINER-ID.log` beside the pods' logs.
pub fn container_name(pod_logs: &Path, id: &str) -> Option<String> {
    let ending = format!("-{id}.log");
    fs::read_dir(pod_logs.with_file_name("containers")).ok()?.flatten().find_map(|link| {
        Some(link.file_name().to_str()?.strip_suffix(&ending)?.rsplit_once('_')?.1.to_owned())
    })
}

impl Folder {
    /// When the pod was set up, since boot. Absent on a file system that does not record it, and
    /// for a pod that is older than this boot.
    pub fn created_ms(&self) -> Option<i64> {
        let age = fs::metadata(&self.path).ok()?.created().ok()?.elapsed().ok()?;
        Some(clock::uptime_ms() - i64::try_from(age.as_millis()).ok()?).filter(|ms| *ms >= 0)
    }

    /// Orders the folders of pods that have had the same name.
    pub fn age_rank(&self) -> Option<SystemTime> {
        let metadata = fs::metadata(&self.path).ok()?;
        metadata.created().or_else(|_| metadata.modified()).ok()
    }

    /// The present log of each of `containers`, or of every container when none is named.
    pub fn logs(&self, containers: &BTreeSet<String>) -> Vec<PathBuf> {
        let wanted = |entry: &fs::DirEntry| {
            containers.is_empty() || containers.iter().any(|name| entry.file_name() == **name)
        };
        let latest = |container: fs::DirEntry| {
            let numbered = |log: fs::DirEntry| {
                let restart = log.file_name().to_str()?.strip_suffix(".log")?.parse::<u32>().ok();
                Some((restart?, log.path()))
            };
            Some(fs::read_dir(container.path()).ok()?.flatten().filter_map(numbered).max()?.1)
        };
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        let mut logs: Vec<_> = entries.filter(wanted).filter_map(latest).collect();
        logs.sort();
        logs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_is_that_of_the_last_restart_of_the_container_with_the_devices() {
        let root = tempfile::tempdir().unwrap();
        let pod = root.path().join("pods/ml_train-0_1234");
        for file in ["main/9.log", "main/10.log", "main/11.log.20260101-000000", "proxy/0.log"] {
            fs::create_dir_all(pod.join(file).parent().unwrap()).unwrap();
            fs::write(pod.join(file), "").unwrap();
        }
        fs::create_dir(root.path().join("pods/lost+found")).unwrap();
        fs::create_dir(root.path().join("containers")).unwrap();
        fs::write(root.path().join("containers/train-0_ml_main-abc.log"), "").unwrap();

        let [folder] = &list(&root.path().join("pods")).unwrap()[..] else { panic!() };
        assert_eq!((folder.name.to_string().as_str(), folder.uid.as_str()), ("ml/train-0", "1234"));
        let container = container_name(&root.path().join("pods"), "abc").unwrap();
        assert_eq!(folder.logs(&[container].into()), [pod.join("main/10.log")]);
        assert_eq!(folder.logs(&[].into()), [pod.join("main/10.log"), pod.join("proxy/0.log")]);
    }
}
