//! The text of a typed value.

use std::io::Write;

use super::ValueRef;
use super::calendar_interval::push_calendar_interval;
use super::temporal::{push_date, push_duration, push_time, push_timestamp};
use crate::number::format::{push_decimal, push_integer};
use crate::{Buffer, Kind};

impl ValueRef<'_> {
    /// Appends the value's text to `out`, and returns its kind. [`parse`](Self::parse) restores
    /// the value from that text.
    #[inline(always)]
    pub fn format(self, out: &mut Buffer) -> Kind {
        match self {
            Self::Null => {}
            Self::Bool(value) => out.append(if value { b"true" } else { b"false" }),
            Self::Int(value) => push_integer(value < 0, value.unsigned_abs(), out),
            Self::Float32(value) => out.append(zmij::Buffer::new().format(value).as_bytes()),
            Self::Float(value) => out.append(zmij::Buffer::new().format(value).as_bytes()),
            Self::Decimal(value) => match value.parts() {
                (mantissa, scale @ 0..=255) => push_decimal(mantissa, scale as u8, out),
                // Appending to a `Buffer` cannot fail.
                _ => _ = write!(out, "{value}"),
            },
            Self::BigNumber(bytes) | Self::Text(bytes) | Self::Bytes(bytes) | Self::Json(bytes) => {
                out.append(bytes);
            }
            Self::Date(days) => push_date(days, out),
            Self::Timestamp { ticks, utc } => push_timestamp(ticks, utc, out),
            Self::Time { ticks, utc } => push_time(ticks, utc, out),
            Self::Duration(ticks) => push_duration(ticks, out),
            Self::CalendarInterval(parts) => push_calendar_interval(parts, out),
            Self::Uuid(bytes) => push_uuid(bytes, out),
            #[cfg(feature = "parquet")]
            Self::List(_) | Self::Struct(_) | Self::Map(_) => self.format_json(out),
        }
        self.kind()
    }

    /// The kind of the value's [text](Self::format).
    #[inline]
    pub fn kind(self) -> Kind {
        match self {
            Self::Null => Kind::Null,
            Self::Bool(_) => Kind::Bool,
            Self::Int(_)
            | Self::Float32(_)
            | Self::Float(_)
            | Self::Decimal(_)
            | Self::BigNumber(_) => Kind::Number,
            Self::Json(_) => Kind::Json,
            #[cfg(feature = "parquet")]
            Self::List(_) | Self::Struct(_) | Self::Map(_) => Kind::Json,
            _ => Kind::Text,
        }
    }
}

fn push_uuid(bytes: [u8; 16], out: &mut Buffer) {
    for (index, byte) in bytes.into_iter().enumerate() {
        let separator = if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" };
        _ = write!(out, "{separator}{byte:02x}");
    }
}
