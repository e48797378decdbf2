//! The batches that this advisor stored in the last minutes, so that summarising them reads no samples back.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use prost::bytes::Bytes;

/// A minute is summarised for the last time up to two minutes after its first batch came.
const KEPT: Duration = Duration::from_secs(150);
/// That time of about 30,000 devices.
const MOST_BYTES: usize = 512 << 20;

/// Encoded batches by their digests.
#[derive(Default)]
pub struct Recent {
    batches: HashMap<u64, Bytes>,
    arrivals: VecDeque<(Instant, u64)>,
    bytes: usize,
}

impl Recent {
    pub fn add(&mut self, digest: u64, batch: Bytes, now: Instant) {
        let length = batch.len();
        if self.batches.insert(digest, batch).is_none() {
            self.bytes += length;
            self.arrivals.push_back((now, digest));
        }
        self.forget(now);
    }

    pub fn forget(&mut self, now: Instant) {
        while let Some((came, digest)) = self.arrivals.front()
            && (now.duration_since(*came) > KEPT || self.bytes > MOST_BYTES)
        {
            self.bytes -= self.batches.remove(digest).map_or(0, |batch| batch.len());
            self.arrivals.pop_front();
        }
    }

    pub fn get(&self, digest: u64) -> Option<Bytes> {
        self.batches.get(&digest).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_are_forgotten_by_age_and_by_size_from_the_oldest() {
        let (mut recent, now) = (Recent::default(), Instant::now());
        let kept = |recent: &Recent| Vec::from_iter((0..9).filter(|n| recent.get(*n).is_some()));
        let quarter = Bytes::from(vec![0; MOST_BYTES / 4]);
        [0, 1, 1, 2, 3, 4].into_iter().for_each(|digest| recent.add(digest, quarter.clone(), now));
        assert_eq!(kept(&recent), [1, 2, 3, 4]);
        recent.add(5, Bytes::new(), now + 2 * KEPT);
        assert_eq!((kept(&recent), recent.bytes), (vec![5], 0));
    }
}
