//! The advisor's settings. `examples/advisor.toml` explains each.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use perstep_proto::transport;
use serde::{Deserialize, Deserializer};

use crate::load::{Settings, checked, default_directory};
use crate::metrics::{MetricsConfig, OtlpConfig};
use crate::policy::{self, Policy, WorkloadFacts};
use crate::prices::{self, Lists, Midnight, OwnPrice, PriceBook, Provider, skypilot};
use crate::report::{self, ReportConfig};
use crate::store::{ClickHouseConfig, StoreKind};

/// The contents of `advisor.toml`.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct AdvisorConfig {
    /// Tells apart the advisors of a shared store. The host name when absent.
    #[serde(deserialize_with = "advisor_name")]
    pub name: Option<String>,
    pub listen: SocketAddr,
    /// The folder of the advisor's certificate and tokens, relative to this file's folder.
    pub credentials: Option<PathBuf>,
    /// Turns TLS off, and lets other machines reach `listen` all the same.
    pub insecure_plaintext: bool,
    /// Further names that an advisor without credentials answers to, in lower case.
    #[serde(deserialize_with = "host_names")]
    pub allowed_hosts: Vec<String>,
    pub data_dir: PathBuf,
    pub store: StoreKind,
    /// It may be given beside sled, as the target of a migration.
    pub clickhouse: ClickHouseConfig,
    /// For nodes that do not name their own.
    pub provider: Option<Provider>,
    pub region: Option<String>,
    /// Files or folders, relative to this file's folder.
    pub skypilot: Vec<PathBuf>,
    /// What they held when the settings were loaded.
    #[serde(skip)]
    pub lists: Lists,
    /// By node name or id.
    pub retired: BTreeMap<String, Midnight>,
    pub retention: Retention,
    pub metrics: MetricsConfig,
    pub otlp: Option<OtlpConfig>,
    #[serde(rename = "price", deserialize_with = "prices::distinct")]
    pub prices: Vec<OwnPrice>,
    pub advice: Policy,
    #[serde(rename = "workload", deserialize_with = "policy::workloads")]
    pub workloads: Vec<WorkloadFacts>,
    #[serde(deserialize_with = "report::whole")]
    pub report: ReportConfig,
}

impl Settings for AdvisorConfig {
    fn check(&self) -> Result<(), String> {
        if self.shares_store() && self.clickhouse.urls.is_empty() {
            return Err("store = \"clickhouse\" needs urls under [clickhouse]".into());
        }
        if self.shares_store() && self.report.has_destination() && self.report.sender.is_none() {
            return Err("with store = \"clickhouse\", one advisor must be named to send the weekly report; \
                 set sender under [report] to its name, which is its host name unless it is given one"
                .into());
        }
        Ok(())
    }

    fn anchor(&mut self, folder: &Path) {
        self.report.anchor(folder);
        let files =
            self.otlp.iter_mut().flat_map(|otlp| [&mut otlp.headers_file, &mut otlp.ca_file]);
        let ClickHouseConfig { credentials_file, ca_file, .. } = &mut self.clickhouse;
        let files = files.chain([&mut self.credentials, credentials_file, ca_file]);
        files.flatten().for_each(|file| *file = folder.join(&file));
    }

    fn named_files(&self, folder: &Path) -> Result<Vec<PathBuf>, String> {
        let found = |path: &PathBuf| {
            let home = std::env::home_dir().zip(path.strip_prefix("~").ok());
            skypilot::files(&home.map_or_else(|| folder.join(path), |(home, rest)| home.join(rest)))
        };
        Ok(self.skypilot.iter().map(found).collect::<Result<Vec<_>, _>>()?.concat())
    }

    fn take_files(&mut self, files: &[PathBuf]) -> Result<(), String> {
        let imports: Result<_, _> = files.iter().map(|file| skypilot::import(file)).collect();
        self.lists = Lists::new(imports?);
        Ok(())
    }
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

impl AdvisorConfig {
    pub fn name(&self) -> String {
        /// Read once, so that renaming the host does not change who sends the weekly report.
        static HOST: LazyLock<String> = LazyLock::new(host_name);
        self.name.clone().unwrap_or_else(|| HOST.clone())
    }

    pub fn check_name(name: &str) -> Result<String, String> {
        /// That of a host name.
        const LONGEST: usize = 253;
        let plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        match (1..=LONGEST).contains(&name.len()) && name.chars().all(plain) {
            true => Ok(name.into()),
            false => {
                Err(format!("an advisor's name is 1 to {LONGEST} letters, digits, -, _ and ."))
            }
        }
    }

    /// Whether other advisors may be using the store too.
    pub fn shares_store(&self) -> bool {
        self.store == StoreKind::ClickHouse
    }

    /// Whether this is the advisor that makes, sends and prunes its store's weekly reports.
    pub fn sends_reports(&self) -> bool {
        !self.shares_store() || self.report.sender.as_ref() == Some(&self.name())
    }

    /// What advice may propose, with what is stated about workloads.
    pub fn policy(&self) -> Policy {
        Policy { workloads: self.workloads.clone(), ..self.advice.clone() }
    }

    /// The prices that these settings put in force.
    pub fn price_book(&self) -> PriceBook {
        PriceBook {
            own: self.prices.clone(),
            provider: self.provider,
            region: self.region.clone(),
            lists: self.lists.clone(),
            retired: self.retired.clone(),
        }
    }
}

impl Default for AdvisorConfig {
    fn default() -> Self {
        Self {
            name: None,
            listen: transport::DEFAULT_ADDRESS.parse().expect("the default address is valid"),
            credentials: None,
            insecure_plaintext: false,
            allowed_hosts: Vec::new(),
            data_dir: default_directory("perstep"),
            store: StoreKind::default(),
            clickhouse: ClickHouseConfig::default(),
            provider: None,
            region: None,
            skypilot: Vec::new(),
            lists: Lists::default(),
            retired: BTreeMap::new(),
            retention: Retention::default(),
            metrics: MetricsConfig::default(),
            otlp: None,
            prices: Vec::new(),
            advice: Policy::default(),
            workloads: Vec::new(),
            report: ReportConfig::default(),
        }
    }
}

pub(crate) fn advisor_name<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<String>, D::Error> {
    checked(deserializer, |name: String| AdvisorConfig::check_name(&name).map(Some))
}

fn host_names<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let name = |text: String| match text.trim_end_matches('.') {
        name if !name.is_empty() && name.chars().all(plain) => Ok(name.to_ascii_lowercase()),
        _ => Err(format!("{text:?} is not a host name; give it with no scheme, port or wildcard")),
    };
    checked(deserializer, |names: Vec<String>| names.into_iter().map(name).collect())
}

/// How long each tier of the store is kept.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    #[serde(deserialize_with = "days::<_, 1>")]
    pub raw_days: u16,
    /// Evidence must outlive a week's report and a 48-hour backlog.
    #[serde(deserialize_with = "days::<_, 10>")]
    pub evidence_days: u16,
    #[serde(deserialize_with = "days::<_, 10>")]
    pub ledger_days: u16,
}

impl Default for Retention {
    fn default() -> Self {
        Self { raw_days: 3, evidence_days: 14, ledger_days: 400 }
    }
}

fn days<'de, D: Deserializer<'de>, const LEAST: u16>(deserializer: D) -> Result<u16, D::Error> {
    checked(deserializer, |days: u16| match days >= LEAST {
        true => Ok(days),
        false => Err(format!("{days} days is too short; this tier needs at least {LEAST}")),
    })
}
