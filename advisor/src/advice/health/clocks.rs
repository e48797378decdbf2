//! Finds the devices that ran slower than they should have, and by how much.

use std::collections::HashMap;

use perstep_config::catalog;
use perstep_proto::v1::Basis;

use super::Site;
use super::loss::Drag;
use crate::analysis::figure;
use crate::period::DAY;
use crate::records::{Condition, Restraint, Spell};
use crate::words::{duration, number, percent};

/// A restraint matters once it has lasted this long, and this share of the device's busy time.
const LEAST_SECONDS: f64 = 5.0 * 60.0;
const LEAST_SHARE: f64 = 0.05;
/// A restrained clock within this share of its reference has lost nothing worth mending.
const SLOWER: f64 = 0.05;
/// Sound chips at one power limit differ in clock, so with no restraint to blame it takes this much.
const SLOWER_UNEXPLAINED: f64 = 0.15;
/// Without a clock, a flag may have been up for one second of each minute, unless it is in most.
const SHARE_WITHOUT_CLOCK: f64 = 0.5;
/// Heat comes and goes with the day, so it takes a day of sound work to show that it is mended.
const MENDED_AFTER: i64 = DAY;
/// How much of a fall in clock shows in working time: at least, likely, and for work that is all
/// arithmetic. The first two are assumptions, as memory and links keep their speed.
const SENSITIVITY: (f64, f64, f64) = (0.3, 0.7, 1.0);

/// One device under one restraint.
pub struct Slowdown<'a> {
    pub device: &'a Condition,
    seconds: f64,
    busy_seconds: f64,
    /// Its mean clock, the mean reference, and what that is.
    clocks: Option<(f64, f64, Reference)>,
    pub drags: Vec<Drag>,
}

#[derive(Clone, Copy, PartialEq)]
enum Reference {
    Peers,
    Itself,
    Rated,
}

fn spell<'a>(device: &'a Condition, job_id: &str, restraint: Restraint) -> Option<&'a Spell> {
    device.spells.iter().find(|it| it.restraint() == restraint && it.job_id == job_id)
}

/// The clock that a device would have had for a job. Clocks depend on the work, so the same job's
/// come first.
fn reference(site: &Site<'_>, device: &Condition, of: &Spell) -> Option<(f64, Reference)> {
    let free = |device| spell(device, &of.job_id, Restraint::Unspecified)?.mhz();
    let nodes = site.runs.by_id.get(of.job_id.as_str()).map(|run| run.record.nodes.keys());
    // Every device is searched for an unexplained lag, and its own node's peers keep that cheap.
    let everywhere = of.restraint() != Restraint::Unspecified;
    let nodes = nodes.filter(|_| everywhere).into_iter().flatten();
    let nodes = nodes.filter(|id| *id != site.node.record.id()).take(PEER_NODES);
    let nodes = nodes.filter_map(|id| site.books.nodes.get(id)).chain([site.node]);
    let peers = nodes.flat_map(|node| node.conditions.values());
    let peers = peers.filter(|peer| peer.model == device.model && !std::ptr::eq(*peer, device));
    let mut clocks: Vec<f64> = peers.filter_map(free).collect();
    clocks.sort_by(f64::total_cmp);
    // The lower middle, so that one fast device does not make the rest look slow.
    let peers = clocks.get(clocks.len().saturating_sub(1) / 2).map(|mhz| (*mhz, Reference::Peers));
    if !everywhere {
        return peers;
    }
    peers
        .or_else(|| Some((free(device)?, Reference::Itself)))
        .or_else(|| Some((catalog::find(&device.model)?.rated_mhz?, Reference::Rated)))
}

/// The devices of this many other nodes are enough for a median.
const PEER_NODES: usize = 16;

/// The devices that a restraint slowed. With none named, those that lagged their peers anyway.
pub fn slowdowns<'a>(site: &'a Site<'_>, restraint: Restraint) -> Vec<Slowdown<'a>> {
    // A node may have had thousands of jobs, too many to search its devices for each in turn.
    let mut fastest: HashMap<&str, f64> = HashMap::new();
    let spells = site.node.conditions.values().flat_map(|device| &device.spells);
    for spell in spells.filter(|_| restraint == Restraint::Unspecified) {
        let known = fastest.entry(&spell.job_id).or_default();
        *known = known.max(spell.mhz().unwrap_or(0.0));
    }
    let may_lag = |spell: &Spell| {
        let clocks = spell.mhz().zip(fastest.get(spell.job_id.as_str()));
        clocks.is_some_and(|(own, most)| own < (1.0 - SLOWER_UNEXPLAINED) * most)
    };
    let slow = |device: &'a Condition| {
        let worth_asking = restraint != Restraint::Unspecified || device.spells.iter().any(may_lag);
        worth_asking.then(|| slowdown(site, device, restraint))?
    };
    site.devices().into_iter().filter_map(slow).collect()
}

fn slowdown<'a>(site: &Site<'_>, device: &'a Condition, by: Restraint) -> Option<Slowdown<'a>> {
    let unexplained = by == Restraint::Unspecified;
    let margin = if unexplained { SLOWER_UNEXPLAINED } else { SLOWER };
    let busy_for = |job_id: Option<&str>| -> f64 {
        let spells = device.spells.iter().filter(|it| job_id.is_none_or(|id| id == it.job_id));
        spells.map(|spell| spell.seconds).sum()
    };
    let busy_seconds = busy_for(None);
    let (mut seconds, mut last_ms, mut drags) = (0.0, i64::MIN, Vec::new());
    let (mut clocked, mut own, mut usual, mut weakest) = (0.0, 0.0, 0.0, Reference::Peers);
    for spell in device.spells.iter().filter(|spell| spell.restraint() == by) {
        match spell.mhz().zip(reference(site, device, spell)) {
            Some((mhz, (reference, kind))) if mhz < (1.0 - margin) * reference => {
                let fall = (1.0 - mhz / reference) * spell.seconds / busy_for(Some(&spell.job_id));
                drags.push(drag(spell, fall, kind));
                clocked += spell.seconds;
                own += mhz * spell.seconds;
                usual += reference * spell.seconds;
                weakest = if kind == Reference::Peers { weakest } else { kind };
            }
            None if !unexplained => {}
            _ => continue,
        }
        seconds += spell.seconds;
        last_ms = last_ms.max(spell.last_ms);
    }
    let clocks = (clocked > 0.0).then(|| (own / clocked, usual / clocked, weakest));
    // A sound device under heavy work is below its rated clock too.
    let compared = clocks.is_some_and(|(.., reference)| reference != Reference::Rated);
    let least_share = if compared { LEAST_SHARE } else { SHARE_WITHOUT_CLOCK };
    let mended = device.spells.iter().any(|it| it.last_ms.saturating_sub(last_ms) > MENDED_AFTER);
    (seconds >= LEAST_SECONDS && seconds >= least_share * busy_seconds && !mended)
        .then_some(Slowdown { device, seconds, busy_seconds, clocks, drags })
}

fn drag(spell: &Spell, fall: f64, reference: Reference) -> Drag {
    let (least, likely, most) = SENSITIVITY;
    let (value, low) = match reference {
        Reference::Rated => (None, 0.0),
        _ => (Some(fall * likely), fall * least),
    };
    let source = "the working time lost to a low clock";
    let share = figure::ranged(value, low, fall * most, Basis::Estimated, source);
    Drag { job_id: spell.job_id.clone(), share }
}

impl Slowdown<'_> {
    /// Such as "for 3.0 h, 40% of its busy time, at 1,200 MHz against 1,830 MHz on ...".
    pub fn in_words(&self) -> String {
        let clocks = self.clocks.map(|(own, usual, reference)| {
            let whose = match reference {
                Reference::Peers => "on its jobs' other devices",
                Reference::Itself => "at other times in the same job",
                Reference::Rated => "rated",
            };
            format!(", at {} MHz against {} MHz {whose}", number(own), number(usual))
        });
        format!(
            "for {}, {} of its busy time{}",
            duration(self.seconds),
            percent(self.seconds / self.busy_seconds),
            clocks.unwrap_or_else(|| ", with no clock to compare".into())
        )
    }
}
