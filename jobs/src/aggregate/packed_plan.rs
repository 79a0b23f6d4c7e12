//! Fast path for rows whose accumulators all fit in a [`PackedDecimal`].

use std::cmp::Ordering::{self, Equal, Less};

use mr_runner::Row;

use super::accumulator::AggregateOperation;
use super::packed_decimal::{self, NULL, ONE, PackedDecimal, pack};

/// The first `N` operations, compiled so that no row needs a `match` on the operation.
#[derive(Clone, Copy)]
pub struct PackedAccumulatorPlan<'r, const N: usize> {
    pub operations: &'r [AggregateOperation],
    slots: [AccumulatorSlot; N],
}

/// How one packed accumulator is initialized and merged.
#[derive(Clone, Copy)]
struct AccumulatorSlot {
    /// The numeric column to parse; `None` if there is none, or an earlier slot has just parsed it.
    number_index: Option<usize>,
    input: SlotInput,
    ordering: Ordering,
}

/// The initial value of a slot without a `number_index`.
#[derive(Clone, Copy)]
enum SlotInput {
    Constant(PackedDecimal),
    /// The most recently parsed number.
    Number,
    /// 1 if the most recently parsed number is not NULL, else 0.
    NonNullCount,
}

impl<'r, const N: usize> PackedAccumulatorPlan<'r, N> {
    pub fn new(operations: &'r [AggregateOperation]) -> Self {
        let mut last_number_index = None;
        let slots = std::array::from_fn(|slot| {
            let (number_index, input, ordering) = match operations.get(slot).copied() {
                None => (None, SlotInput::Constant(NULL), Equal),
                Some(AggregateOperation::RowCount) => (None, SlotInput::Constant(ONE), Equal),
                Some(AggregateOperation::Sum(index)) => (Some(index), SlotInput::Number, Equal),
                Some(AggregateOperation::Extremum(index, ordering)) => {
                    (Some(index), SlotInput::Number, ordering)
                }
                Some(AggregateOperation::NonNullCount(_)) => (None, SlotInput::NonNullCount, Equal),
                Some(AggregateOperation::KeySpelling) => (None, SlotInput::Constant(NULL), Less),
            };
            AccumulatorSlot {
                number_index: number_index
                    .filter(|&index| last_number_index.replace(index) != Some(index)),
                input,
                ordering,
            }
        });
        Self { operations, slots }
    }

    /// Returns the accumulators of `row`; `None` unless all of them fit in a [`PackedDecimal`].
    #[inline(always)]
    pub fn pack_row(&self, row: Row) -> Option<[PackedDecimal; N]> {
        if self.operations.len() > N {
            return None;
        }
        let (mut packed, mut number) = ([NULL; N], NULL);
        // Unrolled manually so that the values stay in registers: reloading them right after they
        // were stored takes as long as parsing them.
        macro_rules! fill {
            ($($index:expr),*) => {$(
                if let Some((value, slot)) = packed.get_mut($index).zip(self.slots.get($index)) {
                    *value = slot.evaluate_row(row, &mut number)?;
                }
            )*};
        }
        fill!(0, 1, 2, 3, 4);
        for index in 5..N {
            fill!(index);
        }
        Some(packed)
    }

    /// How slot `index` is merged: `Less` keeps the minimum, `Greater` the maximum, and `Equal`
    /// adds.
    #[inline]
    pub fn get_ordering(&self, index: usize) -> Ordering {
        self.slots[index].ordering
    }
}

impl AccumulatorSlot {
    #[inline(always)]
    fn evaluate_row(&self, row: Row, number: &mut PackedDecimal) -> Option<PackedDecimal> {
        // Two branches for the common cases are faster than a jump table.
        if let Some(index) = self.number_index {
            *number = packed_decimal::from_row(row, index)?;
            return Some(*number);
        }
        if let SlotInput::Constant(value) = self.input {
            return Some(value);
        }
        std::hint::cold_path();
        match self.input {
            SlotInput::NonNullCount => pack((*number != NULL).into(), 0),
            _ => Some(*number),
        }
    }
}
