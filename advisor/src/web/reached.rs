//! How the browser reached the advisor, and so how the commands that a page offers must.

use std::sync::Arc;

use axum::http::request::Parts;
use perstep_proto::transport::DEFAULT_ADDRESS;

use crate::access::{self, Peer};

/// In it a proxy that ends TLS gives the browser's scheme. It decides nothing but these commands.
const PROXIED_SCHEME: &str = "x-forwarded-proto";

#[derive(PartialEq)]
pub struct Reached {
    host: String,
    encrypted: bool,
    with_credentials: bool,
}

impl Default for Reached {
    /// As a command that is given no flags connects.
    fn default() -> Self {
        Self { host: DEFAULT_ADDRESS.into(), encrypted: false, with_credentials: false }
    }
}

impl Reached {
    pub fn of(request: &Parts) -> Self {
        let plain = |c: char| c.is_ascii_alphanumeric() || ".:-_[]".contains(c);
        let host = access::host(&request.uri, &request.headers);
        let peer = request.extensions.get::<Arc<Peer>>();
        let scheme = request.headers.get(PROXIED_SCHEME);
        Self {
            host: host.filter(|host| host.chars().all(plain)).unwrap_or(DEFAULT_ADDRESS).into(),
            encrypted: peer.is_some_and(|peer| peer.is_encrypted())
                || scheme.is_some_and(|scheme| scheme.as_bytes().starts_with(b"https")),
            with_credentials: peer.is_some_and(|peer| peer.has_credentials()),
        }
    }

    /// The flags with which a program reaches this advisor.
    pub fn flags(&self) -> String {
        let has_port = self.host.contains(':') && !self.host.ends_with(']');
        let scheme = if self.encrypted { "https" } else { "http" };
        // A browser leaves out port 80, which the programs do not assume.
        let port = if self.encrypted || has_port { "" } else { ":80" };
        let credentials = if self.with_credentials { " --credentials DIR" } else { "" };
        format!("--advisor {scheme}://{}{port}{credentials}", self.host)
    }

    /// A `perstep` command that reaches this advisor.
    pub fn command(&self, words: &str) -> String {
        match *self == Self::default() {
            true => format!("perstep {words}"),
            false => format!("perstep {words} {}", self.flags()),
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::http::Request;

    use super::*;

    #[test]
    fn a_command_has_the_scheme_and_the_port_that_the_browser_used() {
        for (host, scheme, flags) in [
            (DEFAULT_ADDRESS, "http", ""),
            ("perstep.example", "https", " --advisor https://perstep.example"),
            ("perstep.example", "http", " --advisor http://perstep.example:80"),
            ("[::1]", "http", " --advisor http://[::1]:80"),
            ("[::1]:7457", "http", " --advisor http://[::1]:7457"),
        ] {
            let request = Request::get("/").header("host", host).header(PROXIED_SCHEME, scheme);
            let reached = Reached::of(&request.body(()).unwrap().into_parts().0);
            assert_eq!(reached.command("jobs"), format!("perstep jobs{flags}"));
        }
    }
}
