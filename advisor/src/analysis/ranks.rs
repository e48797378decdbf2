//! A job's devices one by one, and the one that holds the others up.

use perstep_proto::v1::{self, Cause};

use super::books::JobBook;
use crate::records::{Integral, Rank};

/// A rank is the straggler when others wait for it for this much of the job's steady state.
const STRAGGLING: f64 = 0.02;

impl Rank {
    pub fn absorb(&mut self, other: &Self) {
        self.rank = other.rank.or(self.rank);
        self.delaying_seconds += other.delaying_seconds;
        if let Some(more) = other.arithmetic {
            let known = self.arithmetic.unwrap_or_default();
            let (seconds, sum) = (known.seconds + more.seconds, known.sum + more.sum);
            self.arithmetic = Some(Integral { seconds, sum, ..more });
        }
        for row in &other.causes {
            match self.causes.iter_mut().find(|known| known.cause == row.cause) {
                Some(known) => known.seconds += row.seconds,
                None => self.causes.push(*row),
            }
        }
    }
}

/// In order of rank, else of node and index.
pub fn ranks(book: &JobBook) -> Vec<v1::Rank> {
    let describe = |(node, rank): (&String, &Rank)| {
        let seconds = |wanted: &dyn Fn(Cause) -> bool| {
            rank.causes
                .iter()
                .filter(|row| wanted(row.cause()))
                .fold(0.0, |sum, row| sum + row.seconds)
        };
        let of = |cause: Cause| seconds(&|other| other == cause);
        v1::Rank {
            rank: rank.rank,
            node: node.clone(),
            device: rank.device_id.clone(),
            device_index: rank.index,
            device_seconds: seconds(&|_| true),
            working_seconds: of(Cause::Working),
            data_stall_seconds: of(Cause::DataStall),
            host_bound_seconds: of(Cause::HostBound),
            waiting_on_peer_seconds: of(Cause::WaitingOnPeer),
            delaying_peers_seconds: rank.delaying_seconds,
        }
    };
    let mut ranks: Vec<v1::Rank> = book.ranks().map(describe).collect();
    ranks.sort_by(|a, b| {
        (a.rank.is_none(), a.rank, &a.node, a.device_index).cmp(&(
            b.rank.is_none(),
            b.rank,
            &b.node,
            b.device_index,
        ))
    });
    ranks
}

pub fn straggler(book: &JobBook) -> Option<v1::Rank> {
    let least = STRAGGLING * book.account.tally.steady_seconds;
    book.ranks().find(|(_, rank)| rank.delaying_seconds > least)?;
    let by_delay =
        |a: &v1::Rank, b: &v1::Rank| a.delaying_peers_seconds.total_cmp(&b.delaying_peers_seconds);
    ranks(book).into_iter().max_by(by_delay)
}

/// Such as "rank 5 (device 1 of node-b)".
pub fn name(rank: &v1::Rank) -> String {
    let place = format!("device {} of {}", rank.device_index, rank.node);
    rank.rank.map_or(place.clone(), |number| format!("rank {number} ({place})"))
}
