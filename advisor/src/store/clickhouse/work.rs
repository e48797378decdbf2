//! What this advisor has yet to summarise and rebuild, and how far that takes each list of the journal.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::period::Period;
use crate::store::{Backlog, Stale};

/// One advisor's list of arrivals or of stale ledgers.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct List {
    pub advisor: u64,
    pub kind: u8,
}

pub const ARRIVALS: u8 = 0;
pub const STALE: u8 = 1;

/// Times of nodes that were added to a list at once. Items are numbered, and it has its last one's number.
pub struct Entry {
    pub list: List,
    pub number: u64,
    pub items: Vec<(String, Period)>,
}

#[derive(Default)]
pub struct Work {
    /// Each with its ticket, ascending.
    arrivals: VecDeque<(u64, Entry)>,
    tickets: u64,
    summarised: u64,
    /// By list and number: the ledgers that have not been rebuilt since.
    stale: BTreeMap<(List, u64), BTreeSet<Stale>>,
    /// The number of the last entry that was taken on.
    taken: BTreeMap<List, u64>,
    /// The numbers up to which lists are done, and up to which the journal knows it.
    done: BTreeMap<List, u64>,
    told: BTreeMap<List, u64>,
}

impl Work {
    /// A list's entries must come in their order.
    pub fn take(&mut self, entry: Entry) {
        self.taken.insert(entry.list, entry.number);
        if entry.list.kind == ARRIVALS {
            self.tickets += 1;
            return self.arrivals.push_back((self.tickets, entry));
        }
        let stale = |(node_id, hour): (String, Period)| Stale { hour_ms: hour.from, node_id };
        self.stale.insert((entry.list, entry.number), entry.items.into_iter().map(stale).collect());
    }

    pub fn taken(&self, list: List) -> u64 {
        self.taken.get(&list).copied().unwrap_or(0)
    }

    /// How far `own` is done, and each list that this advisor works on or has news of.
    pub fn standing(&self, own: List) -> BTreeMap<List, u64> {
        let is_open = |(list, last): &(&List, &u64)| self.told.get(list) != Some(last);
        let lists = self.taken.iter().filter(is_open).map(|(list, _)| *list).chain([own]);
        lists.map(|list| (list, self.done.get(&list).copied().unwrap_or(0))).collect()
    }

    pub fn told(&mut self, standing: &BTreeMap<List, u64>) {
        self.told.extend(standing);
    }

    pub fn has_news(&self) -> bool {
        self.done.iter().any(|(list, done)| self.told.get(list) != Some(done))
    }

    /// Whole entries, until they reach `most` batches.
    pub fn backlog(&self, most: usize) -> Backlog {
        let mut backlog = Backlog { ticket: self.summarised, ..Backlog::default() };
        for (ticket, entry) in &self.arrivals {
            if backlog.batches >= most {
                break;
            }
            for (node_id, extent) in &entry.items {
                match backlog.nodes.get_mut(node_id) {
                    Some(extents) => extents.push(*extent),
                    None => drop(backlog.nodes.insert(node_id.clone(), vec![*extent])),
                }
            }
            (backlog.batches, backlog.ticket) = (backlog.batches + entry.items.len(), *ticket);
        }
        backlog
    }

    pub fn summarised(&mut self, ticket: u64) {
        self.summarised = self.summarised.max(ticket);
        while let Some((_, entry)) = self.arrivals.pop_front_if(|(its, _)| *its <= ticket) {
            self.done.insert(entry.list, entry.number);
        }
    }

    pub fn stale(&self) -> Vec<Stale> {
        BTreeSet::from_iter(self.stale.values().flatten()).into_iter().cloned().collect()
    }

    pub fn rebuilt(&mut self, rebuilt: &[Stale]) {
        let (rebuilt, mut held_up) = (BTreeSet::from_iter(rebuilt), BTreeSet::new());
        self.stale.retain(|(list, number), left| {
            left.retain(|stale| !rebuilt.contains(stale));
            if !left.is_empty() || held_up.contains(list) {
                held_up.insert(*list);
                return true;
            }
            self.done.insert(*list, *number);
            false
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::period::HOUR;

    fn entry(advisor: u64, kind: u8, number: u64, hours: &[i64]) -> Entry {
        let item = |hour: &i64| ("node".into(), Period::new(hour * HOUR, (hour + 1) * HOUR));
        Entry { list: List { advisor, kind }, number, items: hours.iter().map(item).collect() }
    }

    fn done(work: &Work) -> Vec<(u64, u64)> {
        work.done.iter().map(|(list, number)| (list.advisor, *number)).collect()
    }

    #[test]
    fn a_ticket_finishes_the_entries_that_its_backlog_held_in_each_advisors_list() {
        let mut work = Work::default();
        work.take(entry(1, ARRIVALS, 2, &[0, 1]));
        work.take(entry(2, ARRIVALS, 71, &[2]));
        work.take(entry(1, ARRIVALS, 3, &[3]));
        work.summarised(work.backlog(0).ticket);
        assert_eq!((done(&work), work.backlog(3).batches), (vec![], 3));
        work.summarised(work.backlog(3).ticket);
        assert_eq!((done(&work), work.backlog(9).batches), (vec![(1, 2), (2, 71)], 1));
    }

    #[test]
    fn a_list_of_stale_ledgers_is_done_only_up_to_the_first_that_is_left() {
        let mut work = Work::default();
        for (n, hours) in [(1, &[0][..]), (3, &[0, 1]), (4, &[0])] {
            work.take(entry(1, STALE, n, hours));
        }
        work.rebuilt(&work.stale()[..1]);
        assert_eq!((done(&work), work.stale().len()), (vec![(1, 1)], 1));
        work.rebuilt(&work.stale());
        assert_eq!((done(&work), work.stale()), (vec![(1, 4)], vec![]));
    }
}
