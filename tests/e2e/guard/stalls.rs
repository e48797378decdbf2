use std::env;
use std::os::unix::fs::symlink;

use rustix::process::Signal;
use tempfile::TempDir;

use super::*;

/// Two trainers. Reads of one file of `stuck.sh` wait for as long as the link exists.
struct Scene {
    node: Node,
    link: PathBuf,
    _jobs: [Process; 2],
    _folder: TempDir,
}

impl Scene {
    fn start(stalled: impl FnOnce(u32) -> String) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("stuck.sh"), format!("exec > stuck.log\n{TRAINER}")).unwrap();
        let stuck =
            Process::start(Command::new("sh").args(["stuck.sh", "900"]).current_dir(&folder));
        let jobs = [stuck, Process::trainer(folder.path())];
        let link = folder.path().join("stall");
        symlink(stalled(jobs[0].pid()), &link).unwrap();
        let library = env::current_exe().unwrap().with_file_name("libfake_os.so");
        let variables = [("LD_PRELOAD", library), ("FAKE_STALL_LINK", link.clone())];
        let node = Node::start(&jobs.each_ref().map(Process::pid), &variables);
        Self { node, link, _jobs: jobs, _folder: folder }
    }

    /// Lets the read return, and then stops the agent in the next.
    fn recover_and_stop(mut self, problem: &str) {
        let target = fs::read_link(&self.link).unwrap();
        fs::remove_file(&self.link).unwrap();
        self.node.until_timed("stuck.sh");
        wait_for("the problem to go", || (!self.node.says(problem)).then_some(()));
        symlink(target, &self.link).unwrap();
        std::thread::sleep(std::time::Duration::from_secs(1));
        assert!(self.node.agent.end_with(Signal::TERM).success());
    }
}

#[test]
fn a_log_that_never_answers_costs_one_thread_and_only_its_own_steps() {
    let scene = Scene::start(|_| "stuck.log".into());
    let problem = "reading its output has not returned";
    scene.node.until_it_says(problem);
    assert_figure(&scene.node.until_timed("train.sh")["duty"], 0.7, 1e-6);
    assert_eq!(scene.node.threads("steps"), 2);
    scene.recover_and_stop(problem);
}

#[test]
fn a_process_whose_memory_is_locked_costs_one_thread_and_only_its_own_name() {
    let scene = Scene::start(|pid| format!("{pid}/cmdline"));
    let problem = "the arguments and variables of process";
    scene.node.until_it_says(problem);
    assert_figure(&scene.node.until_timed("train.sh")["duty"], 0.7, 1e-6);
    wait_for("one read alone", || (scene.node.threads("proc-read") == 1).then_some(()));
    scene.recover_and_stop(problem);
}
