//! Other programs over TLS, as the manual tells them to connect.

use std::env;
use std::net::TcpListener;

use super::*;
use crate::metrics::get;

/// The first fenced block of a page that holds `words`, aimed at `fleet`.
fn example(page: &str, words: &str, fleet: &Secured) -> String {
    let block = page.split("```").skip(1).step_by(2).find(|block| block.contains(words)).unwrap();
    block.split_once('\n').unwrap().1.replace("ADVISOR:7457", &fleet.advisor.address)
}

fn shell(script: &str, fleet: &Secured) -> Command {
    let mut bash = Command::new("bash");
    bash.args(["-ec", script]).current_dir(fleet.credentials.path("")).env("no_proxy", "*");
    bash
}

#[test]
#[ignore = "needs grpcurl"]
fn grpcurl_reads_with_the_read_token_and_not_with_the_agents() {
    let fleet = Secured::start();
    let script = example(include_str!("../../../docs/api.md"), "-cacert", &fleet);
    assert!(json(&mut shell(&script, &fleet))["fleet"].is_object());
    assert_refused(&mut shell(&script.replace("read/", "agent/"), &fleet), "needs the read role");
}

#[test]
#[ignore = "needs curl"]
fn curl_scrapes_with_the_read_token_and_logs_in_as_a_browser_does() {
    let fleet = Secured::start();
    let script = example(include_str!("../../../docs/metrics.md"), "curl", &fleet);
    assert!(run(&mut shell(&script, &fleet)).1.contains("perstep_advisor_store_usage_bytes"));
    assert_refused(&mut shell(&script.replace("read/", "agent/"), &fleet), "403");
    let address = &fleet.advisor.address;
    let login =
        format!("curl -fsS --cacert read/ca.crt -u me:$(cat read/token) https://{address}/");
    assert!(run(&mut shell(&login, &fleet)).1.contains("<html"));
}

#[test]
#[ignore = "needs Python with contrib/python/requirements.txt"]
fn the_python_example_connects_with_a_token_or_a_certificate() {
    let credentials = Credentials::create();
    credentials.edit("issue", &["pair", "--role", "read", "--certificate"]);
    let fleet = Secured::start_with(credentials, &[]);
    let trainer = Process::trainer(fleet.advisor.folder.path());
    let nvml = FakeNvml::new(&fake_nvml::Script::new([training_gpu(0, trainer.pid())]));
    let _agent = Process::start(&mut fleet.agent("agent", &nvml));
    let python = |name: &str| {
        let mut python = Command::new(env::var("PERSTEP_TEST_PYTHON").unwrap_or("python3".into()));
        python.args(["../contrib/python/costliest_jobs.py", &fleet.advisor.address]);
        python.arg(fleet.credentials.path(name));
        python
    };
    for name in ["read", "pair"] {
        wait_for(name, || run(&mut python(name)).1.contains("'train.sh'").then_some(()));
    }
    assert_refused(&mut python("agent"), "needs the read role");
}

#[test]
#[ignore = "needs prometheus"]
fn prometheus_scrapes_with_the_manuals_settings() {
    let fleet = Secured::start();
    let config = example(include_str!("../../../docs/metrics.md"), "scrape_configs", &fleet);
    let config = format!("global: {{scrape_interval: 1s}}\n{config}");
    fs::write(fleet.credentials.path("prometheus.yml"), config).unwrap();
    fs::copy("../contrib/prometheus/alerts.yml", fleet.credentials.path("alerts.yml")).unwrap();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let mut prometheus = Command::new("prometheus");
    prometheus.args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]);
    prometheus.args(["--web.listen-address", &address]).current_dir(fleet.credentials.path(""));
    let _prometheus = Process::start(&mut prometheus);
    wait_for("a scrape", || {
        get(&address, "/api/v1/query?query=perstep_advisor_store_usage_bytes")
            .filter(|answer| answer.contains("\"job\":\"perstep\""))
    });
}
