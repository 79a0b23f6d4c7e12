//! The self-describing encoding: MessagePack, on the primitives of `rmp`.
//!
//! A struct is a map by field name, and an enum is its variant's name or a map from that name to
//! its content. Types take their human-readable form, because serde buffers the content of a tagged,
//! untagged or flattened type in a deserializer that is always human-readable.
//!
//! `rmp-serde` cannot replace this module: it decodes `Some(None)` and `Some(Value::Null)` as
//! `None`, and cannot decode a `RawValue`.

mod read;
mod write;

pub(super) use self::read::decode;
pub(super) use self::write::encode;

/// The extension type, without data, that precedes the content of a `Some` that starts with nil or
/// with this extension. Any other `Some` is only its content.
const SOME_EXTENSION: i8 = 0;
/// The extension types of little-endian integers that exceed 64 bits.
const I128_EXTENSION: i8 = 1;
const U128_EXTENSION: i8 = 2;

/// The complete encoding of [`SOME_EXTENSION`].
const SOME_PREFIX: [u8; 3] = [rmp::Marker::Ext8.to_u8(), 0, SOME_EXTENSION as u8];
const NIL: u8 = rmp::Marker::Null.to_u8();

type Result<T = ()> = std::result::Result<T, crate::error::SerdeError>;
type Name = &'static str;
