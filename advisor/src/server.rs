//! The running advisor: one port for ingest, queries and pages, and the upkeep of the store behind it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use perstep_agent::clock::wall_ms;
use perstep_config::{AdvisorConfig, StoreKind, service};
use perstep_proto::transport::{KEEPALIVE_INTERVAL, KEEPALIVE_TIMEOUT};
use perstep_proto::v1::DESCRIPTORS;
use perstep_proto::v1::admin_service_server::AdminServiceServer;
use perstep_proto::v1::decision_service_server::DecisionServiceServer;
use perstep_proto::v1::query_service_server::QueryServiceServer;
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::transport::Server;

use crate::access::{self, Gate, Listener};
use crate::api::Api;
use crate::backup::Admin;
use crate::delivery::Weekly;
use crate::ingest::Ingest;
use crate::metrics::{Intake, Metrics};
use crate::store::Store;
use crate::store::clickhouse::ClickHouseStore;
use crate::store::sled::SledStore;
use crate::summariser::Summariser;
use crate::timekeeper::Timekeeper;
use crate::{migrate, web};

/// How often new facts are summarised and the store is maintained.
const UPKEEP: Duration = Duration::from_secs(60);
/// How often advice is remembered. It is less than the steady state that a new run needs to
/// replace the advice on the run before it.
const REVIEW: Duration = Duration::from_secs(15 * 60);
/// A review costs as much as a query, so on a large fleet it rests this many times as long as it ran.
const REVIEW_REST: u32 = 20;
/// How long clients get to finish at shutdown. Whatever was acknowledged is already on disk.
const GRACE: Duration = Duration::from_secs(3);
/// A health check needs no credentials, and holds only the name of a service.
const HEALTH_REQUEST_BYTES: usize = 1024;
/// A client needs one or two. A proxy that carries many clients opens another connection.
const STREAMS_PER_CONNECTION: u32 = 1024;

pub struct Advisor {
    pub address: SocketAddr,
    pub scheme: &'static str,
    pub summariser: Arc<Summariser>,
    pub api: Api,
    pub weekly: Arc<Weekly>,
    stopping: CancellationToken,
    serving: JoinHandle<Result<(), tonic::transport::Error>>,
}

impl Advisor {
    /// Opens the store and listens. Prices and retention follow `config` as it changes.
    pub async fn start(config: watch::Receiver<AdvisorConfig>) -> Result<Self> {
        let first = config.borrow().clone();
        let (listen, wanted) = (first.listen, first.clone());
        let gate = Arc::new(Gate::new(config.clone())?);
        let scheme = if gate.requires_tls { "https" } else { "http" };
        let store = spawn_blocking(move || open_store(&wanted)).await??;
        let listener = Listener::bind(listen, gate.clone())
            .with_context(|| format!("cannot listen on {listen}"))?;
        let address = listener.address;
        let (connections, accepting) = listener.split();
        let known = store.clone();
        let recall = spawn_blocking(move || {
            // Most nodes of a shared store are other advisors', and the metrics look them up anew.
            let nodes = if first.shares_store() { Ok(Vec::new()) } else { known.nodes() };
            let intake = Intake::new(nodes.unwrap_or_default(), wall_ms());
            Timekeeper::open(&*known, &first).map(|time| (Arc::new(time), Arc::new(intake)))
        });
        let (time, intake) = recall.await??;
        let summariser = Arc::new(Summariser::new(store.clone()).with_intake(intake.clone()));
        let api = Api::new(store.clone(), summariser.clone(), config.clone());
        let weekly = Arc::new(Weekly::new(store.clone(), summariser.clone()));
        let stopping = CancellationToken::new();
        let api = api.with_intake(intake.clone());
        let metrics =
            Metrics::new(intake.clone(), api.clone(), store.clone(), time.clone(), config.clone());

        let (health, health_service) = tonic_health::server::health_reporter();
        health.set_serving::<Ingest>().await;
        health.set_serving::<QueryServiceServer<Api>>().await;
        health.set_serving::<DecisionServiceServer<Api>>().await;
        health.set_serving::<AdminServiceServer<Admin>>().await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let ingest = Ingest::start(store.clone(), intake, time.clone(), stopping.clone());
        let grpc = Routes::new(health_service.max_decoding_message_size(HEALTH_REQUEST_BYTES))
            .add_service(AdminServiceServer::new(Admin::new(store.clone())))
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?)
            .add_service(ingest)
            .add_service(QueryServiceServer::new(api.clone()))
            .add_service(DecisionServiceServer::new(api.clone()));
        let routes = grpc
            .into_axum_router()
            .route_layer(axum::middleware::from_fn(web::only_grpc))
            // One line for each set of HTTP routes.
            .merge(web::routes(api.clone()))
            .merge(metrics.routes())
            .fallback(web::unrouted)
            // Last, so that it stands before every route.
            .layer(axum::middleware::from_fn_with_state(gate, access::guard));
        let server = Server::builder()
            .accept_http1(true)
            .max_concurrent_streams(STREAMS_PER_CONNECTION)
            .http2_keepalive_interval(Some(KEEPALIVE_INTERVAL))
            .http2_keepalive_timeout(Some(KEEPALIVE_TIMEOUT))
            .add_routes(routes.into())
            .serve_with_incoming_shutdown(connections, stopping.clone().cancelled_owned());

        background(&stopping, accepting);
        background(
            &stopping,
            upkeep(store.clone(), summariser.clone(), time.clone(), config.clone()),
        );
        background(&stopping, metrics.run());
        background(&stopping, watchdog(store.clone()));
        background(&stopping, reviews(api.clone(), time.clone()));
        background(&stopping, weekly.clone().run(config.clone(), time));
        Ok(Self {
            address,
            scheme,
            summariser,
            api,
            weekly,
            stopping,
            serving: tokio::spawn(server),
        })
    }

    /// The dashboard's URL, for a browser on this machine.
    pub fn dashboard(&self) -> String {
        match self.address.ip().is_unspecified() {
            true => format!("{}://localhost:{}/", self.scheme, self.address.port()),
            false => format!("{}://{}/", self.scheme, self.address),
        }
    }

    /// Serves until `signal`, then answers what is under way and stops.
    pub async fn serve_until(mut self, signal: impl Future<Output = ()>) -> Result<()> {
        tokio::select! {
            () = signal => {}
            outcome = &mut self.serving => return outcome?.context("the server failed"),
        }
        service::stopping();
        self.stopping.cancel();
        let _ = timeout(GRACE, async { tokio::join!(self.serving, self.weekly.close()) }).await;
        Ok(())
    }
}

fn open_store(config: &AdvisorConfig) -> Result<Arc<dyn Store>> {
    Ok(match config.store {
        StoreKind::Sled => Arc::new(SledStore::open(&config.data_dir)?),
        StoreKind::ClickHouse => {
            let store = ClickHouseStore::open(&config.clickhouse)?;
            migrate::refuse_unfinished(&store)?;
            Arc::new(store)
        }
    })
}

/// Runs a task until the advisor stops.
fn background(stopping: &CancellationToken, task: impl Future<Output = ()> + Send + 'static) {
    tokio::spawn(stopping.clone().run_until_cancelled_owned(task));
}

async fn upkeep(
    store: Arc<dyn Store>,
    summariser: Arc<Summariser>,
    time: Arc<Timekeeper>,
    config: watch::Receiver<AdvisorConfig>,
) {
    let mut ticks = interval(UPKEEP);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let (summariser, retention) = (summariser.clone(), config.borrow().retention);
        let (store, time) = (store.clone(), time.clone());
        let pass = spawn_blocking(move || {
            // Retention goes ahead even when summarising fails, since it is what makes room.
            let summarised = summariser.keep_up();
            summariser.maintain(time.now_ms(), retention).and(summarised).and(time.keep(&*store))
        });
        if let Err(error) = pass.await.unwrap_or_else(|panic| Err(panic.into())) {
            tracing::error!("upkeep of the store failed, and will be tried again: {error:#}");
        }
    }
}

async fn reviews(api: Api, time: Arc<Timekeeper>) {
    // The first waits for agents to return and for their backlog to be summarised.
    sleep(REVIEW / 3).await;
    loop {
        let began = Instant::now();
        if let Err(status) = api.review(time.now_ms()).await {
            tracing::error!("the advice was not remembered, and will be tried again: {status}");
        }
        sleep(REVIEW.max(began.elapsed() * REVIEW_REST)).await;
    }
}

/// Feeds systemd's watchdog for as long as the runtime runs and a store of its own answers. A restart
/// would not bring back a shared one, and would fail until that was back.
async fn watchdog(store: Arc<dyn Store>) {
    let Some(period) = service::watchdog_interval() else { return };
    let mut ticks = interval(period);
    loop {
        ticks.tick().await;
        let store = store.clone();
        let is_well = move || store.shared().is_some() || store.backlog(1).is_ok();
        if spawn_blocking(is_well).await.unwrap_or(false) {
            service::alive();
        }
    }
}
