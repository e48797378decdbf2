//! Who this machine is.

#[cfg(test)]
pub(crate) mod fuzz;
mod identity;

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use perstep_config::AgentConfig;
pub use perstep_config::host_name;
use perstep_config::prices::Provider;
use perstep_proto::v1::NodeInfo;

pub use self::identity::{Identity, identify};

/// Azure stamps this on every virtual machine. Its vendor and product are those of any Hyper-V.
const AZURE_ASSET_TAG: &str = "7783-7084-3265-9085-8269-3286-77";

/// Thirty-two random hex digits.
pub fn random_id() -> String {
    let mut bytes = [0; 16];
    // Machines that boot from one image could seed a generator alike.
    if File::open("/dev/urandom").and_then(|mut source| source.read_exact(&mut bytes)).is_err() {
        fastrand::fill(&mut bytes);
    }
    format!("{:032x}", u128::from_le_bytes(bytes))
}

/// Empty when the kernel does not say.
pub fn boot_id(root: &Path) -> String {
    first_line(&root.join("proc/sys/kernel/random/boot_id"))
}

/// All but the driver's version, which a source gives.
pub fn describe(id: &str, config: &AgentConfig, root: &Path) -> NodeInfo {
    let provider = config.provider.or_else(|| provider(root));
    NodeInfo {
        id: id.into(),
        name: config.node.clone().filter(|name| !name.is_empty()).unwrap_or_else(host_name),
        cluster: config.cluster.clone(),
        provider: provider.map(|provider| provider.to_string()).unwrap_or_default(),
        labels: config.labels.clone(),
        agent_version: env!("CARGO_PKG_VERSION").into(),
        ..NodeInfo::default()
    }
}

fn provider(root: &Path) -> Option<Provider> {
    let dmi = |name: &str| first_line(&root.join("sys/class/dmi/id").join(name));
    // Xen instances of EC2 name it only in a BIOS version such as "4.11.amazon".
    if dmi("sys_vendor") == "Amazon EC2" || dmi("bios_version").ends_with(".amazon") {
        Some(Provider::Aws)
    } else if dmi("product_name") == "Google Compute Engine" {
        Some(Provider::Gcp)
    } else {
        (dmi("chassis_asset_tag") == AZURE_ASSET_TAG).then_some(Provider::Azure)
    }
}

fn first_line(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default().lines().next().unwrap_or_default().trim().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn provider_of(config: &AgentConfig, dmi: &[(&str, &str)]) -> String {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("sys/class/dmi/id");
        fs::create_dir_all(&folder).unwrap();
        for (name, value) in dmi {
            fs::write(folder.join(name), format!("{value}\n")).unwrap();
        }
        describe("id", config, root.path()).provider
    }

    #[test]
    fn the_provider_comes_from_dmi_unless_it_is_configured() {
        let mut config = AgentConfig::default();
        assert_eq!(provider_of(&config, &[("sys_vendor", "Amazon EC2")]), "aws");
        assert_eq!(provider_of(&config, &[("product_name", "Google Compute Engine")]), "gcp");
        assert_eq!(provider_of(&config, &[("chassis_asset_tag", AZURE_ASSET_TAG)]), "azure");
        config.provider = Some(Provider::Lambda);
        assert_eq!(provider_of(&config, &[("sys_vendor", "Amazon EC2")]), "lambda");
    }

    #[test]
    fn a_desktop_hyper_v_is_not_azure() {
        let dmi = [("sys_vendor", "Microsoft Corporation"), ("product_name", "Virtual Machine")];
        assert_eq!(provider_of(&AgentConfig::default(), &dmi), "");
    }
}
