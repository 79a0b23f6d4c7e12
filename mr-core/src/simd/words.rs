//! Splits text at white space, 64 bytes at a time.

use std::ops::Range;

use wide::u8x16;

use super::load::{get_array, load_short, window_offsets};

/// Returns an iterator over the words of a string or of bytes. Words are separated by spaces,
/// tabs, line feeds, vertical tabs, form feeds and carriage returns.
///
/// ```
/// assert!(mr_core::words(" to be,\tor").eq(["to", "be,", "or"]));
/// ```
#[inline]
pub fn words<T: AsText + ?Sized>(text: &T) -> Words<'_, T::Text> {
    Words { text: text.as_text(), block_offset: 0, next_block_offset: 0, boundaries: 0 }
}

/// The types of a word: `str` and `[u8]`.
pub trait Text: AsRef<[u8]> + std::ops::Index<Range<usize>, Output = Self> {}

impl Text for str {}
impl Text for [u8] {}

/// The types that [`words`] can split: `str`, `[u8]`, `String` and `Vec<u8>`.
pub trait AsText {
    /// The type of each word.
    type Text: Text + ?Sized;

    /// Borrows the text.
    fn as_text(&self) -> &Self::Text;
}

impl<T: Text + ?Sized> AsText for T {
    type Text = T;

    #[inline]
    fn as_text(&self) -> &T {
        self
    }
}

impl AsText for String {
    type Text = str;

    #[inline]
    fn as_text(&self) -> &str {
        self
    }
}

impl AsText for Vec<u8> {
    type Text = [u8];

    #[inline]
    fn as_text(&self) -> &[u8] {
        self
    }
}

/// The iterator that [`words`] returns.
#[derive(Debug)]
pub struct Words<'a, T: ?Sized> {
    text: &'a T,
    /// Offset of the current 64-byte block.
    block_offset: usize,
    next_block_offset: usize,
    /// Mask of the word starts and word ends in the current block that have not been consumed.
    boundaries: u64,
}

impl<T: Text + ?Sized> Words<'_, T> {
    /// Returns the offset of the next word start or, if `in_word`, the next word end.
    #[inline]
    fn next_boundary(&mut self, in_word: bool) -> Option<usize> {
        while self.boundaries == 0 {
            let bytes = self.text.as_ref();
            if self.next_block_offset >= bytes.len() {
                return None;
            }
            self.block_offset = self.next_block_offset;
            self.next_block_offset += 64;
            let word_bytes = match_word_bytes(bytes, self.block_offset);
            self.boundaries = word_bytes ^ (word_bytes << 1 | u64::from(in_word));
        }
        let offset = self.block_offset + self.boundaries.trailing_zeros() as usize;
        self.boundaries &= self.boundaries - 1;
        Some(offset)
    }
}

impl<'a, T: Text + ?Sized> Iterator for Words<'a, T> {
    type Item = &'a T;

    #[inline(always)]
    fn next(&mut self) -> Option<&'a T> {
        let start = self.next_boundary(false)?;
        let end = self.next_boundary(true).unwrap_or(self.text.as_ref().len());
        Some(&self.text[start..end])
    }
}

/// Returns a mask with bit `i` set if `text[offset + i]` exists and is not white space.
#[inline(never)] // Inlining it increases register pressure in the loop over the words.
fn match_word_bytes(text: &[u8], offset: usize) -> u64 {
    let Some(last_window) = text.len().checked_sub(16) else {
        return !match_white_space(load_short(text)) & ((1 << text.len()) - 1);
    };
    // If fewer than 16 bytes remain, start earlier and shift the extra bits out.
    let start = offset.min(last_window);
    let block = &text[start..][..16 + (last_window - start).min(48)];
    let mut white_space = 0;
    for window in window_offsets::<16>(block.len()) {
        white_space |= match_white_space(*get_array(block, window)) << window;
    }
    (!white_space & u64::MAX >> (64 - block.len())) >> (offset - start)
}

/// Returns a mask with bit `i` set if `bytes[i]` is a space or in `\t..=\r`.
#[inline]
fn match_white_space(bytes: [u8; 16]) -> u64 {
    let vector = u8x16::from_array(bytes);
    let above_tab = vector - u8x16::splat(b'\t');
    let is_control = above_tab.min(u8x16::splat(b'\r' - b'\t')).simd_eq(above_tab);
    u64::from((is_control | vector.simd_eq(u8x16::splat(b' '))).to_bitmask())
}
