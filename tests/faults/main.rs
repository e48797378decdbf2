//! The promise of `docs/durability.md`, against the real binaries on simulated readings.

mod agents;
mod audit;
mod clickhouse;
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

// The demo's fleet, and what it needs of the advisor's source.
#[allow(dead_code, reason = "the advisor uses the rest")]
#[path = "../../advisor/src/demo/fleet.rs"]
mod demo;
#[allow(dead_code, reason = "the advisor uses the rest")]
#[path = "../../advisor/src/period.rs"]
mod period;
#[allow(dead_code, reason = "the advisor uses the rest")]
#[path = "../../advisor/src/simulation/mod.rs"]
mod simulation;
mod words {
    pub const GIB: f64 = (1u64 << 30) as f64;
}
