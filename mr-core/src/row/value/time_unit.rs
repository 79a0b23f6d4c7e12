//! Truncates times to a year, a month, a day or an hour, for names such as `ts:day`.

use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use super::temporal::{
    ERA_DAYS, NANOS_PER_SECOND, convert_days_to_date, is_infinite_date, parse_date, parse_timestamp,
};
use super::{Ticks, ValueRef};
use crate::codec::key::temporal::SECONDS_PER_DAY;
use crate::schema::names;
use crate::{Buffer, Column, Error, Result, Type, parse_int};

const SECONDS_PER_HOUR: i64 = 3600;

/// A calendar unit to which times are truncated, in UTC. It is the suffix of a name such as `ts:day`.
///
/// ```
/// use mr_core::{Buffer, TimeUnit, ValueRef};
///
/// let (column, unit) = TimeUnit::split_suffix("ts:month").unwrap();
/// assert_eq!(unit.format_name(column), "ts_month");
/// let mut text = Buffer::default();
/// unit.truncate(ValueRef::Text(b"2027-03-01T00:30:00+01:00"))?.format(&mut text);
/// assert_eq!(&text[..], b"2027-02-01");
/// # Ok::<(), mr_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimeUnit {
    /// The date of January 1.
    Year,
    /// The date of the month's first day.
    Month,
    /// The date.
    Day,
    /// The timestamp of the hour's start.
    Hour,
}

impl TimeUnit {
    /// Splits `COL:year`, `COL:month`, `COL:day` or `COL:hour` into the column's name and the unit.
    pub fn split_suffix(name: &str) -> Option<(&str, Self)> {
        let (column, suffix) = name.rsplit_once(':')?;
        let mut units = [Self::Year, Self::Month, Self::Day, Self::Hour].into_iter();
        Some((column, units.find(|unit| unit.get_suffix().eq_ignore_ascii_case(suffix))?))
    }

    fn get_suffix(self) -> &'static str {
        match self {
            Self::Year => "year",
            Self::Month => "month",
            Self::Day => "day",
            Self::Hour => "hour",
        }
    }

    /// Returns the name of the truncated values of `column`, such as `ts_day`.
    pub fn format_name(self, column: &str) -> String {
        format!("{column}_{}", self.get_suffix())
    }

    /// Returns the name and the type of the truncated values of `source`.
    pub fn derive_column(self, source: &Column) -> Column {
        let utc = matches!(source.data_type, Type::Timestamp { utc: true, .. });
        let data_type = match self {
            Self::Hour => Type::Timestamp { digits: 0, utc },
            _ => Type::Date,
        };
        Column::new(self.format_name(&source.name), data_type)
    }

    /// Returns the start of the unit that contains `time`: a date, or for an hour a timestamp.
    ///
    /// `time` is a date, a timestamp, ISO 8601 text, or a time since 1970 with 9 or 10 digits for
    /// seconds, and 13, 16 or 19 for their decimal fractions. NULL and empty text give NULL, and an
    /// infinity gives itself. Any other value is a bad record.
    #[inline]
    pub fn truncate(self, time: ValueRef) -> Result<ValueRef<'static>> {
        let seconds = match time {
            ValueRef::Null | ValueRef::Text([]) => return Ok(ValueRef::Null),
            ValueRef::Date(days) if is_infinite_date(days) => {
                Some(i64::MAX * i64::from(days.signum()))
            }
            ValueRef::Date(days) => Some(i64::from(days) * SECONDS_PER_DAY),
            ValueRef::Timestamp { ticks, .. } if ticks.is_infinite() => Some(ticks.count),
            ValueRef::Timestamp { ticks, .. } => Some(ticks.to_seconds_and_nanos().0),
            ValueRef::Text(text) => parse_utc_hour(text).or_else(|| parse_seconds(text)),
            ValueRef::Int(count) => convert_epoch_count(count),
            _ => parse_seconds(&format_value(time)),
        };
        seconds.and_then(|it| self.truncate_seconds(it)).ok_or_else(|| create_time_error(time))
    }

    /// Returns `None` if the result exceeds the range of its type.
    #[inline]
    fn truncate_seconds(self, seconds: i64) -> Option<ValueRef<'static>> {
        let ticks = Ticks { count: seconds, digits: 0 };
        let days = seconds.div_euclid(SECONDS_PER_DAY);
        let find_date = || convert_days_to_date(days.rem_euclid(ERA_DAYS) as i32);
        let elapsed_days = match self {
            Self::Hour => {
                let excess =
                    if ticks.is_infinite() { 0 } else { seconds.rem_euclid(SECONDS_PER_HOUR) };
                let ticks = Ticks { count: seconds.checked_sub(excess)?, ..ticks };
                return Some(ValueRef::Timestamp { ticks, utc: false });
            }
            _ if ticks.is_infinite() => {
                return Some(ValueRef::Date(i32::MAX * seconds.signum() as i32));
            }
            Self::Day => 0,
            Self::Month => i64::from(find_date()?.day()) - 1,
            Self::Year => i64::from(find_date()?.day_of_year()) - 1,
        };
        i32::try_from(days - elapsed_days).ok().map(ValueRef::Date)
    }
}

/// The fast path for `YYYY-MM-DD` with an optional `HH:MM:SS`, fraction and `Z`. Returns the start
/// of the hour, in seconds since 1970.
#[inline]
fn parse_utc_hour(text: &[u8]) -> Option<i64> {
    let (date, time) = text.split_at_checked(10).filter(|(date, _)| date[4] == b'-')?;
    let hour = match time.trim_suffix(b"Z") {
        _ if time.is_empty() => 0,
        &[
            b'T' | b' ',
            tens @ b'0'..=b'2',
            ones @ b'0'..=b'9',
            b':',
            b'0'..=b'5',
            b'0'..=b'9',
            b':',
            b'0'..=b'5',
            b'0'..=b'9',
            ref fraction @ ..,
        ] => {
            let is_valid = match fraction {
                [b'.', digits @ ..] => !digits.is_empty() && digits.iter().all(u8::is_ascii_digit),
                other => other.is_empty(),
            };
            Some(10 * (tens - b'0') + ones - b'0').filter(|&hour| is_valid && hour < 24)?
        }
        _ => return None,
    };
    Some(i64::from(parse_date(date)?) * SECONDS_PER_DAY + i64::from(hour) * SECONDS_PER_HOUR)
}

/// Returns whole seconds since 1970, or `i64::MAX` or its negation for an infinity.
fn parse_seconds(text: &[u8]) -> Option<i64> {
    let text = text.trim_ascii();
    let (integer, fraction) =
        text.split_at(text.iter().position(|&byte| byte == b'.').unwrap_or(text.len()));
    if let Some(count) = parse_int(integer) {
        return convert_epoch_count(count)
            .filter(|_| fraction.iter().skip(1).all(u8::is_ascii_digit));
    }
    if let Some(parsed) = parse_timestamp(text) {
        let seconds = parsed.nanos.div_euclid(NANOS_PER_SECOND);
        let is_infinite = parsed.nanos.unsigned_abs() == i128::MAX as u128;
        return match is_infinite {
            true => Some(i64::MAX * seconds.signum() as i64),
            false => seconds.try_into().ok(),
        };
    }
    // The basic format and leap seconds, which are no exact values of a timestamp column.
    let pieces = Pieces::parse(text.trim_suffix(b" UTC")).ok()?;
    let default_offset = pieces.time_zone_annotation().is_none().then_some(Offset::UTC);
    let time = pieces.time()?.with().subsec_nanosecond(0).build().ok()?;
    let offset = pieces.to_numeric_offset().or(default_offset)?;
    Some(offset.to_timestamp(pieces.date().to_datetime(time)).ok()?.as_second())
}

/// Converts a count since 1970 to seconds. The number of digits determines its unit, and excludes
/// dates such as `20270102` and `20270102093000`.
#[inline]
fn convert_epoch_count(count: i64) -> Option<i64> {
    match count.checked_ilog10()? + 1 {
        9 | 10 => Some(count),
        digit_count @ (13 | 16 | 19) => Some(count / 10_i64.pow(digit_count - 10)),
        _ => None,
    }
}

fn format_value(value: ValueRef) -> Buffer {
    let mut text = Buffer::default();
    value.format(&mut text);
    text
}

#[cold]
fn create_time_error(value: ValueRef) -> Error {
    Error::bad_record(format!(
        "{} is not a time: expected ISO 8601, such as 2027-01-02T09:30:00+01:00, or an epoch time \
         of 9, 10, 13, 16 or 19 digits",
        names::quote(&format_value(value))
    ))
}
