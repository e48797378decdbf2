//! The shared record of work that remains, so that one advisor can finish another's.
//!
//! - An advisor adds to two lists under an id that is new at each start: the batches that it has
//!   stored, and the ledgers that it has outdated. `progress` says how far each list is done.
//! - Work gives the same result whoever does it and however often, so nobody needs to agree on who does.
//! - A tick is greater than all that were stored before it was taken. Summaries carry a tick that
//!   was stored before their inputs were read, so one that missed a change has a lower tick than the
//!   one that the changer goes on to make.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::Result;
use clickhouse::Row;
use perstep_agent::clock::wall_ms;
use serde::{Deserialize, Serialize};

use super::connection::Connection;
use super::sql::{date_time, ms_of};
use super::tables::{JOURNAL, PROGRESS};
use super::work::{ARRIVALS, Entry, List, STALE, Work};
use super::{lock, successor};
use crate::period::{HOUR, Period};
use crate::store::Stale;

/// An advisor that is at work stores a tick at least this often.
const PULSE: Duration = Duration::from_secs(45);
/// A list that nobody has ticked for in this time is abandoned.
pub const ABANDONED: Duration = Duration::from_secs(170);

#[derive(Deserialize, Row, Serialize)]
pub struct Line {
    written: u32,
    advisor: u64,
    list: u8,
    pub number: u64,
    oldest_ms: i64,
    node_ids: Vec<String>,
    from_ms: Vec<i64>,
    to_ms: Vec<i64>,
}

impl Line {
    pub const COLUMNS: &str = "written, advisor, list, number, oldest_ms, node_ids, from_ms, to_ms";

    pub fn items(self) -> impl Iterator<Item = (String, Period)> {
        let times = self.from_ms.into_iter().zip(self.to_ms).map(|it| Period::new(it.0, it.1));
        self.node_ids.into_iter().zip(times)
    }
}

#[derive(Row, Serialize)]
struct Progress {
    advisor: u64,
    list: u8,
    writer: u64,
    done: u64,
    tick: u64,
}

/// A list that is not done.
struct Open {
    list: List,
    done: u64,
    last: u64,
    /// The latest tick of anyone who works on its advisor's lists.
    tick: u64,
}

pub struct Journal {
    advisor: u64,
    /// The last number of each of its own lists. Its lock keeps a list's entries in order.
    numbers: [Mutex<u64>; 2],
    work: Mutex<Work>,
    /// What the summaries now being made carry.
    tick: AtomicU64,
    /// The last tick that it tried to store, and when.
    ticked: Mutex<Option<(u64, Instant)>>,
    /// Each open list's tick, and since when it has been seen at that.
    watched: Mutex<BTreeMap<List, (u64, Instant)>>,
}

fn after(lists: impl Iterator<Item = (List, u64)>) -> String {
    let one = |(List { advisor, kind }, number)| {
        format!("(advisor = {advisor} AND list = {kind} AND number > {number})")
    };
    Vec::from_iter(lists.map(one)).join(" OR ")
}

fn open_lists(connection: &Connection) -> Result<Vec<Open>> {
    // Progress is read first: what was written to get that far is then among the entries.
    let progress: Vec<(u64, u8, u64, u64)> = connection.rows(&format!(
        "SELECT advisor, list, max(done), max(tick) FROM {} GROUP BY advisor, list",
        connection.name(PROGRESS.name)
    ))?;
    let lasts: Vec<(u64, u8, u64)> = connection.rows(&format!(
        "SELECT advisor, list, max(number) FROM {} GROUP BY advisor, list",
        connection.name(JOURNAL.name)
    ))?;
    let open = lasts.into_iter().map(|(advisor, kind, last)| {
        let its = || progress.iter().filter(|row| row.0 == advisor);
        let done = its().find(|row| row.1 == kind).map_or(0, |row| row.2);
        let tick = its().map(|row| row.3).max().unwrap_or(0);
        Open { list: List { advisor, kind }, done, last, tick }
    });
    Ok(open.filter(|list| list.last > list.done).collect())
}

/// The earliest times in all that any advisor has yet to do, or `i64::MAX` where there is nothing.
#[derive(Debug, PartialEq)]
pub struct Oldest {
    pub batch_ms: i64,
    pub stale_ms: i64,
    pub written_ms: i64,
}

impl Oldest {
    pub const NONE: Self = Self { batch_ms: i64::MAX, stale_ms: i64::MAX, written_ms: i64::MAX };

    pub fn read(connection: &Connection) -> Result<Self> {
        let (open, mut oldest) = (open_lists(connection)?, Self::NONE);
        if open.is_empty() {
            return Ok(oldest);
        }
        let kinds: Vec<(u8, i64, u32)> = connection.rows(&format!(
            "SELECT list, min(oldest_ms), min(written) FROM {} WHERE {} GROUP BY list",
            connection.name(JOURNAL.name),
            after(open.iter().map(|it| (it.list, it.done))),
        ))?;
        for (kind, oldest_ms, written) in kinds {
            *if kind == ARRIVALS { &mut oldest.batch_ms } else { &mut oldest.stale_ms } = oldest_ms;
            oldest.written_ms = oldest.written_ms.min(ms_of(written));
        }
        Ok(oldest)
    }
}

impl Journal {
    pub fn new() -> Result<Self> {
        let (numbers, work, tick, ticked, watched) = Default::default();
        Ok(Self { advisor: getrandom::u64()?, numbers, work, tick, ticked, watched })
    }

    pub fn work(&self) -> MutexGuard<'_, Work> {
        lock(&self.work)
    }

    pub fn tick(&self) -> u64 {
        self.tick.load(Ordering::Relaxed)
    }

    fn add(&self, connection: &Connection, kind: u8, items: Vec<(String, Period)>) -> Result<()> {
        let Some(oldest_ms) = items.iter().map(|(_, time)| time.from).min() else { return Ok(()) };
        let mut number = lock(&self.numbers[usize::from(kind)]);
        // A failed insert uses up its numbers, since it may have been stored all the same.
        *number += items.len() as u64;
        let line = Line {
            written: date_time(wall_ms()),
            advisor: self.advisor,
            list: kind,
            number: *number,
            oldest_ms,
            node_ids: items.iter().map(|(node_id, _)| node_id.clone()).collect(),
            from_ms: items.iter().map(|(_, time)| time.from).collect(),
            to_ms: items.iter().map(|(_, time)| time.to).collect(),
        };
        connection.insert(JOURNAL.name, &[line])?;
        self.work().take(Entry {
            list: List { advisor: self.advisor, kind },
            number: *number,
            items,
        });
        Ok(())
    }

    pub fn add_arrivals(
        &self,
        connection: &Connection,
        extents: Vec<(String, Period)>,
    ) -> Result<()> {
        self.add(connection, ARRIVALS, extents)
    }

    pub fn add_stale(&self, connection: &Connection, stale: &[Stale]) -> Result<()> {
        let item = |it: &Stale| (it.node_id.clone(), Period::new(it.hour_ms, it.hour_ms + HOUR));
        self.add(connection, STALE, stale.iter().map(item).collect())
    }

    /// Takes the tick for the summaries whose inputs are read next.
    pub fn begin(&self, connection: &Connection) -> Result<()> {
        self.advance(connection).map(|tick| self.tick.store(tick, Ordering::Relaxed))
    }

    /// Shows during a long pass that this advisor is still at work.
    pub fn pulse(&self, connection: &Connection) -> Result<()> {
        let is_due = lock(&self.ticked).is_some_and(|(_, when)| when.elapsed() >= PULSE);
        if is_due { self.advance(connection).map(drop) } else { Ok(()) }
    }

    /// The silence of others means nothing while the store fails.
    fn forgiving<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|_| lock(&self.watched).clear())
    }

    /// Takes a new tick, and stores it with how far this advisor has come.
    fn advance(&self, connection: &Connection) -> Result<u64> {
        let sql = format!("SELECT max(tick) FROM {}", connection.name(PROGRESS.name));
        let own = lock(&self.ticked).map_or(0, |(tick, _)| tick);
        let tick = successor(connection.value::<u64>(&sql)?.max(own));
        let done = self.work().standing(List { advisor: self.advisor, kind: ARRIVALS });
        let row = |(List { advisor, kind }, done): (&List, &u64)| Progress {
            advisor: *advisor,
            list: *kind,
            writer: self.advisor,
            done: *done,
            tick,
        };
        *lock(&self.ticked) = Some((tick, Instant::now()));
        self.forgiving(connection.insert(PROGRESS.name, &Vec::from_iter(done.iter().map(row))))?;
        self.work().told(&done);
        Ok(tick)
    }

    /// Stores how far this advisor has come, if that is news.
    pub fn tell(&self, connection: &Connection) -> Result<()> {
        let has_news = self.work().has_news();
        if has_news { self.advance(connection).map(drop) } else { Ok(()) }
    }

    /// Takes on the lists that are abandoned at `now`, and all others if they hold at most `most` items.
    pub fn adopt(&self, connection: &Connection, most: usize, now: Instant) -> Result<()> {
        let mut open = self.forgiving(open_lists(connection))?;
        open.retain(|it| it.list.advisor != self.advisor);
        let mut watched = lock(&self.watched);
        let since =
            |it: &Open| watched.get(&it.list).filter(|seen| seen.0 == it.tick).map(|seen| seen.1);
        *watched = open.iter().map(|it| (it.list, (it.tick, since(it).unwrap_or(now)))).collect();
        let is_abandoned = |it: &Open| {
            watched.get(&it.list).is_some_and(|seen| now.duration_since(seen.1) >= ABANDONED)
        };
        let is_little = open.iter().map(|it| it.last - it.done).sum::<u64>() <= most as u64;
        open.retain(|it| is_little || is_abandoned(it));
        drop(watched);

        let work = self.work();
        open.iter_mut().for_each(|it| it.done = it.done.max(work.taken(it.list)));
        drop(work);
        open.retain(|it| it.last > it.done);
        if open.is_empty() {
            return Ok(());
        }
        let lines: Vec<Line> = connection.rows(&format!(
            "SELECT {} FROM {} WHERE {} ORDER BY number",
            Line::COLUMNS,
            connection.name(JOURNAL.name),
            after(open.iter().map(|it| (it.list, it.done))),
        ))?;
        let mut work = self.work();
        for line in lines {
            let (list, number) = (List { advisor: line.advisor, kind: line.list }, line.number);
            if number > work.taken(list) {
                work.take(Entry { list, number, items: line.items().collect() });
            }
        }
        Ok(())
    }
}
