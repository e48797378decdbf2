//! `perstep-agent release` and `resume`. Each gives what to tell its user.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use perstep_config::AgentConfig;

use super::{RELEASED, RELEASING, REQUEST};
use crate::{daemon, node, spool};

const POLL: Duration = Duration::from_millis(50);

pub fn release(config: &AgentConfig, patience: Duration) -> anyhow::Result<&'static str> {
    let folder = &config.state_dir;
    ensure!(
        is_running(config)?,
        "no agent is running on {}; if one runs elsewhere, give its --config or --state-dir",
        folder.display()
    );
    // Root may be writing in another user's folder, so an existing name is never followed.
    match File::create_new(folder.join(REQUEST)) {
        // Without the boot id the request is only harder to end.
        Ok(mut file) => drop(file.write_all(node::boot_id(Path::new("/")).as_bytes())),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error).with_context(|| no_access(folder)),
    }
    if !wait_until(patience, || folder.join(RELEASED).exists()) {
        let cause = match folder.join(RELEASING).exists() {
            true => "a call to the driver has not returned",
            false => "the agent has not answered",
        };
        bail!(
            "NVML is not released after {} s: {cause}. The request stands, so run this again to \
             go on waiting, or stop the agent, or withdraw it with `perstep-agent resume`",
            patience.as_secs()
        );
    }
    Ok("NVML is released. GPUs are not measured until `perstep-agent resume` or a reboot.")
}

pub fn resume(config: &AgentConfig, patience: Duration) -> anyhow::Result<&'static str> {
    let folder = &config.state_dir;
    let running = is_running(config)?;
    let withdrawn = match fs::remove_file(folder.join(REQUEST)) {
        Ok(()) => true,
        Err(error) if error.kind() == ErrorKind::NotFound => false,
        Err(error) => return Err(error).with_context(|| no_access(folder)),
    };
    if !running {
        ensure!(withdrawn, "no agent is running on {}, and none is released", folder.display());
        return Ok("No agent is running. The next to start will load NVML.");
    }
    let resumed = || [RELEASING, RELEASED].iter().all(|name| !folder.join(name).exists());
    ensure!(
        wait_until(patience, resumed),
        "the request is withdrawn, but the agent has not answered in {} s; see its log",
        patience.as_secs()
    );
    Ok(match withdrawn {
        true => "The agent is loading NVML again. `perstep nodes` shows what it measures.",
        false => "NVML was not released.",
    })
}

fn is_running(config: &AgentConfig) -> anyhow::Result<bool> {
    spool::is_claimed(&daemon::spool_dir(config)).with_context(|| no_access(&config.state_dir))
}

fn no_access(folder: &Path) -> String {
    format!("cannot write to {}, as only root and the agent's user may", folder.display())
}

fn wait_until(patience: Duration, done: impl Fn() -> bool) -> bool {
    let began = Instant::now();
    while !done() && began.elapsed() < patience {
        thread::sleep(POLL);
    }
    done()
}
