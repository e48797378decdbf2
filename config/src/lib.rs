//! Configuration for both daemons, their ties to systemd, and the accelerator and price catalog.

mod advisor;
mod agent;
pub mod catalog;
#[cfg(test)]
mod fuzz;
mod kubernetes;
mod load;
mod metrics;
mod policy;
pub mod prices;
mod report;
pub mod service;
mod slurm;
mod sources;
mod step_pattern;
mod store;
pub mod text;
mod watch;

pub use advisor::{AdvisorConfig, Retention, host_name};
pub use agent::{AgentConfig, advisor_addresses};
pub use kubernetes::{ApiAddress, KubernetesConfig};
pub use load::{ConfigError, Settings, closest, load};
pub use metrics::{MetricsConfig, OtlpConfig, OtlpProtocol};
pub use policy::{Policy, WorkloadFacts};
pub use report::{
    MailAddress, ReportConfig, Smtp, SmtpSecurity, Team, Webhook, WebhookUrl, time_zone,
};
pub use slurm::{GpuOrder, SlurmConfig};
pub use sources::{MetricsUrl, SourcesConfig};
pub use step_pattern::StepPattern;
pub use store::{ClickHouseConfig, StoreKind};
pub use watch::{Watcher, watch};
