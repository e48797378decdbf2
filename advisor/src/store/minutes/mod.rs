//! Packs minutes of evidence, which are most of a store, into about a quarter of their protobuf.
//!
//! A node's devices read the same quantities and much the same values, so each span is written as
//! its difference from the one before. Nothing is rounded.

mod bits;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result};
use prost::Message;

use self::bits::{Reader, Writer, width};
use crate::records::{Minute, Span};

/// A track's length is written in this many bits.
const SECONDS_BITS: u32 = 6;

/// One quantity's mean, as the bits of its float, and its minimum and maximum.
type Reading = (u32, i64, i64);

fn reading(span: &Span, at: usize) -> Reading {
    span.means.get(at).map_or((0, 0, 0), |mean| (mean.to_bits(), span.minima[at], span.maxima[at]))
}

fn tracks(span: &Span) -> [&Vec<u8>; 4] {
    [
        &span.duty_by_second,
        &span.awake_by_second,
        &span.writing_by_second,
        &span.input_wait_by_second,
    ]
}

fn is_regular(span: &Span) -> bool {
    let Span { sources, covered_ms, means, minima, maxima, .. } = span;
    [sources.len(), covered_ms.len(), means.len(), minima.len(), maxima.len()]
        == [span.quantities.len(); 5]
        && tracks(span).iter().all(|track| track.len() < 1 << SECONDS_BITS)
}

/// Floats that are not negative sort as their bits do, so a mean is an offset from the minimum's
/// bits. Gives those, and the width of the offset of the maximum.
fn room_for_mean(min: i64, max: i64) -> (u32, u32) {
    let [low, high] = [min, max].map(|bound| (bound as f32).to_bits());
    (low, width(high.wrapping_sub(low).into()))
}

/// A minute whose lists are uneven, as only a foreign backup's could be, stays as it is.
pub fn pack(minute: &Minute) -> Minute {
    if !minute.spans.iter().all(is_regular) {
        return Minute { packed: Vec::new(), ..minute.clone() };
    }
    let (mut out, mut before) = (Writer::default(), &Span::default());
    out.number(minute.spans.len() as u64);
    for span in &minute.spans {
        write_span(&mut out, span, before);
        before = span;
    }
    write_messages(&mut out, &minute.holdings);
    write_messages(&mut out, &minute.steps);
    let (start_ms, events) = (minute.start_ms, minute.events.clone());
    Minute { start_ms, events, packed: out.finish(), ..Minute::default() }
}

pub fn unpack(mut minute: Minute) -> Result<Minute> {
    let packed = std::mem::take(&mut minute.packed);
    if packed.is_empty() {
        return Ok(minute);
    }
    let (mut input, none) = (Reader::new(&packed), Span::default());
    let mut read = || {
        minute.spans.clear();
        for _ in 0..input.count() {
            minute.spans.push(read_span(&mut input, minute.spans.last().unwrap_or(&none)));
        }
        minute.holdings = read_messages(&mut input)?;
        minute.steps = read_messages(&mut input)?;
        Ok(())
    };
    read().and_then(|()| input.finish()).context("cannot unpack a minute")?;
    Ok(minute)
}

fn write_span(out: &mut Writer, span: &Span, before: &Span) {
    out.near(span.device.into(), before.device.into());
    out.near(span.from_ms.into(), before.from_ms.into());
    out.near(span.to_ms.into(), before.to_ms.into());
    write_list(out, &span.holders, &before.holders);
    write_list(out, &span.quantities, &before.quantities);
    write_list(out, &span.sources, &before.sources);
    write_list(out, &span.covered_ms, &before.covered_ms);
    for at in 0..span.quantities.len() {
        let (this @ (mean, min, max), earlier) = (reading(span, at), reading(before, at));
        if out.flag(this != earlier) {
            out.near(min, earlier.1);
            out.number(max.wrapping_sub(min) as u64);
            let (low, room) = room_for_mean(min, max);
            let offset = mean.wrapping_sub(low).into();
            let room = if out.flag(width(offset) <= room) { room } else { u32::BITS };
            out.bits(offset, room);
        }
    }
    for track in tracks(span) {
        if out.flag(!track.is_empty()) {
            let (low, high) =
                track.iter().fold((u8::MAX, 0), |(low, high), it| (low.min(*it), high.max(*it)));
            let each = width((high - low).into()).max(1);
            out.bits(track.len() as u64, SECONDS_BITS);
            out.bits(low.into(), 8);
            out.bits((each - 1).into(), 3);
            track.iter().for_each(|code| out.bits((code - low).into(), each));
        }
    }
}

fn read_span(input: &mut Reader<'_>, before: &Span) -> Span {
    let [device, from_ms, to_ms] =
        [before.device, before.from_ms, before.to_ms].map(|it| input.near(it.into()) as u32);
    let holders = read_list(input, &before.holders, |it| it as u32);
    let quantities = read_list(input, &before.quantities, |it| it as i32);
    let sources = read_list(input, &before.sources, |it| it as i32);
    let covered_ms = read_list(input, &before.covered_ms, |it| it as u32);
    let count = quantities.len();
    let mut means = Vec::with_capacity(count);
    let (mut minima, mut maxima) = (Vec::with_capacity(count), Vec::with_capacity(count));
    for at in 0..count {
        let (mut mean, mut min, mut max) = reading(before, at);
        if input.flag() {
            min = input.near(min);
            max = min.wrapping_add(input.number() as i64);
            let (low, room) = room_for_mean(min, max);
            let room = if input.flag() { room } else { u32::BITS };
            mean = low.wrapping_add(input.bits(room) as u32);
        }
        means.push(f32::from_bits(mean));
        minima.push(min);
        maxima.push(max);
    }
    let [duty_by_second, awake_by_second, writing_by_second, input_wait_by_second] =
        [(); 4].map(|()| if input.flag() { read_track(input) } else { Vec::new() });
    Span {
        device,
        from_ms,
        to_ms,
        holders,
        quantities,
        sources,
        covered_ms,
        means,
        minima,
        maxima,
        duty_by_second,
        awake_by_second,
        writing_by_second,
        input_wait_by_second,
    }
}

fn read_track(input: &mut Reader<'_>) -> Vec<u8> {
    let (length, low) = (input.bits(SECONDS_BITS) as usize, input.bits(8) as u8);
    let each = input.bits(3) as u32 + 1;
    let mut track = vec![0; length];
    for codes in track.chunks_mut(8) {
        let mut bits = input.bits(each * codes.len() as u32);
        for code in codes {
            *code = low.wrapping_add((bits & ((1 << each) - 1)) as u8);
            bits >>= each;
        }
    }
    track
}

/// The same list as before, or else each item as its difference from the last.
fn write_list<T: Copy + PartialEq + Into<i64>>(out: &mut Writer, list: &[T], before: &[T]) {
    if out.flag(list != before) {
        out.number(list.len() as u64);
        list.iter().fold(0, |last, item| {
            out.near((*item).into(), last);
            (*item).into()
        });
    }
}

fn read_list<T: Copy>(input: &mut Reader<'_>, before: &[T], narrow: fn(i64) -> T) -> Vec<T> {
    if !input.flag() {
        return before.to_vec();
    }
    let (count, mut last) = (input.count(), 0);
    let next = |_| {
        last = input.near(last);
        narrow(last)
    };
    (0..count).map(next).collect()
}

/// Each message's protobuf, less the bytes that the one before has in the same place.
fn write_messages(out: &mut Writer, messages: &[impl Message]) {
    out.number(messages.len() as u64);
    let mut before = Vec::new();
    for bytes in messages.iter().map(Message::encode_to_vec) {
        if out.flag(bytes.len() != before.len()) {
            out.number(bytes.len() as u64);
            before.resize(bytes.len(), 0);
        }
        for (byte, earlier) in bytes.iter().zip(&before) {
            if out.flag(byte != earlier) {
                out.bits((*byte).into(), 8);
            }
        }
        before = bytes;
    }
}

fn read_messages<M: Message + Default>(input: &mut Reader<'_>) -> Result<Vec<M>> {
    let (count, mut bytes) = (input.count(), Vec::new());
    let next = |_| {
        if input.flag() {
            bytes.resize(input.count(), 0);
        }
        for byte in &mut bytes {
            if input.flag() {
                *byte = input.bits(8) as u8;
            }
        }
        Ok(M::decode(&bytes[..])?)
    };
    (0..count).map(next).collect()
}
