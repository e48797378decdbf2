//! The series that need the store. They are worked out in the background, and only on demand.

use std::fs;
use std::io;
use std::path::Path;

use perstep_agent::clock::wall_ms;
use perstep_proto::v1::{DeliveryState, Fleet, Job, StoredReport};
use tokio::task::spawn_blocking;

use super::sheet::{Labels, Sheet, Spec, gauge, level};
use super::{Metrics, jobs, omitted};
use crate::api::Queries;
use crate::delivery::archive::Archive;
use crate::period::{WEEK, millis, seconds};

/// Counting takes time, and a backlog of this size needs no finer number.
const MOST_COUNTED: usize = 1_000_000;

const TAKEN: Spec = gauge(
    "perstep.advisor.figures.timestamp",
    "s",
    "When the figures of the jobs and the fleet were worked out.",
);
const BACKLOG: Spec =
    level("perstep.advisor.backlog.batches", "{batch}", "Batches stored and not yet summarised.");
const STORE: Spec = level("perstep.advisor.store.usage", "By", "Size of the files in data_dir.");
const DELIVERIES: Spec = gauge(
    "perstep.advisor.report_deliveries",
    "{delivery}",
    "Deliveries of the last week's reports, and older ones that are still being tried, by state.",
);

/// Each part is absent where it could not be read.
#[derive(Default)]
pub struct Survey {
    pub taken_ms: i64,
    backlog: Option<usize>,
    store_bytes: Option<u64>,
    reports: Option<Vec<StoredReport>>,
    retrying: Option<usize>,
    running: Option<(Fleet, Vec<Job>)>,
}

impl Survey {
    pub async fn take(metrics: &Metrics) -> Self {
        let (store, folder) = (metrics.store.clone(), metrics.data_dir.clone());
        let (intake, is_shared) = (metrics.intake.clone(), metrics.config.borrow().shares_store());
        let measure = move || {
            if is_shared {
                // Where they cannot be read, their old times would make them all look silent.
                intake.compare_with(store.nodes().unwrap_or_default(), wall_ms());
            }
            let bytes = if is_shared { None } else { size(&folder).ok() };
            let backlog = store.backlog(MOST_COUNTED).ok().map(|backlog| backlog.batches);
            let archive = Archive(&*store);
            (backlog, bytes, archive.entries().ok(), archive.failing().ok())
        };
        let (backlog, store_bytes, reports, retrying) =
            spawn_blocking(measure).await.unwrap_or_default();
        // A query that fails is logged where it does.
        let running = metrics.api.query(Queries::running).await.ok();
        Self { taken_ms: wall_ms(), backlog, store_bytes, reports, retrying, running }
    }

    pub fn put(&self, sheet: &mut Sheet, max_jobs: usize) {
        let none = &Labels::default();
        sheet.put(BACKLOG, none, self.backlog.map(|batches| batches as f64));
        sheet.put(STORE, none, self.store_bytes.map(|bytes| bytes as f64));
        sheet.put(DELIVERIES, &none.with("state", "retrying"), self.retrying.map(|n| n as f64));
        for state in [DeliveryState::Sent, DeliveryState::Failed] {
            let count =
                self.reports.as_ref().map(|reports| deliveries(reports, state, self.taken_ms));
            sheet.put(DELIVERIES, &none.with_enum("state", state.as_str_name()), count);
        }
        let Some((fleet, running)) = &self.running else { return };
        sheet.put(TAKEN, none, seconds(self.taken_ms));
        jobs::put_fleet(
            sheet,
            fleet.total.as_ref().map_or(&[], |all| &all.ledger),
            fleet.simulated,
        );
        running.iter().take(max_jobs).for_each(|job| jobs::put(sheet, job));
        omitted(sheet, "job", running.len().saturating_sub(max_jobs));
    }
}

fn deliveries(reports: &[StoredReport], state: DeliveryState, now_ms: i64) -> f64 {
    let recent = |report: &&StoredReport| now_ms - report.create_time.map_or(0, millis) <= WEEK;
    let all = reports.iter().filter(recent).flat_map(|report| &report.deliveries);
    all.filter(|delivery| delivery.state() == state).count() as f64
}

/// Whatever retention removes meanwhile counts as nothing.
fn size(folder: &Path) -> io::Result<u64> {
    let of = |entry: fs::DirEntry| match entry.metadata()? {
        found if found.is_dir() => size(&entry.path()),
        found => Ok(found.len()),
    };
    Ok(fs::read_dir(folder)?.filter_map(|entry| entry.and_then(of).ok()).sum())
}

#[cfg(test)]
mod tests {
    use perstep_proto::v1::Delivery;

    use super::*;
    use crate::period::timestamp;

    #[test]
    fn a_failed_delivery_counts_for_a_week() {
        let states = [DeliveryState::Failed, DeliveryState::Sent];
        let reports = [StoredReport {
            create_time: Some(timestamp(0)),
            deliveries: states
                .map(|state| Delivery { state: state as i32, ..Delivery::default() })
                .into(),
            ..StoredReport::default()
        }];
        assert_eq!(states.map(|state| deliveries(&reports, state, WEEK)), [1.0, 1.0]);
        assert_eq!(states.map(|state| deliveries(&reports, state, 2 * WEEK)), [0.0, 0.0]);
    }
}
