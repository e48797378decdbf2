//! The client for every HTTP request that the advisor makes, and the authorities that it trusts.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use perstep_proto::transport::certificates;
use tokio_rustls::rustls::crypto;
use tokio_rustls::rustls::pki_types::CertificateDer;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

/// The certificates of a PEM file, which must hold at least one.
pub fn authorities(ca_file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let shown = ca_file.display();
    let pem = std::fs::read(ca_file).with_context(|| format!("cannot read {shown}"))?;
    certificates(ca_file, &pem).map_err(anyhow::Error::msg)
}

/// The system's authorities, and those in `ca_file`.
pub fn trusted(ca_file: Option<&Path>) -> Result<Vec<CertificateDer<'static>>> {
    let own = ca_file.map(authorities).transpose()?.into_iter().flatten();
    Ok(rustls_native_certs::load_native_certs().certs.into_iter().chain(own).collect())
}

/// A blocking client that trusts the system's authorities and those in `ca_file`, and gives each
/// request `timeout` in all. It heeds `HTTPS_PROXY` and `NO_PROXY`.
///
/// Any status is an answer, since the body of a refusal says why. Redirects are not followed: they
/// would take a request, with its secrets, where nobody configured it to go.
pub fn client(ca_file: Option<&Path>, timeout: Duration) -> Result<ureq::Agent> {
    let roots = trusted(ca_file)?.into_iter();
    let roots: Vec<_> = roots.map(|root| Certificate::from_der(&root).to_owned()).collect();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&roots))
        .unversioned_rustls_crypto_provider(cryptography());
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_global(Some(timeout))
        .http_status_as_error(false)
        .max_redirects(0)
        .user_agent(concat!("perstep/", env!("CARGO_PKG_VERSION")));
    Ok(config.build().new_agent())
}

#[allow(deprecated, reason = "ring has no post-quantum exchange, but is small")]
pub fn cryptography() -> Arc<crypto::CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

/// Why a request failed, in words that never hold its URL, which may be a secret.
pub fn fault(error: ureq::Error) -> anyhow::Error {
    match error {
        ureq::Error::BadUri(_) | ureq::Error::Http(_) | ureq::Error::RequireHttpsOnly(_) => {
            anyhow!("the URL is not valid")
        }
        ureq::Error::Timeout(_) => anyhow!("no answer in time"),
        ureq::Error::Io(error) => anyhow!("{error}"),
        other => anyhow!("{other}"),
    }
}
