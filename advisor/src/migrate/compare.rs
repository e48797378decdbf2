//! Reads items back from a store, by the calls that an advisor makes, and says which differ.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use prost::Message;

use super::doubts::Doubts;
use super::raw;
use crate::analysis::evidence::NodeMinute;
use crate::analysis::facts;
use crate::api::{DECISION, EXEMPTION, TRAIL};
use crate::backup::place;
use crate::period::{DAY, Period, floor};
use crate::records::item::Kind;
use crate::records::{Facts, NodeHour};
use crate::store::sorted::Sorted;
use crate::store::{Detail, Stale, Store};

/// One lost partition makes thousands of differences.
const NAMED: usize = 50;

#[derive(Default)]
pub struct Differences {
    named: Vec<String>,
    count: usize,
}

impl Differences {
    pub fn add(&mut self, difference: String) {
        self.count += 1;
        if self.named.len() < NAMED {
            self.named.push(difference);
        }
    }

    /// Records are compared by their bytes, since a loss of NaN is not equal to itself.
    fn expect(&mut self, wanted: &[u8], found: Option<&Vec<u8>>, what: impl FnOnce() -> String) {
        match found {
            Some(found) if found == wanted => {}
            Some(_) => self.add(format!("{} differs", what())),
            None => self.add(format!("{} is missing", what())),
        }
    }
}

pub struct Comparison<'a> {
    target: &'a dyn Store,
    /// The work that the target has pending.
    stale: BTreeSet<Stale>,
    backlog: BTreeMap<String, BTreeSet<Period>>,
    doubts: Doubts,
    /// A doubt has proved to be a difference. Later ones are then left to the next run, since a fault
    /// in every sample would otherwise take a reading of the whole source for each chunk.
    has_wrong_figures: bool,
    differences: Differences,
}

impl<'a> Comparison<'a> {
    pub fn new(target: &'a dyn Store) -> Result<Self> {
        let all = usize::MAX >> 1;
        // That writes nothing, so the work is left for the advisors.
        target.shared().map(|shared| shared.adopt(all)).transpose()?;
        let backlog = target.backlog(all)?.nodes.into_iter();
        Ok(Self {
            target,
            stale: target.stale()?.into_iter().collect(),
            backlog: backlog.map(|(id, extents)| (id, extents.into_iter().collect())).collect(),
            doubts: Doubts::default(),
            has_wrong_figures: false,
            differences: Differences::default(),
        })
    }

    pub fn is_clean(&self) -> bool {
        self.differences.count == 0 && self.doubts() == 0
    }

    pub fn doubts(&self) -> usize {
        self.doubts.count()
    }

    /// Settles the doubts of which this item is a second copy.
    pub fn excuse(&mut self, item: Kind) -> Result<()> {
        raw::of(item)?.into_iter().for_each(|(id, _, facts)| self.doubts.excuse(&id, &facts));
        Ok(())
    }

    /// What no item has excused is a difference.
    pub fn end_doubts(&mut self) {
        self.has_wrong_figures |= self.doubts() > 0;
        std::mem::take(&mut self.doubts).report(&mut self.differences);
    }

    pub fn finish(self) -> (Vec<String>, usize) {
        (self.differences.named, self.differences.count)
    }

    pub fn check(&mut self, items: Vec<Kind>) -> Result<()> {
        items.iter().for_each(|item| self.check_pending(item));
        let Sorted { jobs, nodes, samples, evidence, ledgers, documents, arrivals, .. } =
            items.into();
        let found = self.target.jobs_named(&Vec::from_iter(jobs.iter().map(|job| &*job.id)))?;
        self.check_records("job", &jobs, &found, |job| &job.id);
        let found = if nodes.is_empty() { Vec::new() } else { self.target.nodes()? };
        self.check_records("node", &nodes, &found, |node| node.id());
        let day = |it: &(String, Vec<NodeMinute>)| {
            it.1.first().map(|first| floor(first.minute.start_ms, DAY))
        };
        evidence.chunk_by(|a, b| day(a) == day(b)).try_for_each(|it| self.check_evidence(it))?;
        self.check_ledgers(&ledgers)?;
        self.check_documents(&documents)?;
        let raw =
            samples.into_iter().map(Kind::Samples).chain(arrivals.into_iter().map(Kind::Arrival));
        self.check_raw(raw.filter_map(|item| raw::of(item).transpose()).collect::<Result<_>>()?)?;
        if self.has_wrong_figures {
            self.doubts = Doubts::default();
        }
        Ok(())
    }

    fn check_pending(&mut self, item: &Kind) {
        let lost = match item {
            Kind::Stale(it) => {
                let mark = Stale { hour_ms: it.hour_ms, node_id: it.node_id.clone() };
                (!self.stale.contains(&mark)).then(|| place("ledger", &it.node_id, it.hour_ms))
            }
            Kind::Arrival(it) if !it.summarised => it.batch.as_ref().and_then(|batch| {
                let (id, extent) = (facts::node_id(batch), facts::extent(batch));
                let waits = self.backlog.get(id).is_some_and(|all| all.contains(&extent));
                (!waits).then(|| place("batch", id, batch.from_ms))
            }),
            _ => None,
        };
        if let Some(what) = lost {
            self.differences.add(format!("{what} is not marked as still to be summarised"));
        }
    }

    fn check_records<R: Message>(
        &mut self,
        noun: &str,
        all: &[R],
        found: &[R],
        id: fn(&R) -> &str,
    ) {
        let found = BTreeMap::from_iter(found.iter().map(|it| (id(it), it.encode_to_vec())));
        for record in all {
            let what = || format!("the record of {noun} {:?}", id(record));
            self.differences.expect(&record.encode_to_vec(), found.get(id(record)), what);
        }
    }

    fn check_evidence(&mut self, all: &[(String, Vec<NodeMinute>)]) -> Result<()> {
        let times = all.iter().flat_map(|it| &it.1).map(|it| it.minute.start_ms);
        let Some(period) = hull(times) else { return Ok(()) };
        let ids = Vec::from_iter(BTreeSet::from_iter(all.iter().map(|it| &*it.0)));
        let bytes = |it: &NodeMinute| {
            [it.roster.encode_length_delimited_to_vec(), it.minute.encode_to_vec()].concat()
        };
        let found =
            BTreeMap::from_iter(ids.iter().copied().zip(self.target.evidence_of(&ids, period)?));
        for (node_id, minutes) in all {
            let own = &found[&**node_id];
            for wanted in minutes {
                let start_ms = wanted.minute.start_ms;
                let at = own.binary_search_by_key(&start_ms, |it| it.minute.start_ms);
                let read = at.ok().map(|at| bytes(&own[at]));
                let what = || place("evidence", node_id, start_ms);
                self.differences.expect(&bytes(wanted), read.as_ref(), what);
            }
        }
        Ok(())
    }

    fn check_ledgers(&mut self, all: &[NodeHour]) -> Result<()> {
        let Some(period) = hull(all.iter().map(|it| it.start_ms)) else { return Ok(()) };
        let key = |it: &NodeHour| (it.start_ms, it.node.as_ref().map(|node| node.id.clone()));
        let mut found = BTreeMap::new();
        self.target
            .ledgers(period, None, &mut |it| drop(found.insert(key(&it), it.encode_to_vec())))?;
        // The fleet's totals are read from a shorter copy of each.
        let mut sums = BTreeMap::new();
        self.target.fleet_ledgers(period, Detail::Sums, &mut |it| {
            drop(sums.insert(key(it), sums_of(it)))
        })?;
        for ledger in all {
            let (name, bytes) = (key(ledger), ledger.encode_to_vec());
            let what = |noun| place(noun, name.1.as_deref().unwrap_or_default(), ledger.start_ms);
            match found.get(&name) {
                Some(whole) if *whole == bytes => {
                    self.differences
                        .expect(&sums_of(ledger), sums.get(&name), || what("short ledger"));
                }
                other => self.differences.expect(&bytes, other, || what("ledger")),
            }
        }
        Ok(())
    }

    fn check_documents(&mut self, all: &[(String, Option<Vec<u8>>)]) -> Result<()> {
        // These are many and small, and any query reads them all.
        let mut found = BTreeMap::new();
        for prefix in [DECISION, EXEMPTION, TRAIL] {
            if all.iter().any(|it| it.0.starts_with(prefix)) {
                self.target.documents(prefix, &mut |name, body| {
                    found.insert(name.to_owned(), body);
                    Ok(())
                })?;
            }
        }
        for (name, body) in all {
            let body = body.as_deref().unwrap_or_default();
            let read =
                found.remove(name).map_or_else(|| self.target.document(name), |it| Ok(Some(it)))?;
            self.differences.expect(body, read.as_ref(), || format!("the document {name:?}"));
        }
        Ok(())
    }

    fn check_raw(&mut self, all: Vec<(String, Period, Facts)>) -> Result<()> {
        /// Each is a condition of one statement.
        const AT_ONCE: usize = 100;
        for some in raw::joined(all).chunks(AT_ONCE) {
            let wanted = Vec::from_iter(some.iter().map(|(id, period, _)| (&**id, *period)));
            for ((id, period, facts), found) in some.iter().zip(self.target.facts_of(&wanted)?) {
                if let Some(lack) = raw::lack(id, facts, found, &mut self.doubts) {
                    self.differences.add(format!("{}: {lack}", place("raw data", id, period.from)));
                }
            }
        }
        Ok(())
    }
}

/// A ledger's entries, without their ranks.
fn sums_of(ledger: &NodeHour) -> Vec<u8> {
    let mut entries = ledger.entries.clone();
    entries.iter_mut().for_each(|entry| entry.ranks.clear());
    NodeHour { entries, ..NodeHour::default() }.encode_to_vec()
}

/// The shortest period that holds these moments.
fn hull(times: impl Iterator<Item = i64>) -> Option<Period> {
    times.map(|ms| Period::new(ms, ms + 1)).reduce(Period::hull)
}
