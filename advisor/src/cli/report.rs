//! `perstep report`: the report of any period, on stdout or in a folder.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use clap::builder::NonEmptyStringValueParser;
use perstep_proto::v1::{GetReportRequest, Period, Report, Team};

use super::client::Client;
use super::remote::Remote;
use super::{Format, delivery, print, say, values};
use crate::period::timestamp;
use crate::{render, report};

#[derive(clap::Args)]
#[group(id = "report")]
pub struct Args {
    #[command(flatten)]
    advisor: Remote,
    /// The start: a span before now such as 30d, or a date [default: 7 days before the end]
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    /// The end, in the same forms. A date means the start of that day [default: now]
    #[arg(long, value_name = "WHEN")]
    until: Option<String>,
    /// The zone of the dates given and shown, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    /// Only the jobs of this Slurm account or Kubernetes namespace. It may be repeated
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    account: Vec<String>,
    /// Only the jobs of this user, beside those of any --account. It may be repeated
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    user: Vec<String>,
    /// List the weekly reports that the advisor has made, and how their deliveries went
    #[arg(long, conflicts_with_all = MAKING)]
    list: bool,
    /// Have the advisor send a test message to each destination of the weekly report
    #[arg(long, conflicts_with = "list", conflicts_with_all = MAKING)]
    test: bool,
    #[command(flatten)]
    output: Output,
}

/// The flags that only making a report takes.
const MAKING: [&str; 7] = ["since", "until", "time_zone", "account", "user", "format", "out"];

#[derive(clap::Args)]
#[group(multiple = false)]
struct Output {
    /// What to print [default: text]
    #[arg(long, value_enum)]
    format: Option<Form>,
    /// The same as --format json
    #[arg(long)]
    json: bool,
    /// Write report.html, report.md, report.json and report.csv into this folder, and print nothing
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Form {
    Text,
    Html,
    Markdown,
    Json,
    Csv,
}

const FILES: [(&str, Form); 4] = [
    ("report.html", Form::Html),
    ("report.md", Form::Markdown),
    ("report.json", Form::Json),
    ("report.csv", Form::Csv),
];

impl Form {
    fn of(self, made: &Report) -> Result<String> {
        Ok(match self {
            Self::Text => report::text(made),
            Self::Html => report::html(made),
            Self::Markdown => report::markdown(made),
            Self::Json => render::json("Report", made)?,
            Self::Csv => report::csv(made),
        })
    }
}

impl Output {
    fn give(&self, made: &Report) -> Result<()> {
        let form = if self.json { Form::Json } else { self.format.unwrap_or(Form::Text) };
        match &self.out {
            Some(folder) => write(folder, made),
            None => print(&form.of(made)?),
        }
    }
}

pub async fn run(args: Args) -> Result<()> {
    let format = Format { json: args.output.json };
    if args.list {
        return delivery::list(&args.advisor, format).await;
    }
    if args.test {
        return delivery::test(&args.advisor, format).await;
    }
    let time_zone = args.time_zone.unwrap_or_default();
    let zone = report::time_zone(&time_zone).map_err(anyhow::Error::msg)?;
    let time = |flag: &str, text: &Option<String>| {
        let parse = |text: &String| {
            let ms = values::moment(text, &zone);
            ms.map(timestamp).map_err(|why| anyhow!("{flag} {text:?}: {why}"))
        };
        text.as_ref().map(parse).transpose()
    };
    let (start_time, end_time) = (time("--since", &args.since)?, time("--until", &args.until)?);
    let team = Team { name: String::new(), accounts: args.account, users: args.user };
    let request = GetReportRequest {
        period: Some(Period { start_time, end_time }),
        team: Some(team).filter(|team| *team != Team::default()),
        time_zone,
    };
    let ask = async |request| Client::connect(&args.advisor, None).await?.report(request).await;
    let made = ask(request.clone()).await?;
    args.output.give(&made)?;
    if report::has_strangers(&made) {
        let fleet = ask(GetReportRequest { team: None, ..request }).await?;
        report::misspellings(&made, &fleet).iter().for_each(|hint| say(hint));
    }
    Ok(())
}

/// Writes the report's files into a folder, which is made if need be.
pub fn write(folder: &Path, made: &Report) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    for (name, form) in FILES {
        let path = folder.join(name);
        fs::write(&path, form.of(made)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    say(&format!("Wrote {} into {}.", FILES.map(|(name, _)| name).join(", "), folder.display()));
    Ok(())
}
