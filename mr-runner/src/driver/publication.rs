//! Publishes a run's results to their directories or to standard output.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use mr_core::{Error, IoContext, Result, Setting, message};

use super::destinations::{
    InputPaths, LeasedDestination, check_destination, describe_destination,
    refuse_shared_directories,
};
use super::single_file::publish_single_file;
use super::table::{check_partition_types, check_table_schema, lock_parent_tables, prepare_update};
use super::uploads::UploadedOutputs;
use crate::report::model::{PublishedResult, Report};
use crate::runtime::context::RunContext;
use crate::runtime::options::Options;
use crate::sink::part::Part;
use crate::sink::publish::{Destination, FinalOutput, publish_results};
use crate::sink::stdout::print;
use crate::storage::Storage;
use crate::storage::committer::MetadataFile;
use crate::storage::manifest::{Manifest, REJECTED_FILE};
use crate::sys::threads::lock_ignoring_poison;
use crate::sys::{run_scope, signals};

/// Maximum length of [`Report::rejected_records`].
const MAX_REPORTED_REJECT_BYTES: usize = 256 << 10;

/// Collects the files of a run's results, and publishes them after `main` has returned.
#[derive(Default)]
pub struct Publisher {
    pending: Arc<Mutex<PendingResults>>,
    pub uploads: UploadedOutputs,
}

#[derive(Default)]
struct PendingResults {
    /// The result for `Options::output` or standard output.
    main_output: Option<FinalOutput>,
    /// The name of the step that wrote it.
    main_step_name: String,
    destinations: Vec<LeasedDestination>,
    /// The files of bad records, from all steps.
    rejected_files: Vec<PathBuf>,
    input_paths: Vec<InputPaths>,
    /// The size in bytes of each input that the run has listed.
    input_sizes: Vec<u64>,
}

impl Publisher {
    pub fn has_main_output(&self) -> bool {
        lock_ignoring_poison(&self.pending).main_output.is_some()
    }

    /// Checks `path` against the inputs and the other destinations, and leases it.
    pub fn reserve_destination(&self, context: &RunContext, path: &Path) -> Result {
        let PendingResults { destinations, input_paths, .. } =
            &mut *lock_ignoring_poison(&self.pending);
        // `main` may run another job for the destination of one that failed.
        destinations.retain(|it| it.output.is_some() || it.path != path);
        refuse_shared_directories(context, path, destinations)?;
        input_paths.iter().try_for_each(|input| input.refuse_overlap(context, path))?;
        check_destination(context.storage(), context.options(), path)?;
        if !context.options().explain {
            destinations.push(LeasedDestination::acquire(context, path)?);
            self.uploads.prepare_output(context, path)?;
        }
        Ok(())
    }

    /// Sets the result for the reserved destination `path`, or with `None` the run's result.
    pub fn set_output(&self, path: Option<&Path>, output: FinalOutput, step_name: String) {
        let PendingResults { main_output, main_step_name, destinations, .. } =
            &mut *lock_ignoring_poison(&self.pending);
        if path.is_none() {
            *main_step_name = step_name;
        }
        let destination = destinations.iter_mut().find(|it| Some(&*it.path) == path);
        *destination.map_or(main_output, |it| &mut it.output) = Some(output);
    }

    /// Describes all results for the report, if any has a destination of its own.
    pub fn describe_results(&self, options: &Options) -> Option<Vec<PublishedResult>> {
        let PendingResults { main_output, destinations, .. } =
            &*lock_ignoring_poison(&self.pending);
        let others = destinations.iter().map(|it| (Some(&it.path), &it.output));
        let results = [(options.output.as_ref(), main_output)].into_iter().chain(others);
        let results = results.filter_map(|(path, output)| {
            let rows = output.as_ref()?.parts.iter().map(|part| part.rows).sum();
            Some(PublishedResult { path: path.map(|it| it.display().to_string()), rows })
        });
        (!destinations.is_empty()).then(|| results.collect())
    }

    pub fn add_rejected_files(&self, paths: impl Iterator<Item = PathBuf>) {
        lock_ignoring_poison(&self.pending).rejected_files.extend(paths);
    }

    /// Records an input, and fails if it overlaps any destination of the run.
    pub fn add_input_paths(
        &self,
        context: &RunContext,
        paths: &[PathBuf],
        include_hidden: bool,
    ) -> Result {
        let PendingResults { destinations, input_paths, .. } =
            &mut *lock_ignoring_poison(&self.pending);
        let input = InputPaths { paths: paths.to_vec(), include_hidden };
        for output in context.options().output.iter().chain(destinations.iter().map(|it| &it.path))
        {
            input.refuse_overlap(context, output)?;
        }
        if !input_paths.contains(&input) {
            input_paths.push(input);
        }
        Ok(())
    }

    pub fn add_input_size(&self, bytes: u64) {
        lock_ignoring_poison(&self.pending).input_sizes.push(bytes);
    }

    /// Forgets the results that are not published, and releases their destinations.
    pub fn discard_results(&self) {
        *lock_ignoring_poison(&self.pending) = PendingResults::default();
    }

    /// Returns a hook that does the same when a signal ends the process without unwinding.
    pub fn create_exit_hook(&self) -> impl FnOnce() + Send + 'static {
        let publisher = Self { pending: self.pending.clone(), ..Self::default() };
        move || publisher.discard_results()
    }

    /// Prints the run's result if it has no directory, and commits all others with `report`.
    /// Adds the first bad records to `report`.
    pub fn publish_result(&self, context: &RunContext, report: &mut Report) -> Result {
        let PendingResults {
            mut main_output,
            main_step_name,
            mut destinations,
            rejected_files,
            input_sizes,
            ..
        } = std::mem::take(&mut *lock_ignoring_poison(&self.pending));
        // After the exit hook has taken the results, this fails.
        signals::check()?;
        context.scratch.check_lease()?;
        let (storage, options) = (context.storage(), context.options());
        if options.explain {
            return Ok(());
        }
        destinations.retain(|it| it.output.is_some());
        for (index, destination) in destinations.iter().enumerate() {
            destination.work_directory.check_lease()?;
            refuse_shared_directories(context, &destination.path, &destinations[..index])?;
            check_destination(storage, options, &destination.path)?;
        }

        let mut results = Vec::new();
        let _table_locks = lock_parent_tables(
            options.output.iter().chain(destinations.iter().map(|it| &it.path)),
        )?;
        if let Some(output) = &options.output {
            let mut result = main_output.take().ok_or_else(|| {
                let setting = Setting::Output;
                Error::new(message!("nothing to publish to {}: no job ended with `run`", setting))
            })?;
            let is_update = options.updates_table();
            check_table_schema(context, output, is_update, &mut result)?;
            let update = is_update.then(|| prepare_update(context, output, &main_step_name));
            let update = update.transpose()?.flatten();
            if !is_update || update.is_some() {
                let destination = describe_destination(context, output, &context.scratch.root)?;
                results.push((result, Destination { update, ..destination }));
            }
        }
        for LeasedDestination { path, work_directory, output } in &mut destinations {
            output.iter_mut().try_for_each(|it| check_table_schema(context, path, false, it))?;
            let destination = describe_destination(context, path, &work_directory.root)?;
            results.extend(output.take().map(|result| (result, destination)));
        }
        check_partition_types(&results)?;
        for (result, destination) in results.iter().filter(|_| options.overwrite) {
            refuse_empty_replacement(storage, &input_sizes, &result.parts, destination.output)?;
        }

        let rejected = |file: &mut dyn Write| concatenate_files(storage, &rejected_files, file);
        report.rejected_records = read_first_lines(storage, &rejected_files)
            .io_context("read", REJECTED_FILE.as_ref())?;
        let has_directory = !results.is_empty() || options.output.is_some();
        if (!has_directory || options.write.single_file)
            && !run_scope::with_current(|scope| scope.is_silent)
        {
            // Without an output directory, bad records go to standard error.
            rejected(&mut io::stderr()).io_context("show", REJECTED_FILE.as_ref())?;
        }
        // Printing comes first, because its failure must not leave a published directory.
        if let Some(FinalOutput { parts, layout, write, .. }) = main_output {
            print(storage, &parts, &layout, &write)?;
        }
        if let Some((result, destination)) = results.pop_if(|_| options.write.single_file) {
            return publish_single_file(&context.scratch.storage, &result, destination);
        }
        if results.is_empty() {
            return Ok(());
        }
        let json = serde_json::to_vec_pretty(report)?;
        let report = |file: &mut dyn Write| file.write_all(&json);
        let mut metadata_files: Vec<MetadataFile> = vec![(Report::FILE_NAME, &report)];
        if !rejected_files.is_empty() {
            metadata_files.push((REJECTED_FILE, &rejected));
        }
        let tags = Vec::from_iter(results.iter().filter_map(|(_, destination)| destination.tag));
        publish_results(&context.scratch.storage, results, &metadata_files)
            .inspect(|()| self.uploads.mark_published(&tags))
    }
}

/// Fails if a run without data would replace an earlier output. An empty pipe or directory usually
/// means that an upstream step failed. One empty input of several counts if the result has no rows.
fn refuse_empty_replacement(
    storage: &dyn Storage,
    input_sizes: &[u64],
    parts: &[Part],
    output: &Path,
) -> Result {
    let lacks_data = input_sizes.contains(&0)
        && (input_sizes.iter().all(|&size| size == 0) || parts.iter().all(|part| part.rows == 0));
    if lacks_data && (storage.is_file(output)? || storage.exists(&output.join(Manifest::FILE))?) {
        return Err(Error::new(format_args!(
            "cannot overwrite {}: an input has 0 bytes; to replace the output anyway, delete it first",
            output.display()
        )));
    }
    Ok(())
}

/// Returns the whole lines in the first [`MAX_REPORTED_REJECT_BYTES`] of `files`.
fn read_first_lines(storage: &dyn Storage, files: &[PathBuf]) -> io::Result<String> {
    let mut bytes = Vec::new();
    for path in files {
        match MAX_REPORTED_REJECT_BYTES - bytes.len() {
            0 => break,
            limit => storage.open_buffered(path)?.take(limit as u64).read_to_end(&mut bytes)?,
        };
    }
    bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |index| index + 1));
    Ok(String::from_utf8_lossy_owned(bytes))
}

fn concatenate_files(
    storage: &dyn Storage,
    files: &[PathBuf],
    out: &mut dyn Write,
) -> io::Result<()> {
    files.iter().try_for_each(|path| io::copy(&mut storage.open_buffered(path)?, out).map(drop))
}
