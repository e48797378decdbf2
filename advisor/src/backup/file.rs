//! The backup file: a line that names the format, frames of items, and an empty frame as its end.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};

use anyhow::{Context, Result, anyhow, bail, ensure};
use flate2::Compression;
use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;
use prost::Message;

use crate::records::item::Kind;
use crate::records::{Item, Items};

const NAME: &str = "perstep backup ";
const VERSION: u32 = 1;
/// A frame is closed once its items take this much.
const FRAME_BYTES: usize = 1 << 20;
/// Bounds a reader's memory. The largest items, blocks and reports, take some megabytes.
const LARGEST_FRAME_BYTES: usize = 1 << 30;
const HEADER_BYTES: usize = 12;

/// Continues from the checksum of the frames before, so none can be dropped, repeated or moved.
fn chained(before: u32, payload: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(before);
    hasher.update(payload);
    hasher.finalize()
}

/// The length has a checksum of its own, so that damage is not taken for a file that ends early.
fn header(length: u32, checksum: u32) -> [[u8; 4]; 3] {
    [length, crc32fast::hash(&length.to_le_bytes()), checksum].map(u32::to_le_bytes)
}

pub struct Writer<W> {
    out: W,
    /// An encoded [`Items`].
    pending: Vec<u8>,
    checksum: u32,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W) -> Result<Self> {
        out.write_all(format!("{NAME}{VERSION}\n").as_bytes())?;
        Ok(Self { out, pending: Vec::new(), checksum: 0 })
    }

    pub fn push(&mut self, item: Kind) -> Result<()> {
        Items { items: vec![Item { kind: Some(item) }] }.encode(&mut self.pending)?;
        if self.pending.len() < FRAME_BYTES { Ok(()) } else { self.close_frame() }
    }

    pub fn finish(mut self) -> Result<()> {
        self.close_frame()?;
        self.frame(&[])?;
        Ok(self.out.flush()?)
    }

    fn close_frame(&mut self) -> Result<()> {
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&std::mem::take(&mut self.pending))?;
        ensure!(encoder.total_in() < LARGEST_FRAME_BYTES as u64, "a record is over 1 GiB");
        self.frame(&encoder.finish()?)
    }

    fn frame(&mut self, payload: &[u8]) -> Result<()> {
        self.checksum = chained(self.checksum, payload);
        self.out.write_all(header(payload.len() as u32, self.checksum).as_flattened())?;
        Ok(self.out.write_all(payload)?)
    }
}

pub struct Reader<R> {
    from: BufReader<R>,
    offset: usize,
    checksum: u32,
}

impl<R: Read> Reader<R> {
    pub fn new(from: R) -> Result<Self> {
        let (mut from, mut line) = (BufReader::new(from), Vec::new());
        let offset = from.by_ref().take(32).read_until(b'\n', &mut line)?;
        ensure!(offset > 0, "it is empty");
        let text = String::from_utf8_lossy(&line);
        let version = text.strip_prefix(NAME).and_then(|it| it.strip_suffix('\n')?.parse().ok());
        match version {
            Some(VERSION) => Ok(Self { from, offset, checksum: 0 }),
            Some(newer) if newer > VERSION => bail!(
                "it is in backup format {newer}, and this perstep reads format {VERSION}; upgrade perstep"
            ),
            _ => bail!("it is not a perstep backup, which begins with \"{NAME}{VERSION}\""),
        }
    }

    /// The next frame's items, or none at the end mark.
    pub fn next(&mut self) -> Result<Option<Vec<Kind>>> {
        let at = self.offset;
        let short = || anyhow!("it is cut short: it has no whole frame or end mark at byte {at}");
        let damaged = || format!("it is damaged in the frame at byte {at}");
        let mut found = [[0; 4]; 3];
        match self.from.read_exact(found.as_flattened_mut()) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Err(short()),
            outcome => outcome?,
        }
        let [length, _, checksum] = found.map(u32::from_le_bytes);
        ensure!(found == header(length, checksum), damaged());
        let mut payload = Vec::new();
        self.from.by_ref().take(length.into()).read_to_end(&mut payload)?;
        ensure!(payload.len() == length as usize, short());
        self.checksum = chained(self.checksum, &payload);
        ensure!(self.checksum == checksum, damaged());
        self.offset += HEADER_BYTES + payload.len();
        if payload.is_empty() {
            let end = self.offset;
            ensure!(self.from.fill_buf()?.is_empty(), "it goes on after its end, at byte {end}");
            return Ok(None);
        }
        let mut bytes = Vec::new();
        let mut inflating = DeflateDecoder::new(&payload[..]).take(LARGEST_FRAME_BYTES as u64);
        inflating.read_to_end(&mut bytes).with_context(damaged)?;
        ensure!(bytes.len() < LARGEST_FRAME_BYTES, damaged());
        let items = Items::decode(&bytes[..]).with_context(damaged)?.items.into_iter();
        let unknown = || format!("the frame at byte {at} holds an unknown record; upgrade perstep");
        items.map(|item| item.kind.with_context(unknown)).collect::<Result<_>>().map(Some)
    }
}
