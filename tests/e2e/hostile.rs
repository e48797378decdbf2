//! A fleet in which every name is an attack, as the terminal, the log and the API show it.

use std::process::Command;
use std::{env, fs};

use perstep_proto::FrameSet;
use perstep_proto::v1::ingest_service_client::IngestServiceClient;
use perstep_proto::v1::*;

use crate::rig::*;

pub const NAME: &str = "<b>\"\\\u{1b}[2J\u{9b}\u{202e}\r\nFORGED 1";
pub const PRICE: &str = "[[price]]\nusd_per_device_hour = 2.0\n";

/// The 50 minutes up to `ago_ms` before now. A job, with a stall in its log, works on a GPU and
/// holds a second one idle, and a TPU is free.
pub fn batch(ago_ms: i64) -> Batch {
    use Metric::*;
    let to_ms = jiff::Timestamp::now().as_millisecond() - ago_ms;
    let (from_ms, name) = (to_ms - 3_000_000, || NAME.to_owned());
    let (mut frames, mut steps) = (FrameSet::default(), Vec::new());
    for (number, end_ms) in (1..=300).map(|row| (row as u32, from_ms + row * 10_000)) {
        let rest = [(MemoryUsed, 9 << 30), (Power, 300), (Temperature, 60), (EccUncorrected, 0)];
        let busy = [(Duty, 7000), (TensorActive, 2000), (SmClock, 1830), (RowRemapFailed, 0)];
        let all =
            [(Energy, 3000), (PcieTx, 9), (NvlinkRx, 9), (PowerLimit, 700), (NvlinksActive, 18)];
        frames.push(0, Source::Nvml, end_ms, 10_000, &[&busy[..], &rest, &all].concat());
        frames.push(1, Source::Nvml, end_ms, 10_000, &[(Duty, 0), (Processes, 1)]);
        frames.push(2, Source::Libtpu, end_ms, 10_000, &[(Duty, 0), (MemoryUsed, 0)]);
        steps.push(Step {
            number: number.into(),
            end_ms,
            covered: Some(1),
            step_seconds: Some(10.0),
            data_wait_seconds: Some(3.0),
            loss_not_finite: number == 300,
            ..Step::default()
        });
    }
    let device = |(index, kind, model): (u32, DeviceKind, &str)| Device {
        id: format!("{index}{NAME}"),
        kind: kind as i32,
        model: model.into(),
        index,
        memory_bytes: Some(80 << 30),
        ..Device::default()
    };
    let h100 = "NVIDIA H100 80GB HBM3";
    let devices =
        [(0, DeviceKind::Gpu, h100), (1, DeviceKind::Gpu, h100), (2, DeviceKind::Tpu, NAME)];
    let holder = Holder {
        launcher: Launcher::Slurm as i32,
        key: ago_ms.to_string(),
        name: name(),
        user: name(),
        account: name(),
        framework: name(),
        workload: name(),
        launcher_id: name(),
        ..Holder::default()
    };
    let node = NodeInfo {
        id: "n".into(),
        name: name(),
        drain_reason: Some(name()),
        ..NodeInfo::default()
    };
    let holding = |device| Holding { device: Some(device), from_ms, to_ms, ..Holding::default() };
    Batch {
        from_ms,
        to_ms,
        roster: Some(Roster {
            node: Some(node),
            devices: devices.map(device).into(),
            holders: vec![holder],
        }),
        frames: frames.take(),
        holdings: [0, 1].map(holding).into(),
        steps,
        events: vec![Event {
            device: 0,
            time_ms: to_ms,
            kind: EventKind::Xid as i32,
            code: Some(79),
        }],
        problems: vec![Problem {
            source: 1,
            device_id: name(),
            reading: name(),
            reason: name(),
            remedy: name(),
        }],
        ..Batch::default()
    }
}

/// Gives the refusal.
pub fn send(advisor: &Advisor, batch: Batch) -> Option<String> {
    let sent_ms = jiff::Timestamp::now().as_millisecond();
    let health = AgentHealth {
        sent_ms,
        spool_bytes: 1,
        spool_max_bytes: 9,
        spool_batches: Some(1),
        correction_ms: 0,
    };
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let address = format!("http://{}", advisor.address);
        let mut client = IngestServiceClient::connect(address).await.unwrap();
        let requests =
            tokio_stream::iter([PushRequest { batch: Some(batch), health: Some(health) }]);
        let mut answers = client.push(requests).await.unwrap().into_inner();
        answers.message().await.unwrap().unwrap().refusal
    })
}

/// All that a command prints, in which no name may act.
#[track_caller]
fn harmless(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(
        !text.replace("\r\n", "\n").contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']),
        "{command:?}: {text:?}"
    );
    assert!(!text.contains("\nFORGED"), "{command:?}: {text}");
    text
}

#[test]
fn no_name_drives_the_terminal_or_forges_a_line_in_any_answer() {
    let advisor = Advisor::start(PRICE);
    assert_eq!(send(&advisor, batch(0)), None);
    let job = advisor.ask(&["jobs"])["jobs"][0].clone();
    assert_eq!(job["name"], NAME, "JSON keeps the value");
    let advice = advisor.ask(&["advice"])["recommendations"][0].clone();
    let [job, workload, advice] =
        [&job["id"], &job["workload"], &advice["id"]].map(|id| id.as_str().unwrap());
    let questions: [&[&str]; _] = [
        &["jobs"],
        &["job", job],
        &["nodes"],
        &["fleet"],
        &["fleet", "--by", "user"],
        &["fleet", "--by", "node"],
        &["advice"],
        &["series", "duty"],
        &["compare", "--job", job],
        &["compare", "--fleet"],
        &["report"],
        &["report", "--format", "markdown"],
        &["report", "--format", "csv"],
        &["advice", "accept", advice, "--note", NAME],
        &["advice", "exempt", workload, "--note", NAME],
        &["advice", "exemptions"],
        &["advice", "hidden"],
        &["job", NAME],
    ];
    for words in questions {
        for format in [&[][..], &["--json"]] {
            if words.contains(&"--format") && !format.is_empty() {
                continue;
            }
            let text = harmless(
                binary("perstep").args(words).args(format).args(["--advisor", &advisor.address]),
            );
            assert!(
                text.contains("[2J") || ["compare", "report"].contains(&words[0]),
                "{words:?} shows no name: {text}"
            );
        }
    }
}

#[test]
fn no_name_forges_a_line_in_a_log() {
    let folder = tempfile::tempdir().unwrap();
    let store = folder.path().join(NAME);
    let advisor = Process::start(
        binary("perstep").args(["serve", "--listen", "127.0.0.1:0", "--data-dir"]).arg(store),
    );
    assert!(advisor.line_after("listening on").ends_with("�[2J����FORGED 1"));

    let file = folder.path().join("\u{1b}[2J\u{202e}.csv");
    fs::write(&file, "nothing").unwrap();
    assert!(harmless(binary("perstep").arg("analyze").arg(file)).contains("[2J"));
}

#[test]
#[ignore = "needs Python with contrib/python/requirements.txt"]
fn the_python_example_lists_the_jobs() {
    let advisor = Advisor::start(PRICE);
    send(&advisor, batch(0));
    let mut python = Command::new(env::var("PERSTEP_TEST_PYTHON").unwrap_or("python3".into()));
    let text = harmless(python.args(["../contrib/python/costliest_jobs.py", &advisor.address]));
    // Two devices for 50 minutes at $2 an hour.
    assert!(text.contains("cost $3.33  real utilization") && text.contains("[2J"), "{text}");
}
