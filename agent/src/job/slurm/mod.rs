//! Slurm. A process is a job's by its cgroup or its step's daemon. Its variables only describe the
//! job, since they outlive it in whatever inherits them.

mod cgroups;
mod controller;
mod facts;
#[cfg(test)]
pub(crate) mod fuzz;
mod hostlist;
mod local;
mod numbering;
mod place;
mod records;
mod scontrol;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use perstep_config::{GpuOrder, SlurmConfig};
use perstep_proto::stable_id;
use perstep_proto::v1::{self, Device, DeviceKind, Problem};

use super::process::ProcessTable;
use super::scheduler::{Allocation, Candidate, Identity, Logs, Scheduler, Survey};
use super::user;
use crate::{clock, node};
use controller::{Asker, Controller};
use facts::Facts;
use local::{LocalJob, LocalJobs};
use numbering::Numbering;
use place::Place;

/// Reading the cgroup tree is costly, and what it shows is backdated. The end of a job, or a device
/// in the hands of a new one, prompts a reading sooner.
const SCAN_PERIOD_MS: i64 = 10_000;

pub struct Slurm {
    table: ProcessTable,
    boot_id: String,
    node: String,
    gpu_order: Option<GpuOrder>,
    /// Read anew whenever the node has had no job.
    numbering: Option<Numbering>,
    local: LocalJobs,
    scan_ms: i64,
    controller: Option<Controller>,
    /// Jobs that a process outside any job's cgroup says that it is in, until the controller has
    /// been asked.
    hinted: BTreeSet<String>,
    /// The cluster that jobs here have named, for those that cannot be read.
    cluster: Option<String>,
    /// By id. A key stands once it is given, whatever is learnt later.
    settled: BTreeMap<String, Identity>,
}

pub fn start(config: &SlurmConfig, root: &Path) -> Box<dyn Scheduler> {
    Box::new(Slurm::new(config, root, scontrol::program(config.scontrol.clone())))
}

impl Slurm {
    pub(super) fn new(config: &SlurmConfig, root: &Path, show: scontrol::Show) -> Self {
        let short_name = || node::host_name().split('.').next().unwrap_or_default().to_owned();
        let node = config.node.clone().unwrap_or_else(short_name);
        let period_ms = i64::from(config.interval_seconds) * 1000;
        let controller = config.enabled.then(|| {
            let started = Controller::start(Asker::new(show, node.clone()), period_ms);
            started.inspect_err(|error| tracing::warn!("cannot start asking Slurm: {error}")).ok()
        });
        Self {
            table: ProcessTable::new(root),
            boot_id: node::boot_id(root),
            node,
            gpu_order: config.gpu_order,
            numbering: None,
            local: LocalJobs::default(),
            scan_ms: 0,
            controller: controller.flatten(),
            hinted: BTreeSet::new(),
            cluster: None,
            settled: BTreeMap::new(),
        }
    }

    fn listed(&self) -> impl Iterator<Item = (&String, &Facts)> {
        self.controller.iter().flat_map(|controller| &controller.answer).flat_map(|a| &a.jobs)
    }

    fn local(&self, id: &str) -> Option<&LocalJob> {
        self.local.0.values().filter(|job| job.id == id).max_by_key(|job| job.started_ms)
    }

    /// Whether the controller is about to say more of this job.
    fn awaits(&self, id: &str) -> bool {
        let is_due = |c: &Controller| c.failure.is_none() && !c.asked.contains(id);
        place::is_number(id) && self.controller.as_ref().is_some_and(is_due)
    }

    /// All that is known of a job. The controller's word comes first, unless it is of an earlier
    /// attempt.
    fn facts(&self, id: &str) -> Facts {
        let own = self.local(id).map(|job| job.facts.clone()).unwrap_or_default();
        let is_current = |job: &Facts| job.restarts >= own.restarts || job.start == own.start;
        let listed = self.listed().find(|(of, job)| *of == id && is_current(job));
        let facts = match listed {
            Some((_, listed)) => Facts { gpus: listed.gpus.clone(), ..listed.clone().or(own) },
            None => own,
        };
        Facts { cluster: facts.cluster.or_else(|| self.cluster.clone()), ..facts }
    }

    fn identity(&mut self, id: &str) -> Identity {
        let facts = self.facts(id);
        self.cluster.clone_from(&facts.cluster);
        let mut job = facts.identity(id, &self.boot_id);
        let settled = self.settled.get(id).filter(|settled| settled.attempt >= job.attempt);
        if job.user.is_empty() {
            let known = settled.map(|job| job.user.clone()).filter(|user| !user.is_empty());
            job.user = known.or_else(|| facts.uid.map(user::name)).unwrap_or_default();
        }
        if let Some(Identity { key, attempt, started_ms, .. }) = settled.cloned() {
            job = Identity { key, attempt, started_ms, ..job };
        } else {
            let stated = facts.start.map(|s| s * 1000 - clock::wall_ms() + clock::uptime_ms());
            let seen = self.local(id).and_then(|job| job.started_ms);
            job.started_ms = stated.into_iter().chain(seen).min();
            job.provisional = facts.start.is_none() && self.awaits(id);
        }
        if !job.provisional {
            self.settled.insert(id.into(), job.clone());
        }
        job
    }

    /// A process outside the job's cgroup, as on a node that has none, is the job's if the
    /// controller confirms that the job runs here for the same user.
    fn confirm(&mut self, process: &Candidate) -> Option<Identity> {
        let id = process.environment.get("SLURM_JOB_ID")?;
        if self.listed().any(|(of, job)| of == id && job.uid.is_some() && job.uid == process.uid) {
            return Some(self.identity(id));
        }
        let own = process.lineage.first().filter(|_| self.awaits(id))?;
        self.hinted.insert(id.clone());
        let key =
            stable_id([self.boot_id.clone(), own.pid.to_string(), own.started_ms.to_string()]);
        let launcher = v1::Launcher::Process;
        Some(Identity { launcher, key, provisional: true, ..Identity::default() })
    }

    fn problems(&self, allocates_slices: bool) -> Vec<Problem> {
        let controller = self.controller.as_ref();
        let failure = controller.and_then(|controller| controller.failure.as_deref());
        let hides = controller.is_some_and(|c| c.answer.as_ref().is_some_and(|a| a.hides_jobs));
        let problem = |(reason, remedy): (&str, &str)| Problem {
            source: v1::Source::Proc.into(),
            reading: "Slurm allocations".into(),
            reason: reason.into(),
            remedy: remedy.into(),
            ..Problem::default()
        };
        let all = [
            failure.map(|cause| (cause, "check `scontrol` and `node` under [slurm]")),
            hides.then_some((
                "GPUs are allocated to jobs that scontrol does not show",
                "make the agent's user an operator in Slurm, or take `jobs` out of PrivateData",
            )),
            allocates_slices.then_some((
                "Slurm's numbers do not say which MIG slice is meant, so only those in use count",
                "",
            )),
        ];
        all.into_iter().flatten().map(problem).collect()
    }
}

impl Scheduler for Slurm {
    fn survey(&mut self, now_ms: i64, devices: &[Device]) -> Survey {
        if now_ms >= self.scan_ms || self.local.may_have_lost_one(&self.table) {
            self.local.scan(&self.table);
            self.scan_ms = now_ms + SCAN_PERIOD_MS;
        }
        let with_gpus = self.local.0.values().filter(|job| job.has_devices());
        let mut ids: BTreeSet<String> = with_gpus.map(|job| job.id.clone()).collect();
        let mut wanted = &ids | &std::mem::take(&mut self.hinted);
        wanted.retain(|id| place::is_number(id));
        if let Some(controller) = &mut self.controller {
            controller.poll(now_ms, wanted);
        }
        ids.extend(self.listed().map(|(id, _)| id.clone()));
        self.settled.retain(|id, _| ids.contains(id));
        self.numbering.take_if(|_| ids.is_empty());

        let gpus = devices.iter().filter(|device| device.kind() == DeviceKind::Gpu).count();
        let has_slices = devices.iter().any(|device| device.slice.is_some());
        let mut survey = Survey::default();
        for id in &ids {
            let (job, numbers) = (self.identity(id), self.facts(id).gpus);
            let pids = self.local(id).map(|job| job.batch_pids()).unwrap_or_default();
            survey.logs.push(Logs { key: job.key.clone(), files: Vec::new(), pids });
            let read = || Numbering::read(self.table.root(), &self.node, self.gpu_order);
            let numbering = self.numbering.get_or_insert_with(read);
            let numbers = numbers.into_iter().filter(|_| !has_slices);
            let devices = numbers.filter_map(|number| numbering.name(number, gpus)).collect();
            survey.allocations.push(Allocation { job, devices });
        }
        let answer = self.controller.as_ref().and_then(|controller| controller.answer.as_ref());
        survey.drain_reason = answer.and_then(|answer| answer.node.drain_reason.clone());
        Survey { problems: self.problems(has_slices && !ids.is_empty()), ..survey }
    }

    fn claim(&mut self, process: &Candidate) -> Option<Identity> {
        let of_cgroup = process.cgroups.iter().filter_map(|path| Place::of_cgroup(path));
        let of_daemon = || process.lineage.iter().find_map(|s| Place::of_daemon(process.table, s));
        let Some(place) = of_cgroup.max_by_key(|place| place.step.len()).or_else(of_daemon) else {
            return self.confirm(process);
        };
        if !self.local.0.contains_key(&place.job) {
            // Its script may say more than this process does, and the key is made only once.
            self.local.scan(&self.table);
        }
        let id = self.local.add(&place, process).id.clone();
        Some(self.identity(&id))
    }

    fn lag_ms(&self) -> i64 {
        let period_ms = self.controller.as_ref().map_or(0, |controller| controller.period_ms);
        2 * period_ms.max(SCAN_PERIOD_MS)
    }
}
