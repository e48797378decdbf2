//! The perstep advisor and command line. `docs/architecture.md` gives the way through its modules.

mod access;
mod advice;
mod analysis;
mod api;
mod backup;
mod cli;
mod compare;
mod decisions;
mod delivery;
mod demo;
#[cfg(test)]
mod fuzz;
mod history;
mod html;
mod import;
mod ingest;
mod local;
mod metrics;
mod migrate;
mod outbound;
mod outcomes;
mod parallel;
mod period;
mod planning;
mod recorded;
mod records;
mod render;
mod report;
#[cfg(test)]
mod scenario;
#[cfg(feature = "seed")]
mod seed;
mod server;
mod simulation;
mod store;
mod summariser;
mod supervise;
mod timekeeper;
#[cfg(test)]
mod trial;
mod turns;
mod web;
mod wire;
mod words;

use std::process::ExitCode;

/// Decoded telemetry is mostly small vectors, and the C library's allocator took nearly half of the
/// time spent on it. Its feature `no_thp` is left off: the jobs of `perstep run` would inherit that.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match cli::main() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            cli::say(&format!("perstep: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
