//! The gRPC services for queries and decisions.

mod compare;
mod decide;
mod examine;
mod later;
mod memory;
mod paging;
mod plan;
mod profile;
mod queries;
mod report;
mod running;
mod series;
mod stored;
mod workload;

use std::sync::{Arc, Mutex, PoisonError};

use perstep_agent::clock::wall_ms;
use perstep_config::AdvisorConfig;
use perstep_proto::v1::decision_service_server::DecisionService;
use perstep_proto::v1::query_service_server::QueryService;
use perstep_proto::v1::*;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

pub use self::examine::Examined;
use self::later::{Later, Paged};
pub use self::memory::{DECISION, EXEMPTION, TRAIL};
#[cfg(test)]
pub use self::paging::Page;
pub use self::profile::Profile;
pub use self::queries::Queries;
#[cfg(test)]
pub use self::{paging::LARGEST_SIZE, queries::LONGEST_PERIOD, series::POINTS_PER_PAGE};
use crate::metrics::Intake;
use crate::store::Store;
use crate::summariser::Summariser;
use crate::turns::Turns;
use crate::words::count;

/// A query over a large fleet takes a core and much memory, so the rest wait their turn.
pub const AT_ONCE: usize = 4;

#[derive(Clone)]
pub struct Api {
    store: Arc<dyn Store>,
    summariser: Arc<Summariser>,
    config: watch::Receiver<AdvisorConfig>,
    intake: Arc<Intake>,
    turns: Arc<Turns>,
    later: Arc<Later>,
    /// Decisions and reviews read what they replace, so they go one at a time.
    writing: Arc<Mutex<()>>,
    /// Test messages go one round at a time, so that calls cannot pile up behind a silent server.
    testing: Arc<Semaphore>,
}

type Answer<T> = Result<Response<T>, Status>;

impl Api {
    pub fn new(
        store: Arc<dyn Store>,
        summariser: Arc<Summariser>,
        config: watch::Receiver<AdvisorConfig>,
    ) -> Self {
        let turns = Arc::new(Turns::new("queries", AT_ONCE));
        Self {
            store,
            summariser,
            config,
            intake: Arc::default(),
            turns,
            later: Arc::default(),
            writing: Arc::default(),
            testing: Arc::new(Semaphore::new(1)),
        }
    }

    /// Shows what `intake` counts of each node.
    pub fn with_intake(self, intake: Arc<Intake>) -> Self {
        Self { intake, ..self }
    }

    /// Remembers the advice as it stood at `at_ms`, and what had come of earlier advice by then.
    /// A past can be replayed by calling this for its times in order.
    pub async fn review(&self, at_ms: i64) -> Result<(), Status> {
        let review = |queries: &Queries, now_ms| {
            let (store, prices) = (queries.store.clone(), queries.prices.clone());
            Queries { store, prices, policy: queries.policy.clone(), now_ms }.review().map(drop)
        };
        self.write(Request::new(at_ms), review).await.map(drop)
    }

    /// Runs a query as the gRPC service does: in its turn, off the runtime and on fresh summaries.
    pub async fn query<A: Send + 'static>(
        &self,
        query: impl FnOnce(&Queries) -> Result<A, Status> + Send + 'static,
    ) -> Result<A, Status> {
        self.answer(Request::new(()), |queries, ()| query(queries)).await.map(Response::into_inner)
    }

    async fn page<R: Paged>(
        &self,
        request: Request<R>,
        pages: impl FnOnce(&Queries, R) -> Result<Vec<R::Page>, Status> + Send + 'static,
    ) -> Answer<R::Page> {
        if let Some(page) = self.later.take(request.get_ref()) {
            return Ok(Response::new(page));
        }
        let later = self.later.clone();
        let first = move |queries: &Queries, request: R| {
            Ok(later.keep(&request, pages(queries, request.clone())?))
        };
        self.answer(request, first).await
    }

    async fn write<Q: Send + 'static, A: Send + 'static>(
        &self,
        request: Request<Q>,
        change: fn(&Queries, Q) -> Result<A, Status>,
    ) -> Answer<A> {
        let writing = self.writing.clone();
        let alone = move |queries: &Queries, request| {
            let _writing = writing.lock().unwrap_or_else(PoisonError::into_inner);
            change(queries, request)
        };
        self.answer(request, alone).await
    }

    async fn answer<Q: Send + 'static, A: Send + 'static>(
        &self,
        request: Request<Q>,
        query: impl FnOnce(&Queries, Q) -> Result<A, Status> + Send + 'static,
    ) -> Answer<A> {
        let turn = self.turns.take().await?;
        let gone = CancellationToken::new();
        let _while_wanted = gone.clone().drop_guard();
        let (store, summariser) = (self.store.clone(), self.summariser.clone());
        let config = self.config.borrow().clone();
        let (prices, policy) = (config.price_book(), config.policy());
        let work = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            // What has been summarised can still be read while the disk is full.
            if let Err(error) = summariser.freshen() {
                tracing::warn!("answering from older summaries: {error:#}");
            }
            if gone.is_cancelled() {
                return Err(Status::cancelled("the client has gone"));
            }
            query(&Queries { store, prices, policy, now_ms: wall_ms() }, request.into_inner())
        });
        work.await.map_err(|error| queries::internal(error.into()))?.map(Response::new)
    }
}

#[tonic::async_trait]
impl QueryService for Api {
    async fn get_fleet(&self, request: Request<GetFleetRequest>) -> Answer<GetFleetResponse> {
        self.answer(request, Queries::fleet).await
    }

    async fn get_plan(&self, request: Request<GetPlanRequest>) -> Answer<GetPlanResponse> {
        self.answer(request, Queries::plan).await
    }

    async fn get_report(&self, request: Request<GetReportRequest>) -> Answer<GetReportResponse> {
        self.answer(request, Queries::report).await
    }

    async fn list_reports(
        &self,
        request: Request<ListReportsRequest>,
    ) -> Answer<ListReportsResponse> {
        let schedule = self.config.borrow().report.clone();
        let list = move |queries: &Queries, request| {
            let next_due_time = Some(queries.next_report(&schedule).map_err(queries::internal)?);
            Ok(ListReportsResponse { next_due_time, ..queries.reports(request)? })
        };
        self.answer(request, list).await
    }

    async fn get_stored_report(
        &self,
        request: Request<GetStoredReportRequest>,
    ) -> Answer<GetStoredReportResponse> {
        self.answer(request, Queries::stored_report).await
    }

    async fn list_nodes(&self, request: Request<ListNodesRequest>) -> Answer<ListNodesResponse> {
        let mut answer = self.answer(request, Queries::nodes).await?;
        for node in &mut answer.get_mut().nodes {
            let Some(info) = &node.info else { continue };
            node.rejected_readings = self.intake.rejected_of(&info.id);
            node.warnings.extend(self.intake.passed_over_of(&info.id).map(|times| {
                format!(
                    "the advisor has passed over a minute of its data {} since it started; its \
                     log says why",
                    count(times, "time")
                )
            }));
        }
        Ok(answer)
    }

    async fn list_jobs(&self, request: Request<ListJobsRequest>) -> Answer<ListJobsResponse> {
        self.page(request, Queries::job_pages).await
    }

    async fn get_job(&self, request: Request<GetJobRequest>) -> Answer<GetJobResponse> {
        self.answer(request, Queries::job).await
    }

    async fn list_recommendations(
        &self,
        request: Request<ListRecommendationsRequest>,
    ) -> Answer<ListRecommendationsResponse> {
        self.page(request, Queries::advice_pages).await
    }

    async fn compare(&self, request: Request<CompareRequest>) -> Answer<CompareResponse> {
        self.answer(request, Queries::compare).await
    }

    async fn list_exemptions(
        &self,
        request: Request<ListExemptionsRequest>,
    ) -> Answer<ListExemptionsResponse> {
        self.answer(request, Queries::exemptions).await
    }

    async fn list_outcomes(
        &self,
        request: Request<ListOutcomesRequest>,
    ) -> Answer<ListOutcomesResponse> {
        self.answer(request, Queries::outcomes).await
    }

    async fn list_series(&self, request: Request<ListSeriesRequest>) -> Answer<ListSeriesResponse> {
        self.answer(request, Queries::series).await
    }
}

#[tonic::async_trait]
impl DecisionService for Api {
    async fn accept_recommendation(
        &self,
        request: Request<AcceptRecommendationRequest>,
    ) -> Answer<AcceptRecommendationResponse> {
        self.write(request, Queries::accept).await
    }

    async fn snooze_recommendation(
        &self,
        request: Request<SnoozeRecommendationRequest>,
    ) -> Answer<SnoozeRecommendationResponse> {
        self.write(request, Queries::snooze).await
    }

    async fn dismiss_recommendation(
        &self,
        request: Request<DismissRecommendationRequest>,
    ) -> Answer<DismissRecommendationResponse> {
        self.write(request, Queries::dismiss).await
    }

    async fn reopen_recommendation(
        &self,
        request: Request<ReopenRecommendationRequest>,
    ) -> Answer<ReopenRecommendationResponse> {
        self.write(request, Queries::reopen).await
    }

    async fn exempt_workload(
        &self,
        request: Request<ExemptWorkloadRequest>,
    ) -> Answer<ExemptWorkloadResponse> {
        self.write(request, Queries::exempt).await
    }

    async fn unexempt_workload(
        &self,
        request: Request<UnexemptWorkloadRequest>,
    ) -> Answer<UnexemptWorkloadResponse> {
        self.write(request, Queries::unexempt).await
    }

    async fn send_test_message(
        &self,
        _: Request<SendTestMessageRequest>,
    ) -> Answer<SendTestMessageResponse> {
        let busy = |_| Status::aborted("a test message is being sent; try again when it is done");
        let turn = self.testing.clone().try_acquire_owned().map_err(busy)?;
        let config = self.config.borrow().clone();
        let sending = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            crate::delivery::send_test(&config, wall_ms())
        });
        let deliveries = sending.await.map_err(|error| queries::internal(error.into()))?;
        Ok(Response::new(SendTestMessageResponse { deliveries }))
    }
}
