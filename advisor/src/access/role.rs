//! The roles, and the one that each request needs.

use std::fmt;

use axum::extract::Request;
use axum::http::Method;
use clap::ValueEnum;
use perstep_proto::v1::{ingest_service_server, query_service_server};

use crate::web;

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq, ValueEnum)]
pub enum Role {
    /// May only push readings
    Agent,
    /// May only query, see the dashboard and scrape /metrics
    Read,
    /// May do everything
    Admin,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Agent, Self::Read, Self::Admin];

    pub fn name(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Read => "read",
            Self::Admin => "admin",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|role| role.name() == name)
    }

    pub fn covers(self, needed: Self) -> bool {
        self == needed || self == Self::Admin
    }
}

impl fmt::Display for Role {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

/// Absent for the health check alone, since Kubernetes probes with neither TLS nor credentials.
pub fn needed(request: &Request) -> Option<Role> {
    let path = request.uri().path();
    if !web::is_grpc(request) {
        let reads = matches!(*request.method(), Method::GET | Method::HEAD);
        return Some(if reads { Role::Read } else { Role::Admin });
    }
    Some(match path.strip_prefix('/').and_then(|path| path.split_once('/')).unwrap_or_default() {
        ("grpc.health.v1.Health", "Check") => return None,
        (ingest_service_server::SERVICE_NAME, "Push") => Role::Agent,
        (
            query_service_server::SERVICE_NAME
            | "grpc.health.v1.Health"
            | "grpc.reflection.v1.ServerReflection"
            | "grpc.reflection.v1alpha.ServerReflection",
            _,
        ) => Role::Read,
        _ => Role::Admin,
    })
}
