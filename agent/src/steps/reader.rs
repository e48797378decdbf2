//! Reads the steps and the facts of one job from one or more streams of its output.

use perstep_config::StepPattern;
use perstep_proto::v1;

use super::choice::{Choice, Verdict};
use super::dialect::{DIALECTS, Message, Plan, Read, Report, Said, Signs, pattern};
use super::history::{Context, Speaker};
use super::merger::Merger;
use super::prefix::{self, Stamp};
use super::sequence::Sequence;
use super::stream::{Content, Stream, Voice};
use super::{Beginning, events, lines};

/// What a log says of its job. A fact that the log states in two different ways is absent.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunFacts {
    /// Known from the first step on.
    pub framework: Option<String>,
    /// The GPU's model.
    pub model: Option<String>,
    /// The whole job's devices.
    pub devices: Option<u32>,
}

/// Reads one log or event file, or a command's standard output and error, in chunks of any size.
pub struct LogReader {
    job: JobLog,
    output: Stream,
    error: Stream,
}

impl LogReader {
    pub fn new(beginning: Beginning) -> Self {
        Self::with_patterns(beginning, &[])
    }

    pub fn with_patterns(beginning: Beginning, patterns: &[StepPattern]) -> Self {
        let mut job = JobLog::new(patterns);
        Self { output: job.open(beginning), error: job.open(beginning), job }
    }

    /// Gives the steps that are complete. `arrival_ms` is absent for a recording. A live log must
    /// be fed even when it is silent, which releases a step that waits for its timers.
    pub fn feed(&mut self, bytes: &[u8], arrival_ms: Option<i64>) -> Vec<v1::Step> {
        self.job.feed(&mut self.output, bytes, arrival_ms);
        self.job.take(arrival_ms)
    }

    /// The same for standard error, where it comes apart from standard output.
    pub fn feed_error(&mut self, bytes: &[u8], arrival_ms: Option<i64>) -> Vec<v1::Step> {
        self.job.feed(&mut self.error, bytes, arrival_ms);
        self.job.take(arrival_ms)
    }

    /// Gives the last steps of a log that has ended.
    pub fn finish(&mut self, arrival_ms: Option<i64>) -> Vec<v1::Step> {
        self.job.close(&mut self.output, arrival_ms);
        self.job.close(&mut self.error, arrival_ms);
        self.job.take(arrival_ms)
    }

    pub fn facts(&self) -> &RunFacts {
        self.job.facts()
    }
}

/// All the output of one job. A step counts once, whichever streams carry it.
#[derive(Default)]
pub(super) struct JobLog {
    patterns: Vec<StepPattern>,
    printed: Sequence,
    /// Event files are written minutes late, so their steps are kept apart from the printed ones.
    charted: Sequence,
    choice: Choice,
    signs: Signs,
    plans: [Plan; DIALECTS.len()],
    streams: u32,
    facts: RunFacts,
    model_stated: bool,
    devices_stated: bool,
    prints_steps: bool,
    merger: Merger,
}

/// When a line came, and when a container runtime had received it.
#[derive(Clone, Copy)]
struct Arrival {
    ms: Option<i64>,
    relayed: Option<Stamp>,
}

fn context(voice: &Voice, prefix: &str, arrival: Arrival, every_rank_prints: bool) -> Context {
    Context {
        speaker: Speaker { stream: voice.id, labels: prefix::speaker(prefix) },
        stamp: Stamp::find(prefix),
        relayed: arrival.relayed,
        arrival_ms: arrival.ms,
        backlog: voice.backlog,
        every_rank_prints,
    }
}

impl JobLog {
    pub fn new(patterns: &[StepPattern]) -> Self {
        Self { patterns: patterns.to_vec(), ..Self::default() }
    }

    pub fn patterns(&self) -> &[StepPattern] {
        &self.patterns
    }

    pub fn open(&mut self, beginning: Beginning) -> Stream {
        self.streams = self.streams.wrapping_add(1);
        Stream::new(self.streams, beginning, !self.patterns.is_empty())
    }

    pub fn feed(&mut self, stream: &mut Stream, bytes: &[u8], arrival_ms: Option<i64>) {
        stream.feed(bytes, arrival_ms, &mut |voice, content| self.read(voice, content, arrival_ms));
    }

    pub fn close(&mut self, stream: &mut Stream, arrival_ms: Option<i64>) {
        stream.finish(&mut |voice, content| self.read(voice, content, arrival_ms));
        let (voice, arrival) = (&mut stream.voice, Arrival { ms: arrival_ms, relayed: None });
        for dialect in 0..DIALECTS.len() {
            let Some(mut memory) = voice.memories[dialect].take() else { continue };
            let mut said = Vec::new();
            memory.close(&mut self.signs, &mut said);
            said.into_iter().for_each(|said| self.hear(dialect, said, voice, arrival));
        }
        self.printed.close(voice.id);
        self.charted.close(voice.id);
    }

    pub fn take(&mut self, now_ms: Option<i64>) -> Vec<v1::Step> {
        self.merger.merge(self.printed.take(now_ms), self.charted.take(now_ms))
    }

    pub fn facts(&self) -> &RunFacts {
        &self.facts
    }

    /// Whether its steps must be taken before more is fed.
    pub fn is_full(&self) -> bool {
        self.printed.waiting() + self.charted.waiting() >= super::follow::MAX_WAITING_STEPS
    }

    /// Whether an event file could tell nothing new.
    pub fn prints_waits(&self) -> bool {
        self.merger.first_has_waits
    }

    fn read(&mut self, voice: &mut Voice, content: Content<'_>, arrival_ms: Option<i64>) {
        match content {
            Content::Line(line, relayed) => {
                self.read_line(voice, line, Arrival { ms: arrival_ms, relayed });
            }
            Content::Scalars(report) => {
                if !self.prints_steps {
                    self.name(report.framework.unwrap_or(events::FRAMEWORK));
                }
                let context = context(voice, "", Arrival { ms: arrival_ms, relayed: None }, true);
                self.charted.report(&report, context, voice.beginning, false);
            }
        }
    }

    fn read_line(&mut self, voice: &mut Voice, line: &str, arrival: Arrival) {
        if let Some((prefix, report)) = self.patterns.iter().find_map(|p| pattern::report(p, line))
        {
            if self.believes(0, &report, pattern::FRAMEWORK) {
                let context = context(voice, prefix, arrival, true);
                self.printed.report(&report, context, voice.beginning, false);
            }
            return;
        }
        if !self.patterns.is_empty() && !lines::is_marked(line) {
            return;
        }
        for (at, dialect) in DIALECTS.iter().enumerate() {
            if !dialect.markers.iter().any(|marker| line.contains(marker)) {
                continue;
            }
            let mut said = Vec::new();
            match dialect.read {
                Read::Line(read) => said.extend(read(line)),
                Read::InContext(new) => {
                    voice.memories[at].get_or_insert_with(new).read(
                        line,
                        &mut self.signs,
                        &mut said,
                    );
                }
            }
            said.into_iter().for_each(|said| self.hear(at, said, voice, arrival));
        }
    }

    /// `at` is a position in [`DIALECTS`].
    fn hear(&mut self, at: usize, (prefix, message): Said<'_>, voice: &Voice, arrival: Arrival) {
        let dialect = &DIALECTS[at];
        let context = context(voice, prefix, arrival, dialect.every_rank_prints);
        match message {
            Message::Report(mut report) => {
                self.plans[at].complete(&mut report);
                if self.believes(at + 1, &report, dialect.framework) {
                    self.printed.report(&report, context, voice.beginning, dialect.timers_follow);
                }
            }
            Message::DataWait(seconds) => self.printed.data_wait(seconds, voice.id),
            Message::Banner => self.printed.banner(&context),
            Message::Model(name) => {
                state(&mut self.facts.model, &mut self.model_stated, name.to_owned());
            }
            Message::Devices(count) => {
                state(&mut self.facts.devices, &mut self.devices_stated, count);
            }
            Message::Plan(plan) => self.plans[at] = plan.or(self.plans[at]),
        }
    }

    fn believes(&mut self, precedence: usize, report: &Report, framework: &'static str) -> bool {
        let verdict = self.choice.judge(precedence, report.number);
        if verdict == Verdict::Ignore {
            return false;
        }
        if verdict == Verdict::BelieveAnew {
            self.printed.renumber(report.number);
        }
        self.prints_steps = true;
        self.name(report.framework.unwrap_or(framework));
        true
    }

    fn name(&mut self, framework: &str) {
        if self.facts.framework.as_deref() != Some(framework) {
            self.facts.framework = Some(framework.to_owned());
        }
    }
}

/// Keeps a fact only for as long as every statement of it agrees.
fn state<T: PartialEq>(fact: &mut Option<T>, stated_before: &mut bool, value: T) {
    if !std::mem::replace(stated_before, true) {
        *fact = Some(value);
    } else if fact.as_ref() != Some(&value) {
        *fact = None;
    }
}
