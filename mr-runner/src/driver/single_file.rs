//! `WriteOptions::single_file`: combines the parts of a result into one file, and publishes it.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use mr_core::format::{ReadOptions, Split, get_output_format};
use mr_core::output::Layout;
use mr_core::{Batch, Error, IoContext, Output, Result, Setting, message};

use crate::plan::input::Input;
use crate::sink::options::Target;
use crate::sink::part::{Part, require_same_columns};
use crate::sink::part_writer::PartWriter;
use crate::sink::publish::{Destination, FinalOutput, create_empty_parts};
use crate::sink::stdout::concatenate_parts;
use crate::storage::Storage;
use crate::storage::committer::{FinishedPart, PartOptions};
use crate::storage::path_prefix::{PathPrefix, generate_unique_name};
use crate::storage::uploads::find_upload_committer;
use crate::sys::signals;

/// Publishes the rows of `result`, in order, as the file `destination.output`.
pub(crate) fn publish_single_file(
    storage: &Arc<dyn Storage>,
    result: &FinalOutput,
    Destination { output, work_directory, policy, buffer_bytes, .. }: Destination,
) -> Result {
    require_same_columns(&result.parts, &result.layout)?;
    let prefix = PathPrefix(work_directory.join(generate_unique_name("publish-")));
    let path = match result.layout.format.is_concatenable() {
        true => concatenate_text_parts(&**storage, result, prefix.with_suffix("all")),
        false => combine_binary_parts(storage, result, &prefix),
    };
    let committed = path.and_then(|path| match find_upload_committer(&**storage, output) {
        Some(committer) => committer.upload_file(&path, output, policy, buffer_bytes),
        None => storage.get_committer().commit_file(&path, output, policy),
    });
    // A failure is ignored, because the files are removed with the work directory.
    _ = prefix.remove_files(&**storage);
    committed
}

/// Writes one header and the parts, which have none, to `path`.
fn concatenate_text_parts(
    storage: &dyn Storage,
    result: &FinalOutput,
    path: PathBuf,
) -> Result<PathBuf> {
    let options = PartOptions { is_durable: true, buffer_memory: None };
    let mut upload =
        storage.get_committer().create_part(&path, options).io_context("create", &path)?;
    concatenate_parts(storage, &mut upload, &path, &result.parts, &result.layout, &result.write)?;
    if let FinishedPart::Unsynced(file) = upload.finish().io_context("write", &path)? {
        file.sync()?;
    }
    Ok(path)
}

/// Returns the path of a file that has the rows of all parts.
fn combine_binary_parts(
    storage: &Arc<dyn Storage>,
    result: &FinalOutput,
    prefix: &PathPrefix,
) -> Result<PathBuf> {
    let format = result.layout.format.name();
    let parts = match &result.parts[..] {
        [] => create_empty_parts(storage, result, prefix)?,
        // A custom format has no reader.
        [_, _, ..] if get_output_format(format).is_ok() => rewrite_parts(storage, result, prefix)?,
        parts => parts.to_vec(),
    };
    match &parts[..] {
        [part] => part.verify_size(&**storage).map(|()| part.path.clone()),
        _ => Err(Error::new(message!(
            "the result needs {} files of the format {format}; run without {}",
            parts.len(),
            Setting::SingleFile
        ))),
    }
}

/// Decodes the parts, and passes their rows to one writer.
fn rewrite_parts(
    storage: &Arc<dyn Storage>,
    FinalOutput { parts, layout, write, .. }: &FinalOutput,
    prefix: &PathPrefix,
) -> Result<Vec<Part>> {
    let (columns, header) = (Some(parts[0].columns.to_vec()), parts[0].header);
    let layout = Layout { columns, header, ..Layout::new(layout.format.clone()) };
    let writer =
        PartWriter::new(storage.clone(), &layout, write, Target::Directory, prefix.clone());
    let writer = Rc::new(RefCell::new(writer));
    let mut output = Output::new(&layout, writer.clone());
    for part in parts {
        part.verify_size(&**storage)?;
        copy_rows(storage, &part.path, part.bytes, &mut output)?;
    }
    output.finish()?;
    writer.borrow_mut().finish()
}

fn copy_rows(storage: &Arc<dyn Storage>, path: &Path, len: u64, output: &mut Output) -> Result {
    let files = vec![storage.describe_input(path)?];
    let input = Input::new(storage.clone(), files, ReadOptions::default());
    let (mut scan, mut batch) = (input.open_as_rows(0, usize::MAX)?, Batch::default());
    scan.select(Split { start: 0, end: len, exact: false })?;
    while scan.read(&mut batch)? {
        signals::check()?;
        if let Some(reject) = batch.rejects().first() {
            return Err(reject.reason.clone().in_file(path));
        }
        if !output.try_write_batch(&batch)? {
            batch.rows().try_for_each(|row| output.row().copy(row, 0..row.len()).end())?;
        }
    }
    Ok(())
}
