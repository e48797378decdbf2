//! Sends the same simulated readings to an advisor and to its peers, for the benchmarks.
//!
//! Every value depends only on the seed, the node and the time. So two runs give the same samples,
//! and a run that begins where another ended continues it.

mod advisor;
mod plan;
#[cfg(test)]
mod tests;
mod totals;
mod victoria;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::plan::Plan;

/// Sends a simulated fleet's readings, and prints their totals as JSON
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    plan: Plan,
    #[command(subcommand)]
    receiver: Receiver,
}

#[derive(Subcommand)]
enum Receiver {
    /// Push batches to an advisor, on a connection for each node
    Advisor {
        /// HOST:PORT
        address: String,
        /// End early when the standard input does
        #[arg(long)]
        until_eof: bool,
    },
    /// Send the batches' samples to VictoriaMetrics by remote write
    Victoria {
        /// HOST:PORT
        address: String,
        /// Give a series' labels once for all its samples in a batch. vmagent repeats them
        #[arg(long)]
        grouped: bool,
    },
}

fn main() -> Result<()> {
    let Arguments { plan, receiver } = Arguments::parse();
    let totals = match receiver {
        Receiver::Advisor { address, until_eof } => advisor::send(plan, &address, until_eof)?,
        Receiver::Victoria { address, grouped } => victoria::send(plan, &address, grouped)?,
    };
    println!("{}", totals.json());
    Ok(())
}
