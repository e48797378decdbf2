//! Whatever time agents claim, the advisor tells a real one or none.

use std::sync::Mutex;

use perstep_agent::clock::{BOOT_HEADER, WAIT_HEADER, booted_ms};
use perstep_proto::transport::TIME_HEADER;
use tonic::codegen::http::{HeaderMap, HeaderValue};

use super::Timekeeper;
use super::reckoning::Reckoning;
use crate::fuzz::pieces;
use crate::period::DAY;

/// The time and the boot id of three agents. One advisor believes its clock, and one doubts it.
pub fn claims(input: &[u8]) {
    for known_ms in [booted_ms(), booted_ms() - DAY] {
        let reckoning = Mutex::new(Reckoning::new(known_ms));
        let (document, has_kept) = Default::default();
        let keeper = Timekeeper { document, has_kept, boot_id: "own".into(), reckoning };
        for claim in pieces::<6>(input).as_chunks::<2>().0 {
            let [Ok(time), Ok(boot)] = claim.map(HeaderValue::from_bytes) else { return };
            let mut asked = HeaderMap::new();
            asked.insert(TIME_HEADER, time);
            asked.insert(BOOT_HEADER, boot);
            let told = keeper.tell(&asked);
            let Some(time) = told.get(TIME_HEADER) else { continue };
            let told_ms: i64 = time.to_str().unwrap().parse().unwrap();
            assert!((told_ms - keeper.now_ms()).abs() < 2 * DAY && !told.contains_key(WAIT_HEADER));
        }
    }
}
