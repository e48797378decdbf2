//! When the weekly report is sent, and to whom. `examples/advisor.toml` explains each setting.

mod mail;
mod schedule;
#[cfg(test)]
mod tests;
mod webhook;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use jiff::civil::Weekday;
use jiff::tz::TimeZone;
use serde::{Deserialize, Deserializer};

pub use self::mail::{MailAddress, Smtp, SmtpSecurity};
pub use self::schedule::time_zone;
pub use self::webhook::{Webhook, WebhookUrl};
use crate::load::checked;

/// A team's name is part of a file's name, which has 255 bytes.
const LONGEST_TEAM_NAME: usize = 80;

/// The `[report]` table.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct ReportConfig {
    /// The name of the one advisor of a shared store that makes and sends reports.
    #[serde(deserialize_with = "crate::advisor::advisor_name")]
    pub sender: Option<String>,
    #[serde(deserialize_with = "schedule::weekday")]
    pub weekday: Weekday,
    #[serde(deserialize_with = "schedule::hour")]
    pub hour: i8,
    #[serde(deserialize_with = "schedule::zone")]
    pub time_zone: TimeZone,
    /// Absent means `reports` in the data directory.
    pub directory: Option<PathBuf>,
    pub to: Vec<MailAddress>,
    pub webhook: Option<Webhook>,
    /// Authorities to trust beside the system's, for mail and webhooks.
    pub ca_file: Option<PathBuf>,
    #[serde(deserialize_with = "mail::smtp")]
    pub smtp: Option<Smtp>,
    #[serde(rename = "team")]
    pub teams: Vec<Team>,
}

impl Default for ReportConfig {
    fn default() -> Self {
        Self {
            sender: None,
            weekday: Weekday::Monday,
            hour: 8,
            time_zone: TimeZone::UTC,
            directory: None,
            to: Vec::new(),
            webhook: None,
            ca_file: None,
            smtp: None,
            teams: Vec::new(),
        }
    }
}

/// Those who get a report on their own jobs: the jobs of any of these accounts or users.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Team {
    #[serde(deserialize_with = "team_name")]
    pub name: String,
    #[serde(default)]
    pub accounts: Vec<String>,
    #[serde(default)]
    pub users: Vec<String>,
    #[serde(default)]
    pub to: Vec<MailAddress>,
    pub webhook: Option<Webhook>,
}

fn team_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    checked(deserializer, |name: String| {
        if name.trim().is_empty() || name.chars().count() > LONGEST_TEAM_NAME {
            return Err(format!("a team's name needs 1 to {LONGEST_TEAM_NAME} characters"));
        }
        match name.contains(char::is_control) {
            true => Err(format!("the team's name {name:?} holds a control character")),
            false => Ok(name),
        }
    })
}

/// Parses the table, and checks what no one value shows.
pub(crate) fn whole<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ReportConfig, D::Error> {
    checked(deserializer, |report: ReportConfig| {
        let mut recipients = report.teams.iter().flat_map(|team| &team.to).chain(&report.to);
        if let (Some(recipient), None) = (recipients.next(), &report.smtp) {
            return Err(format!("mail to {recipient} needs a server; add [report.smtp]"));
        }
        let mut names = BTreeSet::new();
        for Team { name, accounts, users, .. } in &report.teams {
            if !names.insert(name) {
                return Err(format!("two teams are named {name:?}"));
            }
            if accounts.is_empty() && users.is_empty() {
                return Err(format!("the team {name:?} has no jobs; give it accounts or users"));
            }
        }
        Ok(report)
    })
}

impl ReportConfig {
    /// Whether it names somewhere for reports to go, or a team to make them for.
    pub(crate) fn has_destination(&self) -> bool {
        self.directory.is_some()
            || !self.to.is_empty()
            || self.webhook.is_some()
            || !self.teams.is_empty()
    }

    /// Makes every path relative to the folder of the configuration file.
    pub(crate) fn anchor(&mut self, folder: &Path) {
        let webhooks = self.teams.iter_mut().map(|team| &mut team.webhook);
        let webhooks = webhooks.chain([&mut self.webhook]).flatten();
        let password = self.smtp.as_mut().and_then(|smtp| smtp.password_file.as_mut());
        let others = [self.directory.as_mut(), self.ca_file.as_mut(), password];
        for path in webhooks.map(Webhook::file_mut).chain(others).flatten() {
            *path = folder.join(&path);
        }
    }
}
