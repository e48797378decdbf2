//! The agent's API client, and the shipped manifests, against Kubernetes' own control plane on loopback.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command;

use base64::prelude::*;
use fake_kube::{FakeNode, Pod, owner};
use fake_nvml::{FakeNvml, Gpu, Script};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::access::Credentials;
use crate::kubernetes::agent;
use crate::rig::*;

const ADMIN_TOKEN: &str = "only-for-this-test";
const OURS: &str = "/api/v1/namespaces/perstep";

struct ControlPlane {
    processes: Vec<Process>,
    url: String,
    folder: TempDir,
}

impl ControlPlane {
    fn start() -> Self {
        let ports = [(); 3].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
        let [api, etcd, peer] = ports.map(|port| port.local_addr().unwrap().port());
        let (url, folder) = (format!("https://127.0.0.1:{api}"), tempfile::tempdir().unwrap());
        let mut plane = Self { processes: Vec::new(), url: url.clone(), folder };
        let write = |name: &str, text: String| fs::write(plane.folder.path().join(name), text);
        write("tokens", format!("{ADMIN_TOKEN},admin,admin,system:masters\n")).unwrap();
        let kubeconfig = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": url, "certificate-authority": "apiserver.crt"}}],
            "users": [{"name": "u", "user": {"token": ADMIN_TOKEN}}],
        });
        write("kubeconfig", kubeconfig.to_string()).unwrap();
        assert!(plane.command("openssl genrsa -out key 2048").status().unwrap().success());

        let [etcd, peer] = [etcd, peer].map(|port| format!("http://127.0.0.1:{port}"));
        plane.run(&format!(
            "etcd --unsafe-no-fsync --listen-client-urls={etcd} --advertise-client-urls={etcd} \
             --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
        ));
        plane.run(&format!(
            "kube-apiserver --etcd-servers={etcd} --cert-dir=. --secure-port={api} \
             --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none \
             --allow-privileged --authorization-mode=RBAC \
             --token-auth-file=tokens --service-account-issuer={url} \
             --service-account-key-file=key --service-account-signing-key-file=key"
        ));
        wait_for("the API server", || plane.call("/api/v1/namespaces/default", None));
        plane.run(
            "kube-controller-manager --kubeconfig=kubeconfig --secure-port=0 --leader-elect=false \
             --controllers=daemonset,job,serviceaccount,statefulset",
        );
        plane
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(self.folder.path());
        command
    }

    fn run(&mut self, line: &str) {
        self.processes.push(Process::start(&mut self.command(line)));
    }

    /// Gets an object, or posts one in YAML or JSON.
    fn call(&self, path: &str, body: Option<&str>) -> Option<Value> {
        let mut curl = self.command("curl --silent --fail --noproxy * --cacert apiserver.crt");
        curl.args(["--oauth2-bearer", ADMIN_TOKEN, &format!("{}{path}", self.url)]);
        if let Some(body) = body {
            curl.args(["--header", "Content-Type: application/yaml", "--data-binary", body]);
        }
        serde_json::from_slice(&curl.output().unwrap().stdout).ok()
    }

    #[track_caller]
    fn create(&self, path: &str, object: impl ToString) -> Value {
        self.call(path, Some(&object.to_string())).expect(path)
    }

    /// Applies one folder of the shipped manifests. An unknown field or a warning fails it.
    fn apply(&self, folder: &str) {
        let manifests = concat!(env!("CARGO_MANIFEST_DIR"), "/../systemd/kubernetes");
        let mut kubectl = self.command(
            "kubectl --kubeconfig=kubeconfig --cache-dir=cache apply --validate=strict \
             --warnings-as-errors --kustomize",
        );
        let output = kubectl.arg(format!("{manifests}/{folder}")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    /// The settings of the workload of this kind and name. The manual's command makes its Secret from
    /// `folder`, and the settings name a copy of that Secret where they named its mount.
    fn settings(&self, kind: &str, name: &str, file: &str, folder: &Path) -> String {
        let kubectl = |words: &str| {
            let line =
                format!("kubectl --kubeconfig=kubeconfig --cache-dir=cache -n perstep {words}");
            let output = self.command(&line).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            output.stdout
        };
        kubectl(&format!("create secret generic {name} --from-file {}", folder.display()));
        let workload: Value =
            serde_json::from_slice(&kubectl(&format!("get {kind} {name} -o json"))).unwrap();
        let pod = &workload["spec"]["template"]["spec"];
        let volume =
            items(&pod["volumes"]).iter().find(|it| it["secret"]["secretName"] == name).unwrap();
        let mounts = items(&pod["containers"][0]["volumeMounts"]);
        let mount = mounts.iter().find(|it| it["name"] == volume["name"]).unwrap();

        let copy = self.folder.path().join(name);
        fs::create_dir(&copy).unwrap();
        let secret = self.call(&format!("{OURS}/secrets/{name}"), None).unwrap();
        for (key, data) in secret["data"].as_object().unwrap() {
            fs::write(copy.join(key), BASE64_STANDARD.decode(data.as_str().unwrap()).unwrap())
                .unwrap();
        }
        let map = self.call(&format!("{OURS}/configmaps/{name}"), None).unwrap();
        let text = map["data"][file].as_str().unwrap();
        text.replace(&mount["mountPath"].to_string(), &format!("{copy:?}"))
    }

    fn token_for_the_agent(&self) -> String {
        let path = format!("{OURS}/serviceaccounts/perstep-agent/token");
        self.create(&path, json!({"spec": {}}))["status"]["token"].as_str().unwrap().into()
    }
}

#[test]
#[ignore = "needs etcd, kube-apiserver, kube-controller-manager, kubectl, openssl and curl"]
fn the_manifests_give_one_advisor_and_an_agent_on_each_tainted_gpu_and_tpu_node() {
    let plane = ControlPlane::start();
    for (name, label, taint) in [
        ("cpu", "other", "other"),
        ("gpu", "cloud.google.com/gke-accelerator", "nvidia.com/gpu"),
        ("tpu", "cloud.google.com/gke-tpu-accelerator", "google.com/tpu"),
    ] {
        let node = json!({
            "metadata": {"name": name, "labels": {label: "some"}},
            "spec": {"taints": [{"key": taint, "value": "present", "effect": "NoSchedule"}]},
        });
        plane.create("/api/v1/nodes", node);
    }
    plane.apply("gke");
    let pods = wait_for("the pods", || {
        let pods = items(&plane.call(&format!("{OURS}/pods"), None)?["items"]).to_vec();
        (pods.len() >= 3).then_some(pods)
    });

    let (agents, others): (Vec<_>, Vec<_>) =
        pods.iter().partition(|p| p["spec"]["hostPID"] == true);
    let [advisor] = others[..] else { panic!("{others:#?}") };
    let node = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution\
                /nodeSelectorTerms/0/matchFields/0/values/0";
    let mut nodes: Vec<_> = agents.iter().filter_map(|pod| pod.pointer(node)?.as_str()).collect();
    nodes.sort_unstable();
    assert_eq!(nodes, ["gpu", "tpu"]);
    let image = |pod: &Value, list: &str| pod["spec"][list][0]["image"].clone();
    for list in ["initContainers", "containers"] {
        assert_eq!(image(agents[0], list), image(advisor, "containers"));
    }
}

#[test]
#[ignore = "needs etcd, kube-apiserver, kube-controller-manager, kubectl, openssl and curl"]
fn the_pods_that_a_real_job_controller_makes_are_one_job_of_their_cron_jobs_workload() {
    let plane = ControlPlane::start();
    plane.apply("base");
    let token = plane.token_for_the_agent();
    let containers = json!([{"name": "main", "image": "trainer"}]);
    let spec = json!({"nodeName": "node.a", "restartPolicy": "Never", "containers": containers});
    let cron = owner("batch/v1", "CronJob", "nightly", "uid-of-nightly");
    let job = json!({
        "metadata": {"name": "nightly-1", "ownerReferences": [cron]},
        "spec": {"parallelism": 2, "template": {"spec": spec}},
    });
    plane.create("/apis/batch/v1/namespaces/default/jobs", job);
    let pods = wait_for("its pods", || {
        let pods = items(&plane.call("/api/v1/namespaces/default/pods", None)?["items"]).to_vec();
        (pods.len() == 2).then_some(pods)
    });

    let (node, gpus) = (FakeNode::start("unused"), [Gpu::h100(0), Gpu::h100(1)]);
    for (pod, gpu) in pods.iter().zip(&gpus) {
        let [name, uid] = ["name", "uid"].map(|field| pod["metadata"][field].as_str().unwrap());
        let pod = Pod { uid: uid.into(), ..Pod::new("default", name, 0) };
        node.add(&pod.with_devices("nvidia.com/gpu", &[&gpu.uuid]));
    }
    let (token_file, ca_file) = (node.path("token"), plane.folder.path().join("apiserver.crt"));
    fs::write(&token_file, token).unwrap();
    // Both daemons run on the manifests' settings. The rig's flags keep them on loopback.
    let paths = format!("{}token_file = {token_file:?}\nca_file = {ca_file:?}", node.settings());
    let fleet = Credentials::create();
    let shipped = plane.settings("daemonset", "perstep-agent", "agent.toml", &fleet.path("agent"));
    let settings = shipped.replace("https://kubernetes.default.svc", &plane.url);
    assert_ne!(settings, shipped);
    let advisor = Advisor::start(&plane.settings(
        "statefulset",
        "perstep",
        "advisor.toml",
        &fleet.path("advisor"),
    ));
    let nvml = FakeNvml::new(&Script::new(gpus));
    let _agent = agent(&advisor, "node.a", &nvml, &settings.replace("[kubernetes]", &paths));

    let read = fleet.path("read");
    let words = ["jobs", "--credentials", read.to_str().unwrap()];
    let jobs = wait_for("a job", || {
        Some(items(&advisor.ask(&words)["jobs"]).to_vec()).filter(|jobs| !jobs.is_empty())
    });
    let [job] = &jobs[..] else { panic!("{jobs:#?}") };
    let names = [&job["launcher_id"], &job["workload"]];
    assert_eq!(names, ["job/nightly-1", "cronjob/default/nightly"]);
    assert_eq!(job["device_count"], 2);
}
