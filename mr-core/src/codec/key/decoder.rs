//! The deserializer for keys.

use serde::de::{self, Deserialize, DeserializeSeed, Error as _, IntoDeserializer, Visitor};

use super::encoder::ITEM_MARKER;
use super::text::TERMINATOR;
use super::wrappers::{DESC, ENCODED};
use super::{number, rust_decimal, temporal, text};
use crate::error::SerdeError;
use crate::serde_support::cast::is_same_type;
use crate::serde_support::type_names::is_rust_decimal;
use crate::simd::copy::validate_utf8;

type Result<T> = std::result::Result<T, SerdeError>;

/// The maximum nesting depth of options, enums and collections. It prevents a stack overflow on
/// corrupt input.
const MAX_DEPTH: u8 = 128;

/// Decodes a key one component at a time, for a key whose schema is known only at run time.
#[derive(Debug)]
pub struct Decoder<'a>(KeyDeserializer<'a>);

impl<'a> Decoder<'a> {
    /// Creates a decoder at the start of `bytes`. `buffer` is as for
    /// [`decode`](crate::codec::key::decode).
    #[inline]
    pub fn new(bytes: &'a [u8], buffer: &'a mut [u8]) -> Self {
        Self(KeyDeserializer { bytes, buffer, invert_mask: 0, depth: 0 })
    }

    /// Decodes the next component.
    #[inline(always)]
    pub fn read<T: Deserialize<'a>>(&mut self) -> crate::Result<T> {
        T::deserialize(&mut self.0).map_err(|error| error.0)
    }

    /// The bytes that have not been read.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.0.bytes
    }
}

#[derive(Debug)]
pub(super) struct KeyDeserializer<'a> {
    bytes: &'a [u8],
    buffer: &'a mut [u8],
    /// All ones inside a `Desc`, else zero.
    invert_mask: u8,
    depth: u8,
}

#[cold]
pub(super) fn create_corrupt_key_error(cause: &str) -> SerdeError {
    SerdeError::custom(format_args!("a key is corrupt or was encoded from another type: {cause}"))
}

#[cold]
fn create_truncated_key_error() -> SerdeError {
    create_corrupt_key_error("unexpected end of input")
}

#[cold]
fn create_short_buffer_error() -> SerdeError {
    SerdeError::custom("the buffer for decoding a key must be at least as long as the key")
}

impl<'a> KeyDeserializer<'a> {
    #[inline]
    fn read_flag(&mut self) -> Result<bool> {
        match self.bytes.split_off_first().ok_or_else(create_truncated_key_error)?
            ^ self.invert_mask
        {
            TERMINATOR => Ok(false),
            ITEM_MARKER => Ok(true),
            _ => Err(create_corrupt_key_error("a flag is neither 0 nor 1")),
        }
    }

    /// Consumes the terminator if it is the next byte.
    #[inline]
    fn skip_terminator(&mut self) -> bool {
        let is_terminator = self.bytes.first() == Some(&(TERMINATOR ^ self.invert_mask));
        self.bytes = &self.bytes[usize::from(is_terminator)..];
        is_terminator
    }

    #[inline(always)]
    fn read_integer<T: TryFrom<u128> + TryFrom<i128>>(&mut self) -> Result<T> {
        let (magnitude, negative) = number::decode(&mut self.bytes, self.invert_mask)
            .ok_or_else(create_truncated_key_error)?;
        let integer = match i128::try_from(magnitude) {
            Ok(magnitude) => T::try_from(magnitude ^ -i128::from(negative)).ok(),
            Err(_) => T::try_from(magnitude).ok().filter(|_| !negative),
        };
        integer.ok_or_else(|| create_corrupt_key_error("an integer is out of range"))
    }

    #[inline(always)]
    fn read_text(&mut self) -> Result<&'a [u8]> {
        if self.invert_mask == 0
            && let (text, [TERMINATOR, rest @ ..]) =
                self.bytes.split_at(text::measure_unescaped(self.bytes))
        {
            self.bytes = rest;
            return Ok(text);
        }
        self.unescape()
    }

    /// Consumes the marker of a `rust_decimal::Decimal`, if that is `T` and the marker is next.
    #[inline(always)]
    fn skip_decimal_marker<T>(&mut self) -> bool {
        is_rust_decimal::<T>()
            && self.bytes.starts_with(&rust_decimal::MARKER.map(|byte| byte ^ self.invert_mask))
            && self.bytes.split_off(..rust_decimal::MARKER.len()).is_some()
    }

    fn skip_temporal_prefix(&mut self) -> Result<()> {
        temporal::skip_prefix(&mut self.bytes, self.invert_mask)
            .ok_or_else(create_truncated_key_error)
    }

    fn unescape(&mut self) -> Result<&'a [u8]> {
        self.skip_temporal_prefix()?;
        let mut len = 0;
        while !self.skip_terminator() {
            let byte = self.read_text_byte()?;
            *self.buffer.get_mut(len).ok_or_else(create_short_buffer_error)? = byte;
            len += 1;
        }
        Ok(self.buffer.split_off_mut(..len).ok_or_else(create_short_buffer_error)?)
    }

    #[inline]
    fn read_text_byte(&mut self) -> Result<u8> {
        text::decode_byte(&mut self.bytes, self.invert_mask)
            .ok_or_else(|| create_corrupt_key_error("a string has no terminator"))
    }

    #[inline]
    fn read_remaining(&mut self) -> Result<&'a [u8]> {
        let bytes = std::mem::take(&mut self.bytes);
        if self.invert_mask == 0 {
            return Ok(bytes);
        }
        let restored =
            self.buffer.split_off_mut(..bytes.len()).ok_or_else(create_short_buffer_error)?;
        restored.iter_mut().zip(bytes).for_each(|(to, from)| *to = !from);
        Ok(restored)
    }

    #[inline]
    fn read_nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(SerdeError::custom(format_args!(
                "a key exceeds the nesting depth of {MAX_DEPTH}"
            )));
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }
}

macro_rules! integers {
    ($($method:ident => $visit:ident,)*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
            visitor.$visit(self.read_integer()?)
        }
    )*};
}

/// Defines methods that ignore their arguments and call another method.
macro_rules! forward_to {
    ($($method:ident($($unused:ty),*) => $other:ident,)*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'a>>(self, $(_: $unused,)* visitor: V) -> Result<V::Value> {
            self.$other(visitor)
        }
    )*};
}

impl<'a> de::Deserializer<'a> for &mut KeyDeserializer<'a> {
    type Error = SerdeError;

    integers! {
        deserialize_i8 => visit_i8,
        deserialize_i16 => visit_i16,
        deserialize_i32 => visit_i32,
        deserialize_i64 => visit_i64,
        deserialize_i128 => visit_i128,
        deserialize_u8 => visit_u8,
        deserialize_u16 => visit_u16,
        deserialize_u32 => visit_u32,
        deserialize_u64 => visit_u64,
        deserialize_u128 => visit_u128,
    }

    forward_to! {
        deserialize_f32() => deserialize_f64,
        deserialize_string() => deserialize_str,
        deserialize_byte_buf() => deserialize_bytes,
        deserialize_unit_struct(&str) => deserialize_unit,
        deserialize_identifier() => deserialize_any,
        deserialize_ignored_any() => deserialize_any,
    }

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        if self.skip_decimal_marker::<V::Value>() {
            return rust_decimal::decode(self, visitor);
        }
        Err(SerdeError::custom(
            "a key is stored without names or types, so it cannot be read through \
             #[serde(untagged)], #[serde(tag)], #[serde(flatten)] or as a JSON value: \
             use a plain enum or struct",
        ))
    }

    #[inline]
    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_bool(self.read_flag()?)
    }

    #[inline]
    fn deserialize_f64<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        let (bits, rest) = self.bytes.split_first_chunk().ok_or_else(create_truncated_key_error)?;
        self.bytes = rest;
        let bits = u64::from_be_bytes(*bits) ^ u64::from_be_bytes([self.invert_mask; 8]);
        visitor.visit_f64(number::float_from_bits(bits))
    }

    #[inline]
    fn deserialize_char<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_char(
            char::from_u32(self.read_integer()?)
                .ok_or_else(|| create_corrupt_key_error("not a char"))?,
        )
    }

    #[inline(always)]
    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        if self.skip_decimal_marker::<V::Value>() {
            return rust_decimal::decode(self, visitor);
        }
        let text = validate_utf8(self.read_text()?)
            .ok_or_else(|| create_corrupt_key_error("a string is not UTF-8"))?;
        visitor.visit_borrowed_str(text)
    }

    #[inline(always)]
    fn deserialize_bytes<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_borrowed_bytes(self.read_text()?)
    }

    #[inline(always)]
    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        if self.read_flag()? {
            self.read_nested(|inner| visitor.visit_some(inner))
        } else {
            visitor.visit_none()
        }
    }

    #[inline]
    fn deserialize_unit<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    #[inline(always)]
    fn deserialize_newtype_struct<V>(self, name: &str, visitor: V) -> Result<V::Value>
    where
        V: Visitor<'a>,
    {
        if name == ENCODED {
            return visitor.visit_borrowed_bytes(self.read_remaining()?);
        }
        let invert_mask = if name == DESC { u8::MAX } else { 0 };
        self.invert_mask ^= invert_mask;
        let result = visitor.visit_newtype_struct(&mut *self);
        self.invert_mask ^= invert_mask;
        result
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        self.read_nested(|deserializer| visitor.visit_seq(CollectionAccess(deserializer)))
    }

    #[inline]
    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        self.read_nested(|deserializer| visitor.visit_map(CollectionAccess(deserializer)))
    }

    #[inline(always)]
    fn deserialize_tuple<V: Visitor<'a>>(self, len: usize, visitor: V) -> Result<V::Value> {
        if temporal::is_offset_date_time::<V::Value>() {
            self.skip_temporal_prefix()?;
        }
        visitor.visit_seq(TupleAccess { deserializer: self, remaining_count: len })
    }

    #[inline(always)]
    fn deserialize_tuple_struct<V>(self, _: &str, len: usize, visitor: V) -> Result<V::Value>
    where
        V: Visitor<'a>,
    {
        self.deserialize_tuple(len, visitor)
    }

    #[inline(always)]
    fn deserialize_struct<V>(self, _: &str, fields: &[&str], visitor: V) -> Result<V::Value>
    where
        V: Visitor<'a>,
    {
        self.deserialize_tuple(fields.len(), visitor)
    }

    #[inline]
    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        self.read_nested(|deserializer| visitor.visit_enum(deserializer))
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        false
    }
}

/// The fields of a tuple or a struct.
struct TupleAccess<'s, 'a> {
    deserializer: &'s mut KeyDeserializer<'a>,
    remaining_count: usize,
}

impl<'a> de::SeqAccess<'a> for TupleAccess<'_, 'a> {
    type Error = SerdeError;

    #[inline(always)]
    fn next_element_seed<T: DeserializeSeed<'a>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        let Some(remaining_count) = self.remaining_count.checked_sub(1) else { return Ok(None) };
        self.remaining_count = remaining_count;
        seed.deserialize(&mut *self.deserializer).map(Some)
    }

    #[inline(always)]
    fn next_element<T: Deserialize<'a>>(&mut self) -> Result<Option<T>> {
        self.next_element_seed(std::marker::PhantomData)
    }
}

/// The items of a sequence or a map.
struct CollectionAccess<'s, 'a>(&'s mut KeyDeserializer<'a>);

impl<'a> de::SeqAccess<'a> for CollectionAccess<'_, 'a> {
    type Error = SerdeError;

    #[inline]
    fn next_element_seed<T: DeserializeSeed<'a>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        if !is_same_type::<T::Value, u8>() {
            de::MapAccess::next_key_seed(self, seed)
        } else if self.0.skip_terminator() {
            Ok(None)
        } else {
            seed.deserialize(self.0.read_text_byte()?.into_deserializer()).map(Some)
        }
    }
}

impl<'a> de::MapAccess<'a> for CollectionAccess<'_, 'a> {
    type Error = SerdeError;

    #[inline]
    fn next_key_seed<T: DeserializeSeed<'a>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        self.0.read_flag()?.then(|| seed.deserialize(&mut *self.0)).transpose()
    }

    #[inline]
    fn next_value_seed<T: DeserializeSeed<'a>>(&mut self, seed: T) -> Result<T::Value> {
        seed.deserialize(&mut *self.0)
    }
}

impl<'a> de::EnumAccess<'a> for &mut KeyDeserializer<'a> {
    type Error = SerdeError;
    type Variant = Self;

    #[inline]
    fn variant_seed<T: DeserializeSeed<'a>>(self, seed: T) -> Result<(T::Value, Self)> {
        let index: u32 = self.read_integer()?;
        Ok((seed.deserialize(de::value::U32Deserializer::<SerdeError>::new(index))?, self))
    }
}

impl<'a> de::VariantAccess<'a> for &mut KeyDeserializer<'a> {
    type Error = SerdeError;

    #[inline]
    fn unit_variant(self) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn newtype_variant_seed<T: DeserializeSeed<'a>>(self, seed: T) -> Result<T::Value> {
        seed.deserialize(self)
    }

    #[inline]
    fn tuple_variant<V: Visitor<'a>>(self, len: usize, visitor: V) -> Result<V::Value> {
        de::Deserializer::deserialize_tuple(self, len, visitor)
    }

    #[inline]
    fn struct_variant<V: Visitor<'a>>(self, fields: &[&str], visitor: V) -> Result<V::Value> {
        self.tuple_variant(fields.len(), visitor)
    }
}
