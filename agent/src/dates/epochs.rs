//! The file `state_dir/clock`: how each stretch of each boot is dated. A line is a JSON object.

use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::spool::create_whole;

/// More boots than a spool's batches come from.
const KEPT: usize = 64;
/// Some thousands of years. Beyond it a number is damage, and would overflow.
const FARTHEST_MS: u64 = 1 << 48;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// No batch has been sent with it, so it may still change.
    Draft,
    /// It rests on the system clock alone.
    Sent,
    /// An advisor's clock has given or confirmed it.
    Checked,
    /// It was a draft when the state was copied, so only the original knows its batches' dates.
    Foreign,
}

/// Dates the batches of a boot that end at or after `from_uptime_ms`, until the next one does.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Epoch {
    pub boot_id: String,
    pub from_uptime_ms: i64,
    /// The Unix time of the boot.
    pub booted_ms: i64,
    pub standing: Standing,
}

/// Oldest first. Batches are spooled with the best dates known, so a damaged line costs little.
pub fn read(file: &Path) -> Vec<Epoch> {
    let bytes = fs::read(file).unwrap_or_default();
    let lines = bytes.split(|byte| *byte == b'\n');
    let epochs = lines.filter_map(|line| serde_json::from_slice::<Epoch>(line).ok());
    epochs.filter(|epoch| epoch.booted_ms.unsigned_abs() < FARTHEST_MS).collect()
}

pub fn write(file: &Path, earlier: &[Epoch], current: &Epoch) -> io::Result<()> {
    let mut text = String::new();
    for epoch in earlier[earlier.len().saturating_sub(KEPT)..].iter().chain([current]) {
        text = text + &serde_json::to_string(epoch)? + "\n";
    }
    create_whole(file, text.as_bytes())
}
