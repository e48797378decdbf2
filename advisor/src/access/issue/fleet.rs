//! Edits the credentials of a fleet that has them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::authority::Authority;
use super::files::{ensure_absent, first_certificate, new_folder, read, replace};
use super::{
    ADVISOR, AUTHORITY, AUTHORITY_CERTIFICATE, AUTHORITY_KEY, HEADING, TOKEN, new_token,
    with_loopback,
};
use crate::access::Role;
use crate::access::certificate::Certificate;
use crate::access::folder::{CERTIFICATE, CLIENTS, KEY, TOKENS};
use crate::access::tokens::{self, Entry};
use crate::outbound::authorities;

/// The authority keeps a copy of each client's certificate, by which to revoke it.
fn record_name(client: &str) -> String {
    format!("issued-{client}.crt")
}

/// A fleet's folder, locked against other edits.
pub struct Fleet {
    root: PathBuf,
    advisor: PathBuf,
    /// The text of `tokens`, which is valid and ends a line.
    lines: String,
    _lock: File,
}

impl Fleet {
    pub fn open(root: &Path) -> Result<Self> {
        let advisor = root.join(ADVISOR);
        let lock = File::open(&advisor).with_context(|| {
            format!(
                "cannot open {}; give the folder that `perstep credentials create` made",
                advisor.display()
            )
        })?;
        // NFS locks no folder, and edits there go unguarded.
        let _ = lock.lock();
        let lines = read(&advisor.join(TOKENS))?;
        tokens::parse(&advisor.join(TOKENS), &lines)?;
        Ok(Self {
            root: root.into(),
            advisor,
            lines: lines.trim_end().to_owned() + "\n",
            _lock: lock,
        })
    }

    fn entries(&self) -> impl Iterator<Item = (&str, Option<Entry>)> {
        self.lines.split_inclusive('\n').map(|line| (line, Entry::parse(line).ok().flatten()))
    }

    fn record(&self, name: &str) -> PathBuf {
        self.root.join(AUTHORITY).join(record_name(name))
    }

    /// Makes a client's folder, then lets `admit` make it count; if that fails, it is removed.
    fn add_client(
        &self,
        name: &str,
        files: &[(&str, &str)],
        admit: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (folder, trust) = (self.root.join(name), self.advisor.join(AUTHORITY_CERTIFICATE));
        let listed = self.entries().any(|(_, entry)| entry.is_some_and(|it| it.name == name));
        ensure!(
            !listed && !self.record(name).exists() && name != AUTHORITY,
            "the name {name:?} is taken; choose another, such as {name}-2"
        );
        ensure_absent(&folder)?;
        // A certificate from a public authority comes without one.
        let trust = trust.exists().then(|| read(&trust)).transpose()?;
        let trust = trust.as_deref().map(|text| (AUTHORITY_CERTIFICATE, text));
        new_folder(&folder, &[files, trust.as_slice()].concat())?;
        admit().inspect_err(|_| drop(fs::remove_dir_all(&folder)))
    }

    pub fn issue_token(self, name: &str, role: Role) -> Result<()> {
        let (token, line) = new_token(name, role)?;
        let admit = || replace(&self.advisor, TOKENS, &(self.lines.clone() + &line), TOKENS);
        self.add_client(name, &[(TOKEN, &token)], admit)
    }

    /// Also says whether the authority had to be added to `clients.crt`.
    pub fn issue_certificate(self, name: &str, role: Role) -> Result<(Certificate, bool)> {
        let authority = Authority::open(&self.root.join(AUTHORITY))?;
        let (pair, clients) = (authority.client(name, role)?, self.advisor.join(CLIENTS));
        let trusted = if clients.exists() { read(&clients)? + "\n" } else { String::new() };
        // An advisor takes no damaged file, so what was added to one would not count.
        let is_new = trusted.trim().is_empty() || !authorities(&clients)?.contains(&authority.der);
        self.add_client(name, &[(CERTIFICATE, &pair.certificate), (KEY, &pair.key)], || {
            if is_new {
                replace(&self.advisor, CLIENTS, &(trusted + &authority.pair.certificate), TOKENS)?;
            }
            replace(
                &self.root.join(AUTHORITY),
                &record_name(name),
                &pair.certificate,
                AUTHORITY_KEY,
            )
        })?;
        Ok((pair.facts, is_new))
    }

    /// Revokes the tokens called `name`, and the certificate that was issued so.
    pub fn revoke(self, name: &str) -> Result<()> {
        let is_it = |entry: &Entry| entry.name == name && entry.role.is_some();
        let kept = self.entries().filter(|(_, entry)| !entry.as_ref().is_some_and(is_it));
        let lines: String = kept.map(|(line, _)| line).collect();
        let record = self.record(name);
        if record.exists() {
            return self.bar(lines, name, &first_certificate(&record)?);
        }
        ensure!(
            lines != self.lines,
            "{} lists no token of that name, and {} has no record of such a certificate; for one \
             from elsewhere, give --certificate FILE",
            self.advisor.join(TOKENS).display(),
            self.root.join(AUTHORITY).display()
        );
        replace(&self.advisor, TOKENS, if lines.is_empty() { HEADING } else { &lines }, TOKENS)
    }

    /// Revokes the client certificate in `file` and nothing else, and lists it as `name`.
    pub fn revoke_file(self, name: &str, file: &Path) -> Result<Certificate> {
        let certificate = first_certificate(file)?;
        ensure!(
            certificate.role.is_some(),
            "{} begins with the certificate of {:?}, which has no role and so is no client's; \
             give the client's {CERTIFICATE}. To withdraw an authority, take it out of {CLIENTS}",
            file.display(),
            certificate.name
        );
        self.bar(self.lines.clone(), name, &certificate)?;
        Ok(certificate)
    }

    /// Writes `lines` as the tokens, with one that bars the certificate.
    fn bar(&self, mut lines: String, name: &str, certificate: &Certificate) -> Result<()> {
        let digest = certificate.key;
        if !self.entries().any(|(_, entry)| entry.is_some_and(|it| it.digest == digest)) {
            lines += &Entry { role: None, name: name.into(), digest }.line();
        }
        replace(&self.advisor, TOKENS, &lines, TOKENS)
    }

    /// Gives the advisor a new key and certificate, for `hosts` or else those that it has.
    pub fn renew(self, hosts: &[String]) -> Result<Certificate> {
        let hosts = match hosts {
            [] => first_certificate(&self.advisor.join(CERTIFICATE))?.hosts,
            hosts => with_loopback(hosts),
        };
        let pair = Authority::open(&self.root.join(AUTHORITY))?.advisor(&hosts)?;
        replace(&self.advisor, KEY, &pair.key, KEY)?;
        replace(&self.advisor, CERTIFICATE, &pair.certificate, KEY)?;
        Ok(pair.facts)
    }
}
