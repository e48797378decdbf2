//! A client's folder of credentials: `token`, `tls.crt` with `tls.key`, and `ca.crt`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use tokio_rustls::rustls::RootCertStore;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tonic::codegen::http::HeaderValue;
use tonic::transport::{ClientTlsConfig, Identity};

use super::Fault;
use super::address::holds_token;

const MEND: &str = "copy the role's folder from `perstep credentials create` again, readable by \
    this user, and name it with --credentials";
/// Several times a system's whole bundle of authorities.
const LARGEST_FILE_BYTES: u64 = 1 << 20;
/// So long a word with no slash may be a token of the user's own making, which need not be hex.
const SHORTEST_TOKEN: usize = 32;

/// It has no `Debug`, since it holds secrets.
#[derive(Default)]
pub(super) struct Credentials {
    pub authorization: Option<HeaderValue>,
    /// The certificates and the key, in PEM.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    pub roots: Option<RootCertStore>,
    folder: PathBuf,
}

impl Credentials {
    pub fn read(folder: &Path) -> Result<Self, Fault> {
        Self::gather(folder).map_err(|cause| Fault::lasting(cause, MEND))
    }

    fn gather(folder: &Path) -> Result<Self, String> {
        let (at, shown) = (|name: &str| folder.join(name), folder.display());
        if may_be_token(&folder.to_string_lossy()) && !folder.exists() {
            let cause = "the credentials are not a folder that can be found, and are not repeated \
                since they look like a token; a token belongs in the file DIR/token";
            return Err(cause.into());
        }
        if !folder.metadata().map_err(|error| unreadable(folder, &error))?.is_dir() {
            return Err(format!("{shown} is not a folder"));
        }
        let token = optional(&at("token"))?;
        if token.is_none() && at("tokens").exists() {
            return Err(format!("{shown} is the advisor's own folder"));
        }
        let identity = match (optional(&at("tls.crt"))?, optional(&at("tls.key"))?) {
            (Some(chain), Some(key)) => Some((chain, key)),
            (None, None) => None,
            _ => return Err(format!("{shown} holds only one of tls.crt and tls.key")),
        };
        let roots = optional(&at("ca.crt"))?.map(|pem| roots(&at("ca.crt"), &pem)).transpose()?;
        if token.is_none() && identity.is_none() && roots.is_none() {
            return Err(format!("{shown} holds none of token, tls.crt and ca.crt"));
        }
        let malformed = || format!("{} does not hold one token on one line", at("token").display());
        let authorization = token.map(|bytes| bearer(&bytes).ok_or_else(malformed)).transpose()?;
        Ok(Self { authorization, identity, roots, folder: folder.into() })
    }

    /// `ca.crt` replaces the system's authorities, so that no other can vouch for the advisor.
    pub fn tls(&self) -> ClientTlsConfig {
        let config = match &self.roots {
            Some(own) => ClientTlsConfig::new().trust_anchors(own.roots.clone()),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        let identity = self.identity.iter().map(|(chain, key)| Identity::from_pem(chain, key));
        identity.fold(config, ClientTlsConfig::identity)
    }

    /// Why the settings from [`Self::tls`] were not accepted.
    pub fn refused(&self, error: &tonic::transport::Error) -> Fault {
        match Fault::of_transport(error) {
            Fault { cause, remedy: None } if self.identity.is_some() => {
                let folder = self.folder.display();
                let pair = "are not a PEM certificate and its unencrypted key";
                Fault::lasting(format!("tls.crt and tls.key in {folder} {pair} ({cause})"), MEND)
            }
            fault => fault,
        }
    }
}

/// A token in base64 may hold slashes, and one in 64 begins with one.
fn may_be_token(text: &str) -> bool {
    let in_a_folder = Path::new(text).ancestors().any(|it| it.parent().is_some() && it.is_dir());
    let is_rooted = in_a_folder || (text.starts_with('/') && text.contains(['-', '_', '.']));
    holds_token(text) || (text.len() >= SHORTEST_TOKEN && !is_rooted)
}

fn unreadable(path: &Path, error: &io::Error) -> String {
    format!("cannot read {}: {error}", path.display())
}

fn optional(file: &Path) -> Result<Option<Vec<u8>>, String> {
    match file.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        // Reading a FIFO or a device might never end.
        Ok(found) if !found.is_file() || found.len() > LARGEST_FILE_BYTES => {
            Err(format!("{} is not a regular file of at most 1 MiB", file.display()))
        }
        _ => fs::read(file).map(Some).map_err(|error| unreadable(file, &error)),
    }
}

/// Editors and shells add line ends and byte order marks, and PowerShell writes UTF-16.
fn bearer(file: &[u8]) -> Option<HeaderValue> {
    let text: Vec<u8> = match file {
        [0xEF, 0xBB, 0xBF, utf8 @ ..] => utf8.into(),
        [0xFF, 0xFE, utf16 @ ..] => utf16.iter().copied().filter(|byte| *byte != 0).collect(),
        ascii => ascii.into(),
    };
    let token = Some(text.trim_ascii()).filter(|token| !token.is_empty());
    let token = token.filter(|token| token.iter().all(u8::is_ascii_graphic))?;
    let mut header = HeaderValue::from_bytes(&[b"Bearer ", token].concat()).ok()?;
    header.set_sensitive(true);
    Some(header)
}

/// The certificates of a PEM file, which must hold at least one.
pub fn certificates(file: &Path, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    parse(file, pem).map(|(found, _)| found)
}

/// The same, as the authorities to trust.
pub fn roots(file: &Path, pem: &[u8]) -> Result<RootCertStore, String> {
    parse(file, pem).map(|(_, roots)| roots)
}

fn parse(file: &Path, pem: &[u8]) -> Result<(Vec<CertificateDer<'static>>, RootCertStore), String> {
    let (shown, mut roots) = (file.display(), RootCertStore::empty());
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let found = found.map_err(|_| format!("{shown} is a damaged PEM file"))?;
    match roots.add_parsable_certificates(found.iter().cloned()) {
        (0, 0) => Err(format!("{shown} holds no PEM certificate")),
        (_, 0) => Ok((found, roots)),
        _ => Err(format!("{shown} holds a damaged certificate")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_read_however_an_editor_saved_it_and_is_hidden_from_debug_output() {
        let files: [&[u8]; 4] =
            [b"abc", b"abc\n", b"\xEF\xBB\xBFabc\r\n", b"\xFF\xFEa\0b\0c\0\n\0"];
        for file in files {
            let header = bearer(file).unwrap();
            assert_eq!(header, "Bearer abc");
            assert!(!format!("{header:?}").contains("abc"));
        }
    }

    #[test]
    fn a_missing_folder_is_named_unless_it_looks_like_a_token() {
        let is_named =
            |text: &str| Credentials::read(text.as_ref()).err().unwrap().to_string().contains(text);
        assert!(is_named("/absent/perstep-agent-credentials-for-production"));
        for token in [
            format!("perstep_{}", "9f".repeat(32)),
            "Zq-7_x".repeat(7),
            "/q+7x".repeat(9),
            "Zq/7x".repeat(9),
        ] {
            assert!(!is_named(&token), "{token}");
        }
        assert!(!is_named(&format!("/absent/perstep_{}/", "9f".repeat(32))));
    }

    #[test]
    fn a_bad_folder_is_refused_with_its_cause_and_without_its_contents() {
        for (name, text, cause) in [
            ("token", "s3cret\ns3cret\n", "one token on one line"),
            ("token", "\n", "one token on one line"),
            ("token", &"s3cret".repeat(1 << 18), "at most 1 MiB"),
            ("tls.key", "s3cret", "only one of"),
            ("ca.crt", "s3cret", "no PEM certificate"),
            ("tokens", "", "the advisor's own"),
            ("other", "", "none of"),
        ] {
            let folder = tempfile::tempdir().unwrap();
            fs::write(folder.path().join(name), text).unwrap();
            let message = Credentials::read(folder.path()).err().unwrap().to_string();
            assert!(message.contains(cause) && !message.contains("s3cret"), "{message}");
        }
    }
}
