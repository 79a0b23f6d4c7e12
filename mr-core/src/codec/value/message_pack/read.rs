//! Decodes MessagePack.

use rmp::{Marker, decode};
use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer, SeqDeserializer};
use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, Error as _, MapAccess, SeqAccess, Visitor,
};

use super::{I128_EXTENSION, NIL, Name, Result, SOME_EXTENSION, SOME_PREFIX, U128_EXTENSION};
use crate::error::SerdeError;
use crate::serde_support::type_names::RAW_JSON;
use crate::simd::copy::validate_utf8;

/// The maximum nesting depth. It prevents a stack overflow on corrupt input.
const MAX_DEPTH: usize = 512;

/// Decodes a value that occupies all of `bytes`.
pub fn decode<'a, V: Deserialize<'a>>(bytes: &'a [u8]) -> Result<V> {
    let mut deserializer = MessagePackDeserializer { bytes, depth: 0 };
    let value = V::deserialize(&mut deserializer)?;
    match deserializer.bytes {
        [] => Ok(value),
        _ => Err(SerdeError::custom("unexpected trailing bytes")),
    }
}

struct MessagePackDeserializer<'a> {
    bytes: &'a [u8],
    depth: usize,
}

/// A scalar, or the header of a compound value.
enum Token<'a> {
    Nil,
    Some,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Unsigned128(u128),
    Signed128(i128),
    Float32(f32),
    Float64(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    Array(u32),
    Map(u32),
}

/// Returns `None` if `bytes` is corrupt.
fn parse_token<'a>(bytes: &mut &'a [u8]) -> Option<Token<'a>> {
    Some(match Marker::from_u8(*bytes.first()?) {
        Marker::Null => decode::read_nil(bytes).map(|()| Token::Nil).ok()?,
        Marker::True | Marker::False => Token::Bool(decode::read_bool(bytes).ok()?),
        Marker::FixPos(_) | Marker::U8 | Marker::U16 | Marker::U32 | Marker::U64 => {
            Token::Unsigned(decode::read_int(bytes).ok()?)
        }
        Marker::FixNeg(_) | Marker::I8 | Marker::I16 | Marker::I32 | Marker::I64 => {
            Token::Signed(decode::read_int(bytes).ok()?)
        }
        Marker::F32 => Token::Float32(decode::read_f32(bytes).ok()?),
        Marker::F64 => Token::Float64(decode::read_f64(bytes).ok()?),
        Marker::FixStr(_) | Marker::Str8 | Marker::Str16 | Marker::Str32 => {
            let len = decode::read_str_len(bytes).ok()?;
            Token::Text(validate_utf8(bytes.split_off(..len as usize)?)?)
        }
        Marker::Bin8 | Marker::Bin16 | Marker::Bin32 => {
            let len = decode::read_bin_len(bytes).ok()?;
            Token::Bytes(bytes.split_off(..len as usize)?)
        }
        Marker::Array32 => Token::Array(decode::read_array_len(bytes).ok()?),
        Marker::FixMap(_) | Marker::Map32 => Token::Map(decode::read_map_len(bytes).ok()?),
        _ => {
            let extension = decode::read_ext_meta(bytes).ok()?;
            let data = bytes.split_off(..extension.size as usize)?;
            match extension.typeid {
                SOME_EXTENSION => Token::Some,
                I128_EXTENSION => Token::Signed128(i128::from_le_bytes(data.try_into().ok()?)),
                U128_EXTENSION => Token::Unsigned128(u128::from_le_bytes(data.try_into().ok()?)),
                _ => return None,
            }
        }
    })
}

impl<'a> MessagePackDeserializer<'a> {
    fn read_token(&mut self) -> Result<Token<'a>> {
        parse_token(&mut self.bytes).ok_or_else(|| SerdeError::custom("invalid MessagePack"))
    }

    /// Calls `visit` with a collection of `len` elements, and fails unless it consumes them.
    fn read_collection<T>(
        &mut self,
        len: u32,
        visit: impl FnOnce(&mut CollectionAccess<'_, 'a>) -> Result<T>,
    ) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(SerdeError::custom(format_args!("the nesting depth exceeds {MAX_DEPTH}")));
        }
        self.depth += 1;
        let mut elements = CollectionAccess { deserializer: self, remaining: len, names: &[] };
        let (result, remaining) = (visit(&mut elements), elements.remaining);
        self.depth -= 1;
        match result? {
            value if remaining == 0 => Ok(value),
            _ => Err(SerdeError::custom(format_args!("{remaining} of {len} elements are unread"))),
        }
    }
}

impl<'a> Deserializer<'a> for &mut MessagePackDeserializer<'a> {
    type Error = SerdeError;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        match self.read_token()? {
            Token::Nil => visitor.visit_unit(),
            Token::Some => self.read_collection(0, |it| visitor.visit_some(&mut *it.deserializer)),
            Token::Bool(value) => visitor.visit_bool(value),
            Token::Unsigned(value) => visitor.visit_u64(value),
            Token::Signed(value) => visitor.visit_i64(value),
            Token::Unsigned128(value) => visitor.visit_u128(value),
            Token::Signed128(value) => visitor.visit_i128(value),
            Token::Float32(value) => visitor.visit_f32(value),
            Token::Float64(value) => visitor.visit_f64(value),
            Token::Text(text) => visitor.visit_borrowed_str(text),
            Token::Bytes(bytes) => visitor.visit_borrowed_bytes(bytes),
            Token::Array(len) => self.read_collection(len, |it| visitor.visit_seq(it)),
            Token::Map(len) => self.read_collection(len, |it| visitor.visit_map(it)),
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        if let Some(rest) = self.bytes.strip_prefix(&[NIL]) {
            self.bytes = rest;
            return visitor.visit_none();
        }
        self.bytes = self.bytes.trim_prefix(&SOME_PREFIX);
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        name: Name,
        visitor: V,
    ) -> Result<V::Value> {
        match name {
            RAW_JSON => self.deserialize_any(visitor),
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        match self.read_token()? {
            Token::Array(len) => self.read_collection(len, |it| visitor.visit_seq(it)),
            Token::Bytes(bytes) => visitor.visit_seq(SeqDeserializer::new(bytes.iter().copied())),
            _ => Err(SerdeError::custom("expected a sequence")),
        }
    }

    fn deserialize_struct<V>(self, _: Name, names: &'static [Name], visitor: V) -> Result<V::Value>
    where
        V: Visitor<'a>,
    {
        let Token::Map(len) = self.read_token()? else {
            return Err(SerdeError::custom("expected a struct"));
        };
        self.read_collection(len, |fields| {
            fields.names = if names.len() == len as usize { names } else { &[] };
            visitor.visit_map(fields)
        })
    }

    fn deserialize_enum<V: Visitor<'a>>(self, _: Name, _: &[Name], visitor: V) -> Result<V::Value> {
        match self.read_token()? {
            Token::Text(variant) => visitor.visit_enum(BorrowedStrDeserializer::new(variant)),
            Token::Map(1) => {
                self.read_collection(1, |it| visitor.visit_enum(MapAccessDeserializer::new(it)))
            }
            _ => Err(SerdeError::custom("expected an enum")),
        }
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>> bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes
        byte_buf unit unit_struct tuple tuple_struct map identifier ignored_any
    }
}

struct CollectionAccess<'d, 'a> {
    deserializer: &'d mut MessagePackDeserializer<'a>,
    remaining: u32,
    /// The names that a struct reads, if as many were written. They replace unknown names by
    /// position, because `#[serde(rename(serialize = ..))]` writes other names than it reads.
    names: &'static [Name],
}

impl<'a> SeqAccess<'a> for CollectionAccess<'_, 'a> {
    type Error = SerdeError;

    fn next_element_seed<T: DeserializeSeed<'a>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        let Some(remaining) = self.remaining.checked_sub(1) else { return Ok(None) };
        self.remaining = remaining;
        seed.deserialize(&mut *self.deserializer).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.remaining as usize)
    }
}

impl<'a> MapAccess<'a> for CollectionAccess<'_, 'a> {
    type Error = SerdeError;

    fn next_key_seed<T: DeserializeSeed<'a>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        if self.names.is_empty() || self.remaining == 0 {
            return self.next_element_seed(seed);
        }
        let expected = self.names[self.names.len() - self.remaining as usize];
        self.remaining -= 1;
        let written = <&str>::deserialize(&mut *self.deserializer)?;
        let is_known = written == expected || self.names.contains(&written);
        let name = if is_known { written } else { expected };
        seed.deserialize(BorrowedStrDeserializer::new(name)).map(Some)
    }

    fn next_value_seed<T: DeserializeSeed<'a>>(&mut self, seed: T) -> Result<T::Value> {
        seed.deserialize(&mut *self.deserializer)
    }
}
