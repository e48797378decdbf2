//! A fleet's own certificate authority.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use perstep_agent::clock::wall_ms;
use perstep_proto::transport::certificates;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, date_time_ymd,
};
use tokio_rustls::rustls::pki_types::CertificateDer;

use super::files::read;
use super::{AUTHORITY_CERTIFICATE, AUTHORITY_KEY, random_hex};
use crate::access::Role;
use crate::access::certificate::Certificate;
use crate::access::tokens::digest;
use crate::period::DAY;

const AUTHORITY_LIFE: i64 = 3650 * DAY;
/// Apple's systems refuse a server's certificate that lasts over 825 days.
const LIFE: i64 = 730 * DAY;
/// Certificates begin this long ago, for machines whose clocks are behind.
const BACKDATED: i64 = 2 * DAY;

/// A certificate and its key, in PEM.
pub struct Pair {
    pub certificate: String,
    pub key: String,
    pub facts: Certificate,
}

impl Pair {
    fn of(certificate: &rcgen::Certificate, key: &KeyPair) -> Result<Self> {
        let facts = Certificate::parse(certificate.der())?;
        Ok(Self { certificate: certificate.pem(), key: key.serialize_pem(), facts })
    }
}

pub struct Authority {
    pub pair: Pair,
    pub der: CertificateDer<'static>,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn new() -> Result<Self> {
        // An old and a new authority are trusted side by side for a while, so their names differ.
        let name = format!("perstep authority {}", random_hex::<4>()?);
        let mut params = named(&name, &[], wall_ms() + AUTHORITY_LIFE)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = KeyPair::generate()?;
        let signed = params.self_signed(&key)?;
        let (pair, der) = (Pair::of(&signed, &key)?, signed.der().clone());
        Ok(Self { pair, der, issuer: Issuer::new(params, key) })
    }

    pub fn open(folder: &Path) -> Result<Self> {
        let (path, key_path) = (folder.join(AUTHORITY_CERTIFICATE), folder.join(AUTHORITY_KEY));
        let key = read(&key_path).context("signing a certificate needs the authority's key")?;
        let (certificate, shown) = (read(&path)?, path.display());
        let found = certificates(&path, certificate.as_bytes()).map_err(anyhow::Error::msg);
        let der = found?.swap_remove(0);
        let facts = Certificate::parse(&der).with_context(|| shown.to_string())?;
        let parsed = KeyPair::from_pem(&key)
            .map_err(|_| anyhow!("{} holds no PKCS #8 private key", key_path.display()))?;
        let matches = digest(parsed.subject_public_key_info()) == facts.key;
        ensure!(matches, "{} is not the key of {shown}", key_path.display());
        ensure!(
            facts.until_ms > wall_ms(),
            "{shown} expired at {}; make new credentials with `perstep credentials create`",
            facts.until()
        );
        let issuer = Issuer::from_ca_cert_der(&der, parsed)?;
        Ok(Self { pair: Pair { certificate, key, facts }, der, issuer })
    }

    pub fn advisor(&self, hosts: &[String]) -> Result<Pair> {
        self.sign(
            named("perstep advisor", hosts, self.until_ms())?,
            ExtendedKeyUsagePurpose::ServerAuth,
        )
    }

    pub fn client(&self, name: &str, role: Role) -> Result<Pair> {
        let mut params = named(name, &[], self.until_ms())?;
        params.distinguished_name.push(DnType::OrganizationalUnitName, role.name());
        self.sign(params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    /// No certificate outlives its authority, so the warning of its end covers both.
    fn until_ms(&self) -> i64 {
        self.pair.facts.until_ms.min(wall_ms() + LIFE)
    }

    /// The one purpose keeps a client from posing as the advisor, and the reverse.
    fn sign(
        &self,
        mut params: CertificateParams,
        purpose: ExtendedKeyUsagePurpose,
    ) -> Result<Pair> {
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Pair::of(&params.signed_by(&key, &self.issuer)?, &key)
    }
}

fn named(name: &str, hosts: &[String], until_ms: i64) -> Result<CertificateParams> {
    let at = |ms: i64| date_time_ymd(1970, 1, 1) + Duration::from_millis(ms.max(0).unsigned_abs());
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = (at(wall_ms() - BACKDATED), at(until_ms));
    Ok(params)
}
