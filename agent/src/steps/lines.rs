//! Cuts a byte stream into lines, and passes on only those that a dialect may care about.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::dialect::DIALECTS;

/// Longer lines are dropped. This leaves room for a report with hundreds of ranks' output glued on.
pub(super) const MAX_LINE_BYTES: usize = 64 * 1024;

/// One search over a whole chunk rejects the lines in between without looking at each.
static MARKERS: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let markers = DIALECTS.iter().flat_map(|dialect| dialect.markers);
    Regex::new(&markers.map(|marker| regex::escape(marker)).collect::<Vec<_>>().join("|")).ok()
});

pub(super) fn ends_line(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

#[derive(Default)]
pub(super) struct Lines {
    unfinished: Vec<u8>,
    /// The current line is too long, or its start was not seen.
    spoiled: bool,
}

impl Lines {
    /// For a stream that is joined in the middle of a line.
    pub fn mid_line() -> Self {
        Self { unfinished: Vec::new(), spoiled: true }
    }

    pub fn feed(&mut self, bytes: &[u8], every_line: bool, each: &mut impl FnMut(&str)) {
        let first = bytes.iter().position(ends_line);
        let (Some(first), Some(last)) = (first, bytes.iter().rposition(ends_line)) else {
            return self.keep(bytes);
        };
        self.keep(&bytes[..first]);
        scan(&self.unfinished, every_line, each);
        self.unfinished.clear();
        self.spoiled = false;
        scan(&bytes[first..last], every_line, each);
        self.keep(&bytes[last + 1..]);
    }

    /// Passes on a last line that has no line end, less its last word, which may have been cut.
    pub fn finish(&mut self, every_line: bool, each: &mut impl FnMut(&str)) {
        let line = std::mem::take(self).unfinished;
        let whole = line.iter().rposition(|byte| b" \t|})]".contains(byte)).map_or(0, |at| at + 1);
        scan(&line[..whole], every_line, each);
    }

    fn keep(&mut self, bytes: &[u8]) {
        self.spoiled |= self.unfinished.len() + bytes.len() > MAX_LINE_BYTES;
        if self.spoiled {
            self.unfinished.clear();
        } else {
            self.unfinished.extend_from_slice(bytes);
        }
    }
}

fn next_marker(text: &[u8]) -> Option<usize> {
    Some(MARKERS.as_ref()?.find(text)?.start())
}

pub(super) fn is_marked(line: &str) -> bool {
    next_marker(line.as_bytes()).is_some()
}

fn scan(mut text: &[u8], every_line: bool, each: &mut impl FnMut(&str)) {
    let next = |text: &[u8]| match every_line {
        true => text.iter().position(|byte| !ends_line(byte)),
        false => next_marker(text),
    };
    while let Some(at) = next(text) {
        let (before, after) = text.split_at(at);
        let start = before.iter().rposition(ends_line).map_or(0, |at| at + 1);
        let end = before.len() + after.iter().position(ends_line).unwrap_or(after.len());
        if end - start <= MAX_LINE_BYTES {
            each(&without_colour(&String::from_utf8_lossy(&text[start..end])));
        }
        text = &text[end..];
    }
}

/// Removes ANSI control sequences, which run from `ESC [` to the next letter.
fn without_colour(line: &str) -> Cow<'_, str> {
    let Some((plain, rest)) = line.split_once('\x1b') else { return line.into() };
    let mut text = String::with_capacity(line.len());
    text.push_str(plain);
    for part in rest.split('\x1b') {
        let sequence = part.strip_prefix(['[', '(']);
        let after = sequence.and_then(|rest| rest.split_once(|c: char| ('@'..='~').contains(&c)));
        text.push_str(after.map_or(part, |(_, after)| after));
    }
    text.into()
}
