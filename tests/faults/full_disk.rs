//! The advisor on a disk that fills up or fails, and then has room again.

use std::fs::{self, File};
use std::io::Write;

use crate::agents::Agent;
use crate::audit::{self, Findings};
use crate::host::{DISK_FAULTS, Host, PATIENCE, within};
use crate::recorder::Recorder;
use crate::site::{Site, UPKEPT};
use crate::truth::Fate;
use crate::volume::{Volume, with_private_mounts};

fn count(site: &Site, fate: fn(Fate) -> bool) -> usize {
    site.shared.lock().unwrap().truth.with(fate).count()
}

fn stored(site: &Site) -> usize {
    site.shared.lock().unwrap().truth.stored().count()
}

#[test]
fn nothing_is_acknowledged_while_writes_or_syncs_fail_and_all_lands_afterwards() {
    for (fault, cause) in DISK_FAULTS {
        let mut site = Site::new(Host::new(), 1);
        let (mut advisor, address) = site.start();
        advisor.says(UPKEPT);
        site.produce();
        assert_eq!(site.audit(&address), Findings::default());
        let (before, ledger) = (stored(&site), audit::ledger(&address).unwrap());

        site.host.order(fault);
        let (agent, recorder) = (Agent::new(Host::new(), 0), Recorder::start(site.shared.clone()));
        let _agent = agent.start(&recorder.address);
        assert!(within(PATIENCE, || count(&site, |fate| fate == Fate::Sent) > 0));
        for _ in 0..3 {
            site.produce();
            let refusal = site.send(&address).unwrap_err();
            assert!(refusal.contains(cause), "{refusal}");
        }
        assert_eq!((stored(&site), audit::ledger(&address).unwrap()), (before, ledger));
        if let Err(said) = site.back_up(&address) {
            assert!(said.contains(cause), "{said}");
        }

        site.host.order("");
        site.recover(&mut advisor, &address);
        assert!(within(PATIENCE, || count(&site, |fate| fate == Fate::Sent) == 0));
        assert_eq!(site.audit(&address), Findings::default());
        site.kill(advisor);
        let (_advisor, address) = site.start();
        assert_eq!(audit::audit(&address, &site.shared), Findings::default());
    }
}

/// Takes all of the disk but `left_mib`.
fn fill(site: &Site, left_mib: u64) {
    let mut file = File::create(site.host.disk().join("other")).unwrap();
    while file.write_all(&[1; 4096]).is_ok() {}
    file.set_len(file.metadata().unwrap().len() - (left_mib << 20)).unwrap();
}

#[test]
#[ignore = "needs root"]
fn a_really_full_disk_stops_intake_but_not_queries_or_retention() {
    with_private_mounts(|| {
        let mut site = Site::new(Host::on(Volume::small_tmpfs), 1);
        let (advisor, address) = site.start();
        site.produce();
        assert_eq!(site.audit(&address), Findings::default());

        // Another program takes the last byte.
        fill(&site, 0);
        site.produce();
        assert!(site.send(&address).unwrap_err().contains("is full"));
        assert_eq!(audit::audit(&address, &site.shared), Findings::default());
        fill(&site, 20);
        assert_eq!(site.audit(&address), Findings::default());
        advisor.kill();

        fill(&site, 0);
        let refusal = site.launch().says("perstep: ").unwrap();
        assert!(refusal.contains("No space left"), "{refusal}");

        // Within the reserve of 8 MiB it starts, seals and answers.
        fill(&site, 7);
        let (mut advisor, address) = site.start();
        assert!(advisor.says("sealed head").is_some());
        assert!(site.send(&address).unwrap_err().contains("is full"));
        assert_eq!(audit::audit(&address, &site.shared), Findings::default());
        advisor.kill();

        // Under a quarter of it, retention goes on and leaves a sound store.
        site.pass_hours(25);
        fill(&site, 1);
        let (mut advisor, address) = site.start();
        advisor.says(UPKEPT);
        assert_eq!(fs::read_dir(site.store().join("blocks")).unwrap().count(), 0);
        assert_eq!(site.back_up(&address), Ok(()));

        fill(&site, 20);
        site.produce();
        assert_eq!(site.audit(&address), Findings::default());
    });
}
