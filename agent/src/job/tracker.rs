//! Turns each look at the devices' owners and allocations into holdings that tile time.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use perstep_proto::v1::{self, Holder, Problem};

use super::cluster::Grant;
use super::found::Found;
use super::lens::Lens;
use super::owners::{self, Owners};
use super::quota::Quota;
use super::record::{Record, tag};
use super::scheduler::Logs;
use super::{Hold, Look, Report, holdback, rank};
use crate::source::Owner;
use crate::steps::Watched;

/// A job is read this long after it last held a device, and remembered as long again for the
/// steps of its last read.
const LINGER_MS: i64 = 15_000;
/// A new holding reaches back no further, however long ago the last look was.
const LONGEST_GUESS_MS: i64 = 2_000;
/// A job that began this shortly before the agent has printed little, so all of it is read.
const YOUNG_MS: i64 = 10_000;
/// The processes of a command in which log files are sought.
const MOST_WATCHED_PIDS: usize = 64;

/// How a job holds a device now.
#[derive(Clone, Copy, Default)]
struct Grip {
    rank: Option<u32>,
    /// How long an allocation may have stood unseen.
    lag_ms: i64,
}

/// By job and device.
type Held = BTreeMap<(String, Option<String>), Grip>;

pub struct Tracker {
    lens: Lens,
    pub began_ms: i64,
    looked_ms: i64,
    /// By tag.
    jobs: BTreeMap<String, Record>,
    owners: Owners,
    quota: Quota,
    logs: Vec<Logs>,
    /// A job that was asked about and stands in until one with a device is found.
    stand_in: Option<String>,
    sought_subject: bool,
    /// Devices that a job of no interest has held.
    contested: HashSet<String>,
    /// A job holds a device through a process that cannot be seen.
    is_blind: bool,
    /// When each device was last held, up to the previous look.
    taken_ms: HashMap<Option<String>, i64>,
}

impl Tracker {
    pub fn new(lens: Lens, now_ms: i64) -> Self {
        let began_ms = lens.beginning_ms(now_ms);
        Self {
            lens,
            began_ms,
            looked_ms: began_ms,
            jobs: BTreeMap::new(),
            owners: Owners::default(),
            quota: Quota::default(),
            logs: Vec::new(),
            stand_in: None,
            sought_subject: false,
            contested: HashSet::new(),
            is_blind: false,
            taken_ms: HashMap::new(),
        }
    }

    /// Everything but the holders and their steps.
    pub fn observe(&mut self, look: &Look) -> Report {
        self.lens.refresh();
        let (grants, survey) = self.lens.cluster.survey(look.now_ms, &look.devices);
        let renamed = self.owners.update(&mut self.lens, look);
        let current = self.jobs.values().filter(|job| look.now_ms - job.active_ms <= LINGER_MS);
        self.quota.renew(look.now_ms, current.count());
        let mut held = self.owned(look, &grants);
        for Grant { job, device_ids, lag_ms } in grants.iter().filter(|g| !g.device_ids.is_empty())
        {
            let (key, _) = admit(&mut self.jobs, &Found::allocated(job), self.looked_ms);
            for id in device_ids {
                held.entry((key.clone(), Some(id.clone()))).or_default().lag_ms = *lag_ms;
            }
        }
        self.add_subjects(&mut held, look);

        let extend =
            |((key, device), grip): (&(String, _), _)| self.extend(key, device, grip, look);
        let holds = held.iter().filter_map(extend).collect();
        let holds = holdback::release(&mut self.jobs, holds, &renamed, look);
        self.taken_ms.extend(held.into_keys().map(|(_, device)| (device, look.now_ms)));
        let rows = self.owners.cpu_rows(look, self.looked_ms);
        (self.looked_ms, self.logs) = (look.now_ms, survey.logs);
        self.jobs.retain(|key, job| {
            let idle_ms = look.now_ms - job.active_ms;
            job.was_left |= idle_ms > LINGER_MS;
            idle_ms <= 2 * LINGER_MS
                || holds.iter().any(|hold| hold.key == *key)
                || job.root.as_ref().is_some_and(|root| self.lens.table.is_running(root))
        });
        let is_command = self.lens.family().is_some();
        // A command's verdict comes at its end, and must still tell of a guess made earlier.
        self.is_blind = self.owners.any_is_hidden() || (is_command && self.is_blind);
        let blindness = self.is_blind.then(|| hidden_process(is_command));
        let stuck = self.lens.table.first_stuck().map(stuck_process);
        Report {
            holds,
            rows,
            problems: blindness
                .into_iter()
                .chain(stuck)
                .chain(self.quota.problem())
                .chain(survey.problems)
                .collect(),
            drain_reason: survey.drain_reason,
            tpu_endpoints: survey.tpu_endpoints,
            ..Report::default()
        }
    }

    /// The jobs whose output should be read.
    pub fn watched(&self) -> Vec<Watched> {
        let family = self.lens.family().into_iter().flat_map(|family| family.pids());
        let family: Vec<u32> = family.take(MOST_WATCHED_PIDS).collect();
        let is_current = |(_, job): &(_, &Record)| {
            self.looked_ms - job.active_ms <= LINGER_MS && job.waits_until_ms.is_none()
        };
        let watch = |(key, job): (&String, &Record)| {
            // Logs are named by key, and so belong to its latest attempt.
            let is_later = |other: &Record| {
                other.holder.key == job.holder.key && other.holder.attempt > job.holder.attempt
            };
            let is_latest = !self.jobs.values().any(is_later);
            let logs = || self.logs.iter().filter(|logs| is_latest && logs.key == job.holder.key);
            let pids = job.pids.iter().chain(&family).chain(logs().flat_map(|logs| &logs.pids));
            let pids = Vec::from_iter(BTreeSet::from_iter(pids.copied()));
            let files = Vec::from_iter(logs().flat_map(|logs| &logs.files).cloned());
            let is_young = job.holder.started_ms.is_some_and(|ms| ms >= self.began_ms - YOUNG_MS);
            let (key, from_start) = (key.clone(), is_young && !job.was_left);
            (pids.len() + files.len() > 0).then_some(Watched { key, pids, files, from_start })
        };
        self.jobs.iter().filter(is_current).filter_map(watch).collect()
    }

    pub fn holders(&mut self) -> impl Iterator<Item = &mut Holder> {
        self.jobs.values_mut().map(|job| &mut job.holder)
    }

    /// Each job with each device that one of its processes owns.
    fn owned(&mut self, look: &Look, grants: &[Grant]) -> Held {
        let mut held = Held::new();
        let mut pids = BTreeMap::<String, BTreeSet<u32>>::new();
        for Owner { device_id, process, framework, expected_devices } in &look.owners {
            let known = self.owners.known.get(process);
            let Some((known, found)) = known.and_then(|known| Some((known, known.job.as_ref()?)))
            else {
                self.contested.insert(device_id.clone());
                continue;
            };
            let mut granted = grants.iter().filter(|grant| grant.device_ids.contains(device_id));
            let sole = granted.next().filter(|_| known.stat.is_none() && granted.next().is_none());
            let allocated = sole.map(|grant| Found::allocated(&grant.job));
            let found = allocated.as_ref().unwrap_or(found);
            let is_stranger =
                found.scheduled.is_none() && !self.jobs.contains_key(&tag(&found.holder));
            if is_stranger && !self.quota.admit() {
                continue;
            }

            let (key, job) = admit(&mut self.jobs, found, self.looked_ms);
            job.credit(&found.holder, framework.as_deref(), look.now_ms - self.looked_ms);
            let stated = found.holder.expected_devices.max(*expected_devices);
            job.holder.expected_devices = stated.or(job.holder.expected_devices);
            pids.entry(key.clone()).or_default().extend(&found.pids);
            held.insert((key, Some(device_id.clone())), Grip::default());
        }
        for (key, pids) in pids {
            self.jobs.entry(key).and_modify(|job| job.pids = pids);
        }

        let devices = owners::devices(look);
        let mut members = BTreeMap::<String, Vec<_>>::new();
        for (process, devices) in &devices {
            if let Some(found) = self.owners.known.get(process).and_then(|known| known.job.as_ref())
            {
                let member = rank::Member { rank: found.rank, devices };
                members.entry(tag(&found.holder)).or_default().push(member);
            }
        }
        for ((key, device), grip) in &mut held {
            grip.rank =
                members.get(key).zip(device.as_ref()).and_then(|(m, d)| rank::of_device(m, d));
        }
        held
    }

    /// A job that was asked about is reported while it runs, with or without a device.
    fn add_subjects(&mut self, held: &mut Held, look: &Look) {
        if self.lens.is_machine() {
            return;
        }
        if !self.sought_subject && (look.sources_ready || self.lens.family().is_some()) {
            self.sought_subject = true;
            let subject = self.jobs.is_empty().then(|| self.lens.subject()).flatten();
            self.stand_in = subject.map(|found| admit(&mut self.jobs, &found, self.looked_ms).0);
        }
        let is_unused = |stand_in: &String| held.keys().all(|(key, _)| key != stand_in);
        if !held.is_empty()
            && let Some(stand_in) = self.stand_in.take().filter(is_unused)
        {
            self.jobs.remove(&stand_in);
        }
        let runs = |job: &Record| job.root.as_ref().is_none_or(|r| self.lens.table.is_running(r));
        let running = self.jobs.iter().filter(|(_, job)| runs(job));
        held.extend(running.map(|(key, _)| ((key.clone(), None), Grip::default())));
    }

    fn extend(
        &mut self,
        key: &str,
        device_id: &Option<String>,
        grip: &Grip,
        &Look { now_ms, .. }: &Look,
    ) -> Option<Hold> {
        let job = self.jobs.get_mut(key)?;
        job.active_ms = now_ms;
        // Once it has let a device go, one that it takes is a replacement and was not held all along.
        let moved = job.runs.iter().any(|(device, run)| device.is_some() && run.1 < self.looked_ms);
        // A command pays for its devices while it starts up, unless another job was using them.
        let paid_from_the_start = device_id.as_ref().is_none_or(|id| {
            self.lens.family().is_some() && !moved && !self.contested.contains(id)
        });
        let started_ms = job.holder.started_ms.filter(|start| *start <= now_ms);
        let guess_ms = self.looked_ms.max(now_ms - LONGEST_GUESS_MS);
        let run = job.runs.get(device_id).copied();
        let unbroken = run.filter(|(_, until_ms)| *until_ms == self.looked_ms);
        let from_ms = match (unbroken, run, started_ms) {
            (Some(_), ..) => self.looked_ms,
            (_, None, _) if paid_from_the_start => self.began_ms,
            (_, None, Some(_)) if grip.lag_ms > 0 => {
                let free_ms = self.taken_ms.get(device_id).copied().unwrap_or(self.began_ms);
                free_ms.max(now_ms - grip.lag_ms)
            }
            _ => guess_ms,
        };
        let from_ms = from_ms.max(started_ms.filter(|_| unbroken.is_none()).unwrap_or(from_ms));
        job.runs.insert(device_id.clone(), (unbroken.map_or(from_ms, |run| run.0), now_ms));
        let (key, device_id, rank) = (key.into(), device_id.clone(), grip.rank);
        (from_ms < now_ms).then_some(Hold { key, device_id, rank, from_ms, to_ms: now_ms })
    }
}

fn admit<'a>(
    jobs: &'a mut BTreeMap<String, Record>,
    found: &Found,
    now_ms: i64,
) -> (String, &'a mut Record) {
    let key = tag(&found.holder);
    let job = jobs.entry(key.clone()).or_insert_with(|| Record::new(found, now_ms));
    job.learn(found);
    (key, job)
}

fn stuck_process(pid: u32) -> Problem {
    Problem {
        source: v1::Source::Proc.into(),
        reading: format!("the arguments and variables of process {pid}"),
        reason: "reading them has not returned".into(),
        remedy: "see whether it is stuck in state D, in a driver or on a file system".into(),
        ..Problem::default()
    }
}

fn hidden_process(is_command: bool) -> Problem {
    let guess = if is_command { ", and it is taken to be the command's" } else { "" };
    Problem {
        source: v1::Source::Proc.into(),
        reading: if is_command { "who holds a device" } else { "job names and steps" }.into(),
        reason: format!("the driver reports a process that is not visible in /proc{guess}"),
        remedy: "run the agent in the host's pid namespace, as root or from its systemd unit"
            .into(),
        ..Problem::default()
    }
}
