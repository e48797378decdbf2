//! Which model the chips are and how large their slice is, where sysfs does not say.

use std::fs;
use std::path::Path;

use perstep_config::catalog::{self, Accelerator, Family};

use super::reply::{Kind, Reply};
use crate::host::memory;

const GIB: f64 = (1u64 << 30) as f64;
/// v6e and v4 have the same nominal HBM, and v5p and a 7x core nearly so. Only the exact size that
/// these two report tells them apart.
const REPORTED_BYTES: [(&str, f64); 2] =
    [("tpu-v6e", 33_550_237_184.0), ("tpu-v5p", 102_803_439_616.0)];
/// Builds of libtpu reserve slightly different amounts.
const REPORTED_TOLERANCE_BYTES: f64 = GIB / 64.0;

/// The file that a TPU VM is given, whose lines read `KEY: 'value'`.
pub(crate) struct HostFile(String);

impl HostFile {
    pub fn read(root: &Path) -> Self {
        Self(fs::read_to_string(root.join("home/tpu-runtime/tpu-env")).unwrap_or_default())
    }

    pub fn value(&self, key: &str) -> Option<&str> {
        let mut pairs = self.0.lines().filter_map(|line| line.split_once([':', '=']));
        let value = pairs.find(|(name, _)| name.trim() == key)?.1;
        Some(value.trim().trim_matches(['\'', '"'])).filter(|value| !value.is_empty())
    }
}

/// What one informant says of the slice.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Slice {
    pub model: Option<&'static Accelerator>,
    /// On all its hosts.
    pub chips: Option<u32>,
}

impl Slice {
    /// From a name such as `v6e` or `v5p-128`. A GPU's name says nothing.
    pub fn named(name: &str) -> Self {
        Self {
            model: catalog::find(name).filter(|model| model.family == Family::Tpu),
            chips: catalog::slice(name).map(|(_, chips)| chips),
        }
    }

    pub fn of_host(root: &Path) -> Self {
        let file = HostFile::read(root);
        Self::described(file.value("ACCELERATOR_TYPE"), file.value("TOPOLOGY"))
    }

    /// From the environment of a process, given its folder in `/proc`.
    pub fn of_process(folder: &Path) -> Self {
        let bytes = memory::read(folder, "environ", memory::LONGEST_FILE_BYTES);
        let text = String::from_utf8_lossy(&bytes);
        let value = |key| text.split('\0').find_map(|pair| pair.strip_prefix(key));
        let slice = Self::described(value("TPU_ACCELERATOR_TYPE="), value("TPU_TOPOLOGY="));
        // These two confine a program to part of the slice.
        let bounded = || {
            let processes = volume(value("TPU_PROCESS_BOUNDS=")?)?;
            processes.checked_mul(volume(value("TPU_CHIPS_PER_PROCESS_BOUNDS=")?)?)
        };
        Self { chips: bounded().or(slice.chips), ..slice }
    }

    fn described(name: Option<&str>, topology: Option<&str>) -> Self {
        let slice = name.map(Self::named).unwrap_or_default();
        Self { chips: slice.chips.or_else(|| volume(topology?)), ..slice }
    }
}

/// The product of `4x4x8` or `2,2,1`.
fn volume(shape: &str) -> Option<u32> {
    let mut sides = shape.split(['x', ',']);
    let product = sides.try_fold(1u32, |all, side| all.checked_mul(side.trim().parse().ok()?));
    product.filter(|chips| *chips > 0)
}

/// The one model that can have given this reply, if there is only one.
pub fn model_from_memory(reply: &Reply) -> Option<&'static Accelerator> {
    let totals = reply.series(Kind::MemoryTotal);
    let bytes = totals.values().next()?.value;
    let exact = |(_, reported): &(_, f64)| (bytes - reported).abs() <= REPORTED_TOLERANCE_BYTES;
    if let Some((name, _)) = REPORTED_BYTES.into_iter().find(exact) {
        return catalog::find(name);
    }
    // The runtime keeps back up to a gibibyte.
    let nominally = |gib: f64| (gib - 1.0..=gib).contains(&(bytes / GIB));
    let duty_rows = reply.series(Kind::Duty).len();
    catalog::find(match () {
        _ if nominally(8.0) => "tpu-v2",
        _ if nominally(16.0) && duty_rows * 2 == totals.len() => "tpu-v3",
        _ if nominally(16.0) && duty_rows == totals.len() => "tpu-v5e",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_environment(variables: &str) -> Slice {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("environ"), variables.replace(' ', "\0")).unwrap();
        Slice::of_process(folder.path())
    }

    #[test]
    fn the_topology_gives_the_size_that_a_name_lacks() {
        let slice = of_environment("TPU_ACCELERATOR_TYPE=tpu-v5p-slice TPU_TOPOLOGY=4x4x8");
        assert_eq!(slice, Slice { model: catalog::find("tpu-v5p"), chips: Some(128) });
    }

    #[test]
    fn a_program_confined_to_one_chip_is_not_given_the_whole_slice() {
        let bounds = "TPU_PROCESS_BOUNDS=1,1,1 TPU_CHIPS_PER_PROCESS_BOUNDS=1,1,1";
        assert_eq!(of_environment(&format!("TPU_ACCELERATOR_TYPE=v4-64 {bounds}")).chips, Some(1));
    }

    #[test]
    fn nonsense_and_gpu_names_say_nothing() {
        for topology in ["", "0x4", "4xfour", "99999x99999x99999"] {
            let variables = format!("TPU_ACCELERATOR_TYPE=h100 TPU_TOPOLOGY={topology}");
            assert_eq!(of_environment(&variables), Slice::default(), "{topology}");
        }
    }
}
