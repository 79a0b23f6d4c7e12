//! Reads the strings of an Arrow array together with the bytes that follow them, so that a short
//! one can be copied with a move of fixed size, and without a branch on its length.

use arrow_array::{BinaryArray, BinaryViewArray};
use arrow_data::ByteView;

/// A string, as a prefix of a longer slice.
#[derive(Clone, Copy)]
pub(crate) struct StringPrefix<'a> {
    pub source: &'a [u8],
    pub len: usize,
}

impl<'a> StringPrefix<'a> {
    /// Maximum length of a string that is stored inside its view.
    const MAX_INLINE_LEN: usize = 12;

    #[inline(always)]
    pub fn from_slice(source: &'a [u8]) -> Self {
        Self { source, len: source.len() }
    }

    #[inline(always)]
    pub fn from_offsets(array: &'a BinaryArray, index: usize) -> Self {
        let [start, end] = [index, index + 1].map(|index| array.value_offsets()[index] as usize);
        Self { source: &array.value_data()[start..], len: end - start }
    }

    #[inline(always)]
    pub fn from_view(array: &'a BinaryViewArray, index: usize) -> Self {
        let ByteView { length, buffer_index, offset, .. } = array.views()[index].into();
        let source = match length as usize {
            ..=Self::MAX_INLINE_LEN => {
                &array.views().inner()[index * size_of::<u128>() + size_of::<u32>()..]
            }
            _ => &array.data_buffers()[buffer_index as usize][offset as usize..],
        };
        Self { source, len: length as usize }
    }
}
