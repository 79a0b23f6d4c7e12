//! Arrow record batches as a mapper's input.

use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal32Type, Decimal64Type, Decimal128Type};
use arrow_array::{
    Array, ArrayRef, BinaryArray, RecordBatch, RecordBatchOptions, StringArray, make_array,
};
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use crate::output::arrow::builder::ArrayBuilder;
use crate::output::arrow::row_decoder::remove_dictionaries;
use crate::{Batch, Column, Error, ErrorKind, Record, Result, Row, Shape};

/// A mapper's input of many consecutive records, as an Arrow [`RecordBatch`].
///
/// A column of a Parquet file has its Arrow type in that file, without dictionary encoding. A column
/// of another format has its declared type, or else is `Utf8`. All columns are nullable.
///
/// To reject a record, return a [bad record](Error::bad_record) error before any output. The mapper
/// then receives smaller batches of the same records, until it rejects one alone. Sampling passes
/// batches of one record.
#[derive(Clone)]
pub struct ArrowBatch<'a> {
    arrays: RecordBatch,
    source: &'a Batch,
    first_row: usize,
}

impl<'a> ArrowBatch<'a> {
    /// Returns the record at `index`, which has its file and offset. Panics if it is out of range.
    pub fn row(&self, index: usize) -> Row<'a> {
        assert!(index < self.num_rows(), "row index {index} is out of range");
        self.source.row(self.first_row + index)
    }

    fn new(source: &'a Batch, rows: Range<usize>) -> Result<Self> {
        let schema = source.get_or_create_arrow_schema(create_schema)?;
        let convert = |(slot, field): (usize, &Arc<Field>)| {
            let array = create_array(source, slot, rows.clone(), field);
            array.map_err(|error| error.with_kind(ErrorKind::BadRecord).in_column(field.name()))
        };
        let arrays = schema.fields().iter().enumerate().map(convert).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let arrays = RecordBatch::try_new_with_options(schema, arrays, &options)?;
        Ok(Self { arrays, source, first_row: rows.start })
    }
}

impl Deref for ArrowBatch<'_> {
    type Target = RecordBatch;

    fn deref(&self) -> &RecordBatch {
        &self.arrays
    }
}

impl From<ArrowBatch<'_>> for RecordBatch {
    fn from(batch: ArrowBatch<'_>) -> Self {
        batch.arrays
    }
}

impl fmt::Debug for ArrowBatch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.arrays.fmt(f)
    }
}

impl<'a> Record<'a> for ArrowBatch<'a> {
    const FROM_ROWS: Option<fn(&'a Batch, Range<usize>) -> Result<Self>> = Some(Self::new);

    fn shape() -> Shape {
        Shape::Any
    }

    fn from_row(row: Row<'a>) -> Result<Self> {
        Self::new(row.get_batch(), row.index()..row.index() + 1)
    }
}

fn create_schema(columns: &[Column]) -> Result<SchemaRef> {
    let convert = |it: &Column| Ok(remove_dictionaries(&it.to_arrow()?).with_nullable(true));
    Ok(Schema::new(columns.iter().map(convert).collect::<Result<Vec<_>>>()?).into())
}

fn create_array(batch: &Batch, slot: usize, rows: Range<usize>, field: &Field) -> Result<ArrayRef> {
    let stored = batch.get_arrow_columns().map(|it| it[slot].array().slice(rows.start, rows.len()));
    if let Some(array) = stored.and_then(|array| convert_layout(array, field.data_type())) {
        return Ok(array);
    }
    let mut builder = ArrayBuilder::new(field);
    for value in rows.map(|index| batch.row(index).field(slot)) {
        builder.append_field(value).ok_or_else(|| {
            let (text, data_type) = (value.bytes.escape_ascii(), batch.columns()[slot].data_type);
            Error::new(format_args!("\"{text}\" is not a value of the type {data_type}"))
        })?;
    }
    builder.finish()
}

/// Converts the memory layouts that the Parquet reader selects for speed to `target`. Returns `None`
/// for any other conversion.
fn convert_layout(array: ArrayRef, target: &DataType) -> Option<ArrayRef> {
    Some(match (array.data_type(), target) {
        (source, _) if source == target => array,
        (DataType::Dictionary(..), _) => {
            let dictionary = array.as_any_dictionary();
            let values = arrow_select::take::take(dictionary.values(), dictionary.keys(), None);
            convert_layout(values.ok()?, target)?
        }
        (DataType::Utf8View, DataType::Utf8) => {
            Arc::new(StringArray::from_iter(array.as_string_view()))
        }
        (DataType::BinaryView, DataType::Binary) => {
            Arc::new(BinaryArray::from_iter(array.as_binary_view()))
        }
        (DataType::Decimal32(_, scale), DataType::Decimal128(_, same)) if scale == same => {
            let wide = array.as_primitive::<Decimal32Type>().unary::<_, Decimal128Type>(i128::from);
            Arc::new(wide.with_data_type(target.clone()))
        }
        (DataType::Decimal64(_, scale), DataType::Decimal128(_, same)) if scale == same => {
            let wide = array.as_primitive::<Decimal64Type>().unary::<_, Decimal128Type>(i128::from);
            Arc::new(wide.with_data_type(target.clone()))
        }
        (DataType::Struct(_), DataType::Struct(fields)) => {
            convert_children(&array, target, fields)?
        }
        (DataType::List(_), DataType::List(child))
        | (DataType::LargeList(_), DataType::LargeList(child))
        | (DataType::Map(..), DataType::Map(child, _)) => {
            convert_children(&array, target, std::slice::from_ref(child))?
        }
        _ => return None,
    })
}

fn convert_children(
    array: &ArrayRef,
    target: &DataType,
    fields: &[Arc<Field>],
) -> Option<ArrayRef> {
    let data = array.to_data();
    let children = data.child_data().iter().zip(fields).map(|(child, field)| {
        Some(convert_layout(make_array(child.clone()), field.data_type())?.to_data())
    });
    let children = children.collect::<Option<_>>()?;
    let converted = data.into_builder().data_type(target.clone()).child_data(children);
    converted.build().ok().map(make_array)
}
