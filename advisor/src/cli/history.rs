//! The `--prometheus` halves of `perstep import` and `perstep analyze`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use perstep_agent::clock::wall_ms;
use perstep_config::prices::{PriceBook, Provider};
use perstep_config::{Policy, service};
use perstep_proto::v1::{self, Assessment, GetReportRequest, Grouping, Report};
use tokio::task::spawn_blocking;

use super::import::Sender;
use super::remote::Remote;
use super::{Format, say, values};
use crate::analysis::{fleet, job};
use crate::api::Queries;
use crate::history::bookmark::Bookmark;
use crate::history::{self, Access, Credentials, Defaults, Found, SLOT, Server, Window};
use crate::period::{HOUR, MINUTE, Period, WEEK, floor, timestamp};
use crate::store::Store;
use crate::store::sled::SledStore;
use crate::summariser::Summariser;
use crate::words::count;
use crate::{ingest, render};

const TOKEN_VARIABLE: &str = "PERSTEP_PROMETHEUS_TOKEN";
const BASIC_VARIABLE: &str = "PERSTEP_PROMETHEUS_BASIC_AUTH";
/// Samples younger than this may still be on their way to the server.
const SETTLING: i64 = MINUTE;
/// With this many of each, the output fits on a few screens.
const SHOWN: usize = 10;
const UNKNOWABLE: &str = "scraped readings show no steps, no data stalls and no memory peaks between \
                          samples; run perstep-agent on the nodes for those";

#[derive(clap::Args)]
#[group(id = "history")]
pub struct Args {
    /// Read dcgm-exporter's and GKE's TPU series from this Prometheus or VictoriaMetrics
    #[arg(long, value_name = "URL")]
    prometheus: Option<String>,
    /// The start: a span before now such as 30d, or a date [default: 7 days before the end]
    #[arg(long, value_name = "WHEN", value_parser = values::since, requires = "prometheus")]
    since: Option<i64>,
    /// The end, in the same forms [default: now]
    #[arg(long, value_name = "WHEN", value_parser = values::since, requires = "prometheus")]
    until: Option<i64>,
    /// Only the series with these labels, such as 'cluster="a",Hostname=~"gpu-.*"'
    #[arg(long, value_name = "MATCHERS", requires = "prometheus")]
    selector: Option<String>,
    /// The cluster of series that have no cluster label
    #[arg(long, value_name = "NAME", requires = "prometheus")]
    cluster: Option<String>,
    /// A file with a bearer token, in place of $PERSTEP_PROMETHEUS_TOKEN
    #[arg(long, value_name = "FILE", requires = "prometheus")]
    token_file: Option<PathBuf>,
    /// A file with USER:PASSWORD, in place of $PERSTEP_PROMETHEUS_BASIC_AUTH
    #[arg(long, value_name = "FILE", requires = "prometheus", conflicts_with = "token_file")]
    basic_auth_file: Option<PathBuf>,
    /// Trust the authorities in this PEM file too
    #[arg(long, value_name = "FILE", requires = "prometheus")]
    ca_file: Option<PathBuf>,
}

impl Args {
    pub fn is_given(&self) -> bool {
        self.prometheus.is_some()
    }

    fn period(&self) -> Result<Period> {
        let to = floor(self.until.unwrap_or(i64::MAX).min(wall_ms() - SETTLING), SLOT);
        let from = self.since.unwrap_or(to - WEEK);
        ensure!(from < to, "--since must lie before --until, and more than a minute ago");
        ensure!(from >= ingest::EARLIEST_MS, "--since must not lie before 2015");
        Ok(Period::new(floor(from, HOUR), to))
    }

    fn credentials(&self) -> Result<Option<Credentials>> {
        let line = |text: String| {
            text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()
        };
        let read = |path: &Path| {
            let text = fs::read_to_string(path);
            text.map(line).with_context(|| format!("cannot read {}", path.display()))
        };
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty()).map(line);
        Ok(match (&self.token_file, &self.basic_auth_file) {
            (Some(path), _) => Some(Credentials::Token(read(path)?)),
            (_, Some(path)) => Some(Credentials::Basic(read(path)?)),
            _ => match (variable(TOKEN_VARIABLE), variable(BASIC_VARIABLE)) {
                (Some(_), Some(_)) => {
                    bail!("set only one of {TOKEN_VARIABLE} and {BASIC_VARIABLE}")
                }
                (token, basic) => token.map(Credentials::Token).or(basic.map(Credentials::Basic)),
            },
        })
    }

    fn server(&self) -> Result<Server> {
        Server::new(Access {
            url: self.prometheus.clone().unwrap_or_default(),
            selector: self.selector.clone().unwrap_or_default(),
            credentials: self.credentials()?,
            ca_file: self.ca_file.clone(),
        })
    }

    pub fn defaults(&self, provider: Option<Provider>, accelerator: Option<String>) -> Defaults {
        Defaults { cluster: self.cluster.clone().unwrap_or_default(), provider, accelerator }
    }
}

fn shown(ms: i64) -> String {
    render::moment(Some(timestamp(ms)))
}

fn nothing_in(period: Period) -> anyhow::Error {
    anyhow!(
        "the server has no series of dcgm-exporter or of GKE's TPU plugin, such as \
         DCGM_FI_DEV_GPU_UTIL, from {} to {}; check --since and any --selector",
        shown(period.from),
        shown(period.to)
    )
}

/// Hands each window to `take`, with a bar on a terminal and else a line for each tenth.
async fn read(
    server: Server,
    defaults: Defaults,
    period: Period,
    mut take: impl AsyncFnMut(Window) -> Result<()>,
) -> Result<Found> {
    let style = ProgressStyle::with_template("Reading {wide_bar} {percent}%, {eta} left {msg}")?;
    let bar = ProgressBar::new(period.ms().unsigned_abs()).with_style(style);
    let bar = bar.with_finish(indicatif::ProgressFinish::AndClear);
    bar.tick();
    let (mut found, mut tenths) = (Found::default(), 0);
    let (mut windows, mut until_ms) = (history::read(server, defaults, period), period.from);
    while let Some(window) = windows.recv().await {
        let window = window?;
        until_ms = window.until_ms;
        window.batches.iter().for_each(|batch| found.add(batch));
        take(window).await?;
        let done = until_ms - period.from;
        bar.set_position(done.unsigned_abs());
        bar.set_message(found.amount());
        if bar.is_hidden() && 10 * done / period.ms() > tenths {
            tenths = 10 * done / period.ms();
            say(&format!("Read up to {} ({}%).", shown(until_ms), 100 * done / period.ms()));
        }
    }
    ensure!(until_ms == period.to, "the reading stopped at {}", shown(until_ms));
    Ok(found)
}

pub async fn import(args: Args, defaults: Defaults, advisor: &Remote) -> Result<()> {
    let (server, period) = (args.server()?, args.period()?);
    let mut sender = Sender::connect(advisor).await?;
    let [url, selector] = [&args.prometheus, &args.selector].map(|it| it.as_deref().unwrap_or(""));
    let Defaults { cluster, provider, accelerator } = &defaults;
    let provider = provider.map(|provider| provider.to_string()).unwrap_or_default();
    let accelerator = accelerator.as_deref().unwrap_or_default();
    let bookmark = Bookmark::new(
        &bookmarks(),
        &[&advisor.address(), url, selector, cluster, &provider, accelerator],
    );
    let rest = Period::new(bookmark.done(period).to, period.to);
    if rest != period {
        let (time, path) = (shown(rest.from), bookmark.path.display());
        say(&format!("Resuming at {time}. To begin afresh, remove {path}."));
    }
    let (mut resumable, mut unwritable) = (rest != period, false);
    let send = async |window: Window| {
        sender.send(window.batches).await?;
        match bookmark.set(Period::new(period.from, window.until_ms)) {
            Ok(()) => resumable = true,
            Err(error) if !std::mem::replace(&mut unwritable, true) => say(&format!(
                "This import cannot be resumed, only repeated: cannot write {}: {error}",
                bookmark.path.display()
            )),
            Err(_) => {}
        }
        Ok(())
    };
    let found = read(server, defaults, rest, send).await.map_err(|error| match resumable {
        true => anyhow!("{error:#}\nThe same command goes on from where this one stopped."),
        false => error,
    })?;
    bookmark.remove();
    let Some(covered) = found.covered else {
        ensure!(rest != period, nothing_in(period));
        return super::print("There was nothing more to import.\n");
    };
    let notes: String =
        found.notes(rest).iter().map(|it| render::paragraph("Note: ", it)).collect();
    let rest_of = if rest == period { "" } else { "the remaining " };
    super::print(&format!(
        "Imported {rest_of}{}, from {} to {}.\n{notes}See it with `perstep report --since {}`.\n",
        found.amount(),
        shown(covered.from),
        shown(covered.to),
        jiff::Timestamp::from_millisecond(period.from)?,
    ))
}

fn bookmarks() -> PathBuf {
    let own = env::var_os("XDG_STATE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    let state = own.or_else(|| Some(env::home_dir()?.join(".local/state")));
    state.unwrap_or_default().join("perstep-import")
}

/// Imports into a store of its own, so that a month of a large fleet need not fit in memory.
pub async fn analyze(
    args: Args,
    defaults: Defaults,
    (prices, policy): (PriceBook, Policy),
    out: Option<PathBuf>,
    format: Format,
) -> Result<()> {
    let (server, period, termination) = (args.server()?, args.period()?, service::termination()?);
    if let Some(out) = &out {
        fs::create_dir_all(out).with_context(|| format!("cannot make {}", out.display()))?;
    }
    let scratch = tempfile::Builder::new().prefix("perstep-analyze-").tempdir();
    let scratch = scratch.context("cannot make a temporary folder")?;
    let store: Arc<dyn Store> = Arc::new(SledStore::open(&scratch.path().join("store"))?);
    let keep = async |window: Window| {
        let store = store.clone();
        let work = move || {
            store.append(&window.batches)?;
            Summariser::new(store).catch_up()
        };
        spawn_blocking(work).await?
    };
    let found = tokio::select! {
        found = read(server, defaults, period, keep) => found?,
        () = termination => bail!("interrupted"),
    };
    let covered = found.covered.ok_or_else(|| nothing_in(period))?;
    let queries = Queries { store, prices, policy, now_ms: covered.to };
    let (mut assessment, report) =
        assess(&queries, covered, out.is_some()).map_err(|it| anyhow!("{}", it.message()))?;
    assessment.notes = found.notes(period).into_iter().chain([UNKNOWABLE.into()]).collect();
    format.print("Assessment", &assessment, text)?;
    out.zip(report).map_or(Ok(()), |(out, report)| super::report::write(&out, &report))
}

fn assess(
    queries: &Queries,
    period: Period,
    with_report: bool,
) -> Result<(Assessment, Option<Report>), tonic::Status> {
    let mut books = queries.books(period, None)?;
    let (advice, records) = (queries.advice_in_force(&mut books)?, queries.records(&books)?);
    let assessment = Assessment {
        fleet: Some(fleet::fleet(&books, &records, Grouping::Unspecified)),
        jobs: job::runs(&books, &records).into_iter().map(|run| run.job).collect(),
        recommendations: advice.recommendations,
        abstentions: advice.abstentions,
        notes: Vec::new(),
    };
    let period = Some(v1::Period { start_time: Some(timestamp(period.from)), end_time: None });
    let request = with_report.then(|| GetReportRequest { period, ..GetReportRequest::default() });
    Ok((assessment, request.map(|it| queries.report(it)).transpose()?.and_then(|it| it.report)))
}

fn text(assessment: &Assessment) -> String {
    let Assessment { fleet, jobs, recommendations: advice, notes, .. } = assessment;
    let cut = (jobs.len().max(advice.len()) > SHOWN).then(|| {
        format!(
            "of {} and {}, at most {SHOWN} each are shown; --json gives all, and --out DIR a report",
            count(jobs.len() as u64, "job"),
            count(advice.len() as u64, "recommendation")
        )
    });
    render::sections([
        fleet.as_ref().map(render::fleet::summary).unwrap_or_default(),
        render::job::list(&jobs[..SHOWN.min(jobs.len())]),
        render::advice::list(&advice[..SHOWN.min(advice.len())], &[]),
        cut.iter().chain(notes).map(|note| render::paragraph("Note: ", note)).collect(),
    ])
}
