use super::reckoning::Answer::{Boot, Nothing, Wait};
use super::reckoning::{Answer, Asker, MOST_WITNESSES, Reckoning};
use crate::period::{DAY, HOUR, MINUTE, SECOND, WEEK};
use crate::records::KeptTime;
use crate::scenario::START;

/// The machine "" is the advisor's own.
fn ask(reckoning: &mut Reckoning, machine: &str, booted_ms: i64, uptime_ms: i64) -> Answer {
    let machine = Some(machine.to_owned()).filter(|name| !name.is_empty());
    reckoning.answer(Some(Asker { machine, booted_ms }), uptime_ms)
}

/// The system clock says `system_ms` for the first `minutes` of a boot.
fn run(mut reckoning: Reckoning, system_ms: i64, minutes: i64, witness: Option<i64>) -> Reckoning {
    for uptime_ms in (0..=minutes).map(|minute| minute * MINUTE) {
        reckoning.look(system_ms, uptime_ms);
        if let Some(theirs_ms) = witness {
            ask(&mut reckoning, "witness", theirs_ms, uptime_ms);
        }
    }
    assert_eq!(reckoning.doubted_ms().is_some(), reckoning.booted_ms != system_ms);
    reckoning
}

fn believed(system_ms: i64, minutes: i64, witness: Option<i64>) -> i64 {
    run(Reckoning::new(START), system_ms, minutes, witness).booted_ms
}

fn reboot(kept: &KeptTime, system_ms: i64, minutes: i64) -> Reckoning {
    run(Reckoning::resume(kept, "next", system_ms, 0), system_ms, minutes, None)
}

fn at_start() -> KeptTime {
    Reckoning::new(START).kept("first".into(), 0)
}

#[test]
fn a_jump_is_believed_after_an_hour_unless_the_agents_contradict_it() {
    for jumped in [START + 500 * WEEK, START - 3 * HOUR] {
        let after = |minutes, witness| believed(jumped, minutes, witness);
        assert_eq!([after(59, Some(jumped)), after(6000, Some(START))], [START; 2]);
        assert_eq!([after(60, Some(jumped + MINUTE)), after(60, None)], [jumped; 2]);
    }
}

#[test]
fn a_node_that_is_hours_off_or_unset_does_not_contradict_a_weeks_absence() {
    for witness in [START + WEEK - 3 * HOUR, 0] {
        assert_eq!(believed(START + WEEK, 60, Some(witness)), START + WEEK);
    }
}

#[test]
fn an_unset_clock_is_never_believed_and_its_setting_is_at_once() {
    assert_eq!(believed(0, 6000, None), START);
    assert_eq!(run(Reckoning::new(0), START, 0, None).booted_ms, START);
}

#[test]
fn after_a_reboot_a_clock_that_went_back_or_days_ahead_is_doubted() {
    let believed = |system_ms| reboot(&at_start(), system_ms, 0).booted_ms;
    assert_eq!([START - HOUR, START + WEEK].map(believed), [START; 2]);
    assert_eq!(believed(START + HOUR), START + HOUR);
}

#[test]
fn the_hour_adds_up_over_restarts_and_reboots_unless_the_clock_jumps_again() {
    let kept = reboot(&at_start(), START + WEEK, 40).kept("first".into(), 40 * MINUTE);
    let ended = |system_ms, minutes| reboot(&kept, system_ms, minutes).doubted_ms().is_none();
    assert_eq!([19, 20].map(|minutes| ended(START + WEEK + 3 * DAY, minutes)), [false, true]);
    assert!(!ended(START + 500 * WEEK, 20));
    let mut restarted = Reckoning::resume(&kept, "first", START + WEEK, 2 * HOUR);
    restarted.look(START + WEEK, 2 * HOUR + 20 * MINUTE);
    assert_eq!(restarted.booted_ms, START + WEEK);
}

#[test]
fn a_restart_does_not_end_a_doubt_that_the_agents_uphold() {
    let jumped = START + 500 * WEEK;
    let kept = run(Reckoning::new(START), jumped, 120, Some(START)).kept("first".into(), 2 * HOUR);
    assert!(reboot(&kept, jumped + 3 * HOUR, 59).doubted_ms().is_some());
}

#[test]
fn in_doubt_an_agent_is_told_only_a_time_that_another_clock_shows_too() {
    let woken = START + 8 * HOUR;
    let mut reckoning = run(Reckoning::new(START), woken, 0, None);
    assert_eq!(ask(&mut reckoning, "", woken, 0), Boot(woken));
    assert_eq!(ask(&mut reckoning, "wrong", woken + DAY, 0), Wait);
    assert_eq!(ask(&mut reckoning, "right", woken + 1000, 0), Boot(woken));
    assert_eq!(ask(&mut reckoning, "wrong", woken + DAY, 0), Boot(woken));
    assert_eq!(ask(&mut reckoning, "asleep", START, 0), Boot(START));
    assert_eq!(reckoning.booted_ms, START);
}

#[test]
fn the_advisors_own_machine_cannot_confirm_a_jump_of_years_and_no_agent_waits_over_an_hour() {
    let jumped = START + 500 * WEEK;
    assert_eq!(ask(&mut run(Reckoning::new(START), jumped, 0, None), "", jumped, 0), Wait);
    let mut opposed = run(Reckoning::new(START), jumped, 60, Some(START));
    assert_eq!(ask(&mut opposed, "new", START + MINUTE, HOUR), Nothing);
}

#[test]
fn just_after_a_reboot_the_clock_overrules_no_node() {
    let fast = START + 3 * HOUR;
    let kept = reboot(&at_start(), fast, 0).kept("next".into(), 0);
    let mut reckoning = run(Reckoning::resume(&kept, "next", fast, 0), fast, 0, None);
    assert_eq!(ask(&mut reckoning, "right", START, 0), Wait);
    reckoning.look(START, MINUTE);
    assert_eq!(ask(&mut reckoning, "right", START, MINUTE), Boot(START));
    assert_eq!(ask(&mut reboot(&at_start(), fast, 5), "slow", START, 5 * MINUTE), Boot(fast));
}

#[test]
fn a_witness_is_heard_again_when_there_is_no_room_for_another() {
    let jumped = START + 500 * WEEK;
    let mut reckoning = run(Reckoning::new(START), jumped, 0, None);
    for uptime_ms in [0, 30 * MINUTE] {
        for machine in 0..MOST_WITNESSES {
            ask(&mut reckoning, &machine.to_string(), START, uptime_ms);
        }
    }
    reckoning.look(jumped, HOUR);
    assert_eq!(reckoning.booted_ms, START);
}

#[test]
fn the_witnesses_are_counted_once_a_second() {
    let jumped = START + 500 * WEEK;
    let mut reckoning = run(Reckoning::new(START), jumped, 60, Some(START));
    ask(&mut reckoning, "witness", jumped, HOUR);
    let believed = [SECOND - 1, SECOND].map(|later_ms| {
        reckoning.look(jumped, HOUR + later_ms);
        reckoning.booted_ms
    });
    assert_eq!(believed, [START, jumped]);
}

#[test]
fn each_advisor_of_a_shared_store_keeps_its_own_time() {
    use perstep_config::{AdvisorConfig, StoreKind};

    use crate::store::Store;

    let folder = tempfile::tempdir().unwrap();
    let store = crate::store::sled::SledStore::open(folder.path()).unwrap();
    for (name, kind) in
        [("a", StoreKind::ClickHouse), ("b", StoreKind::ClickHouse), ("c", StoreKind::Sled)]
    {
        let config = AdvisorConfig { name: Some(name.into()), store: kind, ..Default::default() };
        super::Timekeeper::open(&store, &config).unwrap().keep(&store).unwrap();
    }
    let mut names = Vec::new();
    let mut note = |name: &str, _| {
        names.push(name.to_owned());
        Ok(())
    };
    store.documents("", &mut note).unwrap();
    assert_eq!(names, ["clock", "clock/a", "clock/b"]);
}
