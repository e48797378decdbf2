//! Why a request is turned away, in the protocol of whoever sent it.

use std::fmt;

use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{IntoResponse, Response};
use tonic::{Code, Status};

use super::Role;
use super::keyring::Holder;

pub enum Refusal {
    Plaintext,
    OtherSite,
    UnknownHost(String),
    Unauthenticated { needed: Role, why: &'static str },
    Denied { needed: Role, holder: Holder },
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plaintext => {
                write!(
                    out,
                    "this advisor requires TLS: write its address with https://, and give credentials"
                )
            }
            Self::OtherSite => write!(out, "the advisor does not answer the pages of other sites"),
            // No name in DNS is longer.
            Self::UnknownHost(name) => write!(
                out,
                "the advisor does not answer to the name \"{name:.253}\"; use its IP address, or \
                 if the name is yours add it to allowed_hosts in advisor.toml"
            ),
            Self::Unauthenticated { needed, why } => {
                write!(out, "{why}; this needs the {needed} role")
            }
            Self::Denied { needed, holder: Holder { role, name, .. } } => {
                write!(
                    out,
                    "the credential {name:?} has the {role} role; this needs the {needed} role"
                )
            }
        }
    }
}

impl Refusal {
    /// Refusals of one kind share their turn in the log.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Plaintext => "plaintext",
            Self::OtherSite => "other site",
            Self::UnknownHost(_) => "unknown host",
            Self::Unauthenticated { why, .. } => why,
            Self::Denied { .. } => "denied",
        }
    }

    pub fn answer(&self, grpc: bool) -> Response {
        let (code, status) = match self {
            Self::Plaintext => (Code::Unauthenticated, StatusCode::BAD_REQUEST),
            Self::Unauthenticated { .. } => (Code::Unauthenticated, StatusCode::UNAUTHORIZED),
            _ => (Code::PermissionDenied, StatusCode::FORBIDDEN),
        };
        if grpc {
            return Status::new(code, self.to_string()).into_http();
        }
        if status != StatusCode::UNAUTHORIZED {
            return (status, format!("{self}\n")).into_response();
        }
        let how = "In a browser, give the token as the password, with any user name. \
                   Elsewhere, send the header \"authorization: Bearer TOKEN\".";
        let challenge = [(WWW_AUTHENTICATE, "Basic realm=\"perstep\"")];
        (status, challenge, format!("{self}\n{how}\n")).into_response()
    }
}
