//! One query of a server for raw samples, with retries.
//!
//! It is an instant query of a range vector. Unlike a range query, that gives each sample once with
//! its own time, so the look-back of five minutes can neither fill a gap nor prolong a pod.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use perstep_config::text::printable;
use serde::Deserialize;
use ureq::http::Uri;

use crate::outbound;
use crate::period::{Period, SECOND};

/// Just over Prometheus's own limit, so that its refusal arrives first.
const TIMEOUT: Duration = Duration::from_secs(130);
/// With pauses that double from a second, these outlast a server's restart.
const RETRIES: u32 = 6;
const LARGEST_ANSWER: u64 = 256 << 20;
/// Enough of a refusal to show its cause.
const QUOTED_CHARS: usize = 400;
/// How Prometheus, VictoriaMetrics and proxies say that a query asks too much.
const TOO_MUCH: [&str; 7] =
    ["too many", "too large", "limit", "exceed", "timeout", "timed out", "-search.max"];

/// It has no `Debug`, so that it cannot reach a log.
pub enum Credentials {
    Token(String),
    /// `USER:PASSWORD`.
    Basic(String),
}

/// Where a server is, and what to ask it.
#[derive(Default)]
pub struct Access {
    pub url: String,
    /// Label matchers, with or without braces.
    pub selector: String,
    pub credentials: Option<Credentials>,
    pub ca_file: Option<PathBuf>,
}

pub struct Server {
    client: ureq::Agent,
    url: String,
    selector: String,
    authorization: Option<String>,
    /// What a refusal must not be quoted with, should it echo the request.
    secrets: Vec<String>,
    /// Compressing takes the server longer than loopback takes to carry the bytes.
    local: bool,
    /// Until it has, a failure to connect is more likely a wrong address than an outage.
    has_answered: AtomicBool,
    pub(super) first_pause: Duration,
}

pub type Labels = BTreeMap<String, String>;
/// Times in Unix milliseconds, ascending, with their values.
pub type Points = Vec<(i64, f64)>;

pub enum Failure {
    /// A shorter period may succeed.
    TooMuch(anyhow::Error),
    /// The same query may succeed later.
    Passing(anyhow::Error),
    Final(anyhow::Error),
}

#[derive(Deserialize)]
struct Answer<'a> {
    #[serde(borrow)]
    data: Data<'a>,
    /// Thanos and remote read give these where a store did not answer.
    #[serde(default)]
    warnings: Vec<String>,
    /// A VictoriaMetrics cluster says so in this way.
    #[serde(default, rename = "isPartial")]
    partial: bool,
}

#[derive(Deserialize)]
struct Data<'a> {
    #[serde(borrow)]
    result: Option<Vec<Samples<'a>>>,
}

#[derive(Deserialize)]
struct Samples<'a> {
    metric: Labels,
    #[serde(borrow)]
    values: Vec<(f64, &'a str)>,
}

/// What `/api/v1/query` follows, as text and in its parts.
pub(super) fn base_url(given: &str) -> Result<(String, Uri)> {
    let mut url = given.trim().trim_end_matches('/');
    ensure!(
        !url.contains(['@', '?', '#']),
        "the URL of --prometheus must hold no credentials and no query; give them with \
             --basic-auth-file, --token-file or --selector"
    );
    for page in ["/query", "/api/v1", "/graph", "/vmui"] {
        url = url.strip_suffix(page).filter(|rest| !rest.ends_with('/')).unwrap_or(url);
    }
    let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
    let web = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https"));
    let Some(uri) = url.parse::<Uri>().ok().filter(web) else {
        bail!("--prometheus needs a URL such as http://prometheus:9090");
    };
    Ok((url, uri))
}

impl Server {
    pub fn new(access: Access) -> Result<Self> {
        let (url, uri) = base_url(&access.url)?;
        let (authorization, secrets) = match access.credentials {
            None => (None, Vec::new()),
            Some(Credentials::Token(token)) => {
                let plain = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
                ensure!(plain, "the token must be one word of ASCII, without \"Bearer\"");
                (Some(format!("Bearer {token}")), vec![token])
            }
            Some(Credentials::Basic(pair)) => {
                let Some((_, password)) = pair.split_once(':') else {
                    bail!("basic authentication must be written as USER:PASSWORD");
                };
                let encoded = BASE64_STANDARD.encode(&pair);
                (Some(format!("Basic {encoded}")), vec![encoded, password.to_owned()])
            }
        };
        let selector = access.selector.trim();
        let inner = selector.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        Ok(Self {
            client: outbound::client(access.ca_file.as_deref(), TIMEOUT)?,
            selector: inner.unwrap_or(selector).to_owned(),
            local: matches!(uri.host(), Some("localhost" | "127.0.0.1" | "[::1]")),
            has_answered: AtomicBool::new(false),
            first_pause: Duration::from_secs(1),
            url,
            authorization,
            secrets,
        })
    }

    /// The series of one name in a period of whole seconds, and maybe the second before it.
    pub(super) fn samples(
        &self,
        name: &str,
        time: Period,
    ) -> Result<Vec<(Labels, Points)>, Failure> {
        for retry in 0..RETRIES {
            match self.ask(name, time) {
                Err(Failure::Passing(_)) => sleep(self.first_pause * (1 << retry)),
                outcome => return outcome,
            }
        }
        self.ask(name, time)
    }

    fn ask(&self, name: &str, time: Period) -> Result<Vec<(Labels, Points)>, Failure> {
        // Servers differ on whether a range includes its start.
        let query = format!("{name}{{{}}}[{}s]", self.selector, time.ms() / SECOND + 1);
        let mut request = (self.client.get(format!("{}/api/v1/query", self.url)))
            .query("query", query)
            .query("time", (time.to / SECOND).to_string());
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        if self.local {
            request = request.header("Accept-Encoding", "identity");
        }
        let mut response = request.call().map_err(|error| self.broken(error))?;
        self.has_answered.store(true, Ordering::Relaxed);
        let body = response.body_mut().with_config().limit(LARGEST_ANSWER).read_to_vec();
        let body = body.map_err(|error| self.broken(error))?;
        self.decode(response.status().as_u16(), &body)
    }

    pub(super) fn decode(
        &self,
        status: u16,
        body: &[u8],
    ) -> Result<Vec<(Labels, Points)>, Failure> {
        if status != 200 {
            return Err(self.refused(status, body));
        }
        let answer: Answer<'_> = serde_json::from_slice(body).map_err(|error| {
            let fault = anyhow!("{} does not answer as Prometheus does", self.url);
            if error.is_eof() { Failure::Passing(fault) } else { Failure::Final(fault) }
        })?;
        if answer.partial || !answer.warnings.is_empty() {
            let why = self.quoted(&answer.warnings.join("; "));
            let fault = anyhow!("{} gave only a part of its data. {why}", self.url);
            return Err(Failure::Passing(fault));
        }
        let point = |(at, value): (f64, &str)| {
            ((at * 1e3).round() as i64, value.parse().unwrap_or(f64::NAN))
        };
        let series = answer.data.result.into_iter().flatten();
        Ok(series.map(|one| (one.metric, one.values.into_iter().map(point).collect())).collect())
    }

    fn broken(&self, error: ureq::Error) -> Failure {
        let kind = match (&error, self.has_answered.load(Ordering::Relaxed)) {
            (_, false) => Failure::Final,
            (ureq::Error::Timeout(_) | ureq::Error::BodyExceedsLimit(_), _) => Failure::TooMuch,
            _ => Failure::Passing,
        };
        let cause = outbound::fault(error).to_string();
        let hint = if cause.contains("UnknownIssuer") { "; give --ca-file" } else { "" };
        kind(anyhow!("cannot read from {}: {cause}{hint}", self.url))
    }

    fn refused(&self, status: u16, body: &[u8]) -> Failure {
        let json = serde_json::from_slice::<serde_json::Value>(body).unwrap_or_default();
        let text = json["error"].as_str().map_or_else(|| String::from_utf8_lossy(body), Into::into);
        let too_much = TOO_MUCH.iter().any(|words| text.to_lowercase().contains(words));
        let (kind, hint): (fn(_) -> _, _) = match status {
            401 | 403 if self.authorization.is_some() => {
                (Failure::Final, "; check the credentials")
            }
            401 | 403 => (Failure::Final, "; give --token-file or --basic-auth-file"),
            300..=399 => (Failure::Final, "; redirects are not followed, so give the final URL"),
            404 => (Failure::Final, "; give the URL that /api/v1/query follows"),
            429 => (Failure::Passing, ""),
            413 | 504 => (Failure::TooMuch, ""),
            _ if too_much => (Failure::TooMuch, ""),
            408 | 500.. => (Failure::Passing, ""),
            _ if !self.selector.is_empty() => (Failure::Final, "; check --selector"),
            _ => (Failure::Final, ""),
        };
        let why = self.quoted(&text);
        let why = if why.is_empty() { why } else { format!(" ({why})") };
        kind(anyhow!("{} answered {status}{why}{hint}", self.url))
    }

    fn quoted(&self, text: &str) -> String {
        let secrets = self.secrets.iter().filter(|secret| !secret.is_empty());
        let text = secrets.fold(text.trim().to_owned(), |text, secret| text.replace(secret, "***"));
        printable(&text.chars().take(QUOTED_CHARS).collect::<String>()).to_string()
    }
}
