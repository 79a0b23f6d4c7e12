//! Runs a scheduler's commands as child processes that cannot outlive the driver.

use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use mr_core::{Error, IoContext, Result};

use crate::executor::arguments::Secrets;
use crate::report::secrets::Redactor;
use crate::report::units::escape_control_characters;
use crate::sys::signals;
use crate::sys::watchdog::Watchdog;

/// Limits on the end of a log that an error message includes.
const MAX_TAIL_BYTES: u64 = 256 << 10;
const MAX_TAIL_LINES: usize = 10;
/// How long to wait for the end of an exited process's output, which its children may hold open.
const LOG_TIMEOUT: Duration = Duration::from_millis(200);

/// A child process whose process group receives `SIGTERM` when this is dropped.
pub struct BackgroundProcess {
    child: Child,
    watchdog: Watchdog,
    /// Disconnects when all output is in the log, if the output is being redacted.
    log_done: Option<Receiver<()>>,
}

impl BackgroundProcess {
    /// Starts `command` with `secrets` in its environment and on its standard input. Its output is
    /// redacted and written to `log`.
    pub fn start(command: &mut Command, secrets: &Secrets, log: &Path) -> Result<Self> {
        let log = File::create(log).io_context("create", log)?;
        let mut log_done = None;
        if secrets.redactor.is_empty() {
            command.stdout(log.try_clone()?).stderr(log);
        } else {
            let (pipe, done) = spawn_log_redactor(log, secrets.redactor.clone())?;
            command.stdout(pipe.try_clone()?).stderr(pipe);
            log_done = Some(done);
        }
        secrets.export(command);
        command.stdin(if secrets.assignments.is_some() { Stdio::piped() } else { Stdio::null() });
        let mut child = spawn_in_new_group(command)?;
        // A stopped process handles `SIGTERM` only after `SIGCONT`.
        let terminate = r#"kill -s TERM -- "-$1"; kill -s CONT -- "-$1""#;
        let watchdog = Watchdog::spawn(terminate, &[&child.id().to_string()])?;
        if let (Some(mut stdin), Some(assignments)) = (child.stdin.take(), &secrets.assignments) {
            let line = [assignments.as_bytes(), b"\n"].concat();
            // On a thread, because the command may never read a line that overfills the pipe.
            thread::Builder::new().spawn(move || stdin.write_all(&line))?;
        }
        Ok(Self { child, watchdog, log_done })
    }

    pub fn try_wait(&mut self) -> Result<Option<ExitStatus>> {
        let status = self.child.try_wait()?;
        if status.is_some() {
            _ = self.log_done.take().map(|done| done.recv_timeout(LOG_TIMEOUT));
            // The process ID can now be reused.
            self.watchdog.disarm();
        }
        Ok(status)
    }

    /// Sends `SIGTERM` to the process group.
    pub fn stop(&mut self) {
        self.watchdog.trigger();
    }

    /// Waits until the process exits, `deadline` passes or the run is interrupted.
    pub fn wait_until(&mut self, deadline: Instant) {
        let can_wait = || Instant::now() < deadline && signals::check().is_ok();
        while matches!(self.try_wait(), Ok(None)) && can_wait() {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

/// Returns a pipe whose lines a thread redacts and writes to `log`, and a channel that disconnects
/// when that thread ends.
fn spawn_log_redactor(mut log: File, redactor: Redactor) -> Result<(PipeWriter, Receiver<()>)> {
    let ((reader, writer), (done_sender, done_receiver)) = (io::pipe()?, mpsc::channel());
    thread::Builder::new().name("log".into()).spawn(move || {
        for line in BufReader::new(reader).split(b'\n').map_while(Result::ok) {
            // The pipe is drained even if the log cannot be written.
            _ = writeln!(log, "{}", redactor.redact(&String::from_utf8_lossy(&line)));
        }
        drop(done_sender);
    })?;
    Ok((writer, done_receiver))
}

/// Runs `command` and returns its standard output. On failure, the error has its standard error.
pub fn run_command(command: &mut Command) -> Result<String> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let output = spawn_in_new_group(command)?.wait_with_output()?;
    if !output.status.success() {
        let (program, error_output) =
            (command.get_program(), String::from_utf8_lossy(&output.stderr));
        return Err(Error::new(format!("{} failed: {}", program.display(), error_output.trim())));
    }
    Ok(String::from_utf8_lossy_owned(output.stdout))
}

/// Returns the last lines of `log`, each indented and preceded by a line break.
pub fn read_log_tail(log: &Path) -> String {
    read_matching_log_tail(log, &[""])
}

/// Like [`read_log_tail`], for the lines that contain one of `patterns`.
pub fn read_matching_log_tail(log: &Path, patterns: &[&str]) -> String {
    let mut bytes = Vec::new();
    // An unreadable log gives an empty tail.
    _ = File::open(log).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MAX_TAIL_BYTES)))?;
        file.take(MAX_TAIL_BYTES).read_to_end(&mut bytes)
    });
    format_log_tail(&String::from_utf8_lossy(&bytes), patterns)
}

/// Like [`read_matching_log_tail`], for a log in memory.
pub fn format_log_tail(text: &str, patterns: &[&str]) -> String {
    let lines: Vec<_> =
        text.lines().filter(|it| patterns.iter().any(|pattern| it.contains(pattern))).collect();
    let last = &lines[lines.len().saturating_sub(MAX_TAIL_LINES)..];
    last.iter().map(|line| format!("\n  {}", escape_control_characters(line))).collect()
}

/// Spawns `command` in a new process group, so that Ctrl-C reaches only the driver, which then
/// cancels its workers.
fn spawn_in_new_group(command: &mut Command) -> Result<Child> {
    command.process_group(0).spawn().map_err(|error| {
        let program = command.get_program().display();
        Error::new(match error.kind() {
            io::ErrorKind::NotFound => {
                format!("cannot run {program}: it is not installed, or not on the PATH")
            }
            _ => format!("cannot run {program}: {error}"),
        })
    })
}
