//! Applies `ReadOptions::nulls` to Arrow columns.

use arrow_array::BooleanArray;
use arrow_buffer::BooleanBuffer;
use arrow_select::nullif::nullif;

use crate::{ArrowColumn, Batch, Result, ValueRef};

impl Batch {
    /// Replaces with NULL each value of the Arrow columns whose text is one of `markers`.
    pub(crate) fn apply_arrow_null_markers(&mut self, markers: &[String]) -> Result {
        for slot in 0..self.layout.stride {
            let column = &self.get_arrow_slots().unwrap_or_default()[slot];
            if let Some(is_marked) = find_marked_rows(column, markers) {
                let array = nullif(column.array(), &BooleanArray::new(is_marked, None))?;
                self.replace_arrow_column(slot, ArrowColumn::new(array, column.data_type())?);
            }
        }
        Ok(())
    }
}

/// Returns `None` if no value of `column` is a marker.
fn find_marked_rows(column: &ArrowColumn, markers: &[String]) -> Option<BooleanBuffer> {
    // Most markers are not values of most types, and comparing is faster than formatting.
    let parsed: Vec<_> = (markers.iter().map(String::as_bytes))
        .filter_map(|text| Some((ValueRef::parse(text, column.data_type())?, text)))
        .collect();
    let is_marked = |row| {
        let value = column.get_value(row);
        let is_equal = |marker| value.compare(marker).is_some_and(|ordering| ordering.is_eq());
        parsed.iter().any(|&(marker, text)| is_equal(marker) && *value.to_text() == *text)
    };
    let row_count = column.array().len();
    let mask = (!parsed.is_empty()).then(|| BooleanBuffer::collect_bool(row_count, is_marked))?;
    (mask.count_set_bits() > 0).then_some(mask)
}
