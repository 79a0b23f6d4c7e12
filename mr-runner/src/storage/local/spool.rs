//! Copies inputs that can be read only once to files, so that tasks can be retried.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use mr_core::format::InputFile;
use mr_core::{IoContext, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::sys::{cancellation, signals};

/// The path that stands for standard input.
pub(crate) const STDIN: &str = "-";
/// The default capacity of a pipe on Linux.
const COPY_BUFFER_BYTES: usize = 64 << 10;

/// The copies of the streams that one run has read.
pub(crate) struct Spool {
    directory: PathBuf,
    copies: Mutex<BTreeMap<PathBuf, InputFile>>,
}

impl Spool {
    /// Keeps the copies in `directory`.
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, copies: Mutex::default() }
    }

    /// Returns a copy of the stream at `path`. The same path gives the same copy again, because a
    /// second step that read the drained pipe would get no data and no error.
    pub(crate) fn copy_stream(&self, path: &Path) -> Result<InputFile> {
        let lock_copies = || self.copies.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(copy) = lock_copies().get(path) {
            return Ok(copy.clone());
        }
        let file = tempfile::Builder::new().prefix("pipe-").tempfile_in(&self.directory);
        let (mut file, target) = file
            .and_then(|file| Ok(file.keep()?))
            .io_context("create a file in", &self.directory)?;
        let (name, copied) = match path == Path::new(STDIN) {
            true => (Path::new("standard input"), copy_to_file(io::stdin().lock(), &mut file)),
            false => (path, copy_to_file(open_stream(path).io_context("read", path)?, &mut file)),
        };
        copied.io_context(&format!("copy {} to", name.display()), &target)?;
        // Ctrl-C also ends the pipe's writer, which looks like the end of the data.
        signals::check()?;
        let copy =
            InputFile { name: name.to_owned(), ..super::input_file::describe_file(&target)? };
        lock_copies().insert(path.to_owned(), copy.clone());
        Ok(copy)
    }
}

/// Opens the stream at `path`. A run with a cancellation token does not block until a named pipe has
/// a writer, because on Linux `poll` waits for that.
fn open_stream(path: &Path) -> io::Result<File> {
    let is_nonblocking = cfg!(target_os = "linux") && cancellation::get_flag().is_some();
    let flags = if is_nonblocking { libc::O_NONBLOCK } else { 0 };
    File::options().read(true).custom_flags(flags).open(path)
}

/// Copies `stream` to `file`, until its end or until the run is cancelled.
fn copy_to_file(mut stream: impl Read + AsFd, file: &mut File) -> io::Result<u64> {
    match cancellation::get_flag() {
        // The kernel copies without a buffer in this process.
        None => io::copy(&mut stream, file),
        Some(_) => {
            let mut reader =
                io::BufReader::with_capacity(COPY_BUFFER_BYTES, CancellableReader(stream));
            io::copy(&mut reader, file)
        }
    }
}

/// A reader that checks the run's cancellation token while it waits for data.
struct CancellableReader<R>(R);

impl<R: Read + AsFd> Read for CancellableReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let timeout = Timespec::try_from(cancellation::POLL_INTERVAL).map_err(io::Error::other)?;
        loop {
            cancellation::check_token_in_reader()?;
            if poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&timeout))? > 0 {
                match self.0.read(buffer) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    result => return result,
                }
            }
        }
    }
}
