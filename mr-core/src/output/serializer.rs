//! Serializes a serde value as the fields of a row.

use std::fmt::{Display, NumBuffer};
use std::io::Write;

use serde::ser::{self, Impossible, Serialize, Serializer};

use super::field_sink::{FieldSink, RowSerializeError};
use super::nested_json::{AMBIGUOUS_SOME, to_json};
use crate::serde_support::cast::{as_bytes, as_optional_str, as_ref, as_str};
use crate::{Decimal, Field, Kind, Type};

/// The nesting level of a value within its row.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Depth {
    /// Lists and maps are flattened into columns.
    Row,
    /// Structs and tuples are flattened into columns.
    InTuple,
    /// A single field. Compound values become JSON.
    Field,
    /// A field that must not be NULL.
    InSome,
    /// The text of a [`Decimal`].
    InDecimal,
}

/// Passes the fields of `row` to `sink`.
#[inline(always)]
pub fn serialize_row<T: Serialize + ?Sized>(
    row: &T,
    sink: &mut impl FieldSink,
) -> Result<(), RowSerializeError> {
    serialize_at_depth(row, sink, Depth::Row)
}

/// Passes `value` to `sink` as one field.
#[inline(always)]
fn serialize_as_field<T: Serialize + ?Sized>(
    value: &T,
    sink: &mut impl FieldSink,
) -> Result<(), RowSerializeError> {
    serialize_at_depth(value, sink, Depth::Field)
}

#[inline(always)]
fn serialize_at_depth<T, C>(value: &T, sink: &mut C, depth: Depth) -> Result<(), RowSerializeError>
where
    T: Serialize + ?Sized,
    C: FieldSink,
{
    match (RowSerializer { sink, depth }).serialize_value_inline(value) {
        Err(RowSerializeError::Nested) => {
            let is_columnar = sink.is_columnar();
            add_formatted_field(sink, Kind::Json, Type::Any, |it| to_json(value, is_columnar, it))
        }
        other => other,
    }
}

/// Passes the field that `format_value` writes to an empty vector to `sink`.
fn add_formatted_field(
    sink: &mut impl FieldSink,
    kind: Kind,
    data_type: Type,
    format_value: impl FnOnce(&mut Vec<u8>) -> crate::Result,
) -> Result<(), RowSerializeError> {
    let mut text = std::mem::take(sink.get_scratch());
    text.clear();
    format_value(&mut text).map_err(RowSerializeError::Failed)?;
    sink.add_field(Field { kind, bytes: &text }, data_type);
    *sink.get_scratch() = text;
    Ok(())
}

/// The serde `Serializer` for a value at `depth` in its row.
struct RowSerializer<'c, C> {
    sink: &'c mut C,
    depth: Depth,
}

impl<C: FieldSink> RowSerializer<'_, C> {
    #[inline(always)]
    fn add_field(self, kind: Kind, bytes: &[u8], data_type: Type) -> Result<(), RowSerializeError> {
        self.sink.add_field(Field { kind, bytes }, data_type);
        Ok(())
    }

    /// Bypasses the `Serialize` impls of the most common types, which would not be inlined.
    #[inline(always)]
    fn serialize_value_inline<T: Serialize + ?Sized>(
        self,
        value: &T,
    ) -> Result<(), RowSerializeError> {
        if let Some(text) = as_optional_str(value).flatten().or(as_str(value)) {
            self.serialize_str(text)
        } else if let Some(number) = as_present(value) {
            self.serialize_i64(number)
        } else if let Some(number) = as_present(value) {
            self.serialize_u64(number)
        } else {
            value.serialize(self)
        }
    }

    /// Enters a compound value whose elements have depth `element_depth`. Fails below depth `max_depth`.
    #[inline(always)]
    fn enter_compound(
        self,
        max_depth: Depth,
        element_depth: Depth,
    ) -> Result<Self, RowSerializeError> {
        if self.depth <= max_depth {
            Ok(Self { depth: element_depth, ..self })
        } else {
            Err(RowSerializeError::Nested)
        }
    }

    /// Starts a map whose keys name columns, if it is no deeper than `max_depth`.
    fn open_map(self, max_depth: Depth) -> Result<Self, RowSerializeError> {
        let map = self.enter_compound(max_depth, Depth::Field)?;
        map.sink.open_map().map(|()| map)
    }
}

/// Returns the number in `value`, if that is an `N` or a `Some` of one.
#[inline(always)]
fn as_present<N: Copy + 'static, T: ?Sized>(value: &T) -> Option<N> {
    as_ref::<Option<N>, _>(&value).map_or(as_ref(&value).copied(), |optional| *optional)
}

macro_rules! integers {
    ($($method:ident: $integer:ty => $family:ident),*) => {$(
        #[inline(always)]
        fn $method(self, value: $integer) -> Result<(), RowSerializeError> {
            let data_type = Type::$family(<$integer>::BITS as u8);
            if <$integer>::BITS > 64 {
                let mut digits = NumBuffer::new();
                return self.add_field(Kind::Number, value.format_into(&mut digits).as_bytes(), data_type);
            }
            let value = value as i128;
            if !(value <= i64::MAX.into() && self.sink.try_add_word(value as i64, data_type)) {
                self.sink.add_integer(value < 0, value.unsigned_abs() as u64, data_type);
            }
            Ok(())
        }
    )*};
}

type Unsupported = Impossible<(), RowSerializeError>;

impl<C: FieldSink> Serializer for RowSerializer<'_, C> {
    type Ok = ();
    type Error = RowSerializeError;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeStruct = Self;
    type SerializeMap = Self;
    type SerializeTupleVariant = Unsupported;
    type SerializeStructVariant = Unsupported;

    integers! {
        serialize_i8: i8 => Int, serialize_i16: i16 => Int, serialize_i32: i32 => Int,
        serialize_i64: i64 => Int, serialize_i128: i128 => Int,
        serialize_u8: u8 => UInt, serialize_u16: u16 => UInt, serialize_u32: u32 => UInt,
        serialize_u64: u64 => UInt, serialize_u128: u128 => UInt
    }

    #[inline]
    fn serialize_bool(self, value: bool) -> Result<(), RowSerializeError> {
        self.add_field(Kind::Bool, if value { b"true" } else { b"false" }, Type::Bool)
    }

    #[inline]
    fn serialize_f32(self, value: f32) -> Result<(), RowSerializeError> {
        if self.sink.try_add_word(value.to_bits().cast_signed().into(), Type::Float(32)) {
            return Ok(());
        }
        self.add_field(Kind::Number, zmij::Buffer::new().format(value).as_bytes(), Type::Float(32))
    }

    #[inline]
    fn serialize_f64(self, value: f64) -> Result<(), RowSerializeError> {
        if self.sink.try_add_word(value.to_bits().cast_signed(), Type::Float(64)) {
            return Ok(());
        }
        self.add_field(Kind::Number, zmij::Buffer::new().format(value).as_bytes(), Type::Float(64))
    }

    fn serialize_char(self, value: char) -> Result<(), RowSerializeError> {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline(always)]
    fn serialize_str(self, value: &str) -> Result<(), RowSerializeError> {
        match self.depth {
            Depth::InDecimal => self.add_field(Kind::Number, value.as_bytes(), Type::Any),
            _ => self.add_field(Kind::Text, value.as_bytes(), Type::Text),
        }
    }

    // Bytes are usually unvalidated text, so the type is inferred from the values.
    #[inline(always)]
    fn serialize_bytes(self, value: &[u8]) -> Result<(), RowSerializeError> {
        self.add_field(Kind::Text, value, Type::Any)
    }

    #[inline]
    fn serialize_none(self) -> Result<(), RowSerializeError> {
        match self.depth {
            Depth::InSome => Err(ser::Error::custom(AMBIGUOUS_SOME)),
            _ => self.add_field(Kind::Null, &[], Type::Any),
        }
    }

    #[inline(always)]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), RowSerializeError> {
        value.serialize(Self { depth: Depth::InSome, ..self })
    }

    #[inline]
    fn serialize_unit(self) -> Result<(), RowSerializeError> {
        if self.depth <= Depth::InTuple { Ok(()) } else { self.serialize_none() }
    }

    #[inline]
    fn serialize_unit_struct(self, _: &'static str) -> Result<(), RowSerializeError> {
        self.serialize_unit()
    }

    // Its other variants may hold data, and so be JSON.
    #[inline]
    fn serialize_unit_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
    ) -> Result<(), RowSerializeError> {
        self.add_field(Kind::Text, variant.as_bytes(), Type::Any)
    }

    #[inline(always)]
    fn serialize_newtype_struct<T>(
        self,
        name: &'static str,
        value: &T,
    ) -> Result<(), RowSerializeError>
    where
        T: Serialize + ?Sized,
    {
        let depth = if name == Decimal::SERDE_NAME { Depth::InDecimal } else { self.depth };
        value.serialize(Self { depth, ..self })
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result<(), RowSerializeError> {
        let (kind, data_type) = match self.depth {
            Depth::InDecimal => (Kind::Number, Type::Any),
            _ => (Kind::Text, Type::Text),
        };
        add_formatted_field(self.sink, kind, data_type, |text| Ok(write!(text, "{value}")?))
    }

    fn serialize_newtype_variant<T>(
        self,
        _: &str,
        _: u32,
        _: &str,
        _: &T,
    ) -> Result<(), RowSerializeError>
    where
        T: Serialize + ?Sized,
    {
        Err(RowSerializeError::Nested)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        _: &str,
        _: usize,
    ) -> Result<Unsupported, RowSerializeError> {
        Err(RowSerializeError::Nested)
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        _: &str,
        _: usize,
    ) -> Result<Unsupported, RowSerializeError> {
        Err(RowSerializeError::Nested)
    }

    #[inline]
    fn serialize_seq(self, _: Option<usize>) -> Result<Self, RowSerializeError> {
        self.enter_compound(Depth::Row, Depth::Field)
    }

    #[inline(always)]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(
        self,
        items: I,
    ) -> Result<(), RowSerializeError> {
        if let Some(bytes) = as_bytes(&items) {
            return self.serialize_bytes(bytes);
        }
        let row = self.serialize_seq(None)?;
        items.into_iter().try_for_each(|item| serialize_as_field(&item, row.sink))
    }

    #[inline(always)]
    fn serialize_tuple(self, _: usize) -> Result<Self, RowSerializeError> {
        self.enter_compound(Depth::InTuple, Depth::InTuple)
    }

    #[inline(always)]
    fn serialize_tuple_struct(
        self,
        _: &'static str,
        len: usize,
    ) -> Result<Self, RowSerializeError> {
        self.serialize_tuple(len)
    }

    #[inline(always)]
    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Self, RowSerializeError> {
        // serde_json's raw values serialize as structs.
        if name.starts_with("$serde_json") {
            return Err(RowSerializeError::Nested);
        }
        self.enter_compound(Depth::InTuple, Depth::Field)
    }

    fn serialize_map(self, len: Option<usize>) -> Result<Self, RowSerializeError> {
        // A struct with `#[serde(flatten)]` serializes as a map of unknown length.
        self.open_map(if len.is_none() { Depth::InTuple } else { Depth::Row })
    }

    fn collect_map<K, V, I>(self, entries: I) -> Result<(), RowSerializeError>
    where
        K: Serialize,
        V: Serialize,
        I: IntoIterator<Item = (K, V)>,
    {
        let mut map = self.open_map(Depth::Row)?;
        for (key, value) in entries {
            ser::SerializeMap::serialize_entry(&mut map, &key, &value)?;
        }
        // A hash map's order differs from task to task.
        map.sink.sort_by_name();
        Ok(())
    }
}

macro_rules! sequences {
    ($($trait:ident::$method:ident),*) => {$(
        impl<C: FieldSink> ser::$trait for RowSerializer<'_, C> {
            type Ok = ();
            type Error = RowSerializeError;

            #[inline(always)]
            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), RowSerializeError> {
                serialize_at_depth(value, self.sink, self.depth)
            }

            #[inline(always)]
            fn end(self) -> Result<(), RowSerializeError> {
                Ok(())
            }
        }
    )*};
}

sequences! {
    SerializeSeq::serialize_element,
    SerializeTuple::serialize_element,
    SerializeTupleStruct::serialize_field
}

impl<C: FieldSink> ser::SerializeMap for RowSerializer<'_, C> {
    type Ok = ();
    type Error = RowSerializeError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), RowSerializeError> {
        serialize_as_field(key, self.sink).and_then(|()| self.sink.use_last_field_as_name())
    }

    fn serialize_value<T: Serialize + ?Sized>(
        &mut self,
        value: &T,
    ) -> Result<(), RowSerializeError> {
        serialize_as_field(value, self.sink)
    }

    fn end(self) -> Result<(), RowSerializeError> {
        Ok(())
    }
}

impl<C: FieldSink> ser::SerializeStruct for RowSerializer<'_, C> {
    type Ok = ();
    type Error = RowSerializeError;

    #[inline(always)]
    fn serialize_field<T>(&mut self, name: &'static str, value: &T) -> Result<(), RowSerializeError>
    where
        T: Serialize + ?Sized,
    {
        self.sink.set_next_name(name)?;
        serialize_as_field(value, self.sink).map_err(|error| match error {
            RowSerializeError::Failed(error) => {
                RowSerializeError::Failed(error.context(format_args!("field {name}")))
            }
            other => other,
        })
    }

    #[inline]
    fn skip_field(&mut self, name: &'static str) -> Result<(), RowSerializeError> {
        self.serialize_field(name, &())
    }

    #[inline(always)]
    fn end(self) -> Result<(), RowSerializeError> {
        Ok(())
    }
}
