//! A wall clock that a test sets, for the processes that it starts.

use std::path::PathBuf;
use std::{env, fs};

use tempfile::TempDir;

pub struct Clock(TempDir);

impl Clock {
    /// A clock that runs at the true rate and is `error_ms` ahead.
    pub fn off_by(error_ms: i64) -> Self {
        let clock = Self(tempfile::tempdir().unwrap());
        clock.jump_to(error_ms);
        clock
    }

    /// Makes it `error_ms` ahead of the true time, in running processes too.
    pub fn jump_to(&self, error_ms: i64) {
        let draft = self.0.path().join("draft");
        fs::write(&draft, error_ms.to_string()).unwrap();
        fs::rename(draft, self.0.path().join("error")).unwrap();
    }

    pub fn env(&self) -> [(&'static str, PathBuf); 2] {
        let library = env::current_exe().unwrap().with_file_name("libfake_os.so");
        assert!(library.exists(), "{} has not been built", library.display());
        [("LD_PRELOAD", library), ("FAKE_CLOCK_FILE", self.0.path().join("error"))]
    }
}
