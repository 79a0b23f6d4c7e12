//! Lists the input files of a run.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;

use mr_core::Result;
use mr_core::format::{InputFile, ReadOptions};

use super::Driver;
use super::intermediates::record_dependency;
use crate::memory::pool::MemoryConsumer;
use crate::plan::input::Input;
use crate::plan::pruning::prune_files;
use crate::runtime::context::RunContext;
use crate::storage::listing;
use crate::storage::listing::skip::HiddenNames;
use crate::storage::location::{conceal_url, is_url};

/// Lists `paths` as one input, without the files that `read.filter` excludes by their partition.
pub fn list_input(driver: &Driver, paths: &[PathBuf], read: ReadOptions) -> Result<Input> {
    let context = &driver.context;
    let paths = &*paths.iter().map(|path| conceal_url(path)).collect::<Result<Vec<_>>>()?;
    if paths.iter().any(|path| is_url(path)) {
        context.reserve_read_ahead();
    }
    let mut pruned_files = None;
    let hidden_names = HiddenNames::from_options(&read);
    // The checks for an overlap and for a change may cover more names than are listed.
    let include_hidden = hidden_names != HiddenNames::None;
    let files = driver.list_files(|| {
        let check_memory = |count, path_bytes| check_listing_memory(context, count, path_bytes);
        driver.publisher.add_input_paths(context, paths, include_hidden)?;
        let (count, path_bytes, refusal) = (Cell::new(0), Cell::new(0), Cell::new(Ok(())));
        let inspect_batch = |batch: &mut Vec<InputFile>| {
            count.update(|it| it + batch.len());
            path_bytes.update(|it| it + sum_path_bytes(batch));
            // Files beyond the budget are only counted, so that the refusal states the minimum.
            if let Err(error) = check_memory(count.get(), path_bytes.get()) {
                refusal.set(Err(error));
                batch.clear();
            }
            driver.input_guard.check_listed_files(context.storage(), batch)
        };
        let (mut files, mut skipped) = listing::list_files(
            context.storage(),
            paths,
            &read,
            &context.spool,
            context.resources.threads,
            &inspect_batch,
            &check_memory,
        )?;
        refusal.into_inner()?;
        if driver.role.has_workers() && is_url(&context.scratch.root) {
            files.iter_mut().try_for_each(|file| upload_spooled_pipe(context, file))?;
        }
        driver.publisher.add_input_size(files.iter().map(|file| file.len).sum());
        let mut pruned = prune_files(&mut files, &read);
        if paths.iter().any(|path| is_url(path)) {
            context.reserve_object_cache(&files);
        }
        if !pruned.is_empty() {
            skipped.add("input.skipped_files", pruned.len() as u64);
        }
        pruned.retain(|file| file.len > 0);
        pruned.dedup_by(|file, previous| file.partitions == previous.partitions);
        pruned.shrink_to_fit();
        pruned_files = Some(Arc::new(pruned));
        driver.report.add_counters(&skipped);
        Ok(files)
    })?;
    let consumer = MemoryConsumer::InputFiles {
        count: files.len(),
        path_bytes: sum_path_bytes(&files),
        partition_value_count: files.iter().map(|file| file.partitions.len()).sum(),
    };
    context.pool.try_reserve(consumer)?.leak();
    // A pipe has a new version in each run, and a URL cannot be listed again without its secret.
    let has_pipe = files.iter().any(|file| file.name != file.path);
    record_dependency(driver, (!has_pipe).then_some((paths, include_hidden)), &files)?;
    let mut input = create_input(driver, files, read)?;
    driver.intermediates.track_file_list(&input.files, consumer);
    input.pruned_files = pruned_files;
    input.read_intent = Some(input.declare_read());
    driver.declared_inputs.add_input(&input, &context.options().read.schema);
    Ok(input)
}

/// If `file` is the driver's copy of a pipe, replaces it by an object that workers can read.
fn upload_spooled_pipe(context: &RunContext, file: &mut InputFile) -> Result {
    if let Ok(name) = file.path.strip_prefix(context.scratch.get_local_directory()) {
        let (storage, url) = (context.storage(), context.scratch.root.join(name));
        if !storage.exists(&url)? {
            storage.copy_file(&file.path, &url)?;
        }
        *file = InputFile { name: file.name.clone(), ..storage.describe_input(&url)? };
    }
    Ok(())
}

/// Fails if `count` paths with a total length of `path_bytes` exceed the memory budget.
pub(super) fn check_listing_memory(
    context: &RunContext,
    count: usize,
    path_bytes: usize,
) -> Result {
    let consumer = MemoryConsumer::InputFiles { count, path_bytes, partition_value_count: 0 };
    context.pool.try_reserve(consumer).map(drop)
}

fn sum_path_bytes(files: &[InputFile]) -> usize {
    files.iter().map(|file| file.path.as_os_str().len()).sum()
}

/// Creates an input whose reads in this process use the run's threads and record limit.
pub fn create_input(driver: &Driver, files: Vec<InputFile>, read: ReadOptions) -> Result<Input> {
    let (mut input, budget) = (
        Input::new(driver.context.scratch.storage.clone(), files, read),
        driver.context.pool.compute_driver_budget()?,
    );
    input.guard = driver.input_guard.clone();
    input.thread_count = budget.threads;
    input.record_limit = budget.to_exclusive().record_limit;
    Ok(input)
}

/// Adds the regular files among `list_paths()` to the fingerprint of all later steps.
pub fn add_file_dependencies(driver: &Driver, list_paths: impl FnOnce() -> Vec<PathBuf>) -> Result {
    let list_files = || {
        let (storage, mut files) = (driver.context.storage(), Vec::new());
        for path in list_paths() {
            if storage.is_file(&path)? {
                files.push(storage.describe_input(&path)?);
            }
        }
        Ok(files)
    };
    let files = driver.list_files(list_files)?;
    let paths = Vec::from_iter(files.iter().map(|file| file.path.clone()));
    record_dependency(driver, Some((&paths, true)), &files)
}
