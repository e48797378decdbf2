//! Spools of earlier versions, in `tests/formats`, must lend what the answers beside them say.

use std::fs;
use std::path::{Path, PathBuf};

use perstep_proto::FrameSet;
use perstep_proto::v1::{Batch, Device, LossReason, Metric, NodeInfo, Roster, Source};
use tempfile::tempdir;

use super::{Extent, Spool};

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/formats/spool")
}

fn batch(sequence: u64) -> Batch {
    let (from_ms, mut frames) = (1_782_864_000_000 + sequence as i64 * 5000, FrameSet::default());
    for second in 1..=5 {
        let readings = [(Metric::Duty, 9000 + second), (Metric::Power, 500 + sequence as i64)];
        frames.push(0, Source::Nvml, from_ms + second * 1000, 1000, &readings);
    }
    let node = NodeInfo { id: "simulated".into(), simulated: true, ..NodeInfo::default() };
    let devices = vec![Device { id: "d0".into(), model: "h100".into(), ..Device::default() }];
    let roster = Some(Roster { node: Some(node), devices, holders: Vec::new() });
    let (to_ms, frames) = (from_ms + 5000, frames.take());
    Batch { run_id: "run".into(), sequence, from_ms, to_ms, roster, frames, ..Batch::default() }
}

/// Drains a copy of a fixture's spool.
fn answers(fixture: &Path) -> String {
    let copy = tempdir().unwrap();
    for file in fs::read_dir(fixture.join("spool")).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    let (mut spool, mut lines) = (Spool::open(copy.path(), 1 << 30).unwrap(), Vec::new());
    while let Some((ticket, batch)) = spool.lend() {
        let node = batch.roster.unwrap().node.unwrap().id;
        let columns = batch.frames.iter().flat_map(|frame| &frame.columns);
        let values = Vec::from_iter(columns.map(|column| (column.metric, &column.values)));
        lines.push(format!("batch {} of {node} to {}: {values:?}\n", batch.sequence, batch.to_ms));
        for loss in batch.losses {
            let counts = format!("{} batches, {} samples", loss.batches, loss.samples);
            lines.push(format!("loss {} to {:?}: {counts}\n", loss.reason, loss.to_ms));
        }
        spool.settle(ticket, false);
    }
    assert_eq!(spool.dropped(), 0, "{} was taken for damaged", fixture.display());
    lines.concat()
}

#[test]
fn every_committed_spool_lends_its_unanswered_batches_and_its_loss() {
    let check = |fixture: PathBuf| {
        assert_eq!(answers(&fixture), fs::read_to_string(fixture.join("answers.txt")).unwrap());
    };
    assert!(
        fs::read_dir(fixtures()).unwrap().map(|entry| check(entry.unwrap().path())).count() > 0
    );
}

/// With `PERSTEP_NEW_FIXTURE=NAME` it is kept under that name, which must be new.
#[test]
fn this_version_writes_a_fixture_with_answered_and_unanswered_batches_and_a_loss() {
    let scratch = tempdir().unwrap();
    let kept = std::env::var_os("PERSTEP_NEW_FIXTURE").map(|name| fixtures().join(name));
    let fixture = kept.unwrap_or(scratch.path().join("fixture"));
    fs::create_dir(&fixture).unwrap();
    let mut spool = Spool::open(&fixture.join("spool"), 1 << 30).unwrap();
    (1..=6).for_each(|sequence| spool.put(batch(sequence)));
    let lent = Vec::from_iter(std::iter::from_fn(|| spool.lend()));
    for (ticket, _) in lent.into_iter().filter(|(_, batch)| batch.sequence % 3 == 1) {
        spool.settle(ticket, false);
    }
    spool.count(LossReason::SpoolFull, Extent::of(&batch(0)));
    spool.close();

    let answers = answers(&fixture);
    let begins = Vec::from_iter(answers.lines().map(|line| &line[..7]));
    assert_eq!(begins, ["batch 2", "loss 1 ", "batch 3", "batch 5", "batch 6"]);
    fs::write(fixture.join("answers.txt"), answers).unwrap();
}
