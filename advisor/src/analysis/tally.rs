//! Arithmetic on the sums in a ledger entry.

use perstep_proto::v1::{Basis, Cause, Metric, Source};

use super::loader;
use crate::period::seconds;
use crate::records::{CauseTime, Integral, Joint, Span, Tally};

/// What ledgers keep of a device's readings, beside the profile.
const BASIC: [Metric; 4] = [Metric::Duty, Metric::MemoryDuty, Metric::Power, Metric::MemoryUsed];
const PROFILE: [i32; 6] = [
    Metric::SmActive as i32,
    Metric::TensorActive as i32,
    Metric::DramActive as i32,
    Metric::Fp32Active as i32,
    Metric::Fp64Active as i32,
    Joint::TensorClock as i32,
];
/// Kernels cannot run this much of the time with no multiprocessor active.
const CLEARLY_BUSY: f64 = 0.25;
/// A logged wait that is this many times the gaps that could hold it lies mostly behind device work.
const OVERLAPPED: f64 = 2.0;
/// Less time than this is the rounding error of a subtraction.
const NOTHING: f64 = 1e-9;

fn integrate(integrals: &mut Vec<Integral>, quantity: i32, seconds: f64, sum: f64) {
    match integrals.iter_mut().find(|known| known.quantity == quantity) {
        Some(known) => {
            known.seconds += seconds;
            known.sum += sum;
        }
        None if seconds > 0.0 => integrals.push(Integral { quantity, seconds, sum }),
        None => {}
    }
}

fn mean(integrals: &[Integral], metric: Metric) -> Option<f64> {
    let total = integrals.iter().find(|known| known.quantity == metric as i32)?;
    Some(metric.decode(total.sum / total.seconds))
}

/// Whether a device was busy while its activity counters read zero.
fn counters_are_broken(span: &Span) -> bool {
    let zero = |metric: Metric| span.summary(metric).map(|activity| activity.max == 0);
    // dcgm-exporter leaves out SM activity by default. An agent has checked what it read there
    // against the engine's counter, and an import has not.
    let checked = span.sources.contains(&(Source::DcgmExporter as i32));
    let others =
        !checked && [Metric::TensorActive, Metric::DramActive].map(zero) == [Some(true); 2];
    zero(Metric::SmActive).unwrap_or(others)
        && span.mean(Metric::Duty).is_some_and(|duty| duty > CLEARLY_BUSY)
}

impl Tally {
    /// Gives device-seconds to a cause.
    pub fn book(&mut self, cause: Cause, basis: Basis, seconds: f64) {
        let (cause, basis) = (cause as i32, basis as i32);
        match self.causes.iter_mut().find(|row| (row.cause, row.basis) == (cause, basis)) {
            Some(row) => row.seconds += seconds,
            None if seconds > NOTHING => self.causes.push(CauseTime { cause, basis, seconds }),
            None => {}
        }
    }

    /// Moves device-seconds from one cause to another.
    pub fn rebook(&mut self, from: (Cause, Basis), to: (Cause, Basis), seconds: f64) {
        self.book(from.0, from.1, -seconds);
        self.book(to.0, to.1, seconds);
        self.causes.retain(|row| row.seconds > NOTHING);
    }

    /// Adds a span's readings, for a payer that has `share` of the device.
    pub fn add_readings(&mut self, span: &Span, share: f64) {
        let broken = counters_are_broken(span);
        let plain = BASIC.map(i32::from).into_iter().chain(PROFILE.into_iter().filter(|_| !broken));
        let period = Joint::AgreedPeriod as i32;
        let powers = [(period, period, 1), (Joint::AgreedPeriodSquared as i32, period, 2)];
        for (kept, read, power) in plain.map(|quantity| (quantity, quantity, 1)).chain(powers) {
            if let Some(summary) = span.summary(read) {
                let seconds = seconds(summary.covered_ms.into()) * share;
                integrate(&mut self.integrals, kept, seconds, summary.mean.powi(power) * seconds);
            }
        }
        let tensor = span.summary(Metric::TensorActive).filter(|_| !broken);
        if let Some((tensor, duty)) = tensor.zip(span.summary(Metric::Duty)) {
            let seconds = seconds(tensor.covered_ms.into()) * share;
            let quantity = Joint::DutyBesideTensor as i32;
            integrate(&mut self.integrals, quantity, seconds, duty.mean * seconds);
        }
        // A slice's tokens are all its own, though it pays for only a share of the device.
        for metric in [Metric::PromptTokens, Metric::GeneratedTokens] {
            if let Some(rate) = span.summary(metric) {
                let seconds = seconds(rate.covered_ms.into());
                integrate(&mut self.integrals, metric as i32, seconds * share, rate.mean * seconds);
            }
        }
    }

    /// Adds the loader's readings to a tally that holds just this span's time.
    pub fn add_loader(&mut self, span: &Span) {
        let (steady, stalled) = (self.steady_seconds, self.seconds_of(Cause::DataStall));
        for metric in loader::METRICS {
            if let Some(summary) = span.summary(metric) {
                integrate(&mut self.integrals, metric as i32, steady, summary.mean * steady);
                integrate(
                    &mut self.stall_integrals,
                    metric as i32,
                    stalled,
                    summary.mean * stalled,
                );
            }
        }
    }

    pub fn absorb_causes(&mut self, other: &Self) {
        other.causes.iter().for_each(|row| self.book(row.cause(), row.basis(), row.seconds));
    }

    /// Adds `times` the other's sums.
    pub fn absorb(&mut self, other: &Self, times: f64) {
        for row in &other.causes {
            self.book(row.cause(), row.basis(), row.seconds * times);
        }
        let lists = [
            (&mut self.integrals, &other.integrals),
            (&mut self.stall_integrals, &other.stall_integrals),
        ];
        for (own, theirs) in lists {
            if own.is_empty() {
                own.reserve_exact(theirs.len());
            }
            for (at, more) in theirs.iter().enumerate() {
                let (seconds, sum) = (more.seconds * times, more.sum * times);
                // Most tallies have the same quantities in the same order.
                match own.get_mut(at).filter(|known| known.quantity == more.quantity) {
                    Some(known) => {
                        (known.seconds, known.sum) = (known.seconds + seconds, known.sum + sum)
                    }
                    None => integrate(own, more.quantity, seconds, sum),
                }
            }
        }
        self.steady_unexplained_seconds += other.steady_unexplained_seconds * times;
        self.peer_stall_seconds += other.peer_stall_seconds * times;
        self.peer_unexplained_seconds += other.peer_unexplained_seconds * times;
        self.held_seconds += other.held_seconds * times;
        self.steady_seconds += other.steady_seconds * times;
        self.steady_read_seconds += other.steady_read_seconds * times;
        self.steady_busy_seconds += other.steady_busy_seconds * times;
        self.wait_logged_seconds += other.wait_logged_seconds * times;
        self.steady_metered_seconds += other.steady_metered_seconds * times;
        self.steady_joules += other.steady_joules * times;
    }

    /// Raises `DATA_STALL` to a logged wait, given as a share of steady time. Waiting that
    /// overlapped device work cost nothing, so where duty was read it is taken only from gaps.
    pub fn book_wait(&mut self, wait_share: f64) {
        let stall = (Cause::DataStall, Basis::Inferred);
        let lacking =
            (wait_share * self.steady_read_seconds - self.seconds_of(Cause::DataStall)).max(0.0);
        let unexplained = lacking.min(self.steady_unexplained_seconds);
        self.rebook((Cause::Unexplained, Basis::Measured), stall, unexplained);
        self.steady_unexplained_seconds -= unexplained;
        // A trainer that loads its own data is awake while it does.
        let host = self.seconds_of(Cause::HostBound);
        // One that waits for workers far longer than the device has gaps is only running ahead.
        let has_workers = self.mean(Metric::LoaderWorkers).is_some() && !loader::loads_inline(self);
        let ahead = has_workers && lacking - unexplained > OVERLAPPED * host;
        let inline = if ahead { 0.0 } else { (lacking - unexplained).min(host) };
        self.rebook((Cause::HostBound, Basis::Inferred), stall, inline);
        let unread = wait_share * (self.steady_seconds - self.steady_read_seconds);
        self.rebook((Cause::Working, Basis::Inferred), (Cause::DataStall, Basis::Measured), unread);
        self.wait_logged_seconds = self.steady_seconds;
    }

    /// Takes up to so many idle seconds into steady state, as pauses between steps.
    pub fn book_pauses(&mut self, most: f64) {
        let seconds = most.clamp(0.0, self.seconds_of(Cause::IdleAllocated));
        self.rebook(
            (Cause::IdleAllocated, Basis::Measured),
            (Cause::Unexplained, Basis::Measured),
            seconds,
        );
        self.steady_seconds += seconds;
        self.steady_read_seconds += seconds;
        self.steady_unexplained_seconds += seconds;
    }

    /// All the device-seconds that the payer pays for.
    pub fn seconds(&self) -> f64 {
        self.causes.iter().fold(0.0, |sum, row| sum + row.seconds)
    }

    pub fn seconds_of(&self, cause: Cause) -> f64 {
        let rows = self.causes.iter().filter(|row| row.cause() == cause);
        rows.fold(0.0, |sum, row| sum + row.seconds)
    }

    pub fn integral(&self, quantity: impl Into<i32>) -> Option<Integral> {
        let quantity = quantity.into();
        self.integrals
            .iter()
            .find(|known| known.quantity == quantity && known.seconds > 0.0)
            .copied()
    }

    /// A metric's mean over the time in which it was read, in its natural unit.
    pub fn mean(&self, metric: Metric) -> Option<f64> {
        mean(&self.integrals, metric)
    }

    /// Mean duty over the time in which the activity counters were read, which may be only a part.
    pub fn duty_beside_counters(&self) -> Option<f64> {
        let beside = self.integral(Joint::DutyBesideTensor);
        beside.map(|it| Metric::Duty.decode(it.sum / it.seconds)).or(self.mean(Metric::Duty))
    }

    /// A loader metric's mean over the time in which the device was stalled.
    pub fn mean_in_stall(&self, metric: Metric) -> Option<f64> {
        mean(&self.stall_integrals, metric)
    }

    pub fn steady_duty(&self) -> Option<f64> {
        (self.steady_read_seconds > 0.0)
            .then(|| self.steady_busy_seconds / self.steady_read_seconds)
    }

    /// The mean share of a device that the payer had: below 1 with MIG or other sharers.
    pub fn device_share(&self) -> f64 {
        if self.held_seconds > 0.0 { self.seconds() / self.held_seconds } else { 1.0 }
    }
}
