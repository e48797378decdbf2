//! Gives each moment of a job's time on one device its cause.

use perstep_proto::v1::{Basis, Cause, Metric};

use super::edges;
use super::gaps::Split;
use super::ledger::DeviceHour;
use super::lives::Phases;
use super::peers::Pace;
use super::reports::JobSteps;
use crate::period::{HOUR, MINUTE, Period, floor};
use crate::records::{JobRecord, Span, Tally};

/// Duty up to this is no work: a monitoring tool or a heartbeat causes as much.
pub const QUIET_DUTY: f64 = 0.01;
/// A device that is quiet for this long is idle. Shorter gaps are part of steady state, as
/// checkpoints and epoch ends are. An hour is judged with this much evidence on either side.
pub const LONG_IDLE: i64 = 5 * MINUTE;
/// Between two steps a longer gap than that is still steady state, up to this length.
const LONGEST_PAUSE: i64 = HOUR;
/// A trainer that writes for this much of a minute is saving a checkpoint, however long it takes.
const SAVING: f64 = 0.2;
/// A process that uses this much of a core, or whose device memory moves by this many bytes in a
/// minute, is getting ready and not asleep.
const PREPARING_CORES: f64 = 0.1;
const PREPARING_BYTES: i64 = 64 << 20;

/// A stretch of one job's time on one device, with one duty throughout.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub time: Period,
    pub duty: Option<f64>,
    pub split: Option<Split>,
    /// The job's share of the physical device.
    pub share: f64,
    pub span: &'a Span,
}

/// What is known of the job beyond this device.
pub struct Context<'a> {
    phases: Phases,
    last_report_ms: Option<i64>,
    serves: bool,
    /// When its log shows steps being taken.
    stepping: &'a [Period],
}

impl<'a> Context<'a> {
    pub fn new(job: Option<&JobRecord>, steps: Option<&'a JobSteps>) -> Self {
        let unknown = JobRecord::default();
        let job = job.unwrap_or(&unknown);
        Self {
            phases: job.phases(),
            last_report_ms: job.last_report_ms,
            serves: job.holder.as_ref().is_some_and(|holder| holder.serves),
            stepping: steps.map_or(&[], |steps| &steps.stepping),
        }
    }

    fn steps_during(&self, time: Period) -> bool {
        let next = self.stepping.partition_point(|steps| steps.to <= time.from);
        self.stepping.get(next).is_some_and(|steps| steps.overlap(time).is_some())
    }
}

/// What kind of gap a quiet piece is part of.
#[derive(Clone, Copy, PartialEq)]
enum Gap {
    /// Work follows soon, or another step does.
    Pause,
    /// Long, or with no work on either side.
    Idle,
    /// Short, after the last work seen: teardown, or a pause that has not ended yet.
    Trailing,
}

impl Piece<'_> {
    pub fn works(&self) -> bool {
        self.duty.is_some_and(|duty| duty > QUIET_DUTY)
    }

    fn preparing(&self) -> bool {
        let memory = self.span.summary(Metric::MemoryUsed);
        memory.is_some_and(|memory| memory.max - memory.min > PREPARING_BYTES)
            || self.span.mean(Metric::HolderCpu).is_some_and(|cores| cores > PREPARING_CORES)
    }
}

/// Books the pieces that lie in `hour`. They are in order of time, and reach [`LONG_IDLE`] beyond it.
pub fn book(device: &mut DeviceHour, pieces: &[Piece<'_>], hour: Period, context: &Context<'_>) {
    let pieces = &edges::sharpened(pieces, context.phases.steady_from, context.last_report_ms);
    let mut gaps = gaps_of(pieces, context).into_iter();
    // A piece may be a whole minute, and start-up can end within it.
    let turn = context.phases.steady_from.unwrap_or(hour.to).clamp(hour.from, hour.to);
    for alike in pieces.chunk_by(|a, b| std::ptr::eq(a.span, b.span)) {
        let Piece { span, time, share, .. } = alike[0];
        let watts = span.mean(Metric::Energy).or_else(|| span.mean(Metric::Power));
        let mut tally = Tally::default();
        for (piece, gap) in alike.iter().zip(&mut gaps) {
            for part in [Period::new(hour.from, turn), Period::new(turn, hour.to)] {
                if let Some(time) = piece.time.overlap(part) {
                    book_piece(&mut tally, &Piece { time, ..*piece }, gap, watts, context);
                }
            }
        }
        // A shared device's duty is not this job's alone, so it says nothing of the job's pace.
        if tally.steady_read_seconds > 0.0 && share == 1.0 && !context.serves {
            let minute_ms = floor(time.from, MINUTE);
            device.paces.push(Pace::new(
                minute_ms,
                tally.steady_read_seconds,
                tally.steady_busy_seconds,
                span,
            ));
        }
        tally.add_loader(span);
        device.tally.absorb(&tally, 1.0);
    }
}

/// The kind of gap that each piece would be part of if it is quiet.
fn gaps_of(pieces: &[Piece<'_>], context: &Context<'_>) -> Vec<Gap> {
    let mut gaps = Vec::with_capacity(pieces.len());
    for run in pieces.chunk_by(|a, b| a.works() == b.works()) {
        let quiet: i64 = run.iter().filter(|p| p.duty.is_some()).map(|p| p.time.ms()).sum();
        let (first, last) = (gaps.is_empty(), gaps.len() + run.len() == pieces.len());
        let gap = |piece: &Piece<'_>| {
            let saving =
                || piece.span.mean(Metric::TrainerWriting).is_some_and(|share| share > SAVING);
            let resumes = context.last_report_ms.is_some_and(|report| piece.time.to <= report)
                && quiet < LONGEST_PAUSE
                && (!first || context.steps_during(piece.time));
            match () {
                () if piece.works() => Gap::Pause,
                () if first && last => Gap::Idle,
                () if resumes || (quiet >= LONG_IDLE && saving()) => Gap::Pause,
                () if quiet >= LONG_IDLE => Gap::Idle,
                () if last => Gap::Trailing,
                () => Gap::Pause,
            }
        };
        gaps.extend(run.iter().map(gap));
    }
    gaps
}

fn book_piece(
    tally: &mut Tally,
    piece: &Piece<'_>,
    gap: Gap,
    watts: Option<f64>,
    context: &Context<'_>,
) {
    let Phases { steady_from, patience_until, overdue } = context.phases;
    let seconds = piece.time.seconds() * piece.share;
    let early = steady_from.is_some_and(|steady| piece.time.from < steady);
    let patient = piece.time.from < patience_until;
    let hung = overdue
        .is_some_and(|overdue| piece.time.from >= overdue.since_ms && overdue.hangs(piece.span));
    tally.held_seconds += piece.time.seconds();

    let (cause, basis) = match piece.duty {
        None if early && patient => (Cause::Startup, Basis::Inferred),
        None if !early && context.steps_during(piece.time) => {
            book_steady(tally, watts, seconds);
            (Cause::Working, Basis::Inferred)
        }
        None => (Cause::NoData, Basis::Measured),
        Some(_) if early && (patient || gap != Gap::Idle) => (Cause::Startup, Basis::Inferred),
        Some(_) if steady_from.is_none() && patient && piece.preparing() => {
            (Cause::Startup, Basis::Inferred)
        }
        Some(_) if hung => (Cause::Hung, Basis::Inferred),
        Some(duty) if context.serves => {
            book_work(tally, watts, seconds * duty, 1.0);
            return tally.book(Cause::IdleAllocated, Basis::Inferred, seconds * (1.0 - duty));
        }
        Some(_) if gap == Gap::Idle => (Cause::IdleAllocated, Basis::Measured),
        Some(_) if gap == Gap::Trailing => (Cause::Unexplained, Basis::Measured),
        Some(duty) => {
            book_work(tally, watts, seconds, duty);
            let Split { stall, host, checkpoint } = piece.split.unwrap_or_default();
            tally.book(Cause::DataStall, Basis::Inferred, seconds * stall);
            tally.book(Cause::HostBound, Basis::Inferred, seconds * host);
            tally.book(Cause::Checkpoint, Basis::Inferred, seconds * checkpoint);
            let rest = seconds * (1.0 - duty - stall - host - checkpoint).max(0.0);
            tally.steady_unexplained_seconds += rest;
            return tally.book(Cause::Unexplained, Basis::Measured, rest);
        }
    };
    tally.book(cause, basis, seconds);
}

/// Books the busy part of steady time in which duty was read.
fn book_work(tally: &mut Tally, watts: Option<f64>, seconds: f64, duty: f64) {
    book_steady(tally, watts, seconds);
    tally.steady_read_seconds += seconds;
    tally.steady_busy_seconds += seconds * duty;
    tally.book(Cause::Working, Basis::Measured, seconds * duty);
}

fn book_steady(tally: &mut Tally, watts: Option<f64>, seconds: f64) {
    tally.steady_seconds += seconds;
    if let Some(watts) = watts {
        tally.steady_metered_seconds += seconds;
        tally.steady_joules += seconds * watts;
    }
}

/// The cause of time that no job pays for. Only an empty process list shows that a device is free.
pub fn unheld(span: &Span) -> Cause {
    /// More than the tail of a job that has just ended leaves in a minute's mean.
    const STRAY_DUTY: f64 = 0.1;
    let duty = span.mean(Metric::Duty);
    let free = span.summary(Metric::Processes).is_some_and(|processes| processes.min == 0);
    match duty {
        _ if free && duty.is_none_or(|duty| duty <= STRAY_DUTY) => Cause::Unallocated,
        Some(_) => Cause::Unexplained,
        None => Cause::NoData,
    }
}
