//! Numbers of every type, and their exact values as big integers.

use num_bigint::BigInt;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

/// Every generated number is a multiple of `10^-SCALE`.
const SCALE: i32 = 700;

/// The value of a number, in the expected order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExactNumber {
    NegativeInfinity,
    /// The number times `10^SCALE`.
    Finite(BigInt),
    Infinity,
    NaN,
}

impl ExactNumber {
    pub fn parse(text: &str) -> Self {
        match text {
            "-inf" => return Self::NegativeInfinity,
            "inf" => return Self::Infinity,
            "NaN" => return Self::NaN,
            _ => {}
        }
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (integer, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let shift = SCALE + exponent.parse::<i32>().unwrap() - fraction.len() as i32;
        let digits: BigInt = format!("{integer}{fraction}").parse().unwrap();
        Self::Finite(digits * BigInt::from(10).pow(shift.try_into().unwrap()))
    }
}

pub fn create_seeded_config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Small integers, which other types often equal, and those next to a power of two or ten.
pub fn generate_integer() -> impl Strategy<Value = i64> {
    let near_power = (select(&[2_i64, 10][..]), 0..64_u32, -1..=1_i64, select(&[-1, 1][..]));
    prop_oneof![
        3 => -3..=3_i64,
        3 => near_power.prop_map(|(base, exponent, offset, sign)| {
            base.saturating_pow(exponent).saturating_mul(sign).saturating_add(offset)
        }),
        1 => any::<i64>(),
    ]
}

pub fn generate_float() -> impl Strategy<Value = f64> {
    let special = [-0.0, f64::NAN, -f64::NAN, f64::INFINITY, -f64::INFINITY, f64::MAX, 5e-324];
    prop_oneof![
        4 => (generate_integer(), 0..4).prop_map(|(units, scale)| units as f64 / 10_f64.powi(scale)),
        1 => select(special.to_vec()),
        1 => any::<f64>(),
    ]
}

/// The text of a JSON number of any length, in several text forms.
pub fn generate_literal() -> impl Strategy<Value = String> {
    prop_oneof![
        (generate_integer(), "(\\.0{1,3})?(e-?[0-3])?")
            .prop_map(|(it, rest)| format!("{it}{rest}")),
        "-?(0|[1-9][019]{0,45})(\\.[0159]{1,45})?",
        "-?[0-9]\\.0{0,4}[0-9]{1,3}(e-?[0-5]?[0-9]{1,2})?",
    ]
}
