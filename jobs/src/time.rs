//! Parses the times of events.

use std::fmt::Display;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{self, Offset};
use mr_runner::{Decimal, Error, Input, Result, message, suggest_remedy};

pub const NANOS_PER_SECOND: i128 = 1_000_000_000;
/// As seconds, this is in the year 5138. Such a number is far more likely milliseconds.
pub const MAX_EPOCH_SECONDS: i64 = 100_000_000_000;
pub const SECONDS_PER_DAY: i64 = 86_400;
/// The serial number of 1970-01-01 in a spreadsheet.
const EPOCH_SERIAL: i128 = 25_569;
/// Maximum number of rows that [`require_epoch_seconds`] reads.
const MAX_CHECKED_ROWS: usize = 10_000;

/// The format of a column of times. A time without a UTC offset or a time zone is taken as UTC.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum TimeFormat {
    /// Seconds since 1970, or ISO 8601.
    #[default]
    Standard,
    /// A count since 1970, of units that last this many nanoseconds.
    Epoch(u32),
    /// A spreadsheet's serial number: days since 1899-12-30, rounded to milliseconds.
    Spreadsheet,
    /// A `strftime` pattern.
    Pattern(String),
}

impl FromStr for TimeFormat {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text {
            "epoch-s" => Self::Epoch(1_000_000_000),
            "epoch-ms" => Self::Epoch(1_000_000),
            "epoch-us" => Self::Epoch(1_000),
            "epoch-ns" => Self::Epoch(1),
            "spreadsheet" => Self::Spreadsheet,
            // jiff parses no `%Z`. Its `%Q` takes abbreviations too.
            pattern if pattern.contains('%') => {
                let parts = pattern.split("%%").map(|part| part.replace("%Z", "%Q"));
                Self::Pattern(parts.collect::<Vec<_>>().join("%%"))
            }
            _ => {
                return Err("expected epoch-s, epoch-ms, epoch-us, epoch-ns, spreadsheet, \
                            or a pattern such as %d/%m/%Y");
            }
        })
    }
}

impl TimeFormat {
    /// Nanoseconds since 1970. A time that cannot be parsed is a bad record.
    pub fn parse(&self, field: &[u8]) -> Result<i128> {
        self.parse_trimmed(field.trim_ascii()).map_err(|cause| {
            let (text, suggestion) = (String::from_utf8_lossy(field), suggest_remedy(field));
            Error::bad_record(match suggestion.is_empty() {
                true => message!("{text:?} is not a time: {cause}"),
                false => message!("{text:?} is not a time{}", suggestion),
            })
        })
    }

    fn parse_trimmed(&self, text: &[u8]) -> Result<i128> {
        let parse_number =
            |unit| parse_nanos(text, unit).ok_or_else(|| Error::new("expected a number"));
        let is_date = text.get(4) == Some(&b'-') || text.contains(&b'T');
        match self {
            Self::Standard if is_date => parse_iso_8601(text).map_err(suggest_pattern),
            Self::Standard => match parse_nanos(text, NANOS_PER_SECOND) {
                Some(nanos) if nanos.abs() / NANOS_PER_SECOND < MAX_EPOCH_SECONDS.into() => {
                    Ok(nanos)
                }
                Some(_) => Err(Error::new(format!(
                    "too large for epoch seconds; for that format, add --time-format {}",
                    find_formats(text).join(" or ")
                ))),
                None => Err(suggest_pattern("expected epoch seconds or ISO 8601")),
            },
            Self::Epoch(unit) => parse_number((*unit).into()),
            Self::Spreadsheet => {
                let millis_per_day = i128::from(SECONDS_PER_DAY) * 1000;
                // The fraction of a day is seldom exact.
                let half_millis = parse_number(millis_per_day * 2)?;
                let millis = (half_millis + 1).div_euclid(2) - EPOCH_SERIAL * millis_per_day;
                Ok(Timestamp::from_millisecond(millis.try_into()?)?.as_nanosecond())
            }
            Self::Pattern(pattern) => parse_pattern(pattern, text).map(Timestamp::as_nanosecond),
        }
    }
}

/// Parses a number of units that last `unit` nanoseconds each, and returns nanoseconds.
pub fn parse_nanos(text: &[u8], unit: i128) -> Option<i128> {
    let (mantissa, scale) = Decimal::parse(text).ok()?.parts();
    let divisor = 10i128.checked_pow(scale.try_into().ok()?)?;
    i64::try_from(mantissa / divisor).ok()?;
    Some(mantissa.checked_mul(unit)? / divisor)
}

/// Fails if the numbers in a field of the first rows all fit a format other than epoch seconds,
/// such as `20270102`. One number that does not fit rules a format out, so mostly one row is read.
/// `advise` returns the remedy for the formats that fit.
pub fn require_epoch_seconds(
    input: &Input,
    field: usize,
    column: &str,
    advise: impl Fn(&str) -> String,
) -> Result {
    let (mut first, mut formats, mut row_count) = (None, Vec::new(), 0);
    input.visit_rows(|row| {
        let text = row.field(field).bytes.trim_ascii();
        let seconds = parse_nanos(text, 1);
        // A larger number is a bad record.
        if seconds.is_some_and(|seconds| seconds < MAX_EPOCH_SECONDS.into()) {
            let matching = find_formats(text);
            if first.is_none() {
                let text = String::from_utf8_lossy(text).into_owned();
                (first, formats) = (Some((text, row.path().to_owned(), row.offset())), matching);
            } else {
                formats.retain(|format| matching.contains(format));
            }
        }
        row_count += 1;
        row_count < MAX_CHECKED_ROWS && (first.is_none() || !formats.is_empty())
    })?;
    match first.filter(|_| !formats.is_empty()) {
        None => Ok(()),
        Some((text, path, offset)) => Err(Error::new(format!(
            "{text:?} could be a date or epoch seconds: {}",
            advise(&formats.join(" or "))
        ))
        .in_column(column)
        .at(input.locate_row(&path, offset))),
    }
}

/// The values of `--time-format`, other than `epoch-s`, under which a number is a plausible time.
fn find_formats(number: &[u8]) -> Vec<&'static str> {
    let integer = number.split(|&byte| byte == b'.').next().unwrap_or_default();
    let patterns: &[_] = match integer.len() {
        6 => &["%y%m%d", "%Y%m"],
        // A spreadsheet drops the leading zero.
        7 | 8 => &["%Y%m%d", "%d%m%Y", "%m%d%Y"],
        // Below that are today's epoch seconds.
        10 if integer > b"2200000000".as_slice() => &["%y%m%d%H%M"],
        10 => &["%Y%m%d%H"],
        12 => &["%Y%m%d%H%M", "%y%m%d%H%M%S"],
        14 => &["%Y%m%d%H%M%S"],
        _ => &[],
    };
    let padded = [&b"0"[..integer.len() % 2], integer].concat();
    let is_plausible = |pattern: &&str| {
        let time = parse_pattern(pattern, &padded);
        time.is_ok_and(|time| (1900..2100).contains(&Offset::UTC.to_datetime(time).year()))
    };
    let mut formats: Vec<_> = patterns.iter().copied().filter(is_plausible).collect();
    formats.extend(match parse_nanos(number, 1).unwrap_or(0).abs() {
        // The years 1990 to 2059.
        32_874..58_441 => Some("spreadsheet"),
        ..100_000_000_000 => None,
        _ if !formats.is_empty() => None,
        100_000_000_000..100_000_000_000_000 => Some("epoch-ms"),
        100_000_000_000_000..100_000_000_000_000_000 => Some("epoch-us"),
        _ => Some("epoch-ns"),
    });
    formats
}

fn suggest_pattern(cause: impl Display) -> Error {
    Error::new(format!(
        "{cause}; for another format, add --time-format with a pattern such as \
         '%d/%m/%Y %H:%M', in which %Q is a time zone's name"
    ))
}

fn parse_iso_8601(text: &[u8]) -> Result<i128> {
    let pieces = Pieces::parse(text.trim_suffix(b" UTC"))?;
    if pieces.offset().is_none() && pieces.time_zone_annotation().is_some() {
        return Err(Error::new("a time zone's name needs its offset, such as +01:00, before it"));
    }
    let datetime = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let offset = pieces.to_numeric_offset().unwrap_or(Offset::UTC);
    Ok(offset.to_timestamp(datetime)?.as_nanosecond())
}

fn parse_pattern(pattern: &str, text: &[u8]) -> Result<Timestamp> {
    let mut time = strtime::parse(pattern, text)?;
    if time.month().is_some() && time.day().is_none() {
        time.set_day(Some(1))?;
    }
    if let (Some(name), None, None) = (time.iana_time_zone(), time.offset(), time.timestamp()) {
        let datetime = time.to_datetime()?;
        // Fails for a local time that a daylight saving transition skips or repeats.
        let timestamp = tz::db().get(name)?.to_ambiguous_timestamp(datetime).unambiguous()?;
        // The database has zones named CET, EET, MET and WET that observe daylight saving time,
        // which the abbreviations do not.
        let is_seasonal = ["CET", "EET", "MET", "WET"].contains(&&*name.to_uppercase());
        if is_seasonal && tz::db().get(name)?.to_offset_info(timestamp).dst().is_dst() {
            return Err(Error::new(format!("{name} is ambiguous during daylight saving time")));
        }
        return Ok(timestamp);
    }
    time.set_offset(time.offset().or(Some(Offset::UTC)));
    Ok(time.to_timestamp()?)
}
