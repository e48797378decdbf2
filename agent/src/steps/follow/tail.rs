//! Reads what is added to one file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::start::Start;
use super::trouble::{Trouble, Troubles};
use crate::steps::Beginning;
use crate::steps::lines::{MAX_LINE_BYTES, ends_line};
use crate::steps::reader::JobLog;
use crate::steps::stream::{HEAD_BYTES, Stream};

pub(super) const CHUNK_BYTES: usize = 32 * 1024;
/// Read from one file in one poll, so that a job that floods its log costs little.
pub(super) const POLL_BYTES: u64 = 1 << 20;
/// Further behind than this, reading skips ahead.
const MAX_BACKLOG_BYTES: u64 = 16 << 20;
/// Bytes read again each time. They show a file that was emptied and has grown past its old size.
const OVERLAP_BYTES: u64 = 64;

pub(super) struct Tail {
    file: File,
    offset: u64,
    /// The bytes before `offset`.
    overlap: Vec<u8>,
    stream: Stream,
    /// Bytes since the last line end.
    unended: usize,
    /// For the caller to take.
    pub troubles: Troubles,
}

fn overlap(file: &File, offset: u64) -> io::Result<Vec<u8>> {
    let length = offset.min(OVERLAP_BYTES);
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, offset - length)?;
    Ok(bytes)
}

/// Zeros do not count: a network file system shows them where another host's write has yet to land.
fn differs(before: &[u8], now: &[u8]) -> bool {
    before.iter().zip(now).any(|(before, now)| *before != 0 && before != now)
}

/// The overlap at `start`, and a stream that begins at the next whole line.
fn join(file: &File, start: &Start, log: &mut JobLog) -> (Vec<u8>, Stream) {
    let overlap = overlap(file, start.offset).unwrap_or_default();
    let mid_line = overlap.last().is_some_and(|byte| !b"\r\n".contains(byte));
    let mut stream = log.open(start.beginning);
    if start.offset > 0 {
        let mut head = [0; HEAD_BYTES];
        let length = file.read_at(&mut head, 0).unwrap_or(0);
        stream.join(&head[..length], mid_line);
    }
    stream.voice.backlog = true;
    (overlap, stream)
}

impl Tail {
    pub fn new(file: File, start: &Start, log: &mut JobLog) -> Self {
        let (overlap, stream) = join(&file, start, log);
        Self {
            file,
            offset: start.offset,
            overlap,
            stream,
            unended: 0,
            troubles: Troubles::default(),
        }
    }

    /// Feeds up to `limit` new bytes to `log`. After an error the same bytes are tried again.
    pub fn read(&mut self, log: &mut JobLog, limit: u64, now_ms: i64) -> io::Result<()> {
        let length = self.file.metadata()?.len();
        let rewritten = length < self.offset
            || (length > self.offset && differs(&self.overlap, &overlap(&self.file, self.offset)?));
        if rewritten {
            // Rotation empties a file too, so this need not be the beginning of a run.
            self.move_to(0, log, now_ms);
        }
        if length - self.offset > MAX_BACKLOG_BYTES {
            self.troubles.note(Trouble::Flood);
            self.move_to(length - POLL_BYTES, log, now_ms);
        }
        let end = length.min(self.offset.saturating_add(limit));
        self.stream.voice.backlog |= end < length;
        let mut chunk = vec![0; CHUNK_BYTES.min((end - self.offset) as usize)];
        while self.offset < end && !log.is_full() {
            let bytes = &mut chunk[..CHUNK_BYTES.min((end - self.offset) as usize)];
            self.file.read_exact_at(bytes, self.offset)?;
            log.feed(&mut self.stream, bytes, Some(now_ms));
            self.unended =
                bytes.iter().rev().position(ends_line).unwrap_or(self.unended + bytes.len());
            if self.unended > MAX_LINE_BYTES && !self.holds_events() {
                self.troubles.note(Trouble::LongLine);
            }
            self.offset += bytes.len() as u64;
            let kept = OVERLAP_BYTES as usize;
            self.overlap.extend_from_slice(&bytes[bytes.len().saturating_sub(kept)..]);
            self.overlap.drain(..self.overlap.len().saturating_sub(kept));
        }
        // Even silence is fed, which releases what waits for more.
        log.feed(&mut self.stream, &[], Some(now_ms));
        self.stream.voice.backlog = self.offset < length;
        Ok(())
    }

    pub fn read_rest(&mut self, log: &mut JobLog, now_ms: i64) {
        if let Err(error) = self.read(log, MAX_BACKLOG_BYTES, now_ms) {
            tracing::debug!("cannot read the end of a job's log: {error}");
        }
    }

    /// Reads what is left, and takes `file` for its continuation.
    pub fn go_on_in(&mut self, file: File, log: &mut JobLog, now_ms: i64) {
        self.read_rest(log, now_ms);
        (self.file, self.offset, self.overlap) = (file, 0, Vec::new());
    }

    pub fn holds_events(&self) -> bool {
        self.stream.holds_events()
    }

    /// Gives the offset that was reached.
    pub fn close(mut self, log: &mut JobLog, now_ms: i64) -> u64 {
        log.close(&mut self.stream, Some(now_ms));
        self.offset
    }

    fn move_to(&mut self, offset: u64, log: &mut JobLog, now_ms: i64) {
        log.close(&mut self.stream, Some(now_ms));
        let start = Start { offset, beginning: Beginning::Missed };
        (self.overlap, self.stream) = join(&self.file, &start, log);
        self.offset = offset;
    }
}
