//! Pods as the API gives them, the names of their devices, and the paths of their cgroups.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use super::devices::{Plugin, resolve};
use super::objects::Pod;
use super::owners;
use crate::fuzz::pieces;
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
