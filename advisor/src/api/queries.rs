//! The answers to queries. They block on the store.

use std::sync::Arc;

use perstep_config::Policy;
use perstep_config::prices::PriceBook;
use perstep_proto::v1::{self, *};
use tonic::Status;

use super::paging::Page;
use super::series;
use super::workload::week_of;
use crate::analysis::books::{Books, JobBook};
use crate::analysis::jobs::Jobs;
use crate::analysis::{fleet, job, namesakes};
use crate::decisions::Sorted;
use crate::parallel;
use crate::period::{DAY, HOUR, Period, WEEK, millis};
use crate::records::{JobRecord, NodeRecord};
use crate::store::{Detail, Store};
use crate::summariser::job_records;

/// The year 10000, where protobuf's timestamps end.
const END_OF_TIME_MS: i64 = 253_402_300_800_000;

/// A century, so that "since 1970" is allowed. Some answers take work for every hour asked.
pub const LONGEST_PERIOD: i64 = 36_525 * DAY;

/// Fewer digits would match much of a large store.
pub const SHORTEST_ID: usize = 4;

/// One query's view of the advisor.
pub struct Queries {
    pub store: Arc<dyn Store>,
    pub prices: PriceBook,
    pub policy: Policy,
    pub now_ms: i64,
}

pub fn internal(error: anyhow::Error) -> Status {
    tracing::error!("a query failed: {error:#}");
    Status::internal(format!("{error:#}"))
}

pub(super) fn period(
    asked: Option<v1::Period>,
    now_ms: i64,
    default_length: i64,
) -> Result<Period, Status> {
    let asked = asked.unwrap_or_default();
    let bounded = |time| millis(time).clamp(0, END_OF_TIME_MS);
    let to = asked.end_time.map_or(now_ms, bounded);
    let period = Period::new(asked.start_time.map_or((to - default_length).max(0), bounded), to);
    if period.ms() == 0 {
        return Err(Status::invalid_argument("the period must start before it ends"));
    }
    within_limit(period)
}

fn within_limit(period: Period) -> Result<Period, Status> {
    if period.ms() > LONGEST_PERIOD {
        let limit = format!("the period is over the limit of {} days", LONGEST_PERIOD / DAY);
        return Err(Status::invalid_argument(limit));
    }
    Ok(period)
}

impl Queries {
    /// Books that hold the silences, and no ledger yet.
    pub(super) fn open_books(&self, period: Period) -> Result<Books<'_>, Status> {
        let period = within_limit(period)?.widened(HOUR);
        Ok(Books::open(&self.prices, period, self.now_ms, self.store.nodes().map_err(internal)?))
    }

    /// The books of the whole fleet, or with the ledgers of some nodes alone.
    pub fn books(&self, period: Period, node_ids: Option<&[&str]>) -> Result<Books<'_>, Status> {
        if node_ids.is_none() {
            return self.fleet_books(period, Detail::Whole);
        }
        let mut books = self.open_books(period)?;
        self.store.ledgers(books.period, node_ids, &mut |it| books.add(&it)).map_err(internal)?;
        Ok(books)
    }

    /// Advice needs the whole of each ledger, and a job's figures need its ranks.
    pub fn fleet_books(&self, period: Period, needed: Detail) -> Result<Books<'_>, Status> {
        let mut books = self.open_books(period)?;
        self.store
            .fleet_ledgers(books.period, needed, &mut |it| books.add(it))
            .map_err(internal)?;
        Ok(books)
    }

    /// Books that are good for the jobs and the total alone.
    pub fn job_books(&self, period: Period, needed: Detail) -> Result<Books<'_>, Status> {
        let mut books = self.open_books(period)?;
        self.store
            .fleet_ledgers(books.period, needed, &mut |it| books.add_to_payers(it))
            .map_err(internal)?;
        Ok(books)
    }

    pub fn records(&self, books: &Books<'_>) -> Result<Jobs, Status> {
        job_records(&*self.store, books.jobs.keys()).map_err(internal)
    }

    fn listing(
        &self,
        asked: Option<v1::Period>,
        size: u32,
        token: &str,
        needed: Detail,
    ) -> Result<(Books<'_>, Page), Status> {
        let page = Page::parse(size, token, self.now_ms)?;
        Ok((self.fleet_books(period(asked, page.now_ms, WEEK)?, needed)?, page))
    }

    pub fn fleet(&self, request: GetFleetRequest) -> Result<GetFleetResponse, Status> {
        let books = self.fleet_books(period(request.period, self.now_ms, WEEK)?, Detail::Sums)?;
        let by_holder = matches!(request.by(), Grouping::User | Grouping::Account);
        let jobs = if by_holder { self.records(&books)? } else { Jobs::default() };
        Ok(GetFleetResponse { fleet: Some(fleet::fleet(&books, &jobs, request.by())) })
    }

    pub fn nodes(&self, request: ListNodesRequest) -> Result<ListNodesResponse, Status> {
        let (books, page) =
            self.listing(request.period, request.page_size, &request.page_token, Detail::Sums)?;
        let mut nodes: Vec<_> = books.nodes.iter().collect();
        nodes.sort_by_key(|(_, node)| node.record.name());
        let (nodes, next_page_token) = page.cut(nodes, |(id, _)| (*id).clone());
        Ok(ListNodesResponse {
            nodes: nodes.into_iter().map(|(_, node)| fleet::node(node)).collect(),
            next_page_token,
        })
    }

    /// The page asked for, and all after it.
    pub(super) fn job_pages(
        &self,
        request: ListJobsRequest,
    ) -> Result<Vec<ListJobsResponse>, Status> {
        let page = Page::parse(request.page_size, &request.page_token, self.now_ms)?;
        let books = self.job_books(period(request.period, page.now_ms, WEEK)?, Detail::Ranks)?;
        let records = self.records(&books)?;
        let pages = page.cut_all(job::costliest(&books, &records), |(_, record)| record.id.clone());
        let describe = |&&(book, record): &&(&JobBook, &JobRecord)| Job {
            aliases: Vec::new(),
            ..job::brief(book, record)
        };
        let all = Vec::from_iter(pages.iter().flat_map(|(jobs, _)| jobs));
        let mut described = parallel::map(&all, describe).into_iter();
        let respond = |(jobs, next_page_token): (Vec<_>, _)| ListJobsResponse {
            jobs: described.by_ref().take(jobs.len()).collect(),
            next_page_token,
        };
        Ok(pages.into_iter().map(respond).collect())
    }

    /// The page asked for, and all after it.
    pub(super) fn advice_pages(
        &self,
        request: ListRecommendationsRequest,
    ) -> Result<Vec<ListRecommendationsResponse>, Status> {
        let (mut books, page) =
            self.listing(request.period, request.page_size, &request.page_token, Detail::Whole)?;
        let Sorted { mut recommendations, mut abstentions, hidden } =
            self.advice_in_force(&mut books)?;
        let hidden_count = hidden.len() as u32;
        if request.hidden {
            (recommendations, abstentions) = (hidden, Vec::new());
        }
        let items = recommendations.into_iter().map(Ok).chain(abstentions.into_iter().map(Err));
        let pages = page.cut_all(items.collect(), |item: &Result<Recommendation, Abstention>| {
            item.as_ref().map_or_else(|none| none.job_id.clone(), |advice| advice.id.clone())
        });
        let respond = |(items, next_page_token): (Vec<_>, _)| {
            let mut response =
                ListRecommendationsResponse { next_page_token, hidden_count, ..Default::default() };
            for item in items {
                match item {
                    Ok(advice) => response.recommendations.push(advice),
                    Err(none) => response.abstentions.push(none),
                }
            }
            response
        };
        Ok(pages.into_iter().map(respond).collect())
    }

    #[cfg(test)]
    pub fn jobs(&self, request: ListJobsRequest) -> Result<ListJobsResponse, Status> {
        Ok(self.job_pages(request)?.remove(0))
    }

    #[cfg(test)]
    pub fn recommendations(
        &self,
        request: ListRecommendationsRequest,
    ) -> Result<ListRecommendationsResponse, Status> {
        Ok(self.advice_pages(request)?.remove(0))
    }

    pub(super) fn find_job(&self, id: &str) -> Result<JobRecord, Status> {
        if id.len() < SHORTEST_ID {
            return Err(Status::invalid_argument(format!(
                "give at least {SHORTEST_ID} characters of the job's id"
            )));
        }
        match <[JobRecord; 1]>::try_from(self.store.jobs(id).map_err(internal)?) {
            Ok([record]) => Ok(record),
            Err(none) if none.is_empty() => {
                Err(Status::not_found(format!("no job has the id {id:?}")))
            }
            Err(many) => Err(Status::invalid_argument(format!(
                "{} jobs have ids that begin {id:?}",
                many.len()
            ))),
        }
    }

    pub fn job(&self, request: GetJobRequest) -> Result<GetJobResponse, Status> {
        let id = self.find_job(&request.id)?.id;
        let own = job_records(&*self.store, [&id]).map_err(internal)?;
        let record =
            own.get(&id).ok_or_else(|| Status::not_found(format!("job {id} has expired")))?;
        let asked = period(request.period, self.now_ms.max(record.last_ms), i64::MAX >> 1)?;
        let absent =
            || Status::not_found(format!("job {} has no ledger in that period", record.id));
        let life = Period::new(record.first_ms, record.last_ms + 1)
            .widened(HOUR)
            .overlap(asked)
            .ok_or_else(absent)?;
        let node_ids: Vec<&str> = record.nodes.keys().map(String::as_str).collect();

        let job =
            job::runs(&self.books(life, Some(&node_ids))?, &own).pop().ok_or_else(absent)?.job;

        // Its advice is its workload's, whose other runs may have been on any node.
        let (books, records) = self.workload_books(week_of(record, asked.to), record)?;
        let Sorted { recommendations, abstentions, hidden } =
            self.workload_advice(&books, &job::brief_runs(&books, &records))?;
        let hidden_count = hidden.len() as u32;
        Ok(GetJobResponse { job: Some(job), recommendations, abstentions, hidden_count })
    }

    pub fn series(&self, request: ListSeriesRequest) -> Result<ListSeriesResponse, Status> {
        let metric = series::metric(&request.metric).map_err(Status::invalid_argument)?;
        // A token names a node and how many of its series have been sent.
        let (token, sent) =
            request.page_token.rsplit_once('+').unwrap_or((&request.page_token, "0"));
        let page = Page::parse(request.page_size, token, self.now_ms)?;
        let mut skip: usize =
            sent.parse().map_err(|_| Status::invalid_argument("the page token is damaged"))?;
        let period = period(request.period, page.now_ms, HOUR)?;

        let mut nodes = self.store.nodes().map_err(internal)?;
        let heard = |node: &&NodeRecord| node.life().and_then(|it| it.overlap(period)).is_some();
        let measured = nodes.iter().filter(|node| !node.is_imported());
        let shown = namesakes::names(measured.filter(heard).flat_map(|node| &node.info));
        nodes.retain(|node| request.node.is_empty() || node.answers_to(&request.node));
        if nodes.is_empty() && !request.node.is_empty() {
            return Err(Status::not_found(format!(
                "no node has the name or id {:?}",
                request.node
            )));
        }
        nodes.sort_by(|a, b| a.name().cmp(b.name()));
        let id = |node: &NodeRecord| node.id().to_owned();
        let (mut response, mut points) = (ListSeriesResponse::default(), 0);
        for position in page.start(&nodes, id)..nodes.len() {
            let mut found = series::of_node(&*self.store, &nodes[position], metric, period)
                .map_err(internal)?;
            found.retain(|(device, _)| {
                ["", &device.id, &device.index.to_string()].contains(&request.device.as_str())
            });
            for (sent, (_, mut series)) in
                found.into_iter().enumerate().skip(std::mem::take(&mut skip))
            {
                if response.series.len() == page.size || points >= series::POINTS_PER_PAGE {
                    response.next_page_token =
                        Some(format!("{}+{sent}", page.token_at(&nodes, position, id)));
                    return Ok(response);
                }
                points += series.points.len();
                series.node = nodes[position].info.as_ref().map_or(series.node, &shown);
                response.series.push(series);
            }
        }
        Ok(response)
    }
}
