use super::*;

/// Each ends by itself within two minutes, and writes some tens of megabytes at most.
const HOSTILE: [(&str, &str); 4] = [
    (
        "lines of over 64 KiB",
        "while head -c 300000 /dev/zero; [ $((n += 1)) -lt 120 ]; do sleep 1; done",
    ),
    // A sparse terabyte, and then more steps than are wanted.
    (
        "logs faster",
        "exec >> big.log; while [ $((n += 1)) -lt 40 ]; do sleep 3; \
         truncate -s +25G big.log; seq -f 'perstep step=%g' 30000; done",
    ),
    (
        "more logs open",
        "mkfifo pipe.log; exec 3<> pipe.log 4> /dev/zero; for n in $(seq 500); do \
         exec {any}> $n.log; done; read -t 120 -u 3",
    ),
    (
        "",
        "exec env A=$(printf %100000s | tr ' ' a) sh -c 'for n in $(seq 120); do sleep 1; done' $(seq 50000)",
    ),
];

#[test]
fn hostile_jobs_meet_named_limits_while_the_agent_stays_small_and_reads_the_others() {
    let folder = tempfile::tempdir().unwrap();
    let start = |(_, script)| {
        Process::start(Command::new("bash").args(["-c", script]).current_dir(&folder))
    };
    let mut jobs = Vec::from(HOSTILE.map(start));
    jobs.push(Process::trainer(folder.path()));
    let node = Node::start(&Vec::from_iter(jobs.iter().map(Process::pid)), &[]);
    for (limit, _) in HOSTILE {
        node.until_it_says(limit);
    }
    let job = node.until_timed("train.sh");
    assert_figure(&job["step_seconds_median"], 0.2, 1e-6);
    assert_figure(&job["duty"], 0.7, 1e-6);

    let status = fs::read_to_string(format!("/proc/{}/status", node.agent.pid())).unwrap();
    let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    let (peak_kib, files) = (peak.parse::<u64>().unwrap(), node.entries("fd").len());
    eprintln!("peak memory {peak_kib} KiB, {files} descriptors");
    assert!(peak_kib < 200 << 10 && files < 200 && node.threads("steps") == jobs.len());
}
