//! The `tokens` file, and the token that a request carries.
//!
//! A line is `ROLE NAME SHA256` for a token, or `revoked NAME SHA256` for the public key of a client
//! certificate. Tokens are random, so a fast hash is enough and the time of a lookup tells nothing.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use axum::extract::Request;
use axum::http::header::AUTHORIZATION;
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest as _, Sha256};

use super::Role;
use crate::web::is_grpc;

const REVOKED: &str = "revoked";

pub type Digest = [u8; 32];

pub fn digest(bytes: impl AsRef<[u8]>) -> Digest {
    Sha256::digest(bytes).into()
}

#[derive(Clone)]
pub struct Entry {
    /// Absent for a revoked certificate.
    pub role: Option<Role>,
    pub name: String,
    pub digest: Digest,
}

impl Entry {
    /// Absent for a comment or a blank line. A fault quotes nothing, in case a token was pasted in.
    pub fn parse(line: &str) -> Result<Option<Self>, &'static str> {
        let words: Vec<_> =
            line.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
        let (role, name, hash) = match words[..] {
            [] => return Ok(None),
            [role, name, hash] => (role, name, hash),
            _ => return Err("write the line as ROLE NAME SHA256"),
        };
        let role = match role {
            REVOKED => None,
            role => Some(Role::named(role).ok_or("begin with agent, read, admin or revoked")?),
        };
        let mut digest = Digest::default();
        hex::decode_to_slice(hash, &mut digest)
            .map_err(|_| "end with the token's SHA-256 in 64 hex digits, not with the token")?;
        Ok(Some(Self { role, name: name.into(), digest }))
    }

    pub fn line(&self) -> String {
        let role = self.role.map_or(REVOKED, Role::name);
        format!("{role} {} {}\n", self.name, hex::encode(self.digest))
    }
}

pub fn parse(path: &Path, text: &str) -> Result<HashMap<Digest, Entry>> {
    let shown = path.display();
    // A copy that was cut short leaves an empty file, which must not lock out the fleet.
    ensure!(!text.is_empty(), "{shown} is empty; to admit no token, leave a # comment in it");
    let mut entries = HashMap::new();
    for (number, line) in (1..).zip(text.lines()) {
        let entry = Entry::parse(line).map_err(|fault| anyhow!("{shown}:{number}: {fault}"))?;
        let Some(entry) = entry else { continue };
        let role = entry.role;
        // The files of two fleets, joined while an authority is replaced, bar the same keys.
        let clashes = |earlier: Entry| earlier.role.or(role).is_some();
        let earlier = entries.insert(entry.digest, entry);
        ensure!(
            !earlier.is_some_and(clashes),
            "{shown}:{number}: an earlier line has the same SHA-256"
        );
    }
    Ok(entries)
}

/// A browser adds Basic credentials to requests by itself, so they count for no gRPC call.
pub fn presented(request: &Request) -> Option<Digest> {
    let (scheme, value) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let token = match scheme.to_ascii_lowercase().as_str() {
        "bearer" => value.to_owned(),
        "basic" if !is_grpc(request) => {
            let pair = String::from_utf8(BASE64_STANDARD.decode(value.trim()).ok()?).ok()?;
            pair.split_once(':')?.1.to_owned()
        }
        _ => return None,
    };
    Some(token.trim()).filter(|token| !token.is_empty()).map(digest)
}
