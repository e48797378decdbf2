//! What advisors on one store leave to one another.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use perstep_proto::v1::Batch;
use prost::Message;
use rustix::process::Signal;

use super::servers::Database;
use super::{fleet, now_ms};
use crate::clock::Clock;
use crate::host::{PATIENCE, within};
use crate::period::{DAY, HOUR, floor};
use crate::rig::{Advisor, items, wait_for};
use crate::sender::{self, BATCH_MS, DEVICES, NODES};
use crate::site::UPKEPT;

/// One from each simulated node.
fn batches(from_ms: i64) -> Vec<Batch> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..NODES).map(|node| sender::batch(node, from_ms, &mut random)).collect()
}

#[test]
#[ignore = "needs ClickHouse"]
fn an_advisor_finishes_a_dead_ones_work_within_minutes_though_nobody_asks() {
    let (database, clock) = (Database::given(), Clock::off_by(0));
    let skipped = tempfile::NamedTempFile::new().unwrap();
    fs::write(&skipped, [0; 16]).unwrap();
    let [(preload, library), _] = clock.env();
    let variables = [
        (preload, library.to_str().unwrap()),
        ("FAKE_SKIP_FILE", skipped.path().to_str().unwrap()),
        ("PERSTEP_LOG", "debug"),
    ];
    let survivor = Advisor::start_with(&database.config("one", ""), &variables);
    let mut doomed = Advisor::start_with(&database.config("two", ""), &variables[2..]);
    survivor.process.line_after(UPKEPT);
    doomed.process.line_after(UPKEPT);
    fleet::send(&doomed, &batches(floor(now_ms(), HOUR) - HOUR));
    doomed.process.end_with(Signal::KILL);

    let booked = || database.sum(0, "SELECT arraySum(device_seconds) FROM ledgers FINAL");
    assert_eq!(booked(), 0.0);
    let upkeeps = || survivor.process.output().matches(UPKEPT).count();
    let timers = File::options().write(true).open(&skipped).unwrap();
    // It first sees the work after a minute, and takes it on three minutes later.
    for minute in 1..=4_i64 {
        let before = upkeeps();
        timers.write_all_at(&(minute * 61_000).to_ne_bytes(), 0).unwrap();
        // A connection wakes it to look at its timers.
        assert!(within(PATIENCE, || TcpStream::connect(&survivor.address).is_ok()
            && upkeeps() > before));
    }
    assert_eq!(booked(), (NODES as i64 * i64::from(DEVICES) * BATCH_MS / 1000) as f64);
}

/// A webhook's URL, and the bodies that are posted to it.
fn webhook() -> (String, Receiver<String>) {
    let (listener, (post, posted)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}/", listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = BufReader::new(stream.unwrap());
            let head = stream.by_ref().lines().map(Result::unwrap).take_while(|it| !it.is_empty());
            let length = |it: String| {
                it.to_lowercase().strip_prefix("content-length: ")?.parse::<usize>().ok()
            };
            let mut body = vec![0; head.filter_map(length).sum::<usize>()];
            stream.read_exact(&mut body).unwrap();
            let _ = post.send(String::from_utf8(body).unwrap());
            stream.get_ref().write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
        }
    });
    (url, posted)
}

/// The document that says when an advisor first ran on a store.
#[derive(Message)]
struct Origin {
    #[prost(int64, tag = "1")]
    since_ms: i64,
}

#[test]
#[ignore = "needs ClickHouse"]
fn the_weekly_report_goes_out_once_and_not_again_from_a_new_sender() {
    let (database, (url, posted), due_ms) =
        (Database::given(), webhook(), floor(now_ms(), DAY) - DAY);
    let first = Advisor::start(&database.config("first", ""));
    fleet::send(&first, &[batches(due_ms - HOUR), batches(due_ms + HOUR)].concat());
    drop(first);
    let origin = Origin { since_ms: due_ms - DAY }.encode_to_vec();
    let body = String::from_iter(origin.iter().map(|byte| format!("\\x{byte:02x}")));
    let insert = "INSERT INTO documents SELECT 'report-origin', 1, 0";
    database.rows(0, &format!("{insert}, '{body}' SETTINGS insert_distributed_sync = 1"));

    let weekday = jiff::Timestamp::from_millisecond(due_ms).unwrap().strftime("%A").to_string();
    let settings = |sender: &str| {
        let weekday = weekday.to_lowercase();
        format!(
            "[report]\nsender = '{sender}'\nweekday = '{weekday}'\nhour = 0\nwebhook.url = '{url}'"
        )
    };
    let mut lists = Vec::new();
    for sender in ["one", "two"] {
        let advisors = database.two_advisors(&settings(sender));
        for advisor in &advisors {
            lists.push(wait_for("the report to arrive", || {
                let list = advisor.ask(&["report", "--list"]);
                let deliveries = items(&list["reports"][0]["deliveries"]);
                let has_arrived = |it: &serde_json::Value| it["state"] == "DELIVERY_STATE_SENT";
                (deliveries.len() == 2 && deliveries.iter().all(has_arrived)).then_some(list)
            }));
        }
        // An advisor looks for what is due as it starts, and then every ten seconds.
        thread::sleep(Duration::from_secs(11));
    }
    assert_eq!(items(&lists[0]["reports"]).len(), 1);
    assert!(lists.iter().all(|list| *list == lists[0]), "{lists:?}");
    let messages = Vec::from_iter(posted.try_iter());
    assert!(matches!(&messages[..], [one] if one.contains('$')), "{messages:?}");
}
