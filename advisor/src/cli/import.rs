//! `perstep import`: loads recorded history into an advisor.

use anyhow::{Result, bail, ensure};
use perstep_config::prices::Provider;
use perstep_config::text::printable;
use perstep_proto::transport::{Connection, EARLIEST_MS};
use perstep_proto::v1::ingest_service_client::IngestServiceClient;
use perstep_proto::v1::query_service_client::QueryServiceClient;
use perstep_proto::v1::{Batch, GetFleetRequest, ListExemptionsRequest, Period, PushRequest};
use tonic::{Code, Response, Status};

use super::client::{answer, next};
use super::remote::Remote;
use super::{history, values};
use crate::period::{MINUTE, timestamp};

/// A query first summarises a backlog of this size, so the advisor never falls far behind.
const BATCHES_AT_ONCE: usize = 500;

#[derive(clap::Args)]
#[group(id = "import")]
pub struct Args {
    #[command(flatten)]
    advisor: Remote,
    /// The model of devices whose data names none that the catalog knows, such as h100
    #[arg(long, value_name = "NAME", value_parser = values::accelerator)]
    accelerator: Option<String>,
    /// Whose list prices apply: aws, azure, gcp or lambda
    #[arg(long, value_name = "NAME", value_parser = crate::compare::provider_named)]
    provider: Option<Provider>,
    #[command(flatten)]
    files: super::files::Args,
    #[command(flatten, next_help_heading = "From Prometheus")]
    history: history::Args,
}

pub async fn run(args: Args) -> Result<()> {
    if !args.history.is_given() {
        return super::files::import(args.files, args.accelerator, args.provider, &args.advisor)
            .await;
    }
    let defaults = args.history.defaults(args.provider, args.accelerator);
    history::import(args.history, defaults, &args.advisor).await
}

/// The advisor names the role of the one call, which is not enough for an import.
fn admitted<T>(outcome: Result<Response<T>, Status>) -> Result<()> {
    if let Err(status) = &outcome
        && matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied)
    {
        let why = printable(status.message().split("; this needs").next().unwrap_or_default());
        bail!("{why}; an import needs the admin role, so give --credentials that role's folder");
    }
    answer(outcome).map(drop)
}

/// Gives batches to an advisor.
pub struct Sender {
    ingest: IngestServiceClient<Connection>,
    queries: QueryServiceClient<Connection>,
}

impl Sender {
    pub async fn connect(advisor: &Remote) -> Result<Self> {
        let connection = advisor.connect().await?;
        // Tried first, so that a role with only one of the two rights leaves no half of an import.
        let mut ingest = IngestServiceClient::new(connection.clone());
        admitted(ingest.push(tokio_stream::empty()).await)?;
        let request = ListExemptionsRequest { page_size: 1, ..Default::default() };
        let mut queries = QueryServiceClient::new(connection);
        admitted(queries.list_exemptions(request).await)?;
        Ok(Self { ingest, queries })
    }

    /// Returns once the batches are durable and, unless the advisor is busy with a larger backlog,
    /// summarised. Sending a batch again changes nothing.
    pub async fn send(&mut self, batches: Vec<Batch>) -> Result<()> {
        let mut batches = batches.into_iter().peekable();
        while batches.peek().is_some() {
            let request = |batch: Batch| PushRequest { batch: Some(batch.clipped()), health: None };
            let some: Vec<_> = batches.by_ref().take(BATCHES_AT_ONCE).map(request).collect();
            let mut unanswered = some.len();
            let mut answers = answer(self.ingest.push(tokio_stream::iter(some)).await)?;
            while let Some(stored) = next(&mut answers).await? {
                if let Some(refusal) = stored.refusal {
                    bail!("the advisor refused a batch: {}", printable(&refusal));
                }
                unanswered = unanswered.saturating_sub(1);
            }
            ensure!(unanswered == 0, "the advisor stopped before it had stored everything");
            self.have_summarised().await?;
        }
        Ok(())
    }

    /// Any query does that. This one reads nothing, and depends on neither machine's clock.
    async fn have_summarised(&mut self) -> Result<()> {
        let [start_time, end_time] = [0, MINUTE].map(|ms| Some(timestamp(EARLIEST_MS + ms)));
        let period = Some(Period { start_time, end_time });
        let request = GetFleetRequest { period, ..Default::default() };
        answer(self.queries.get_fleet(request).await).map(drop)
    }
}
