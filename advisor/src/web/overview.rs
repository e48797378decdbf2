//! The first page: what was spent, how much of it did work, and what to do.

use axum::extract::State;
use maud::{Markup, html};
use perstep_proto::v1::{
    Figure, Fleet, Grouping, ListOutcomesRequest, ListOutcomesResponse, Recommendation, Usage,
};
use tonic::Status;

use super::asked::Asked;
use super::failure::Failure;
use super::layout::{Page, Section, heading};
use super::{outcomes, spend, usage};
use crate::advice::scaled_up;
use crate::analysis::fleet::fleet;
use crate::analysis::pricing::lines_to_add;
use crate::api::{Api, Examined, Queries};
use crate::html::figure::{brief, or_unknown, spread};
use crate::html::{advice, card, ledger, prose, stat};
use crate::period::Period;
use crate::render::prices;
use crate::report;
use crate::words::{count, number, percent, rough_usd, usd};

const TOP_ACTIONS: usize = 3;
/// Beyond these, the costliest, a table only says how many more there are.
const TOP_GROUPS: usize = 8;

pub async fn page(State(api): State<Api>, asked: Asked) -> Result<Page, Failure> {
    let page =
        api.query(move |queries| queries.examine(asked.period, |all| of(queries, all, &asked)));
    Ok(page.await?)
}

fn of(queries: &Queries, examined: Examined<'_>, asked: &Asked) -> Result<Page, Status> {
    let Examined { books, records, advice, outcomes, .. } = examined;
    let advice = advice.recommendations;
    let achieved = queries.outcomes_among(ListOutcomesRequest::default(), || Ok(outcomes))?;
    let has_teams = records.iter().flat_map(|job| &job.holder).any(|it| !it.account.is_empty());
    let (by, team) = if has_teams { (Grouping::Account, "Team") } else { (Grouping::User, "User") };
    let fleet = fleet(books, records, by);
    let total = fleet.total.clone().unwrap_or_default();
    let under = html! {
        (asked.span()) " · " (count(fleet.node_count, "node")) " · "
        (count(total.device_count(), "device")) " · " (count(fleet.job_count, "job"))
    };
    let body = html! {
        (heading("Overview", under, asked.periods()))
        @if fleet.node_count == 0 { (usage::no_nodes(asked)) } @else {
            (stats(&total, &advice, books.observed.map_or(0.0, Period::seconds), &achieved, asked))
            (actions(&advice, asked))
            @if total.device_seconds > 0.0 {
                (spend::card(&spend::slices(books)))
                (card("Where the time went", ledger::table(&total.ledger, &total.cost_usd)))
                div.columns {
                    (groups("Accelerator", &fleet.accelerators, asked))
                    (groups(team, &fleet.groups, asked))
                }
            }
            (data(&fleet, &total, asked))
        }
    };
    let (title, section) = ("Overview".into(), Some(Section::Overview));
    Ok(Page { since: asked.since(), title, section, simulated: fleet.simulated, body })
}

fn stats(
    total: &Usage,
    advice: &[Recommendation],
    observed_seconds: f64,
    achieved: &ListOutcomesResponse,
    asked: &Asked,
) -> Markup {
    let spent = html! {
        @match &total.cost_usd {
            Some(cost) => { @if let Some(range) = spread(cost, usd) { (range) ", " } "for " }
            None => "No price for ",
        }
        (number(total.device_seconds / 3600.0)) " device-hours"
    };
    let sum = crate::outcomes::total(advice.iter().flat_map(|one| &one.weekly_saving_usd));
    let saving =
        report::firm(&sum).map(|sum| Figure { source: "the advice in force".into(), ..sum });
    let possible = html! {
        @if let Some(range) = saving.as_ref().and_then(|sum| spread(sum, rough_usd)) { div { (range) } }
        "from " a href=(asked.at("/recommendations")) { (count(advice.len() as u64, "recommendation")) }
        @if let Some(words) = scaled_up(observed_seconds).filter(|_| saving.is_some()) { ", " (words) }
    };
    html! {
        div.stats {
            (stat("Spent", usage::cost(total), spent))
            (usage::useful_stat(total))
            (stat("Could save a week", brief(&saving, rough_usd), possible))
            (outcomes::achieved(achieved))
        }
    }
}

fn actions(all: &[Recommendation], asked: &Asked) -> Markup {
    let list = asked.at("/recommendations");
    html! {
        section.card {
            header { h2 { "What to do first" } @if !all.is_empty() { a href=(list) { "All recommendations" } } }
            @for one in all.iter().take(TOP_ACTIONS) {
                (advice::summary(one, Some(&format!("{list}#{}", one.id)), html! { p.muted { (prose(&one.action)) } }))
            }
            @if all.is_empty() {
                p.muted { "No advice is in force. " a href=(asked.at("/recommendations/none")) { "See why" } }
            }
        }
    }
}

fn groups(kind: &str, all: &[Usage], asked: &Asked) -> Markup {
    let name = |group: &Usage| {
        html! {
            @match group.name.as_deref().or(group.accelerator.as_deref()) {
                Some(name) => a href=(asked.search_at("/jobs", Some(name))) { (name) },
                None => span.muted { @if group.unheld { "No job" } @else { "Unknown" } },
            }
            @if let Some(devices) = group.device_count { " " span.note { "× " (devices) } }
        }
    };
    card(
        &format!("By {}", kind.to_lowercase()),
        html! {
            table.groups {
                thead { tr { th { (kind) } th.wide { "Time by cause" } th.n { (report::working_label(false)) } th.n { "Cost" } } }
                tbody { @for group in all.iter().take(TOP_GROUPS) { tr {
                    td.name { (name(group)) }
                    td.wide { (ledger::bar(&group.ledger)) }
                    td.n { (brief(&report::working(group, false), percent)) }
                    td.n { (usage::cost(group)) }
                } } }
            }
            @if all.len() > TOP_GROUPS { p.note { "And " (all.len() - TOP_GROUPS) " more, which cost less." } }
        },
    )
}

/// How complete the data is, and where the prices come from.
fn data(fleet: &Fleet, total: &Usage, asked: &Asked) -> Markup {
    let hours = |seconds: f64| number(seconds / 3600.0);
    card(
        "Data and prices",
        html! {
            p {
                @if total.device_seconds > 0.0 { b { (usage::covered(&total.ledger)) } " of the paid device time was measured. " }
                @else { "No accelerator has been measured. " }
                @if fleet.unobserved_device_seconds > 0.0 {
                    (hours(fleet.unobserved_device_seconds))
                    " device-hours of nodes that may have been switched off are outside the totals. "
                }
                a href=(asked.at("/nodes")) { "See each node" }
            }
            @for one in fleet.accelerators.iter().filter(|one| one.unpriced_device_seconds > 0.0) {
                p { (hours(one.unpriced_device_seconds)) " device-hours have no price: " (prose(&lines_to_add(one.accelerator()))) "." }
            }
            @if !fleet.prices.is_empty() { details { summary {
            (count(fleet.prices.len() as u64, "price")) " used"
            @if let Some(days) = fleet.prices.iter().filter_map(|it| it.price.as_ref()?.age_days).max() {
                ", up to " (count(days, "day")) " old"
            }
        } div.scroll { table {
                thead { tr { th { "Accelerator" } th { "Origin" } th.wide { "Date" } th.n.wide { "Device-hours" } th.n { "Per device-hour" } } }
                tbody { @for used in &fleet.prices { @if let Some(price) = &used.price { tr {
                    td { (or_unknown(price.accelerator.as_ref())) }
                    td.muted { (prices::origin(price)) @if let Some(machine) = &price.machine { ", " (machine.instance) } }
                    td.muted.wide { (prices::dated(price)) }
                    td.n.wide { (hours(used.device_seconds)) }
                    td.n { (usd(price.usd_per_device_hour)) }
                } } } }
            } } } }
        },
    )
}
