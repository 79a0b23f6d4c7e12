//! Classifies one value, and selects the type that holds all classified values without loss.

use serde::{Deserialize, Serialize};
use wide::u8x16;

use crate::number::decimal::MAX_NARROW_PRECISION;
use crate::number::grammar::{DecimalLiteral, parse_float};
use crate::simd::padded_slice::PaddedSlice;
use crate::{Batch, Field, Kind, Type, parse_int};

/// Maximum precision of an inferred decimal.
const MAX_PRECISION: u8 = 38;

// The classes of values. Each value is in one.
pub(super) const TEXT: u32 = 1;
const BOOL: u32 = 1 << 1;
const NUMBER: u32 = 1 << 2;
const DATE: u32 = 1 << 3;
const LOCAL_TIMESTAMP: u32 = 1 << 4;
const UTC_TIMESTAMP: u32 = 1 << 5;
const TIME: u32 = 1 << 6;
pub(super) const ARRAY: u32 = 1 << 7;
pub(super) const OBJECT: u32 = 1 << 8;
/// JSON that no list, struct or map can hold.
pub(super) const OPAQUE_JSON: u32 = 1 << 9;
const ALL_CLASSES: u32 = (1 << 10) - 1;

// The properties that rule out types within a class.
pub(super) const NOT_UTF8: u32 = 1 << 10;
const NOT_I64: u32 = 1 << 11;
const NOT_F64: u32 = 1 << 12;
/// NaN, an infinity, or `-0`.
const NOT_DECIMAL: u32 = 1 << 13;
const HAS_EXPONENT: u32 = 1 << 14;
/// Untyped text whose fraction has a trailing zero after its first digit, such as `2.00`.
const ZERO_PADDED: u32 = 1 << 15;
/// Such text whose fraction does not start with a zero, such as `1.10`.
const VERSION_LIKE: u32 = 1 << 16;
const NEEDS_NANOS: u32 = 1 << 17;
const OUTSIDE_NANOS_RANGE: u32 = 1 << 18;

// The declared type, for which text is parsed. Only its scale or its unit is inferred.
pub(super) const DECLARED_DECIMAL: u32 = 1 << 30;
pub(super) const DECLARED_TEMPORAL: u32 = 1 << 31;

/// The properties of a set of values. Merging is commutative, associative and idempotent, so the
/// result does not depend on how rows are divided among tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct ScalarState {
    flags: u32,
    max_integer_digits: u8,
    /// Bit `n` is set if a number has `n` digits after the decimal point. Bit 63 saturates.
    scales: u64,
}

impl ScalarState {
    #[inline]
    pub fn from_flags(flags: u32) -> Self {
        Self { flags, ..Self::default() }
    }

    /// Classifies a field. If `is_untyped`, text may be a number, a boolean or a temporal value.
    #[inline(always)]
    pub fn from_field(Field { kind, bytes }: Field<'_>, is_untyped: bool) -> Self {
        match kind {
            Kind::Null => Self::default(),
            Kind::Text if is_untyped => classify_short_number(bytes, PaddedSlice::EMPTY, true)
                .unwrap_or_else(|| classify_untyped_text(bytes)),
            Kind::Text => Self::from_text(bytes, TEXT),
            Kind::Number => classify_short_number(bytes, PaddedSlice::EMPTY, false)
                .or_else(|| classify_number(bytes, false))
                .unwrap_or_else(|| Self::from_text(bytes, TEXT)),
            Kind::Bool => Self::from_flags(BOOL),
            Kind::Json => Self::from_text(bytes, OPAQUE_JSON),
        }
    }

    /// The fast path of [`from_field`](Self::from_field), for a column of untyped text. Returns
    /// `None` unless `self` has only numbers or only dates, and the column has short ones or NULLs.
    pub fn classify_similar_column(self, batch: &Batch, index: usize) -> Option<Self> {
        let source = batch.text().as_padded_slice();
        match self.flags & (ALL_CLASSES | DECLARED_DECIMAL | DECLARED_TEMPORAL) {
            NUMBER => classify_column(
                batch,
                index,
                #[inline(always)]
                |text| classify_short_number(text, source, true),
            ),
            DATE => classify_column(batch, index, |text| match text {
                [_, _, _, _, b'-', _, _, b'-', _, _] => {
                    classify_timestamp(text, &[]).map(Self::from_flags)
                }
                _ => None,
            }),
            _ => None,
        }
    }

    /// Classifies text as a value of the declared type. Returns `None` if `self` has none.
    #[inline]
    pub fn classify_declared_text(self, bytes: &[u8]) -> Option<Self> {
        if self.has_any(DECLARED_DECIMAL) {
            return Some(Self::from_field(Field { kind: Kind::Number, bytes }, false));
        }
        self.has_any(DECLARED_TEMPORAL).then(|| {
            let fraction = bytes.iter().skip_while(|&&byte| byte != b'.').skip(1);
            let mut nanos = fraction.take_while(|byte| byte.is_ascii_digit()).skip(6);
            Self::from_flags(if nanos.any(|&digit| digit != b'0') {
                TIME | NEEDS_NANOS
            } else {
                TIME
            })
        })
    }

    /// The fractional-second digits that hold all temporal values.
    pub fn infer_digits(self) -> u8 {
        if self.has_any(NEEDS_NANOS) { 9 } else { 6 }
    }

    #[inline]
    pub fn from_text(bytes: &[u8], class: u32) -> Self {
        let is_utf8 = bytes.is_ascii() || simdutf8::basic::from_utf8(bytes).is_ok();
        Self::from_flags(if is_utf8 { class } else { class | NOT_UTF8 })
    }

    #[inline(always)]
    fn from_digit_counts(flags: u32, integer_digits: u64, scale: u64) -> Self {
        let max_integer_digits = integer_digits.min(u8::MAX.into()) as u8;
        Self { flags, max_integer_digits, scales: 1 << scale.min(63) }
    }

    #[inline]
    pub fn get_classes(self) -> u32 {
        self.flags & ALL_CLASSES
    }

    #[inline]
    pub fn has_any(self, flags: u32) -> bool {
        self.flags & flags != 0
    }

    /// Adds the values of `other`, and returns whether that changes the state.
    #[inline(always)]
    pub fn merge(&mut self, other: Self) -> bool {
        let is_changed = (other.flags & !self.flags != 0)
            | (other.max_integer_digits > self.max_integer_digits)
            | (other.scales & !self.scales != 0);
        if is_changed {
            std::hint::cold_path();
            self.add(other);
        }
        is_changed
    }

    #[inline(always)]
    fn add(&mut self, other: Self) {
        self.flags |= other.flags;
        self.max_integer_digits = self.max_integer_digits.max(other.max_integer_digits);
        self.scales |= other.scales;
    }

    /// Returns the type of the values, or `None` if they are nested or of different classes.
    pub fn infer_type(self) -> Option<Type> {
        let digits = self.infer_digits();
        let has_timestamp_type = digits == 6 || !self.has_any(OUTSIDE_NANOS_RANGE);
        Some(match self.get_classes() {
            _ if self.has_any(NOT_UTF8) => Type::Bytes,
            0 | TEXT => Type::Text,
            BOOL => Type::Bool,
            NUMBER => self.infer_number_type()?,
            DATE => Type::Date,
            TIME => Type::Time { digits, utc: false },
            UTC_TIMESTAMP if has_timestamp_type => Type::Timestamp { digits, utc: true },
            classes if classes & !DATE == LOCAL_TIMESTAMP && has_timestamp_type => {
                Type::Timestamp { digits, utc: false }
            }
            _ => return None,
        })
    }

    fn infer_number_type(self) -> Option<Type> {
        let (has_one_scale, has_scale_1) =
            ((self.scales & !1).count_ones() <= 1, self.scales & 2 != 0);
        // As numbers, the versions 1.1 and 1.10 would be equal.
        if self.has_any(VERSION_LIKE) && has_scale_1 {
            return None;
        }
        if !self.has_any(NOT_I64) {
            return Some(Type::Int(64));
        }
        let float = (!self.has_any(NOT_F64)).then_some(Type::Float(64));
        let is_fixed_point = self.scales == 1 || (self.has_any(ZERO_PADDED) && has_one_scale);
        match is_fixed_point && !self.has_any(HAS_EXPONENT) {
            true => self.infer_decimal_type().or(float),
            false => float.or_else(|| self.infer_decimal_type()),
        }
    }

    /// Returns the decimal type that holds all values, if they are numbers and there is one.
    pub fn infer_decimal_type(self) -> Option<Type> {
        let scale = self.scales.checked_ilog2().unwrap_or(0) as u8;
        let digits = self.max_integer_digits.saturating_add(scale);
        let precision =
            [MAX_NARROW_PRECISION, MAX_PRECISION].into_iter().find(|&it| digits <= it)?;
        let is_decimal = self.get_classes() & !NUMBER == 0 && !self.has_any(NOT_DECIMAL);
        is_decimal.then_some(Type::Decimal { precision, scale })
    }
}

/// Returns the state of the column at `index`, if `classify` accepts all of its values.
#[inline(never)]
fn classify_column(
    batch: &Batch,
    index: usize,
    classify: impl Fn(&[u8]) -> Option<ScalarState>,
) -> Option<ScalarState> {
    let mut state = ScalarState::default();
    batch.visit_fields(
        index,
        #[inline(always)]
        |field| match field.kind {
            Kind::Text => classify(field.bytes).map(|other| state.add(other)),
            kind => (kind == Kind::Null).then_some(()),
        },
    )?;
    Some(state)
}

/// Returns a mask of those of the first 16 bytes that are not digits. It is faster if `source`
/// contains `text`.
#[inline(always)]
fn find_non_digits(text: &[u8], source: PaddedSlice) -> u32 {
    let digits = u8x16::from_array(source.load_short(text)) ^ u8x16::splat(b'0');
    digits.saturating_add(u8x16::splat(0x7F - 9)).to_bitmask() & ((1 << text.len().min(16)) - 1)
}

/// The fast path of [`classify_number`], for plain numbers that any `f64` holds. It checks where
/// the digits are, and computes no value.
#[inline(always)]
fn classify_short_number(
    text: &[u8],
    source: PaddedSlice,
    is_untyped: bool,
) -> Option<ScalarState> {
    let unsigned = text.trim_prefix(b"-");
    let (len, &first) = (unsigned.len(), unsigned.first()?);
    if len > f64::DIGITS as usize {
        return None;
    }
    let non_digits = find_non_digits(unsigned, source);
    if non_digits == 0 {
        let is_canonical = first != b'0' || text.len() == 1;
        return is_canonical.then(|| ScalarState::from_digit_counts(NUMBER, len as u64, 0));
    }
    let point = non_digits.trailing_zeros() as usize;
    let [b'.', fraction @ ..] = unsigned.get(point..)? else { return None };
    let is_canonical = non_digits == 1 << point
        && !fraction.is_empty()
        && (point == 1 || (point > 1 && first != b'0'));
    let flags = NUMBER | NOT_I64 | if is_untyped { classify_padding(fraction) } else { 0 };
    is_canonical.then(|| ScalarState::from_digit_counts(flags, point as u64, fraction.len() as u64))
}

#[inline(always)]
fn classify_padding(fraction: &[u8]) -> u32 {
    let &[first, .., last] = fraction else { return 0 };
    u32::from(last == b'0') * (ZERO_PADDED | (u32::from(first != b'0') * VERSION_LIKE))
}

/// Returns `None` if `text` is not a number, or is untyped and not spelled as programs print one.
#[inline(never)]
fn classify_number(text: &[u8], is_untyped: bool) -> Option<ScalarState> {
    let unsigned = text.trim_prefix(b"-");
    if matches!(text, b"NaN" | b"nan" | b"-0") || matches!(unsigned, b"inf" | b"Infinity") {
        return Some(ScalarState::from_flags(NUMBER | NOT_I64 | NOT_DECIMAL));
    }
    let literal = DecimalLiteral::scan(text)?;
    if is_untyped && !is_canonical_number(unsigned, &literal) {
        return None;
    }
    let is_i64 = parse_int(text).is_some();
    let flags = NUMBER
        | if is_i64 { 0 } else { NOT_I64 }
        | if is_shortest_f64(text, literal) { 0 } else { NOT_F64 };
    Some(if literal.exponent.is_some() {
        let (integer_digits, scale) = literal.count_digits();
        ScalarState::from_digit_counts(flags | HAS_EXPONENT, integer_digits, scale)
    } else {
        let padding = if is_untyped { classify_padding(literal.fraction) } else { 0 };
        let (integer_digits, scale) = (literal.integer.len() as u64, literal.fraction.len() as u64);
        ScalarState::from_digit_counts(flags | padding, integer_digits, scale)
    })
}

/// Rejects leading zeros, a plus sign, white space, a bare decimal point, and identifiers such as
/// `2310009E13` or `1e5`.
fn is_canonical_number(unsigned: &[u8], literal: &DecimalLiteral) -> bool {
    let DecimalLiteral { integer, fraction, .. } = *literal;
    let Some(rest) = unsigned.strip_prefix(integer) else { return false };
    let suffix = if fraction.is_empty() { Some(rest) } else { rest.get(1 + fraction.len()..) };
    match (integer, suffix) {
        ([] | [b'0', _, ..], _) => false,
        (_, Some([])) => true,
        ([_], Some([b'e' | b'E', exponent @ .., b'0'..=b'9'])) => {
            !fraction.is_empty() || matches!(exponent, [b'+' | b'-', ..])
        }
        _ => false,
    }
}

/// Whether the shortest decimal form of the nearest `f64` has the value of `literal`.
fn is_shortest_f64(text: &[u8], literal: DecimalLiteral) -> bool {
    let Some(float) = str::from_utf8(text).ok().and_then(parse_float::<f64>) else { return false };
    let mut buffer = zmij::Buffer::new();
    let formatted = buffer.format(float).as_bytes();
    formatted == text || DecimalLiteral::scan(formatted) == Some(literal)
}

#[inline(never)]
fn classify_untyped_text(text: &[u8]) -> ScalarState {
    let flags = match text {
        [_, _, _, _, b'-', _, _, b'-', _, _, rest @ ..] => classify_timestamp(text, rest),
        [_, _, b':', _, _, b':', ..] => classify_time(text).map(|flags| flags | TIME),
        b"true" | b"false" | b"True" | b"False" | b"TRUE" | b"FALSE" => Some(BOOL),
        _ => None,
    };
    let state = flags.map(ScalarState::from_flags).or_else(|| classify_number(text, true));
    state.unwrap_or_else(|| ScalarState::from_text(text, TEXT))
}

/// Classifies a date, which `rest` follows. Only a zero offset is accepted, because a timestamp
/// cannot store another.
#[inline(always)]
fn classify_timestamp(text: &[u8], rest: &[u8]) -> Option<u32> {
    let (year, month, day) = (&text[..4], parse_pair(text, 5)?, parse_pair(text, 8)?);
    let year = i16::from(parse_pair(year, 0)?) * 100 + i16::from(parse_pair(year, 2)?);
    let is_valid = ((1..=12).contains(&month) && (1..=28).contains(&day))
        || jiff::civil::Date::new(year, month, day).is_ok();
    let range_flag = if (1678..=2261).contains(&year) { 0 } else { OUTSIDE_NANOS_RANGE };
    let flags = match rest {
        _ if !is_valid || year == 0 => return None,
        [] => DATE,
        [b'T' | b' ', time @ ..] => {
            let zones: [&[u8]; 5] = [b"Z", b"+00:00", b"+0000", b"+00", b" UTC"];
            match zones.into_iter().find_map(|zone| time.strip_suffix(zone)) {
                Some(time) => classify_time(time)? | UTC_TIMESTAMP,
                None => classify_time(time)? | LOCAL_TIMESTAMP,
            }
        }
        _ => return None,
    };
    Some(flags | range_flag)
}

/// Validates `HH:MM`, with optional seconds and up to nine decimals. A leap second is rejected.
fn classify_time(text: &[u8]) -> Option<u32> {
    let (second, fraction) = match text {
        [_, _, b':', _, _] => (0, &[][..]),
        [_, _, b':', _, _, b':', _, _] => (parse_pair(text, 6)?, &[][..]),
        [_, _, b':', _, _, b':', _, _, b'.', _, ..] => (parse_pair(text, 6)?, &text[9..]),
        _ => return None,
    };
    let is_valid = parse_pair(text, 0)? < 24
        && parse_pair(text, 3)? < 60
        && second < 60
        && fraction.len() <= 9
        && find_non_digits(fraction, PaddedSlice::EMPTY) == 0;
    is_valid.then_some(if fraction.len() > 6 { NEEDS_NANOS } else { 0 })
}

/// Parses the two digits at `index`.
#[inline(always)]
fn parse_pair(text: &[u8], index: usize) -> Option<i8> {
    let [tens, ones] = text.get(index..)?.first_chunk()?.map(|byte| byte.wrapping_sub(b'0'));
    (tens < 10 && ones < 10).then(|| (10 * tens + ones) as i8)
}
