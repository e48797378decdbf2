//! Follows the advice to release a node.

use perstep_proto::stable_id;
use perstep_proto::v1::Recommendation;

use super::Week;
use crate::analysis::books::BETWEEN_BATCHES;
use crate::decisions::Decisions;
use crate::period::{DAY, HOUR};
use crate::records::{Baseline, Change, Snapshot, Trail};

/// A reboot is over sooner than this.
const SILENT_IF_RETIRED: i64 = HOUR;
/// A node whose agent has died is silent too, so silence counts only once someone has accepted the
/// advice, and after this long in which others were heard. That leaves out a night's shutdown.
const SILENT_IF_ACCEPTED: i64 = DAY;

pub fn follow(week: &Week<'_>, known: &Decisions, trail: &mut Trail, issued: Vec<Recommendation>) {
    let books = week.books;
    let heard_ms = |node: &Snapshot| {
        let life = books.nodes.get(&node.job().id).and_then(|node| node.record.life());
        life.map_or(node.last_ms, |life| life.to)
    };
    for change in &mut trail.changes {
        if let Some(Baseline { run: Some(node), advice, .. }) = &change.before
            && heard_ms(node) > change.made_ms + SILENT_IF_RETIRED
        {
            change.undone = advice.iter().map(|advice| advice.id.clone()).collect();
        }
    }
    let accepted: Vec<String> = trail.accepted(known).iter().map(|a| a.id.clone()).collect();
    if let Some(node) = trail.open.as_ref().and_then(|open| open.run.as_ref()) {
        let (made_ms, fleet_ms) = (heard_ms(node), books.observed.map_or(0, |time| time.to));
        let id = node.job().id.as_str();
        let names = [Some(id), books.nodes.get(id).map(|node| node.record.name())];
        let dates = names.map(|name| books.prices.retired.get(name?));
        let retired = dates.iter().flatten().any(|date| date.0 <= week.now_ms);
        let released = retired && week.now_ms - made_ms >= SILENT_IF_RETIRED
            || !accepted.is_empty() && fleet_ms - made_ms >= SILENT_IF_ACCEPTED;
        let given_work = issued.is_empty()
            && week.now_ms - made_ms < BETWEEN_BATCHES
            && week.now_ms - node.last_ms > SILENT_IF_ACCEPTED;
        if given_work {
            trail.open = None;
        } else if released {
            let (before, seen_ms) = (trail.open.take(), week.now_ms);
            trail.changes =
                vec![Change { before, made_ms, accepted, seen_ms, ..Change::default() }];
            return;
        }
    }
    // The last node of a fleet keeps its advice when it falls silent.
    let gone = trail.changes.iter().any(|change| change.undone.is_empty());
    let Some(advice) = issued.first().filter(|_| accepted.is_empty() && !gone) else { return };
    let kind = advice.kind().as_str_name();
    // An imported node falls silent when its history ends, which releases nothing.
    let named = books.nodes.iter().filter(|(_, node)| node.record.name() == advice.node());
    let mut nodes = named.filter(|(_, node)| !node.record.is_imported());
    if let Some((_, node)) = nodes.find(|(id, _)| stable_id([kind, id]) == advice.id) {
        trail.open = Some(Baseline {
            run: Some(Snapshot::of_node(books, node)),
            weekly_device_seconds: week.weekly(node.account.tally.seconds()),
            issued_ms: week.now_ms,
            advice: issued,
        });
    }
}
