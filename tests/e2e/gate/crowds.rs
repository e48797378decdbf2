//! More connections than the advisor has descriptors for.

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::rotation::Push;
use super::*;

#[tokio::test]
async fn silent_connections_give_way_to_clients_and_take_no_agents_place() {
    let advisor = Guarded::start_after("ulimit -n 200");
    let mut push = Push::open(&advisor, "agent").await.unwrap();
    let mut silent: Vec<_> = (0..250).map(|_| connect(&advisor.address)).collect();
    for half_a_handshake in silent.iter_mut().step_by(2) {
        let _ = half_a_handshake.write(b"\x16\x03\x01");
    }
    assert_answer(&advisor.get("/metrics", "read"), 200, "perstep_advisor");
    assert!(push.is_answered().await);
    assert!(!advisor.process.output().contains("Too many open files"));
}

#[tokio::test]
async fn the_soft_limit_is_raised_and_a_client_past_the_hard_one_is_logged() {
    let advisor = Guarded::start_after("ulimit -n 120 && ulimit -S -n 40");
    let mut streams = Vec::new();
    for _ in 0..60 {
        streams.push(Push::open(&advisor, "agent").await.unwrap());
    }
    assert!(Push::open(&advisor, "agent").await.is_err());
    assert!(advisor.process.line_after("60 are open").contains("LimitNOFILE"));
    assert!(streams[0].is_answered().await);
}

#[test]
fn the_advisor_outlasts_a_time_without_descriptors() {
    let advisor = Guarded::start_after("ulimit -n 200");
    let limit = |files| {
        let pid = Pid::from_raw(advisor.process.pid().try_into().unwrap());
        prlimit(pid, Resource::Nofile, Rlimit { current: Some(files), maximum: Some(200) })
            .unwrap();
    };
    limit(3);
    let mut waiting = advisor.tls();
    advisor.process.line_after("cannot accept a connection for now");
    limit(200);
    assert_answer(&get(&mut waiting, "/", ""), 401, "no credentials");
}
