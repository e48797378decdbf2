//! Which of several advisors to send to.
//!
//! Each node ranks the advisors by a hash of its id and their addresses. So a fleet spreads evenly
//! over them, and the agents of one that fails spread evenly over the rest.

use std::time::Duration;

use perstep_proto::stable_id;
use perstep_proto::transport::{Fault, Target};
use tokio::time::Instant;

/// An agent goes back to its first choice after this long, or up to twice it. Otherwise restarting
/// the advisors in turn would leave the last one with no agents.
const STAY_AWAY: Duration = Duration::from_secs(5 * 60);

struct Choice {
    target: Target,
    /// The last fault that the log was told of, until it answers again.
    said: Option<Fault>,
}

pub struct Rota {
    node_id: String,
    /// The first choice first. Never empty.
    choices: Vec<Choice>,
    at: usize,
    /// How many have failed since the last answer or wait.
    failed: usize,
    /// The one that last answered.
    answering: usize,
    return_at: Instant,
}

fn time_to_return() -> Instant {
    Instant::now() + STAY_AWAY.mul_f64(1.0 + fastrand::f64())
}

impl Rota {
    /// `targets` must not be empty.
    pub fn new(node_id: &str, mut targets: Vec<Target>) -> Self {
        targets.sort_by_cached_key(|target| stable_id([node_id, &target.to_string()]));
        let choices = targets.into_iter().map(|target| Choice { target, said: None }).collect();
        let return_at = time_to_return();
        Self { node_id: node_id.into(), choices, at: 0, failed: 0, answering: 0, return_at }
    }

    pub fn current(&self) -> &Target {
        &self.choices[self.at].target
    }

    pub fn has_others(&self) -> bool {
        self.choices.len() > 1
    }

    pub fn is_local(&self) -> bool {
        self.targets().all(Target::is_loopback)
    }

    fn targets(&self) -> impl Iterator<Item = &Target> {
        self.choices.iter().map(|choice| &choice.target)
    }

    /// Takes a new list, and says whether it differs. It stays with an advisor that is in both.
    pub fn replace(&mut self, targets: Vec<Target>) -> bool {
        let mut next = Self::new(&self.node_id, targets);
        let differs = !next.targets().eq(self.targets());
        if differs {
            let at = next.targets().position(|target| target == self.current()).unwrap_or(0);
            (next.at, next.answering) = (at, at);
            *self = next;
        }
        differs
    }

    pub fn answered(&mut self) {
        let moved = std::mem::replace(&mut self.answering, self.at) != self.at;
        if self.choices[self.at].said.take().is_some() || moved {
            tracing::info!("the advisor at {} answers now", self.current());
        }
        self.begin_round();
    }

    /// Moves on from one that has failed, and says whether all have now been tried.
    pub fn fail(&mut self, fault: &Fault) -> bool {
        self.failed += 1;
        let all_tried = self.failed >= self.choices.len();
        let Choice { target, said } = &mut self.choices[self.at];
        // An outage is told once, and again only when it turns into something to mend.
        if said.as_ref().is_none_or(|said| fault.remedy.is_some() && said != fault) {
            let next = if all_tried { "spooling meanwhile" } else { "trying another" };
            tracing::warn!("cannot send to the advisor at {target}: {fault}; {next}");
            *said = Some(fault.clone());
        }
        self.at = (self.at + 1) % self.choices.len();
        self.return_at = time_to_return();
        if all_tried {
            self.begin_round();
        }
        all_tried
    }

    /// From here each gets a try before the next wait.
    pub fn begin_round(&mut self) {
        self.failed = 0;
    }

    /// Turns to the first choice if it is time to, and says whether it did.
    pub fn go_back(&mut self, now: Instant) -> bool {
        let is_time = self.at != 0 && now >= self.return_at;
        if is_time {
            self.at = 0;
        }
        is_time
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn targets(hosts: &[&str]) -> Vec<Target> {
        hosts.iter().map(|host| Target::at(&format!("{host}.invalid:1"))).collect()
    }

    #[test]
    fn a_fleet_spreads_evenly_and_so_do_the_agents_of_an_advisor_that_fails() {
        let mut pairs: BTreeMap<_, u32> = BTreeMap::new();
        for node in 0..1200 {
            let mut rota = Rota::new(&format!("node-{node}"), targets(&["a", "b", "c"]));
            let first = rota.current().to_string();
            rota.fail(&Fault::passing("gone"));
            *pairs.entry((first, rota.current().to_string())).or_default() += 1;
        }
        assert!(pairs.len() == 6 && pairs.values().all(|n| (150..250).contains(n)), "{pairs:?}");
    }

    #[test]
    fn all_are_tried_before_each_wait_and_the_first_choice_is_tried_again_later() {
        let (mut rota, gone) = (Rota::new("n", targets(&["a", "b", "c"])), Fault::passing("gone"));
        let first = rota.current().clone();
        assert_eq!([(); 4].map(|()| rota.fail(&gone)), [false, false, true, false]);
        rota.answered();
        assert!(!rota.go_back(Instant::now()) && *rota.current() != first);
        assert!(rota.go_back(Instant::now() + 2 * STAY_AWAY) && *rota.current() == first);
        assert_eq!([(); 3].map(|()| rota.fail(&gone)), [false, false, true]);
    }

    #[test]
    fn a_new_list_moves_only_the_agents_of_an_advisor_that_left_it() {
        for node in 0..20 {
            let mut rota = Rota::new(&node.to_string(), targets(&["a", "b"]));
            let before = rota.current().clone();
            assert!(!rota.replace(targets(&["b", "a"])));
            assert!(rota.replace(targets(&["a", "b", "c", "d"])) && *rota.current() == before);
            assert!(rota.replace(targets(&["e"])) && *rota.current() == targets(&["e"])[0]);
        }
    }
}
