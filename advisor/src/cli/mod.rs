//! The command line.

mod advice;
mod analyze;
mod backup;
mod client;
mod compare;
mod credentials;
mod delivery;
mod demo;
mod files;
#[cfg(test)]
pub mod fuzz;
mod history;
mod import;
mod live;
mod manuals;
mod migrate;
mod prices;
mod query;
mod remote;
mod report;
mod serve;
mod session;
mod spec;
pub mod values;

use std::io::{self, Write};

use anyhow::Result;
use clap::{Parser, Subcommand};
use perstep_config::service;
use perstep_config::text::printable_lines;
use tracing::Level;

/// Tells what each training step costs on GPUs and TPUs, and what to change.
#[derive(Parser)]
#[command(name = "perstep", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Put two simulated weeks of a GPU and TPU fleet through perstep, and show the advice
    Demo(demo::Args),
    /// Run a command, and give the verdict on it when it ends
    Run(live::RunArgs),
    /// Give the verdict on the jobs that are running on this machine
    Watch(live::WatchArgs),
    /// Give the verdict on a job from its recorded telemetry and logs, or on a fleet from Prometheus
    Analyze(Box<analyze::Args>),
    /// Load recorded history into an advisor
    Import(Box<import::Args>),
    /// Show the accelerators, their shapes, and the prices in force with their origins
    Prices(prices::Args),
    /// Run the advisor, which agents report to and the commands below ask
    Serve(serve::Args),
    /// Make, add and revoke the certificates and tokens of a fleet
    #[command(subcommand)]
    Credentials(credentials::Command),
    /// Show what the fleet cost and where its time went
    Fleet(query::FleetArgs),
    /// List the nodes, with what each cannot measure
    Nodes(query::Args),
    /// List the jobs, the costliest first
    Jobs(query::Args),
    /// Show one job in full
    Job {
        /// The job's id, or its beginning
        id: String,
        #[command(flatten)]
        args: query::Args,
    },
    /// List what to change, the largest saving first; decide on it, and see what came of it
    Advice(advice::Args),
    /// Make the report of any period, as text, HTML, Markdown, JSON or CSV
    Report(report::Args),
    /// Show what the same work would cost on other accelerators
    Compare(Box<compare::Args>),
    /// Show one metric of each device over time
    Series(query::SeriesArgs),
    /// Copy all that an advisor holds into one file, while it serves
    Backup(backup::BackupArgs),
    /// Make a new data directory from a backup
    Restore(backup::RestoreArgs),
    /// Check a backup or a data directory, and name what is damaged
    Verify(backup::VerifyArgs),
    /// Copy a stopped advisor's store into ClickHouse and verify it; run it again to resume
    Migrate(migrate::Args),
    /// Write the man pages and shell completions of perstep and perstep-agent
    Manuals(manuals::Args),
    /// Fill a store with two simulated weeks of a large fleet, for the benchmarks
    #[cfg(feature = "seed")]
    #[command(hide = true, subcommand)]
    Seed(crate::seed::Command),
}

pub fn main() -> Result<()> {
    let command = Cli::parse().command;
    service::log_to_stderr(if matches!(command, Command::Serve(_)) {
        Level::INFO
    } else {
        Level::ERROR
    });
    match command {
        Command::Demo(args) => block_on(demo::run(args)),
        Command::Run(args) => live::run(args),
        Command::Watch(args) => block_on(live::watch(args)),
        Command::Analyze(args) => analyze::run(*args),
        Command::Import(args) => block_on(import::run(*args)),
        Command::Prices(args) => prices::run(args),
        Command::Manuals(args) => manuals::run(args),
        #[cfg(feature = "seed")]
        Command::Seed(command) => print(&crate::seed::run(command)?),
        Command::Serve(args) => block_on(serve::run(args)),
        Command::Credentials(command) => credentials::run(command),
        Command::Backup(args) => block_on(backup::backup(args)),
        Command::Restore(args) => backup::restore(args),
        Command::Verify(args) => backup::verify(args),
        Command::Migrate(args) => migrate::run(args),
        Command::Fleet(args) => block_on(query::fleet(args)),
        Command::Nodes(args) => block_on(query::nodes(args)),
        Command::Jobs(args) => block_on(query::jobs(args)),
        Command::Job { id, args } => block_on(query::job(id, args)),
        Command::Advice(args) => block_on(advice::run(args)),
        Command::Report(args) => block_on(report::run(args)),
        Command::Compare(args) => block_on(compare::run(*args)),
        Command::Series(args) => block_on(query::series(args)),
    }
}

fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(command);
    // Upkeep of the store may be cut off anywhere, so shutdown does not wait for it.
    runtime.shutdown_background();
    outcome
}

/// Writes a result to stdout. A reader that has seen enough, as `head` has, is no failure.
fn print(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(printable_lines(text).as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Writes progress to stderr, which may be closed.
pub fn say(text: &str) {
    let _ = writeln!(io::stderr(), "{}", printable_lines(text.trim_end()));
}

#[derive(clap::Args)]
struct Format {
    /// Print protobuf JSON
    #[arg(long)]
    json: bool,
}

impl Format {
    /// Prints the `perstep.v1` message of this name, as JSON or as `text` words it.
    fn print<M: prost::Message>(
        &self,
        name: &str,
        message: &M,
        text: impl Fn(&M) -> String,
    ) -> Result<()> {
        print(&if self.json { crate::render::json(name, message)? } else { text(message) })
    }
}
