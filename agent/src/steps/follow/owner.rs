//! Which files are a job's own.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use rustix::fs::OFlags;

use crate::host::files::field;

/// Whom a file server makes the owner of root's files.
const SQUASHED_ROOT: u32 = 65_534;

/// The user as whom a process makes files.
#[derive(Clone, Copy)]
pub(super) struct User(u32);

impl User {
    /// From the text of `/proc/PID/status`.
    pub fn of(status: &str) -> Option<Self> {
        field(status, "Uid:")?.split_ascii_whitespace().last()?.parse().ok().map(Self)
    }

    fn owns(self, file: &Metadata) -> bool {
        file.uid() == self.0 || (self.0, file.uid()) == (0, SQUASHED_ROOT)
    }

    /// For a file that was found by its name, which a hard link can give to any other.
    pub fn made(self, file: &Metadata) -> bool {
        self.owns(file) && file.nlink() <= 1
    }
}

/// From the text of `/proc/PID/fdinfo/FD`.
pub(super) fn flags(info: &str) -> Option<OFlags> {
    u32::from_str_radix(field(info, "flags:")?, 8).ok().map(OFlags::from_bits_retain)
}

pub(super) fn writes(info: &str) -> bool {
    flags(info).is_some_and(|flags| flags.intersects(OFlags::WRONLY | OFlags::RDWR))
}

/// Whether a job's descriptor writes to the very file that is pinned, given the `fdinfo` of both.
///
/// A job can swap what a number stands for between any two looks, so the proof must lie in one text.
/// Before Linux 5.14 that does not name the inode, and then the file must be the user's.
pub(super) fn writes_to(held: &str, pin: &str, file: &Metadata, user: Option<User>) -> bool {
    let agree = |key| field(held, key) == field(pin, key);
    let proven = field(held, "ino:").is_some() || user.is_some_and(|user| user.owns(file));
    writes(held) && agree("mnt_id:") && agree("ino:") && proven
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_descriptor_that_is_swapped_between_looks_proves_nothing() {
        let file = tempfile::tempfile().unwrap().metadata().unwrap();
        let (own, other) = (Some(User(file.uid())), Some(User(file.uid() + 1)));
        let pin = "flags:\t010000000\nmnt_id:\t3\nino:\t7\n";
        assert!(writes_to("flags:\t01\nmnt_id:\t3\nino:\t7\n", pin, &file, other));
        for held in
            ["00\nmnt_id:\t3\nino:\t7", "01\nmnt_id:\t3\nino:\t8", "01\nmnt_id:\t4\nino:\t7"]
        {
            assert!(!writes_to(&format!("flags:\t{held}"), pin, &file, own), "{held}");
        }
        let (held, pin) = ("flags:\t01\nmnt_id:\t3\n", "flags:\t010000000\nmnt_id:\t3\n");
        assert!(writes_to(held, pin, &file, own) && !writes_to(held, pin, &file, other));
    }

    #[test]
    fn a_file_that_is_another_users_or_has_two_names_was_not_made_by_the_job() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("events");
        std::fs::write(&path, "").unwrap();
        let file = path.metadata().unwrap();
        assert!(User(file.uid()).made(&file) && !User(file.uid() + 1).made(&file));
        std::fs::hard_link(&path, folder.path().join("again")).unwrap();
        assert!(!User(file.uid()).made(&path.metadata().unwrap()));
    }
}
