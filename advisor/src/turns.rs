//! Lets a few costly requests run at once and a few more wait, and refuses the rest at once.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;

/// Enough for a room of people who open the dashboard together.
pub const MOST_WAITING: usize = 32;

pub struct Turns {
    what: &'static str,
    at_once: usize,
    running: Arc<Semaphore>,
    waiting: Semaphore,
}

impl Turns {
    pub fn new(what: &'static str, at_once: usize) -> Self {
        let running = Arc::new(Semaphore::new(at_once));
        Self { what, at_once, running, waiting: Semaphore::new(MOST_WAITING) }
    }

    /// Waits in order of arrival. A caller that goes away gives up its place.
    pub async fn take(&self) -> Result<OwnedSemaphorePermit, Status> {
        let Self { what, at_once, .. } = self;
        let busy = || {
            Status::resource_exhausted(format!(
                "the advisor is at its limit of {what}, {at_once} running and {MOST_WAITING} \
                 waiting; try again shortly"
            ))
        };
        let _place = self.waiting.try_acquire().map_err(|_| busy())?;
        self.running.clone().acquire_owned().await.map_err(|_| busy())
    }
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Waker};

    use super::*;

    #[tokio::test]
    async fn past_the_queue_a_query_is_refused_and_one_that_leaves_makes_room() {
        let turns = Turns::new("queries", 1);
        let running = turns.take().await.unwrap();
        let mut queue = Vec::from_iter((0..MOST_WAITING).map(|_| Box::pin(turns.take())));
        for waiting in &mut queue {
            assert!(waiting.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        }
        let refusal = turns.take().await.unwrap_err();
        assert_eq!(refusal.code(), tonic::Code::ResourceExhausted);
        assert!(refusal.message().contains("1 running and 32 waiting"), "{refusal}");
        drop((queue, running));
        assert!(turns.take().await.is_ok());
    }
}
