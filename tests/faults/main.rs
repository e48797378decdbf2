//! The promise of `docs/durability.md`, against the real binaries on simulated readings.

mod agents;
mod audit;
#[path = "../e2e/clock.rs"]
mod clock;
mod connection;
mod full_disk;
mod host;
mod kills;
mod power;
mod recorder;
#[allow(dead_code, reason = "the end-to-end tests use the rest")]
#[path = "../e2e/rig.rs"]
mod rig;
mod round;
mod sender;
mod site;
mod truth;
mod volume;
