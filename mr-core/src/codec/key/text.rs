//! The order-preserving encoding of strings and bytes: 00 is escaped as 01 01, 01 as 01 02, and 00
//! is the terminator.

use wide::u8x16;

use crate::Buffer;
use crate::simd::copy::copy_long;
use crate::simd::load::load_short;
use crate::simd::padded_slice::PaddedSlice;

/// The terminator of a string or a sequence.
pub(super) const TERMINATOR: u8 = 0;
const ESCAPE: u8 = 1;

/// The index of the first byte that is `TERMINATOR` or `ESCAPE`, or else 16.
#[inline]
fn find_special_byte(block: [u8; 16]) -> usize {
    let block = u8x16::from_array(block);
    let special = block.min(u8x16::splat(ESCAPE)).simd_eq(block);
    (special.to_bitmask() | 1 << 16).trailing_zeros() as usize
}

/// Appends `prefix`, the escaped `text` and the terminator. It is faster if `source` contains
/// `text`.
#[inline(always)]
pub(super) fn encode<const N: usize>(
    prefix: [u8; N],
    text: &[u8],
    source: PaddedSlice,
    out: &mut Buffer,
) {
    if (1..16).contains(&text.len()) {
        // The zero padding is the terminator, and a single store allows store-to-load forwarding.
        let block = source.load_short(text);
        if find_special_byte(block) == text.len() {
            let output = out.room(N + 16);
            output[..N].copy_from_slice(&prefix);
            output[N..].copy_from_slice(&block);
            return out.advance(N + text.len() + 1);
        }
    }
    prefix.into_iter().for_each(|byte| out.push(byte));
    encode_long(text, out);
}

/// Copies `text` optimistically, and falls back to `encode_escaped` if a byte needs escaping.
#[inline(never)]
fn encode_long(text: &[u8], out: &mut Buffer) {
    let (output, mut minimum) = (out.room(text.len() + 1), u8x16::splat(u8::MAX));
    output[text.len()] = TERMINATOR;
    match copy_long(text, &mut output[..text.len()], |lanes| minimum = minimum.min(lanes)) {
        Some(()) if find_special_byte(minimum.to_array()) == 16 => out.advance(text.len() + 1),
        _ => encode_escaped(text, out),
    }
}

#[inline(never)]
fn encode_escaped(mut text: &[u8], out: &mut Buffer) {
    loop {
        let (unescaped, rest) = text.split_at(measure_unescaped(text));
        out.append(unescaped);
        let Some((&special, rest)) = rest.split_first() else { return out.push(TERMINATOR) };
        encode_byte(special, out);
        text = rest;
    }
}

/// Appends one byte of a string, escaped if necessary.
#[inline]
pub(super) fn encode_byte(byte: u8, out: &mut Buffer) {
    if byte <= ESCAPE { out.append(&[ESCAPE, byte + 1]) } else { out.push(byte) }
}

/// Returns the index of the first `TERMINATOR` or `ESCAPE`, or else the length.
#[inline(always)]
pub(super) fn measure_unescaped(bytes: &[u8]) -> usize {
    match bytes.last_chunk() {
        None if bytes.is_empty() => 0,
        None => find_special_byte(load_short(bytes)),
        Some(_) if bytes.len() > 48 => {
            memchr::memchr2(TERMINATOR, ESCAPE, bytes).unwrap_or(bytes.len())
        }
        Some(&last) => {
            for (index, &block) in bytes.as_chunks().0.iter().enumerate() {
                if let offset @ ..16 = find_special_byte(block) {
                    return 16 * index + offset;
                }
            }
            bytes.len() - 16 + find_special_byte(last)
        }
    }
}

/// Consumes one byte of a string from `bytes`, which are XORed with `invert_mask`. The next byte
/// must not be `TERMINATOR`.
#[inline]
pub(super) fn decode_byte(bytes: &mut &[u8], invert_mask: u8) -> Option<u8> {
    match bytes.split_off_first()? ^ invert_mask {
        ESCAPE => {
            (bytes.split_off_first()? ^ invert_mask).checked_sub(1).filter(|&byte| byte <= ESCAPE)
        }
        byte => Some(byte),
    }
}
