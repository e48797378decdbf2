//! One node: its ledger, what it cannot measure, its events and its devices.

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use maud::{Markup, html};
use perstep_proto::v1::Device;
use tonic::Status;

use super::asked::Asked;
use super::failure::Failure;
use super::job_list::ago;
use super::layout::{Page, Section, heading};
use super::nodes::{Row, devices};
use super::usage;
use crate::analysis::books::NodeBook;
use crate::analysis::namesakes;
use crate::api::Api;
use crate::html::figure::{brief, or_unknown};
use crate::html::{capital, card, ledger, prose, stat};
use crate::render::moment;
use crate::store::Store;
use crate::words::{gib, number, percent};

pub async fn page(
    State(api): State<Api>,
    id: Result<Path<String>, PathRejection>,
    asked: Asked,
) -> Result<Page, Failure> {
    let (Path(id), period) = (id?, asked.period);
    let row = api
        .query(move |queries| {
            let books = queries.books(period, Some(&[&id]))?;
            let mut row = match books.nodes.get(&id) {
                Some(book) => Row::new(book),
                None => unheard(&*queries.store, &id)?,
            };
            let others = books.nodes.values().flat_map(|book| &book.record.info);
            let all = others.filter(|other| other.id != id).chain([&row.info]);
            row.info.name = namesakes::names(all)(&row.info);
            Ok(row)
        })
        .await?;
    let Row { info, usage: used, node, .. } = &row;
    let hours = format!("for {} device-hours", number(used.device_seconds / 3600.0));
    let body = html! {
        (heading(&info.name, html! { (asked.span()) " · " (devices(used)) }, asked.periods()))
        p.tags {
            (row.badges(&asked)) span { "Last heard " (ago(node.last_seen, &asked)) }
            a href=(asked.jobs_on(&info.id)) { "Its jobs" }
        }
        div.stats {
            (stat("Spent", usage::cost(used), hours))
            (usage::useful_stat(used))
            (stat("Duty", brief(&used.duty, percent), "of the time, a kernel or program ran"))
            (stat("Coverage", usage::covered(&used.ledger), "of its paid time was measured"))
        }
        @if !node.warnings.is_empty() { (card("Warnings", lines(node.warnings.iter()))) }
        @if !row.problems.is_empty() { (card("What it cannot measure", lines(row.problems.iter()))) }
        @if !row.incidents.is_empty() { (card("Latest events", lines(row.incidents.iter().rev()))) }
        @if used.device_seconds > 0.0 { (card("Where the time went", ledger::table(&used.ledger, &used.cost_usd))) }
        div.columns {
            (card("About", about(&row)))
            @if !node.devices.is_empty() { (card("Devices", hardware(&node.devices))) }
        }
    };
    Ok(Page {
        since: asked.since(),
        title: info.name.clone(),
        section: Some(Section::Nodes),
        simulated: info.simulated,
        body,
    })
}

/// A node that was not heard in the period still has a page.
fn unheard(store: &dyn Store, id: &str) -> Result<Row, Status> {
    let known = store.nodes().map_err(|error| Status::internal(format!("{error:#}")))?;
    let record = known.into_iter().find(|node| node.id() == id);
    let record = record.ok_or_else(|| Status::not_found(format!("no node has the id {id:?}")))?;
    Ok(Row::new(&NodeBook { record, ..NodeBook::default() }))
}

fn lines<'a>(texts: impl Iterator<Item = &'a String>) -> Markup {
    html! { ul.lines { @for text in texts { li { (prose(&capital(text))) } } } }
}

fn about(Row { info, node, .. }: &Row) -> Markup {
    let labels: Vec<_> = info.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let facts = [
        ("Drained", info.drain_reason()),
        ("Cluster", &info.cluster),
        ("Provider", &info.provider),
        ("Labels", &labels.join(", ")),
        ("Driver", &info.driver_version),
        ("Agent", &info.agent_version),
        ("First heard", &moment(node.first_seen)),
        ("Last heard", &moment(node.last_seen)),
        ("Id", &info.id),
    ];
    html! { dl.facts { @for (term, text) in facts { @if !text.is_empty() { dt { (term) } dd { (text) } } } } }
}

fn hardware(devices: &[Device]) -> Markup {
    html! {
        table {
            thead { tr { th { "Index" } th { "Device" } th.n { "Memory" } } }
            tbody { @for device in devices { tr {
                td { (device.index) }
                td.name {
                    (device.model)
                    @if let Some(slice) = &device.slice { " " span.badge { "MIG " (slice.profile) } }
                    " " span.note { (device.id) }
                }
                td.n { (or_unknown(device.memory_bytes.map(|bytes| gib(bytes as f64)))) }
            } } }
        }
    }
}
