//! Dates, times and durations as ISO 8601 text, on the calendar of `jiff`.
//!
//! Parquet's range exceeds that of `jiff`. The Gregorian calendar repeats every 400 years, so a
//! distant date is shifted by whole eras of that length. A column's fractions of a second have one
//! width.

use std::io::Write;

use jiff::civil::{Date, Time, date};
use jiff::fmt::temporal::{DateTimeParser, Pieces};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use crate::codec::key::temporal::SECONDS_PER_DAY;
use crate::number::format::push_padded_integer;
use crate::{Buffer, parse_int};

pub(crate) const NANOS_PER_SECOND: i128 = 1_000_000_000;
pub(crate) const NANOS_PER_DAY: i128 = SECONDS_PER_DAY as i128 * NANOS_PER_SECOND;
const ERA_YEARS: i64 = 400;
pub(super) const ERA_DAYS: i64 = 146_097;
const EPOCH: Date = date(1970, 1, 1);

/// A length of time, as a count of decimal fractions of a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticks {
    /// The number of ticks.
    pub count: i64,
    /// A second has `10^digits` ticks: 0, 3, 6 or 9.
    pub digits: u8,
}

impl Ticks {
    /// Whether a timestamp is `infinity` or `-infinity`, which DuckDB stores as `i64::MAX` and its
    /// negation. `i64::MIN` is finite.
    #[inline]
    pub fn is_infinite(self) -> bool {
        self.count.unsigned_abs() == i64::MAX as u64
    }

    /// Converts to nanoseconds. The infinities are `i128::MAX` and its negation.
    #[inline]
    pub fn to_nanos(self) -> i128 {
        match self.is_infinite() {
            true => i128::MAX * i128::from(self.count.signum()),
            false => self.to_finite_nanos(),
        }
    }

    /// Converts a duration or a time of day, which has no infinities, to nanoseconds.
    #[inline]
    pub(crate) fn to_finite_nanos(self) -> i128 {
        i128::from(self.count) * get_tick_nanos(self.digits)
    }

    /// The inverse of [`to_nanos`](Self::to_nanos). Returns `None` instead of rounding.
    #[inline]
    pub fn from_nanos(nanos: i128, digits: u8) -> Option<Self> {
        if nanos.unsigned_abs() == i128::MAX as u128 {
            return Some(Self { count: i64::MAX * nanos.signum() as i64, digits });
        }
        let tick_nanos = get_tick_nanos(digits);
        let count = i64::try_from(nanos / tick_nanos).ok()?;
        (i128::from(count) * tick_nanos == nanos).then_some(Self { count, digits })
    }

    /// Returns the whole seconds, rounded down, and the remaining ticks.
    #[inline]
    fn split_seconds(self) -> (i64, u64) {
        let ticks_per_second = 10_i64.pow(self.digits.into());
        (self.count.div_euclid(ticks_per_second), self.count.rem_euclid(ticks_per_second) as u64)
    }

    /// Returns the whole seconds, rounded down, and the remaining nanoseconds.
    #[inline]
    pub(crate) fn to_seconds_and_nanos(self) -> (i64, u32) {
        let (seconds, fraction) = self.split_seconds();
        (seconds, fraction as u32 * get_tick_nanos(self.digits) as u32)
    }
}

#[inline]
fn get_tick_nanos(digits: u8) -> i128 {
    10_i64.pow(9_u8.saturating_sub(digits).into()).into()
}

/// Whether `days` since 1970-01-01 is `infinity` or `-infinity`. `i32::MIN` is finite.
#[inline]
pub(super) fn is_infinite_date(days: i32) -> bool {
    days.unsigned_abs() == i32::MAX as u32
}

/// Converts days since 1970-01-01 to nanoseconds, as [`Ticks::to_nanos`] does a timestamp.
#[inline]
pub(crate) fn convert_days_to_nanos(days: i32) -> i128 {
    match is_infinite_date(days) {
        true => i128::MAX * i128::from(days.signum()),
        false => i128::from(days) * NANOS_PER_DAY,
    }
}

/// Converts days since 1970-01-01. Returns `None` outside the range of `jiff`.
#[inline(always)]
pub(crate) fn convert_days_to_date(days: i32) -> Option<Date> {
    let midnight = Timestamp::from_second(i64::from(days) * SECONDS_PER_DAY).ok()?;
    Some(Offset::UTC.to_datetime(midnight).date())
}

#[inline]
pub(super) fn push_date(days: i32, out: &mut Buffer) {
    match is_infinite_date(days) {
        true => push_infinity(days < 0, out),
        false => push_finite_date(days.into(), out),
    }
}

pub(super) fn push_timestamp(ticks: Ticks, utc: bool, out: &mut Buffer) {
    if ticks.is_infinite() {
        return push_infinity(ticks.count < 0, out);
    }
    let (seconds, _) = ticks.split_seconds();
    push_finite_date(seconds.div_euclid(SECONDS_PER_DAY), out);
    out.push(b'T');
    let ticks_per_day = SECONDS_PER_DAY * 10_i64.pow(ticks.digits.into());
    push_time(Ticks { count: ticks.count.rem_euclid(ticks_per_day), ..ticks }, utc, out);
}

/// Appends a time of day. One outside the day keeps its sign and all of its hours.
pub(super) fn push_time(ticks: Ticks, utc: bool, out: &mut Buffer) {
    if ticks.count < 0 {
        out.push(b'-');
    }
    let (seconds, fraction) =
        Ticks { count: ticks.count.saturating_abs(), ..ticks }.split_seconds();
    let seconds = seconds as u64;
    push_padded_integer(seconds / 3600, 2, out);
    for number in [seconds / 60 % 60, seconds % 60] {
        out.push(b':');
        push_padded_integer(number, 2, out);
    }
    if ticks.digits > 0 {
        out.push(b'.');
        push_padded_integer(fraction, ticks.digits.into(), out);
    }
    if utc {
        out.push(b'Z');
    }
}

pub(super) fn push_duration(ticks: Ticks, out: &mut Buffer) {
    let (seconds, nanos) = ticks.to_seconds_and_nanos();
    // Appending to a `Buffer` cannot fail.
    _ = write!(out, "{}", SignedDuration::new(seconds, nanos as i32));
}

fn push_infinity(is_negative: bool, out: &mut Buffer) {
    out.append(if is_negative { b"-infinity" } else { b"infinity" });
}

#[inline(always)]
fn push_finite_date(days: i64, out: &mut Buffer) {
    let date = convert_days_to_date(days.rem_euclid(ERA_DAYS) as i32).unwrap_or(EPOCH);
    let year = i64::from(date.year()) + days.div_euclid(ERA_DAYS) * ERA_YEARS;
    if (0..=9999).contains(&year) {
        push_padded_integer(year as u64, 4, out);
    } else {
        out.push(if year < 0 { b'-' } else { b'+' });
        push_padded_integer(year.unsigned_abs(), 6, out);
    }
    let [month, day] = [date.month(), date.day()].map(|number| number as u8);
    let [month, day] = [month, day].map(|number| [b'0' + number / 10, b'0' + number % 10]);
    out.append(&[b'-', month[0], month[1], b'-', day[0], day[1]]);
}

/// A date, or a date and time, that was parsed from text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ParsedTimestamp {
    /// Nanoseconds since 1970, as [`Ticks::to_nanos`] gives them. Text without an offset is in UTC.
    pub nanos: i128,
    pub has_time: bool,
    pub has_offset: bool,
}

/// Parses `infinity`, `-infinity`, or an ISO 8601 date with hyphens and an optional time and offset.
pub(crate) fn parse_timestamp(text: &[u8]) -> Option<ParsedTimestamp> {
    match text.trim_ascii() {
        text @ [_, _, _, _, b'-', ..] => parse_pieces(text),
        text if text.trim_prefix(b"-").eq_ignore_ascii_case(b"infinity") => {
            let nanos = if text[0] == b'-' { -i128::MAX } else { i128::MAX };
            Some(ParsedTimestamp { nanos, has_time: false, has_offset: false })
        }
        text @ [b'+' | b'-', ..] => parse_distant_timestamp(text),
        _ => None,
    }
}

fn parse_pieces(text: &[u8]) -> Option<ParsedTimestamp> {
    let without_zone = text.strip_suffix(b" UTC");
    let pieces = Pieces::parse(without_zone.unwrap_or(text)).ok()?;
    let offset = pieces.to_numeric_offset();
    // Only a time zone database could give the offset of a named zone.
    if offset.is_none() && pieces.time_zone_annotation().is_some() {
        return None;
    }
    let time = convert_time(pieces.time().unwrap_or_default(), text.get(11..).unwrap_or_default())?;
    let offset_nanos = i128::from(offset.map_or(0, |it| it.seconds())) * NANOS_PER_SECOND;
    Some(ParsedTimestamp {
        nanos: pieces.date().duration_since(EPOCH).as_nanos() + time - offset_nanos,
        has_time: pieces.time().is_some(),
        has_offset: offset.is_some() || without_zone.is_some(),
    })
}

/// Returns the nanoseconds since midnight of `time`, which `jiff` parsed from the start of `text`.
/// Returns `None` for a leap second, which `jiff` rounds down to second 59.
#[inline]
fn convert_time(time: Time, text: &[u8]) -> Option<i128> {
    let is_leap_second = time.second() == 59
        && matches!(text, [_, _, b':', _, _, b':', b'6', ..] | [_, _, b'0'..=b'5', _, b'6', ..]);
    (!is_leap_second).then(|| time.duration_since(Time::midnight()).as_nanos())
}

/// Parses a timestamp whose year has a sign and at least six digits.
#[cold]
fn parse_distant_timestamp(text: &[u8]) -> Option<ParsedTimestamp> {
    let year_len = 1 + text[1..].iter().position(|&byte| byte == b'-')?;
    let year = parse_int(&text[..year_len]).filter(|_| (7..=13).contains(&year_len))?;
    let shifted_year = format!("{:04}", year.rem_euclid(ERA_YEARS));
    let parsed = parse_pieces(&[shifted_year.as_bytes(), &text[year_len..]].concat())?;
    let shift = i128::from(year.div_euclid(ERA_YEARS) * ERA_DAYS) * NANOS_PER_DAY;
    Some(ParsedTimestamp { nanos: parsed.nanos + shift, ..parsed })
}

/// Returns days since 1970-01-01. The text may also be a local midnight.
#[inline]
pub(crate) fn parse_date(text: &[u8]) -> Option<i32> {
    let &[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1] = text else { return parse_any_date(text) };
    let digits = [y0, y1, y2, y3, m0, m1, d0, d1].map(|byte| byte.wrapping_sub(b'0'));
    if digits.iter().fold(false, |is_invalid, &digit| is_invalid | (digit > 9)) {
        return None;
    }
    let get_pair = |index: usize| (10 * digits[index] + digits[index + 1]) as i8;
    let year = 100 * i16::from(get_pair(0)) + i16::from(get_pair(2));
    let date = Date::new(year, get_pair(4), get_pair(6)).ok()?;
    Some((date.duration_since(EPOCH).as_secs() / SECONDS_PER_DAY) as i32)
}

#[inline(never)]
fn parse_any_date(text: &[u8]) -> Option<i32> {
    let nanos = parse_timestamp(text).filter(|parsed| !parsed.has_offset)?.nanos;
    let days = i32::try_from(nanos / NANOS_PER_DAY).unwrap_or(i32::MAX * nanos.signum() as i32);
    [convert_days_to_nanos(days), i128::from(days) * NANOS_PER_DAY].contains(&nanos).then_some(days)
}

/// Parses `09:30`, `09:30:00.5` or `24:00:00`, with an optional `Z`, as nanoseconds since midnight.
pub(crate) fn parse_time(text: &[u8]) -> Option<i128> {
    let text = text.trim_ascii().trim_suffix(b"Z");
    let is_time_byte = |byte: &u8| matches!(byte, b'0'..=b'9' | b':' | b'.');
    if text.get(2) != Some(&b':') || !text.iter().all(is_time_byte) {
        return None;
    }
    if let Some(rest) = text.strip_prefix(b"24") {
        return (parse_time(&[b"00", rest].concat())? == 0).then_some(NANOS_PER_DAY);
    }
    convert_time(DateTimeParser::new().parse_time(text).ok()?, text)
}

/// Parses `PT1M30S` or `1m 30s` as nanoseconds. Also accepts the JSON of `std`'s `Duration` and of
/// chrono's `TimeDelta`.
pub(crate) fn parse_duration(text: &[u8]) -> Option<i128> {
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct SerdeDuration {
        secs: i128,
        nanos: u32,
    }
    if let [b'{' | b'[', ..] = text {
        let SerdeDuration { secs, nanos } = serde_json::from_slice(text).ok()?;
        return secs.checked_mul(NANOS_PER_SECOND)?.checked_add(nanos.into());
    }
    Some(str::from_utf8(text).ok()?.trim().parse::<SignedDuration>().ok()?.as_nanos())
}
