use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::*;
use crate::job::Report;

/// A running job of two nodes, of which the second has GPUs 1 and 3.
const RECORD: &str = "JobId=3385 ArrayJobId=3380 ArrayTaskId=5 JobName=big run Account=mine
   UserId=ada(54321) GroupId=staff(50) MCS_label=N/A
   Priority=1 Nice=0 Account=nlp QOS=normal
   JobState=RUNNING Reason=None Dependency=(null)
   Requeue=1 Restarts=0 BatchFlag=0 Reboot=0 ExitCode=0:0
   StartTime=1700000000 EndTime=Unknown Deadline=N/A
   NumNodes=2 NumCPUs=8 NumTasks=2 CPUs/Task=1 ReqB:S:C:T=0:0:*:*
   JOB_GRES=gpu:h100:4
     Nodes=gpu-01 CPU_IDs=0-3 Mem=0 GRES=gpu:h100:2(IDX:0-1)
     Nodes=gpu-[02,07] CPU_IDs=0-3 Mem=0 GRES=nic:1(IDX:2),gpu:h100:2(IDX:3,1)
   Comment=see Nodes=gpu-09 GRES=gpu:1(IDX:0)

";

/// What the controller says, and what it has been asked.
#[derive(Default)]
struct Script {
    record: String,
    state: &'static str,
    is_down: bool,
    questions: Vec<String>,
}

fn scripted() -> (Arc<Mutex<Script>>, scontrol::Show) {
    let script = Script { record: RECORD.into(), state: "MIXED", ..Script::default() };
    let script = Arc::new(Mutex::new(script));
    let shared = Arc::clone(&script);
    let show = move |words: &[&str], _| {
        let mut script = shared.lock().unwrap();
        script.questions.push(words.join(" "));
        Ok(match words {
            _ if script.is_down => return Err("Unable to contact slurm controller".into()),
            ["config"] => "BatchStartTimeout = 10 sec\nClusterName       = east\n".into(),
            ["node", "gpu-02"] => format!(
                "NodeName=gpu-02\n   GresUsed=gpu:h100:2(IDX:1,3),nic:0\n   State={} Weight=1\n   \
                 Reason=bad fan [root@1700000000]\n",
                script.state
            ),
            ["job"] | ["job", "3385"] => script.record.clone(),
            _ => String::new(),
        })
    };
    (script, Box::new(show))
}

/// A tracker whose clock barely moves while it waits for the controller's thread.
struct Asking {
    tracker: Tracker,
    script: Arc<Mutex<Script>>,
    now_ms: i64,
}

impl Asking {
    fn on(host: &Host) -> Self {
        let (script, show) = scripted();
        let config = SlurmConfig { enabled: true, node: Some("gpu-02".into()), ..<_>::default() };
        let tracker = host.under(Slurm::new(&config, host.root.path(), show), 100_000);
        Self { tracker, script, now_ms: 100_000 }
    }

    #[track_caller]
    fn until(&mut self, owners: &[(&str, u32)], is_it: impl Fn(&Report) -> bool) -> Report {
        let began = Instant::now();
        loop {
            self.now_ms += 10;
            let report = self.tracker.observe(&look(self.now_ms, owners));
            if is_it(&report) {
                return report;
            }
            assert!(began.elapsed() < Duration::from_secs(60));
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

#[test]
fn a_job_with_no_process_holds_its_gpus_from_before_the_answer_under_its_processes_key() {
    let host = node();
    let mut asking = Asking::on(&host);
    let report = asking.until(&[], |report| !report.holds.is_empty());
    assert_eq!(spans(&report), [("1", 100_000, asking.now_ms), ("3", 100_000, asking.now_ms)]);
    assert_eq!((report.drain_reason, report.problems), (None, vec![]));
    let job = holders(&mut asking.tracker).remove(0);
    assert_eq!((&*job.user, &*job.account, &*job.name), ("ada", "nlp", "big run Account=mine"));
    assert_eq!((&*job.launcher_id, job.expected_devices), ("3380_5", Some(4)));
    assert_eq!(job.key, job_with(JOB).key);
}

#[test]
fn a_process_of_an_older_slurm_waits_for_the_start_that_the_controller_gives() {
    let host = node();
    task(&host, 10, "0", "SLURM_JOB_ID=3385");
    let report = Asking::on(&host).until(&[("1", 10)], |report| !report.holds.is_empty());
    assert!(report.holds.iter().all(|hold| hold.key == job_with(JOB).key), "{:?}", report.holds);
    assert!(spans(&report).iter().any(|span| (span.0, span.1) == ("1", 100_000)));
}

#[test]
fn variables_alone_count_once_the_controller_confirms_the_job_and_its_user() {
    let host = node();
    host.spawn(10, 2, "own").user(10, UID).environ(10, JOB).spawn(11, 2, "other").environ(11, JOB);
    host.spawn(12, 2, "stale").user(12, UID).environ(12, "SLURM_JOB_ID=9");
    let mut asking = Asking::on(&host);
    let owners = [("1", 10), ("0", 11), ("2", 12)];
    asking.until(&owners, |report| !report.holds.is_empty());
    // The rest before the round that asks about their jobs would take hundreds of looks.
    asking.now_ms += 2_000;
    let report = asking.until(&owners, |report| {
        ["0", "2"].iter().all(|device| spans(report).iter().any(|span| span.0 == *device))
    });
    let all = holders(&mut asking.tracker);
    for hold in report.holds {
        let job = all.iter().find(|job| job.key == hold.key).unwrap();
        let is_allocated = ["1", "3"].contains(&hold.device_id.unwrap().as_str());
        assert_eq!(job.launcher() == Launcher::Slurm, is_allocated);
        assert!(!job.name.is_empty());
    }
}

#[test]
fn a_drain_shows_and_a_silent_controller_is_a_problem_whose_last_word_expires() {
    let host = node();
    let mut asking = Asking::on(&host);
    asking.script.lock().unwrap().state = "MIXED+DRAIN";
    let report = asking.until(&[], |report| report.drain_reason.is_some());
    assert_eq!(report.drain_reason.unwrap(), "bad fan");

    asking.script.lock().unwrap().is_down = true;
    asking.now_ms += 30_000;
    assert_eq!(asking.until(&[], |report| !report.problems.is_empty()).holds.len(), 2);
    asking.now_ms += 90_000;
    let report = asking.until(&[], |_| true);
    assert_eq!((report.holds, report.drain_reason), (vec![], None));
}

#[test]
fn all_jobs_are_listed_only_for_a_gpu_that_no_known_job_explains() {
    let (script, show) = scripted();
    let mut asker = Asker::new(show, "gpu-02".into());
    let mut round = || {
        let answer = asker.round(BTreeSet::new()).unwrap();
        (std::mem::take(&mut script.lock().unwrap().questions).join(", "), answer.hides_jobs)
    };
    assert_eq!(round(), ("config, node gpu-02, job".into(), false));
    assert_eq!(round(), ("node gpu-02, job 3385".into(), false));
    script.lock().unwrap().record.clear();
    assert_eq!(round(), ("node gpu-02, job 3385, job".into(), false));
    assert_eq!(round(), ("node gpu-02".into(), true));
}

#[test]
fn only_a_job_that_runs_on_this_node_holds_anything() {
    let gpus = |record: &str, node| records::jobs(record, node).remove("3385").map(|job| job.gpus);
    assert_eq!(gpus(RECORD, "gpu-01"), Some([0, 1].into()));
    assert_eq!(gpus(RECORD, "gpu-09"), None);
    assert_eq!(gpus(&RECORD.replace("RUNNING", "SUSPENDED"), "gpu-01"), None);
    let older = RECORD.replace("GRES=gpu:h100:2(IDX:0-1)", "GRES_IDX=gpu(IDX:2)");
    assert_eq!(gpus(&older, "gpu-01"), Some([2].into()));
}
