//! ClickHouse servers, a new database on them, and advisors that use it.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::{env, thread};

use crate::host::PATIENCE;
use crate::rig::Advisor;

const PREFIX: &str = "PERSTEP_TEST_CLICKHOUSE";

pub struct Database {
    pub name: String,
    /// By what follows [`PREFIX`] in their names.
    variables: BTreeMap<String, String>,
}

impl Database {
    fn new(variables: impl Iterator<Item = (String, String)>) -> Self {
        let ours = variables.filter_map(|(name, it)| Some((name.strip_prefix(PREFIX)?.into(), it)));
        let variables = BTreeMap::from_iter(ours);
        assert!(variables.contains_key(""), "{PREFIX} is not set; use tests/clickhouse.sh");
        Self { name: format!("test_{:016x}", fastrand::u64(..)), variables }
    }

    /// On the servers that the environment names.
    pub fn given() -> Self {
        Self::new(env::vars())
    }

    pub fn variable(&self, suffix: &str) -> &str {
        &self.variables[suffix]
    }

    /// Shard by shard.
    pub fn urls(&self) -> Vec<&str> {
        self.variable("").split(',').collect()
    }

    /// An advisor's configuration. `more` follows the keys of `[clickhouse]`.
    pub fn config(&self, name: &str, more: &str) -> String {
        let optional = [("cluster", "_CLUSTER"), ("credentials_file", "_CREDENTIALS")]
            .map(|(key, suffix)| Some(format!("{key} = '{}'\n", self.variables.get(suffix)?)));
        format!(
            "name = '{name}'\nstore = 'clickhouse'\n[clickhouse]\nurls = {:?}\ndatabase = '{}'\n{}{more}",
            self.urls(),
            self.name,
            String::from_iter(optional.into_iter().flatten()),
        )
    }

    /// The advisors "one" and "two". They start at once, so both set about making the tables.
    pub fn two_advisors(&self, more: &str) -> [Advisor; 2] {
        thread::scope(|scope| {
            ["one", "two"]
                .map(|name| scope.spawn(move || Advisor::start(&self.config(name, more))))
                .map(|starting| starting.join().unwrap())
        })
    }

    fn post(&self, server: usize, parameters: &str, sql: &str) -> Result<String, String> {
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let client = ureq::Agent::from(config.timeout_global(Some(PATIENCE)).build());
        let url = format!("{}/?wait_end_of_query=1{parameters}", self.urls()[server]);
        let mut answer = client.post(url).send(sql).map_err(|error| error.to_string())?;
        let text = answer.body_mut().read_to_string().map_err(|error| error.to_string())?;
        if answer.status().is_success() { Ok(text) } else { Err(text) }
    }

    /// The rows that one server answers, as text.
    #[track_caller]
    pub fn rows(&self, server: usize, sql: &str) -> Vec<Vec<String>> {
        let answer = self.post(server, &format!("&database={}", self.name), sql);
        let text = answer.unwrap_or_else(|error| panic!("{sql}\n{error}"));
        text.lines().map(|line| line.split('\t').map(str::to_owned).collect()).collect()
    }

    /// The sum of the numbers in an answer.
    #[track_caller]
    pub fn sum(&self, server: usize, sql: &str) -> f64 {
        self.rows(server, sql).iter().flatten().map(|it| it.parse::<f64>().unwrap()).sum()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        for server in 0..self.urls().len() {
            let _ = self.post(server, "", &format!("DROP DATABASE IF EXISTS {}", self.name));
        }
    }
}

/// Servers of a test's own, which `tests/clickhouse/serve.py` keeps until this is dropped.
pub struct Servers {
    keeper: Child,
    said: Lines<BufReader<ChildStdout>>,
    pub database: Database,
}

impl Servers {
    pub fn start(layout: &str) -> Self {
        let python = env::var("PERSTEP_TEST_PYTHON").expect("use tests/clickhouse.sh");
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/clickhouse/serve.py");
        let mut command = Command::new(python);
        command.args(["-B", script, "--obey", "--layout", layout]);
        let mut keeper = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut said = BufReader::new(keeper.stdout.take().unwrap()).lines();
        let exports = said.by_ref().map_while(|line| {
            let line = line.unwrap();
            let (name, value) = line.strip_prefix("export ")?.split_once('=')?;
            Some((name.to_owned(), value.trim_matches('\'').to_owned()))
        });
        let database = Database::new(exports);
        Self { keeper, said, database }
    }

    /// `kill` or `start`, and the numbers of servers. Returns when they are dead, or answer.
    pub fn order(&mut self, line: &str) {
        writeln!(self.keeper.stdin.as_ref().unwrap(), "{line}").unwrap();
        assert_eq!(self.said.next().unwrap().unwrap(), "done", "{line}");
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        // Their ports may soon be another's.
        self.database.variables.insert(String::new(), String::new());
        // This closes its input.
        let _ = self.keeper.wait();
    }
}
