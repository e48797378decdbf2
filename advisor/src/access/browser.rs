//! Keeps the pages of other sites from using a visitor's browser against the advisor.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::header::{HOST, ORIGIN, X_CONTENT_TYPE_OPTIONS, X_FRAME_OPTIONS};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, Uri};

use super::refusal::Refusal;
use crate::web::is_grpc;

/// Last labels that nobody can register in public DNS. `svc` ends the name of a Kubernetes service.
const PRIVATE_DOMAINS: [&str; 3] = ["internal", "local", "svc"];

/// From where the advisor's address can be reached.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Loopback,
    Network,
}

/// The host and port that a client asked for, in either version of HTTP.
pub fn host<'a>(uri: &'a Uri, headers: &'a HeaderMap) -> Option<&'a str> {
    let header = || Some(headers.get(HOST)?.to_str().unwrap_or_default());
    uri.authority().map(Authority::as_str).or_else(header)
}

/// Refuses what another site's page asks for, but for following a link. Browsers send Fetch
/// Metadata only to loopback and over TLS; elsewhere [`shield`] keeps the answer from the page.
pub fn check_site(request: &Request) -> Result<(), Refusal> {
    let header = |name: &str| request.headers().get(name).map(|it| it.to_str().unwrap_or_default());
    let own_origin = header(ORIGIN.as_str()).is_none_or(|origin| {
        let asked = host(request.uri(), request.headers()).unwrap_or_default();
        let same = origin.split_once("://").is_some_and(|(_, it)| it.eq_ignore_ascii_case(asked));
        // No page of the advisor's makes a call.
        same && !is_grpc(request)
    });
    let own_site = matches!(header("sec-fetch-site"), None | Some("same-origin" | "none"));
    let follows_link = request.method() == Method::GET
        && header("sec-fetch-mode") == Some("navigate")
        && header("sec-fetch-dest") == Some("document");
    if own_origin && (own_site || follows_link) { Ok(()) } else { Err(Refusal::OtherSite) }
}

/// Refuses a name that a stranger could have pointed at the advisor (DNS rebinding), which would
/// make the stranger's pages count as the advisor's own.
pub fn check_host(request: &Request, reach: Reach, allowed: &[String]) -> Result<(), Refusal> {
    // A browser's POST has an Origin, and so is refused already. Agents may use any name.
    if is_grpc(request) && request.method() == Method::POST {
        return Ok(());
    }
    let Some(asked) = host(request.uri(), request.headers()) else { return Ok(()) };
    let name = asked.parse::<Authority>().map(|it| it.host().to_ascii_lowercase());
    let name = name.as_deref().unwrap_or_default().trim_end_matches('.');
    let last_label = name.rsplit('.').next().unwrap_or_default();
    let is_private = || {
        let machine = rustix::system::uname();
        (!name.is_empty() && name == last_label)
            || PRIVATE_DOMAINS.contains(&last_label)
            || name.as_bytes().eq_ignore_ascii_case(machine.nodename().to_bytes())
    };
    let known = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || last_label == "localhost"
        || allowed.iter().any(|host| host == name)
        // Whoever can forge a private name is on the network, and reaches such an advisor anyway.
        || (reach == Reach::Network && is_private());
    if known { Ok(()) } else { Err(Refusal::UnknownHost(name.into())) }
}

/// Forbids other sites to frame an answer, or to load it as a script, a style or an image.
pub fn shield(headers: &mut HeaderMap) {
    headers.insert("cross-origin-resource-policy", HeaderValue::from_static("same-origin"));
    headers.insert(X_FRAME_OPTIONS, HeaderValue::from_static("DENY"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
}
