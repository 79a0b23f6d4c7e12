//! Deserializes a row of any format.

use std::marker::PhantomData;

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, Error as _, MapAccess, SeqAccess, Visitor,
};

use super::batch::Batch;
use super::de_directories::WithDirectoryColumns;
use super::de_field::TextFields;
use super::de_text::{Name, SerdeResult, deserialize_json};
use super::de_tuple::visit_tuple;
use super::view::Row;
use crate::error::{Error, SerdeError};
use crate::schema::names;
use crate::schema::resolver::search_names;
use crate::serde_support::cast;
use crate::{Setting, message};

/// Deserializes `row`, from its text cells or its Arrow columns.
#[inline(always)]
pub(super) fn deserialize_row<'a, T: Deserialize<'a>>(row: Row<'a>) -> SerdeResult<T> {
    #[cfg(feature = "parquet")]
    if row.batch.get_arrow_slots().is_some() {
        // If the call returned the record, the record of a text row would be stored to memory too.
        let mut record = None;
        deserialize_arrow_row(row.batch, row.index, &mut record)?;
        return Ok(record.expect("deserialize_arrow_row sets the record unless it fails"));
    }
    T::deserialize(RowDeserializer::<TextFields>(row, PhantomData))
}

#[cfg(feature = "parquet")]
#[inline(never)]
fn deserialize_arrow_row<'a, T: Deserialize<'a>>(
    batch: &'a Batch,
    index: usize,
    record: &mut Option<T>,
) -> SerdeResult<()> {
    use super::arrow::de_source::ArrowFields;
    let row = RowDeserializer::<ArrowFields>(Row { batch, index }, PhantomData);
    *record = Some(T::deserialize(row)?);
    Ok(())
}

/// Fails if [`deserialize_row`] would.
pub(super) fn check_row<'a, T: Deserialize<'a>>(row: Row<'a>) -> SerdeResult<()> {
    #[cfg(feature = "parquet")]
    if row.batch.get_arrow_slots().is_some() {
        return deserialize_arrow_row::<T>(row.batch, row.index, &mut None);
    }
    T::deserialize(RowDeserializer::<CheckedFields>(row, PhantomData)).map(drop)
}

/// [`TextFields`] as another type, so that [`check_row`] instantiates its own copy of a record's
/// `Deserialize` code. The map loop then stays the only caller of its copy, and inlines it.
#[derive(Clone, Copy)]
struct CheckedFields<'a>(TextFields<'a>);

impl<'a> RowFields<'a> for CheckedFields<'a> {
    type Field = <TextFields<'a> as RowFields<'a>>::Field;

    fn new(row: Row<'a>) -> Self {
        Self(TextFields::new(row))
    }

    fn get_field(self, index: usize) -> Option<Self::Field> {
        self.0.get_field(index)
    }

    fn is_null(self, index: usize) -> bool {
        self.0.is_null(index)
    }
}

/// The fields of one row, in one of the representations of a [`Batch`].
pub(super) trait RowFields<'a>: Copy {
    type Field: Deserializer<'a, Error = SerdeError>;

    fn new(row: Row<'a>) -> Self;

    fn get_field(self, index: usize) -> Option<Self::Field>;

    fn is_null(self, index: usize) -> bool;

    /// Equivalent to `T::deserialize`. An implementation may add fast paths for some types.
    #[inline(always)]
    fn read_field<T: Deserialize<'a>>(field: Self::Field) -> SerdeResult<T> {
        T::deserialize(field)
    }
}

struct RowDeserializer<'a, F>(Row<'a>, PhantomData<F>);

impl<'a, F: RowFields<'a>> RowDeserializer<'a, F> {
    /// Returns the deserializer of the row's only field.
    #[inline(always)]
    fn get_single_field(self) -> SerdeResult<F::Field> {
        match F::new(self.0).get_field(0) {
            Some(field) if self.0.len() == 1 => Ok(field),
            _ => Err(create_column_count_error(self.0.batch)),
        }
    }
}

// Functions that are not inlined take a batch and an index. A `Row` argument would be spilled to
// the stack for every record.

/// A usage error, not a bad record: every row of the file would fail.
#[cold]
fn create_column_count_error(batch: &Batch) -> SerdeError {
    let columns = names::format_list(batch.columns().iter().map(|column| &*column.name));
    SerdeError(Error::usage(message!(
        "the job reads lines or single values, and the file has the columns {columns}; \
         select one with {}",
        Setting::RecordType
    )))
}

/// Whether the column names equal `fields`. The result is cached per batch.
#[inline(always)]
pub(super) fn has_columns(batch: &Batch, fields: &'static [Name]) -> bool {
    let id = (fields.as_ptr().addr(), fields.len());
    batch.matched_fields.get() == id || compare_columns(batch, fields, id)
}

#[cold]
fn compare_columns(batch: &Batch, fields: &[Name], id: (usize, usize)) -> bool {
    let names = batch.layout.columns.iter().map(|column| &column.name);
    let is_match = !batch.layout.is_whole_json && names.eq(fields);
    if is_match {
        batch.matched_fields.set(id);
    }
    is_match
}

/// Visits a row as a map. A column that matches one of `field_names` takes that name's letter case.
#[inline(never)]
fn visit_by_name<'a, F: RowFields<'a>, V: Visitor<'a>>(
    batch: &'a Batch,
    index: usize,
    field_names: &'static [Name],
    visitor: V,
) -> SerdeResult<V::Value> {
    let row = batch.row(index);
    let fields = RowAccess { field_names, ..RowAccess::<F>::new(row) };
    match batch.layout.is_whole_json {
        true if row.is_empty() => deserialize_json(row.raw(), |json| json.deserialize_map(visitor)),
        true => deserialize_json(row.raw(), |json| {
            json.deserialize_map(WithDirectoryColumns::new(visitor, row, fields))
        }),
        false => visitor.visit_map(fields),
    }
}

macro_rules! single_value {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> SerdeResult<V::Value> {
            self.get_single_field()?.$method($($name,)* visitor)
        }
    )*};
}

impl<'de, F: RowFields<'de>> Deserializer<'de> for RowDeserializer<'de, F> {
    type Error = SerdeError;

    single_value! {
        deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_identifier() deserialize_enum(name: Name, variants: &'static [Name])
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> SerdeResult<V::Value> {
        visit_by_name::<F, V>(self.0.batch, self.0.index, &[], visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> SerdeResult<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> SerdeResult<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: Name,
        visitor: V,
    ) -> SerdeResult<V::Value> {
        visitor.visit_unit()
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> SerdeResult<V::Value> {
        let is_null = self.0.len() == 1 && F::new(self.0).is_null(0);
        if is_null { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: Name,
        visitor: V,
    ) -> SerdeResult<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> SerdeResult<V::Value> {
        if cast::is_same_type::<V::Value, Vec<u8>>() {
            return self.get_single_field()?.deserialize_seq(visitor);
        }
        visitor.visit_seq(RowAccess::<F>::new(self.0))
    }

    #[inline(always)]
    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> SerdeResult<V::Value> {
        visit_tuple::<F, V>(self.0, len, visitor)
    }

    #[inline(always)]
    fn deserialize_tuple_struct<V>(self, _: Name, len: usize, visitor: V) -> SerdeResult<V::Value>
    where
        V: Visitor<'de>,
    {
        self.deserialize_tuple(len, visitor)
    }

    #[inline(always)]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: Name,
        fields: &'static [Name],
        visitor: V,
    ) -> SerdeResult<V::Value> {
        if self.0.len() != fields.len() || !has_columns(self.0.batch, fields) {
            return visit_by_name::<F, V>(self.0.batch, self.0.index, fields, visitor);
        }
        visit_struct_fields(RowAccess::<F>::new(self.0), visitor)
    }

    serde::forward_to_deserialize_any!(map);
}

/// Sequential access to a row's fields.
pub(super) struct RowAccess<'a, F> {
    pub(super) batch: &'a Batch,
    pub(super) fields: F,
    pub(super) next: usize,
    pub(super) field_names: &'static [Name],
}

impl<'a, F: RowFields<'a>> RowAccess<'a, F> {
    #[inline(always)]
    pub(super) fn new(row: Row<'a>) -> Self {
        Self { batch: row.batch, fields: F::new(row), next: 0, field_names: &[] }
    }

    /// Reads the next field, if there is one.
    #[inline(always)]
    pub(super) fn read<T>(
        &mut self,
        read: impl FnOnce(F::Field) -> SerdeResult<T>,
    ) -> SerdeResult<Option<T>> {
        let (batch, index) = (self.batch, self.next);
        let Some(field) = self.fields.get_field(index) else { return Ok(None) };
        self.next += 1;
        match read(field) {
            Ok(value) => Ok(Some(value)),
            Err(error) => Err(add_column(error, batch, index)),
        }
    }
}

#[cold]
fn add_column(error: SerdeError, batch: &Batch, index: usize) -> SerdeError {
    SerdeError(error.0.in_column(&batch.layout.columns[index].name))
}

impl<'de, F: RowFields<'de>> SeqAccess<'de> for RowAccess<'de, F> {
    type Error = SerdeError;

    #[inline(always)]
    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> SerdeResult<Option<T::Value>> {
        self.read(
            #[inline(always)]
            |field| seed.deserialize(field),
        )
    }

    #[inline(always)]
    fn next_element<T: Deserialize<'de>>(&mut self) -> SerdeResult<Option<T>> {
        self.read(F::read_field)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.batch.width - self.next)
    }
}

impl<'de, F: RowFields<'de>> MapAccess<'de> for RowAccess<'de, F> {
    type Error = SerdeError;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> SerdeResult<Option<K::Value>> {
        let Some(column) = self.batch.columns().get(self.next) else { return Ok(None) };
        let name_index = search_names(self.field_names.iter().copied(), &column.name);
        let name = name_index.map_or(column.name.as_str(), |index| self.field_names[index]);
        seed.deserialize(BorrowedStrDeserializer::new(name)).map(Some)
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> SerdeResult<T::Value> {
        self.next_element_seed(seed)?.ok_or_else(|| SerdeError::custom("no more fields"))
    }
}

/// Visits the next fields of `row` as those of a struct, in order.
#[inline(always)]
pub(super) fn visit_struct_fields<'a, F: RowFields<'a>, V: Visitor<'a>>(
    row: RowAccess<'a, F>,
    visitor: V,
) -> SerdeResult<V::Value> {
    let mut deferred_error = None;
    let members = StructAccess { row, deferred_error: &mut deferred_error };
    visitor.visit_seq(members).map_err(|error| deferred_error.unwrap_or(error))
}

/// Sequential access to a struct's fields. The error for a NULL in a non-optional member is
/// deferred, so that the member's `#[serde(default)]` applies if it has one.
struct StructAccess<'a, 'w, F> {
    row: RowAccess<'a, F>,
    /// The error of the last failed field, if that field was NULL.
    deferred_error: &'w mut Option<SerdeError>,
}

impl<'de, F: RowFields<'de>> SeqAccess<'de> for StructAccess<'de, '_, F> {
    type Error = SerdeError;

    #[inline(always)]
    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> SerdeResult<Option<T::Value>> {
        self.row.next_element_seed(seed).or_else(|error| self.defer_error(error))
    }

    #[inline(always)]
    fn next_element<T: Deserialize<'de>>(&mut self) -> SerdeResult<Option<T>> {
        self.row.next_element().or_else(|error| self.defer_error(error))
    }
}

impl<'a, F: RowFields<'a>> StructAccess<'a, '_, F> {
    #[inline(always)]
    fn defer_error<T>(&mut self, error: SerdeError) -> SerdeResult<Option<T>> {
        defer_error(error, self.row.fields.is_null(self.row.next - 1), self.deferred_error)
            .map(|()| None)
    }
}

/// Stores `error` in `deferred_error` if its field is NULL, and otherwise returns it.
#[cold]
pub(super) fn defer_error(
    error: SerdeError,
    is_null: bool,
    deferred_error: &mut Option<SerdeError>,
) -> SerdeResult<()> {
    *deferred_error = None;
    match is_null {
        true => *deferred_error = Some(error),
        false => return Err(error),
    }
    Ok(())
}
