//! The fast path of CSV and lines: a short field that needs no quotes, followed by a separator.

use wide::u8x16;

use super::csv_quoting::{get_special_bytes, may_need_quotes};
use super::encoder::Encoding;
use crate::Buffer;
use crate::number::format::format_integer;
use crate::simd::copy::{MAX_SHORT_LEN, copy_long, copy_short};

/// Size of the destination of a short field and its separator, in bytes.
pub const SHORT_FIELD_CAPACITY: usize = MAX_SHORT_LEN + 1;

/// Copies fields and searches them for special bytes in one pass, with few branches on length.
#[derive(Clone, Debug)]
pub struct UnquotedFieldWriter {
    pub(super) separator: u8,
    /// The bytes that an unquoted field cannot contain, each broadcast to all lanes.
    special_bytes: [u8x16; 4],
    /// For each byte, whether a row that starts with it must be closed by the general path.
    is_special_start: [bool; 256],
    /// A row of this length in bytes may equal the header. 0 if no row has to be compared.
    header_len: usize,
}

impl UnquotedFieldWriter {
    /// Returns `None` if `encoding` writes not even integers verbatim. If `checks_cr`, a field
    /// of lines that contains a CR takes the general path.
    pub fn new(encoding: Encoding, header_len: usize, checks_cr: bool) -> Option<Self> {
        let (separator, special_bytes) = match encoding {
            Encoding::Delimited(b'-'..=b'9') | Encoding::Json | Encoding::Packed => return None,
            Encoding::Delimited(delimiter) => (delimiter, get_special_bytes(delimiter)),
            Encoding::Lines if checks_cr => (b'\t', *b"\n\r\n\r"),
            Encoding::Lines => (b'\t', [b'\n'; 4]),
        };
        let is_special_start = std::array::from_fn(|byte| {
            encoding != Encoding::Lines && may_need_quotes(byte as u8, separator)
        });
        let special_bytes = special_bytes.map(u8x16::splat);
        Some(Self { separator, special_bytes, is_special_start, header_len })
    }

    /// Writes `text` and a separator to a `destination` of [`SHORT_FIELD_CAPACITY`] bytes. Returns
    /// their length, or `None` if `text` is too long or contains a special byte.
    #[inline(always)]
    pub fn write_text(&self, text: &[u8], destination: &mut [u8]) -> Option<usize> {
        if copy_short(
            text,
            destination,
            #[inline]
            |lanes| self.match_special_bytes(lanes),
        )? {
            return None;
        }
        destination[text.len()] = self.separator;
        Some(text.len() + 1)
    }

    /// Like [`write_text`](Self::write_text), for 16 or more bytes and any `destination`.
    #[inline]
    pub fn write_long_text(&self, text: &[u8], destination: &mut [u8]) -> Option<usize> {
        let (separator, destination) = destination.get_mut(..=text.len())?.split_last_mut()?;
        let mut matches = u8x16::ZERO;
        copy_long(text, destination, |lanes| matches |= self.match_special_bytes(lanes))?;
        *separator = self.separator;
        (matches.to_bitmask() == 0).then_some(text.len() + 1)
    }

    /// Like [`write_text`](Self::write_text), for any integer.
    #[inline(always)]
    pub fn write_integer(&self, negative: bool, magnitude: u64, destination: &mut [u8]) -> usize {
        let len = format_integer(negative, magnitude, destination);
        destination[len] = self.separator;
        len + 1
    }

    /// Appends `text` and a separator. Returns false if `text` needs the general path.
    #[inline(always)]
    pub fn try_append_text(&self, text: &[u8], out: &mut Buffer) -> bool {
        self.write_text(text, out.room(SHORT_FIELD_CAPACITY)).map(|len| out.advance(len)).is_some()
    }

    /// Appends an integer and a separator.
    #[inline(always)]
    pub fn append_integer(&self, negative: bool, magnitude: u64, out: &mut Buffer) {
        let len = self.write_integer(negative, magnitude, out.room(SHORT_FIELD_CAPACITY));
        out.advance(len);
    }

    /// Replaces the last separator of the row `out[start..]` with a line feed. Returns false if the
    /// row needs the general path.
    #[inline(always)]
    pub fn try_close_row(&self, start: usize, out: &mut Buffer) -> bool {
        if let Some(row) = out.get_mut(start..)
            && row.len() != self.header_len
            && let [first, .., last] = row
            && !self.is_special_start[usize::from(*first)]
        {
            *last = b'\n';
            return true;
        }
        false
    }

    #[inline]
    fn match_special_bytes(&self, lanes: u8x16) -> u8x16 {
        let [a, b, c, d] = self.special_bytes;
        lanes.simd_eq(a) | lanes.simd_eq(b) | lanes.simd_eq(c) | lanes.simd_eq(d)
    }
}
