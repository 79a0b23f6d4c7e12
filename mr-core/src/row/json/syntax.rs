//! A validating tokenizer for the JSON within one line.
//!
//! Each function takes an index into the text and returns the index after its token, or the index
//! of the error. The text ends with a line feed, which no token may contain, so no scan runs past
//! it.

use std::ops::Range;

use wide::u8x16;

use super::strings::{skip_string, unescape};
use crate::{Buffer, Kind};

pub(crate) type ScanResult<T = usize> = Result<T, usize>;

/// The maximum nesting depth, equal to that of `serde_json`.
const MAX_DEPTH: usize = 128;

#[inline]
pub(crate) fn skip_whitespace(text: &[u8], mut index: usize) -> usize {
    while matches!(text[index], b' ' | b'\t' | b'\r') {
        index += 1;
    }
    index
}

#[inline]
pub(crate) fn expect_byte(text: &[u8], index: usize, byte: u8) -> ScanResult {
    if text[index] == byte { Ok(index + 1) } else { Err(index) }
}

#[inline]
pub(crate) fn expect_literal(text: &[u8], index: usize, word: &[u8]) -> ScanResult {
    if text[index..].starts_with(word) { Ok(index + word.len()) } else { Err(index) }
}

/// Loads the 16 bytes at `index`. `text` includes the buffer's padding.
#[inline]
pub(crate) fn load_vector(text: &[u8], index: usize) -> u8x16 {
    u8x16::from_array(*text[index..].first_chunk().expect("the text is padded"))
}

/// Returns the index of the first byte, from `index` on, that matches `predicate`.
#[inline]
fn find_first(text: &[u8], mut index: usize, predicate: impl Fn(u8x16) -> u8x16) -> usize {
    loop {
        match predicate(load_vector(text, index)).to_bitmask() {
            0 => index += 16,
            mask => return index + mask.trailing_zeros() as usize,
        }
    }
}

#[inline]
fn skip_digits(text: &[u8], index: usize) -> ScanResult {
    let end = find_first(text, index, |bytes| {
        let digit = bytes - u8x16::splat(b'0');
        digit.max(u8x16::splat(10)).simd_eq(digit)
    });
    if end > index { Ok(end) } else { Err(index) }
}

#[inline(always)]
pub(crate) fn skip_number(text: &[u8], index: usize) -> ScanResult {
    let first = index + usize::from(text[index] == b'-');
    let mut index = skip_digits(text, first)?;
    if (text[first] == b'0') & (index > first + 1) {
        return Err(first + 1);
    }
    if text[index] == b'.' {
        index = skip_digits(text, index + 1)?;
    }
    if text[index] | 0x20 == b'e' {
        index = skip_digits(text, index + 1 + usize::from(matches!(text[index + 1], b'+' | b'-')))?;
    }
    Ok(index)
}

/// Parses a non-finite number as Python and DuckDB write it. Returns its end and its text as a
/// field.
#[cold]
pub(crate) fn parse_non_finite(text: &[u8], index: usize) -> Option<(usize, &'static str)> {
    let literals = [("NaN", "NaN"), ("Infinity", "inf"), ("-Infinity", "-inf")];
    literals.into_iter().find_map(|(literal, normalized)| {
        Some((expect_literal(text, index, literal.as_bytes()).ok()?, normalized))
    })
}

/// Appends the field text of the validated `value` in `text`, and returns its kind. Fails on an
/// unpaired surrogate.
#[inline]
pub(crate) fn append_field(text: &[u8], value: Range<usize>, out: &mut Buffer) -> Option<Kind> {
    let kind = get_kind(text[value.start]);
    match kind {
        Kind::Null => {}
        Kind::Text => unescape(text, value.start + 1..value.end - 1, out)?,
        Kind::Number if !text[value.end - 1].is_ascii_digit() => {
            out.append(parse_non_finite(text, value.start)?.1.as_bytes());
        }
        _ => out.append(&text[value]),
    }
    Some(kind)
}

/// Skips any value at nesting level `depth`.
#[inline]
pub(crate) fn skip_value(text: &[u8], index: usize, depth: usize) -> ScanResult {
    skip_value_with::<false>(text, index, depth)
}

/// Like [`skip_value`] for a member of a record, but accepts [non-finite](parse_non_finite) numbers.
#[inline]
pub(crate) fn skip_lenient_value(text: &[u8], index: usize) -> ScanResult {
    skip_value_with::<true>(text, index, 1)
}

fn skip_value_with<const ALLOWS_NON_FINITE: bool>(
    text: &[u8],
    index: usize,
    depth: usize,
) -> ScanResult {
    let close = match text[index] {
        b'"' => return Ok(skip_string(text, index + 1)?.0),
        b't' => return expect_literal(text, index, b"true"),
        b'f' => return expect_literal(text, index, b"false"),
        b'n' => return expect_literal(text, index, b"null"),
        b'[' if depth < MAX_DEPTH => b']',
        b'{' if depth < MAX_DEPTH => b'}',
        _ => {
            return skip_number(text, index).or_else(|error_index| {
                let number = parse_non_finite(text, index).filter(|_| ALLOWS_NON_FINITE);
                number.map(|(end, _)| end).ok_or(error_index)
            });
        }
    };
    let mut index = skip_whitespace(text, index + 1);
    if text[index] == close {
        return Ok(index + 1);
    }
    loop {
        if close == b'}' {
            index = skip_colon(text, skip_string(text, expect_byte(text, index, b'"')?)?.0)?;
        }
        index =
            skip_whitespace(text, skip_value_with::<ALLOWS_NON_FINITE>(text, index, depth + 1)?);
        if text[index] == close {
            return Ok(index + 1);
        }
        index = skip_whitespace(text, expect_byte(text, index, b',')?);
    }
}

/// Skips the colon after a key, with the whitespace around it.
#[inline]
pub(crate) fn skip_colon(text: &[u8], index: usize) -> ScanResult {
    Ok(skip_whitespace(text, expect_byte(text, skip_whitespace(text, index), b':')?))
}

/// Returns the kind of the value whose first byte is `first_byte`.
#[inline]
pub(crate) fn get_kind(first_byte: u8) -> Kind {
    match first_byte {
        b'"' => Kind::Text,
        b'n' => Kind::Null,
        b't' | b'f' => Kind::Bool,
        b'[' | b'{' => Kind::Json,
        _ => Kind::Number,
    }
}

/// One member of an object.
pub(crate) struct Member<'a> {
    /// The unescaped key. `None` if it has an unpaired surrogate.
    pub key: Option<&'a [u8]>,
    /// The range of the key, with its quotes.
    pub raw_key: Range<usize>,
    pub value: Range<usize>,
}

/// If the value at `start` is an object, calls `visit` with each of its members.
#[inline]
pub(crate) fn visit_members(
    text: &[u8],
    start: usize,
    mut visit: impl FnMut(Member) -> ScanResult<()>,
) -> ScanResult<()> {
    if text[start] != b'{' {
        return Ok(());
    }
    let mut index = skip_whitespace(text, start + 1);
    if text[index] == b'}' {
        return Ok(());
    }
    loop {
        let (key_end, has_escapes) = skip_string(text, expect_byte(text, index, b'"')?)?;
        let value_start = skip_colon(text, key_end)?;
        let value_end = skip_lenient_value(text, value_start)?;
        let mut unescaped;
        let key = if has_escapes {
            unescaped = Buffer::default();
            unescape(text, index + 1..key_end - 1, &mut unescaped).map(|()| &*unescaped)
        } else {
            Some(&text[index + 1..key_end - 1])
        };
        visit(Member { key, raw_key: index..key_end, value: value_start..value_end })?;
        index = skip_whitespace(text, value_end);
        if text[index] == b'}' {
            return Ok(());
        }
        index = skip_whitespace(text, expect_byte(text, index, b',')?);
    }
}
