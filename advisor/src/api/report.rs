//! Gathers from the store what a report is made of.

use perstep_proto::v1::{GetReportRequest, GetReportResponse, Report, Team};
use tonic::Status;

use super::examine::Examined;
use super::memory::{OUTCOMES_PERIOD, within};
use super::queries::{Queries, period};
use crate::analysis::jobs::Jobs;
use crate::period::{HOUR, Period, WEEK, floor};
use crate::report::{self, Previous, Sources};
use crate::store::Detail;

impl Queries {
    pub fn report(&self, request: GetReportRequest) -> Result<GetReportResponse, Status> {
        Ok(GetReportResponse {
            report: self.team_reports(&request, &[request.team.as_ref()])?.pop(),
        })
    }

    /// The report for each of these in place of the request's team, from one reading of the store.
    pub fn team_reports(
        &self,
        request: &GetReportRequest,
        teams: &[Option<&Team>],
    ) -> Result<Vec<Report>, Status> {
        let zone = report::time_zone(&request.time_zone).map_err(Status::invalid_argument)?;
        let mut named = teams.iter().copied().flatten();
        named.try_for_each(report::check_team).map_err(Status::invalid_argument)?;
        let mut period = period(request.period, self.now_ms, WEEK)?;
        if period.from > self.now_ms {
            return Err(Status::invalid_argument(
                "the period has not begun: give a start in the past",
            ));
        }
        // Widening both ends would put a ledger into two weeks wherever a week begins at half past.
        if request.period.is_some_and(|asked| asked.end_time.is_some()) {
            period = Period::new(floor(period.from, HOUR), floor(period.to, HOUR));
        }
        if period.ms() == 0 {
            let short = "the period is too short: a report is made of whole hours";
            return Err(Status::invalid_argument(short));
        }

        let hours @ Period { from, to } = period.widened(HOUR);
        let previous = || {
            let before = Period::new((from - hours.ms()).max(0), from);
            let books = self.job_books(before, Detail::Sums)?;
            let of_teams = teams.iter().any(Option::is_some);
            let records = if of_teams { self.records(&books)? } else { Jobs::default() };
            Ok(Previous::of(&books, &records, teams))
        };
        self.examine_beside(period, previous, |previous, examined| {
            let Examined { books, runs, advice, outcomes, .. } = examined;
            let (advice, outcomes) =
                (&advice, &within(Period::new(to - OUTCOMES_PERIOD, to), outcomes));
            let make = |(team, previous): (&Option<&Team>, _)| {
                report::make(&Sources { books, runs, previous, advice, outcomes }, *team, &zone)
            };
            Ok(teams.iter().zip(&previous).map(make).collect())
        })
    }
}
