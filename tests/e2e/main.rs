//! End-to-end tests of the real binaries, as separate processes on loopback.
//!
//! They need both binaries built, which `cargo test --workspace` does.

mod access;
mod backup;
mod clock;
mod compare;
mod dashboard;
mod decisions;
mod delivery;
mod failover;
mod file_import;
mod fleet;
mod gate;
mod guard;
mod health;
mod history;
mod hostile;
mod kube_apiserver;
mod kubernetes;
mod launchers;
mod limits;
mod logs;
mod metrics;
mod nodes;
mod one_shot;
mod ranks;
mod recordings;
mod report;
mod rig;
mod service;
mod sources;
