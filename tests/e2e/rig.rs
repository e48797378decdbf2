//! Starts the binaries, and stops them when a test ends.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use fake_nvml::{FakeNvml, Gpm, Gpu};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

const PATIENCE: Duration = Duration::from_secs(60);

/// A shell script that prints MMEngine lines: steps of 0.2 s, of which 0.06 s wait for data.
pub const TRAINER: &str = r#"i=0
while [ $i -lt "$1" ]; do
  i=$((i + 1))
  sleep 0.2
  echo "mmengine - INFO - Iter(train) [$i/9999]  lr: 1.0e-03  time: 0.2000  data_time: 0.0600  loss: 1.0"
done
"#;

pub fn binary(name: &str) -> Command {
    let path = env::current_exe().unwrap().ancestors().nth(2).unwrap().join(name);
    assert!(path.exists(), "{} is not built; use `cargo test --workspace`", path.display());
    let mut command = Command::new(path);
    command.stdin(Stdio::null()).env_remove("NOTIFY_SOCKET").env_remove("PERSTEP_LOG");
    command.env_remove("PERSTEP_CREDENTIALS");
    command
}

/// What a command prints as JSON. It must succeed.
pub fn json(command: &mut Command) -> Value {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(200));
    }
}

pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
pub fn assert_figure(figure: &Value, expected: f64, tolerance: f64) {
    let value = figure["value"].as_f64();
    assert!(value.is_some_and(|v| (v - expected).abs() <= tolerance), "{figure} is not {expected}");
}

/// An H100 at 70% duty whose tensor pipes give a fifth of its peak.
pub fn training_gpu(number: u32, pid: u32) -> Gpu {
    Gpu {
        duty: 70,
        gpm: Some(Gpm { graphics: 70.0, sm: 55.0, tensor: 20.0, dram: 30.0, ..Gpm::default() }),
        sm_clock_mhz: 1830,
        memory_used_bytes: 70 << 30,
        processes: vec![pid],
        ..Gpu::h100(number)
    }
}

/// A child with its output in a file. It is killed when dropped.
pub struct Process {
    child: Child,
    output: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let file = File::create(output.path()).unwrap();
        Self {
            child: command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(),
            output,
        }
    }

    /// Runs [`TRAINER`] as `train.sh` in `folder`, for two minutes at most.
    pub fn trainer(folder: &Path) -> Self {
        fs::write(folder.join("train.sh"), TRAINER).unwrap();
        Self::start(Command::new("sh").args(["train.sh", "600"]).current_dir(folder))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed so far.
    pub fn output(&self) -> String {
        fs::read_to_string(self.output.path()).unwrap()
    }

    /// The rest of the first whole line of output that holds `text`.
    #[track_caller]
    pub fn line_after(&self, text: &str) -> String {
        wait_for(text, || {
            let output = self.output();
            Some(output.split_once(text)?.1.split_once('\n')?.0.to_owned())
        })
    }

    pub fn end_with(&mut self, signal: Signal) -> ExitStatus {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        wait_for("the process to end", || self.child.try_wait().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("{}", fs::read_to_string(self.output.path()).unwrap_or_default());
        }
    }
}

pub struct Advisor {
    pub process: Process,
    pub address: String,
    pub folder: TempDir,
}

impl Advisor {
    pub fn start(config: &str) -> Self {
        Self::start_with(config, &[])
    }

    pub fn start_with(config: &str, variables: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("advisor.toml"), config).unwrap();
        let process = Process::start(
            Self::command(folder.path(), "127.0.0.1:0").envs(variables.iter().copied()),
        );
        let url = process.line_after("listening on ");
        let address = url.split(['/', ',']).nth(2).unwrap().to_owned();
        Self { process, address, folder }
    }

    pub fn command(folder: &Path, address: &str) -> Command {
        let mut command = binary("perstep");
        command.args([
            "serve",
            "--config",
            "advisor.toml",
            "--data-dir",
            "store",
            "--listen",
            address,
        ]);
        command.current_dir(folder);
        command
    }

    /// Starts again on the same address and store, after the process has ended.
    pub fn restart(&mut self) {
        self.restart_with([]);
    }

    pub fn restart_with(&mut self, variables: impl IntoIterator<Item = (&'static str, PathBuf)>) {
        self.process =
            Process::start(Self::command(self.folder.path(), &self.address).envs(variables));
        self.process.line_after("listening on");
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn ask(&self, words: &[&str]) -> Value {
        json(binary("perstep").args(words).args(["--json", "--advisor", &self.address]))
    }

    /// An agent that reports here as `node`, and finds `nvml` as its NVIDIA library.
    pub fn agent(&self, node: &str, nvml: &FakeNvml, flags: &[&str]) -> Process {
        let mut command = binary("perstep-agent");
        command.args(["--advisor", &self.address, "--node", node]).args(flags);
        Process::start(command.arg("--state-dir").arg(self.path(node)).envs(nvml.env()))
    }
}
