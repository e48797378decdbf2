//! The FILE half of `perstep import`.

use std::path::PathBuf;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use perstep_config::prices::Provider;

use super::import::Sender;
use super::remote::Remote;
use super::values;
use crate::period::timestamp;
use crate::recorded::{Given, Placement, Upload};
use crate::words::count;
use crate::{import, render};

/// At ten samples a second, this many batches of one GPU take some 50 MB.
const BATCHES_AT_ONCE: usize = 64;

#[derive(clap::Args)]
#[group(id = "file-import")]
pub struct Args {
    /// Recordings and training logs of one job; - is standard input
    #[arg(
        required_unless_present = "prometheus",
        conflicts_with = "prometheus",
        value_name = "FILE"
    )]
    files: Vec<PathBuf>,
    /// How many GPUs or TPU chips the job held
    #[arg(long, value_name = "N", conflicts_with = "prometheus", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    devices: Option<u32>,
    /// The machine, for files that do not name theirs
    #[arg(long, value_name = "NAME", conflicts_with = "prometheus", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    node: Option<String>,
    /// When the files without dates began, such as 2026-07-01T09:30:00Z
    #[arg(long, value_name = "TIME", conflicts_with = "prometheus", value_parser = start)]
    start: Option<i64>,
    #[command(flatten, next_help_heading = "Where a file is ambiguous")]
    reading: import::Options,
}

/// A span before now would put the same file at another time on each import.
fn start(text: &str) -> Result<i64, String> {
    let fixed = text.parse::<jiff::Span>().is_err();
    let ms = values::since(text).ok().filter(|_| fixed);
    ms.ok_or_else(|| "give a date and time such as 2026-07-01T09:30:00Z".into())
}

pub async fn import(
    args: Args,
    accelerator: Option<String>,
    provider: Option<Provider>,
    advisor: &Remote,
) -> Result<()> {
    let mut sender = Sender::connect(advisor).await?;
    let given = Given { accelerator, devices: args.devices };
    let placement = Placement { node: args.node, start_ms: args.start, provider };
    let mut upload = Upload::read(&args.files, &args.reading, &given, &placement)?;
    let style = ProgressStyle::with_template("Sending {wide_bar} {percent}%, {eta} left")?;
    let bar =
        ProgressBar::new(upload.batches).with_style(style).with_finish(ProgressFinish::AndClear);
    loop {
        let batches = upload.take(BATCHES_AT_ONCE)?;
        let sent = batches.len() as u64;
        if sent == 0 {
            break;
        }
        sender.send(batches).await?;
        bar.inc(sent);
    }
    drop(bar);
    let notes: String = upload.notes.iter().map(|it| render::paragraph("Note: ", it)).collect();
    let [from, to] =
        [upload.time.from, upload.time.to].map(|ms| render::moment(Some(timestamp(ms))));
    let steps = match upload.steps {
        0 => String::new(),
        steps => format!(" and {}", count(steps as u64, "step report")),
    };
    super::print(&format!(
        "Imported the job {}: {}{steps}, from {from} to {to}.\n{notes}See it with `perstep jobs --since {}`.\n",
        perstep_config::text::printable(&upload.name),
        count(upload.devices, "device"),
        jiff::Timestamp::from_millisecond(upload.time.from)?
            .to_zoned_datetime(jiff::tz::TimeZone::UTC)
            .date(),
    ))
}
