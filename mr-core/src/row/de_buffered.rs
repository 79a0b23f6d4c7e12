//! Keeps decimals exact where serde buffers a value before it knows the value's type: under
//! `flatten`, `tag` and `untagged`.
//!
//! The buffer holds a number as a float or as a string. A float field takes only the first, and
//! `rust_decimal::Decimal` silently rounds a long number from either. So a record with such a
//! number is deserialized again, to find out whether a decimal field receives it.

use std::any::type_name;
use std::cell::Cell;

use serde::de::{Error, Visitor};

use super::de_text::{RUST_DECIMAL_DIGITS, is_exact_rust_decimal};
use crate::error::SerdeError;
use crate::number::grammar::DecimalLiteral;

/// A part of the message with which `rust_decimal::Decimal` rejects a value.
const DECIMAL_EXPECTATION: &str = "a Decimal type";

/// How a number that a decimal field would round is buffered.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    /// It fails the record, and starts [`Probe`](Self::Probe).
    First,
    /// As NaN or, if it is a string, as `"NaN"`. A decimal field rejects both, and others accept them.
    Probe,
    /// A decimal field has rejected the probe. As a string, if a decimal holds it.
    Exact,
    /// No decimal field receives one, so it is buffered as its format gives it.
    Plain,
}

thread_local! {
    static PASS: Cell<Pass> = const { Cell::new(Pass::First) };
    /// Whether the current pass has buffered such a number.
    static HAS_LONG_NUMBER: Cell<bool> = const { Cell::new(false) };
}

/// The passes over one record.
#[derive(Default)]
pub(super) struct Passes {
    is_repeated: bool,
}

impl Passes {
    /// Whether the record that a pass has produced is the result. If not, another pass must follow.
    #[inline(always)]
    pub fn accept_record(&self) -> bool {
        !self.is_repeated || accept_repeated_record()
    }

    /// Returns the record's error, or prepares another pass.
    #[inline(always)]
    pub fn handle_error(&mut self, error: SerdeError) -> Result<(), SerdeError> {
        start_next_pass(error)?;
        self.is_repeated = true;
        Ok(())
    }
}

impl Drop for Passes {
    #[inline(always)]
    fn drop(&mut self) {
        if self.is_repeated {
            reset_passes();
        }
    }
}

#[cold]
fn reset_passes() {
    PASS.set(Pass::First);
    HAS_LONG_NUMBER.set(false);
}

#[cold]
fn accept_repeated_record() -> bool {
    let is_probe = PASS.get() == Pass::Probe;
    if is_probe {
        PASS.set(Pass::Plain);
    }
    !is_probe
}

#[cold]
fn start_next_pass(error: SerdeError) -> Result<(), SerdeError> {
    let message = || error.to_string();
    // An untagged enum does not say why its variants failed.
    let may_be_decimal =
        || [DECIMAL_EXPECTATION, "untagged"].iter().any(|it| message().contains(it));
    PASS.set(match PASS.get() {
        Pass::First if HAS_LONG_NUMBER.take() => Pass::Probe,
        Pass::Probe if may_be_decimal() => Pass::Exact,
        Pass::Probe => Pass::Plain,
        Pass::Exact => {
            return Err(SerdeError(error.0.context(
                "serde's flatten, tag and untagged cannot pass all of the record's numbers without \
                 rounding one: rust_decimal::Decimal has 28 digits, and beside a long decimal a \
                 float field takes up to 15",
            )));
        }
        Pass::First | Pass::Plain => return Err(error),
    });
    Ok(())
}

/// Whether `V` is one of serde's visitors that buffer a value.
#[inline(always)]
pub(super) fn is_buffering<V>() -> bool {
    let name = type_name::<V>();
    name.starts_with("serde::private::de::content::ContentVisitor")
        || name.starts_with("serde::private::de::content::TaggedContentVisitor")
}

/// Whether JSON `text` may contain a number that a float or a decimal would round.
pub(super) fn may_have_long_number(text: &[u8]) -> bool {
    let mut digit_count = 0;
    text.iter().any(|byte| {
        let is_exponent = digit_count > 0 && matches!(byte, b'e' | b'E');
        digit_count = if matches!(byte, b'0'..=b'9' | b'.') { digit_count + 1 } else { 0 };
        is_exponent || digit_count > f64::DIGITS
    })
}

/// Returns the current pass, for a number that a decimal field would round.
fn report_long_number<E: Error>() -> Result<Pass, E> {
    HAS_LONG_NUMBER.set(true);
    match PASS.get() {
        Pass::First => Err(E::custom("a buffered number has too many digits for a float")),
        pass => Ok(pass),
    }
}

/// Buffers a number that is not a 64-bit integer. `float` is the nearest one to `text`.
pub(super) fn buffer_number<'a, V: Visitor<'a>, E: Error>(
    text: &str,
    float: f64,
    visitor: V,
) -> Result<V::Value, E> {
    let mut shortest = zmij::Buffer::new();
    let shortest = DecimalLiteral::scan(shortest.format(float).as_bytes());
    let literal = DecimalLiteral::scan(text.as_bytes());
    if literal.is_none_or(|it| Some(it) == shortest && is_exact_rust_decimal(it)) {
        return visitor.visit_f64(float);
    }
    match report_long_number()? {
        Pass::Plain => visitor.visit_f64(float),
        Pass::Exact => visitor.visit_str(check_text(text)?),
        _ => visitor.visit_f64(f64::NAN),
    }
}

/// Returns the string to buffer in place of `text`.
pub(super) fn buffer_string<E: Error>(text: &str) -> Result<&str, E> {
    if text.len() <= RUST_DECIMAL_DIGITS || fits_rust_decimal(text) {
        return Ok(text);
    }
    match report_long_number()? {
        Pass::Plain => Ok(text),
        Pass::Exact => check_text(text),
        _ => Ok("NaN"),
    }
}

/// Whether `rust_decimal::Decimal` would not round `text`.
fn fits_rust_decimal(text: &str) -> bool {
    DecimalLiteral::scan(text.as_bytes()).is_none_or(is_exact_rust_decimal)
}

fn check_text<E: Error>(text: &str) -> Result<&str, E> {
    fits_rust_decimal(text)
        .then_some(text)
        .ok_or_else(|| E::custom(format_args!("{text} is too long")))
}
