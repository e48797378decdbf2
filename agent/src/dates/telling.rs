//! Asks the advisor for the time.

use std::convert::Infallible;
use std::time::Duration;

use perstep_proto::transport::{CLOCK_TOLERANCE_MS, TIME_HEADER};
use tonic::metadata::MetadataMap;

use crate::clock;

/// Clocks part only when one is set, and nothing is lost by learning of that a little late.
const INTERVAL: Duration = Duration::from_secs(60);

/// An advisor's answer.
#[derive(Clone, Copy, Debug)]
pub enum Telling {
    /// It doubts its own clock, or is of a version that does not tell.
    Nothing,
    Boot(Window),
}

/// When this machine booted by the advisor's clock. It is as wide as the answer was slow.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub earliest_ms: i64,
    pub latest_ms: i64,
}

impl Telling {
    pub(super) fn boot(self) -> Option<Window> {
        match self {
            Self::Nothing => None,
            Self::Boot(window) => Some(window),
        }
    }
}

impl Window {
    pub(super) fn allows(self, booted_ms: i64) -> bool {
        (self.earliest_ms - CLOCK_TOLERANCE_MS..=self.latest_ms + CLOCK_TOLERANCE_MS)
            .contains(&booted_ms)
    }

    pub(super) fn middle(self) -> i64 {
        self.earliest_ms.midpoint(self.latest_ms)
    }
}

/// Gives `hear` the time in the headers that `ask` fetches: at once, and then now and again until
/// it fails.
pub async fn keep_asking<E, F: Future<Output = Result<MetadataMap, E>>>(
    mut ask: impl FnMut() -> F,
    mut hear: impl FnMut(Telling),
) -> Result<Infallible, E> {
    loop {
        let asked_ms = clock::uptime_ms();
        let headers = ask().await?;
        let told = headers.get(TIME_HEADER).and_then(|text| text.to_str().ok()?.parse().ok());
        let told = told.filter(|ms: &i64| jiff::Timestamp::from_millisecond(*ms).is_ok());
        let window = |ms| Window { earliest_ms: ms - clock::uptime_ms(), latest_ms: ms - asked_ms };
        hear(told.map(window).map_or(Telling::Nothing, Telling::Boot));
        tokio::time::sleep(INTERVAL).await;
    }
}
