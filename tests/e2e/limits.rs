//! Bad senders and great numbers of good ones, against the real advisor. The senders are synthetic.

use std::time::Duration;

use perstep_proto::FrameSet;
use perstep_proto::v1::ingest_service_client::IngestServiceClient;
use perstep_proto::v1::query_service_client::QueryServiceClient;
use perstep_proto::v1::*;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tonic::Streaming;

use crate::metrics::{get, value};
use crate::rig::*;

const HOUR_MS: i64 = 3_600_000;

/// One GPU at work for the `length_ms` up to `to_ms`.
fn batch(node: &str, to_ms: i64, length_ms: i64) -> Batch {
    let mut frames = FrameSet::default();
    frames.push(0, Source::Nvml, to_ms, length_ms as u32, &[(Metric::Duty, 9000)]);
    let node = Some(NodeInfo { id: node.into(), name: node.into(), ..NodeInfo::default() });
    let devices = vec![Device { id: "gpu".into(), model: "h100".into(), ..Device::default() }];
    Batch {
        run_id: "run".into(),
        sequence: to_ms as u64,
        from_ms: to_ms - length_ms,
        to_ms,
        roster: Some(Roster { node, devices, holders: Vec::new() }),
        frames: frames.take(),
        ..Batch::default()
    }
}

/// Opens a connection of its own.
async fn push(
    address: String,
    batches: impl Iterator<Item = Batch> + Send + 'static,
) -> Streaming<PushResponse> {
    let mut client = IngestServiceClient::connect(format!("http://{address}")).await.unwrap();
    let requests = batches.map(|batch| PushRequest { batch: Some(batch), health: None });
    client.push(tokio_stream::iter(requests)).await.unwrap().into_inner()
}

/// The refusals. Each batch must be answered by name, and the stream must end well.
async fn send(address: String, batches: Vec<Batch>) -> Vec<String> {
    let names = Vec::from_iter(batches.iter().map(|it| (it.run_id.clone(), it.sequence)));
    let (mut answers, mut refusals) = (push(address, batches.into_iter()).await, Vec::new());
    for name in names {
        let answer = timeout(Duration::from_secs(120), answers.message()).await;
        let answer = answer.unwrap().unwrap().unwrap();
        assert_eq!((answer.run_id, answer.sequence), name);
        refusals.extend(answer.refusal);
    }
    assert_eq!(answers.message().await.unwrap(), None);
    refusals
}

fn metric(advisor: &Advisor, name: &str) -> f64 {
    value(&get(&advisor.address, "/metrics").unwrap(), name).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn an_oversized_batch_is_refused_in_its_answer_and_an_absurd_reading_is_counted() {
    let (advisor, now) = (Advisor::start(""), now_ms());
    let huge = Batch { boot_id: "x".repeat(20 << 20), ..batch("n", now - 10_000, 5000) };
    let large = Batch { boot_id: "x".repeat(3 << 20), ..batch("n", now - 5000, 5000) };
    let mut absurd = batch("n", now, 5000);
    absurd.frames[0].columns[0].values[0] = -5;
    // The large ones together need more room than there is, so each must give its own back.
    let batches = [vec![huge], vec![large; 7], vec![absurd]].concat();
    let refusals = send(advisor.address.clone(), batches).await;
    assert!(matches!(&refusals[..], [it] if it.contains("limit of 4194304")), "{refusals:?}");

    assert_eq!(metric(&advisor, "perstep_advisor_rejected_readings_total"), 1.0);
    assert_figure(&advisor.ask(&["nodes"])["nodes"][0]["usage"]["duty"], 0.9, 1e-6);
    let nodes = binary("perstep").args(["nodes", "--advisor", &advisor.address]).output();
    let nodes = String::from_utf8(nodes.unwrap().stdout).unwrap();
    assert!(nodes.contains("rejected 1 impossible reading"), "{nodes}");
}

#[tokio::test]
async fn a_query_over_millennia_is_refused_with_the_limit() {
    let advisor = Advisor::start("");
    let address = format!("http://{}", advisor.address);
    let mut client = QueryServiceClient::connect(address).await.unwrap();
    let mut period = Period::default();
    period.start_time.get_or_insert_default().seconds = 1;
    period.end_time.get_or_insert_default().seconds = 200_000_000_000;
    let request = GetFleetRequest { period: Some(period), ..GetFleetRequest::default() };
    let refusal = client.get_fleet(request).await.unwrap_err();
    assert!(refusal.message().contains("limit of 36525 days"), "{refusal}");
}

#[tokio::test(flavor = "multi_thread")]
async fn live_data_shows_while_a_backlog_flows_and_another_sender_reads_no_answers() {
    let (advisor, now) = (Advisor::start(""), now_ms());
    // Long names in the answers soon fill the window of this stream, which has no end.
    let deaf = std::iter::repeat(Batch { run_id: "x".repeat(500), ..Batch::default() });
    let _deaf = push(advisor.address.clone(), deaf).await;
    let mut refused = 0.0;
    wait_for("the deaf sender to be stopped", || {
        let now = metric(&advisor, "perstep_advisor_batches_total{outcome=\"refused\"");
        (std::mem::replace(&mut refused, now) == now && now > 0.0).then_some(())
    });

    // Two days of batches, over and over.
    let old =
        (0..48 * 60).cycle().map(move |n| batch("late", now - 48 * HOUR_MS + n * 60_000, 60_000));
    let mut answers = push(advisor.address.clone(), old).await;
    for _ in 0..2000 {
        assert_eq!(answers.message().await.unwrap().unwrap().refusal, None);
    }
    let flowing = tokio::spawn(async move { while answers.message().await.unwrap().is_some() {} });
    assert!(send(advisor.address.clone(), vec![batch("live", now, 5000)]).await.is_empty());
    wait_for("the live node's duty", || {
        let nodes = advisor.ask(&["nodes"]);
        let live = items(&nodes["nodes"]).iter().find(|node| node["info"]["name"] == "live")?;
        live["usage"]["duty"]["value"].as_f64()
    });
    assert!(!flowing.is_finished());
    flowing.abort();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_agents_that_reconnect_at_once_are_all_answered_and_counted_once() {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let (mut advisor, now) = (Advisor::start("[[price]]\nusd_per_device_hour = 3.6\n"), now_ms());
    // After the restart each sends its first batch again, as if the answer had been lost.
    for ends in [vec![now - 5000], vec![now - 5000, now]] {
        advisor.process.end_with(rustix::process::Signal::KILL);
        advisor.restart();
        let agent = |n| {
            let batches = ends.iter().map(|end| batch(&format!("node-{n}"), *end, 5000));
            send(advisor.address.clone(), batches.collect())
        };
        let refusals = JoinSet::from_iter((0..1000).map(agent)).join_all().await;
        assert!(refusals.iter().all(Vec::is_empty));
    }
    advisor.process.end_with(rustix::process::Signal::KILL);
    advisor.restart();
    // Ten seconds of 1,000 devices at a tenth of a cent a second.
    let usd = wait_for("all the data", || {
        let usd = advisor.ask(&["fleet"])["fleet"]["total"]["cost_usd"]["value"].as_f64();
        usd.filter(|usd| *usd > 9.9999)
    });
    assert!(usd < 10.0001, "{usd}");
}
