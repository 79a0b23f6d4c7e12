//! Deserializes one field from its text.

use serde::de::value::{BorrowedStrDeserializer, SeqDeserializer};
use serde::de::{Deserialize, Deserializer, Visitor};

use super::batch::{Batch, Cell};
use super::de::RowFields;
use super::de_buffered::{buffer_number, buffer_string, is_buffering};
use super::de_text::{
    Name, SerdeResult, check_rust_decimal, deserialize_json, get_json_text, read_bool,
    read_duration, read_float, read_integer, read_str, visit_raw_json, visit_seconds_and_nanos,
};
use super::field::{Field, Kind};
use super::view::Row;
use crate::error::SerdeError;
use crate::number::integer::parse_int;
use crate::row::json::paths::find_string_source;
use crate::serde_support::cast::{self, deserialize_borrowed_str};
use crate::serde_support::type_names::{RAW_JSON, is_rust_decimal};

/// The fields of a row whose batch has text cells.
#[derive(Clone, Copy)]
pub(super) struct TextFields<'a> {
    batch: &'a Batch,
    cells: &'a [Cell],
}

impl<'a> RowFields<'a> for TextFields<'a> {
    type Field = FieldDeserializer<'a>;

    #[inline(always)]
    fn new(row: Row<'a>) -> Self {
        Self { batch: row.batch, cells: row.cells() }
    }

    #[inline(always)]
    fn get_field(self, index: usize) -> Option<Self::Field> {
        Some(FieldDeserializer { batch: self.batch, cell: self.cells.get(index)? })
    }

    #[inline(always)]
    fn is_null(self, index: usize) -> bool {
        self.cells[index].kind == Kind::Null
    }

    #[inline(always)]
    fn read_field<T: Deserialize<'a>>(field: Self::Field) -> SerdeResult<T> {
        let is_optional = cast::is_same_type::<T, Option<&str>>();
        if is_optional && field.cell.kind == Kind::Null {
            deserialize_borrowed_str(None)
        } else if is_optional || cast::is_same_type::<T, &str>() {
            deserialize_borrowed_str(Some(field.as_str()?))
        } else {
            T::deserialize(field)
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct FieldDeserializer<'a> {
    batch: &'a Batch,
    cell: &'a Cell,
}

impl<'a> FieldDeserializer<'a> {
    #[inline(always)]
    fn as_field(self) -> Field<'a> {
        self.cell.field(self.batch.text().padded())
    }

    #[inline(always)]
    fn as_bytes(self) -> &'a [u8] {
        self.as_field().bytes
    }

    /// Returns the field as UTF-8. It is small so that serde's calling code is inlined.
    #[inline(always)]
    fn as_str(self) -> SerdeResult<&'a str> {
        self.batch.checked_str(self.cell).map_or_else(|| self.validate_str(), Ok)
    }

    #[cold]
    #[inline(never)]
    fn validate_str(self) -> SerdeResult<&'a str> {
        self.batch.check_utf8();
        read_str(self.as_field())
    }

    #[cold]
    fn parse_integer_slow<I: TryFrom<u128> + TryFrom<i128>>(
        self,
        type_name: &str,
    ) -> SerdeResult<I> {
        read_integer(self.as_field(), type_name)
    }
}

macro_rules! integers {
    ($($method:ident $visit:ident $type:ty),*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> SerdeResult<V::Value> {
            visitor.$visit(match parse_int(self.as_bytes()).and_then(|n| <$type>::try_from(n).ok()) {
                Some(number) => number,
                None => self.parse_integer_slow(stringify!($type))?,
            })
        }
    )*};
}

macro_rules! nested {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> SerdeResult<V::Value> {
            deserialize_json(get_json_text(self.as_field())?, |json| json.$method($($name,)* visitor))
        }
    )*};
}

/// Defines the `Deserializer` methods that are equivalent to another one for any field.
macro_rules! forward_equivalent_methods {
    ($de:lifetime) => {
        $crate::row::de_field::forward_equivalent_methods! { $de:
            deserialize_string() => deserialize_str,
            deserialize_char() => deserialize_str,
            deserialize_identifier() => deserialize_str,
            deserialize_byte_buf() => deserialize_bytes,
            deserialize_unit_struct(Name) => deserialize_unit,
            deserialize_ignored_any() => deserialize_unit,
        }
    };
    ($de:lifetime: $($method:ident($($type:ty),*) => $target:ident,)*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<$de>>(self, $(_: $type,)* visitor: V) -> SerdeResult<V::Value> {
            self.$target(visitor)
        }
    )*};
}

pub(super) use forward_equivalent_methods;

impl<'de> Deserializer<'de> for FieldDeserializer<'de> {
    type Error = SerdeError;

    integers! {
        deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16, deserialize_i32 visit_i32 i32,
        deserialize_i64 visit_i64 i64, deserialize_i128 visit_i128 i128,
        deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32,
        deserialize_u64 visit_u64 u64, deserialize_u128 visit_u128 u128
    }
    nested! {
        deserialize_map()
        deserialize_tuple(len: usize) deserialize_tuple_struct(name: Name, len: usize)
    }
    forward_equivalent_methods!('de);

    /// Text is never coerced to a number: `0042` is not `42`.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> SerdeResult<V::Value> {
        if is_rust_decimal::<V::Value>() {
            return self.deserialize_str(visitor);
        }
        match (self.cell.kind, self.as_str().ok()) {
            (Kind::Null, _) => visitor.visit_unit(),
            (Kind::Bool, _) => self.deserialize_bool(visitor),
            (Kind::Json, _) => {
                deserialize_json(self.as_bytes(), |json| json.deserialize_any(visitor))
            }
            (_, None) => self.deserialize_bytes(visitor),
            (Kind::Text, Some(text)) if is_buffering::<V>() => {
                visitor.visit_borrowed_str(buffer_string(text)?)
            }
            (Kind::Text, Some(text)) => visitor.visit_borrowed_str(text),
            (Kind::Number, Some(text)) => match (text.parse(), text.parse()) {
                (Ok(unsigned), _) => visitor.visit_u64(unsigned),
                (_, Ok(signed)) => visitor.visit_i64(signed),
                _ if is_buffering::<V>() => {
                    buffer_number(text, read_float(self.as_field(), Some(text))?, visitor)
                }
                _ => self.deserialize_f64(visitor),
            },
        }
    }

    #[inline]
    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> SerdeResult<V::Value> {
        visitor.visit_bool(read_bool(self.as_field())?)
    }

    #[inline]
    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> SerdeResult<V::Value> {
        visitor.visit_f32(read_float(self.as_field(), self.as_str().ok())?)
    }

    #[inline]
    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> SerdeResult<V::Value> {
        visitor.visit_f64(read_float(self.as_field(), self.as_str().ok())?)
    }

    #[inline(always)]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> SerdeResult<V::Value> {
        if is_rust_decimal::<V::Value>() {
            return visitor.visit_borrowed_str(check_rust_decimal(self.as_field())?);
        }
        visitor.visit_borrowed_str(self.as_str()?)
    }

    #[inline(always)]
    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> SerdeResult<V::Value> {
        visitor.visit_borrowed_bytes(self.as_bytes())
    }

    #[inline(always)]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> SerdeResult<V::Value> {
        match self.cell.kind {
            Kind::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    #[inline]
    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> SerdeResult<V::Value> {
        visitor.visit_unit()
    }

    #[inline(always)]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: Name,
        visitor: V,
    ) -> SerdeResult<V::Value> {
        if name == RAW_JSON {
            let source = find_string_source(self.batch, self.cell);
            let field = source.map_or(self.as_field(), |bytes| Field { kind: Kind::Json, bytes });
            return visit_raw_json(field, visitor);
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: Name,
        fields: &'static [Name],
        visitor: V,
    ) -> SerdeResult<V::Value> {
        if let Some(nanos) = read_duration(self.as_field(), name, fields) {
            return visit_seconds_and_nanos(nanos, visitor);
        }
        let text = get_json_text(self.as_field())?;
        deserialize_json(text, |json| json.deserialize_struct(name, fields, visitor))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> SerdeResult<V::Value> {
        if self.cell.kind != Kind::Json && cast::is_same_type::<V::Value, Vec<u8>>() {
            return visitor.visit_seq(SeqDeserializer::new(self.as_bytes().iter().copied()));
        }
        deserialize_json(get_json_text(self.as_field())?, |json| json.deserialize_seq(visitor))
    }

    #[inline]
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: Name,
        variants: &'static [Name],
        visitor: V,
    ) -> SerdeResult<V::Value> {
        match self.as_bytes() {
            json @ [b'{', ..] => {
                deserialize_json(json, |json| json.deserialize_enum(name, variants, visitor))
            }
            _ => visitor.visit_enum(BorrowedStrDeserializer::new(self.as_str()?)),
        }
    }
}
