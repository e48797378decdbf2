//! Who may reach the advisor, and what they may do. `docs/security.md` is the user's side of it.
//!
//! - Every request, of any protocol, passes [`guard`] before it is routed.
//! - A path that `role` does not list needs the admin role.
//! - A connection lasts only while every credential that was admitted on it holds.
//! - No type here that holds a token or a key is `Debug`, and no message quotes one.

mod browser;
mod certificate;
mod connection;
mod folder;
#[cfg(test)]
pub mod fuzz;
pub mod issue;
mod keyring;
mod listener;
mod notices;
mod peer;
mod refusal;
mod role;
#[cfg(test)]
mod tests;
mod tokens;

use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::Extension;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use perstep_config::AdvisorConfig;
use tokio::sync::watch;

use self::browser::Reach;
pub use self::browser::host;
use self::keyring::{Keyring, Proof};
pub use self::listener::Listener;
use self::notices::Notices;
pub use self::peer::Peer;
use self::refusal::Refusal;
pub use self::role::Role;
use crate::web::is_grpc;

pub struct Gate {
    /// Absent where the advisor asks for no credentials.
    keyring: Option<watch::Receiver<Keyring>>,
    pub requires_tls: bool,
    reach: Reach,
    config: watch::Receiver<AdvisorConfig>,
    notices: Notices,
}

impl Gate {
    /// Reads the credentials, and follows their changes for as long as the gate lives.
    pub fn new(config: watch::Receiver<AdvisorConfig>) -> Result<Self> {
        let AdvisorConfig { listen, insecure_plaintext, credentials, .. } = config.borrow().clone();
        let on_loopback = listen.ip().to_canonical().is_loopback();
        ensure!(
            on_loopback || insecure_plaintext || credentials.is_some(),
            "{listen} can be reached from other machines, so it needs TLS and credentials: run \
             `perstep credentials create DIR --host NAME`, then give --credentials DIR/advisor or set \
             credentials. To go without on a network that you trust, give --insecure-plaintext or set \
             insecure_plaintext = true"
        );
        let requires_tls = credentials.is_some() && !insecure_plaintext;
        let keyring = credentials.map(|path| folder::follow(&path, requires_tls)).transpose()?;
        match (&keyring, insecure_plaintext) {
            (Some(_), true) => tracing::warn!(
                "insecure_plaintext turns TLS off: tokens are checked, but travel in the clear unless a proxy encrypts them"
            ),
            (None, true) if !on_loopback => tracing::warn!(
                "insecure_plaintext is set: whoever reaches {listen} can read and change everything"
            ),
            _ => {}
        }
        let reach = if on_loopback { Reach::Loopback } else { Reach::Network };
        Ok(Self { keyring, requires_tls, reach, config, notices: Notices::default() })
    }

    fn admit(&self, peer: &Peer, request: &Request) -> Result<(), Refusal> {
        browser::check_site(request)?;
        let Some(keyring) = &self.keyring else {
            // Credentials would make this needless: a browser gives none to another site's name.
            browser::check_host(request, self.reach, &self.config.borrow().allowed_hosts)?;
            peer.welcome(None);
            return Ok(());
        };
        let Some(needed) = role::needed(request) else { return Ok(()) };
        if self.requires_tls && !peer.is_encrypted() {
            return Err(Refusal::Plaintext);
        }
        // The borrow holds off a reload, which would otherwise miss a proof that is not yet noted.
        let keyring = keyring.borrow();
        let token = tokens::presented(request).map(Proof::Token);
        let certificate = (!peer.chain().is_empty()).then_some(Proof::Certificate);
        let mut refusal = Refusal::Unauthenticated { needed, why: "no credentials were given" };
        for proof in certificate.into_iter().chain(token) {
            match keyring.holder(proof, peer.chain()) {
                Ok(holder) if holder.role.covers(needed) => {
                    peer.welcome(Some((proof, needed)));
                    if let Some(warning) = holder.warning {
                        self.notices.warn("client expiry", || warning);
                    }
                    return Ok(());
                }
                Ok(holder) => refusal = Refusal::Denied { needed, holder },
                Err(why) => refusal = Refusal::Unauthenticated { needed, why },
            }
        }
        Err(refusal)
    }
}

/// The layer around all routes.
pub async fn guard(
    State(gate): State<Arc<Gate>>,
    Extension(peer): Extension<Arc<Peer>>,
    request: Request,
    routes: Next,
) -> Response {
    let grpc = is_grpc(&request);
    let mut response = match gate.admit(&peer, &request) {
        Ok(()) => routes.run(request).await,
        Err(refusal) => {
            let line = || format!("refused a request from {}: {refusal}", peer.address.ip());
            gate.notices.warn(refusal.kind(), line);
            refusal.answer(grpc)
        }
    };
    if !grpc {
        browser::shield(response.headers_mut());
    }
    response
}
