//! The jobs of a period.

use axum::extract::State;
use maud::{Markup, html};
use perstep_proto::v1::Job;

use super::asked::Asked;
use super::columns::Order::{Number, Text};
use super::columns::{Column, rank, searchable, table};
use super::failure::Failure;
use super::layout::{Page, Section, empty, heading};
use crate::analysis::books::Books;
use crate::analysis::{job, namesakes};
use crate::api::Api;
use crate::html::figure::{brief, or_unknown};
use crate::html::ledger;
use crate::period::{millis, seconds};
use crate::render::job::{self as text, short_id};
use crate::store::Detail;
use crate::words::{count, duration, percent, usd};

const COLUMNS: [Column<Job>; 10] = [
    Column {
        key: "name",
        title: "Job",
        class: "name",
        order: Text(|job| job.name.as_deref()),
        cell: name,
    },
    Column {
        key: "accelerator",
        title: "Devices",
        class: "wide whole",
        order: Text(|job| job.accelerator.as_deref()),
        cell: |job, _| or_unknown(text::devices(job)),
    },
    Column {
        key: "working",
        title: "Time by cause",
        class: "wide",
        order: Number(|job| super::usage::working(&job.ledger)),
        cell: |job, _| ledger::bar(&job.ledger),
    },
    Column {
        key: "duty",
        title: "Duty",
        class: "n wide",
        order: Number(|job| rank(&job.duty)),
        cell: |job, _| brief(&job.duty, percent),
    },
    Column {
        key: "real_utilization",
        title: "Real utilization",
        class: "n",
        order: Number(|job| rank(&job.real_utilization)),
        cell: |job, _| brief(&job.real_utilization, percent),
    },
    Column {
        key: "data_stall",
        title: "Data stall",
        class: "n wide",
        order: Number(|job| rank(&job.data_stall)),
        cell: |job, _| brief(&job.data_stall, percent),
    },
    Column {
        key: "step",
        title: "Step",
        class: "n wide",
        order: Number(|job| rank(&job.step_seconds)),
        cell: |job, _| brief(&job.step_seconds, text::seconds),
    },
    Column {
        key: "cost_per_iteration",
        title: "Per iteration",
        class: "n wide",
        order: Number(|job| rank(&job.cost_per_iteration_usd)),
        cell: |job, _| brief(&job.cost_per_iteration_usd, usd),
    },
    Column {
        key: "cost",
        title: "Cost",
        class: "n",
        order: Number(|job| rank(&job.cost_usd)),
        cell: |job, _| brief(&job.cost_usd, usd),
    },
    Column {
        key: "last_seen",
        title: "Last seen",
        class: "n wide",
        order: Number(|job| Some(millis(job.last_seen?) as f64)),
        cell: |job, asked| ago(job.last_seen, asked),
    },
];

pub async fn page(State(api): State<Api>, asked: Asked) -> Result<Page, Failure> {
    let page = api.query(move |queries| {
        let books = queries.fleet_books(asked.period, Detail::Ranks)?;
        let records = queries.records(&books)?;
        let node = asked.params.node.as_deref().map(|id| books.shown_as(id));
        let mut runs = job::costliest(&books, &records);
        if let Some(id) = node {
            runs.retain(|(book, _)| book.seats.iter().any(|seat| books.shown_as(&seat.node_id) == id));
        }
        let mut jobs: Vec<Job> = runs.into_iter().map(|(book, record)| listed(job::brief(book, record))).collect();
        let (all, simulated) = (jobs.len(), jobs.iter().any(|job| job.simulated));
        jobs.retain(|job| asked.finds(texts(job)));
        let found = jobs.len();
        let table = table(&COLUMNS, jobs, "-cost", &asked)?;
        let body = html! {
            (heading("Jobs", html! {
                (asked.span()) " · " @if found < all { (found) " of " } (count(all as u64, "job"))
                @if let Some(id) = node {
                    " on " (node_name(&books, id)) " · " a href=(asked.with(|it| it.node = None)) { "All nodes" }
                }
            }, asked.periods()))
            @if all == 0 {
                (empty(if node.is_some() { "No job held a device of this node in this period" } else { "No job held a device in this period" }, html! {
                    p.muted { "A job appears here seconds after it takes a device on a node that runs the agent." }
                    p { a href=(asked.at("/nodes")) { "See which nodes report" } }
                }))
            } @else {
                (searchable("Name, user, team, accelerator, node or id", (found > 0).then_some(table), &asked))
                div.wide { (ledger::keys(&books.total.ledger())) }
            }
        };
        Ok(Page { since: asked.since(), title: "Jobs".into(), section: Some(Section::Jobs), simulated, body })
    });
    Ok(page.await?)
}

fn node_name(books: &Books<'_>, id: &str) -> String {
    let shown = namesakes::names(books.nodes.values().flat_map(|book| &book.record.info));
    let info = books.nodes.get(id).and_then(|book| book.record.info.as_ref());
    info.map_or_else(|| id.into(), shown)
}

/// The job as the list shows, searches and sorts it.
fn listed(job: Job) -> Job {
    Job { name: text::listed_name(&job), ..job }
}

fn texts(job: &Job) -> impl Iterator<Item = &str> {
    let facts =
        [&job.name, &job.user, &job.account, &job.accelerator, &job.framework, &job.launcher_id];
    let ids = [&job.id].into_iter().chain(&job.aliases);
    facts.into_iter().flatten().chain(&job.nodes).chain(ids).map(String::as_str)
}

fn name(job: &Job, _: &Asked) -> Markup {
    let facts = [job.user.as_deref(), job.account.as_deref()].into_iter().flatten();
    html! {
        a href={ "/jobs/" (job.id) } { (job.name.as_deref().unwrap_or("Unnamed job")) }
        div.note { @for fact in facts { (fact) " · " } (short_id(&job.id)) }
    }
}

/// How long before the page was made.
pub fn ago(time: Option<prost_types::Timestamp>, asked: &Asked) -> Markup {
    let words = time.map(|time| duration(seconds((asked.period.to - millis(time)).max(0))));
    or_unknown(
        words.map(
            |words| html! { span.muted title=(crate::render::moment(time)) { (words) " ago" } },
        ),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_shown_and_found_by_the_workload_name_that_it_was_given() {
        let job = |workload: String| {
            let (id, name) = (perstep_proto::stable_id(["job"]), Some("python3".into()));
            listed(Job { id, name, workload, ..Job::default() })
        };
        let named = job("nightly".into());
        assert_eq!(named.name(), "nightly (python3)");
        assert!(Asked::of("/jobs?q=night").finds(texts(&named)));
        assert_eq!(job(perstep_proto::stable_id(["workload"])).name(), "python3");
    }
}
