//! Nodes that share a name or a GPU: one machine under successive ids, or machines that clash.
//!
//! A machine that is installed afresh comes back under a new id, and must not be paid for twice.
//! Two that were heard at once are two machines, whatever they are called and wherever their GPUs
//! went afterwards. An imported node ends with its history, and replaces none.

use std::collections::HashMap;

use perstep_proto::transport::CLOCK_TOLERANCE_MS;
use perstep_proto::v1::NodeInfo;

use super::full_name;
use crate::analysis::nodes::same_boot;
use crate::analysis::twins::has_uuid;
use crate::period::Period;
use crate::records::{NodeRecord, Sighting};

const NAME_CLASH: &str = "reported under the same name at the same time, and both are counted; \
                          give each its own name with `node` in agent.toml";
const GPU_CLASH: &str = "reported the same GPUs at the same time, so they are counted twice; run \
                         one agent on a machine";

/// What the other nodes mean for one.
#[derive(Default)]
pub struct Kin {
    /// When it gave way for good to a later node.
    pub replaced_ms: Option<i64>,
    pub elsewhere: Elsewhere,
    /// Its clashes within the period, in words: at most one of its name and one of its GPUs.
    pub warnings: Vec<String>,
}

/// Times within a node's life for which the same machine is booked under another id.
#[derive(Default)]
pub struct Elsewhere {
    all: Vec<Period>,
    /// Those in a boot that both ids were heard in.
    in_its_boots: Vec<Period>,
}

impl Elsewhere {
    /// A node that is known to have been `running` can be no machine that was in another boot.
    pub fn times(&self, running: bool) -> impl Iterator<Item = Period> {
        let times = if running { &self.in_its_boots } else { &self.all };
        times.iter().copied()
    }

    /// Where neither was heard, the later of the two is booked.
    fn add(&mut self, own: Bearer<'_>, other: Bearer<'_>) {
        let is_shared = |it: &&Sighting| own.node.sightings.iter().any(|own| same_boot(own, it));
        let shared = other.node.sightings.iter().filter(is_shared).map(time_of);
        if other.seniority() > own.seniority() {
            self.all.push(other.life);
            self.in_its_boots.extend(shared.reduce(Period::hull));
        } else {
            self.all.extend(other.node.heard());
            self.in_its_boots.extend(shared);
        }
    }
}

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
enum Mark<'a> {
    /// With its cluster.
    Name(&'a str, &'a str),
    Gpu(&'a str),
}

fn marks(node: &NodeRecord) -> impl Iterator<Item = Mark<'_>> {
    let name = node.info.iter().map(|info| Mark::Name(&info.cluster, &info.name));
    let gpus = node.physical_devices().filter(|device| has_uuid(device));
    name.chain(gpus.map(|device| Mark::Gpu(&device.id)))
}

/// A node that has a mark.
#[derive(Clone, Copy)]
struct Bearer<'a> {
    node: &'a NodeRecord,
    life: Period,
    /// The latest end of its life and those of the bearers before it.
    reach_ms: i64,
}

impl<'a> Bearer<'a> {
    fn seniority(self) -> (i64, &'a str) {
        (self.life.from, self.node.id())
    }

    /// The others of `all`, which are in order of seniority, whose lives overlap its own.
    fn contemporaries(self, all: &[Self]) -> impl Iterator<Item = Self> + Clone {
        let rest = all[all.partition_point(|it| it.reach_ms <= self.life.from)..].iter().copied();
        rest.take_while(move |it| it.life.from < self.life.to)
            .filter(move |it| it.life.to > self.life.from && !std::ptr::eq(it.node, self.node))
    }

    /// The first of `all` to begin once it had ended, as far as clocks can tell.
    fn successor(self, all: &[Self]) -> Option<Self> {
        let later = all.partition_point(|it| it.life.from < self.life.to - CLOCK_TOLERANCE_MS);
        all[later..].iter().copied().find(|it| it.life.to > self.life.to)
    }
}

fn time_of(sighting: &Sighting) -> Period {
    Period::new(sighting.from_ms, sighting.to_ms)
}

/// Their sightings that overlap within `period`, for longer than clocks may differ.
fn at_once<'a>(
    a: &'a NodeRecord,
    b: &'a NodeRecord,
    period: Period,
) -> impl Iterator<Item = (&'a Sighting, &'a Sighting)> {
    let within = move |it: &&Sighting| time_of(it).overlap(period).is_some();
    let with_theirs = move |own| b.sightings.iter().filter(within).map(move |theirs| (own, theirs));
    a.sightings.iter().filter(within).flat_map(with_theirs).filter(|(own, theirs)| {
        time_of(own).overlap(time_of(theirs)).is_some_and(|both| both.ms() > CLOCK_TOLERANCE_MS)
    })
}

/// Whether both read one GPU at once within `period`. A record has only the GPUs of its last boot,
/// so in an earlier one that is known only if they were on one machine.
fn shared_a_gpu(a: &NodeRecord, b: &NodeRecord, period: Period) -> bool {
    let in_last_boot = |node: &NodeRecord, seen: &Sighting| {
        node.sightings.last().is_some_and(|last| last.boot_id == seen.boot_id)
    };
    at_once(a, b, period).any(|(own, theirs)| {
        same_boot(own, theirs) || (in_last_boot(a, own) && in_last_boot(b, theirs))
    })
}

/// For each of `nodes`, in order.
pub fn kin(nodes: &[NodeRecord], period: Period) -> Vec<Kin> {
    let bearers: Vec<Option<Bearer<'_>>> = nodes
        .iter()
        .map(|node| node.known_life().map(|life| Bearer { node, life, reach_ms: life.to }))
        .collect();
    let mut measured: Vec<_> =
        bearers.iter().flatten().filter(|it| !it.node.is_imported()).collect();
    measured.sort_by_key(|it| it.seniority());
    let mut marked: HashMap<Mark<'_>, Vec<Bearer<'_>>> = HashMap::new();
    for bearer in measured {
        for mark in marks(bearer.node) {
            let all = marked.entry(mark).or_default();
            let reach_ms = all.last().map_or(i64::MIN, |it| it.reach_ms).max(bearer.life.to);
            all.push(Bearer { reach_ms, ..*bearer });
        }
    }
    let mut all = Vec::with_capacity(nodes.len());
    for bearer in bearers {
        let mut kin = Kin::default();
        match bearer {
            Some(own) if own.node.is_imported() => kin.replaced_ms = Some(own.life.to),
            Some(own) => marks(own.node).for_each(|it| kin.weigh(own, it, &marked[&it], period)),
            None => {}
        }
        all.push(kin);
    }
    all
}

impl Kin {
    /// Takes in `all` the bearers of one of its marks.
    fn weigh<'a>(&mut self, own: Bearer<'a>, mark: Mark<'_>, all: &[Bearer<'a>], period: Period) {
        let (node, others) = (own.node, own.contemporaries(all));
        let beside = |other: &Bearer<'a>, time| at_once(node, other.node, time).next().is_some();
        let clashes = |other: &Bearer<'a>, time| match mark {
            Mark::Name(..) => beside(other, time),
            Mark::Gpu(_) => shared_a_gpu(node, other.node, time),
        };
        let is_gpu = matches!(mark, Mark::Gpu(_));
        if node.heard().any(|time| time.overlap(period).is_some())
            && !self.warnings.iter().any(|said| said.ends_with(GPU_CLASH))
            && let Some(other) = others.clone().find(|other| clashes(other, period))
        {
            let said = other.node.info.iter().map(|other| clash(mark, other, all.len()));
            self.warnings.extend(said);
        }
        // A name that machines have had at once does not say which of the others is this one.
        if is_gpu || !others.clone().any(|other| beside(&other, own.life)) {
            for other in others.filter(|it| !beside(it, own.life) || clashes(it, own.life)) {
                self.elsewhere.add(own, other);
                self.give_way(own, other);
            }
        }
        if let Some(other) = own.successor(all) {
            self.give_way(own, other);
        }
    }

    fn give_way(&mut self, own: Bearer<'_>, other: Bearer<'_>) {
        let from = (other.life.to > own.life.to).then_some(other.life.from.max(own.life.to));
        self.replaced_ms = self.replaced_ms.into_iter().chain(from).min();
    }
}

fn clash(mark: Mark<'_>, other: &NodeInfo, bearers: usize) -> String {
    let other = full_name(other);
    match (mark, bearers) {
        (Mark::Gpu(_), _) => format!("{other} {GPU_CLASH}"),
        (Mark::Name(..), ..=2) => format!("{other} {NAME_CLASH}"),
        (Mark::Name(..), _) => format!("{other}, one of {bearers} namesakes, {NAME_CLASH}"),
    }
}
