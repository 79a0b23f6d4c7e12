//! Validates and unescapes JSON strings. The text is padded, and ends with a line feed.
//!
//! Most strings end within two 16-byte vectors. A longer one, or one with escapes, is validated 64
//! bytes at a time with bitmasks, so that an escape costs no branch misprediction.

use std::ops::Range;

use wide::u8x16;

use super::syntax::{ScanResult, load_vector};
use crate::Buffer;
use crate::simd::bitmask::{match_bytes, match_ranges};
use crate::simd::{CpuFeatures, dispatch_x86_64_v3};

/// For each byte that may follow a backslash, except `u`, the byte that it stands for. Otherwise 0.
const ESCAPED_BYTES: [u8; 256] = {
    let (letters, values) = (b"\"\\/bfnrt", b"\"\\/\x08\x0C\n\r\t");
    let (mut table, mut index) = ([0; 256], 0);
    while index < letters.len() {
        table[letters[index] as usize] = values[index];
        index += 1;
    }
    table
};

/// The value of each hexadecimal digit.
const HEX_VALUES: [u8; 256] = {
    let (mut table, mut value) = ([0; 256], 0);
    while value < 16 {
        let digit = b"0123456789abcdef"[value as usize];
        (table[digit as usize], table[digit.to_ascii_uppercase() as usize]) = (value, value);
        value += 1;
    }
    table
};

/// Skips a string whose content starts at `start`. Also returns whether it has escapes.
#[inline(always)]
pub(crate) fn skip_string(text: &[u8], start: usize) -> ScanResult<(usize, bool)> {
    for index in [start, start + 16] {
        let bytes = load_vector(text, index);
        let is_control = bytes.min(u8x16::splat(0x1F)).simd_eq(bytes);
        let is_special = bytes.simd_eq(u8x16::splat(b'"')) | bytes.simd_eq(u8x16::splat(b'\\'));
        if let mask @ 1.. = (is_special | is_control).to_bitmask() {
            let end = index + mask.trailing_zeros() as usize;
            if text[end] == b'"' {
                return Ok((end + 1, false));
            }
            return skip_long_string(text, end);
        }
    }
    skip_long_string(text, start + 32)
}

/// Like [`skip_string`], from an `index` that is not inside an escape sequence.
#[inline(never)]
fn skip_long_string(text: &[u8], index: usize) -> ScanResult<(usize, bool)> {
    let result = dispatch_x86_64_v3(
        #[inline(always)]
        |cpu| scan_chunks(cpu, text, index),
    );
    result.ok_or_else(|| find_error(text, index))
}

/// Returns `None` if the string is invalid.
#[inline(always)]
fn scan_chunks(cpu: CpuFeatures, text: &[u8], mut index: usize) -> Option<(usize, bool)> {
    // The bits of the next chunk that are escaped, and that must be hexadecimal digits.
    let (mut escaped_carry, mut digit_carry) = (0, 0);
    let mut has_escapes = false;
    loop {
        let chunk = text[index..].first_chunk()?;
        let escaped = find_escaped(match_bytes(cpu, chunk, *b"\\"), &mut escaped_carry);
        let quotes = match_bytes(cpu, chunk, *b"\"");
        let mut errors = match_ranges(cpu, chunk, [(0, 0x1F)]);
        let rare = escaped & !(quotes | match_bytes(cpu, chunk, *b"n\\t/r"));
        if rare | digit_carry != 0 {
            let unicode = rare & match_bytes(cpu, chunk, *b"u");
            // Two escapes are at least 2 bytes apart, and so are the bits of `unicode`.
            let pairs = u128::from(unicode) * 0b110;
            let digits = pairs | pairs << 2 | u128::from(digit_carry);
            let hex_digits = match_ranges(cpu, chunk, [(b'0', b'9'), (b'a', b'f'), (b'A', b'F')]);
            errors |= digits as u64 & !hex_digits;
            errors |= rare & !(unicode | match_bytes(cpu, chunk, *b"bf"));
            digit_carry = (digits >> 64) as u64;
        }
        let ends = quotes & !escaped;
        // The bits up to and including the first closing quote, or all bits without one.
        let in_string = ends ^ ends.wrapping_sub(1);
        if errors & in_string != 0 {
            return None;
        }
        has_escapes |= escaped & in_string != 0;
        if ends != 0 {
            return Some((index + ends.trailing_zeros() as usize + 1, has_escapes));
        }
        index += 64;
    }
}

/// Returns the bytes that follow an odd number of `backslashes`, by the method of simdjson. `carry`
/// is 1 if the chunk's first byte does, and is updated for the next chunk.
#[inline(always)]
fn find_escaped(backslashes: u64, carry: &mut u64) -> u64 {
    const EVEN_BITS: u64 = 0x5555_5555_5555_5555;
    let backslashes = backslashes & !*carry;
    let follows_backslash = backslashes << 1 | *carry;
    // The addition clears each run of backslashes that starts at an odd index.
    let odd_starts = backslashes & !EVEN_BITS & !follows_backslash;
    let (even_runs, has_overflow) = odd_starts.overflowing_add(backslashes);
    *carry = has_overflow.into();
    (EVEN_BITS ^ even_runs << 1) & follows_backslash
}

/// Returns the index of the first control character or invalid escape from `index` on.
#[cold]
fn find_error(text: &[u8], mut index: usize) -> usize {
    loop {
        index += match &text[index..] {
            [b'\\', b'u', digits @ ..] if digits[..4].iter().all(u8::is_ascii_hexdigit) => 6,
            [b'\\', letter, ..] if ESCAPED_BYTES[usize::from(*letter)] != 0 => 2,
            [b'\\' | ..0x20, ..] => return index,
            _ => 1,
        };
    }
}

/// Appends the unescaped `content` of a validated string in `text`. Fails on an unpaired surrogate.
pub(crate) fn unescape(text: &[u8], content: Range<usize>, out: &mut Buffer) -> Option<()> {
    const STEP: usize = 32;
    // No escape sequence is shorter than its character.
    let target = out.room(content.len() + STEP);
    let (mut index, mut len) = (content.start, 0);
    loop {
        let chunk = &text[index..index + STEP];
        target[len..len + STEP].copy_from_slice(chunk);
        let find = |offset| load_vector(chunk, offset).simd_eq(u8x16::splat(b'\\')).to_bitmask();
        let plain_len = (find(0) | find(16) << 16).trailing_zeros() as usize;
        if index + plain_len >= content.end {
            out.advance(len + content.end - index);
            return Some(());
        }
        // Unlike `plain_len`, a constant step does not make the next load wait for this one.
        if plain_len == STEP {
            (index, len) = (index + STEP, len + STEP);
            continue;
        }
        (index, len) = (index + plain_len, len + plain_len);
        while text[index] == b'\\' {
            if text[index + 1] == b'u' {
                let (letter, escape_len) = decode_unicode_escape(&text[index..])?;
                len += letter.encode_utf8(&mut target[len..len + 4]).len();
                index += escape_len;
            } else {
                target[len] = ESCAPED_BYTES[usize::from(text[index + 1])];
                (index, len) = (index + 2, len + 1);
            }
        }
    }
}

/// Returns the character of a validated `\u` escape or surrogate pair, and its length in `text`.
#[inline(always)]
fn decode_unicode_escape(text: &[u8]) -> Option<(char, usize)> {
    let parse_unit = |digits: &[u8]| {
        digits.iter().fold(0, |unit, &digit| unit << 4 | u16::from(HEX_VALUES[usize::from(digit)]))
    };
    let first = parse_unit(&text[2..6]);
    if let Some(letter) = char::from_u32(first.into()) {
        return Some((letter, 6));
    }
    let second = parse_unit(text[6..12].strip_prefix(b"\\u")?);
    Some((char::decode_utf16([first, second]).next()?.ok()?, 12))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde::de::IgnoredAny;

    use super::*;

    const PIECES: &[&str] = &[
        "a",
        "u",
        "é",
        "0123456789 abcdefghij",
        r"\\",
        r"\\\\\\",
        r#"\""#,
        r"\n",
        r"\/",
        r"\b\f",
        r"\r\t",
        r"\u00E9",
        r"\u0000",
        r"\ud83d\ude00",
    ];
    const RARE_PIECES: &[&str] =
        &["\\", "\"", "\t", r"\x", r"\u12", r"\u12g4", r"\u\u1234", r"\ud83d", r"\ude00"];

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 3000,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn strings_are_validated_and_unescaped_as_by_serde_json(
            pieces in prop::collection::vec(
                prop_oneof![40 => prop::sample::select(PIECES), 1 => prop::sample::select(RARE_PIECES)],
                0..60,
            ),
        ) {
            let json = format!("\"{}\", \\x\n", pieces.concat());
            let mut buffer = Buffer::default();
            buffer.append(json.as_bytes());
            let text = buffer.padded();
            let mut values = serde_json::Deserializer::from_str(&json).into_iter::<IgnoredAny>();
            let expected = values.next().unwrap().ok().map(|_| values.byte_offset());
            let expected = expected.map(|end| (end, json[..end].contains('\\')));
            prop_assert_eq!(skip_string(text, 1).ok(), expected);
            prop_assert_eq!(scan_chunks(CpuFeatures::BASELINE, text, 1), expected);
            if let Some((end, _)) = expected {
                let mut out = Buffer::default();
                let actual = unescape(text, 1..end - 1, &mut out).map(|()| out.to_vec());
                let expected = serde_json::from_str::<String>(&json[..end]).ok();
                prop_assert_eq!(actual, expected.map(String::into_bytes));
            }
        }
    }
}
