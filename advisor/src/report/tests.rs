use jiff::tz::TimeZone;
use perstep_config::Policy;
use perstep_config::prices::{PriceBook, Terms};
use perstep_proto::v1::{Cause, ChargeKind, Report, Team};
use prost::Message;

use super::*;
use crate::advice;
use crate::analysis::books::Books;
use crate::analysis::job;
use crate::decisions::Decisions;
use crate::local::Ledgers;
use crate::period::{HOUR, Period};
use crate::scenario::{Log, Machine, START, Work, assert_near, flat_price, ledgers, value};

/// The report of the second hour, with the first as the period before.
fn report_of(ledgers: &Ledgers, prices: &PriceBook, team: Option<&Team>) -> Report {
    let now = START + 2 * HOUR;
    let [earlier, books] = [START, START + HOUR].map(|from| {
        let mut books =
            Books::open(prices, Period::new(from, from + HOUR), now, ledgers.nodes.clone());
        ledgers.hours.iter().filter(|hour| hour.start_ms == from).for_each(|hour| books.add(hour));
        books
    });
    let runs = job::runs(&books, &ledgers.jobs);
    let advice = advice::for_fleet(&books, &runs, &Policy::default());
    let sources = Sources {
        books: &books,
        runs: &runs,
        previous: &Previous::of(&earlier, &ledgers.jobs, &[team])[0],
        advice: &Decisions::default().sort(advice, &runs, now),
        outcomes: &[],
    };
    make(&sources, team, &TimeZone::UTC)
}

fn work(name: &str, account: &str, devices: std::ops::Range<u32>, from: i64) -> Work {
    let mut work = Work::new(name, devices, from, 7200);
    (work.holder.user, work.holder.account) = (format!("{name}-owner"), account.into());
    Work { log: Some(Log::every(20)), ..work }
}

/// Of four devices, two train, one is held and idle in the second hour, and one is free.
fn fleet(model: &str, idler: &str) -> Ledgers {
    let idle = Work { duty: |_, _| Some(0.0), log: None, ..work(idler, "research", 2..3, 3600) };
    ledgers(Machine::new(model, 4, 7200, [work("train", "imaging", 0..2, 0), idle]).batches())
}

fn spent(report: &Report) -> f64 {
    value(&report.total.as_ref().unwrap().usage.as_ref().unwrap().cost_usd)
}

fn pages(report: &Report) -> [String; 5] {
    [html, email_html, markdown, text, slack].map(|format| format(report))
}

/// A column of the CSV.
fn column(report: &Report, heading: &str) -> Vec<String> {
    let sheet = csv(report);
    let mut reader = ::csv::Reader::from_reader(sheet.as_bytes());
    let at = reader.headers().unwrap().iter().position(|it| it == heading).unwrap();
    reader.records().map(|row| row.unwrap()[at].to_owned()).collect()
}

fn sum(report: &Report, heading: &str) -> f64 {
    column(report, heading).iter().map(|cell| cell.parse::<f64>().unwrap()).sum()
}

#[test]
fn every_format_says_what_was_spent_what_worked_what_to_do_and_who_should() {
    let report = report_of(&fleet("h100", "notebook"), &flat_price(3.6), None);
    assert_near(spent(&report), 14.4);
    assert_near(value(&report.workloads[0].cost_per_iteration_usd), 0.04);
    for page in pages(&report) {
        for fact in [
            "$14.40",
            "45%",
            "No change on the period before",
            "user notebook-owner, team research",
            "Working, of spend",
            "caled up from 60 min",
        ] {
            assert!(page.contains(fact), "{fact} is not in {page}");
        }
        assert!(!page.contains("SIMULATED"));
    }
    let simulated = Report { simulated: true, ..report };
    assert!(pages(&simulated).iter().all(|page| page.contains("SIMULATED DATA")));
    assert!(subject(&simulated).starts_with("[simulated]"));
    assert!(column(&simulated, "simulated").iter().all(|cell| cell == "true"));
}

#[test]
fn teams_get_only_their_own_and_add_up_with_unheld_time_to_the_fleet() {
    let (ledgers, prices) = (fleet("h100", "notebook"), flat_price(3.6));
    let of = |team: Team| report_of(&ledgers, &prices, Some(&team));
    let imaging = of(Team { accounts: vec!["imaging".into()], ..Team::default() });
    let owner = of(Team { users: vec!["notebook-owner".into()], ..Team::default() });
    assert!(
        !format!("{imaging:?}").contains("notebook") && !format!("{owner:?}").contains("imaging")
    );
    assert_eq!(owner.recommendations[0].subject, "notebook");

    let all = report_of(&ledgers, &prices, None);
    let unheld = all.charges.iter().find(|it| it.kind() == ChargeKind::NoJob).unwrap().usd();
    assert_near(spent(&imaging) + spent(&owner) + unheld, spent(&all));
    assert_near(sum(&imaging, "usd"), 7.2);
    assert_near(imaging.prices[0].usd, 7.2);

    let nobody = of(Team { users: vec!["nobody".into()], ..Team::default() });
    assert!(text(&nobody).contains("None of this team's jobs"));
}

#[test]
fn a_large_fleets_report_is_bounded_and_its_bill_adds_up_to_the_cent() {
    let job = |number: i64| {
        let (from, device) = (3600 + number / 2 * 10, number as u32 % 2);
        let mut job =
            work(&format!("job{number}"), &format!("a{}", number % 3), device..device + 1, from);
        (job.to, job.log) = (from + 10, None);
        job
    };
    let ledgers = ledgers(Machine::new("h100", 2, 7200, (0..600).map(job)).batches());
    let report = report_of(&ledgers, &flat_price(5.17), None);
    assert_eq!((report.workloads.len(), report.workload_count), (make::LISTED, 600));
    let joined = &report.charges[bill::WORKLOAD_CHARGES..];
    assert!(joined.len() <= 4 && joined[0].kind() == ChargeKind::OtherWorkloads);
    assert!(report.encoded_len() < 100_000 && text(&report).contains("And 590 more"));
    assert_near(sum(&report, "usd"), 10.34);
}

#[test]
fn prepaid_time_that_is_freed_is_not_called_cash() {
    let mut prices = flat_price(3.6);
    prices.own[0].terms = Terms::Committed;
    let report = report_of(&fleet("h100", "notebook"), &prices, None);
    assert_eq!(report.weekly_saving_usd.as_ref().unwrap().high, 0.0);
    assert!(pages(&report).iter().all(|page| page.contains("They save no cash")));
    assert!(!subject(&report).contains("to save"));
    assert_near(sum(&report, "prepaid_usd"), 14.4);
    assert_eq!(sum(&report, "rented_usd"), 0.0);
}

#[test]
fn time_without_a_price_is_shown_in_hours_and_never_as_free() {
    let report = report_of(&fleet("Acme Z9", "notebook"), &PriceBook::default(), None);
    for page in pages(&report) {
        assert!(page.contains("4.00 device-hours, with no price") && !page.contains('$'), "{page}");
    }
    assert!(column(&report, "usd").iter().all(String::is_empty));
    assert_near(sum(&report, "unpriced_device_hours"), 4.0);
}

#[test]
fn time_without_readings_makes_the_working_share_a_range() {
    let report = report_of(&fleet("h100", "notebook"), &flat_price(3.6), None);
    let mut usage = report.total.unwrap().usage.unwrap();
    let free = usage.ledger.iter_mut().find(|row| row.cause() == Cause::Unallocated).unwrap();
    free.set_cause(Cause::NoData);
    let share = headline::working(&usage, true).unwrap();
    assert_eq!(share.value, None);
    assert_near(share.high - share.low, 0.25);
    usage.ledger.retain(|row| row.cause() == Cause::NoData);
    assert_eq!(headline::working(&usage, true), None);
}

#[test]
fn a_period_with_no_or_much_less_data_is_not_compared() {
    let batches = Machine::new("h100", 1, 7200, [work("train", "imaging", 0..1, 0)]).batches();
    let reason = |from: i64| {
        let heard = batches.iter().filter(|batch| batch.from_ms >= START + from * 1000).cloned();
        let report = report_of(&ledgers(heard), &flat_price(3.6), None);
        assert_eq!(report.previous.is_none(), report.no_previous_reason.is_some());
        report.no_previous_reason
    };
    assert_eq!(reason(0), None);
    assert!(reason(1200).unwrap().contains("much less data"));
    assert!(reason(3600).unwrap().contains("no data"));
}

#[test]
fn an_empty_period_gets_a_short_report_that_claims_no_spend() {
    for report in [report_of(&Ledgers::default(), &flat_price(3.6), None), Report::default()] {
        for page in pages(&report) {
            assert!(page.contains("No agent reported") && !page.contains('$'), "{page}");
        }
        assert!(text(&report).lines().count() <= 5 && csv(&report).lines().count() == 1);
    }
}

#[test]
fn a_hostile_name_stays_text_in_every_format() {
    let name = "=cmd();@x <script>alert(1)</script> <!channel> [a](b)|\u{1b}[2J\r\nBcc: x";
    let team = Team { name: name.into(), accounts: vec!["research".into()], ..Team::default() };
    let report = report_of(&fleet("h100", name), &flat_price(3.6), Some(&team));
    let [html, email, markdown, text, slack] = pages(&report);
    for page in [&html, &email, &slack] {
        assert!(
            page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("<!ch")
        );
    }
    assert!(markdown.contains(r"\<script\>alert(1)\</script\> \<!channel\> \[a\](b)\|"));
    assert_eq!(markdown.matches('<').count(), markdown.matches(r"\<").count());
    // In HTML a line break is only a space.
    assert!(!html.contains('\u{1b}') && !email.contains('\u{1b}'));
    for output in [markdown, text, slack, subject(&report), csv(&report)] {
        assert!(!output.contains(['\u{1b}', '\r']) && !output.contains("\nBcc"), "{output}");
    }
    assert!(column(&report, "name")[0].starts_with("'=cmd();'@x"));
}

#[test]
fn the_page_loads_nothing_and_the_mail_needs_nothing_that_clients_drop() {
    let report = report_of(&fleet("h100", "notebook"), &flat_price(3.6), None);
    let (page, mail) = (html(&report), email_html(&report));
    for outside in ["<script", "<link", "<img", "src=", "url(", "@import"] {
        assert!(!page.contains(outside) && !mail.contains(outside), "{outside}");
    }
    assert!(["<style", "<svg", "class=", "var("].iter().all(|part| !mail.contains(part)));
}

#[test]
fn only_a_period_of_much_less_than_a_week_is_said_to_be_scaled_up() {
    let mut report = report_of(&fleet("h100", "notebook"), &flat_price(3.6), None);
    assert!(subject(&report).ends_with("a week to save (scaled up from 60 min)"));
    assert!(pages(&report).iter().all(|page| page.contains("scaled up")));
    report.coverage.as_mut().unwrap().observed_seconds = 6.0 * 86_400.0;
    report.recommendations.iter_mut().for_each(|it| it.observed_seconds = 6.0 * 86_400.0);
    assert!(pages(&report).iter().all(|page| !page.contains("caled up")));
}

#[test]
fn a_mistyped_name_is_pointed_out_and_only_the_hint_names_another_team() {
    let (ledgers, prices) = (fleet("h100", "notebook"), flat_price(3.6));
    let of = |accounts: &[&str]| {
        let accounts = accounts.iter().map(|name| name.to_string()).collect();
        report_of(&ledgers, &prices, Some(&Team { accounts, ..Team::default() }))
    };
    for report in [of(&["imagign"]), of(&["imagign", "research"])] {
        let page = text(&report);
        assert!(page.contains(r#"has the account "imagign": check"#) && !page.contains("imaging"));
        let hints = misspellings(&report, &report_of(&ledgers, &prices, None));
        assert!(hints.len() == 1 && hints[0].ends_with(r#"did you mean "imaging"?"#), "{hints:?}");
    }
    assert!(!has_strangers(&of(&["imaging"])));
}

#[test]
fn advice_hidden_after_the_period_does_not_contradict_its_outcomes() {
    let report = report_of(&fleet("h100", "notebook"), &flat_price(3.6), None);
    let create_time = Some(crate::period::timestamp(START + 3 * HOUR));
    let page = html(&Report { hidden_count: 1, create_time, ..report });
    assert!(page.contains("in this period or after it") && page.contains("90 days up to this"));
}

#[test]
fn the_mail_sets_commands_as_code() {
    let report = report_of(&fleet("h100", "notebook"), &flat_price(3.6), None);
    let mail = email_html(&Report { workload_count: 99, ..report });
    assert!(mail.contains("<code>perstep jobs</code>") && !mail.contains('`'));
}
