//! Separates the partition columns of each row from its data columns, as the row is written.
//!
//! ```text
//! fields, or columns of a Row ----------------+--> partition columns --> a packed key
//! pre-encoded rows --> RowScanner or Fields --+--> data columns -------> a row of the part files
//! ```

use std::cell::Cell;
use std::ops::Range;

use super::encoder::{Encoder, Encoding};
use super::layout::{Layout, PartitionColumn, create_field_count_error};
use super::packed::{Fields, PackedField, pack, pack_integer, split_field};
use super::rows::{RowBuffer, Rows};
use super::table::json_rows::create_invalid_object_error;
use crate::number::format::push_integer;
use crate::row::json::copier::{MemberAction, copy_members};
use crate::row::json::paths::find_path;
use crate::row::json::syntax::append_field;
use crate::{Buffer, Column, Error, Field, Kind, Result, Row, TimeUnit, ValueRef};

/// Finds the fields of pre-encoded CSV rows. The CSV reader's tokenizer implements it.
pub trait RowScanner {
    /// Scans `text`, which consists of whole rows.
    fn scan(&mut self, text: &Buffer, delimiter: u8);

    /// Returns the offset of the delimiter or line feed after each field of the last scan.
    fn get_field_ends(&self) -> &[u32];

    /// Appends the value of the field `text[field]` to `out`.
    fn decode_field(&self, text: &[u8], field: Range<usize>, out: &mut Buffer);
}

/// The partition key of each row of a [`Chunk`](super::Chunk).
#[derive(Clone, Copy, Debug)]
pub struct PartitionKeys<'a> {
    /// The values of the partition columns, packed from left to right. No key is a prefix of
    /// another.
    pub keys: Rows<'a>,
    /// For each directory level, the column's name and its index within a key.
    levels: &'a [(String, usize)],
    /// Whether the format does not distinguish empty text from NULL.
    is_empty_text_null: bool,
}

impl<'a> PartitionKeys<'a> {
    /// Returns the column name and the value of each directory level of `key`, outermost first.
    pub fn decode_key(self, key: &'a [u8]) -> impl Iterator<Item = (&'a str, Option<&'a [u8]>)> {
        self.levels.iter().map(move |(name, index)| {
            let value = Fields::new(key).nth(*index).and_then(Field::get);
            (&**name, value.filter(|value| !(self.is_empty_text_null && value.is_empty())))
        })
    }
}

/// The destination of one output column.
#[derive(Clone, Copy)]
enum ColumnRoute {
    Key,
    /// A column whose truncated values are keys, with its index among the data columns, if any.
    Time(Option<usize>),
    /// `index` is its index among the data columns. It starts a run of `run_len` data columns.
    Data {
        index: usize,
        run_len: usize,
    },
}

/// Buffers the keys and the data rows of a partitioned output.
pub(super) struct RowPartitioner {
    pub data_columns: Vec<Column>,
    routes: Vec<ColumnRoute>,
    levels: Vec<(String, usize)>,
    /// The name of the source and the definition of each field of a key.
    key_columns: Vec<(String, PartitionColumn)>,
    /// Encodes the data columns.
    encoder: Encoder,
    data: RowBuffer,
    keys: RowBuffer,
    /// Scratch space of `add_object`: the offsets of the partition values, and the text of one.
    key_values: Vec<usize>,
    value: Buffer,
    /// Scratch space for a truncated time.
    time_text: Buffer,
}

impl RowPartitioner {
    /// Fails if `layout.partition_by` does not fit `columns`.
    pub fn new(layout: &Layout, columns: &[Column]) -> Result<Self> {
        let mut partition_columns =
            Vec::from_iter(layout.find_partition_columns(columns)?.into_iter().enumerate());
        partition_columns.sort_by_key(|(_, column)| column.source);
        let data_columns = layout.get_data_columns(columns)?;
        let mut routes = vec![ColumnRoute::Key; columns.len()];
        let (mut index, mut run_len) = (data_columns.len(), 0);
        for (column, route) in routes.iter_mut().enumerate().rev() {
            let uses = partition_columns.iter().map(|it| &it.1).filter(|it| it.source == column);
            let is_stored = uses.clone().all(|it| it.keeps_source);
            index -= usize::from(is_stored);
            if uses.clone().any(|it| it.unit.is_some()) {
                (*route, run_len) = (ColumnRoute::Time(is_stored.then_some(index)), 0);
            } else if is_stored {
                run_len += 1;
                *route = ColumnRoute::Data { index, run_len };
            } else {
                run_len = 0;
            }
        }
        let mut levels = vec![(String::new(), 0); partition_columns.len()];
        let mut key_columns = Vec::new();
        for (rank, (level, column)) in partition_columns.into_iter().enumerate() {
            levels[level] = (column.name.clone(), rank);
            key_columns.push((columns[column.source].name.clone(), column));
        }
        let encoder = layout.create_encoder(layout.encoding(), &data_columns);
        let (data, keys, key_values, value, time_text) = Default::default();
        Ok(Self {
            data_columns,
            routes,
            levels,
            key_columns,
            encoder,
            data,
            keys,
            key_values,
            value,
            time_text,
        })
    }

    /// Creates a partitioner that takes only [objects](Self::add_object). The one in `first_line`
    /// shows which member a name such as `ts:day` refers to.
    pub fn without_columns(layout: &Layout, first_line: &Buffer) -> Result<Self> {
        let has_member =
            |name: &str| matches!(find_path(first_line.padded(), 0, name), Ok(Some(_)));
        let mut names = Vec::new();
        for name in &layout.partition_by {
            match TimeUnit::split_suffix(name).filter(|_| !has_member(name)) {
                Some((time_name, unit)) => {
                    let derived_name =
                        Some(unit.format_name(time_name)).filter(|it| has_member(it));
                    if derived_name.is_none() || has_member(time_name) {
                        names.push(time_name.to_owned());
                    }
                    names.extend(derived_name);
                }
                None => names.push(name.clone()),
            }
        }
        names.sort_unstable();
        names.dedup();
        // The last column stands for the members that remain in the object.
        let columns = names.iter().map(String::as_str).chain(["\0"]).map(Column::from);
        let partitioner = Self::new(layout, &Vec::from_iter(columns))?;
        Ok(Self { data_columns: Vec::new(), routes: Vec::new(), ..partitioner })
    }

    /// Adds the JSON object in `line`, which ends with a line feed. A top-level member that becomes
    /// a directory is removed. A missing one is NULL if `allows_missing_keys`.
    pub fn add_object(&mut self, line: &Buffer, allows_missing_keys: bool) -> Result {
        let (text, object) = (line.padded(), line.trim_ascii_end());
        let create_error = |_| create_invalid_object_error(object);
        self.open_row();
        self.key_values.clear();
        for (name, column) in &self.key_columns {
            let describe = |cause| Error::bad_record(format!("partition column {name:?} {cause}"));
            self.value.clear();
            let kind = match find_path(text, 0, name).map_err(create_error)? {
                None if allows_missing_keys => Kind::Null,
                None => {
                    return Err(Error::usage(format!("a row has no partition column {name:?}")));
                }
                Some(found) if found.is_duplicate => return Err(describe("matches two keys")),
                Some(found) => {
                    self.key_values.extend((!column.keeps_source).then_some(found.value.start));
                    append_field(text, found.value, &mut self.value)
                        .ok_or_else(|| describe("has an unpaired surrogate"))?
                }
            };
            let field = Field { kind, bytes: &self.value };
            let key = convert_key(field, name, column.unit, &mut self.time_text)?;
            pack(key, &mut self.keys.bytes);
        }
        let removed_count = Cell::new(0);
        copy_members(text, 0, &mut self.data.bytes, |_, value| {
            let is_key = self.key_values.contains(&value.start);
            removed_count.update(|count| count + usize::from(is_key));
            if is_key { MemberAction::Remove } else { MemberAction::Keep }
        })
        .map_err(create_error)?;
        if removed_count.get() == 0 {
            self.data.discard_open_row();
            self.data.push_row(line);
            self.keys.commit_row();
            return Ok(());
        }
        self.close_row()
    }

    /// Starts a row, and discards any row that was not closed.
    #[inline]
    pub fn open_row(&mut self) {
        self.keys.discard_open_row();
        self.data.discard_open_row();
        self.encoder.open_row(&mut self.data.bytes);
    }

    /// Adds the field of `column`. The caller checks the field count when the row ends.
    #[inline]
    pub fn add_field(&mut self, field: Field<'_>, column: usize) -> Result {
        match self.routes.get(column) {
            Some(&ColumnRoute::Data { index, .. }) => {
                self.encoder.append_field(field, index, &mut self.data.bytes)
            }
            Some(&ColumnRoute::Time(index)) => self.add_time(field, column, index),
            _ => {
                pack(field, &mut self.keys.bytes);
                Ok(())
            }
        }
    }

    /// Adds the keys of `column`, and the field itself if it has a `data_index`.
    #[inline(never)]
    fn add_time(&mut self, field: Field<'_>, column: usize, data_index: Option<usize>) -> Result {
        for (name, key_column) in self.key_columns.iter().filter(|it| it.1.source == column) {
            pack(
                convert_key(field, name, key_column.unit, &mut self.time_text)?,
                &mut self.keys.bytes,
            );
        }
        data_index.map_or(Ok(()), |it| self.encoder.append_field(field, it, &mut self.data.bytes))
    }

    /// Like [`add_field`](Self::add_field), for an integer.
    #[inline]
    pub fn add_integer(&mut self, negative: bool, magnitude: u64, column: usize) -> Result {
        match self.routes.get(column) {
            Some(&ColumnRoute::Data { index, .. }) => {
                self.encoder.append_integer(negative, magnitude, index, &mut self.data.bytes);
            }
            Some(ColumnRoute::Time(_)) => {
                let mut digits = std::mem::take(&mut self.value);
                digits.clear();
                push_integer(negative, magnitude, &mut digits);
                let result = self.add_field(Field { kind: Kind::Number, bytes: &digits }, column);
                self.value = digits;
                return result;
            }
            _ => pack_integer(negative, magnitude, &mut self.keys.bytes),
        }
        Ok(())
    }

    /// Adds `sources` of `row` as the columns from `column` on.
    #[inline]
    pub fn copy_fields(
        &mut self,
        row: Row,
        mut sources: Range<usize>,
        mut column: usize,
    ) -> Result {
        while !sources.is_empty() {
            let mut count = 1;
            if let Some(&ColumnRoute::Data { index, run_len }) = self.routes.get(column) {
                count = run_len.min(sources.len());
                let run = sources.start..sources.start + count;
                self.encoder.encode_row(row, run, index, &mut self.data.bytes)?;
            } else {
                self.add_field(row.field(sources.start), column)?;
            }
            (sources.start, column) = (sources.start + count, column + count);
        }
        Ok(())
    }

    /// Ends the open row.
    #[inline]
    pub fn close_row(&mut self) -> Result {
        self.encoder.close_row(self.data.end(), &mut self.data.bytes)?;
        self.data.commit_row();
        self.keys.commit_row();
        Ok(())
    }

    /// Adds whole `rows` of `columns` that [`Layout::encoder`] encoded.
    pub fn add_encoded_rows(
        &mut self,
        rows: &RowBuffer,
        columns: &[Column],
        scanner: &mut dyn RowScanner,
    ) -> Result {
        if let Encoding::Delimited(delimiter) = self.encoder.encoding() {
            scanner.scan(&rows.bytes, delimiter);
            return self.add_scanned_rows(rows.get_rows(), columns, scanner);
        }
        rows.get_rows().iter().try_for_each(|row| {
            self.open_row();
            let (mut field_count, mut unread) = (0, row);
            while let Some((field, rest)) = split_field(unread) {
                match field {
                    PackedField::Text(field) => self.add_field(field, field_count)?,
                    // Only data columns have binary fields.
                    #[cfg(feature = "parquet")]
                    _ => self.data.bytes.append(&unread[..unread.len() - rest.len()]),
                }
                (field_count, unread) = (field_count + 1, rest);
            }
            if field_count != columns.len() {
                return Err(create_field_count_error(field_count, columns));
            }
            self.close_row()
        })
    }

    fn add_scanned_rows(
        &mut self,
        rows: Rows,
        columns: &[Column],
        scanner: &dyn RowScanner,
    ) -> Result {
        let (text, mut field_ends) = (rows.bytes(), scanner.get_field_ends());
        let (mut start, mut value) = (0, Buffer::default());
        for row in rows.iter() {
            let row_end = start + row.len();
            if field_ends.get(columns.len() - 1).is_none_or(|&end| end as usize + 1 != row_end) {
                let field_count = field_ends.partition_point(|&end| (end as usize) < row_end);
                return Err(create_field_count_error(field_count, columns));
            }
            self.open_row();
            let mut column = 0;
            while let Some(&route) = self.routes.get(column) {
                column += if let ColumnRoute::Data { run_len, .. } = route { run_len } else { 1 };
                let end = field_ends[column - 1] as usize;
                match route {
                    ColumnRoute::Data { .. } => self.data.bytes.append_fragment(&text[start..=end]),
                    _ if text[start] == b'"' => {
                        value.clear();
                        scanner.decode_field(text, start..end, &mut value);
                        self.add_field(Field::text(&value), column - 1)?;
                    }
                    _ => self.add_field(Field::text(&text[start..end]), column - 1)?,
                }
                start = end + 1;
            }
            field_ends = &field_ends[column..];
            self.close_row()?;
        }
        Ok(())
    }

    /// Returns the size of the closed rows and their keys, in bytes.
    #[inline]
    pub fn get_buffered_bytes(&self) -> usize {
        self.data.end() + self.keys.end()
    }

    /// Returns the closed rows and their keys.
    pub fn get_rows(&self) -> (Rows<'_>, PartitionKeys<'_>) {
        let is_empty_text_null = matches!(self.encoder.encoding(), Encoding::Delimited(_));
        let keys = self.keys.get_rows();
        (self.data.get_rows(), PartitionKeys { keys, levels: &self.levels, is_empty_text_null })
    }

    /// Removes all rows.
    pub fn clear(&mut self) {
        self.data.clear();
        self.keys.clear();
    }
}

/// Returns the directory value for `field` of the column `name`. A truncated time is formatted in
/// `text`.
#[inline]
fn convert_key<'a>(
    field: Field<'a>,
    name: &str,
    unit: Option<TimeUnit>,
    text: &'a mut Buffer,
) -> Result<Field<'a>> {
    let (Some(unit), Some(time)) = (unit, field.get()) else { return Ok(field) };
    let start = unit.truncate(ValueRef::Text(time)).map_err(|error| error.in_column(name))?;
    text.clear();
    let kind = start.format(text);
    // Spark infers a timestamp only from a directory name with a space before the time.
    if let [.., separator @ b'T', _, _, _, _, _, _, _, _] = &mut text[..] {
        *separator = b' ';
    }
    Ok(Field { kind, bytes: text })
}
