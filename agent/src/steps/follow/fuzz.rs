//! Whatever a process says of itself, only an event file under its own root is taken for its own.

use std::fs;
use std::os::unix::fs::symlink;

use super::charts::{EVENT_FILE, search};
use super::pinned::FileId;
use crate::fuzz::{file_name, pieces, plant};

pub fn charts(input: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let host = folder.path();
    let [.., name] = pieces::<5>(input);
    let Some(name) = file_name(name) else { return };
    let files = ["proc/9/stat", "proc/9/status", "proc/9/cmdline", "pod/etc/hostname"];
    plant(host, files, input);
    for logs in ["pod/runs", "runs"].map(|logs| host.join(logs)) {
        fs::create_dir(&logs).unwrap();
        fs::write(logs.join(name), "").unwrap();
    }
    for link in ["proc/9/root", "proc/9/cwd"] {
        symlink(host.join("pod"), host.join(link)).unwrap();
    }
    let own = FileId::of(&host.join("pod/runs").join(name).metadata().unwrap());
    for (_, found) in search(&host.join("proc"), &[9]) {
        assert!(FileId::of(&found) == own && name.to_string_lossy().starts_with(EVENT_FILE));
    }
}
