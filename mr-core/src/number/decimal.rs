//! Exact decimal numbers.

use std::cmp::Ordering;
use std::fmt::{self, Display, Write};

use super::format::format_scaled;

/// Maximum number of digits in a mantissa.
pub(super) const MAX_DIGITS: i32 = 38;
/// The largest precision whose mantissas fit in an `i64`.
pub(crate) const MAX_NARROW_PRECISION: u8 = 18;
/// Maximum absolute value of a scale. It covers the range of `f64`.
pub(super) const MAX_SCALE: i32 = 400;

pub(crate) const POWERS_OF_TEN: [i128; MAX_DIGITS as usize + 1] = {
    let mut powers = [1; MAX_DIGITS as usize + 1];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// Exclusive upper bound of a mantissa's magnitude.
pub(super) const MANTISSA_LIMIT: i128 = POWERS_OF_TEN[MAX_DIGITS as usize];

/// An exact number of up to 38 digits, for sums and comparisons.
///
/// The scale (the number of decimal places) is preserved, but ignored in comparisons: `1.5` equals
/// `1.50`, and they are the same key. As a key it sorts numerically.
///
/// ```
/// use mr_core::Decimal;
///
/// let sum = Decimal::parse(b"0.1")?.checked_add(Decimal::parse(b"0.20")?);
/// assert_eq!(sum.unwrap().to_string(), "0.30");
/// # Ok::<(), mr_core::Error>(())
/// ```
#[derive(Clone, Copy, Default)]
#[repr(Rust, packed(8))] // 24 bytes instead of 32
pub struct Decimal {
    pub(super) mantissa: i128,
    /// The number is `mantissa / 10^scale`.
    pub(super) scale: i32,
}

impl Decimal {
    #[inline]
    pub(crate) fn new(mantissa: i128, scale: i32) -> Option<Self> {
        (mantissa.unsigned_abs() < MANTISSA_LIMIT as u128
            && (-MAX_SCALE..=MAX_SCALE).contains(&scale))
        .then_some(Self { mantissa, scale })
    }

    /// The exact sum, with the decimal places of the term that has more. `None` if that takes more
    /// than 38 digits.
    #[inline]
    pub fn checked_add(self, other: Self) -> Option<Self> {
        let scale = self.scale.max(other.scale);
        Self::new(self.mantissa_at(scale)?.checked_add(other.mantissa_at(scale)?)?, scale)
    }

    /// The number as an integer, if it has no decimal places and fits.
    #[inline]
    pub fn to_i64(self) -> Option<i64> {
        i64::try_from(self.mantissa).ok().filter(|_| self.scale == 0)
    }

    /// The number `units / 10^places`.
    #[inline]
    pub fn from_units(units: i64, places: u8) -> Self {
        Self { mantissa: units.into(), scale: places.into() }
    }

    /// The inverse of [`from_units`](Self::from_units); `None` if the number does not fit.
    #[inline]
    pub fn to_units(self) -> Option<(i64, u8)> {
        i64::try_from(self.mantissa).ok().zip(u8::try_from(self.scale).ok())
    }

    /// `(mantissa, scale)`, where the number is `mantissa / 10^scale`.
    #[inline]
    pub fn parts(self) -> (i128, i32) {
        (self.mantissa, self.scale)
    }

    /// The nearest float.
    pub fn to_f64(self) -> f64 {
        self.divided_by(1)
    }

    /// The float nearest to the exact quotient, such as the mean of a sum. NaN if `count` is zero.
    pub fn divided_by(self, count: u64) -> f64 {
        const MAX_EXACT_INTEGER: u128 = 1 << f64::MANTISSA_DIGITS;
        const DIGITS_PER_STEP: usize = 19;
        let (magnitude, count) = (self.mantissa.unsigned_abs(), u128::from(count));
        if count == 0 {
            return f64::NAN;
        }
        if let Some(divisor) =
            get_power_of_ten(self.scale).and_then(|unit| count.checked_mul(unit as u128))
            && magnitude.max(divisor) <= MAX_EXACT_INTEGER
        {
            return self.mantissa as i64 as f64 / divisor as i64 as f64;
        }
        // Long division. The quotient either terminates within these digits or differs within them
        // from every midpoint between two floats, so later digits cannot change the rounding.
        let mut text = format!("{}{}.", self.sign(), magnitude / count);
        let mut remainder = magnitude % count;
        for _ in 0..(100 + self.scale.unsigned_abs() as usize).div_ceil(DIGITS_PER_STEP) {
            remainder *= POWERS_OF_TEN[DIGITS_PER_STEP] as u128;
            _ = write!(text, "{:0DIGITS_PER_STEP$}", remainder / count);
            remainder %= count;
        }
        format!("{text}e{}", -self.scale).parse().unwrap_or(f64::NAN)
    }

    /// The mantissa of this number at a scale that is no smaller than its own.
    #[inline]
    pub(super) fn mantissa_at(self, scale: i32) -> Option<i128> {
        if scale == self.scale || self.mantissa == 0 {
            return Some(self.mantissa);
        }
        self.mantissa.checked_mul(get_power_of_ten(scale - self.scale)?)
    }

    fn sign(self) -> &'static str {
        if self.mantissa < 0 { "-" } else { "" }
    }
}

#[inline]
pub(super) fn get_power_of_ten(exponent: i32) -> Option<i128> {
    POWERS_OF_TEN.get(usize::try_from(exponent).ok()?).copied()
}

impl From<i64> for Decimal {
    #[inline]
    fn from(integer: i64) -> Self {
        Self { mantissa: integer.into(), scale: 0 }
    }
}

impl Ord for Decimal {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let scale = self.scale.max(other.scale);
        // A mantissa that overflows at the common scale is the one further from zero.
        match (self.mantissa_at(scale), other.mantissa_at(scale)) {
            (Some(left), Some(right)) => left.cmp(&right),
            (None, _) => { self.mantissa }.cmp(&0),
            (_, None) => 0.cmp(&{ other.mantissa }),
        }
    }
}

impl PartialOrd for Decimal {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Decimal {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Decimal {}

/// Formats as a JSON number, with an exponent only if the scale is outside `0..=38`.
impl Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { mantissa, scale } = *self;
        match get_power_of_ten(scale) {
            Some(_) => format_scaled(mantissa, scale as usize, f),
            None => write!(f, "{mantissa}e{}", -scale),
        }
    }
}

impl fmt::Debug for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}
