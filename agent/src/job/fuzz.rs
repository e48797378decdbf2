//! Whatever a process says of itself, its job has a short name that is safe to print.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;

use perstep_config::SlurmConfig;

use super::command::{Command, label};
pub use super::kubernetes::fuzz::{folders, pod};
use super::launcher::{Chips, Seat};
pub use super::slurm::fuzz::{controller, slurm};
use super::slurm::{self, Slurm};
use super::tests::{Host, holders, look};
use super::{arguments, kubernetes, server};
use crate::fuzz::plant;

pub fn assert_label(text: &str) {
    assert_eq!(label(text), text);
}

pub fn command(input: &[u8]) {
    let line = Vec::from_iter(String::from_utf8_lossy(input).split('\0').map(String::from));
    let command = Command::parse(&line, "python").payload();
    assert_label(&command.name);
    arguments::hash(&command);
}

pub fn cgroup(input: &[u8]) {
    let path = String::from_utf8_lossy(input);
    slurm::fuzz::cgroup(&path);
    kubernetes::fuzz::cgroup(&path);
}

pub fn job(input: &[u8]) {
    let host = Host::new();
    let root = host.root.path();
    host.spawn(5, 2, "torchrun").spawn(10, 5, "python").write("proc/10/fd/0", "");
    let files = [
        "proc/10/cmdline",
        "proc/10/environ",
        "proc/10/cgroup",
        "proc/10/stat",
        "proc/10/status",
        "proc/10/maps",
        "proc/5/cmdline",
        "proc/5/stat",
        "proc/10/net/tcp",
        "proc/10/net/fib_trie",
        "proc/10/ns/pid",
    ];
    plant(root, files, input);
    symlink("net:[1]", root.join("proc/10/ns/net")).unwrap();
    symlink("socket:[77]", root.join("proc/10/fd/3")).unwrap();

    let config = SlurmConfig { node: Some("gpu-02".into()), ..SlurmConfig::default() };
    let show = Box::new(|_: &[&str], _| Err("there is no controller".into()));
    let mut tracker = host.under(Slurm::new(&config, root, show), 100_000);
    tracker.observe(&look(101_000, &[("0", 10)]));
    for holder in holders(&mut tracker) {
        [holder.name, holder.account, holder.launcher_id].iter().for_each(|it| assert_label(it));
    }
    let chips = Chips { held: 4, on_host: 4, in_slice: Some(16) };
    Seat::find(root, &host.table().environment(10), chips);
    // The address is only looked for in the files.
    server::behind(root, ([192, 0, 2, 5], 8000).into(), &BTreeSet::from([10]));
}
