//! `perstep migrate`.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use perstep_config::AdvisorConfig;

use super::backup::contents;
use super::{print, say};
use crate::migrate::{CHUNK_BYTES, Migration, Outcome, Stage};
use crate::store::Store;
use crate::store::clickhouse::ClickHouseStore;
use crate::store::sled::SledStore;
use crate::words::count;

/// It may run for hours with its output in a log, so progress is a line now and then.
const BETWEEN_LINES: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The advisor's settings, whose [clickhouse] table names the target
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The store of a stopped advisor [default: data_dir in the settings]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

pub fn run(Args { config, data_dir }: Args) -> Result<()> {
    let config: AdvisorConfig = perstep_config::load(config.as_deref())?;
    let (folder, target) = (data_dir.unwrap_or(config.data_dir), config.clickhouse);
    ensure!(!target.urls.is_empty(), "give --config a file with urls under [clickhouse]");
    let (shown, database) = (folder.display(), &target.database);
    let failure = || format!("cannot migrate {shown} to the database {database}");
    say(&format!("Checking {shown}"));
    let source = SledStore::open_existing(&folder).with_context(failure)?;

    let last = Cell::new(None::<(Stage, Instant)>);
    let progress = |stage, done: u64, all: u64| {
        let is_soon = last.get().is_some_and(|it| it.0 == stage && it.1.elapsed() < BETWEEN_LINES);
        if !is_soon || done == all {
            last.set(Some((stage, Instant::now())));
            let verb = if stage == Stage::Copying { "Copied" } else { "Compared" };
            say(&format!("{verb} {done} of {}", count(all, "record")));
        }
        Ok(())
    };
    let open_target = || Ok(Arc::new(ClickHouseStore::open(&target)?) as Arc<dyn Store>);
    let (open_target, progress) = (&open_target, &progress);
    let migration = Migration { source: &source, open_target, chunk_bytes: CHUNK_BYTES, progress };
    let Outcome { found, was_done, differences: (named, differing) } =
        migration.run().with_context(failure)?;
    if differing > 0 {
        named.iter().for_each(|difference| say(difference));
        bail!(
            "the database {database} has at least {} from {shown}, so no advisor starts on it; run \
             this again to copy those once more, or drop the database and begin anew",
            count(differing as u64, "difference")
        );
    }
    if let Some(fault) = found.faults.first() {
        let faults = count(found.faults.len() as u64, "fault");
        say(&format!("The copy has the store's {faults}, which `perstep verify` lists: {fault}"));
    }
    let verb = if was_done { "An earlier run migrated" } else { "Migrated" };
    print(&format!(
        "{verb} {shown} to the database {database}, and read it all back: {}\n",
        contents(&found)
    ))
}
