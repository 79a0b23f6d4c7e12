//! Makes the rows of an output conform to the schema of the existing table that they are added to.

use std::cell::RefCell;
use std::rc::Rc;

use super::scan::declared::{check_json, format_number};
use crate::output::encoder::{Encoder, Encoding};
use crate::output::layout::{Layout, create_field_count_error};
use crate::output::packed::{PackedField, split_field};
use crate::output::partitioner::RowScanner;
use crate::output::rows::{Chunk, RowBuffer, Rows, Sink};
use crate::output::table_columns::{TableColumns, create_mismatch_error};
use crate::{Batch, Buffer, Column, CsvRowScanner, Field, Kind, Result, Type};

/// A sink that puts the fields of the main output in the table's order, and rejects the numbers that
/// a writer would alter to fit the table's types.
pub struct ConformingSink {
    inner: Rc<RefCell<dyn Sink>>,
    table: TableColumns,
    encoding: Encoding,
    /// The columns from which the next four fields were derived.
    source_columns: Vec<Column>,
    /// The index in `source_columns` of each of `columns`.
    order: Vec<usize>,
    columns: Vec<Column>,
    encoder: Encoder,
    /// The indexes in `source_columns` of those whose values [`is_preserved`] checks.
    checked_indexes: Vec<usize>,
    reordered: RowBuffer,
    scanner: CsvRowScanner,
    scratch: Buffer,
}

impl ConformingSink {
    /// Returns `inner` itself unless `layout` has table columns.
    pub fn wrap(inner: Rc<RefCell<dyn Sink>>, layout: &Layout) -> Rc<RefCell<dyn Sink>> {
        let (table, encoding) = (layout.table_columns.clone(), layout.encoding());
        if table.is_empty() {
            return inner;
        }
        Rc::new(RefCell::new(Self {
            inner,
            table,
            encoding,
            source_columns: Vec::new(),
            order: Vec::new(),
            columns: Vec::new(),
            encoder: Encoder::new(encoding, &[]),
            checked_indexes: Vec::new(),
            reordered: RowBuffer::default(),
            scanner: CsvRowScanner::default(),
            scratch: Buffer::default(),
        }))
    }

    fn set_source_columns(&mut self, columns: &[Column]) {
        if self.source_columns == columns {
            return;
        }
        let is_checked = |&index: &usize| {
            let column = self.table.find_typed_column(&columns[index].name);
            column.is_some_and(|it| it.data_type.is_numeric() || it.data_type.is_nested())
        };
        self.checked_indexes = (0..columns.len()).filter(is_checked).collect();
        self.order = self.table.compute_order(columns);
        self.columns = self.table.sort_columns(columns);
        self.encoder = Encoder::new(self.encoding, &self.columns);
        self.source_columns = columns.to_vec();
    }

    /// Checks the values of packed `rows`, and reorders their fields if `is_reordered`.
    fn conform_packed_rows(&mut self, rows: Rows, is_reordered: bool) -> Result {
        let mut fields = Vec::new();
        for mut unread in rows.iter() {
            fields.clear();
            while let Some((field, rest)) = split_field(unread) {
                fields.push((field, &unread[..unread.len() - rest.len()]));
                unread = rest;
            }
            if fields.len() != self.order.len() {
                return Err(create_field_count_error(fields.len(), &self.source_columns));
            }
            for &index in &self.checked_indexes {
                let column = &self.source_columns[index];
                if let PackedField::Text(field) = fields[index].0
                    && !is_preserved(field, column.data_type, &mut self.scratch)
                {
                    return Err(create_mismatch_error(field.bytes, column));
                }
            }
            if is_reordered {
                self.order.iter().for_each(|&index| self.reordered.bytes.append(fields[index].1));
                self.reordered.commit_row();
            }
        }
        Ok(())
    }

    /// Decodes and encodes each field, because its quoting depends on its position.
    fn reorder_delimited_rows(&mut self, rows: Rows, delimiter: u8) -> Result {
        let Self { scanner, scratch: text, order, .. } = self;
        text.clear();
        text.append(rows.bytes());
        scanner.scan(text, delimiter);
        let mut field_ends = scanner.get_field_ends().iter().map(|&end| end as usize);
        let (mut values, mut ranges, mut start) = (Buffer::default(), Vec::new(), 0);
        for row in rows.iter() {
            let row_end = start + row.len();
            values.clear();
            ranges.clear();
            while start < row_end
                && let Some(end) = field_ends.next()
            {
                let value_start = values.len();
                scanner.decode_field(text, start..end, &mut values);
                ranges.push(value_start..values.len());
                start = end + 1;
            }
            if ranges.len() != order.len() || start != row_end {
                return Err(create_field_count_error(ranges.len(), &self.source_columns));
            }
            let fields = order.iter().map(|&index| Field::text(&values[ranges[index].clone()]));
            self.encoder.encode_whole(fields, &mut self.reordered.bytes)?;
            self.reordered.commit_row();
        }
        Ok(())
    }
}

impl Sink for ConformingSink {
    fn write(&mut self, chunk: Chunk<'_>) -> Result {
        if !chunk.name.is_empty() {
            return self.inner.borrow_mut().write(chunk);
        }
        self.set_source_columns(chunk.columns);
        self.reordered.clear();
        let is_reordered = !self.order.is_sorted();
        match self.encoding {
            Encoding::Delimited(delimiter) if is_reordered => {
                self.reorder_delimited_rows(chunk.rows, delimiter)?;
            }
            Encoding::Packed if is_reordered || !self.checked_indexes.is_empty() => {
                self.conform_packed_rows(chunk.rows, is_reordered)?;
            }
            _ => return self.inner.borrow_mut().write(chunk),
        }
        let rows = if is_reordered { self.reordered.get_rows() } else { chunk.rows };
        self.inner.borrow_mut().write(Chunk { columns: &self.columns, rows, ..chunk })
    }

    fn try_write_batch(&mut self, name: &str, columns: &[Column], batch: &Batch) -> Result<bool> {
        if name.is_empty() {
            self.set_source_columns(columns);
            let is_column_preserved = |&index: &usize| {
                let data_type = columns[index].data_type;
                let check_field =
                    |field: Field| is_preserved(field, data_type, &mut self.scratch).then_some(());
                batch.columns()[index].data_type == data_type
                    || batch.visit_fields(index, check_field).is_some()
            };
            if !(self.order.is_sorted() && self.checked_indexes.iter().all(is_column_preserved)) {
                return Ok(false);
            }
        }
        self.inner.borrow_mut().try_write_batch(name, columns, batch)
    }

    fn adjust_columns(&self, name: &str, columns: &mut [Column]) {
        self.inner.borrow().adjust_columns(name, columns);
    }

    fn create_row_scanner(&self) -> Option<Box<dyn RowScanner>> {
        self.inner.borrow().create_row_scanner()
    }
}

/// False if `data_type` would round `field` to a float, or drop the leading zero of a code such as
/// `0042`. The writer rejects all other values that the type cannot hold.
#[inline]
fn is_preserved(Field { kind, bytes: text }: Field, data_type: Type, scratch: &mut Buffer) -> bool {
    match data_type {
        _ if kind == Kind::Null => true,
        _ if data_type.is_nested() => {
            serde_json::from_slice(text).is_ok_and(|json| check_json(json, data_type).is_some())
        }
        _ if matches!(text, [b'0', b'0'..=b'9', ..]) => false,
        Type::Float(_) => {
            scratch.clear();
            format_number(text, data_type, scratch).is_some()
        }
        _ => true,
    }
}
