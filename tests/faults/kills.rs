//! The seeded fault harness, and the proof that it can fail. The seed fixes the samples and where
//! each fault is aimed; the scheduling of threads still varies from run to run.

use std::sync::Mutex;
use std::time::Instant;
use std::{env, fs, thread};

use crate::audit::{self, Findings};
use crate::host::Host;
use crate::round::{self, Outcome, RETENTION, SEAL};
use crate::sender::{self, RUNTIME};
use crate::site::{Site, UPKEPT};

/// A new store after this many keeps audits short, and has the first start killed often too.
const KILLS_PER_ROUND: u64 = 100;
/// Enough for retention to come twice.
const FEWEST_KILLS: u64 = 40;

/// Kills as often as `PERSTEP_TEST_KILLS` says, prints the figures and holds them to the promise.
pub fn harness(host: fn() -> Host) {
    let setting = |name| env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let kills = setting("PERSTEP_TEST_KILLS").unwrap_or(0).max(FEWEST_KILLS);
    let (seed, began) = (setting("PERSTEP_TEST_SEED").unwrap_or(1), Instant::now());
    let (rounds, mut seeds) = (kills.div_ceil(KILLS_PER_ROUND), fastrand::Rng::with_seed(seed));
    let waiting = Mutex::new((0..rounds).map(|_| seeds.u64(..)).collect::<Vec<_>>());
    let (next, total) = (|| waiting.lock().unwrap().pop(), Mutex::new(Outcome::default()));
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    let outcome = round::run(kills.div_ceil(rounds), seed, host);
                    add(&mut total.lock().unwrap(), outcome);
                }
            });
        }
    });

    let Outcome { kills, disk_faults, acknowledged, findings, account } =
        total.into_inner().unwrap();
    println!("seed {seed}: {} kills in {:.0?}", kills.values().sum::<u64>(), began.elapsed());
    kills.iter().for_each(|(phase, count)| println!("{count:>7}  {phase}"));
    println!("spells of a full or failing disk: {disk_faults}");
    let (lost, doubled) = (findings.lost.len(), findings.doubled.len());
    println!("samples: {acknowledged} acknowledged, {lost} lost, {doubled} doubled");
    println!("wrong ledgers: {}", findings.wrong_ledgers.len());
    println!("agents' samples: {account:?}");
    assert_eq!(findings, Findings::default());
    assert_eq!(account.produced, account.stored + account.queued + account.dropped);
    assert!(kills.contains_key(SEAL) && kills.contains_key(RETENTION), "a phase saw no kill");
    assert!(acknowledged > 0);
}

fn add(total: &mut Outcome, round: Outcome) {
    round.kills.into_iter().for_each(|(phase, n)| *total.kills.entry(phase).or_default() += n);
    total.disk_faults += round.disk_faults;
    total.acknowledged += round.acknowledged;
    total.findings.add(round.findings);
    total.account.produced += round.account.produced;
    total.account.stored += round.account.stored;
    total.account.queued += round.account.queued;
    total.account.dropped += round.account.dropped;
}

#[test]
fn no_acknowledged_sample_is_lost_or_doubled() {
    harness(Host::new);
}

#[test]
fn a_kill_just_after_a_folder_has_expired_leaves_a_sound_store() {
    let mut site = Site::new(Host::new(), 1);
    let (advisor, address) = site.start();
    site.produce();
    site.send(&address).unwrap();
    site.kill(advisor);
    for (hours, order, last_words) in [(0, "", UPKEPT), (25, "kill 0 expired", " expired /")] {
        site.pass_hours(hours);
        site.host.order(order);
        let mut advisor = site.launch();
        assert!(advisor.says(last_words).is_some());
        site.kill(advisor);
    }
    assert_eq!(site.verify(), Ok(()));
}

#[test]
fn the_audit_notices_a_removed_head() {
    let mut site = Site::new(Host::new(), 1);
    let (advisor, address) = site.start();
    site.produce();
    site.send(&address).unwrap();
    site.kill(advisor);
    fs::remove_dir_all(site.store().join("head")).unwrap();

    let (_advisor, address) = site.start();
    let sent = site.shared.lock().unwrap().truth.stored().flat_map(crate::truth::samples).count();
    assert_eq!(audit::audit(&address, &site.shared).lost.len(), sent);
}

#[test]
fn the_audit_notices_a_batch_that_counts_twice() {
    let mut site = Site::new(Host::new(), 1);
    let (_advisor, address) = site.start();
    site.produce();
    assert_eq!(site.audit(&address), Findings::default());

    // As if a resend had been given other times.
    let from_ms = site.shared.lock().unwrap().truth.stored().next().unwrap().from_ms + 1_001;
    let double = sender::batch(0, from_ms, &mut site.random);
    RUNTIME.block_on(sender::push(&address, &[double], |_| ())).unwrap();
    let findings = site.audit(&address);
    assert!(!findings.doubled.is_empty() && findings.wrong_ledgers.len() == 1, "{findings:?}");
    assert_ne!(audit::against_a_calm_advisor(&address, &site.shared), Findings::default());
}

#[test]
fn a_second_advisor_on_the_same_directory_is_refused_and_changes_nothing() {
    let mut site = Site::new(Host::new(), 1);
    let (_first, address) = site.start();
    site.produce();
    site.send(&address).unwrap();

    // It would die at any call on the store after the one that finds the folder there.
    let other = Host::new();
    other.order("kill 1");
    let mut command = crate::rig::binary("perstep");
    command.args(["serve", "--listen", "127.0.0.1:0", "--data-dir"]).arg(site.store());
    command.envs(other.clock.env()).env("FAKE_DISK_FILE", other.file("order"));
    let second = command.env("FAKE_DISK_FOLDER", site.store()).output().unwrap();
    let said = String::from_utf8_lossy(&second.stderr);
    assert_eq!(second.status.code(), Some(1), "{said}");
    assert!(
        said.contains(&format!("another advisor is using {}", site.store().display())),
        "{said}"
    );
    site.produce();
    assert_eq!(site.audit(&address), Findings::default());
}
