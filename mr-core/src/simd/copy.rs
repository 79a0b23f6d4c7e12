//! Copies short slices with overlapping moves, and lets the caller inspect the bytes in the same
//! pass.

use std::hint::select_unpredictable;

use wide::bytemuck::cast;
use wide::u8x16;

use super::load::{get_array, load_u64, window_offsets};

/// Maximum source length of [`copy_short`], in bytes.
pub(crate) const MAX_SHORT_LEN: usize = 32;

/// Copies `source` to the start of `destination`, which must have [`MAX_SHORT_LEN`] bytes. Returns
/// whether `predicate` sets the top bit of a lane for any byte, or `None` if `source` is too long.
#[inline]
pub(crate) fn copy_short(
    source: &[u8],
    destination: &mut [u8],
    predicate: impl Fn(u8x16) -> u8x16,
) -> Option<bool> {
    // Every lane holds a byte of `source`, so the matches need no length mask.
    let matches = match source.len() {
        len @ 1..=16 => {
            // Below 4 bytes, `source` is extended by repeating its last byte.
            let extended = [source[0], source[len / 2], source[len - 1], source[len - 1]];
            predicate(cast(copy_windows(source, &extended, destination)))
        }
        len @ 17..=MAX_SHORT_LEN => {
            let (first, last) = (*get_array(source, 0), *get_array(source, len - 16));
            store_array(destination, 0, first);
            store_array(destination, len - 16, last);
            predicate(u8x16::from_array(first)) | predicate(u8x16::from_array(last))
        }
        0 => return Some(false),
        _ => return None,
    };
    Some(matches.to_bitmask() != 0)
}

/// Copies up to 16 bytes to the start of `destination`.
#[inline]
pub(crate) fn copy_0_to_16(source: &[u8], destination: &mut [u8]) {
    match source.len() {
        ..8 => store_array(destination, 0, load_u64(source).to_le_bytes()),
        _ => copy_first_and_last_u64(source, destination),
    }
}

/// Copies 8 to 64 bytes to the start of `destination`, without branching on the length.
#[inline]
pub(super) fn copy_8_to_64(source: &[u8], destination: &mut [u8]) {
    copy_windows(source, &[0; 16], destination);
    copy_first_and_last_u64(source, destination);
}

#[inline]
fn copy_first_and_last_u64(source: &[u8], destination: &mut [u8]) {
    let last = source.len() - 8;
    store_array::<8>(destination, 0, *get_array(source, 0));
    store_array::<8>(destination, last, *get_array(source, last));
}

/// Copies up to `4 * WIDTH` bytes to the start of `destination` in four overlapping moves, and
/// returns the four windows. If `source` has fewer than `WIDTH` bytes, it copies `substitute`.
#[inline]
fn copy_windows<const WIDTH: usize>(
    source: &[u8],
    substitute: &[u8; WIDTH],
    destination: &mut [u8],
) -> [[u8; WIDTH]; 4] {
    let start = select_unpredictable(source.len() >= WIDTH, source.as_ptr(), substitute.as_ptr());
    let mut copy = |offset: usize| {
        // SAFETY: each offset is at most `source.len() - WIDTH`, or is 0 for `substitute`.
        let window = unsafe { *start.add(offset).cast() };
        store_array(destination, offset, window);
        window
    };
    let [first, second, third, last] = window_offsets::<WIDTH>(source.len());
    [copy(first), copy(second), copy(third), copy(last)]
}

/// Unlike `copy_from_slice`, this assignment is never merged into a call to `memcpy`.
#[inline]
fn store_array<const N: usize>(destination: &mut [u8], offset: usize, array: [u8; N]) {
    destination[offset..offset + N].as_chunks_mut().0[0] = array;
}

/// Copies `source` to an equally long `destination`, and passes each 16-byte vector to `inspect`.
/// Returns `None` if `source` has fewer than 16 bytes.
#[inline]
pub(crate) fn copy_long(
    source: &[u8],
    destination: &mut [u8],
    mut inspect: impl FnMut(u8x16),
) -> Option<()> {
    let mut copy = |to: &mut [u8; 16], from: &[u8; 16]| {
        *to = *from;
        inspect(u8x16::from_array(*from));
    };
    copy(destination.last_chunk_mut()?, source.last_chunk()?);
    let chunks = destination.as_chunks_mut().0.iter_mut().zip(source.as_chunks().0);
    chunks.for_each(|(to, from)| copy(to, from));
    Some(())
}

/// Equivalent to `str::from_utf8(bytes).ok()`, with an inlined fast path for short ASCII.
#[inline]
pub(crate) fn validate_utf8(bytes: &[u8]) -> Option<&str> {
    #[inline(never)]
    fn validate_slow(bytes: &[u8]) -> Option<&str> {
        simdutf8::basic::from_utf8(bytes).ok()
    }
    // The copy is never read, so the compiler keeps only the loads.
    if copy_short(bytes, &mut [0; MAX_SHORT_LEN], |vector| vector) == Some(false) {
        // SAFETY: no byte has its top bit set, and ASCII is valid UTF-8.
        return Some(unsafe { str::from_utf8_unchecked(bytes) });
    }
    validate_slow(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copy_short_copies_and_inspects_exactly_the_source_bytes() {
        let bytes: Vec<u8> = (0..40).collect();
        for len in 0..=MAX_SHORT_LEN {
            let source = &bytes[1..][..len];
            for &needle in &bytes {
                let mut destination = [0xff; MAX_SHORT_LEN];
                let is_needle = |vector: u8x16| vector.simd_eq(u8x16::splat(needle));
                let found = copy_short(source, &mut destination, is_needle);
                assert_eq!((found, &destination[..len]), (Some(source.contains(&needle)), source));
            }
        }
        assert_eq!(copy_short(&bytes[..33], &mut [0; MAX_SHORT_LEN], |vector| vector), None);
    }

    #[test]
    fn validate_utf8_rejects_an_invalid_byte_at_every_index() {
        for len in 0..40 {
            assert_eq!(validate_utf8(&vec![b'a'; len]), Some(&*"a".repeat(len)));
            for index in 0..len {
                let mut bytes = vec![b'a'; len];
                bytes[index] = 0x80;
                assert_eq!(validate_utf8(&bytes), None, "index {index}, length {len}");
            }
        }
    }
}
