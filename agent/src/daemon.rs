//! The agent as a service: sampler, spool and uplink, with reloads, signals and systemd.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, bail};
use perstep_config::{AgentConfig, service};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::dates::Dates;
use crate::job::Scope;
use crate::release::{self, Warden};
use crate::sampler::{Present, Sampler};
use crate::spool::Spool;
use crate::uplink::{Courier, Rota};
use crate::{clock, node};

/// Longer than the last look and the last attempt to send together. Only a dead disk takes it.
const LONGEST_STOP: Duration = Duration::from_secs(20);

/// Where the spool lies in a state directory.
pub(crate) fn spool_dir(config: &AgentConfig) -> PathBuf {
    config.state_dir.join("spool")
}

/// Runs until SIGTERM or SIGINT. `config` came from `file`, and `flags` amends each new version.
pub async fn run(
    config: AgentConfig,
    file: Option<&Path>,
    flags: impl Fn(AgentConfig) -> AgentConfig + Send + 'static,
) -> anyhow::Result<()> {
    let termination = service::termination().context("cannot handle signals")?;
    // The spool's lock guards the node's id too.
    let mut spool = Spool::open(&spool_dir(&config), u64::MAX)?;
    let node::Identity { id: node_id, copied } = node::identify(&config.state_dir, Path::new("/"))?;
    if copied {
        // Its batches name the node that made them, but its losses would be taken for ours.
        spool.forget_losses();
    }
    let dates = Dates::open(&config.state_dir, clock::boot_id(), copied);
    let must_restart = Warden::new(&config.state_dir).watch()?;
    let sampler = Sampler::start(Scope::Machine, &config, &node_id)?;
    let rota = Rota::new(&node_id, config.targets());
    tracing::info!("node {} is sending to {}", sampler.node.name, rota.current());

    let (publish, mut settings) = watch::channel(config.clone());
    let reload = move |edited| {
        let edited = flags(edited);
        warn_of_restart(&config, &edited);
        publish.send_replace(edited);
    };
    let _watcher = file.map(|file| perstep_config::watch(file, reload)).and_then(|watcher| {
        watcher.inspect_err(|error| tracing::warn!("{error}; edits need a restart")).ok()
    });

    let (courier, mut ended) = Courier::start(spool, dates, rota, settings.clone())?;
    let (stop, stopped) = mpsc::channel();
    let mut said = Said::default();
    let after_tick = move |sampler: &mut Sampler| {
        service::alive();
        said.update(&sampler.present);
        if settings.has_changed().unwrap_or(false) {
            sampler.node = node::describe(&node_id, &settings.borrow_and_update(), Path::new("/"));
        }
    };
    thread::Builder::new().name("sampler".into()).spawn(move || {
        service::ready();
        sampler.run(&stopped, after_tick, |batch| courier.send(batch));
    })?;

    let mut termination = std::pin::pin!(termination);
    let restart = tokio::select! {
        () = &mut termination => false,
        Ok(()) = must_restart => true,
        _ = &mut ended => bail!("sampling or sending has failed"),
    };
    match restart {
        true => tracing::info!("starting afresh, since NVML's library has not unloaded"),
        false => service::stopping(),
    }
    drop(stop);
    let spooled = timeout(LONGEST_STOP, ended).await.ok().and_then(Result::ok);
    // The next program would never learn of a signal that came meanwhile.
    if restart && timeout(Duration::ZERO, termination).await.is_err() {
        return Err(release::start_afresh()).context("cannot start afresh to release NVML");
    }
    spooled.context("the last batch may not have been spooled")
}

fn warn_of_restart(running: &AgentConfig, edited: &AgentConfig) {
    let changes = [
        ("state_dir", running.state_dir != edited.state_dir),
        ("accelerator", running.accelerator != edited.accelerator),
        ("tpu_endpoints", running.tpu_endpoints != edited.tpu_endpoints),
        ("[sources]", running.sources != edited.sources),
        ("[slurm]", running.slurm != edited.slurm),
        ("[kubernetes]", running.kubernetes != edited.kubernetes),
        ("[[step_pattern]]", running.step_patterns != edited.step_patterns),
    ];
    for (setting, _) in changes.into_iter().filter(|(_, changed)| *changed) {
        tracing::warn!("the change to {setting} takes effect only after a restart");
    }
}

/// What the log has been told, so that each thing is said once.
#[derive(Default)]
struct Said {
    devices: Option<usize>,
    /// By source and reading. A fault that comes and goes, or that all devices share, is one line.
    problems: HashSet<(i32, String)>,
}

impl Said {
    fn update(&mut self, present: &Present) {
        if !present.ready {
            return;
        }
        let devices = present.devices.iter().filter(|device| device.slice.is_none()).count();
        if self.devices.replace(devices) != Some(devices) {
            match present.devices.first() {
                Some(first) => tracing::info!("measuring {devices} × {}", first.model),
                None => tracing::warn!(
                    "no accelerator found; still looking (`perstep-agent check` says why)"
                ),
            }
        }
        for problem in &present.problems {
            if self.problems.insert((problem.source, problem.reading.clone())) {
                tracing::info!("cannot measure {}: {}", problem.reading, problem.reason);
            }
        }
    }
}
