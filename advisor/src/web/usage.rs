//! The figures that the overview and the node pages give for a set of devices.

use maud::{Markup, html};
use perstep_proto::v1::{Cause, LedgerRow, Usage};

use super::asked::Asked;
use super::layout::empty;
use crate::html::figure::{brief, or_unknown};
use crate::html::{ledger, stat};
use crate::report;
use crate::words::{percent, usd};

/// The share of device time that was measured.
pub fn coverage(rows: &[LedgerRow]) -> Option<f64> {
    ledger::share(rows, &[Cause::NoData]).map(|missing| 1.0 - missing)
}

/// Coverage in words, which reach 100% only when nothing is missing.
pub fn covered(rows: &[LedgerRow]) -> Markup {
    let words = |share: f64| match percent(share) {
        whole if whole == "100%" && share < 1.0 => ">99%".to_owned(),
        words => words,
    };
    or_unknown(coverage(rows).map(words))
}

/// The share of the spend that did work, as the report has it, or of the time where a price is missing.
pub fn useful_stat(usage: &Usage) -> Markup {
    let of_money = report::priced(usage);
    let share = brief(&report::working(usage, of_money), percent);
    stat(report::working_label(of_money), share, "went to devices busy with jobs' work")
}

/// What a ledger's bar sorts by.
pub fn working(rows: &[LedgerRow]) -> Option<f64> {
    ledger::share(rows, &[Cause::Working]).filter(|_| coverage(rows) > Some(0.0))
}

/// The cost, marked as a part where some of the time has no price.
pub fn cost(usage: &Usage) -> Markup {
    html! {
        (brief(&usage.cost_usd, usd))
        @if usage.cost_usd.is_some() && usage.unpriced_device_seconds > 0.0 {
            div.note { "plus unpriced time" }
        }
    }
}

/// What to do where no node has reported.
pub fn no_nodes(asked: &Asked) -> Markup {
    empty(
        "No node has reported in this period",
        html! {
            p.muted { "Start the agent on a machine with GPUs or TPUs. It appears here within seconds." }
            pre { "perstep-agent " (asked.reached.flags()) }
            p.muted {
                "For other machines to reach the advisor, start it with " code { "--listen" } ". "
                code { "perstep-agent check" } " shows what a node can measure, and "
                code { "perstep demo" } " serves this dashboard with a simulated fleet."
            }
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(cause: Cause, device_seconds: f64) -> LedgerRow {
        LedgerRow { cause: cause as i32, device_seconds, ..LedgerRow::default() }
    }

    #[test]
    fn work_is_unknown_and_not_zero_where_nothing_was_measured() {
        assert_eq!(working(&[row(Cause::NoData, 9.0)]), None);
        assert_eq!(working(&[row(Cause::Unallocated, 9.0)]), Some(0.0));
    }

    #[test]
    fn a_short_gap_is_not_rounded_to_full_coverage() {
        assert_eq!(covered(&[row(Cause::Working, 999.0), row(Cause::NoData, 1.0)]).0, "&gt;99%");
        assert_eq!(covered(&[row(Cause::Working, 999.0)]).0, "100%");
    }
}
