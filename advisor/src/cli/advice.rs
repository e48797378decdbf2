//! `perstep advice`: the list, the decisions on it, and what came of it.

use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;
use perstep_proto::v1::*;

use super::client::{Client, answer};
use super::remote::Remote;
use super::{Format, values};
use crate::render::decisions as render;

#[derive(clap::Args)]
#[command(mut_arg("json", |flag| flag.global(true)))]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    advisor: Remote,
    /// For lists: a span such as 24h, or a date [default: 7d; for outcomes 90d]
    #[arg(long, value_name = "WHEN", value_parser = values::since, global = true)]
    since: Option<i64>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
struct About {
    /// The recommendation's id, or its beginning
    id: String,
    /// Why, for whoever reads the list later
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    note: String,
}

#[derive(Subcommand)]
enum Action {
    /// Agree to a recommendation, and hold its prediction until a run shows the change
    Accept(About),
    /// Hide a recommendation for a time
    Snooze {
        #[command(flatten)]
        about: About,
        /// Such as 12h or 30d [default: 7d]
        #[arg(long = "for", value_name = "SPAN", value_parser = values::duration)]
        length: Option<Duration>,
    },
    /// Hide a recommendation until it is reopened
    Dismiss(About),
    /// Undo accept, snooze or dismiss
    Reopen {
        /// The recommendation's id, or its beginning
        id: String,
    },
    /// Give a workload no advice
    Exempt {
        /// Its name or key, or the id of one of its jobs or recommendations
        workload: String,
        /// Why, for whoever reads the list later
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        note: String,
    },
    /// Undo exempt
    Unexempt {
        /// Its name or key, or the id of one of its jobs or recommendations
        workload: String,
    },
    /// List the recommendations that are snoozed, dismissed, exempt or already taken
    Hidden,
    /// List the exempt workloads
    Exemptions,
    /// Show the savings achieved beside those predicted
    Outcomes,
}

pub async fn run(Args { action, advisor, since, format }: Args) -> Result<()> {
    let mut client = Client::connect(&advisor, since).await?;
    let Some(action) = action else {
        return format.print("ListRecommendationsResponse", &client.advice().await?, |a| {
            render::in_force(&a.recommendations, &a.abstentions, a.hidden_count)
        });
    };
    let service = &mut client.decisions;
    match action {
        Action::Accept(About { id, note }) => {
            let done =
                service.accept_recommendation(AcceptRecommendationRequest { id, note }).await;
            let name = "AcceptRecommendationResponse";
            format.print(name, &answer(done)?, |a| render::decided(&a.recommendation))
        }
        Action::Snooze { about: About { id, note }, length } => {
            let duration = length.map(TryInto::try_into).transpose()?;
            let request = SnoozeRecommendationRequest { id, note, duration };
            let done = answer(service.snooze_recommendation(request).await)?;
            let name = "SnoozeRecommendationResponse";
            format.print(name, &done, |a| render::decided(&a.recommendation))
        }
        Action::Dismiss(About { id, note }) => {
            let request = DismissRecommendationRequest { id, note };
            let done = answer(service.dismiss_recommendation(request).await)?;
            let name = "DismissRecommendationResponse";
            format.print(name, &done, |a| render::decided(&a.recommendation))
        }
        Action::Reopen { id } => {
            let done = service.reopen_recommendation(ReopenRecommendationRequest { id }).await;
            let name = "ReopenRecommendationResponse";
            format.print(name, &answer(done)?, |a| render::decided(&a.recommendation))
        }
        Action::Exempt { workload, note } => {
            let done = service.exempt_workload(ExemptWorkloadRequest { workload, note }).await;
            format.print("ExemptWorkloadResponse", &answer(done)?, |a| {
                render::exempted(&a.exemption, "is exempt from advice")
            })
        }
        Action::Unexempt { workload } => {
            let done = service.unexempt_workload(UnexemptWorkloadRequest { workload }).await;
            format.print("UnexemptWorkloadResponse", &answer(done)?, |a| {
                render::exempted(&a.exemption, "gets advice again")
            })
        }
        Action::Hidden => {
            let hidden = client.recommendations(true).await?;
            format.print("ListRecommendationsResponse", &hidden, |a| {
                render::hidden(&a.recommendations)
            })
        }
        Action::Exemptions => {
            let all = client.exemptions().await?;
            format.print("ListExemptionsResponse", &all, |a| render::exemptions(&a.exemptions))
        }
        Action::Outcomes => {
            format.print("ListOutcomesResponse", &client.outcomes().await?, render::outcomes)
        }
    }
}
