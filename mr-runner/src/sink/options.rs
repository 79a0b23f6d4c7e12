//! Options for output files, and their validation.

use std::borrow::Cow;
use std::io::{self, Write};

use mr_core::output::{Compression, FileSpec, Layout, NamedLayout, SchemaInference, Writer};
use mr_core::{Column, Error, Message, Result, Setting, message};
use serde::{Deserialize, Serialize};

/// How output files are written.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WriteOptions {
    /// The format's name. By default, the first input's.
    pub format: Option<String>,
    /// The character between the fields of CSV or TSV. By default, the first input's or the format's.
    pub delimiter: Option<u8>,
    /// How files are compressed.
    pub compress: Option<Compression>,
    /// The columns whose values become `name=value` directories. A name such as `ts:day`
    /// [truncates](crate::TimeUnit) a time.
    pub partition_by: Vec<String>,
    /// The columns by which rows are hash-partitioned into buckets, and sorted within each file.
    pub bucket_by: Vec<String>,
    /// The number of buckets for `bucket_by`. The default is 32.
    pub buckets: Option<usize>,
    /// Whether `Options::output` is one file, instead of a directory of parts.
    pub single_file: bool,
    /// Maximum size of one file, in bytes.
    pub max_file_size: Option<u64>,
    /// Maximum number of rows in one file.
    pub max_file_rows: Option<u64>,
}

/// The destination of a job's parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Target {
    /// An output directory: parts are fsynced.
    Directory,
    /// Standard output: parts have no header.
    Stdout,
    /// The work directory: a later job reads the parts.
    Scratch,
}

impl WriteOptions {
    /// Returns the layout and options of the files in `directory`, which is relative to the output.
    pub(super) fn select_output<'a>(
        &'a self,
        layout: &'a Layout,
        directory: &str,
    ) -> (&'a Layout, Cow<'a, Self>) {
        match layout.find_named(directory) {
            Some(named) => {
                (&named.layout, Cow::Owned(Self { compress: named.compression, ..self.clone() }))
            }
            None => (layout, Cow::Borrowed(self)),
        }
    }

    /// Returns the compression that is applied to whole files.
    pub(super) fn outer_compression(&self, layout: &Layout) -> Option<Compression> {
        self.compress.filter(|_| !layout.format.compresses())
    }

    /// Returns the file extension of a part, such as `csv.gz`.
    pub(super) fn extension(&self, layout: &Layout) -> String {
        let outer = match self.outer_compression(layout) {
            None => "",
            Some(Compression::Gzip) => ".gz",
            Some(Compression::Zstd) => ".zst",
        };
        format!("{}{outer}", layout.format.extension())
    }

    /// Starts the format's writer on `out`.
    pub(super) fn open_writer(
        &self,
        layout: &Layout,
        columns: &[Column],
        header: bool,
        out: &mut dyn Write,
    ) -> Result<Box<dyn Writer>> {
        let (encoding, compression) = (layout.encoding(), self.compress);
        layout.format.open(&FileSpec { columns, header, encoding, compression }, out)
    }

    /// Fails if `layout` cannot be written to `target` with these options. It runs before any task.
    pub(crate) fn check(&self, layout: &Layout, target: Target) -> Result {
        if self.max_file_size == Some(0) || self.max_file_rows == Some(0) {
            return Err(Error::usage(message!(
                "{} and {} must be at least 1",
                Setting::MaxFileSize,
                Setting::MaxFileRows
            )));
        }
        let needs_several_files = [
            (!layout.partition_by.is_empty(), Message::from(Setting::PartitionBy)),
            (!layout.named.is_empty(), "a job with named outputs".into()),
            (!self.bucket_by.is_empty(), Setting::BucketBy.into()),
            (self.max_file_size.is_some(), Setting::MaxFileSize.into()),
            (self.max_file_rows.is_some(), Setting::MaxFileRows.into()),
        ];
        if let Some((_, feature)) = needs_several_files.iter().find(|it| self.single_file && it.0) {
            return Err(Error::usage(message!(
                "{} conflicts with {}",
                Setting::SingleFile,
                feature
            )));
        }
        let needs_directory = [
            (!layout.partition_by.is_empty(), Message::from(Setting::PartitionBy)),
            (!layout.named.is_empty(), "a job with named outputs".into()),
            (!layout.format.is_concatenable(), layout.format.name().into()),
        ];
        if let (Target::Stdout, Some((_, feature))) =
            (target, needs_directory.iter().find(|it| it.0))
        {
            return Err(Error::usage(message!(
                "{} needs an output directory: {}",
                feature,
                Setting::Output.set_to("DIR")
            )));
        }
        for NamedLayout { name, .. } in &layout.named {
            if !is_valid_output_name(name) {
                return Err(Error::new(format_args!(
                    "cannot name an output {name:?}: use letters and digits, and - or _ after the first"
                )));
            }
            let (layout, options) = self.select_output(layout, name);
            options.check(layout, target).map_err(|it| it.context(format!("output {name}")))?;
        }
        if let Some(columns) = layout.columns.as_ref().filter(|it| !it.is_empty()) {
            // The format rejects columns that it cannot store, such as duplicate names.
            let data_columns = layout.get_data_columns(columns)?;
            let data_columns = SchemaInference::new(&data_columns).resolve_columns();
            self.open_writer(layout, &data_columns, layout.header, &mut io::sink())?;
        }
        Ok(())
    }
}

/// Whether `name` is one path component that readers neither skip nor parse as a partition.
fn is_valid_output_name(name: &str) -> bool {
    name.starts_with(char::is_alphanumeric)
        && name.chars().all(|it| it.is_alphanumeric() || matches!(it, '-' | '_'))
}
