//! The weekly reports that have been made, and the report of the time up to now.

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use perstep_proto::v1::query_service_server::QueryService;
use perstep_proto::v1::*;
use tonic::{Request, Status};

use super::asked::Asked;
use super::failure::Failure;
use super::layout::{Page, Section, empty, heading};
use crate::api::Api;
use crate::delivery::destination;
use crate::html::{capital, card};
use crate::period::timestamp;
use crate::render::{self, moment};
use crate::report;

/// Stands in an address for the id of a stored report, which begins with a date.
const CURRENT: &str = "current";
const REPORTS_PER_PAGE: usize = 50;
/// The ending of a file's name, its type, and its name in a link.
const FILES: [(&str, &str, &str); 4] = [
    ("html", "text/html; charset=utf-8", "HTML"),
    ("md", "text/markdown; charset=utf-8", "Markdown"),
    ("csv", "text/csv; charset=utf-8", "CSV"),
    ("json", "application/json", "JSON"),
];

pub async fn list(State(api): State<Api>, asked: Asked) -> Result<Page, Failure> {
    let ask = |page_token| {
        api.list_reports(Request::new(ListReportsRequest { page_size: u32::MAX, page_token }))
    };
    let mut all = ask(String::new()).await?.into_inner();
    while let Some(token) = all.next_page_token.take() {
        let more = ask(token).await?.into_inner();
        all.reports.extend(more.reports);
        all.next_page_token = more.next_page_token;
    }
    let (shown, pager) = asked.paged(&all.reports, REPORTS_PER_PAGE);
    let simulated = match shown.first().map(|latest| latest.id.clone()) {
        Some(id) => api
            .query(move |it| it.stored_report(GetStoredReportRequest { id }))
            .await?
            .report
            .is_some_and(|it| it.simulated),
        None => false,
    };
    let current =
        html! { a.button.primary href={ "/reports/" (CURRENT) } { "Report on the last 7 days" } };
    let body = html! {
        (heading("Reports", html! { "The next falls due at " (moment(all.next_due_time)) }, current))
        @if shown.is_empty() {
            (empty("No weekly report has been made yet", html! {
                p.muted {
                    "Each is kept here as it was sent. Set its day and hour, and where it goes, under "
                    code { "[report]" } " in the advisor's configuration. This tries the destinations:"
                }
                pre { (asked.reached.command("report --test")) }
            }))
        } @else {
            section.card {
                table.list.reports {
                    thead { tr { th { "Report" } th.wide { "Period" } th { "Delivery" } } }
                    tbody { @for stored in shown { (row(stored)) } }
                }
                (pager)
            }
        }
    };
    Ok(Page {
        since: asked.since(),
        title: "Reports".into(),
        section: Some(Section::Reports),
        simulated,
        body,
    })
}

fn row(stored: &StoredReport) -> Markup {
    let sent = stored.deliveries.iter().filter(|it| it.state() == DeliveryState::Sent).count();
    let failed =
        |it: &Delivery| matches!(it.state(), DeliveryState::Retrying | DeliveryState::Failed);
    let tone = if stored.deliveries.iter().any(failed) {
        "bad"
    } else if sent == stored.deliveries.len() {
        "good"
    } else {
        "warn"
    };
    html! { tr {
        td.name {
            a href={ "/reports/" (stored.id) } { (stored.team.as_deref().unwrap_or("Whole fleet")) }
            div.note { (stored.subject) }
        }
        td.wide.muted { (moment(stored.start_time)) " to " (moment(stored.end_time)) }
        td { span class={ "badge " (tone) } { "Sent " (sent) " of " (stored.deliveries.len()) } }
    } }
}

/// A report as a page, or as a file where its name has an ending.
pub async fn one(
    State(api): State<Api>,
    name: Result<Path<String>, PathRejection>,
    asked: Asked,
) -> Result<Response, Failure> {
    let Path(name) = name?;
    let (id, ending) =
        name.split_once('.').map_or((&*name, None), |(id, ending)| (id, Some(ending)));
    let (report, stored) = fetch(&api, id.to_owned(), &asked).await?;
    if let Some(ending) = ending {
        return Ok(file(&report, id, ending)?);
    }
    let controls = html! {
        div.heading {
            div.decide.downloads {
                span.muted { "Download" }
                @for (ending, _, name) in FILES { a.button href=(asked.at(&format!("/reports/{id}.{ending}"))) { (name) } }
            }
            @if stored.is_none() { (asked.periods()) }
        }
    };
    let body = html! {
        div.report { (report::contents(&report, controls)) }
        @if let Some(stored) = stored.filter(|it| !it.deliveries.is_empty()) {
            (card("Delivery", deliveries(&stored.deliveries)))
        }
    };
    let (title, section) = ("Report".into(), Some(Section::Reports));
    Ok(Page { since: asked.since(), title, section, simulated: report.simulated, body }
        .into_response())
}

async fn fetch(
    api: &Api,
    id: String,
    asked: &Asked,
) -> Result<(Report, Option<StoredReport>), Status> {
    if id != CURRENT {
        let found = api.query(move |it| it.stored_report(GetStoredReportRequest { id })).await?;
        return Ok((found.report.unwrap_or_default(), found.stored));
    }
    let period = Some(Period { start_time: Some(timestamp(asked.period.from)), end_time: None });
    let made =
        api.query(move |it| it.report(GetReportRequest { period, ..Default::default() })).await?;
    Ok((made.report.unwrap_or_default(), None))
}

fn file(report: &Report, id: &str, ending: &str) -> Result<Response, Status> {
    let absent = || Status::not_found("a report's file ends in .html, .md, .csv or .json");
    let (_, kind, _) = FILES.into_iter().find(|(known, ..)| *known == ending).ok_or_else(absent)?;
    let contents = match ending {
        "html" => report::html(report),
        "md" => report::markdown(report),
        "csv" => report::csv(report),
        _ => render::json("Report", report)
            .map_err(|error| Status::internal(format!("{error:#}")))?,
    };
    let saved = format!("attachment; filename=\"perstep-{id}.{ending}\"");
    Ok(([(header::CONTENT_TYPE, kind), (header::CONTENT_DISPOSITION, &saved)], contents)
        .into_response())
}

fn deliveries(all: &[Delivery]) -> Markup {
    html! { table {
        thead { tr { th { "To" } th { "State" } } }
        tbody { @for one in all { tr {
            td.name { (destination::name(one)) }
            td.name {
                (capital(&render::delivery::outcome(one)))
                @if let Some(error) = &one.error { div.note { (error) } }
            }
        } } }
    } }
}
