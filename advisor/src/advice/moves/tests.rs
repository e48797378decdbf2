use std::collections::BTreeMap;

use perstep_config::AdvisorConfig;
use perstep_config::catalog::{self, Family};
use perstep_proto::v1::{Batch, Confidence, Effort, Kind, Metric, Recommendation};
use proptest::prelude::*;

use crate::advice::{self, Advice};
use crate::analysis::job;
use crate::scenario::*;
use crate::words::GIB;

const LONG: i64 = 2400;

/// A run that barely uses its devices.
fn light(devices: u32, memory_gib: f64) -> Work {
    let readings = vec![
        (Metric::SmActive, 0.1),
        (Metric::TensorActive, 0.02),
        (Metric::DramActive, 0.04),
        (Metric::MemoryUsed, memory_gib * GIB),
    ];
    Work { readings, ..Work::new("train", 0..devices, 0, LONG) }
}

/// A run with no profile, which keeps its devices busy.
fn busy(devices: u32, memory_gib: f64, framework: &str) -> Work {
    let mut work = Work::new("train", 0..devices, 0, LONG);
    work.holder.framework = framework.into();
    Work { duty: |_, _| Some(1.0), readings: vec![(Metric::MemoryUsed, memory_gib * GIB)], ..work }
}

fn on(provider: &'static str, model: &str, work: Work) -> Machine {
    let (devices, seconds) = (work.devices.len() as u32, work.to);
    Machine { provider, every: 50, ..Machine::new(model, devices, seconds, [work]) }
}

fn advise_with(machines: &[Machine], earlier: &[Machine], config: &str) -> Advice {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("advisor.toml");
    std::fs::write(&path, config).unwrap();
    let config: AdvisorConfig = perstep_config::load(Some(&path)).unwrap();
    // Step times on different counts are compared only where the log gives the batch.
    let sized = |mut batch: Batch| {
        batch.steps.iter_mut().for_each(|step| step.samples = Some(256.0));
        batch
    };
    let of = |machines: &[Machine]| ledgers(machines.iter().flat_map(Machine::batches).map(sized));
    let (ledgers, prices) = (of(machines), config.price_book());
    let mut books = ledgers.books(&prices);
    books.recall(of(earlier).jobs.iter());
    advice::for_jobs(&books, &job::runs(&books, &ledgers.jobs), &config.policy())
}

/// The move that is proposed, or the reasons for no advice.
fn move_of(machines: &[Machine], config: &str) -> Result<Recommendation, String> {
    let Advice { recommendations, abstentions } = advise_with(machines, &[], config);
    let reasons = abstentions.into_iter().map(|none| none.reason).collect();
    recommendations.into_iter().find(|advice| advice.migration.is_some()).ok_or(reasons)
}

const SAME_MODEL: &str = "[advice]\naccelerators = []\n";

#[test]
fn a_move_states_its_plan_payback_wall_time_and_risk() {
    let config = "[advice]\nengineer_usd_per_day = 800";
    let advice = move_of(&[on("aws", "h100", light(1, 10.0))], config).unwrap();
    let migration = advice.migration.as_ref().unwrap();
    assert_eq!((advice.kind(), advice.effort()), (Kind::SmallerDevice, Effort::Hours));
    assert_near(value(&migration.cost_usd), 200.0);
    assert_near(value(&migration.payback_weeks), 200.0 / value(&advice.weekly_saving_usd));
    assert!(value(&advice.wall_time_ratio) > 1.0 && advice.risk.contains("out of memory"));
    assert!(migration.plan.iter().any(|step| step.contains("30 minutes")));
    let text = crate::render::advice::list(&[advice], &[]);
    assert!(text.contains("Plan") && text.contains("Payback"), "{text}");
}

#[test]
fn a_preallocated_pool_gets_no_smaller_device_and_the_way_to_get_evidence() {
    // 60 GiB are three quarters of an H100 and 135 GiB of a B200.
    for (framework, model, gib, remedy) in [
        ("jax", "h100", 60.5, "XLA_PYTHON_CLIENT_PREALLOCATE"),
        ("tensorflow", "h100", 77.0, "TF_FORCE_GPU_ALLOW_GROWTH"),
        ("", "b200", 136.0, "own peak"),
        ("pytorch", "h100", 74.0, "own peak"),
    ] {
        let mut work = light(1, gib);
        work.holder.framework = framework.into();
        let reason = move_of(&[on("aws", model, work)], "").unwrap_err();
        assert!(reason.contains("preallocated") && reason.contains(remedy), "{reason}");
    }
}

#[test]
fn a_peak_from_before_the_period_still_counts() {
    let proposed = |earlier_gib| {
        let mut earlier = Work { to: 100, ..light(1, earlier_gib) };
        earlier.holder.key = "last month".into();
        let (now, earlier) = (on("aws", "h100", light(1, 10.0)), on("aws", "h100", earlier));
        let advice = advise_with(&[now], &[earlier], "").recommendations;
        advice.into_iter().find_map(|advice| advice.accelerator)
    };
    assert_eq!((proposed(30.0).as_deref(), proposed(50.0)), (Some("l40s"), None));
}

#[test]
fn fewer_devices_must_hold_all_the_shards_unless_nothing_is_sharded() {
    let machine = |gib| [on("gcp", "h100", light(8, gib))];
    let small = move_of(&machine(20.0), SAME_MODEL).unwrap();
    assert_eq!((small.kind(), small.device_count), (Kind::FewerDevices, Some(4)));
    assert_eq!(small.confidence(), Confidence::Trial);
    assert_eq!(small.migration.unwrap().unknown_facts, ["sharded"]);

    assert!(move_of(&machine(40.0), SAME_MODEL).unwrap_err().contains("with headroom"));
    let stated = format!("{SAME_MODEL}[[workload]]\nname = 'train'\nsharded = false");
    assert!(move_of(&machine(40.0), &stated).unwrap().action.contains("accumulating gradients"));
}

#[test]
fn a_job_that_fills_its_devices_keeps_them_however_little_memory_it_needs() {
    let mut work = busy(8, 4.0, "pytorch");
    work.readings.push((Metric::SmActive, 0.7));
    assert!(move_of(&[on("gcp", "h100", work)], SAME_MODEL).is_err());
}

#[test]
fn a_thin_tpu_job_gets_a_slice_that_google_sells() {
    let log = Some(Log { tflops: Some(40.0), ..Log::every(10) });
    let machine = on("gcp", "tpu-v6e", Work { log, ..busy(8, 4.0, "jax") });
    let advice = move_of(&[machine], SAME_MODEL).unwrap();
    assert_eq!(advice.kind(), Kind::SmallerTpuSlice);
    assert_eq!(advice.migration.unwrap().slice(), "v6e-4");
}

const OWNED: &str = "price = [
    { accelerator = 'h100', usd_per_device_hour = 3, terms = 'committed' },
    { accelerator = 'l4', usd_per_device_hour = 0.2, terms = 'committed' },
]";

#[test]
fn prepaid_capacity_gets_only_what_the_fleet_has_and_no_payback_in_cash() {
    let job = on("aws", "h100", light(1, 10.0));
    let alone = move_of(std::slice::from_ref(&job), OWNED).unwrap();
    assert_eq!(alone.kind(), Kind::UseMigSlice);
    let migration = alone.migration.as_ref().unwrap();
    assert!(migration.slice().ends_with("20gb") && migration.payback_weeks.is_none());

    let spare = Machine { name: "spare", every: 50, ..Machine::new("l4", 1, LONG, []) };
    assert_eq!(move_of(&[job, spare], OWNED).unwrap().accelerator(), "l4");
}

#[test]
fn a_rented_job_is_offered_committed_devices_only_where_the_fleet_has_them() {
    let config = "price = [{ accelerator = 'h200', usd_per_device_hour = 1, terms = 'committed' }]
                  advice.accelerators = ['h200']";
    let job = on("aws", "h100", busy(8, 60.0, "pytorch"));
    assert!(move_of(std::slice::from_ref(&job), config).is_err());
    let spare = Machine { name: "spare", every: 50, ..Machine::new("h200", 8, LONG, []) };
    assert_eq!(move_of(&[job, spare], config).unwrap().accelerator(), "h200-sxm-141gb");
}

#[test]
fn a_move_that_cannot_repay_its_work_even_at_best_is_not_proposed() {
    let config = "[advice]\nengineer_usd_per_day = 900000";
    let reason = move_of(&[on("aws", "h100", light(1, 10.0))], config).unwrap_err();
    assert!(reason.contains("would repay the move in 26 weeks"), "{reason}");
}

#[test]
fn a_move_is_not_firm_for_a_job_that_ran_once_and_has_ended() {
    let running = on("aws", "h100", light(1, 10.0));
    let ended = Machine { seconds: 2 * LONG, ..running.clone() };
    let confidence = |machine| move_of(&[machine], "").unwrap().confidence();
    assert_eq!([running, ended].map(confidence), [Confidence::Firm, Confidence::Trial]);
}

#[test]
fn a_job_stays_with_its_provider_unless_others_are_allowed() {
    let machine = [on("azure", "h100", busy(8, 60.0, "pytorch"))];
    let provider = |config| move_of(&machine, config).ok().and_then(|a| a.migration?.provider);
    assert_eq!(provider(""), None);
    assert_eq!(provider("[advice]\nproviders = ['azure', 'lambda']").as_deref(), Some("lambda"));
}

#[test]
fn only_the_allowed_accelerators_are_proposed() {
    let machine = [on("aws", "h100", light(1, 10.0))];
    let advice = move_of(&machine, "[advice]\naccelerators = ['L40S']").unwrap();
    assert!(["l40s", "h100-sxm-80gb"].contains(&advice.accelerator()), "{advice:?}");
}

#[test]
fn an_unknown_provider_names_the_assumed_price_and_makes_nothing_firm() {
    let advice = move_of(&[on("", "h100", light(1, 10.0))], "").unwrap();
    assert!(advice.evidence.contains("an assumed"), "{}", advice.evidence);
    assert_eq!(advice.confidence(), Confidence::Trial);
}

#[test]
fn a_spot_price_is_not_offered_to_an_on_demand_job() {
    let proposed = |terms: &str| {
        let config = format!(
            "price = [{{ accelerator = 'h100', usd_per_device_hour = 3 }},
                      {{ accelerator = 'h200', usd_per_device_hour = 1, terms = '{terms}' }}]"
        );
        move_of(&[on("", "h100", busy(8, 60.0, "pytorch"))], &config).is_ok()
    };
    assert_eq!((proposed("on-demand"), proposed("spot")), (true, false));
}

#[test]
fn a_job_whose_devices_wait_gets_no_faster_one() {
    let proposed = |duty| move_of(&[on("aws", "v100", Work { duty, ..busy(1, 13.0, "") })], "");
    assert_eq!(proposed(|_, _| Some(1.0)).unwrap().kind(), Kind::SwitchAccelerator);
    let v100 = catalog::find("v100").unwrap();
    let slower = |advice: Recommendation| {
        catalog::find(advice.accelerator()).unwrap().tflops <= v100.tflops
            && value(&advice.wall_time_ratio) >= 1.0
    };
    assert!(proposed(|_, _| Some(0.5)).map_or(true, slower));
}

#[test]
fn no_advice_sends_a_job_to_where_it_has_just_gone() {
    let before = on("aws", "h100", light(1, 10.0));
    let there = move_of(std::slice::from_ref(&before), "").unwrap();
    let mut work = Work { from: LONG, to: LONG + 300, ..light(1, 10.0) };
    (work.holder.key, work.holder.started_ms) = ("next".into(), Some(at(LONG)));
    let after = Machine { name: "new", ..on("aws", there.accelerator(), work) };
    assert!(move_of(&[before, after], "").unwrap_err().contains("already moved"));
}

/// The same workload on other devices, before the run that is judged.
fn then(earlier: Machine, mut now: Machine) -> [Machine; 2] {
    let work = &mut now.jobs[0];
    (work.from, work.to, now.seconds) = (LONG, 2 * LONG, 2 * LONG);
    (work.holder.key, work.holder.started_ms) = ("next".into(), Some(at(LONG)));
    [Machine { name: "earlier", ..earlier }, now]
}

fn stepping(seconds: i64, work: Work) -> Work {
    Work { log: Some(Log::every(seconds)), ..work }
}

#[test]
fn the_workloads_own_step_time_on_another_device_wins_over_the_prediction() {
    let proposed = |step_there| {
        let earlier = on("gcp", "a100", stepping(step_there, busy(8, 36.0, "pytorch")));
        let now = on("gcp", "h100", stepping(10, busy(8, 36.0, "pytorch")));
        move_of(&then(earlier, now), "[advice]\naccelerators = ['a100']")
    };
    let advice = proposed(12).unwrap();
    assert_eq!((advice.accelerator(), advice.confidence()), ("a100-sxm-40gb", Confidence::Firm));
    assert!((value(&advice.wall_time_ratio) - 1.2).abs() < 0.02, "{advice:?}");
    assert!(proposed(35).is_err());
}

#[test]
fn a_run_on_half_the_devices_that_was_nearly_as_fast_makes_fewer_devices_firm() {
    let earlier = on("gcp", "h100", stepping(12, busy(4, 60.0, "pytorch")));
    let now = on("gcp", "h100", stepping(10, busy(8, 35.0, "pytorch")));
    let advice = move_of(&then(earlier, now), SAME_MODEL).unwrap();
    assert_eq!((advice.device_count, advice.confidence()), (Some(4), Confidence::Firm));
}

#[test]
fn a_short_run_that_filled_a_small_device_is_no_proof_that_it_fits() {
    let crashed = on("aws", "l4", Work { to: 100, ..light(1, 20.5) });
    let advice = move_of(&then(crashed, on("aws", "h100", light(1, 10.0))), "").unwrap();
    assert_eq!(advice.accelerator(), "l40s");
}

const TPUS: &str = "[advice]\naccelerators = ['v6e']\n[[workload]]\nname = 'train'\n";

#[test]
fn a_move_to_tpus_is_a_trial_that_lists_the_unknown_facts_and_the_lock_in() {
    let advice = move_of(&[on("gcp", "a100", busy(8, 15.0, "jax"))], TPUS).unwrap();
    assert_eq!((advice.accelerator(), advice.confidence()), ("tpu-v6e", Confidence::Trial));
    let migration = advice.migration.as_ref().unwrap();
    assert!(migration.unknown_facts.starts_with(&["parameters".into(), "batch".into()]));
    assert!(migration.plan[0].contains("quota") && advice.risk.contains("Google Cloud"));
}

#[test]
fn tpus_are_proposed_only_on_google_and_to_a_job_that_may_suit_them() {
    let suited = format!("{TPUS}parameters = 70e9\nbatch = 2048\nneeds_determinism = true\n");
    let with =
        |provider, config: &str| move_of(&[on(provider, "a100", busy(8, 15.0, "pytorch"))], config);
    assert!(with("gcp", TPUS).unwrap_err().contains("state parameters, batch"));
    assert_near(value(&with("gcp", &suited).unwrap().migration.unwrap().cost_usd), 30_000.0);
    assert!(with("aws", &suited).is_err());
    assert!(with("gcp", &format!("{suited}custom_cuda = true")).unwrap_err().contains("CUDA"));
}

#[test]
fn a_tpu_job_that_must_be_portable_may_try_gpus() {
    let with = |facts: &str| {
        let config = format!(
            "price = [{{ accelerator = 'h100', usd_per_device_hour = 2 }}]
             workload = [{{ name = 'train', {facts} }}]
             advice.accelerators = ['h100']"
        );
        move_of(&[on("gcp", "tpu-v5p", busy(8, 40.0, "jax"))], &config)
    };
    assert_eq!(with("portable = true").unwrap().confidence(), Confidence::Trial);
    assert!(with("portable = false").unwrap_err().contains("criteria that GPUs need"));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(40))]

    #[test]
    fn whatever_is_proposed_holds_all_that_the_present_devices_do(
        model in prop::sample::select(vec!["h100", "a100", "b200", "l40s", "tpu-v5p", "tpu-v6e"]),
        devices in prop::sample::select(vec![1, 4, 8]),
        full in 0.02..0.9f64,
    ) {
        let here = catalog::find(model).unwrap();
        let provider = if here.family == Family::Tpu { "gcp" } else { "aws" };
        let machine = on(provider, model, light(devices, here.memory_gib * full));
        if let Ok(advice) = move_of(&[machine], "[advice]\nproviders = ['aws', 'gcp', 'lambda']") {
            let there = catalog::find(advice.accelerator()).unwrap();
            let slices: BTreeMap<&str, f64> =
                there.mig_profiles().iter().map(|slice| (&*slice.name, slice.memory_gib)).collect();
            let slice = slices.get(advice.migration.as_ref().unwrap().slice());
            let room = slice.unwrap_or(&there.memory_gib) * f64::from(advice.device_count().min(devices));
            prop_assert!(room > here.memory_gib * full * f64::from(devices), "{advice:?}");
        }
    }
}
