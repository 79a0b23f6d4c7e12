//! The numeric accumulators of one group, packed so that a table can hold millions of groups.

use mr_runner::{Buffer, Column, Result, Row, value};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use smallvec::SmallVec;

use super::accumulator::{Accumulator, AggregateOperation};
use super::packed_decimal::{self, NULL, PackedDecimal, unpack};
use super::packed_plan::PackedAccumulatorPlan;
use crate::group::KeySpelling;

/// One accumulator per operation. The first `N` are stored as [`PackedDecimal`]s while they fit.
#[derive(Clone)]
pub struct NumericAccumulators<const N: usize> {
    packed: [PackedDecimal; N],
    /// Accumulators that do not fit in `packed`, sorted by operation index. An operation's result
    /// is its entry here combined with its packed value.
    overflow: Option<Box<OverflowAccumulators>>,
}

type OverflowAccumulators = SmallVec<(usize, Accumulator), 1>;

fn get_overflow_bytes(overflow: &OverflowAccumulators) -> usize {
    let spilled = if overflow.spilled() {
        overflow.capacity() * size_of::<(usize, Accumulator)>()
    } else {
        0
    };
    size_of::<OverflowAccumulators>()
        + spilled
        + overflow.iter().map(|it| it.1.heap_bytes()).sum::<usize>()
}

impl<const N: usize> NumericAccumulators<N> {
    /// Creates the accumulators of an empty group.
    pub fn empty() -> Self {
        Self::from_packed([NULL; N])
    }

    #[inline]
    pub fn from_packed(packed: [PackedDecimal; N]) -> Self {
        Self { packed, overflow: None }
    }

    /// Fast path of [`Self::from_row`]; `None` unless every value fits in a [`PackedDecimal`].
    #[inline(always)]
    pub fn from_packed_row(row: Row, packed_plan: &PackedAccumulatorPlan<N>) -> Option<Self> {
        Some(Self { packed: packed_plan.pack_row(row)?, overflow: None })
    }

    /// Creates the accumulators of one row. `columns` are those that are read as numbers.
    pub fn from_row(
        row: Row,
        operations: &[AggregateOperation],
        columns: &[Column],
    ) -> Result<Self> {
        let mut numbers = Self::empty();
        for (index, &operation) in operations.iter().enumerate() {
            match operation.evaluate_row(row, columns)? {
                Accumulator::Number(number)
                    if let Some(slot) =
                        packed_decimal::from_decimal(number).filter(|_| index < N) =>
                {
                    numbers.packed[index] = slot
                }
                Accumulator::Null => {}
                accumulator => numbers.overflow.get_or_insert_default().push((index, accumulator)),
            }
        }
        Ok(numbers)
    }

    /// Sets the value of [`AggregateOperation::KeySpelling`], in the accumulators of one row.
    #[inline]
    pub fn set_key_spelling(&mut self, KeySpelling { kinds, texts }: KeySpelling) {
        match packed_decimal::pack(kinds as i64, 0).filter(|_| texts.is_empty()) {
            Some(packed) => self.packed[0] = packed,
            None => {
                let spelling = Accumulator::Spelling(kinds, texts.into());
                self.overflow.get_or_insert_default().insert(0, (0, spelling));
            }
        }
    }

    /// Returns the result of [`AggregateOperation::KeySpelling`].
    #[inline]
    pub fn get_key_spelling(&self) -> KeySpelling<'_> {
        let first = self.overflow.as_deref().and_then(|overflow| overflow.first());
        let kinds = packed_decimal::to_integer(self.packed[0]).unwrap_or(0) as u64;
        let (kinds, texts) = first.and_then(|it| it.1.get_spelling()).unwrap_or((kinds, &[]));
        KeySpelling { kinds, texts }
    }

    /// Merges the accumulators of `other` into `self`.
    #[inline(always)]
    pub fn merge(&mut self, other: Self, packed_plan: &PackedAccumulatorPlan<N>) {
        for (index, other) in other.packed.into_iter().enumerate() {
            match packed_decimal::combine(
                self.packed[index],
                other,
                packed_plan.get_ordering(index),
            ) {
                Some(combined) => self.packed[index] = combined,
                None => self.merge_packed(index, other, packed_plan.operations[index]),
            }
        }
        if let Some(overflow) = other.overflow {
            self.merge_overflow(*overflow, packed_plan.operations);
        }
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.overflow.as_deref().map_or(0, get_overflow_bytes)
    }

    /// The result of operation `index`, if it is a packed integer.
    #[inline]
    pub fn get_integer(&self, index: usize) -> Option<i64> {
        packed_decimal::to_integer(*self.packed.get(index).filter(|_| self.overflow.is_none())?)
    }

    pub fn get_accumulator(&self, index: usize, operations: &[AggregateOperation]) -> Accumulator {
        let overflow = self.overflow.as_deref().map_or(&[][..], |overflow| overflow);
        let found = overflow.binary_search_by_key(&index, |it| it.0);
        let mut accumulator =
            found.map_or(Accumulator::Null, |position| overflow[position].1.clone());
        operations[index].combine(
            &mut accumulator,
            self.packed.get(index).map_or(Accumulator::Null, |&slot| unpack(slot)),
        );
        accumulator
    }

    #[cold]
    fn merge_packed(&mut self, index: usize, other: PackedDecimal, operation: AggregateOperation) {
        self.merge_accumulator(index, operation, unpack(other));
    }

    #[inline(never)]
    fn merge_overflow(
        &mut self,
        overflow: OverflowAccumulators,
        operations: &[AggregateOperation],
    ) {
        for (index, other) in overflow {
            self.merge_accumulator(index, operations[index], other);
        }
    }

    /// Merges `other` into the accumulator of operation `index`, and packs the result if it fits.
    #[inline(never)]
    fn merge_accumulator(
        &mut self,
        index: usize,
        operation: AggregateOperation,
        mut other: Accumulator,
    ) {
        if let Some(slot) = self.packed.get_mut(index) {
            let mut accumulator = unpack(std::mem::replace(slot, NULL));
            operation.combine(&mut accumulator, other);
            other = accumulator;
            if let Accumulator::Number(number) = other
                && let Some(packed) = packed_decimal::from_decimal(number)
            {
                *slot = packed;
                return;
            }
        }
        if !matches!(other, Accumulator::Null) {
            let overflow = self.overflow.get_or_insert_default();
            match overflow.binary_search_by_key(&index, |it| it.0) {
                Ok(position) => operation.combine(&mut overflow[position].1, other),
                Err(position) => overflow.insert(position, (index, other)),
            }
        }
    }
}

/// Serializes as one byte string, which is several times faster than field by field: `packed`,
/// followed by `overflow` if there is one.
impl<const N: usize> Serialize for NumericAccumulators<N> {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let packed = bytemuck::cast_slice(&self.packed);
        let Some(overflow) = &self.overflow else { return serializer.serialize_bytes(packed) };
        let mut bytes = Buffer::default();
        bytes.append(packed);
        value::encode(overflow, &mut bytes).map_err(ser::Error::custom)?;
        serializer.serialize_bytes(&bytes)
    }
}

impl<'de, const N: usize> Deserialize<'de> for NumericAccumulators<N> {
    #[inline(always)]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let parts =
            <&[u8]>::deserialize(deserializer)?.split_at_checked(N * size_of::<PackedDecimal>());
        let (packed, overflow) =
            parts.ok_or_else(|| de::Error::custom("truncated numeric accumulators"))?;
        let packed =
            std::array::from_fn(|index| PackedDecimal::from_ne_bytes(packed.as_chunks().0[index]));
        let overflow = if overflow.is_empty() {
            None
        } else {
            Some(decode_overflow(overflow).map_err(de::Error::custom)?)
        };
        Ok(Self { packed, overflow })
    }
}

#[cold]
fn decode_overflow<T: de::DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    value::decode(bytes)
}
