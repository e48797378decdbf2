//! Each case runs with sled as the target too, which needs no server.

use std::cell::RefCell;
use std::fs::{self, File};
use std::path::Path;

use flate2::read::GzDecoder;
use tempfile::{TempDir, tempdir};

use super::*;
use crate::backup;
use crate::backup::fixtures::{answers, formats, node};
use crate::scenario::hours;
use crate::store::clickhouse::tests::Database;
use crate::store::sled::SledStore;
use crate::summariser::Summariser;

enum Target {
    Sled { store: Arc<dyn Store>, _folder: TempDir },
    ClickHouse(Box<Database>),
}

impl Target {
    fn sled() -> Self {
        let (store, _folder) = source(&[]);
        Self::Sled { store, _folder }
    }

    fn clickhouse() -> Self {
        Self::ClickHouse(Database::empty().into())
    }

    fn open(&self) -> Arc<dyn Store> {
        match self {
            Self::Sled { store, .. } => store.clone(),
            Self::ClickHouse(database) => database.open(),
        }
    }

    fn take(
        &self,
        source: &dyn Store,
        chunk_bytes: usize,
        progress: &dyn Fn(Stage, u64, u64) -> Result<()>,
    ) -> Result<Outcome> {
        Migration { source, open_target: &|| Ok(self.open()), chunk_bytes, progress }.run()
    }

    fn take_all(&self, source: &dyn Store) -> Result<Outcome> {
        self.take(source, CHUNK_BYTES, &|_, _, _| Ok(()))
    }
}

crate::store::contract::on_each_engine! {
    Target::sled, Target::clickhouse;
    every_committed_store_gives_its_answers_there_and_again_from_a_backup_of_that,
    runs_that_are_cut_off_go_on_where_they_were_and_double_nothing,
    what_does_not_read_back_is_named_and_keeps_advisors_away,
    samples_and_steps_that_the_source_holds_with_two_values_are_no_difference,
    a_target_that_is_in_use_or_another_stores_and_a_damaged_source_are_refused,
}

/// A store that has summarised these batches.
fn source(batches: &[perstep_proto::v1::Batch]) -> (Arc<dyn Store>, TempDir) {
    let folder = tempdir().unwrap();
    let store: Arc<dyn Store> = Arc::new(SledStore::open(folder.path()).unwrap());
    if !batches.is_empty() {
        store.append(batches).unwrap();
        Summariser::new(store.clone()).catch_up().unwrap();
    }
    (store, folder)
}

/// A copy of a committed store, and its answers.
fn fixture(path: &Path) -> (SledStore, String, TempDir) {
    let scratch = tempdir().unwrap();
    let archive = GzDecoder::new(File::open(path.join("store.tar.gz")).unwrap());
    tar::Archive::new(archive).unpack(scratch.path()).unwrap();
    let store = SledStore::open_existing(&scratch.path().join("store")).unwrap();
    (store, fs::read_to_string(path.join("answers.txt")).unwrap(), scratch)
}

/// A shared store's queries see the work that others left only once they have adopted it.
fn answers_of(store: Arc<dyn Store>) -> String {
    store.shared().into_iter().for_each(|shared| shared.adopt(usize::MAX >> 1).unwrap());
    answers(&store)
}

fn every_committed_store_gives_its_answers_there_and_again_from_a_backup_of_that(
    new: fn() -> Target,
) {
    let paths = Vec::from_iter(fs::read_dir(formats().join("store")).unwrap());
    assert!(!paths.is_empty());
    for path in paths {
        let ((source, expected, scratch), target) = (fixture(&path.unwrap().path()), new());
        let outcome = target.take_all(&source).unwrap();
        assert_eq!(outcome.differences, (vec![], 0));
        assert!(outcome.found.unsummarised > 0 && !outcome.was_done);
        refuse_unfinished(&*target.open()).unwrap();

        let (mut file, restored) = (Vec::new(), scratch.path().join("restored"));
        backup::write(&*target.open(), &mut file).unwrap();
        assert_eq!(backup::restore(&file[..], &restored).unwrap().faults, [""; 0]);
        assert_eq!(answers_of(Arc::new(SledStore::open(&restored).unwrap())), expected);
        assert_eq!(answers_of(target.open()), expected);
        assert!(target.take_all(&source).unwrap().was_done);
    }
}

fn runs_that_are_cut_off_go_on_where_they_were_and_double_nothing(new: fn() -> Target) {
    let ((source, expected, _scratch), target) = (fixture(&formats().join("store/0.1.0")), new());
    let run_until = |last: Stage, steps: usize| {
        let heard = RefCell::new(Vec::new());
        let outcome = target.take(&source, 40_000, &|stage, done, _| {
            heard.borrow_mut().extend((stage == last).then_some(done));
            ensure!(heard.borrow().len() <= steps, "cut off");
            Ok(())
        });
        let outcome = outcome.inspect_err(|error| assert_eq!(format!("{error:#}"), "cut off"));
        (outcome.ok(), heard.take())
    };
    let (_, first) = run_until(Stage::Copying, 2);
    assert_eq!(first.len(), 3);
    assert!(refuse_unfinished(&*target.open()).is_err());
    // As if it had been killed after its inserts, and before its mark.
    let behind = survey_mark(&source).claim(&*target.open()).unwrap();
    assert_eq!(behind.copied, first[2]);
    survey_mark(&source).save(&*target.open()).unwrap();
    assert_eq!(run_until(Stage::Copying, 2).1, first);
    assert_eq!(run_until(Stage::Copying, 1).1[0], first[2]);
    let (_, compared) = run_until(Stage::Comparing, 1);
    assert!(compared[1] > 0 && refuse_unfinished(&*target.open()).is_err());
    let (outcome, rest) = run_until(Stage::Comparing, usize::MAX);
    assert_eq!((outcome.unwrap().differences.1, rest[0]), (0, compared[1]));
    assert_eq!(answers_of(target.open()), expected);
}

#[test]
fn a_failure_to_copy_a_block_is_not_taken_for_damage_to_the_source() {
    let (source, _, _scratch) = fixture(&formats().join("store/0.1.0"));
    let outcome = source.export(&mut |item| match item {
        Kind::Samples(_) => bail!("cut off"),
        _ => Ok(()),
    });
    assert_eq!(outcome.unwrap_err().to_string(), "cut off");
}

fn survey_mark(source: &dyn Store) -> Mark {
    let (open_target, progress) = (&|| bail!("unused"), &|_, _, _| Ok(()));
    Migration { source, open_target, chunk_bytes: 0, progress }.survey().unwrap().1
}

/// Leaves the target as a finished copy would, with the items that `spoil` changes and keeps.
fn copy_badly(source: &dyn Store, target: &dyn Store, spoil: impl FnMut(&mut Kind) -> bool) {
    let mut items = Vec::new();
    let mut keep = |item| {
        items.push(item);
        Ok(())
    };
    source.export(&mut keep).unwrap();
    items.retain_mut(spoil);
    target.load(items).unwrap();
    let mut mark = survey_mark(source);
    mark.copied = mark.items;
    mark.save(target).unwrap();
}

#[test]
fn a_fault_in_every_batch_is_looked_into_once_and_not_for_each_chunk() {
    let ((source, _folder), target) = (self::source(&node("node", 300)), Target::sled());
    let mut batches = 0;
    copy_badly(&*source, &*target.open(), |item| {
        if let Kind::Arrival(arrival) = item {
            arrival.batch.as_mut().unwrap().frames[0].columns[0].values[0] += 1;
            batches += 1;
        }
        true
    });
    assert!(batches > 1);
    assert_eq!(target.take(&*source, 32, &|_, _, _| Ok(())).unwrap().differences.1, 1);
    assert!(refuse_unfinished(&*target.open()).is_err());
}

fn what_does_not_read_back_is_named_and_keeps_advisors_away(new: fn() -> Target) {
    let ((source, _folder), target) = (self::source(&node("node", 300)), new());
    source.put_documents(&[("note".into(), Some(vec![1]))]).unwrap();
    let (store, mut batches) = (target.open(), 0);
    copy_badly(&*source, &*store, |item| {
        match item {
            Kind::Job(job) => job.last_ms += 1,
            Kind::Evidence(evidence) => evidence.minutes.truncate(1),
            Kind::Ledger(ledger) => ledger.weight += 1,
            Kind::Document(document) => document.body.clear(),
            Kind::Arrival(arrival) => {
                let batch = arrival.batch.as_mut().unwrap();
                batches += 1;
                batch.frames[0].columns[0].values[0] += i64::from(batches == 1);
                batch.steps.iter_mut().for_each(|step| step.clock_seconds = Some(77.0));
                batch.steps.pop_if(|_| batches == 4);
            }
            _ => {}
        }
        !matches!(item, Kind::Node(_))
    });

    let named = target.take_all(&*source).unwrap().differences.0.join("\n");
    for words in
        ["of job", "record of node", "evidence", "ledger", "\"note\"", "sample", "steps", "number"]
    {
        assert!(named.contains(words), "{words}: {named}");
    }
    assert!(refuse_unfinished(&*store).is_err());
    assert_eq!(survey_mark(&*source).claim(&*store).unwrap().copied, 0);
}

fn samples_and_steps_that_the_source_holds_with_two_values_are_no_difference(new: fn() -> Target) {
    let mut batches = node("node", 200);
    let mut again = batches[2].clone();
    again.frames[0].columns[0].values.iter_mut().for_each(|value| *value += 1);
    assert!(!again.steps.is_empty());
    again.steps[0].clock_seconds = Some(77.0);
    batches.push(again);
    let ((source, _folder), target) = (self::source(&batches), new());
    // With the two in different chunks, one of them must read back with the other's values. Chunks
    // this small leave no room for doubts, so those are settled on the way.
    let marks = RefCell::new(Vec::new());
    let note = |_, _, _| {
        marks.borrow_mut().push(survey_mark(&*source).claim(&*target.open())?.compared);
        Ok(())
    };
    let outcome = target.take(&*source, 32, &note).unwrap();
    assert_eq!(marks.take().last(), Some(&(survey_mark(&*source).items - 1)));
    assert_eq!(outcome.differences, (vec![], 0));
    assert!(!target.open().facts("node", hours(1)).unwrap().frames.is_empty());
}

fn a_target_that_is_in_use_or_another_stores_and_a_damaged_source_are_refused(new: fn() -> Target) {
    let ((one, _folder), (other, _other)) = (source(&node("one", 60)), source(&node("other", 60)));
    let target = new();
    let store = target.open();
    let refusal = |source: &dyn Store| format!("{:#}", target.take_all(source).unwrap_err());
    store.put_documents(&[("clock/a".into(), Some(vec![]))]).unwrap();
    assert!(refusal(&*one).contains("an advisor has used"));
    store.put_documents(&[("clock/a".into(), None)]).unwrap();

    other.put_documents(&[("decision/x".into(), Some(vec![0xff]))]).unwrap();
    assert!(refusal(&*other).contains("has lost data"));
    assert!(store.nodes().unwrap().is_empty() && refuse_unfinished(&*store).is_ok());
    other.put_documents(&[("decision/x".into(), None)]).unwrap();

    // As if it had been killed while it checked the source.
    mark::reserve(&*store).unwrap();
    assert!(refuse_unfinished(&*store).is_err());
    target.take(&*one, CHUNK_BYTES, &|_, _, _| bail!("cut off")).unwrap_err();
    assert!(refusal(&*other).contains("half-done migration of another store"));
    assert!(refuse_unfinished(&*store).is_err());
}
