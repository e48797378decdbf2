use std::fs;
use std::sync::Arc;
use std::time::Duration;

use perstep_config::Retention;
use perstep_proto::v1::StreamBackupRequest;
use perstep_proto::v1::admin_service_server::AdminService;
use tempfile::{TempDir, tempdir};
use tokio_stream::StreamExt;

use super::fixtures::{answers, fill, node};
use super::*;
use crate::period::{DAY, HOUR};
use crate::records::item::Kind;
use crate::scenario::{START, hours};
use crate::summariser::Summariser;

fn file_of(items: impl IntoIterator<Item = Kind>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes).unwrap();
    items.into_iter().for_each(|item| writer.push(item).unwrap());
    writer.finish().unwrap();
    bytes
}

/// `meanwhile` is shown each item as it comes.
fn items(store: &dyn Store, mut meanwhile: impl FnMut(&Kind)) -> Vec<Kind> {
    let mut all = Vec::new();
    let mut keep = |item| {
        meanwhile(&item);
        all.push(item);
        Ok(())
    };
    store.export(&mut keep).unwrap();
    all
}

fn restored(file: &[u8]) -> (Arc<dyn Store>, TempDir) {
    let folder = tempdir().unwrap();
    assert_eq!(restore(file, folder.path()).unwrap().faults, [""; 0]);
    (Arc::new(SledStore::open(folder.path()).unwrap()), folder)
}

#[test]
fn a_backup_is_whole_whatever_is_stored_summarised_sealed_and_expired_meanwhile() {
    let folder = tempdir().unwrap();
    let (store, late) = (fill(folder.path()), node("late", 3800));
    let (mut late, mut last_kind) = (late.chunks(12), None);
    let file = file_of(items(&*store, |item| {
        let kind = Some(std::mem::discriminant(item));
        if std::mem::replace(&mut last_kind, kind) != kind && !matches!(item, Kind::Arrival(_)) {
            store.append(late.next().unwrap()).unwrap();
            Summariser::new(store.clone()).catch_up().unwrap();
            for days in [500, 501] {
                store.maintain(START + days * DAY, Retention::default()).unwrap();
            }
        }
    }));
    let (copy, _folder) = restored(&file);
    Summariser::new(copy.clone()).catch_up().unwrap();
    let expected = answers(&store);
    assert!(expected.contains("node late") && expected.contains("node sealed: 390 steps"));
    assert_eq!(answers(&copy), expected);
}

#[test]
fn restored_samples_expire_when_they_would_have_and_apart_from_later_ones() {
    let folder = tempdir().unwrap();
    let (copy, _folder) = restored(&file_of(items(&*fill(folder.path()), |_| {})));
    Summariser::new(copy.clone()).catch_up().unwrap();
    let kept_at = |hour: i64| {
        copy.maintain(START + hour * HOUR, Retention::default()).unwrap();
        ["sealed", "waiting"].map(|node| !copy.facts(node, hours(3)).unwrap().frames.is_empty())
    };
    kept_at(4);
    // One was sealed in the third hour, the other is in the fifth, and each is kept for 72.
    assert_eq!([5, 75, 76, 78].map(kept_at), [[true; 2], [true; 2], [false, true], [false; 2]]);
}

#[test]
fn samples_sealed_by_the_date_of_an_old_backup_are_kept_once_the_true_date_is_believed() {
    for (believed_hours, kept) in [(2, true), (72, true), (74, false), (-5 * 24, false)] {
        let (store, _folder) = restored(&file_of([]));
        store.append(&node("new", 700)).unwrap();
        Summariser::new(store.clone()).catch_up().unwrap();
        for now_ms in [-10 * DAY, HOUR - 10 * DAY, believed_hours * HOUR] {
            store.maintain(START + now_ms, Retention::default()).unwrap();
        }
        let frames = store.facts("new", hours(1)).unwrap().frames;
        assert_eq!(!frames.is_empty(), kept, "{believed_hours}");
    }
}

#[test]
fn any_cut_flipped_bit_or_tail_is_refused_and_a_failed_restore_leaves_nothing() {
    let document =
        |name: &str, body| Kind::Document(crate::records::Document { name: name.into(), body });
    let small = file_of([document("a", vec![1, 2, 3])]);
    assert_eq!(verify_file(&small[..]).unwrap().documents, 1);
    for at in 0..small.len() {
        assert!(verify_file(&small[..at]).is_err(), "cut at {at}");
        for bit in 0..8 {
            let mut file = small.clone();
            file[at] ^= 1 << bit;
            assert!(verify_file(&file[..]).is_err(), "bit {bit} at {at}");
        }
    }
    assert!(verify_file(&[&small[..], b"\n"].concat()[..]).is_err());

    let (large, folder) =
        (file_of(["a", "b"].map(|it| document(it, vec![0; 1 << 20]))), tempdir().unwrap());
    let refusal = restore(&large[..large.len() - 1], folder.path()).unwrap_err();
    assert!(refusal.to_string().contains("cut short"), "{refusal}");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    let marker = |_: &SledStore| Ok(fs::read(folder.path().join("FORMAT"))?);
    let killed = tempdir().unwrap();
    fs::write(killed.path().join("FORMAT"), SledStore::create(folder.path(), marker).unwrap())
        .unwrap();
    assert!(SledStore::open(killed.path()).err().unwrap().to_string().contains("did not finish"));
}

#[test]
fn each_kind_of_fault_is_named_with_its_place() {
    let folder = tempdir().unwrap();
    let store = fill(folder.path());
    Summariser::new(store.clone()).catch_up().unwrap();
    let sound = items(&*store, |_| {});
    type Spoil = fn(&mut Kind) -> bool;
    fn change(item: &mut Kind, unheld: bool) -> bool {
        if let Kind::Ledger(ledger) = item {
            let entries = ledger.entries.iter_mut().filter(|it| it.job_id.is_empty() == unheld);
            entries.for_each(|entry| entry.tally.as_mut().unwrap().causes[0].seconds += 1.0);
        }
        true
    }
    let cases: [(Spoil, &str); 8] = [
        (|it| !matches!(it, Kind::Job(_)), "\"sealed\" at 2026-07-01T00:00:00Z: its job"),
        (|it| !matches!(it, Kind::Node(_)), "the node has no record"),
        (|it| !matches!(it, Kind::Ledger(l) if l.start_ms > START), "01:00:00Z: it is missing"),
        (|it| !matches!(it, Kind::Document(d) if d.name.contains("-body")), "itself is missing"),
        (|it| change(it, false), "it does not balance: job"),
        (|it| change(it, true), "books 7201.00 device-seconds, and its evidence has 7200.00"),
        (
            |it| {
                if let Kind::Samples(samples) = it {
                    samples.block.as_mut().unwrap().frames[0].device = 9;
                }
                true
            },
            "the samples of node \"sealed\"",
        ),
        (
            |it| {
                if let Kind::Document(document) = it {
                    document.body.pop();
                }
                true
            },
            "the document \"decision/",
        ),
    ];
    for (spoil, fault) in cases {
        let mut items = sound.clone();
        items.retain_mut(spoil);
        let faults = verify_file(&file_of(items)[..]).unwrap().faults;
        assert!(faults.iter().any(|it| it.contains(fault)), "{fault}: {faults:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_stalls_is_given_up_and_keeps_out_no_later_backup() {
    let folder = tempdir().unwrap();
    let store = Arc::new(SledStore::open(folder.path()).unwrap());
    store.put_documents(&["a", "b", "c"].map(|it| (it.into(), Some(vec![0; 1 << 20])))).unwrap();
    let mut admin = Admin::new(store);
    admin.longest_stall = Duration::from_millis(50);
    let ask = async || admin.stream_backup(tonic::Request::new(StreamBackupRequest {})).await;
    let stalled = ask().await.unwrap().into_inner();
    let admitted = async {
        while let Err(refusal) = ask().await {
            assert_eq!(refusal.code(), tonic::Code::Aborted);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), admitted).await.unwrap();
    let last = stalled.collect::<Vec<_>>().await.pop().unwrap();
    assert!(last.unwrap_err().message().contains("stopped taking it"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_waits_for_the_turn_of_one_that_is_interrupted() {
    let folder = tempdir().unwrap();
    let store = Arc::new(SledStore::open(folder.path()).unwrap());
    store.put_documents(&["a", "b", "c"].map(|it| (it.into(), Some(vec![0; 1 << 20])))).unwrap();
    let admin = Admin::new(store);
    let ask = async || admin.stream_backup(tonic::Request::new(StreamBackupRequest {})).await;
    let first = ask().await.unwrap();
    let (second, ()) = tokio::join!(ask(), async { drop(first) });
    assert!(second.unwrap().into_inner().all(|piece| piece.is_ok()).await);
}
