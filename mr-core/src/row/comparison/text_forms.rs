//! Parses dates, times and booleans in the unambiguous text forms that comparisons accept.

use jiff::civil::Time;
use jiff::fmt::strtime::BrokenDownTime;

use crate::parse_int;
use crate::row::value::temporal::{
    NANOS_PER_SECOND, convert_days_to_nanos, parse_date, parse_time, parse_timestamp,
};

/// Formats in which a leading year or a month's name determines the order of the parts.
#[rustfmt::skip]
const DATE_FORMATS: [&str; 12] = [
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d/%b/%Y", "%b %d, %Y",
    "%B %d, %Y", "%b %d %Y", "%B %d %Y", "%a, %d %b %Y",
];

const UTC_SUFFIXES: [&str; 5] = ["Z", "UTC", "GMT", "+00:00", "+00"];

/// Parses a date or a timestamp as nanoseconds since 1970. Text without an offset is in UTC.
#[inline]
pub(super) fn parse_instant(text: &[u8]) -> Option<i128> {
    parse_short_instant(text)
        .or_else(|| Some(parse_timestamp(text)?.nanos))
        .or_else(|| parse_other_instant(text))
}

/// Fast path for `2027-01-02`, and for `2027-01-02 09:30:00` with an optional `T` and `Z`.
#[inline]
fn parse_short_instant(text: &[u8]) -> Option<i128> {
    let (date, time) = text.split_at_checked(10)?;
    let seconds = match *time.trim_suffix(b"Z") {
        [] if time.is_empty() => 0,
        [b' ' | b'T', h1, h2, b':', m1, m2, b':', s1, s2] => {
            let parse_pair = |tens: u8, ones: u8, limit: u32| {
                let number = char::from(tens).to_digit(10)? * 10 + char::from(ones).to_digit(10)?;
                (number < limit).then_some(number)
            };
            (parse_pair(h1, h2, 24)? * 60 + parse_pair(m1, m2, 60)?) * 60 + parse_pair(s1, s2, 60)?
        }
        _ => return None,
    };
    convert_days_to_nanos(parse_date(date)?).checked_add(i128::from(seconds) * NANOS_PER_SECOND)
}

/// Rewrites `text` as ISO 8601 and parses that.
#[inline(never)]
fn parse_other_instant(text: &[u8]) -> Option<i128> {
    let text = str::from_utf8(text).ok()?.trim();
    let is_compact = text.as_bytes().get(..8).and_then(parse_int).is_some();
    let formats = match is_compact {
        true => &["%Y%m%d"][..],
        false if text.matches(['-', '/', '.', ' ']).nth(1).is_some() => &DATE_FORMATS,
        false => return None,
    };
    let (date, rest) = formats.iter().find_map(|format| {
        let (parts, len) = BrokenDownTime::parse_prefix(format, text).ok()?;
        // A shorter year may be a day, or lack its century.
        Some((parts.to_date().ok().filter(|date| date.year() >= 1000)?, text.get(len..)?))
    })?;
    let iso_text = match rest {
        "" => date.to_string(),
        _ => {
            let time = rest.strip_prefix([' ', 'T', ':', ','])?.trim_start();
            format!("{date}T{}", normalize_time(time)?)
        }
    };
    Some(parse_timestamp(iso_text.as_bytes())?.nanos)
}

/// Parses a time of day as nanoseconds since midnight.
pub(super) fn parse_time_of_day(text: &[u8]) -> Option<i128> {
    parse_time(text)
        .or_else(|| parse_time(normalize_time(str::from_utf8(text).ok()?.trim())?.as_bytes()))
}

/// Rewrites a time such as `9:30`, `9:30 PM` or `09:30:00 +0100` as ISO 8601.
fn normalize_time(text: &str) -> Option<String> {
    let local = UTC_SUFFIXES.iter().find_map(|suffix| text.strip_suffix(suffix)).unwrap_or(text);
    let local = local.trim_end();
    if local.ends_with(['M', 'm']) {
        let parse = |format| Time::strptime(format, local).ok();
        return ["%I:%M:%S%.f %p", "%I:%M %p"].into_iter().find_map(parse).map(|it| it.to_string());
    }
    let padding = if local.find(':') == Some(1) { "0" } else { "" };
    Some(format!("{padding}{}", local.replace(" +", "+").replace(" -", "-")))
}

/// Parses the booleans of SQL dumps and spreadsheets, in any letter case.
#[inline]
pub(crate) fn parse_boolean(text: &[u8]) -> Option<bool> {
    let word = text.trim_ascii();
    let is_one_of =
        |words: [&str; 5]| words.iter().any(|it| word.eq_ignore_ascii_case(it.as_ref()));
    let is_true = is_one_of(["true", "t", "yes", "y", "1"]);
    (is_true || is_one_of(["false", "f", "no", "n", "0"])).then_some(is_true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unambiguous_text_forms_equal_their_iso_form() {
        for (text, iso_text) in [
            ("2027/01/02", "2027-01-02T00:00Z"),
            ("2027.1.2", "2027-01-02T00:00Z"),
            ("20270102", "2027-01-02T00:00Z"),
            ("2 January 2027", "2027-01-02T00:00Z"),
            ("02-JAN-2027", "2027-01-02T00:00Z"),
            ("Jan 2, 2027 9:30 PM", "2027-01-02T21:30Z"),
            ("2027-01-02 09:30:07", "2027-01-02T09:30:07Z"),
            ("2027-1-2 9:30:00.5", "2027-01-02T09:30:00.5Z"),
            ("2027-01-02 09:30:00 -0100", "2027-01-02T10:30Z"),
            ("02/Jan/2027:09:30:00 +0200", "2027-01-02T07:30Z"),
            ("Sat, 02 Jan 2027 09:30:00 GMT", "2027-01-02T09:30Z"),
        ] {
            let expected = iso_text.parse::<jiff::Timestamp>().unwrap().as_nanosecond();
            assert_eq!(parse_instant(text.as_bytes()), Some(expected), "{text}");
        }
    }

    #[test]
    fn ambiguous_and_invalid_dates_are_rejected() {
        for text in [
            "01/02/2027",
            "01/02/03",
            "02-Jan-27",
            "2027-02-30",
            "2027-01",
            "1700010112",
            "2027-01-02 25:00:00",
            "2027-01-02 09:30:00 EST",
        ] {
            assert_eq!(parse_instant(text.as_bytes()), None, "{text}");
        }
    }
}
