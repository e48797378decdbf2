//! Asks the advisor for the time.

use std::convert::Infallible;
use std::time::Duration;

use perstep_proto::transport::{CLOCK_TOLERANCE_MS, TIME_HEADER};
use tonic::metadata::MetadataMap;

use crate::clock::{self, BOOT_HEADER, WAIT_HEADER};

/// How soon it asks again when it was told to wait, or when its own clock has been set.
const PAUSE: Duration = Duration::from_secs(5);
/// Otherwise it asks each minute. Little is lost by learning late that the advisor's clock was set.
const MOST_PAUSES: u32 = 12;

/// An advisor's answer.
#[derive(Clone, Copy, Debug)]
pub enum Telling {
    /// It does not know the time, or is of a version that does not tell.
    Nothing,
    /// It doubts its clock, and this machine's differs.
    Wait,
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
            Self::Nothing | Self::Wait => None,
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

/// Gives `hear` the time in the headers with which `ask` answers ours: at once, and then now and
/// again until it fails.
pub async fn keep_asking<E, F: Future<Output = Result<MetadataMap, E>>>(
    mut ask: impl FnMut(MetadataMap) -> F,
    mut hear: impl FnMut(Telling),
) -> Result<Infallible, E> {
    loop {
        let (system_ms, asked_ms) = (clock::booted_ms(), clock::uptime_ms());
        let mut ours = MetadataMap::new();
        ours.insert(TIME_HEADER, (system_ms + asked_ms).into());
        if let Ok(boot_id) = clock::boot_id().parse() {
            ours.insert(BOOT_HEADER, boot_id);
        }
        let headers = ask(ours).await?;
        let told = headers.get(TIME_HEADER).and_then(|text| text.to_str().ok()?.parse().ok());
        let told = told.filter(|ms: &i64| jiff::Timestamp::from_millisecond(*ms).is_ok());
        let window = |ms| Window { earliest_ms: ms - clock::uptime_ms(), latest_ms: ms - asked_ms };
        let waits = headers.contains_key(WAIT_HEADER);
        let untold = if waits { Telling::Wait } else { Telling::Nothing };
        hear(told.map(window).map_or(untold, Telling::Boot));
        for _ in 0..MOST_PAUSES {
            tokio::time::sleep(PAUSE).await;
            if waits || (clock::booted_ms() - system_ms).abs() > CLOCK_TOLERANCE_MS {
                break;
            }
        }
    }
}
