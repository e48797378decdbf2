//! Puts one recorded file through analysis, a device at a time.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::mpsc;
use std::{panic, thread};

use anyhow::Result;
use perstep_agent::steps::RunFacts;
use perstep_proto::FrameSet;
use perstep_proto::v1::{
    Batch, Device, Holder, Holding, Launcher, Metric, NodeInfo, Roster, Source, Step,
};

use super::spool::Spool;
use crate::import::{self, Item, Options};
use crate::local::Collector;
use crate::period::{MINUTE, Period};
use crate::records::{StepTally, Tally};
use perstep_proto::stable_id;

pub const BATCH_LENGTH: i64 = 10 * MINUTE;
/// Batches that may wait between the thread that reads and the one that summarises.
const WAITING_BATCHES: usize = 64;

/// One device's rows in one file.
#[derive(Clone)]
pub struct Part {
    pub file: usize,
    /// The device's position in the file.
    pub position: usize,
    pub id: String,
    /// The time of the whole file, by its own clock.
    pub time: Period,
    pub dated: bool,
    /// Tells the file from others, however it is named or saved and however far it has grown.
    pub mark: String,
}

/// What a file shows of one device.
#[derive(Clone)]
pub struct Usage {
    pub device: Device,
    pub format: &'static str,
    /// Absent in a file without dates.
    pub time: Option<Period>,
    pub tally: Tally,
    pub worked: bool,
    pub parts: Vec<Part>,
    pub peak_memory_bytes: Option<i64>,
}

/// What a training log shows.
pub struct Log {
    pub facts: RunFacts,
    pub steps: StepTally,
    /// The lowest and highest step numbers.
    pub numbers: Option<(u64, u64)>,
    /// Each file's reports, where they are kept.
    pub reports: Vec<Vec<Step>>,
}

pub struct Capture {
    pub devices: Vec<Usage>,
    pub log: Option<Log>,
    pub notes: Vec<String>,
    /// The same for files of the same devices, times and readings. Absent where there are none.
    pub digest: Option<u64>,
}

/// One device's rows on their way into batches. Each device stands as a node of its own, so that
/// a file may list them in any order.
#[derive(Default)]
struct Rows {
    frames: FrameSet,
    open: Option<Period>,
    whole: Option<Period>,
    peak_memory_bytes: Option<i64>,
}

impl Rows {
    fn flush(&mut self, device: usize, give: &mut impl FnMut(usize, Batch)) {
        let Some(Period { from: from_ms, to: to_ms }) = self.open.take() else { return };
        let holder = Holder { launcher: Launcher::Recording as i32, ..Holder::default() };
        let node = NodeInfo { id: device.to_string(), ..NodeInfo::default() };
        give(
            device,
            Batch {
                from_ms,
                to_ms,
                roster: Some(Roster {
                    node: Some(node),
                    devices: vec![Device::default()],
                    holders: vec![holder],
                }),
                frames: self.frames.take(),
                holdings: vec![Holding { holder: 0, device: Some(0), from_ms, to_ms, rank: None }],
                ..Batch::default()
            },
        );
    }
}

pub fn read(
    path: &Path,
    file: usize,
    options: &Options,
    mut spool: Option<&mut Spool>,
) -> Result<Capture> {
    let (batches, waiting) = mpsc::sync_channel(WAITING_BATCHES);
    let summariser = thread::Builder::new().name("summarise".into()).spawn(move || {
        let mut collector = Collector::new(0);
        waiting.into_iter().for_each(|batch| collector.push(batch));
        collector
    })?;
    let mut rows = Vec::<Rows>::new();
    let (mut steps, mut numbers) = (StepTally::default(), None::<(u64, u64)>);
    let (keeps, mut reports, mut opening) = (spool.is_some(), Vec::new(), None);
    let (mut hasher, mut hashed) = (DefaultHasher::new(), Vec::new());
    let mut give = |position: usize, batch: Batch| {
        spool.iter_mut().for_each(|spool| spool.keep(file, position, &batch));
        // It fails only if that thread has panicked, which the join passes on.
        let _ = batches.send(batch);
    };
    let recording = import::read(path, options, &mut |item| match item {
        Item::Step(step) => {
            steps.add(&step);
            reports.extend(keeps.then_some(step));
            let (low, high) = numbers.unwrap_or((step.number, step.number));
            numbers = Some((low.min(step.number), high.max(step.number)));
        }
        Item::Row { device, end_ms, interval_ms, values } => {
            // Hashing them in one piece is several times faster than one by one.
            hashed.clear();
            hashed.extend([i64::from(device), end_ms]);
            hashed.extend(values.iter().map(|(metric, value)| value << 8 | *metric as i64));
            hashed.hash(&mut hasher);
            let device = device as usize;
            if rows.len() <= device {
                rows.resize_with(device + 1, Rows::default);
            }
            let own = &mut rows[device];
            let time = Period::new(end_ms - i64::from(interval_ms), end_ms);
            if own
                .open
                .is_some_and(|open| open.to < time.from || time.to - open.from > BATCH_LENGTH)
            {
                own.flush(device, &mut give);
            }
            opening.get_or_insert_with(|| {
                format!("{end_ms} {:?}", values.iter().map(|(_, value)| value).collect::<Vec<_>>())
            });
            own.frames.push(0, Source::Recording, end_ms, interval_ms, values);
            own.open = Some(own.open.map_or(time, |open| open.hull(time)));
            own.whole = Some(own.whole.map_or(time, |whole| whole.hull(time)));
            let memory = values.iter().find(|(metric, _)| *metric == Metric::MemoryUsed);
            own.peak_memory_bytes = own.peak_memory_bytes.max(memory.map(|(_, bytes)| *bytes));
        }
    })?;
    rows.iter_mut().enumerate().for_each(|(device, own)| own.flush(device, &mut give));
    drop(batches);
    let collector = summariser.join().unwrap_or_else(|cause| panic::resume_unwind(cause));

    let time =
        rows.iter().filter_map(|own| own.whole).reduce(Period::hull).unwrap_or(Period::new(0, 0));
    recording.devices.iter().for_each(|it| (&it.id, &it.model, &it.pci_address).hash(&mut hasher));
    let digest = opening.is_some().then(|| hasher.finish());
    let first_id = recording.devices.first().map_or("", |device| &device.id);
    let mark = stable_id([first_id, &opening.unwrap_or_default()]);
    let usage = |(position, (device, own)): (usize, (Device, &Rows))| Usage {
        parts: vec![Part {
            file,
            position,
            id: device.id.clone(),
            time,
            dated: recording.dated,
            mark: mark.clone(),
        }],
        device,
        format: recording.format,
        time: own.whole.filter(|_| recording.dated),
        tally: Tally::default(),
        worked: false,
        peak_memory_bytes: own.peak_memory_bytes,
    };
    let mut devices: Vec<Usage> =
        recording.devices.into_iter().zip(&rows).enumerate().map(usage).collect();
    for hour in collector.finish().hours {
        let position = hour.node.and_then(|node| node.id.parse::<usize>().ok());
        let Some(usage) = position.and_then(|position| devices.get_mut(position)) else { continue };
        for entry in hour.entries {
            usage.tally.absorb(&entry.tally.unwrap_or_default(), 1.0);
            usage.worked |= entry.working_devices > 0;
        }
    }
    devices.retain(|usage| usage.tally.seconds() > 0.0);
    let log = recording.run.map(|facts| Log { facts, steps, numbers, reports: vec![reports] });
    let notes = recording.notes.iter().map(|note| format!("{}: {note}", path.display())).collect();
    Ok(Capture { devices, log, notes, digest })
}
