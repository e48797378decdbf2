//! Random numbers that are looked up and not drawn in turn, so that any moment can be simulated alone.

/// A source of numbers, each under a name.
#[derive(Clone, Copy)]
pub struct Chance(pub u64);

impl Chance {
    pub fn of(self, name: impl Into<i64>) -> Self {
        // An odd constant spreads neighbouring names over all the bits.
        let spread = (name.into() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self(fastrand::Rng::with_seed(self.0 ^ spread).u64(..))
    }

    /// From 0 up to `limit`.
    pub fn below(self, limit: i64) -> i64 {
        (self.0 % limit.unsigned_abs()) as i64
    }

    /// Nearly normal, with a mean of 0 and a deviation of 1: the sum of four even draws.
    pub fn normal(self) -> f64 {
        let sum: u64 = [0, 16, 32, 48].iter().map(|shift| (self.0 >> shift) & 0xffff).sum();
        (sum as f64 / 65535.0 - 2.0) * 3.0_f64.sqrt()
    }
}
