//! `perstep backup`, `restore` and `verify`.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use perstep_config::{AdvisorConfig, service};
use perstep_proto::v1::StreamBackupRequest;
use perstep_proto::v1::admin_service_client::AdminServiceClient;
use tokio::task::spawn_blocking;

use super::client::{answer, next};
use super::remote::Remote;
use super::{print, say};
use crate::backup::{self, Findings};
use crate::store::sled::SledStore;
use crate::words::count;

/// One lost database can cause thousands of faults.
const FAULTS_SHOWN: usize = 50;

#[derive(clap::Args)]
pub struct BackupArgs {
    /// The file to make. It must not exist
    file: PathBuf,
    /// Read the store in this directory, whose advisor is stopped, instead of asking an advisor
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    advisor: Remote,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// A file that `perstep backup` made
    file: PathBuf,
    /// An empty or absent directory [default: /var/lib/perstep for root, else ~/.local/state/perstep]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct VerifyArgs {
    /// A backup, or the data directory of a stopped advisor
    path: PathBuf,
}

pub async fn backup(BackupArgs { file, data_dir, advisor }: BackupArgs) -> Result<()> {
    let (termination, shown) = (service::termination()?, file.display());
    ensure!(file.symlink_metadata().is_err(), "{shown} exists, and a backup replaces nothing");
    let unwritable = || format!("cannot write {shown}");
    let folder = file.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    // It has mode 0600, and is removed unless it is given its name.
    let draft = tempfile::Builder::new().prefix(".perstep-backup-").tempfile_in(folder);
    let draft = draft.with_context(unwritable)?;
    let (mut out, written) = (draft.as_file().try_clone()?, draft.reopen()?);
    let make = async {
        if let Some(data_dir) = data_dir {
            let write = move || backup::write(&SledStore::open_existing(&data_dir)?, out);
            spawn_blocking(write).await?.with_context(|| format!("cannot make {shown}"))?;
        } else {
            let mut client = AdminServiceClient::new(advisor.connect().await?);
            let mut pieces = answer(client.stream_backup(StreamBackupRequest {}).await)?;
            while let Some(piece) = next(&mut pieces).await? {
                out.write_all(&piece.data).with_context(unwritable)?;
            }
        }
        draft.as_file().sync_all().with_context(unwritable)?;
        let verified = spawn_blocking(move || backup::verify_file(written)).await?;
        verified.context("the backup does not read back")
    };
    let findings = tokio::select! {
        findings = make => findings?,
        () = termination => bail!("interrupted; {shown} was not made"),
    };
    // A script that keeps the latest backups must not count a salvage among them.
    let mut name = file.clone();
    if !findings.faults.is_empty() {
        name.as_mut_os_string().push(".damaged");
    }
    let shown = name.display();
    let unwritable = || format!("cannot write {shown}");
    draft.persist_noclobber(&name).map_err(|it| it.error).with_context(unwritable)?;
    File::open(folder).and_then(|folder| folder.sync_all()).with_context(unwritable)?;
    conclude(
        &findings,
        &format!("Wrote {shown}"),
        &format!("{shown} holds what could be read, but the store"),
    )
}

pub fn restore(RestoreArgs { file, data_dir }: RestoreArgs) -> Result<()> {
    let folder = data_dir.unwrap_or_else(|| AdvisorConfig::default().data_dir);
    ensure!(!file.is_dir(), "{} is a directory, and a backup is a file", file.display());
    let restored =
        File::open(&file).map_err(Into::into).and_then(|it| backup::restore(it, &folder));
    let findings = restored.with_context(|| format!("cannot restore {}", file.display()))?;
    let made = format!("Restored {}", folder.display());
    let faulty =
        format!("{} holds the sound records, but the store that was backed up", folder.display());
    conclude(&findings, &made, &faulty)
}

pub fn verify(VerifyArgs { path }: VerifyArgs) -> Result<()> {
    let shown = path.display().to_string();
    let findings = match path.is_dir() {
        true => backup::verify_store(&SledStore::open_existing(&path)?),
        false => File::open(&path).map_err(Into::into).and_then(backup::verify_file),
    };
    conclude(&findings.with_context(|| shown.clone())?, &format!("{shown} is sound"), &shown)
}

/// Prints what there is after `sound`, or else the faults, and fails with `faulty` as their subject.
fn conclude(found: &Findings, sound: &str, faulty: &str) -> Result<()> {
    if !found.faults.is_empty() {
        found.faults.iter().take(FAULTS_SHOWN).for_each(|fault| say(fault));
        bail!("{faulty} has {}", count(found.faults.len() as u64, "fault"));
    }
    print(&format!("{sound}: {}\n", contents(found)))
}

/// What a store holds, as the end of a sentence.
pub(super) fn contents(found: &Findings) -> String {
    let counts = [
        (found.nodes, "node"),
        (found.jobs, "job"),
        (found.ledgers, "hourly ledger"),
        (found.minutes, "summarised minute"),
        (found.samples, "raw sample"),
        (found.documents, "document"),
    ];
    let counts = counts.map(|(number, noun)| count(number, noun)).join(", ");
    let waiting = match found.unsummarised {
        0 => String::new(),
        batches => format!(" Batches still to be summarised: {batches}."),
    };
    format!("{counts}.{waiting}")
}
