//! Reads files that other tools recorded: tables of GPU readings, and training logs.
//!
//! A table is read in passes. The first ones settle what the file leaves open: its `layout`, its
//! decimal mark, its `clock`, its `scales` and which `devices` its rows speak of. Only then are
//! rows given out, so none is ever given under a guess that a later row overturns.

mod clock;
mod devices;
#[cfg(test)]
pub mod fuzz;
mod headerless;
mod host_memory;
mod last_cell;
mod layout;
mod log;
mod loose_names;
mod names;
mod number;
mod piles;
mod records;
mod reshape;
mod reverse;
mod rounds;
mod scales;
mod scrapes;
mod source;
mod succession;
mod table;
#[cfg(test)]
mod tests;
mod time;
mod timeline;
mod units;
mod unpack;

use std::path::Path;

use anyhow::Context;
use perstep_agent::steps::RunFacts;
use perstep_config::StepPattern;
use perstep_proto::v1::{self, Metric};

use source::Source;
pub use source::temporary_file;

const UNDERSTOOD: &str = "perstep reads nvidia-smi --query-gpu CSV, nvidia-smi dmon and dcgmi dmon \
    output (without a header, give --columns), Prometheus text, wandb system metrics, CSV with \
    columns such as timestamp, gpu and gpu_util, TensorBoard event files, and the logs of \
    Composer, DeepSpeed, Hugging Face Trainer, the ImageNet example, Keras, Lightning, llm.c, \
    MaxText, Megatron-LM, MLPerf, MMEngine, nanoGPT, modded-nanogpt, NeMo, timm and torchtitan. \
    For another log, give --step-pattern, or have the script print \"perstep step=N seconds=S\"";

const HALF_WRITTEN: &str = "the last line looks half written and was passed over";

pub enum Item<'a> {
    /// One device's readings over an interval. A device's rows ascend in time and never overlap.
    Row {
        /// Position in [`Recording::devices`].
        device: u32,
        end_ms: i64,
        interval_ms: u32,
        /// As [`Metric::encode`] gives them, in the order of the metrics' numbers.
        values: &'a [(Metric, i64)],
    },
    Step(v1::Step),
}

/// What a file turned out to be.
#[derive(Debug)]
pub struct Recording {
    pub format: &'static str,
    pub devices: Vec<v1::Device>,
    /// Times are Unix times. Otherwise only their differences mean anything.
    pub dated: bool,
    /// Present for a training log.
    pub run: Option<RunFacts>,
    /// What was assumed or passed over, for the user to read.
    pub notes: Vec<String>,
}

/// What a recording may leave open.
#[derive(clap::Args, Clone, Debug, Default)]
#[group(id = "recording")]
pub struct Options {
    /// Time between samples, for files without times [default: 1]
    #[arg(long, value_name = "SECONDS")]
    pub interval: Option<f64>,
    /// Names for a file's columns, such as timestamp,index,utilization.gpu; _ skips a column
    #[arg(long, value_name = "NAMES")]
    pub columns: Option<String>,
    /// How utilization is written in columns that do not say
    #[arg(long, value_enum)]
    pub shares: Option<scales::Shares>,
    /// The decimal mark, where a number such as 1,234 could be read in two ways
    #[arg(long, value_enum)]
    pub decimal: Option<number::Decimal>,
    /// The order in dates such as 01/02/2026
    #[arg(long, value_enum)]
    pub date_order: Option<time::DateOrder>,
    /// How many GPUs take turns in a file whose rows do not name their GPU
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=4096))]
    pub gpus_per_sample: Option<u32>,
    /// The run to read from a wandb export that holds several
    #[arg(long, value_name = "NAME")]
    pub wandb_run: Option<String>,
    /// How to read steps from a log in no known form, such as 'it (?<step>\d+) took (?<ms>\S+)'
    #[arg(long, value_name = "REGEX")]
    pub step_pattern: Vec<StepPattern>,
}

/// Gives the contents of `path`, or of standard input for `-`, to `sink`. After an error, what
/// `sink` was given must be thrown away.
pub fn read(
    path: &Path,
    options: &Options,
    sink: &mut dyn FnMut(Item<'_>),
) -> anyhow::Result<Recording> {
    let stdin = path == Path::new("-");
    let source = if stdin { Source::spool(std::io::stdin().lock()) } else { Source::open(path) };
    source
        .and_then(|source| recognise(&source, options, sink))
        .with_context(|| if stdin { "standard input".into() } else { path.display().to_string() })
}

fn recognise(
    source: &Source,
    options: &Options,
    sink: &mut dyn FnMut(Item<'_>),
) -> anyhow::Result<Recording> {
    let noting = |source: &Source, mut recording: Recording| {
        recording.notes.extend_from_slice(&source.origin.notes);
        recording
    };
    let log = |sink| log::read(source, options, sink).map(|recording| noting(source, recording));
    // A job's log may open with a few lines from nvidia-smi, so steps are looked for first.
    if source.holds_events || log::opens_with_steps(source, options)? {
        return log(sink);
    }
    if scrapes::opens_with_samples(source)? {
        return Ok(noting(source, scrapes::read(source, options, sink)?));
    }
    let rewritten = reshape::table(source, options)?;
    let table = rewritten.as_ref().unwrap_or(source);
    match layout::find(table, options) {
        Ok(Some(layout)) => Ok(noting(table, table::read(table, layout, options, sink)?)),
        Ok(None) => log(sink),
        Err(not_a_table) => log(sink).map_err(|_| not_a_table),
    }
}
