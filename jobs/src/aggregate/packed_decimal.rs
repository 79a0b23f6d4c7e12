//! A small decimal number, or NULL, packed into 64 bits.

use std::cmp::Ordering;

use mr_runner::{Decimal, Row};

use super::accumulator::Accumulator;

/// `| mantissa: 60 bits | scale: 4 bits |`: the arguments of [`Decimal::from_units`].
pub type PackedDecimal = i64;
const SCALE_MASK: PackedDecimal = 0xf;
pub const NULL: PackedDecimal = SCALE_MASK;
pub const ONE: PackedDecimal = SCALE_MASK + 1;

#[inline]
pub fn pack(mantissa: i64, scale: u8) -> Option<PackedDecimal> {
    mantissa
        .checked_mul(SCALE_MASK + 1)
        .filter(|_| PackedDecimal::from(scale) < NULL)
        .map(|packed| packed | PackedDecimal::from(scale))
}

#[inline]
pub fn from_decimal(number: Decimal) -> Option<PackedDecimal> {
    number.to_units().and_then(|(mantissa, scale)| pack(mantissa, scale))
}

/// Packs number `index` of `row`; `None` if it is invalid or does not fit.
#[inline(always)]
pub fn from_row(row: Row, index: usize) -> Option<PackedDecimal> {
    match row.integer(index) {
        Some(integer) => pack(integer, 0),
        None => from_non_integer(row, index),
    }
}

/// Marked cold so that register allocation favours the integer path.
#[cold]
#[inline(never)]
fn from_non_integer(row: Row, index: usize) -> Option<PackedDecimal> {
    row.number(index).ok()?.map_or(Some(NULL), from_decimal)
}

pub fn unpack(packed: PackedDecimal) -> Accumulator {
    match packed {
        NULL => Accumulator::Null,
        _ => Accumulator::Number(Decimal::from_units(packed >> 4, (packed & SCALE_MASK) as u8)),
    }
}

#[inline]
pub fn to_integer(packed: PackedDecimal) -> Option<i64> {
    (packed & SCALE_MASK == 0).then_some(packed >> 4)
}

/// Returns the minimum (`ordering` is `Less`), the maximum (`Greater`) or the sum (`Equal`) of `a`
/// and `b`; `None` on overflow.
#[inline(always)]
pub fn combine(a: PackedDecimal, b: PackedDecimal, ordering: Ordering) -> Option<PackedDecimal> {
    // Two NULLs have the same scale bits, and every arm then returns NULL.
    match ordering {
        _ if (a ^ b) & SCALE_MASK != 0 => combine_different_scales(a, b, ordering),
        Ordering::Equal => a.checked_add(b & !SCALE_MASK),
        Ordering::Greater => Some(a.max(b)),
        Ordering::Less => Some(a.min(b)),
    }
}

#[cold]
#[inline(never)]
fn combine_different_scales(
    a: PackedDecimal,
    b: PackedDecimal,
    ordering: Ordering,
) -> Option<PackedDecimal> {
    let (coarse, fine) = if a & SCALE_MASK < b & SCALE_MASK { (a, b) } else { (b, a) };
    if fine == NULL {
        return Some(coarse);
    }
    let factor = 10_i64.pow((fine.wrapping_sub(coarse) & SCALE_MASK) as u32);
    let scaled = (coarse & !SCALE_MASK).checked_mul(factor)?;
    match ordering {
        Ordering::Equal => fine.checked_add(scaled),
        // Equal values resolve to the larger scale (1.50 over 1.5).
        _ => Some(if scaled.cmp(&(fine & !SCALE_MASK)) == ordering { coarse } else { fine }),
    }
}
