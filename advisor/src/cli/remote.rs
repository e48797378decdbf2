//! The flags by which every client command finds the advisor and proves who is asking.

use std::ffi::OsString;

use anyhow::{Error, Result, bail};
use perstep_config::advisor_addresses;
use perstep_config::text::printable;
use perstep_proto::transport::{Connection, DEFAULT_ADDRESS, Target};

// A doc comment here would replace the commands' help.
#[derive(clap::Args)]
pub struct Remote {
    /// The advisor's address. HOST:PORT means https if there are credentials. Of several,
    /// repeated or between commas, the first that can be reached is asked
    #[arg(long, value_name = "URL", env = "PERSTEP_ADVISOR", default_value = DEFAULT_ADDRESS)]
    #[arg(global = true, hide_env_values = true)]
    advisor: Vec<String>,
    /// A folder with a token or a client certificate, and the advisor's authority
    #[arg(long, value_name = "DIR", env = "PERSTEP_CREDENTIALS")]
    #[arg(global = true, hide_env_values = true)]
    credentials: Option<OsString>,
    /// Allow the token to go to an http:// address on another machine
    #[arg(long, global = true)]
    insecure_plaintext: bool,
}

impl Remote {
    /// With no credentials.
    pub fn at(address: &str) -> Self {
        Self { advisor: vec![address.into()], credentials: None, insecure_plaintext: false }
    }

    /// As it was typed.
    pub fn address(&self) -> String {
        self.advisor.join(",")
    }

    pub async fn connect(&self) -> Result<Connection> {
        // An empty value turns off the environment's.
        let credentials = self.credentials.clone().filter(|it| !it.is_empty()).map(Into::into);
        let (mut faults, mut remedy) = (Vec::new(), None);
        for address in advisor_addresses(&self.advisor).map_err(Error::msg)? {
            let (credentials, insecure_plaintext) = (credentials.clone(), self.insecure_plaintext);
            let target = Target { address, credentials, insecure_plaintext };
            match target.connect().await {
                Ok(connection) => return Ok(connection),
                Err(fault) => {
                    faults.push(format!("{target}: {}", printable(&fault.cause)));
                    remedy = remedy.or(fault.remedy);
                }
            }
        }
        let remedy = remedy.unwrap_or("start `perstep serve`, or give --advisor");
        bail!("cannot reach the advisor at {}; {remedy}", faults.join("; nor at "))
    }
}
