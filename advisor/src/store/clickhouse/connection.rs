//! Blocking requests to whichever of the configured servers answers.
//!
//! Every statement that the store sends can be repeated, so one that fails is tried on the next server.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use clickhouse::error::Error;
use clickhouse::{Client, RowOwned, RowRead, RowWrite};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use perstep_config::ClickHouseConfig;
use perstep_proto::transport::root_cause;
use prost::bytes::Bytes;
use tokio::runtime::{Handle, Runtime};
use tokio::task::block_in_place;
use tokio::time::timeout;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::outbound;

const CONNECT: Duration = Duration::from_secs(3);
/// No statement of the store's takes this long on a server that works.
const ANSWER: Duration = Duration::from_secs(60);
/// No new attempt begins after this, so that agents hear of a failure before they give up waiting.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// Less than the 3 s after which older servers close an idle connection.
const IDLE: Duration = Duration::from_secs(2);
/// Refusals that pass by themselves: another advisor's insert awaits its quorum, or the replica
/// that was asked has yet to fetch one.
const PASSING: [&str; 2] = ["Code: 286", "Code: 289"];
/// Errors can quote a whole statement.
const LONGEST_ERROR: usize = 400;
/// Rows are compressed and sent in pieces of this size.
const PIECE_BYTES: usize = 1 << 20;

pub struct Connection {
    pub config: ClickHouseConfig,
    client: Client,
    /// Counts failures, and so chooses the server.
    turn: AtomicUsize,
    handle: Handle,
    /// Present until it is dropped.
    runtime: Option<Runtime>,
}

fn client(ca_file: Option<&Path>) -> Result<Client> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(outbound::trusted(ca_file)?);
    let tls = ClientConfig::builder_with_provider(outbound::cryptography())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT));
    let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_idle_timeout(IDLE)
        .build(connector.enable_http1().wrap_connector(tcp));
    // Validation needs a newer server than the tests have. Waiting for the end of a query makes
    // its failure a status, where it would otherwise be text after some of the rows.
    Ok(Client::with_http_client(http).with_validation(false).with_setting("wait_end_of_query", "1"))
}

fn credentials(file: &Path) -> Result<(String, String)> {
    let shown = file.display();
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {shown}"))?;
    let line =
        Some(text.trim_end_matches(['\r', '\n'])).filter(|it| !it.contains(char::is_control));
    let pair = line.and_then(|line| line.split_once(':')).filter(|(user, _)| !user.is_empty());
    let (user, password) =
        pair.with_context(|| format!("{shown} must be one line, user:password"))?;
    Ok((user.into(), password.into()))
}

fn cause(error: &Error) -> String {
    match error {
        Error::BadResponse(text) => {
            text.lines().take(1).flat_map(str::chars).take(LONGEST_ERROR).collect()
        }
        Error::TimedOut => format!("no answer in {} s", ANSWER.as_secs()),
        other => match root_cause(other) {
            cause if cause.contains("UnknownIssuer") => {
                format!("{cause}; name its authority in clickhouse.ca_file")
            }
            cause => cause,
        },
    }
}

impl Connection {
    pub fn new(config: &ClickHouseConfig) -> Result<Self> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let client = client(config.ca_file.as_deref())?;
        let runtime = builder.worker_threads(1).thread_name("clickhouse").enable_all().build()?;
        Ok(Self {
            config: config.clone(),
            client,
            // Advisors that have the same list spread over it.
            turn: fastrand::usize(..=config.urls.len()).into(),
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        })
    }

    /// Applies a setting to all later statements.
    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.client.set_setting(name, value.to_string());
    }

    /// A table's name as SQL.
    pub fn name(&self, table: &str) -> String {
        format!("`{}`.{table}", self.config.database)
    }

    fn request<T>(&self, send: impl AsyncFn(Client) -> Result<T, Error>) -> Result<T> {
        let (urls, began, mut failures) = (&self.config.urls, Instant::now(), 0);
        let mut client = self.client.clone();
        if let Some(file) = &self.config.credentials_file {
            let (user, password) = credentials(file)?;
            client = client.with_user(user).with_password(password);
        }
        loop {
            let turn = self.turn.load(Ordering::Relaxed);
            let url = urls.get(turn % urls.len().max(1)).context("clickhouse.urls is empty")?;
            let attempt = async { timeout(ANSWER, send(client.clone().with_url(url))).await };
            let cause = match block_in_place(|| self.handle.block_on(attempt)) {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(error)) => cause(&error),
                Err(_) => cause(&Error::TimedOut),
            };
            self.turn.fetch_max(turn + 1, Ordering::Relaxed);
            let passes = PASSING.iter().any(|code| cause.contains(code));
            failures += usize::from(!passes);
            if failures > urls.len() || began.elapsed() > PATIENCE {
                return Err(anyhow!("ClickHouse at {url}: {cause}"));
            }
            sleep(Duration::from_millis(fastrand::u64(10..60)));
        }
    }

    pub fn execute(&self, sql: &str) -> Result<()> {
        self.request(async |client| client.query_raw(sql).execute().await)
    }

    /// The columns must be those of `T`, in its order and with its types.
    pub fn rows<T: RowOwned + RowRead>(&self, sql: &str) -> Result<Vec<T>> {
        self.request(async |client| client.query_raw(sql).fetch_all().await)
    }

    /// The answer of an aggregate, which some servers leave out where it is over no rows.
    pub fn value<T: RowOwned + RowRead + Default>(&self, sql: &str) -> Result<T> {
        Ok(self.rows(sql)?.pop().unwrap_or_default())
    }

    /// When it returns, a quorum of each shard's replicas has the rows.
    pub fn insert<T: RowOwned + RowWrite>(&self, table: &str, rows: &[T]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        self.request(async |client| {
            let mut insert = client.insert_unescaped::<T>(&self.name(table)).await?;
            for row in rows {
                insert.write(row).await?;
            }
            insert.end().await
        })
    }

    /// The same for rows that are already in the format `RowBinary`.
    pub fn insert_binary(&self, table: &str, columns: &str, rows: Bytes) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let sql = format!("INSERT INTO {} ({columns}) FORMAT RowBinary", self.name(table));
        self.request(async |client| {
            let mut insert = client.insert_formatted_with(&sql);
            for piece in rows.chunks(PIECE_BYTES) {
                insert.send(rows.slice_ref(piece)).await?;
            }
            insert.end().await
        })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // Waiting for its thread would not be allowed where the last owner is an async task.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_may_hold_colons_and_a_bad_file_is_named_but_not_quoted() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("credentials");
        fs::write(&file, "perstep:a:b c\r\n").unwrap();
        assert_eq!(credentials(&file).unwrap(), ("perstep".into(), "a:b c".into()));
        for text in ["secret", ":secret", "user:secret\nmore", ""] {
            fs::write(&file, text).unwrap();
            let refusal = credentials(&file).unwrap_err().to_string();
            assert_eq!(refusal, format!("{} must be one line, user:password", file.display()));
        }
    }
}
