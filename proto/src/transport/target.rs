//! An advisor, and what to show it.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::address::Address;
use super::credentials::Credentials;
use super::{AddressError, Connection, Fault};

/// An advisor that a whole fleet is greeting at once may take several seconds.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);

/// It displays as its URL.
#[derive(Clone, Default, PartialEq)]
pub struct Target {
    /// `HOST:PORT`, which means TLS if there are credentials, or an `http` or `https` URL.
    pub address: String,
    /// A folder, which is read afresh for each connection.
    pub credentials: Option<PathBuf>,
    /// Allows the token to go to another machine without TLS.
    pub insecure_plaintext: bool,
}

impl Target {
    /// With no credentials.
    pub fn at(address: &str) -> Self {
        Self { address: address.into(), ..Self::default() }
    }

    fn parsed(&self) -> Result<Address, AddressError> {
        Address::parse(&self.address, self.credentials.is_some())
    }

    pub fn check_address(&self) -> Result<(), AddressError> {
        self.parsed().map(drop)
    }

    pub fn is_loopback(&self) -> bool {
        self.parsed().is_ok_and(|address| address.is_loopback())
    }

    pub async fn connect(&self) -> Result<Connection, Fault> {
        let (address, credentials) = self.prepare()?;
        let mut endpoint = address.endpoint();
        if address.tls {
            let tls = credentials.tls().domain_name(address.name()).timeout(HANDSHAKE_TIMEOUT);
            endpoint = endpoint.tls_config(tls).map_err(|error| credentials.refused(&error))?;
        }
        let channel = endpoint.connect().await.map_err(|error| Fault::of_transport(&error))?;
        Ok(Connection::new(channel, address, credentials))
    }

    fn prepare(&self) -> Result<(Address, Credentials), Fault> {
        let unusable = |error: AddressError| Fault::lasting(error.to_string(), "mend --advisor");
        let address = self.parsed().map_err(unusable)?;
        let credentials = self.credentials.as_deref().map(Credentials::read).transpose()?;
        let credentials = credentials.unwrap_or_default();
        let is_exposed = !address.tls && !address.is_loopback();
        if credentials.authorization.is_some() && is_exposed && !self.insecure_plaintext {
            return Err(Fault::lasting(
                "the token would cross the network unencrypted",
                "write the address with https://, or give --insecure-plaintext if something else encrypts it",
            ));
        }
        Ok((address, credentials))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parsed() {
            Ok(address) => address.fmt(out),
            Err(_) => out.write_str("an unusable address"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_leaves_the_machine_in_the_clear_only_when_told_to() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("token"), "abc").unwrap();
        for (address, insecure_plaintext, allowed) in [
            ("http://advisor.invalid:1", false, false),
            ("http://advisor.invalid:1", true, true),
            ("advisor.invalid:1", false, true),
            ("http://127.0.0.1:1", false, true),
        ] {
            let credentials = Some(folder.path().into());
            let target = Target { address: address.into(), credentials, insecure_plaintext };
            assert_eq!(target.prepare().is_ok(), allowed, "{address}");
        }
    }
}
