//! An agent with two advisors. Each has a store of its own, which shows what went where.

use fake_nvml::{FakeNvml, Gpu, Script};
use rustix::process::Signal;

use crate::rig::*;

/// The times of the raw samples that an advisor has, in milliseconds.
fn sampled(advisor: &Advisor) -> Vec<i64> {
    let answer = advisor.ask(&["series", "duty", "--since", "10m"]);
    let points = items(&answer["series"]).iter().flat_map(|series| items(&series["points"]));
    let time = |text: &str| text.parse::<jiff::Timestamp>().unwrap().as_millisecond();
    points.map(|point| time(point["time"].as_str().unwrap())).collect()
}

#[test]
fn an_agent_moves_on_when_its_advisor_is_killed_and_loses_nothing() {
    let mut advisors = [Advisor::start(""), Advisor::start("")];
    let both = format!("{},{}", advisors[0].address, advisors[1].address);
    let nvml = FakeNvml::new(&Script::new([Gpu::h100(0)]));
    let mut agent = advisors[0].agent("node", &nvml, &["--advisor", &both]);
    if agent.line_after("is sending to http://") != advisors[0].address {
        advisors.reverse();
    }
    let [first, second] = &mut advisors;
    wait_for("the first batch", || sampled(first).pop());
    assert!(sampled(second).is_empty());

    first.process.end_with(Signal::KILL);
    agent.line_after(&format!("{} answers now", second.address));
    let list = format!("{},{}", first.address, second.address);
    let nodes = json(binary("perstep").args(["nodes", "--json", "--advisor", &list]));
    assert_eq!(nodes["nodes"][0]["info"]["name"], "node");
    assert!(agent.end_with(Signal::TERM).success());

    first.restart();
    let (mut times, later) = (sampled(first), sampled(second));
    assert!(later.last() > times.last());
    times.extend(later);
    times.sort_unstable();
    // Samples are a second apart, and a batch holds five.
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] < 5000), "{times:?}");
}
