//! What this source cannot measure, in words for `perstep-agent check`.

use std::io;

use perstep_proto::v1::{Problem, Source};

use super::client::Outcome;
use super::placement::Placement;
use super::servers::{Server, Servers};
use crate::source::TPU_ACTIVITY;

const DUTY_AND_MEMORY: &str = "duty and memory use";
const GIVE_ENDPOINT: &str =
    "if the job serves metrics on another port or on a pod's address, pass it as --tpu-endpoint";
const SEE_PROCESSES: &str = "run the agent in the host's pid namespace, as root or with \
                             CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH";

fn problem(reading: &str, reason: impl Into<String>, remedy: &str) -> Problem {
    Problem {
        source: Source::Libtpu.into(),
        device_id: String::new(),
        reading: reading.into(),
        reason: reason.into(),
        remedy: remedy.into(),
    }
}

pub fn crowded() -> Problem {
    let reason = format!("more than {} processes hold one chip", super::holders::MOST_HOLDERS);
    problem("some holders of a chip", reason, "look for a job that forks without end")
}

pub fn cannot_start(error: &io::Error) -> Problem {
    let remedy = "raise the agent's limits on threads and open files, and restart it";
    problem("TPU chips", format!("the TPU source could not start: {error}"), remedy)
}

pub fn no_chips() -> Problem {
    let remedy = "on a TPU host, let the agent see /sys, or pass --tpu-endpoint HOST:PORT";
    problem("TPU chips", "no TPU chips in /sys/bus/pci/devices", remedy)
}

pub fn no_model() -> Problem {
    let reason = "sysfs shows no chips, and their memory size does not tell the model";
    problem("TPU model and price", reason, "name the model with --accelerator, such as v6e-8")
}

pub fn no_real_utilization() -> Problem {
    let remedy = "have the job log its TFLOP/s, as MaxText does; on GKE, pass --gke-tpu-plugin";
    problem(TPU_ACTIVITY, "libtpu's metric server does not report it", remedy)
}

pub fn owners_hidden() -> Problem {
    let reason = "the agent cannot look at every process, so no chip is known to be free";
    problem("who holds the chips", reason, SEE_PROCESSES)
}

pub fn no_driver(device_id: &str) -> Problem {
    let reason = "the chip has no IOMMU group, and so no device file";
    let whole = problem("who holds the chip", reason, "load the vfio-pci driver");
    Problem { device_id: device_id.into(), ..whole }
}

/// For a chip that has an owner and no duty. `server` is the one that speaks for it.
pub fn in_use_without_data(device_id: &str, server: Option<&Server>) -> Problem {
    let (why, remedy) = match server.map(|server| (&server.address, server.reply())) {
        None => ("no metric server reports this chip".into(), GIVE_ENDPOINT),
        Some((address, None)) => {
            (format!("{address} has stopped answering"), "see whether the job is stopped or hung")
        }
        Some((address, Some(_))) => (
            format!("{address} gives no current duty for it, as while a job starts"),
            "wait until the job runs its first program; if it has, upgrade its libtpu",
        ),
    };
    let whole = problem("duty", format!("in use, no data: {why}"), remedy);
    Problem { device_id: device_id.into(), ..whole }
}

/// `idle` says that every chip is known to be free, when no server is to be expected.
pub fn of_servers(servers: &Servers, placement: &Placement, idle: bool) -> Vec<Problem> {
    let remedy = "give libtpu's metric port, usually 8431, as --tpu-endpoint";
    let mut all: Vec<_> =
        servers.refused.iter().map(|cause| problem(DUTY_AND_MEMORY, cause, remedy)).collect();
    let none_present = !servers.all.iter().any(Server::is_present);
    for (position, Server { address, outcome, .. }) in servers.all.iter().enumerate() {
        match outcome {
            Some(Outcome::Answered(reply)) => {
                all.extend(reply.failures.iter().map(|(kind, cause)| {
                    let (name, reading) = kind.names();
                    let reason = format!("{address} did not give {name}: {cause}");
                    problem(reading, reason, "if this lasts, upgrade the job's libtpu")
                }))
            }
            Some(Outcome::Silent(cause)) => all.push(problem(
                DUTY_AND_MEMORY,
                format!("{address} is open but gives no metrics: {cause}"),
                "see whether the job is stopped or hung, and whether this is libtpu's port",
            )),
            // Most ports are unused even while a job runs, so the first stands for all.
            Some(Outcome::Absent(cause)) if position == 0 && none_present && !idle => {
                let others = if servers.all.len() > 1 { " or the other ports" } else { "" };
                all.push(problem(
                    DUTY_AND_MEMORY,
                    format!("no metric server at {address}{others}: {cause}"),
                    &format!("libtpu serves metrics only while a job runs; {GIVE_ENDPOINT}"),
                ));
            }
            _ => {}
        }
        if let Some((_, devices)) = placement.unplaced.iter().find(|(at, _)| *at == position) {
            all.push(problem(
                DUTY_AND_MEMORY,
                format!(
                    "the {devices} devices of {address} cannot be matched to this host's chips"
                ),
                &format!("list every endpoint of this host and no other, and {SEE_PROCESSES}"),
            ));
        }
    }
    if placement.assumed {
        let reason = "a job reports only some of the chips; they are taken to be the first";
        all.push(problem("which chips a job uses", reason, SEE_PROCESSES));
    }
    all
}
