//! Makes, adds to and revokes the credentials of a fleet, which lie in one folder:
//! `authority`, `advisor`, and one for each client.

mod authority;
mod files;
mod fleet;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow};

use self::authority::Authority;
use self::files::{ensure_absent, new_folder};
pub use self::fleet::Fleet;
use super::Role;
use super::certificate::Certificate;
use super::folder::{CERTIFICATE, KEY, TOKENS};
use super::tokens::{Entry, digest};

pub const ADVISOR: &str = "advisor";
pub const AUTHORITY: &str = "authority";
const AUTHORITY_CERTIFICATE: &str = "ca.crt";
const AUTHORITY_KEY: &str = "ca.key";
const TOKEN: &str = "token";
/// The advisor's certificate always has these, for its own machine and for forwarded ports.
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];
const HEADING: &str =
    "# ROLE NAME SHA256 admits a token. `revoked NAME SHA256` bars a certificate's key.\n";

fn random_hex<const BYTES: usize>() -> Result<String> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("cannot get random bytes: {error}"))?;
    Ok(hex::encode(bytes))
}

/// The contents of a `token` file, and its line in `tokens`. The prefix lets scanners find a
/// leaked token, and keeps it from passing for its own hash.
fn new_token(name: &str, role: Role) -> Result<(String, String)> {
    let token = format!("perstep_{}", random_hex::<32>()?);
    let entry = Entry { role: Some(role), name: name.into(), digest: digest(&token) };
    Ok((token + "\n", entry.line()))
}

fn with_loopback(hosts: &[String]) -> Vec<String> {
    let missing = LOOPBACK.map(String::from).into_iter().filter(|host| !hosts.contains(host));
    hosts.iter().cloned().chain(missing).collect()
}

/// Makes the five folders, or none. Gives the advisor's certificate.
pub fn create(root: &Path, hosts: &[String]) -> Result<Certificate> {
    let authority = Authority::new()?;
    let own = authority.advisor(&with_loopback(hosts))?;
    let trust = (AUTHORITY_CERTIFICATE, authority.pair.certificate.as_str());
    let made: Result<Vec<_>> = Role::ALL.iter().map(|role| new_token(role.name(), *role)).collect();
    let made = made?;
    let lines = made.iter().fold(HEADING.to_owned(), |text, (_, line)| text + line);
    let mut folders = vec![
        (AUTHORITY, vec![trust, (AUTHORITY_KEY, &authority.pair.key)]),
        (ADVISOR, vec![trust, (CERTIFICATE, &own.certificate), (KEY, &own.key), (TOKENS, &lines)]),
    ];
    for (role, (token, _)) in Role::ALL.iter().zip(&made) {
        folders.push((role.name(), vec![trust, (TOKEN, token)]));
    }
    folders.iter().try_for_each(|(name, _)| ensure_absent(&root.join(name)))?;
    fs::create_dir_all(root).with_context(|| format!("cannot make {}", root.display()))?;
    for (done, (name, files)) in folders.iter().enumerate() {
        new_folder(&root.join(name), files).inspect_err(|_| {
            folders[..done].iter().for_each(|(name, _)| drop(fs::remove_dir_all(root.join(name))));
        })?;
    }
    Ok(own.facts)
}
