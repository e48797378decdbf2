//! Turns a job's reports into steps: each once, in order, with the interval since the one before.

use perstep_proto::v1;

use super::Beginning;
use super::dialect::Report;
use super::history::{Context, History, Sighting};
use super::pool::{Clock, EXACT_SECONDS, Pool};
use super::prefix::Stamp;

/// Timers are printed straight after their report; this allows for one more poll of the file.
const TIMER_WAIT_MS: i64 = 500;
/// After this many losses in a row that are not finite, a report with no loss is taken to have such
/// a one too. A single overflow must not spread over the reports until the next loss.
const DIVERGED_LOSSES: u32 = 3;

#[derive(Default)]
pub(super) struct Sequence {
    history: History,
    /// Absent while the run's beginning is unknown.
    next_ordinal: Option<u32>,
    epoch_length: Option<u64>,
    /// A banner has announced a new run.
    starting: bool,
    /// A step that waits for its timers, and the stream in which they will come.
    held: Option<(v1::Step, Clock, u32)>,
    pool: Pool,
    /// The latest losses that were not finite, in a row.
    bad_losses: u32,
}

/// No time or count of a step comes near this, and sums of figures below it stay finite.
const ABSURD: f64 = 1e15;

fn measured(value: Option<f64>) -> Option<f64> {
    value.filter(|value| (0.0..ABSURD).contains(value))
}

fn seconds(ms: Option<i64>) -> Option<f64> {
    measured(ms.map(|ms| ms as f64 / 1000.0))
}

impl Sequence {
    pub fn banner(&mut self, context: &Context) {
        if !self.history.repeats_banner(context) {
            self.release();
            self.starting = true;
        }
    }

    /// The next report, of step `number`, is in another dialect. It is a new run if it goes back.
    pub fn renumber(&mut self, number: u64) {
        self.starting |= self.history.latest().is_some_and(|latest| number < latest.number);
        self.history = History::default();
    }

    pub fn report(&mut self, report: &Report, context: Context, beginning: Beginning, hold: bool) {
        let context = Context { stamp: report.stamp.or(context.stamp), ..context };
        let sighting = Sighting { number: report.number, loss: report.loss, context };
        let latest = self.history.latest().map(|latest| latest.number);
        let goes_back = latest.is_some_and(|latest| report.number <= latest);
        if goes_back && !self.starting && self.history.repeats(&sighting) {
            if latest != Some(report.number) {
                // The timers that follow this line belong to an earlier step.
                self.release_from(context.speaker.stream);
            }
            return self.history.record(sighting);
        }
        let renumbered = latest.is_some() && self.epoch_length != report.epoch_length;
        let first = latest.is_none() && self.next_ordinal.is_none() && beginning == Beginning::Seen;
        if std::mem::take(&mut self.starting) || goes_back || renumbered || first {
            self.history = History::default();
            self.next_ordinal = Some(0);
            self.bad_losses = 0;
        }
        if let Some(loss) = report.loss {
            self.bad_losses = if loss.is_finite() { 0 } else { self.bad_losses.saturating_add(1) };
        }
        self.release();
        let (step, clock) = self.step(report, &context);
        if hold && step.data_wait_seconds.is_none() {
            self.held = Some((step, clock, context.speaker.stream));
        } else {
            self.pool.push(step, clock);
        }
        self.next_ordinal = self.next_ordinal.map(|ordinal| ordinal.saturating_add(1));
        self.epoch_length = report.epoch_length;
        self.history.record(sighting);
    }

    pub fn data_wait(&mut self, wait_seconds: f64, stream: u32) {
        if let Some((step, ..)) = self.held.as_mut().filter(|(.., from)| *from == stream) {
            step.data_wait_seconds = measured(Some(wait_seconds));
            self.release();
        }
    }

    /// The stream has ended, so whoever prints its steps again has started over.
    pub fn close(&mut self, stream: u32) {
        self.release_from(stream);
        self.pool.release();
        self.history.forget_stream(stream);
    }

    pub fn take(&mut self, now_ms: Option<i64>) -> Vec<v1::Step> {
        let waited_ms = self
            .held
            .as_ref()
            .zip(now_ms)
            .map(|((step, ..), now_ms)| now_ms.saturating_sub(step.end_ms));
        if waited_ms.is_some_and(|ms| ms >= TIMER_WAIT_MS) {
            self.release();
        }
        self.pool.take(now_ms)
    }

    /// How many steps are ready to be taken.
    pub fn waiting(&self) -> usize {
        self.pool.waiting()
    }

    fn release(&mut self) {
        if let Some((step, clock, _)) = self.held.take() {
            self.pool.push(step, clock);
        }
    }

    fn release_from(&mut self, stream: u32) {
        if self.held.as_ref().is_some_and(|(.., from)| *from == stream) {
            self.release();
        }
    }

    fn step(&self, report: &Report, context: &Context) -> (v1::Step, Clock) {
        let previous = self.history.latest();
        // Hosts' clocks differ, so the speaker's own printing of the previous step is the better one.
        let own = self.history.latest_by(context.speaker);
        let clocked = own.filter(|own| Some(own.number) == previous.map(|p| p.number)).or(previous);
        let arrived = previous.filter(|previous| !previous.context.backlog && !context.backlog);
        let covered = previous.and_then(|p| u32::try_from(report.number - p.number).ok());
        let timed = clocked.and_then(|p| interval(report, context, &p.context, covered));
        let overruled = timed.is_some_and(|(seconds, clock)| {
            report.smoothed && (clock != Clock::WholeSeconds || seconds >= EXACT_SECONDS)
        });
        // A run that reports every tenth step may take its last few without a word.
        let next_number = report.number.saturating_add(covered.unwrap_or(1).into());
        let written_ms =
            || context.stamp.and_then(Stamp::unix_ms).or_else(|| context.relayed?.unix_ms());
        let step = v1::Step {
            holder: 0,
            number: report.number,
            end_ms: context.arrival_ms.or_else(written_ms).unwrap_or(0),
            covered,
            ordinal: self.next_ordinal,
            clock_seconds: timed.map(|(seconds, _)| seconds),
            arrival_seconds: seconds(arrived.and_then(|p| context.arrival_ms_since(&p.context))),
            step_seconds: measured(report.step_seconds).filter(|_| !overruled),
            data_wait_seconds: measured(report.data_wait_seconds),
            device_tflops: measured(report.device_tflops),
            device_tokens_per_second: measured(report.device_tokens_per_second),
            loss_not_finite: report
                .loss
                .map_or(self.bad_losses >= DIVERGED_LOSSES, |loss| !loss.is_finite()),
            tokens: measured(report.tokens),
            samples: measured(report.samples),
            more_to_come: report.last_number.is_some_and(|last| next_number <= last),
        };
        (step, timed.map_or(Clock::Exact, |(_, clock)| clock))
    }
}

/// The seconds since the previous report, by the best clock that the log has.
fn interval(
    report: &Report,
    now: &Context,
    then: &Context,
    covered: Option<u32>,
) -> Option<(f64, Clock)> {
    let coarse = now.stamp.is_some_and(|stamp| stamp.whole_seconds);
    let clock = if coarse { Clock::WholeSeconds } else { Clock::Exact };
    let stamped = seconds(now.clock_ms_since(then)).map(|seconds| (seconds, clock));
    let totalled =
        || Some((measured(Some(report.wall_seconds? * f64::from(covered?)))?, Clock::Exact));
    let relayed = || Some((seconds(now.relayed?.ms_since(then.relayed?))?, Clock::Relayed));
    stamped.or_else(totalled).or_else(relayed)
}
