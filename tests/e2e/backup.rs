//! Backups, and formats that are not this version's, with the real binaries.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::process::Signal;

use crate::clock::Clock;
use crate::rig::*;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/formats/store/0.1.0/backup");
/// The day after the fixture's data.
const THEN_MS: i64 = 1_782_950_400_000;

/// What a command line says. It must succeed or fail as told.
#[track_caller]
fn run(folder: &Path, line: &str, succeeds: bool) -> String {
    let mut words = line.split(' ');
    let mut command = binary(words.next().unwrap());
    let output = command.args(words).current_dir(folder).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(i32::from(!succeeds)), "{line}: {text}");
    text
}

fn contents(path: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let Ok(entries) = fs::read_dir(path) else {
        return [(path.into(), fs::read(path).unwrap())].into();
    };
    let below = entries.flat_map(|entry| contents(&entry.unwrap().path()));
    below.chain([(path.into(), Vec::new())]).collect()
}

#[test]
fn a_backup_of_a_serving_advisor_restores_to_one_that_gives_the_same_answers() {
    let (scratch, clock) = (
        tempfile::tempdir().unwrap(),
        Clock::off_by(THEN_MS - jiff::Timestamp::now().as_millisecond()),
    );
    let here = scratch.path();
    let serve = |store: &str| {
        let mut command = binary("perstep");
        command.args(["serve", "--listen", "127.0.0.1:0", "--data-dir", store]);
        let process = Process::start(command.current_dir(here).envs(clock.env()));
        let address =
            process.line_after("listening on http://").split(',').next().unwrap().to_owned();
        let jobs = json(binary("perstep").args(["jobs", "--json", "--advisor", &address]));
        (process, address, jobs["jobs"].clone())
    };
    fs::copy(FIXTURE, here.join("old")).unwrap();
    run(here, "perstep restore old --data-dir first", true);
    let (mut first, address, jobs) = serve("first");
    let backup = format!("perstep backup live --advisor {address}");
    assert!(run(here, &backup, true).contains("3 nodes, 3 jobs"));
    assert_eq!(fs::metadata(here.join("live")).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(run(here, &backup, false).contains("exists"));
    assert!(run(here, "perstep verify first", false).contains("another advisor"));
    assert!(run(here, "perstep migrate --data-dir first", false).contains("[clickhouse]"));
    fs::write(here.join("a.toml"), format!("clickhouse.urls = 'http://{address}'")).unwrap();
    let migrate = "perstep migrate --config a.toml --data-dir first";
    assert!(run(here, migrate, false).contains("another advisor"));
    run(here, "perstep restore live --data-dir second", true);
    assert_eq!((items(&jobs).len(), &serve("second").2), (3, &jobs));

    first.end_with(Signal::KILL);
    run(here, "perstep backup stopped --data-dir first", true);
    for path in ["first", "live", "stopped"] {
        assert!(run(here, &format!("perstep verify {path}"), true).contains("is sound: 3 nodes"));
    }
    fs::remove_dir_all(here.join("first/ledgers")).unwrap();
    assert!(run(here, "perstep verify first", false).contains("ledgers is missing"));
    fs::create_dir(here.join("first/ledgers")).unwrap();
    assert!(run(here, "perstep verify first", false).contains("the ledger of node \"sealed\""));
    assert!(
        run(here, "perstep backup rest --data-dir first", false).contains("rest.damaged holds")
    );
    assert!(here.join("rest.damaged").exists() && !here.join("rest").exists());
}

#[test]
fn a_newer_or_foreign_store_spool_or_backup_is_refused_untouched() {
    let scratch = tempfile::tempdir().unwrap();
    let (here, backup) = (scratch.path(), fs::read(FIXTURE).unwrap());
    fs::write(here.join("backup"), &backup).unwrap();
    run(here, "perstep restore backup --data-dir store", true);
    fs::create_dir_all(here.join("agent/spool")).unwrap();
    for file in
        fs::read_dir(Path::new(FIXTURE).ancestors().nth(3).unwrap().join("spool/0.1.0/spool"))
            .unwrap()
    {
        let file = file.unwrap();
        fs::copy(file.path(), here.join("agent/spool").join(file.file_name())).unwrap();
    }
    let refused = |file: &str, bytes: &[u8], lines: &[&str], cause: &str| {
        fs::write(here.join(file), bytes).unwrap();
        let before = contents(here);
        for line in lines {
            let said = run(here, line, false);
            assert!(said.contains(cause), "{line}: {said}");
            assert!(contents(here) == before, "{line} changed something");
        }
    };
    refused("backup", &backup, &["perstep restore backup --data-dir store"], "not empty");

    let store = [
        "perstep serve --listen 127.0.0.1:0 --data-dir store",
        "perstep verify store",
        "perstep backup new --data-dir store",
    ];
    refused("store/FORMAT", b"perstep advisor store 99\n", &store, "format 99");
    refused("store/FORMAT", b"perstep-spool 1\n", &store, "not a perstep advisor store");
    let spool = ["perstep-agent --state-dir agent --advisor http://127.0.0.1:0"];
    refused("agent/spool/FORMAT", b"perstep-spool 99\n", &spool, "format 99");
    refused("agent/spool/FORMAT", b"perstep advisor store 1\n", &spool, "spool format");
    let file = ["perstep verify backup", "perstep restore backup --data-dir new"];
    let newer = [b"perstep backup 99\n", &backup[17..]].concat();
    refused("backup", &newer, &file, "format 99");
    refused("backup", b"time,duty\n", &file, "not a perstep backup");
    refused("backup", b"", &file, "empty");
}
