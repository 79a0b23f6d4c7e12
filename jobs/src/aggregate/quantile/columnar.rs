//! Adds an Arrow batch to a [`NumberBuffer`] a column at a time.

use mr_runner::format::Batch;
use mr_runner::{ArrowColumn, Result, Type, ValueRef};

use super::buffer::{EmitLists, NULL_VALUE, NumberBuffer};
use super::encode_value;
use crate::aggregate::columnar::{PerfectHash, get_mantissas};
use crate::group::GroupKeyEncoder;

/// A batch is emitted without the log if its perfect hash has this many rows for each bucket.
const MIN_ROWS_PER_BUCKET: usize = 64;
/// Integers up to this magnitude, and the powers of ten up to this scale, are exact as floats.
const MAX_EXACT_INTEGER: u64 = 1 << f64::MANTISSA_DIGITS;
const MAX_EXACT_SCALE: u8 = 15;

/// Adds all rows of `batch`, whose first `key_count` columns are the group key, and returns true.
/// Returns false, having added none, unless it has Arrow columns of plain numbers.
pub fn add_batch(
    buffer: &mut NumberBuffer,
    batch: &Batch,
    key_encoder: &mut GroupKeyEncoder,
    key_count: usize,
    mut emit: impl EmitLists,
) -> Result<bool> {
    let Some(columns) = batch.get_arrow_columns() else { return Ok(false) };
    let (keys, width) = (&columns[..key_count], buffer.columns.len());
    let mut values = vec![NULL_VALUE; batch.len() * width];
    for (position, &(index, _)) in buffer.columns.iter().enumerate() {
        if convert_column(&columns[index], &mut values[position..], width).is_none() {
            return Ok(false);
        }
    }
    let has_few_buckets = |it: &PerfectHash| it.rows.len() * MIN_ROWS_PER_BUCKET <= batch.len();
    if let Some(hash) = PerfectHash::new(keys, batch.len()).filter(has_few_buckets) {
        let allocate = |&row_count: &i64| Vec::with_capacity(row_count as usize * width);
        let mut groups = Vec::from_iter(hash.row_counts.iter().map(allocate));
        for (&bucket, row) in hash.buckets.iter().zip(values.chunks_exact(width)) {
            row.iter().for_each(|&value| groups[bucket as usize].push(value));
        }
        for (&row, values) in hash.rows.iter().zip(&groups).filter(|it| !it.1.is_empty()) {
            buffer.emit_group(
                key_encoder.encode(batch.row(row))?.0.as_bytes(),
                values,
                &mut emit,
            )?;
        }
        return Ok(true);
    }
    let integer_keys = key_encoder.get_integer_columns(keys);
    for (row, values) in values.chunks_exact(width).enumerate() {
        let key = match &integer_keys {
            Some(columns) => key_encoder.encode_integers(columns, row),
            None => key_encoder.encode(batch.row(row))?.0,
        };
        buffer.open_encoded_row(key.as_bytes(), values);
        buffer.close_row(&mut emit)?;
    }
    Ok(true)
}

/// Stores the values of `column` in every `stride`th element of `values`. Returns `None` if they
/// need the general conversion.
fn convert_column(column: &ArrowColumn, values: &mut [u64], stride: usize) -> Option<()> {
    let targets = values.iter_mut().step_by(stride);
    if column.data_type() == Type::Float(64) {
        for (row, target) in targets.enumerate() {
            if let ValueRef::Float(float) = column.get_value(row) {
                *target = encode_value(float);
            }
        }
        return Some(());
    }
    let (mantissas, scale) = get_mantissas(column).filter(|it| it.1 <= MAX_EXACT_SCALE)?;
    let unit = 10_u64.pow(scale.into()) as f64;
    for (target, &mantissa) in targets.zip(&*mantissas) {
        if scale > 0 && mantissa.unsigned_abs() > MAX_EXACT_INTEGER {
            return None;
        }
        *target = encode_value(mantissa as f64 / unit);
    }
    column.iterate_null_indices().for_each(|row| values[row * stride] = NULL_VALUE);
    Some(())
}
