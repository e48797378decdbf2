//! `perstep serve`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use perstep_config::{AdvisorConfig, service};
use tokio::sync::watch;

use crate::server::Advisor;

#[derive(Clone, clap::Args)]
pub struct Args {
    /// Settings and prices, reloaded when the file changes
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Tells apart the advisors that share a store [default: the host name]
    #[arg(long, value_name = "NAME", value_parser = AdvisorConfig::check_name)]
    name: Option<String>,
    /// The address for agents and queries [default: 127.0.0.1:7457]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Where to keep the store [default: /var/lib/perstep for root, else ~/.local/state/perstep]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Require TLS and credentials, with the advisor's folder from `perstep credentials create`
    #[arg(long, value_name = "DIR")]
    credentials: Option<PathBuf>,
    /// Go without TLS on any address, and without authentication unless --credentials is given
    #[arg(long)]
    insecure_plaintext: bool,
}

impl Args {
    fn over(&self, config: AdvisorConfig) -> AdvisorConfig {
        for warning in config.price_book().warnings() {
            tracing::warn!("{warning}");
        }
        AdvisorConfig {
            name: self.name.clone().or(config.name),
            listen: self.listen.unwrap_or(config.listen),
            data_dir: self.data_dir.clone().unwrap_or(config.data_dir),
            credentials: self.credentials.clone().or(config.credentials),
            insecure_plaintext: self.insecure_plaintext || config.insecure_plaintext,
            ..config
        }
    }
}

pub async fn run(args: Args) -> Result<()> {
    // The allocator asks for huge pages, of which a long-lived heap leaves much resident and unused.
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    let termination = service::termination()?;
    let first = args.over(perstep_config::load(args.config.as_deref())?);
    let (reloads, config) = watch::channel(first.clone());
    let place = match first.shares_store() {
        true => format!("the ClickHouse database {}", first.clickhouse.database),
        false => first.data_dir.display().to_string(),
    };
    let flags = args.clone();
    let reload = move |next: AdvisorConfig| {
        let next = flags.over(next);
        let fixed = |c: &AdvisorConfig| {
            (c.listen, c.credentials.clone(), c.insecure_plaintext, c.data_dir.clone())
        };
        if fixed(&next) != fixed(&first) {
            tracing::warn!(
                "listen, credentials, insecure_plaintext and data_dir change only at a restart"
            );
        }
        // Who sends reports follows from these, so the running ones stay in force.
        let AdvisorConfig { name, store, clickhouse, .. } = first.clone();
        if (&next.name, next.store, &next.clickhouse) != (&name, store, &clickhouse) {
            tracing::warn!("name, store and [clickhouse] change only at a restart");
        }
        reloads.send_replace(AdvisorConfig { name, store, clickhouse, ..next });
    };
    let _watcher =
        args.config.as_deref().map(|path| perstep_config::watch(path, reload)).transpose()?;

    let advisor = Advisor::start(config).await?;
    tracing::info!(
        "listening on {}://{}, with the store in {place}",
        advisor.scheme,
        advisor.address
    );
    tracing::info!("the dashboard is at {}", advisor.dashboard());
    service::ready();
    advisor.serve_until(termination).await
}
