//! Prints the plan of a step for `Options::explain`.

use std::collections::HashMap;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use bytesize::ByteSize;
use mr_core::format::InputResolution;
use mr_core::{Counters, Error};

use crate::executor::step::Step;
use crate::plan::input::Input;
use crate::sink::options::Target;
use crate::task::definition::PartitioningScheme;

/// Maximum number of skipped lines whose text is printed for a group of files.
const MAX_PRINTED_LINES: usize = 5;

/// Prints plans under `Options::explain`, and records where planning had to stop.
pub struct Explainer {
    is_enabled: bool,
    has_stopped: AtomicBool,
}

impl Explainer {
    pub fn new(is_enabled: bool) -> Self {
        Self { is_enabled, has_stopped: AtomicBool::new(false) }
    }

    /// Prints `text` to standard output if `Options::explain` is set.
    pub fn print_line(&self, text: &str) {
        if self.is_enabled {
            // A closed pipe is not an error: the reader needs no more lines.
            _ = writeln!(std::io::stdout(), "{text}");
        }
    }

    /// Prints the plan of `step`, and those of the run's `counters` that count skipped files.
    pub fn print_plan(&self, step: &Step, counters: &Counters) {
        self.print_line(&describe_step(step));
        for (name, count) in counters.iter().filter(|it| it.0.starts_with("input.skipped_")) {
            self.print_line(&format!("  not read, {name}: {count}"));
        }
        if step.target == Target::Scratch {
            self.print_line("later jobs are planned once this one has run");
        }
    }

    /// Marks the explanation as complete, and returns the error that `main` gets instead of the
    /// result of `job_name`. A fabricated result could make `main` act on data that does not exist.
    /// The run succeeds because of this mark, whatever `main` then returns.
    pub fn stop_at_job(&self, job_name: &str) -> Error {
        self.has_stopped.store(true, Ordering::Relaxed);
        Error::new(format!("job {job_name} has no result, because Options::explain is set"))
    }

    pub fn has_stopped(&self) -> bool {
        self.has_stopped.load(Ordering::Relaxed)
    }
}

/// Describes the inputs, shuffle, memory and output of `step`.
fn describe_step(step: &Step) -> String {
    let Step { job, plan, budget, .. } = step;
    let mut lines = vec![format!("job {}", job.name)];
    for (index, source) in job.sources.iter().enumerate() {
        let tasks = plan.map_tasks.iter().filter(|task| task.source == index).count();
        let (files, bytes) = (source.input.files.len(), ByteSize(source.input.bytes()));
        let reading = match plan.merge.sources.contains(&index) {
            true => "merged by the reducers, without a shuffle".to_owned(),
            false => format!("map tasks: {tasks}"),
        };
        lines.push(format!("  input {}: {bytes}; files: {files}; {reading}", index + 1));
        let refusals = plan.merge.refusals.iter().filter(|(source, _)| *source == index);
        lines.extend(refusals.map(|(_, reason)| format!("    no merge: {reason}")));
        lines.extend(describe_resolutions(&source.input, &plan.inputs[index]));
    }

    for input in &job.merged_inputs {
        let bytes = ByteSize(input.spills.iter().map(|spill| spill.index).sum());
        lines.push(format!("  partitioned input: {bytes}; partitions: {}", input.partition_count));
    }

    let mut writer_count = plan.map_tasks.len();
    if job.reducer.is_some() {
        writer_count = plan.partition_count;
        let partitioning = match job.partitioning {
            PartitioningScheme::Hash => "by hash",
            PartitioningScheme::TotalOrder => "by sampled key ranges",
            PartitioningScheme::Custom(_) => "by a function of the key",
        };
        let reducers =
            if plan.has_fixed_reducer_count { "one reducer each" } else { "small ones merged" };
        let is_all_merged =
            !job.sources.is_empty() && plan.merge.sources.len() == job.sources.len();
        let partitioning = if is_all_merged { "none" } else { partitioning };
        lines.push(format!("  shuffle: {partitioning}; partitions: {writer_count}, {reducers}"));
    }
    for stage in &job.chained_stages {
        let (name, partition_count) = (stage.name, stage.get_partition_count(plan));
        let keys = if stage.is_colocated { "of keys that span tasks " } else { "" };
        lines.push(format!(
            "  then shuffle {keys}to {name}: by hash; partitions: {partition_count}"
        ));
        writer_count += partition_count;
    }
    let working = ByteSize(budget.working as u64);
    lines.push(format!("  tasks at once: {}, each with {working} to work in", budget.threads));

    let files = describe_file_count(step, writer_count);
    let destination = job.output.destination.as_ref();
    let destination = destination.map_or_default(|it| format!(" to {}", it.path.display()));
    for (name, layout) in step.layout.iter_outputs() {
        let format = layout.format.name();
        lines.push(match (step.target, name) {
            (Target::Scratch, "") => "  output: kept for later jobs".to_owned(),
            (Target::Scratch, _) => format!("  named output {name}: kept for later jobs"),
            (_, "") => format!("  output{destination}: {format}; files: {files}"),
            _ => format!("  named output {name}: {format}"),
        });
        if layout.format.is_columnar() {
            match plan.output_schemas.by_output.get(name) {
                Some(schema) => {
                    lines.extend(schema.describe_columns().iter().map(|it| format!("    {it}")))
                }
                None => lines.push("    columns: from the first row".to_owned()),
            }
        }
    }
    lines.join("\n")
}

/// States the number of files that `writer_count` tasks write: exactly, as a bound or as an estimate.
fn describe_file_count(
    Step { job, plan, layout, write, .. }: &Step,
    writer_count: usize,
) -> String {
    if write.single_file {
        return "1".to_owned();
    }
    let input_bytes: u64 = job.sources.iter().map(|source| source.input.bytes()).sum();
    let (values, is_partitioned) =
        (layout.partition_by.join(", "), !layout.partition_by.is_empty());
    let mut count = match write.max_file_size.filter(|_| plan.fills_files) {
        Some(size) if is_partitioned => {
            format!("one per {} of each value of {values}", ByteSize(size))
        }
        Some(size) => format!(
            "about {}, an estimate for a result as large as the input",
            input_bytes.div_ceil(size).max(1)
        ),
        None if is_partitioned => {
            format!("one per value of {values}, and up to two more for each large task")
        }
        None if job.reducer.is_some() && !plan.map_tasks.is_empty() => {
            let total_count = writer_count + plan.map_tasks.len();
            format!("at most {writer_count}, or {total_count} if mappers write rows too")
        }
        None => format!("at most {}", writer_count.max(1)),
    };
    if let Some(size) = write.max_file_size.filter(|_| !plan.fills_files) {
        count += &format!(", and one more for each {} written", ByteSize(size));
    }
    if let Some(row_count) = write.max_file_rows {
        count += &format!(", and one more for each {row_count} rows");
    }
    count
}

/// Describes how `files` are read, with one entry for each group of files that are read alike.
fn describe_resolutions(input: &Input, resolutions: &InputResolution) -> Vec<String> {
    let files = &input.files;
    let mut groups = HashMap::<_, Vec<usize>>::new();
    for index in 0..files.len() {
        let resolution = resolutions.get(index);
        let key = (resolution.to_string(), resolution.count_skipped_lines());
        groups.entry(key).or_default().push(index);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, indices)| indices[0]);

    let mut lines = Vec::new();
    for ((description, skipped_count), indices) in groups {
        let (file, resolution) = (&files[indices[0]], resolutions.get(indices[0]));
        let others = match indices.len() - 1 {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        lines.push(format!("    {}{others}: {description}", file.name.display()));
        if skipped_count > 0 {
            lines.push(format!("      lines skipped above the table: {skipped_count}"));
            let texts = resolution.read_skipped_lines(&*input.opener, file, MAX_PRINTED_LINES);
            let texts = texts.unwrap_or_else(|error| vec![format!("cannot read them: {error}")]);
            lines.extend(texts.iter().map(|text| format!("        {text}")));
        }
    }
    lines
}
