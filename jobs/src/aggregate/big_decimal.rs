//! Arbitrary-precision decimal, for sums that exceed the 38 digits of a [`Decimal`]. Sums of floats
//! often do: 2e6 plus a rounding error such as 5.551115123125783e-17 has 39.

use mr_runner::{Decimal, Error, Result, format_decimal};
use num_bigint::{BigInt, Sign};
use serde::{Deserialize, Serialize};

/// Maximum number of digits before the decimal point of a sum in the output.
const MAX_INTEGER_DIGITS: usize = 38;

/// The number `mantissa / 10^scale`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct BigDecimal {
    /// In two's complement, little-endian.
    mantissa: Vec<u8>,
    scale: u32,
}

impl From<Decimal> for BigDecimal {
    fn from(number: Decimal) -> Self {
        let (mantissa, scale) = number.parts();
        let mantissa = multiply_by_power_of_ten(mantissa.into(), scale.min(0).unsigned_abs());
        Self { mantissa: mantissa.to_signed_bytes_le(), scale: scale.max(0).unsigned_abs() }
    }
}

impl BigDecimal {
    pub fn add(&self, other: &Self) -> Self {
        let scale = self.scale.max(other.scale);
        Self {
            mantissa: (self.rescale_mantissa(scale) + other.rescale_mantissa(scale))
                .to_signed_bytes_le(),
            scale,
        }
    }

    /// The float nearest to `self / count`, computed to as many digits as [`Decimal::divided_by`].
    pub fn divided_by(&self, count: u64) -> f64 {
        let scale = 2 * self.scale + 100;
        format!("{}e-{scale}", self.rescale_mantissa(scale) / count).parse().unwrap_or(f64::NAN)
    }

    /// Formats the number exactly. With more than [`MAX_INTEGER_DIGITS`] integer digits it has an
    /// exponent, and is an error if as many digits are significant.
    pub fn format(&self) -> Result<String> {
        let (mantissa, scale) = (self.rescale_mantissa(self.scale), self.scale as usize);
        let digits = mantissa.magnitude().to_string();
        if digits.len() > MAX_INTEGER_DIGITS + scale {
            let significant = digits.trim_end_matches('0');
            if significant.len() <= MAX_INTEGER_DIGITS {
                let sign = if mantissa.sign() == Sign::Minus { "-" } else { "" };
                return Ok(format!(
                    "{sign}{significant}e{}",
                    digits.len() - significant.len() - scale
                ));
            }
            return Err(Error::new(format!(
                "the sum overflows: it has more than {MAX_INTEGER_DIGITS} digits before the point"
            )));
        }
        let mut text = String::new();
        format_decimal(mantissa.sign() == Sign::Minus, &digits, scale, &mut text)?;
        Ok(text)
    }

    fn rescale_mantissa(&self, scale: u32) -> BigInt {
        multiply_by_power_of_ten(BigInt::from_signed_bytes_le(&self.mantissa), scale - self.scale)
    }
}

fn multiply_by_power_of_ten(mantissa: BigInt, digits: u32) -> BigInt {
    mantissa * BigInt::from(10).pow(digits)
}
