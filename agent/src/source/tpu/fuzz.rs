//! Any replies of libtpu give only possible readings, and any files of its host a possible slice.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;

use perstep_proto::tpu::TpuMetric;
use prost::Message;

use super::chips::Node;
use super::holders::Holders;
use super::identity::{Slice, model_from_memory};
use super::reply::{Kind, MAX_DEVICES, Reply};
use super::rows::Timeline;
use crate::fuzz::{assert_possible, pieces, plant};

/// Each of two polls gets one answer, for every metric.
pub fn replies(input: &[u8]) {
    let kinds = || Kind::BASIC.into_iter().chain(Kind::NEWER);
    let mut timeline = Timeline::default();
    for (now_ms, answer) in [1_000, 2_000].into_iter().zip(pieces::<2>(input)) {
        let Ok(answer) = TpuMetric::decode(answer) else { return };
        let reply = Reply::new(&kinds().map(|kind| (kind, Ok(answer.metrics.clone()))).collect());
        assert!(reply.ids().len() <= MAX_DEVICES);
        model_from_memory(&reply);
        let samples = |kind| (kind, reply.series(kind).values().copied().collect());
        timeline.measure(&BTreeMap::from_iter(kinds().map(samples)), now_ms);
        timeline.finish("tpu-0", now_ms).for_each(|row| assert_possible(&row));
    }
}

pub fn host(input: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path();
    let files = [
        "proc/9/fd/name",
        "home/tpu-runtime/tpu-env",
        "proc/9/environ",
        "proc/9/net/tcp",
        "proc/9/net/fib_trie",
    ];
    plant(root, files, input);
    Node::from_path(&std::fs::read_to_string(root.join(files[0])).unwrap_or_default());
    std::fs::remove_file(root.join(files[0])).unwrap();
    symlink("/dev/accel0", root.join("proc/9/fd/3")).unwrap();
    symlink("socket:[77]", root.join("proc/9/fd/4")).unwrap();
    let mut holders = Holders::default();
    holders.scan(root, 0);
    for slice in [holders.all[0].slice, Slice::of_host(root)] {
        assert_ne!(slice.chips, Some(0));
    }
}
