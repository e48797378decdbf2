//! What a certificate says.

use std::net::IpAddr;

use anyhow::{Result, anyhow};
use x509_parser::extensions::GeneralName;

use super::Role;
use super::tokens::{Digest, digest};
use crate::period::{DAY, SECOND, timestamp};
use crate::render::moment;

/// Time enough for a person to renew a certificate.
const NOTICE: i64 = 30 * DAY;
/// A short-lived certificate is renewed by a program, usually with a third of its life left, so
/// it is overdue only in its last fifth.
const LAST_PART: i64 = 5;

#[derive(Clone)]
pub struct Certificate {
    pub name: String,
    /// Absent unless exactly one OU of the subject is a role.
    pub role: Option<Role>,
    pub hosts: Vec<String>,
    /// Of the public key. The whole certificate would not do for revoking it: its holder can
    /// rewrite an ECDSA signature into another that is as valid.
    pub key: Digest,
    from_ms: i64,
    pub until_ms: i64,
}

impl Certificate {
    pub fn parse(der: &[u8]) -> Result<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(der)
            .map_err(|_| anyhow!("the certificate is damaged"))?;
        let (subject, validity) = (parsed.subject(), parsed.validity());
        let units = subject.iter_organizational_unit();
        let roles: Vec<_> = units.filter_map(|unit| Role::named(unit.as_str().ok()?)).collect();
        let names = parsed.subject_alternative_name().ok().flatten();
        let name = subject.iter_common_name().find_map(|name| name.as_str().ok());
        Ok(Self {
            name: name.unwrap_or("unnamed").into(),
            role: roles.first().copied().filter(|_| roles.len() == 1),
            hosts: names.iter().flat_map(|it| &it.value.general_names).filter_map(host).collect(),
            key: digest(parsed.public_key().raw),
            from_ms: validity.not_before.timestamp() * SECOND,
            until_ms: validity.not_after.timestamp() * SECOND,
        })
    }

    pub fn until(&self) -> String {
        moment(Some(timestamp(self.until_ms)))
    }

    /// Present once it is time to renew.
    pub fn warning(&self, now_ms: i64) -> Option<String> {
        let notice = NOTICE.min((self.until_ms - self.from_ms) / LAST_PART);
        let verb = if now_ms < self.until_ms { "expires" } else { "expired" };
        (now_ms >= self.until_ms - notice)
            .then(|| format!("the certificate {:?} {verb} at {}", self.name, self.until()))
    }
}

fn host(name: &GeneralName<'_>) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.into()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            let address = v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
            address.ok().map(|address| address.to_string())
        }
        _ => None,
    }
}
