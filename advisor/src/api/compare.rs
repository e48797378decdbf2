//! The answer to `Compare`.

use perstep_proto::v1::compare_request::Baseline;
use perstep_proto::v1::{CompareRequest, CompareResponse};
use tonic::Status;

use super::queries::{Queries, internal, period};
use super::workload::week_of;
use crate::advice::workload;
use crate::analysis::job;
use crate::compare;
use crate::period::Period;
use crate::summariser::job_records;

impl Queries {
    pub fn compare(&self, request: CompareRequest) -> Result<CompareResponse, Status> {
        let Some(Baseline::JobId(id)) = &request.baseline else {
            return compare::typed(&request, &self.prices, self.now_ms)
                .map_err(Status::invalid_argument);
        };
        let id = self.find_job(id)?.id;
        let own = job_records(&*self.store, [&id]).map_err(internal)?;
        let absent = || Status::not_found(format!("job {id} has no ledger in that period"));
        let record = own.get(&id).ok_or_else(absent)?;
        // The workload's other runs count too: they give its memory peak, and measurements.
        let now_ms = self.now_ms.max(record.last_ms);
        let asked = period(request.period, now_ms, i64::MAX >> 1)?;
        let week = week_of(record, asked.to);
        let week = Period::new(week.from.max(asked.from).min(week.to), week.to);
        let (books, records) = self.workload_books(week, record)?;
        let runs = job::brief_runs(&books, &records);
        let mut workload = workload::group(&books, &runs, &self.policy).pop().ok_or_else(absent)?;
        workload.judged = runs.iter().find(|run| run.job.id == record.id).ok_or_else(absent)?;
        compare::job(&request, &workload, self.now_ms).map_err(Status::invalid_argument)
    }
}
