//! Keeps `docs/limits.md` in step with the code.

use perstep_config::{AgentConfig, Retention};
use perstep_proto::limits::*;
use perstep_proto::transport::{MAX_BATCH_BYTES, MAX_INTERVAL_MS};
use perstep_proto::v1::Metric;
use prost::Message;

use super::super::{MOST_STREAMS, PER_STREAM, QUEUED, admit, framing, outline, quota};
use crate::period::{DAY, HOUR};
use crate::scenario::{Log, Machine, Work};
use crate::{api, summariser, turns};

const PAGE: &str = include_str!("../../../../docs/limits.md");

#[test]
fn each_limit_is_listed_with_its_value() {
    let limits = [
        ("Size of a batch", MAX_BATCH_BYTES >> 20),
        ("Time in a batch", (MAX_INTERVAL_MS / HOUR) as usize),
        ("Devices, and jobs", MAX_IN_ROSTER),
        ("Devices of a node", quota::MOST_DEVICES_AN_HOUR),
        ("Jobs of a node", quota::MOST_JOBS_AN_HOUR),
        ("Frames", outline::MOST_FRAMES),
        ("Columns", outline::MOST_COLUMNS),
        ("Holdings", outline::MOST_HOLDINGS),
        ("Losses", outline::MOST_LOSSES),
        ("Steps", MAX_STEPS),
        ("Events", MAX_EVENTS),
        ("Problems", MAX_PROBLEMS),
        ("Labels", MAX_LABELS),
        ("A label's key", MAX_LABEL_BYTES),
        ("Any other name", MAX_NAME_BYTES),
        ("A reason", MAX_SENTENCE_BYTES),
        ("A node's holdings", summariser::MOST_HOLDINGS_A_MINUTE),
        ("A node's unbroken", summariser::MOST_SIGHTINGS),
        ("Streams", MOST_STREAMS),
        ("Unanswered batches", PER_STREAM),
        ("Batches waiting", QUEUED),
        ("A small batch", framing::SMALL_BYTES >> 10),
        ("Larger batches", framing::LARGE_ROOM_BYTES >> 20),
        ("Arrival of a larger", framing::LARGE_DEADLINE.as_secs() as usize),
        ("Time between log lines", admit::LOG_REST.as_secs() as usize),
        ("Queries running", api::AT_ONCE),
        ("Queries waiting", turns::MOST_WAITING),
        ("Period", (api::LONGEST_PERIOD / DAY) as usize),
        ("Items in a page", api::LARGEST_SIZE),
        ("Points in a page", api::POINTS_PER_PAGE),
        ("Wait for a pass", summariser::LONG_PASS.as_secs() as usize),
    ];
    for (name, value) in limits {
        let row = PAGE.lines().find(|line| line.starts_with(&format!("| {name}"))).expect(name);
        let stated = row.split('|').nth(2).unwrap().split_whitespace().next().unwrap();
        assert_eq!(stated.replace(',', ""), value.to_string(), "{row}");
    }
}

#[test]
fn the_default_spool_and_retention_outlast_an_outage_of_48_hours() {
    let large = |metric: Metric| (metric, metric.scale().limit / 2.0);
    let (readings, log) = (Metric::all().skip(1).map(large).collect(), Some(Log::every(1)));
    let work = Work { readings, log, ..Work::new("train", 0..8, 0, 5) };
    let batch_bytes = Machine::new("h100", 8, 5, [work]).batches()[0].encoded_len() as i64;
    let spool_bytes = i64::from(AgentConfig::default().spool_max_mib) << 20;
    assert!(2 * batch_bytes * (48 * HOUR / 5000) < spool_bytes, "{batch_bytes} bytes a batch");
    assert!(i64::from(Retention::default().evidence_days) * DAY > 48 * HOUR);
}
