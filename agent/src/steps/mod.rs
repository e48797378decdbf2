//! Training progress, read from what a job prints.
//!
//! A `stream` of bytes becomes `lines`, taken out of their `envelope` if they have one, and a
//! `dialect` turns lines into reports. TensorBoard's `events` give reports too. `sequence` decides
//! which reports are new steps. `follow` finds and reads the files of running jobs.

mod choice;
mod dialect;
mod envelope;
mod events;
mod follow;
#[cfg(test)]
pub(crate) mod fuzz;
mod history;
mod lines;
mod merger;
mod pool;
mod prefix;
mod reader;
mod sequence;
mod stream;

pub use events::is_event_file;
pub use follow::{Follower, Progress, Watched};
pub(crate) use merger::Merger;
pub use reader::{LogReader, RunFacts};

/// Whether a log is read from the start of its run. Only then can warm-up be told from the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Beginning {
    Seen,
    Missed,
}
