//! Real agents on the scripted NVML library, and the account of what they produced.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Mutex;
use std::time::Duration;

use fake_nvml::{FakeNvml, Gpu, Script};
use perstep_proto::v1::Batch;
use prost::Message;
use rustix::process::Signal;

use crate::host::{Daemon, Host, PATIENCE, within};
use crate::rig::binary;
use crate::site::Shared;
use crate::truth::{Fate, Truth};

const STARTED: &str = "is sending to";

pub struct Agent {
    pub host: Host,
    nvml: FakeNvml,
    number: u32,
}

/// In samples of all metrics.
#[derive(Debug, Default)]
pub struct Account {
    pub produced: u64,
    pub stored: u64,
    pub queued: u64,
    pub dropped: u64,
}

impl Agent {
    pub fn new(host: Host, number: u32) -> Self {
        let nvml = FakeNvml::new(&Script::new([Gpu { duty: 10 + number, ..Gpu::h100(number) }]));
        Self { host, nvml, number }
    }

    pub fn start(&self, address: &str) -> Daemon {
        let mut command = binary("perstep-agent");
        command.args(["--advisor", address, "--node", &format!("agent-{}", self.number)]);
        self.host.start(
            command.arg("--state-dir").arg(self.host.disk().join("state")).envs(self.nvml.env()),
        )
    }

    /// The whole records in its spool, read as `docs/agent.md` describes them, each with whether
    /// it awaits an answer.
    pub fn spooled(&self) -> Vec<(Batch, bool)> {
        let mut found = Vec::new();
        let files = fs::read_dir(self.host.disk().join("state/spool")).into_iter().flatten();
        let paths = files.map(|file| file.unwrap().path());
        for path in paths.filter(|path| path.extension().is_some_and(|it| it == "seg")) {
            let bytes = fs::read(path).unwrap();
            let mut rest = bytes.get(32..).unwrap_or_default();
            while let Some((header, after)) = rest.split_first_chunk::<40>()
                && header.starts_with(b"\xffpr\xfe")
                && let length = u32::from_le_bytes(header[12..16].try_into().unwrap())
                && let Some((payload, after)) = after.split_at_checked(length as usize)
            {
                found.push((Batch::decode(payload).unwrap(), &header[4..8] != b"done"));
                rest = after;
            }
        }
        found
    }

    /// Notes what its spool holds as produced, and gives the samples there that were never stored.
    fn note_spool(&self, shared: &Mutex<Shared>) -> u64 {
        let (spooled, truth) = (self.spooled(), &mut shared.lock().unwrap().truth);
        let queued = |(batch, waits): (Batch, bool)| {
            let unanswered = matches!(truth.fate(&batch), Fate::Unsent | Fate::Sent);
            if waits && unanswered { batch.sample_count() } else { 0 }
        };
        spooled.into_iter().map(queued).sum()
    }

    /// Runs it until a kill, and gives the phase that the kill fell in.
    pub fn live_and_die(
        &self,
        address: &str,
        shared: &Mutex<Shared>,
        random: &mut fastrand::Rng,
    ) -> &'static str {
        // Its first batch comes after two seconds, and takes about a dozen calls to spool and settle.
        let (order, longest_ms) = match random.u8(..8) {
            0 => (format!("kill {}", random.u8(..16)), 3_000),
            1 | 2 => (String::new(), random.u64(..3_000)),
            _ => (format!("kill {} {STARTED}", random.u8(..20)), 3_000),
        };
        self.host.order(&order);
        let mut agent = self.start(address);
        agent.says(STARTED);
        within(Duration::from_millis(longest_ms), || agent.ended().is_some());
        let log = agent.kill();
        self.host.cut_power();
        self.note_spool(shared);
        match log.contains("fake-os: killed") {
            true => "agent, at a call on its state",
            false => "agent, at another moment",
        }
    }
}

fn of_agents(truth: &Truth, wanted: impl Fn(Fate) -> bool) -> u64 {
    let batches = truth.with(wanted).filter(|batch| !batch.run_id.starts_with("simulated"));
    batches.map(Batch::sample_count).sum()
}

/// An agent lives once in an era. Were its dates to lag, it would add to minutes whose raw samples
/// have expired, and the ledger would rightly differ from a calm advisor's.
fn assert_lives_share_no_minute(truth: &Truth) {
    let mut runs = BTreeMap::new();
    for batch in truth.stored() {
        let node = &batch.roster.as_ref().unwrap().node.as_ref().unwrap().name;
        let run = runs.entry((node, batch.to_ms / 60_000)).or_insert(&batch.run_id);
        assert_eq!(*run, &batch.run_id, "the dates of {node} do not move on with the eras");
    }
}

/// Lets the agents run in peace until they have sent their backlogs and their counts of drops.
pub fn settle(agents: &[Agent], address: &str, shared: &Mutex<Shared>) -> Account {
    agents.iter().for_each(|agent| agent.host.order(""));
    let mut running: Vec<Daemon> = agents.iter().map(|agent| agent.start(address)).collect();
    // If this never comes true, the account says by how much.
    within(PATIENCE, || {
        let truth = &shared.lock().unwrap().truth;
        truth.with(|fate| matches!(fate, Fate::Unsent | Fate::Sent)).next().is_none()
            && truth.drops.values().sum::<u64>() >= of_agents(truth, |fate| fate == Fate::Refused)
    });
    for agent in &mut running {
        agent.says(STARTED);
        assert!(agent.end_with(Signal::TERM).success());
    }
    let queued = agents.iter().map(|agent| agent.note_spool(shared)).sum();
    let truth = &shared.lock().unwrap().truth;
    for (run, sequence) in truth.batches.keys().filter(|(run, _)| !run.starts_with("simulated")) {
        let before = (run.clone(), sequence.saturating_sub(1));
        assert!(truth.batches.contains_key(&before), "{before:?} was neither spooled nor sent");
    }
    assert_lives_share_no_minute(truth);
    Account {
        produced: of_agents(truth, |_| true),
        stored: of_agents(truth, |fate| matches!(fate, Fate::Acknowledged(_))),
        queued,
        dropped: truth.drops.values().sum(),
    }
}
