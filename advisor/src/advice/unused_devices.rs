//! Devices that a job holds and leaves wholly unused, such as seven of its eight.

use perstep_proto::v1::{Cause, Launcher};

use crate::analysis::course::Hour;
use crate::analysis::job::Run;
use crate::words::{self, count};

/// Devices that once worked count as unused after this long without work: longer than any
/// evaluation on one rank or export at a run's end is likely to be.
const STANDING_SECONDS: f64 = 3600.0;

pub struct Unused {
    pub devices: u32,
    pub working: u32,
    /// For how long, and the device-seconds in that.
    pub wall_seconds: f64,
    pub seconds: f64,
    /// They worked earlier in the run.
    pub lately: bool,
}

impl Unused {
    /// Those of the run's last hours, else those of its whole life.
    pub fn of(run: &Run<'_>) -> Option<Self> {
        let (book, tally) = (run.book, &run.book.account.tally);
        let fewer = |hour: &Hour| hour.working_devices < book.working_devices;
        let none = book.course.ending_unused(|hour| fewer(hour) && hour.working_devices == 0);
        let lately = [none, book.course.ending_unused(fewer)].into_iter().find_map(Self::standing);
        lately.or_else(|| {
            let devices =
                book.devices.checked_sub(book.working_devices).filter(|unused| *unused > 0)?;
            let judged = tally.seconds() - tally.seconds_of(Cause::Startup);
            let most = judged * f64::from(devices) / f64::from(book.devices);
            Some(Self {
                devices,
                working: book.working_devices,
                wall_seconds: tally.held_seconds / f64::from(book.devices),
                seconds: tally.seconds_of(Cause::IdleAllocated).min(most),
                lately: false,
            })
        })
    }

    fn standing(hours: &[Hour]) -> Option<Self> {
        let working = hours.iter().map(|hour| hour.working_devices).max()?;
        let devices = hours.last()?.devices.checked_sub(working).filter(|unused| *unused > 0)?;
        let spare =
            |hour: &Hour| f64::from(hour.devices.saturating_sub(working)) / f64::from(hour.devices);
        let seconds: f64 = hours.iter().map(|hour| hour.idle.min(hour.seconds * spare(hour))).sum();
        let wall_seconds = seconds / f64::from(devices);
        (wall_seconds >= STANDING_SECONDS).then_some(Self {
            devices,
            working,
            wall_seconds,
            seconds,
            lately: true,
        })
    }

    /// The evidence and the action.
    pub fn words(&self, run: &Run<'_>, ended: bool) -> (String, String) {
        let time = words::duration(self.wall_seconds);
        let time = if self.lately { format!("its last {time}") } else { time };
        if self.working > 0 {
            let held = count(self.devices + self.working, "device");
            let evidence = format!("It held {held} for {time} and worked on {}.", self.working);
            let ask = match self.lately {
                true => "Run that phase as a job of its own on",
                false => "Ask for",
            };
            let (working, all) = (count(self.working, "device"), self.devices + self.working);
            let action = format!(
                "{ask} {working} on the next run. If it was meant to use all {all}, launch a rank on \
                 each and check CUDA_VISIBLE_DEVICES."
            );
            return (evidence, action);
        }
        let memory = run.job.peak_memory_bytes.filter(|bytes| *bytes >= words::GIB).map(words::gib);
        let memory = memory.map(|size| format!(", with up to {size} of memory taken on each"));
        let devices = count(self.devices, "device");
        let action = match ended {
            _ if memory.is_none() && run.job.launcher() == Launcher::Recording => {
                "A recording does not show who holds them. If a job does, ask for fewer; else give them work."
            }
            true => "It has ended. Next time, hold devices only while there is work for them.",
            false => "Check with the owner, then end the process or give up the allocation.",
        };
        (
            format!("No work ran on {devices} in {time}{}.", memory.unwrap_or_default()),
            action.to_owned(),
        )
    }
}
