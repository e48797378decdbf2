//! Connection settings that agents, clients and the advisor agree on, and the one way to connect.

mod address;
mod connection;
mod credentials;
mod fault;
mod greeting;
mod target;

use std::time::Duration;

pub use address::{AddressError, endpoint, is_loopback_host, may_hold_secret};
pub use connection::{ANSWER_DEADLINE, Connection};
pub use credentials::{certificates, roots};
pub use fault::Fault;
pub use target::Target;

/// Where the advisor listens unless told otherwise.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7457";
/// The largest batch, encoded. A node with eight GPUs sends a few kilobytes.
pub const MAX_BATCH_BYTES: usize = 4 << 20;
/// The longest interval that a batch or one of its samples may cover.
pub const MAX_INTERVAL_MS: i64 = 3_600_000;
/// The start of 2015. An earlier time comes from a clock that was never set.
pub const EARLIEST_MS: i64 = 1_420_070_400_000;
/// A wrong time zone or date makes a clock this fast; anything further ahead would never expire.
pub const MOST_AHEAD_MS: i64 = 2 * 86_400_000;
/// Clocks that differ by no more agree. It is about one batch, and far more than NTP leaves.
pub const CLOCK_TOLERANCE_MS: i64 = 5_000;
/// The response header of `Push` in which the advisor tells the time.
pub const TIME_HEADER: &str = "perstep-time-ms";
/// How often each end pings, so that a half-open connection is noticed.
pub const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(20);
/// How long a ping may go unanswered.
pub const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(20);

/// The innermost cause of an error. tonic's outer ones say only "transport error".
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.last().unwrap_or(error).to_string()
}
