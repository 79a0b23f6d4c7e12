//! Reads the decimals in a nested JSON value from their text. serde_json would pass them as floats.

use std::fmt;

use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};
use serde_json::value::RawValue;

use super::de_buffered::{buffer_number, buffer_string, is_buffering, may_have_long_number};
use super::de_text::{Name, check_rust_decimal};
use crate::serde_support::cast::is_same_type;
use crate::serde_support::type_names::is_rust_decimal;
use crate::{Decimal, Field};

/// Wraps serde_json's deserializer, and recursively each visitor, seed and access that it meets.
pub(super) struct ExactDecimals<T>(pub T);

/// Visits the text of a number or of a string.
fn visit_decimal<'a, D: Deserializer<'a>, V: Visitor<'a>>(
    json: D,
    visitor: V,
) -> Result<V::Value, D::Error> {
    let text = <&RawValue>::deserialize(json)?.get().trim_prefix('"').trim_suffix('"');
    if is_rust_decimal::<V::Value>() {
        check_rust_decimal(Field::text(text.as_bytes())).map_err(Error::custom)?;
    }
    visitor.visit_borrowed_str(text)
}

/// Passes the JSON value `text` to a visitor that [buffers](is_buffering) it.
fn buffer_json<'a, V: Visitor<'a>>(text: &'a str, visitor: V) -> serde_json::Result<V::Value> {
    let mut json = serde_json::Deserializer::from_str(text);
    match text.as_bytes() {
        bytes if !may_have_long_number(bytes) => json.deserialize_any(visitor),
        [b'[' | b'{', ..] => {
            // Each level has its own deserializer, so only this limits the depth of the recursion.
            serde_json::from_str::<serde_json::Value>(text)?;
            json.deserialize_any(ExactDecimals(visitor))
        }
        [b'"', ..] if let Ok(string) = serde_json::from_str(text) => {
            visitor.visit_borrowed_str(buffer_string(string)?)
        }
        _ => match text.parse::<serde_json::Number>() {
            Ok(number) if let Some(float) = number.as_f64().filter(|_| number.is_f64()) => {
                buffer_number(text, float, visitor)
            }
            _ => json.deserialize_any(visitor),
        },
    }
}

macro_rules! deserializer_methods {
    ($visitor:ident => $passed:expr; $($method:ident($($name:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'a>>(self, $($name: $type,)* $visitor: V) -> Result<V::Value, D::Error> {
            self.0.$method($($name,)* $passed)
        }
    )*};
}

impl<'a, D: Deserializer<'a>> Deserializer<'a> for ExactDecimals<D> {
    type Error = D::Error;

    deserializer_methods! { visitor => visitor;
        deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_string() deserialize_bytes() deserialize_byte_buf() deserialize_identifier()
        deserialize_unit() deserialize_unit_struct(name: Name) deserialize_ignored_any()
    }

    deserializer_methods! { visitor => ExactDecimals(visitor);
        deserialize_option() deserialize_seq() deserialize_map()
        deserialize_newtype_struct(name: Name) deserialize_tuple(len: usize)
        deserialize_tuple_struct(name: Name, len: usize)
        deserialize_struct(name: Name, fields: &'static [Name])
        deserialize_enum(name: Name, variants: &'static [Name])
    }

    #[inline]
    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, D::Error> {
        match is_rust_decimal::<V::Value>() {
            true => visit_decimal(self.0, visitor),
            false if is_buffering::<V>() => {
                buffer_json(<&RawValue>::deserialize(self.0)?.get(), visitor).map_err(Error::custom)
            }
            false => self.0.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, D::Error> {
        match is_rust_decimal::<V::Value>() || is_same_type::<V::Value, Decimal>() {
            true => visit_decimal(self.0, visitor),
            false => self.0.deserialize_str(visitor),
        }
    }
}

macro_rules! visitor_methods {
    ($($method:ident($bound:ident))*) => {$(
        #[inline]
        fn $method<A: $bound<'a>>(self, access: A) -> Result<V::Value, A::Error> {
            self.0.$method(ExactDecimals(access))
        }
    )*};
}

/// Has the methods that serde_json calls for an option or a compound value.
impl<'a, V: Visitor<'a>> Visitor<'a> for ExactDecimals<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.expecting(f)
    }

    #[inline]
    fn visit_none<E: Error>(self) -> Result<V::Value, E> {
        self.0.visit_none()
    }

    visitor_methods! {
        visit_some(Deserializer) visit_newtype_struct(Deserializer)
        visit_seq(SeqAccess) visit_map(MapAccess) visit_enum(EnumAccess)
    }
}

impl<'a, S: DeserializeSeed<'a>> DeserializeSeed<'a> for ExactDecimals<S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'a>>(self, json: D) -> Result<S::Value, D::Error> {
        self.0.deserialize(ExactDecimals(json))
    }
}

impl<'a, A: SeqAccess<'a>> SeqAccess<'a> for ExactDecimals<A> {
    type Error = A::Error;

    #[inline]
    fn next_element_seed<S>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error>
    where
        S: DeserializeSeed<'a>,
    {
        self.0.next_element_seed(ExactDecimals(seed))
    }
}

impl<'a, A: MapAccess<'a>> MapAccess<'a> for ExactDecimals<A> {
    type Error = A::Error;

    #[inline]
    fn next_key_seed<S>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error>
    where
        S: DeserializeSeed<'a>,
    {
        self.0.next_key_seed(seed)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.0.next_value_seed(ExactDecimals(seed))
    }
}

impl<'a, A: EnumAccess<'a>> EnumAccess<'a> for ExactDecimals<A> {
    type Error = A::Error;
    type Variant = ExactDecimals<A::Variant>;

    fn variant_seed<S>(self, seed: S) -> Result<(S::Value, Self::Variant), A::Error>
    where
        S: DeserializeSeed<'a>,
    {
        self.0.variant_seed(seed).map(|(name, content)| (name, ExactDecimals(content)))
    }
}

impl<'a, A: VariantAccess<'a>> VariantAccess<'a> for ExactDecimals<A> {
    type Error = A::Error;

    fn unit_variant(self) -> Result<(), A::Error> {
        self.0.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.0.newtype_variant_seed(ExactDecimals(seed))
    }

    fn tuple_variant<V: Visitor<'a>>(self, len: usize, visitor: V) -> Result<V::Value, A::Error> {
        self.0.tuple_variant(len, ExactDecimals(visitor))
    }

    fn struct_variant<V>(self, fields: &'static [Name], visitor: V) -> Result<V::Value, A::Error>
    where
        V: Visitor<'a>,
    {
        self.0.struct_variant(fields, ExactDecimals(visitor))
    }
}
