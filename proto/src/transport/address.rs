//! The addresses of gRPC servers, as people write them.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use tonic::transport::{Endpoint, Uri};

use super::{KEEPALIVE_INTERVAL, KEEPALIVE_TIMEOUT};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const HTTPS_PORT: u16 = 443;
/// So many hex digits in a row are a token that was typed in the wrong place.
const TOKEN_DIGITS: usize = 32;

/// An address that cannot be connected to. It repeats none that may hold a secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct AddressError(String);

pub(super) struct Address {
    pub tls: bool,
    /// With its brackets, if it is an IPv6 address.
    host: String,
    pub port: u16,
}

impl Address {
    /// `tls` decides for an address that has no scheme.
    pub fn parse(text: &str, tls: bool) -> Result<Self, AddressError> {
        Self::parts(text, tls).map_err(|cause| {
            refusal(text, cause, "HOST:PORT, http://HOST:PORT or https://HOST:PORT")
        })
    }

    fn parts(text: &str, tls: bool) -> Result<Self, &'static str> {
        let (tls, usual_port, rest) = match text.split_once("://") {
            None => (tls, None, text),
            Some(("http", rest)) => (false, None, rest),
            Some(("https", rest)) => (true, Some(HTTPS_PORT), rest),
            Some(_) => return Err("its scheme is unknown"),
        };
        if may_hold_secret(text) {
            return Err("it holds a user, a password or a query, and secrets belong in files");
        }
        let uri: Uri = format!("http://{rest}").parse().map_err(|_| "it is not a URL")?;
        let host = uri.host().filter(|host| !host.is_empty()).ok_or("it names no host")?;
        let port = match uri.authority().is_some_and(|authority| authority == host) {
            true => usual_port.ok_or("it names no port")?,
            false => uri.port_u16().ok_or("its port is not a number up to 65535")?,
        };
        let address = Self { tls, host: host.into(), port };
        // A stray bracket passes for part of a URL, and leaves a host that is none.
        let again = address.to_string().parse::<Uri>();
        again
            .is_ok_and(|again| again.host() == Some(host))
            .then_some(address)
            .ok_or("it is not a URL")
    }

    /// The host as a certificate names it.
    pub fn name(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    pub fn is_loopback(&self) -> bool {
        is_loopback_host(self.name())
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint::from_shared(self.to_string())
            .expect("its host and port came from a URL")
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(KEEPALIVE_INTERVAL)
            .keep_alive_timeout(KEEPALIVE_TIMEOUT)
            .keep_alive_while_idle(true)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}://{}:{}", if self.tls { "https" } else { "http" }, self.host, self.port)
    }
}

/// Whether a name, or an IP address without brackets, is this machine's own.
pub fn is_loopback_host(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
}

/// Whether an address has a user, a password or a query, and so must not be repeated.
pub fn may_hold_secret(text: &str) -> bool {
    text.contains(['@', '?', '#'])
}

pub(super) fn holds_token(text: &str) -> bool {
    text.split(|c: char| !c.is_ascii_hexdigit()).any(|run| run.len() >= TOKEN_DIGITS)
}

fn refusal(text: &str, cause: &str, forms: &str) -> AddressError {
    let shown = if may_hold_secret(text) || holds_token(text) {
        "this".into()
    } else {
        format!("\"{text}\"")
    };
    AddressError(format!("{shown} is not a usable address: {cause}; write it as {forms}"))
}

/// The endpoint for `HOST:PORT` or `http://HOST:PORT`, for a server that has no TLS, as libtpu's.
pub fn endpoint(address: &str) -> Result<Endpoint, AddressError> {
    let plain = Address::parts(address, false).and_then(|parsed| match parsed.tls {
        true => Err("only plain http is supported"),
        false => Ok(parsed.endpoint()),
    });
    plain.map_err(|cause| refusal(address, cause, "http://HOST:PORT"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_written_scheme_wins_and_only_https_has_a_usual_port() {
        for (text, tls, url) in [
            ("advisor:7457", false, "http://advisor:7457"),
            ("advisor:7457", true, "https://advisor:7457"),
            ("http://advisor:7457/", true, "http://advisor:7457"),
            ("https://advisor", false, "https://advisor:443"),
            ("https://[::1]/", false, "https://[::1]:443"),
        ] {
            assert_eq!(Address::parse(text, tls).unwrap().to_string(), url);
        }
    }

    #[test]
    fn a_bad_address_is_refused_with_its_cause() {
        for (address, cause) in [
            ("ftp://a:1", "scheme"),
            ("advisor", "no port"),
            ("a b", "not a URL"),
            ("a[2:1]:80", "not a URL"),
            ("https://a:99999", "65535"),
            ("https://a:1", "only plain"),
        ] {
            assert!(endpoint(address).unwrap_err().0.contains(cause), "{address}");
        }
    }

    #[test]
    fn a_secret_in_an_address_is_refused_and_not_repeated() {
        for text in ["https://me:s3cret@a:1", "s3cret@a:1", "ftp://me:s3cret@a", "a:1/?t=s3cret"] {
            let message = Address::parse(text, true).err().unwrap().0;
            assert!(!message.contains("s3cret"), "{message}");
        }
        let token = format!("perstep_{}", "9f".repeat(32));
        assert!(!Address::parse(&token, true).err().unwrap().0.contains("9f9f"));
    }

    #[test]
    fn only_this_hosts_own_addresses_are_loopback() {
        let is_loopback = |text| Address::parse(text, false).unwrap().is_loopback();
        assert!(["https://LOCALHOST", "127.8.0.1:1", "[::1]:1"].into_iter().all(is_loopback));
        assert!(!["localhost.example:1", "127.0.0.1.example:1"].into_iter().any(is_loopback));
    }
}
