//! Whatever the file of dates holds, a batch keeps its length, and its date across a restart.

use perstep_proto::v1::Batch;

use super::{Dates, Telling};
use crate::fuzz::plant;

const BOOTED_MS: i64 = 1_780_000_000_000;
const UPTIME_MS: i64 = 60_000;

pub fn clock(input: &[u8]) {
    let state = tempfile::tempdir().unwrap();
    plant(state.path(), ["clock"], input);
    let dated_after_a_start = |system_ms| {
        let mut dates = Dates::at(state.path(), "boot".into(), system_ms, UPTIME_MS, false);
        dates.told = Some(Telling::Nothing);
        dates.weigh(system_ms, UPTIME_MS);
        assert!(dates.is_settled());
        let (boot_id, uptime_ms) = ("boot".into(), UPTIME_MS + 5000);
        let mut batch = Batch { boot_id, uptime_ms, to_ms: 5000, ..Batch::default() };
        dates.date(&mut batch);
        assert_eq!(batch.to_ms - batch.from_ms, 5000);
        batch
    };
    assert_eq!(dated_after_a_start(BOOTED_MS), dated_after_a_start(BOOTED_MS + 3_600_000));
}
