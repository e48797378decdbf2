//! The files in which container runtimes wrap a container's output: CRI, and Docker's json-file.

use super::prefix::Stamp;

/// Runtimes cut output into pieces of 16 KiB, which escapes can make six times as long.
const MAX_RECORD_BYTES: usize = 128 * 1024;

#[derive(Clone, Copy)]
pub(super) enum Envelope {
    /// `2025-01-02T03:04:05.123456789Z stdout F text`, where `P` for `F` says that the line goes on.
    Cri,
    /// `{"log":"text\n","stream":"stdout","time":"2025-01-02T03:04:05.123456789Z"}`
    Docker,
}

/// Some of a container's output.
pub(super) struct Piece<'a> {
    pub standard_error: bool,
    pub stamp: Option<Stamp>,
    pub bytes: &'a [u8],
}

impl Envelope {
    pub fn of(head: &[u8]) -> Option<Self> {
        if head.starts_with(b"{\"log\":\"") {
            return Some(Self::Docker);
        }
        let first_line = head.split_inclusive(|byte| b"\r\n".contains(byte)).next()?;
        cri(first_line).map(|_| Self::Cri)
    }

    fn open(self, record: &[u8], each: &mut impl FnMut(Piece<'_>)) -> Option<()> {
        match self {
            Self::Cri => {
                let (piece, ends_line) = cri(record)?;
                let end = Piece { bytes: b"\n", ..piece };
                each(piece);
                ends_line.then(|| each(end))
            }
            Self::Docker => {
                let record: serde_json::Value = serde_json::from_slice(record).ok()?;
                each(Piece {
                    standard_error: record.get("stream")? == "stderr",
                    stamp: Stamp::find(record.get("time")?.as_str()?),
                    bytes: record.get("log")?.as_str()?.as_bytes(),
                });
                Some(())
            }
        }
    }
}

/// Gives a record's piece, and whether a line ends with it.
fn cri(record: &[u8]) -> Option<(Piece<'_>, bool)> {
    let mut fields = record.splitn(4, |byte| *byte == b' ');
    let time = str::from_utf8(fields.next()?).ok()?;
    let standard_error = match fields.next()? {
        b"stdout" => false,
        b"stderr" => true,
        _ => return None,
    };
    let ends_line = match fields.next()? {
        [b'F'] | [b'F', b':' | b'\r' | b'\n', ..] => true,
        [b'P'] | [b'P', b':', ..] => false,
        _ => return None,
    };
    let (stamp, bytes) = (Some(Stamp::find(time)?), fields.next().unwrap_or_default());
    Some((Piece { standard_error, stamp, bytes }, ends_line))
}

/// Cuts a file into its records, one to a line. One that is unfinished or malformed is left out.
pub(super) struct Unwrapper {
    envelope: Envelope,
    unfinished: Vec<u8>,
}

impl Unwrapper {
    pub fn new(envelope: Envelope) -> Self {
        Self { envelope, unfinished: Vec::new() }
    }

    pub fn feed(&mut self, bytes: &[u8], each: &mut impl FnMut(Piece<'_>)) {
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            let room = MAX_RECORD_BYTES.saturating_sub(self.unfinished.len());
            self.unfinished.extend(part.iter().take(room));
            if part.ends_with(b"\n") {
                if let Some(record) = self.unfinished.strip_suffix(b"\n") {
                    self.envelope.open(record, each);
                }
                self.unfinished.clear();
            }
        }
    }
}
