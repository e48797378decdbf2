//! What both daemons need to run under systemd. Outside it, the notifications do nothing.

use std::time::Duration;
use std::{env, io};

use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::text::printable;

/// Logs to stderr at the level in `PERSTEP_LOG`, else at `default`.
pub fn log_to_stderr(default: Level) {
    let level = env::var("PERSTEP_LOG").ok().and_then(|name| name.parse().ok()).unwrap_or(default);
    let logger = tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(level);
    // A closed stderr must not take the daemon down.
    let logger = logger.with_target(false).log_internal_errors(false);
    // Messages quote the names of jobs and nodes, which must not forge a line or drive a terminal.
    let fields = debug_fn(|out, field, value| match printable(&format!("{value:?}")) {
        text if field.name() == "message" => out.write_str(&text),
        text => write!(out, "{field}={text}"),
    });
    let logger = logger.fmt_fields(fields.delimited(" "));
    // At `debug` the HTTP library would add several lines for each batch.
    let libraries = if level == Level::DEBUG { Level::INFO } else { level };
    let wanted = Targets::new().with_default(libraries).with_target("perstep", level);
    match env::var_os("JOURNAL_STREAM") {
        Some(_) => logger.without_time().finish().with(wanted).init(),
        None => logger.finish().with(wanted).init(),
    }
}

/// Tells systemd that start-up is complete.
pub fn ready() {
    notify(NotifyState::Ready);
}

/// Tells systemd that shutdown has begun.
pub fn stopping() {
    notify(NotifyState::Stopping);
}

/// Tells the watchdog that the daemon's main work goes on. Call it from that work, not beside it.
pub fn alive() {
    notify(NotifyState::Watchdog);
}

/// How often [`alive`] must be called. Absent without a watchdog.
pub fn watchdog_interval() -> Option<Duration> {
    sd_notify::watchdog_enabled().map(|timeout| timeout / 3)
}

fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}

/// Takes over SIGTERM and SIGINT at once, and gives a future that ends at the first of them.
pub fn termination() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
