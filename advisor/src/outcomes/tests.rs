//! Decisions and outcomes, through a store and the calls that the API makes.

use std::sync::Arc;

use perstep_config::prices::{Midnight, OwnPrice, PriceBook, Terms};
use perstep_proto::v1::*;
use tempfile::TempDir;
use tonic::Code;

use super::Week;
use crate::analysis::job;
use crate::api::Queries;
use crate::decisions::Decisions;
use crate::period::{DAY, HOUR, SECOND, WEEK};
use crate::scenario::*;
use crate::store::Store;
use crate::store::sled::SledStore;
use crate::summariser::Summariser;

/// Every run lasts this many seconds, and one begins each hour.
const RUN: i64 = 2400;

struct Advisor {
    queries: Queries,
    _folder: TempDir,
}

/// A run of train.py on two devices whose steps take `step` seconds, `wait` of them for data.
fn run(hour: i64, step: i64, wait: f64) -> Work {
    let mut work = Work::new(&format!("run{hour}"), [0, 1], hour * 3600, hour * 3600 + RUN);
    (work.holder.name, work.holder.user) = ("train.py".into(), "ada".into());
    work.log = Some(Log { wait: Some(wait), ..Log::every(step) });
    work.duty = if wait > 0.0 { |_, _| Some(0.5) } else { |_, _| Some(1.0) };
    work
}

fn starved(hour: i64) -> Work {
    run(hour, 20, 10.0)
}

fn with_arguments(mut work: Work, hash: &str) -> Work {
    work.holder.arguments_hash = hash.into();
    work
}

impl Advisor {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store: Arc<dyn Store> = Arc::new(SledStore::open(folder.path()).unwrap());
        let (prices, policy) = (flat_price(3.6), Default::default());
        Self { queries: Queries { store, prices, policy, now_ms: START }, _folder: folder }
    }

    /// Takes in a node's time from `from` on, and then reviews as the timer does.
    fn take(&mut self, machine: &Machine, from: i64) -> &mut Self {
        let mut batches = machine.batches();
        batches.retain(|batch| batch.from_ms >= at(from));
        self.queries.store.append(&batches).unwrap();
        Summariser::new(self.queries.store.clone()).catch_up().unwrap();
        self.queries.now_ms = at(machine.seconds);
        let foreseen = self.outcomes();
        self.queries.review().unwrap();
        assert_eq!(self.outcomes(), foreseen, "a query judges the latest runs as a review does");
        self
    }

    /// The hour in which a run begins.
    fn see(&mut self, work: Work) -> &mut Self {
        let from = work.from;
        self.take(&Machine::new("h100", 2, from + 3600, [work]), from)
    }

    fn list(&self, hidden: bool) -> ListRecommendationsResponse {
        let request = ListRecommendationsRequest { hidden, ..Default::default() };
        self.queries.recommendations(request).unwrap()
    }

    fn advice(&self, kind: Kind) -> Option<Recommendation> {
        self.list(false).recommendations.into_iter().find(|advice| advice.kind() == kind)
    }

    fn loader(&self) -> Option<Recommendation> {
        self.advice(Kind::FixInputPipeline)
    }

    fn accept(&mut self, kind: Kind) -> &mut Self {
        let id = self.advice(kind).unwrap().id;
        self.queries.accept(AcceptRecommendationRequest { id, note: String::new() }).unwrap();
        self
    }

    fn outcomes(&self) -> ListOutcomesResponse {
        self.queries.outcomes(ListOutcomesRequest::default()).unwrap()
    }

    fn progress(&self) -> Vec<Progress> {
        self.outcomes().outcomes.iter().map(Outcome::progress).collect()
    }

    #[track_caller]
    fn assert_saved(&self, share: f64) {
        // Two devices at $3.60, for two thirds of a week's 168 hours.
        let saved = value(&self.outcomes().weekly_saving_usd) / 806.4;
        assert!((saved - share).abs() < 0.02, "{saved} is not {share}: {:#?}", self.outcomes());
    }
}

#[test]
fn a_recommendation_keeps_its_id_and_its_dismissal_from_week_to_week() {
    let mut advisor = Advisor::new();
    let first = advisor.see(starved(0)).loader().unwrap();
    let request = DismissRecommendationRequest { id: first.id[..4].into(), note: "known".into() };
    advisor.queries.dismiss(request).unwrap();

    let mut later = Machine::new("h100", 2, 2 * WEEK / SECOND + 3600, [starved(2 * 168)]);
    (later.name, later.every) = ("another", 50);
    assert!(advisor.take(&later, 2 * WEEK / SECOND).loader().is_none());
    let hidden = advisor.list(true).recommendations.remove(0);
    assert_eq!((&hidden.id, hidden.decision.unwrap().note()), (&first.id, "known"));
    assert_ne!(hidden.job_id, first.job_id);
    advisor.queries.reopen(ReopenRecommendationRequest { id: first.id }).unwrap();
    assert!(advisor.loader().is_some());
}

#[test]
fn snoozed_advice_is_counted_as_hidden_and_comes_back() {
    let mut advisor = Advisor::new();
    let id = advisor.see(starved(0)).loader().unwrap().id;
    let snooze = |id: &str, seconds| {
        let duration = Some(prost_types::Duration { seconds, nanos: 0 });
        let request = SnoozeRecommendationRequest { id: id.into(), duration, ..Default::default() };
        advisor.queries.snooze(request).err().map(|status| status.code())
    };
    for (id, seconds) in [(&*id, 0), (&id, i64::MAX), (&id[..3], 60)] {
        assert_eq!(snooze(id, seconds), Some(Code::InvalidArgument));
    }
    assert_eq!((snooze("nothing", 60), snooze(&id, 3600)), (Some(Code::NotFound), None));
    advisor.queries.now_ms += HOUR - 1;
    assert_eq!((advisor.loader(), advisor.list(false).hidden_count), (None, 1));
    advisor.queries.now_ms += 1;
    assert_eq!(advisor.loader().unwrap().decision.unwrap().state(), State::Open);
}

#[test]
fn an_exempt_workloads_job_says_why_it_gets_no_advice() {
    let mut advisor = Advisor::new();
    let advice = advisor.see(starved(0)).loader().unwrap();
    advisor.see(with_arguments(starved(1), "other"));
    let exempt = |word: &str| {
        let request = ExemptWorkloadRequest { workload: word.into(), note: "a benchmark".into() };
        advisor.queries.exempt(request).err().map(|status| status.code())
    };
    let codes = ["train.py", "x", advice.job_id()].map(exempt);
    assert_eq!(codes, [Some(Code::InvalidArgument), Some(Code::NotFound), None]);

    let request = GetJobRequest { id: advice.job_id().into(), period: None };
    let job = advisor.queries.job(request.clone()).unwrap();
    assert!(job.recommendations.is_empty());
    assert_eq!(job.abstentions[0].reason, "its workload is exempt (a benchmark)");
    assert_ne!(advisor.loader().unwrap().id, advice.id);
    let reopened = advisor.queries.reopen(ReopenRecommendationRequest { id: advice.id.clone() });
    assert_eq!(reopened.unwrap_err().code(), Code::FailedPrecondition);
    advisor.queries.unexempt(UnexemptWorkloadRequest { workload: advice.id }).unwrap();
    assert!(!advisor.queries.job(request).unwrap().recommendations.is_empty());
}

#[test]
fn a_fix_that_nobody_accepted_is_credited_at_the_old_price_until_the_fault_returns() {
    let mut advisor = Advisor::new();
    let issued = advisor.see(starved(0)).loader().unwrap();
    advisor.queries.prices = flat_price(1.0);
    advisor.see(run(1, 10, 0.0)).assert_saved(0.5);
    let outcome = advisor.outcomes().outcomes.remove(0);
    assert_eq!(outcome.recommendation.unwrap().weekly_saving_usd, issued.weekly_saving_usd);
    assert!(!outcome.accepted && !outcome.inferred);

    advisor.queries.prices = flat_price(3.6);
    assert_eq!(advisor.see(starved(2)).progress(), [Progress::Undone]);
    assert_eq!(advisor.outcomes().weekly_saving_usd, None);
    advisor.see(run(3, 10, 0.0)).assert_saved(0.5);
}

#[test]
fn a_lower_price_a_short_run_and_a_workload_that_stopped_prove_nothing() {
    let mut advisor = Advisor::new();
    advisor.see(starved(0)).accept(Kind::FixInputPipeline);
    advisor.queries.prices = flat_price(1.0);
    assert_eq!(advisor.see(starved(1)).progress(), [Progress::Awaited]);
    let short = Work { to: 2 * 3600 + 900, ..run(2, 10, 0.0) };
    assert_eq!(advisor.see(short).progress(), [Progress::Awaited]);
    advisor.queries.now_ms += 2 * WEEK;
    assert_eq!(advisor.progress(), [Progress::Awaited]);
}

#[test]
fn a_run_that_got_dearer_is_a_negative_saving() {
    Advisor::new().see(starved(0)).see(run(1, 25, 0.0)).assert_saved(-0.25);
}

#[test]
fn on_owned_devices_a_fix_frees_hours_and_saves_no_cash() {
    let mut advisor = Advisor::new();
    let mut prices: PriceBook = flat_price(3.6);
    prices.own[0].terms = Terms::Committed;
    advisor.queries.prices = prices;
    let outcomes = advisor.see(starved(0)).see(run(1, 10, 0.0)).outcomes();
    assert_eq!(value(&outcomes.weekly_saving_usd), 0.0);
    assert!((value(&outcomes.weekly_device_hours_freed) - 112.0).abs() < 4.0, "{outcomes:?}");
}

#[test]
fn two_fixes_save_the_same_together_as_one_after_the_other() {
    let half_used = |work: Work| match work.log.unwrap().wait > Some(0.0) {
        true => Work { duty: |device, _| Some(if device == 0 { 0.5 } else { 0.0 }), ..work },
        false => Work { duty: |device, _| Some(if device == 0 { 1.0 } else { 0.0 }), ..work },
    };
    let both = |hour| Work { devices: vec![0], ..run(hour, 10, 0.0) };
    let (mut together, mut in_turn) = (Advisor::new(), Advisor::new());
    together.see(half_used(starved(0))).see(both(1));
    in_turn.see(half_used(starved(0))).see(half_used(run(1, 10, 0.0))).see(both(2));
    for advisor in [together, in_turn] {
        assert_eq!(advisor.progress(), [Progress::Shown; 2]);
        advisor.assert_saved(0.75);
    }
}

#[test]
fn new_arguments_are_followed_only_after_acceptance_and_only_to_a_sole_successor() {
    let fixed = |hour, hash| with_arguments(run(hour, 10, 0.0), hash);
    assert_eq!(Advisor::new().see(starved(0)).see(fixed(1, "b")).progress(), []);

    let mut sweep = Advisor::new();
    sweep.see(starved(0)).accept(Kind::FixInputPipeline).see(with_arguments(starved(1), "c"));
    assert_eq!(sweep.see(fixed(2, "b")).progress(), [Progress::Awaited]);

    let mut advisor = Advisor::new();
    advisor.see(starved(0)).accept(Kind::FixInputPipeline).see(fixed(1, "b")).assert_saved(0.5);
    let outcome = advisor.outcomes().outcomes.remove(0);
    assert!(outcome.accepted && outcome.inferred);
    assert_eq!(outcome.weekly_saving_usd.unwrap().basis(), Basis::Inferred);
    assert_eq!(advisor.loader(), None, "the old runs must not go on asking for it");
}

#[test]
fn a_released_node_counts_until_it_comes_back() {
    let mut advisor = Advisor::new();
    let idle = |seconds| Machine::new("h100", 2, seconds, []);
    advisor.take(&idle(3600), 0).accept(Kind::ReleaseUnallocated);
    assert_eq!(advisor.progress(), [Progress::Awaited]);
    advisor.queries.now_ms += 2 * HOUR;
    advisor.queries.review().unwrap();
    assert_eq!(advisor.progress(), [Progress::Awaited], "only its agent may have died");
    advisor.queries.prices.retired.insert("node".into(), Midnight(START));
    advisor.queries.review().unwrap();
    advisor.assert_saved(1.5);
    assert_eq!(
        advisor.take(&idle(DAY / SECOND), DAY / SECOND - 600).progress(),
        [Progress::Undone]
    );
}

#[test]
fn a_day_of_silence_is_a_release_only_where_the_advice_was_accepted() {
    let shown = |accepted| {
        let (mut advisor, day) = (Advisor::new(), DAY / SECOND);
        let idle =
            |name, seconds| Machine { name, every: 50, ..Machine::new("h100", 2, seconds, []) };
        advisor.take(&idle("node", day + 600), 0);
        if accepted {
            advisor.accept(Kind::ReleaseUnallocated);
        }
        advisor.take(&idle("other", 2 * day + 1800), 2 * day + 1200).progress()
    };
    assert_eq!([true, false].map(shown), [vec![Progress::Shown], vec![]]);
}

#[test]
fn a_hang_counts_as_mended_when_a_whole_run_logs_steps_without_one() {
    let mut hung = Work { to: 4800, ..run(0, 10, 0.0) };
    hung.log = Some(Log { until: Some(RUN), ..Log::every(10) });
    let mut advisor = Advisor::new();
    advisor.take(&Machine::new("h100", 2, 7200, [hung]), 0).accept(Kind::EndHungJob);
    assert_eq!(advisor.see(Work { log: None, ..run(2, 10, 0.0) }).progress(), [Progress::Awaited]);
    advisor.see(run(3, 10, 0.0)).assert_saved(0.5);
}

#[test]
fn faster_checkpoints_save_what_a_step_has_shed() {
    let saving = |hour, step, duty, writing| {
        let mut work = Work { duty, log: Some(Log::every(step)), ..run(hour, step, 0.0) };
        work.readings.extend([(Metric::TrainerAwake, 1.0), (Metric::TrainerWriting, writing)]);
        work
    };
    let slow = saving(0, 20, |_, age| Some(f64::from(!(150..450).contains(&(age % 600)))), 0.5);
    let mut advisor = Advisor::new();
    advisor.see(slow).accept(Kind::CheckpointFaster).see(saving(1, 10, |_, _| Some(1.0), 0.0));
    assert_eq!(advisor.progress(), [Progress::Shown]);
    advisor.assert_saved(0.5);
}

/// A run that needs little of its devices.
fn thin(hour: i64) -> Work {
    let readings = vec![(Metric::SmActive, 0.1), (Metric::MemoryUsed, 20.0 * crate::words::GIB)];
    Work { readings, ..run(hour, 10, 0.0) }
}

#[test]
fn fewer_devices_count_once_a_run_has_fewer() {
    let mut advisor = Advisor::new();
    advisor.see(thin(0)).accept(Kind::FewerDevices);
    assert_eq!(advisor.see(thin(1)).progress(), [Progress::Awaited]);
    assert_eq!(advisor.see(Work { devices: vec![0], ..thin(2) }).progress(), [Progress::Shown]);
    // With no batch in the log, a step on one device may hold the same work or half of it.
    let usd = advisor.outcomes().weekly_saving_usd.unwrap();
    assert!(usd.low.abs() < 10.0 && (usd.high - 403.2).abs() < 10.0, "{usd:?}");
}

#[test]
fn an_acceptance_does_not_pass_to_a_move_to_other_devices() {
    let cheap = |model: &str| {
        let price = |(model, usd): (&str, f64)| OwnPrice {
            accelerator: Some(model.into()),
            ..flat_price(usd).own.remove(0)
        };
        PriceBook { own: [("h100", 3.6), (model, 0.5)].map(price).into(), ..PriceBook::default() }
    };
    let mut advisor = Advisor::new();
    advisor.queries.prices = cheap("h200");
    advisor.see(run(0, 10, 0.0)).accept(Kind::SwitchAccelerator);
    advisor.queries.prices = cheap("b200");
    let made = advisor.advice(Kind::SwitchAccelerator).unwrap().decision.unwrap();
    assert!(made.state() == State::Open && made.note().contains("2 × h200"), "{made:?}");
    let awaited = |advisor: &Advisor| advisor.outcomes().outcomes.remove(0).recommendation.unwrap();
    assert_eq!(awaited(&advisor).accelerator(), "h200-sxm-141gb");
    assert_eq!(awaited(advisor.accept(Kind::SwitchAccelerator)).accelerator(), "b200");
}

#[test]
fn logging_the_wait_does_not_close_the_gaps() {
    let mut advisor = Advisor::new();
    let mut silent = Work { log: None, ..starved(0) };
    silent.readings.push((Metric::LoaderWorkers, 0.0));
    assert_eq!(advisor.see(silent).loader().unwrap().weekly_saving_usd.unwrap().value, None);
    let logged = Work { duty: |_, _| Some(0.5), ..run(1, 20, 0.0) };
    assert_eq!(advisor.see(logged).progress(), []);
}

#[test]
fn pauses_count_as_mended_only_when_the_next_run_has_ended_or_lasted_as_long() {
    let pausing: fn(u32, i64) -> Option<f64> = |_, age| Some(if age < 2400 { 1.0 } else { 0.0 });
    let first = Work { to: 4800, duty: pausing, log: None, ..run(0, 10, 0.0) };
    let second = |to| Work { to, log: None, ..run(2, 10, 0.0) };
    let mut advisor = Advisor::new();
    advisor.take(&Machine::new("h100", 2, 7200, [first]), 0);
    assert_eq!(advisor.take(&Machine::new("h100", 2, 9200, [second(9600)]), 7200).progress(), []);
    advisor.take(&Machine::new("h100", 2, 10_800, [second(9600)]), 9200).assert_saved(0.5);
}

/// What comes of the advice to leave two A100s for H100s, when every price halves meanwhile.
fn switched(devices: Vec<u32>) -> Outcome {
    let prices = |times: f64| {
        let price = |(model, usd): (&str, f64)| OwnPrice {
            accelerator: Some(model.into()),
            ..flat_price(usd * times).own.remove(0)
        };
        PriceBook { own: [("a100", 2.0), ("h100", 3.0)].map(price).into(), ..PriceBook::default() }
    };
    let old = Machine::new("a100", 2, 3600, [run(0, 20, 0.0)]);
    let new = Machine::new("h100", 2, 7200, [Work { devices, ..run(1, 10, 0.0) }]);
    let both = [old.batches(), Machine { name: "new", ..new }.batches()].concat();
    let mut known = Decisions::default();
    for (batches, prices, hours) in [(old.batches(), prices(2.0), 1), (both, prices(1.0), 2)] {
        let all = ledgers(batches);
        let books = all.books(&prices);
        let runs = job::runs(&books, &all.jobs);
        let advice = (hours == 1).then(|| Recommendation {
            kind: Kind::SwitchAccelerator as i32,
            accelerator: Some("h100-sxm-80gb".into()),
            workload: Some(runs[0].job.workload.clone()),
            job_id: Some(runs[0].job.id.clone()),
            ..Recommendation::default()
        });
        let (advice, now_ms) = (advice.as_slice(), START + hours * HOUR);
        known.trails = super::review(&Week { books: &books, runs: &runs, advice, now_ms }, &known);
    }
    super::list(&known).remove(0)
}

#[test]
fn a_switch_is_judged_at_the_prices_of_one_day_and_frees_no_hours() {
    // A week had 224 device-hours at $2, and now has half as many at $3.
    let outcome = switched(vec![0, 1]);
    assert!((value(&outcome.weekly_saving_usd) - 112.0).abs() < 5.0, "{outcome:?}");
    assert_eq!(outcome.weekly_device_hours_freed, None);
}

#[test]
fn on_half_the_ranks_with_no_batch_in_the_log_the_saving_is_only_a_range() {
    let usd = switched(vec![0]).weekly_saving_usd.unwrap();
    assert!(usd.value.is_none() && (usd.low - 112.0).abs() < 5.0 && (usd.high - 280.0).abs() < 5.0);
}
