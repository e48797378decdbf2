//! Reads items back from a store, by the calls that an advisor makes, and says which differ.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use perstep_proto::v1::Roster;
use prost::Message;

use super::raw::{self, Doubts};
use crate::analysis::facts;
use crate::api::{DECISION, EXEMPTION, TRAIL};
use crate::backup::place;
use crate::period::{DAY, Period, floor};
use crate::records::item::Kind;
use crate::records::{Document, Evidence, Facts, NodeHour};
use crate::store::{Stale, Store};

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
            differences: Differences::default(),
        })
    }

    pub fn is_clean(&self) -> bool {
        self.differences.count == 0 && !self.has_doubts()
    }

    pub fn has_doubts(&self) -> bool {
        !self.doubts.is_empty()
    }

    /// Settles the doubts about samples of which this item is a second copy.
    pub fn excuse(&mut self, item: Kind) -> Result<()> {
        raw::of(item)?.into_iter().for_each(|(id, _, facts)| self.doubts.excuse(&id, &facts));
        Ok(())
    }

    pub fn finish(mut self) -> (Vec<String>, usize) {
        self.doubts.report(&mut self.differences);
        (self.differences.named, self.differences.count)
    }

    pub fn check(&mut self, items: Vec<Kind>) -> Result<()> {
        let (mut jobs, mut nodes, mut evidence) = (vec![], vec![], vec![]);
        let (mut ledgers, mut documents, mut raw) = (vec![], vec![], vec![]);
        for item in items {
            self.check_pending(&item);
            match item {
                Kind::Job(job) => jobs.push(job),
                Kind::Node(node) => nodes.push(node),
                Kind::Evidence(some) => evidence.push(some),
                Kind::Ledger(ledger) => ledgers.push(ledger),
                Kind::Document(document) => documents.push(document),
                other => raw.extend(raw::of(other)?),
            }
        }
        let found = self.target.jobs_named(&Vec::from_iter(jobs.iter().map(|job| &*job.id)))?;
        self.check_records("job", &jobs, &found, |job| &job.id);
        let found = if nodes.is_empty() { Vec::new() } else { self.target.nodes()? };
        self.check_records("node", &nodes, &found, |node| node.id());
        let day = |it: &Evidence| it.minutes.first().map(|first| floor(first.start_ms, DAY));
        evidence.chunk_by(|a, b| day(a) == day(b)).try_for_each(|it| self.check_evidence(it))?;
        self.check_ledgers(&ledgers)?;
        self.check_documents(&documents)?;
        self.check_raw(raw)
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

    fn check_evidence(&mut self, all: &[Evidence]) -> Result<()> {
        let times = all.iter().flat_map(|it| &it.minutes).map(|minute| minute.start_ms);
        let Some(period) = hull(times) else { return Ok(()) };
        let ids = Vec::from_iter(BTreeSet::from_iter(all.iter().map(|it| &*it.node_id)));
        let bytes = |roster: &Roster, minute: &crate::records::Minute| {
            [roster.encode_length_delimited_to_vec(), minute.encode_to_vec()].concat()
        };
        let found =
            BTreeMap::from_iter(ids.iter().copied().zip(self.target.evidence_of(&ids, period)?));
        for Evidence { node_id, roster, minutes } in all {
            let (roster, own) = (roster.clone().unwrap_or_default(), &found[&**node_id]);
            for minute in minutes {
                let at = own.binary_search_by_key(&minute.start_ms, |it| it.minute.start_ms);
                let read = at.ok().map(|at| bytes(&own[at].roster, &own[at].minute));
                let what = || place("evidence", node_id, minute.start_ms);
                self.differences.expect(&bytes(&roster, minute), read.as_ref(), what);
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
        for ledger in all {
            let what = || place("ledger", &key(ledger).1.unwrap_or_default(), ledger.start_ms);
            self.differences.expect(&ledger.encode_to_vec(), found.get(&key(ledger)), what);
        }
        Ok(())
    }

    fn check_documents(&mut self, all: &[Document]) -> Result<()> {
        // These are many and small, and any query reads them all.
        let mut found = BTreeMap::new();
        for prefix in [DECISION, EXEMPTION, TRAIL] {
            if all.iter().any(|it| it.name.starts_with(prefix)) {
                self.target.documents(prefix, &mut |name, body| {
                    found.insert(name.to_owned(), body);
                    Ok(())
                })?;
            }
        }
        for Document { name, body } in all {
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

/// The shortest period that holds these moments.
fn hull(times: impl Iterator<Item = i64>) -> Option<Period> {
    times.map(|ms| Period::new(ms, ms + 1)).reduce(Period::hull)
}
