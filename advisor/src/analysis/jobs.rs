//! Joins the parts of jobs that are known across nodes only by where their ranks meet.
//!
//! Each part keeps a record of its own. Which parts belong together is worked out afresh from those
//! records, so it does not depend on which came first, and a part's id stays an alias of its job's.

use std::collections::BTreeMap;

use perstep_proto::stable_id;

use crate::period::Period;
use crate::records::JobRecord;

/// Records as they are stored, by id. Most jobs have one.
pub type Parts = BTreeMap<String, JobRecord>;

/// Whole jobs.
#[derive(Default)]
pub struct Jobs {
    /// Boxed, since a map leaves up to half of its room empty.
    wholes: BTreeMap<String, Box<JobRecord>>,
    aliases: BTreeMap<String, String>,
}

impl Jobs {
    /// The id of the job that a part belongs to.
    pub fn resolve<'a>(&'a self, id: &'a str) -> &'a str {
        self.aliases.get(id).map_or(id, String::as_str)
    }

    pub fn get(&self, id: &str) -> Option<&JobRecord> {
        self.wholes.get(self.resolve(id)).map(AsRef::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = &JobRecord> {
        self.wholes.values().map(AsRef::as_ref)
    }

    pub fn retain(&mut self, keep: impl Fn(&JobRecord) -> bool) {
        self.wholes.retain(|_, job| keep(job));
    }

    /// Adds parts that have been through [`join`], each job's all at once.
    pub fn extend(&mut self, parts: Parts) {
        let mut others = Vec::new();
        for part in parts.into_values() {
            match part.part_of.is_empty() {
                true => drop(self.wholes.insert(part.id.clone(), Box::new(part))),
                false => others.push(part),
            }
        }
        for part in others {
            self.aliases.insert(part.id.clone(), part.part_of.clone());
            if let Some(whole) = self.wholes.get_mut(&part.part_of) {
                whole.merge_with(part);
            }
        }
    }
}

impl From<Parts> for Jobs {
    fn from(parts: Parts) -> Self {
        let mut jobs = Self::default();
        jobs.extend(parts);
        jobs
    }
}

impl JobRecord {
    /// Where its ranks meet, if that is all that joins them.
    pub fn meeting(&self) -> Option<String> {
        let meeting = &self.holder.as_ref()?.meeting;
        (!meeting.is_empty()).then(|| stable_id([&self.cluster, meeting]))
    }

    /// From its start, which may be before any agent saw it, to when it was last seen.
    pub fn life(&self) -> Period {
        Period::new(
            self.started_ms().unwrap_or(self.first_ms).clamp(0, self.first_ms.max(0)),
            self.last_ms,
        )
    }
}

/// Whether two parts at one meeting are of one run. A rerun can begin on one node while the last
/// run still winds down on another, so a mere touch is not enough.
fn same_run(a: Period, b: Period) -> bool {
    a.overlap(b).is_some_and(|shared| 2 * shared.ms() >= a.ms().min(b.ms()))
}

/// Sets every part's `part_of` and `members`. A job takes the id of its part that began first.
pub fn join(parts: &mut Parts) {
    let mut meetings: BTreeMap<String, Vec<(Period, String)>> = BTreeMap::new();
    for part in parts.values_mut() {
        (part.part_of, part.members) = (String::new(), Vec::new());
        if let Some(meeting) = part.meeting() {
            meetings.entry(meeting).or_default().push((part.life(), part.id.clone()));
        }
    }
    for mut present in meetings.into_values() {
        present.sort_by(|a, b| (a.0.from, &a.1).cmp(&(b.0.from, &b.1)));
        let mut heads: Vec<(Period, String)> = Vec::new();
        for (life, id) in present {
            match heads.iter().rev().find(|(head, _)| same_run(*head, life)) {
                Some((_, head)) => {
                    parts.entry(id.clone()).and_modify(|part| part.part_of.clone_from(head));
                    parts.entry(head.clone()).and_modify(|head| head.members.push(id));
                }
                None => heads.push((life, id)),
            }
        }
    }
}
