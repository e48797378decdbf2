//! The nodes of a period, with how much of each was measured.

use axum::extract::State;
use maud::{Markup, html};
use perstep_proto::v1::{Node, NodeInfo, Usage};

use super::asked::Asked;
use super::columns::Order::{Number, Text};
use super::columns::{Column, rank, searchable, table};
use super::failure::Failure;
use super::job_list::ago;
use super::layout::{Page, Section, heading};
use super::usage;
use crate::analysis::books::NodeBook;
use crate::analysis::{fleet, namesakes};
use crate::api::Api;
use crate::html::figure::brief;
use crate::html::ledger;
use crate::period::{MINUTE, millis};
use crate::render::fleet::{incidents, problems};
use crate::store::Detail;
use crate::words::{count, percent};

/// A restart of the agent or the advisor is over well within this time.
const SILENT_AFTER: i64 = 15 * MINUTE;

/// A node with its optional parts taken out.
pub struct Row {
    pub info: NodeInfo,
    pub usage: Usage,
    pub problems: Vec<String>,
    pub incidents: Vec<String>,
    pub node: Node,
}

impl Row {
    pub fn new(book: &NodeBook) -> Self {
        let mut node = fleet::node(book);
        let (info, usage) =
            (node.info.take().unwrap_or_default(), node.usage.take().unwrap_or_default());
        Self { info, usage, problems: problems(&node), incidents: incidents(&node), node }
    }

    pub fn badges(&self, asked: &Asked) -> Markup {
        let silent =
            self.node.last_seen.is_none_or(|time| asked.period.to - millis(time) > SILENT_AFTER);
        html! {
            @if self.info.imported { span.badge { "Imported" } }
            @else if silent { span.badge { "Silent" } } @else { span.badge.good { "Reporting" } }
            @if self.info.drain_reason.is_some() { span.badge.warn { "Drained" } }
            @if !self.node.warnings.is_empty() { span.badge.warn { (count(self.node.warnings.len() as u64, "warning")) } }
            @if !self.problems.is_empty() { span.badge.warn { (count(self.problems.len() as u64, "problem")) } }
            @if !self.incidents.is_empty() { span.badge.bad { (count(self.incidents.len() as u64, "event")) } }
        }
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        let NodeInfo { name, cluster, provider, driver_version, labels, .. } = &self.info;
        let facts = [name, cluster, provider, driver_version].into_iter().chain(labels.values());
        facts.chain(&self.usage.accelerator).map(String::as_str)
    }
}

const COLUMNS: [Column<Row>; 7] = [
    Column {
        key: "name",
        title: "Node",
        class: "name",
        order: Text(|row| Some(&row.info.name)),
        cell: name,
    },
    Column {
        key: "state",
        title: "State",
        class: "",
        order: Number(|row| {
            Some((row.node.warnings.len() + row.problems.len() + row.incidents.len()) as f64)
        }),
        cell: |row, asked| html! { div.tags { (row.badges(asked)) } },
    },
    Column {
        key: "coverage",
        title: "Coverage",
        class: "n",
        order: Number(|row| usage::coverage(&row.usage.ledger)),
        cell: |row, _| usage::covered(&row.usage.ledger),
    },
    Column {
        key: "working",
        title: "Time by cause",
        class: "wide",
        order: Number(|row| usage::working(&row.usage.ledger)),
        cell: |row, _| ledger::bar(&row.usage.ledger),
    },
    Column {
        key: "duty",
        title: "Duty",
        class: "n wide",
        order: Number(|row| rank(&row.usage.duty)),
        cell: |row, _| brief(&row.usage.duty, percent),
    },
    Column {
        key: "cost",
        title: "Cost",
        class: "n wide",
        order: Number(|row| rank(&row.usage.cost_usd)),
        cell: |row, _| usage::cost(&row.usage),
    },
    Column {
        key: "last_seen",
        title: "Last heard",
        class: "n wide",
        order: Number(|row| Some(millis(row.node.last_seen?) as f64)),
        cell: |row, asked| ago(row.node.last_seen, asked),
    },
];

pub async fn page(State(api): State<Api>, asked: Asked) -> Result<Page, Failure> {
    let page = api.query(move |queries| {
        let books = queries.fleet_books(asked.period, Detail::Sums)?;
        let mut rows: Vec<Row> = books.nodes.values().map(Row::new).collect();
        let shown = namesakes::names(books.nodes.values().flat_map(|one| &one.record.info));
        rows.iter_mut().for_each(|row| row.info.name = shown(&row.info));
        let (all, simulated) = (rows.len(), rows.iter().any(|row| row.info.simulated));
        rows.retain(|row| asked.finds(row.texts()));
        let found = rows.len();
        let table = table(&COLUMNS, rows, "name", &asked)?;
        let body = html! {
            (heading("Nodes", html! {
                (asked.span()) " · " @if found < all { (found) " of " } (count(all as u64, "node"))
            }, asked.periods()))
            @if all == 0 { (usage::no_nodes(&asked)) } @else {
                (searchable("Name, accelerator, provider, label or driver", (found > 0).then_some(table), &asked))
                div.wide { (ledger::keys(&books.total.ledger())) }
                p.note { "Coverage is the share of a node's paid time that was measured." }
            }
        };
        Ok(Page { since: asked.since(), title: "Nodes".into(), section: Some(Section::Nodes), simulated, body })
    });
    Ok(page.await?)
}

fn name(row: &Row, asked: &Asked) -> Markup {
    // An agent chooses its node's id, which may hold any character.
    let id: String = row
        .info
        .id
        .bytes()
        .map(|byte| match byte {
            byte if byte.is_ascii_alphanumeric() || byte == b'-' => char::from(byte).to_string(),
            byte => format!("%{byte:02X}"),
        })
        .collect();
    html! {
        a href=(asked.at(&format!("/nodes/{id}"))) { (row.info.name) }
        div.note { (devices(&row.usage)) }
    }
}

pub fn devices(usage: &Usage) -> String {
    match &usage.accelerator {
        Some(model) => format!("{} × {model}", usage.device_count()),
        None => count(usage.device_count(), "device"),
    }
}
