//! From facts to figures. Everything here is pure: values in, values out, no clock and no I/O.
//!
//! Batches merge into [`facts`]; facts are summed into [`evidence`] by the minute; evidence moves
//! on the [`lives`] of jobs and is judged into a [`ledger`] by the hour; ledgers are priced into
//! [`books`], from which come the figures of a [`job`] and of the [`fleet`].

pub mod account;
pub mod books;
mod causes;
pub mod condition;
pub mod course;
mod drops;
mod edges;
pub mod evidence;
pub mod facts;
pub mod figure;
pub mod fleet;
mod gaps;
mod hang;
pub mod job;
mod job_book;
pub mod jobs;
pub mod ledger;
pub mod lives;
pub mod loader;
pub mod namesakes;
pub mod nodes;
pub mod payers;
mod peers;
pub mod positions;
pub mod pricing;
pub mod ranks;
pub mod reports;
mod rhythm;
mod serving;
mod silences;
pub mod steps;
pub mod stock;
mod tally;
mod tariff;
pub mod timeline;
pub mod track;
pub mod twins;
mod unknowns;
pub mod utilization;

pub use causes::{LONG_IDLE, QUIET_DUTY};
pub use payers::{job_id, nameless_holder, part_ids};

#[cfg(test)]
mod tests;
