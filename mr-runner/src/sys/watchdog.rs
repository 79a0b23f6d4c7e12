//! Cleanup that runs even if this process is killed.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// Runs a shell command when it is dropped or when this process dies, even from `SIGKILL`. Use it
/// to stop child processes or to release external resources.
///
/// It is a `/bin/sh` process that blocks on a pipe whose write end only this process holds. It
/// leads a new process group and ignores `SIGHUP`, `SIGINT` and `SIGTERM`.
///
/// ```
/// use std::os::unix::process::CommandExt;
///
/// // Process ID 0 selects the watchdog's own process group.
/// let watchdog = mr_runner::Watchdog::spawn("kill -s KILL 0", &[])?;
/// let mut sleep = std::process::Command::new("sleep");
/// let mut child = sleep.arg("600").process_group(watchdog.process_group()).spawn()?;
/// drop(watchdog);
/// assert!(!child.wait()?.success());
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct Watchdog(Child);

impl Watchdog {
    /// Starts a watchdog for the shell `command`, which receives `arguments` as `$1`, `$2`, ...
    /// The command's output and exit status are discarded.
    pub fn spawn(command: &str, arguments: &[&str]) -> io::Result<Self> {
        let script = format!("trap '' HUP INT TERM; read -r disarmed && exit; {command}");
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &script, "sh"]).args(arguments).process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }

    /// The ID of the process group that the watchdog leads.
    pub fn process_group(&self) -> i32 {
        self.0.id().cast_signed()
    }

    /// Ends the watchdog without running its command.
    pub fn disarm(&mut self) {
        _ = self.0.stdin.take().map(|mut pipe| pipe.write_all(b"\n"));
    }

    /// Runs the command now and waits for it, unless it has run or the watchdog is disarmed.
    pub fn trigger(&mut self) {
        // `wait` closes the pipe first.
        _ = self.0.wait();
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.trigger();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn command_runs_once_unless_disarmed() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("it's a log");
        let spawn = |line| Watchdog::spawn(r#"echo "$1" >>"$2""#, &[line, path.to_str().unwrap()]);
        drop(spawn("dropped").unwrap());
        spawn("triggered").unwrap().trigger();
        spawn("disarmed").unwrap().disarm();
        assert_eq!(std::fs::read_to_string(&path).unwrap(), "dropped\ntriggered\n");
    }
}
