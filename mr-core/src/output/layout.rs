//! The format, columns and partitioning of a job's output.

use std::fmt::{self, Debug};
use std::sync::Arc;

use super::encoder::{Encoder, Encoding};
use super::format::{Compression, OutputFormat};
use super::table_columns::TableColumns;
use crate::{Column, ColumnResolver, Error, Result, Setting, TimeUnit, message};

/// The format and the columns of a job's output.
#[derive(Clone)]
pub struct Layout {
    /// The format of the files.
    pub format: Arc<dyn OutputFormat>,
    /// Replaces the delimiter of a format that has one.
    pub delimiter: Option<u8>,
    /// Whether CSV starts with the columns' names, if they have any.
    pub header: bool,
    /// The main output's columns. If `None`, they are inferred from the first row.
    pub columns: Option<Vec<Column>>,
    /// The other outputs.
    pub named: Vec<NamedLayout>,
    /// The main output's columns that become directories.
    pub partition_by: Vec<String>,
    /// The columns of the table that the main output is added to, whose order and types it takes.
    #[doc(hidden)]
    pub table_columns: TableColumns,
}

/// A named output of a job.
#[derive(Clone, Debug)]
pub struct NamedLayout {
    /// The name of the output and of its directory.
    pub name: String,
    /// The format and columns. It has neither named outputs nor partition columns.
    pub layout: Layout,
    /// The compression of the files.
    pub compression: Option<Compression>,
}

impl Layout {
    /// Creates the layout of one unpartitioned output with a header and inferred columns.
    pub fn new(format: Arc<dyn OutputFormat>) -> Self {
        let (named, partition_by, table_columns) = Default::default();
        Self {
            format,
            delimiter: None,
            header: true,
            columns: None,
            named,
            partition_by,
            table_columns,
        }
    }

    /// Returns the named output `name`, if it is declared.
    pub fn find_named(&self, name: &str) -> Option<&NamedLayout> {
        self.named.iter().find(|named| named.name == name)
    }

    /// Iterates over the name and layout of each output. The main one is first, with an empty name.
    pub fn iter_outputs(&self) -> impl Iterator<Item = (&str, &Self)> {
        [("", self)].into_iter().chain(self.named.iter().map(|it| (&*it.name, &it.layout)))
    }

    /// Whether the format of any output is columnar.
    pub fn has_columnar_output(&self) -> bool {
        self.iter_outputs().any(|(_, layout)| layout.format.is_columnar())
    }

    /// Returns the encoding in which the format's writer receives rows.
    pub fn encoding(&self) -> Encoding {
        match (self.format.encoding(), self.delimiter) {
            (Encoding::Delimited(_), Some(delimiter)) => Encoding::Delimited(delimiter),
            (encoding, _) => encoding,
        }
    }

    /// Returns the encoder of the pieces that the main output takes.
    pub fn encoder(&self) -> Encoder {
        let encoding = match self.encoding() {
            // The fields of these encodings cannot be separated again for partitioning.
            Encoding::Lines | Encoding::Json if !self.partition_by.is_empty() => Encoding::Packed,
            encoding => encoding,
        };
        let mut columns = self.columns.clone().unwrap_or_default();
        // The name of a partition directory is text.
        for level in self.find_partition_columns(&columns).unwrap_or_default() {
            columns[level.source] = columns[level.source].name.as_str().into();
        }
        self.create_encoder(encoding, &columns)
    }

    /// Creates an encoder of rows that go to the format's writer.
    pub(super) fn create_encoder(&self, encoding: Encoding, columns: &[Column]) -> Encoder {
        Encoder::new(encoding, &[]).with_format(&*self.format).with_columns(columns)
    }

    /// Returns those of `columns` that are stored in files, and not only as directories.
    pub fn get_data_columns(&self, columns: &[Column]) -> Result<Vec<Column>> {
        let levels = self.find_partition_columns(columns)?;
        let is_stored = |index| levels.iter().all(|it| it.source != index || it.keeps_source);
        let data = columns.iter().enumerate().filter(|(index, _)| is_stored(*index));
        Ok(data.map(|(_, column)| column.clone()).collect())
    }

    /// Resolves each name of `partition_by` in `columns`.
    pub(super) fn find_partition_columns(
        &self,
        columns: &[Column],
    ) -> Result<Vec<PartitionColumn>> {
        if self.partition_by.is_empty() {
            return Ok(Vec::new());
        }
        let usage_error = |cause: &str| Error::usage(message!("{} {cause}", Setting::PartitionBy));
        let (resolver, mut levels) = (ColumnResolver::from_columns(columns), Vec::new());
        for name in &self.partition_by {
            let level = PartitionColumn::resolve(name, &resolver, columns)
                .map_err(|error| usage_error(&format!("{name}: {error}")))?;
            if levels.iter().any(|other: &PartitionColumn| other.is_same(&level)) {
                return Err(usage_error(&format!("names {name} twice")));
            }
            levels.push(level);
        }
        if levels.iter().filter(|it| !it.keeps_source).count() == columns.len() {
            return Err(usage_error("names every column, which leaves none for the files"));
        }
        Ok(levels)
    }
}

/// One level of partition directories.
pub(super) struct PartitionColumn {
    /// The name in the directories.
    pub name: String,
    /// The index of the output column that has the values.
    pub source: usize,
    /// Set if the values are truncated times.
    pub unit: Option<TimeUnit>,
    /// Whether the files have the source column.
    pub keeps_source: bool,
}

impl PartitionColumn {
    /// For `ts:day`, the source is the first that exists of `ts:day`, `ts` and `ts_day`.
    fn resolve(name: &str, resolver: &ColumnResolver, columns: &[Column]) -> Result<Self> {
        let take_column = |source: usize, unit| Self {
            name: columns[source].name.clone(),
            source,
            unit,
            keeps_source: false,
        };
        if let Some(source) = resolver.find_unique(name)? {
            return Ok(take_column(source, None));
        }
        if let Some((time_name, unit)) = TimeUnit::split_suffix(name) {
            let derived_name = unit.format_name(time_name);
            match (resolver.find_unique(time_name)?, resolver.find_unique(&derived_name)?) {
                (Some(source), None) => {
                    let name = unit.format_name(&columns[source].name);
                    return Ok(Self { name, source, unit: Some(unit), keeps_source: true });
                }
                (None, Some(source)) => return Ok(take_column(source, Some(unit))),
                (Some(_), Some(_)) => {
                    return Err(Error::new(format_args!(
                        "the output already has a column {derived_name}; partition by that column, \
                         or leave it out"
                    )));
                }
                (None, None) => {}
            }
        }
        Err(Error::new(format_args!("the output's columns are {}", join_column_names(columns))))
    }

    fn is_same(&self, other: &Self) -> bool {
        self.source == other.source && self.name == other.name
    }
}

/// Returns the error for a row of `field_count` fields in an output that has `columns`.
#[cold]
pub(crate) fn create_field_count_error(field_count: usize, columns: &[Column]) -> Error {
    let (count, names) = (columns.len(), join_column_names(columns));
    Error::new(format_args!("a row has {field_count} fields, but the output has {count}: {names}"))
}

/// Returns the error for a request for the output `name` of `job`, which has only `declared_names`.
#[cold]
#[doc(hidden)]
pub fn create_undeclared_output_error<'n>(
    job: &str,
    name: &str,
    declared_names: impl Iterator<Item = &'n str>,
) -> Error {
    let declared_names = Vec::from_iter(declared_names.map(|name| format!("{name:?}")));
    let advice = match declared_names.is_empty() {
        true => "declare it with `named_output`".to_owned(),
        false => format!("its named outputs are {}", declared_names.join(", ")),
    };
    Error::new(format_args!("{job} declares no output named {name:?}: {advice}"))
}

/// Returns the names of `columns`, separated by commas.
pub(super) fn join_column_names(columns: &[Column]) -> String {
    columns.iter().map(|column| &*column.name).collect::<Vec<_>>().join(", ")
}

impl Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { format, delimiter, header, columns, named, partition_by, .. } = self;
        (format.name(), delimiter, header, columns, named, partition_by).fmt(f)
    }
}
