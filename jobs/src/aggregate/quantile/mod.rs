//! Exact quantiles in bounded memory, for one group at a time.
//!
//! A value is a float, stored as a `u64` of the same order. The values of a group that fits in
//! memory are selected there. Others go to a scratch file; a histogram of it shows which ranges
//! contain the needed ranks, and the values in each such range are selected recursively.

pub mod buffer;
#[cfg(feature = "parquet")]
pub mod columnar;

use mr_runner::{Decimal, Result, Row, ScratchFile, Task, ValueRef, parse_int};

use crate::key_type::KeyType;

pub const VALUE_BYTES: usize = size_of::<u64>();
const BIN_COUNT_BITS: u32 = 10;
/// The number of values in a block of a scratch file.
const MAX_BLOCK_LEN: usize = 64 << 10;
/// Peak memory as a multiple of the buffered values: a growing vector, and a block that is read.
const MEMORY_OVERHEAD_FACTOR: usize = 4;
/// The number of decimal places that a quantile may have.
pub const MAX_QUANTILE_SCALE: u8 = 18;

/// Converts a float to an integer of the same order, in which NaN is the greatest. It is never 0.
#[inline(always)]
fn encode_value(float: f64) -> u64 {
    // Adding zero turns -0.0 into 0.0.
    let bits = if float.is_nan() { f64::NAN.abs() } else { float + 0.0 }.to_bits();
    bits ^ ((bits as i64 >> 63) as u64 | 1 << 63)
}

fn decode_value(value: u64) -> f64 {
    f64::from_bits(value ^ ((!value as i64 >> 63) as u64 | 1 << 63))
}

/// Returns the [encoded](encode_value) number in field `index` of `row`, or `None` for NULL.
#[inline(always)]
pub fn read_value(row: Row, index: usize, key_type: KeyType) -> Result<Option<u64>> {
    if key_type == KeyType::Text
        && let Some(integer) = parse_int(row.field(index).bytes)
    {
        return Ok(Some(encode_value(integer as f64)));
    }
    let float = match row.value(index) {
        ValueRef::Null => return Ok(None),
        ValueRef::Int(integer) => integer as f64,
        ValueRef::Float(float) => float,
        ValueRef::Float32(float) if !float.is_finite() => float.into(),
        ValueRef::Decimal(decimal) => decimal.to_f64(),
        _ => {
            let number = Decimal::parse(row.field(index).bytes);
            number.map_err(|error| error.in_column(&row.columns()[index].name))?.to_f64()
        }
    };
    Ok(Some(encode_value(float)))
}

/// Computes the quantiles of one column.
#[derive(Clone, Default)]
pub struct QuantileSelector {
    /// Each quantile, as a numerator and a denominator.
    quantiles: Vec<(u64, u64)>,
    values: Vec<u64>,
    max_value_count: usize,
    spilled: Option<SpilledValues>,
    task: Task,
    /// Index among the task's selectors; part of the scratch file names.
    index: usize,
    /// The ranks that the current group's quantiles need, in ascending order, with their values.
    ranks: Vec<(u64, u64)>,
    /// The quantiles of the last finished group; empty if it had no values.
    results: Vec<f64>,
}

/// Values in a scratch file, with their count and range.
#[derive(Clone)]
struct SpilledValues {
    file: ScratchFile,
    count: u64,
    min: u64,
    max: u64,
}

impl QuantileSelector {
    /// Creates selector `index` of `count`, which divide `task.memory` equally.
    pub fn new(quantiles: &[Decimal], task: &Task, index: usize, count: usize) -> Self {
        let to_fraction = |quantile: &Decimal| {
            let (units, scale) = quantile.to_units().unwrap_or_default();
            (units as u64, 10_u64.pow(scale.into()))
        };
        let max_bytes = task.memory / count / MEMORY_OVERHEAD_FACTOR;
        Self {
            quantiles: quantiles.iter().map(to_fraction).collect(),
            max_value_count: max_bytes.max(4 << 10) / VALUE_BYTES,
            task: task.clone(),
            index,
            ..Self::default()
        }
    }

    /// Adds `list`, which consists of little-endian values, to the current group.
    #[inline]
    pub fn add(&mut self, list: &[u8]) -> Result {
        self.values.extend(iter_values(list));
        if self.values.len() > self.max_value_count { self.spill_values() } else { Ok(()) }
    }

    #[cold]
    fn spill_values(&mut self) -> Result {
        let mut spilled = self.spilled.take().unwrap_or_else(|| self.create_file(0, 0));
        for block in self.values.chunks(MAX_BLOCK_LEN.min(self.max_value_count)) {
            spilled.push(block.iter().copied())?;
        }
        self.values.clear();
        self.spilled = Some(spilled);
        Ok(())
    }

    fn create_file(&self, depth: usize, bin: usize) -> SpilledValues {
        let path = self.task.scratch(&format!("quantile-{}-{depth}-{bin}", self.index));
        SpilledValues { file: ScratchFile::new(path), count: 0, min: u64::MAX, max: 0 }
    }

    /// Returns quantile `index` of the last finished group, unless that had no values.
    #[inline]
    pub fn get_result(&self, index: usize) -> Option<f64> {
        self.results.get(index).copied()
    }

    /// Computes the quantiles of the values that were added since the last call.
    #[inline]
    pub fn finish(&mut self) -> Result {
        self.results.clear();
        let count = self.values.len() as u64 + self.spilled.as_ref().map_or(0, |it| it.count);
        let Some(last_rank) = count.checked_sub(1) else { return Ok(()) };
        let mut ranks = std::mem::take(&mut self.ranks);
        ranks.clear();
        for &quantile in &self.quantiles {
            let (rank, remainder) = locate_quantile(quantile, last_rank);
            ranks.push((rank, 0));
            ranks.extend((remainder > 0).then_some((rank + 1, 0)));
        }
        if self.quantiles.len() > 1 {
            ranks.sort_unstable();
            ranks.dedup();
        }
        if self.spilled.is_some() {
            self.spill_values()?;
        }
        match self.spilled.take() {
            Some(spilled) => self.select_spilled(spilled, 0, &mut ranks, 1)?,
            None => select_ranks(&mut self.values, 0, &mut ranks),
        }
        self.values.clear();
        for &quantile in &self.quantiles {
            let (rank, remainder) = locate_quantile(quantile, last_rank);
            let index = ranks.partition_point(|it| it.0 < rank);
            let [low, high] =
                [index, index + usize::from(remainder > 0)].map(|it| decode_value(ranks[it].1));
            self.results.push(interpolate(low, high, remainder, quantile.1));
        }
        self.ranks = ranks;
        Ok(())
    }

    /// Like [`select_ranks`], for a file, which it removes.
    #[cold]
    fn select_spilled(
        &mut self,
        spilled: SpilledValues,
        mut first_rank: u64,
        mut ranks: &mut [(u64, u64)],
        depth: usize,
    ) -> Result {
        let SpilledValues { file, count, min, max } = spilled;
        if min == max {
            ranks.iter_mut().for_each(|rank| rank.1 = min);
            return file.remove();
        }
        if count <= self.max_value_count as u64 {
            self.values.clear();
            file.read(|block| self.task.check().map(|()| self.values.extend(iter_values(block))))?;
            select_ranks(&mut self.values, first_rank, ranks);
            return file.remove();
        }
        let shift = ((max - min).ilog2() + 1).saturating_sub(BIN_COUNT_BITS);
        let get_bin = |value: u64| ((value - min) >> shift) as usize;
        let mut counts = vec![0_u64; 1 << BIN_COUNT_BITS];
        file.read(|block| {
            iter_values(block).for_each(|value| counts[get_bin(value)] += 1);
            self.task.check()
        })?;
        let (mut children, mut is_needed) = (Vec::new(), vec![false; counts.len()]);
        for (bin, count) in counts.into_iter().enumerate() {
            let rank_count = ranks.partition_point(|it| it.0 < first_rank + count);
            if let Some(bin_ranks @ [_, ..]) = ranks.split_off_mut(..rank_count) {
                children.push((bin, self.create_file(depth, bin), first_rank, bin_ranks));
                is_needed[bin] = true;
            }
            first_rank += count;
        }
        file.read(|block| {
            self.values.clear();
            self.values.extend(iter_values(block).filter(|&value| is_needed[get_bin(value)]));
            if children.len() > 1 {
                self.values.sort_unstable_by_key(|&value| get_bin(value));
            }
            let mut values = &self.values[..];
            for (bin, child, ..) in &mut children {
                let len = values.partition_point(|&value| get_bin(value) <= *bin);
                child.push(values[..len].iter().copied())?;
                values = &values[len..];
            }
            self.task.check()
        })?;
        file.remove()?;
        children.into_iter().try_for_each(|(_, child, first_rank, ranks)| {
            self.select_spilled(child, first_rank, ranks, depth + 1)
        })
    }
}

impl SpilledValues {
    fn push(&mut self, values: impl ExactSizeIterator<Item = u64>) -> Result {
        let mut block = Vec::with_capacity(values.len() * VALUE_BYTES);
        for value in values {
            (self.min, self.max) = (self.min.min(value), self.max.max(value));
            self.count += 1;
            block.extend_from_slice(&value.to_le_bytes());
        }
        if block.is_empty() { Ok(()) } else { self.file.push(&block) }
    }
}

#[inline(always)]
fn iter_values(list: &[u8]) -> impl Iterator<Item = u64> {
    list.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes))
}

/// Sets the value of each of `ranks`, which are distinct and ascending. The least of `values` has
/// `first_rank`.
fn select_ranks(values: &mut [u64], first_rank: u64, ranks: &mut [(u64, u64)]) {
    let (lower_ranks, upper_ranks) = ranks.split_at_mut(ranks.len().saturating_sub(1) / 2);
    let Some(((rank, value), upper_ranks)) = upper_ranks.split_first_mut() else { return };
    let (lower, selected, upper) = values.select_nth_unstable((*rank - first_rank) as usize);
    *value = *selected;
    if !lower_ranks.is_empty() {
        select_ranks(lower, first_rank, lower_ranks);
    }
    if !upper_ranks.is_empty() {
        select_ranks(upper, *rank + 1, upper_ranks);
    }
}

/// Returns the quotient and the remainder of `last_rank * numerator / denominator`.
#[inline]
fn locate_quantile((numerator, denominator): (u64, u64), last_rank: u64) -> (u64, u64) {
    let (product, denominator) =
        (u128::from(last_rank) * u128::from(numerator), u128::from(denominator));
    ((product / denominator) as u64, (product % denominator) as u64)
}

/// Returns the number at `numerator / denominator` of the way from `low` to `high`.
#[inline]
fn interpolate(low: f64, high: f64, numerator: u64, denominator: u64) -> f64 {
    if low == high || numerator == 0 {
        return low;
    }
    let [low_weight, high_weight, total] =
        [denominator - numerator, numerator, denominator].map(|it| it as f64);
    // Dividing last rounds only once where the values are integers.
    let mut mean = (low * low_weight + high * high_weight) / total;
    if !mean.is_finite() {
        mean = low * (low_weight / total) + high * (high_weight / total);
    }
    if mean.is_nan() { mean } else { mean.clamp(low, high) }
}
