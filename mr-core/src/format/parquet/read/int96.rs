//! Chooses the unit of an INT96 timestamp column, and checks that its values fit that unit.
//!
//! INT96 holds nanoseconds of any year. An Arrow timestamp holds either nanoseconds from 1677 to
//! 2262, or microseconds of any year.

use arrow_schema::TimeUnit;
use parquet::file::metadata::FileMetaData;

use super::chunk::{ChunkLayout, PageCursor};
use super::footer::Footer;
use super::page_contents::PageContents;
use crate::row::value::temporal::NANOS_PER_DAY;
use crate::{Error, Result};

/// The Julian day of 1970-01-01.
const JULIAN_EPOCH: i128 = 2_440_588;
/// The bytes of pages that are read to choose a unit. Each page counts as at least `MIN_PAGE_LEN`.
const SAMPLE_LEN: u64 = 2 << 20;
const MIN_PAGE_LEN: u64 = 8 << 10;

/// Whether Spark wrote the file. Its INT96 values are instants in whole microseconds.
pub(super) fn is_written_by_spark(metadata: &FileMetaData) -> bool {
    let mut entries = metadata.key_value_metadata().into_iter().flatten();
    entries.any(|entry| entry.key.starts_with("org.apache.spark."))
}

/// Iterates over the values that a page stores itself, as nanoseconds since 1970.
fn iterate_nanos(page: &PageContents) -> impl Iterator<Item = i128> {
    let bytes = if page.is_dictionary_encoded { &[] } else { page.values };
    bytes.as_chunks::<12>().0.iter().map(|&[nanos @ .., a, b, c, d]| {
        let days = i128::from(i32::from_le_bytes([a, b, c, d])) - JULIAN_EPOCH;
        days * NANOS_PER_DAY + i128::from(i64::from_le_bytes(nanos))
    })
}

/// The range of microseconds is not checked. Spark stores its last years with an overflow that the
/// decoder's wrapping arithmetic undoes.
fn fits_unit(nanos: i128, unit: TimeUnit) -> bool {
    if unit == TimeUnit::Nanosecond { i64::try_from(nanos).is_ok() } else { nanos % 1000 == 0 }
}

/// Chooses nanoseconds if a sampled value needs them or if all values fit them. Otherwise chooses
/// microseconds, because a sample may miss a rare year 1 or 9999.
pub(super) fn detect_unit(footer: &mut Footer, leaf: usize) -> Result<TimeUnit> {
    let mut sampled_len = 0;
    let mut unit = TimeUnit::Nanosecond;
    for index in 0..footer.row_group_count() {
        let chunk = ChunkLayout::new(footer.read_row_group(index)?.metadata.column(leaf));
        let mut cursor = PageCursor::new(footer.file(), chunk, 0);
        while let Some(header) = cursor.peek_header()? {
            if sampled_len > SAMPLE_LEN {
                return Ok(TimeUnit::Microsecond);
            }
            sampled_len += header.decompressed_len.max(MIN_PAGE_LEN);
            let page = cursor.read_page(&header)?;
            for nanos in iterate_nanos(&PageContents::new(&page, &cursor.chunk.descriptor)) {
                if !fits_unit(nanos, TimeUnit::Microsecond) {
                    return Ok(TimeUnit::Nanosecond);
                } else if !fits_unit(nanos, TimeUnit::Nanosecond) {
                    unit = TimeUnit::Microsecond;
                }
            }
            cursor.advance(&header);
        }
    }
    Ok(unit)
}

/// Fails if a value of the page would be rounded or would overflow in `unit`.
pub(super) fn check_page(page: &PageContents, unit: TimeUnit) -> Result {
    let Some(nanos) = iterate_nanos(page).find(|&nanos| !fits_unit(nanos, unit)) else {
        return Ok(());
    };
    Err(Error::new(format_args!(
        "the INT96 timestamp {nanos} ns after 1970 does not fit the column's unit {unit}: a \
         timestamp holds either nanoseconds, or years outside 1677 to 2262"
    )))
}
