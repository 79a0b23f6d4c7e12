//! The ISO 8601 text of a [`Type::CalendarInterval`](crate::Type::CalendarInterval).

use std::io::Write;

use jiff::SignedDuration;

use super::temporal::{Ticks, parse_duration};
use crate::Buffer;

/// Appends months, days and milliseconds. Their range exceeds that of a `jiff::Span`.
pub(super) fn push_calendar_interval([months, days, millis]: [u32; 3], out: &mut Buffer) {
    out.push(b'P');
    for (count, unit) in [(months / 12, 'Y'), (months % 12, 'M'), (days, 'D')] {
        if count > 0 {
            _ = write!(out, "{count}{unit}");
        }
    }
    if millis > 0 || [months, days] == [0, 0] {
        let time = SignedDuration::from_millis(millis.into()).to_string();
        out.append(time.trim_prefix('P').as_bytes());
    }
}

/// Parses `P1Y2M3DT4H5M6.007S`, or some of its parts, as months, days and milliseconds.
pub(super) fn parse_calendar_interval(text: &[u8]) -> Option<[u32; 3]> {
    let text = str::from_utf8(text).ok()?.trim().strip_prefix('P').filter(|it| !it.is_empty())?;
    let (mut date, time) = text.split_at(text.find('T').unwrap_or(text.len()));
    let mut take_count = |unit: char| match date.split_once(unit) {
        Some((digits, rest)) => digits.parse::<u32>().ok().inspect(|_| date = rest),
        None => Some(0),
    };
    let months = take_count('Y')?.checked_mul(12)?.checked_add(take_count('M')?)?;
    let days = take_count('D')?;
    let nanos = if time.is_empty() { 0 } else { parse_duration(format!("P{time}").as_bytes())? };
    let millis = Ticks::from_nanos(nanos, 3)?.count.try_into().ok()?;
    date.is_empty().then_some([months, days, millis])
}
