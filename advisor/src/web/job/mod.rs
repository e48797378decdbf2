//! The page of one job.

mod comparison;
mod figures;
mod over_time;
mod ranks;
mod runs;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use maud::{Markup, html};
use perstep_proto::v1::{Job, Kind, Recommendation};

use super::failure::Failure;
use super::layout::{Page, Section, heading};
use crate::api::{Api, Profile};
use crate::html::{advice, capital, card, ledger, prose};
use crate::period::millis;
use crate::render::job::{devices, findings, lack};
use crate::render::{moment, word};
use crate::words::clauses;
use crate::words::{count, duration, number};

pub const STYLE: &str = include_str!("job.css");

/// More nodes than this are counted and not named.
const NAMED_NODES: usize = 4;

pub async fn page(
    State(api): State<Api>,
    id: Result<Path<String>, PathRejection>,
) -> Result<Page, Failure> {
    let Path(id) = id?;
    Ok(api.query(move |queries| queries.profile(&id).map(|profile| of(&profile))).await?)
}

fn of(profile: &Profile) -> Page {
    let job = &profile.job;
    let title = job.name.clone().unwrap_or_else(|| "No visible process".into());
    let body = html! {
        (heading(&title, subtitle(job), html! { code title="The job's id" { (job.id) } }))
        (figures::headlines(profile))
        (card("What to change", counsel(profile)))
        (unknowns(job))
        (over_time::utilization(profile))
        @if !job.ledger.is_empty() {
            (card("Where the time and money went", html! {
                div.halves { div { (ledger::table(&job.ledger, &job.cost_usd)) } (over_time::causes(&profile.hourly)) }
            }))
        }
        (over_time::steps(profile))
        (ranks::card(job))
        (comparison::card(profile))
        (runs::card(profile))
        (card("How each figure is known", figures::table(job)))
        (card("About this run", about(job)))
    };
    Page { since: None, title, section: Some(Section::Jobs), simulated: job.simulated, body }
}

/// From when it was first seen to when it was last. Absent for a recording without dates.
fn lasted(job: &Job) -> Option<String> {
    Some(duration(crate::period::seconds(millis(job.last_seen?) - millis(job.first_seen?))))
}

fn subtitle(job: &Job) -> Markup {
    let since = lasted(job).map(|lasted| format!("{lasted} from {}", moment(job.first_seen)));
    let parts = [devices(job), job.user.clone(), since];
    html! {
        @for (at, part) in parts.into_iter().flatten().enumerate() {
            @if at > 0 { " · " }
            span.phrase { (part) }
        }
    }
}

fn about(job: &Job) -> Markup {
    let launcher = capital(&word(job.launcher().as_str_name()));
    let nodes = match job.nodes.len() {
        0 => None,
        1..=NAMED_NODES => Some(job.nodes.join(", ")),
        many => Some(count(many as u64, "node")),
    };
    let facts = [
        ("Devices", devices(job)),
        ("Nodes", nodes),
        ("User", job.user.clone()),
        ("Account", job.account.clone()),
        ("Launcher", job.launcher_id.as_ref().map(|id| format!("{launcher} {id}"))),
        ("Framework", job.framework.clone()),
        ("First seen", job.first_seen.map(|time| moment(Some(time)))),
        ("Last seen", job.last_seen.map(|time| moment(Some(time)))),
        ("Steady state", Some(duration(job.steady_seconds))),
        ("Iterations", job.iterations.map(number)),
    ];
    html! { dl.about { @for (term, text) in facts { @if let Some(text) = text { div { dt.note { (term) } dd { (text) } } } } } }
}

/// What was found in this run, and its workload's advice or the reason for none.
fn counsel(profile: &Profile) -> Markup {
    let sorted = &profile.advice;
    let origin = |judged: Option<&str>| {
        let other = judged.filter(|id| *id != profile.job.id);
        html! { @if let Some(id) = other {
            p.note { "This rests on " a href={ "/jobs/" (id) } { "another run" } " of the same workload." }
        } }
    };
    html! {
        @for one in &sorted.recommendations {
            (advice::summary(one, None, html! {
                p { (prose(&one.action)) }
                (origin(one.job_id.as_deref()))
                details { summary { "Evidence and risk" } (advice::facts(one)) }
            }))
        }
        @for none in &sorted.abstentions {
            p { b { "No advice, because:" } }
            ul.reasons { @for reason in clauses(&none.reason) { li { (prose(reason)) } } }
            (origin(Some(&none.job_id)))
        }
        @if !sorted.hidden.is_empty() {
            p.muted {
                "Hidden by a decision, or already acted on: "
                (Vec::from_iter(sorted.hidden.iter().map(|one| one.title.as_str())).join("; ")) "."
            }
        } @else if sorted.recommendations.is_empty() && sorted.abstentions.is_empty() {
            p { "No advice for this workload." }
        }
        @for finding in findings(&unadvised(&profile.job, &sorted.recommendations)) { p.finding { (prose(&finding)) } }
    }
}

/// The job without the findings that advice on this very run already tells.
fn unadvised(job: &Job, advice: &[Recommendation]) -> Job {
    let told = |kind| advice.iter().any(|one| one.kind() == kind && one.job_id() == job.id);
    let mut job = job.clone();
    job.stall_evidence.take_if(|_| told(Kind::FixInputPipeline));
    job.straggler.take_if(|_| told(Kind::FixStraggler));
    job
}

fn unknowns(job: &Job) -> Markup {
    let list = html! {
        @for unknown in &job.unknowns {
            div.lack {
                p { b { "No " (lack(&unknown.field)) ": " } (prose(&unknown.reason)) "." }
                @if !unknown.remedy.is_empty() { p.muted { (prose(&capital(&unknown.remedy))) "." } }
            }
        }
    };
    html! { @if !job.unknowns.is_empty() { (card("What is not known, and how to find out", html! { div.halves { (list) } })) } }
}

#[cfg(test)]
mod tests;
