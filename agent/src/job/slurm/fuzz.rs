//! What `scontrol` prints, host lists, `gres.conf` and the paths of cgroups.

use super::numbering::Numbering;
use super::place::{self, Place};
use super::records;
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
