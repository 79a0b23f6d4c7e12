//! The `mr` command.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Arg, Args, CommandFactory, Parser, ValueHint};
use clap_complete::Shell;
use mr_jobs::{Aggregate, Join, Sample, Select, Sessionize, Sort, Stream, Top, WordCount};
use mr_runner::cli::{Flags, execute, exit};
use mr_runner::{Input, Inputs, Report, Result, Run};

/// MapReduce over directories that are larger than memory
#[derive(Parser)]
#[command(name = "mr", version)]
enum Command {
    /// Count how often each word occurs
    #[command(after_help = format_example("mr wordcount books/ --top 10"))]
    #[command(name = "wordcount", mut_args = Flags::for_lines)]
    WordCount(JobArguments<WordCount>),
    /// Sort lines by their bytes, or a table by its columns
    #[command(after_help = format_example("mr sort orders.csv --key total:num:desc -o sorted"))]
    Sort(JobArguments<Sort>),
    /// Group rows, and count, sum or compare each group's values
    #[command(after_help = format_example("mr aggregate orders/ --by city --count --sum total"))]
    Aggregate(JobArguments<Aggregate>),
    /// Keep the first rows of each group, such as the latest or the largest
    #[command(after_help = format_example("mr top orders/ --by city --key total:num:desc --limit 3"))]
    Top(JobArguments<Top>),
    /// Cut each user's events into sessions at gaps in time
    #[command(after_help = format_example("mr sessionize clicks/ --by user --time ts --gap 1800"))]
    Sessionize(JobArguments<Sessionize>),
    /// Join tables on equal keys
    #[command(after_help = format_example("mr join orders/ customers.csv --on customer=id --how left"))]
    #[command(mut_arg("where", customize_join_filter_help))]
    Join(JoinArguments),
    /// Find a table's hot keys, and write a plan for joins
    #[command(after_help = format_example("mr sample orders/ --on customer -o plan"))]
    Sample(JobArguments<Sample>),
    /// Filter rows, pick columns, and convert between formats
    #[command(after_help = format_example("mr select orders/ --columns id,total --where 'total > 10'"))]
    #[command(mut_args = Flags::hide(&["reducers", "cache-dir"]))]
    Select(JobArguments<Select>),
    /// Run any programs as mapper and reducer, as Hadoop Streaming does
    #[command(after_help = format_example("mr stream logs/ --mapper 'cut -f 2' --reducer 'uniq -c'"))]
    #[command(mut_args = Flags::for_lines, mut_args = customize_stream_help)]
    Stream(JobArguments<Stream>),
    /// Print a job's output as one stream with one header
    #[command(after_help = format_example("mr cat sorted | head"))]
    Cat(OutputArguments),
    /// Print a finished run as one HTML page
    #[command(after_help = format_example("mr report sorted > report.html"))]
    Report(OutputArguments),
    /// Print a script that completes mr's commands and flags in a shell
    #[command(after_help = format_example("source <(mr completions bash)"))]
    Completions {
        /// The shell to complete in
        shell: Shell,
    },
}

fn format_example(command_line: &str) -> String {
    format!("Example:\n  {command_line}")
}

fn customize_join_filter_help(flag: Arg) -> Arg {
    flag.help("Write only matching rows of the result, such as \"amount is null\"")
}

/// `mr stream` has Hadoop's defaults for these flags.
fn customize_stream_help(flag: Arg) -> Arg {
    match flag.get_long() {
        Some("reducers") => flag.help("The number of reducers [default: 1]"),
        Some("split-size") => {
            flag.help("The size of a map task's split [default: 128MiB; all of a CSV or TSV file]")
        }
        _ => flag,
    }
}

/// The arguments of a job that reads all paths as one input.
#[derive(Args)]
struct JobArguments<J: Args> {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    job: J,
    #[command(flatten)]
    flags: Flags,
}

impl<J: Args> JobArguments<J> {
    fn execute(self, job: fn(&J, &Run, Input) -> Result) -> ExitCode {
        execute(self.flags, |run| job(&self.job, run, run.input(&self.inputs.paths)?))
    }
}

/// The arguments of `mr join`, which reads each path as a separate input.
#[derive(Args)]
struct JoinArguments {
    /// The left table: a file, a directory, a quoted glob or - for standard input
    left: PathBuf,
    /// The right table
    right: PathBuf,
    /// Further tables with the same key, for an inner or a left join
    more: Vec<PathBuf>,
    #[command(flatten)]
    job: Join,
    #[command(flatten)]
    flags: Flags,
}

impl JoinArguments {
    fn execute(self) -> ExitCode {
        execute(self.flags, |run| {
            let paths = [&self.left, &self.right].into_iter().chain(&self.more);
            self.job.run(run, self.job.list_inputs(run, paths)?)
        })
    }
}

/// The arguments of a command that reads a job's output.
#[derive(Args)]
struct OutputArguments {
    /// A job's output directory
    #[arg(value_name = "DIR", value_hint = ValueHint::DirPath)]
    directory: PathBuf,
}

fn write_completions(shell: Shell, out: &mut impl Write) -> Result {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "mr", &mut script);
    Ok(out.write_all(&script)?)
}

/// Standard output, recording whether a write failed with `EPIPE`.
#[derive(Default)]
struct Stdout {
    is_closed: bool,
}

impl Stdout {
    fn check_result<T>(&mut self, result: io::Result<T>) -> io::Result<T> {
        result.map_err(|error| {
            self.is_closed |= error.kind() == io::ErrorKind::BrokenPipe;
            io::Error::new(error.kind(), format!("cannot write to standard output: {error}"))
        })
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.check_result(io::stdout().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.check_result(io::stdout().flush())
    }
}

/// Calls `write` with buffered standard output. A broken pipe counts as success.
fn write_to_stdout(write: impl FnOnce(&mut BufWriter<Stdout>) -> Result) -> ExitCode {
    let mut out = BufWriter::with_capacity(256 << 10, Stdout::default());
    let result = write(&mut out).and_then(|()| Ok(out.flush()?));
    exit(if out.get_ref().is_closed { Ok(()) } else { result })
}

fn main() -> ExitCode {
    mr_runner::cli::use_flag_names();
    match Command::parse() {
        Command::WordCount(arguments) => arguments.execute(WordCount::run),
        Command::Sort(arguments) => arguments.execute(Sort::run),
        Command::Aggregate(arguments) => arguments.execute(Aggregate::run),
        Command::Top(arguments) => arguments.execute(Top::run),
        Command::Sessionize(arguments) => arguments.execute(Sessionize::run),
        Command::Join(arguments) => arguments.execute(),
        Command::Sample(arguments) => arguments.execute(Sample::run),
        Command::Select(arguments) => arguments.execute(Select::run),
        Command::Stream(mut arguments) => {
            arguments.job.input_paths.clone_from(&arguments.inputs.paths);
            arguments.execute(Stream::run)
        }
        Command::Cat(output) => write_to_stdout(|out| mr_runner::cat(&output.directory, out)),
        Command::Report(output) => write_to_stdout(|out| {
            Ok(out.write_all(Report::read(&output.directory)?.to_html().as_bytes())?)
        }),
        Command::Completions { shell } => write_to_stdout(|out| write_completions(shell, out)),
    }
}
