//! Re-executes the test binary as a library program, to test APIs that no `mr` command uses.

use std::process::{Command, ExitCode};
use std::{env, process, thread};

use clap::{Args, FromArgMatches};
use mr_runner::cli::{self, Flags};
use mr_runner::{Result, Run};

use super::TestDirectory;

/// Holds the program's command line, in a process that is to run it.
const ARGUMENTS_VARIABLE: &str = "MR_TEST_PROGRAM_ARGUMENTS";

/// The `Args` of a program that has only the standard [`Flags`].
#[derive(Args)]
pub struct NoArguments {}

/// Returns a command that runs the current test, which must start with [`run_if_requested`].
pub fn create_command(directory: &TestDirectory, arguments: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
    command.env(ARGUMENTS_VARIABLE, arguments).current_dir(directory.path(""));
    command
}

/// Runs `program` and exits, if [`create_command`] started this process or its driver.
pub fn run_if_requested<A: Args>(program: fn(&Run, &A) -> Result) {
    let Ok(command_line) = env::var(ARGUMENTS_VARIABLE) else { return };
    let command = Flags::augment_args(clap::Command::new("job").no_binary_name(true));
    let matches = A::augment_args(command).get_matches_from(shlex::split(&command_line).unwrap());
    let arguments = A::from_arg_matches(&matches).unwrap();
    let flags = Flags::from_arg_matches(&matches).unwrap();
    let status = cli::execute(flags, |run| program(run, &arguments));
    process::exit((status != ExitCode::SUCCESS).into());
}
