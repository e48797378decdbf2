//! One store's life under faults: its advisor and its agents die again and again while time passes.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use crate::agents::{self, Account, Agent};
use crate::audit::{self, Findings};
use crate::host::{DISK_FAULTS, Host};
use crate::recorder::Recorder;
use crate::site::{Site, UPKEPT};
use crate::truth::samples;

pub const SEAL: &str = "advisor, during a seal";
pub const RETENTION: &str = "advisor, during retention";
/// Each is killed once in an era, and the advisor eight times.
const AGENTS: u32 = 2;
/// Each era has a partition of blocks to itself, which expires two eras later.
const ERA_HOURS: i64 = 13;

/// What the advisor says as a phase begins, and about how many calls on the disk the phase makes.
type Aim = (&'static str, u8);
const AT_START: Aim = ("", 80);
const AT_INTAKE: Aim = (UPKEPT, 45);
const AT_SEAL: Aim = ("sealing head", 32);
const AT_RETENTION: Aim = ("expiring", 7);

#[derive(Default)]
pub struct Outcome {
    pub kills: BTreeMap<&'static str, u64>,
    pub disk_faults: u64,
    pub acknowledged: usize,
    pub findings: Findings,
    pub account: Account,
}

/// The phase in which an advisor with this log died.
fn phase(log: &str) -> &'static str {
    let inside = |begins: &str, ends: &str| log.rfind(begins) > log.rfind(ends);
    let at = log.split_once("fake-os: killed at").and_then(|(_, rest)| rest.lines().next());
    match at {
        _ if inside(" sealing head ", " sealed head ") => SEAL,
        _ if inside(" expiring /", " expired /") => RETENTION,
        _ if !log.contains("listening on") => "advisor, while starting",
        Some(path) if path.contains("/store/head") => "advisor, while storing batches",
        Some(_) => "advisor, while writing summaries or documents",
        None => "advisor, at another moment",
    }
}

/// Sends new batches and has them summarised, for as long as the advisor takes them.
fn work(site: &mut Site, address: &str) {
    for _ in 0..2 {
        site.produce();
        if site.send(address).is_err() || audit::ledger(address).is_err() {
            return;
        }
    }
}

fn order(site: &mut Site, fault: &str, (text, calls): Aim) {
    site.host.order(&format!("{fault} {} {text}", site.random.u8(..calls)));
}

/// This and the next two run an advisor until it is killed, and give its log.
fn killed_at_a_call(site: &mut Site, aim: Aim) -> String {
    order(site, "kill", aim);
    let mut advisor = site.launch();
    if let Some(address) = site.announce(&mut advisor) {
        if aim == AT_INTAKE {
            advisor.says(UPKEPT);
        }
        work(site, &address);
        advisor.says(UPKEPT);
    }
    let log = site.kill(advisor);
    if [AT_RETENTION, AT_SEAL].contains(&aim) {
        assert_eq!(site.verify(), Ok(()), "after a kill of the {}", phase(&log));
    }
    log
}

fn killed_by_the_clock(site: &mut Site) -> String {
    site.host.order("");
    let (mut advisor, address) = site.start();
    let delay = Duration::from_micros(site.random.u64(..150_000));
    advisor.kill_during(delay, || work(site, &address));
    site.kill(advisor)
}

/// The disk fails for a while, and the same process must then take everything.
fn killed_after_a_disk_fault(site: &mut Site, findings: &mut Findings) -> String {
    let (fault, cause) = site.random.choice(DISK_FAULTS).unwrap();
    let aim = site.random.choice([AT_START, AT_INTAKE, AT_INTAKE, AT_SEAL]).unwrap();
    order(site, fault, aim);
    let mut advisor = site.launch();
    let address = site.announce(&mut advisor);
    address.iter().for_each(|address| work(site, address));
    site.host.order("");
    let address = address.unwrap_or_else(|| {
        let refusal = advisor.says("perstep: ").unwrap_or_default();
        assert!(refusal.contains(cause), "the refusal to start names no cause: {refusal}");
        advisor = site.launch();
        site.announce(&mut advisor).expect("the advisor does not start after the fault")
    });
    site.recover(&mut advisor, &address);
    findings.add(site.audit(&address));
    site.kill(advisor)
}

fn next_era(site: &mut Site, agents: &[Agent]) {
    site.pass_hours(ERA_HOURS);
    agents.iter().for_each(|agent| agent.host.skip_to(site.shared.lock().unwrap().ahead_ms));
}

/// Runs eras until there have been `kills`.
pub fn run(kills: u64, seed: u64, host: fn() -> Host) -> Outcome {
    let mut site = Site::new(host(), seed);
    let (shared, recorder) = (site.shared.clone(), Recorder::start(site.shared.clone()));
    recorder.relay.refusing.store(true, Ordering::SeqCst);
    let agents: Vec<Agent> = (0..AGENTS).map(|number| Agent::new(host(), number)).collect();
    let (mut outcome, phases) = (Outcome::default(), Mutex::new(BTreeMap::new()));
    let count = |phase| *phases.lock().unwrap().entry(phase).or_insert(0) += 1;
    let mut agent_seeds = site.random.fork();
    while phases.lock().unwrap().values().sum::<u64>() < kills {
        next_era(&mut site, &agents);
        thread::scope(|scope| {
            let aims = [AT_RETENTION, AT_SEAL, AT_INTAKE, AT_START, AT_INTAKE];
            let killers = agents.iter().map(|agent| {
                let mut random = agent_seeds.fork();
                let (address, shared, count) = (&recorder.address, &shared, &count);
                scope.spawn(move || count(agent.live_and_die(address, shared, &mut random)))
            });
            let killers: Vec<_> = killers.collect();
            aims.into_iter().for_each(|aim| count(phase(&killed_at_a_call(&mut site, aim))));
            count(phase(&killed_by_the_clock(&mut site)));
            count(phase(&killed_after_a_disk_fault(&mut site, &mut outcome.findings)));
            outcome.disk_faults += 1;

            // Every sample is looked up before the clock moves it nearer to its expiry.
            let (mut advisor, address) = site.start();
            advisor.says(UPKEPT);
            killers.into_iter().for_each(|killer| killer.join().unwrap());
            outcome.findings.add(site.audit(&address));
            count(phase(&site.kill(advisor)));
        });
    }

    next_era(&mut site, &agents);
    recorder.relay.refusing.store(false, Ordering::SeqCst);
    let (_advisor, address) = site.start();
    outcome.account = agents::settle(&agents, &recorder.address, &shared);
    outcome.findings.add(site.audit(&address));
    outcome.findings.add(audit::against_a_calm_advisor(&address, &shared));
    // The record of a loss stays, so one look covers every start.
    assert!(!site.store().join("lost").exists(), "the advisor says that it has lost writes");
    outcome.acknowledged = shared.lock().unwrap().truth.stored().map(|it| samples(it).len()).sum();
    Outcome { kills: phases.into_inner().unwrap(), ..outcome }
}
