//! Reads objects from the API server. It can send nothing but `GET`.

use std::error::Error;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::header::{ACCEPT, AUTHORIZATION, HOST, USER_AGENT};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use perstep_config::{ApiAddress, KubernetesConfig};
use perstep_proto::transport::{root_cause, roots};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::ServerName;

const DEADLINE: Duration = Duration::from_secs(10);
/// A full node of 250 pods, each with a very long description.
const LONGEST_REPLY_BYTES: usize = 32 << 20;

/// Why an object could not be read. None holds the token or text from the server.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Credentials(String),
    #[error("{0}")]
    Unreachable(String),
    #[error("it answered {0}")]
    Refused(StatusCode),
    #[error("its reply is not the object that was asked for")]
    Garbled,
}

pub struct Api {
    pub address: ApiAddress,
    pub config: KubernetesConfig,
}

impl Api {
    /// Each request reads the token and the authority afresh, because the kubelet rotates them.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Failure> {
        let late = |_| Failure::Unreachable(format!("no reply in {} s", DEADLINE.as_secs()));
        let body = timeout(DEADLINE, self.fetch(path)).await.map_err(late)??;
        serde_json::from_slice(&body).map_err(|_| Failure::Garbled)
    }

    async fn fetch(&self, path: &str) -> Result<Bytes, Failure> {
        let ApiAddress { tls, host, port } = &self.address;
        let request = Request::get(path)
            .header(HOST, self.address.to_string())
            .header(ACCEPT, "application/json")
            .header(USER_AGENT, concat!("perstep-agent/", env!("CARGO_PKG_VERSION")));
        let connect = async { TcpStream::connect((host.as_str(), *port)).await.map_err(broken) };
        if !tls {
            // A local proxy has credentials of its own, and the token never travels in the clear.
            return exchange(connect.await?, request.body(Empty::new()).map_err(broken)?).await;
        }
        let request = request.header(AUTHORIZATION, self.bearer()?);
        let (connector, name) = (self.connector()?, ServerName::try_from(host.clone()));
        let stream = connector.connect(name.map_err(broken)?, connect.await?).await;
        exchange(stream.map_err(broken)?, request.body(Empty::new()).map_err(broken)?).await
    }

    fn bearer(&self) -> Result<String, Failure> {
        let file = &self.config.token_file;
        let unusable = |error| Failure::Credentials(format!("{}: {error}", file.display()));
        Ok(format!("Bearer {}", fs::read_to_string(file).map_err(unusable)?.trim()))
    }

    fn connector(&self) -> Result<TlsConnector, Failure> {
        let file = &self.config.ca_file;
        let pem = fs::read(file).map_err(|error| format!("{}: {error}", file.display()));
        let roots = pem.and_then(|pem| roots(file, &pem)).map_err(Failure::Credentials)?;
        #[allow(deprecated, reason = "ring has no post-quantum exchange, but is small")]
        let config = ClientConfig::builder_with_provider(ring::default_provider().into());
        let config = config.with_safe_default_protocol_versions().map_err(broken)?;
        Ok(Arc::new(config.with_root_certificates(roots).with_no_client_auth()).into())
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Empty<Bytes>>,
) -> Result<Bytes, Failure> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(broken)?;
    let reply = async move {
        let reply = sender.send_request(request).await.map_err(broken)?;
        if reply.status() != StatusCode::OK {
            return Err(Failure::Refused(reply.status()));
        }
        let body = Limited::new(reply.into_body(), LONGEST_REPLY_BYTES).collect().await;
        Ok(body.map_err(|error| Failure::Unreachable(root_cause(&*error)))?.to_bytes())
    };
    // The connection only has to be driven: its errors reach the reply too.
    let driven = async {
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        reply = reply => reply,
        never = driven => never,
    }
}

fn broken(error: impl Error + 'static) -> Failure {
    Failure::Unreachable(root_cause(&error))
}
