//! A stream of bits, least significant first, in which small numbers are short.

use anyhow::{Result, ensure};

/// How many bits a number needs.
pub fn width(number: u64) -> u32 {
    u64::BITS - number.leading_zeros()
}

fn lowest(width: u32, of: u64) -> u64 {
    of & u64::MAX.checked_shr(u64::BITS - width).unwrap_or(0)
}

#[derive(Default)]
pub struct Writer {
    bytes: Vec<u8>,
    pending: u128,
    pending_bits: u32,
}

impl Writer {
    /// The lowest `width` bits of `value`.
    pub fn bits(&mut self, value: u64, width: u32) {
        self.pending |= u128::from(lowest(width, value)) << self.pending_bits;
        self.pending_bits += width;
        if self.pending_bits >= u64::BITS {
            self.bytes.extend_from_slice(&(self.pending as u64).to_le_bytes());
            self.pending >>= u64::BITS;
            self.pending_bits -= u64::BITS;
        }
    }

    /// Gives `flag` back.
    pub fn flag(&mut self, flag: bool) -> bool {
        self.bits(flag.into(), 1);
        flag
    }

    /// An Elias code: the number's width plus one in the gamma code, then its bits below the highest.
    pub fn number(&mut self, number: u64) {
        let stated = u64::from(width(number)) + 1;
        let zeros = width(stated) - 1;
        self.bits((stated << 1 | 1) << zeros, 2 * zeros + 1);
        self.bits(number, width(number).saturating_sub(1));
    }

    /// A value as its difference from one that the reader knows.
    pub fn near(&mut self, value: i64, known: i64) {
        let difference = value.wrapping_sub(known);
        self.number((difference << 1 ^ difference >> 63) as u64);
    }

    pub fn finish(mut self) -> Vec<u8> {
        let rest = self.pending_bits.div_ceil(8) as usize;
        self.bytes.extend_from_slice(&self.pending.to_le_bytes()[..rest]);
        self.bytes
    }
}

/// Any bytes can be read. Whether they made sense is known at [`Reader::finish`].
pub struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
    damaged: bool,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0, damaged: false }
    }

    /// The next 64 bits, with zeros after the end.
    #[inline]
    fn peek(&self) -> u64 {
        let rest = self.bytes.get(self.at / 8..).unwrap_or_default();
        let window = rest.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; 16];
            padded[..rest.len()].copy_from_slice(rest);
            padded
        });
        (u128::from_le_bytes(window) >> (self.at % 8)) as u64
    }

    #[inline]
    pub fn bits(&mut self, width: u32) -> u64 {
        let value = lowest(width, self.peek());
        self.at += width as usize;
        value
    }

    #[inline]
    pub fn flag(&mut self) -> bool {
        let byte = self.bytes.get(self.at / 8).unwrap_or(&0);
        self.at += 1;
        byte >> ((self.at - 1) % 8) & 1 == 1
    }

    #[inline]
    pub fn number(&mut self) -> u64 {
        let next = self.peek();
        let zeros = next.trailing_zeros().min(7);
        self.at += 2 * zeros as usize + 1;
        match (1 << zeros | lowest(zeros, next >> (zeros + 1))) as u32 - 1 {
            0 => 0,
            width @ 1..=64 => 1 << (width - 1) | self.bits(width - 1),
            _ => {
                self.damaged = true;
                0
            }
        }
    }

    pub fn near(&mut self, known: i64) -> i64 {
        let folded = self.number();
        known.wrapping_add((folded >> 1) as i64 ^ -((folded & 1) as i64))
    }

    /// A number of things that each take a bit or more, so that damage cannot ask for much memory.
    pub fn count(&mut self) -> usize {
        let count = self.number();
        self.damaged |= count > (self.bytes.len() * 8).saturating_sub(self.at) as u64;
        if self.damaged { 0 } else { count as usize }
    }

    pub fn finish(self) -> Result<()> {
        ensure!(!self.damaged && self.at.div_ceil(8) == self.bytes.len(), "its bits are damaged");
        Ok(())
    }
}
