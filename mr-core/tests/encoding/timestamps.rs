//! Dates and times as keys, against the `Ord` of their own types.

use std::fmt::Debug;
use std::time::{Duration, UNIX_EPOCH};

use chrono::{DateTime, FixedOffset, Local, NaiveDate, NaiveTime, Utc};
use jiff::tz::{Offset, TimeZone};
use mr_core::{Desc, key};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::encode_key;

const NANOSECONDS: [u32; 5] = [0, 1, 500_000_000, 500_001_000, 999_999_999];
/// Years from -9,000 to 9,000, and both sides of year 0, 1970 and a leap day.
const SECONDS: [i64; 12] = [
    -346_000_000_000,
    -65_000_000_000,
    -62_167_219_201,
    -62_167_219_200,
    -1,
    0,
    951_782_399,
    951_868_800,
    1_800_000_000,
    1_800_000_001,
    1_800_003_600,
    221_000_000_000,
];
const OFFSET_SECONDS: [i32; 4] = [0, -34_200, 7200, 50_400];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Event<T> {
    time: Option<T>,
}

fn assert_order_and_round_trip<T: Serialize + DeserializeOwned + Ord + Debug>(values: &[T]) {
    let keys: Vec<_> = values.iter().map(encode_key).collect();
    for (value, bytes) in values.iter().zip(&keys) {
        let decoded: T = key::decode(bytes, &mut vec![0; bytes.len()]).unwrap();
        // `Debug` shows the offset, which `Eq` ignores.
        assert_eq!(format!("{decoded:?}"), format!("{value:?}"));
        for (other, other_bytes) in values.iter().zip(&keys).filter(|(other, _)| value < *other) {
            assert!(bytes < other_bytes, "{value:?} must precede {other:?}");
        }
    }
}

/// Checks the values alone and nested.
fn assert_chronological<T>(values: impl IntoIterator<Item = T>)
where
    T: Serialize + DeserializeOwned + Ord + Debug + Clone,
{
    let values = Vec::from_iter(values);
    assert_order_and_round_trip(&values);
    let nest = |time: &T| (7_u8, Desc(Event { time: Some(time.clone()) }), vec![time.clone()]);
    assert_order_and_round_trip(&Vec::from_iter(values.iter().map(nest)));
}

/// Each combination of seconds, nanoseconds and a UTC offset.
fn list_instants() -> impl Iterator<Item = (i64, u32, i32)> + Clone {
    let instants = SECONDS.into_iter().flat_map(|it| NANOSECONDS.map(|nanos| (it, nanos)));
    instants.flat_map(|(seconds, nanos)| OFFSET_SECONDS.map(|offset| (seconds, nanos, offset)))
}

#[test]
fn chrono_types_sort_by_instant() {
    let far_years = [-8_000_000_000_000, 253_402_300_800, 8_000_000_000_000].map(|it| (it, 0, 0));
    let leap_second = [(951_782_399, 1_500_000_000, 0), (951_782_400, 0, 0)];
    let times =
        list_instants().chain(far_years).chain(leap_second).map(|(seconds, nanos, offset)| {
            let time = DateTime::from_timestamp(seconds, nanos).unwrap();
            time.with_timezone(&FixedOffset::east_opt(offset).unwrap())
        });
    assert_chronological(times.clone());
    assert_chronological(times.clone().map(|time| time.with_timezone(&Utc)));
    // Before 1970, local offsets have seconds, which chrono's own text omits.
    let recent_times = times.clone().filter(|time| time.timestamp() > 900_000_000);
    assert_chronological(recent_times.map(|time| time.with_timezone(&Local)));
    assert_chronological(times.clone().map(|time| time.naive_local()));
    assert_chronological::<NaiveDate>(times.clone().map(|time| time.date_naive()));
    assert_chronological::<NaiveTime>(times.map(|time| time.time()));
}

#[test]
fn jiff_types_sort_by_instant() {
    let times = list_instants().map(|(seconds, nanos, offset)| {
        let zone = TimeZone::fixed(Offset::from_seconds(offset).unwrap());
        jiff::ZonedDateTime::new(jiff::Timestamp::new(seconds, nanos as i32).unwrap(), zone)
    });
    assert_chronological(times.clone());
    assert_chronological(times.clone().map(|time| time.timestamp()));
    assert_chronological(times.clone().map(|time| time.datetime()));
    assert_chronological(times.clone().map(|time| time.date()));
    assert_chronological(times.clone().map(|time| time.date().iso_week_date()));
    assert_chronological(times.clone().map(|time| time.time()));
    assert_chronological(times.map(|time| time.timestamp().as_duration()));
}

#[test]
fn time_crate_and_system_times_sort_by_instant() {
    let times = list_instants().map(|(seconds, nanos, offset)| {
        let time = time::OffsetDateTime::from_unix_timestamp(seconds).unwrap();
        let offset = time::UtcOffset::from_whole_seconds(offset).unwrap();
        time.replace_nanosecond(nanos).unwrap().to_offset(offset)
    });
    assert_chronological(times.clone());
    assert_chronological(times.clone().map(Box::new));
    assert_chronological(times.clone().map(|time| time.to_utc()));
    assert_chronological(times.clone().map(|time| time.date()));
    assert_chronological(times.map(|time| time.time()));
    // serde rejects a `SystemTime` before 1970.
    assert_chronological(list_instants().filter_map(|(seconds, nanos, _)| {
        Some(UNIX_EPOCH + Duration::new(seconds.try_into().ok()?, nanos))
    }));
}

#[test]
fn text_that_looks_like_a_timestamp_sorts_by_bytes() {
    let (earlier, later) = ("2027-01-09T09:30:00Z", "2027-01-09T09:30:00.500Z");
    assert_order_and_round_trip(&[earlier, later, "\u{1}\u{3}"].map(String::from));
    assert_eq!(encode_key(&format_args!("{later}")), encode_key(&later));
}

#[test]
fn a_timestamp_decodes_as_text_and_a_truncated_one_is_an_error() {
    let text = "2027-01-09T09:30:00Z";
    let bytes = encode_key(&text.parse::<jiff::Timestamp>().unwrap());
    assert_eq!(key::decode::<&str>(&bytes, &mut [0; 64]).unwrap(), text);
    for len in 0..bytes.len() {
        assert!(key::decode::<&str>(&bytes[..len], &mut [0; 64]).is_err());
    }
}
