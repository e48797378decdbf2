//! The page for a request that cannot be answered.

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use maud::html;
use tonic::{Code, Status};

use super::layout::Page;
use crate::html::{capital, prose};

pub struct Failure(Status);

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl From<QueryRejection> for Failure {
    fn from(rejection: QueryRejection) -> Self {
        Self(Status::invalid_argument(rejection.body_text()))
    }
}

impl From<PathRejection> for Failure {
    fn from(rejection: PathRejection) -> Self {
        Self(Status::invalid_argument(rejection.body_text()))
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let (code, title) = match self.0.code() {
            Code::NotFound => (StatusCode::NOT_FOUND, "Not found"),
            Code::InvalidArgument => (StatusCode::BAD_REQUEST, "This address is not valid"),
            Code::ResourceExhausted => (StatusCode::SERVICE_UNAVAILABLE, "The advisor is busy"),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "The advisor could not answer"),
        };
        let body = html! {
            section.card.empty {
                p.note { (code.as_u16()) }
                h1 { (title) }
                p { (prose(&capital(self.0.message()))) "." }
                p { a href="/" { "Go to the overview" } }
            }
        };
        (code, Page { since: None, title: title.into(), section: None, simulated: false, body })
            .into_response()
    }
}
