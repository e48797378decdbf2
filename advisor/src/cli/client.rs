//! A client of the advisor that reads lists to their end.

use std::error::Error;

use anyhow::{Result, anyhow};
use perstep_config::text::printable;
use perstep_proto::transport::{ANSWER_DEADLINE, Connection, Fault};
use perstep_proto::v1::decision_service_client::DecisionServiceClient;
use perstep_proto::v1::query_service_client::QueryServiceClient;
use perstep_proto::v1::*;
use tokio::time::timeout;
use tonic::{Response, Status, Streaming};

use super::remote::Remote;

const PAGE_SIZE: u32 = 1000;
/// A page of jobs that each name a thousand nodes passes gRPC's usual limit.
const LARGEST_ANSWER: usize = 256 << 20;

pub struct Client {
    service: QueryServiceClient<Connection>,
    pub decisions: DecisionServiceClient<Connection>,
    period: Option<Period>,
}

pub fn answer<T>(outcome: Result<Response<T>, Status>) -> Result<T> {
    outcome.map(Response::into_inner).map_err(|status| {
        // The advisor's own words need no introduction.
        let lead = if status.source().is_some() { "cannot talk to the advisor: " } else { "" };
        anyhow!("{lead}{}", printable(&Fault::from(status).to_string()))
    })
}

/// A stream's next message. The whole stream may take any time.
pub async fn next<T>(stream: &mut Streaming<T>) -> Result<Option<T>> {
    let stopped =
        |fault: Fault| anyhow!("the advisor stopped answering: {}", printable(&fault.to_string()));
    let late = |_| stopped(Fault::silence(ANSWER_DEADLINE));
    let message = timeout(ANSWER_DEADLINE, stream.message()).await.map_err(late)?;
    message.map_err(|status| stopped(status.into()))
}

/// Asks for pages until there is no token, and joins them. Merging protobuf messages appends
/// their lists, and the rest, but for the token, is alike on every page.
async fn all_pages<T: prost::Message + Default>(
    token_of: fn(&mut T) -> &mut Option<String>,
    mut ask: impl AsyncFnMut(String) -> Result<Response<T>, Status>,
) -> Result<T> {
    let (mut all, mut token) = (T::default(), Some(String::new()));
    while let Some(page_token) = token {
        let mut page = answer(ask(page_token).await)?;
        token = token_of(&mut page).take();
        all.merge(&page.encode_to_vec()[..])?;
    }
    Ok(all)
}

impl Client {
    /// Connects, to ask about the time since `since_ms` or else each query's default period.
    pub async fn connect(advisor: &Remote, since_ms: Option<i64>) -> Result<Self> {
        let connection = advisor.connect().await?;
        let period = since_ms
            .map(|ms| Period { start_time: Some(crate::period::timestamp(ms)), end_time: None });
        Ok(Self {
            decisions: DecisionServiceClient::new(connection.clone()),
            service: QueryServiceClient::new(connection).max_decoding_message_size(LARGEST_ANSWER),
            period,
        })
    }

    pub async fn fleet(&mut self, by: Grouping) -> Result<GetFleetResponse> {
        answer(self.service.get_fleet(GetFleetRequest { period: self.period, by: by as i32 }).await)
    }

    pub async fn plan(&mut self, commit_discount: Option<f64>) -> Result<GetPlanResponse> {
        answer(self.service.get_plan(GetPlanRequest { period: self.period, commit_discount }).await)
    }

    pub async fn report(&mut self, request: GetReportRequest) -> Result<Report> {
        let made = answer(self.service.get_report(request).await)?.report;
        made.ok_or_else(|| anyhow!("the advisor sent no report"))
    }

    pub async fn job(&mut self, id: String) -> Result<GetJobResponse> {
        answer(self.service.get_job(GetJobRequest { id, period: self.period }).await)
    }

    pub async fn compare(&mut self, request: CompareRequest) -> Result<CompareResponse> {
        answer(self.service.compare(CompareRequest { period: self.period, ..request }).await)
    }

    pub async fn nodes(&mut self) -> Result<ListNodesResponse> {
        let request =
            |page_token| ListNodesRequest { period: self.period, page_size: PAGE_SIZE, page_token };
        all_pages(
            |page: &mut ListNodesResponse| &mut page.next_page_token,
            async |token| self.service.list_nodes(request(token)).await,
        )
        .await
    }

    pub async fn jobs(&mut self) -> Result<ListJobsResponse> {
        let request =
            |page_token| ListJobsRequest { period: self.period, page_size: PAGE_SIZE, page_token };
        all_pages(
            |page: &mut ListJobsResponse| &mut page.next_page_token,
            async |token| self.service.list_jobs(request(token)).await,
        )
        .await
    }

    pub async fn exemptions(&mut self) -> Result<ListExemptionsResponse> {
        let request = |page_token| ListExemptionsRequest { page_size: PAGE_SIZE, page_token };
        let ask = async |token| self.service.list_exemptions(request(token)).await;
        all_pages(|page: &mut ListExemptionsResponse| &mut page.next_page_token, ask).await
    }

    pub async fn reports(&mut self) -> Result<ListReportsResponse> {
        let request = |page_token| ListReportsRequest { page_size: PAGE_SIZE, page_token };
        let ask = async |token| self.service.list_reports(request(token)).await;
        all_pages(|page: &mut ListReportsResponse| &mut page.next_page_token, ask).await
    }

    pub async fn outcomes(&mut self) -> Result<ListOutcomesResponse> {
        let request = |page_token| ListOutcomesRequest {
            period: self.period,
            page_size: PAGE_SIZE,
            page_token,
        };
        let ask = async |token| self.service.list_outcomes(request(token)).await;
        all_pages(|page: &mut ListOutcomesResponse| &mut page.next_page_token, ask).await
    }

    pub async fn advice(&mut self) -> Result<ListRecommendationsResponse> {
        self.recommendations(false).await
    }

    /// The advice in force, or else the hidden advice.
    pub async fn recommendations(&mut self, hidden: bool) -> Result<ListRecommendationsResponse> {
        let request = |page_token| ListRecommendationsRequest {
            hidden,
            period: self.period,
            page_size: PAGE_SIZE,
            page_token,
        };
        let ask = async |token| self.service.list_recommendations(request(token)).await;
        all_pages(|page: &mut ListRecommendationsResponse| &mut page.next_page_token, ask).await
    }

    pub async fn series(&mut self, wanted: ListSeriesRequest) -> Result<ListSeriesResponse> {
        let request = |page_token| ListSeriesRequest {
            period: self.period,
            page_size: PAGE_SIZE,
            page_token,
            ..wanted.clone()
        };
        all_pages(
            |page: &mut ListSeriesResponse| &mut page.next_page_token,
            async |token| self.service.list_series(request(token)).await,
        )
        .await
    }
}
