//! The schema of the existing table that a result is added to: by an update of the table, or by
//! being published as one of its partition directories.

use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mr_core::format::{ReadOptions, get_output_format};
use mr_core::output::{Compression, Encoding, Layout, TableColumns};
use mr_core::{Column, Error, IoContext, Message, Result, Setting, TimeUnit, Type, message};
use serde::{Deserialize, Serialize};

use super::input::Input;
use super::output_settings::OutputSettings;
use crate::runtime::context::RunContext;
use crate::sink::options::Target;
use crate::storage::location::is_url;
use crate::storage::manifest::{Manifest, PartEntry, PartFormat};
use crate::storage::{Storage, hive, metadata_file};

/// What the files that are added to a table must have in common with its other files.
#[derive(Serialize, Deserialize)]
pub struct TableSchema {
    /// The directory of the manifest, for messages.
    name: String,
    /// Whether the run updates this manifest. Otherwise, the result gets its own.
    pub is_updated: bool,
    format: PartFormat,
    partition_by: Vec<String>,
    /// Whether CSV parts have a header. `None` if it is unknown.
    has_header: Option<bool>,
    /// The columns in the files, or none if rows may differ. Only Parquet constrains the types.
    pub columns: Vec<Column>,
    /// The columns of the output's own path, which files may or may not repeat.
    directory_columns: Vec<String>,
}

/// Makes `layout` conform to the table that the result of a job with `settings` is added to, if any.
pub fn adopt_table_schema(
    context: &RunContext,
    settings: &OutputSettings,
    target: Target,
    mut layout: Layout,
) -> Result<Layout> {
    let (options, storage) = (context.options(), &context.scratch.storage);
    let output = settings.destination.as_ref().map(|it| &it.path).or(options.output.as_ref());
    let Some(output) = output.filter(|_| target == Target::Directory) else { return Ok(layout) };
    let is_update = settings.destination.is_none() && options.updates_table();
    if is_update {
        check_update(&layout, options.overwrite_partitions)?;
    } else if list_directory_columns(output)?.1.is_empty() {
        return Ok(layout);
    }
    // Workers and a resumed run must encode rows with the types that the first tasks used.
    let key = (output.as_os_str(), &options.resume_key);
    let key = metadata_file::compute_fingerprint(0, &key)?;
    let path = context.scratch.root.join(format!("table-{key:016x}.json"));
    let table: Option<TableSchema> = match metadata_file::load(&**storage, &path)? {
        Some(table) => table,
        None => {
            let table = TableSchema::find(storage, output, is_update, &layout)?;
            metadata_file::save(&**storage, &path, &table).map(|()| table)?
        }
    };
    let Some(table) = table else { return Ok(layout) };
    table.check_format(&layout, settings.get_write_options(options, target).compress)?;
    if table.has_header != Some(false) {
        layout.table_columns = TableColumns::new(&table.columns);
    }
    if let Some(columns) = &mut layout.columns {
        layout.table_columns.apply_types(columns);
    }
    if let Some(columns) = layout.columns.as_ref().filter(|it| !it.is_empty()) {
        let columns = layout.table_columns.sort_columns(&layout.get_data_columns(columns)?);
        table.check_columns(&columns, layout.header)?;
    }
    Ok(layout)
}

fn check_update(layout: &Layout, overwrites_partitions: bool) -> Result {
    if overwrites_partitions && layout.partition_by.is_empty() {
        let (setting, required) = (Setting::OverwritePartitions, Setting::PartitionBy);
        return Err(Error::usage(message!("{} needs {}", setting, required)));
    }
    if !layout.named.is_empty() {
        return Err(Error::usage(message!(
            "a job with named outputs supports neither {} nor {}",
            Setting::Append,
            Setting::OverwritePartitions
        )));
    }
    Ok(())
}

impl TableSchema {
    /// Finds the table at `output` if `is_update`, or else one that has the format of `layout` and
    /// of which `output` is a partition.
    pub fn find(
        storage: &Arc<dyn Storage>,
        output: &Path,
        is_update: bool,
        layout: &Layout,
    ) -> Result<Option<Self>> {
        let (root, directory_columns) = list_directory_columns(output)?;
        let own_manifest = if is_update { Manifest::find(&**storage, output)? } else { None };
        let is_updated = own_manifest.is_some();
        let found = match own_manifest {
            Some(manifest) => Some((output.to_owned(), manifest)),
            None => {
                let output = resolve_absolute_path(output)?;
                let found = find_other_manifest(&**storage, &root, &directory_columns, &output)?;
                found.filter(|(_, manifest)| manifest.format == layout.format.name())
            }
        };
        let Some((directory, manifest)) = found else { return Ok(None) };
        let mut sample_part = None;
        for part in manifest.parts.iter().rev().filter(|it| it.get_named_output().is_none()) {
            if sample_part.is_none() && storage.exists(&directory.join(&part.file))? {
                sample_part = Some(part);
            }
        }
        let mut columns = read_columns(storage, &directory, &manifest, sample_part)?;
        let is_empty = sample_part.is_some_and(|part| part.rows == 0);
        if is_empty {
            let partition_by = manifest.partition_by.clone();
            let table_layout = Layout { partition_by, ..layout.clone() };
            // The manifest's columns already lack the partition columns.
            columns = table_layout.get_data_columns(&columns).unwrap_or(columns);
        }
        for column in &mut columns {
            // A column without values is VARCHAR by default, and an update replaces the empty part.
            if !layout.format.is_columnar()
                || is_updated && is_empty && column.data_type == Type::Text
            {
                *column = column.name.as_str().into();
            }
        }
        let has_header =
            sample_part.filter(|_| manifest.delimiter.is_some() && !columns.is_empty());
        Ok(Some(Self {
            name: directory.display().to_string(),
            is_updated,
            format: manifest.get_format(None),
            has_header: has_header.map(|part| part.header),
            partition_by: manifest.partition_by,
            columns,
            directory_columns,
        }))
    }

    /// Fails unless the table's manifest can describe files of `layout` and `compression`.
    pub fn check_format(&self, layout: &Layout, compression: Option<Compression>) -> Result {
        if !self.is_updated {
            return Ok(());
        }
        let Self { format: expected, partition_by, .. } = self;
        // `ts:day` and `ts_day` give the same directories.
        let fold_name = |name: &String| match TimeUnit::split_suffix(name) {
            Some((source, unit)) => Column::fold(&unit.format_name(source)),
            None => Column::fold(name),
        };
        let fold_names = |names: &[String]| Vec::from_iter(names.iter().map(fold_name));
        let describe_compression = |it: Option<Compression>| {
            it.map_or("none".to_owned(), |it| format!("{it:?}").to_lowercase())
        };
        let join_names = |names: &[String]| match names {
            [] => "no column".to_owned(),
            _ => names.join(", "),
        };
        let cause = if expected.format != layout.format.name() {
            let (advice, actual) =
                (Setting::OutputFormat.set_to(&expected.format), layout.format.name());
            message!("its format is {}, and the result's is {actual}; {}", expected.format, advice)
        } else if let (Some(expected), Encoding::Delimited(actual)) =
            (expected.delimiter, layout.encoding())
            && expected != actual
        {
            let [expected, actual] = [expected, actual].map(char::from);
            message!(
                "its delimiter is {expected:?}, and the result's is {actual:?}; see {}",
                Setting::OutputDelimiter
            )
        } else if expected.compression != compression && !layout.format.compresses() {
            let [expected, actual] = [expected.compression, compression].map(describe_compression);
            message!(
                "its compression is {expected}, and the result's is {actual}; see {}",
                Setting::Compress
            )
        } else if fold_names(partition_by) != fold_names(&layout.partition_by) {
            let (expected, actual) = (join_names(partition_by), join_names(&layout.partition_by));
            message!(
                "it is partitioned by {expected}, and the result by {actual}; see {}",
                Setting::PartitionBy
            )
        } else {
            return Ok(());
        };
        Err(self.create_error(cause))
    }

    /// Fails unless a file with `columns`, and a header if `has_header`, matches the table's files.
    pub fn check_columns(&self, columns: &[Column], has_header: bool) -> Result {
        if self.has_header.is_some_and(|expected| expected != has_header) {
            let side = if has_header { "the result has" } else { "its files have" };
            return Err(self.create_error(format!("only {side} a header").into()));
        }
        let is_compared = |column: &&Column| !self.directory_columns.contains(&column.name);
        let [expected, actual] =
            [&self.columns[..], columns].map(|it| Vec::from_iter(it.iter().filter(is_compared)));
        let [expected_names, actual_names] =
            [&expected, &actual].map(|it| Vec::from_iter(it.iter().map(|it| &*it.name)));
        let has_same_names = match self.has_header {
            Some(false) => expected.len() == actual.len(),
            _ => expected_names == actual_names,
        };
        if !has_same_names && !expected.is_empty() {
            let (expected, actual) = (expected_names.join(", "), actual_names.join(", "));
            let cause =
                format!("its files have the columns {expected}, and the result's have {actual}");
            return Err(self.create_error(cause.into()));
        }
        for (Column { name, data_type, .. }, actual) in expected.into_iter().zip(actual) {
            if ![Type::Any, actual.data_type].contains(data_type) {
                return Err(self.create_error(message!(
                    "column {name:?} is {data_type} there and {} in the result, because the table \
                     has changed during the run; run again without {}, or declare one type with {}",
                    actual.data_type,
                    Setting::Resume,
                    Setting::Schema
                )));
            }
        }
        Ok(())
    }

    fn create_error(&self, cause: Message) -> Error {
        let relation = if self.is_updated { "" } else { "the table of " };
        Error::new(message!("cannot add to {relation}{}: {}", self.name, cause))
    }
}

/// Splits `output` into the absolute path of a table, and the columns of its trailing
/// `column=value` directories.
pub fn list_directory_columns(output: &Path) -> Result<(PathBuf, Vec<String>)> {
    let (mut root, mut columns) = (resolve_absolute_path(output)?, Vec::new());
    while let Some(column) = get_directory_column(&root) {
        columns.insert(0, column);
        root.pop();
    }
    Ok((root, columns))
}

fn resolve_absolute_path(output: &Path) -> Result<PathBuf> {
    match is_url(output) {
        true => Ok(output.to_owned()),
        false => std::path::absolute(output).io_context("find", output),
    }
}

fn get_directory_column(directory: &Path) -> Option<String> {
    hive::split_name(directory.file_name()?.as_bytes()).map(|(name, _)| hive::decode_name(name))
}

/// Returns the first manifest in `directory`, or else in its partitions by `columns` in descending
/// name order, with its directory. That of `output` does not count.
fn find_other_manifest(
    storage: &dyn Storage,
    directory: &Path,
    columns: &[String],
    output: &Path,
) -> Result<Option<(PathBuf, Manifest)>> {
    if directory == output {
        return Ok(None);
    }
    if let Some(manifest) = Manifest::find(storage, directory)? {
        return Ok(Some((directory.to_owned(), manifest)));
    }
    let Some((column, inner_columns)) = columns.split_first() else { return Ok(None) };
    use ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    let mut partitions = match storage.list(directory) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | PermissionDenied) => {
            Vec::new()
        }
        other => other.io_context("list", directory)?,
    };
    partitions.retain(|path| get_directory_column(path).as_ref() == Some(column));
    partitions.sort_unstable();
    let search =
        |path: &PathBuf| find_other_manifest(storage, path, inner_columns, output).transpose();
    partitions.iter().rev().find_map(search).transpose()
}

/// Returns the columns of a table's files, or none for a format whose rows have no fixed columns.
/// They come from `part` if the manifest has none, and for Parquet, where it has fewer details.
fn read_columns(
    storage: &Arc<dyn Storage>,
    directory: &Path,
    manifest: &Manifest,
    part: Option<&PartEntry>,
) -> Result<Vec<Column>> {
    let format = get_output_format(&manifest.format).ok();
    if format.as_ref().is_some_and(|it| matches!(it.encoding(), Encoding::Json | Encoding::Lines)) {
        return Ok(Vec::new());
    }
    let needs_part = format.is_some_and(|it| it.is_columnar() || manifest.schema.is_empty());
    let Some(part) = part.filter(|it| needs_part && it.bytes > 0) else {
        let columns = manifest.schema.iter();
        return columns.map(|it| Ok(Column::new(&it.name, it.data_type.parse()?))).collect();
    };
    let mut file = storage.describe_input(&directory.join(&part.file))?;
    file.dialect = Some(manifest.get_dialect(part));
    let input = Input::new(storage.clone(), vec![file], ReadOptions::default());
    let mut columns = input.open_as_rows(0, usize::MAX)?.columns()?;
    // New files may have more dictionary entries than the narrow indices of this one can address.
    columns.iter_mut().for_each(|column| column.widen(&column.clone()));
    Ok(columns)
}
