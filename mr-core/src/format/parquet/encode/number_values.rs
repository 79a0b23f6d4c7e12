//! Values of the physical types BOOLEAN, INT32, INT64, FLOAT and DOUBLE.

use std::ops::RangeInclusive;

use arrow_buffer::i256;
use arrow_schema::DataType;
use parquet::basic::{Encoding, Type as Physical};

use super::dictionary::CodeTable;
use super::packing::{MAX_DELTA_RANGE_BITS, write_deltas};
use super::statistics::{Bound, ValueSummary};
use super::values::{Selection, Values, create_layout_error, create_range_error};
use crate::row::arrow::column::{ColumnValues, get_values};
use crate::simd::dispatch_x86_64_v3;
use crate::{ArrowColumn, Buffer, Result, Type};

/// Numbers, each in an `i64`: an integer's value, or a float's bits with sign extension.
pub struct NumberValues {
    values: Vec<i64>,
    physical_type: Physical,
    is_unsigned: bool,
    /// Whether seconds are converted to milliseconds.
    is_seconds: bool,
}

impl NumberValues {
    pub fn new(physical_type: Physical, data_type: Type) -> Self {
        let is_unsigned = matches!(data_type, Type::UInt(_));
        let is_seconds =
            matches!(data_type, Type::Timestamp { digits: 0, .. } | Type::Time { digits: 0, .. });
        Self { values: Vec::new(), physical_type, is_unsigned, is_seconds }
    }

    /// Returns the size of a PLAIN value in bytes, rounded up.
    fn get_width(&self) -> usize {
        match self.physical_type {
            Physical::BOOLEAN => 1,
            Physical::INT32 | Physical::FLOAT => 4,
            _ => 8,
        }
    }

    fn is_integer(&self) -> bool {
        matches!(self.physical_type, Physical::INT32 | Physical::INT64)
    }

    /// Returns the values that the physical type can hold.
    fn get_range(&self) -> RangeInclusive<i64> {
        match self.physical_type {
            Physical::INT32 if self.is_unsigned => 0..=u32::MAX.into(),
            Physical::INT32 => i32::MIN.into()..=i32::MAX.into(),
            _ => i64::MIN..=i64::MAX,
        }
    }

    /// Returns the least and the greatest result of `to_key`.
    #[inline(always)]
    fn find_extreme_keys(&self, to_key: impl Fn(i64) -> i64) -> [i64; 2] {
        dispatch_x86_64_v3(
            #[inline(always)]
            |_| {
                let (mut min, mut max) = (i64::MAX, i64::MIN);
                for &value in &self.values {
                    (min, max) = (min.min(to_key(value)), max.max(to_key(value)));
                }
                [min, max]
            },
        )
    }

    fn create_bound(&self, sort_key: i64, value: i64) -> Bound {
        let bytes = value.to_le_bytes()[..self.get_width()].to_vec();
        Bound { sort_key: sort_key.into(), bytes, is_exact: true }
    }

    fn summarize_floats(&self) -> ValueSummary {
        let (magnitude_mask, infinity) = match self.physical_type {
            Physical::FLOAT => (i32::MAX.into(), f32::INFINITY.to_bits().into()),
            _ => (i64::MAX, f64::INFINITY.to_bits() as i64),
        };
        // Maps bits to a key in IEEE 754's total order, and back. -0.0 is -1, and 0.0 is 0.
        let convert = |bits: i64| bits ^ (bits >> 63 & magnitude_mask);
        let [min, max] = self.find_extreme_keys(convert);
        if min < !infinity || max > infinity {
            let nans = self.values.iter().filter(|&bits| bits & magnitude_mask > infinity);
            return ValueSummary { bounds: None, nan_count: nans.count() };
        }
        // The format requires a zero to be -0.0 as a minimum, and 0.0 as a maximum.
        let keys = [if min == 0 { -1 } else { min }, if max == -1 { 0 } else { max }];
        let bounds = keys.map(|key| self.create_bound(key, convert(key)));
        ValueSummary { bounds: Some(bounds), nan_count: 0 }
    }
}

impl Values for NumberValues {
    fn create_empty(&self) -> Self {
        Self { values: Vec::new(), ..*self }
    }

    fn len(&self) -> usize {
        self.values.len()
    }

    fn get_size(&self) -> usize {
        size_of_val(&self.values[..])
    }

    fn get_gathered_size(&self, codes: &[u16]) -> usize {
        codes.len() * size_of::<i64>()
    }

    fn get_memory_size(&self) -> usize {
        self.values.capacity() * size_of::<i64>()
    }

    fn clear(&mut self) {
        self.values.clear();
    }

    fn extend(&mut self, source: &ArrowColumn, selection: Selection<'_>) -> Result {
        let (start, range) = (self.values.len(), self.get_range());
        let out = &mut self.values;
        let mut is_in_range = true;
        let mut narrow = |value: i128| {
            let narrowed = value as i64;
            is_in_range &= (i128::from(narrowed) == value) & range.contains(&narrowed);
            narrowed
        };
        match (source.values(), self.physical_type) {
            (ColumnValues::Bool(bits), Physical::BOOLEAN) => {
                selection.for_each(|index| out.push(bits.value(index).into()));
            }
            (ColumnValues::Float32(values), Physical::FLOAT) => {
                selection.gather(values, out, |value| (value.to_bits() as i32).into());
            }
            (ColumnValues::Float64(values), Physical::DOUBLE) => {
                selection.gather(values, out, |value| value.to_bits() as i64);
            }
            (ColumnValues::Int32(values), Physical::INT32) if self.is_unsigned => {
                selection.gather(values, out, |value| (value as u32).into());
            }
            (ColumnValues::Int32(values), Physical::INT32 | Physical::INT64) => {
                selection.gather(values, out, i64::from);
            }
            (ColumnValues::Int64(values), Physical::INT64) => {
                selection.gather(values, out, |value| value);
            }
            (ColumnValues::Int64(values), Physical::INT32) => {
                selection.gather(values, out, |value| narrow(value.into()));
            }
            (ColumnValues::Int128(values), Physical::INT32 | Physical::INT64) => {
                selection.gather(values, out, narrow);
            }
            (_, Physical::INT32 | Physical::INT64)
                if matches!(source.array().data_type(), DataType::Decimal256(..)) =>
            {
                let mantissas = get_values::<i256>(source.array());
                selection.gather(&mantissas, out, |it| narrow(it.to_i128().unwrap_or(i128::MAX)));
            }
            _ => return Err(create_layout_error(source)),
        }
        if self.is_seconds {
            for value in &mut out[start..] {
                let millis = value.checked_mul(1000).filter(|it| range.contains(it));
                *value = millis.ok_or_else(create_range_error)?;
            }
        }
        if is_in_range { Ok(()) } else { Err(create_range_error()) }
    }

    fn extend_from_entries(&mut self, entries: &Self, codes: &[u16]) {
        self.values.extend(codes.iter().map(|&code| entries.values[usize::from(code)]));
    }

    fn intern(&mut self, table: &mut CodeTable, values: &Self, codes: &mut Vec<u16>) {
        table.intern_exact_keys(&values.values, codes);
        self.values.extend(&table.get_keys()[self.values.len()..]);
    }

    fn is_dense(&self) -> bool {
        let [min, max] = self.find_extreme_keys(|value| value);
        self.is_integer() && max.abs_diff(min) < 16 * self.values.len() as u64
    }

    fn summarize(&self) -> ValueSummary {
        if self.values.is_empty() {
            return ValueSummary::default();
        }
        if matches!(self.physical_type, Physical::FLOAT | Physical::DOUBLE) {
            return self.summarize_floats();
        }
        let sign_flip = if self.is_unsigned { i64::MIN } else { 0 };
        let keys = self.find_extreme_keys(|value| value ^ sign_flip);
        let bounds = keys.map(|key| self.create_bound(key, key ^ sign_flip));
        ValueSummary { bounds: Some(bounds), nan_count: 0 }
    }

    fn write_plain(&self, out: &mut Buffer) {
        fn write_words<const N: usize>(values: &[i64], out: &mut Buffer) {
            let words = out.room(N * values.len()).as_chunks_mut::<N>().0;
            for (word, value) in words.iter_mut().zip(values) {
                word.copy_from_slice(&value.to_le_bytes()[..N]);
            }
            out.advance(N * values.len());
        }
        match self.get_width() {
            1 => {
                for bits in self.values.chunks(8) {
                    out.push(bits.iter().rfold(0, |byte, &bit| byte << 1 | bit as u8));
                }
            }
            4 => write_words::<4>(&self.values, out),
            _ => write_words::<8>(&self.values, out),
        }
    }

    /// Writes integers as deltas, unless those save so little that compression may do better.
    fn write_page(&self, summary: &ValueSummary, out: &mut Buffer) -> Encoding {
        let is_narrow = self.physical_type == Physical::INT32;
        // No delta may overflow the physical type.
        let max_range_bits = if is_narrow { 30 } else { MAX_DELTA_RANGE_BITS };
        if let Some([min, max]) = &summary.bounds
            && self.is_integer()
            && (max.sort_key - min.sort_key) >> max_range_bits == 0
        {
            let (start, first) = (out.len(), self.values[0]);
            let first = if is_narrow { (first as i32).into() } else { first };
            dispatch_x86_64_v3(
                #[inline(always)]
                |_| write_deltas(first, &self.values, out),
            );
            if out.len() - start <= self.values.len() * self.get_width() * 3 / 4 {
                return Encoding::DELTA_BINARY_PACKED;
            }
            out.truncate(start);
        }
        self.write_plain(out);
        Encoding::PLAIN
    }
}
