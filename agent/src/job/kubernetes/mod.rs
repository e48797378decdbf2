//! Kubernetes. Cgroups give a process's pod, the log folders its name and output, the kubelet its
//! devices, and the API, where it is read, its owner and address. Each may be missing.

mod api;
mod cgroup;
mod cluster;
mod devices;
mod folders;
#[cfg(test)]
pub(crate) mod fuzz;
mod kubelet;
mod link;
mod objects;
mod owners;
mod pods;
mod problems;
#[cfg(test)]
mod tests;

use std::fmt;

use perstep_config::KubernetesConfig;
use perstep_proto::v1::{Device, Problem};

use self::api::Api;
use self::cluster::Cluster;
use self::folders::Folder;
use self::link::Link;
use self::pods::Pods;
use super::command::label;
use super::scheduler::{Allocation, Candidate, Identity, Scheduler, Survey};

/// How often a machine that shows no sign of Kubernetes is looked at again.
const DISCOVERY_PERIOD_MS: i64 = 10_000;
/// An allocation shows after the kubelet's next reply, and the look that follows it.
const LAG_MS: i64 = kubelet::PERIOD.as_millis() as i64 + 1_000;

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
struct PodName {
    namespace: String,
    name: String,
}

impl fmt::Display for PodName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.namespace, self.name)
    }
}

pub struct Kubernetes {
    config: KubernetesConfig,
    node: String,
    /// Absent until there is something to talk to.
    link: Option<Link>,
    next_discovery_ms: i64,
    pods: Pods,
    /// As of the last survey that had a pod to look for.
    folders: Vec<Folder>,
}

impl Kubernetes {
    /// `node` is the agent's name for this machine.
    pub fn new(config: &KubernetesConfig, node: &str) -> Self {
        Self {
            config: config.clone(),
            node: config.node_name.clone().unwrap_or_else(|| node.to_lowercase()),
            link: None,
            next_discovery_ms: i64::MIN,
            pods: Pods::default(),
            folders: Vec::new(),
        }
    }

    /// A machine that is no Kubernetes node gets no thread, no connection and no complaint.
    fn discover(&mut self, now_ms: i64) -> Result<(), Problem> {
        if self.link.is_some() || now_ms < self.next_discovery_ms {
            return Ok(());
        }
        let KubernetesConfig { api, pod_resources_socket: socket, .. } = &self.config;
        let configured = self.config != KubernetesConfig::default();
        if !(configured || socket.exists() || !self.pods.by_uid.is_empty()) {
            self.next_discovery_ms = now_ms + DISCOVERY_PERIOD_MS;
            return Ok(());
        }
        let api = api.clone().map(|address| Api { address, config: self.config.clone() });
        let cluster = api.map(|api| Cluster::new(api, self.node.clone()));
        let socket = Some(socket.clone()).filter(|path| !path.as_os_str().is_empty());
        let link = Link::start(socket, cluster).map_err(|error| problems::cannot_start(&error))?;
        self.link = Some(link);
        Ok(())
    }

    /// Brings the pods up to date, and says what stood in the way.
    fn listen(&mut self, now_ms: i64) -> Vec<Problem> {
        let mut problems = Vec::from_iter(self.discover(now_ms).err());
        let (kubelet, cluster) = self.link.as_ref().map_or_else(Default::default, |link| {
            (link.kubelet.borrow().clone(), link.cluster.borrow().clone())
        });
        let KubernetesConfig { pod_logs, pod_resources_socket: socket, .. } = &self.config;
        problems.extend(kubelet.failure.map(|cause| problems::kubelet(socket, &cause)));
        problems.extend(cluster.problems);
        if !(kubelet.grants.is_empty() && self.pods.by_uid.is_empty()) {
            match folders::list(pod_logs) {
                Ok(folders) => self.folders = folders,
                Err(error) => problems.push(problems::pod_logs(pod_logs, &error)),
            }
        }
        self.pods.update(now_ms, &kubelet.grants, &self.folders, &cluster.pods);
        self.ask();
        problems
    }

    fn ask(&self) {
        let wanted = self.pods.wanted();
        if let Some(link) = self.link.as_ref().filter(|link| *link.wanted.borrow() != wanted) {
            link.wanted.send_replace(wanted);
        }
    }
}

impl Scheduler for Kubernetes {
    fn survey(&mut self, now_ms: i64, devices: &[Device]) -> Survey {
        let mut survey = Survey { problems: self.listen(now_ms), ..Survey::default() };
        survey.logs = self.pods.logs();
        let reads_api = self.config.api.is_some();
        for (uid, pod) in &self.pods.by_uid {
            let (Some(grant), Some(name)) = (&pod.grant, &pod.name) else { continue };
            let (names, unknown) = devices::resolve(&grant.ids, devices);
            survey.problems.extend(unknown.first().map(|id| problems::unknown_device(name, id)));
            survey.allocations.push(Allocation { job: pod.job(uid, reads_api), devices: names });
            if pod.has_tpus() {
                let servers = pod.description.iter().flat_map(|known| &known.metric_servers);
                survey.tpu_endpoints.extend(servers.cloned());
            }
        }
        if !reads_api && self.pods.by_uid.values().any(|pod| pod.has_tpus()) {
            survey.problems.push(problems::api_is_off());
        }
        survey
    }

    fn claim(&mut self, process: &Candidate) -> Option<Identity> {
        let place = process.cgroups.iter().find_map(|path| cgroup::place(path))?;
        let (stat, pod_logs) = (process.lineage.first()?, &self.config.pod_logs);
        let pod = self.pods.by_uid.entry(place.pod_uid.clone()).or_default();
        if !pod.processes.iter().any(|(_, known)| known.pid == stat.pid) {
            pod.processes.push((process.table.clone(), stat.clone()));
            let container =
                place.container_id.and_then(|id| folders::container_name(pod_logs, &id));
            pod.containers.extend(container);
            let folders = folders::list(pod_logs).unwrap_or_default();
            pod.learn(folders.iter().find(|folder| folder.uid == place.pod_uid), None);
        }
        let mut job = pod.job(&place.pod_uid, self.config.api.is_some());
        if let Some(workload) = process.environment.get("PERSTEP_WORKLOAD") {
            job.workload = label(workload);
        }
        self.ask();
        Some(job)
    }

    fn lag_ms(&self) -> i64 {
        LAG_MS
    }
}
