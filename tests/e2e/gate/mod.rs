//! The advisor's gate, seen by plain TLS, HTTP and gRPC clients.

mod crowds;
mod rotation;

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tonic::transport::Endpoint;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::rig::*;

type Tls = StreamOwned<ClientConnection, TcpStream>;

/// An advisor with the credentials that `create` makes.
struct Guarded {
    process: Process,
    address: String,
    folder: TempDir,
}

impl Guarded {
    fn start() -> Self {
        Self::start_after("true")
    }

    /// `prelude` runs in the shell that becomes the advisor.
    fn start_after(prelude: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let script = format!(
            "\"$0\" credentials create . --host advisor.example && {prelude} && PERSTEP_LOG=trace \
             exec \"$0\" serve --listen 127.0.0.1:0 --data-dir store --credentials advisor"
        );
        let mut shell = Command::new("sh");
        shell.args(["-c", &script]).arg(binary("perstep").get_program());
        let process = Process::start(shell.current_dir(&folder));
        let address = process.line_after("listening on https://").split(',').next().unwrap().into();
        Self { process, address, folder }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn credentials(&self, words: &str) {
        let mut command = binary("perstep");
        command.arg("credentials").args(words.split(' ')).current_dir(&self.folder);
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn token(&self, name: &str) -> Option<String> {
        Some(fs::read_to_string(self.path(name).join("token")).ok()?.trim().into())
    }

    fn tls(&self) -> Tls {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.path("read/ca.crt")).unwrap()).unwrap();
        #[allow(deprecated, reason = "ring is the only provider")]
        let mut config =
            ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = vec![b"http/1.1".into()];
        let client = ClientConnection::new(Arc::new(config), "advisor.example".try_into().unwrap());
        StreamOwned::new(client.unwrap(), connect(&self.address))
    }

    fn get(&self, path: &str, name: &str) -> String {
        let header = self.token(name).map(|token| format!("authorization: Bearer {token}\r\n"));
        get(
            &mut self.tls(),
            path,
            &format!("host: advisor.example\r\n{}", header.unwrap_or_default()),
        )
    }
}

fn connect(address: &str) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream
}

/// The whole answer.
fn get(stream: &mut (impl Read + Write), path: &str, headers: &str) -> String {
    let request = format!("GET {path} HTTP/1.1\r\nconnection: close\r\n{headers}\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[track_caller]
fn assert_answer(answer: &str, status: u16, part: &str) {
    assert!(answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.contains(part), "{answer}");
}

#[test]
fn pages_and_metrics_need_a_read_token_and_the_log_has_no_secret_and_no_flood() {
    let advisor = Guarded::start();
    for path in ["/", "/metrics", "/assets/style.css", "/reports/current.json"] {
        assert_answer(&advisor.get(path, "nobody"), 401, "www-authenticate: Basic");
        assert_answer(&advisor.get(path, "agent"), 403, "needs the read role");
        assert_answer(&advisor.get(path, "read"), 200, "cross-origin-resource-policy: same-origin");
    }
    assert_answer(
        &advisor.get("/", "read"),
        200,
        "--advisor https://advisor.example --credentials",
    );
    assert_answer(&advisor.get("/nowhere", "nobody"), 401, "needs the read role");
    assert_answer(&advisor.get("/nowhere", "read"), 404, "no page");

    let log = advisor.process.output();
    assert_eq!(log.matches("refused a request from 127.0.0.1").count(), 2, "{log}");
    let key = fs::read_to_string(advisor.path("advisor/tls.key")).unwrap();
    let tokens = ["agent", "read", "admin"].map(|name| advisor.token(name).unwrap());
    for secret in tokens.iter().map(String::as_str).chain(key.lines().nth(2)) {
        assert!(!log.contains(secret));
    }
}

#[test]
fn behind_a_proxy_that_ends_tls_a_page_offers_https_and_credentials() {
    let fleet = Guarded::start();
    let folder = fleet.path("advisor");
    let advisor = Advisor::start(&format!("credentials = {folder:?}\ninsecure_plaintext = true"));
    let headers = format!(
        "host: proxy.example\r\nx-forwarded-proto: https\r\nauthorization: Bearer {}\r\n",
        fleet.token("read").unwrap()
    );
    let page = get(&mut connect(&advisor.address), "/", &headers);
    assert_answer(&page, 200, "--advisor https://proxy.example --credentials DIR");
}

#[tokio::test]
async fn plaintext_on_the_tls_port_is_told_so_and_gets_only_the_health_check() {
    let advisor = Guarded::start();
    assert_answer(&get(&mut connect(&advisor.address), "/", ""), 400, "https://");
    let endpoint = Endpoint::from_shared(format!("http://{}", advisor.address)).unwrap();
    let mut health = HealthClient::new(endpoint.connect().await.unwrap());
    assert_eq!(health.check(HealthCheckRequest::default()).await.unwrap().get_ref().status, 1);
    let refusal = health.watch(HealthCheckRequest::default()).await.unwrap_err();
    assert!(refusal.message().contains("requires TLS"), "{refusal}");
}

#[test]
fn a_loopback_advisor_refuses_other_sites_and_names_until_the_name_is_allowed() {
    let advisor = Advisor::start("");
    let ask = |path, headers| get(&mut connect(&advisor.address), path, headers);
    for path in ["/", "/metrics", "/reports/current.json"] {
        assert_answer(&ask(path, "host: proxy.example\r\n"), 403, "allowed_hosts");
        assert_answer(&ask(path, "origin: http://other.example\r\n"), 403, "other sites");
        assert_answer(&ask(path, "host: localhost\r\n"), 200, "x-frame-options: DENY");
    }
    fs::write(advisor.path("advisor.toml"), "allowed_hosts = ['https://proxy.example']").unwrap();
    advisor.process.line_after("no scheme, port or wildcard");
    fs::write(advisor.path("advisor.toml"), "allowed_hosts = ['Proxy.example']").unwrap();
    wait_for("the name", || ask("/", "host: proxy.example\r\n").contains("200 OK").then_some(()));
}

#[test]
fn a_certificate_near_its_end_is_warned_of_and_an_expired_one_stops_the_start() {
    let advisor = Guarded::start();
    for (days, words) in [(710, "expires at"), (740, "tls.crt expired at")] {
        let clock = crate::clock::Clock::off_by(days * 86_400_000);
        let mut command = binary("perstep");
        command
            .args("serve --listen 127.0.0.1:0 --data-dir later --credentials advisor".split(' '));
        let later = Process::start(command.current_dir(&advisor.folder).envs(clock.env()));
        assert!(later.line_after(words).contains("perstep credentials renew"));
    }
}
