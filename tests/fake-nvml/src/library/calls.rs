//! Counts calls, for a script that names a log of them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use super::history::now_us;

/// Seldom enough to add nothing to what a benchmark measures.
const LINE_EVERY_US: u64 = 5_000_000;

#[derive(Default)]
pub struct Calls {
    by_function: BTreeMap<String, u64>,
    due_us: u64,
    log: Option<File>,
}

impl Calls {
    pub fn count(&mut self, function: &str, path: &Path) {
        let now = now_us();
        if now >= self.due_us {
            // Half a second early, so that a line comes between two rounds of a caller at 1 Hz.
            self.due_us = now + LINE_EVERY_US - 500_000;
            self.log = self.log.take().or_else(|| File::create(path).ok());
            let line = serde_json::json!({"time_us": now, "calls": self.by_function});
            let _ = self.log.as_ref().map(|mut log| log.write_all(format!("{line}\n").as_bytes()));
        }
        match self.by_function.get_mut(function) {
            Some(count) => *count += 1,
            None => drop(self.by_function.insert(function.into(), 1)),
        }
    }
}
