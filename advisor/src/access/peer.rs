//! The other end of a connection, and for how long it may stay.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_util::sync::CancellationToken;

use super::Role;
use super::keyring::{Keyring, Proof};

/// How often an open connection's certificate is checked for having expired.
const RECHECK: Duration = Duration::from_secs(300);

pub struct Peer {
    pub(super) address: SocketAddr,
    pub(super) arrived: Instant,
    /// Set by the TLS handshake, to the client's certificates if it has any.
    pub(super) handshake: OnceLock<Vec<CertificateDer<'static>>>,
    /// Cancelled when the connection ends, and in order to end it.
    pub(super) closed: CancellationToken,
    welcome: AtomicBool,
    /// What requests were admitted on, with the role that they needed.
    proofs: Mutex<HashSet<(Proof, Role)>>,
}

impl Peer {
    pub(super) fn new(address: SocketAddr) -> Self {
        let (handshake, closed, welcome, proofs) = Default::default();
        Self { address, arrived: Instant::now(), handshake, closed, welcome, proofs }
    }

    pub fn is_encrypted(&self) -> bool {
        self.handshake.get().is_some()
    }

    /// Whether a request of its was admitted on a token or a certificate.
    pub fn has_credentials(&self) -> bool {
        !self.proofs().is_empty()
    }

    pub(super) fn chain(&self) -> &[CertificateDer<'static>] {
        self.handshake.get().map_or(&[], Vec::as_slice)
    }

    fn proofs(&self) -> MutexGuard<'_, HashSet<(Proof, Role)>> {
        self.proofs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes that a request was admitted.
    pub(super) fn welcome(&self, proof: Option<(Proof, Role)>) {
        self.welcome.store(true, Relaxed);
        self.proofs().extend(proof);
    }

    /// Whether it is connected, and has had no request admitted.
    pub(super) fn is_stranger(&self) -> bool {
        !self.welcome.load(Relaxed) && !self.closed.is_cancelled()
    }

    /// Waits until a credential that was admitted here no longer holds, and says why.
    pub(super) async fn lapse(&self, mut keyring: watch::Receiver<Keyring>) -> &'static str {
        while !matches!(timeout(RECHECK, keyring.changed()).await, Ok(Err(_))) {
            let keyring = keyring.borrow_and_update();
            for &(proof, needed) in self.proofs().iter() {
                match keyring.holder(proof, self.chain()) {
                    Ok(holder) if holder.role.covers(needed) => {}
                    Ok(_) => return "the token's role was changed",
                    Err(why) => return why,
                }
            }
        }
        "the credentials are no longer read"
    }
}
