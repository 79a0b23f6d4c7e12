//! Names the parts of each result, writes its manifest, and has the committer publish them.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mr_core::output::{Encoding, Layout};
use mr_core::{Column, Error, Result};

use super::options::{Target, WriteOptions};
use super::part::{Part, drain_parts, get_delimiter, require_same_columns};
use super::part_writer::PartWriter;
use super::table_update::{UpdatePlan, UpdateRequest};
use crate::storage::Storage;
use crate::storage::commit_tag::CommitTag;
use crate::storage::committer::{JobCommit, MetadataFile, ReplacePolicy};
use crate::storage::key_layout::KeyLayout;
use crate::storage::manifest::{Manifest, PartEntry, PartFormat, REJECTED_FILE, SchemaColumn};
use crate::storage::path_prefix::{PathPrefix, generate_unique_name};
use crate::storage::uploads::UploadCommit;
use crate::sys::signals;

/// The committed parts of a job that is published.
pub(crate) struct FinalOutput {
    pub parts: Vec<Part>,
    pub layout: Layout,
    pub write: WriteOptions,
    pub key_layout: KeyLayout,
}

/// Where a result is published.
pub(crate) struct Destination<'a> {
    pub output: &'a Path,
    /// A private directory on the output's filesystem.
    pub work_directory: &'a Path,
    pub policy: ReplacePolicy,
    /// Set if the result is added to a table at `output`.
    pub update: Option<UpdateRequest>,
    /// Set if `output` is a table in an object store.
    pub tag: Option<CommitTag>,
    /// Memory for uploads to an object store, in bytes.
    pub buffer_bytes: usize,
}

/// A result whose parts have their final names.
struct NamedParts<'a> {
    destination: Destination<'a>,
    staging: PathBuf,
    /// The current path of each new part, and its path relative to the output.
    files: Vec<(PathBuf, String)>,
    manifest: Manifest,
    /// Set if `manifest` replaces that of an existing table.
    update: Option<UpdatePlan>,
}

/// Publishes all `results` or none, each with its parts in their order, `metadata_files` and a
/// manifest. The parts also remain at their own paths.
pub(crate) fn publish_results(
    storage: &Arc<dyn Storage>,
    results: Vec<(FinalOutput, Destination)>,
    metadata_files: &[MetadataFile],
) -> Result {
    let name = generate_unique_name("publish-");
    let path_prefixes: Vec<_> =
        results.iter().map(|(_, it)| PathPrefix(it.work_directory.join(&name))).collect();
    let results =
        results.into_iter().zip(&path_prefixes).map(|((mut result, destination), prefix)| {
            require_same_columns(&result.parts, &result.layout)?;
            result.parts.extend(create_empty_parts(storage, &result, prefix)?);
            name_parts(&**storage, result, destination)
        });
    let results: Result<Vec<_>> = results.collect();
    let result = results.and_then(|results| commit_results(&**storage, &results, metadata_files));
    // A failure is ignored, because the files are removed with the work directory.
    path_prefixes.iter().for_each(|prefix| drop(prefix.remove_files(&**storage)));
    result
}

fn name_parts<'a>(
    storage: &dyn Storage,
    FinalOutput { mut parts, layout, write, key_layout }: FinalOutput,
    destination: Destination<'a>,
) -> Result<NamedParts<'a>> {
    if destination.tag.is_none() {
        // A stable sort would allocate a buffer of parts, so the index breaks ties instead.
        parts.iter_mut().enumerate().for_each(|(index, part)| part.sequence_number = index);
    }
    fn get_position(part: &Part) -> (&str, usize, u32) {
        (&part.directory, part.sequence_number, part.index)
    }
    parts.sort_unstable_by(|first, second| get_position(first).cmp(&get_position(second)));
    if let Some([part, _]) = parts.array_windows().find(|[a, b]| get_position(a) == get_position(b))
    {
        let position = get_position(part);
        return Err(Error::new(format_args!("two parts have the position {position:?}")));
    }
    let directory_sizes = parts.chunk_by(|first, second| first.directory == second.directory);
    let directory_sizes = Vec::from_iter(directory_sizes.map(<[_]>::len));
    let schema = describe_schema(&parts, &layout);
    let (mut files, mut entries) = (Vec::new(), Vec::new());
    let positions =
        directory_sizes.into_iter().flat_map(|size| (0..size).map(move |index| (index, size)));
    for (part, (index, part_count)) in drain_parts(parts).zip(positions) {
        signals::check()?;
        part.verify_size(storage)?;
        let (layout, options) = write.select_output(&layout, &part.directory);
        let extension = options.extension(layout);
        let file = match destination.tag {
            Some(tag) => part.format_object_path(tag, &extension),
            None => {
                let name = format_part_name(index, part_count, &extension);
                Path::new(&part.directory).join(name).to_string_lossy().into_owned()
            }
        };
        let (header, bucket) = (part.get_dialect(layout).header, part.bucket);
        files.push((part.path, file.clone()));
        entries.push(PartEntry { file, rows: part.rows, bytes: part.bytes, header, bucket });
    }
    let describe_format = |layout: &Layout, compression| PartFormat {
        format: layout.format.name().to_owned(),
        delimiter: get_delimiter(layout),
        compression,
    };
    let named_formats = layout
        .named
        .iter()
        .map(|it| (it.name.clone(), describe_format(&it.layout, it.compression)));
    let main_format = describe_format(&layout, write.compress);
    let manifest = Manifest::new(
        main_format,
        named_formats.collect(),
        layout.partition_by,
        key_layout,
        entries,
    );
    let commit_tag = destination.tag.map(|tag| tag.to_string());
    let mut manifest = Manifest { schema, commit_tag, ..manifest };
    let update = match &destination.update {
        Some(request) => {
            UpdatePlan::create(storage, destination.output, request, &mut manifest, &mut files)?
        }
        None => None,
    };
    let staging = destination.work_directory.join("staging");
    Ok(NamedParts { destination, staging, files, manifest, update })
}

/// Returns the columns in the files of the main output, or none if its rows may have different keys.
fn describe_schema(parts: &[Part], layout: &Layout) -> Vec<SchemaColumn> {
    let has_fixed_columns = layout.columns.is_some() || layout.encoding() != Encoding::Json;
    let part = parts.iter().find(|part| has_fixed_columns && part.output().is_empty());
    let columns: Vec<Column> = match part {
        // The part of a table without rows also has the partition columns.
        Some(part)
            if part.rows == 0
                && let Ok(columns) = layout.get_data_columns(&part.columns) =>
        {
            columns
        }
        Some(part) => part.columns.to_vec(),
        None => Vec::new(),
    };
    columns.iter().map(SchemaColumn::from).collect()
}

fn commit_results(
    storage: &dyn Storage,
    results: &[NamedParts],
    metadata_files: &[MetadataFile],
) -> Result {
    let write_rejected =
        metadata_files.iter().find(|(name, _)| *name == REJECTED_FILE).map(|it| it.1);
    let writers = Vec::from_iter(results.iter().map(|result| {
        // An update keeps the bad records of the table's earlier runs.
        let extend_rejected = move |out: &mut dyn Write| {
            match storage.open_buffered(&result.destination.output.join(REJECTED_FILE)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                earlier => _ = io::copy(&mut earlier?, out)?,
            }
            write_rejected.map_or(Ok(()), |write| write(out))
        };
        (move |out: &mut dyn Write| result.manifest.write_json(out), extend_rejected)
    }));
    let mut file_lists = Vec::new();
    for (result, (write_manifest, extend_rejected)) in results.iter().zip(&writers) {
        let parts =
            Vec::from_iter(result.files.iter().map(|(path, name)| (&**path, Path::new(name))));
        let mut metadata_files: Vec<MetadataFile> = metadata_files.to_vec();
        for (name, write_contents) in &mut metadata_files {
            if *name == REJECTED_FILE && result.update.is_some() {
                *write_contents = extend_rejected;
            }
        }
        metadata_files.push((Manifest::FILE, write_manifest));
        file_lists.push((parts, metadata_files));
    }
    let jobs = results.iter().zip(&file_lists).map(|(result, (parts, metadata_files))| {
        let Destination { output, policy, tag, buffer_bytes, .. } = result.destination;
        let upload = tag.map(|tag| UploadCommit { tag, manifest: &result.manifest, buffer_bytes });
        let update = result.update.as_ref().map(UpdatePlan::as_update);
        let policy = ReplacePolicy { is_update: update.is_some(), ..policy };
        JobCommit {
            output,
            policy,
            staging: &result.staging,
            parts,
            metadata_files,
            update,
            upload,
        }
    });
    let (jobs, committer) = (Vec::from_iter(jobs), storage.get_committer());
    let abort_jobs = |_: &_| jobs.iter().for_each(|job| drop(committer.abort_job(job)));
    committer.commit_jobs(&jobs).inspect_err(abort_jobs)
}

/// Creates a part for each output without rows, so that it can still be read as a table.
pub(crate) fn create_empty_parts(
    storage: &Arc<dyn Storage>,
    FinalOutput { parts, layout, write, .. }: &FinalOutput,
    path_prefix: &PathPrefix,
) -> Result<Vec<Part>> {
    let mut writer =
        PartWriter::new(storage.clone(), layout, write, Target::Directory, path_prefix.clone());
    for (name, layout) in layout.iter_outputs() {
        if !parts.iter().any(|part| part.output() == name) {
            writer.open_part(name, layout.columns.as_deref().unwrap_or_default(), layout.header)?;
            writer.close_all()?;
        }
    }
    writer.finish()
}

/// Pads `index` to one width for all `part_count` parts, so that name order is part order.
pub(super) fn format_part_name(index: usize, part_count: usize, extension: &str) -> String {
    let width = (part_count - 1).to_string().len().max(5);
    format!("part-{index:0width$}.{extension}")
}
