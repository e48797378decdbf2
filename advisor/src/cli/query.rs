//! The commands that ask an advisor.

use anyhow::Result;
use perstep_proto::v1::{GetJobResponse, Grouping, ListSeriesRequest};

use super::client::Client;
use super::remote::Remote;
use super::{Format, values};
use crate::render;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    advisor: Remote,
    /// A span such as 24h, or a date [default: 7d; for series 1h; for one job its whole life]
    #[arg(long, value_name = "WHEN", value_parser = values::since)]
    since: Option<i64>,
    #[command(flatten)]
    pub(super) format: Format,
}

#[derive(clap::Args)]
pub struct SeriesArgs {
    /// Such as duty, tensor_active, memory_used or power
    metric: String,
    /// Only the node with this name or id
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Only devices with this index or id
    #[arg(long, value_name = "ID")]
    device: Option<String>,
    #[command(flatten)]
    args: Args,
}

#[derive(clap::Args)]
pub struct FleetArgs {
    /// Divide the total by this
    #[arg(long, value_enum)]
    by: Option<By>,
    #[command(flatten)]
    args: Args,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    User,
    Account,
    Accelerator,
    Node,
}

impl Args {
    pub(super) async fn connect(&self) -> Result<Client> {
        Client::connect(&self.advisor, self.since).await
    }
}

pub async fn fleet(FleetArgs { by, args }: FleetArgs) -> Result<()> {
    let by = match by {
        None => Grouping::Unspecified,
        Some(By::User) => Grouping::User,
        Some(By::Account) => Grouping::Account,
        Some(By::Accelerator) => Grouping::Accelerator,
        Some(By::Node) => Grouping::Node,
    };
    let answer = args.connect().await?.fleet(by).await?;
    args.format.print("GetFleetResponse", &answer, |a| {
        a.fleet.iter().map(render::fleet::summary).collect()
    })
}

pub async fn nodes(args: Args) -> Result<()> {
    let answer = args.connect().await?.nodes().await?;
    args.format.print("ListNodesResponse", &answer, |a| render::fleet::nodes(&a.nodes))
}

pub async fn jobs(args: Args) -> Result<()> {
    let answer = args.connect().await?.jobs().await?;
    args.format.print("ListJobsResponse", &answer, |a| render::job::list(&a.jobs))
}

pub async fn job(id: String, args: Args) -> Result<()> {
    let answer = args.connect().await?.job(id).await?;
    args.format.print(
        "GetJobResponse",
        &answer,
        |GetJobResponse { job, recommendations, abstentions, hidden_count }| {
            let job: String = job.iter().map(render::job::detail).collect();
            let advice = render::decisions::in_force(recommendations, abstentions, *hidden_count);
            render::sections([job, advice])
        },
    )
}

pub async fn series(SeriesArgs { metric, node, device, args }: SeriesArgs) -> Result<()> {
    let (node, device) = (node.unwrap_or_default(), device.unwrap_or_default());
    let wanted = ListSeriesRequest { metric, node, device, ..ListSeriesRequest::default() };
    let answer = args.connect().await?.series(wanted).await?;
    args.format.print("ListSeriesResponse", &answer, |a| render::series::list(&a.series))
}
