//! The jobs that are running now, for metrics.

use perstep_proto::v1::{Fleet, Grouping, Job};
use tonic::Status;

use super::Queries;
use crate::analysis::{fleet, job};
use crate::period::{HOUR, MINUTE, Period, millis};
use crate::store::Detail;

/// A job that was not seen for this long has ended. Summaries can be a minute or two behind.
const ENDED: i64 = 3 * MINUTE;

impl Queries {
    /// The fleet and its running jobs, the costliest first, over this clock hour and the one before.
    pub fn running(&self) -> Result<(Fleet, Vec<Job>), Status> {
        let books =
            self.fleet_books(Period::new(self.now_ms - HOUR, self.now_ms), Detail::Ranks)?;
        let records = self.records(&books)?;
        let jobs = job::brief_runs(&books, &records).into_iter().map(|run| run.job);
        let runs =
            |job: &Job| job.last_seen.is_some_and(|seen| self.now_ms - millis(seen) <= ENDED);
        Ok((fleet::fleet(&books, &records, Grouping::Unspecified), jobs.filter(runs).collect()))
    }
}
