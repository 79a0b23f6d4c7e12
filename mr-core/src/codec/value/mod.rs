//! The value codec. Encoded values have no defined order, and the container stores their length.
//!
//! ```text
//! &[u8], &str      the bytes as they are
//! a plain type     bincode's standard configuration: little-endian, variable-length integers
//!                  | FF FF | .. |  if that encoding starts with FF
//! any other type   | FF 00 | MessagePack |
//! ```
//!
//! A plain type is read without names or types. `serde_json::Value`, `rust_decimal::Decimal` and
//! types with `#[serde(tag)]`, `untagged` or `flatten` are not plain, and need an [`Encoder`].

pub(crate) mod adapter;
mod encoder;
pub(crate) mod flat;
pub(crate) mod heap_size;
mod message_pack;
mod trace;

use bincode::config::{self, Config};
use bincode::enc::write::Writer;
use bincode::error::{DecodeError, EncodeError};
use bincode::serde::DecodeError as SerdeDecodeError;
use serde::de::value::BorrowedBytesDeserializer;
use serde::{Deserialize, Serialize};

use self::adapter::BincodeAdapter;
pub use self::encoder::Encoder;
use self::heap_size::HeapSizeEstimator;
use crate::error::SerdeError;
use crate::serde_support::cast::{as_bytes, as_str, is_same_type};
use crate::{Buffer, Error, Result};

/// The first byte of a value that is not in bincode's encoding from its start. No length, integer or
/// tag starts with it, so only a leading `u8`, `i8` or float is ever escaped.
const ESCAPE: u8 = 0xFF;
const SELF_DESCRIBING_PREFIX: [u8; 2] = [ESCAPE, 0];

/// Appends the encoding of `value`, whose type is plain. After an error, a part of it may be left
/// in `out`.
#[inline(always)]
pub fn encode<V: Serialize>(value: &V, out: &mut Buffer) -> Result {
    if is_raw::<V>() {
        out.append(as_str(value).map(str::as_bytes).or(as_bytes(value)).unwrap_or_default());
        return Ok(());
    }
    let start = out.len();
    if flat::encode(value, out) {
        escape_first_byte(start, out);
        return Ok(());
    }
    encode_with_bincode(value, out)
}

#[inline(always)]
fn escape_first_byte(start: usize, out: &mut Buffer) {
    #[cold]
    #[inline(never)]
    fn insert_escape(start: usize, out: &mut Buffer) {
        out.push(ESCAPE);
        out[start..].rotate_right(1);
    }
    if out.get(start) == Some(&ESCAPE) {
        insert_escape(start, out);
    }
}

/// Falls back to MessagePack for a value that skips a field or has a sequence of unknown length.
#[inline(never)]
fn encode_with_bincode<V: Serialize>(value: &V, out: &mut Buffer) -> Result {
    let (start, config) = (out.len(), config::standard());
    if bincode::serde::encode_into_writer(BincodeAdapter(value), BufferWriter(out), config).is_ok()
    {
        escape_first_byte(start, out);
        return Ok(());
    }
    out.truncate(start);
    encode_self_describing(value, out)
}

#[inline(never)]
fn encode_self_describing<V: Serialize>(value: &V, out: &mut Buffer) -> Result {
    out.append(&SELF_DESCRIBING_PREFIX);
    message_pack::encode(value, out).map_err(|error| error.0)
}

/// Decodes a value that occupies all of `bytes`. Strings and byte slices borrow from `bytes`.
#[inline(always)]
pub fn decode<'a, V: Deserialize<'a>>(bytes: &'a [u8]) -> Result<V> {
    decode_first(bytes, bytes.len())
}

/// Like [`decode`], but returns `None` unless `bytes` is a valid flat value. Without a `Result`, a
/// large value is moved fewer times, which avoids store-forwarding stalls.
#[doc(hidden)]
#[inline(always)]
pub fn decode_flat<'a, V: Deserialize<'a>>(bytes: &'a [u8]) -> Option<V> {
    if is_raw::<V>() || bytes.first() == Some(&ESCAPE) { None } else { flat::decode(bytes) }
}

/// Decodes `bytes[..len]`. bincode is much faster if it can read past the end of an integer.
#[inline(always)]
pub(crate) fn decode_first<'a, V: Deserialize<'a>>(bytes: &'a [u8], len: usize) -> Result<V> {
    if is_raw::<V>() {
        let bytes = BorrowedBytesDeserializer::<SerdeError>::new(&bytes[..len]);
        V::deserialize(bytes).map_err(|error| create_corrupt_value_error(&error))
    } else if let Some(value) = decode_flat(&bytes[..len]) {
        Ok(value)
    } else {
        decode_general(bytes, len)
    }
}

#[inline(never)]
fn decode_general<'a, V: Deserialize<'a>>(bytes: &'a [u8], len: usize) -> Result<V> {
    const MIB: usize = 1 << 20;
    let (bytes, len) = match &bytes[..len] {
        [ESCAPE, ESCAPE, ..] => (&bytes[1..], len - 1),
        value if let Some(encoded) = value.strip_prefix(&SELF_DESCRIBING_PREFIX) => {
            return decode_self_describing(encoded);
        }
        _ => (bytes, len),
    };
    let config = config::standard();
    if !std::mem::needs_drop::<V>() {
        decode_with_bincode(bytes, len, config)
    } else if len <= MIB {
        // bincode allocates whatever a length field declares, up to a limit that must be a
        // constant. One encoded byte counts as up to 16 bytes against that limit.
        decode_with_bincode(bytes, len, config.with_limit::<{ 16 * MIB }>())
    } else {
        decode_with_bincode(bytes, len, config.with_limit::<{ MIB.saturating_mul(16 << 10) }>())
    }
}

#[inline(never)]
fn decode_self_describing<'a, V: Deserialize<'a>>(bytes: &'a [u8]) -> Result<V> {
    message_pack::decode(bytes).map_err(|error| create_corrupt_value_error(&error))
}

/// Estimates the heap bytes that `value` owns, from its strings and collections. serde exposes
/// neither `Box` allocations nor spare capacity.
#[inline]
pub fn heap_bytes<V: Serialize>(value: &V) -> usize {
    let mut estimator = HeapSizeEstimator::default();
    if std::mem::needs_drop::<V>() {
        // A value that cannot be serialized is reported when it is encoded.
        value.serialize(&mut estimator).ok();
    }
    estimator.heap_bytes
}

#[inline]
fn is_raw<V>() -> bool {
    is_same_type::<V, &[u8]>() || is_same_type::<V, &str>()
}

#[inline]
fn decode_with_bincode<'a, V: Deserialize<'a>>(
    bytes: &'a [u8],
    len: usize,
    config: impl Config,
) -> Result<V> {
    match bincode::serde::borrow_decode_from_slice(bytes, config) {
        Ok((value, consumed_len)) if consumed_len == len => Ok(value),
        Ok((_, consumed_len)) if consumed_len < len => {
            Err(create_corrupt_value_error(&"unexpected trailing bytes"))
        }
        Ok(_) => Err(create_corrupt_value_error(&"unexpected end of input")),
        Err(error) => Err(convert_decode_error(error)),
    }
}

struct BufferWriter<'a>(&'a mut Buffer);

impl Writer for BufferWriter<'_> {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) -> Result<(), EncodeError> {
        // The length of an integer is a compile-time constant, so this copy is a single move.
        if bytes.len() <= 8 {
            self.0.room(bytes.len()).copy_from_slice(bytes);
            self.0.advance(bytes.len());
        } else {
            self.0.append(bytes);
        }
        Ok(())
    }
}

#[cold]
fn convert_decode_error(error: DecodeError) -> Error {
    match error {
        DecodeError::Serde(
            SerdeDecodeError::AnyNotSupported
            | SerdeDecodeError::IdentifierNotSupported
            | SerdeDecodeError::IgnoredAnyNotSupported,
        ) => Error::new(
            "the value's type reads names or types, which its encoding lacks: \
             encode it with `value::Encoder`",
        ),
        error => create_corrupt_value_error(&error),
    }
}

#[cold]
fn create_corrupt_value_error(cause: &dyn std::fmt::Display) -> Error {
    Error::new(format_args!("corrupt value, or a value that was encoded as another type: {cause}"))
}
