//! The agent's side of a release.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, thread};

use perstep_proto::v1::Roster;
use prost::Message;
use tokio::sync::oneshot;

use super::{RELEASED, RELEASING, REQUEST, remains};
use crate::node;
use crate::source::nvidia::switch;
use crate::spool::create_whole;

/// Nearly every look finds no request, and costs one `stat`.
const POLL: Duration = Duration::from_secs(1);
const POLL_WHILE_RELEASING: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Measuring,
    /// The GPUs are yet to be written down.
    Asked,
    ShuttingDown,
    Released,
}

pub struct Warden {
    folder: PathBuf,
    stage: Stage,
}

impl Warden {
    /// Takes up a request that stands, so it must come before the sources start.
    pub fn new(state_dir: &Path) -> Self {
        let mut warden = Self { folder: state_dir.into(), stage: Stage::Measuring };
        let asked_in = fs::read_to_string(state_dir.join(REQUEST)).unwrap_or_default();
        if !asked_in.is_empty() && asked_in != node::boot_id(Path::new("/")) {
            tracing::info!("the reboot has ended the release of NVML");
            let _ = fs::remove_file(state_dir.join(REQUEST));
        }
        if state_dir.join(REQUEST).exists() {
            let noted = [RELEASED, RELEASING].map(|name| fs::read(state_dir.join(name)));
            let roster = noted.iter().flatten().find_map(|bytes| Roster::decode(&bytes[..]).ok());
            switch::turn_off(roster.map(|roster| roster.devices));
            warden.stage = Stage::Asked;
        } else {
            warden.forget();
        }
        warden
    }

    /// Watches on a thread of its own, since the disk may hang. The receiver hears when only a
    /// fresh process can be rid of the library.
    pub fn watch(mut self) -> io::Result<oneshot::Receiver<()>> {
        let (tell, told) = oneshot::channel();
        thread::Builder::new().name("release".into()).spawn(move || {
            while !tell.is_closed() && self.advance() {
                let at_rest = matches!(self.stage, Stage::Measuring | Stage::Released);
                thread::sleep(if at_rest { POLL } else { POLL_WHILE_RELEASING });
            }
            let _ = tell.send(());
        })?;
        Ok(told)
    }

    /// False when NVML has been shut down and something of it remains.
    fn advance(&mut self) -> bool {
        let path = |name| self.folder.join(name);
        match (self.stage, path(REQUEST).exists()) {
            (Stage::Measuring, false) | (Stage::Released, true) => {}
            (_, false) => {
                tracing::info!("loading NVML again");
                switch::turn_on();
                self.forget();
            }
            (Stage::Measuring, true) => {
                switch::turn_off(None);
                self.stage = Stage::Asked;
            }
            (Stage::Asked, true) => {
                let Some(devices) = switch::devices() else { return true };
                let roster = Roster { devices, ..Roster::default() }.encode_to_vec();
                // An empty file can be made even on a full disk.
                let written = create_whole(&path(RELEASING), &roster)
                    .or_else(|_| fs::write(path(RELEASING), ""));
                if written.is_ok() {
                    self.stage = Stage::ShuttingDown;
                }
            }
            (Stage::ShuttingDown, true) if switch::is_in_use() => {}
            (Stage::ShuttingDown, true) if switch::was_ever_loaded() && remains::any() => {
                return false;
            }
            (Stage::ShuttingDown, true) => {
                tracing::warn!("NVML is released: no GPU is measured until `perstep-agent resume`");
                if let Err(error) = fs::rename(path(RELEASING), path(RELEASED)) {
                    tracing::warn!("cannot confirm the release: {error}");
                }
                self.stage = Stage::Released;
            }
        }
        true
    }

    fn forget(&mut self) {
        self.stage = Stage::Measuring;
        for name in [RELEASING, RELEASED] {
            let _ = fs::remove_file(self.folder.join(name));
        }
    }
}
