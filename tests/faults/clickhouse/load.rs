//! Simulated nodes and real agents that keep sending to whichever of two advisors takes their batches.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use perstep_proto::v1::Batch;
use rustix::process::Signal;

use super::{now_ms, reads};
use crate::agents::Agent;
use crate::audit::{self, Findings};
use crate::host::{Daemon, Host, PATIENCE, within};
use crate::period::HOUR;
use crate::sender::{self, BATCH_MS, NODES, RUNTIME};
use crate::site::Shared;
use crate::truth::{Fate, Truth, samples};

const AGENTS: u32 = 2;
/// How often a simulated node makes a batch.
const PACE: Duration = Duration::from_secs(1);
/// At that pace, their batches take half an hour to reach the present.
const BEHIND_MS: i64 = 20 * HOUR;

pub struct Load {
    shared: Arc<Mutex<Shared>>,
    ending: Arc<AtomicBool>,
    nodes: Vec<JoinHandle<()>>,
    agents: Vec<(Agent, Daemon)>,
}

/// Makes batches until the end, and sends them until all are acknowledged. The first node changes
/// advisor for every batch, and the others when theirs fails.
fn run_node(node: u64, addresses: &[String; 2], shared: &Mutex<Shared>, ending: &AtomicBool) {
    let (began, from_ms) = (Instant::now(), now_ms() - BEHIND_MS);
    let (mut random, mut made, mut turn) = (fastrand::Rng::with_seed(node), 0, node as usize);
    let mut waiting: Vec<Batch> = Vec::new();
    loop {
        let is_ending = ending.load(Ordering::SeqCst);
        if is_ending && waiting.is_empty() {
            return;
        }
        while !is_ending && PACE * made <= began.elapsed() {
            let sequence = u64::from(made) * NODES + node;
            waiting.push(sender::batch(
                sequence,
                from_ms + i64::from(made) * BATCH_MS,
                &mut random,
            ));
            made += 1;
        }
        waiting.iter().for_each(|batch| shared.lock().unwrap().truth.sending(batch));
        let mut acknowledged = 0;
        let note = |batch: &Batch| {
            shared.lock().unwrap().acknowledged(batch);
            acknowledged += 1;
        };
        let outcome = RUNTIME.block_on(sender::push(&addresses[turn % 2], &waiting, note));
        waiting.drain(..acknowledged);
        turn += usize::from(outcome.is_err() || node == 0);
        thread::sleep(PACE);
    }
}

impl Load {
    pub fn start(addresses: [String; 2]) -> Self {
        let (shared, ending) = <(Arc<Mutex<Shared>>, Arc<AtomicBool>)>::default();
        let node = |node| {
            let (addresses, shared, ending) = (addresses.clone(), shared.clone(), ending.clone());
            thread::spawn(move || run_node(node, &addresses, &shared, &ending))
        };
        let agent = |number| {
            let agent = Agent::new(Host::new(), number);
            let running = agent.start(&addresses.join(","));
            (agent, running)
        };
        let (nodes, agents) = ((0..NODES).map(node).collect(), (0..AGENTS).map(agent).collect());
        Self { shared, ending, nodes, agents }
    }

    /// The address that the first agent chose.
    pub fn first_choice(&mut self) -> String {
        self.agents[0].1.says("is sending to ").unwrap()
    }

    /// Notes what the agents' spools say, and gives the number of batches that wait in each.
    pub fn spooled(&self) -> Vec<usize> {
        let of_one = |(agent, _): &(Agent, Daemon)| {
            let (spooled, mut shared) = (agent.spooled(), self.shared.lock().unwrap());
            for (batch, waits) in &spooled {
                shared.truth.sending(batch);
                if !waits {
                    shared.acknowledged(batch);
                }
            }
            spooled.iter().filter(|(_, waits)| *waits).count()
        };
        self.agents.iter().map(of_one).collect()
    }

    /// Waits until every sender has had a batch acknowledged that none has had yet, and all before it.
    #[track_caller]
    pub fn await_progress(&self, when: &str) {
        let before = self.so_far();
        let has_come = || {
            self.spooled();
            let truth = &self.shared.lock().unwrap().truth;
            let is_stored = |key| matches!(truth.batches[key].1, Fate::Acknowledged(_));
            let new = truth
                .batches
                .keys()
                .filter(|key| !before.batches.contains_key(key) && is_stored(*key));
            let mut runs = Vec::from_iter(new.map(|(run, _)| run));
            runs.dedup();
            runs.len() == NODES as usize + AGENTS as usize && before.batches.keys().all(is_stored)
        };
        assert!(within(PATIENCE, has_come), "batches are not being stored {when}");
    }

    /// What has been sent and acknowledged by now.
    pub fn so_far(&self) -> Truth {
        self.spooled();
        self.shared.lock().unwrap().truth.clone()
    }

    /// Ends the load, and holds the advisor's samples and ledgers against all that was produced.
    pub fn settle(mut self, address: &str) {
        self.ending.store(true, Ordering::SeqCst);
        assert!(within(PATIENCE, || self.nodes.iter().all(JoinHandle::is_finished)));
        self.nodes.drain(..).for_each(|node| node.join().unwrap());
        assert!(within(PATIENCE, || self.spooled().iter().all(|waiting| *waiting == 0)));
        // An agent that is asked to stop removes the answered batches from its spool.
        self.agents.iter_mut().for_each(|(_, agent)| _ = agent.end_with(Signal::KILL));
        self.spooled();
        let mut shared = self.shared.lock().unwrap();
        let last = Vec::from_iter(shared.truth.with(|fate| fate == Fate::Sent).cloned());
        RUNTIME.block_on(sender::push(address, &last, |batch| shared.acknowledged(batch))).unwrap();
        let truth = &shared.truth;
        for (run, sequence) in truth.batches.keys().filter(|(run, _)| !run.starts_with("simulated"))
        {
            let before = (run.clone(), sequence.saturating_sub(1));
            assert!(truth.batches.contains_key(&before), "{before:?} was never seen in a spool");
        }
        assert!(truth.drops.is_empty(), "an agent dropped samples: {:?}", truth.drops);
        let acknowledged: usize = truth.stored().map(|batch| samples(batch).len()).sum();
        reads::await_summaries(address, truth);
        drop(shared);
        let mut findings = audit::audit(address, &self.shared);
        findings.add(audit::against_a_calm_advisor(address, &self.shared));
        assert_eq!(findings, Findings::default());
        println!("{acknowledged} acknowledged samples were looked up; none is lost or doubled");
    }
}
