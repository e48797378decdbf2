//! What each role may do, by token and by client certificate, and that no secret shows.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use fake_nvml::{Gpu, Script};
use perstep_proto::transport::certificates;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::*;

const RECORDING: &str = "timestamp, index, name, utilization.gpu [%]\n";

/// The status of a page, asked for over TLS with whatever the folder `name` holds.
fn status(fleet: &Secured, name: &str, path: &str) -> u16 {
    let folder = fleet.credentials.path(name);
    let read = |file: &str| certificates(&folder, &fs::read(folder.join(file)).unwrap()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(read("ca.crt"));
    #[allow(deprecated, reason = "ring has no post-quantum exchange, but is small")]
    let config = ClientConfig::builder_with_provider(ring::default_provider().into());
    let config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let config = match PrivateKeyDer::from_pem_file(folder.join("tls.key")) {
        Ok(key) => config.with_client_auth_cert(read("tls.crt"), key).unwrap(),
        Err(_) => config.with_no_client_auth(),
    };
    let session = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
    let mut stream = StreamOwned::new(session, TcpStream::connect(&fleet.advisor.address).unwrap());
    let header = match folder.join("token").exists() {
        true => format!("Authorization: Bearer {}\r\n", fleet.credentials.token(name)),
        false => String::new(),
    };
    write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\n{header}\r\n").unwrap();
    let mut start = *b"HTTP/1.1 000";
    stream.read_exact(&mut start).unwrap();
    str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}

#[test]
fn each_role_may_do_its_own_work_and_no_other_by_token_or_by_certificate() {
    let credentials = Credentials::create();
    for role in ["agent", "read", "admin"] {
        credentials.edit("issue", &[&format!("{role}-pair"), "--role", role, "--certificate"]);
    }
    credentials.assemble("nobody", &[credentials.path("read/ca.crt")]);
    let fleet = Secured::start_with(credentials, &[]);
    let (file, now) = (fleet.advisor.path("smi.csv"), jiff::Timestamp::now().as_second());
    let row = |ago: i64| {
        let time = jiff::Timestamp::from_second(now - ago).unwrap().strftime("%Y/%m/%d %T");
        format!("{time}.000, 0, NVIDIA H100 80GB HBM3, 70 %\n")
    };
    fs::write(&file, (60..120).rev().map(row).fold(RECORDING.to_owned(), |all, row| all + &row))
        .unwrap();
    let nvml = FakeNvml::absent(&Script::default());

    for (name, page, pushes, reads, decides) in [
        ("nobody", 401, false, false, false),
        ("agent", 403, true, false, false),
        ("agent-pair", 403, true, false, false),
        ("read", 200, false, true, false),
        ("read-pair", 200, false, true, false),
        ("admin", 200, true, true, true),
        ("admin-pair", 200, true, true, true),
    ] {
        for path in ["/", "/jobs", "/metrics"] {
            assert_eq!(status(&fleet, name, path), page, "{name} at {path}");
        }
        let checked = &json(fleet.agent(name, &nvml).args(["check", "--json"]))["advisor"];
        let names_role = checked["detail"].as_str().unwrap().contains("needs the agent role");
        assert_eq!((&checked["ok"], names_role), (&pushes.into(), !pushes), "{name}: {checked}");
        let import = ["import", file.to_str().unwrap(), "--node", "old"];
        for (words, allowed, needed) in [
            (&["jobs"][..], reads, "needs the read role"),
            (&["report"], reads, "needs the read role"),
            (&import, decides, "needs the admin role"),
            (&["advice", "exempt", "smi.csv"], decides, "needs the admin role"),
        ] {
            let (succeeded, said) = run(&mut fleet.client(name, words));
            let outcome = (succeeded, said.contains(needed));
            assert_eq!(outcome, (allowed, !allowed), "{name} {words:?}: {said}");
        }
    }
}

#[test]
fn no_secret_is_in_a_trace_log_or_in_a_processs_arguments_or_environment() {
    const TRACE: [(&str, &str); 1] = [("PERSTEP_LOG", "trace")];
    let credentials = Credentials::create();
    credentials.edit("issue", &["pair", "--role", "agent", "--certificate"]);
    credentials.assemble("stranger", &[credentials.path("read/ca.crt")]);
    fs::write(credentials.path("stranger/token"), "a-token-that-nobody-issued").unwrap();
    let fleet = Secured::start_with(credentials, &TRACE);
    let nvml = FakeNvml::new(&Script::new([Gpu::h100(0)]));
    let agents =
        ["agent", "pair", "stranger"].map(|it| Process::start(fleet.agent(it, &nvml).envs(TRACE)));
    fleet.wait_for_node("agent");
    fleet.wait_for_node("pair");
    agents[2].line_after("the token is unknown");

    let mut shown = String::new();
    for name in ["read", "admin", "agent", "stranger"] {
        shown += &run(fleet.client(name, &["jobs"]).envs(TRACE)).1;
        status(&fleet, name, "/metrics");
    }
    for process in agents.iter().chain([&fleet.advisor.process]) {
        assert!(process.output().contains("TRACE"));
        shown += &process.output();
        for file in ["cmdline", "environ"] {
            shown += &String::from_utf8_lossy(
                &fs::read(format!("/proc/{}/{file}", process.pid())).unwrap(),
            );
        }
    }
    let mut secrets =
        ["agent", "read", "admin", "stranger"].map(|it| fleet.credentials.token(it)).to_vec();
    for key in ["advisor/tls.key", "pair/tls.key"] {
        let pem = fs::read_to_string(fleet.credentials.path(key)).unwrap();
        secrets.extend(pem.lines().filter(|line| line.len() == 64).map(String::from));
    }
    assert!(secrets.len() > 4);
    for secret in secrets {
        let as_numbers = format!("{:?}", secret.as_bytes());
        assert!(!shown.contains(&secret) && !shown.contains(as_numbers.trim_matches(['[', ']'])));
    }
}
