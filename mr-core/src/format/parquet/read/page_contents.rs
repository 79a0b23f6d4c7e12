//! Inspects a decompressed page before it is decoded: its number of rows, and the size of a batch
//! of them. A few bytes of run-length encoding can stand for gigabytes.

use parquet::basic::{Encoding, Type as PhysicalType};
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescriptor;

use super::chunk::get_value_width;
use super::create_corruption_error;
use super::thrift::ThriftCursor;
use crate::Result;

/// Up to this length of its entries, a dictionary's mean length is close enough for sizing batches.
const MAX_SHORT_ENTRY_LEN: u32 = 256;
/// Up to this length of a PLAIN page, the mean length of its values is close enough.
const MAX_SHORT_PAGE_LEN: usize = 2 << 20;

/// Estimates the bytes that a level and its value take in an array, without a string's text.
pub(super) fn estimate_level_bytes(descriptor: &ColumnDescriptor) -> u64 {
    /// A string view, or the repetition and definition levels and the offsets of a list.
    const OVERHEAD_BYTES: u64 = 12;
    let is_byte_array = descriptor.physical_type() == PhysicalType::BYTE_ARRAY;
    let has_overhead = is_byte_array || descriptor.max_rep_level() > 0;
    get_value_width(descriptor).max(1) + if has_overhead { OVERHEAD_BYTES } else { 0 }
}

/// The sections of a page. A section that is absent or corrupt is empty; the decoder reports it.
pub(super) struct PageContents<'a> {
    /// Set if the column is repeated and the levels have the hybrid encoding.
    repetition_levels: Option<&'a [u8]>,
    pub values: &'a [u8],
    level_count: u64,
    pub is_dictionary_encoded: bool,
    is_plain: bool,
}

impl<'a> PageContents<'a> {
    pub fn new(page: &'a Page, descriptor: &ColumnDescriptor) -> Self {
        let (mut values, level_count) = (&page.buffer()[..], u64::from(page.num_values()));
        let take = |bytes: &mut &'a [u8], len: usize| bytes.split_off(..len).unwrap_or_default();
        let mut take_v1_levels = |max_level: i16, encoding: Encoding| match encoding {
            _ if max_level == 0 => None,
            Encoding::RLE => {
                let len = take(&mut values, 4).try_into().map_or(0, u32::from_le_bytes);
                Some(take(&mut values, len as usize))
            }
            _ => {
                let bit_count = level_count * u64::from(get_bit_width(max_level));
                take(&mut values, bit_count.div_ceil(8) as usize);
                None
            }
        };
        let repetition_levels = match *page {
            Page::DataPage { rep_level_encoding, def_level_encoding, .. } => {
                let levels = take_v1_levels(descriptor.max_rep_level(), rep_level_encoding);
                take_v1_levels(descriptor.max_def_level(), def_level_encoding);
                levels
            }
            Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => {
                let levels = take(&mut values, rep_levels_byte_len as usize);
                take(&mut values, def_levels_byte_len as usize);
                (descriptor.max_rep_level() > 0).then_some(levels)
            }
            Page::DictionaryPage { .. } => None,
        };
        let encoding = page.encoding();
        let is_dictionary_encoded = page.is_data_page() && is_dictionary_encoding(encoding);
        let is_plain = encoding == Encoding::PLAIN;
        Self { repetition_levels, values, level_count, is_dictionary_encoded, is_plain }
    }

    /// Iterates over the lengths of PLAIN byte arrays.
    fn iterate_lens(&self) -> impl Iterator<Item = u32> {
        let mut rest = self.values;
        std::iter::from_fn(move || {
            let (len, tail) = rest.split_first_chunk()?;
            rest = tail.get(u32::from_le_bytes(*len) as usize..)?;
            Some(u32::from_le_bytes(*len))
        })
    }
}

pub(super) fn is_dictionary_encoding(encoding: Encoding) -> bool {
    matches!(encoding, Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY)
}

pub(super) fn get_bit_width(max_level: i16) -> u32 {
    i16::BITS - max_level.leading_zeros()
}

/// Estimates the decoded size of a batch from the pages of one column chunk.
#[derive(Default)]
pub(super) struct BatchSizeEstimator {
    batch_rows: u64,
    /// Whether a batch's rows are scattered, so that it may consist of the longest ones.
    is_sparse: bool,
    /// The mean length of the chunk's byte arrays by its size statistics, or 0.
    declared_value_len: u64,
    mean_entry_len: u64,
    /// The length of each entry of the dictionary. It is empty if all entries are short.
    entry_lens: Vec<u32>,
}

impl BatchSizeEstimator {
    pub fn new(batch_rows: usize, is_sparse: bool, declared_value_len: u64) -> Self {
        Self { batch_rows: batch_rows as u64, is_sparse, declared_value_len, ..Self::default() }
    }

    pub fn set_dictionary(&mut self, page: &PageContents, descriptor: &ColumnDescriptor) {
        if descriptor.physical_type() == PhysicalType::BYTE_ARRAY {
            self.mean_entry_len = page.values.len() as u64 / page.level_count.max(1);
            if page.iterate_lens().any(|len| len > MAX_SHORT_ENTRY_LEN) {
                self.entry_lens = page.iterate_lens().collect();
            }
        }
    }

    /// Returns the number of rows that start in a data page, if its encoding shows that, and the
    /// bytes of the largest batch of such rows. Fails if repetition levels are missing, on which
    /// the decoder would loop forever.
    pub fn measure(
        &self,
        page: &PageContents,
        descriptor: &ColumnDescriptor,
    ) -> Result<(Option<u64>, u64)> {
        let (row_count, level_count) = match page.repetition_levels {
            Some(levels) => {
                let mut rows = PeakSum::new(self.batch_rows, self.is_sparse);
                let (mut row_count, mut row_len) = (0, 0);
                let bit_width = get_bit_width(descriptor.max_rep_level());
                visit_runs(levels, bit_width, page.level_count, |level, run_len| match level {
                    0 => {
                        rows.add(row_len, u64::from(row_len > 0));
                        rows.add(1, run_len - 1);
                        (row_count, row_len) = (row_count + run_len, 1);
                    }
                    _ => row_len += run_len,
                })
                .ok_or_else(|| create_corruption_error("page", "too few repetition levels"))?;
                rows.add(row_len, 1);
                (Some(row_count), rows.get_peak())
            }
            None if descriptor.max_rep_level() > 0 => (None, self.batch_rows),
            None => (Some(page.level_count), self.batch_rows),
        };
        let mut bytes = level_count.saturating_mul(estimate_level_bytes(descriptor));
        if descriptor.physical_type() == PhysicalType::BYTE_ARRAY {
            bytes = bytes.saturating_add(self.measure_byte_arrays(page, level_count));
        }
        Ok((row_count, bytes))
    }

    fn measure_byte_arrays(&self, page: &PageContents, value_count: u64) -> u64 {
        let mut lens = PeakSum::new(value_count, self.is_sparse);
        if page.is_dictionary_encoded {
            if self.entry_lens.is_empty() {
                return value_count.saturating_mul(self.mean_entry_len);
            }
            let Some((&bit_width, codes)) = page.values.split_first() else { return 0 };
            // The page has no codes for its NULLs, so it may end early.
            visit_runs(codes, bit_width.into(), page.level_count, |code, run_len| {
                lens.add(self.entry_lens.get(code as usize).map_or(0, |&it| it.into()), run_len);
            });
        } else if page.is_plain && (self.is_sparse || page.values.len() > MAX_SHORT_PAGE_LEN) {
            page.iterate_lens().for_each(|len| lens.add(len.into(), 1));
        } else {
            let mean_len = page.values.len() as u64 / page.level_count.max(1);
            // The prefixes that DELTA_BYTE_ARRAY shares are not in the page's length.
            let declared_len = if page.is_plain { 0 } else { self.declared_value_len };
            return value_count.saturating_mul(mean_len.max(declared_len));
        }
        // The remaining levels are NULLs.
        lens.add(0, page.level_count.saturating_sub(lens.item_count));
        lens.get_peak()
    }
}

/// The greatest sum of a batch of consecutive items, over tumbling windows.
#[derive(Default)]
struct PeakSum {
    batch_len: u64,
    window_len: u64,
    item_count: u64,
    /// The number of items in the current window, and their sum.
    filled_len: u64,
    sum: u64,
    peak: u64,
}

impl PeakSum {
    fn new(batch_len: u64, is_sparse: bool) -> Self {
        let window_len = if is_sparse { 1 } else { batch_len.max(1) };
        Self { batch_len, window_len, ..Self::default() }
    }

    /// Adds `count` items of size `item`.
    #[inline]
    fn add(&mut self, item: u64, count: u64) {
        if count == 0 {
            return;
        }
        let head_len = count.min(self.window_len - self.filled_len);
        self.sum = self.sum.saturating_add(item.saturating_mul(head_len));
        (self.item_count, self.filled_len) = (self.item_count + count, self.filled_len + head_len);
        self.peak = self.peak.max(self.sum);
        if self.filled_len == self.window_len {
            let tail_len = count - head_len;
            self.peak = self.peak.max(item.saturating_mul(tail_len.min(self.window_len)));
            self.filled_len = tail_len % self.window_len;
            self.sum = item.saturating_mul(self.filled_len);
        }
    }

    /// Extrapolates the peak to a whole batch.
    fn get_peak(&self) -> u64 {
        let measured_len = self.window_len.min(self.item_count).max(1);
        self.peak.saturating_mul(self.batch_len) / measured_len
    }
}

/// Calls `visit(value, run_len)` for the first `count` values of the RLE and bit-packing hybrid.
/// Returns `None` if the data is invalid or ends before them.
fn visit_runs(
    mut bytes: &[u8],
    bit_width: u32,
    mut count: u64,
    mut visit: impl FnMut(u32, u64),
) -> Option<()> {
    while count > 0 {
        count -= visit_next_run(&mut bytes, bit_width, count, &mut visit)?;
    }
    Some(())
}

/// Consumes one run of [`visit_runs`], and returns its number of values, up to `max_count`.
#[inline]
pub(super) fn visit_next_run(
    bytes: &mut &[u8],
    bit_width: u32,
    max_count: u64,
    visit: &mut impl FnMut(u32, u64),
) -> Option<u64> {
    let mut cursor = ThriftCursor::new(bytes);
    let is_valid = |header: &u64| (2..=u32::MAX.into()).contains(header) && bit_width <= u32::BITS;
    let header = cursor.read_varint().ok().filter(is_valid)?;
    *bytes = &bytes[cursor.position()..];
    let is_packed = header & 1 == 1;
    let run_len = u32::try_from((header >> 1) * if is_packed { 8 } else { 1 }).ok()?;
    let run_len = max_count.min(run_len.into());
    let (value_count, repeat_count) = if is_packed { (run_len, 1) } else { (1, run_len) };
    let (mut bits, mut bit_count) = (0_u64, 0);
    for _ in 0..value_count {
        while bit_count < bit_width {
            let byte = *bytes.split_off_first()?;
            (bits, bit_count) = (bits | u64::from(byte) << bit_count, bit_count + 8);
        }
        visit((bits & ((1 << bit_width) - 1)) as u32, repeat_count);
        (bits, bit_count) = (bits >> bit_width, bit_count - bit_width);
    }
    Some(run_len)
}
