use perstep_config::AdvisorConfig;
use perstep_proto::FrameSet;
use perstep_proto::v1::*;
use prost::Message;

use super::sheet::{Labels, Sheet, gauge};
use super::{Intake, jobs, otlp};
use crate::analysis::figure;
use crate::period::{DAY, HOUR};
use crate::scenario::at;

/// Five seconds of one GPU, up to `second`.
fn batch(run: &str, second: i64, duty: f64) -> Batch {
    let mut frames = FrameSet::default();
    let row = [(Metric::Duty, Metric::Duty.encode(duty).unwrap()), (Metric::Energy, 100)];
    frames.push(0, Source::Nvml, at(second), 5000, &row);
    let node = NodeInfo { id: "n".into(), name: "node".into(), ..NodeInfo::default() };
    let devices = vec![Device { id: "d".into(), ..Device::default() }];
    Batch {
        run_id: run.into(),
        sequence: second as u64,
        from_ms: at(second - 5),
        to_ms: at(second),
        roster: Some(Roster { node: Some(node), devices, holders: Vec::new() }),
        frames: frames.take(),
        ..Batch::default()
    }
}

fn health(sent_ms: i64, spool_batches: u64) -> Option<AgentHealth> {
    Some(AgentHealth { sent_ms, spool_batches: Some(spool_batches), ..AgentHealth::default() })
}

fn text_with(intake: &Intake, config: &AdvisorConfig, now_ms: i64) -> String {
    let mut sheet = Sheet::default();
    intake.put(&mut sheet, config, now_ms);
    sheet.text().unwrap()
}

fn text(intake: &Intake, now_ms: i64) -> String {
    text_with(intake, &AdvisorConfig::default(), now_ms)
}

/// The values of the series that begin with `start`.
fn values(text: &str, start: &str) -> Vec<f64> {
    let lines = text.lines().filter(|line| line.starts_with(start));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
}

#[test]
fn a_replayed_backlog_changes_the_spools_depth_and_no_reading() {
    let intake = Intake::default();
    intake.heard(&batch("new", 600, 0.9), health(at(601), 40), at(601));
    for (run, second) in [("old", 590), ("new", 595), ("new", 600)] {
        intake.heard(&batch(run, second, 0.1), health(at(602), 37), at(602));
    }
    let text = text(&intake, at(603));
    assert_eq!(values(&text, "hw_gpu_utilization_ratio{"), [0.9]);
    assert_eq!(values(&text, "hw_energy_joules_total{"), [100.0]);
    assert_eq!(values(&text, "perstep_agent_spool_batches{"), [37.0]);
    assert_eq!(values(&text, "perstep_agent_lag_seconds{"), [2.0]);
    assert!(!text.contains("hw_power"), "what was not read is absent: {text}");
}

#[test]
fn old_data_shows_as_lag_and_a_wrong_clock_does_not() {
    let late = Intake::default();
    late.heard(&batch("a", 5, 0.5), health(at(3605), 1), at(3605));
    assert_eq!(values(&text(&late, at(3605)), "perstep_agent_lag_seconds{"), [3600.0]);
    assert!(!text(&late, at(3605)).contains("hw_gpu"));

    let slow = Intake::default();
    slow.heard(&batch("a", 5, 0.5), health(at(5), 1), at(3605));
    let text = text(&slow, at(3605));
    assert_eq!(values(&text, "hw_gpu_utilization_ratio{"), [0.5]);
    assert_eq!(values(&text, "perstep_agent_clock_offset_seconds{"), [-3600.0]);
}

#[test]
fn a_silent_node_loses_its_readings_at_once_and_its_last_time_after_a_day() {
    let intake = Intake::default();
    intake.heard(&batch("a", 5, 0.5), health(at(5), 1), at(5));
    let silent = text(&intake, at(5) + HOUR);
    assert!(!silent.contains("hw_") && !silent.contains("spool_batches"), "{silent}");
    assert_eq!(values(&silent, "perstep_agent_last_seen"), [at(5) as f64 / 1e3]);
    assert!(!text(&intake, at(6) + DAY).contains("perstep_agent"));
}

#[test]
fn a_reading_that_stops_disappears_while_its_node_goes_on() {
    let intake = Intake::default();
    intake.heard(&batch("a", 5, 0.5), None, at(5));
    intake.heard(&Batch { frames: Vec::new(), ..batch("a", 300, 0.0) }, None, at(300));
    assert!(!text(&intake, at(300)).contains("hw_"));
}

#[test]
fn a_loss_that_is_sent_twice_counts_once() {
    let reason = LossReason::SpoolFull as i32;
    let loss = Loss { id: "x".into(), reason, batches: 7, ..Loss::default() };
    let intake = Intake::default();
    for second in [5, 10] {
        intake.heard(
            &Batch { losses: vec![loss.clone()], ..batch("a", second, 0.5) },
            None,
            at(10),
        );
    }
    let full =
        r#"perstep_agent_dropped_batches_total{host_id="n",host_name="node",reason="spool_full""#;
    assert_eq!(values(&text(&intake, at(10)), full), [7.0]);
}

#[test]
fn devices_over_the_cap_are_counted() {
    let (intake, mut config, mut batch) =
        (Intake::default(), AdvisorConfig::default(), batch("a", 5, 0.5));
    let device = |n: u32| Device { id: n.to_string(), memory_bytes: Some(1), ..Device::default() };
    batch.roster.as_mut().unwrap().devices = (0..5).map(device).collect();
    intake.heard(&batch, None, at(5));
    config.metrics.max_devices = 3;
    let text = text_with(&intake, &config, at(5));
    assert_eq!(values(&text, "hw_gpu_memory_limit_bytes{").len(), 3);
    assert_eq!(values(&text, r#"perstep_metrics_omitted{kind="device"}"#), [2.0]);
}

#[test]
fn many_series_pass_the_sdks_limit_and_are_pushed_in_parts() {
    let sheet = || {
        let mut sheet = Sheet::default();
        for n in 0..2500 {
            sheet.put(
                gauge("many", "", "Many."),
                &Labels::default().with("n", &n.to_string()),
                1.0,
            );
        }
        sheet
    };
    assert_eq!(values(&sheet().text().unwrap(), "many{n=").len(), 2500);
    let requests = otlp::requests::of(sheet(), at(0)).unwrap();
    let sizes: Vec<f64> = requests.iter().map(|request| request.encoded_len() as f64).collect();
    assert!(sizes.len() == 2 && (sizes[0] / sizes[1] - 4.0).abs() < 0.2, "{sizes:?}");
}

#[test]
fn a_range_has_no_value_and_an_estimate_says_so() {
    let estimate = figure::exact(2.0, Basis::Estimated, "");
    let range = Figure { value: None, low: 0.1, high: 0.4, ..estimate.clone() };
    let mut sheet = Sheet::default();
    jobs::put(
        &mut sheet,
        &Job { hourly_usd: Some(estimate), data_stall: Some(range), ..Job::default() },
    );
    let text = sheet.text().unwrap();
    let series: Vec<_> = text.lines().filter(|line| line.starts_with("perstep")).collect();
    let expected = [
        r#"perstep_job_data_stall_high_ratio{basis="estimated"} 0.4"#,
        r#"perstep_job_data_stall_low_ratio{basis="estimated"} 0.1"#,
        r#"perstep_job_hourly_usd{basis="estimated"} 2"#,
    ];
    assert_eq!(series, expected);
}

#[test]
fn hostile_and_long_names_stay_short_distinct_text() {
    let long = "é".repeat(500);
    let names =
        ["a\"} 1\nup 0\u{1b}".into(), "a\"} 1\rup 0\u{1b}".into(), long.clone() + "1", long + "2"];
    let mut sheet = Sheet::default();
    for name in names {
        jobs::put(&mut sheet, &Job { name: Some(name), device_count: Some(1), ..Job::default() });
    }
    let text = sheet.text().unwrap();
    assert_eq!(values(&text, "perstep_job_devices{"), [1.0; 4]);
    assert!(text.contains(r#"job_name="a\"} 1�up 0�~"#), "{text}");
    assert!(text.lines().filter(|line| line.starts_with("perstep")).all(|line| line.len() < 170));
}

#[test]
fn an_agent_that_has_moved_to_another_advisor_is_not_silent_and_has_no_readings_here() {
    let heard_until = |second| {
        let mut record = crate::records::NodeRecord::default();
        record.observe(&batch("run", second, 0.9).into());
        vec![record]
    };
    let seen_and_duty = |intake: &Intake| {
        let text = text(intake, at(665));
        let names = ["perstep_agent_last_seen_timestamp_seconds{", "hw_gpu_utilization_ratio{"];
        names.map(|name| values(&text, name))
    };
    let (intake, stranger) = (Intake::default(), Intake::default());
    let mut loss = perstep_proto::v1::Loss { batches: 7, ..Default::default() };
    loss.set_reason(perstep_proto::v1::LossReason::SpoolFull);
    intake.heard(
        &Batch { losses: vec![loss], ..batch("run", 600, 0.9) },
        health(at(601), 1),
        at(601),
    );
    let dropped = |intake: &Intake| {
        values(&text(intake, at(665)), "perstep_agent_dropped_batches_total{").iter().sum::<f64>()
    };
    assert_eq!(dropped(&intake), 7.0);
    intake.compare_with(heard_until(600), at(602));
    assert_eq!(seen_and_duty(&intake), [vec![at(601) as f64 / 1e3], vec![0.9]]);
    for intake in [intake, stranger] {
        intake.compare_with(heard_until(660), at(662));
        assert_eq!(seen_and_duty(&intake), [vec![at(660) as f64 / 1e3], vec![]]);
        // Its old drops are no news when it comes back.
        intake.heard(&batch("run", 663, 0.9), health(at(664), 1), at(664));
        assert_eq!(dropped(&intake), 0.0);
    }
}

#[test]
fn pushes_name_the_advisor_once() {
    let mut sheet = Sheet::default();
    sheet.put(gauge("a", "", ""), &Labels::default(), 1.0);
    let mut requests = otlp::requests::of(sheet, 0).unwrap();
    otlp::requests::name_instance(&mut requests, "first-name");
    otlp::requests::name_instance(&mut requests, "second-name");
    let resource = format!("{:?}", requests[0].resource_metrics[0].resource);
    assert!(resource.contains("first-name") && !resource.contains("second-name"), "{resource}");
}
