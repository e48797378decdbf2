//! Decodes the few messages that the advisor reads by the million, into memory that it has already.
//!
//! prost writes fields in the order of their numbers, so a reader that expects them so need not look
//! any up. Bytes in any other form, or damaged, are left to prost: the result is always prost's.

mod batch;
#[cfg(test)]
pub mod fuzz;
mod ledger;
#[cfg(test)]
mod tests;

use prost::encoding::{WireType, decode_varint};
use prost::{DecodeError, Message};

pub use self::batch::{Folded, Spare};
pub use self::ledger::refill_ledger;

/// What is left of one message. A field that does not come next is absent, and one that cannot be
/// read stays, so the message has been understood only if nothing is left in the end.
struct Input<'a>(&'a [u8]);

/// Reads every field of `message`, and tells whether that was all of `bytes`.
#[inline(always)]
fn whole<M>(message: &mut M, bytes: &[u8], read: impl FnOnce(&mut M, &mut Input<'_>)) -> bool {
    let mut input = Input(bytes);
    read(message, &mut input);
    input.0.is_empty()
}

fn refill<M: Message + Default>(
    message: &mut M,
    bytes: &[u8],
    read: impl FnOnce(&mut M, &mut Input<'_>),
) -> Result<(), DecodeError> {
    if !whole(message, bytes, read) {
        *message = M::decode(bytes)?;
    }
    Ok(())
}

/// Reads a message that is too small or too rare to need a reader of its own.
fn by_prost(message: &mut impl Message, input: &mut Input<'_>) {
    message.clear();
    if message.merge(input.0).is_ok() {
        input.0 = &[];
    }
}

#[inline(always)]
fn varint(bytes: &[u8]) -> Option<(u64, &[u8])> {
    match *bytes {
        [only @ ..0x80, ref rest @ ..] => Some((only.into(), rest)),
        [low, high @ ..0x80, ref rest @ ..] => {
            Some((u64::from(low & 0x7f) | u64::from(high) << 7, rest))
        }
        _ => long_varint(bytes),
    }
}

fn long_varint(mut bytes: &[u8]) -> Option<(u64, &[u8])> {
    Some((decode_varint(&mut bytes).ok()?, bytes))
}

impl<'a> Input<'a> {
    /// What follows a field's key, if that comes next.
    #[inline(always)]
    fn after(&self, number: u8, form: WireType) -> Option<&'a [u8]> {
        let key = u64::from(number) << 3 | form as u64;
        match key < 0x80 {
            true => self.0.strip_prefix(&[key as u8]),
            false => varint(self.0).filter(|next| next.0 == key).map(|next| next.1),
        }
    }

    #[inline(always)]
    fn optional(&mut self, number: u8) -> Option<u64> {
        let value;
        (value, self.0) = varint(self.after(number, WireType::Varint)?)?;
        Some(value)
    }

    #[inline(always)]
    fn integer(&mut self, number: u8) -> u64 {
        self.optional(number).unwrap_or(0)
    }

    #[inline(always)]
    fn double(&mut self, number: u8) -> f64 {
        let next = self.after(number, WireType::SixtyFourBit).and_then(<[u8]>::split_first_chunk);
        let Some((bytes, rest)) = next else { return 0.0 };
        self.0 = rest;
        f64::from_le_bytes(*bytes)
    }

    /// Passes a field that has a length, if that comes next and `take` can use its bytes.
    #[inline(always)]
    fn delimited(&mut self, number: u8, take: impl FnOnce(&'a [u8]) -> bool) -> bool {
        let next = self.after(number, WireType::LengthDelimited).and_then(varint);
        match next.and_then(|(length, rest)| rest.split_at_checked(length.try_into().ok()?)) {
            Some((bytes, rest)) if take(bytes) => self.0 = rest,
            _ => return false,
        }
        true
    }

    #[inline(always)]
    fn skip(&mut self, number: u8) {
        while self.delimited(number, |_| true) {}
    }

    #[inline(always)]
    fn text(&mut self, number: u8, text: &mut String) {
        let take = |bytes: &[u8]| {
            bytes == text.as_bytes()
                || str::from_utf8(bytes).map(|new| new.clone_into(text)).is_ok()
        };
        if !self.delimited(number, take) {
            text.clear();
        }
    }

    #[inline(always)]
    fn packed<T>(&mut self, number: u8, list: &mut Vec<T>, narrow: impl Fn(u64) -> T) {
        list.clear();
        self.delimited(number, |mut bytes| {
            while let Some((value, rest)) = (!bytes.is_empty()).then(|| varint(bytes)).flatten() {
                list.push(narrow(value));
                bytes = rest;
            }
            bytes.is_empty()
        });
    }

    #[inline(always)]
    fn message<M: Default>(
        &mut self,
        number: u8,
        field: &mut Option<M>,
        read: impl FnOnce(&mut M, &mut Input<'_>),
    ) {
        if !self.delimited(number, |bytes| whole(field.get_or_insert_default(), bytes, read)) {
            *field = None;
        }
    }

    #[inline(always)]
    fn list<M: Default>(
        &mut self,
        number: u8,
        list: &mut Vec<M>,
        read: impl FnMut(&mut M, &mut Input<'_>),
    ) {
        let count = self.overwrite(number, list, M::default, read);
        list.truncate(count);
    }

    /// The same for a list whose length varies. It takes items from `spare`, or puts them there.
    #[inline(always)]
    fn list_with<M: Default>(
        &mut self,
        number: u8,
        (list, spare): (&mut Vec<M>, &mut Vec<M>),
        read: impl FnMut(&mut M, &mut Input<'_>),
    ) {
        let count = self.overwrite(number, list, || spare.pop().unwrap_or_default(), read);
        spare.extend(list.drain(count..));
    }

    /// Reads into the first items of a list, and gives their number.
    #[inline(always)]
    fn overwrite<M>(
        &mut self,
        number: u8,
        list: &mut Vec<M>,
        mut another: impl FnMut() -> M,
        mut read: impl FnMut(&mut M, &mut Input<'_>),
    ) -> usize {
        let mut count = 0;
        while self.delimited(number, |bytes| {
            if count == list.len() {
                list.push(another());
            }
            whole(&mut list[count], bytes, &mut read)
        }) {
            count += 1;
        }
        count
    }
}
