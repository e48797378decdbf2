//! Sends what the spool holds, and connects again for as long as it takes.
//!
//! The uplink waits for the disk, so it always has a thread and a runtime of its own.

mod backoff;
mod courier;
mod deliver;
mod rota;
mod session;

use std::io;
use std::thread;
use std::time::Duration;

use perstep_proto::transport::{Fault, Target};
use perstep_proto::v1::Batch;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use crate::dates::{Dates, Telling};
use crate::spool::Spool;
pub use courier::Courier;
pub use deliver::deliver;
pub use rota::Rota;
pub use session::probe;
use session::{Event, Session};

/// A fast producer syncs this often. An agent's batches are further apart, so each is synced.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);

/// Failures with no answer between them.
struct Outage {
    since: Instant,
    /// How often every advisor has been tried.
    rounds: u32,
    fault: Fault,
}

struct Uplink {
    spool: Spool,
    /// Absent where batches come with their final times.
    dates: Option<Dates>,
    rota: Rota,
    session: Option<Session>,
    retry_at: Instant,
    outage: Option<Outage>,
    /// Why the last batch to be answered was refused.
    refusal: Option<String>,
    next_sync: Instant,
}

impl Uplink {
    fn new(spool: Spool, rota: Rota) -> Self {
        let now = Instant::now();
        let (session, outage, refusal) = (None, None, None);
        Self { spool, dates: None, rota, session, retry_at: now, outage, refusal, next_sync: now }
    }

    fn put(&mut self, mut batch: Batch) {
        if let Some(dates) = &mut self.dates {
            dates.review();
            dates.date(&mut batch);
        }
        self.spool.put(batch);
        if Instant::now() >= self.next_sync {
            self.spool.sync();
            self.next_sync = Instant::now() + SYNC_INTERVAL;
        }
        self.fill_window();
    }

    fn redirect(&mut self, targets: Vec<Target>) {
        let before = self.rota.current().clone();
        if self.rota.replace(targets) {
            self.session.take_if(|_| *self.rota.current() != before);
            (self.outage, self.retry_at) = (None, Instant::now());
        }
    }

    /// Whether all that the spool holds has been sent, and the window has room for more.
    fn has_room(&self) -> bool {
        self.session.as_ref().is_some_and(Session::has_room)
    }

    /// Whether all that the spool held has been answered.
    fn is_drained(&self) -> bool {
        self.session.as_ref().is_some_and(Session::is_idle)
    }

    /// Waits for the connection's next event and acts on it. Cancelling the wait loses nothing.
    async fn advance(&mut self) {
        if self.session.is_none() {
            sleep_until(self.retry_at).await;
        }
        let session =
            self.session.get_or_insert_with(|| Session::open(self.rota.current().clone()));
        match session.event().await {
            Event::Connected(time) => {
                self.spool.rewind();
                self.hear(time);
            }
            Event::Told(time) => self.hear(time),
            Event::Answered { ticket, refusal } => {
                self.outage = None;
                self.rota.answered();
                if let (Some(reason), None) = (&refusal, &self.refusal) {
                    tracing::warn!("the advisor refused a batch: {reason}");
                }
                self.spool.settle(ticket, refusal.is_some());
                self.refusal = refusal;
            }
            Event::Failed(fault) => self.fail(fault),
        }
        self.fill_window();
        // Only between batches, so that none is sent twice for it.
        if self.is_drained() && self.rota.go_back(Instant::now()) {
            self.session = None;
        }
    }

    fn hear(&mut self, time: Telling) {
        let Some(dates) = &mut self.dates else { return };
        dates.hear(time);
        // Another may be sure of the time.
        if matches!(time, Telling::Wait) && !dates.is_settled() && self.rota.has_others() {
            self.fail(Fault::passing("it doubts its clock"));
        }
    }

    fn fail(&mut self, fault: Fault) {
        self.session = None;
        self.spool.rewind();
        let (since, rounds) =
            self.outage.take().map_or((Instant::now(), 0), |outage| (outage.since, outage.rounds));
        let all_tried = self.rota.fail(&fault);
        let rounds = rounds.saturating_add(all_tried.into());
        self.outage = Some(Outage { since, rounds, fault });
        self.retry_at = Instant::now();
        if all_tried {
            self.retry_at += backoff::delay(rounds, since.elapsed(), self.rota.is_local());
        }
    }

    fn fill_window(&mut self) {
        while let Some(session) = self.session.as_mut().filter(|session| session.has_room())
            && self.dates.as_ref().is_none_or(Dates::is_settled)
            && let Some((ticket, mut batch)) = self.spool.lend()
        {
            if self.dates.as_ref().is_some_and(|dates| dates.is_foreign(&batch)) {
                self.spool.discard(ticket);
                continue;
            }
            let mut health = self.spool.health();
            self.dates.iter().for_each(|dates| dates.stamp(&mut batch, &mut health));
            session.send(ticket, batch, health);
        }
    }
}

/// Runs `work` on a thread and a runtime of its own, and gives its result.
fn detach<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> io::Result<oneshot::Receiver<T>> {
    let (done, result) = oneshot::channel();
    let (failed, started) = std::sync::mpsc::channel();
    thread::Builder::new().name("uplink".into()).spawn(move || {
        match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                drop(failed);
                let _ = done.send(runtime.block_on(work));
                // A name lookup may still be running, and is not worth waiting for.
                runtime.shutdown_background();
            }
            Err(error) => drop(failed.send(error)),
        }
    })?;
    started.recv().map_or(Ok(result), Err)
}
