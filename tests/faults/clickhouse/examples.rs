//! The queries in `docs/clickhouse.md`, held against what was sent.

use std::collections::BTreeMap;
use std::fs;

use perstep_load::node::{BATCH_MS, Node};
use perstep_proto::v1::{Batch, Metric};

use super::servers::Database;
use super::{fleet, now_ms};
use crate::period::{HOUR, MINUTE, floor};
use crate::rig::items;

const NODES: u32 = 3;

/// Numbers, each by the words before it in its row.
type Table = BTreeMap<Vec<String>, f64>;

fn examples() -> Vec<String> {
    let page =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/clickhouse.md")).unwrap();
    page.split("```sql\n").skip(1).map(|block| block.split_once("```").unwrap().0.into()).collect()
}

#[track_caller]
fn assert_gives(database: &Database, sql: &str, expected: &Table, tolerance: f64) {
    let rows = database.rows(0, &sql.replace("perstep.", &format!("{}.", database.name)));
    assert!(!rows.is_empty() && rows.len() == expected.len(), "{sql}{rows:?}\n{expected:?}");
    for row in rows {
        let (number, words) = row.split_last().unwrap();
        let is_right = |it: &f64| (number.parse::<f64>().unwrap() - it).abs() <= tolerance * it;
        assert!(expected.get(words).is_some_and(is_right), "{sql}{row:?}\n{expected:?}");
    }
}

/// A metric's means over time, for each `unit` of time and each node, and device if asked.
fn means(batches: &[Batch], metric: Metric, unit: i64, by_device: bool) -> Table {
    let mut sums: BTreeMap<Vec<String>, (f64, f64)> = BTreeMap::new();
    for (batch, frame) in batches.iter().flat_map(|it| it.frames.iter().map(move |one| (it, one))) {
        let values = frame.columns.iter().filter(|it| it.metric() == metric);
        for (row, value) in values.flat_map(|column| column.values.iter().enumerate()) {
            let start = jiff::Timestamp::from_millisecond(floor(frame.end_ms[row] - 1, unit));
            let mut words =
                vec![start.unwrap().strftime("%F %T").to_string(), fleet::node_id(batch).into()];
            let device = &batch.roster.as_ref().unwrap().devices[frame.device as usize];
            words.extend(by_device.then(|| device.id.clone()));
            let (sum, weight) = sums.entry(words).or_default();
            *sum += metric.decode(*value as f64) * f64::from(frame.interval_ms[row]);
            *weight += f64::from(frame.interval_ms[row]);
        }
    }
    sums.into_iter().map(|(words, (sum, weight))| (words, sum / weight)).collect()
}

#[test]
#[ignore = "needs ClickHouse"]
fn the_documented_queries_give_what_was_sent_though_some_of_it_came_twice() {
    let database = Database::given();
    let advisors = database.two_advisors("");
    // The hour before the one that it will be in ten minutes is always within their two hours.
    let first = (floor(now_ms() + 10 * MINUTE, HOUR) - 50 * MINUTE) / BATCH_MS;
    let nodes = Vec::from_iter((0..NODES).map(|index| Node::new(1, index, NODES)));
    let round = |number| nodes.iter().map(move |node| node.batch(number));
    let batches = Vec::from_iter((first..first + 20).flat_map(round));
    // The second half has every summary written again, and repeats a few batches of the first.
    for some in [&batches[..36], &batches[27..]] {
        fleet::send_through_both(&advisors, some, &mut BTreeMap::new());
        advisors[0].ask(&["fleet"]);
    }

    let [duty, power, causes] = &examples()[..] else { panic!("each example needs a check here") };
    assert_gives(&database, duty, &means(&batches, Metric::Duty, MINUTE, true), 1e-9);
    // Evidence keeps its means in single precision, and leaves out time before the first batch.
    assert_gives(&database, power, &means(&batches, Metric::Power, HOUR, false), 1e-3);

    let (mut hours, jobs) = (Table::new(), advisors[1].ask(&["jobs"]));
    for (job, row) in items(&jobs["jobs"])
        .iter()
        .flat_map(|it| items(&it["ledger"]).iter().map(move |row| (it, row)))
    {
        let cause = row["cause"].as_str().unwrap().trim_start_matches("CAUSE_").to_owned();
        let [id, name] = ["id", "name"].map(|key| job[key].as_str().unwrap().to_owned());
        hours.insert(vec![id, name, cause], row["device_seconds"].as_f64().unwrap() / 3600.0);
    }
    let held_ms: i64 =
        batches.iter().flat_map(|it| &it.holdings).map(|it| it.to_ms - it.from_ms).sum();
    assert!((hours.values().sum::<f64>() * HOUR as f64 - held_ms as f64).abs() < 1.0, "{hours:?}");
    // Whether a device is free at this time of day is a matter of chance.
    let of_jobs = format!("SELECT * FROM ({causes}) WHERE id != ''");
    assert_gives(&database, &of_jobs, &hours, 1e-9);
}
