//! Fast path for flat values: numbers and strings, in options, tuples, structs and enums. It reads and
//! writes bincode's format, and is faster because it inlines completely; docs/architecture.md has
//! the measurement.
//!
//! ```text
//! u8, i8, bool, float    as in memory, little-endian
//! other integers         | 0..=250 |  or  | 251 | u16 |  or  | 252 | u32 |  or  | 253 | u64 |
//!                        zigzag-encoded if signed
//! text, bytes            | length, as an integer | bytes |
//! sequence               | length, as an integer | elements |   read only
//! Option                 | 0 |  or  | 1 | value |
//! enum                   | variant index, as an integer | value |   unit and newtype variants only
//! ```
//!
//! Unsupported types and corrupt input fall back to bincode, which also produces the errors.

pub(crate) mod read;
pub(crate) mod write;

use std::fmt::{self, Display};

pub(super) use self::read::decode;
pub(super) use self::write::encode;

/// The largest integer that is encoded in one byte.
const MAX_SINGLE_BYTE_INTEGER: u64 = 250;

/// The fast path does not apply: the type is not flat, or the input is corrupt.
#[derive(Debug)]
struct UnsupportedType;

type FlatResult<T = ()> = Result<T, UnsupportedType>;
type Name = &'static str;

impl Display for UnsupportedType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("not a flat value")
    }
}

impl std::error::Error for UnsupportedType {}

impl serde::ser::Error for UnsupportedType {
    #[inline]
    fn custom<T: Display>(_: T) -> Self {
        Self
    }
}

impl serde::de::Error for UnsupportedType {
    #[inline]
    fn custom<T: Display>(_: T) -> Self {
        Self
    }

    // The default implementation takes the visitor's address, which forces it out of registers.
    #[inline]
    fn invalid_length(_: usize, _: &dyn serde::de::Expected) -> Self {
        Self
    }
}

/// Number of bytes that follow the first byte `MAX_SINGLE_BYTE_INTEGER + size_class`.
#[inline]
fn get_payload_len(size_class: u64) -> usize {
    1 << size_class & !1
}
