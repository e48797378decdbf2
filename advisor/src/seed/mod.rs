//! `perstep seed`, for the benchmarks: fills a store with two simulated weeks of a large fleet.
//!
//! A small fleet's week goes through the real pipeline. Its ledgers, jobs and nodes are then
//! repeated under other names, so only its own jobs have samples and evidence.

mod copy;
mod fleet;
mod series;

use std::fs::File;
use std::io::BufWriter;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use perstep_agent::clock::wall_ms;
use perstep_config::AdvisorConfig;
use serde_json::json;

use self::copy::Replica;
use crate::analysis::jobs::{Jobs, Parts};
use crate::api::Queries;
use crate::period::{HOUR, Period, SECOND, WEEK, floor};
use crate::store::Store;
use crate::store::sled::SledStore;
use crate::summariser::Summariser;
use crate::{demo, simulation};

/// A report sets its week beside the one before.
const WEEKS: i64 = 2;
const COPY_DEVICES: usize = fleet::NODES * fleet::NODE_DEVICES as usize;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a store with a week of 40 devices, and print its end and its jobs' ids as JSON
    Sample {
        /// A folder that does not exist yet
        data_dir: PathBuf,
        /// Write the devices' duty here, in VictoriaMetrics's JSON lines
        #[arg(long, value_name = "FILE")]
        series: PathBuf,
    },
    /// Repeat such a store's summaries for a larger fleet, and for the week before
    Repeat {
        data_dir: PathBuf,
        /// Rounded up to a multiple of 40
        devices: usize,
    },
}

/// Gives what to print.
pub fn run(command: Command) -> Result<String> {
    let config = AdvisorConfig { prices: demo::prices(), ..AdvisorConfig::default() };
    match command {
        Command::Sample { data_dir, series } => {
            ensure!(!data_dir.exists(), "{} exists already", data_dir.display());
            let file = File::create(&series)
                .with_context(|| format!("cannot make {}", series.display()))?;
            let store: Arc<dyn Store> = Arc::new(SledStore::open(&data_dir)?);
            let end = floor(wall_ms(), HOUR);
            let batches = simulation::batches(fleet::machines(), Period::new(end - WEEK, end), 0);
            let batches = Vec::from_iter(batches);
            batches.chunks(100).try_for_each(|some| store.append(some))?;
            Summariser::new(store.clone()).catch_up()?;
            // The second upkeep seals the head.
            [end - HOUR, end]
                .into_iter()
                .try_for_each(|ms| store.maintain(ms, config.retention))?;
            let jobs = Jobs::from(parts(&*store)?);
            series::write(&batches, &jobs, BufWriter::new(file))?;
            let ids = Vec::from_iter(jobs.iter().map(|job| &job.id));
            Ok(format!("{}\n", json!({"end": end / SECOND, "jobs": ids})))
        }
        Command::Repeat { data_dir, devices } => {
            let store: Arc<dyn Store> = Arc::new(SledStore::open_existing(&data_dir)?);
            repeat(&*store, devices.div_ceil(COPY_DEVICES))?;
            // An advisor that has been running remembers its advice.
            let (prices, policy) = (config.price_book(), config.policy());
            Queries { store, prices, policy, now_ms: wall_ms() }.review()?;
            Ok(String::new())
        }
    }
}

fn parts(store: &dyn Store) -> Result<Parts> {
    Ok(store.jobs("")?.into_iter().map(|job| (job.id.clone(), job)).collect())
}

fn repeat(store: &dyn Store, count: usize) -> Result<()> {
    let copies = |weeks_ago| {
        (0..count).map(move |number| Replica { number, weeks_ago }).filter(|it| !it.is_original())
    };
    let (nodes, ticket, mut ledgers) = (store.nodes()?, store.backlog(1)?.ticket, Vec::new());
    let is_sample = nodes.len() == fleet::NODES && nodes[0].id() == fleet::node_name(0, 0);
    let week =
        nodes.first().and_then(|node| node.life()).filter(|life| is_sample && life.ms() == WEEK);
    let (week, parts) = (week.context("that is no store from `seed sample`")?, parts(store)?);
    store.ledgers(week, None, &mut |ledger| ledgers.push(ledger))?;
    for copy in copies(WEEKS - 1) {
        let nodes = Vec::from_iter(nodes.iter().map(|node| copy.node(node.clone())));
        store.commit(ticket, &nodes, &[], &[])?;
    }
    for weeks_ago in (0..WEEKS).rev() {
        for copy in copies(weeks_ago) {
            let jobs = Vec::from_iter(parts.values().map(|job| copy.job(job.clone())));
            store.commit(ticket, &[], &jobs, &[])?;
        }
        for hour in ledgers.chunk_by(|a, b| a.start_ms == b.start_ms) {
            let all = |copy: Replica| hour.iter().map(move |ledger| copy.ledger(ledger.clone()));
            store.put_ledgers(&Vec::from_iter(copies(weeks_ago).flat_map(all)), &[])?;
        }
    }
    Ok(())
}
