//! The files of threads and workers, which are read again and again and may be thousands.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::files::Kept;

/// Beside the logs' share, this leaves room for a few dozen trainers within a limit of 1,024
/// descriptors. The service has a higher one.
const MOST_KEPT: usize = 256;

static KEPT: AtomicUsize = AtomicUsize::new(0);

/// A file that is kept open while the process has descriptors to spare, and else opened each time.
#[derive(Default)]
pub struct Recurring(Option<Kept>);

impl Recurring {
    /// Every call must name the same file.
    pub fn read(&mut self, folder: &Path, name: &str) -> Option<String> {
        if let Some(text) = self.0.as_ref().and_then(Kept::read) {
            return Some(text);
        }
        // Its task may have ended, and left its id to another.
        *self = Self::default();
        let file = Kept::open(folder, name);
        let text = file.read()?;
        let one_more = |kept| (kept < MOST_KEPT).then_some(kept + 1);
        if KEPT.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).is_ok() {
            self.0 = Some(file);
        }
        Some(text)
    }
}

impl Drop for Recurring {
    fn drop(&mut self) {
        if self.0.is_some() {
            KEPT.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_beyond_the_share_of_descriptors_are_read_all_the_same() {
        let folder = tempfile::tempdir().unwrap();
        let mut files: Vec<Recurring> = (0..2 * MOST_KEPT).map(|_| Recurring::default()).collect();
        for text in ["first", "second"] {
            std::fs::write(folder.path().join("stat"), text).unwrap();
            for file in &mut files {
                assert_eq!(file.read(folder.path(), "stat").as_deref(), Some(text));
            }
        }
        assert!(files.iter().filter(|file| file.0.is_some()).count() <= MOST_KEPT);
    }
}
