//! Pods as the API gives them, the names of their devices, their cgroups and their log folders.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;

use super::devices::{Plugin, resolve};
use super::objects::Pod;
use super::{folders, owners};
use crate::fuzz::{file_name, pieces};
use crate::job::fuzz::assert_label;
use crate::job::tests::look;

pub fn pod(input: &[u8]) {
    let [manifest, resource, id] = pieces(input);
    if let Some(plugin) = Plugin::of_resource(&String::from_utf8_lossy(resource)) {
        let id = Plugin::without_replica(&String::from_utf8_lossy(id)).to_owned();
        resolve(&BTreeSet::from([(plugin, id)]), &look(0, &[]).devices);
    }
    let Ok(pod) = serde_json::from_slice::<Pod>(manifest) else { return };
    assert!(pod.metric_servers().iter().all(|server| server.parse::<SocketAddr>().is_ok()));
    if let Some(owner) = pod.metadata.controller() {
        let path = owner.path(&pod.metadata.namespace);
        let plain = |c: char| c.is_ascii_alphanumeric() || "/%-.".contains(c);
        let is_asked_for = owners::to_look_up(&pod).is_some();
        assert!(!is_asked_for || path.chars().all(plain) && !path.contains("/../"), "{path}");
    }
    assert_label(&owners::identify(&pod, owners::to_look_up(&pod)).name);
}

pub fn cgroup(path: &str) {
    let container = super::cgroup::place(path).and_then(|place| place.container_id);
    assert!(container.is_none_or(|id| path.contains(&id)));
}

/// A folder's name is made of what is read from it, and each log that is named is there.
pub fn folders(input: &[u8]) {
    let [names @ .., id] = pieces::<6>(input);
    let [Some(pod), Some(container), Some(first), Some(second), Some(link)] = names.map(file_name)
    else {
        return;
    };
    let root = tempfile::tempdir().unwrap();
    let [pods, links] = ["pods", "containers"].map(|name| root.path().join(name));
    let logs = pods.join(pod).join(container);
    for file in [logs.join(first), logs.join(second), links.join(link)] {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, "").unwrap();
    }
    let id = String::from_utf8_lossy(id);
    let named = folders::container_name(&pods, &id);
    let ending = named.as_ref().map(|name| format!("_{name}-{id}.log"));
    assert!(ending.is_none_or(|ending| link.to_string_lossy().ends_with(&ending)));
    for folder in folders::list(&pods).unwrap() {
        assert_eq!(*pod, *format!("{}_{}_{}", folder.name.namespace, folder.name.name, folder.uid));
        let found = folder.logs(&named.iter().cloned().collect());
        assert!(found.len() <= 1 && found.iter().all(|log| log.is_file()), "{found:?}");
    }
}
