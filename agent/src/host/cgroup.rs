//! The CPUs that a trainer may use, and the signs that they or its storage fall short.

use std::path::{Path, PathBuf};

use perstep_proto::v1::Metric;

use super::Readings;
use super::files::{field, number, read, status};

/// Where under `sys/fs/cgroup` each version may be mounted.
const V1_CPU_MOUNTS: [&str; 2] = ["cpu,cpuacct", "cpu"];
const V2_MOUNTS: [&str; 2] = ["unified", ""];

#[derive(Clone, Default, PartialEq)]
pub struct Limits {
    /// The list of allowed CPUs.
    affinity: Option<String>,
    /// The cgroup with the tightest quota, and that quota in cores.
    quota: Option<(PathBuf, f64)>,
    /// Its cgroup in version 2, which alone has pressure.
    unified: Option<PathBuf>,
}

/// The counters at the last report.
#[derive(Default)]
pub struct Counters {
    /// All scheduling periods, and the throttled ones.
    periods: Option<(u64, u64)>,
    /// Microseconds in which some task waited for a CPU, and for I/O.
    pressure: [Option<u64>; 2],
}

impl Limits {
    pub fn read(root: &Path, pid: u32) -> Self {
        let (process, mounts) = (root.join(format!("proc/{pid}")), root.join("sys/fs/cgroup"));
        let list = read(&process, "cgroup").unwrap_or_default();
        let path = |controller: &str| {
            let entries = list.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
            // A path with `..` lies outside the agent's cgroup namespace.
            let mut visible = entries.filter(|(_, path)| !path.contains("/.."));
            let (_, path) =
                visible.find(|(names, _)| names.split(',').any(|it| it == controller))?;
            Some(path.trim_start_matches('/'))
        };
        let folder = |names: [&str; 2], controller| {
            let path = path(controller)?;
            names.iter().map(|name| mounts.join(name).join(path)).find(|folder| folder.is_dir())
        };
        let unified = folder(V2_MOUNTS, "");
        let cpu = folder(V1_CPU_MOUNTS, "cpu").or_else(|| unified.clone());
        let lineage = cpu.iter().flat_map(|it| it.ancestors()).filter(|it| it.starts_with(&mounts));
        let quotas = lineage.filter_map(|folder| Some((folder.to_owned(), quota(folder)?)));
        let status = status(&process).unwrap_or_default();
        Self {
            affinity: field(&status, "Cpus_allowed_list:").map(String::from),
            quota: quotas.min_by(|a, b| a.1.total_cmp(&b.1)),
            unified,
        }
    }

    /// This trainer's part of the cores. `all` has the limits of every trainer, its own included.
    pub fn cores(&self, all: &[Self]) -> Option<f64> {
        let sharers =
            |same: &dyn Fn(&Self) -> bool| all.iter().filter(|it| same(it)).count() as f64;
        let allowed = cpu_count(self.affinity.as_deref()?)?;
        let allowed = allowed / sharers(&|other| other.affinity == self.affinity);
        let quota =
            self.quota.as_ref().map(|(_, cores)| cores / sharers(&|it| it.quota == self.quota));
        Some(quota.map_or(allowed, |quota| quota.min(allowed)))
    }

    /// Throttling and pressure in the `interval_ms` since `counters` were last moved on.
    pub fn report(&self, counters: &mut Counters, interval_ms: f64) -> Readings {
        let stat = self.quota.as_ref().and_then(|(folder, _)| read(folder, "cpu.stat"));
        let periods =
            stat.and_then(|it| number(&it, "nr_periods ").zip(number(&it, "nr_throttled ")));
        let pressure = ["cpu.pressure", "io.pressure"].map(|name| {
            let text = read(self.unified.as_ref()?, name)?;
            field(&text, "some ")?.rsplit_once("total=")?.1.parse::<u64>().ok()
        });
        let before = std::mem::replace(counters, Counters { periods, pressure });
        let added = |now: Option<u64>, before: Option<u64>| Some(now?.checked_sub(before?)? as f64);
        let throttled = periods.zip(before.periods).and_then(|(now, before)| {
            Some(added(Some(now.1), Some(before.1))? / added(Some(now.0), Some(before.0))?.max(1.0))
        });
        let [cpu, io] = [0, 1].map(|which| {
            added(pressure[which], before.pressure[which])
                .map(|us| (us / 1e3 / interval_ms).min(1.0))
        });
        vec![
            (Metric::CpuThrottled, throttled),
            (Metric::CpuPressure, cpu),
            (Metric::IoPressure, io),
        ]
    }
}

/// In cores. No limit is `max` in version 2 and -1 in version 1.
fn quota(folder: &Path) -> Option<f64> {
    let v1 = || Some(read(folder, "cpu.cfs_quota_us")? + " " + &read(folder, "cpu.cfs_period_us")?);
    let text = read(folder, "cpu.max").or_else(v1)?;
    let mut numbers = text.split_ascii_whitespace().map(|word| word.parse::<u64>().ok());
    Some(numbers.next()?? as f64 / numbers.next()?.filter(|period| *period > 0)? as f64)
}

/// The length of a list such as `0-3,8`.
fn cpu_count(list: &str) -> Option<f64> {
    let length = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(f64::from(last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?) + 1.0)
    };
    list.split(',').map(length).sum()
}
