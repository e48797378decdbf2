//! Gathers jobs' steps, from their log files or from a command's own output.

use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use perstep_config::StepPattern;
use perstep_proto::v1::{Output, Problem, Step};

use super::output::CommandOutput;
use super::record::tag;
use super::tracker::Tracker;
use crate::steps::{Follower, Merger, Progress, Watched};

/// How long the last read of log files may take.
const LAST_READ: Duration = Duration::from_millis(500);
/// Of all log files in one look. More would make a batch too large to send, and cost its samples.
const MOST_STEPS: usize = 8_000;
/// A few say what is wrong, and jobs must not be able to fill a batch with them.
const MOST_PROBLEMS: usize = 16;

pub struct Steps {
    /// What kept steps from the last collection.
    pub problems: Vec<Problem>,
    follower: Follower,
    watched: Vec<Watched>,
    output: Option<CommandOutput>,
    /// Of the command's output and its files.
    merger: Merger,
}

impl Steps {
    pub fn new(root: PathBuf, output: Option<CommandOutput>, patterns: &[StepPattern]) -> Self {
        let follower = Follower::with_patterns(root, patterns);
        Self {
            problems: Vec::new(),
            follower,
            watched: Vec::new(),
            output,
            merger: Merger::default(),
        }
    }

    /// The new steps by job. What the logs say of a job goes into its holder.
    pub fn collect(&mut self, tracker: &mut Tracker, last: bool) -> Vec<(String, Vec<Step>)> {
        let printed = self.printed(tracker, last);
        self.follow(if self.merger.first_has_waits || last {
            Vec::new()
        } else {
            tracker.watched()
        });
        let mut all = self.logged(last);
        if let Some(mut printed) = printed {
            let filed = all.iter_mut().flat_map(|progress| progress.steps.drain(..)).collect();
            printed.steps = self.merger.merge(printed.steps, filed);
            all.retain(|_| !self.merger.first_has_begun);
            all.push(printed);
        }
        for holder in tracker.holders() {
            let tag = tag(holder);
            for progress in all.iter_mut().filter(|progress| progress.key == tag) {
                if let Some(framework) = progress.framework.take() {
                    holder.framework = framework;
                }
                if progress.output != Output::Unspecified && self.output.is_none() {
                    holder.output = progress.output.into();
                }
            }
        }
        all.into_iter().map(|progress| (progress.key, progress.steps)).collect()
    }

    fn follow(&mut self, watched: Vec<Watched>) {
        if watched != self.watched {
            self.follower.follow(watched.clone());
            self.watched = watched;
        }
    }

    fn printed(&mut self, tracker: &mut Tracker, last: bool) -> Option<Progress> {
        let output = self.output.as_mut()?;
        if last {
            output.finish();
        }
        let (steps, framework) = output.collect();
        let key = tracker.holders().next()?.key.clone();
        Some(Progress { key, steps, framework, output: Output::Followed, problems: Vec::new() })
    }

    fn logged(&mut self, last: bool) -> Vec<Progress> {
        let mut all = self.follower.collect();
        let deadline = Instant::now() + LAST_READ;
        let mut reading = last && !all.is_empty();
        while reading && Instant::now() < deadline {
            thread::sleep(LAST_READ / 50);
            let more = self.follower.collect();
            reading = !more.is_empty();
            all.extend(more);
        }
        let share = MOST_STEPS / all.iter().filter(|job| !job.steps.is_empty()).count().max(1);
        for progress in all.iter_mut().filter(|progress| progress.steps.len() > share) {
            progress.steps.truncate(share);
            self.follower.note_flood(&progress.key);
        }
        let problems = all.iter_mut().flat_map(|progress| progress.problems.drain(..));
        self.problems = problems.take(MOST_PROBLEMS).collect();
        all
    }
}
