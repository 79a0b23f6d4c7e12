//! Passes the driver's arguments to its workers without writing secrets to a file.
//!
//! A worker's script names a shell variable in place of each secret argument. One line of
//! assignments defines those variables. The driver gives that line to the scheduler's command in
//! the environment and on standard input, as some commands forward only one of the two.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::process::Command;

use mr_core::Result;

use super::script::quote_word;
use crate::report::secrets;
use crate::report::secrets::Redactor;
use crate::runtime::options::Invocation;

/// Holds the line of assignments. `spark_app.py` forwards it by this name.
const SECRETS_VARIABLE: &str = "MR_SECRET_ARGUMENTS";

/// The arguments of a run's workers, as parts of a shell script.
pub struct WorkerArguments {
    /// Commands that define the variables in `words`. They read standard input.
    pub prologue: String,
    /// The arguments, each preceded by a space.
    pub words: Vec<u8>,
    pub secrets: Secrets,
}

/// The secret arguments that a scheduler's commands receive, and the redactor for their output.
#[derive(Clone)]
pub struct Secrets {
    /// The line of assignments, if any argument is secret.
    pub assignments: Option<OsString>,
    pub redactor: Redactor,
}

impl WorkerArguments {
    /// In an embedded run every argument is secret, because the arguments are the host's.
    pub fn new(invocation: Invocation, redactor: Redactor) -> Result<Self> {
        let (mut words, mut assignments) = (Vec::new(), Vec::new());
        for (index, argument) in secrets::list_arguments().into_iter().enumerate().skip(1) {
            words.push(b' ');
            if argument.redacted.is_none() && invocation == Invocation::CommandLine {
                words.extend(quote_word(&argument.value)?);
                continue;
            }
            words.extend(format!("\"${{mr_argument_{index}?}}\"").bytes());
            assignments.extend(format!("mr_argument_{index}=").bytes());
            assignments.extend(quote_on_one_line(argument.value.as_bytes())?);
            assignments.push(b';');
        }
        let assignments = (!assignments.is_empty()).then(|| OsString::from_vec(assignments));
        let prologue = assignments.as_ref().map_or_default(|_| {
            format!(
                "mr_newline='\n'\n\
                 [ -n \"${SECRETS_VARIABLE}\" ] || IFS= read -r {SECRETS_VARIABLE}\n\
                 eval \"${{{SECRETS_VARIABLE}:?the scheduler must forward this variable, \
                 or standard input, to its workers}}\"\n\
                 unset {SECRETS_VARIABLE}\n"
            )
        });
        Ok(Self { prologue, words, secrets: Secrets { assignments, redactor } })
    }
}

impl Secrets {
    /// Adds the assignments to the environment of `command`.
    pub fn export(&self, command: &mut Command) {
        command.envs(self.assignments.iter().map(|line| (SECRETS_VARIABLE, line)));
    }
}

/// Quotes `word` for a shell, with a variable for each line break, so that `read` gets all of it.
fn quote_on_one_line(word: &[u8]) -> Result<Vec<u8>> {
    let lines = word.split(|&byte| byte == b'\n').map(|line| quote_word(OsStr::from_bytes(line)));
    Ok(lines.collect::<Result<Vec<_>>>()?.join(&br#""$mr_newline""#[..]))
}
