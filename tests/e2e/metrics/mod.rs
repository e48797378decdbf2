//! The advisor's metrics, as their consumers get them.

mod otlp;
mod prometheus;

use std::io::{Read, Write};
use std::net::TcpStream;

use fake_nvml::{FakeNvml, Script};
use rustix::process::Signal;

use crate::rig::*;

/// The body of the answer, whatever its status.
pub fn get(address: &str, path: &str) -> Option<String> {
    let (mut stream, mut answer) = (TcpStream::connect(address).ok()?, String::new());
    write!(stream, "GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").ok()?;
    stream.read_to_string(&mut answer).ok()?;
    Some(answer.split_once("\r\n\r\n")?.1.to_owned())
}

/// The value of the first series that begins with `start`.
pub fn value(text: &str, start: &str) -> Option<f64> {
    text.lines().find(|line| line.starts_with(start))?.rsplit(' ').next()?.parse().ok()
}

#[test]
fn a_real_agents_readings_and_health_are_scraped_and_its_silence_outlives_a_restart() {
    let mut advisor = Advisor::start("[[price]]\nusd_per_device_hour = 2.0\n");
    let trainer = Process::trainer(advisor.folder.path());
    let nvml = FakeNvml::new(&Script::new([training_gpu(0, trainer.pid())]));
    let mut agent = advisor.agent("node", &nvml, &[]);
    let text = wait_for("a job's series", || {
        get(&advisor.address, "/metrics").filter(|text| text.contains("perstep_job_duty_ratio{"))
    });
    assert_eq!(value(&text, "hw_gpu_utilization_ratio{"), Some(0.7), "{text}");
    assert_eq!(value(&text, "hw_gpu_memory_usage_bytes{"), Some((70u64 << 30) as f64));
    assert!((value(&text, "perstep_job_hourly_usd{").unwrap() - 2.0).abs() < 1e-9);
    assert!(value(&text, "perstep_agent_spool_batches{") >= Some(1.0));
    assert!(
        value(&text, "perstep_agent_spool_limit_bytes{")
            > value(&text, "perstep_agent_spool_usage")
    );
    assert!(value(&text, "perstep_advisor_store_usage_bytes") > Some(0.0));

    agent.end_with(Signal::TERM);
    advisor.process.end_with(Signal::TERM);
    advisor.restart();
    let text = get(&advisor.address, "/metrics").unwrap();
    assert!(
        text.contains("perstep_agent_last_seen_timestamp_seconds{") && !text.contains("hw_gpu")
    );
}
