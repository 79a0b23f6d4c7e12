//! Statistics and page indexes of a column chunk.

use parquet::basic::{BoundaryOrder, Encoding, EncodingMask, PageType, Type as Physical};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::file::metadata::{
    ColumnChunkMetaData, ColumnIndexBuilder, OffsetIndexBuilder, PageEncodingStats,
};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::ColumnDescPtr;

use crate::Result;

/// A lower or upper bound of values. Bounds of one column compare as its values do.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bound {
    /// Orders numbers. It is 0 for values that are ordered by their bytes.
    pub sort_key: i128,
    /// The PLAIN encoding, without a length prefix.
    pub bytes: Vec<u8>,
    /// Whether the bound is one of the values.
    pub is_exact: bool,
}

/// Statistics of a sequence of non-null values.
#[derive(Default)]
pub struct ValueSummary {
    /// The minimum and the maximum. They are omitted if a value is NaN, because readers disagree on
    /// whether bounds cover it.
    pub bounds: Option<[Bound; 2]>,
    pub nan_count: usize,
}

pub struct PageSummary {
    pub row_count: usize,
    /// The number of values, NULLs and empty lists.
    pub slot_count: usize,
    pub value_count: usize,
    pub encoding: Encoding,
    pub values: ValueSummary,
}

impl PageSummary {
    fn has_values(&self) -> bool {
        self.value_count > 0
    }

    fn get_null_count(&self) -> usize {
        self.slot_count - self.value_count
    }
}

/// Returns the metadata and the page indexes of a chunk, without sizes and offsets.
pub fn describe_chunk(leaf: &ColumnDescPtr, pages: &[PageSummary]) -> Result<ColumnCloseResult> {
    let mut offset_index = OffsetIndexBuilder::new();
    for page in pages {
        offset_index.append_row_count(page.row_count as i64);
        offset_index.append_offset_and_size(0, 0);
    }
    let pages_with_values = pages.iter().filter(|page| page.has_values());
    let bounds: Option<Vec<_>> = pages_with_values.map(|it| it.values.bounds.as_ref()).collect();
    let encoding_counts = count_encodings(pages);
    let encodings = encoding_counts.iter().map(|it| &it.encoding).chain(&[Encoding::RLE]);
    let row_count: usize = pages.iter().map(|page| page.row_count).sum();
    let physical_type = leaf.physical_type();
    let metadata = ColumnChunkMetaData::builder(leaf.clone())
        .set_num_values(pages.iter().map(|page| page.slot_count as i64).sum())
        .set_encodings_mask(EncodingMask::new_from_encodings(encodings))
        .set_page_encoding_stats(encoding_counts)
        .set_statistics(merge_statistics(physical_type, pages, bounds.as_deref().unwrap_or(&[])))
        .build()?;
    Ok(ColumnCloseResult {
        bytes_written: 0,
        rows_written: row_count as u64,
        metadata,
        bloom_filter: None,
        column_index: bounds
            .map(|it| create_column_index(physical_type, pages, &it))
            .transpose()?,
        offset_index: Some(offset_index.build()),
    })
}

fn count_encodings(pages: &[PageSummary]) -> Vec<PageEncodingStats> {
    let count_pages = |encoding| pages.iter().filter(|page| page.encoding == encoding).count();
    let dictionary_page_count = count_pages(Encoding::RLE_DICTIONARY).min(1);
    let data_pages = [Encoding::RLE_DICTIONARY, Encoding::PLAIN, Encoding::DELTA_BINARY_PACKED]
        .map(|encoding| (PageType::DATA_PAGE, encoding, count_pages(encoding)));
    [(PageType::DICTIONARY_PAGE, Encoding::PLAIN, dictionary_page_count)]
        .into_iter()
        .chain(data_pages)
        .filter(|&(.., count)| count > 0)
        .map(|(page_type, encoding, count)| PageEncodingStats {
            page_type,
            encoding,
            count: count as i32,
        })
        .collect()
}

fn is_float(physical_type: Physical) -> bool {
    matches!(physical_type, Physical::FLOAT | Physical::DOUBLE)
}

fn merge_statistics(
    physical_type: Physical,
    pages: &[PageSummary],
    bounds: &[&[Bound; 2]],
) -> Statistics {
    let min = bounds.iter().map(|[min, _]| min).min();
    let max = bounds.iter().map(|[_, max]| max).max();
    let null_count = pages.iter().map(|page| page.get_null_count() as u64).sum();
    let nan_count = pages.iter().map(|page| page.values.nan_count as u64).sum();
    // A macro, because the crate does not export the trait of the value types.
    macro_rules! create {
        ($decode:expr) => {{
            let [min_value, max_value] = [min, max].map(|it| Some(&it?.bytes[..]).map($decode));
            ValueStatistics::new(min_value, max_value, None, Some(null_count), false)
                .with_min_is_exact(min.is_some_and(|bound| bound.is_exact))
                .with_max_is_exact(max.is_some_and(|bound| bound.is_exact))
                .with_nan_count(is_float(physical_type).then_some(nan_count))
                .into()
        }};
    }
    match physical_type {
        Physical::BOOLEAN => create!(|bytes| bytes == [1]),
        Physical::INT32 => create!(|bytes| i32::from_le_bytes(to_array(bytes))),
        Physical::INT64 => create!(|bytes| i64::from_le_bytes(to_array(bytes))),
        Physical::FLOAT => create!(|bytes| f32::from_le_bytes(to_array(bytes))),
        Physical::DOUBLE => create!(|bytes| f64::from_le_bytes(to_array(bytes))),
        Physical::BYTE_ARRAY => create!(|bytes| ByteArray::from(bytes.to_vec())),
        _ => create!(|bytes| FixedLenByteArray::from(bytes.to_vec())),
    }
}

fn to_array<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| bytes[index])
}

/// `bounds` are those of the `pages` that have values.
fn create_column_index(
    physical_type: Physical,
    pages: &[PageSummary],
    bounds: &[&[Bound; 2]],
) -> Result<ColumnIndexMetaData> {
    let mut index = ColumnIndexBuilder::new(physical_type);
    for page in pages {
        let [min, max] =
            page.values.bounds.clone().map(|it| it.map(|it| it.bytes)).unwrap_or_default();
        let nan_count = is_float(physical_type).then_some(0);
        index.append(!page.has_values(), min, max, page.get_null_count() as i64, nan_count);
    }
    if bounds.is_sorted_by(|a, b| a[0] <= b[0] && a[1] <= b[1]) {
        index.set_boundary_order(BoundaryOrder::ASCENDING);
    } else if bounds.is_sorted_by(|a, b| a[0] >= b[0] && a[1] >= b[1]) {
        index.set_boundary_order(BoundaryOrder::DESCENDING);
    }
    Ok(index.build()?)
}
