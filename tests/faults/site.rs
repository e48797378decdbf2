//! An advisor's machine, with the truth of what has been sent to it.

use std::fs;
use std::process::Command;
use std::sync::{Arc, Mutex};

use perstep_proto::v1::Batch;

use crate::audit::{self, Findings};
use crate::host::{Daemon, Host, PATIENCE, within};
use crate::rig::binary;
use crate::sender::{self, BATCH_MS, NODES, RUNTIME};
use crate::truth::{Fate, Truth};

pub const HOUR: i64 = 3_600_000;
/// The store's retention of raw samples.
pub const RAW_MS: i64 = 24 * HOUR;
/// The last line of an upkeep in the advisor's log.
pub const UPKEPT: &str = "the store has had its upkeep";

/// What the senders of one advisor share.
#[derive(Default)]
pub struct Shared {
    pub truth: Truth,
    /// Absent while no advisor listens.
    pub address: Option<String>,
    /// How far the advisor's clock is ahead.
    pub ahead_ms: i64,
}

impl Shared {
    pub fn now_ms(&self) -> i64 {
        jiff::Timestamp::now().as_millisecond() + self.ahead_ms
    }

    pub fn acknowledged(&mut self, batch: &Batch) {
        self.truth.acknowledged(batch, self.now_ms());
    }
}

pub struct Site {
    pub host: Host,
    pub shared: Arc<Mutex<Shared>>,
    pub random: fastrand::Rng,
    /// The simulated batches so far, and when the next round of them begins.
    made: Vec<Batch>,
    next_ms: i64,
}

/// Fails with all that the command said.
fn run(command: &mut Command) -> Result<(), String> {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(()) } else { Err(said) }
}

impl Site {
    pub fn new(host: Host, seed: u64) -> Self {
        fs::write(host.file("advisor.toml"), "[retention]\nraw_days = 1\n").unwrap();
        let random = fastrand::Rng::with_seed(seed);
        let mut site = Self { host, shared: Arc::default(), random, made: Vec::new(), next_ms: 0 };
        site.pass_hours(0);
        site
    }

    /// Moves the advisor's clock on. The simulated nodes go on from three hours before it.
    pub fn pass_hours(&mut self, hours: i64) {
        let mut shared = self.shared.lock().unwrap();
        shared.ahead_ms += hours * HOUR;
        // A jump of the date alone would be doubted, and hold retention back.
        self.host.skip_to(shared.ahead_ms);
        self.next_ms = shared.now_ms() - 3 * HOUR;
    }

    pub fn launch(&self) -> Daemon {
        let mut command = binary("perstep");
        command.args(["serve", "--listen", "127.0.0.1:0", "--data-dir"]).arg(self.store());
        self.host.start(command.arg("--config").arg(self.host.file("advisor.toml")))
    }

    pub fn store(&self) -> std::path::PathBuf {
        self.host.disk().join("store")
    }

    /// Waits for the advisor to listen and tells the senders where, unless it ends first.
    pub fn announce(&self, advisor: &mut Daemon) -> Option<String> {
        let address = advisor.says("listening on http://")?.split(',').next()?.to_owned();
        self.shared.lock().unwrap().address = Some(address.clone());
        Some(address)
    }

    /// An advisor that listens, and its address.
    #[track_caller]
    pub fn start(&self) -> (Daemon, String) {
        let mut advisor = self.launch();
        let address = self.announce(&mut advisor).expect("the advisor does not start");
        (advisor, address)
    }

    /// Kills the advisor, with the power if the host can lose it, and gives its log.
    #[track_caller]
    pub fn kill(&self, advisor: Daemon) -> String {
        self.shared.lock().unwrap().address = None;
        let log = advisor.kill();
        self.host.cut_power();
        log
    }

    /// Backs up the running advisor, which must leave a file just if it succeeds.
    #[track_caller]
    pub fn back_up(&self, address: &str) -> Result<(), String> {
        let (folder, mut command) = (tempfile::tempdir().unwrap(), binary("perstep"));
        let outcome =
            run(command.args(["backup", "file", "--advisor", address]).current_dir(&folder));
        let files = fs::read_dir(&folder).unwrap().count();
        assert_eq!(files, usize::from(outcome.is_ok()), "{outcome:?}");
        outcome
    }

    /// Verifies a copy of the stopped store, so that the next start still has to recover it.
    pub fn verify(&self) -> Result<(), String> {
        let folder = tempfile::tempdir().unwrap();
        run(Command::new("cp").arg("-R").arg(self.store()).arg(folder.path()))?;
        run(binary("perstep").args(["verify", "store"]).current_dir(&folder))
    }

    /// Makes a batch for each simulated node.
    pub fn produce(&mut self) {
        for _ in 0..NODES {
            let batch = sender::batch(self.made.len() as u64, self.next_ms, &mut self.random);
            self.shared.lock().unwrap().truth.sending(&batch);
            self.made.push(batch);
        }
        self.next_ms += BATCH_MS;
    }

    /// Sends the unacknowledged simulated batches in any order, and a recent one again.
    pub fn send(&mut self, address: &str) -> Result<(), String> {
        let recent = &self.made[self.made.len().saturating_sub(4 * NODES as usize)..];
        let again = self.random.choice(recent).cloned();
        let waits = |it: &&Batch| *self.shared.lock().unwrap().truth.fate(it) == Fate::Sent;
        let mut batches: Vec<Batch> =
            self.made.iter().filter(waits).cloned().chain(again).collect();
        self.random.shuffle(&mut batches);
        let note = |batch: &Batch| self.shared.lock().unwrap().acknowledged(batch);
        RUNTIME.block_on(sender::push(address, &batches, note)).map_err(|error| error.to_string())
    }

    /// Waits until an advisor whose disk has failed stores and summarises again. A database may
    /// report the fault once more, at its first use afterwards.
    pub fn recover(&mut self, advisor: &mut Daemon, address: &str) {
        advisor.says(UPKEPT);
        let failures = || advisor.log().matches("answering from older summaries").count();
        let recovered = within(PATIENCE, || {
            let before = failures();
            self.send(address).is_ok() && audit::ledger(address).is_ok() && failures() == before
        });
        assert!(recovered, "the advisor does not recover");
    }

    /// Sends what waits, and holds the advisor's answers against the truth.
    pub fn audit(&mut self, address: &str) -> Findings {
        self.send(address).unwrap();
        audit::audit(address, &self.shared)
    }
}
