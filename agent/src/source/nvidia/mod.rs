//! NVIDIA GPUs, through NVML.
//!
//! An NVML call can block for ever and cannot be cancelled, so the thread that keeps time makes
//! none. Once a second it hands the [`call::Call`]s that are due to a [`lane::Lane`] for each GPU,
//! waits a bounded time, and reports whatever has answered.

mod call;
mod discovery;
mod failure;
#[cfg(test)]
pub(crate) mod fuzz;
mod gauge;
mod gpm;
mod gpu;
mod lane;
mod library;
mod mig;
mod processes;
mod sensors;
mod sheet;
pub(crate) mod switch;
mod xid;

use std::mem::take;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use self::discovery::Node;
use self::failure::Failure;
use super::{Observation, Options, Source};
use crate::clock::uptime_ms;
use crate::mutex::lock;

const PERIOD_MS: i64 = 1000;
/// A round that begins this soon after its time is stamped with that time. Even steps compress.
const PUNCTUAL_MS: i64 = 20;
/// A healthy GPU's calls take milliseconds. After this long, those still queued get other threads.
const OVERTAKE_AFTER: Duration = Duration::from_millis(250);
/// How much longer a round then waits. An answer that misses it goes into a later round.
const GRACE: Duration = Duration::from_millis(500);
/// A busy driver pauses for a second or two. Beyond this a call counts as stuck, and what was read
/// earlier says nothing about the present.
const STALE_MS: i64 = 5000;
/// Minutes of rows from a large node. It bounds memory should nobody collect them.
const MAX_BACKLOG: usize = 16_384;

/// The interval that one pass over the devices covers.
#[derive(Clone, Copy)]
struct Round {
    from_ms: i64,
    to_ms: i64,
}

struct Nvidia {
    gathered: Arc<Mutex<Observation>>,
    /// Dropping it ends the thread.
    _running: Sender<()>,
}

impl Source for Nvidia {
    fn collect(&mut self) -> Observation {
        let mut gathered = lock(&self.gathered);
        let (rows, incidents) = (take(&mut gathered.rows), take(&mut gathered.incidents));
        let duty_samples = take(&mut gathered.duty_samples);
        Observation { rows, incidents, duty_samples, ..gathered.clone() }
    }
}

/// Starts measuring, and keeps looking while there is no library, driver or GPU.
pub fn start(options: &Options) -> Box<dyn Source> {
    let gathered = Arc::new(Mutex::new(Observation::default()));
    let (running, stop) = mpsc::channel();
    let (node, shared) = (Node::new(options.clone()), Arc::clone(&gathered));
    let thread = thread::Builder::new().name("nvml".into());
    if let Err(error) = thread.spawn(move || keep_time(node, &shared, &stop)) {
        let failure = Failure::Other(format!("no thread could be started: {error}"));
        let problems = vec![failure.problem("", discovery::ALL_GPUS)];
        *lock(&gathered) = Observation { ready: true, problems, ..Observation::default() };
    }
    Box::new(Nvidia { gathered, _running: running })
}

fn keep_time(mut node: Node, gathered: &Mutex<Observation>, stop: &Receiver<()>) {
    let mut due_ms = uptime_ms();
    let mut measured_ms: Option<i64> = None;
    loop {
        let now = uptime_ms();
        let to_ms = if (now - due_ms).abs() <= PUNCTUAL_MS { due_ms } else { now };
        // After a suspension, one reading must not speak for all the time that was missed.
        let from_ms = measured_ms.filter(|last| to_ms - last <= STALE_MS);
        let round = Round { from_ms: from_ms.unwrap_or(to_ms - PERIOD_MS), to_ms };
        let measuring = node.has_gpus();
        if measuring {
            measured_ms = Some(to_ms);
        }

        let stand_in = switch::stand_in(|| lock(gathered).devices.clone());
        let released = stand_in.is_some();
        if released {
            node.let_go();
        }
        let seen = stand_in.unwrap_or_else(|| measure(&mut node, round));
        publish(seen, &mut lock(gathered));

        // Each step towards the first reading follows the last at once.
        let hurry = !measuring && !released && node.has_new_calls();
        due_ms = if hurry { uptime_ms() } else { to_ms + PERIOD_MS };
        let pause = Duration::from_millis((due_ms - uptime_ms()).try_into().unwrap_or(0));
        if stop.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
}

fn measure(node: &mut Node, round: Round) -> Observation {
    let (working, all_done) = mpsc::channel();
    node.ask(round, working);
    if all_done.recv_timeout(OVERTAKE_AFTER) == Err(RecvTimeoutError::Timeout) {
        node.overtake();
        let _ = all_done.recv_timeout(GRACE);
    }
    let mut seen = node.report(round);
    switch::bridge(&mut seen);
    seen
}

fn publish(mut latest: Observation, gathered: &mut Observation) {
    fn queue<T>(waiting: &mut Vec<T>, new: &mut Vec<T>) -> Vec<T> {
        waiting.append(new);
        waiting.drain(..waiting.len().saturating_sub(MAX_BACKLOG));
        take(waiting)
    }
    *gathered = Observation {
        ready: gathered.ready || latest.ready,
        rows: queue(&mut gathered.rows, &mut latest.rows),
        incidents: queue(&mut gathered.incidents, &mut latest.incidents),
        duty_samples: queue(&mut gathered.duty_samples, &mut latest.duty_samples),
        ..latest
    };
}
