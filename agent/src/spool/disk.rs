//! The segments taken together: appending under the cap, replay, and counting what is lost.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use perstep_proto::v1::{Batch, LossReason};

use super::losses::{Deed, Extent, Losses};
use super::segment::{Entry, HEADER_BYTES, Inspection, Segment};
use super::{directory, record};

/// Replay reads one segment at a time, so this bounds its memory.
const LARGEST_SEGMENT_BYTES: u64 = 1 << 20;
/// A full spool gives up a whole segment, so none may be a large part of it.
const FEWEST_SEGMENTS: u64 = 16;
/// New batches that go ahead of the backlog. Any more than this are backlog themselves.
const MOST_FRESH: usize = 256;

/// A record that awaits its answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    segment: u64,
    entry: Entry,
}

pub struct Disk {
    folder: PathBuf,
    _lock: File,
    pub max_bytes: u64,
    pub losses: Losses,
    segments: BTreeMap<u64, Segment>,
    /// The segment being appended to. One from an earlier run never is.
    active: Option<u64>,
    next_number: u64,
    /// Appended since the last rewind and not yet lent.
    fresh: VecDeque<Place>,
    /// What remains of the segment being replayed.
    replay: VecDeque<Place>,
    /// The number from which segments remain to be replayed.
    replay_from: Option<u64>,
    lent: Vec<Place>,
}

impl Disk {
    pub fn open(folder: &Path, max_bytes: u64) -> anyhow::Result<Self> {
        let lock = directory::claim(folder)?;
        let failed = || format!("cannot open the spool in {}", folder.display());
        let losses = Losses::open(folder).with_context(failed)?;
        let segments = directory::segments(folder).with_context(failed)?;
        let deed = losses.deed();
        let last = segments.keys().copied().chain(deed.map(|deed| deed.segment)).max();
        let mut disk = Self {
            folder: folder.into(),
            _lock: lock,
            max_bytes,
            losses,
            segments,
            active: None,
            next_number: last.map_or(1, |last| last.saturating_add(1)),
            fresh: VecDeque::new(),
            replay: VecDeque::new(),
            replay_from: Some(0),
            lent: Vec::new(),
        };
        if let Some(deed) = deed {
            disk.carry_out(deed);
        }
        Ok(disk)
    }

    /// Fails with `QuotaExceeded` and no OS error when the cap leaves no room.
    pub fn append(&mut self, batch: &Batch) -> io::Result<()> {
        let record = record::encode(batch);
        let size = record.len() as u64;
        let limit = (self.max_bytes / FEWEST_SEGMENTS).min(LARGEST_SEGMENT_BYTES);
        if self.active_segment().is_some_and(|active| active.bytes + size > limit) {
            self.retire_active();
        }
        self.make_room(size + HEADER_BYTES)?;
        if self.active.is_none() {
            let path = directory::segment_path(&self.folder, self.next_number);
            self.segments.insert(self.next_number, Segment::create(path)?);
            self.active = Some(self.next_number);
            self.next_number = self.next_number.saturating_add(1);
        }
        let (segment, active) =
            self.active.zip(self.active_segment()).ok_or(io::ErrorKind::NotFound)?;
        match active.append(&record, Extent::of(batch)) {
            Ok(entry) => self.fresh.push_back(Place { segment, entry }),
            Err(error) => {
                self.retire_active();
                return Err(error);
            }
        }
        if self.fresh.len() > MOST_FRESH {
            let demoted = self.fresh.pop_front().map(|place| place.segment);
            self.replay_from = self.replay_from.into_iter().chain(demoted).min();
        }
        Ok(())
    }

    /// A batch that is neither answered nor lent: a fresh one, else the backlog's oldest.
    pub fn lend(&mut self) -> Option<(Place, Batch)> {
        loop {
            let Some(place) = self.fresh.pop_front().or_else(|| self.replay.pop_front()) else {
                let from = self.replay_from.take()?;
                let number = *self.segments.range(from..).next()?.0;
                self.replay_from = number.checked_add(1);
                let waiting = self.mend(number).into_iter();
                self.replay = waiting.map(|entry| Place { segment: number, entry }).collect();
                continue;
            };
            let segment = self.segments.get(&place.segment).filter(|_| !self.lent.contains(&place));
            match segment.map(|segment| segment.read(place.entry)) {
                Some(Ok(Some(batch))) => {
                    self.lent.push(place);
                    return Some((place, batch));
                }
                Some(Err(_)) => drop(self.mend(place.segment)),
                Some(Ok(None)) | None => {}
            }
        }
    }

    /// Forgets a lent batch, and counts it if it was refused.
    pub fn settle(&mut self, place: Place, refused: bool) {
        self.lent.retain(|lent| *lent != place);
        if refused {
            self.losses.count(LossReason::Refused, place.entry.extent);
            let settle = Some(place.entry.offset);
            self.losses.save(Some(Deed { segment: place.segment, remove: false, settle }));
        }
        if let Some(segment) = self.segments.get_mut(&place.segment) {
            // If the mark is not written the batch is sent again, which the advisor allows.
            let _ = segment.settle(place.entry);
            if refused {
                let _ = segment.sync();
            }
        }
        if refused {
            self.losses.save(None);
        }
        self.remove_if_spent(place.segment);
    }

    /// Takes back what is lent. Everything unanswered is now backlog.
    pub fn rewind(&mut self) {
        self.lent.clear();
        self.fresh.clear();
        self.replay.clear();
        self.replay_from = Some(0);
    }

    pub fn sync(&mut self) {
        if let Some(Err(error)) = self.active_segment().map(|active| active.sync()) {
            tracing::debug!("cannot sync the spool: {error}");
        }
    }

    /// Ends appending to the active segment.
    pub fn retire_active(&mut self) {
        if self.active_segment().is_some_and(|active| !active.is_spent()) {
            self.sync();
        }
        if let Some(number) = self.active.take() {
            self.remove_if_spent(number);
        }
    }

    pub fn bytes(&self) -> u64 {
        self.segments.values().map(|segment| segment.bytes).sum()
    }

    /// How many batches await an answer. Unknown until every segment has been read.
    pub fn waiting(&self) -> Option<u64> {
        self.segments.values().map(Segment::waiting).sum()
    }

    fn active_segment(&mut self) -> Option<&mut Segment> {
        self.segments.get_mut(&self.active?)
    }

    fn remove_if_spent(&mut self, number: u64) {
        if self.active != Some(number) && self.segments.get(&number).is_some_and(Segment::is_spent)
        {
            let _ = self.segments.remove(&number).map(Segment::remove);
        }
    }

    fn lent_from(&self, number: u64) -> Vec<Entry> {
        self.lent.iter().filter(|place| place.segment == number).map(|place| place.entry).collect()
    }

    /// Drops the oldest segments until `size` more bytes fit. One with a batch in flight is spared,
    /// or that batch could be both stored and counted as dropped.
    fn make_room(&mut self, size: u64) -> io::Result<()> {
        let room = self.max_bytes.checked_sub(size).ok_or(io::ErrorKind::QuotaExceeded)?;
        while self.bytes() > room {
            let oldest = self.segments.iter().find(|(n, _)| self.lent_from(**n).is_empty());
            let (&number, segment) = oldest.ok_or(io::ErrorKind::QuotaExceeded)?;
            let Inspection { waiting, damage, .. } =
                segment.inspect(&segment.contents().unwrap_or_default(), &[]);
            if let Some(damage) = damage {
                self.losses.count(LossReason::SpoolDamaged, damage);
            }
            if !waiting.is_empty() {
                let extent = Extent::sum(waiting.iter().map(|entry| entry.extent));
                self.losses.count(LossReason::SpoolFull, extent);
            }
            let deed = Deed { segment: number, remove: true, settle: None };
            self.losses.save(Some(deed));
            self.carry_out(deed);
        }
        Ok(())
    }

    /// Reads a whole segment, counts its damage, and gives the entries that await an answer.
    fn mend(&mut self, number: u64) -> Vec<Entry> {
        let in_flight = self.lent_from(number);
        let Some(segment) = self.segments.get_mut(&number) else { return Vec::new() };
        let inspection = match segment.contents() {
            Ok(contents) => segment.inspect(&contents, &in_flight),
            Err(error) => {
                tracing::warn!("cannot read segment {number} of the spool, which is kept: {error}");
                return Vec::new();
            }
        };
        if let Some(damage) = inspection.damage {
            self.losses.count(LossReason::SpoolDamaged, damage);
            self.losses.save(Some(Deed { segment: number, remove: false, settle: None }));
        }
        let bytes = segment.bytes;
        let _ = segment.restate(&inspection);
        if inspection.damage.is_some() {
            let _ = segment.sync();
            self.losses.save(None);
        }
        // Appending to a file that was cut short would give two records one offset.
        if segment.bytes != bytes {
            self.active.take_if(|active| *active == number);
        }
        self.remove_if_spent(number);
        inspection.waiting
    }

    /// Does what a loss has already counted. Doing it twice changes nothing.
    fn carry_out(&mut self, deed: Deed) {
        if deed.remove {
            self.active.take_if(|active| *active == deed.segment);
            let _ = self.segments.remove(&deed.segment).map(Segment::remove);
            directory::sync_folder(&self.folder);
        } else if let Some(segment) = self.segments.get_mut(&deed.segment) {
            let _ = deed.settle.map(|offset| segment.mark(offset));
            if let Ok(contents) = segment.contents() {
                let inspection = segment.inspect(&contents, &[]);
                let _ = segment.restate(&inspection).and_then(|()| segment.sync());
            }
        }
        self.losses.save(None);
    }
}
