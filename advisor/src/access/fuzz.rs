//! The file of tokens, and the headers that decide who is asking.

use std::path::Path;

use axum::body::Body;
use axum::extract::Request;

use super::browser::{Reach, check_host, check_site};
use super::tokens;
use crate::fuzz::pieces;

/// What is read can be written and read again.
pub fn tokens(input: &[u8]) {
    let entries = tokens::parse(Path::new("tokens"), &String::from_utf8_lossy(input));
    for (digest, entry) in entries.unwrap_or_default() {
        let again = tokens::Entry::parse(&entry.line()).unwrap().unwrap();
        assert!((again.role, again.name, again.digest) == (entry.role, entry.name, digest));
    }
}

/// An origin passes only if it ends in the host that was asked.
pub fn request(input: &[u8]) {
    let [authorization, host, origin] = pieces(input);
    let request = Request::get("/").header("authorization", authorization).header("host", host);
    let Ok(request) = request.header("origin", origin).body(Body::empty()) else { return };
    assert_ne!(tokens::presented(&request), Some(tokens::digest("")));
    let _ = check_host(&request, Reach::Network, &[]);
    let is_own = origin.to_ascii_lowercase().ends_with(&host.to_ascii_lowercase());
    assert!(check_site(&request).is_err() || is_own || !host.is_ascii());
}
