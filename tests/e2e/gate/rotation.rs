//! Credentials change under a running advisor.

use perstep_proto::v1::ingest_service_client::IngestServiceClient;
use perstep_proto::v1::{PushRequest, PushResponse};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};
use tonic::{Code, Request, Status, Streaming};

use super::*;

/// An open stream, as an agent keeps one.
pub struct Push(mpsc::UnboundedSender<PushRequest>, Streaming<PushResponse>);

impl Push {
    pub async fn open(advisor: &Guarded, name: &str) -> Result<Self, Status> {
        let file = |file: &str| fs::read(advisor.path(name).join(file));
        let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(file("ca.crt")?));
        if let Ok(key) = file("tls.key") {
            tls = tls.identity(Identity::from_pem(file("tls.crt")?, key));
        }
        let endpoint = Endpoint::from_shared(format!("https://{}", advisor.address)).unwrap();
        let channel = endpoint.tls_config(tls).unwrap().connect_lazy();
        let (requests, queued) = mpsc::unbounded_channel();
        let mut request = Request::new(UnboundedReceiverStream::new(queued));
        if let Some(token) = advisor.token(name) {
            request
                .metadata_mut()
                .insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        Ok(Self(requests, IngestServiceClient::new(channel).push(request).await?.into_inner()))
    }

    pub async fn is_answered(&mut self) -> bool {
        self.0.send(PushRequest::default()).is_ok() && matches!(self.1.message().await, Ok(Some(_)))
    }

    /// Waits, sending nothing, for the advisor to cut the stream.
    async fn ends(&mut self) {
        assert!(timeout(Duration::from_secs(60), self.1.message()).await.unwrap().is_err());
    }
}

#[tokio::test]
async fn revoking_ends_the_open_streams_of_that_credential_and_of_no_other() {
    let advisor = Guarded::start();
    advisor.credentials("issue . agent-2 --role agent");
    advisor.credentials("issue . node-1 --role agent --certificate");
    advisor.credentials("issue . node-2 --role agent --certificate");
    advisor.process.line_after("reloaded advisor/tokens");
    advisor.process.line_after("reloaded advisor/clients.crt");
    let open = async |name| Push::open(&advisor, name).await;
    let (mut kept, mut certified) = (open("agent-2").await.unwrap(), open("node-2").await.unwrap());
    assert_eq!(open("read").await.err().unwrap().code(), Code::PermissionDenied);

    for name in ["agent", "node-1"] {
        let mut push = open(name).await.unwrap();
        assert!(push.is_answered().await);
        advisor.credentials(&format!("revoke . {name}"));
        push.ends().await;
        let refusal = open(name).await.err().unwrap();
        assert!(refusal.code() == Code::Unauthenticated && refusal.message().contains("revoked"));
        assert!(kept.is_answered().await && certified.is_answered().await);
    }
    fs::remove_file(advisor.path("advisor/clients.crt")).unwrap();
    certified.ends().await;
    assert!(kept.is_answered().await);
}

#[tokio::test]
async fn a_renewed_certificate_is_served_and_a_damaged_one_is_not_while_streams_stay_open() {
    let advisor = Guarded::start();
    let mut push = Push::open(&advisor, "agent").await.unwrap();
    let served = || {
        let mut tls = advisor.tls();
        get(&mut tls, "/", "");
        tls.conn.peer_certificates().unwrap()[0].clone()
    };
    let first = served();
    advisor.credentials("renew .");
    let renewed = CertificateDer::from_pem_file(advisor.path("advisor/tls.crt")).unwrap();
    assert_ne!(first, renewed);
    wait_for("the new certificate", || (served() == renewed).then_some(()));

    fs::write(advisor.path("advisor/tls.crt"), "-----BEGIN CERTIFICATE-----\nMIIB").unwrap();
    assert!(advisor.process.line_after("tls.crt is a damaged").contains("keeping the last good"));
    assert!(served() == renewed && push.is_answered().await);
}
