//! An order-preserving (memcomparable) key encoding: the bytes compare like the keys, so sorting
//! and merging do not depend on the key type.
//!
//! ```text
//! integer, char    a tag, then up to 16 bytes; the same for a number in every width
//! float            the 8 bytes of an f64, rearranged; -0.0 is 0.0, and one NaN comes last
//! text, bytes      the bytes, with 00 as 01 01 and 01 as 01 02, then 00
//! bool             00 | 01
//! Option           00 | 01 value
//! enum             the variant's index as an integer, then its fields
//! tuple, struct    the fields, concatenated
//! sequence         01 item 01 item .. 00; a sequence of u8 is bytes
//! BTreeMap         01 key value 01 key value .. 00
//! date, time       01 03, the instant as two integers, then the serde form
//! rust_decimal     01 04, the integer part, then the fraction times 10^28
//! Desc<T>          T with every bit inverted
//! ```
//!
//! No key is a prefix of another of its type. The order is that of a derived `Ord`; a manual `Ord`
//! and an enum's explicit discriminants have no effect. `std::cmp::Reverse` is an error: use
//! [`Desc`]. The maximum nesting depth of options, enums and collections is 128.
//!
//! Dates, times and timestamps of chrono, jiff, `time` and [`std::time`] sort by instant, and
//! decode with their offset and time zone. Equal instants with different offsets or zones are
//! therefore adjacent but distinct keys: convert them to UTC to group or join them. A `&str` or
//! `String` sorts by its bytes, whatever it holds. A `rust_decimal::Decimal` sorts by value, and
//! decodes without trailing zeros.
//!
//! ```
//! use mr_core::{Buffer, key};
//!
//! let mut bytes = Buffer::default();
//! key::encode(&("ab", 1), &mut bytes)?;
//! assert_eq!(*bytes, *b"ab\0\x81");
//! assert_eq!(key::decode::<(&str, u64)>(&bytes, &mut [0; 4])?, ("ab", 1));
//! # Ok::<(), mr_core::Error>(())
//! ```

pub(crate) mod decoder;
pub(crate) mod encoder;
pub(crate) mod number;
pub(crate) mod rust_decimal;
pub(crate) mod temporal;
pub(crate) mod text;
pub(crate) mod wrappers;

use serde::{Deserialize, Serialize};

pub use self::decoder::Decoder;
pub use self::wrappers::{Desc, Encoded};
use crate::serde_support::cast::is_same_type;
use crate::simd::padded_slice::PaddedSlice;
use crate::{Buffer, Result};

/// Appends the encoding of `key`. After an error, a part of it may be left in `out`.
#[inline(always)]
pub fn encode<K: Serialize + ?Sized>(key: &K, out: &mut Buffer) -> Result {
    encode_from(key, PaddedSlice::EMPTY, out)
}

/// Equivalent to [`encode`], and faster for strings that `key` borrows from `source`.
#[doc(hidden)]
#[inline(always)]
pub fn encode_from<K: Serialize + ?Sized>(
    key: &K,
    source: PaddedSlice,
    out: &mut Buffer,
) -> Result {
    encoder::KeySerializer(out, source).encode(key).map_err(|error| error.0)
}

/// Decodes all of `bytes`. Strings borrow from `bytes` or, if escaped or descending, from `buffer`,
/// which must be at least as long as `bytes`.
#[inline(always)]
pub fn decode<'a, K: Deserialize<'a>>(bytes: &'a [u8], buffer: &'a mut [u8]) -> Result<K> {
    let mut decoder = Decoder::new(bytes, buffer);
    let key = decoder.read()?;
    if decoder.rest().is_empty() {
        Ok(key)
    } else {
        Err(decoder::create_corrupt_key_error("trailing bytes").0)
    }
}

/// Whether `S` is the key serializer, for a type that is encoded differently in keys and in values.
#[inline]
pub(crate) fn is_serializer<S>() -> bool {
    is_same_type::<S, encoder::KeySerializer<'_>>()
}

/// Whether `D` is the key deserializer.
#[inline]
pub(crate) fn is_deserializer<D>() -> bool {
    is_same_type::<D, &mut decoder::KeyDeserializer<'_>>()
}
