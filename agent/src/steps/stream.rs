//! One file or pipe of a job's output, whose form is told from its first bytes.

use super::Beginning;
use super::dialect::{DIALECTS, Memory, Report};
use super::envelope::{Envelope, Unwrapper};
use super::events::{Events, is_event_file};
use super::lines::Lines;
use super::prefix::Stamp;

/// Enough to tell every form.
pub(super) const HEAD_BYTES: usize = 64;

/// Who is being read.
pub(super) struct Voice {
    pub id: u32,
    pub beginning: Beginning,
    /// What is being fed was written some time ago, so its arrival times say nothing.
    pub backlog: bool,
    /// One for each of [`DIALECTS`], made when it is first needed.
    pub memories: Vec<Option<Box<dyn Memory>>>,
}

pub(super) enum Content<'a> {
    /// With the time at which a container runtime received it.
    Line(&'a str, Option<Stamp>),
    Scalars(Report),
}

enum Form {
    Unknown(Vec<u8>),
    Text(Lines),
    /// With the lines of standard output and of standard error.
    Wrapped(Unwrapper, [Lines; 2]),
    Events(Box<Events>),
}

impl Form {
    fn of(head: &[u8], lines: Lines) -> Self {
        // More may have arrived, but the form must not depend on the size of a read.
        match Envelope::of(head.get(..HEAD_BYTES).unwrap_or(head)) {
            Some(envelope) => Self::Wrapped(Unwrapper::new(envelope), Default::default()),
            None if is_event_file(head) => Self::Events(Box::default()),
            None => Self::Text(lines),
        }
    }
}

pub(super) struct Stream {
    pub voice: Voice,
    form: Form,
    /// Lines without any dialect's marker are wanted too.
    every_line: bool,
}

impl Stream {
    pub fn new(id: u32, beginning: Beginning, every_line: bool) -> Self {
        let memories = DIALECTS.iter().map(|_| None).collect();
        let voice = Voice { id, beginning, backlog: false, memories };
        Self { voice, form: Form::Unknown(Vec::new()), every_line }
    }

    /// For a stream that is not fed from the start of its file, which begins with `head`.
    pub fn join(&mut self, head: &[u8], mid_line: bool) {
        self.form = Form::of(head, if mid_line { Lines::mid_line() } else { Lines::default() });
    }

    pub fn holds_events(&self) -> bool {
        matches!(self.form, Form::Events(_))
    }

    pub fn feed(
        &mut self,
        bytes: &[u8],
        arrival_ms: Option<i64>,
        each: &mut impl FnMut(&mut Voice, Content<'_>),
    ) {
        let Self { voice, form, every_line } = self;
        match form {
            Form::Unknown(head) => {
                head.extend_from_slice(bytes);
                let whole_line = head.iter().any(|b| b"\r\n".contains(b)) && !head.contains(&0);
                if head.len() >= HEAD_BYTES || whole_line {
                    self.settle(arrival_ms, each);
                }
            }
            Form::Text(lines) => {
                lines.feed(bytes, *every_line, &mut |line| each(voice, Content::Line(line, None)));
            }
            Form::Wrapped(unwrapper, [output, error]) => unwrapper.feed(bytes, &mut |piece| {
                let lines = if piece.standard_error { &mut *error } else { &mut *output };
                let each = &mut |line: &str| each(voice, Content::Line(line, piece.stamp));
                lines.feed(piece.bytes, *every_line, each);
            }),
            Form::Events(events) => {
                for report in events.feed(bytes, arrival_ms) {
                    each(voice, Content::Scalars(report));
                }
            }
        }
    }

    pub fn finish(&mut self, each: &mut impl FnMut(&mut Voice, Content<'_>)) {
        self.settle(None, each);
        let Self { voice, form, every_line } = self;
        let all_lines = match form {
            Form::Unknown(_) => &mut [][..],
            Form::Text(lines) => std::slice::from_mut(lines),
            Form::Wrapped(_, both) => both,
            Form::Events(events) => {
                return events.finish().into_iter().for_each(|r| each(voice, Content::Scalars(r)));
            }
        };
        for lines in all_lines {
            lines.finish(*every_line, &mut |line| each(voice, Content::Line(line, None)));
        }
    }

    fn settle(&mut self, arrival_ms: Option<i64>, each: &mut impl FnMut(&mut Voice, Content<'_>)) {
        if let Form::Unknown(head) = &mut self.form {
            let head = std::mem::take(head);
            self.form = Form::of(&head, Lines::default());
            self.feed(&head, arrival_ms, each);
        }
    }
}
