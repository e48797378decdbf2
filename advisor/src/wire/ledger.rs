//! Ledgers, of which a large fleet's week has hundreds of thousands. The numbers are those of
//! `records.proto`.

use prost::DecodeError;

use super::{Input, by_prost, refill};
use crate::records::{
    Bucket, CauseTime, Condition, Entry, Integral, Level, Logged, NodeHour, Rank, Spell, StepTally,
    Tally,
};
use crate::store::Detail;

/// Makes `ledger` the one that `bytes` encode. It may leave out what is not needed.
pub fn refill_ledger(
    ledger: &mut NodeHour,
    bytes: &[u8],
    needed: Detail,
) -> Result<(), DecodeError> {
    refill(ledger, bytes, |ledger, input| node_hour(ledger, input, needed))
}

pub(super) fn node_hour(it: &mut NodeHour, input: &mut Input<'_>, needed: Detail) {
    it.start_ms = input.integer(1) as i64;
    it.analysis_version = input.integer(2) as u32;
    input.message(3, &mut it.node, by_prost);
    it.weight = input.integer(4);
    input.list(5, &mut it.entries, |it, input| entry(it, input, needed));
    if !matches!(needed, Detail::Whole) {
        input.skip(6);
    }
    input.list(6, &mut it.conditions, condition);
}

fn entry(it: &mut Entry, input: &mut Input<'_>, needed: Detail) {
    input.text(1, &mut it.job_id);
    input.text(2, &mut it.model);
    it.node_devices = input.integer(3) as u32;
    it.devices = input.integer(4) as u32;
    it.working_devices = input.integer(5) as u32;
    input.message(6, &mut it.tally, tally);
    input.message(7, &mut it.steps, steps);
    if matches!(needed, Detail::Sums) {
        input.skip(8);
    }
    input.list(8, &mut it.ranks, rank);
}

fn tally(it: &mut Tally, input: &mut Input<'_>) {
    input.list(1, &mut it.causes, cause_time);
    it.held_seconds = input.double(2);
    it.steady_seconds = input.double(3);
    it.steady_read_seconds = input.double(4);
    it.steady_busy_seconds = input.double(5);
    it.wait_logged_seconds = input.double(6);
    it.steady_metered_seconds = input.double(7);
    it.steady_joules = input.double(8);
    input.list(9, &mut it.integrals, integral);
    input.list(10, &mut it.stall_integrals, integral);
    it.steady_unexplained_seconds = input.double(11);
    it.peer_stall_seconds = input.double(12);
    it.peer_unexplained_seconds = input.double(13);
}

#[inline(always)]
fn cause_time(it: &mut CauseTime, input: &mut Input<'_>) {
    let (cause, basis) = (input.integer(1) as i32, input.integer(2) as i32);
    *it = CauseTime { cause, basis, seconds: input.double(3) };
}

#[inline(always)]
fn integral(it: &mut Integral, input: &mut Input<'_>) {
    let quantity = input.integer(1) as i32;
    *it = Integral { quantity, seconds: input.double(2), sum: input.double(3) };
}

fn steps(it: &mut StepTally, input: &mut Input<'_>) {
    it.steps = input.double(1);
    it.wall_seconds = input.double(2);
    it.stated_seconds = input.double(3);
    it.arrival_steps = input.double(4);
    it.single_steps = input.double(5);
    it.single_sum = input.double(6);
    it.single_squares = input.double(7);
    input.message(8, &mut it.wait, logged);
    input.message(9, &mut it.device_tflop, logged);
    input.message(10, &mut it.device_tokens, logged);
    input.list(11, &mut it.histogram, bucket);
    it.losses_not_finite = input.integer(12) as u32;
    input.message(13, &mut it.tokens, logged);
    input.message(14, &mut it.samples, logged);
    input.message(15, &mut it.not_finite_tail, logged);
    it.not_finite_tail_reports = input.integer(16) as u32;
}

fn logged(it: &mut Logged, input: &mut Input<'_>) {
    *it = Logged { steps: input.double(1), sum: input.double(2) };
}

#[inline(always)]
fn bucket(it: &mut Bucket, input: &mut Input<'_>) {
    let zigzag = input.integer(1) as u32;
    let index = (zigzag >> 1) as i32 ^ -((zigzag & 1) as i32);
    *it = Bucket { index, steps: input.double(2), seconds: input.double(3) };
}

fn rank(it: &mut Rank, input: &mut Input<'_>) {
    input.text(1, &mut it.device_id);
    it.index = input.integer(2) as u32;
    it.rank = input.optional(3).map(|rank| rank as u32);
    input.list(4, &mut it.causes, cause_time);
    it.delaying_seconds = input.double(5);
    input.message(6, &mut it.arithmetic, integral);
}

fn condition(it: &mut Condition, input: &mut Input<'_>) {
    input.text(1, &mut it.device_id);
    it.index = input.integer(2) as u32;
    input.text(3, &mut it.model);
    input.list(4, &mut it.levels, level);
    input.list(5, &mut it.spells, spell);
    input.list(6, &mut it.incidents, by_prost);
    it.read_ms = input.optional(7).map(|ms| ms as i64);
    it.unread_seconds = input.double(8);
}

#[inline(always)]
fn level(it: &mut Level, input: &mut Input<'_>) {
    let (metric, last) = (input.integer(1) as i32, input.integer(2) as i64);
    let (most, steady_minutes) = (input.integer(3) as i64, input.integer(4) as u32);
    *it = Level { metric, last, most, steady_minutes };
}

fn spell(it: &mut Spell, input: &mut Input<'_>) {
    input.text(1, &mut it.job_id);
    it.restraint = input.integer(2) as i32;
    it.seconds = input.double(3);
    it.clocked_seconds = input.double(4);
    it.mhz_seconds = input.double(5);
    it.last_ms = input.integer(6) as i64;
}
