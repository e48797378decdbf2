mod browsers;
mod issuing;
mod roles;
mod rotation;
mod strangers;

use std::fs;
use std::path::PathBuf;

use axum::body::Body;
use axum::http::{Method, Version};
use tempfile::TempDir;
use tokio_rustls::rustls::pki_types::CertificateDer;

use super::issue::Fleet;
use super::*;

const PUSH: &str = "/perstep.v1.IngestService/Push";

/// A fleet's credentials, as `create` makes them.
struct Made(TempDir);

impl Made {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        issue::create(folder.path(), &["advisor.example".into()]).unwrap();
        Self(folder)
    }

    fn at(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.at(name)).unwrap()
    }

    fn fleet(&self) -> Fleet {
        Fleet::open(self.0.path()).unwrap()
    }

    fn token(&self, name: &str) -> String {
        self.read(&format!("{name}/token")).trim().into()
    }

    fn chain(&self, name: &str) -> Vec<CertificateDer<'static>> {
        crate::outbound::authorities(&self.at(name).join("tls.crt")).unwrap()
    }

    fn gate(&self) -> Gate {
        gate(AdvisorConfig { credentials: Some(self.at("advisor")), ..AdvisorConfig::default() })
    }
}

fn gate(config: AdvisorConfig) -> Gate {
    Gate::new(watch::channel(config).1).unwrap()
}

fn page(path: &str, headers: &[(&str, &str)]) -> Request {
    let request = Request::builder().uri(path);
    let request = headers.iter().fold(request, |request, (name, it)| request.header(*name, *it));
    request.body(Body::empty()).unwrap()
}

fn call(path: &str, headers: &[(&str, &str)]) -> Request {
    let mut request = page(path, &[headers, &[("content-type", "application/grpc")]].concat());
    (*request.method_mut(), *request.version_mut()) = (Method::POST, Version::HTTP_2);
    request
}

/// "admitted" or the refusal, for a client in plaintext or else with these certificates.
fn verdict(gate: &Gate, tls: Option<&[CertificateDer<'static>]>, request: &Request) -> String {
    let peer = Peer::new(([127, 0, 0, 1], 1).into());
    if let Some(chain) = tls {
        peer.handshake.set(chain.to_vec()).unwrap();
    }
    gate.admit(&peer, request).map_or_else(|refusal| refusal.to_string(), |()| "admitted".into())
}

#[track_caller]
fn says(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{:?} lacks {part:?}", text.as_ref());
}
