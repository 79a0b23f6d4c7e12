//! `mr stream`: programs as mapper, combiner and reducer, by Hadoop Streaming's protocol.

mod child;
mod dependencies;
mod key_splitter;
mod launcher;
mod shell;
mod stderr_parser;
mod tasks;

use std::fs::{self, Permissions};
use std::num::NonZeroUsize;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{SystemTime, UNIX_EPOCH};

use key_splitter::KeySplitter;
use mr_runner::cli::sensitive;
use mr_runner::{CachedFiles, Error, Input, Job, Result, Run, hash_partition, output_format};
use tasks::{PipeMapper, PipeReducer};

use crate::text_records::get_record_terminator;

const SHELL: &str = "/bin/sh";
/// The value of `--reducer` that selects a map-only job.
const NO_REDUCER: &str = "NONE";
/// Hadoop's default block size, and so its default split size.
const DEFAULT_SPLIT_SIZE: u64 = 128 << 20;

/// Pipes lines through programs. Each command is run by `/bin/sh`.
#[derive(Clone, Debug, clap::Args)]
pub struct Stream {
    /// Reads the input's lines, and writes lines of a key, a tab and a value
    #[arg(long, value_name = "CMD")]
    pub mapper: String,
    /// Reads some of a mapper's lines, sorted by key, and writes fewer lines that replace them
    #[arg(long, value_name = "CMD")]
    pub combiner: Option<String>,
    /// Reads lines sorted by key; NONE leaves out the sort [default: write the sorted lines]
    #[arg(long, value_name = "CMD")]
    pub reducer: Option<String>,
    /// Run the commands in a directory that holds these files; may be repeated
    #[arg(long, visible_alias = "file", value_name = "PATH[#NAME]", value_delimiter = ',')]
    pub files: Vec<ShippedFile>,
    /// Set a variable for the commands; may be repeated
    #[arg(long = "cmdenv", value_name = "NAME=VALUE", value_parser = sensitive(parse_variable))]
    pub environment: Vec<(String, String)>,
    /// The separator between the fields of the mapper's lines
    #[arg(long, value_name = "TEXT", default_value = r"\t", value_parser = parse_separator)]
    pub separator: String,
    /// How many leading fields are the key
    #[arg(long, value_name = "N", default_value = "1")]
    pub key_fields: NonZeroUsize,
    /// How many leading fields of the key choose its reducer [default: all]
    #[arg(long, value_name = "N")]
    pub partition_fields: Option<NonZeroUsize>,
    /// What the reducer gets between a key and its value
    #[arg(long, value_name = "TEXT", default_value = r"\t", value_parser = parse_separator)]
    pub reducer_separator: String,
    /// Fail if a command neither reads nor writes for this long; 0 for never
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    pub timeout: u64,
    /// The input's paths as they were given, for `mapreduce_input_fileinputformat_inputdir`.
    #[arg(skip)]
    pub input_paths: Vec<PathBuf>,
}

/// A file that every task finds in its directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShippedFile {
    /// The path on the driver.
    pub path: PathBuf,
    /// The name in the task's working directory.
    pub name: String,
}

impl FromStr for ShippedFile {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (path, name) = match text.rsplit_once('#') {
            Some((path, name)) if !name.contains('/') => (path, name),
            // The query of a web URL may hold a signature.
            _ if text.starts_with("https://") || text.starts_with("http://") => {
                (text, text.split_once('?').map_or(text, |(url, _)| url))
            }
            _ => (text, text),
        };
        let name = Path::new(name).file_name().ok_or("the path has no file name: use PATH#NAME")?;
        Ok(Self { path: path.into(), name: name.to_string_lossy().into() })
    }
}

impl ShippedFile {
    fn add_to_cache<'r>(&self, run: &'r Run) -> Result<CachedFiles<'r>> {
        let cached = run.cache_file(&self.name, &self.path)?;
        // Hadoop runs a shipped script whatever its mode, so many lack the executable bit.
        if cached.path().is_file() {
            fs::set_permissions(cached.path(), Permissions::from_mode(0o500))?;
        }
        Ok(cached)
    }
}

fn parse_variable(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.into(), value.into())).ok_or("expected NAME=VALUE")
}

fn parse_separator(text: &str) -> Result<String, &'static str> {
    match text {
        r"\t" | "tab" => Ok("\t".into()),
        _ if text.is_empty() || text.contains(['\n', '\r']) => {
            Err("expected text without a line break")
        }
        _ => Ok(text.into()),
    }
}

/// The state that all tasks of one job share.
struct StreamContext<'j> {
    job: &'j Stream,
    key_splitter: KeySplitter<'j>,
    /// What the mapper gets after each record, unless the records are lines.
    record_terminator: Option<String>,
    files: Vec<(&'j str, CachedFiles<'j>)>,
    id: String,
    reducer_count: usize,
    quiet: bool,
}

impl Stream {
    /// Runs the job as the run's result.
    pub fn run(&self, run: &Run, input: Input) -> Result {
        self.validate_flags()?;
        run.depend_on_environment()?;
        run.depend_on_files(|| self.list_dependencies())?;
        let input = input.fixed_splits(DEFAULT_SPLIT_SIZE);
        let map_only = self.reducer.as_deref() == Some(NO_REDUCER);
        let key_splitter = KeySplitter {
            separator: self.separator.as_bytes(),
            field_count: self.key_fields.get(),
        };
        let files = self.files.iter().map(|file| Ok((&*file.name, file.add_to_cache(run)?)));
        let context = StreamContext {
            job: self,
            key_splitter,
            record_terminator: match input.read_options().reads_whole_files() {
                true => Some(String::new()),
                false => get_record_terminator(&input).map(String::from),
            },
            files: files.collect::<Result<_>>()?,
            id: run.remember(|| {
                let started = SystemTime::now().duration_since(UNIX_EPOCH)?;
                Ok(format!("{}_{:04}", started.as_millis(), std::process::id()))
            })?,
            // An exact count, as the engine's own choice would give one program several sorted
            // partitions. The default is Hadoop's, on which a reducer such as `wc -l` relies.
            reducer_count: if map_only { 0 } else { run.options().reducers.unwrap_or(1) },
            quiet: run.options().quiet,
        };
        let mapper = PipeMapper::new(&context);
        if map_only {
            return self.run_job(Job::map_only().map(input, mapper), run);
        }
        let mut job =
            Job::new(PipeReducer::new(&context)).map(input, mapper).reducers(context.reducer_count);
        if let Some(fields) = self.partition_fields {
            let prefix_splitter = KeySplitter { field_count: fields.get(), ..key_splitter };
            job = job.partitioner(move |key: &[u8], count| {
                hash_partition(prefix_splitter.split(key).0, count)
            });
        }
        self.run_job(job, run)
    }

    fn run_job<R>(&self, job: Job<R>, run: &Run) -> Result {
        // For the programs' longest lines and the combiner's sort buffer.
        let job = job.reserve_memory(0.5).output_format(output_format("lines")?);
        job.name("stream").run(run).map(drop)
    }

    fn validate_flags(&self) -> Result {
        let is_duplicate = |(index, file): &(usize, &ShippedFile)| {
            self.files[..*index].iter().any(|earlier| earlier.name == file.name)
        };
        if let Some((_, file)) = self.files.iter().enumerate().find(is_duplicate) {
            let name = &file.name;
            Err(Error::usage(format!("two --files are called {name}: rename one with PATH#NAME")))
        } else if self.partition_fields.is_some_and(|fields| fields > self.key_fields) {
            Err(Error::usage("--partition-fields must not exceed --key-fields"))
        } else if self.combiner.is_some() && self.reducer.as_deref() == Some(NO_REDUCER) {
            Err(Error::usage("a job with --reducer NONE cannot have a --combiner"))
        } else if self.separator.is_empty() {
            Err(Error::usage("--separator must not be empty"))
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_of_a_shipped_url_omits_its_query() {
        let url = "https://localhost/jobs/map.py?credential=a/b&signature=c";
        let file: ShippedFile = url.parse().unwrap();
        assert_eq!((file.path.to_str(), &*file.name), (Some(url), "map.py"));
    }
}
