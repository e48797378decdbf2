//! Runs `scontrol show`, with a limit on its time and on its output.

use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crate::job::command::label;

/// Above Slurm's own wait for its controller, whose complaint says more than a time-out does.
const DEADLINE: Duration = Duration::from_secs(20);
/// No real record is longer. The rest of one that is, is passed over.
const LONGEST_RECORD_BYTES: usize = 1 << 20;
/// What a controller says of a job that it has forgotten.
const NO_SUCH_JOB: &str = "Invalid job id";

/// Hands each record that `show` prints for these words to a filter, and joins those that pass.
/// A large cluster's jobs come to many megabytes, of which one node needs little.
pub type Show = Box<dyn FnMut(&[&str], Filter) -> Result<String, String> + Send>;
pub type Filter = Box<dyn Fn(&str) -> bool + Send>;

pub fn program(path: PathBuf) -> Show {
    Box::new(move |words, keep| {
        let mut command = Command::new(&path);
        command.args(["--details", "show"]).args(words);
        command.env("SLURM_TIME_FORMAT", "%s").env("TZ", "UTC0").env_remove("NOTIFY_SOCKET");
        match run(&mut command, keep, DEADLINE) {
            Err(cause) if cause.contains(NO_SUCH_JOB) => Ok(String::new()),
            outcome => outcome.map_err(|cause| format!("{}: {cause}", path.display())),
        }
    })
}

fn run(command: &mut Command, keep: Filter, deadline: Duration) -> Result<String, String> {
    let (output, input) = std::io::pipe().map_err(|error| error.to_string())?;
    let errors = input.try_clone().map_err(|error| error.to_string())?;
    let spawned = command.stdin(Stdio::null()).stdout(input).stderr(errors).spawn();
    // The command keeps the pipe's ends, and the output would never end.
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = spawned.map_err(|error| error.to_string())?;
    let (done, read) = mpsc::channel();
    let reader = thread::Builder::new().name("scontrol".into());
    let reader = reader.spawn(move || done.send(sift(output, &keep)));
    let outcome = reader.ok().and_then(|_| read.recv_timeout(deadline).ok());
    if outcome.is_none() {
        let _ = child.kill();
    }
    // Should it not die, this wait keeps a second from being started.
    let status = child.wait().map_err(|error| error.to_string())?;
    match outcome {
        Some((kept, _)) if status.success() => Ok(kept),
        Some((_, last_line)) => Err(format!("{} ({status})", label(&last_line))),
        None => Err(format!("no answer in {} s", deadline.as_secs())),
    }
}

/// The records that pass, and the last line of all.
pub(super) fn sift(output: impl Read, keep: &Filter) -> (String, String) {
    let (mut kept, mut record, mut last_line) = (String::new(), String::new(), String::new());
    let mut close = |record: &mut String| {
        kept.push_str(if keep(record) { record } else { "" });
        record.clear();
    };
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        if line.starts_with("JobId=") {
            close(&mut record);
        }
        if record.len() < LONGEST_RECORD_BYTES {
            record.extend([&line, "\n"]);
        }
        if !line.trim().is_empty() {
            last_line = line.into_owned();
        }
    }
    close(&mut record);
    (kept, last_line)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, deadline: Duration) -> Result<String, String> {
        let keep = Box::new(|record: &str| record.contains("mine"));
        run(Command::new("sh").args(["-c", script]), keep, deadline)
    }

    #[test]
    fn only_the_records_that_pass_are_kept() {
        let script = r"printf 'JobId=1\n other\n\nJobId=2\n mine\n\nJobId=3\n'";
        assert_eq!(shell(script, DEADLINE).unwrap(), "JobId=2\n mine\n\n");
    }

    #[test]
    fn a_failure_gives_its_complaint_and_a_program_that_hangs_is_ended() {
        let failure = shell("echo mine; echo Unable to contact >&2; exit 1", DEADLINE);
        assert!(failure.unwrap_err().starts_with("Unable to contact"));
        let hang = shell("exec sleep 600", Duration::from_millis(50));
        assert!(hang.unwrap_err().starts_with("no answer"));
    }
}
