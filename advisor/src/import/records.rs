//! Splits text into lines and cells.
//!
//! A record is always one line. Recordings get cut off and have error messages written into them,
//! and a stray quote must not swallow the lines after it, as it would in a general CSV reader.

use std::io::{self, BufRead, Read};
use std::ops::Range;

use memchr::{memchr, memchr2_iter};

/// Longer lines are cut here, and so fit no table. All of nvidia-smi's fields take 7 KiB.
const MAX_LINE_BYTES: u64 = 64 * 1024;
const ESCAPE: u8 = 0x1b;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Separator {
    Byte(u8),
    /// Runs of white space.
    Spaces,
    /// `dcgmi dmon`. The cells are: any text before the entity, its kind, its number, its fields.
    Dmon,
}

#[derive(Clone, Default)]
pub struct Record {
    /// Counted from 1.
    pub line: u64,
    /// The line had a line end.
    pub whole: bool,
    text: Vec<u8>,
    cells: Vec<Range<usize>>,
}

impl Record {
    /// Reads the next line, and says whether there was one.
    pub fn read(&mut self, input: &mut impl BufRead, line_end: u8) -> io::Result<bool> {
        self.text.clear();
        let buffered = input.fill_buf()?;
        let length = match memchr(line_end, buffered).filter(|&at| (at as u64) < MAX_LINE_BYTES) {
            Some(at) => {
                self.text.extend_from_slice(&buffered[..=at]);
                input.consume(at + 1);
                at + 1
            }
            None => input.take(MAX_LINE_BYTES).read_until(line_end, &mut self.text)?,
        };
        self.line += 1;
        self.whole = matches!(self.text.last(), Some(b'\n' | b'\r'));
        if !self.whole && length as u64 == MAX_LINE_BYTES {
            input.skip_until(line_end)?;
            self.text.fill(b'?');
            self.whole = true;
        }
        if !self.text.is_ascii() || memchr(ESCAPE, &self.text).is_some() {
            self.text = plain(&self.text);
        }
        Ok(length > 0)
    }

    pub fn split(&mut self, separator: Separator) {
        self.cells.clear();
        match separator {
            Separator::Byte(byte) => self.split_at(byte),
            Separator::Spaces => self.split_words(),
            Separator::Dmon => self.split_dmon(),
        }
    }

    /// Empty past the last cell.
    pub fn cell(&self, at: usize) -> &[u8] {
        self.cells.get(at).map_or(&[], |range| &self.text[range.clone()])
    }

    pub fn cells(&self) -> impl Iterator<Item = &[u8]> {
        self.cells.iter().map(|range| &self.text[range.clone()])
    }

    pub fn names(&self) -> Vec<String> {
        self.cells().take(self.filled()).map(|cell| String::from_utf8_lossy(cell).into()).collect()
    }

    /// The number of cells up to the last that is not empty.
    pub fn filled(&self) -> usize {
        self.cells.iter().rposition(|range| !range.is_empty()).map_or(0, |last| last + 1)
    }

    pub fn text(&self) -> &[u8] {
        &self.text
    }

    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    /// Whether this can be a row of data in a table of this width.
    pub fn fits(&self, width: usize) -> bool {
        self.cells.len() >= width && self.filled() <= width && self.has_number()
    }

    pub fn has_number(&self) -> bool {
        self.cells().any(|cell| cell.first().is_some_and(u8::is_ascii_digit))
    }

    fn split_at(&mut self, separator: u8) {
        let (mut start, mut quoted) = (0, false);
        for at in memchr2_iter(separator, b'"', &self.text) {
            if self.text[at] == b'"' {
                quoted = !quoted && matches!(self.text[start..at].trim_ascii(), [] | [b'"', ..]);
            } else if !quoted {
                self.cells.push(trimmed(&self.text, start..at));
                start = at + 1;
            }
        }
        self.cells.push(trimmed(&self.text, start..self.text.len()));
    }

    fn split_words(&mut self) {
        let mut start = 0;
        for word in self.text.split(u8::is_ascii_whitespace) {
            if !word.is_empty() {
                self.cells.push(start..start + word.len());
            }
            start += word.len() + 1;
        }
    }

    fn split_dmon(&mut self) {
        self.split_words();
        let entity = self.cells().position(|word| {
            matches!(word, b"GPU" | b"GPU-I" | b"GPU-CI" | b"#Entity" | b"Entity")
        });
        let Some(entity) = entity else {
            // The header's second line, which gives units cut to the columns' widths.
            if self.cells().any(|word| word.eq_ignore_ascii_case(b"id")) {
                self.cells.clear();
            }
            return self.cells.truncate(1);
        };
        let kind = self.cells[entity].clone();
        let heading = self.text[kind.clone()].ends_with(b"Entity");
        self.cells.splice(..entity, [trimmed(&self.text, 0..kind.start)]);
        if heading {
            self.cells[0] = 0..0;
            self.cells.insert(1, 0..0);
        }
    }
}

/// Undoes what terminals and word processors add: colour codes, no-break spaces, typographic
/// signs, and the byte-order mark of a file that was joined on.
fn plain(text: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(text.len());
    // A line that is not UTF-8 is taken as Windows-1252, where these characters are Latin-1's.
    let text = str::from_utf8(text)
        .map_or_else(|_| text.iter().copied().map(char::from).collect(), str::to_owned);
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '\x1b' => drop(characters.find(char::is_ascii_alphabetic)),
            '\u{feff}' | '\u{200b}' => {}
            '\u{a0}' | '\u{202f}' | '\u{2009}' => plain.push(b' '),
            '０'..='９' => plain.push(b'0' + (character as u32 - '０' as u32) as u8),
            '．' => plain.push(b'.'),
            '\u{2212}' => plain.push(b'-'),
            '\u{2019}' => plain.push(b'\''),
            _ => plain.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    plain
}

/// Leaves out white space and quotes.
fn trimmed(text: &[u8], Range { mut start, mut end }: Range<usize>) -> Range<usize> {
    loop {
        match text[start..end] {
            [0..=b' ' | b'"' | b'\'', ..] => start += 1,
            [.., 0..=b' ' | b'"' | b'\''] => end -= 1,
            _ => return start..end,
        }
    }
}
