//! The agent's settings. `examples/agent.toml` explains each.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use perstep_proto::transport::{self, Target};
use serde::{Deserialize, Deserializer};

use crate::catalog;
use crate::load::{Settings, checked, default_directory, strings};
use crate::prices::Provider;
use crate::{KubernetesConfig, SlurmConfig, SourcesConfig, StepPattern};

/// The contents of `agent.toml`.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct AgentConfig {
    /// At least one, as [`advisor_addresses`] gives them.
    #[serde(rename = "advisor", deserialize_with = "advisors")]
    pub advisors: Vec<String>,
    /// A folder, relative to this file's.
    pub credentials: Option<PathBuf>,
    /// Allows the token to go to another machine without TLS.
    pub insecure_plaintext: bool,
    pub state_dir: PathBuf,
    /// The host name when absent.
    pub node: Option<String>,
    pub cluster: String,
    /// Read from the machine's DMI data when absent.
    pub provider: Option<Provider>,
    /// The name as written, which may give a TPU slice's size too.
    #[serde(deserialize_with = "accelerator")]
    pub accelerator: Option<String>,
    /// libtpu's usual ports on this host when empty.
    #[serde(deserialize_with = "addresses")]
    pub tpu_endpoints: Vec<String>,
    #[serde(deserialize_with = "spool_size")]
    pub spool_max_mib: u32,
    #[serde(deserialize_with = "labels")]
    pub labels: BTreeMap<String, String>,
    pub sources: SourcesConfig,
    pub slurm: SlurmConfig,
    pub kubernetes: KubernetesConfig,
    #[serde(rename = "step_pattern")]
    pub step_patterns: Vec<StepPattern>,
}

impl Settings for AgentConfig {
    fn anchor(&mut self, folder: &Path) {
        self.credentials = self.credentials.take().map(|credentials| folder.join(credentials));
    }
}

impl AgentConfig {
    /// The advisors, with what to show them.
    pub fn targets(&self) -> Vec<Target> {
        let target = |address: &String| Target {
            address: address.clone(),
            credentials: self.credentials.clone(),
            insecure_plaintext: self.insecure_plaintext,
        };
        self.advisors.iter().map(target).collect()
    }
}

/// The addresses in what was typed, of which each may hold several between commas. They are checked,
/// and there is at least one.
pub fn advisor_addresses(typed: &[String]) -> Result<Vec<String>, String> {
    let mut addresses: Vec<String> = Vec::new();
    for text in typed {
        // A piece of a password would not be known for one, and the error would repeat it.
        let pieces = if transport::may_hold_secret(text) { 1 } else { usize::MAX };
        for address in text.splitn(pieces, ',').map(str::trim) {
            Target::at(address).check_address().map_err(|error| error.to_string())?;
            if addresses.iter().all(|known| known != address) {
                addresses.push(address.into());
            }
        }
    }
    if addresses.is_empty() { Err("name at least one advisor".into()) } else { Ok(addresses) }
}

impl Default for AgentConfig {
    fn default() -> Self {
        Self {
            advisors: vec![transport::DEFAULT_ADDRESS.into()],
            credentials: None,
            insecure_plaintext: false,
            state_dir: default_directory("perstep-agent"),
            node: None,
            cluster: String::new(),
            provider: None,
            accelerator: None,
            tpu_endpoints: Vec::new(),
            spool_max_mib: 1024,
            labels: BTreeMap::new(),
            sources: SourcesConfig::default(),
            slurm: SlurmConfig::default(),
            kubernetes: KubernetesConfig::default(),
            step_patterns: Vec::new(),
        }
    }
}

fn usable(address: String) -> Result<String, String> {
    transport::endpoint(&address).map(|_| address).map_err(|error| error.to_string())
}

fn advisors<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    checked(deserializer, |value| {
        advisor_addresses(&strings(value).ok_or("give an address, or a list of them, in quotes")?)
    })
}

fn addresses<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    checked(deserializer, |all: Vec<String>| all.into_iter().map(usable).collect())
}

fn accelerator<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    checked(deserializer, |name: String| catalog::require(&name).map(|_| Some(name)))
}

fn labels<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    checked(deserializer, |all| perstep_proto::limits::check_labels(&all).map(|()| all))
}

fn spool_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    checked(deserializer, |mib: u32| match mib {
        0 => Err("spool_max_mib must be at least 1".into()),
        _ => Ok(mib),
    })
}
