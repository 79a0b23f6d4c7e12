//! A job's command line: flags, `--help`, signals, the summary and the exit status.

mod advice;
mod flags;
mod sensitive;
#[cfg(test)]
mod tests;
mod values;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::builder::Resettable;
use clap::{Args, Command, FromArgMatches};
use mr_core::{ErrorKind, Result};

pub use self::flags::{Flags, Inputs};
pub use self::sensitive::{redact, sensitive};
use crate::api::job_function::JobFunction;
use crate::api::run::{Run, run_as};
use crate::report::secrets::Redactor;
use crate::report::summary::format_summary;
use crate::report::units::escape_control_characters;
use crate::runtime::options::Invocation;
use crate::storage::metadata_file;
use crate::sys::{console, limits, panics, signals};

/// Implements a job's `main`: parses the command line, runs `job`, and prints the summary or the
/// error.
///
/// `job` is a function of a `&Run` and an `A`. It may end with `job.run(run)` or with `Ok(())`.
/// `A` holds the job's own arguments, and every job's [`Flags`] are added to them. Use [`Inputs`],
/// or derive [`clap::Args`] after `use mr_runner::clap;`. Its doc comment heads `--help`.
pub fn main<A: Args>(job: impl JobFunction<A>) -> ExitCode {
    let matches = build_command::<A>().get_matches();
    let flags = Flags::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let arguments = A::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    execute(flags, |run| {
        run.depend_on_environment()?;
        job(run, arguments).map(drop)
    })
}

/// Runs `job` with parsed `flags`, as [`main`] does. It replaces the process's signal handlers,
/// panic hook and allocator settings, and raises its soft limit on open files;
/// [`run`](crate::api::run::run()) does not.
pub fn execute(flags: Flags, job: impl FnOnce(&Run) -> Result) -> ExitCode {
    let mut options = flags.into_options();
    let (output, is_silent) = (
        options.output.clone().filter(|path| path.as_os_str() != "-"),
        options.quiet || options.explain,
    );
    use_flag_names();
    panics::install_hook();
    limits::raise_open_file_limit();
    exit(panics::catch(|| {
        signals::install_handlers()?;
        let arguments = remove_execution_flags(std::env::args_os().skip(1));
        options.resume_key =
            Some(format!("{:016x}", metadata_file::compute_fingerprint(0, &arguments)?));
        let report = run_as(Invocation::CommandLine, options, job)?;
        if !is_silent {
            print_to_stderr(&format_summary(&report, output.as_deref()));
        }
        Ok(())
    }))
}

/// Makes this process name options by their flags in warnings, `_rejected.log` and
/// [`Report::to_html`](crate::Report::to_html). [`main`] and [`execute`] call it.
pub fn use_flag_names() {
    console::set_remedy_formatter(advice::format_as_flag);
}

/// Prints the error, if any, naming options by their flags. Returns the exit status: 0 for success,
/// 1 for failure, 2 for a usage error, 130 for an interruption.
pub fn exit(result: Result) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    let message = error.message().render(advice::format_as_flag);
    print_to_stderr(&format!("error: {}", Redactor::new(&[]).redact(&message)));
    ExitCode::from(match error.kind() {
        ErrorKind::Interrupted => signals::INTERRUPTED_EXIT_STATUS,
        _ if signals::check().is_err() => signals::INTERRUPTED_EXIT_STATUS,
        ErrorKind::Usage => 2,
        _ => 1,
    })
}

fn build_command<A: Args>() -> Command {
    // Usage lines show the name that the program was called by. `A` comes last, so that it can
    // change the flags and the description.
    let command = Flags::augment_args(Command::new("job"));
    // A program may publish with `run_to` alone.
    A::augment_args(command.mut_arg("overwrite", |flag| flag.requires(Resettable::Reset)))
}

/// Returns the `arguments` that can affect the result: all but the flags of [`flags::EXECUTION`].
/// `ArgMatches` would not do, as those of a subcommand lack the arguments of its parent.
fn remove_execution_flags(mut arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut command = Flags::augment_args(Command::new("job"));
    command.build();
    let group = command.get_groups().find(|group| group.get_id() == flags::EXECUTION);
    let execution_ids: Vec<_> = group.into_iter().flat_map(|group| group.get_args()).collect();
    let mut retained = Vec::new();
    while let Some(argument) = arguments.next() {
        let text = argument.to_string_lossy();
        let name = text.split('=').next().unwrap_or_default();
        let flag = command.get_arguments().find(|flag| {
            flag.get_long().is_some_and(|long| name.strip_prefix("--") == Some(long))
                || flag.get_short().is_some_and(|short| name.chars().eq(['-', short]))
        });
        let has_separate_value =
            name == text && flag.is_some_and(|it| it.get_action().takes_values());
        let value = if has_separate_value { arguments.next() } else { None };
        if argument == "--" {
            retained.extend([argument].into_iter().chain(&mut arguments));
        } else if !flag.is_some_and(|flag| execution_ids.contains(&flag.get_id())) {
            retained.extend([argument].into_iter().chain(value));
        }
    }
    retained
}

fn print_to_stderr(text: &str) {
    for line in text.split('\n') {
        // If standard error is closed, the exit status still reports the failure.
        let _ = writeln!(io::stderr(), "{}", escape_control_characters(line));
    }
}
