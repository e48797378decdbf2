//! The real binary on a state directory that is damaged, full or far behind.

use std::path::PathBuf;

use prost::Message;
use rustix::process::{Resource, getrlimit, prlimit};

use super::*;

const BACKLOG: &str = "backlog";

impl Node {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join("state").join(name)
    }

    /// A state directory with `segments` of 16 batches each, laid out as docs/agent.md says.
    fn behind(advisor: &Advisor, segments: u64, padding: usize) -> Self {
        let (node, before) = (Self::new(&advisor.address), advisor.stored().len());
        // A stopping agent sends for only two seconds, which a busy disk can use up.
        eventually(|| {
            let agent = node.start();
            eventually(|| node.logged("is sending to") > 0);
            agent.terminate();
            advisor.stored().len() > before
        });
        let framed = |head: &[u8], checked: Vec<u8>| {
            [head, &crc32fast::hash(&checked).to_le_bytes(), &checked].concat()
        };
        let record = |sequence| {
            let (run_id, boot_id) = (BACKLOG.into(), "x".repeat(padding));
            let batch = Batch { run_id, sequence, boot_id, ..Batch::default() }.encode_to_vec();
            let length = (batch.len() as u32).to_le_bytes();
            framed(b"\xffpr\xfe\0\0\0\0", [&length[..], &[0; 24], &batch].concat())
        };
        for number in 0..segments {
            let records = Vec::from_iter((number * 16..(number + 1) * 16).map(record)).concat();
            let tally = [32 + records.len() as u64, 16, 0].map(u64::to_le_bytes).concat();
            let segment = [framed(b"\xffps\xfe", tally), records].concat();
            fs::write(node.path(&format!("spool/{:012}.seg", number + 100)), segment).unwrap();
        }
        node
    }
}

/// How many batches of the backlog are stored, and how many are counted as dropped.
fn account(advisor: &Advisor) -> (u64, u64) {
    let stored = advisor.stored();
    let losses = stored.iter().flat_map(|batch| &batch.losses);
    let losses = BTreeSet::from_iter(losses.map(|loss| (&loss.id, loss.batches)));
    let backlog = stored.iter().filter(|batch| batch.run_id == BACKLOG).count();
    (backlog as u64, losses.iter().map(|(_, batches)| batches).sum())
}

#[test]
fn with_every_file_harmed_the_agent_starts_sends_what_is_whole_and_counts_the_rest() {
    for seed in 0..3 {
        let (advisor, mut random) = (Advisor::accepting(), fastrand::Rng::with_seed(seed));
        let node = Node::behind(&advisor, 4, 100);
        let segments = (100..104).map(|number| (format!("spool/{number:012}.seg"), 32));
        let others = ["node-id", "spool/FORMAT", "spool/losses"].map(|name| (name.into(), 0));
        // A cut tally gives only a lower bound, which the spool's own tests cover.
        for (name, spared) in segments.chain(others) {
            let mut bytes = fs::read(node.path(&name)).unwrap();
            let at = random.usize(spared..bytes.len());
            if random.bool() {
                bytes.truncate(at)
            } else {
                bytes[at] ^= 0x55
            }
            fs::write(node.path(&name), bytes).unwrap();
        }
        let agent = node.start();
        eventually(|| matches!(account(&advisor), (stored, lost) if stored + lost >= 64));
        agent.terminate();
        let (stored, lost) = account(&advisor);
        assert!(stored + lost == 64 && lost >= 4, "seed {seed}: {stored} and {lost}");
    }
}

#[test]
fn a_backlog_far_larger_than_the_agent_is_replayed() {
    const SEGMENTS: u64 = 128;
    let arrived = Arc::new(std::sync::atomic::AtomicU64::new(0));
    let counter = arrived.clone();
    let advisor = Advisor::judging(move |batch| {
        counter.fetch_add(u64::from(batch.run_id == BACKLOG), Ordering::Relaxed);
        Ok(None)
    });
    let node = Node::behind(&advisor, SEGMENTS, 64 << 10);
    let agent = node.start();
    // A busy machine may take any time, so long as the replay moves on.
    for segments in 1..=SEGMENTS {
        eventually(|| arrived.load(Ordering::Relaxed) >= segments * 16);
    }
    let status = procfs::process::Process::new(agent.0.id() as i32).unwrap().status().unwrap();
    let peak_mib = status.vmhwm.unwrap() >> 10;
    eprintln!("peak memory {peak_mib} MiB");
    assert!(peak_mib < SEGMENTS / 2, "{peak_mib} MiB for a backlog of {SEGMENTS}");
}

#[test]
fn an_agent_that_starts_on_a_full_disk_sends_and_spools_again_once_there_is_room() {
    let advisor = Advisor::accepting();
    let node = Node::behind(&advisor, 0, 0);
    let (before, plain) = (advisor.stored().len(), node.command(&[]));
    // No file may grow, and the signal that would say so is ignored.
    let mut full = Command::new("sh");
    full.args(["-c", "trap '' XFSZ; ulimit -S -f 0; exec \"$@\"", "sh"]).arg(plain.get_program());
    let agent =
        node.spawn(full.args(plain.get_args()).current_dir(&node.folder).envs(node.nvml.env()));
    eventually(|| advisor.stored().len() > before);
    let pid = Some(Pid::from_child(&agent.0));
    prlimit(pid, Resource::Fsize, getrlimit(Resource::Fsize)).unwrap();
    eventually(|| node.logged("the spool can be written again") > 0);
    agent.terminate();
    let numbers = Vec::from_iter(advisor.stored()[before..].iter().map(|batch| batch.sequence));
    assert_eq!(numbers, Vec::from_iter(0..numbers.len() as u64));
}
