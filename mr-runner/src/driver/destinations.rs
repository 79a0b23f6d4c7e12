//! Checks and leases the directories in which a run publishes its results.

use std::path::{Path, PathBuf};

use mr_core::{Error, Result, Setting, message};

use super::inputs::check_listing_memory;
use crate::checkpoint::work_directory::{WorkDirectory, WorkDirectoryOptions};
use crate::runtime::context::RunContext;
use crate::runtime::options::Options;
use crate::sink::publish::{Destination, FinalOutput};
use crate::storage::committer::ReplacePolicy;
use crate::storage::listing::overlap::{refuse_inside, refuse_nesting, refuse_overlap};
use crate::storage::location::is_url;
use crate::storage::uploads::load_tag;
use crate::storage::{Storage, metadata_file};

/// Fails unless a run with `options` may publish a result at `output`.
pub fn check_destination(storage: &dyn Storage, options: &Options, output: &Path) -> Result {
    let work_directories = options.work_dirs.iter().map(|it| (Setting::WorkDir, it));
    let cache_directories = options.cache_dir.iter().map(|it| (Setting::CacheDir, it));
    for (setting, directory) in work_directories.chain(cache_directories) {
        refuse_inside(storage, output, setting, directory)?;
    }
    if options.explain {
        return Ok(());
    }
    let is_update = options.updates_table() && options.output.as_deref() == Some(output);
    if options.write.single_file && options.output.as_deref() != Some(output) {
        let setting = Setting::SingleFile;
        return Err(Error::usage(message!(
            "{} does not support a run with several results",
            setting
        )));
    }
    let policy = ReplacePolicy { is_update, ..get_replace_policy(options)? };
    storage.get_committer().check_destination(output, policy)
}

pub fn get_replace_policy(options: &Options) -> Result<ReplacePolicy> {
    let run_key = metadata_file::compute_fingerprint(0, &options.resume_key)?;
    Ok(ReplacePolicy {
        overwrite: options.overwrite,
        is_update: false,
        is_file: options.write.single_file,
        run_key,
    })
}

/// Describes `output`, whose result is staged in `work_directory`, and replaces any earlier one.
pub fn describe_destination<'a>(
    context: &RunContext,
    output: &'a Path,
    work_directory: &'a Path,
) -> Result<Destination<'a>> {
    Ok(Destination {
        output,
        work_directory,
        policy: get_replace_policy(context.options())?,
        update: None,
        tag: load_tag(context.storage(), &context.scratch.root, output)?,
        buffer_bytes: context.pool.compute_upload_bytes(),
    })
}

/// The paths that `main` has listed as one input.
#[derive(PartialEq)]
pub struct InputPaths {
    pub paths: Vec<PathBuf>,
    pub include_hidden: bool,
}

impl InputPaths {
    /// Fails if `output` overlaps the input.
    pub fn refuse_overlap(&self, context: &RunContext, output: &Path) -> Result {
        let check_memory = |count, path_bytes| check_listing_memory(context, count, path_bytes);
        refuse_overlap(context.storage(), &self.paths, output, self.include_hidden, &check_memory)
    }
}

/// A destination other than `Options::output`, with the leased directory in which it is staged.
pub struct LeasedDestination {
    pub path: PathBuf,
    pub work_directory: WorkDirectory,
    /// `None` until the job has finished.
    pub output: Option<FinalOutput>,
}

impl LeasedDestination {
    /// Takes the lease that a run with `path` as `Options::output` would take.
    pub fn acquire(context: &RunContext, path: &Path) -> Result<Self> {
        if is_url(&context.scratch.root) && !is_url(path) {
            return Err(Error::usage(message!(
                "cannot publish to the local directory {} from a {} in an object store",
                path.display(),
                Setting::WorkDir
            )));
        }
        let options = WorkDirectoryOptions {
            output: Some(path),
            scratch_parents: &[],
            is_resumable: false,
            resume: false,
        };
        let work_directory = WorkDirectory::acquire(context.scratch.storage.clone(), &options)?;
        Ok(Self { path: path.to_owned(), work_directory, output: None })
    }
}

impl Drop for LeasedDestination {
    fn drop(&mut self) {
        // The next run for the destination reclaims whatever cannot be removed.
        _ = self.work_directory.remove();
    }
}

/// Fails if `path` overlaps `Options::output`, one of `others`, or a work directory of the run.
pub fn refuse_shared_directories(
    context: &RunContext,
    path: &Path,
    others: &[LeasedDestination],
) -> Result {
    let storage = context.storage();
    let outputs = others.iter().map(|other| &other.path);
    for other in context.options().output.iter().chain(outputs) {
        refuse_nesting(storage, path, "the run's other output", other)?;
    }
    let work_directories = others.iter().map(|other| &*other.work_directory.root);
    for directory in context.scratch.leased_directories().chain(work_directories) {
        refuse_nesting(storage, path, "the work directory", directory)?;
    }
    Ok(())
}
