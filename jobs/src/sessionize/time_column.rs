//! Reads an event's time from text, or from a column of integers, dates or timestamps.

use mr_runner::{Error, Field, Kind, Result, Row, Ticks, Type, ValueRef, parse_int};

use crate::time::{MAX_EPOCH_SECONDS, NANOS_PER_SECOND, SECONDS_PER_DAY, TimeFormat};

/// The difference of two times within this many seconds of 1970 fits in an `i64`.
const MAX_SECONDS: u128 = (i64::MAX / 2) as u128;

#[derive(Clone)]
pub struct TimeParser {
    pub format: TimeFormat,
    /// Whether the column's type is a date or a timestamp, which needs no format.
    pub is_temporal: bool,
    /// Whether `format` reads an integer as epoch seconds.
    pub is_epoch_seconds: bool,
    /// The kind of a time that may be written back as a number.
    pub plain_kind: Kind,
}

impl TimeParser {
    /// Returns the value of a canonical integer that may be epoch seconds.
    #[inline(always)]
    pub fn parse_plain(&self, Field { kind, bytes }: Field) -> Option<i64> {
        match (bytes.first(), parse_int(bytes)) {
            (Some(b'1'..=b'9'), seconds @ Some(..MAX_EPOCH_SECONDS)) if kind == self.plain_kind => {
                seconds
            }
            _ => None,
        }
    }

    /// Returns the time in field `index` as epoch seconds and nanoseconds, and its text. The text is
    /// NULL if it can be restored from those numbers.
    #[inline]
    pub fn parse_column<'a>(&self, row: Row<'a>, index: usize) -> Result<(i64, u32, Field<'a>)> {
        let name = &row.columns()[index].name;
        let (nanos, text) = match row.value(index) {
            ValueRef::Null => return Err(create_missing_time_error(name)),
            ValueRef::Int(seconds @ 1..MAX_EPOCH_SECONDS)
                if self.is_epoch_seconds && !self.is_temporal =>
            {
                return Ok((seconds, 0, Field::NULL));
            }
            ValueRef::Date(days) if self.is_temporal && days.unsigned_abs() != i32::MAX as u32 => {
                return Ok((i64::from(days) * SECONDS_PER_DAY, 0, Field::NULL));
            }
            ValueRef::Timestamp { ticks, .. } if self.is_temporal => {
                (ticks.to_nanos(), Field::NULL)
            }
            ValueRef::Date(_) if self.is_temporal => (i128::MAX, Field::NULL),
            _ => {
                let field = row.field(index);
                if let Some(seconds) = self.parse_plain(field).filter(|_| self.is_epoch_seconds) {
                    return Ok((seconds, 0, Field::NULL));
                }
                (self.format.parse(field.bytes).map_err(|error| error.in_column(name))?, field)
            }
        };
        let seconds = nanos.div_euclid(NANOS_PER_SECOND);
        if text == Field::NULL && seconds.unsigned_abs() > MAX_SECONDS {
            return Err(
                Error::bad_record("the event's time is infinite or out of range").in_column(name)
            );
        }
        Ok((seconds as i64, (nanos - seconds * NANOS_PER_SECOND) as u32, text))
    }
}

/// Converts a time that was read from a column of `time_type`, a date or a timestamp, back to it.
pub fn restore_time(seconds: i64, nanos: u32, time_type: Type) -> Result<ValueRef<'static>> {
    let Type::Timestamp { digits, utc } = time_type else {
        return Ok(ValueRef::Date((seconds / SECONDS_PER_DAY) as i32));
    };
    let ticks =
        Ticks::from_nanos(i128::from(seconds) * NANOS_PER_SECOND + i128::from(nanos), digits);
    ticks.map(|ticks| ValueRef::Timestamp { ticks, utc }).ok_or_else(|| {
        Error::new(format!(
            "epoch second {seconds} does not fit a timestamp with {digits} decimal places"
        ))
    })
}

#[cold]
fn create_missing_time_error(column: &str) -> Error {
    let condition = format!("\"{}\" is not null", column.replace('"', "\"\""));
    let argument = shlex::try_quote(&condition).unwrap_or_default();
    let cause = format!("the event has no time; to skip such events, add --where {argument}");
    Error::bad_record(cause).in_column(column)
}
