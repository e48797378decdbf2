use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use perstep_proto::v1::Metric::{self, *};
use tempfile::TempDir;

use super::holders::{self, Hold};
use super::watch::Watch;
use crate::source::Row;

const TRAINER: u32 = 100;
const TICK_MS: i64 = 25;
const RUN: &str = "0";
const POLL: &str = "do_sys_poll";
const LOCK: &str = "futex_do_wait";
const TIMER: &str = "hrtimer_nanosleep";
const DISK: &str = "folio_wait_bit_common";

#[derive(Clone, Default)]
struct Task {
    pid: u32,
    parent: u32,
    name: &'static str,
    command: &'static str,
    forked: bool,
    /// Where it is in each tick, round and round.
    states: Vec<&'static str>,
    /// Bytes that it writes in each tick in which it runs.
    writes: u64,
    ran_ticks: u64,
    sleeps: u64,
}

/// A `/proc` tree whose counters move as its tasks' states say.
struct Machine {
    root: TempDir,
    tasks: BTreeMap<u32, Task>,
    /// Files that are never written, as when the agent may not read them.
    hidden: &'static [&'static str],
    now_ms: i64,
    watch: Watch,
}

fn states(runs: &[(&'static str, usize)]) -> Vec<&'static str> {
    runs.iter().flat_map(|(state, ticks)| vec![*state; *ticks]).collect()
}

fn hold(device_id: &str, pid: u32) -> Hold {
    Hold { device_id: device_id.into(), pid: Some(pid) }
}

impl Machine {
    fn new(trainer: &[(&'static str, usize)]) -> Self {
        let root = TempDir::new().unwrap();
        let watch = Watch::new(root.path());
        let mut machine = Self { root, tasks: BTreeMap::new(), hidden: &[], now_ms: 0, watch };
        machine.child(TRAINER, "python", trainer).parent = 1;
        machine
    }

    fn child(&mut self, pid: u32, name: &'static str, runs: &[(&'static str, usize)]) -> &mut Task {
        let states = states(runs);
        let task = Task { pid, parent: TRAINER, name, states, ran_ticks: 1, ..Task::default() };
        self.tasks.entry(pid).insert_entry(task).into_mut()
    }

    fn thread(
        &mut self,
        tid: u32,
        name: &'static str,
        runs: &[(&'static str, usize)],
    ) -> &mut Task {
        let task = self.child(tid, name, runs);
        (task.pid, task.parent) = (TRAINER, 1);
        task
    }

    fn put(&self, path: &str, text: &str) {
        let path = self.root.path().join(path);
        if !self.hidden.iter().any(|name| path.ends_with(name)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            // Emptying a file that is then closed makes some file systems flush it.
            let file =
                fs::File::options().create(true).write(true).truncate(false).open(path).unwrap();
            std::io::Write::write_all(&mut &file, text.as_bytes()).unwrap();
            file.set_len(text.len() as u64).unwrap();
        }
    }

    fn proc(&self) -> PathBuf {
        self.root.path().join("proc")
    }

    fn tick(&mut self) {
        let turn = (self.now_ms / TICK_MS) as usize;
        self.now_ms += TICK_MS;
        let state = |task: &Task| task.states[turn % task.states.len()];
        for task in self.tasks.values_mut() {
            *if state(task) == RUN { &mut task.ran_ticks } else { &mut task.sleeps } += 1;
        }
        let io = |bytes| format!("wchar: {bytes}\nsyscr: 0\nwrite_bytes: {bytes}\n");
        for (tid, task) in &self.tasks {
            let Task { pid, parent, name, ran_ticks, sleeps, .. } = task;
            let own =
                |file: &str, text: &str| self.put(&format!("proc/{pid}/task/{tid}/{file}"), text);
            let schedstat = format!("{} 0 1", ran_ticks * TICK_MS as u64 * 1_000_000);
            let children = self.tasks.iter().filter(|(_, it)| it.parent == *tid);
            own("schedstat", &schedstat);
            own("wchan", state(task));
            own("comm", name);
            own("io", &io(ran_ticks * task.writes));
            own("status", &format!("voluntary_ctxt_switches:\t{sleeps}\n"));
            own("children", &children.map(|(pid, _)| format!("{pid} ")).collect::<String>());
            if tid == pid {
                let whole = |file: &str, text: &str| self.put(&format!("proc/{pid}/{file}"), text);
                let threads = || self.tasks.values().filter(|it| it.pid == *pid);
                let cpu_ms = threads().map(|it| it.ran_ticks).sum::<u64>() * TICK_MS as u64;
                let cpu = cpu_ms * rustix::param::clock_ticks_per_second() / 1000;
                let flags = if task.forked { 0x40 } else { 0 };
                whole(
                    "stat",
                    &format!("{pid} ({name}) S {parent} 0 0 0 0 {flags} 0 0 0 0 {cpu} 0"),
                );
                whole("schedstat", &schedstat);
                whole("wchan", state(task));
                whole("cmdline", task.command);
                whole("io", &io(threads().map(|it| it.ran_ticks * it.writes).sum()));
            }
        }
    }

    fn run(&mut self, seconds: i64) -> Rows {
        if self.now_ms == 0 {
            self.tick();
            self.watch.follow(vec![hold("gpu", TRAINER)], self.now_ms);
        }
        let ticks = (0..seconds * 1000 / TICK_MS).flat_map(|_| {
            self.tick();
            self.watch.tick(self.now_ms)
        });
        Rows(ticks.collect())
    }

    /// The rows of some seconds after the threads have found their roles.
    fn settled(&mut self) -> Rows {
        self.run(3);
        self.run(3)
    }
}

struct Rows(Vec<Row>);

impl Rows {
    fn mean(&self, metric: Metric) -> Option<f64> {
        let values = self.0.iter().flat_map(|row| &row.values).filter(|it| it.0 == metric);
        let values: Vec<f64> = values.map(|it| metric.decode(it.1 as f64)).collect();
        (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
    }

    #[track_caller]
    fn assert(&self, expected: &[(Metric, f64)]) {
        for (metric, share) in expected {
            let found = self.mean(*metric);
            assert!(found.is_some_and(|it| (it - share).abs() < 0.03), "{metric:?}: {found:?}");
        }
    }
}

#[test]
fn rows_tile_time_and_tell_a_wait_for_a_batch_from_a_sleep_in_synchronize() {
    let mut machine = Machine::new(&[(RUN, 1), (POLL, 1), (TIMER, 1), (LOCK, 2)]);
    machine.child(101, "pt_data_worker", &[(RUN, 1)]);
    let rows = machine.settled();
    rows.assert(&[(TrainerAwake, 0.2), (TrainerInputWait, 0.2), (TrainerLockWait, 0.0)]);
    rows.assert(&[(LoaderWorkers, 1.0), (LoaderCpu, 1.0), (LoaderStarts, 0.0)]);
    let seconds = rows.0.iter().filter(|row| row.values[0].0 == TrainerAwake);
    let times: Vec<_> = seconds.map(|row| (row.end_ms, row.interval_ms)).collect();
    assert_eq!(times, [(4025, 1000), (5025, 1000), (6025, 1000)]);
}

#[test]
fn behind_a_pinning_thread_a_lock_may_be_input_and_that_thread_is_not_the_trainer() {
    let mut machine = Machine::new(&[(RUN, 3), (LOCK, 2)]);
    machine.child(101, "pt_data_worker", &[(RUN, 1)]);
    machine.thread(102, "pt_data_pin", &[(POLL, 3), (RUN, 2)]);
    machine.settled().assert(&[
        (TrainerAwake, 0.6),
        (TrainerInputWait, 0.4),
        (TrainerLockWait, 0.4),
    ]);
}

#[test]
fn a_backward_thread_is_the_trainer_and_a_spinning_one_is_not_whatever_their_names() {
    for (backward, spinner) in [("pt_autograd_0", "NCCL Progress 0"), ("python", "python")] {
        let mut machine = Machine::new(&[(RUN, 1), (LOCK, 4)]);
        machine.thread(101, backward, &[(LOCK, 1), (RUN, 2), (LOCK, 2)]);
        machine.thread(102, spinner, &[(RUN, 1)]);
        let expected = [(TrainerAwake, 0.6), (TrainerInputWait, 0.4), (LoaderWorkers, 0.0)];
        machine.settled().assert(&expected);
    }
}

#[test]
fn without_worker_processes_busy_threads_are_the_loader() {
    for name in ["tf_data_iterato", "python"] {
        let mut machine = Machine::new(&[(RUN, 1), (LOCK, 4)]);
        machine.thread(101, name, &[(RUN, 4), (LOCK, 1)]);
        machine.thread(102, name, &[(LOCK, 1), (RUN, 4)]);
        machine.thread(103, name, &[(LOCK, 1)]);
        machine.settled().assert(&[(TrainerAwake, 0.2), (LoaderWorkers, 2.0), (LoaderCpu, 0.8)]);
    }
}

#[test]
fn forked_and_spawned_children_are_workers_but_compilers_and_idle_ones_are_not() {
    let mut machine = Machine::new(&[(POLL, 1)]);
    let blocked = [(RUN, 1), (DISK, 4)];
    machine.child(101, "python", &blocked).forked = true;
    machine.child(102, "python", &blocked).command = "python\0-c\0spawn\0--multiprocessing-fork";
    machine.child(103, "python", &[(POLL, 1)]).command = "from multiprocessing.forkserver import";
    let served = machine.child(104, "python", &blocked);
    (served.parent, served.forked) = (103, true);
    let compiler = machine.child(105, "python", &[(RUN, 1)]);
    (compiler.command, compiler.forked) = ("torch/_inductor/compile_worker/__main__.py", true);
    machine.child(106, "wandb-core", &[(RUN, 1)]);
    machine.child(107, "python", &[(POLL, 1)]).forked = true;
    machine.settled().assert(&[(LoaderWorkers, 3.0), (LoaderCpu, 0.2), (LoaderIoWait, 0.8)]);
}

#[test]
fn only_workers_that_replace_others_count_as_starts() {
    let mut machine = Machine::new(&[(POLL, 1)]);
    machine.child(101, "pt_data_worker", &[(RUN, 1)]);
    machine.run(2).assert(&[(LoaderStarts, 0.0)]);
    machine.tasks.remove(&101);
    machine.run(1).assert(&[(LoaderWorkers, 1.0)]);
    machine.child(102, "pt_data_worker", &[(RUN, 1)]);
    machine.run(2).assert(&[(LoaderStarts, 30.0), (LoaderWorkers, 1.0)]);
}

#[test]
fn a_checkpoint_includes_its_flush_and_leaves_the_same_seconds_stall_alone() {
    let mut machine = Machine::new(&[(POLL, 16), (DISK, 4), (RUN, 8), (DISK, 4), (TIMER, 8)]);
    machine.child(101, "pt_data_worker", &[(RUN, 1)]);
    machine.tasks.get_mut(&TRAINER).unwrap().writes = 20 << 20;
    machine.settled().assert(&[(TrainerWriting, 0.4), (TrainerInputWait, 0.4)]);
}

#[test]
fn logs_are_no_checkpoint_but_a_pool_of_writers_that_the_trainer_waits_for_is() {
    let mut machine = Machine::new(&[(RUN, 2), (LOCK, 3)]);
    machine.tasks.get_mut(&TRAINER).unwrap().writes = 10_000;
    machine.thread(101, "pt_autograd_0", &[(LOCK, 1)]);
    machine.child(102, "pt_data_worker", &[(RUN, 1)]);
    machine.settled().assert(&[(TrainerWriting, 0.0)]);
    machine.thread(103, "python", &[(DISK, 4), (RUN, 1)]).writes = 20 << 20;
    machine.settled().assert(&[(TrainerWriting, 0.6)]);
}

#[test]
fn a_loop_beside_an_event_loop_is_followed_on_its_own_thread() {
    let mut machine = Machine::new(&[("ep_poll", 1)]);
    machine.thread(101, "python", &[(RUN, 3), (POLL, 2)]);
    machine.child(102, "pt_data_worker", &[(RUN, 1)]).parent = 101;
    machine.settled().assert(&[(TrainerAwake, 0.6), (TrainerInputWait, 0.4), (LoaderWorkers, 1.0)]);
}

#[test]
fn what_cannot_be_read_is_absent_and_the_rest_goes_on() {
    let mut machine = Machine::new(&[(RUN, 1), (POLL, 1)]);
    machine.hidden = &["io", "wchan", "children"];
    let rows = machine.run(2);
    rows.assert(&[(TrainerAwake, 0.5)]);
    for metric in [TrainerWriting, TrainerInputWait, LoaderWorkers, CpuLimit, IoPressure] {
        assert_eq!(rows.mean(metric), None, "{metric:?}");
    }
    machine.hidden = &["schedstat"];
    machine.put(&format!("proc/{TRAINER}/task/{TRAINER}/wchan"), POLL);
    fs::write(machine.proc().join(format!("{TRAINER}/task/{TRAINER}/schedstat")), "0 0 0").unwrap();
    assert!(machine.run(2).0.iter().all(|row| row.values[0].0 != TrainerAwake));
}

#[test]
fn the_tightest_quota_is_shared_by_its_trainers_in_either_cgroup_version() {
    let v1 = [("job/cpu.cfs_quota_us", "300000"), ("job/cpu.cfs_period_us", "100000")];
    let v2 = [("job/cpu.max", "300000 100000"), ("job/step/cpu.max", "max 100000")];
    let layouts = [
        ("2:cpuset:/\n1:cpu,cpuacct:/job/step\n0::/job/step\n", "cpu,cpuacct", "unified", v1),
        ("0::/job/step\n", ".", ".", v2),
    ];
    for (membership, cpu, unified, limits) in layouts {
        let mut machine = Machine::new(&[(RUN, 1)]);
        machine.child(200, "python", &[(RUN, 1)]).parent = 1;
        for pid in [TRAINER, 200] {
            machine.put(&format!("proc/{pid}/cgroup"), membership);
            machine.put(&format!("proc/{pid}/status"), "Cpus_allowed_list:\t0-5,8\n");
        }
        let count = |machine: &Machine, periods: u64, throttled: u64, us: u64| {
            let put = |path: &str, text: &str| machine.put(&format!("sys/fs/cgroup/{path}"), text);
            limits.iter().for_each(|(name, text)| put(&format!("{cpu}/{name}"), text));
            put(&format!("{cpu}/job/step/cpu.stat"), "nr_periods 0\nnr_throttled 0\n");
            put(
                &format!("{cpu}/job/cpu.stat"),
                &format!("nr_periods {periods}\nnr_throttled {throttled}\n"),
            );
            put(
                &format!("{unified}/job/step/io.pressure"),
                &format!("some avg10=0.00 total={us}\n"),
            );
        };
        count(&machine, 50, 5, 1_000);
        machine.tick();
        machine.watch.follow(vec![hold("a", TRAINER), hold("b", 200)], machine.now_ms);
        count(&machine, 60, 9, 251_000);
        machine.run(1).assert(&[(CpuLimit, 1.5), (CpuThrottled, 0.4), (IoPressure, 0.25)]);
    }
}

#[test]
fn a_stray_context_is_passed_over_and_sharers_get_no_trainer() {
    let mut machine = Machine::new(&[(RUN, 1)]);
    machine.child(101, "pt_data_worker", &[(RUN, 1)]);
    machine.child(200, "python", &[(RUN, 1)]).parent = 1;
    machine.child(300, "python", &[(RUN, 1)]).parent = 2;
    machine.tick();
    let trainers = |holds: &[Hold]| Vec::from_iter(holders::trainers(&machine.proc(), holds));
    let (a, b) = (|| vec!["a".to_owned()], || vec!["b".to_owned()]);
    assert_eq!(
        trainers(&[hold("a", TRAINER), hold("a", 101), hold("a", 200), hold("b", 200)]),
        [(TRAINER, a()), (200, b())]
    );
    assert_eq!(trainers(&[hold("a", TRAINER), hold("a", 200)]), []);
    assert_eq!(trainers(&[hold("a", TRAINER), hold("a", 300), hold("b", 300)]), [(300, b())]);
}

#[test]
fn a_trainer_with_a_storm_of_threads_or_of_children_is_named_and_gives_no_rows() {
    let many = 1000..1001 + super::MOST_TASKS as u32;
    for of_threads in [true, false] {
        let mut machine = Machine::new(&[(RUN, 1)]);
        machine.thread(101, "python", &[(RUN, 1)]);
        machine.thread(102, "python", &[(RUN, 1)]);
        machine.thread(103, "python", &[(RUN, 1)]);
        machine.tick();
        let tasks = machine.proc().join("100/task");
        for (tid, part) in (101..).zip(Vec::from_iter(many.clone()).chunks(700)) {
            let list: String = part.iter().map(|pid| format!("{pid} ")).collect();
            match of_threads {
                true => {
                    part.iter().for_each(|id| fs::create_dir(tasks.join(id.to_string())).unwrap())
                }
                false => fs::write(tasks.join(format!("{tid}/children")), list).unwrap(),
            }
        }
        machine.watch.follow(vec![hold("gpu", TRAINER)], 0);
        let rows = (1..4).flat_map(|second| machine.watch.tick(second * 1000)).count();
        assert_eq!((rows, machine.watch.crowded()), (0, Some(TRAINER)), "{of_threads}");
    }
}
