//! The flags that every job has. Their doc comments are the text of `--help`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{Arg, ArgGroup, Args, ValueHint, value_parser};
use mr_core::Schema;
use mr_core::format::{Filter, Quote, ReadOptions, RecordStart};
use mr_core::output::Compression;

use super::sensitive::RedactingParser;
use super::values::{
    create_count_parser, parse_character, parse_delimiter, parse_quote, parse_record_delimiter,
    parse_record_start, parse_size, parse_words,
};
use crate::runtime::options::{Executor, Options};
use crate::sink::options::WriteOptions;

// Set on each flag, because a heading set on the struct would spread to a job's own flags.
const RUNNING: &str = "Running";
const CLUSTER: &str = "On a cluster";
const READING: &str = "Reading";
const WRITING: &str = "Writing";

/// The group of flags that affect how a job runs but not its result, so `--resume` ignores them.
pub(super) const EXECUTION: &str = "mr::execution";

const FORMATS: &str = match cfg!(feature = "parquet") {
    true => "lines, csv, tsv, jsonl, records or parquet",
    false => "lines, csv, tsv, jsonl or records",
};

/// The positional `INPUT...` paths: all the arguments of a simple job, or a part to flatten.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None)]
#[group(skip)]
pub struct Inputs {
    /// Files, directories, quoted globs, or - for standard input
    #[arg(value_name = "INPUT", required = true)]
    pub paths: Vec<PathBuf>,
}

/// The flags of every job, to flatten into a command line that [`main`](crate::cli::main) cannot
/// describe, such as one with subcommands.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None)]
#[command(group = ArgGroup::new(EXECUTION).multiple(true))]
#[group(skip)]
pub struct Flags {
    /// Tasks to run at once [default: one per core]
    #[arg(long, value_name = "N", value_parser = create_count_parser(4096), help_heading = RUNNING)]
    #[arg(group = EXECUTION)]
    threads: Option<usize>,
    /// Memory budget, such as 256MiB [default: half of the machine's or container's]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = RUNNING)]
    #[arg(group = EXECUTION)]
    memory: Option<u64>,
    /// Where scratch files go; repeat for several disks, or give one URL [default: beside the output]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, help_heading = RUNNING)]
    #[arg(group = EXECUTION)]
    work_dir: Vec<PathBuf>,
    /// Where side tables and files are cached, and a cluster's workers sort
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, help_heading = RUNNING)]
    #[arg(group = EXECUTION)]
    cache_dir: Option<PathBuf>,
    /// Use exactly N reducers [default: by the input's size]
    #[arg(long, value_name = "N", value_parser = create_count_parser(65_536), help_heading = RUNNING)]
    reducers: Option<usize>,
    /// Maximum input size of one map task, such as 64MiB
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = RUNNING)]
    split_size: Option<u64>,
    /// Compress spill files with LZ4, for a slow or small disk
    #[arg(long, help_heading = RUNNING, group = EXECUTION)]
    compress_spills: bool,
    /// Reuse the finished tasks of an interrupted run
    #[arg(long, requires = "output", help_heading = RUNNING, group = EXECUTION)]
    resume: bool,
    /// Print the plan instead of running it
    #[arg(long, help_heading = RUNNING)]
    explain: bool,
    /// Show neither progress nor the summary
    #[arg(long, short, help_heading = RUNNING, group = EXECUTION)]
    quiet: bool,

    /// What runs the tasks: local, slurm, spark or command
    #[arg(long, value_name = "NAME", value_enum, default_value_t)]
    #[arg(hide_possible_values = true, help_heading = CLUSTER, group = EXECUTION)]
    executor: Executor,
    /// Processes to run at once, each with --threads and --memory [default: 8, with 1 and 1GiB]
    #[arg(long, value_name = "N", value_parser = create_count_parser(65_536), help_heading = CLUSTER)]
    #[arg(group = EXECUTION)]
    workers: Option<usize>,
    /// Options for sbatch, srun or spark-submit, such as "--partition=big --time=60"
    #[arg(long, value_name = "ARGS")]
    #[arg(value_parser = RedactingParser { parser: parse_words, is_sensitive: false })]
    #[arg(allow_hyphen_values = true, help_heading = CLUSTER, group = EXECUTION)]
    executor_args: Vec<Box<[String]>>,
    /// Start no second attempt beside that of a slow or stopped worker
    #[arg(long, help_heading = CLUSTER, group = EXECUTION)]
    no_speculation: bool,
    /// Replace a worker that reads nothing for this long [default: after 600 without a heartbeat]
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u64).range(3..))]
    #[arg(help_heading = CLUSTER, group = EXECUTION)]
    worker_timeout: Option<u64>,

    #[arg(long, value_name = "NAME", help_heading = READING)]
    #[arg(help = format!("{FORMATS}; files or raw-files for one record per file [default: by extension]"))]
    format: Option<String>,
    /// Read text as records that end at this text, such as '\n\n' or '\0'
    #[arg(long, value_name = "TEXT", value_parser = parse_record_delimiter)]
    #[arg(allow_hyphen_values = true, help_heading = READING)]
    record_delimiter: Option<String>,
    /// Read text as records that start at each line that matches, such as '^\d{4}-' or '^>'
    #[arg(long, value_name = "REGEX", value_parser = parse_record_start)]
    #[arg(allow_hyphen_values = true, conflicts_with = "record_delimiter", help_heading = READING)]
    record_start: Option<RecordStart>,
    /// The character between fields, such as ';', tab or '\001'
    #[arg(long, value_name = "CHAR", value_parser = parse_delimiter, help_heading = READING)]
    delimiter: Option<u8>,
    /// The first row is data, not column names
    #[arg(long, help_heading = READING)]
    no_header: bool,
    /// The first row holds column names, even if it looks like data
    #[arg(long, conflicts_with = "no_header", help_heading = READING)]
    header: bool,
    /// The quote character, or none [default: "]
    #[arg(long, value_name = "CHAR|none", value_parser = parse_quote, help_heading = READING)]
    quote: Option<Quote>,
    /// The character that escapes the next one, such as '\' [default: quotes are doubled]
    #[arg(long, value_name = "CHAR", value_parser = parse_character, help_heading = READING)]
    escape: Option<u8>,
    /// Skip lines that start with this prefix
    #[arg(long, value_name = "PREFIX", value_parser = NonEmptyStringValueParser::new())]
    #[arg(allow_hyphen_values = true, help_heading = READING)]
    comment: Option<String>,
    /// Skip the first N lines of each file
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = READING)]
    skip_lines: u64,
    /// Read fields that are missing at the end of a row as NULL
    #[arg(long, help_heading = READING)]
    pad_rows: bool,
    /// Read 1,5 as the number 1.5
    #[arg(long, help_heading = READING)]
    decimal_comma: bool,
    /// Skip or keep a last row that looks like a spreadsheet's totals [default: fail]
    #[arg(long, value_name = "ACTION", value_parser = ["skip", "keep"], help_heading = READING)]
    totals_row: Option<String>,
    /// Read a named column as NULL in files that do not have it
    #[arg(long, help_heading = READING)]
    union_by_name: bool,
    /// Also read files and directories whose names start with . or _
    #[arg(long, help_heading = READING)]
    include_hidden: bool,
    /// Read this text as NULL, like an empty field; may be repeated
    #[arg(long, value_name = "TEXT", allow_negative_numbers = true, help_heading = READING)]
    null: Vec<String>,
    /// The input's text encoding, such as latin1 or utf-16le [default: utf-8]
    #[arg(long, value_name = "NAME", help_heading = READING)]
    encoding: Option<String>,
    /// The types of some columns, such as "zip varchar, amount decimal(9,2)"
    #[arg(long, value_name = "'COL TYPE, ...'", help_heading = READING)]
    schema: Option<Schema>,
    /// Skip and log up to N bad records instead of failing
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = READING, group = EXECUTION)]
    max_bad_records: u64,
    /// Read only rows that meet a SQL condition, such as "amount > 10 and city in ('Oslo', 'Rome')";
    /// may be repeated
    #[arg(id = "where", long = "where", value_name = "CONDITION", help_heading = READING)]
    filter: Vec<Filter>,

    /// The directory to create; an extension such as .csv.gz sets the format [default: -, standard output]
    #[arg(long, short, value_name = "DIR", value_hint = ValueHint::DirPath, help_heading = WRITING)]
    output: Option<PathBuf>,
    /// Replace an earlier job's output, once the new one is complete
    #[arg(long, requires = "output", help_heading = WRITING, group = EXECUTION)]
    overwrite: bool,
    /// Add the rows to the table at -o, which is created if it is missing
    #[arg(long, requires = "output", help_heading = WRITING)]
    append: bool,
    /// Replace the partitions that this run writes, and keep the table's others
    #[arg(long, requires = "output", help_heading = WRITING)]
    overwrite_partitions: bool,
    #[arg(long, value_name = "NAME", help_heading = WRITING)]
    #[arg(help = format!("{FORMATS} [default: by -o, or as the first input]"))]
    output_format: Option<String>,
    /// The character between the fields of CSV or TSV output, such as ';', tab or '\001'
    #[arg(long, value_name = "CHAR", value_parser = parse_delimiter, help_heading = WRITING)]
    output_delimiter: Option<u8>,
    /// Compress the output with gzip or zstd
    #[arg(long, value_name = "NAME", help_heading = WRITING)]
    compress: Option<Compression>,
    /// Write a COL=value directory for each value, or for each COL:year, :month, :day or :hour of
    /// a time; may be repeated
    #[arg(long, value_name = "COL", requires = "output", help_heading = WRITING)]
    partition_by: Vec<String>,
    /// Hash-partition and sort the rows by this column, so that joins and groupings on it need no
    /// shuffle; may be repeated
    #[arg(long, value_name = "COL", requires = "output", help_heading = WRITING)]
    bucket_by: Vec<String>,
    /// The number of buckets [default: 32]
    #[arg(long, value_name = "N", value_parser = create_count_parser(65_536))]
    #[arg(requires = "bucket_by", help_heading = WRITING)]
    buckets: Option<usize>,
    /// Write one file at -o, instead of a directory
    #[arg(long, requires = "output", help_heading = WRITING)]
    single_file: bool,
    /// Start a new file at this size
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    #[arg(requires = "output", help_heading = WRITING)]
    max_file_size: Option<u64>,
    /// Start a new file after N rows
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    #[arg(requires = "output", help_heading = WRITING)]
    max_file_rows: Option<u64>,
}

impl Flags {
    /// Converts the flags to options.
    pub fn into_options(self) -> Options {
        Options {
            executor: self.executor,
            workers: self.workers,
            executor_args: self.executor_args.concat(),
            no_speculation: self.no_speculation,
            worker_timeout: self.worker_timeout.map(Duration::from_secs),
            threads: self.threads,
            memory: self.memory,
            work_dirs: self.work_dir,
            cache_dir: self.cache_dir,
            reducers: self.reducers,
            split_size: self.split_size,
            compress_spills: self.compress_spills,
            resume: self.resume,
            resume_key: None,
            explain: self.explain,
            quiet: self.quiet,
            memory_pool: None,
            on_progress: None,
            cancellation: None,
            read: ReadOptions {
                format: self.format,
                record_delimiter: self.record_delimiter,
                record_start: self.record_start,
                delimiter: self.delimiter,
                no_header: self.no_header,
                header: self.header,
                quote: self.quote,
                escape: self.escape,
                comment: self.comment,
                skip_lines: self.skip_lines,
                pad_rows: self.pad_rows,
                decimal_comma: self.decimal_comma,
                skip_totals_row: self.totals_row.map(|action| action == "skip"),
                union_by_name: self.union_by_name,
                include_hidden: self.include_hidden,
                nulls: self.null,
                encoding: self.encoding,
                schema: self.schema.unwrap_or_default(),
                filter: self.filter.into_iter().fold(Filter::default(), Filter::and),
            },
            max_bad_records: self.max_bad_records,
            output: self.output,
            overwrite: self.overwrite,
            append: self.append,
            overwrite_partitions: self.overwrite_partitions,
            write: WriteOptions {
                format: self.output_format,
                delimiter: self.output_delimiter,
                compress: self.compress,
                partition_by: self.partition_by,
                bucket_by: self.bucket_by,
                buckets: self.buckets,
                single_file: self.single_file,
                max_file_size: self.max_file_size,
                max_file_rows: self.max_file_rows,
            },
        }
    }

    /// Hides column-related flags from `--help`. Put `#[command(mut_args = Flags::for_lines)]`
    /// on the arguments of a job that reads lines.
    pub fn for_lines(flag: Arg) -> Arg {
        const TABLE_FLAGS: &[&str] = &[
            "delimiter",
            "no-header",
            "header",
            "quote",
            "escape",
            "pad-rows",
            "totals-row",
            "decimal-comma",
            "union-by-name",
            "null",
            "schema",
            "partition-by",
            "bucket-by",
            "buckets",
        ];
        Self::hide(TABLE_FLAGS)(flag)
    }

    /// Hides the flags `names` from `--help`: `#[command(mut_args = Flags::hide(&["reducers"]))]`.
    pub fn hide(names: &[&str]) -> impl Fn(Arg) -> Arg {
        move |flag| match flag.get_long().is_some_and(|long| names.contains(&long)) {
            true => flag.hide(true),
            false => flag,
        }
    }
}
