//! The output settings that all job builders share.

use std::path::PathBuf;
use std::sync::Arc;

use mr_core::Column;
use mr_core::output::{Compression, OutputFormat};

use crate::runtime::options::Options;
use crate::sink::options::{Target, WriteOptions};
use crate::storage::key_layout::KeyLayout;

/// What a job or a join declares about its output. The methods of [`define_output_setters`]
/// document the fields.
#[derive(Clone, Default)]
pub struct OutputSettings {
    pub columns: Option<Vec<Column>>,
    pub named_outputs: Vec<NamedOutput>,
    pub format: Option<Arc<dyn OutputFormat>>,
    pub partition_by: Vec<String>,
    pub bucket_by: Vec<String>,
    pub bucket_count: Option<usize>,
    /// What the manifest records about the job's own shuffle.
    pub key_layout: KeyLayout,
    /// Set by `run_to`. Without it, a published job is the run's result.
    pub destination: Option<OwnDestination>,
}

/// A directory other than `Options::output` to which a job is published.
#[derive(Clone)]
pub struct OwnDestination {
    pub path: PathBuf,
    /// The options that the extension of `path` implies.
    pub write: WriteOptions,
}

impl OutputSettings {
    /// Returns where the job's parts go if it is published.
    pub fn get_result_target(&self, options: &Options) -> Target {
        let has_directory = self.destination.is_some() || options.output.is_some();
        if has_directory { Target::Directory } else { Target::Stdout }
    }

    /// Returns the options with which the job's parts are written to `target`.
    pub fn get_write_options(&self, options: &Options, target: Target) -> WriteOptions {
        match (target, &self.destination) {
            (Target::Scratch, _) => WriteOptions::default(),
            (_, Some(destination)) => destination.write.clone(),
            (_, None) => options.write.clone(),
        }
    }
}

/// The declaration of a named output, for [`Job::named_output`](crate::Job::named_output).
///
/// By default it has the format and compression of the main output, and the columns of its first
/// row. In a job that ends with `keep`, only its columns apply.
///
/// ```
/// use mr_runner::{Column, NamedOutput, Type, format::Compression, output_format};
///
/// let errors = NamedOutput::new("errors")
///     .output_format(output_format("jsonl")?)
///     .compression(Compression::Gzip)
///     .columns([Column::new("id", Type::Int(64)), Column::new("reason", Type::Text)]);
/// # Ok::<(), mr_runner::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct NamedOutput {
    pub(crate) name: String,
    pub(crate) columns: Option<Vec<Column>>,
    pub(crate) format: Option<Arc<dyn OutputFormat>>,
    /// `None` for the compression of the main output.
    pub(crate) compression: Option<Option<Compression>>,
}

impl NamedOutput {
    /// Declares the output `name`: letters and digits, and `-` or `_` after the first.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), columns: None, format: None, compression: None }
    }

    /// Declares the columns, as [`Job::columns`](crate::Job::columns) does for the main output.
    pub fn columns(self, columns: impl IntoIterator<Item = impl Into<Column>>) -> Self {
        Self { columns: Some(columns.into_iter().map(Into::into).collect()), ..self }
    }

    /// Writes this format, regardless of `WriteOptions::format`.
    pub fn output_format(self, format: Arc<dyn OutputFormat>) -> Self {
        Self { format: Some(format), ..self }
    }

    /// Replaces `WriteOptions::compress`. It applies to whole files, or to the pages of Parquet.
    /// `None` selects plain files, or Snappy for Parquet.
    pub fn compression(self, compression: impl Into<Option<Compression>>) -> Self {
        Self { compression: Some(compression.into()), ..self }
    }
}

impl<T: Into<String>> From<T> for NamedOutput {
    fn from(name: T) -> Self {
        Self::new(name)
    }
}

/// Defines the public setters of [`OutputSettings`] in a builder's `impl` block. The argument is
/// the path of the builder's field. They are inherent methods, so that users import no trait.
macro_rules! define_output_setters {
    ($($field:ident).+) => {
        /// Names the output's columns. Rows that are structs name their own, but an output without
        /// rows has a header only if it is declared here.
        pub fn columns(
            mut self,
            columns: impl IntoIterator<Item = impl Into<mr_core::Column>>,
        ) -> Self {
            self.$($field).+.columns = Some(columns.into_iter().map(Into::into).collect());
            self
        }

        /// Declares another output, for [`Output::named`](crate::Output::named): by its name, or as
        /// a [`NamedOutput`](crate::NamedOutput) with its own format and columns. It replaces an
        /// earlier declaration of that name.
        pub fn named_output(mut self, output: impl Into<crate::NamedOutput>) -> Self {
            let (output, outputs) = (output.into(), &mut self.$($field).+.named_outputs);
            outputs.retain(|other| other.name != output.name);
            outputs.push(output);
            self
        }

        /// Writes this format, unless `WriteOptions::format` names another. The default is the
        /// format of the first input, or CSV if that is an earlier step's rows. See
        /// [`output_format`](mr_core::format::get_output_format).
        pub fn output_format(
            mut self,
            format: std::sync::Arc<dyn mr_core::output::OutputFormat>,
        ) -> Self {
            self.$($field).+.format = Some(format);
            self
        }

        /// Publishes the rows in `bucket_count` buckets, each sorted by `columns`, unless
        /// `WriteOptions::bucket_by` names others. That takes a further shuffle, and saves one in
        /// each later join or grouping on these columns.
        pub fn bucket_by(
            mut self,
            columns: impl IntoIterator<Item = impl Into<String>>,
            bucket_count: usize,
        ) -> Self {
            self.$($field).+.bucket_by = columns.into_iter().map(Into::into).collect();
            self.$($field).+.bucket_count = Some(bucket_count);
            self
        }

        /// Writes a directory for each value of this column, unless `WriteOptions::partition_by`
        /// names others.
        pub fn partition_by(mut self, column: impl Into<String>) -> Self {
            self.$($field).+.partition_by.push(column.into());
            self
        }
    };
}
pub(crate) use define_output_setters;
