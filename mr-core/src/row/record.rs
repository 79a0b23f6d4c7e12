//! A mapper's input type, and the inference of its required columns from `Deserialize`.

use std::cell::Cell;
use std::ops::Range;

use serde::de::value::{Error as TraceError, MapDeserializer};
use serde::de::{Deserialize, Deserializer, Error as _, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;

use super::batch::Batch;
use super::de::{check_row, deserialize_row};
use super::de_buffered::Passes;
use super::view::Row;
use crate::error::{Error, ErrorKind, Result};
use crate::serde_support::cast;

/// A type that input records are read as: a [`Row`], or anything that is `Deserialize`.
pub trait Record<'a>: Sized {
    /// For a type that holds many records, the function that reads a range of a batch's rows.
    #[doc(hidden)]
    #[expect(clippy::type_complexity)]
    const FROM_ROWS: Option<fn(&'a Batch, Range<usize>) -> Result<Self>> = None;

    /// Whether [`read_ahead`](Self::read_ahead) may return records.
    #[doc(hidden)]
    const CAN_READ_AHEAD: bool = false;

    /// Returns the columns that the type requires.
    fn shape() -> Shape;

    /// Reads a row. Fails with a [bad record](Error::bad_record) that names the column.
    fn from_row(row: Row<'a>) -> Result<Self>;

    /// Fails if [`from_row`](Self::from_row) would. A type that holds many records accepts any row.
    #[doc(hidden)]
    fn check_row(row: Row<'a>) -> Result {
        if Self::FROM_ROWS.is_some() { Ok(()) } else { Self::from_row(row).map(drop) }
    }

    /// Returns the records of some consecutive rows from `first_row` on, if that is faster than
    /// [`from_row`](Self::from_row). Moving a record just after its fields are written stalls on
    /// store forwarding.
    #[doc(hidden)]
    #[inline(always)]
    fn read_ahead(_batch: &'a Batch, _first_row: usize) -> Vec<Self> {
        Vec::new()
    }
}

/// The columns that a [`Record`] requires of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// One value per line: `&str`, `&[u8]`, `String` or another scalar.
    Line,
    /// The columns of these names: a struct.
    Named(&'static [&'static str]),
    /// All columns, by name: a map, or a struct with `flatten` or `alias`.
    Map,
    /// Columns by position: a [`Row`], a tuple or a list.
    Any,
}

impl<'a> Record<'a> for Row<'a> {
    fn shape() -> Shape {
        Shape::Any
    }

    #[inline(always)]
    fn from_row(row: Row<'a>) -> Result<Self> {
        Ok(row)
    }
}

/// A mapper's input that is read as `T`, and keeps the record's [raw](Row::raw) text. Only the
/// fields of `T` are decoded.
///
/// Emit `raw` as a value of type `&[u8]` to shuffle the record, and pass that of a JSON record to
/// [`Output::write_json`](crate::Output::write_json) to write it unchanged.
///
/// ```
/// # use mr_core::{Emit, Mapper, Result, WithRaw};
/// #[derive(serde::Deserialize)]
/// struct Document<'a> {
///     #[serde(rename = "meta.language")]
///     language: &'a str,
/// }
///
/// #[derive(Clone)]
/// struct Norwegian;
///
/// impl Mapper for Norwegian {
///     type In<'a> = WithRaw<'a, Document<'a>>;
///     type Key<'a> = ();
///     type Value<'a> = ();
///
///     fn map(&mut self, input: Self::In<'_>, out: &mut impl Emit<Self>) -> Result {
///         if input.record.language == "no" { out.output().write_json(input.raw) } else { Ok(()) }
///     }
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct WithRaw<'a, T> {
    /// The typed record.
    pub record: T,
    /// The record's text without its line end. It is empty in a binary format, and has no
    /// directory columns.
    pub raw: &'a [u8],
}

impl<'a, T: Record<'a>> Record<'a> for WithRaw<'a, T> {
    fn shape() -> Shape {
        T::shape()
    }

    #[inline(always)]
    fn from_row(row: Row<'a>) -> Result<Self> {
        Ok(Self { record: T::from_row(row)?, raw: row.raw() })
    }

    fn check_row(row: Row<'a>) -> Result {
        T::check_row(row)
    }
}

impl<'a, T: Deserialize<'a>> Record<'a> for T {
    const CAN_READ_AHEAD: bool = cfg!(feature = "parquet");

    fn shape() -> Shape {
        let shape = Cell::new(Shape::Line);
        let _ = T::deserialize(ShapeTracer(&shape));
        shape.get()
    }

    #[inline(always)]
    fn from_row(row: Row<'a>) -> Result<Self> {
        // A cold function for further passes would keep `T::deserialize` from being inlined.
        let mut passes = Passes::default();
        loop {
            match deserialize_row(row) {
                Ok(record) if passes.accept_record() => return Ok(record),
                Ok(_) => {}
                Err(error) => passes.handle_error(error).map_err(|it| to_bad_record(it.0))?,
            }
        }
    }

    fn check_row(row: Row<'a>) -> Result {
        let mut passes = Passes::default();
        loop {
            match check_row::<T>(row) {
                Ok(()) if passes.accept_record() => return Ok(()),
                Ok(()) => {}
                Err(error) => passes.handle_error(error).map_err(|it| to_bad_record(it.0))?,
            }
        }
    }

    #[cfg(feature = "parquet")]
    #[inline(never)]
    fn read_ahead(batch: &'a Batch, first_row: usize) -> Vec<Self> {
        super::arrow::de_direct::read_records(batch, first_row)
    }
}

#[cold]
fn to_bad_record(error: Error) -> Error {
    if *error.kind() == ErrorKind::Usage { error } else { error.with_kind(ErrorKind::BadRecord) }
}

/// Deserializes a row like [`Record::from_row`], and passes it to `consume` by reference. Moving it
/// would cause a store-forwarding stall.
#[doc(hidden)]
#[inline(always)]
pub fn with_record<'a, T: Deserialize<'a>, R>(
    row: Row<'a>,
    consume: impl FnOnce(&T) -> Result<R>,
) -> Result<R> {
    let mut passes = Passes::default();
    loop {
        match deserialize_row(row) {
            Ok(ref record) if passes.accept_record() => {
                drop(passes);
                return consume(record);
            }
            Ok(_) => {}
            Err(error) => passes.handle_error(error).map_err(|it| to_bad_record(it.0))?,
        }
    }
}

/// A deserializer that records the first method called on it, and then fails.
struct ShapeTracer<'s>(&'s Cell<Shape>);

impl ShapeTracer<'_> {
    fn record_shape<T>(self, shape: Shape) -> Result<T, TraceError> {
        self.0.set(shape);
        Err(TraceError::custom(""))
    }
}

macro_rules! trace {
    ($shape:expr => $($method:ident($($argument:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $argument,)* _: V) -> Result<V::Value, TraceError> {
            self.record_shape($shape)
        }
    )*};
}

type Name = &'static str;

impl<'de> Deserializer<'de> for ShapeTracer<'_> {
    type Error = TraceError;

    trace!(Shape::Map => deserialize_any() deserialize_map());
    trace!(Shape::Any => deserialize_tuple(usize) deserialize_tuple_struct(Name, usize));
    trace!(Shape::Line =>
        deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_unit() deserialize_unit_struct(Name) deserialize_enum(Name, &'static [Name])
        deserialize_identifier() deserialize_ignored_any()
    );

    fn deserialize_seq<V: Visitor<'de>>(self, _: V) -> Result<V::Value, TraceError> {
        self.record_shape(if cast::is_same_type::<V::Value, Vec<u8>>() {
            Shape::Line
        } else {
            Shape::Any
        })
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TraceError> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V>(self, _: Name, visitor: V) -> Result<V::Value, TraceError>
    where
        V: Visitor<'de>,
    {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: Name,
        fields: &'static [Name],
        visitor: V,
    ) -> Result<V::Value, TraceError> {
        // `fields` lists aliases too, which would shift the columns. There are none if the struct
        // has a field with the last name's index.
        let exists = Cell::new(fields.is_empty());
        let last = fields.len().saturating_sub(1) as u64;
        let _ = visitor.visit_map(MapDeserializer::new([(last, FieldProbe(&exists))].into_iter()));
        self.record_shape(if exists.get() { Shape::Named(fields) } else { Shape::Map })
    }
}

/// A value that records whether it is deserialized or ignored.
struct FieldProbe<'s>(&'s Cell<bool>);

impl<'de> IntoDeserializer<'de> for FieldProbe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for FieldProbe<'_> {
    type Error = TraceError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TraceError> {
        self.0.set(true);
        self.deserialize_ignored_any(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, TraceError> {
        Err(TraceError::custom(""))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier
    }
}
