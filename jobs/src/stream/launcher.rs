//! The working directory, the environment and the limits of a task's programs.

use std::ffi::OsStr;
use std::os::unix::fs::symlink;
use std::path::{self, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use mr_runner::{Error, Position, Result, Task};

use super::child::{ChildOptions, PipedChild};
use super::shell::{STATUS_PATH_VARIABLE, Script};
use super::stderr_parser::StderrParser;
use super::{SHELL, StreamContext};

const MAX_LINE_BYTES: usize = 128 << 20;
/// Linux starts no program with an environment variable of 128 KiB.
const MAX_VARIABLE_BYTES: usize = 64 << 10;

/// Starts the programs of one task.
#[derive(Clone)]
pub struct Launcher<'j> {
    context: &'j StreamContext<'j>,
    task: Task,
    is_map: bool,
    /// Holds the symbolic links to `--files`.
    working_directory: Option<PathBuf>,
    /// The value of `mapreduce_task_output_dir`.
    output_directory: PathBuf,
}

impl<'j> Launcher<'j> {
    pub fn new(context: &'j StreamContext, is_map: bool) -> Self {
        let (task, working_directory, output_directory) = Default::default();
        Self { context, task, is_map, working_directory, output_directory }
    }

    /// Creates the task's directories.
    pub fn start_task(&mut self, task: &Task) -> Result {
        self.task = task.clone();
        self.output_directory = path::absolute(task.scratch("output"))?;
        fs::create_dir(&self.output_directory)?;
        if !self.context.files.is_empty() {
            let directory = path::absolute(task.scratch("work"))?;
            fs::create_dir(&directory)?;
            for (name, file) in &self.context.files {
                symlink(file.path(), directory.join(name))?;
            }
            self.working_directory = Some(directory);
        }
        Ok(())
    }

    /// Fails if a program left a file that Hadoop would publish, and that would be lost here.
    pub fn finish_task(&self) -> Result {
        match fs::read_dir(&self.output_directory).ok().and_then(|mut entries| entries.next()) {
            None => Ok(()),
            Some(entry) => Err(Error::new(format!(
                "a command left {:?} in $mapreduce_task_output_dir, whose files are not \
                 published: write it to another directory, or remove it before the command exits",
                entry?.file_name()
            ))),
        }
    }

    /// Starts the shell command `text` as the task's `role`. `input` is a mapper's first record.
    pub fn spawn_program(
        &self,
        role: &str,
        text: &str,
        input: Option<Position>,
    ) -> Result<PipedChild> {
        let StreamContext { job, quiet, .. } = self.context;
        let mut command = Command::new(SHELL);
        command.arg("-c").arg(Script::parse(text).rewrite_pipelines());
        command.env(STATUS_PATH_VARIABLE, path::absolute(self.task.scratch(role))?);
        self.set_task_variables(&mut command);
        if let Some(input) = input {
            self.set_input_variables(&mut command, input);
        }
        command.envs(job.environment.iter().map(|(name, value)| (name, value)));
        if let Some(directory) = &self.working_directory {
            // A shipped program takes precedence over an installed one of the same name. `PATH`
            // cannot hold a directory whose name has a colon.
            let mut search_path = env::join_paths([directory]).unwrap_or_else(|_| ".".into());
            search_path.push(":");
            search_path.push(job.get_variable("PATH").unwrap_or_else(|| "/usr/bin:/bin".into()));
            command.current_dir(directory).env("PATH", search_path);
        }

        let options = ChildOptions {
            task: self.task.clone(),
            line_limit: MAX_LINE_BYTES.min(self.task.memory / 8),
            timeout: (job.timeout > 0).then(|| Duration::from_secs(job.timeout)),
        };
        let label = (!quiet).then(|| format!("{role} {}", self.task.index));
        let stderr_parser = StderrParser::new(format!("the {role} `{text}`"), label);
        PipedChild::start(&mut command, options, stderr_parser)
    }

    fn set_input_variables(&self, command: &mut Command, input: Position) {
        let split = self.task.splits.iter().find(|(file, _)| *file == input.file);
        let length = split.map_or(0, |(_, range)| range.end - range.start).to_string();
        let start = input.offset.to_string();
        set_variable(command, ["mapreduce_map_input_file", "map_input_file"], input.path);
        set_variable(command, ["mapreduce_map_input_start", "map_input_start"], start);
        set_variable(command, ["mapreduce_map_input_length", "map_input_length"], length);
    }

    fn set_task_variables(&self, command: &mut Command) {
        let (index, letter) = (self.task.index, if self.is_map { 'm' } else { 'r' });
        let job = &self.context.id;
        let task = format!("{job}_{letter}_{index:06}");
        let reducer_count = self.context.reducer_count.to_string();
        for (names, value) in [
            (["mapreduce_job_id", "mapred_job_id"], format!("job_{job}")),
            (["mapreduce_job_reduces", "mapred_reduce_tasks"], reducer_count),
            (["mapreduce_task_id", "mapred_tip_id"], format!("task_{task}")),
            (["mapreduce_task_attempt_id", "mapred_task_id"], format!("attempt_{task}_0")),
            (["mapreduce_task_partition", "mapred_task_partition"], index.to_string()),
            (["mapreduce_task_ismap", "mapred_task_is_map"], self.is_map.to_string()),
        ] {
            set_variable(command, names, value);
        }
        let names = ["mapreduce_task_output_dir", "mapred_work_output_dir"];
        set_variable(command, names, &self.output_directory);
        let paths = self.context.job.input_paths.iter().map(|path| path.as_os_str());
        let paths = paths.collect::<Vec<_>>().join(OsStr::new(","));
        if paths.len() <= MAX_VARIABLE_BYTES {
            let names = ["mapreduce_input_fileinputformat_inputdir", "mapred_input_dir"];
            set_variable(command, names, paths);
        }
        if self.is_map {
            let names = ["mapreduce_job_maps", "mapred_map_tasks"];
            set_variable(command, names, self.task.count.to_string());
        }
    }
}

/// Sets a variable under its Hadoop 2 name and under the older one, which many scripts still use.
fn set_variable(command: &mut Command, names: [&str; 2], value: impl AsRef<OsStr>) {
    command.envs(names.map(|name| (name, value.as_ref())));
}
