//! Opens what a job names, without trusting it.
//!
//! A path may lead anywhere, and somewhere else a moment later. So it is first pinned with `O_PATH`,
//! which opens nothing and so disturbs no pipe or device. Every check is made on the pin, and what
//! is then opened is the pin itself.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{CWD, Mode, OFlags};

/// The kernel's own limit on links in one path, and a length that no real path has.
const MAX_LINKS: usize = 40;
const MAX_PARTS: usize = 256;
/// File systems whose regular files are the kernel's controls, which a read may block on or drain:
/// proc, sysfs, debugfs, tracefs and both cgroups.
const KERNEL_FILES: [u32; 6] =
    [0x9fa0, 0x6265_6572, 0x6462_6720, 0x7472_6163, 0x0027_e0eb, 0x6367_7270];

/// The birth time tells a file from an earlier one with the same inode.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct FileId(u64, u64, Option<SystemTime>);

impl FileId {
    pub fn of(metadata: &Metadata) -> Self {
        Self(metadata.dev(), metadata.ino(), metadata.created().ok())
    }
}

pub(super) struct Pinned {
    pin: File,
    pub metadata: Metadata,
}

impl Pinned {
    /// Follows links, as those of `/proc` need.
    pub fn at(path: &Path) -> io::Result<Self> {
        Self::new(CWD, path, OFlags::empty())
    }

    /// An entry of this folder. A link is not followed.
    pub fn entry(&self, name: &OsStr) -> io::Result<Self> {
        Self::new(&self.pin, name.as_ref(), OFlags::NOFOLLOW)
    }

    fn new(folder: impl AsFd, path: &Path, flags: OFlags) -> io::Result<Self> {
        let flags = flags | OFlags::PATH | OFlags::CLOEXEC;
        let pin = File::from(rustix::fs::openat(folder, path, flags, Mode::empty())?);
        Ok(Self { metadata: pin.metadata()?, pin })
    }

    /// Where `path` leads from this folder for a process with this `root`. The kernel would take
    /// an absolute link from the agent's root, and so out of a container. `openat2` can do this,
    /// but not before Linux 5.6 or under systemd's `RestrictSUIDSGID`.
    pub fn resolve(&self, path: &Path, root: &Self) -> io::Result<Self> {
        let here = |folder: &Self| folder.entry(".".as_ref());
        let parts = |path: &Path| Vec::from_iter(path.iter().rev().map(OsString::from));
        let (mut at, mut ahead, mut links) = (here(self)?, parts(path), 0);
        while let Some(part) = ahead.pop() {
            if links > MAX_LINKS || ahead.len() > MAX_PARTS {
                return Err(rustix::io::Errno::LOOP.into());
            }
            let to_root = part == "/" || (part == ".." && at.id() == root.id());
            let next = if to_root { here(root)? } else { at.entry(&part)? };
            if next.metadata.is_symlink() {
                let target = rustix::fs::readlinkat(&next.pin, "", Vec::new())?;
                ahead.extend(parts(OsStr::from_bytes(target.as_bytes()).as_ref()));
                links += 1;
            } else {
                at = next;
            }
        }
        Ok(at)
    }

    pub fn id(&self) -> FileId {
        FileId::of(&self.metadata)
    }

    /// A path that leads to this very file for as long as it is pinned.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.pin.as_raw_fd()).into()
    }

    /// The kernel's account of the pin, in the form of any descriptor's.
    pub fn info(&self) -> io::Result<String> {
        fs::read_to_string(format!("/proc/self/fdinfo/{}", self.pin.as_raw_fd()))
    }

    /// Only a regular file with contents. One under a lease is refused rather than waited for.
    pub fn open(&self) -> io::Result<File> {
        let system = rustix::fs::fstatfs(&self.pin).map(|system| system.f_type as u32);
        if !self.metadata.is_file() || system.is_ok_and(|system| KERNEL_FILES.contains(&system)) {
            return Err(ErrorKind::InvalidInput.into());
        }
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(rustix::fs::open(self.path(), flags, Mode::empty())?.into())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_link_leads_out_of_a_jobs_root() {
        let host = tempfile::tempdir().unwrap();
        let (secret, inside) = (host.path().join("secret"), host.path().join("root"));
        fs::create_dir_all(inside.join("scratch")).unwrap();
        fs::write(&secret, "").unwrap();
        let through_proc = Path::new("/proc/self/root").join(secret.strip_prefix("/").unwrap());
        let links: [(&str, &Path); 5] = [
            ("absolute", &secret),
            ("upwards", "scratch/../../secret".as_ref()),
            ("magic", &through_proc),
            ("circle", "circle".as_ref()),
            ("own", "/scratch".as_ref()),
        ];
        let root = Pinned::at(&inside).unwrap();
        for (name, target) in links {
            symlink(target, inside.join(name)).unwrap();
            let reached = root.resolve(name.as_ref(), &root).ok().map(|it| it.metadata.ino());
            let scratch = fs::metadata(inside.join("scratch")).unwrap().ino();
            assert_eq!(reached, (name == "own").then_some(scratch), "{name}");
        }
    }

    #[test]
    fn a_pipe_a_device_and_a_file_of_the_kernel_are_not_opened() {
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        rustix::fs::mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
        for path in [&pipe, Path::new("/dev/zero"), Path::new("/proc/self/status")] {
            let refusal = Pinned::at(path).unwrap().open().unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::InvalidInput, "{}", path.display());
        }
    }
}
