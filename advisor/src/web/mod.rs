//! The dashboard: pages rendered on the server from the same queries as the API. It only reads.

mod advice;
mod asked;
mod columns;
mod failure;
#[cfg(test)]
pub mod fuzz;
mod job;
mod job_list;
mod layout;
mod node;
mod nodes;
mod outcomes;
mod overview;
mod reached;
mod reports;
mod spend;
mod usage;

use axum::Router;
use axum::extract::Request;
use axum::http::{Version, header};
use axum::middleware::{Next, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tonic::Status;

use self::failure::Failure;
use crate::api::Api;
use crate::html;

pub fn routes(api: Api) -> Router {
    let style = html::style()
        + crate::report::STYLE
        + include_str!("dashboard.css")
        + html::chart::STYLE
        + job::STYLE;
    Router::new()
        .route("/jobs/{id}", get(job::page))
        .route("/", get(overview::page))
        .route("/jobs", get(job_list::page))
        .route("/recommendations", get(advice::in_force))
        .route("/recommendations/hidden", get(advice::hidden))
        .route("/recommendations/none", get(advice::abstentions))
        .route("/recommendations/outcomes", get(outcomes::page))
        .route("/nodes", get(nodes::page))
        .route("/nodes/{id}", get(node::page))
        .route("/reports", get(reports::list))
        .route("/reports/{name}", get(reports::one))
        .route(
            "/assets/style.css",
            get(([(header::CONTENT_TYPE, "text/css; charset=utf-8")], style)),
        )
        .route("/assets/icon.svg", get(([(header::CONTENT_TYPE, "image/svg+xml")], html::LOGO)))
        .layer(map_response(layout::secured))
        .with_state(api)
}

pub fn is_grpc(request: &Request) -> bool {
    let kind = request.headers().get(header::CONTENT_TYPE);
    request.version() == Version::HTTP_2
        && kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

/// Keeps browsers from the gRPC services. Any site can make one post a form to this port, and
/// tonic would take its body for a call.
pub async fn only_grpc(request: Request, service: Next) -> Response {
    if is_grpc(&request) { service.run(request).await } else { unrouted(request).await }
}

/// Answers a path that nothing serves, in the protocol of whoever asked.
pub async fn unrouted(request: Request) -> Response {
    match is_grpc(&request) {
        true => Status::unimplemented("").into_http(),
        false => {
            Failure::from(Status::not_found("there is no page at this address")).into_response()
        }
    }
}
