//! A child process that reads lines on standard input and writes lines on standard output.
//!
//! One thread polls all three pipes in non-blocking mode, so a full pipe cannot cause a deadlock.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{self, ChildStderr, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Duration;

use mr_runner::{Buffer, Counters, Result, Setting, Task, Watchdog, message};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::stderr_parser::StderrParser;

/// Capacity of each pipe, and the size of each read and write.
const CHUNK_BYTES: usize = 256 << 10;
/// Maximum time between checks of the program's exit status and the task's cancellation.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long to wait for output from processes that outlive the program.
const ORPHAN_OUTPUT_TIMEOUT: Duration = Duration::from_secs(3);

/// The limits of a [`PipedChild`].
#[derive(Clone)]
pub struct ChildOptions {
    /// The task whose cancellation stops the program.
    pub task: Task,
    /// Maximum length of an output line, in bytes.
    pub line_limit: usize,
    /// Maximum time without a read or a write.
    pub timeout: Option<Duration>,
}

pub struct PipedChild {
    process: process::Child,
    /// Leads the program's process group, and kills that group.
    watchdog: Watchdog,
    options: ChildOptions,
    /// Each pipe is `None` once it is closed.
    stdin: Option<ChildStdin>,
    stdout: Option<ChildStdout>,
    stderr: Option<ChildStderr>,
    input_buffer: Buffer,
    /// Whether a CR in the input is data, and not a line end.
    is_input_verbatim: bool,
    /// Output after the last line terminator.
    output_buffer: Buffer,
    /// Whether the last line ended in CR, so that an LF after it ends no further line.
    follows_cr: bool,
    stderr_parser: StderrParser,
    /// Sum of the poll timeouts since the last I/O. It is not wall-clock time, so that a suspended
    /// job does not time out.
    idle_time: Duration,
}

impl PipedChild {
    pub fn start(
        command: &mut Command,
        options: ChildOptions,
        stderr_parser: StderrParser,
    ) -> Result<Self> {
        let convert_error =
            |error| stderr_parser.create_error(format_args!("cannot be started: {error}"));
        let watchdog = Watchdog::spawn("kill -s KILL 0", &[]).map_err(convert_error)?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process =
            command.process_group(watchdog.process_group()).spawn().map_err(convert_error)?;
        Ok(Self {
            stdin: process.stdin.take().map(configure_pipe).transpose()?,
            stdout: process.stdout.take().map(configure_pipe).transpose()?,
            stderr: process.stderr.take().map(configure_pipe).transpose()?,
            process,
            watchdog,
            options,
            input_buffer: Buffer::default(),
            is_input_verbatim: false,
            output_buffer: Buffer::default(),
            follows_cr: false,
            stderr_parser,
            idle_time: Duration::ZERO,
        })
    }

    /// Sends the concatenation of `parts` as one line, and calls `on_line` for any available
    /// output.
    #[inline]
    pub fn send<const N: usize>(&mut self, parts: [&[u8]; N], on_line: impl LineHandler) -> Result {
        parts.iter().for_each(|part| self.input_buffer.append(part));
        self.input_buffer.push(b'\n');
        if self.input_buffer.len() < CHUNK_BYTES { Ok(()) } else { self.flush(&mut { on_line }) }
    }

    /// Like [`send`](Self::send), for a `record` that is not a line. No byte of it is changed.
    #[inline(never)]
    pub fn send_verbatim(
        &mut self,
        record: &[u8],
        terminator: &[u8],
        on_line: impl LineHandler,
    ) -> Result {
        self.is_input_verbatim = true;
        self.input_buffer.append(record);
        self.input_buffer.append(terminator);
        if self.input_buffer.len() < CHUNK_BYTES { Ok(()) } else { self.flush(&mut { on_line }) }
    }

    /// Closes standard input, calls `on_line` for the remaining output, and returns the program's
    /// counters.
    pub fn finish(mut self, mut on_line: impl LineHandler) -> Result<Counters> {
        self.flush(&mut on_line)?;
        self.stdin = None;
        // The exit cannot be polled and usually follows EOF closely, so use exponential backoff.
        let mut backoff = Duration::from_micros(50);
        while self.stdout.is_some() || self.process.try_wait()?.is_none() {
            if self.stdout.is_some() {
                self.poll_pipes(POLL_INTERVAL, &mut on_line)?;
            } else {
                self.poll_pipes(backoff, &mut on_line)?;
                backoff = POLL_INTERVAL.min(backoff * 2);
            }
        }
        self.check_exit_status()?;
        self.drain_stderr()?;
        if !self.output_buffer.is_empty() {
            on_line(&self.output_buffer)?;
        }
        Ok(self.stderr_parser.take_counters())
    }

    #[inline(never)]
    fn flush(&mut self, on_line: &mut impl LineHandler) -> Result {
        // As in Hadoop's `LineReader`, a lone CR ends a line. The reader has removed those of CRLF.
        let mut start = 0;
        while !self.is_input_verbatim
            && let Some(index) = memchr::memchr(b'\r', &self.input_buffer[start..])
        {
            self.input_buffer[start + index] = b'\n';
            start += index;
        }
        let mut sent = 0;
        while let Some(stdin) = self.stdin.as_mut().filter(|_| sent < self.input_buffer.len()) {
            match stdin.write(&self.input_buffer[sent..]) {
                // The program closed its input early, as `head` does. Its exit status decides
                // success.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.stdin = None,
                written => {
                    if let Some(len) = ignore_would_block(written)? {
                        (sent, self.idle_time) = (sent + len, Duration::ZERO);
                    }
                }
            }
            let is_blocked = self.stdin.is_some() && sent < self.input_buffer.len();
            self.poll_pipes(if is_blocked { POLL_INTERVAL } else { Duration::ZERO }, on_line)?;
        }
        self.input_buffer.clear();
        self.check_exit_status()
    }

    /// Waits up to `timeout` for any pipe to be ready, and reads the available output.
    fn poll_pipes(&mut self, timeout: Duration, on_line: &mut impl LineHandler) -> Result {
        self.options.task.check()?;
        let mut pipes = Vec::with_capacity(3);
        pipes.extend(self.stdin.iter().map(|pipe| PollFd::new(pipe, PollFlags::OUT)));
        pipes.extend(self.stdout.iter().map(|pipe| PollFd::new(pipe, PollFlags::IN)));
        pipes.extend(self.stderr.iter().map(|pipe| PollFd::new(pipe, PollFlags::IN)));
        match poll(&mut pipes, Some(&Timespec::try_from(timeout)?)) {
            Ok(0) => return self.check_timeouts(timeout),
            Ok(_) | Err(Errno::INTR) => self.idle_time = Duration::ZERO,
            Err(error) => return Err(error.into()),
        }
        self.read_stderr()?;
        self.read_lines(on_line)
    }

    /// Adds `waited` to the idle time. Fails if the program failed or a timeout expired.
    fn check_timeouts(&mut self, waited: Duration) -> Result {
        self.idle_time += waited;
        self.check_exit_status()?;
        if self.idle_time >= ORPHAN_OUTPUT_TIMEOUT && self.process.try_wait()?.is_some() {
            self.stdin = None;
            if self.stdout.is_some() {
                let cause = "ended, but left a process that keeps its output open";
                return Err(self.stderr_parser.create_error(cause));
            }
        }
        match self.options.timeout {
            Some(timeout) if self.idle_time >= timeout => {
                Err(self.stderr_parser.create_error(format_args!(
                    "neither read nor wrote for {} s (--timeout sets this limit)",
                    timeout.as_secs()
                )))
            }
            _ => Ok(()),
        }
    }

    fn check_exit_status(&mut self) -> Result {
        match self.process.try_wait()? {
            Some(status) if !status.success() => {
                self.drain_stderr()?;
                Err(self.stderr_parser.create_error(format_args!("failed with {status}")))
            }
            _ => Ok(()),
        }
    }

    fn read_lines(&mut self, on_line: &mut impl LineHandler) -> Result {
        let old_len = self.output_buffer.len();
        read_available(&mut self.stdout, &mut self.output_buffer)?;
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', &self.output_buffer[old_len..]) {
            let (line, is_cr) = (
                &self.output_buffer[start..old_len + end],
                self.output_buffer[old_len + end] == b'\r',
            );
            let completes_crlf = std::mem::replace(&mut self.follows_cr, is_cr) && !is_cr;
            if !(completes_crlf && line.is_empty()) {
                on_line(line)?;
            }
            start = old_len + end + 1;
        }
        let (len, limit) = (self.output_buffer.len(), self.options.line_limit);
        if len - start > limit {
            return Err(self.stderr_parser.create_error(message!(
                "wrote a line of over {limit} bytes, which is the limit under this {}",
                Setting::Memory
            )));
        }
        if start > 0 {
            self.output_buffer.copy_within(start.., 0);
            self.output_buffer.truncate(len - start);
        }
        Ok(())
    }

    fn read_stderr(&mut self) -> Result<bool> {
        let has_data = read_available(&mut self.stderr, &mut self.stderr_parser.received)?;
        self.stderr_parser.parse_received(self.stderr.is_none());
        Ok(has_data)
    }

    /// Reads the rest of standard error, which is all in the pipe once the program has exited.
    fn drain_stderr(&mut self) -> Result {
        // Bounded, because an orphaned process could write indefinitely.
        for _ in 0..16 {
            if !self.read_stderr()? {
                break;
            }
        }
        self.stderr_parser.parse_received(true);
        Ok(())
    }
}

impl Drop for PipedChild {
    fn drop(&mut self) {
        self.watchdog.trigger();
        // The program may have left the process group. Errors mean that it has already exited.
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// A callback for each line of a program's output, without its terminator.
pub trait LineHandler: FnMut(&[u8]) -> Result {}

impl<F: FnMut(&[u8]) -> Result> LineHandler for F {}

fn configure_pipe<P: AsFd>(pipe: P) -> io::Result<P> {
    // On failure the default capacity works too, with more context switches.
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(&pipe, CHUNK_BYTES);
    rustix::io::ioctl_fionbio(&pipe, true)?;
    Ok(pipe)
}

/// Appends the available bytes to `buffer`, and returns whether there were any. Closes `pipe` at
/// EOF.
fn read_available(pipe: &mut Option<impl Read>, buffer: &mut Buffer) -> Result<bool> {
    let Some(reader) = pipe else { return Ok(false) };
    let len = ignore_would_block(reader.read(buffer.room(CHUNK_BYTES)))?;
    if len == Some(0) {
        *pipe = None;
    }
    buffer.advance(len.unwrap_or(0));
    Ok(len > Some(0))
}

fn ignore_would_block(result: io::Result<usize>) -> Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        other => Ok(Some(other?)),
    }
}
