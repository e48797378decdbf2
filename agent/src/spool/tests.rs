use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use perstep_proto::v1::{Column, Frame, Loss};
use proptest::prelude::*;
use tempfile::{TempDir, tempdir};

use super::losses::{Deed, Losses};
use super::*;

const ROOMY: u64 = 1 << 30;
const SAMPLES: u64 = 3;

fn batch(sequence: u64) -> Batch {
    let from_ms = sequence as i64 * 5000;
    let column = Column { metric: 1, values: vec![7; SAMPLES as usize] };
    let frame = Frame { end_ms: vec![1, 2, 3], columns: vec![column], ..Frame::default() };
    Batch { sequence, from_ms, to_ms: from_ms + 5000, frames: vec![frame], ..Batch::default() }
}

fn filled(max_bytes: u64, batches: u64) -> (TempDir, Spool) {
    let folder = tempdir().unwrap();
    let mut spool = Spool::open(folder.path(), max_bytes).unwrap();
    (0..batches).for_each(|sequence| spool.put(batch(sequence)));
    (folder, spool)
}

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.is_file());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn segment_bytes(folder: &Path) -> usize {
    let is_segment = |path: &Path| path.extension().is_some_and(|extension| extension == "seg");
    files(folder).iter().filter(|(path, _)| is_segment(path)).map(|(_, bytes)| bytes.len()).sum()
}

/// What an advisor would hold.
#[derive(Default)]
struct Stored {
    order: Vec<u64>,
    losses: BTreeMap<String, Loss>,
}

impl Stored {
    const CARRIER: u64 = 1_000_000;

    fn take(&mut self, batch: Batch) {
        self.order.extend(Some(batch.sequence).filter(|sequence| *sequence != Self::CARRIER));
        for loss in batch.losses {
            assert_eq!(*self.losses.entry(loss.id.clone()).or_insert(loss.clone()), loss);
        }
    }

    fn drain(mut self, spool: &mut Spool) -> Self {
        // Losses need later batches to travel in.
        for carriers in [0, 1, 1] {
            (0..carriers).for_each(|_| spool.put(batch(Self::CARRIER)));
            while let Some((ticket, batch)) = spool.lend() {
                self.take(batch);
                spool.settle(ticket, false);
            }
        }
        self
    }

    fn lost(&self) -> (u64, u64) {
        self.losses.values().fold((0, 0), |sum, loss| (sum.0 + loss.batches, sum.1 + loss.samples))
    }

    fn only_loss(&self) -> (LossReason, u64, Option<i64>, Option<i64>) {
        assert_eq!(self.losses.len(), 1);
        let loss = self.losses.values().next().unwrap();
        (loss.reason(), loss.batches, loss.from_ms, loss.to_ms)
    }
}

fn reopened(folder: &Path) -> Stored {
    Stored::default().drain(&mut Spool::open(folder, ROOMY).unwrap())
}

#[test]
fn a_restart_during_an_outage_resumes_from_the_last_ack() {
    let (folder, mut spool) = filled(ROOMY, 5);
    let mut lent: Vec<_> = (0..3).map(|_| spool.lend().unwrap().0).collect();
    lent.drain(..2).for_each(|ticket| spool.settle(ticket, false));
    drop(spool);
    assert_eq!(reopened(folder.path()).order, [2, 3, 4]);
    assert_eq!(reopened(folder.path()).order, [0; 0]);
}

#[test]
fn a_backlog_does_not_hold_up_a_new_batch() {
    let (_folder, mut spool) = filled(16_000, 40);
    spool.rewind();
    assert_eq!(spool.lend().unwrap().1.sequence, 0);
    spool.put(batch(40));
    let expected: Vec<u64> = [40].into_iter().chain(1..40).collect();
    assert_eq!(Stored::default().drain(&mut spool).order, expected);
}

#[test]
fn more_new_batches_than_are_remembered_all_go_out_once() {
    let (_folder, mut spool) = filled(ROOMY, 0);
    assert!(spool.lend().is_none());
    (0..600).for_each(|sequence| spool.put(batch(sequence)));
    let mut order = Stored::default().drain(&mut spool).order;
    order.sort_unstable();
    assert_eq!(order, (0..600).collect::<Vec<_>>());
}

#[test]
fn answered_batches_give_their_disk_back() {
    let (folder, mut spool) = filled(16_000, 100);
    Stored::default().drain(&mut spool);
    spool.close();
    assert_eq!(segment_bytes(folder.path()), 0);
}

#[test]
fn the_cap_drops_the_oldest_and_says_which() {
    let (folder, spool) = filled(4000, 200);
    assert!((3500..=4000).contains(&segment_bytes(folder.path())));
    drop(spool);
    let stored = reopened(folder.path());
    let first = stored.order[0];
    assert_eq!(stored.order, (first..200).collect::<Vec<_>>());
    let until = Some(first as i64 * 5000);
    assert_eq!(stored.only_loss(), (LossReason::SpoolFull, first, Some(0), until));
}

/// Four batches of which the first is answered, each time with another byte of a file harmed.
fn after_each_harm(name: &str, stride: usize, harm: fn(&mut Vec<u8>, usize)) -> Vec<Stored> {
    let (folder, mut spool) = filled(ROOMY, 4);
    let (ticket, _) = spool.lend().unwrap();
    spool.settle(ticket, true);
    drop(spool);
    let (intact, path) = (files(folder.path()), folder.path().join(name));
    let outcome = |at| {
        files(folder.path()).keys().for_each(|path| fs::remove_file(path).unwrap());
        let mut harmed = intact.clone();
        harm(harmed.get_mut(&path).unwrap(), at);
        harmed.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
        // A run that finds the damage and dies must not make it count twice.
        Spool::open(folder.path(), ROOMY).unwrap().lend();
        reopened(folder.path())
    };
    (0..intact[&path].len()).step_by(stride).map(outcome).collect()
}

#[test]
fn a_wrong_byte_anywhere_costs_at_most_its_own_batch_which_is_counted() {
    for stored in after_each_harm("000000000001.seg", 1, |bytes, at| bytes[at] ^= 0x55) {
        let kept = stored.order.iter().filter(|sequence| **sequence > 0).count() as u64;
        assert!(kept >= 2);
        assert_eq!(stored.lost(), (4 - kept, (4 - kept) * SAMPLES));
    }
}

#[test]
fn a_cut_anywhere_is_counted() {
    let outcomes = after_each_harm("000000000001.seg", 1, Vec::truncate);
    for (length, stored) in outcomes.into_iter().enumerate() {
        let missing = 4 - stored.order.len() as u64;
        match length as u64 {
            segment::HEADER_BYTES.. => assert_eq!(stored.lost(), (missing, missing * SAMPLES)),
            _ => assert_eq!(stored.lost().0, 2, "a cut tally gives a lower bound"),
        }
    }
}

#[test]
fn the_record_of_losses_survives_a_wrong_byte() {
    for stored in after_each_harm("losses", 509, |bytes, at| bytes[at] ^= 1) {
        assert_eq!(stored.only_loss(), (LossReason::Refused, 1, Some(0), Some(5000)));
    }
}

#[test]
fn a_marker_that_is_harmed_anywhere_is_mended_and_costs_nothing() {
    let harms: [fn(&mut Vec<u8>, usize); 3] =
        [Vec::truncate, |bytes, at| bytes[at] ^= 0x55, |bytes, _| bytes.fill(0)];
    for stored in harms.into_iter().flat_map(|harm| after_each_harm("FORMAT", 1, harm)) {
        assert_eq!((stored.lost().0, stored.order), (1, vec![1, 2, 3]));
    }
}

#[test]
fn a_cut_record_of_losses_costs_no_batch_and_is_kept_or_reported_as_damage() {
    for (cut, stored) in after_each_harm("losses", 512, Vec::truncate).into_iter().enumerate() {
        let reason = if cut * 512 < 4096 { LossReason::SpoolDamaged } else { LossReason::Refused };
        assert_eq!((stored.only_loss().0, stored.order), (reason, vec![1, 2, 3]));
    }
}

#[test]
fn a_segment_deleted_under_a_running_agent_is_counted() {
    let (folder, mut spool) = filled(ROOMY, 3);
    fs::remove_file(directory::segment_path(folder.path(), 1)).unwrap();
    assert_eq!(Stored::default().drain(&mut spool).lost(), (3, 3 * SAMPLES));
}

#[test]
fn a_crash_between_counting_a_segment_and_removing_it_does_not_send_it_too() {
    let (folder, spool) = filled(ROOMY, 2);
    drop(spool);
    let mut losses = Losses::open(folder.path()).unwrap();
    losses.count(LossReason::SpoolFull, Extent::sum([0, 1].map(|n| Extent::of(&batch(n)))));
    losses.save(Some(Deed { segment: 1, remove: true, settle: None }));
    let stored = reopened(folder.path());
    assert_eq!((stored.order.len(), stored.lost().0), (0, 2));
}

/// A folder in the way of the first segment fails every write, for root too.
fn unwritable() -> (TempDir, Spool, PathBuf) {
    let (folder, spool) = filled(ROOMY, 0);
    let obstacle = folder.path().join("000000000001.new");
    fs::create_dir(&obstacle).unwrap();
    (folder, spool, obstacle)
}

#[test]
fn an_unwritable_disk_does_not_stop_live_data() {
    let (_folder, mut spool, _) = unwritable();
    spool.put(batch(0));
    let stored = Stored::default().drain(&mut spool);
    assert_eq!((stored.lost().0, stored.order), (0, vec![0]));
}

#[test]
fn an_unwritable_disk_in_an_outage_counts_the_overflow_and_then_recovers() {
    let (folder, mut spool, obstacle) = unwritable();
    (0..30).for_each(|sequence| spool.put(batch(sequence)));
    fs::remove_dir(obstacle).unwrap();
    spool.put(batch(30));
    drop(spool);
    let stored = reopened(folder.path());
    assert_eq!(stored.order, (6..=30).collect::<Vec<_>>());
    assert_eq!(stored.only_loss(), (LossReason::SpoolUnwritable, 6, Some(0), Some(30_000)));
}

#[test]
fn an_oversized_batch_is_counted_and_never_sent() {
    let (_folder, mut spool) = filled(ROOMY, 0);
    spool.put(Batch { boot_id: "x".repeat(MAX_BATCH_BYTES), ..batch(0) });
    let stored = Stored::default().drain(&mut spool);
    assert_eq!((stored.only_loss().0, stored.order.len()), (LossReason::Refused, 0));
}

#[test]
fn a_newer_or_foreign_format_is_refused_untouched() {
    for (name, contents, complaint) in [
        ("FORMAT", "perstep-spool 2\n", "newer format 2"),
        ("FORMAT", "something else", "does not name"),
        ("notes.txt", "mine", "not a spool"),
    ] {
        let folder = tempdir().unwrap();
        fs::write(folder.path().join(name), contents).unwrap();
        let before = files(folder.path());
        let error = Spool::open(folder.path(), ROOMY).err().unwrap().to_string();
        assert!(error.contains(complaint), "{error}");
        assert_eq!(files(folder.path()), before);
    }
}

#[test]
fn a_second_agent_is_locked_out() {
    let (folder, _spool) = filled(ROOMY, 0);
    let error = Spool::open(folder.path(), ROOMY).err().unwrap().to_string();
    assert!(error.contains("another agent"), "{error}");
}

#[test]
fn the_bytes_of_a_segment_never_change_because_disks_hold_them() {
    let (folder, _spool) = filled(ROOMY, 1);
    let bytes = fs::read(directory::segment_path(folder.path(), 1)).unwrap();
    let expected = concat!(
        "ff7073fe4c4c82505b0000000000000001000000000000000300000000000000",
        "ff7072fe0000000030cc129113000000000000000000000088130000000000000300000000000000",
        "208827420e1a030102032a0708011203070707",
    );
    assert_eq!(hex::encode(bytes), expected);
}

#[derive(Clone, Copy, Debug)]
enum Act {
    Put,
    Lend,
    Answer {
        refused: bool,
    },
    Disconnect,
    /// An orderly stop, or a kill at a moment when nothing waits in memory.
    Restart {
        killed: bool,
    },
    Disk {
        full: bool,
    },
}

/// Folders in the way of every segment to come leave no room for a new one.
fn fill(folder: &Path, full: bool) {
    for number in 1..=MOST_ACTS as u64 {
        let obstacle = directory::segment_path(folder, number).with_extension("new");
        let _ = if full { fs::create_dir(obstacle) } else { fs::remove_dir(obstacle) };
    }
}

const MOST_ACTS: usize = 150;

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, failure_persistence: None, ..<_>::default() })]

    #[test]
    fn what_was_produced_is_stored_or_counted_and_never_both(
        acts in prop::collection::vec(prop_oneof![
            8 => Just(Act::Put),
            4 => Just(Act::Lend),
            3 => prop::bool::weighted(0.2).prop_map(|refused| Act::Answer { refused }),
            1 => Just(Act::Disconnect),
            1 => any::<bool>().prop_map(|killed| Act::Restart { killed }),
            1 => any::<bool>().prop_map(|full| Act::Disk { full }),
        ], 0..MOST_ACTS),
        max_bytes in 300..4000_u64,
    ) {
        let (folder, mut spool) = filled(max_bytes, 0);
        let (mut produced, mut stored, mut in_flight) = (0, Stored::default(), VecDeque::new());
        let mut dropped_earlier = 0;
        for act in acts {
            match act {
                Act::Put => {
                    spool.put(batch(produced));
                    produced += 1;
                }
                Act::Lend => in_flight.extend(spool.lend()),
                Act::Answer { refused } => {
                    if let Some((ticket, batch)) = in_flight.pop_front() {
                        spool.settle(ticket, refused);
                        if !refused {
                            stored.take(batch);
                        }
                    }
                }
                Act::Disconnect => {
                    in_flight.clear();
                    spool.rewind();
                }
                Act::Disk { full } => fill(folder.path(), full),
                Act::Restart { killed } => {
                    in_flight.clear();
                    if !(killed && spool.unwritten.is_empty()) {
                        spool.close();
                    }
                    dropped_earlier += spool.dropped();
                    drop(spool);
                    spool = Spool::open(folder.path(), max_bytes).unwrap();
                }
            }
            prop_assert!(segment_bytes(folder.path()) as u64 <= max_bytes);
            if let Some(queued) = spool.health().spool_batches {
                let dropped = dropped_earlier + spool.dropped();
                prop_assert_eq!(produced, stored.order.len() as u64 + queued + dropped);
            }
        }
        fill(folder.path(), false);
        spool.rewind();
        let stored = stored.drain(&mut spool);
        prop_assert_eq!(stored.order.iter().collect::<BTreeSet<_>>().len(), stored.order.len());
        let missing = produced - stored.order.len() as u64;
        prop_assert_eq!(stored.lost(), (missing, missing * SAMPLES));
    }
}

#[test]
fn its_depth_falls_with_each_answer_and_is_unknown_until_an_earlier_run_is_read() {
    let folder = tempfile::tempdir().unwrap();
    let mut spool = Spool::open(folder.path(), u64::MAX).unwrap();
    (0..3).for_each(|sequence| spool.put(Batch { sequence, ..Batch::default() }));
    assert_eq!(spool.health().spool_batches, Some(3));
    spool.close();
    drop(spool);

    let mut spool = Spool::open(folder.path(), u64::MAX).unwrap();
    assert!(spool.health().spool_batches.is_none() && spool.health().spool_bytes > 0);
    let (ticket, _) = spool.lend().unwrap();
    spool.settle(ticket, false);
    assert_eq!(spool.health().spool_batches, Some(2));
}
