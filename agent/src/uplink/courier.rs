//! The daemon's side of the uplink: it takes batches without ever making the sampler wait.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use perstep_config::AgentConfig;
use perstep_proto::v1::{Batch, LossReason};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout};

use super::{Rota, Uplink, detach};
use crate::dates::Dates;
use crate::spool::{Extent, Spool};

/// Five minutes of batches may wait for a disk that has stopped answering.
const INBOX_BATCHES: usize = 60;
/// How long a stopping agent tries to send. What is left stays in the spool.
const FAREWELL: Duration = Duration::from_secs(2);

/// What did not fit in the inbox. Its span is in time since boot, which only the uplink can date.
type Overflow = Arc<Mutex<Option<Extent>>>;

/// Dropping it makes the uplink sync, try briefly to send, and end.
pub struct Courier {
    inbox: mpsc::Sender<Batch>,
    overflow: Overflow,
}

impl Courier {
    /// Also gives a receiver that tells when the uplink has ended.
    pub fn start(
        spool: Spool,
        dates: Dates,
        rota: Rota,
        settings: watch::Receiver<AgentConfig>,
    ) -> io::Result<(Self, oneshot::Receiver<()>)> {
        let (inbox, batches) = mpsc::channel(INBOX_BATCHES);
        let overflow = Overflow::default();
        let uplink = Uplink { dates: Some(dates), ..Uplink::new(spool, rota) };
        let ended = detach(carry(uplink, batches, settings, overflow.clone()))?;
        Ok((Self { inbox, overflow }, ended))
    }

    pub fn send(&self, batch: Batch) {
        if let Err(refused) = self.inbox.try_send(batch) {
            let mut overflow = self.overflow.lock().unwrap_or_else(PoisonError::into_inner);
            let batch = refused.into_inner();
            let span = Some((batch.uptime_ms - (batch.to_ms - batch.from_ms), batch.uptime_ms));
            let dropped = Extent { span, ..Extent::of(&batch) };
            *overflow = Some(Extent::sum(overflow.iter().copied().chain([dropped])));
        }
    }
}

async fn carry(
    mut uplink: Uplink,
    mut batches: mpsc::Receiver<Batch>,
    mut settings: watch::Receiver<AgentConfig>,
    overflow: Overflow,
) {
    configure(&mut uplink, &settings.borrow());
    loop {
        tokio::select! {
            batch = batches.recv() => {
                let dropped = uplink.dates.as_ref().and_then(|dates| take_dated(&overflow, dates));
                if let Some(extent) = dropped {
                    uplink.spool.count(LossReason::SpoolUnwritable, extent);
                }
                match batch {
                    Some(batch) => uplink.put(batch),
                    None => break,
                }
            }
            Ok(()) = settings.changed() => configure(&mut uplink, &settings.borrow()),
            () = uplink.advance() => {}
        }
    }
    uplink.spool.sync();
    // One more try of each, at once, whatever the backoff says.
    uplink.rota.begin_round();
    uplink.retry_at = Instant::now();
    let farewell = async {
        while !uplink.is_drained() {
            uplink.advance().await;
            if uplink.session.is_none() && uplink.retry_at > Instant::now() {
                break;
            }
        }
    };
    let _ = timeout(FAREWELL, farewell).await;
    uplink.spool.close();
}

fn take_dated(overflow: &Overflow, dates: &Dates) -> Option<Extent> {
    let extent = overflow.lock().unwrap_or_else(PoisonError::into_inner).take()?;
    let span = extent.span.map(|(from, to)| (dates.date_of(from), dates.date_of(to)));
    Some(Extent { span, ..extent })
}

fn configure(uplink: &mut Uplink, config: &AgentConfig) {
    uplink.spool.set_max_bytes(u64::from(config.spool_max_mib) << 20);
    uplink.redirect(config.targets());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_overflows_gets_the_dates_that_its_batches_would_have_had() {
        let state = tempfile::tempdir().unwrap();
        let dates = Dates::open(state.path(), "boot".into(), false);
        let uptime_ms = crate::clock::uptime_ms() + 5000;
        let mut batch =
            Batch { boot_id: "boot".into(), uptime_ms, to_ms: 5000, ..Batch::default() };
        let (inbox, _batches) = mpsc::channel(1);
        let courier = Courier { inbox, overflow: Overflow::default() };
        courier.send(Batch::default());
        courier.send(batch.clone());
        dates.date(&mut batch);
        assert_eq!(take_dated(&courier.overflow, &dates), Some(Extent::of(&batch)));
    }
}
