//! A borrowed buffer whose padding makes a 16-byte load valid at every offset.

use wide::u8x16;

use super::load::{load_right_aligned, load_short, prefix_mask};

/// The contents of a [`Buffer`](crate::Buffer), including its padding.
///
/// Mappers pass fields around as plain `&[u8]`, which does not carry the padding guarantee. The
/// methods here recover it from the field's address: a field inside this slice is read through the
/// slice with one wide load, and any other field with overlapping loads.
#[derive(Clone, Copy, Debug)]
pub struct PaddedSlice<'a> {
    bytes: &'a [u8],
    /// Number of offsets at which 16 bytes fit: `bytes.len() - 15`, or 0.
    window_count: usize,
}

impl<'a> PaddedSlice<'a> {
    /// A slice that contains no field.
    pub const EMPTY: Self = Self::new(&[]);

    #[inline(always)]
    pub(super) const fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, window_count: bytes.len().saturating_sub(15) }
    }

    /// Equivalent to [`load_short`].
    #[inline]
    pub fn load_short(self, field: &[u8]) -> [u8; 16] {
        match self.load_window(field.as_ptr().addr()) {
            Some(window) => (window & prefix_mask(field.len().min(16))).to_array(),
            None => load_short(field),
        }
    }

    /// Equivalent to [`load_right_aligned`].
    #[inline]
    pub(crate) fn load_right_aligned(self, field: &[u8]) -> u8x16 {
        match self.load_window(field.as_ptr_range().end.addr().wrapping_sub(16)) {
            Some(window) => window,
            None => load_right_aligned(field),
        }
    }

    /// Loads the 16 bytes at `address`, if all of them are inside this slice.
    #[inline]
    fn load_window(self, address: usize) -> Option<u8x16> {
        let offset = address.wrapping_sub(self.bytes.as_ptr().addr());
        if offset >= self.window_count {
            return None;
        }
        // SAFETY: `offset < window_count` implies `offset + 16 <= bytes.len()`.
        Some(u8x16::from_array(unsafe { *self.bytes.as_ptr().add(offset).cast() }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loads_fields_inside_outside_and_across_the_slice() {
        let memory: Vec<u8> = (1..=100).collect();
        for padded in [PaddedSlice::new(&memory[30..70]), PaddedSlice::EMPTY] {
            for field in (1..=16).flat_map(|len| memory.windows(len)) {
                assert_eq!(padded.load_short(field), load_short(field));
                assert_eq!(padded.load_right_aligned(field).as_array()[16 - field.len()..], *field);
            }
        }
    }

    #[test]
    fn windows_end_at_the_last_byte() {
        let padded = PaddedSlice::new(&[0; 20]);
        let start = padded.bytes.as_ptr().addr();
        let is_loaded = [start - 1, start, start + 4, start + 5]
            .map(|address| padded.load_window(address).is_some());
        assert_eq!(is_loaded, [false, true, true, false]);
    }
}
