//! Reads the advisor's folder of credentials, and again when it changes.
//!
//! Its three parts are taken apart, so a botched certificate cannot hold up a revocation. The files
//! are few and small, so their contents are polled: that sees through any swap of links or mounts.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Context, Result, anyhow, ensure};
use perstep_agent::clock::wall_ms;
use perstep_proto::transport;
use tokio::sync::watch;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::sign::CertifiedKey;
use tokio_rustls::rustls::{self, RootCertStore};

use super::certificate::Certificate;
use super::keyring::Keyring;
use super::tokens;
use crate::outbound::cryptography;

pub const TOKENS: &str = "tokens";
pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";
pub const CLIENTS: &str = "clients.crt";

/// A change is taken once two looks in a row agree, so that a file being written is left alone.
const LOOK: Duration = Duration::from_millis(500);
/// How often the log repeats that a certificate is about to expire.
const REMINDER: Duration = Duration::from_secs(6 * 3600);

#[derive(Clone, PartialEq)]
struct File {
    path: PathBuf,
    contents: Result<Vec<u8>, (io::ErrorKind, String)>,
}

impl File {
    fn read(path: PathBuf) -> Self {
        Self { contents: fs::read(&path).map_err(|error| (error.kind(), error.to_string())), path }
    }

    fn bytes(&self) -> Result<&[u8]> {
        let fault = |(_, why): &(_, String)| anyhow!("cannot read {}: {why}", self.path.display());
        self.contents.as_deref().map_err(fault)
    }

    fn certificates(&self) -> Result<(Vec<CertificateDer<'static>>, Vec<Certificate>)> {
        let found =
            transport::certificates(&self.path, self.bytes()?).map_err(anyhow::Error::msg)?;
        let parsed: Result<_> = found.iter().map(|der| Certificate::parse(der)).collect();
        Ok((found, parsed.with_context(|| self.path.display().to_string())?))
    }
}

/// Puts a part's files into the keyring, or leaves it untouched.
type Take = fn(&[File], &mut Keyring) -> Result<()>;

fn take_tokens(files: &[File], keyring: &mut Keyring) -> Result<()> {
    keyring.tokens = tokens::parse(&files[0].path, &String::from_utf8_lossy(files[0].bytes()?))?;
    Ok(())
}

fn take_identity(files: &[File], keyring: &mut Keyring) -> Result<()> {
    let (chain, parsed) = files[0].certificates()?;
    let (own, key_path) = (files[0].path.display(), files[1].path.display());
    ensure!(
        parsed[0].until_ms > wall_ms(),
        "{own} expired at {}; replace it, as `perstep credentials renew` does",
        parsed[0].until()
    );
    // The parser's own errors can quote the file.
    let key = PrivateKeyDer::from_pem_slice(files[1].bytes()?)
        .map_err(|_| anyhow!("{key_path} holds no whole, unencrypted PEM private key"))?;
    let pair =
        CertifiedKey::from_der(chain, key, &cryptography()).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => anyhow!("{key_path} is not the key of {own}"),
            error => anyhow!("cannot use {own} with {key_path}: {error}"),
        })?;
    keyring.identity = Some((Arc::new(pair.into()), parsed));
    Ok(())
}

fn take_clients(files: &[File], keyring: &mut Keyring) -> Result<()> {
    if matches!(files[0].contents, Err((io::ErrorKind::NotFound, _))) {
        keyring.clients = None;
        return Ok(());
    }
    let (authorities, parsed) = files[0].certificates()?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities);
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), cryptography());
    keyring.clients = Some((verifier.allow_unauthenticated().build()?, parsed));
    Ok(())
}

struct Part {
    take: Take,
    seen: Vec<File>,
    /// What was last taken or refused.
    tried: Vec<File>,
}

pub struct Folder(Vec<Part>);

impl Folder {
    /// Without `tls`, only the tokens are read.
    pub fn open(path: &Path, tls: bool) -> Result<(Self, Keyring)> {
        ensure!(
            !path.join(super::issue::ADVISOR).join(TOKENS).exists(),
            "{0} holds the credentials of the whole fleet; the advisor's are in {0}/advisor",
            path.display()
        );
        let parts: [(&[&str], Take); 3] = [
            (&[TOKENS], take_tokens),
            (&[CERTIFICATE, KEY], take_identity),
            (&[CLIENTS], take_clients),
        ];
        let (mut folder, mut keyring) = (Vec::new(), Keyring::default());
        for (names, take) in parts.into_iter().take(if tls { parts.len() } else { 1 }) {
            let seen: Vec<_> = names.iter().map(|name| File::read(path.join(name))).collect();
            take(&seen, &mut keyring).context("the advisor's credentials are not usable")?;
            folder.push(Part { take, tried: seen.clone(), seen });
        }
        Ok((Self(folder), keyring))
    }

    /// Takes what has changed and come to rest, and says whether there was any.
    pub fn look(&mut self, keyring: &watch::Sender<Keyring>) -> bool {
        let mut changed = false;
        for part in &mut self.0 {
            let now: Vec<_> = part.seen.iter().map(|file| File::read(file.path.clone())).collect();
            if now == part.seen && now != part.tried {
                let mut next = keyring.borrow().clone();
                match (part.take)(&now, &mut next) {
                    Ok(()) => {
                        keyring.send_replace(next);
                        changed = true;
                        tracing::info!("reloaded {}", now[0].path.display());
                    }
                    Err(error) => tracing::error!("{error:#} (keeping the last good version)"),
                }
                part.tried = now.clone();
            }
            part.seen = now;
        }
        changed
    }
}

/// The keyring in `path`, kept current until the last receiver is dropped.
pub fn follow(path: &Path, tls: bool) -> Result<watch::Receiver<Keyring>> {
    let (mut folder, first) = Folder::open(path, tls)?;
    let (keyring, current) = watch::channel(first);
    thread::spawn(move || {
        let mut reminded: Option<Instant> = None;
        while !keyring.is_closed() {
            if folder.look(&keyring) || reminded.is_none_or(|at| at.elapsed() >= REMINDER) {
                let warnings = keyring.borrow().warnings(wall_ms());
                warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
                reminded = Some(Instant::now());
            }
            thread::sleep(LOOK);
        }
    });
    Ok(current)
}
