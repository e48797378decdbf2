//! Each way of getting it wrong is named, by the commands and by `perstep-agent check` alike.

use fake_nvml::Script;

use super::*;
use crate::clock::Clock;

const YEAR_MS: i64 = 365 * 86_400_000;

#[track_caller]
fn assert_both_say(address: &str, credentials: &Path, clock: &Clock, words: &str) {
    assert_refused(client(address, credentials, &["jobs"]).envs(clock.env()), words);
    let nvml = FakeNvml::absent(&Script::default());
    let mut check = binary("perstep-agent");
    check.args(["check", "--json", "--advisor", address]).envs(nvml.env()).envs(clock.env());
    if credentials != Path::new("") {
        check.arg("--credentials").arg(credentials);
    }
    let found = &json(&mut check)["advisor"];
    let mends = found["remedy"].as_str().is_some_and(|remedy| !remedy.contains("perstep serve"));
    assert!(found["detail"].as_str().unwrap().contains(words) && mends, "{words}: {found}");
}

#[test]
fn a_wrong_scheme_authority_or_date_is_named() {
    let (fleet, plain, other) = (Secured::start(), Advisor::start(""), Credentials::create());
    let (address, own) = (&fleet.advisor.address, fleet.credentials.path("admin"));
    let clock = Clock::off_by(0);
    assert_both_say(address, Path::new(""), &clock, "requires TLS");
    assert_both_say(&plain.address, &own, &clock, "does not speak TLS");
    assert_both_say(address, &other.path("admin"), &clock, "unknown authority");
    clock.jump_to(3 * YEAR_MS);
    assert_both_say(address, &own, &clock, "certificate has expired");
    clock.jump_to(-YEAR_MS);
    assert_both_say(address, &own, &clock, "not valid yet");
}

#[test]
fn a_certificate_for_another_host_is_named_with_the_hosts_that_it_has() {
    let (credentials, folder) = (Credentials::create(), tempfile::tempdir().unwrap());
    let mut serve = binary("perstep");
    serve.args(["serve", "--listen", "127.0.0.2:0", "--data-dir"]).arg(folder.path());
    let advisor = Process::start(serve.arg("--credentials").arg(credentials.path("advisor")));
    let said = advisor.line_after("listening on ");
    let (url, own) = (said.split(',').next().unwrap(), credentials.path("admin"));
    assert_both_say(url, &own, &Clock::off_by(0), "not for the host \"127.0.0.2\"");
    assert_refused(&mut client(url, &own, &["jobs"]), "advisor.invalid");
}

#[test]
fn missing_wrong_and_unreadable_credentials_are_named() {
    let (credentials, other) = (Credentials::create(), Credentials::create());
    credentials.edit("issue", &["pair", "--role", "admin", "--certificate"]);
    other.edit("issue", &["pair", "--role", "admin", "--certificate"]);
    let fleet = Secured::start_with(credentials, &[]);
    let (own, clock) = (&fleet.credentials, Clock::off_by(0));
    let (pair, key) = (other.path("pair/tls.crt"), other.path("pair/tls.key"));
    for (name, files, words) in [
        ("none", vec![], "no credentials were given"),
        ("wrong", vec![other.path("admin/token")], "the token is unknown"),
        ("foreign", vec![pair.clone(), key], "client certificate's authority"),
        ("mixed", vec![pair, own.path("pair/tls.key")], "not a PEM certificate and its"),
    ] {
        own.assemble(name, &[files, vec![own.path("read/ca.crt")]].concat());
        assert_both_say(&fleet.advisor.address, &own.path(name), &clock, words);
    }
    // The refusal races with the first request.
    for _ in 0..20 {
        assert_refused(&mut fleet.client("foreign", &["jobs"]), "client certificate's authority");
    }
    assert_both_say(&fleet.advisor.address, &own.path("absent"), &clock, "cannot read");
}

#[test]
fn without_ca_crt_the_systems_authorities_are_trusted_and_with_it_they_are_not() {
    let (fleet, other) = (Secured::start(), Credentials::create());
    let own = &fleet.credentials;
    fs::create_dir(own.path("bare")).unwrap();
    fs::write(own.path("bare/token"), format!("\u{feff}{}\r\n", own.token("read"))).unwrap();
    let mut jobs = fleet.client("bare", &["jobs", "--json"]);
    json(jobs.env("SSL_CERT_FILE", own.path("read/ca.crt")));
    own.assemble("bare", &[other.path("read/ca.crt")]);
    assert_refused(&mut jobs, "unknown authority");
}

#[test]
fn a_secret_that_is_typed_where_it_does_not_belong_is_refused_and_not_repeated() {
    let secret = "perstep_0123456789abcdef0123456789abcdef";
    let advisor = Advisor::start("");
    let (url, file) =
        (format!("https://me:{secret}@{}", advisor.address), advisor.path("agent.toml"));
    fs::write(&file, format!("advisor = '{url}'")).unwrap();
    for (program, words) in [
        ("perstep", &["jobs", "--advisor", &url][..]),
        ("perstep", &["jobs", "--advisor", &advisor.address, "--credentials", secret]),
        ("perstep-agent", &["check", "--advisor", &url]),
        ("perstep-agent", &["check", "--config", file.to_str().unwrap()]),
    ] {
        let said = assert_refused(binary(program).args(words), "belong");
        assert!(!said.contains(secret), "{said}");
    }
    let (_, help) = run(&mut client("", Path::new(secret), &["jobs", "--help"]));
    assert!(help.contains("PERSTEP_CREDENTIALS") && !help.contains(secret), "{help}");
}
