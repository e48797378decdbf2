//! TPU chips: found in sysfs, and measured through the metric server inside the job that holds them.
//!
//! libtpu is never loaded, since loading it beside a job has aborted that job.

mod chips;
mod client;
#[cfg(test)]
pub(crate) mod fuzz;
mod holders;
mod host;
mod identity;
mod placement;
mod problems;
mod reply;
mod rows;
mod servers;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{io, mem, thread};

use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval};

use self::host::Host;
pub(crate) use self::identity::HostFile;
use super::{Observation, Options, Source};

const POLL_PERIOD: Duration = Duration::from_secs(1);
/// Some minutes of a full host's rows. Beyond that nobody is collecting, and the oldest go.
const MAX_WAITING_ROWS: usize = 10_000;

/// The latest state, with the rows that have not been collected.
#[derive(Default)]
struct Slot(Mutex<Observation>);

impl Slot {
    fn lock(&self) -> MutexGuard<'_, Observation> {
        crate::mutex::lock(&self.0)
    }

    fn publish(&self, mut observation: Observation) {
        let mut latest = self.lock();
        let mut rows = mem::take(&mut latest.rows);
        rows.append(&mut observation.rows);
        rows.drain(..rows.len().saturating_sub(MAX_WAITING_ROWS));
        *latest = Observation { rows, ready: latest.ready || observation.ready, ..observation };
    }
}

struct Tpu {
    slot: Arc<Slot>,
    suggested: watch::Sender<Vec<String>>,
}

impl Source for Tpu {
    fn collect(&mut self) -> Observation {
        let mut latest = self.slot.lock();
        let rows = mem::take(&mut latest.rows);
        Observation { rows, ..latest.clone() }
    }

    fn suggest(&mut self, tpu_endpoints: &[String]) {
        self.suggested.send_replace(tpu_endpoints.to_vec());
    }
}

/// Starts looking for chips and polling their metric servers.
pub fn start(options: &Options) -> Box<dyn Source> {
    let slot = Arc::new(Slot::default());
    let (suggested, suggestions) = watch::channel(Vec::new());
    if let Err(error) = spawn(options.clone(), &slot, suggestions) {
        let problems = vec![problems::cannot_start(&error)];
        slot.publish(Observation { ready: true, problems, ..Observation::default() });
    }
    Box::new(Tpu { slot, suggested })
}

fn spawn(
    options: Options,
    slot: &Arc<Slot>,
    suggestions: watch::Receiver<Vec<String>>,
) -> io::Result<()> {
    let slot = Arc::downgrade(slot);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let watch = async move {
        let mut host = Host::new(options);
        let mut ticks = interval(POLL_PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let Some(slot) = slot.upgrade() else { return };
            host.suggest(suggestions.borrow().clone());
            slot.publish(host.look().await);
        }
    };
    thread::Builder::new().name("tpu".into()).spawn(move || runtime.block_on(watch))?;
    Ok(())
}
