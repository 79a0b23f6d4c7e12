//! Aggregates an Arrow batch a column at a time.
//!
//! If the key columns have few distinct dictionary codes or integers, those form a perfect hash,
//! and the batch is reduced to one state for each group. Otherwise each row is its own group, and
//! the combiner merges them.

use std::borrow::Cow;
use std::cmp::Ordering;

use mr_runner::format::Batch;
use mr_runner::{ArrowColumn, Type};

use super::accumulator::AggregateOperation;
use super::packed_decimal::{NULL, ONE, PackedDecimal, pack};
use super::plan::AggregatePlan;

/// A perfect hash must have at least this many rows for each of its buckets.
const MIN_ROWS_PER_BUCKET: usize = 2;

/// The groups of one batch, each with its accumulators.
pub struct BatchGroups<const N: usize> {
    /// For each bucket, one of its rows, or [`usize::MAX`] if it is empty.
    rows: Vec<usize>,
    /// For each operation, the accumulator of each bucket.
    accumulators: Vec<Vec<PackedDecimal>>,
}

impl<const N: usize> BatchGroups<N> {
    /// Returns `None` unless `batch` has Arrow columns, and each accumulator of `plan` is numeric
    /// and fits in a [`PackedDecimal`].
    pub fn new(batch: &Batch, plan: &AggregatePlan) -> Option<Self> {
        let (keys, numbers) = batch.get_arrow_columns()?.split_at(plan.text_columns.len());
        if plan.operations.len() > N || !plan.string_aggregates.is_empty() {
            return None;
        }
        let hash = PerfectHash::new(keys, batch.len());
        let evaluate = |&operation| match &hash {
            Some(hash) => hash.reduce_column(operation, numbers),
            None => pack_column(operation, numbers, batch.len()),
        };
        let accumulators = plan.operations.iter().map(evaluate).collect::<Option<_>>()?;
        let rows = hash.map_or_else(|| (0..batch.len()).collect(), |hash| hash.rows);
        Some(Self { rows, accumulators })
    }

    /// Iterates over the groups: the index of one row, and the accumulators.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (usize, [PackedDecimal; N])> {
        let buckets = self.rows.iter().enumerate().filter(|(_, row)| **row != usize::MAX);
        buckets.map(|(bucket, &row)| {
            let get_slot =
                |slot| self.accumulators.get(slot).map_or(NULL, |it: &Vec<_>| it[bucket]);
            (row, std::array::from_fn(get_slot))
        })
    }
}

/// Returns the mantissas and the scale of a column of integers or decimals.
pub fn get_mantissas(column: &ArrowColumn) -> Option<(Cow<'_, [i64]>, u8)> {
    let scale = match column.data_type() {
        Type::Int(_) | Type::UInt(_) => 0,
        Type::Decimal { scale, .. } => scale,
        _ => return None,
    };
    Some((column.get_stored_integers()?, scale))
}

/// Returns the accumulator of `operation` for each row.
fn pack_column(
    operation: AggregateOperation,
    numbers: &[ArrowColumn],
    row_count: usize,
) -> Option<Vec<PackedDecimal>> {
    let (column, mut packed, null_value) = match operation {
        AggregateOperation::RowCount => return Some(vec![ONE; row_count]),
        AggregateOperation::NonNullCount(index) => (&numbers[index], vec![ONE; row_count], 0),
        AggregateOperation::Sum(index) | AggregateOperation::Extremum(index, _) => {
            let (mantissas, scale) = get_mantissas(&numbers[index])?;
            let mut packed = mantissas.into_owned();
            for value in &mut packed {
                *value = pack(*value, scale)?;
            }
            (&numbers[index], packed, NULL)
        }
        AggregateOperation::KeySpelling => return None,
    };
    column.iterate_null_indices().for_each(|row| packed[row] = null_value);
    Some(packed)
}

/// Assigns each row to a bucket that holds no other key.
pub struct PerfectHash {
    pub buckets: Vec<u32>,
    /// For each bucket, one of its rows, or [`usize::MAX`] if it is empty.
    pub rows: Vec<usize>,
    pub row_counts: Vec<i64>,
}

impl PerfectHash {
    /// Treats the key columns as the digits of a mixed-radix number. The last value of a digit is
    /// NULL. Returns `None` if that takes too many buckets.
    pub fn new(keys: &[ArrowColumn], row_count: usize) -> Option<Self> {
        let max_bucket_count = (row_count / MIN_ROWS_PER_BUCKET).max(1);
        let (mut buckets, mut bucket_count) = (vec![0_u32; row_count], 1);
        for key in keys {
            let (digits, radix) = compute_digits(key, max_bucket_count / bucket_count)?;
            for (bucket, digit) in buckets.iter_mut().zip(digits) {
                *bucket = *bucket * radix + digit;
            }
            bucket_count *= radix as usize;
        }
        let (mut rows, mut row_counts) = (vec![usize::MAX; bucket_count], vec![0; bucket_count]);
        for (row, &bucket) in buckets.iter().enumerate() {
            rows[bucket as usize] = row;
            row_counts[bucket as usize] += 1;
        }
        Some(Self { buckets, rows, row_counts })
    }

    /// Returns the accumulator of `operation` for each bucket.
    fn reduce_column(
        &self,
        operation: AggregateOperation,
        numbers: &[ArrowColumn],
    ) -> Option<Vec<PackedDecimal>> {
        let pack_counts = |counts: &[i64]| counts.iter().map(|&count| pack(count, 0)).collect();
        let (column, ordering) = match operation {
            AggregateOperation::RowCount => return pack_counts(&self.row_counts),
            AggregateOperation::NonNullCount(index) => {
                return pack_counts(&self.count_values(&numbers[index]));
            }
            AggregateOperation::Sum(index) => (&numbers[index], Ordering::Equal),
            AggregateOperation::Extremum(index, ordering) => (&numbers[index], ordering),
            AggregateOperation::KeySpelling => return None,
        };
        let (mut mantissas, scale) = get_mantissas(column)?;
        let identity = match ordering {
            Ordering::Equal => 0,
            Ordering::Less => i64::MAX,
            Ordering::Greater => i64::MIN,
        };
        column.iterate_null_indices().for_each(|row| mantissas.to_mut()[row] = identity);
        let results = match ordering {
            Ordering::Equal => self.fold_buckets(&mantissas, identity, i64::checked_add),
            Ordering::Less => self.fold_buckets(&mantissas, identity, |a, b| Some(a.min(b))),
            Ordering::Greater => self.fold_buckets(&mantissas, identity, |a, b| Some(a.max(b))),
        }?;
        let pack_result =
            |(result, count)| if count == 0 { Some(NULL) } else { pack(result, scale) };
        results.into_iter().zip(self.count_values(column)).map(pack_result).collect()
    }

    #[inline]
    fn fold_buckets(
        &self,
        values: &[i64],
        identity: i64,
        combine: impl Fn(i64, i64) -> Option<i64>,
    ) -> Option<Vec<i64>> {
        let mut results = vec![identity; self.rows.len()];
        for (&bucket, &value) in self.buckets.iter().zip(values) {
            let result = &mut results[bucket as usize];
            *result = combine(*result, value)?;
        }
        Some(results)
    }

    /// Returns the number of values in each bucket that are not NULL.
    fn count_values(&self, column: &ArrowColumn) -> Vec<i64> {
        let mut counts = self.row_counts.clone();
        column.iterate_null_indices().for_each(|row| counts[self.buckets[row] as usize] -= 1);
        counts
    }
}

/// Returns a digit for each value of `key`, and their radix, unless that exceeds `max_radix`.
fn compute_digits(key: &ArrowColumn, max_radix: usize) -> Option<(Vec<u32>, u32)> {
    let (mut digits, null_digit): (Vec<_>, _) = match key.get_dictionary_codes() {
        Some((codes, entry_count)) => (entry_count < max_radix)
            .then(|| (codes.iter().map(|&it| it as u32).collect(), entry_count))?,
        None => {
            let integers = key.get_stored_integers()?;
            let (min, max) = (*integers.iter().min()?, *integers.iter().max()?);
            let value_count = usize::try_from(max.abs_diff(min)).ok()?.checked_add(1)?;
            let subtract_min = || integers.iter().map(|it| (it - min) as u32).collect();
            (value_count < max_radix).then(|| (subtract_min(), value_count))?
        }
    };
    key.iterate_null_indices().for_each(|row| digits[row] = null_digit as u32);
    Some((digits, null_digit as u32 + 1))
}
