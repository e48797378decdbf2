//! Whatever its file holds, a node gets a well-formed id and keeps it at the next start.

use super::identify;
use crate::fuzz::{pieces, plant};

const FILES: [&str; 6] = [
    "node-id",
    "proc/sys/kernel/random/boot_id",
    "sys/class/dmi/id/product_uuid",
    "sys/class/net/eth0/address",
    "sys/class/net/eth0/addr_assign_type",
    "sys/class/net/eth0/device",
];

pub fn id(input: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let (root, [file]) = (folder.path(), pieces(input));
    plant(root, FILES, input);
    let first = identify(root, root).unwrap();
    assert!(first.id.len() == 32 && first.id.bytes().all(|byte| byte.is_ascii_hexdigit()));
    assert!(!(first.copied && file.starts_with(first.id.as_bytes())));
    let second = identify(root, root).unwrap();
    assert_eq!((second.id, second.copied), (first.id, false));
}
