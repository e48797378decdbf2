//! Pushes the metrics to an OpenTelemetry receiver, where one is configured.
//!
//! A push that fails is not repeated: every value is a level or a running total, so the next one
//! makes up for it.

pub(super) mod requests;
pub(super) mod send;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use perstep_agent::clock::wall_ms;
use tokio::time::{Instant, sleep_until};

use super::Metrics;
use super::sheet::{Labels, Sheet, Spec, counter};

const PUSHES: Spec = counter("perstep.advisor.otlp.pushes", "{push}", "OTLP pushes, by outcome.");

#[derive(Default)]
pub struct Pushes {
    sent: AtomicU64,
    failed: AtomicU64,
}

impl Pushes {
    pub fn put(&self, sheet: &mut Sheet) {
        for (outcome, count) in [("sent", &self.sent), ("failed", &self.failed)] {
            sheet.put(
                PUSHES,
                &Labels::default().with("outcome", outcome),
                count.load(Relaxed) as f64,
            );
        }
    }
}

pub async fn run(metrics: &Arc<Metrics>) {
    let (started_ms, mut config, mut fault) = (wall_ms(), metrics.config.clone(), None);
    loop {
        let found = config.wait_for(|config| config.otlp.is_some()).await.map(|c| c.otlp.clone());
        let Ok(Some(otlp)) = found else { return };
        let next = Instant::now() + Duration::from_secs(otlp.interval_seconds.get().into());
        let name = Some(config.borrow()).filter(|it| it.shares_store()).map(|it| it.name());
        let push = async {
            let mut all = metrics.collect(move |sheet| requests::of(sheet, started_ms)).await?;
            name.iter().for_each(|name| requests::name_instance(&mut all, name));
            send::send(&otlp, all).await
        };
        let outcome = push.await.err().map(|error| format!("{error:#}"));
        let Pushes { sent, failed } = &metrics.pushes;
        if outcome.is_some() { failed } else { sent }.fetch_add(1, Relaxed);
        match &outcome {
            same if *same == fault => {}
            Some(cause) => tracing::warn!("cannot push metrics to {}: {cause}", otlp.endpoint),
            None => tracing::info!("{} takes the metrics now", otlp.endpoint),
        }
        fault = outcome;
        let edited =
            async { config.wait_for(|config| config.otlp.as_ref() != Some(&otlp)).await.is_ok() };
        tokio::select! {
            () = sleep_until(next) => {}
            true = edited => {}
        }
    }
}
