//! The perstep agent: it measures a node's accelerators and ships the facts to an advisor.
//!
//! Data flows one way: `source` and `job` → `sampler` → `spool` → `uplink`. [`daemon`] runs all of
//! it, [`Embedded`] the part up to the sampler, and [`deliver`] the part after.

mod check;
pub mod cli;
pub mod clock;
pub mod daemon;
mod dates;
mod embed;
#[cfg(test)]
mod fuzz;
mod host;
mod job;
mod mutex;
mod node;
pub mod prometheus;
mod release;
mod rhythm;
mod sampler;
mod scrape;
pub mod source;
mod spool;
pub mod steps;
mod uplink;

pub use check::Checkup;
pub use embed::Embedded;
pub use job::{RUN_VARIABLE, Scope};
pub use uplink::deliver;
