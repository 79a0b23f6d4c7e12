//! Decodes flat values.

use std::hint::select_unpredictable;
use std::marker::PhantomData;

use serde::de::value::U32Deserializer;
use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, EnumAccess, SeqAccess, VariantAccess, Visitor,
};

use super::{FlatResult, MAX_SINGLE_BYTE_INTEGER, Name, UnsupportedType, get_payload_len};
use crate::serde_support::cast::{deserialize_borrowed_str, is_same_type};
use crate::simd::copy::validate_utf8;
use crate::simd::load::load_u64;

/// Decodes a flat value that occupies all of `bytes`; `None` in any other case.
#[inline(always)]
pub fn decode<'a, V: Deserialize<'a>>(mut bytes: &'a [u8]) -> Option<V> {
    match V::deserialize(FlatDeserializer(&mut bytes)) {
        Ok(value) if bytes.is_empty() => Some(value),
        _ => None,
    }
}

/// A deserializer that advances a slice of unread bytes.
struct FlatDeserializer<'r, 'a>(&'r mut &'a [u8]);

impl<'a> FlatDeserializer<'_, 'a> {
    #[inline(always)]
    fn take(&mut self, len: usize) -> FlatResult<&'a [u8]> {
        self.0.split_off(..len).ok_or(UnsupportedType)
    }

    #[inline(always)]
    fn read_array<const N: usize>(&mut self) -> FlatResult<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| UnsupportedType)
    }

    #[inline(always)]
    fn read_bool(&mut self) -> FlatResult<bool> {
        let [byte] = self.read_array()?;
        if byte <= 1 { Ok(byte == 1) } else { Err(UnsupportedType) }
    }

    /// Reads a variable-length integer without branching on its width, which is unpredictable.
    /// Like bincode, it refuses a payload that is wider than `I`.
    #[inline(always)]
    fn read_varint<I>(&mut self) -> FlatResult<u64> {
        const MASKS: [u64; 4] = [0, u16::MAX as u64, u32::MAX as u64, u64::MAX];
        let first = u64::from(*self.0.first().ok_or(UnsupportedType)?);
        let size_class = first.saturating_sub(MAX_SINGLE_BYTE_INTEGER);
        let masks = &MASKS[..=size_of::<I>().ilog2() as usize];
        let mask = *masks.get(size_class as usize).ok_or(UnsupportedType)?;
        let word = match self.0.first_chunk::<9>() {
            Some([_, word @ ..]) => u64::from_le_bytes(*word),
            None => load_u64(self.0) >> 8,
        };
        self.take(1 + get_payload_len(size_class))?;
        Ok(select_unpredictable(size_class == 0, first, word & mask))
    }

    #[inline(always)]
    fn read_unsigned<I: TryFrom<u64>>(&mut self) -> FlatResult<I> {
        self.read_varint::<I>()?.try_into().map_err(|_| UnsupportedType)
    }

    #[inline(always)]
    fn read_signed<I: TryFrom<i64>>(&mut self) -> FlatResult<I> {
        let zigzag = self.read_varint::<I>()?;
        ((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)).try_into().map_err(|_| UnsupportedType)
    }

    #[inline(always)]
    fn read_bytes(&mut self) -> FlatResult<&'a [u8]> {
        let len = match self.0.first() {
            Some(&first) if u64::from(first) <= MAX_SINGLE_BYTE_INTEGER => {
                self.take(1).map(|_| first.into())
            }
            _ => self.read_unsigned(),
        };
        self.take(len?)
    }

    #[inline(always)]
    fn read_text(&mut self) -> FlatResult<&'a str> {
        validate_utf8(self.read_bytes()?).ok_or(UnsupportedType)
    }
}

macro_rules! methods {
    (|$this:ident, $visitor:ident| $($method:ident($($name:tt: $type:ty),*) = $body:expr;)*) => {$(
        #[inline(always)]
        #[allow(unused_mut, reason = "some methods do not read input")]
        fn $method<V: Visitor<'a>>(mut $this, $($name: $type,)* $visitor: V) -> FlatResult<V::Value> {
            $body
        }
    )*};
}

impl<'a> Deserializer<'a> for FlatDeserializer<'_, 'a> {
    type Error = UnsupportedType;

    methods! { |self, visitor|
        deserialize_bool() = visitor.visit_bool(self.read_bool()?);
        deserialize_u8() = visitor.visit_u8(u8::from_le_bytes(self.read_array()?));
        deserialize_i8() = visitor.visit_i8(i8::from_le_bytes(self.read_array()?));
        deserialize_f32() = visitor.visit_f32(f32::from_le_bytes(self.read_array()?));
        deserialize_f64() = visitor.visit_f64(f64::from_le_bytes(self.read_array()?));
        deserialize_u16() = visitor.visit_u16(self.read_unsigned()?);
        deserialize_u32() = visitor.visit_u32(self.read_unsigned()?);
        deserialize_u64() = visitor.visit_u64(self.read_unsigned()?);
        deserialize_i16() = visitor.visit_i16(self.read_signed()?);
        deserialize_i32() = visitor.visit_i32(self.read_signed()?);
        deserialize_i64() = visitor.visit_i64(self.read_signed()?);
        deserialize_str() = visitor.visit_borrowed_str(self.read_text()?);
        deserialize_string() = visitor.visit_str(self.read_text()?);
        deserialize_bytes() = visitor.visit_borrowed_bytes(self.read_bytes()?);
        deserialize_option() = match self.read_bool()? {
            true => visitor.visit_some(self),
            false => visitor.visit_none(),
        };
        deserialize_unit() = visitor.visit_unit();
        deserialize_unit_struct(_: Name) = visitor.visit_unit();
        deserialize_newtype_struct(_: Name) = visitor.visit_newtype_struct(self);
        deserialize_tuple(len: usize) = visitor.visit_seq(FieldAccess { bytes: self.0, remaining: len });
        deserialize_seq() = match self.read_unsigned()? {
            // A corrupt length must not decide an allocation.
            len if len <= self.0.len() => self.deserialize_tuple(len, visitor),
            _ => Err(UnsupportedType),
        };
        deserialize_tuple_struct(_: Name, len: usize) = self.deserialize_tuple(len, visitor);
        deserialize_struct(_: Name, names: &'static [Name]) =
            self.deserialize_tuple(names.len(), visitor);
        deserialize_enum(_: Name, _: &'static [Name]) = visitor.visit_enum(self);
    }

    #[inline(always)]
    fn deserialize_any<V: Visitor<'a>>(self, _: V) -> FlatResult<V::Value> {
        Err(UnsupportedType)
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>> i128 u128 char byte_buf map identifier ignored_any
    }

    #[inline(always)]
    fn is_human_readable(&self) -> bool {
        false
    }
}

impl<'a> EnumAccess<'a> for FlatDeserializer<'_, 'a> {
    type Error = UnsupportedType;
    type Variant = Self;

    #[inline(always)]
    fn variant_seed<T: DeserializeSeed<'a>>(mut self, seed: T) -> FlatResult<(T::Value, Self)> {
        Ok((seed.deserialize(U32Deserializer::new(self.read_unsigned()?))?, self))
    }
}

impl<'a> VariantAccess<'a> for FlatDeserializer<'_, 'a> {
    type Error = UnsupportedType;

    #[inline(always)]
    fn unit_variant(self) -> FlatResult {
        Ok(())
    }

    #[inline(always)]
    fn newtype_variant_seed<T: DeserializeSeed<'a>>(self, seed: T) -> FlatResult<T::Value> {
        seed.deserialize(self)
    }

    #[inline(always)]
    fn tuple_variant<V: Visitor<'a>>(self, _: usize, _: V) -> FlatResult<V::Value> {
        Err(UnsupportedType)
    }

    #[inline(always)]
    fn struct_variant<V: Visitor<'a>>(self, _: &'static [Name], _: V) -> FlatResult<V::Value> {
        Err(UnsupportedType)
    }
}

/// The fields of a tuple or a struct, or the elements of a sequence.
struct FieldAccess<'r, 'a> {
    bytes: &'r mut &'a [u8],
    remaining: usize,
}

impl<'a> SeqAccess<'a> for FieldAccess<'_, 'a> {
    type Error = UnsupportedType;

    #[inline(always)]
    fn next_element_seed<T: DeserializeSeed<'a>>(
        &mut self,
        seed: T,
    ) -> FlatResult<Option<T::Value>> {
        let Some(remaining) = self.remaining.checked_sub(1) else { return Ok(None) };
        self.remaining = remaining;
        seed.deserialize(FlatDeserializer(self.bytes)).map(Some)
    }

    #[inline(always)]
    fn size_hint(&self) -> Option<usize> {
        Some(self.remaining)
    }

    #[inline(always)]
    fn next_element<T: Deserialize<'a>>(&mut self) -> FlatResult<Option<T>> {
        let is_optional = is_same_type::<T, Option<&str>>();
        if (is_optional || is_same_type::<T, &str>()) && self.remaining > 0 {
            self.remaining -= 1;
            let mut reader = FlatDeserializer(self.bytes);
            let text =
                if is_optional && !reader.read_bool()? { None } else { Some(reader.read_text()?) };
            return deserialize_borrowed_str(text).map(Some);
        }
        self.next_element_seed(PhantomData)
    }
}
