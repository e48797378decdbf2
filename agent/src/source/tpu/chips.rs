//! Finds TPU chips among the PCI functions in sysfs.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, DirEntry};
use std::os::unix::fs::DirEntryExt;
use std::path::Path;

use perstep_config::catalog::{self, Accelerator};

const GOOGLE: &str = "0x1ae0";

/// A device file through which a process holds a chip.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Node {
    Accel(u32),
    Vfio(u32),
}

impl Node {
    /// The node that an open file's path names, if any.
    pub fn from_path(path: &str) -> Option<Self> {
        match path.strip_prefix("/dev/vfio/") {
            Some(group) => group.trim_start_matches("noiommu-").parse().ok().map(Self::Vfio),
            None => path.strip_prefix("/dev/accel")?.parse().ok().map(Self::Accel),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Chip {
    /// The PCI address of its first function.
    pub address: String,
    pub model: &'static Accelerator,
    /// Empty when no driver has the chip.
    pub nodes: Vec<Node>,
}

/// The functions of other vendors, which need not be read again. A GPU host has hundreds. One that
/// is plugged in at another's address has a new inode.
#[derive(Default)]
pub struct Foreign(HashSet<(OsString, u64)>);

/// The chips in the order of their device nodes, which is the order of libtpu's ids.
pub fn discover(root: &Path, foreign: &mut Foreign) -> Vec<Chip> {
    let functions = fs::read_dir(root.join("sys/bus/pci/devices")).into_iter().flatten().flatten();
    let known = std::mem::take(&mut foreign.0);
    let is_googles = |entry: &DirEntry| {
        let key = (entry.file_name(), entry.ino());
        let is_foreign = known.contains(&key)
            || match id(&entry.path(), "vendor") {
                Some(vendor) => vendor != GOOGLE,
                None => return false,
            };
        foreign.0.extend(is_foreign.then_some(key));
        !is_foreign
    };
    let functions: BTreeMap<_, _> = functions
        .filter(is_googles)
        .filter_map(|entry| {
            Some((entry.file_name().into_string().ok()?, (model(&entry.path())?, entry.path())))
        })
        .collect();

    let mut by_slot = BTreeMap::new();
    for (address, (model, folder)) in &functions {
        let slot = address.split('.').next();
        let rank = by_slot.len() as u32;
        let chip = by_slot.entry(slot).or_insert_with(|| Chip {
            address: address.clone(),
            model,
            nodes: Vec::new(),
        });
        if !matches!(model.name.as_str(), "tpu-v2" | "tpu-v3" | "tpu-v4") {
            chip.nodes.extend(vfio_group(folder).map(Node::Vfio));
        } else if chip.nodes.is_empty() {
            // The driver numbers chips as it probes them, in the order of their addresses.
            chip.nodes.push(Node::Accel(accel_number(folder).unwrap_or(rank)));
        }
    }
    let mut chips: Vec<Chip> = by_slot.into_values().collect();
    chips.sort_by_key(|chip| (chip.nodes.is_empty(), chip.nodes.first().copied()));
    chips
}

fn id(function: &Path, name: &str) -> Option<String> {
    Some(fs::read_to_string(function.join(name)).ok()?.trim().to_owned())
}

/// Google's network cards and disks have the same vendor as its chips.
fn model(function: &Path) -> Option<&'static Accelerator> {
    catalog::find(match id(function, "device")?.as_str() {
        "0x0027" => match id(function, "subsystem_device")?.as_str() {
            "0x004e" => "tpu-v2",
            "0x004f" => "tpu-v3",
            _ => return None,
        },
        "0x005e" => "tpu-v4",
        "0x0063" => "tpu-v5e",
        "0x0062" => "tpu-v5p",
        "0x006f" => "tpu-v6e",
        "0x0076" => "tpu-7x",
        _ => return None,
    })
}

fn vfio_group(function: &Path) -> Option<u32> {
    fs::read_link(function.join("iommu_group")).ok()?.file_name()?.to_str()?.parse().ok()
}

fn accel_number(function: &Path) -> Option<u32> {
    let mut entries = fs::read_dir(function.join("accel")).ok()?.flatten();
    entries.find_map(|entry| entry.file_name().to_str()?.strip_prefix("accel")?.parse().ok())
}

#[cfg(test)]
mod tests {
    use fake_tpu::Machine;

    use super::*;

    #[test]
    fn every_generation_is_found_with_its_nodes() {
        for (generation, second_chip) in [
            ("v2", vec![Node::Accel(1)]),
            ("v3", vec![Node::Accel(1)]),
            ("v4", vec![Node::Accel(1)]),
            ("v5e", vec![Node::Vfio(1)]),
            ("v5p", vec![Node::Vfio(1)]),
            ("v6e", vec![Node::Vfio(1)]),
            ("7x", vec![Node::Vfio(2), Node::Vfio(3)]),
        ] {
            let root = tempfile::tempdir().unwrap();
            Machine::new(root.path()).add_chips(generation, 4);
            let chips = discover(root.path(), &mut Foreign::default());
            assert_eq!(chips.len(), 4, "{generation}");
            assert_eq!(chips[1].model.name, format!("tpu-{generation}"));
            assert_eq!((&chips[1].address, &chips[1].nodes), (&Machine::address(1), &second_chip));
        }
    }

    #[test]
    fn chips_are_ranked_by_the_number_of_their_group() {
        let root = tempfile::tempdir().unwrap();
        let machine = Machine::new(root.path());
        machine.add_chips("v6e", 2);
        for (rank, group) in [(0, "../10"), (1, "../9")] {
            let folder = format!("sys/bus/pci/devices/{}", Machine::address(rank));
            machine.link(&format!("{folder}/iommu_group"), group);
        }
        assert_eq!(discover(root.path(), &mut Foreign::default())[0].address, Machine::address(1));
    }

    #[test]
    fn a_chip_that_takes_the_place_of_another_vendors_device_is_found() {
        let (root, mut foreign) = (tempfile::tempdir().unwrap(), Foreign::default());
        let function = root.path().join("sys/bus/pci/devices").join(Machine::address(0));
        fs::create_dir_all(&function).unwrap();
        fs::write(function.join("vendor"), "0x10de\n").unwrap();
        assert_eq!(discover(root.path(), &mut foreign), []);
        assert_eq!(foreign.0.len(), 1);
        fs::rename(&function, root.path().join("unplugged")).unwrap();
        Machine::new(root.path()).add_chips("v6e", 1);
        assert_eq!(discover(root.path(), &mut foreign).len(), 1);
    }

    #[test]
    fn the_vfio_container_is_not_a_chip() {
        assert_eq!(Node::from_path("/dev/vfio/vfio"), None);
        assert_eq!(Node::from_path("/dev/vfio/noiommu-3"), Some(Node::Vfio(3)));
    }
}
