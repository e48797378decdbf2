use std::path::Path;

use super::*;
use crate::AdvisorConfig;
use crate::load::complete;

const SHARED: &str = "store = 'clickhouse'\n[clickhouse]\nurls = ['https://a:8443']\n";

fn load(text: &str) -> Result<AdvisorConfig, String> {
    complete(Path::new("etc/a.toml"), text).map_err(|error| error.to_string())
}

#[test]
fn the_table_has_defaults_and_paths_relative_to_the_file_and_may_stand_beside_sled() {
    let urls = "['https://a:8443/', 'http://[::1]:8123', 'http://localhost:1/ch']";
    let text = format!("[clickhouse]\nurls = {urls}\ncluster = 'eu-1'\ncredentials_file = 'login'");
    let config = load(&text).unwrap();
    let urls = ["https://a:8443", "http://[::1]:8123", "http://localhost:1/ch"];
    let expected = ClickHouseConfig {
        majority_quorum: false,
        urls: urls.map(String::from).into(),
        database: "perstep".into(),
        cluster: Some("eu-1".into()),
        credentials_file: Some("etc/login".into()),
        ca_file: None,
    };
    assert_eq!((config.store, config.clickhouse), (StoreKind::Sled, expected));
    assert!(load("[clickhouse]\nurls = 'http://a:8123'\ninsecure_plaintext = true").is_ok());
}

#[test]
fn a_bad_setting_gets_its_cause_and_no_password_is_repeated() {
    for (text, cause) in [
        ("store = 'postgres'".into(), "clickhouse"),
        ("store = 'clickhouse'".into(), "needs urls"),
        ("store = 'clickhouse://me:s3cret@a'".into(), ":1: store is"),
        ("clickhouse = 'https://me:s3cret@a'".into(), ":1: write urls"),
        ("clickhouse = ['https://me:s3cret@a']".into(), "a table"),
        ("name = ''".into(), "1 to 253"),
        ("[clickhouse]\nurls = ['http://127.0.0.1.example:8123']".into(), "unencrypted"),
        ("[clickhouse]\nurls = 'https://me:s3cret@a'".into(), ":2: a URL holds a user"),
        ("[clickhouse]\nurls = ['https://a/?password=s3cret']".into(), "credentials_file"),
        ("[clickhouse]\nurls = ['a:9000']".into(), "https://HOST:PORT"),
        ("[clickhouse]\nurls = ['https://a:99999']".into(), "https://HOST:PORT"),
        (format!("{SHARED}database = 'a-b'"), ":4: \"a-b\" is not a plain name"),
        (format!("{SHARED}cluster = 'a`b'"), "plain name"),
        (format!("{SHARED}password = 's3cret'"), "unknown key"),
        (format!("{SHARED}[report]\nwebhook.url_file = 'hook'"), "sender"),
        (format!("{SHARED}[report]\ndirectory = '/srv'"), "sender"),
    ] {
        let text: String = text;
        let message = load(&text).unwrap_err();
        assert!(message.contains(cause) && !message.contains("s3cret"), "{text}: {message}");
    }
}

#[test]
fn on_a_shared_store_only_the_named_advisor_sends_reports() {
    let sends = |text: &str| load(text).unwrap().sends_reports();
    assert!(sends("name = 'b'\n[report]\nsender = 'a'"));
    assert!(sends(&format!("name = 'a'\n{SHARED}[report]\nsender = 'a'")));
    assert!(!sends(&format!("name = 'b'\n{SHARED}[report]\nsender = 'a'")));
    assert!(!sends(SHARED));
}
