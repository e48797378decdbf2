//! Metrics of devices, jobs and both daemons, on `/metrics` and by OTLP.
//!
//! - A series exists only while its value is known and recent.
//! - The number of series and the length of labels are bounded, and what is left out is counted.
//! - A collection reads memory. What needs the store is surveyed in the background.

mod agents;
mod devices;
mod heard;
mod intake;
mod jobs;
mod otlp;
mod sheet;
mod survey;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use perstep_agent::clock::wall_ms;
use perstep_config::AdvisorConfig;
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

pub use self::intake::Intake;
#[cfg(test)]
pub use self::otlp::send::headers;
use self::sheet::{Labels, Sheet, Spec, gauge};
use self::survey::Survey;
use crate::api::Api;
use crate::period::{MINUTE, seconds};
use crate::store::Store;
use crate::timekeeper::Timekeeper;
use crate::turns::Turns;

/// The least time between surveys: that between two batches of an agent.
const SURVEY: Duration = Duration::from_secs(5);
/// A survey costs as much as a small query, so it rests this many times as long as it ran.
const SURVEY_REST: u32 = 20;
/// An older survey is not exported.
const SURVEY_LIFE: i64 = 5 * MINUTE;
/// How long a collection waits for a survey when it has none, well within a scrape's usual 10 s.
const SURVEY_PATIENCE: Duration = Duration::from_secs(2);
/// The longest rest, so that a large fleet's survey is replaced before it expires.
const LONGEST_REST: Duration = Duration::from_secs(120);

const OMITTED: Spec = gauge(
    "perstep.metrics.omitted",
    "",
    "Devices or jobs that are over the cap, and have no series.",
);
const CLOCK_DOUBT: Spec = gauge(
    "perstep.advisor.clock_doubt",
    "s",
    "How far the system clock is ahead of the time that retention and reports go by.",
);
const SENDER: Spec = gauge(
    "perstep.advisor.report_sender",
    "",
    "1 on the advisor that sends the weekly report, and 0 on others that share its store.",
);

fn omitted(sheet: &mut Sheet, kind: &str, count: usize) {
    sheet.put(OMITTED, &Labels::default().with("kind", kind), count as f64);
}

pub struct Metrics {
    intake: Arc<Intake>,
    api: Api,
    store: Arc<dyn Store>,
    time: Arc<Timekeeper>,
    config: watch::Receiver<AdvisorConfig>,
    data_dir: PathBuf,
    survey: watch::Sender<Arc<Survey>>,
    wanted: Notify,
    pushes: otlp::Pushes,
    /// A large fleet's collection takes a core and much memory, so they go one at a time.
    turn: Turns,
}

impl Metrics {
    pub fn new(
        intake: Arc<Intake>,
        api: Api,
        store: Arc<dyn Store>,
        time: Arc<Timekeeper>,
        config: watch::Receiver<AdvisorConfig>,
    ) -> Arc<Self> {
        let data_dir = config.borrow().data_dir.clone();
        let (survey, wanted, pushes) = Default::default();
        let turn = Turns::new("scrapes", 1);
        Arc::new(Self { intake, api, store, time, config, data_dir, survey, wanted, pushes, turn })
    }

    pub fn routes(self: &Arc<Self>) -> Router {
        Router::new().route("/metrics", get(scrape)).with_state(self.clone())
    }

    /// Surveys the store and pushes by OTLP, for ever.
    pub async fn run(self: Arc<Self>) {
        let surveys = async {
            loop {
                self.wanted.notified().await;
                let began = Instant::now();
                self.survey.send_replace(Arc::new(Survey::take(&self).await));
                sleep((began.elapsed() * SURVEY_REST).clamp(SURVEY, LONGEST_REST)).await;
            }
        };
        tokio::join!(surveys, otlp::run(&self));
    }

    /// Every series of this moment, as `encode` puts them.
    async fn collect<T: Send + 'static>(
        self: &Arc<Self>,
        encode: impl FnOnce(Sheet) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.wanted.notify_one();
        let mut surveys = self.survey.subscribe();
        let recent = surveys.wait_for(|survey| wall_ms() - survey.taken_ms <= SURVEY_LIFE);
        let survey =
            timeout(SURVEY_PATIENCE, recent).await.ok().and_then(|found| Some(found.ok()?.clone()));
        let (metrics, turn) = (self.clone(), self.turn.take().await?);
        let work = spawn_blocking(move || {
            let (_turn, config) = (turn, metrics.config.borrow().clone());
            let mut sheet = Sheet::default();
            metrics.intake.put(&mut sheet, &config, wall_ms());
            let doubt = metrics.time.doubted_ms().map_or(0.0, seconds);
            sheet.put(CLOCK_DOUBT, &Labels::default(), doubt);
            let sender = config.report.sender.as_deref().filter(|_| config.shares_store());
            let labels = Labels::default().with("advisor", &config.name());
            let labels = labels.with("sender", sender.unwrap_or_default());
            sheet.put(SENDER, &labels, f64::from(config.sends_reports()));
            if let Some(survey) = survey {
                survey.put(&mut sheet, config.metrics.max_jobs);
            }
            if config.otlp.is_some() {
                metrics.pushes.put(&mut sheet);
            }
            encode(sheet)
        });
        work.await?
    }
}

async fn scrape(State(metrics): State<Arc<Metrics>>) -> Response {
    let headers = [
        (CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    match metrics.collect(Sheet::text).await {
        Ok(text) => (headers, text).into_response(),
        Err(error) => match error.downcast_ref::<tonic::Status>() {
            Some(busy) => (StatusCode::SERVICE_UNAVAILABLE, format!("{}\n", busy.message())),
            None => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")),
        }
        .into_response(),
    }
}
