//! The agent's fuzz targets. `docs/fuzzing.md` says how to run them.

#[path = "../../tests/fuzz/driver.rs"]
mod driver;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub use driver::pieces;
use driver::run;

use crate::source::{Row, nvidia, tpu};
use crate::{dates, host, job, node, scrape, spool, steps};

#[test]
fn logs() {
    use steps::fuzz::*;
    run("logs", &[("text", text), ("pattern", pattern), ("events", events)], &[]);
}

#[test]
fn sources() {
    use tpu::fuzz::*;
    run("sources", &[("page", scrape::fuzz::page), ("tpu", replies), ("tpu-host", host)], &[]);
}

#[test]
fn spool() {
    use spool::fuzz::*;
    let files = written();
    let seeds = [("damaged", files.clone()), ("checksummed", files)];
    run("spool", &[("damaged", damaged), ("checksummed", checksummed), ("marker", marker)], &seeds);
}

#[test]
fn processes() {
    use job::fuzz::*;
    run(
        "processes",
        &[("command", command), ("job", job), ("counters", host::fuzz::counters)],
        &[],
    );
}

#[test]
fn schedulers() {
    use job::fuzz::*;
    run("schedulers", &[("slurm", slurm), ("cgroup", cgroup), ("pod", pod)], &[]);
}

#[test]
fn serving() {
    run("serving", &[("counters", scrape::fuzz::counters)], &[]);
}

#[test]
fn machine() {
    run(
        "machine",
        &[
            ("controller", job::fuzz::controller),
            ("folders", job::fuzz::folders),
            ("charts", steps::fuzz::charts),
            ("mig", nvidia::fuzz::mig),
            ("node-id", node::fuzz::id),
            ("clock", dates::fuzz::clock),
        ],
        &[],
    );
}

/// The bytes, if they can be the name of an entry in a folder.
pub fn file_name(bytes: &[u8]) -> Option<&OsStr> {
    let name = OsStr::from_bytes(bytes);
    Path::new(name).file_name().filter(|it| *it == name && name.len() < 256 && !bytes.contains(&0))
}

/// Writes each piece of the input to its file under `root`.
pub fn plant<const N: usize>(root: &Path, files: [&str; N], input: &[u8]) {
    for (name, bytes) in files.into_iter().zip(pieces::<N>(input)) {
        let path = root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
}

pub fn assert_possible(row: &Row) {
    let possible = |&(metric, stored): &(perstep_proto::v1::Metric, i64)| {
        metric.encode(metric.decode(stored as f64)).is_some()
    };
    assert!(row.interval_ms > 0 && row.values.iter().all(possible), "{row:?}");
}
