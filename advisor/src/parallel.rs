//! Spreads the work on a large fleet's records over a few threads, with the result that one would give.

use std::num::NonZero;
use std::sync::{Mutex, PoisonError};
use std::thread;

/// Other queries and ingest need cores too.
const MOST_THREADS: usize = 4;
/// A thread takes so many items at a time. A small fleet has fewer, and starts no thread.
const AT_A_TIME: usize = 256;

/// What `work` makes of each item, in their order.
pub fn map<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    in_shares(items, AT_A_TIME, work)
}

/// The same for a few items, of which each is much work.
pub fn map_few<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    in_shares(items, 1, work)
}

fn in_shares<T: Sync, U: Send>(items: &[T], share: usize, work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    if items.len() <= share {
        return items.iter().map(work).collect();
    }
    let mut results = Vec::from_iter(items.iter().map(|_| None));
    let shares = Mutex::new(items.chunks(share).zip(results.chunks_mut(share)));
    let next = || shares.lock().unwrap_or_else(PoisonError::into_inner).next();
    let help = || {
        while let Some((items, results)) = next() {
            items.iter().zip(results).for_each(|(item, result)| *result = Some(work(item)));
        }
    };
    thread::scope(|scope| {
        for _ in 1..thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS) {
            // The others do the share of one that cannot start.
            let _ = thread::Builder::new().spawn_scoped(scope, help);
        }
        help();
    });
    // Unlike `flatten`, this keeps the vector's memory.
    results.into_iter().map_while(|result| result).collect()
}

/// Both results. The first is made on another thread, if one can be started.
pub fn join<A: Send, B>(first: impl Fn() -> A + Sync, second: impl FnOnce() -> B) -> (A, B) {
    thread::scope(|scope| {
        let started = thread::Builder::new().spawn_scoped(scope, &first);
        let second = second();
        let first = started.map_or_else(|_| Ok(first()), |thread| thread.join());
        (first.unwrap_or_else(|panic| std::panic::resume_unwind(panic)), second)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_come_whole_and_in_order_at_any_length() {
        for length in [0, AT_A_TIME, AT_A_TIME + 1, 40 * AT_A_TIME - 1] {
            let items = Vec::from_iter(0..length);
            assert_eq!(map(&items, |item| item + 1), Vec::from_iter(1..=length));
            assert_eq!(map_few(&items, |item| item + 1), Vec::from_iter(1..=length));
        }
    }
}
