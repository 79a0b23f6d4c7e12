//! A padded byte buffer, optimized for short appends.

use std::ops::{Deref, DerefMut};

use super::copy::{copy_0_to_16, copy_8_to_64};
use super::padded_slice::PaddedSlice;

/// A growable byte buffer whose spare capacity is initialized. Short items are written and read
/// with fixed-width moves instead of calls to `memcpy`.
#[derive(Clone, Debug)]
pub struct Buffer {
    bytes: Vec<u8>,
    len: usize,
}

impl Default for Buffer {
    fn default() -> Self {
        Self { bytes: vec![0; Self::PADDING], len: 0 }
    }
}

impl Buffer {
    /// Minimum number of bytes that [`padded`](Self::padded) returns after the contents.
    pub const PADDING: usize = 64;

    /// Returns the length of the contents in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Returns whether the length is 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Shortens the contents to at most `len` bytes.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Removes the contents and keeps the allocation.
    #[inline]
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Returns the contents, followed by at least [`PADDING`](Self::PADDING) unspecified bytes.
    #[inline]
    pub fn padded(&self) -> &[u8] {
        &self.bytes
    }

    /// Returns the contents and the padding, for wide loads of the fields in this buffer.
    #[doc(hidden)]
    #[inline]
    pub fn as_padded_slice(&self) -> PaddedSlice<'_> {
        PaddedSlice::new(&self.bytes)
    }

    /// Reserves and returns `len` bytes after the contents. Write to them, then call
    /// [`advance`](Self::advance).
    #[doc(alias = "reserve")]
    #[inline]
    #[doc(alias = "spare_capacity_mut")]
    pub fn room(&mut self, len: usize) -> &mut [u8] {
        if self.bytes[self.len..].len() < len + Self::PADDING {
            return &mut self.grow(len)[..len];
        }
        &mut self.bytes[self.len..][..len]
    }

    /// Returns the spare capacity, excluding the padding.
    #[inline]
    pub(crate) fn get_spare_capacity(&mut self) -> &mut [u8] {
        let end = self.bytes.len() - Self::PADDING;
        &mut self.bytes[self.len..end]
    }

    /// Extends the contents by the first `len` bytes of the last [`room`](Self::room).
    #[inline]
    pub fn advance(&mut self, len: usize) {
        self.len += len;
    }

    /// Appends one byte.
    #[inline]
    pub fn push(&mut self, byte: u8) {
        self.room(1)[0] = byte;
        self.len += 1;
    }

    /// Appends `bytes`.
    #[inline(always)]
    pub fn append(&mut self, bytes: &[u8]) {
        match bytes.len() {
            ..=16 => copy_0_to_16(bytes, self.room(16)),
            17..=64 => copy_8_to_64(bytes, self.room(64)),
            len => self.room(len).copy_from_slice(bytes),
        }
        self.len += bytes.len();
    }

    /// Equivalent to [`append`](Self::append), tuned for rows and row fragments: it does not branch
    /// on lengths from 8 to 64.
    #[inline(always)]
    pub(crate) fn append_fragment(&mut self, bytes: &[u8]) {
        if !(8..=64).contains(&bytes.len()) {
            std::hint::cold_path();
            return self.append(bytes);
        }
        copy_8_to_64(bytes, self.room(64));
        self.len += bytes.len();
    }

    /// Appends `source[..len]`. It is fastest if `source` has at least 64 bytes.
    #[doc(hidden)]
    #[inline(always)]
    pub fn append_prefix(&mut self, source: &[u8], len: usize) {
        let Some(first) = source.first_chunk::<64>() else { return self.append(&source[..len]) };
        // In an `if`/`else`, the compiler would merge both copies into one `memcpy` call.
        self.room(64).copy_from_slice(first);
        if len > 64 {
            self.room(len)[64..].copy_from_slice(&source[64..len]);
        }
        self.len += len;
    }

    #[cold]
    fn grow(&mut self, additional: usize) -> &mut [u8] {
        // Initialized memory is resident, so grow by an eighth instead of doubling.
        let required_len = self.len + additional + Self::PADDING;
        self.bytes.resize(required_len + required_len / 8, 0);
        &mut self.bytes[self.len..]
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.len]
    }
}

impl std::io::Write for Buffer {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.append(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn appends_match_vec_at_every_length() {
        let source: Vec<u8> = (1..=200).collect();
        let (mut buffer, mut expected) = (Buffer::default(), Vec::new());
        for len in 0..=source.len() {
            buffer.append(&source[..len]);
            buffer.append_fragment(&source[..len]);
            buffer.append_prefix(&source, len);
            buffer.append_prefix(&source[..len], len);
            expected.extend(source[..len].repeat(4));
            assert_eq!(*buffer, expected);
            assert!(buffer.padded().len() >= buffer.len() + Buffer::PADDING);
        }
    }
}
