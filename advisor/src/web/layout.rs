//! What surrounds every page: the head, the navigation, the legend and the security headers.

use axum::http::header;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use super::asked::{Params, address};
use crate::html::{banner, brand, figure};

/// No script, no inline style and nothing from another host.
const POLICY: &str = "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; \
                      base-uri 'none'; frame-ancestors 'none'";
const HEADERS: [(header::HeaderName, &str); 2] =
    [(header::CONTENT_SECURITY_POLICY, POLICY), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Overview,
    Jobs,
    Recommendations,
    Nodes,
    Reports,
}

pub const SECTIONS: [(Section, &str, &str); 5] = [
    (Section::Overview, "/", "Overview"),
    (Section::Jobs, "/jobs", "Jobs"),
    (Section::Recommendations, "/recommendations", "Recommendations"),
    (Section::Nodes, "/nodes", "Nodes"),
    (Section::Reports, "/reports", "Reports"),
];

pub struct Page {
    pub title: String,
    /// The entry of the navigation to mark.
    pub section: Option<Section>,
    pub simulated: bool,
    /// The period that was chosen, which the navigation keeps.
    pub since: Option<String>,
    /// The children of `main`, which spaces them. It begins with a [`heading`].
    pub body: Markup,
}

/// A page's title, a line under it, and controls beside it.
pub fn heading(title: &str, under: Markup, controls: Markup) -> Markup {
    html! { div.heading { div { h1 { (title) } p.muted { (under) } } (controls) } }
}

/// Stands where there is nothing to show, and says why.
pub fn empty(title: &str, body: Markup) -> Markup {
    html! { section.card.empty { h2 { (title) } (body) } }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        let params = Params { since: self.since.clone(), ..Params::default() };
        let link = |path| address(path, &params);
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · perstep" }
                    link rel="stylesheet" href="/assets/style.css";
                    link rel="icon" type="image/svg+xml" href="/assets/icon.svg";
                }
                body {
                    header.top { div {
                        a href=(link("/")) { (brand()) }
                        nav aria-label="Sections" {
                            @for (section, href, name) in SECTIONS {
                                a href=(link(href)) aria-current=[(self.section == Some(section)).then_some("page")] { (name) }
                            }
                        }
                    } }
                    main { (banner(self.simulated)) (self.body) }
                    footer.bottom { (figure::legend()) p.note { "perstep " (env!("CARGO_PKG_VERSION")) } }
                }
            }
        };
        (HEADERS, Html(page.into_string())).into_response()
    }
}

/// Gives files and assets the headers that pages have.
pub async fn secured(response: Response) -> impl IntoResponse {
    (HEADERS, response)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_navigation_keeps_the_period() {
        let (title, since) = (String::new(), Some("30d".into()));
        let page = Page { title, since, section: None, simulated: false, body: html! {} };
        let body = axum::body::to_bytes(page.into_response().into_body(), usize::MAX).await;
        let page = String::from_utf8(body.unwrap().to_vec()).unwrap();
        assert!(SECTIONS.iter().all(|(_, path, _)| page.contains(&format!("\"{path}?since=30d"))));
    }
}
