//! What any store must do, tried through the summariser and the queries that rely on it. Each case
//! runs on sled, and on ClickHouse under `tests/clickhouse.sh`.

use std::sync::Arc;

use perstep_config::Retention;
use perstep_proto::v1::{self, Batch, Cause, Job, ListJobsRequest, ListSeriesRequest, Point};
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use tempfile::TempDir;

use super::clickhouse::tests::Database;
use super::sled::SledStore;
use super::{Detail, Store};
use crate::api::Queries;
use crate::period::{DAY, HOUR, Period, timestamp};
use crate::records::NodeHour;
use crate::scenario::*;
use crate::summariser::Summariser;

#[derive(Clone, Copy)]
enum Engine {
    Sled,
    ClickHouse,
}

enum Home {
    Folder(TempDir),
    Database(Box<Database>),
}

pub struct Advisor {
    pub store: Arc<dyn Store>,
    home: Home,
}

/// Runs each case with the first value on sled, and with the second on ClickHouse.
macro_rules! on_each_engine {
    ($sled:expr, $clickhouse:expr; $($case:ident,)*) => {
        mod sled {
            use super::*;
            $(#[test] fn $case() { super::$case($sled) })*
        }
        mod clickhouse {
            use super::*;
            $(#[test] #[ignore = "needs ClickHouse"] fn $case() { super::$case($clickhouse) })*
        }
    };
}
pub(crate) use on_each_engine;

on_each_engine! {
    Engine::Sled, Engine::ClickHouse;
    the_store_and_the_one_shot_commands_give_the_same_figures,
    the_fleets_ledgers_come_in_order_with_all_that_is_needed_of_them,
    order_repeats_seals_and_restarts_change_no_answer,
    work_that_begins_later_turns_an_earlier_hours_idleness_into_start_up,
    what_was_stored_and_not_yet_summarised_is_summarised_after_a_restart_and_kept_until_then,
    each_tier_expires_in_its_turn_and_the_others_still_answer,
    every_metric_keeps_its_extremes_and_any_text_names_a_node,
    a_batch_resent_after_its_neighbours_expired_does_not_thin_the_summaries,
    pages_hold_every_job_and_every_series_once,
    a_parts_id_still_finds_its_job_after_an_earlier_part_has_reported,
    a_report_that_ends_a_silence_takes_back_the_hang,
    a_memory_peak_outside_the_period_asked_for_still_rules_out_a_smaller_device,
    documents_are_replaced_whole_listed_by_prefix_and_outlive_restarts_and_retention,
    the_books_balance_over_random_jobs_sharing_gaps_and_late_data,
}

fn asked(period: Period) -> Option<v1::Period> {
    Some(v1::Period {
        start_time: Some(timestamp(period.from)),
        end_time: Some(timestamp(period.to)),
    })
}

impl Advisor {
    fn new(engine: Engine) -> Self {
        Self::open(match engine {
            Engine::Sled => Home::Folder(tempfile::tempdir().unwrap()),
            Engine::ClickHouse => Home::Database(Database::empty().into()),
        })
    }

    /// What the answers of others are held against.
    pub fn reference(batches: &[Batch]) -> Self {
        let advisor = Self::new(Engine::Sled);
        advisor.take(batches);
        advisor
    }

    fn open(home: Home) -> Self {
        let store: Arc<dyn Store> = match &home {
            Home::Folder(folder) => Arc::new(SledStore::open(folder.path()).unwrap()),
            Home::Database(database) => database.open(),
        };
        Self { store, home }
    }

    fn restarted(self) -> Self {
        drop(self.store);
        Self::open(self.home)
    }

    /// Fails unless `store` gives the same jobs, samples and nodes.
    pub fn assert_same(&self, store: Arc<dyn Store>) {
        assert_eq!(store.nodes().unwrap(), self.store.nodes().unwrap());
        let other = Self { store, home: Home::Folder(tempfile::tempdir().unwrap()) };
        assert_eq!(other.jobs(), self.jobs());
        assert_eq!(other.duty(), self.duty());
    }

    fn take(&self, batches: &[Batch]) -> &Self {
        self.store.append(batches).unwrap();
        Summariser::new(self.store.clone()).catch_up().unwrap();
        self
    }

    /// Runs upkeep twice around this time, as sealing and expiry each wait a while.
    fn pass_time_to(&self, now_ms: i64) {
        for time in [now_ms - HOUR, now_ms] {
            self.store.maintain(time, Retention::default()).unwrap();
        }
    }

    fn queries(&self) -> Queries {
        Queries {
            store: self.store.clone(),
            prices: flat_price(3.6),
            policy: Default::default(),
            now_ms: START + DAY,
        }
    }

    fn jobs(&self) -> Vec<Job> {
        let request = ListJobsRequest { period: asked(hours(3)), ..ListJobsRequest::default() };
        self.queries().jobs(request).unwrap().jobs
    }

    fn duty(&self) -> Vec<Point> {
        let request = ListSeriesRequest {
            metric: "duty".into(),
            period: asked(hours(2)),
            ..Default::default()
        };
        self.queries()
            .series(request)
            .unwrap()
            .series
            .into_iter()
            .flat_map(|series| series.points)
            .collect()
    }

    /// Whether it has raw samples, evidence and ledgers.
    fn tiers(&self) -> [bool; 3] {
        match &self.home {
            Home::Folder(_) => [&["head", "blocks"][..], &["evidence"], &["ledgers"]]
                .map(|tiers| tiers.iter().any(|tier| self.partitions(tier) > 0)),
            Home::Database(database) => [&["samples", "batches"][..], &["evidence"], &["ledgers"]]
                .map(|tables| tables.iter().any(|table| database.rows(table) > 0)),
        }
    }

    fn partitions(&self, tier: &str) -> usize {
        let Home::Folder(folder) = &self.home else { panic!("only sled has folders") };
        folder.path().join(tier).read_dir().unwrap().count()
    }
}

/// A job on two nodes that loads across the turn of an hour. Only the first node has its log.
pub fn two_nodes() -> Vec<Batch> {
    let duty = |_, age| Some(if age < 900 { 0.0 } else { [0.5, 0.7][age as usize / 10 % 2] });
    let mut work = Work { duty, ..Work::new("train", 0..2, 3000, 6000) };
    work.holder.meeting = "node:29500".into();
    let log = Some(Log { from: 900, wait: Some(2.5), ..Log::every(10) });
    let first = Machine::new("h100", 2, 6000, [Work { log, ..work.clone() }]);
    work.holder.key = "the peer's own".into();
    [first.batches(), Machine { name: "peer", ..Machine::new("h100", 2, 6000, [work]) }.batches()]
        .concat()
}

fn the_store_and_the_one_shot_commands_give_the_same_figures(engine: Engine) {
    let jobs = Advisor::new(engine).take(&two_nodes()).jobs();
    let one_shot = ledgers(two_nodes()).assess(&flat_price(3.6)).jobs.remove(0);
    assert_eq!(jobs, [Job { ranks: Vec::new(), aliases: Vec::new(), ..one_shot }]);
    assert_eq!((jobs.len(), jobs[0].device_count, jobs[0].iterations), (1, Some(4), Some(208.0)));
    assert_near(value(&jobs[0].data_stall), 0.25);
    assert_near(seconds_of(&jobs[0].ledger, Cause::Startup), 4.0 * 910.0);
}

fn the_fleets_ledgers_come_in_order_with_all_that_is_needed_of_them(engine: Engine) {
    let advisor = Advisor::new(engine);
    let store = &advisor.take(&two_nodes()).store;
    let mut all = Vec::new();
    store.ledgers(hours(3), None, &mut |ledger| all.push(ledger)).unwrap();
    assert_eq!(all.len(), 4);
    for needed in [Detail::Whole, Detail::Ranks, Detail::Sums] {
        let part = |mut ledger: NodeHour| {
            if !matches!(needed, Detail::Whole) {
                (ledger.analysis_version, ledger.weight, ledger.conditions) = (0, 0, Vec::new());
            }
            if matches!(needed, Detail::Sums) {
                ledger.entries.iter_mut().for_each(|entry| entry.ranks.clear());
            }
            ledger
        };
        let mut read = Vec::new();
        store.fleet_ledgers(hours(3), needed, &mut |it| read.push(part(it.clone()))).unwrap();
        assert_eq!(read, Vec::from_iter(all.iter().cloned().map(part)), "{needed:?}");
    }
}

fn order_repeats_seals_and_restarts_change_no_answer(engine: Engine) {
    let orderly = Advisor::reference(&two_nodes());
    for seed in 0..if matches!(engine, Engine::Sled) { 3 } else { 1 } {
        let mut batches = [two_nodes(), two_nodes()[40..150].to_vec()].concat();
        fastrand::Rng::with_seed(seed).shuffle(&mut batches);
        let mut advisor = Advisor::new(engine);
        for (round, some) in (0..).zip(batches.chunks(60)) {
            advisor.take(some);
            match round % 3 {
                0 => advisor.pass_time_to(START + (4 + round) * HOUR),
                1 => advisor = advisor.restarted(),
                _ => {}
            }
        }
        orderly.assert_same(advisor.store.clone());
    }
}

fn work_that_begins_later_turns_an_earlier_hours_idleness_into_start_up(engine: Engine) {
    let (before, after): (Vec<Batch>, Vec<Batch>) =
        two_nodes().into_iter().partition(|b| b.to_ms <= at(3900));
    let advisor = Advisor::new(engine);
    let idle = |advisor: &Advisor| seconds_of(&advisor.jobs()[0].ledger, Cause::IdleAllocated);
    assert_near(idle(advisor.take(&before)), 4.0 * 900.0);
    // The peer has sent nothing new, and its ledgers must change all the same.
    let first_node_later =
        after.iter().filter(|batch| crate::analysis::facts::node_id(batch) == "node");
    assert_near(idle(advisor.take(&first_node_later.cloned().collect::<Vec<_>>())), 0.0);
}

fn what_was_stored_and_not_yet_summarised_is_summarised_after_a_restart_and_kept_until_then(
    engine: Engine,
) {
    let advisor = Advisor::new(engine);
    advisor.store.append(&two_nodes()).unwrap();
    advisor.pass_time_to(START + 9 * DAY);
    assert_eq!(advisor.jobs(), []);
    assert_eq!(advisor.restarted().take(&[]).jobs(), Advisor::reference(&two_nodes()).jobs());
}

fn each_tier_expires_in_its_turn_and_the_others_still_answer(engine: Engine) {
    let advisor = Advisor::new(engine);
    let (jobs, samples) = (advisor.take(&two_nodes()).jobs(), advisor.duty());
    assert_eq!(samples.len(), 4 * 600);
    advisor.pass_time_to(START + DAY);
    assert_eq!((advisor.tiers(), advisor.duty()), ([true; 3], samples));
    advisor.pass_time_to(START + 5 * DAY);
    let means = advisor.duty();
    assert_eq!((advisor.tiers(), means.len()), ([false, true, true], 4 * 100));
    assert_near(means.iter().map(|it| it.value * it.seconds).sum(), 4.0 * 2100.0 * 0.6);
    advisor.pass_time_to(START + 16 * DAY);
    assert_eq!(
        (advisor.tiers(), advisor.duty(), advisor.jobs()),
        ([false, false, true], vec![], jobs)
    );
    advisor.pass_time_to(START + 410 * DAY);
    assert_eq!(
        (advisor.tiers(), advisor.store.jobs("").unwrap(), advisor.store.nodes().unwrap()),
        ([false; 3], vec![], vec![])
    );
}

#[test]
fn sled_seals_a_head_once_it_is_summarised_and_not_before() {
    let advisor = Advisor::new(Engine::Sled);
    let partitions = || ["head", "blocks"].map(|tier| advisor.partitions(tier));
    advisor.store.append(&two_nodes()).unwrap();
    advisor.pass_time_to(START + DAY);
    assert_eq!(partitions(), [1, 0]);
    advisor.take(&[]).pass_time_to(START + 2 * DAY);
    assert_eq!(partitions(), [0, 1]);
}

fn every_metric_keeps_its_extremes_and_any_text_names_a_node(engine: Engine) {
    let name = "n'); DROP TABLE é \\ ? {x}";
    let mut batch = Machine { name, ..Machine::new("h100", 1, 2, [Work::new(name, [0], 0, 2)]) }
        .batches()
        .remove(0);
    let column =
        |it: v1::Metric| v1::Column { metric: it as i32, values: vec![0, *it.possible().end()] };
    batch.frames.truncate(1);
    batch.frames[0].columns = v1::Metric::all().map(column).collect();
    let advisor = Advisor::new(engine);
    advisor.take(std::slice::from_ref(&batch));
    let advisor = advisor.restarted();
    assert_eq!(advisor.store.facts(name, hours(1)).unwrap().frames, batch.frames);
    assert_eq!(advisor.store.node(name).unwrap().unwrap().id(), name);
    let job = advisor.store.jobs("").unwrap().remove(0);
    assert_eq!(advisor.store.runs(&[job.workload()].into()).unwrap(), [job.id].into());
}

fn a_batch_resent_after_its_neighbours_expired_does_not_thin_the_summaries(engine: Engine) {
    let advisor = Advisor::new(engine);
    let jobs = advisor.take(&two_nodes()).jobs();
    advisor.pass_time_to(START + DAY);
    for (days, batch) in [(5, 100), (16, 90)] {
        advisor.pass_time_to(START + days * DAY);
        assert_eq!(advisor.take(&two_nodes()[batch..=batch]).jobs(), jobs, "after {days} days");
    }
}

fn pages_hold_every_job_and_every_series_once(engine: Engine) {
    let jobs = (0..5).map(|n| Work::new(&format!("job{n}"), [n], 0, 50 + i64::from(n)));
    let machine = Machine::new("h100", 5, 100, jobs);
    let advisor = Advisor::new(engine);
    advisor.take(
        &[machine.batches(), Machine { name: "other", jobs: vec![], ..machine }.batches()].concat(),
    );

    let (mut jobs, mut token) = (Vec::new(), Some(String::new()));
    while let Some(page_token) = token {
        let page = advisor
            .queries()
            .jobs(ListJobsRequest { period: None, page_size: 2, page_token })
            .unwrap();
        assert!(page.jobs.len() <= 2);
        jobs.extend(page.jobs);
        token = page.next_page_token;
    }
    assert_eq!((jobs.len(), &jobs), (5, &advisor.jobs()));

    let (mut points, mut token) = (Vec::new(), Some(String::new()));
    while let Some(page_token) = token {
        let (metric, period) = ("duty".into(), asked(hours(2)));
        let request =
            ListSeriesRequest { metric, period, page_size: 3, page_token, ..Default::default() };
        let page = advisor.queries().series(request).unwrap();
        points.extend(page.series.into_iter().flat_map(|series| series.points));
        token = page.next_page_token;
    }
    assert_eq!((points.len(), &points), (1000, &advisor.duty()));
}

fn a_parts_id_still_finds_its_job_after_an_earlier_part_has_reported(engine: Engine) {
    let mut batches = two_nodes();
    let peer = batches.split_off(120);
    batches
        .iter_mut()
        .flat_map(|b| &mut b.roster.as_mut().unwrap().holders)
        .for_each(|h| h.started_ms = Some(at(2990)));
    let advisor = Advisor::new(engine);
    let alone = advisor.take(&peer).jobs().remove(0);
    advisor.take(&batches);
    let job = advisor
        .queries()
        .job(v1::GetJobRequest { id: alone.id.clone(), period: None })
        .unwrap()
        .job
        .unwrap();
    assert_eq!(
        (alone.device_count, job.device_count, job.aliases),
        (Some(2), Some(4), vec![alone.id])
    );
    assert_eq!(advisor.jobs().len(), 1);
}

fn a_report_that_ends_a_silence_takes_back_the_hang(engine: Engine) {
    let log = |until| Some(Log { until, ..Log::every(10) });
    let duty = |_, age| Some(if (3000..4200).contains(&age) { 0.0 } else { 1.0 });
    let machine = |log| {
        Machine::new("h100", 1, 4500, [Work { duty, log, ..Work::new("train", [0], 0, 4500) }])
    };
    let advisor = Advisor::new(engine);
    let hung = |advisor: &Advisor| seconds_of(&advisor.jobs()[0].ledger, Cause::Hung);
    assert_near(hung(advisor.take(&machine(log(Some(3001))).batches()[..84])), 1200.0);
    assert_eq!(hung(advisor.take(&machine(log(None)).batches()[84..])), 0.0);
}

fn a_memory_peak_outside_the_period_asked_for_still_rules_out_a_smaller_device(engine: Engine) {
    let run = |key: &str, from: i64, to: i64, gib: f64| {
        let memory = (v1::Metric::MemoryUsed, gib * crate::words::GIB);
        let readings = vec![memory, (v1::Metric::SmActive, 0.1)];
        let mut work = Work { readings, ..Work::new(key, [0], from, to) };
        work.holder.name = "train".into();
        work
    };
    let moves = |earlier_gib| {
        let runs = [run("earlier", 0, 100, earlier_gib), run("later", 3600, 6000, 10.0)];
        let (advisor, machine) = (Advisor::new(engine), Machine::new("h100", 1, 6000, runs));
        let queries = advisor.take(&Machine { every: 50, ..machine }.batches()).queries();
        let period = asked(Period::new(START + HOUR, START + 2 * HOUR));
        let request = v1::ListRecommendationsRequest { period, ..Default::default() };
        let advice = queries.recommendations(request).unwrap().recommendations;
        advice.iter().any(|advice| advice.migration.is_some())
    };
    assert_eq!((moves(10.0), moves(60.0)), (true, false));
}

fn documents(store: &dyn Store, prefix: &str) -> Vec<(String, Vec<u8>)> {
    let mut found = Vec::new();
    let mut keep = |name: &str, body| {
        found.push((name.to_owned(), body));
        Ok(())
    };
    store.documents(prefix, &mut keep).unwrap();
    found
}

fn documents_are_replaced_whole_listed_by_prefix_and_outlive_restarts_and_retention(
    engine: Engine,
) {
    let put = |name: &str, body: &[u8]| (name.to_owned(), Some(body.to_vec()));
    let large: Vec<u8> = (0..3_000_000u32).map(|n| (n % 251) as u8).collect();
    let advisor = Advisor::new(engine);
    let first = [put("a/é", b""), put("a/1", &large[..9000]), put("a/10", b"x"), put("b", &large)];
    advisor.store.put_documents(&first).unwrap();
    let second = [put("a/1", &large[..20_000]), put("a/1", b"short"), ("a/10".into(), None)];
    for _ in 0..2 {
        advisor.store.put_documents(&second).unwrap();
    }
    advisor.pass_time_to(START + 1000 * DAY);

    let advisor = advisor.restarted();
    let store = &*advisor.store;
    assert_eq!(documents(store, "a/"), [("a/1".into(), b"short".into()), ("a/é".into(), vec![])]);
    assert!(store.document("b").unwrap() == Some(large));
    assert_eq!(store.document("a/é").unwrap(), Some(vec![]));
    for absent in ["a/10", "a", "a/1\0"] {
        assert_eq!(store.document(absent).unwrap(), None);
    }
    assert!(store.put_documents(&[put("c", b""), put("c\0", b"")]).is_err());
    assert!(documents(store, "c").is_empty());
}

fn the_books_balance_over_random_jobs_sharing_gaps_and_late_data(engine: Engine) {
    // A case takes seconds on a cluster.
    let cases = if matches!(engine, Engine::Sled) { 12 } else { 2 };
    let config = ProptestConfig { max_shrink_iters: 8, ..ProptestConfig::with_cases(cases) };
    let jobs = [vec(any_work(), 0..5), vec(any_work(), 0..5)];
    let inputs = (jobs, btree_set(1..80usize, 0..10), any::<u64>());
    TestRunner::new(config)
        .run(&inputs, |(jobs, lost, seed)| {
            let node = |(name, jobs)| {
                Machine { name, ..Machine::new("h100", 3, 4200, jobs) }
                    .batches()
                    .into_iter()
                    .enumerate()
            };
            let sent =
                ["a", "b"].into_iter().zip(jobs).flat_map(node).filter(|(n, _)| !lost.contains(n));
            let mut batches: Vec<Batch> = sent.map(|(_, batch)| batch).collect();
            batches.extend_from_within(..20);
            fastrand::Rng::with_seed(seed).shuffle(&mut batches);
            let advisor = Advisor::new(engine);
            batches.chunks(45).for_each(|some| {
                advisor.take(some);
            });

            let request =
                v1::GetFleetRequest { period: asked(hours(2)), by: v1::Grouping::User as i32 };
            let fleet = advisor.queries().fleet(request).unwrap().fleet.unwrap();
            let unheld = fleet
                .groups
                .iter()
                .filter(|group| group.unheld)
                .flat_map(|group| group.ledger.clone());
            let rows: Vec<_> =
                advisor.jobs().into_iter().flat_map(|job| job.ledger).chain(unheld).collect();
            assert_near(rows.iter().map(|row| row.device_seconds).sum(), 6.0 * 4200.0);
            assert_near(rows.iter().map(|row| row.usd.unwrap()).sum(), 25.2);
            assert_near(value(&fleet.total.unwrap().cost_usd), 25.2);
            Ok(())
        })
        .unwrap();
}
