//! Finds out why a server hung up.
//!
//! TLS 1.3 refuses a client certificate after the client's handshake is complete, and a TLS proxy
//! just drops plain HTTP/2. Either way the client is already writing, and often sees only a broken
//! pipe. A second connection that writes nothing after its handshake gets to read the reason.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::Fault;
use super::address::Address;
use super::credentials::Credentials;

/// A server that accepts the greeting says nothing, and must not hold up the error for long.
const PATIENCE: Duration = Duration::from_secs(2);

/// The reason, if it is one to mend.
pub(super) async fn reason(address: &Address, credentials: &Credentials) -> Option<Fault> {
    #[allow(deprecated, reason = "ring has no post-quantum exchange, but is small")]
    let config = ClientConfig::builder_with_provider(ring::default_provider().into());
    let config = config.with_safe_default_protocol_versions().ok()?;
    if !address.tls {
        // With no authority to trust, the greeting of a TLS server ends at its certificate.
        let config = config.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
        let speaks_tls = greet(address, config).await?.to_string().contains("peer certificate");
        let remedy = "write its address with https://, and give --credentials";
        return speaks_tls.then(|| Fault::lasting("it requires TLS", remedy));
    }
    let (chain, key) = credentials.identity.as_ref()?;
    let chain = CertificateDer::pem_slice_iter(chain).flatten().collect();
    let roots = credentials.roots.clone().unwrap_or_else(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        roots
    });
    let key = PrivateKeyDer::from_pem_slice(key).ok()?;
    let config = config.with_root_certificates(roots).with_client_auth_cert(chain, key).ok()?;
    Some(Fault::of_transport(&greet(address, config).await?)).filter(|fault| fault.remedy.is_some())
}

async fn greet(address: &Address, config: ClientConfig) -> Option<io::Error> {
    let name = ServerName::try_from(address.name().to_owned()).ok()?;
    let greeting = async {
        let socket = TcpStream::connect((address.name(), address.port)).await?;
        TlsConnector::from(Arc::new(config)).connect(name, socket).await?.read_u8().await
    };
    timeout(PATIENCE, greeting).await.ok()?.err()
}
