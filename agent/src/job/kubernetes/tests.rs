//! The whole of it against a scripted kubelet and API server.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fake_kube::{FakeNode, Pod, owner};
use perstep_proto::v1::DeviceKind;
use serde_json::json;

use super::*;
use crate::clock;
use crate::job::process::ProcessTable;
use crate::job::scheduler::{DeviceName, Logs};

const GPU: &str = "nvidia.com/gpu";

fn settings(node: &FakeNode, api: bool) -> KubernetesConfig {
    KubernetesConfig {
        pod_logs: node.path("pods"),
        pod_resources_socket: node.path("kubelet.sock"),
        api: api.then(|| node.api_url().try_into().unwrap()),
        node_name: None,
        token_file: node.path("token"),
        ca_file: node.path("ca.crt"),
    }
}

fn start(config: &KubernetesConfig) -> Kubernetes {
    Kubernetes::new(config, "Node-1")
}

#[track_caller]
fn survey_until(kubernetes: &mut Kubernetes, holds: impl Fn(&Survey) -> bool) -> Survey {
    let gpu = Device { id: "GPU-a".into(), kind: DeviceKind::Gpu.into(), ..Device::default() };
    let began = Instant::now();
    loop {
        let survey = kubernetes.survey(clock::uptime_ms(), std::slice::from_ref(&gpu));
        if holds(&survey) {
            return survey;
        }
        assert!(began.elapsed() < Duration::from_secs(90), "gave up at {survey:#?}");
        sleep(Duration::from_millis(50));
    }
}

fn settled(count: usize) -> impl Fn(&Survey) -> bool {
    move |survey| {
        survey.allocations.len() == count && survey.allocations.iter().all(|a| !a.job.provisional)
    }
}

fn complains(words: &str) -> impl Fn(&Survey) -> bool {
    move |survey| survey.problems.iter().any(|problem| problem.reason.contains(words))
}

/// Claims this test's own process, as if it were in `pod`.
fn claim(kubernetes: &mut Kubernetes, pod: &Pod) -> Identity {
    let table = ProcessTable::new(Path::new("/"));
    let candidate = Candidate {
        table: &table,
        lineage: &[table.stat(std::process::id()).unwrap()],
        cgroups: &[pod.cgroup().trim().trim_start_matches("0::").into()],
        uid: None,
        environment: &Default::default(),
    };
    kubernetes.claim(&candidate).unwrap()
}

fn job_pod(node: &FakeNode) -> Pod {
    let pod = Pod::new("ml", "nightly-1-x", 1).with_devices(GPU, &["GPU-a"]);
    let pod = pod.with_owner(owner("batch/v1", "Job", "nightly-1", "j"));
    let job =
        json!({"uid": "j", "ownerReferences": [owner("batch/v1", "CronJob", "nightly", "c")]});
    let path = "/apis/batch/v1/namespaces/ml/jobs/nightly-1";
    node.change(|script| script.objects.insert(path.into(), job));
    node.add(&pod);
    pod
}

#[test]
fn without_the_api_a_pod_is_a_job_whose_processes_devices_and_log_agree() {
    let node = FakeNode::start("node-1");
    let pod = job_pod(&node);
    node.add(&Pod::new("kube-system", "dns", 2));
    let mut kubernetes = start(&settings(&node, false));
    let survey = survey_until(&mut kubernetes, settled(1));
    let Allocation { job, devices } = &survey.allocations[0];
    assert_eq!((&job.key, &*job.account, &*job.launcher_id), (&pod.uid, "ml", "pod/nightly-1-x"));
    assert_eq!((devices, &survey.problems), (&vec![DeviceName::Id("GPU-a".into())], &vec![]));
    assert_eq!(
        survey.logs,
        [Logs { key: pod.uid.clone(), files: vec![node.log(&pod)], pids: vec![] }]
    );
    assert_eq!(&claim(&mut kubernetes, &pod), job);

    node.remove(&pod);
    survey_until(&mut kubernetes, settled(0));
    assert_eq!(node.change(|script| script.requests.len()), 0);
}

#[test]
fn each_sharer_holds_a_shared_gpu_however_long_the_kubelets_reply() {
    let node = FakeNode::start("node-1");
    let mebibytes = Vec::from_iter((0..100_000).map(|id| format!("{id:050}")));
    let mebibytes = Vec::from_iter(mebibytes.iter().map(String::as_str));
    node.add(&Pod::new("a", "p", 1).with_devices(GPU, &["GPU-a::0", "GPU-a::1"]));
    node.add(&Pod::new("b", "p", 2).with_devices("nvidia.com/gpu.shared", &["GPU-a::2"]));
    node.add(&Pod::new("c", "p", 3).with_devices("example.com/memory", &mebibytes));
    let survey = survey_until(&mut start(&settings(&node, false)), settled(2));
    assert_ne!(survey.allocations[0].job.key, survey.allocations[1].job.key);
    assert!(survey.allocations.iter().all(|one| one.devices == [DeviceName::Id("GPU-a".into())]));
}

#[test]
fn a_pod_made_again_under_its_name_is_another_job() {
    let node = FakeNode::start("node-1");
    let [old, new] = [2, 1].map(|uid| Pod::new("ml", "set-0", uid).with_devices(GPU, &["GPU-a"]));
    node.add(&old);
    let mut kubernetes = start(&settings(&node, false));
    assert_eq!(survey_until(&mut kubernetes, settled(1)).allocations[0].job.key, old.uid);
    // Longer than a tick of the clock that stamps files.
    sleep(Duration::from_millis(50));
    node.remove(&old);
    node.add(&new);
    survey_until(&mut kubernetes, |survey| {
        survey.allocations.iter().map(|one| &one.job.key).eq([&new.uid])
    });
}

#[test]
fn without_log_folders_a_pod_is_never_both_an_allocation_and_another_job() {
    let node = FakeNode::start("node-1");
    let pod = job_pod(&node);
    let config = KubernetesConfig { pod_logs: node.path("absent"), ..settings(&node, false) };
    let mut kubernetes = start(&config);
    let survey = survey_until(&mut kubernetes, settled(1));
    assert!(complains("cannot list")(&survey) && survey.allocations[0].job.account == "ml");
    assert_eq!(claim(&mut kubernetes, &pod).key, pod.uid);
    assert!(survey_until(&mut kubernetes, |_| true).allocations.is_empty());
}

#[test]
fn the_api_gives_the_owner_which_is_kept_when_the_api_fails() {
    let node = FakeNode::start("node-1");
    let pod = job_pod(&node);
    let mut kubernetes = start(&settings(&node, true));
    assert!(claim(&mut kubernetes, &pod).provisional);
    let job = survey_until(&mut kubernetes, settled(1)).allocations[0].job.clone();
    let names = [&job.key, &job.launcher_id, &job.workload];
    assert_eq!(names, ["j", "job/nightly-1", "cronjob/ml/nightly"]);
    assert_eq!(claim(&mut kubernetes, &pod), job);

    node.change(|script| script.token = "rotated".into());
    node.add(&Pod::new("ml", "other", 2).with_devices(GPU, &["GPU-a"]));
    let survey = survey_until(&mut kubernetes, complains("401"));
    assert!(survey.allocations[0].job == job && survey.allocations[1].job.provisional);
    fs::write(node.path("token"), "rotated").unwrap();
    assert_eq!(survey_until(&mut kubernetes, settled(2)).problems, []);
    assert!(node.change(|script| script.requests.iter().all(|line| line.starts_with("GET "))));
}

#[test]
fn a_restarted_jobset_is_not_given_the_logs_of_its_last_attempt() {
    let node = FakeNode::start("node-1");
    let [first, second] = [0, 1].map(|attempt| {
        Pod::new("ml", &format!("llama-{attempt}"), attempt)
            .with_devices(GPU, &["GPU-a"])
            .with_owner(owner("batch/v1", "Job", "llama-slice-0", &attempt.to_string()))
            .with_label("jobset.sigs.k8s.io/jobset-name", "llama")
            .with_label("jobset.sigs.k8s.io/jobset-uid", "s")
            .with_label("jobset.sigs.k8s.io/restart-attempt", &attempt.to_string())
    });
    node.add(&first);
    let mut kubernetes = start(&settings(&node, true));
    survey_until(&mut kubernetes, settled(1));
    node.add(&second);
    let survey = survey_until(&mut kubernetes, settled(2));
    assert_eq!(
        survey.logs,
        [Logs { key: "s".into(), files: vec![node.log(&second)], pids: vec![] }]
    );
}

#[test]
fn a_missing_permission_is_named_and_costs_only_what_needs_it() {
    let node = FakeNode::start("node-1");
    job_pod(&node);
    node.change(|script| script.forbidden = vec!["/jobs/"]);
    let survey = survey_until(&mut start(&settings(&node, true)), settled(1));
    assert_eq!([&survey.allocations[0].job.key, &survey.allocations[0].job.workload], ["j", ""]);
    assert!(survey.problems[0].remedy.ends_with("can get jobs"), "{survey:?}");
}

#[test]
fn every_fault_of_the_api_has_a_remedy_and_leaves_the_allocation() {
    let (node, stranger) = (FakeNode::start("node-1"), FakeNode::start("node-2"));
    job_pod(&node);
    stranger.change(|script| script.api_hangs = true);
    let good = || settings(&node, true);
    let KubernetesConfig { api, ca_file, .. } = settings(&stranger, true);
    for (config, cause, remedy) in [
        (KubernetesConfig { ca_file: ca_file.clone(), ..good() }, "certificate", "ca_file"),
        (KubernetesConfig { ca_file: node.path("token"), ..good() }, "no PEM", "ca_file"),
        (KubernetesConfig { token_file: node.path("absent"), ..good() }, "absent", "token_file"),
        (KubernetesConfig { node_name: Some("typo".into()), ..good() }, "typo", "node_name"),
        (KubernetesConfig { api, ca_file, ..good() }, "no reply", "kubernetes.api"),
    ] {
        let holds = |survey: &Survey| complains(cause)(survey) && survey.allocations.len() == 1;
        let survey = survey_until(&mut start(&config), holds);
        assert!(survey.problems[0].remedy.contains(remedy), "{survey:?}");
        assert_eq!(survey.allocations[0].job.launcher_id, "pod/nightly-1-x");
    }
}

#[test]
fn a_kubelet_that_hangs_or_is_missing_is_a_problem_and_its_last_word_stands() {
    let node = FakeNode::start("node-1");
    job_pod(&node);
    let mut kubernetes = start(&settings(&node, false));
    survey_until(&mut kubernetes, settled(1));
    node.change(|script| script.kubelet_hangs = true);
    assert_eq!(survey_until(&mut kubernetes, complains("no reply")).allocations.len(), 1);
    node.change(|script| script.kubelet_hangs = false);
    survey_until(&mut kubernetes, |survey| survey.problems.is_empty());

    let pod_resources_socket = node.path("absent.sock");
    let config = KubernetesConfig { pod_resources_socket, ..settings(&node, false) };
    let survey = survey_until(&mut start(&config), complains("absent.sock"));
    assert!(survey.problems[0].remedy.contains("pod_resources_socket"));
}
