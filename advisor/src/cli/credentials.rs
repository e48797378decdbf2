//! `perstep credentials`. It prints where secrets are, and never a secret.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use perstep_config::AdvisorConfig;
use tokio_rustls::rustls::pki_types::ServerName;

use super::print;
use crate::access::Role;
use crate::access::issue::{self, ADVISOR, AUTHORITY, Fleet};

/// The most that a certificate's common name may have.
const LONGEST_NAME: usize = 64;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make an authority, the advisor's certificate, and a token for each role
    Create {
        /// Where to put the folders authority, advisor, agent, read and admin
        dir: PathBuf,
        /// The names or IP addresses by which clients reach the advisor; loopback is always added
        #[arg(long, required = true, num_args = 1.., value_name = "NAME", value_delimiter = ',', value_parser = host)]
        host: Vec<String>,
    },
    /// Make another token or a client certificate, in the folder DIR/NAME
    Issue {
        /// The folder that `create` made
        dir: PathBuf,
        /// What to call it, in logs and when revoking it
        #[arg(value_parser = name)]
        name: String,
        /// What it may do
        #[arg(long)]
        role: Role,
        /// Make a client certificate, not a token
        #[arg(long)]
        certificate: bool,
    },
    /// Withdraw a token or a client certificate, and end the connections that use it
    Revoke {
        /// The folder that `create` made
        dir: PathBuf,
        /// What it was called; DIR/advisor/tokens lists the tokens
        name: String,
        /// Withdraw only the client certificate in FILE, which `issue` did not make
        #[arg(long, value_name = "FILE")]
        certificate: Option<PathBuf>,
    },
    /// Give the advisor a new key and certificate; clients need no change
    Renew {
        /// The folder that `create` made
        dir: PathBuf,
        /// The names or IP addresses by which clients reach the advisor [default: the present ones]
        #[arg(long, num_args = 1.., value_name = "NAME", value_delimiter = ',', value_parser = host)]
        host: Vec<String>,
    },
}

fn host(text: &str) -> Result<String, &'static str> {
    let bare = text.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
    if bare.parse().is_ok_and(|address: std::net::IpAddr| address.is_unspecified()) {
        return Err("that is an address to listen on; give the one that clients connect to");
    }
    let valid = ServerName::try_from(bare.as_str()).is_ok();
    valid.then_some(bare).ok_or("give a host name or an IP address, with no scheme or port")
}

fn name(text: &str) -> Result<String, String> {
    let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@".contains(c));
    match plain && text.starts_with(char::is_alphanumeric) && text.len() <= LONGEST_NAME {
        true => Ok(text.into()),
        false => Err(format!(
            "give up to {LONGEST_NAME} letters, digits and -_.@, beginning with a letter or a digit"
        )),
    }
}

pub fn run(command: Command) -> Result<()> {
    print(&match command {
        Command::Create { dir, host } => {
            let made = issue::create(&dir, &host)?;
            let hosts = made.hosts.join(", ");
            format!(
                "Made credentials for {hosts}. The advisor's certificate lasts until {}.\n\n{}",
                made.until(),
                next_steps(&dir, &host[0])
            )
        }
        Command::Issue { dir, name, role, certificate: false } => {
            Fleet::open(&dir)?.issue_token(&name, role)?;
            let folder = dir.join(name);
            format!(
                "Made a token with the {role} role in {}.\n{}",
                folder.display(),
                changed(&dir, "tokens")
            )
        }
        Command::Issue { dir, name, role, certificate: true } => {
            let (made, is_first) = Fleet::open(&dir)?.issue_certificate(&name, role)?;
            format!(
                "Made a client certificate with the {role} role in {}. It lasts until {}.\n{}",
                dir.join(name).display(),
                made.until(),
                if is_first { changed(&dir, "clients.crt") } else { String::new() }
            )
        }
        Command::Revoke { dir, name, certificate } => {
            // Not left to clap, which would repeat a token that was given in place of its name.
            self::name(&name).map_err(|rule| anyhow!("that is not a credential's name; {rule}"))?;
            let fleet = Fleet::open(&dir)?;
            let revoked = match certificate {
                Some(file) => {
                    format!("the certificate of {:?}", fleet.revoke_file(&name, &file)?.name)
                }
                None => fleet.revoke(&name).map(|()| name)?,
            };
            format!("Revoked {revoked}.\n{}", changed(&dir, "tokens"))
        }
        Command::Renew { dir, host } => {
            let made = Fleet::open(&dir)?.renew(&host)?;
            let (hosts, next) = (made.hosts.join(", "), changed(&dir, "tls.crt and tls.key"));
            format!("Renewed the certificate for {hosts}, until {}.\n{next}", made.until())
        }
    })
}

fn changed(dir: &Path, files: &str) -> String {
    format!(
        "An advisor that reads {} needs no restart. If it reads a copy, copy {files} there again.\n",
        dir.join(ADVISOR).display()
    )
}

fn next_steps(dir: &Path, host: &str) -> String {
    let port = AdvisorConfig::default().listen.port();
    let host = if host.contains(':') { format!("[{host}]") } else { host.into() };
    let url = format!("https://{host}:{port}");
    let [advisor, agent, read, admin, authority] =
        [ADVISOR, Role::Agent.name(), Role::Read.name(), Role::Admin.name(), AUTHORITY]
            .map(|name| dir.join(name).display().to_string());
    format!(
        "Copy each folder to where it is used, readable only by the user who runs the program.\n\n\
         The advisor:\n  perstep serve --listen 0.0.0.0:{port} --credentials {advisor}\n\
         Every node:\n  perstep-agent --advisor {url} --credentials {agent}\n\
         Queries, Prometheus and the dashboard, whose password is the token:\n  \
         perstep jobs --advisor {url} --credentials {read}\n\
         Decisions, imports and backups:\n  export PERSTEP_ADVISOR={url} PERSTEP_CREDENTIALS={admin}\n\n\
         Copy {authority} to none of them: its key signs certificates for any role.\n"
    )
}
