//! `perstep demo`: a simulated fleet, through the real spool, stream, store and rules.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use perstep_agent::clock::wall_ms;
use perstep_config::{AdvisorConfig, service};
use perstep_proto::v1::GetReportRequest;
use tokio::sync::watch;

use super::client::Client;
use super::remote::Remote;
use super::{print, say};
use crate::period::{DAY, WEEK};
use crate::server::Advisor;
use crate::words::count;
use crate::{demo, render, report};

/// With this many, the output fits on a tall screen.
const JOBS_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// End after the advice, and do not go on serving
    #[arg(long)]
    exit: bool,
    /// Write the report into this folder, as report.html, report.md, report.json and report.csv
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<()> {
    let mut termination = Box::pin(service::termination()?);
    if let Some(out) = &args.out {
        fs::create_dir_all(out).with_context(|| format!("cannot make {}", out.display()))?;
    }
    let scratch = tempfile::Builder::new()
        .prefix("perstep-demo-")
        .tempdir()
        .context("cannot make a temporary folder")?;
    let (data_dir, prices) = (scratch.path().join("store"), demo::prices());
    let mut config = AdvisorConfig { data_dir, prices, ..AdvisorConfig::default() };
    let usual = config.listen;
    if args.exit || TcpListener::bind(usual).is_err() {
        config.listen = SocketAddr::new(usual.ip(), 0);
    }
    let advisor = Advisor::start(watch::channel(config.clone()).1).await?;
    tokio::select! {
        outcome = show(&advisor, scratch.path(), args.out.as_deref()) => outcome?,
        () = &mut termination => return Ok(()),
    }
    if args.exit {
        return advisor.serve_until(async {}).await;
    }
    let (weekly, now_ms) = (advisor.weekly.clone(), wall_ms());
    tokio::task::spawn_blocking(move || weekly.replay(&config, now_ms - 2 * WEEK, now_ms))
        .await??;
    let flag = if advisor.address == usual {
        String::new()
    } else {
        format!(" --advisor {}", advisor.address)
    };
    say(&format!(
        "\nThe dashboard of the simulated fleet is at {} until Ctrl-C.\nIn another terminal, try `perstep jobs{flag}`, \
         or nodes, job ID and series duty.",
        advisor.dashboard()
    ));
    advisor.serve_until(termination).await
}

async fn show(advisor: &Advisor, scratch: &Path, out: Option<&Path>) -> Result<()> {
    say("Simulating two weeks of GPU and TPU nodes, and streaming it to an advisor...");
    let address = advisor.address.to_string();
    perstep_agent::deliver(demo::fortnight(wall_ms()), &scratch.join("spool"), &address).await?;
    let summariser = advisor.summariser.clone();
    tokio::task::spawn_blocking(move || summariser.catch_up()).await??;

    // The advisor was not there to see the weeks go by, so it is shown each day's end in turn.
    let now_ms = wall_ms();
    for days_ago in (0..2 * WEEK / DAY).rev() {
        advisor.api.review(now_ms - days_ago * DAY).await?;
    }

    let mut client = Client::connect(&Remote::at(&address), None).await?;
    let (made, jobs) =
        (client.report(GetReportRequest::default()).await?, client.jobs().await?.jobs);
    let [headline, advice] = report::first_screen(&made);
    let shown = &jobs[..JOBS_SHOWN.min(jobs.len())];
    let rest = format!(
        "These are {} of {}, and the best of {}. For the whole report, open the\n\
         report.html that `perstep demo --out DIR` writes, or run `perstep report` while the demo serves.\n",
        shown.len(),
        count(jobs.len() as u64, "job"),
        count(made.recommendation_count, "recommendation"),
    );
    print(&render::sections([headline, render::job::list(shown), advice, rest]))?;
    out.map_or(Ok(()), |out| super::report::write(out, &made))
}
