//! The packed row encoding: each field is stored with its kind and length, without escaping. Record
//! files store rows in this form.
//!
//! ```text
//! | kind: u8 | length prefix | text |    for each field
//! ```
//!
//! The rows of a columnar output or an intermediate result may also have binary fields, which
//! `row/arrow/binary.rs` defines.

use crate::codec::length_prefix;
use crate::number::format::push_integer;
use crate::row::field::{Field, Kind};
use crate::simd::buffer::Buffer;

/// Field kinds, indexed by their stored value.
const KINDS: [Kind; 5] = [Kind::Null, Kind::Text, Kind::Number, Kind::Bool, Kind::Json];

/// The bytes of a NULL field.
pub(crate) const NULL_FIELD: [u8; 2] = [Kind::Null as u8, 0];

/// Appends `field` to `out`.
#[inline]
pub fn pack(field: Field<'_>, out: &mut Buffer) {
    let len = field.bytes.len();
    if len < usize::from(length_prefix::LONG_MARKER) {
        // One capacity check for both header bytes.
        out.room(2).copy_from_slice(&[field.kind as u8, len as u8]);
        out.advance(2);
    } else {
        out.push(field.kind as u8);
        length_prefix::push(len, out);
    }
    out.append(field.bytes);
}

/// Appends an integer field to `out`. Its length always fits in a one-byte prefix.
#[inline]
pub fn pack_integer(negative: bool, magnitude: u64, out: &mut Buffer) {
    out.append(&[Kind::Number as u8, 0]);
    let start = out.len();
    push_integer(negative, magnitude, out);
    out[start - 1] = (out.len() - start) as u8;
}

/// The fields of a row in [`Encoding::Packed`](crate::output::encoder::Encoding::Packed).
#[derive(Clone, Debug)]
pub struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    /// Iterates over the fields in `bytes`. Iteration stops at the first invalid field.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// The bytes after the last field that was returned.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Field<'a>> {
        let (&kind, rest) = self.0.split_first()?;
        let (bytes, rest) = length_prefix::split_bytes(rest)?;
        let kind = *KINDS.get(usize::from(kind))?;
        self.0 = rest;
        Some(Field { kind, bytes })
    }
}

/// A field of a columnar output.
#[derive(Clone, Copy, Debug)]
pub(crate) enum PackedField<'a> {
    Text(Field<'a>),
    /// The integer that stores a value of the column's type.
    #[cfg(feature = "parquet")]
    Integer(i128),
    /// A value as `arrow_row` encodes it.
    #[cfg(feature = "parquet")]
    RowFormat(&'a [u8]),
}

/// Returns the text or binary field at the start of `bytes`, and the bytes after it.
#[inline(always)]
pub(crate) fn split_field(bytes: &[u8]) -> Option<(PackedField<'_>, &[u8])> {
    let mut fields = Fields::new(bytes);
    match fields.next() {
        Some(field) => Some((PackedField::Text(field), fields.rest())),
        #[cfg(feature = "parquet")]
        None => split_binary_field(bytes),
        #[cfg(not(feature = "parquet"))]
        None => None,
    }
}

#[cfg(feature = "parquet")]
fn split_binary_field(bytes: &[u8]) -> Option<(PackedField<'_>, &[u8])> {
    use crate::row::arrow::binary::{INTEGER_TAG, ROW_FORMAT_TAG};

    let (&tag, rest) = bytes.split_first()?;
    if tag == ROW_FORMAT_TAG {
        let (encoded, rest) = length_prefix::split_bytes(rest)?;
        return Some((PackedField::RowFormat(encoded), rest));
    }
    let len = Some(usize::from(tag.checked_sub(INTEGER_TAG)?)).filter(|&len| len <= 16)?;
    let (payload, rest) = rest.split_at_checked(len)?;
    let sign = i128::from(payload.last()?.cast_signed() >> 7);
    let integer = payload.iter().rfold(sign, |high, &byte| high << 8 | i128::from(byte));
    Some((PackedField::Integer(integer), rest))
}

/// Iterates over the text and binary fields of `row`, up to the first invalid one.
#[cfg(feature = "parquet")]
pub(crate) fn iterate_fields(row: &[u8]) -> impl Iterator<Item = PackedField<'_>> {
    std::iter::successors(split_field(row), |(_, rest)| split_field(rest)).map(|(field, _)| field)
}
