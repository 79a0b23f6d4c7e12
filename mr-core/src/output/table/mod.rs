//! [`Output`], the table that mappers and reducers write rows to.
//!
//! [`RowWriter`] writes any row. [`Output::write`] first tries [`UnquotedRowWriter`], a fast path
//! for serde values, and collects fields that are not in column order in a [`BufferedRow`].

mod batches;
#[cfg(feature = "parquet")]
mod field_types;
pub(super) mod json_rows;
mod partitioning;
#[cfg(feature = "parquet")]
mod pinned_batch;
pub(crate) mod row_writer;
pub(crate) mod unquoted_row;

use std::cell::RefCell;
use std::rc::Rc;

use serde::Serialize;

use self::partitioning::OutputPartitioning;
use self::row_writer::RowWriter;
use self::unquoted_row::UnquotedRowWriter;
use super::buffered_row::BufferedRow;
use super::encoder::{Encoder, Encoding};
use super::field_sink::RowSerializeError;
use super::layout::{Layout, create_field_count_error, create_undeclared_output_error};
use super::packed::Fields;
use super::rows::{Chunk, RowBuffer, Rows, Sink};
use super::serializer::serialize_row;
use super::table_columns::TableColumns;
use super::unquoted_field::UnquotedFieldWriter;
use crate::serde_support::cast::is_same_type;
use crate::{Buffer, Column, Counters, Error, Result, Type};

/// Size at which buffered rows are sent to the sink, in bytes.
const CHUNK_BYTES: usize = 256 << 10;
/// Maximum number of buffered rows. Their offsets then take at most [`CHUNK_BYTES`].
const MAX_CHUNK_ROWS: usize = CHUNK_BYTES / size_of::<usize>();

/// A task's output: a table that takes rows, with the task's counters and named outputs.
///
/// All rows of a table have the same columns, except in JSON Lines without declared columns. A row that fails is not written.
pub struct Output {
    encoder: Encoder,
    /// The fast path of `encoder`. `None` if it has none, or if the output is partitioned.
    unquoted: Option<UnquotedFieldWriter>,
    buffer: RowBuffer,
    /// Size at which `buffer` is flushed, in bytes.
    chunk_bytes: usize,
    partitioning: Option<Box<OutputPartitioning>>,
    #[cfg(feature = "parquet")]
    pinned: Option<Box<pinned_batch::PinnedBatch>>,
    /// Empty until they are declared or inferred from the first row.
    columns: Vec<Column>,
    /// The columns of the table that the rows are added to, whose types override all others.
    table_columns: TableColumns,
    /// For each column, the last struct field name that matched it. It is compared by address.
    verified_names: Vec<&'static str>,
    /// Whether the columns are named by [`RowWriter::copy`], or are still unknown.
    copies_names: bool,
    /// Whether `copies_names` is set or the output is partitioned.
    has_general_copy: bool,
    /// The columns that [`RowWriter::copy`] named in the first row, with their indexes.
    copied_columns: Vec<(usize, Column)>,
    has_header: bool,
    /// Whether the format is JSON Lines.
    is_json: bool,
    /// Whether rows may differ in their keys: the format is JSON Lines, and no columns are declared.
    has_free_keys: bool,
    /// The number of fields in the first [`RowWriter::copy`] of the row that named the columns.
    first_copy_len: usize,
    /// Whether the last row had its fields in column order, so that the next is not buffered.
    expects_column_order: bool,
    buffered_row: BufferedRow,
    #[cfg(feature = "parquet")]
    typing: field_types::ColumnTyping,
    /// Scratch space for the text of a value.
    value_scratch: Vec<u8>,
    /// Scratch space for a quoted field.
    quoted_scratch: Buffer,
    /// Scratch space for the text of a [`ValueRef`](crate::ValueRef), allocated on first use.
    text_scratch: Option<Buffer>,
    /// Scratch space for a JSON object that is parsed.
    json_scratch: Buffer,
    name: String,
    /// The type of the serde row that determined the columns.
    row_type: Option<&'static str>,
    named_outputs: Vec<Output>,
    counters: Counters,
    sink: Rc<RefCell<dyn Sink>>,
}

impl Output {
    /// Maximum memory of one table in bytes, excluding one row.
    #[doc(hidden)]
    pub const MEMORY: usize = 3 * CHUNK_BYTES;

    /// Creates an output that sends its rows to `sink`.
    #[doc(hidden)]
    pub fn new(layout: &Layout, sink: Rc<RefCell<dyn Sink>>) -> Self {
        let mut output = Self::create_table("", layout, &sink);
        let named = layout.named.iter().map(|it| Self::create_table(&it.name, &it.layout, &sink));
        output.named_outputs = named.collect();
        match sink.borrow().create_row_scanner() {
            Some(scanner) => output.with_partitioning(layout, scanner),
            None => output,
        }
    }

    fn create_table(name: &str, layout: &Layout, sink: &Rc<RefCell<dyn Sink>>) -> Self {
        let is_json = layout.encoding() == Encoding::Json;
        let (encoder, columns) = (layout.encoder(), layout.columns.clone().unwrap_or_default());
        Self {
            unquoted: encoder.unquoted.clone(),
            encoder,
            buffer: RowBuffer::default(),
            chunk_bytes: CHUNK_BYTES,
            partitioning: None,
            #[cfg(feature = "parquet")]
            pinned: None,
            verified_names: vec![""; columns.len()],
            copies_names: columns.is_empty(),
            has_general_copy: columns.is_empty(),
            copied_columns: Vec::new(),
            has_header: layout.header,
            is_json,
            has_free_keys: is_json && columns.is_empty(),
            first_copy_len: 0,
            json_scratch: Buffer::default(),
            expects_column_order: !columns.is_empty(),
            columns,
            table_columns: layout.table_columns.clone(),
            buffered_row: BufferedRow::default(),
            #[cfg(feature = "parquet")]
            typing: Default::default(),
            value_scratch: Vec::new(),
            quoted_scratch: Buffer::default(),
            text_scratch: None,
            name: name.to_owned(),
            row_type: None,
            named_outputs: Vec::new(),
            counters: Counters::default(),
            sink: sink.clone(),
        }
    }

    /// Writes a struct, a map, a tuple or a single value as a row.
    ///
    /// Structs and tuples inside a tuple are flattened into columns, and `()` adds none, so
    /// `&(key, value)` is a row. Anything nested deeper becomes JSON. `&[u8]` is text. Named
    /// fields go to the column of their name.
    #[inline]
    pub fn write<T: Serialize + ?Sized>(&mut self, row: &T) -> Result {
        // Inlined, a wide row would make its caller too large to be inlined in turn.
        if size_of_val(row) > 64 { self.write_wide_row(row) } else { self.write_row(row) }
    }

    /// Writes a key and a value as one row. If either is `()`, the other is the whole row.
    #[doc(hidden)]
    #[inline(always)]
    pub fn write_pair<K: Serialize, V: Serialize>(&mut self, key: K, value: V) -> Result {
        if is_same_type::<K, ()>() {
            self.write(&value)
        } else if is_same_type::<V, ()>() {
            self.write(&key)
        } else {
            self.write(&(key, value))
        }
    }

    #[inline(never)]
    fn write_wide_row<T: Serialize + ?Sized>(&mut self, row: &T) -> Result {
        self.write_row(row)
    }

    #[inline(always)]
    fn write_row<T: Serialize + ?Sized>(&mut self, row: &T) -> Result {
        if let Some(unquoted) = &self.unquoted
            && self.expects_column_order
        {
            self.buffer.discard_open_row();
            let remaining = self.buffer.bytes.get_spare_capacity();
            let capacity = remaining.len();
            let mut writer = UnquotedRowWriter {
                encoder: &self.encoder,
                unquoted,
                remaining,
                column: 0,
                verified_names: &self.verified_names,
                quoted_scratch: &mut self.quoted_scratch,
                value_scratch: &mut self.value_scratch,
            };
            let is_complete = serialize_row(row, &mut writer).is_ok()
                && writer.column == self.verified_names.len();
            if let (true, remaining_len @ 1..) = (is_complete, writer.remaining.len()) {
                self.buffer.bytes.advance(capacity - remaining_len);
                return self.close_row();
            }
        }
        self.write_by_field(row)
    }

    #[inline(never)]
    fn write_by_field<T: Serialize + ?Sized>(&mut self, row: &T) -> Result {
        #[cfg(feature = "parquet")]
        self.observe_field_types(row)?;
        if self.expects_column_order {
            let mut writer = self.row();
            match serialize_row(row, &mut writer) {
                Ok(()) if !writer.has_other_keys() => return writer.end(),
                Err(RowSerializeError::Failed(error)) => return Err(error),
                _ => {}
            }
        }
        self.write_by_name(row)
    }

    /// Starts a row whose fields are known only at run time.
    #[inline]
    pub fn row(&mut self) -> RowWriter<'_> {
        RowWriter::new(self)
    }

    /// Writes one row from pieces that [`encoder`](Self::encoder) encoded. They are copied without
    /// validation: from left to right they must cover each of the job's declared columns once.
    #[inline(always)]
    pub fn write_encoded(&mut self, pieces: &[&[u8]]) -> Result {
        self.open_row();
        for piece in pieces {
            self.buffer.bytes.append_fragment(piece);
        }
        if self.columns.is_empty() && self.encoder.encoding() == Encoding::Packed {
            let row = &self.buffer.bytes[self.buffer.end()..];
            self.infer_columns(Fields::new(row).count(), false)?;
        }
        self.close_row()
    }

    /// Returns the encoder of the pieces that [`write_encoded`](Self::write_encoded) takes.
    #[inline]
    pub fn encoder(&self) -> &Encoder {
        &self.encoder
    }

    /// Returns the output that the job has declared as `name`. Its files go to `OUT/name/`.
    pub fn named(&mut self, name: &str) -> Result<&mut Output> {
        match self.named_outputs.iter().position(|output| output.name == name) {
            Some(index) => Ok(&mut self.named_outputs[index]),
            None => {
                let names = self.named_outputs.iter().map(|output| &*output.name);
                Err(create_undeclared_output_error("the job", name, names))
            }
        }
    }

    /// Returns the name of each output whose columns a serde row determined, and that row's type.
    #[doc(hidden)]
    pub fn list_row_types(&self) -> Vec<(String, String)> {
        let outputs = [self].into_iter().chain(&self.named_outputs);
        outputs.filter_map(|it| Some((it.name.clone(), it.row_type?.to_owned()))).collect()
    }

    /// Adds `amount` to the run's counter `name`.
    pub fn count(&mut self, name: &str, amount: u64) {
        self.counters.add(name, amount);
    }

    /// Sends the buffered rows to the sink, and returns the counters.
    #[doc(hidden)]
    pub fn finish(mut self) -> Result<Counters> {
        self.flush()?;
        for output in self.named_outputs {
            self.counters.merge(&output.finish()?);
        }
        Ok(self.counters)
    }

    #[inline(never)]
    fn write_by_name<T: Serialize + ?Sized>(&mut self, row: &T) -> Result {
        if self.columns.is_empty() {
            self.row_type = Some(std::any::type_name::<T>());
        }
        let mut buffered = std::mem::take(&mut self.buffered_row);
        buffered.is_columnar = self.encoder.is_columnar();
        let result = buffered.fill(row).and_then(|()| self.write_buffered_row(&mut buffered));
        self.buffered_row = buffered;
        result
    }

    fn write_buffered_row(&mut self, row: &mut BufferedRow) -> Result {
        if self.keeps_own_keys(row) {
            self.expects_column_order = false;
            return self.write_own_keys(row);
        }
        if self.columns.is_empty() {
            #[cfg_attr(not(feature = "parquet"), expect(unused_mut))]
            let mut columns = row.infer_columns();
            // A row that cannot be encoded must not determine the columns.
            let encoder = Encoder::new(self.encoder.encoding(), &columns);
            encoder.encode_whole(row.iterate_fields(), &mut Buffer::default())?;
            #[cfg(feature = "parquet")]
            if self.encoder.is_columnar() {
                self.typing.set_initial_types(&mut columns);
            }
            self.set_columns(columns, row.has_names(), false);
        }
        self.expects_column_order = row.reorder_fields(&self.columns)?;
        self.row().fields(row.iterate_fields()).end()
    }

    fn set_columns(&mut self, mut columns: Vec<Column>, has_names: bool, copies_names: bool) {
        self.sink.borrow().adjust_columns(&self.name, &mut columns);
        self.table_columns.apply_types(&mut columns);
        self.encoder = self.encoder.with_columns(&columns);
        self.unquoted = self.encoder.unquoted.clone().filter(|_| self.partitioning.is_none());
        self.verified_names = vec![""; columns.len()];
        self.columns = columns;
        self.copies_names = copies_names;
        self.has_general_copy = copies_names || self.partitioning.is_some();
        self.has_header &= has_names;
        self.expects_column_order = true;
    }

    /// Infers the columns from a first row of `field_count` fields that was written without serde.
    /// Fails if the columns are already known.
    #[cold]
    fn infer_columns(&mut self, field_count: usize, has_copied_names: bool) -> Result {
        if !self.columns.is_empty() {
            return Err(create_field_count_error(field_count, &self.columns));
        }
        if self.has_partitioner() {
            return Err(Error::new(
                "cannot add rows of fields to a partitioned output of JSON objects",
            ));
        }
        let copied =
            if has_copied_names { std::mem::take(&mut self.copied_columns) } else { Vec::new() };
        let has_names = !copied.is_empty();
        self.set_columns(build_columns(field_count, &copied), has_names, has_names);
        Ok(())
    }

    #[inline(always)]
    fn open_row(&mut self) {
        self.buffer.discard_open_row();
        self.encoder.open_row(&mut self.buffer.bytes);
    }

    #[inline(always)]
    fn close_row(&mut self) -> Result {
        self.encoder.close_row(self.buffer.end(), &mut self.buffer.bytes)?;
        self.commit_row()
    }

    #[inline(always)]
    fn commit_row(&mut self) -> Result {
        self.buffer.commit_row();
        if self.buffer.end() >= self.chunk_bytes
            || self.buffer.get_row_count() >= MAX_CHUNK_ROWS - 1
        {
            return self.flush();
        }
        Ok(())
    }

    #[cold]
    fn flush(&mut self) -> Result {
        if self.partitioning.is_some() {
            return self.flush_partitioned();
        }
        let rows = self.buffer.get_rows();
        if !rows.is_empty() {
            self.send_rows(rows)?;
        }
        self.buffer.clear();
        Ok(())
    }

    fn send_rows(&self, rows: Rows) -> Result {
        let Self { name, columns, has_header: header, .. } = self;
        let chunk = Chunk { name, columns, header: *header, rows, partition_keys: None };
        self.sink.borrow_mut().write(chunk)
    }
}

/// Returns `count` columns: those in `named` at their indexes, and the others numbered from 1.
fn build_columns(count: usize, named: &[(usize, Column)]) -> Vec<Column> {
    let create_unnamed = |number: usize| Column::new(number.to_string(), Type::Any);
    let mut columns: Vec<_> = (1..=count).map(create_unnamed).collect();
    named.iter().for_each(|(index, column)| columns[*index].clone_from(column));
    columns
}
