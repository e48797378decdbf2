//! Power cuts, on ext4. `tests/faults.sh --power` runs these.

use crate::agents::Agent;
use crate::audit;
use crate::host::{Host, PATIENCE, within};
use crate::kills::harness;
use crate::recorder::Recorder;
use crate::site::Site;
use crate::volume::{Volume, with_private_mounts};

fn host() -> Host {
    Host::on(Volume::ext4)
}

#[test]
#[ignore = "needs root and loop devices"]
fn no_acknowledged_sample_is_lost_or_doubled() {
    with_private_mounts(|| harness(host));
}

#[test]
#[ignore = "needs root and loop devices"]
fn the_store_survives_a_cut_only_because_it_syncs() {
    let survives = |order| {
        let mut site = Site::new(host(), 1);
        let (advisor, address) = site.start();
        site.host.order(order);
        site.produce();
        site.send(&address).unwrap();
        site.kill(advisor);
        site.host.order("");
        let (_advisor, address) = site.start();
        audit::audit(&address, &site.shared).lost.is_empty()
    };
    with_private_mounts(|| assert_eq!(["", "sync-lies"].map(survives), [true, false]));
}

#[test]
#[ignore = "needs root and loop devices"]
fn the_spool_survives_a_cut_only_because_it_syncs() {
    let survives = |order| {
        let (agent, nowhere) = (Agent::new(host(), 0), Site::new(Host::new(), 1));
        let recorder = Recorder::start(nowhere.shared.clone());
        agent.host.order(order);
        let daemon = agent.start(&recorder.address);
        let sent = || nowhere.shared.lock().unwrap().truth.with(|_| true).next().cloned();
        assert!(within(PATIENCE, || sent().is_some()));
        daemon.kill();
        agent.host.cut_power();
        agent.spooled().contains(&(sent().unwrap(), true))
    };
    with_private_mounts(|| assert_eq!(["", "sync-lies"].map(survives), [true, false]));
}
