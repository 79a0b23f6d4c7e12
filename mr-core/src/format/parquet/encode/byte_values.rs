//! Values of the physical types BYTE_ARRAY and FIXED_LEN_BYTE_ARRAY.

use std::mem::take;

use arrow_buffer::i256;
use arrow_schema::DataType;
use twox_hash::XxHash3_64;
use wide::bytemuck::cast;
use wide::u8x32;

use super::dictionary::CodeTable;
use super::statistics::{Bound, ValueSummary};
use super::values::{Selection, Values, create_layout_error, create_range_error};
use crate::row::arrow::column::{ColumnValues, get_values};
use crate::row::arrow::strings::StringPrefix;
use crate::{ArrowColumn, Buffer, Result, same_bytes};

/// Longer minimums and maximums are truncated to this many bytes.
const MAX_BOUND_LEN: usize = 64;
const INTERVAL_LEN: usize = 12;
const LENGTH_PREFIX_LEN: usize = size_of::<u32>();
/// An encoded value of up to this length is hashed and compared as one vector.
const WINDOW_LEN: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum ByteKind {
    Text,
    Binary,
    Fixed {
        len: usize,
    },
    /// A big-endian mantissa in two's complement.
    Decimal {
        len: usize,
    },
    /// The bytes of half floats do not order them, so they have no bounds.
    Float16,
    /// Parquet defines no order of intervals, so they have no bounds.
    Interval,
}

/// Byte strings in the PLAIN encoding.
pub struct ByteValues {
    bytes: Buffer,
    /// The offset in `bytes` of each value's encoding, and of the end.
    offsets: Vec<usize>,
    kind: ByteKind,
}

impl ByteValues {
    pub fn new(kind: ByteKind) -> Self {
        Self { bytes: Buffer::default(), offsets: vec![0], kind }
    }

    #[inline(always)]
    fn get_prefix_len(&self) -> usize {
        if matches!(self.kind, ByteKind::Text | ByteKind::Binary) { LENGTH_PREFIX_LEN } else { 0 }
    }

    #[inline(always)]
    fn get_encoded(&self, index: usize) -> &[u8] {
        &self.bytes[self.offsets[index]..self.offsets[index + 1]]
    }

    #[inline(always)]
    fn push_encoded(&mut self, encoded: &[u8]) {
        self.bytes.append(encoded);
        self.offsets.push(self.bytes.len());
    }

    /// Loads the first `len` bytes from `start` as a vector, which is truncated or padded with zeros.
    #[inline(always)]
    fn load_window(&self, start: usize, len: usize) -> u8x32 {
        static MASKS: [[u8; WINDOW_LEN]; 2] = [[u8::MAX; WINDOW_LEN], [0; WINDOW_LEN]];
        let load = |bytes: &[u8]| u8x32::from_array(bytes[..WINDOW_LEN].as_chunks().0[0]);
        let mask = load(&MASKS.as_flattened()[WINDOW_LEN.saturating_sub(len)..]);
        load(&self.bytes.padded()[start..]) & mask
    }

    /// Iterates over the values, each with its first 8 bytes, zero-padded, as a big-endian word.
    #[inline(always)]
    fn iterate_with_words(&self) -> impl Iterator<Item = (&[u8], u64)> {
        let (padded, prefix_len) = (self.bytes.padded(), self.get_prefix_len());
        self.offsets.array_windows().map(move |&[start, end]| {
            let rest = &padded[start + prefix_len..];
            let value = &rest[..end - start - prefix_len];
            let word = rest.first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes));
            (value, word & !u64::MAX.unbounded_shr(8 * value.len().min(8) as u32))
        })
    }

    /// Appends the selected values.
    #[inline(always)]
    fn extend_with<'a>(
        &mut self,
        selection: Selection<'_>,
        get_value: impl Fn(usize) -> StringPrefix<'a>,
    ) -> Result {
        let mut is_valid = true;
        match self.kind {
            ByteKind::Text | ByteKind::Binary => {
                // The lengths of local buffers stay in registers.
                let (mut bytes, mut offsets) = (take(&mut self.bytes), take(&mut self.offsets));
                selection.for_each(
                    #[inline(always)]
                    |index| {
                        let StringPrefix { source, len } = get_value(index);
                        // A length that overflows makes the page too large, which is an error.
                        bytes.room(LENGTH_PREFIX_LEN).copy_from_slice(&(len as u32).to_le_bytes());
                        bytes.advance(LENGTH_PREFIX_LEN);
                        bytes.append_prefix(source, len);
                        offsets.push(bytes.len());
                    },
                );
                (self.bytes, self.offsets) = (bytes, offsets);
            }
            kind => selection.for_each(|index| {
                let StringPrefix { source, len } = get_value(index);
                is_valid &= kind == ByteKind::Fixed { len }
                    || (kind, len) == (ByteKind::Interval, INTERVAL_LEN);
                self.push_encoded(&source[..len]);
            }),
        }
        if is_valid { Ok(()) } else { Err(create_range_error()) }
    }

    /// Appends the last `len` bytes of the result of `to_bytes` for each selected mantissa.
    fn extend_mantissas<T: Copy, const N: usize>(
        &mut self,
        mantissas: &[T],
        selection: Selection<'_>,
        len: usize,
        to_bytes: impl Fn(T) -> [u8; N],
    ) -> Result {
        let start = N.checked_sub(len).ok_or_else(create_range_error)?;
        let mut is_in_range = true;
        selection.for_each(|index| {
            let bytes = to_bytes(mantissas[index]);
            let sign_extension = (bytes[start] as i8 >> 7) as u8;
            is_in_range &= bytes[..start].iter().all(|&byte| byte == sign_extension);
            self.push_encoded(&bytes[start..]);
        });
        if is_in_range { Ok(()) } else { Err(create_range_error()) }
    }

    fn extend_decimals(
        &mut self,
        source: &ArrowColumn,
        selection: Selection<'_>,
        len: usize,
    ) -> Result {
        match source.values() {
            ColumnValues::Int32(values) => {
                self.extend_mantissas(values, selection, len, |it| i128::from(it).to_be_bytes())
            }
            ColumnValues::Int64(values) => {
                self.extend_mantissas(values, selection, len, |it| i128::from(it).to_be_bytes())
            }
            ColumnValues::Int128(values) => {
                self.extend_mantissas(values, selection, len, i128::to_be_bytes)
            }
            _ if matches!(source.array().data_type(), DataType::Decimal256(..)) => self
                .extend_mantissas(&get_values(source.array()), selection, len, i256::to_be_bytes),
            _ => Err(create_layout_error(source)),
        }
    }

    /// Returns the least and the greatest value.
    fn find_extremes(&self) -> Option<[&[u8]; 2]> {
        let sign_flip = if matches!(self.kind, ByteKind::Decimal { .. }) { 1 << 63 } else { 0 };
        // The words decide most comparisons.
        let mut values = self.iterate_with_words().map(|(value, word)| (word ^ sign_flip, value));
        let first = values.next()?;
        let (mut min, mut max) = (first, first);
        for value in values {
            if value.0 <= min.0 && value < min {
                min = value;
            }
            if value.0 >= max.0 && value > max {
                max = value;
            }
        }
        Some([min.1, max.1])
    }

    /// Returns `None` if `value` is too long and has no short bound.
    fn create_bound(&self, value: &[u8], is_upper: bool) -> Option<Bound> {
        if value.len() <= MAX_BOUND_LEN {
            let sort_key = match self.kind {
                ByteKind::Decimal { .. } => (value[0] as i8).into(),
                _ => 0,
            };
            return Some(Bound { sort_key, bytes: value.to_vec(), is_exact: true });
        }
        let prefix = &value[..MAX_BOUND_LEN];
        let bytes = match self.kind {
            ByteKind::Text => {
                let prefix = prefix.utf8_chunks().next()?.valid();
                if is_upper { increment_text(prefix)?.into() } else { prefix.into() }
            }
            ByteKind::Binary if is_upper => {
                let index = prefix.iter().rposition(|&byte| byte < u8::MAX)?;
                [&prefix[..index], &[prefix[index] + 1]].concat()
            }
            ByteKind::Binary => prefix.to_vec(),
            _ => return None,
        };
        Some(Bound { sort_key: 0, bytes, is_exact: false })
    }
}

/// Folds the halves of two 128-bit products.
#[inline(always)]
fn hash_window(window: u8x32) -> i64 {
    let fold = |left: u64, right: u64| {
        let product =
            u128::from(left ^ 0x243f_6a88_85a3_08d3) * u128::from(right ^ 0x9e37_79b9_7f4a_7c15);
        (product >> 64) as u64 ^ product as u64
    };
    let [first, second, third, fourth] = cast(window);
    (fold(first, second) ^ fold(third, fourth).rotate_left(32)) as i64
}

/// Returns a text that is greater than every text that starts with `prefix`.
fn increment_text(prefix: &str) -> Option<String> {
    prefix.char_indices().rev().find_map(|(index, character)| {
        let next = char::from_u32(u32::from(character) + 1)?;
        Some(format!("{}{next}", &prefix[..index]))
    })
}

impl Values for ByteValues {
    fn create_empty(&self) -> Self {
        Self::new(self.kind)
    }

    fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    fn get_size(&self) -> usize {
        self.bytes.len()
    }

    fn get_gathered_size(&self, codes: &[u16]) -> usize {
        codes.iter().map(|&code| self.get_encoded(code.into()).len()).sum()
    }

    fn get_memory_size(&self) -> usize {
        self.bytes.padded().len() + self.offsets.capacity() * size_of::<usize>()
    }

    fn clear(&mut self) {
        self.bytes.clear();
        self.offsets.truncate(1);
    }

    fn extend(&mut self, source: &ArrowColumn, selection: Selection<'_>) -> Result {
        match (source.values(), self.kind) {
            (_, ByteKind::Decimal { len }) => self.extend_decimals(source, selection, len),
            (_, ByteKind::Float16) if *source.array().data_type() == DataType::Float16 => {
                let bits = get_values::<u16>(source.array());
                selection.for_each(|index| self.push_encoded(&bits[index].to_le_bytes()));
                Ok(())
            }
            (ColumnValues::Bytes(array), _) => {
                self.extend_with(selection, |index| StringPrefix::from_offsets(array, index))
            }
            (ColumnValues::ByteViews(array), _) => {
                self.extend_with(selection, |index| StringPrefix::from_view(array, index))
            }
            (ColumnValues::LargeBytes(array), _) => {
                self.extend_with(selection, |index| StringPrefix::from_slice(array.value(index)))
            }
            (ColumnValues::FixedBytes(array), _) => {
                self.extend_with(selection, |index| StringPrefix::from_slice(array.value(index)))
            }
            _ => Err(create_layout_error(source)),
        }
    }

    fn extend_from_entries(&mut self, entries: &Self, codes: &[u16]) {
        for &code in codes {
            self.push_encoded(entries.get_encoded(code.into()));
        }
    }

    fn intern(&mut self, table: &mut CodeTable, values: &Self, codes: &mut Vec<u16>) {
        let start = codes.len();
        codes.resize(start + values.len(), 0);
        for (code, &[start, end]) in codes[start..].iter_mut().zip(values.offsets.array_windows()) {
            // A short encoding includes its length, so its window identifies it.
            let (len, window) = (end - start, values.load_window(start, end - start));
            let (key, found);
            if len <= WINDOW_LEN {
                key = hash_window(window);
                found = table.find(key, |code| self.load_window(self.offsets[code], len) == window);
            } else {
                let encoded = &values.bytes[start..end];
                key = XxHash3_64::oneshot(encoded) as i64;
                found = table.find(key, |code| same_bytes(self.get_encoded(code), encoded));
            }
            *code = found.unwrap_or_else(|| {
                self.push_encoded(&values.bytes[start..end]);
                table.insert(key)
            });
        }
    }

    fn summarize(&self) -> ValueSummary {
        if matches!(self.kind, ByteKind::Float16 | ByteKind::Interval) {
            return ValueSummary::default();
        }
        let create_bounds = |[min, max]: [_; 2]| {
            Some([self.create_bound(min, false)?, self.create_bound(max, true)?])
        };
        ValueSummary { bounds: self.find_extremes().and_then(create_bounds), nan_count: 0 }
    }

    fn write_plain(&self, out: &mut Buffer) {
        out.append(&self.bytes);
    }
}
