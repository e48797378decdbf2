//! Real file systems, mounted where no other process sees them. They need root.

use std::env;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::thread;

const INSIDE: &str = "PERSTEP_TEST_PRIVATE_MOUNTS";

#[track_caller]
fn run(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?} failed");
}

/// Runs the calling test again in a mount namespace of its own, and `test` there.
pub fn with_private_mounts(test: impl FnOnce()) {
    if env::var_os(INSIDE).is_some() {
        return test();
    }
    let ran = tempfile::NamedTempFile::new().unwrap();
    let mut again = Command::new("unshare");
    again.arg("--mount").arg(env::current_exe().unwrap()).env(INSIDE, ran.path());
    run(again.args(["--ignored", "--nocapture", "--exact", thread::current().name().unwrap()]));
    assert_ne!(fs::metadata(&ran).unwrap().len(), 0, "the test mounted nothing");
}

pub struct Volume(PathBuf);

impl Volume {
    fn at(folder: PathBuf) -> Self {
        fs::write(env::var_os(INSIDE).expect("a private mount namespace"), "ran").unwrap();
        Self(folder)
    }

    pub fn small_tmpfs(folder: PathBuf) -> Self {
        let volume = Self::at(folder);
        run(Command::new("mount").args(["-t", "tmpfs", "-o", "size=64m", "tmpfs"]).arg(&volume.0));
        volume
    }

    pub fn ext4(folder: PathBuf) -> Self {
        let volume = Self::at(folder);
        File::create(volume.image()).unwrap().set_len(256 << 20).unwrap();
        let lazy = "lazy_itable_init=1,lazy_journal_init=1";
        run(Command::new("mkfs.ext4").args(["-q", "-b", "4096", "-E", lazy]).arg(volume.image()));
        volume.mount();
        volume
    }

    fn image(&self) -> PathBuf {
        self.0.with_extension("img")
    }

    /// With as little written unasked as ext4 allows.
    fn mount(&self) {
        let options = "loop,commit=600,noauto_da_alloc,noinit_itable";
        run(Command::new("mount").args(["-o", options]).arg(self.image()).arg(&self.0));
    }

    /// Goes on from a copy of what the block device holds, without what is only in the kernel's
    /// memory. Nothing may be using it.
    pub fn cut_power(&self) {
        let copy = self.0.with_extension("cut");
        run(Command::new("cp").arg("--sparse=always").arg(self.image()).arg(&copy));
        run(Command::new("umount").arg("--lazy").arg(&self.0));
        fs::rename(copy, self.image()).unwrap();
        self.mount();
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}
