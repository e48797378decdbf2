//! The recommendations: those in force, those hidden, and why some workloads have none.

use axum::extract::State;
use maud::{Markup, html};
use perstep_proto::v1::{self, Recommendation};

use super::asked::Asked;
use super::failure::Failure;
use super::layout::{Page, Section, empty, heading};
use crate::api::Api;
use crate::decisions::Sorted;
use crate::html::{advice, capital, prose};
use crate::render::decisions::state;
use crate::render::job::short_id;
use crate::words::clauses;

pub const CARDS_PER_PAGE: usize = 20;
const REASONS_PER_PAGE: usize = 50;

const IN_FORCE: &str = "/recommendations";
pub const OUTCOMES: &str = "/recommendations/outcomes";
const HIDDEN: &str = "/recommendations/hidden";
const NONE: &str = "/recommendations/none";
const TABS: [(&str, &str); 4] = [
    (IN_FORCE, "In force"),
    (OUTCOMES, "Savings achieved"),
    (HIDDEN, "Hidden"),
    (NONE, "No advice"),
];

/// One tab of the section. Outcomes have a period of their own, and so no selector.
pub fn tab(path: &str, simulated: bool, body: Markup, asked: &Asked) -> Page {
    let (under, periods) = match path {
        OUTCOMES => {
            (html! { "What came of the advice that was taken in the last 90 days" }, html! {})
        }
        IN_FORCE => {
            (html! { (asked.span()) " · Savings do not overlap, so they add up" }, asked.periods())
        }
        _ => (html! { (asked.span()) }, asked.periods()),
    };
    let body = html! {
        (heading("Recommendations", under, periods))
        nav.tabs aria-label="Recommendations" {
            @for (to, name) in TABS { a href=(asked.at(to)) aria-current=[(to == path).then_some("true")] { (name) } }
        }
        (body)
    };
    Page {
        since: asked.since(),
        title: "Recommendations".into(),
        section: Some(Section::Recommendations),
        simulated,
        body,
    }
}

async fn sorted(
    api: Api,
    asked: Asked,
    path: &'static str,
    body: fn(&Sorted, &Asked) -> Markup,
) -> Result<Page, Failure> {
    let page = api.query(move |queries| {
        let mut books = queries.books(asked.period, None)?;
        let body = body(&queries.advice_in_force(&mut books)?, &asked);
        let simulated =
            books.nodes.values().flat_map(|node| &node.record.info).any(|it| it.simulated);
        Ok(tab(path, simulated, body, &asked))
    });
    Ok(page.await?)
}

pub async fn in_force(State(api): State<Api>, asked: Asked) -> Result<Page, Failure> {
    sorted(api, asked, IN_FORCE, |advice, asked| {
        html! {
            (cards(&advice.recommendations, asked))
            @if advice.recommendations.is_empty() {
                (empty("No advice is in force", html! {
                    p.muted { "Advice appears when a job or a node is seen to lose time or money." }
                    p { a href=(asked.at(NONE)) { "See why each workload has none" } }
                }))
            }
        }
    })
    .await
}

pub async fn hidden(State(api): State<Api>, asked: Asked) -> Result<Page, Failure> {
    sorted(api, asked, HIDDEN, |advice, asked| html! {
        (cards(&advice.hidden, asked))
        @if advice.hidden.is_empty() {
            (empty("No advice is hidden", html! {
                p.muted { "Advice comes here when it is snoozed, dismissed or taken, or its workload is exempt." }
            }))
        }
    }).await
}

pub async fn abstentions(State(api): State<Api>, asked: Asked) -> Result<Page, Failure> {
    sorted(api, asked, NONE, |advice, asked| {
        let (shown, pager) = asked.paged(&advice.abstentions, REASONS_PER_PAGE);
        html! {
            @if shown.is_empty() {
                (empty("No workload is without advice", html! {
                    p.muted { "A workload that ran in this period and got no advice is listed here with the reason." }
                }))
            } @else {
                section.card {
                    table.list {
                        thead { tr { th { "Workload" } th { "Why it has no advice" } } }
                        tbody { @for none in shown { tr {
                            td.name { a href={ "/jobs/" (none.job_id) } { (none.subject) } }
                            td { ul.reasons { @for reason in clauses(&none.reason) { li { (prose(&capital(reason))) } } } }
                        } } }
                    }
                    (pager)
                }
            }
        }
    }).await
}

pub fn cards(all: &[Recommendation], asked: &Asked) -> Markup {
    let (shown, pager) = asked.paged(all, CARDS_PER_PAGE);
    html! { @for one in shown { section.card { (advice::full(one, decision(one, asked))) } } (pager) }
}

/// Where it stands, what it rests on, and the commands that decide on it.
fn decision(advice: &Recommendation, asked: &Asked) -> Markup {
    let made = advice.decision.as_ref().filter(|made| made.state() != v1::State::Open);
    let verbs: &[&str] = match made.map(|made| made.state()) {
        None => &["accept", "snooze", "dismiss"],
        Some(v1::State::Exempt) => &["unexempt"],
        Some(v1::State::Taken) => &[],
        Some(_) => &["reopen"],
    };
    html! {
        @if let Some(made) = made { p.muted { (capital(&state(made))) } }
        div.decide {
            @if let Some(id) = &advice.job_id { a.button href={ "/jobs/" (id) } { "Open the job" } }
            @if let Some(node) = &advice.node {
                a.button href=(asked.search_at("/nodes", Some(node))) { "Find the node" }
            }
            @if let [verb, others @ ..] = verbs {
                code { (asked.reached.command(&format!("advice {verb} {}", short_id(&advice.id)))) }
                @if !others.is_empty() { span.note { "or " (others.join(", ")) } }
            }
        }
    }
}
