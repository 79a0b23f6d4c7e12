//! The checks that precede the commit of a result that is added to a table.

use std::collections::{BTreeSet, HashMap};
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use mr_core::{Column, Error, Result, Setting, message};

use crate::plan::table_schema::{TableSchema, list_directory_columns};
use crate::runtime::context::RunContext;
use crate::sink::publish::{Destination, FinalOutput};
use crate::sink::table_update::UpdateRequest;
use crate::storage::manifest::Manifest;
use crate::storage::metadata_file;
use crate::sys::console::format_message;
use crate::sys::{cancellation, signals};

/// The file in the work directory that holds the resume key and the ID of the last attempted commit.
const ATTEMPT_FILE: &str = "commit.json";
/// A commit takes milliseconds. A longer holder is another program, such as a `flock` around this run.
const TABLE_LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns the directory of the table of which `output` is a partition, if it is one.
fn find_parent_table(output: &Path) -> Option<PathBuf> {
    let (root, columns) = list_directory_columns(output).ok()?;
    (!columns.is_empty()).then(|| root.canonicalize().unwrap_or(root))
}

/// Locks the local tables of which `outputs` are partitions, until the result is dropped. No other
/// run can then commit a first partition between this run's schema check and its commit.
pub fn lock_parent_tables<'p>(outputs: impl Iterator<Item = &'p PathBuf>) -> Result<Vec<File>> {
    let tables = BTreeSet::from_iter(outputs.filter_map(|output| find_parent_table(output)));
    let directories = Vec::from_iter(tables.iter().filter_map(|table| File::open(table).ok()));
    let deadline = Instant::now() + TABLE_LOCK_TIMEOUT;
    for directory in &directories {
        while matches!(directory.try_lock(), Err(TryLockError::WouldBlock))
            && Instant::now() < deadline
        {
            std::thread::sleep(cancellation::POLL_INTERVAL);
            signals::check()?;
        }
    }
    Ok(directories)
}

/// Fails if `results` are partitions of one table that store a column with different types.
pub fn check_partition_types(results: &[(FinalOutput, Destination)]) -> Result {
    let mut types = HashMap::new();
    for (result, Destination { output, .. }) in
        results.iter().filter(|it| it.0.layout.format.is_columnar())
    {
        let part = result.parts.iter().find(|part| part.output().is_empty());
        let Some((table, part)) = find_parent_table(output).zip(part) else { continue };
        for Column { name, data_type, .. } in &*part.columns {
            let (expected, other) =
                *types.entry((table.clone(), name)).or_insert((data_type, output));
            if expected != data_type {
                return Err(Error::new(format_args!(
                    "column {name:?} is {expected} in {} and {data_type} in {}, which are partitions \
                     of one table; declare one type with `columns`",
                    other.display(),
                    output.display()
                )));
            }
        }
    }
    Ok(())
}

/// Fails unless `result` matches the table at or around `output`, which another run may have
/// created since the job was planned. `is_update` is whether the run updates the table at `output`.
pub fn check_table_schema(
    context: &RunContext,
    output: &Path,
    is_update: bool,
    FinalOutput { parts, layout, write, .. }: &mut FinalOutput,
) -> Result {
    let Some(table) = TableSchema::find(&context.scratch.storage, output, is_update, layout)?
    else {
        return Ok(());
    };
    table.check_format(layout, write.compress)?;
    if let Some(part) = parts.iter().find(|it| it.output().is_empty() && !it.columns.is_empty()) {
        return table.check_columns(&part.columns, part.header);
    }
    if !table.is_updated {
        // These become the columns of the part of a result without rows.
        let columns = layout.columns.as_deref().unwrap_or(&table.columns);
        layout.columns =
            Some(layout.table_columns.sort_columns(columns)).filter(|it| !it.is_empty());
    }
    Ok(())
}

/// Returns how to add the result of the step `step_name` to `table`, or `None` if the run resumes
/// one that has committed it. The name covers the binary, the resume key and the input files.
pub fn prepare_update(
    context: &RunContext,
    table: &Path,
    step_name: &str,
) -> Result<Option<UpdateRequest>> {
    let (storage, options) = (context.storage(), context.options());
    let commit_id = format!("{:016x}", metadata_file::compute_fingerprint(0, &step_name)?);
    let attempt_path = context.scratch.root.join(ATTEMPT_FILE);
    if options.resume
        && let Some(Manifest { commits, .. }) = Manifest::find(storage, table)?
    {
        // Overwriting is idempotent, and must be repeated after any other commit.
        let is_committed = match options.overwrite_partitions {
            true => commits.last() == Some(&commit_id),
            false => commits.contains(&commit_id),
        };
        if is_committed {
            let notice = message!(
                "{} already has the rows of this run, so {} adds none",
                table.display(),
                Setting::Resume
            );
            if !options.quiet {
                _ = writeln!(io::stderr(), "{}", format_message(notice));
            }
            return Ok(None);
        }
        let attempt: Option<(Option<String>, String)> =
            metadata_file::load(storage, &attempt_path)?;
        if options.append
            && attempt.is_some_and(|(key, id)| key == options.resume_key && commits.contains(&id))
        {
            return Err(Error::new(message!(
                "the interrupted run has already added its rows to {}, but its input, binary or \
                 plan differed; to add the rows of this run too, run without {}",
                table.display(),
                Setting::Resume
            )));
        }
    }
    metadata_file::save(storage, &attempt_path, &(&options.resume_key, &commit_id))?;
    Ok(Some(UpdateRequest { overwrites_partitions: options.overwrite_partitions, commit_id }))
}
