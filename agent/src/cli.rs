//! The `perstep-agent` command. It is in the library so that `perstep manuals` can describe it.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Error};
use clap::{Args, CommandFactory, Parser, Subcommand};
use perstep_config::text::{printable_json, printable_lines};
use perstep_config::{AgentConfig, MetricsUrl, SourcesConfig, advisor_addresses, catalog, service};
use perstep_proto::transport::{self, AddressError};
use tracing::Level;

use crate::{Checkup, daemon, release};

/// Samples this node's GPUs and TPUs and streams the readings to a perstep advisor.
#[derive(Parser)]
#[command(name = "perstep-agent", version)]
struct Cli {
    /// Read settings from FILE, and again when it changes. A flag overrides its setting
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Args)]
struct Flags {
    /// Where to send readings. HOST:PORT means https if there are credentials. Repeat it, or
    /// separate with commas, to fail over between advisors that share a store [default: 127.0.0.1:7457]
    // Not checked by clap, whose errors repeat the value with any password in it.
    #[arg(long, global = true, value_name = "URL")]
    advisor: Vec<String>,
    /// A folder with a token or a client certificate, and the advisor's authority
    #[arg(long, global = true, value_name = "DIR")]
    credentials: Option<PathBuf>,
    /// Allow the token to go to an http:// address on another machine
    #[arg(long, global = true)]
    insecure_plaintext: bool,
    /// Where to keep the node's id and the spool [default: /var/lib/perstep-agent for root, else
    /// ~/.local/state/perstep-agent]
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The node's name in tables [default: the host name]
    #[arg(long, global = true, value_name = "NAME")]
    node: Option<String>,
    /// libtpu's metric server. Repeat it, or separate several with commas
    #[arg(long, global = true, value_name = "HOST:PORT", value_delimiter = ',', value_parser = address)]
    tpu_endpoint: Vec<String>,
    /// The model of devices that do not name their own, such as tpu-v6e
    #[arg(long, global = true, value_name = "NAME", value_parser = accelerator)]
    accelerator: Option<String>,
    #[command(flatten)]
    sources: SourceFlags,
}

// The flags that name other programs' metrics, which `perstep run` and `watch` take too. A doc
// comment here would replace those commands' help.
#[derive(Args)]
pub struct SourceFlags {
    /// Read tensor activity from this node's dcgm-exporter, usually 127.0.0.1:9400
    #[arg(long, global = true, value_name = "URL")]
    dcgm_exporter: Option<MetricsUrl>,
    /// Read TensorCore utilization from this node's GKE TPU device plugin, usually on port 2112
    #[arg(long, global = true, value_name = "URL")]
    gke_tpu_plugin: Option<MetricsUrl>,
    /// Read tokens served from a vLLM server on this node. Repeat it, or separate several with commas
    #[arg(long, global = true, value_name = "URL", value_delimiter = ',')]
    vllm: Vec<MetricsUrl>,
}

impl SourceFlags {
    /// A flag overrides its setting.
    pub fn amend(&self, config: &mut SourcesConfig) {
        config.dcgm_exporter = self.dcgm_exporter.clone().or(config.dcgm_exporter.take());
        config.gke_tpu_plugin = self.gke_tpu_plugin.clone().or(config.gke_tpu_plugin.take());
        if !self.vllm.is_empty() {
            config.vllm.clone_from(&self.vllm);
        }
    }
}

#[derive(Subcommand)]
enum Command {
    /// Show what this node can and cannot measure, why, and how to fix that
    Check {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Make the running agent let go of NVML, so that the NVIDIA driver can be upgraded
    Release(Patience),
    /// Make the agent load NVML again after `release`
    Resume(Patience),
}

#[derive(Args)]
struct Patience {
    /// Fail if the agent has not confirmed within this time
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    timeout: u64,
}

impl Flags {
    fn amend(&self, mut config: AgentConfig) -> AgentConfig {
        if !self.advisor.is_empty() {
            config.advisors.clone_from(&self.advisor);
        }
        config.credentials = self.credentials.clone().or(config.credentials);
        config.insecure_plaintext |= self.insecure_plaintext;
        config.state_dir = self.state_dir.clone().unwrap_or(config.state_dir);
        config.node = self.node.clone().or(config.node);
        config.accelerator = self.accelerator.clone().or(config.accelerator);
        if !self.tpu_endpoint.is_empty() {
            config.tpu_endpoints.clone_from(&self.tpu_endpoint);
        }
        self.sources.amend(&mut config.sources);
        config
    }
}

fn address(typed: &str) -> Result<String, AddressError> {
    transport::endpoint(typed).map(|_| typed.into())
}

fn accelerator(typed: &str) -> Result<String, String> {
    catalog::require(typed).map(|_| typed.into())
}

/// The flags and subcommands, with their help.
pub fn definition() -> clap::Command {
    Cli::command()
}

pub fn main() -> ExitCode {
    match Cli::try_parse().map(run) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(error)) => {
            let _ =
                writeln!(io::stderr(), "perstep-agent: {}", printable_lines(&format!("{error:#}")));
            ExitCode::FAILURE
        }
        Err(usage) => {
            let _ = usage.print();
            ExitCode::from(u8::from(usage.use_stderr()))
        }
    }
}

fn run(Cli { config: file, mut flags, command }: Cli) -> anyhow::Result<()> {
    service::log_to_stderr(if command.is_some() { Level::ERROR } else { Level::INFO });
    if !flags.advisor.is_empty() {
        flags.advisor =
            advisor_addresses(&flags.advisor).map_err(Error::msg).context("--advisor")?;
    }
    let config = flags.amend(perstep_config::load(file.as_deref())?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        match command {
            None => daemon::run(config, file.as_deref(), move |edited| flags.amend(edited)).await,
            Some(Command::Check { json }) => check(&config, json).await,
            Some(Command::Release(Patience { timeout })) => {
                print(&format!("{}\n", release::release(&config, Duration::from_secs(timeout))?))
            }
            Some(Command::Resume(Patience { timeout })) => {
                print(&format!("{}\n", release::resume(&config, Duration::from_secs(timeout))?))
            }
        }
    });
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

async fn check(config: &AgentConfig, json: bool) -> anyhow::Result<()> {
    let checkup = Checkup::run(config).await?;
    let text = match json {
        true => printable_json(&format!("{:#}\n", checkup.to_json())),
        false => printable_lines(&checkup.to_string()),
    };
    print(&text)
}

fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
