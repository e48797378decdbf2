//! Whatever a server answers becomes batches that an advisor takes. No request is sent.

use std::sync::LazyLock;

use perstep_agent::prometheus::Field;

use super::bookmark::Bookmark;
use super::fetch::Series;
use super::server::Failure::{Final, Passing, TooMuch};
use super::server::base_url;
use super::{Access, Credentials, Defaults, Found, Server, batches, nodes};
use crate::fuzz::{holding, pieces};
use crate::period::{MINUTE, Period};

const SECRET: &str = "s3cret";
const TIME: Period = Period { from: 1_769_853_600_000, to: 1_769_853_600_000 + 5 * MINUTE };
const ASKED: [&str; 5] = [
    "DCGM_FI_DEV_GPU_UTIL",
    "DCGM_FI_DEV_FB_USED",
    "DCGM_FI_DEV_XID_ERRORS",
    "duty_cycle",
    "tensorcore_utilization",
];

static SERVER: LazyLock<Server> = LazyLock::new(|| {
    let credentials = Some(Credentials::Token(SECRET.into()));
    Server::new(Access { url: "127.0.0.1:9".into(), credentials, ..Access::default() }).unwrap()
});

pub fn replies(input: &[u8]) {
    let mut series = Vec::new();
    for (name, body) in ASKED.into_iter().zip(pieces::<{ ASKED.len() }>(input)) {
        let field = Field::named(name).unwrap();
        let found = SERVER.decode(200, body).unwrap_or_default().into_iter();
        series.extend(found.filter_map(|(labels, points)| Series::new(field, &labels, points)));
    }
    let mut found = Found::default();
    for node in nodes::gather(&series, TIME, &Defaults::default()) {
        for batch in batches::of(&node, TIME) {
            found.add(&batch);
            crate::ingest::admitted(batch, TIME.to).unwrap();
        }
    }
    found.notes(TIME);
}

/// A server's words are quoted without the token.
pub fn refusal(body: &[u8]) {
    if let Err(TooMuch(error) | Passing(error) | Final(error)) = SERVER.decode(422, body) {
        assert!(!error.to_string().contains(SECRET), "{error}");
    }
}

/// What an import begins with: the server's address, and the note of where it last stopped.
pub fn resuming(input: &[u8]) {
    let [url, note] = pieces(input);
    if let Ok((_, uri)) = base_url(&String::from_utf8_lossy(url)) {
        assert!(uri.host().is_some() && uri.query().is_none());
    }
    let file = holding(note);
    let done = Bookmark { path: file.path().into() }.done(TIME);
    assert!(done.from == TIME.from && (TIME.from..=TIME.to).contains(&done.to));
}
