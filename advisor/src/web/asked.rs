//! What a page's address asks for, and the controls that change it. Every control is a link or a
//! GET form, so each view has an address that can be shared.

use std::num::NonZeroUsize;

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use maud::{Markup, html};
use perstep_agent::clock::wall_ms;
use serde::{Deserialize, Serialize};
use tonic::Status;

use super::failure::Failure;
use super::reached::Reached;
use crate::cli::values;
use crate::period::{HOUR, Period};
use crate::render::moment;

const DEFAULT_SINCE: &str = "7d";
const PERIODS: [(&str, &str); 4] =
    [("24h", "24 hours"), (DEFAULT_SINCE, "7 days"), ("30d", "30 days"), ("90d", "90 days")];

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Params {
    pub since: Option<String>,
    pub q: Option<String>,
    /// The id of the node to whose jobs the list is kept.
    pub node: Option<String>,
    /// A column's key, with `-` before it for the largest first.
    pub sort: Option<String>,
    pub page: Option<NonZeroUsize>,
}

pub struct Asked {
    pub params: Params,
    /// Up to now.
    pub period: Period,
    pub reached: Reached,
    path: String,
}

impl<S: Sync> FromRequestParts<S> for Asked {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let Query(params) = Query::<Params>::try_from_uri(&parts.uri)?;
        let since = params.since.as_deref().unwrap_or(DEFAULT_SINCE);
        let invalid = |why: &str| Status::invalid_argument(format!("`since={since}`: {why}"));
        let from = values::since(since).map_err(|why| invalid(&why))?;
        let period = Period::new(from.max(0), wall_ms());
        if period.ms() == 0 {
            return Err(invalid("give a time in the past").into());
        }
        Ok(Self { params, period, reached: Reached::of(parts), path: parts.uri.path().to_owned() })
    }
}

pub fn address(path: &str, params: &Params) -> String {
    let query = serde_urlencoded::to_string(params).unwrap_or_default();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}

impl Asked {
    /// This page, from its beginning, with a change.
    pub fn with(&self, change: impl FnOnce(&mut Params)) -> String {
        let mut params = Params { page: None, ..self.params.clone() };
        change(&mut params);
        address(&self.path, &params)
    }

    /// Another page for the same period.
    pub fn at(&self, path: &str) -> String {
        self.search_at(path, None)
    }

    pub fn search_at(&self, path: &str, text: Option<&str>) -> String {
        let (since, q) = (self.params.since.clone(), text.map(str::to_owned));
        address(path, &Params { since, q, ..Params::default() })
    }

    pub fn jobs_on(&self, node_id: &str) -> String {
        let (since, node) = (self.since(), Some(node_id.into()));
        address("/jobs", &Params { since, node, ..Params::default() })
    }

    /// The period as the address has it.
    pub fn since(&self) -> Option<String> {
        self.params.since.clone()
    }

    /// The period in words. Its start is widened to a whole hour, as ledgers are.
    pub fn span(&self) -> String {
        format!("Since {}", moment(Some(crate::period::timestamp(self.period.widened(HOUR).from))))
    }

    pub fn periods(&self) -> Markup {
        let chosen = self.params.since.as_deref().unwrap_or(DEFAULT_SINCE);
        html! {
            nav.choice aria-label="Period" {
                @for (since, name) in PERIODS {
                    a href=(self.with(|it| it.since = Some(since.into())))
                        aria-current=[(since == chosen).then_some("true")] { (name) }
                }
            }
        }
    }

    pub fn search(&self, hint: &str) -> Markup {
        html! {
            form.search role="search" action=(self.path) {
                @for (name, value) in [("since", &self.params.since), ("sort", &self.params.sort), ("node", &self.params.node)] {
                    @if let Some(value) = value { input type="hidden" name=(name) value=(value); }
                }
                input type="search" name="q" value=[&self.params.q] placeholder=(hint) aria-label=(hint);
                button { "Search" }
            }
        }
    }

    /// Whether each word of the search is in one of these texts, in any case.
    pub fn finds<'a>(&self, texts: impl Iterator<Item = &'a str>) -> bool {
        let Some(search) = &self.params.q else { return true };
        let all = texts.collect::<Vec<_>>().join(" ").to_lowercase();
        search.to_lowercase().split_whitespace().all(|word| all.contains(word))
    }

    /// The page of a list that was asked for, or its last, and the links to the pages beside it.
    pub fn paged<'a, T>(&self, items: &'a [T], size: usize) -> (&'a [T], Markup) {
        let last = items.len().div_ceil(size).max(1);
        let page = self.params.page.map_or(1, NonZeroUsize::get).min(last);
        let (start, end) = ((page - 1) * size, (page * size).min(items.len()));
        let to = |page| self.with(|it| it.page = NonZeroUsize::new(page));
        let links = html! {
            @if last > 1 {
                nav.pager aria-label="Pages" {
                    span.muted { (start + 1) " to " (end) " of " (items.len()) }
                    @if page > 1 { a.button rel="prev" href=(to(page - 1)) { "Previous" } }
                    @if page < last { a.button rel="next" href=(to(page + 1)) { "Next" } }
                }
            }
        };
        (&items[start..end], links)
    }
}

#[cfg(test)]
impl Asked {
    pub fn of(address: &str) -> Self {
        let uri: axum::http::Uri = address.parse().unwrap();
        let Query(params) = Query::try_from_uri(&uri).unwrap();
        let period = crate::scenario::hours(1);
        Self { params, period, reached: Reached::default(), path: uri.path().into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_page_keeps_the_period_the_search_and_the_order() {
        let (items, links) =
            Asked::of("/jobs?since=30d&q=a%26b&sort=name&page=2").paged(&[1, 2, 3, 4, 5], 2);
        assert_eq!(items, [3, 4]);
        assert!(
            links.0.contains("/jobs?since=30d&amp;q=a%26b&amp;sort=name&amp;page=3"),
            "{}",
            links.0
        );
    }

    #[test]
    fn a_page_past_the_end_is_the_last() {
        let asked = Asked::of(&format!("/jobs?page={}", usize::MAX));
        assert_eq!(asked.paged(&[1, 2, 3], 2).0, [3]);
        assert!(asked.paged(&[0; 0], 2).0.is_empty());
    }

    #[test]
    fn a_search_needs_each_of_its_words_in_any_case() {
        let finds = |address| Asked::of(address).finds(["Llama-70B", "ana"].into_iter());
        assert!(finds("/?q=ANA+llama") && finds("/?q="));
        assert!(!finds("/?q=ana+bert"));
    }
}
