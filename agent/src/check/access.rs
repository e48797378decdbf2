//! Whether the agent can reach what it needs besides the devices.

use std::fs;
use std::path::Path;

use perstep_config::AgentConfig;
use perstep_proto::transport::{Fault, Target};
use rustix::fs::{Access, access};

use crate::{daemon, spool, uplink};

/// The kernel gives its first pid namespace this fixed inode.
const HOST_PID_NAMESPACE: &str = "pid:[4026531836]";
/// `CAP_DAC_READ_SEARCH` and `CAP_SYS_PTRACE`, which together open other users' descriptors.
const CAPABILITIES: u64 = 1 << 2 | 1 << 19;

pub struct Finding {
    pub detail: String,
    /// Present when something is wrong.
    pub remedy: Option<&'static str>,
}

pub fn processes(root: &Path) -> Finding {
    let proc = root.join("proc");
    let contained =
        fs::read_link(proc.join("self/ns/pid")).is_ok_and(|ns| ns != *HOST_PID_NAMESPACE);
    let as_service = Some("run the agent from its systemd unit, or as root");
    let (detail, remedy) = if contained {
        let remedy = "share the host's pids: --pid=host in Docker, hostPID in Kubernetes";
        ("only this container's are visible; other jobs get no name and no steps", Some(remedy))
    } else if !proc.join("1/stat").exists() {
        ("other users' are hidden; their jobs get no name and no steps", as_service)
    } else if !may_read_others(&proc) {
        ("all are visible, but other users' steps and PERSTEP_WORKLOAD cannot be read", as_service)
    } else {
        ("all are visible, with their logs", None)
    };
    Finding { detail: detail.into(), remedy }
}

fn may_read_others(proc: &Path) -> bool {
    let status = fs::read_to_string(proc.join("self/status")).unwrap_or_default();
    let held = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let held = held.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    held.is_some_and(|held| held & CAPABILITIES == CAPABILITIES)
}

pub fn state_dir(config: &AgentConfig) -> Finding {
    let spool = daemon::spool_dir(config);
    let nearest = spool.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    let name = config.state_dir.display();
    let fault = match (spool::verify(&spool), access(nearest, Access::WRITE_OK | Access::EXEC_OK)) {
        (Err(error), _) => format!("{error:#}"),
        (_, Err(error)) => format!("{name} cannot be written: {error}"),
        _ => return Finding { detail: format!("{name} is writable"), remedy: None },
    };
    Finding {
        detail: fault,
        remedy: Some("check as the agent's user, or name another with --state-dir"),
    }
}

/// Tries all at once. One that fails is worth mending even while another answers.
pub async fn advisors(targets: Vec<Target>) -> anyhow::Result<Finding> {
    let probe =
        |target| tokio::spawn(async move { advisor(&target, uplink::probe(&target).await) });
    let (mut details, mut remedy) = (Vec::new(), None);
    for probing in Vec::from_iter(targets.into_iter().map(probe)) {
        let finding = probing.await?;
        details.push(finding.detail);
        remedy = remedy.or(finding.remedy);
    }
    Ok(Finding { detail: details.join("; "), remedy })
}

fn advisor(address: &Target, probed: Result<(), Fault>) -> Finding {
    match probed {
        Ok(()) => Finding { detail: format!("{address} answers"), remedy: None },
        Err(Fault { cause, remedy: remedy @ Some(_) }) => {
            Finding { detail: format!("cannot send to {address}: {cause}"), remedy }
        }
        Err(Fault { cause, remedy: None }) => Finding {
            detail: format!("{address} does not answer: {cause}"),
            remedy: Some(
                "start `perstep serve`, or name another with --advisor; readings are spooled meanwhile",
            ),
        },
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn what_keeps_processes_from_view_is_named() {
        for (namespace, shows_init, capabilities, words) in [
            ("pid:[4026532999]", true, "80004", "container"),
            (HOST_PID_NAMESPACE, false, "0", "hidden"),
            (HOST_PID_NAMESPACE, true, "80000", "cannot be read"),
            (HOST_PID_NAMESPACE, true, "80004", "with their logs"),
        ] {
            let root = tempfile::tempdir().unwrap();
            let at = |name: &str| root.path().join("proc").join(name);
            fs::create_dir_all(at("self/ns")).unwrap();
            fs::create_dir(at(if shows_init { "1" } else { "2" })).unwrap();
            let _ = fs::write(at("1/stat"), "");
            symlink(namespace, at("self/ns/pid")).unwrap();
            fs::write(at("self/status"), format!("CapEff:\t{capabilities}\n")).unwrap();
            let detail = processes(root.path()).detail;
            assert!(detail.contains(words), "{detail}");
        }
    }
}
