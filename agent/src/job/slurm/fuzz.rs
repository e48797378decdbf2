//! What `scontrol` prints, host lists, `gres.conf` and the paths of cgroups.

use super::controller::Asker;
use super::numbering::Numbering;
use super::place::{self, Place};
use super::{records, scontrol};
use crate::fuzz::{pieces, plant};
use crate::job::fuzz::assert_label;

const NODE: &str = "gpu-02";

pub fn slurm(input: &[u8]) {
    let [shown, gres] = pieces(input);
    let shown = String::from_utf8_lossy(shown);
    for (id, facts) in records::jobs(&shown, NODE) {
        assert!(place::is_number(&id) && facts.gpus_on_all_nodes != Some(0));
        let job = facts.identity(&id, "boot");
        [job.name, job.user, job.account, job.launcher_id].iter().for_each(|it| assert_label(it));
    }
    records::node(&shown).and_then(|node| node.drain_reason).inspect(|it| assert_label(it));
    if !gres.is_empty() {
        let root = tempfile::tempdir().unwrap();
        plant(root.path(), ["etc/slurm/gres.conf"], gres);
        Numbering::read(root.path(), NODE, None).name(1, 4);
    }
}

pub fn cgroup(path: &str) {
    Place::of_cgroup(path).inspect(|place| assert!(path.contains(&place.job)));
}

/// Sifting the output loses none of this node's jobs, and their cluster is the configured one.
pub fn controller(input: &[u8]) {
    let outputs = pieces(input).map(<[u8]>::to_vec);
    let [config, _, jobs] = outputs.clone().map(|it| String::from_utf8_lossy(&it).into_owned());
    let show = move |words: &[&str], keep| {
        let asked = ["config", "node", "job"].iter().position(|it| *it == words[0]).unwrap();
        Ok(scontrol::sift(&outputs[asked][..], &keep).0)
    };
    let Ok(mut answer) = Asker::new(Box::new(show), NODE.into()).round(["1".into()].into()) else {
        return;
    };
    for cluster in answer.jobs.values_mut().filter_map(|job| job.cluster.take()) {
        let names_it = |line: &str| {
            line.trim_start().starts_with("ClusterName") && line.trim_end().ends_with(&cluster)
        };
        assert!(!cluster.is_empty() && config.lines().any(names_it), "{cluster}");
    }
    assert_eq!(answer.jobs, records::jobs(&jobs, NODE));
}
