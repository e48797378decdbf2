//! The query for what to rent next.

use perstep_proto::v1::{GetPlanRequest, GetPlanResponse};
use tonic::Status;

use super::queries::{Queries, internal, period};
use crate::period::WEEK;
use crate::planning::{self, Demands};
use crate::store::Detail;

impl Queries {
    pub fn plan(&self, request: GetPlanRequest) -> Result<GetPlanResponse, Status> {
        let discount = request.commit_discount.map(planning::check_discount).transpose();
        let discount = discount.map_err(Status::invalid_argument)?;
        let mut books = self.open_books(period(request.period, self.now_ms, WEEK)?)?;
        let mut demands = Demands::default();
        let read = self.store.fleet_ledgers(books.period, Detail::Whole, &mut |ledger| {
            books.add(ledger);
            demands.add(ledger, &self.prices);
        });
        read.map_err(internal)?;
        let advice = self.advice_in_force(&mut books)?.recommendations;
        Ok(GetPlanResponse { plan: Some(planning::plan(&books, &demands, &advice, discount)) })
    }
}
