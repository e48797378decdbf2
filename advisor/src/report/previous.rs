//! What a report keeps of the period before its own, whose books can then be let go.

use perstep_proto::v1::{Cause, Spend, Team};

use super::part::Part;
use crate::analysis::books::Books;
use crate::analysis::job;
use crate::analysis::jobs::Jobs;
use crate::period::Period;

/// Two periods are compared only where each has this much of the other's time.
const ALIKE_TIME: f64 = 0.9;
/// A period with less than this share of the next one's readings shows agents being rolled out,
/// more likely than a fleet that has grown.
const ALIKE_READINGS: f64 = 0.5;

pub struct Previous {
    spend: Spend,
    /// Both are the whole fleet's: a team is judged by the fleet's data.
    heard_seconds: f64,
    read_seconds: f64,
}

fn heard(books: &Books<'_>) -> f64 {
    books.observed.map_or(0.0, Period::seconds)
}

fn read(books: &Books<'_>) -> f64 {
    books.total.tally.seconds() - books.total.tally.seconds_of(Cause::NoData)
}

impl Previous {
    /// One for each team, where `None` is the whole fleet, which needs no records.
    pub fn of(books: &Books<'_>, records: &Jobs, teams: &[Option<&Team>]) -> Vec<Self> {
        let jobs = std::cell::LazyCell::new(|| job::costliest(books, records));
        let of_team = |team: &Option<&Team>| Self {
            spend: match team {
                Some(_) => Part::without_runs(books, jobs.clone(), *team).spend(),
                None => Part::without_records(books).spend(),
            },
            heard_seconds: heard(books),
            read_seconds: read(books),
        };
        teams.iter().map(of_team).collect()
    }

    /// Its spend, or why that says nothing of the period of these books.
    pub(super) fn beside(&self, books: &Books<'_>) -> Result<Spend, &'static str> {
        if self.read_seconds <= 0.0 {
            return Err("the period before has no data");
        }
        if Period::new(books.period.from, books.now).seconds() < ALIKE_TIME * books.period.seconds()
        {
            return Err("this period is not over");
        }
        if self.heard_seconds < ALIKE_TIME * heard(books)
            || self.read_seconds < ALIKE_READINGS * read(books)
        {
            return Err("the period before has much less data");
        }
        Ok(self.spend.clone())
    }
}
