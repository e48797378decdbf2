//! Spend over time, stacked by cause.
//!
//! A bar is as wide as its time and as high as its rate, so its area is its cost, and the short
//! slices at the ends of a period do not look like a fall in spending.

use maud::{Markup, html};
use perstep_proto::v1::{Cause, LedgerRow};

use crate::analysis::account::Account;
use crate::analysis::books::Books;
use crate::html::cause::{self, CAUSES};
use crate::html::ledger;
use crate::period::{DAY, HOUR, Period, WEEK, timestamp};
use crate::render::moment;
use crate::words::{number, usd};

/// More would be too thin on a phone.
const MOST_SLICES: i64 = 32;
const MOST_LABELS: i64 = 8;
const UNITS: [i64; 8] = [HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 2 * DAY, 4 * DAY, WEEK];

pub struct Slice {
    time: Period,
    ledger: Vec<LedgerRow>,
}

/// The shortest round length that divides a period into at most so many parts.
fn unit(period: Period, most: i64) -> i64 {
    let least = period.ms() / most;
    UNITS.into_iter().find(|unit| *unit >= least).unwrap_or((least / WEEK + 1) * WEEK)
}

/// The books' period in slices, from when the first node was heard until now.
pub fn slices(books: &Books<'_>) -> Vec<Slice> {
    let lives = books.nodes.values().filter_map(|node| node.record.life());
    let first = lives.map(|life| life.from).min().unwrap_or(books.period.from);
    let Some(whole) = books.period.overlap(Period::new(first, books.now)) else {
        return Vec::new();
    };
    let slice = |time: Period| {
        let Period { from, to } = time.widened(HOUR);
        Slice { time, ledger: Account::sum(books.hours.range(from..to).map(|it| it.1)).ledger() }
    };
    whole
        .units(unit(whole, MOST_SLICES))
        .filter_map(|part| part.overlap(whole))
        .map(slice)
        .collect()
}

/// The first of 1, 2 and 5 times a power of ten that reaches `least`.
fn round_step(least: f64) -> f64 {
    let power = 10f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|it| it * power).find(|it| *it >= least).unwrap_or(10.0 * power)
}

/// In dollars an hour, or in devices where any of the time has no price.
pub fn card(slices: &[Slice]) -> Markup {
    let rows = || slices.iter().flat_map(|slice| &slice.ledger);
    let priced = rows().all(|row| row.usd.is_some()) && rows().any(|row| row.usd > Some(0.0));
    let amount =
        |row: &LedgerRow| row.usd.filter(|_| priced).unwrap_or(row.device_seconds / 3600.0);
    let rate = |slice: &Slice, row: &LedgerRow| amount(row) * 3600.0 / slice.time.seconds();
    let totals = slices.iter().map(|slice| slice.ledger.iter().map(|row| rate(slice, row)).sum());
    let peak = totals.fold(0.0, f64::max);
    let whole = slices.iter().map(|slice| slice.time).reduce(Period::hull);
    let Some(whole) = whole.filter(|_| peak > 0.0) else { return html! {} };

    let step = round_step(peak / 4.0);
    let lines = (peak / step).ceil();
    let share = |share: f64| format!("{:.2}%", share * 100.0);
    let x = |ms: i64| share((ms - whole.from) as f64 / whole.ms() as f64);
    let y = |rate: f64| share(1.0 - rate / (lines * step));
    let tick = |rate: f64| {
        let digits = if step >= 1.0 { format!("{rate:.0}") } else { number(rate) };
        if priced { format!("${digits}") } else { digits }
    };
    let tip = |slice: &Slice, row: &LedgerRow| {
        let amount =
            if priced { usd(amount(row)) } else { format!("{} device-hours", number(amount(row))) };
        let [from, to] = [slice.time.from, slice.time.to].map(|ms| moment(Some(timestamp(ms))));
        format!("{}: {amount}\n{from} to {to}", cause::label(row.cause()))
    };
    let title = if priced { "Spend per hour" } else { "Devices, by what they did" };
    html! {
        section.card {
            header { h2 { (title) } span.note { "UTC" } }
            div.spend { svg role="img" aria-label=(title) {
                @for line in 0..=lines as u32 {
                    @let at = f64::from(line) * step;
                    line x2="100%" y1=(y(at)) y2=(y(at)) {}
                    text x="-8" y=(y(at)) dy="4" text-anchor="end" { (tick(at)) }
                }
                @for slice in slices {
                    @for (row, top, height) in stacked(&slice.ledger, |row| rate(slice, row)) {
                        rect class=(cause::class(row.cause())) x=(x(slice.time.from)) y=(y(top))
                            width=(x(whole.from + slice.time.ms())) height=(share(height / (lines * step))) {
                            title { (tip(slice, row)) }
                        }
                    }
                    line.joint x1=(x(slice.time.from)) x2=(x(slice.time.from)) y2="100%" {}
                }
                @for (index, (ms, label)) in labels(whole).enumerate() {
                    text.wide[index % 2 == 1] x=(x(ms)) y="100%" dy="18" text-anchor="middle" { (label) }
                }
            } }
            (ledger::keys(&causes(rows())))
        }
    }
}

/// Each row with its top and its height, from the bottom up.
fn stacked(rows: &[LedgerRow], height: impl Fn(&LedgerRow) -> f64) -> Vec<(&LedgerRow, f64, f64)> {
    let ordered =
        CAUSES.iter().filter_map(|(cause, ..)| rows.iter().find(|row| row.cause() == *cause));
    let place = |top: &mut f64, row| {
        *top += height(row);
        Some((row, *top, height(row)))
    };
    ordered.scan(0.0, place).collect()
}

/// One row for each cause that occurs.
fn causes<'a>(rows: impl Iterator<Item = &'a LedgerRow>) -> Vec<LedgerRow> {
    let held = rows.filter(|row| row.device_seconds > 0.0);
    held.map(|row| (row.cause(), *row))
        .collect::<std::collections::BTreeMap<Cause, _>>()
        .into_values()
        .collect()
}

/// Round times within a period. A period without one is labelled at its start.
fn labels(whole: Period) -> impl Iterator<Item = (i64, String)> {
    let unit = unit(whole, MOST_LABELS);
    let mut times: Vec<i64> =
        whole.units(unit).map(|it| it.from).filter(|ms| whole.contains(*ms)).collect();
    if times.is_empty() {
        times.push(whole.from);
    }
    times.into_iter().filter_map(|ms| {
        let format = if ms % DAY == 0 { "%b %-d" } else { "%H:%M" };
        Some((ms, jiff::Timestamp::from_millisecond(ms).ok()?.strftime(format).to_string()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slice(from: i64, to: i64, usd: Option<f64>) -> Slice {
        let time = Period::new(from * HOUR, to * HOUR);
        let row = LedgerRow {
            cause: Cause::Working as i32,
            device_seconds: time.seconds(),
            usd,
            basis: 0,
        };
        Slice { time, ledger: vec![row] }
    }

    #[test]
    fn a_short_slice_at_the_same_rate_is_as_high_and_an_empty_one_is_a_gap() {
        let gap = Slice { ledger: Vec::new(), ..slice(6, 9, None) };
        let chart = card(&[slice(0, 6, Some(24.0)), gap, slice(9, 10, Some(4.0))]).0;
        assert!(
            chart.contains(r#"x="0.00%" y="0.00%" width="60.00%" height="100.00%""#),
            "{chart}"
        );
        assert!(chart.contains(r#"x="90.00%" y="0.00%" width="10.00%" height="100.00%""#));
        assert_eq!(chart.matches("<rect").count(), 2);
    }

    #[test]
    fn time_without_a_price_is_drawn_in_devices_and_not_as_free() {
        let chart = card(&[slice(0, 1, Some(4.0)), slice(1, 2, None)]).0;
        assert!(!chart.contains('$') && chart.matches("1.00 device-hours").count() == 2, "{chart}");
    }
}
