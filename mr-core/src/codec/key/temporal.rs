//! Chronological order for date and time types whose serde form does not sort chronologically.
//!
//! The serde form is kept, after a prefix that determines the order:
//!
//! ```text
//! 01 03   seconds since 1970, as an integer   nanoseconds, as an integer   the serde form
//! ```
//!
//! `01 03` is not a valid escape sequence in text, so the decoder recognizes the prefix without
//! the type. A type that `type_name` does not identify gets no prefix, and still round-trips.

use std::any::type_name;

use super::number;
use crate::Buffer;

const MARKER: [u8; 2] = [1, 3];
pub(crate) const SECONDS_PER_DAY: i64 = 86_400;
const NANOSECONDS_PER_SECOND: u32 = 1_000_000_000;

/// Seconds and nanoseconds. In a leap second, the nanoseconds are 10^9 or more.
type Instant = (i64, u32);

/// Whether `T` is a chrono or jiff type that serializes as ISO 8601 text. Adapters for a format
/// that the user chose, such as `strftime`, are text.
#[inline]
pub(super) fn is_iso_8601_type<T: ?Sized>() -> bool {
    let name = type_name::<T>().trim_start_matches(['&', '<']);
    (name.starts_with("chrono::") && !name.starts_with("chrono::format::"))
        || (name.starts_with("jiff::") && !name.starts_with("jiff::fmt::"))
}

/// Whether `T` is the `time` crate's `OffsetDateTime`, or a pointer to one. It serializes as a
/// tuple of local fields that ends with the offset.
#[inline]
pub(super) fn is_offset_date_time<T: ?Sized>() -> bool {
    let name = type_name::<T>();
    name.ends_with("time::offset_date_time::OffsetDateTime")
        || name.ends_with("::Box<time::offset_date_time::OffsetDateTime>")
        || name.ends_with("::Rc<time::offset_date_time::OffsetDateTime>")
        || name.ends_with("::Arc<time::offset_date_time::OffsetDateTime>")
}

/// Appends the prefix for `text`, if it is a date, a time, a timestamp or a duration.
pub(super) fn encode_text_prefix(text: &str, out: &mut Buffer) {
    if let Some(instant) = parse_instant(text) {
        encode_prefix(instant, out);
    }
}

/// Inserts the prefix before the encoded `OffsetDateTime` in `out[start..]`.
pub(super) fn insert_tuple_prefix(start: usize, out: &mut Buffer) {
    type Fields = (i32, u16, (u8, u8, u8), u32, (i8, i8, i8));
    // If a later version of the crate has another form, that form is left as it is.
    let Ok((year, ordinal, time, nanoseconds, offset)) =
        crate::codec::key::decode::<Fields>(&out[start..], &mut [])
    else {
        return;
    };
    let days = count_days(year.into(), 1, ordinal.into());
    let local = count_seconds(time.0.into(), time.1.into(), time.2.into());
    let offset = count_seconds(offset.0.into(), offset.1.into(), offset.2.into());
    let tuple_len = out.len() - start;
    encode_prefix((days * SECONDS_PER_DAY + local - offset, nanoseconds), out);
    out[start..].rotate_left(tuple_len);
}

/// Removes the prefix, if any, from `bytes`, which are inverted by `invert_mask`. Returns `None` if the
/// prefix is truncated.
pub(super) fn skip_prefix(bytes: &mut &[u8], invert_mask: u8) -> Option<()> {
    if let Some(rest) = bytes.strip_prefix(&MARKER.map(|byte| byte ^ invert_mask)) {
        *bytes = rest;
        number::decode(bytes, invert_mask)?;
        number::decode(bytes, invert_mask)?;
    }
    Some(())
}

fn encode_prefix((seconds, nanoseconds): Instant, out: &mut Buffer) {
    out.append(&MARKER);
    let sign = seconds >> 63;
    number::encode((seconds ^ sign) as u64, sign as u64, out);
    number::encode(nanoseconds.into(), 0, out);
}

/// Parses the text that chrono and jiff write. Without an offset, the time is taken as UTC.
fn parse_instant(text: &str) -> Option<Instant> {
    // A time zone's name follows the offset, which already determines the instant.
    let text = text.split_once('[').map_or(text, |(timestamp, _)| timestamp);
    match text.split_once('T') {
        Some(("P", duration)) => parse_duration(duration),
        Some(("-P", duration)) => parse_duration(duration).map(|instant| match instant {
            (seconds, 0) => (-seconds, 0),
            (seconds, nanoseconds) => (-seconds - 1, NANOSECONDS_PER_SECOND - nanoseconds),
        }),
        Some((date, time)) => {
            let (seconds, nanoseconds) = parse_time(time)?;
            Some((parse_date(date)? * SECONDS_PER_DAY + seconds, nanoseconds))
        }
        None if text.contains(':') => parse_time(text),
        None => Some((parse_date(text)? * SECONDS_PER_DAY, 0)),
    }
}

/// Parses `[±]Y-MM-DD` as days since 1970, or `[±]Y-Www-D` as a number that grows with the date.
fn parse_date(text: &str) -> Option<i64> {
    let (rest, day) = text.rsplit_once('-')?;
    let (year, month) = rest.rsplit_once('-')?;
    let (year, day) = (year.parse::<i32>().ok()?.into(), parse_field(day)?);
    Some(match month.strip_prefix('W') {
        Some(week) => (year * 54 + parse_field(week)?) * 7 + day,
        None => count_days(year, parse_field(month)?, day),
    })
}

/// Parses `HH:MM:SS[.F][Z|±HH:MM[:SS]]` as the time since midnight UTC.
fn parse_time(text: &str) -> Option<Instant> {
    let (local, offset) = text.split_at(text.find(['Z', '+', '-']).unwrap_or(text.len()));
    let (clock, nanoseconds) = split_fraction(local)?;
    let offset = match offset.split_at_checked(1) {
        Some(("+", offset)) => parse_clock(offset)?,
        Some(("-", offset)) => -parse_clock(offset)?,
        _ => 0,
    };
    let seconds = parse_clock(clock)? - offset;
    Some(match clock.ends_with(":60") {
        true => (seconds - 1, nanoseconds + NANOSECONDS_PER_SECOND),
        false => (seconds, nanoseconds),
    })
}

/// Parses `HH[:MM[:SS]]` as seconds.
fn parse_clock(text: &str) -> Option<i64> {
    let mut fields = text.split(':').map(parse_field);
    let mut next_field = || fields.next().unwrap_or(Some(0));
    Some(count_seconds(next_field()?, next_field()?, next_field()?))
}

/// Parses `[nH][nM][n[.F]S]`, the part of a duration after `PT`.
fn parse_duration(text: &str) -> Option<Instant> {
    let (hours, text) = text.split_once('H').unwrap_or(("0", text));
    let (minutes, text) = text.split_once('M').unwrap_or(("0", text));
    let (seconds, nanoseconds) = split_fraction(text.strip_suffix('S').unwrap_or("0"))?;
    let mut total = 0_i64;
    for (count, unit) in [(hours, 3600), (minutes, 60), (seconds, 1)] {
        total = total.saturating_add(count.parse::<i64>().ok()?.saturating_mul(unit));
    }
    Some((total, nanoseconds))
}

/// Splits off a decimal fraction of up to nine digits, as nanoseconds.
fn split_fraction(text: &str) -> Option<(&str, u32)> {
    let Some((whole, fraction)) = text.split_once('.') else { return Some((text, 0)) };
    let scale = 10_u32.pow(9_usize.checked_sub(fraction.len())? as u32);
    Some((whole, fraction.parse::<u32>().ok()? * scale))
}

fn parse_field(text: &str) -> Option<i64> {
    text.parse::<u8>().ok().map(i64::from)
}

fn count_seconds(hours: i64, minutes: i64, seconds: i64) -> i64 {
    hours * 3600 + minutes * 60 + seconds
}

/// Days since 1970-01-01 in the proleptic Gregorian calendar. `day` may exceed the month's length.
fn count_days(year: i64, month: i64, day: i64) -> i64 {
    // Years start in March here, so that a leap day is the last day of its year.
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    year * 365 + leap_days + (153 * month + 2) / 5 + day - 719_469
}
