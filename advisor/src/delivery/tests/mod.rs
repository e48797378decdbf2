//! An advisor's weekly report under a clock that the tests set.

mod failures;
mod mail;
mod receivers;
mod shared;
mod weeks;

use std::fs;
use std::path::PathBuf;

use perstep_proto::v1::{Delivery, DeliveryState, DestinationKind, Report, StoredReport};
use tempfile::TempDir;

use self::receivers::Hook;
use super::*;
use crate::period::{DAY, HOUR, MINUTE, Period, WEEK};
use crate::scenario::{Machine, START, Work};
use crate::store::sled::SledStore;

/// The first report of the default schedule after [`START`]: 2026-07-06 at 08:00 UTC.
const MONDAY: i64 = START + 5 * DAY + 8 * HOUR;

fn ms(time: &str) -> i64 {
    time.parse::<jiff::Timestamp>().unwrap().as_millisecond()
}

struct Rig {
    weekly: Weekly,
    config: AdvisorConfig,
    folder: TempDir,
}

impl Rig {
    /// An advisor that first starts at `now_ms`.
    fn new(settings: &str, now_ms: i64) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut rig = Self { weekly: Self::open(&folder), config: Default::default(), folder };
        rig.configure(settings);
        rig.tick(now_ms);
        rig
    }

    fn open(folder: &TempDir) -> Weekly {
        let store = Arc::new(SledStore::open(&folder.path().join("store")).unwrap());
        Weekly::new(store.clone(), Arc::new(Summariser::new(store)))
    }

    fn restart(self) -> Self {
        let Self { weekly, config, folder } = self;
        drop(weekly);
        Self { weekly: Self::open(&folder), config, folder }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn configure(&mut self, settings: &str) {
        fs::write(self.path("advisor.toml"), settings).unwrap();
        self.config = perstep_config::load(Some(&self.path("advisor.toml"))).unwrap();
        self.config.data_dir = self.path("store");
    }

    fn tick(&self, now_ms: i64) {
        for sending in self.weekly.tick(&self.config, now_ms, false, &|| true).unwrap() {
            sending.join().unwrap();
        }
    }

    /// Runs from `now_ms` for as long as a report waits for silent nodes.
    fn pass(&self, now_ms: i64) {
        self.tick(now_ms);
        self.tick(now_ms + MINUTE);
    }

    fn archive(&self) -> Archive<'_> {
        Archive(&*self.weekly.store)
    }

    fn entries(&self) -> Vec<StoredReport> {
        self.archive().entries().unwrap()
    }

    fn ids(&self) -> Vec<String> {
        self.entries().into_iter().map(|entry| entry.id).collect()
    }

    fn periods(&self) -> Vec<Period> {
        self.entries().iter().map(archive::period).collect()
    }

    fn body(&self, id: &str) -> Report {
        self.archive().body(id).unwrap().unwrap()
    }

    /// The first report's first delivery of a kind.
    fn delivery(&self, kind: DestinationKind) -> Delivery {
        self.entries().remove(0).deliveries.into_iter().find(|one| one.kind() == kind).unwrap()
    }
}

/// Ten minutes at [`START`], in which two users' jobs hold a device each.
fn machine() -> Machine {
    let job = |device, name: &str, user: &str| {
        let mut job = Work::new(name, [device], 0, 600);
        job.holder.user = user.into();
        job
    };
    let jobs = [job(0, "<!channel>\r\nBcc: x@example.com", "ada"), job(1, "other", "bob")];
    Machine { every: 10, ..Machine::new("NVIDIA H100 80GB HBM3", 2, 600, jobs) }
}

fn device_seconds(report: &Report) -> f64 {
    report.charges.iter().map(|charge| charge.device_seconds).sum()
}
