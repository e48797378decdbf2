//! Simulated nodes, whose every value depends only on the seed, the node and the time.

mod chance;
mod jobs;
pub mod node;
mod signals;
