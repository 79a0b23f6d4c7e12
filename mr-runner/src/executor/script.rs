//! The script that a scheduler runs to start a worker, and the files beside it.
//!
//! ```text
//! worker     the script: `worker N` runs worker N
//! bin/       a copy of the job's binary, which a rebuild cannot change
//! N.log      worker N's output; its existence shows that the script ran
//! N.launch   the output of the command that started worker N
//! ```
//!
//! If the mailbox is in an object store, these files are on the driver's own disk. The script then
//! also works as a copy on another node, with `MR_WORKER_BINARY` naming a copy of the binary.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use mr_core::{IoContext, Result};

use super::arguments::WorkerArguments;
use crate::storage::local::LOCAL;
use crate::storage::location::is_url;

/// The environment variable that makes a job's binary a worker: `PID WORKER_INDEX MAILBOX_DIRECTORY`.
pub const WORKER_VARIABLE: &str = "MR_WORKER";
/// The environment variable with the absolute path of a node's own copy of the binary.
const BINARY_VARIABLE: &str = "MR_WORKER_BINARY";
/// The exit status of a worker that cannot use its mailbox or its log: `EX_IOERR`.
pub const EXIT_UNREACHABLE: i32 = 74;

pub struct WorkerScript {
    pub path: PathBuf,
    /// The binary, if nodes need not see the script's directory.
    pub shippable_binary: Option<PathBuf>,
}

impl WorkerScript {
    /// Creates the script in `directory`. It runs this binary with `arguments`, as a worker of the
    /// mailbox at `mailbox_directory`.
    pub fn create(
        directory: &Path,
        mailbox_directory: &Path,
        arguments: &WorkerArguments,
    ) -> Result<Self> {
        let (original, binary_directory) = (env::current_exe()?, directory.join("bin"));
        let binary = binary_directory.join(original.file_name().unwrap_or_default());
        let copy = fs::create_dir(&binary_directory).and_then(|()| fs::copy(&original, &binary));
        copy.io_context("copy the job's binary to", &binary)?;

        let mut text = b"#!/bin/sh\nmr_log=".to_vec();
        text.extend(quote_word(directory)?);
        writeln!(text, "/${{1:?missing worker index}}.log")?;
        let is_shippable = is_url(mailbox_directory);
        if is_shippable {
            // On a node without the directory, the launcher gets the output.
            writeln!(text, "true 2>/dev/null >>\"$mr_log\" && exec >>\"$mr_log\" 2>&1")?;
        } else {
            writeln!(text, "true >>\"$mr_log\" || {{ uname -n; exit {EXIT_UNREACHABLE}; }}")?;
            writeln!(text, "exec >>\"$mr_log\" 2>&1")?;
        }
        write!(text, "{}exec </dev/null\nmr_binary=", arguments.prologue)?;
        text.extend(quote_word(&binary)?);
        write!(text, "\nmr_binary=${{{BINARY_VARIABLE}:-$mr_binary}}\nunset {BINARY_VARIABLE}")?;
        text.extend(b"\ncd 2>/dev/null ");
        text.extend(quote_word(env::current_dir()?)?);
        write!(text, "\nexport {WORKER_VARIABLE}=\"$$ $1 \"")?;
        text.extend(quote_word(mailbox_directory)?);
        text.extend(b"\nexec \"$mr_binary\"");
        text.extend(&arguments.words);
        text.push(b'\n');
        let path = directory.join("worker");
        let file = fs::File::options().write(true).create_new(true).mode(0o700).open(&path);
        file.and_then(|mut file| file.write_all(&text)).io_context("write", &path)?;
        Ok(Self { path, shippable_binary: is_shippable.then_some(binary) })
    }

    /// Returns the path of the log of `worker`, if the script has run for it.
    pub fn find_log(&self, worker: usize) -> Option<PathBuf> {
        let path = self.get_log_path(worker);
        LOCAL.list(path.parent()?).ok()?.contains(&path).then_some(path)
    }

    pub fn get_launch_log_path(&self, worker: usize) -> PathBuf {
        self.get_log_path(worker).with_extension("launch")
    }

    /// Removes the logs of `worker`. Any that remain are removed with the work directory.
    pub fn remove_logs(&self, worker: usize) {
        _ = [self.get_log_path(worker), self.get_launch_log_path(worker)].map(fs::remove_file);
    }

    fn get_log_path(&self, worker: usize) -> PathBuf {
        self.path.with_file_name(format!("{worker}.log"))
    }
}

/// Quotes `word` for a shell script.
pub fn quote_word(word: impl AsRef<OsStr>) -> Result<Vec<u8>> {
    Ok(shlex::bytes::try_quote(word.as_ref().as_bytes())?.into_owned())
}
