//! Parses a program's standard error into counters, status updates and log lines.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};
use std::time::{Duration, Instant};

use mr_runner::cli::redact;
use mr_runner::{Buffer, Counters, Error, Message, message};

/// Longer lines are split, at a separator if there is one.
const MAX_LINE_BYTES: usize = 4 << 10;
/// Limits on the end of standard error that an error message includes.
const MAX_TAIL_BYTES: usize = 4 << 10;
const MAX_TAIL_LINES: usize = 20;
/// Maximum number of log lines that are forwarded while the program runs.
const MAX_FORWARDED_LINES: usize = 20;
const MAX_COUNTERS: usize = 1000;
/// The counter that receives the increments of all counters beyond `MAX_COUNTERS`.
const OVERFLOW_COUNTER: &str = "stream.other_counters";
const STATUS_INTERVAL: Duration = Duration::from_secs(1);

pub struct StderrParser {
    /// Bytes that were read and not yet parsed.
    pub received: Buffer,
    /// The program's description in error messages.
    program: String,
    /// The prefix of forwarded lines. `None` disables forwarding.
    label: Option<String>,
    counters: BTreeMap<String, u64>,
    status: Option<String>,
    status_printed_at: Option<Instant>,
    tail: VecDeque<u8>,
    line_count: usize,
}

impl StderrParser {
    pub fn new(program: String, label: Option<String>) -> Self {
        let (received, counters, tail) = Default::default();
        Self {
            received,
            program,
            label,
            counters,
            status: None,
            status_printed_at: None,
            tail,
            line_count: 0,
        }
    }

    /// Parses the complete lines in `received`, and also an unterminated line if `is_eof`.
    pub fn parse_received(&mut self, is_eof: bool) {
        let mut received = std::mem::take(&mut self.received);
        let mut rest = &received[..];
        while !rest.is_empty() {
            let window = &rest[..rest.len().min(MAX_LINE_BYTES)];
            let len = match memchr::memchr(b'\n', window) {
                Some(end) => end + 1,
                // A secret that is split over two lines would not be masked.
                None if window.len() == MAX_LINE_BYTES => window
                    .iter()
                    .rposition(|it| b" \t\r\"',".contains(it))
                    .map_or(window.len(), |end| end + 1),
                None if is_eof => window.len(),
                None => break,
            };
            self.parse_line(String::from_utf8_lossy(&rest[..len]).trim_end());
            rest = &rest[len..];
        }
        let (len, remaining_len) = (received.len(), rest.len());
        received.copy_within(len - remaining_len.., 0);
        received.truncate(remaining_len);
        self.received = received;
    }

    pub fn take_counters(&mut self) -> Counters {
        let mut counters = Counters::default();
        std::mem::take(&mut self.counters)
            .iter()
            .for_each(|(name, n)| counters.add(&redact(name), *n));
        counters
    }

    /// Creates an error from `cause`, the program's last status and the end of its standard error.
    pub fn create_error(&self, cause: impl Into<Message>) -> Error {
        let mut details = String::new();
        if let Some(status) = &self.status {
            details += &format!("\nits last status: {status}");
        }
        let tail = Vec::from(self.tail.clone());
        let tail = String::from_utf8_lossy(&tail);
        let lines: Vec<_> = tail.lines().collect();
        if !lines.is_empty() {
            details += "\nthe end of its standard error:\n  ";
            details += &lines[lines.len().saturating_sub(MAX_TAIL_LINES)..].join("\n  ");
        }
        Error::new(message!("{} {}{details}", self.program, cause.into()))
    }

    fn parse_line(&mut self, line: &str) {
        if let Some(status) = line.strip_prefix("reporter:status:") {
            let status = redact(status);
            if self
                .status_printed_at
                .is_none_or(|printed_at| printed_at.elapsed() >= STATUS_INTERVAL)
            {
                self.status_printed_at = Some(Instant::now());
                self.forward_line(&status);
            }
            self.status = Some(status);
        } else if line
            .strip_prefix("reporter:counter:")
            .and_then(|it| self.parse_counter(it))
            .is_none()
        {
            let line = redact(line);
            self.tail.extend(line.as_bytes().iter().chain(b"\n"));
            self.tail.drain(..self.tail.len().saturating_sub(MAX_TAIL_BYTES));
            match self.line_count {
                ..MAX_FORWARDED_LINES => self.forward_line(&line),
                MAX_FORWARDED_LINES => self.forward_line("(no more of its messages are shown)"),
                _ => {}
            }
            self.line_count += 1;
        }
    }

    /// Parses `group,name,amount` and increments the counter `group.name`. Returns `None` if `text`
    /// is malformed.
    fn parse_counter(&mut self, text: &str) -> Option<()> {
        let (name, amount) = text.rsplit_once(',')?;
        let ((group, name), amount) = (name.split_once(',')?, amount.trim().parse().ok()?);
        let name = [group.trim(), name.trim()].join(".");
        let has_capacity = self.counters.len() < MAX_COUNTERS || self.counters.contains_key(&name);
        let total = self
            .counters
            .entry(if has_capacity { name } else { OVERFLOW_COUNTER.into() })
            .or_default();
        *total = total.saturating_add(amount);
        Some(())
    }

    fn forward_line(&self, text: &str) {
        if let Some(label) = &self.label {
            let text = text.replace(|it: char| it.is_control() && it != '\t', " ");
            // A write error on standard error must not fail the job.
            _ = io::stderr().write_all(format!("{label}: {text}\n").as_bytes());
        }
    }
}
