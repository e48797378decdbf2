//! Which store the advisor keeps its data in, and the `[clickhouse]` table.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::PathBuf;

use perstep_proto::transport::{is_loopback_host, may_hold_secret};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::load::checked;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum StoreKind {
    /// In `data_dir`, for one advisor.
    #[default]
    Sled,
    /// For any number of advisors.
    ClickHouse,
}

/// serde would quote a wrong value, which may be a URL with a password.
impl<'de> Deserialize<'de> for StoreKind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        checked(deserializer, |value: toml::Value| match value.as_str() {
            Some("sled") => Ok(Self::Sled),
            Some("clickhouse") => Ok(Self::ClickHouse),
            _ => Err("store is \"sled\" or \"clickhouse\"; addresses go under [clickhouse]".into()),
        })
    }
}

/// The `[clickhouse]` table.
#[derive(Clone, Debug, PartialEq)]
pub struct ClickHouseConfig {
    /// HTTP interfaces, tried in turn. None has a user, a query or a last slash.
    pub urls: Vec<String>,
    /// Letters, digits and `_`.
    pub database: String,
    /// The same and `-`. Absent for a single server.
    pub cluster: Option<String>,
    /// One line, `user:password`. It is read for each request, so it can be replaced at any time.
    pub credentials_file: Option<PathBuf>,
    /// Authorities to trust beside the system's.
    pub ca_file: Option<PathBuf>,
    /// An insert waits for a majority of a shard's replicas, and not for all.
    pub majority_quorum: bool,
}

impl Default for ClickHouseConfig {
    fn default() -> Self {
        let (urls, database) = (Vec::new(), "perstep".into());
        Self {
            urls,
            database,
            cluster: None,
            credentials_file: None,
            ca_file: None,
            majority_quorum: false,
        }
    }
}

/// The table as it is written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Table {
    #[serde(deserialize_with = "urls")]
    urls: Vec<Url>,
    #[serde(deserialize_with = "identifier::<_, false>")]
    database: Option<String>,
    #[serde(deserialize_with = "identifier::<_, true>")]
    cluster: Option<String>,
    credentials_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    majority_quorum: bool,
    /// Apart from the advisor's own, which would turn off TLS for agents too.
    insecure_plaintext: bool,
}

impl<'de> Deserialize<'de> for ClickHouseConfig {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OnlyTable)
    }
}

/// Refuses a string in the table's place without quoting it.
struct OnlyTable;

impl<'de> Visitor<'de> for OnlyTable {
    type Value = ClickHouseConfig;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a table")
    }

    fn visit_str<E: Error>(self, _: &str) -> Result<Self::Value, E> {
        Err(E::custom("write urls = [\"https://HOST:PORT\"] under [clickhouse]"))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        checked(MapAccessDeserializer::new(map), |table: Table| {
            let exposed = table.urls.iter().find(|url| url.is_exposed);
            if let Some(Url { text, .. }) = exposed.filter(|_| !table.insecure_plaintext) {
                return Err(format!(
                    "the data and the password would cross the network to {text} unencrypted; \
                     use https://, or set insecure_plaintext = true under [clickhouse]"
                ));
            }
            Ok(ClickHouseConfig {
                urls: table.urls.into_iter().map(|url| url.text).collect(),
                database: table.database.unwrap_or(ClickHouseConfig::default().database),
                cluster: table.cluster,
                credentials_file: table.credentials_file,
                ca_file: table.ca_file,
                majority_quorum: table.majority_quorum,
            })
        })
    }
}

struct Url {
    text: String,
    /// Whether it is plain HTTP to another machine.
    is_exposed: bool,
}

impl Url {
    fn parse(text: &str) -> Result<Self, String> {
        if may_hold_secret(text) {
            return Err("a URL holds a user, a password or a query; \
                        put user:password in credentials_file"
                .into());
        }
        let text = text.trim_end_matches('/');
        let malformed = || format!("write {text:?} as https://HOST:PORT or http://HOST:PORT");
        let (is_plain, rest) = match text.split_once("://") {
            Some(("https", rest)) => (false, rest),
            Some(("http", rest)) => (true, rest),
            _ => return Err(malformed()),
        };
        // A proxy may serve it under a path.
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let host = match authority.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => {
                port.parse::<u16>().map(|_| host).map_err(|_| malformed())?
            }
            _ => authority,
        };
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(ip) if ip.parse::<Ipv6Addr>().is_ok() => ip,
            None if is_made_of(host, "-._") => host,
            _ => return Err(malformed()),
        };
        if !path.is_empty() && !is_made_of(path, "-._~/") {
            return Err(malformed());
        }
        Ok(Self { text: text.into(), is_exposed: is_plain && !is_loopback_host(host) })
    }
}

/// Whether it is one or more letters, digits and `signs`.
fn is_made_of(text: &str, signs: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
}

fn urls<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Url>, D::Error> {
    checked(deserializer, |value| {
        let all = crate::load::strings(value).ok_or("write urls = [\"https://HOST:PORT\"]")?;
        all.iter().map(|text| Url::parse(text)).collect()
    })
}

fn identifier<'de, D: Deserializer<'de>, const DASHES: bool>(
    deserializer: D,
) -> Result<Option<String>, D::Error> {
    let (signs, words) = if DASHES { ("_-", "digits, _ and -") } else { ("_", "digits and _") };
    checked(deserializer, |name: String| match is_made_of(&name, signs) {
        true => Ok(Some(name)),
        false => Err(format!("{name:?} is not a plain name; use only letters, {words}")),
    })
}

#[cfg(test)]
mod tests;
