//! Why a connection or a call failed, in words that stay the same from one attempt to the next.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use tonic::{Code, Status};

use super::root_cause;

const TRUST: &str = "put the certificate of the advisor's authority in the credentials folder as \
    ca.crt, and name the folder with --credentials";
const RENEW: &str = "check this machine's clock, and renew the advisor's tls.crt";
const REISSUE: &str = "replace tls.crt and tls.key in the credentials folder with a valid pair \
    from an authority in the advisor's clients.crt";

/// What rustls or tonic says, what that means, and what to do. Their errors are matched as text, since
/// the HTTP/2 layer keeps no more of them.
const SIGNS: [(&str, &str, &str); 11] = [
    (
        "not negotiated",
        "it does not speak gRPC",
        "check the port, and that any proxy passes HTTP/2",
    ),
    (
        "corrupt message",
        "it does not speak TLS",
        "write its address with http://, or give the advisor credentials",
    ),
    ("UnknownIssuer", "its certificate is from an unknown authority", TRUST),
    // Another authority of the same name.
    ("BadSignature", "its certificate is from an unknown authority", TRUST),
    ("no native certs", "this machine trusts no authority", TRUST),
    ("certificate expired", "its certificate has expired", RENEW),
    ("certificate not valid yet", "its certificate is not valid yet", RENEW),
    ("alert: CertificateExpired", "it says that the client certificate is out of date", REISSUE),
    ("alert: UnknownCA", "it does not know the client certificate's authority", REISSUE),
    ("alert: DecryptError", "it does not know the client certificate's authority", REISSUE),
    ("alert: CertificateRequired", "it requires a client certificate", REISSUE),
];

/// A failure to talk to the advisor. It never holds a secret.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub cause: String,
    /// Present when the settings or credentials are wrong, so that waiting will not help.
    pub remedy: Option<&'static str>,
}

impl Fault {
    /// One that may pass by itself.
    pub fn passing(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: None }
    }

    pub fn silence(waited: Duration) -> Self {
        Self::passing(format!("no answer in {} s", waited.as_secs()))
    }

    pub(super) fn lasting(cause: impl Into<String>, remedy: &'static str) -> Self {
        Self { cause: cause.into(), remedy: Some(remedy) }
    }

    pub(super) fn of_transport(error: &(dyn Error + 'static)) -> Self {
        let said = root_cause(error);
        if let Some((_, names)) = said.split_once("not valid for name ") {
            let names =
                names.replace("DnsName", "").replace("IpAddress", "").replace(['(', ')'], "");
            return Self::lasting(
                format!("its certificate is not for the host {names}"),
                "use one of those names in the address, or give the advisor a certificate for this one",
            );
        }
        match SIGNS.iter().find(|(sign, ..)| said.contains(sign)) {
            Some((_, cause, remedy)) => Self::lasting(*cause, remedy),
            None if said.contains("close_notify") => Self::passing("it closed the connection"),
            None => Self::passing(said.trim_end_matches('.')),
        }
    }
}

impl From<Status> for Fault {
    fn from(status: Status) -> Self {
        if let Some(source) = status.source() {
            return source.downcast_ref().cloned().unwrap_or_else(|| Self::of_transport(source));
        }
        let cause = match status.message() {
            "" => format!("the server does not answer as a perstep advisor: {}", status.code()),
            message => message.to_owned(),
        };
        let remedy = match status.code() {
            Code::Unauthenticated => Some(
                "give --credentials a folder with a token or a client certificate that the advisor knows",
            ),
            Code::PermissionDenied => Some("give --credentials the folder of that role"),
            _ => None,
        };
        Self { cause, remedy }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.cause)?;
        self.remedy.map_or(Ok(()), |remedy| write!(out, "; {remedy}"))
    }
}

impl Error for Fault {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_that_the_advisor_drops_is_a_passing_fault_in_plain_words() {
        let said = std::io::Error::other("peer closed connection without sending TLS close_notify");
        assert_eq!(Fault::of_transport(&said), Fault::passing("it closed the connection"));
    }
}
