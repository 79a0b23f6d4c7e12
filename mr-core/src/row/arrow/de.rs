//! Deserializes a value of an Arrow column. If the requested type is not the value's own, the
//! value's text is converted, as in a text format.

use std::borrow::Cow;
use std::str::FromStr;

use serde::de::value::{
    BorrowedStrDeserializer, MapAccessDeserializer, MapDeserializer, SeqDeserializer,
};
use serde::de::{DeserializeSeed, Deserializer, Error as _, IntoDeserializer, SeqAccess, Visitor};

use super::de_source::ValueSource;
use super::nested::StructRef;
use crate::error::SerdeError;
use crate::number::serialization::DecimalTextVisitor;
use crate::row::de::defer_error;
use crate::row::de_buffered::{buffer_string, is_buffering};
use crate::row::de_text::{
    Name, SerdeResult, check_rust_decimal, create_type_error, deserialize_json, get_json_text,
    read_bool, read_duration, read_float, read_integer, read_str, visit_owned_raw_json,
    visit_raw_json, visit_seconds_and_nanos,
};
use crate::serde_support::cast::is_same_type;
use crate::serde_support::type_names::{RAW_JSON, is_local_time, is_rust_decimal, is_zoned};
use crate::{Buffer, Decimal, Field, Kind, ValueRef};

#[derive(Clone, Copy)]
pub(in crate::row) struct ValueDeserializer<S>(pub S);

impl<'a, S: ValueSource<'a>> ValueDeserializer<S> {
    /// Calls `read` with the value's text.
    fn read_text<T>(self, read: impl FnOnce(Field) -> SerdeResult<T>) -> SerdeResult<T> {
        let (kind, bytes) = self.0.get_text();
        read(Field { kind, bytes: &bytes })
    }

    #[inline(never)]
    fn convert_integer<I: TryFrom<u128> + TryFrom<i128>>(self, type_name: &str) -> SerdeResult<I> {
        match self.0.get_value() {
            // Parquet stores a duration as a plain integer.
            ValueRef::Duration(ticks) => {
                let count = ValueDeserializer(ValueRef::Int(ticks.count));
                count.read_text(|field| read_integer(field, type_name))
            }
            _ => self.read_text(|field| read_integer(field, type_name)),
        }
    }

    #[inline(never)]
    fn convert_float<F: FromStr>(self) -> SerdeResult<F> {
        self.read_text(|field| read_float(field, str::from_utf8(field.bytes).ok()))
    }

    #[inline(never)]
    fn convert_str(self) -> SerdeResult<Cow<'a, str>> {
        Ok(match self.0.get_text() {
            (kind, Cow::Borrowed(bytes)) => read_str(Field { kind, bytes })?.into(),
            (kind, Cow::Owned(bytes)) => read_str(Field { kind, bytes: &bytes })?.to_owned().into(),
        })
    }

    /// Returns the JSON text of a value that must be an array or an object.
    fn get_json_text(self) -> SerdeResult<&'a [u8]> {
        match self.0.get_value() {
            ValueRef::Text(bytes) | ValueRef::Bytes(bytes) | ValueRef::Json(bytes) => {
                get_json_text(Field::text(bytes))
            }
            _ => self.read_text(|field| Err(create_type_error(field, "the field's nested type"))),
        }
    }

    /// Returns the float whose shortest text has the value of this number, if there is one.
    fn convert_to_exact_float(self) -> Option<f64> {
        let float = self.convert_float::<f64>().ok()?;
        let shortest = Decimal::parse(zmij::Buffer::new().format(float).as_bytes()).ok()?;
        matches!(self.0.get_value(), ValueRef::Decimal(it) if it == shortest).then_some(float)
    }
}

impl<'a> IntoDeserializer<'a, SerdeError> for ValueDeserializer<ValueRef<'a>> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// Visits a sequence, and fails unless the visitor consumes it.
fn visit_values<'a, V: Visitor<'a>>(
    values: impl Iterator<Item = ValueRef<'a>>,
    visitor: V,
) -> SerdeResult<V::Value> {
    SeqDeserializer::new(values.map(ValueDeserializer)).deserialize_any(visitor)
}

/// Returns the entries of a map, or the fields of a struct. It is boxed so that each visitor is
/// compiled once.
fn access_entries<'a>(value: ValueRef<'a>, skips_nulls: bool) -> EntryAccess<'a> {
    let convert = move |(key, value): (ValueRef<'a>, ValueRef<'a>)| {
        let entry = (ValueDeserializer(key), ValueDeserializer(value));
        (!(skips_nulls && value.is_null())).then_some(entry)
    };
    MapDeserializer::new(match value {
        ValueRef::Map(entries) => Box::new(entries.iter().filter_map(convert)),
        ValueRef::Struct(fields) => {
            let entries = fields.iter().map(|(name, it)| (ValueRef::Text(name.as_bytes()), it));
            Box::new(entries.filter_map(convert))
        }
        _ => Box::new(std::iter::empty()),
    })
}

type NestedDeserializer<'a> = ValueDeserializer<ValueRef<'a>>;
type Entries<'a> = dyn Iterator<Item = (NestedDeserializer<'a>, NestedDeserializer<'a>)> + 'a;
type EntryAccess<'a> = MapDeserializer<'a, Box<Entries<'a>>, SerdeError>;

macro_rules! integers {
    ($($method:ident $visit:ident $type:ty),*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'a>>(self, visitor: V) -> SerdeResult<V::Value> {
            visitor.$visit(match self.0.try_get_integer().and_then(|n| <$type>::try_from(n).ok()) {
                Some(number) => number,
                None => self.convert_integer(stringify!($type))?,
            })
        }
    )*};
}

impl<'a, S: ValueSource<'a>> Deserializer<'a> for ValueDeserializer<S> {
    type Error = SerdeError;

    integers! {
        deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16, deserialize_i32 visit_i32 i32,
        deserialize_i64 visit_i64 i64, deserialize_i128 visit_i128 i128,
        deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32,
        deserialize_u64 visit_u64 u64, deserialize_u128 visit_u128 u128
    }
    crate::row::de_field::forward_equivalent_methods!('a);

    /// A decimal that no float represents is visited as a string, so that it is not rounded.
    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> SerdeResult<V::Value> {
        if is_rust_decimal::<V::Value>() {
            return self.deserialize_str(visitor);
        }
        match self.0.get_value() {
            value @ (ValueRef::Decimal(_) | ValueRef::BigNumber(_) | ValueRef::Text(_))
                if is_buffering::<V>()
                    && let Ok(text) = str::from_utf8(&value.to_text())
                    && let buffered = buffer_string::<SerdeError>(text)?
                    && buffered != text =>
            {
                visitor.visit_str(buffered)
            }
            ValueRef::Null => visitor.visit_unit(),
            ValueRef::Bool(value) => visitor.visit_bool(value),
            ValueRef::Int(integer @ 0..) => visitor.visit_u64(integer as u64),
            ValueRef::Int(integer) => visitor.visit_i64(integer),
            ValueRef::Float(_) | ValueRef::Float32(_) => self.deserialize_f64(visitor),
            ValueRef::Decimal(decimal) => match decimal.parts() {
                (integer, 0) if let Ok(integer) = integer.try_into() => visitor.visit_u64(integer),
                (integer, 0) if let Ok(integer) = integer.try_into() => visitor.visit_i64(integer),
                _ if let Some(float) = self.convert_to_exact_float() => visitor.visit_f64(float),
                _ => self.deserialize_str(visitor),
            },
            ValueRef::Json(text) => deserialize_json(text, |json| json.deserialize_any(visitor)),
            ValueRef::List(elements) => visit_values(elements.iter(), visitor),
            ValueRef::Struct(_) | ValueRef::Map(_) => self.deserialize_map(visitor),
            ValueRef::Text(bytes) | ValueRef::Bytes(bytes) if str::from_utf8(bytes).is_err() => {
                visitor.visit_borrowed_bytes(bytes)
            }
            _ => self.deserialize_str(visitor),
        }
    }

    #[inline]
    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> SerdeResult<V::Value> {
        visitor.visit_bool(match self.0.get_value() {
            ValueRef::Bool(value) => value,
            _ => self.read_text(read_bool)?,
        })
    }

    #[inline]
    fn deserialize_f32<V: Visitor<'a>>(self, visitor: V) -> SerdeResult<V::Value> {
        visitor.visit_f32(match self.0.get_value() {
            ValueRef::Float32(float) => float,
            _ => self.convert_float()?,
        })
    }

    #[inline(always)]
    fn deserialize_f64<V: Visitor<'a>>(self, visitor: V) -> SerdeResult<V::Value> {
        visitor.visit_f64(match self.0.try_get_float() {
            Some(float) => float,
            None => self.convert_float()?,
        })
    }

    #[inline(always)]
    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> SerdeResult<V::Value> {
        if is_rust_decimal::<V::Value>() {
            return self.read_text(|field| visitor.visit_str(check_rust_decimal(field)?));
        }
        if is_same_type::<V, DecimalTextVisitor>()
            && let ValueRef::Decimal(decimal) = self.0.get_value()
        {
            let (mantissa, scale) = decimal.parts();
            return visitor.visit_seq(SeqDeserializer::new([mantissa, scale.into()].into_iter()));
        }
        let text = match self.0.try_get_str() {
            Some(text) => text,
            None => match self.convert_str()? {
                text if is_local_time::<V::Value>() => {
                    return visitor.visit_str(text.trim_suffix('Z'));
                }
                text if is_zoned::<V::Value>() && text.ends_with('Z') => {
                    return visitor.visit_str(&format!("{text}[UTC]"));
                }
                Cow::Borrowed(text) => text,
                Cow::Owned(text) => return visitor.visit_string(text),
            },
        };
        visitor.visit_borrowed_str(text)
    }

    #[inline]
    fn deserialize_bytes<V: Visitor<'a>>(self, visitor: V) -> SerdeResult<V::Value> {
        match self.0.get_text().1 {
            Cow::Borrowed(bytes) => visitor.visit_borrowed_bytes(bytes),
            Cow::Owned(bytes) => visitor.visit_byte_buf(bytes),
        }
    }

    #[inline(always)]
    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> SerdeResult<V::Value> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    #[inline]
    fn deserialize_unit<V: Visitor<'a>>(self, visitor: V) -> SerdeResult<V::Value> {
        visitor.visit_unit()
    }

    #[inline(always)]
    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        name: Name,
        visitor: V,
    ) -> SerdeResult<V::Value> {
        if name != RAW_JSON {
            return visitor.visit_newtype_struct(self);
        }
        if let (kind, Cow::Borrowed(bytes)) = self.0.get_text() {
            return visit_raw_json(Field { kind, bytes }, visitor);
        }
        let mut json = Buffer::default();
        self.0.get_value().format_json(&mut json);
        visit_owned_raw_json(read_str(Field::text(&json))?.to_owned(), visitor)
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> SerdeResult<V::Value> {
        match self.0.get_value() {
            ValueRef::List(elements) => visit_values(elements.iter(), visitor),
            value if is_same_type::<V::Value, Vec<u8>>() && value.kind() != Kind::Json => {
                visitor.visit_seq(SeqDeserializer::new(self.0.get_text().1.iter().copied()))
            }
            map @ ValueRef::Map(_) => access_entries(map, false).deserialize_seq(visitor),
            _ => deserialize_json(self.get_json_text()?, |json| json.deserialize_seq(visitor)),
        }
    }

    fn deserialize_tuple<V: Visitor<'a>>(self, len: usize, visitor: V) -> SerdeResult<V::Value> {
        let visit_bytes = |bytes: &[u8], visitor| {
            SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor)
        };
        match self.0.get_value() {
            ValueRef::List(elements) => visit_values(elements.iter(), visitor),
            ValueRef::Struct(fields) => visit_values(fields.iter().map(|it| it.1), visitor),
            ValueRef::Duration(ticks) => visit_seconds_and_nanos(ticks.to_finite_nanos(), visitor),
            ValueRef::Bytes(bytes) if bytes.len() == len => visit_bytes(bytes, visitor),
            ValueRef::Uuid(bytes) => visit_bytes(&bytes, visitor),
            _ => deserialize_json(self.get_json_text()?, |json| json.deserialize_seq(visitor)),
        }
    }

    fn deserialize_tuple_struct<V>(self, _: Name, len: usize, visitor: V) -> SerdeResult<V::Value>
    where
        V: Visitor<'a>,
    {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> SerdeResult<V::Value> {
        match self.0.get_value() {
            value @ (ValueRef::Struct(_) | ValueRef::Map(_)) => {
                visitor.visit_map(access_entries(value, false))
            }
            _ => deserialize_json(self.get_json_text()?, |json| json.deserialize_map(visitor)),
        }
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        name: Name,
        fields: &'static [Name],
        visitor: V,
    ) -> SerdeResult<V::Value> {
        match self.0.get_value() {
            ValueRef::Struct(value) if fields.iter().all(|name| value.get(name).is_some()) => {
                let mut members = MemberAccess { value, names: fields, deferred_error: None };
                let result = visitor.visit_seq(&mut members);
                result.map_err(|error| members.deferred_error.unwrap_or(error))
            }
            // A NULL is omitted, so that its member's `#[serde(default)]` applies.
            value @ (ValueRef::Struct(_) | ValueRef::Map(_)) => {
                visitor.visit_map(access_entries(value, true))
            }
            ValueRef::Duration(ticks) if name == "Duration" => {
                visit_seconds_and_nanos(ticks.to_finite_nanos(), visitor)
            }
            ValueRef::Timestamp { ticks, .. } if name == "SystemTime" => {
                visit_seconds_and_nanos(ticks.to_nanos(), visitor)
            }
            ValueRef::Text(text)
                if let Some(nanos) = read_duration(Field::text(text), name, fields) =>
            {
                visit_seconds_and_nanos(nanos, visitor)
            }
            _ => deserialize_json(self.get_json_text()?, |json| {
                json.deserialize_struct(name, fields, visitor)
            }),
        }
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        name: Name,
        variants: &'static [Name],
        visitor: V,
    ) -> SerdeResult<V::Value> {
        match self.0.get_value() {
            ValueRef::Json(json @ [b'{' | b'"', ..]) | ValueRef::Text(json @ [b'{', ..]) => {
                deserialize_json(json, |json| json.deserialize_enum(name, variants, visitor))
            }
            // A struct has one field for each variant, of which all but one are NULL.
            value @ (ValueRef::Struct(_) | ValueRef::Map(_)) => {
                let mut entries = access_entries(value, true);
                let variant = visitor.visit_enum(MapAccessDeserializer::new(&mut entries))?;
                entries.end().map(|()| variant)
            }
            _ => match self.0.try_get_str() {
                Some(text) => visitor.visit_enum(BorrowedStrDeserializer::new(text)),
                None => visitor.visit_enum(self.convert_str()?.into_deserializer()),
            },
        }
    }
}

/// The fields of a nested struct, in the order of a Rust struct's members. As in a row, the error
/// for a NULL is deferred so that the member's `#[serde(default)]` applies.
struct MemberAccess<'a> {
    value: StructRef<'a>,
    names: &'static [Name],
    deferred_error: Option<SerdeError>,
}

impl<'a> SeqAccess<'a> for MemberAccess<'a> {
    type Error = SerdeError;

    fn next_element_seed<T: DeserializeSeed<'a>>(
        &mut self,
        seed: T,
    ) -> SerdeResult<Option<T::Value>> {
        let Some(name) = self.names.split_off_first() else { return Ok(None) };
        let value = self.value.get(name).ok_or_else(|| SerdeError::missing_field(name))?;
        seed.deserialize(ValueDeserializer(value)).map(Some).or_else(|error| {
            let error = SerdeError(error.0.context(format_args!("field {name}")));
            defer_error(error, value.is_null(), &mut self.deferred_error).map(|()| None)
        })
    }
}
