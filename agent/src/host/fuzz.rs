//! Any two states of a trainer's files in `/proc` and its cgroup give only possible readings.

use super::holders::Hold;
use super::watch::Watch;
use crate::fuzz::{assert_possible, pieces, plant};

const CGROUP: &[u8] = b"0::/job\n";
const FILES: [&str; 13] = [
    "proc/9/stat",
    "proc/9/status",
    "proc/9/io",
    "proc/9/task/9/schedstat",
    "proc/9/task/9/io",
    "proc/9/task/9/wchan",
    "proc/9/task/9/children",
    "proc/9/task/11/schedstat",
    "proc/9/task/11/comm",
    "sys/fs/cgroup/job/cpu.max",
    "sys/fs/cgroup/job/cpu.stat",
    "sys/fs/cgroup/job/cpu.pressure",
    "proc/9/cmdline",
];

pub fn counters(input: &[u8]) {
    let root = tempfile::tempdir().unwrap();
    // Fixed, since the path in it leads to other files.
    plant(root.path(), ["proc/9/cgroup"], CGROUP);
    plant(root.path(), FILES, input);
    let mut watch = Watch::new(root.path());
    watch.follow(vec![Hold { device_id: "gpu".into(), pid: Some(9) }], 0);
    let later = &pieces::<{ 2 * FILES.len() }>(input)[FILES.len()..];
    for now_ms in [1_000, 10_000] {
        watch.tick(now_ms).iter().for_each(assert_possible);
        for (name, bytes) in FILES.iter().zip(later).filter(|(_, bytes)| !bytes.is_empty()) {
            std::fs::write(root.path().join(name), bytes).unwrap();
        }
    }
}
