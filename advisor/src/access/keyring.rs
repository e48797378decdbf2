//! The credentials in force, and whom they show a client to be.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use perstep_agent::clock::wall_ms;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::{CertificateDer, UnixTime};
use tokio_rustls::rustls::server::danger::ClientCertVerifier;
use tokio_rustls::rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use tokio_rustls::rustls::sign::SingleCertAndKey;

use super::Role;
use super::certificate::Certificate;
use super::tokens::{Digest, Entry};
use crate::outbound::cryptography;

#[derive(Clone, Default)]
pub struct Keyring {
    pub tokens: HashMap<Digest, Entry>,
    /// The advisor's own certificate and key.
    pub identity: Option<Certified<SingleCertAndKey>>,
    /// The authorities of client certificates.
    pub clients: Option<Certified<dyn ClientCertVerifier>>,
}

/// Something for rustls, with the certificates that it was made from.
pub type Certified<T> = (Arc<T>, Vec<Certificate>);

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub enum Proof {
    Token(Digest),
    /// That of the connection.
    Certificate,
}

pub struct Holder {
    pub role: Role,
    pub name: String,
    /// Says that the credential will soon expire.
    pub warning: Option<String>,
}

impl Keyring {
    /// Whose `proof` is, or why it is nobody's.
    pub fn holder(
        &self,
        proof: Proof,
        chain: &[CertificateDer<'_>],
    ) -> Result<Holder, &'static str> {
        if let Proof::Token(digest) = proof {
            let Some(Entry { role: Some(role), name, .. }) = self.tokens.get(&digest) else {
                return Err("the token is unknown or was revoked");
            };
            return Ok(Holder { role: *role, name: name.clone(), warning: None });
        }
        // The handshake checked the chain too, but against the authorities and the time of then.
        let untrusted = "the client certificate has expired, or its authority is not trusted";
        let (verifier, _) = self.clients.as_ref().ok_or(untrusted)?;
        let (own, rest) = chain.split_first().ok_or(untrusted)?;
        verifier.verify_client_cert(own, rest, UnixTime::now()).map_err(|_| untrusted)?;
        let certificate = Certificate::parse(own).map_err(|_| untrusted)?;
        if self.tokens.get(&certificate.key).is_some_and(|entry| entry.role.is_none()) {
            return Err("the client certificate was revoked");
        }
        let role = certificate
            .role
            .ok_or("the client certificate needs one OU that is agent, read or admin")?;
        let warning = certificate.warning(wall_ms()).map(|it| it + "; issue its client another");
        Ok(Holder { role, name: certificate.name, warning })
    }

    /// For one handshake. Sessions are not resumed, so each sees the certificates in force.
    pub fn acceptor(&self) -> Result<TlsAcceptor> {
        let (identity, _) = self.identity.as_ref().context("the advisor has no certificate")?;
        let clients = self.clients.as_ref().map(|(verifier, _)| verifier.clone());
        let mut config = ServerConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients.unwrap_or_else(WebPkiClientVerifier::no_client_auth))
            .with_cert_resolver(identity.clone());
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }

    /// One for each certificate that it is time to renew.
    pub fn warnings(&self, now_ms: i64) -> Vec<String> {
        let own = self.identity.iter().flat_map(|(_, chain)| chain);
        let own = own.map(|it| (it, "replace tls.crt, as `perstep credentials renew` does"));
        let authorities = self.clients.iter().flat_map(|(_, authorities)| authorities);
        own.chain(authorities.map(|it| (it, "replace that authority in clients.crt")))
            .filter_map(|(it, remedy)| Some(format!("{}; {remedy}", it.warning(now_ms)?)))
            .collect()
    }
}
