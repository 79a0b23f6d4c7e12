//! The value decoder agrees with bincode on any bytes, and decoded values encode to bincode's bytes.
#![no_main]

use std::collections::BTreeMap;
use std::fmt::Debug;

use mr_core::{Buffer, Decimal, value};
use mr_fuzz as _;
use serde::{Deserialize, Serialize};

/// Contains every type that the fast path for flat values supports.
#[derive(Debug, Serialize, Deserialize)]
struct Flat<'a> {
    #[serde(borrow)]
    strings: (&'a str, Option<&'a str>, Option<&'a [u8]>),
    fixed_width: (bool, u8, i8, f32, f64, ()),
    unsigned: (u16, u32, u64),
    signed: (i16, i32, Option<i64>),
}

/// Types that only bincode's own decoder handles.
#[derive(Debug, Serialize, Deserialize)]
enum Nested {
    Unit,
    Wide(u128, i128, char),
    Exact(Decimal),
    Owned { text: String, bytes: Vec<u8> },
    List(Vec<Option<String>>),
    Map(BTreeMap<i64, Vec<u32>>),
}

fn check_against_bincode<'a, V: Debug + Serialize + Deserialize<'a>>(bytes: &'a [u8]) {
    if bytes.first() == Some(&0xFF) {
        // The escape byte, which precedes MessagePack.
        drop(value::decode::<serde::de::IgnoredAny>(bytes));
        return drop(value::decode::<V>(bytes));
    }
    let config = bincode::config::standard().with_limit::<{ 16 << 20 }>();
    let decoded = bincode::serde::borrow_decode_from_slice::<V, _>(bytes, config).ok();
    let Some((expected, len)) = decoded else {
        return assert!(value::decode::<V>(bytes).is_err());
    };
    assert!(len == bytes.len() || value::decode::<V>(bytes).is_err(), "trailing bytes accepted");
    let actual = value::decode::<V>(&bytes[..len]).unwrap();
    // In `Debug` form, NaN equals NaN.
    assert_eq!(format!("{actual:?}"), format!("{expected:?}"));

    let mut encoded = Buffer::default();
    value::encode(&actual, &mut encoded).unwrap();
    assert_eq!(*encoded, bincode::serde::encode_to_vec(&expected, config).unwrap());
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check_against_bincode::<Flat>(bytes);
    check_against_bincode::<(i64, Option<&str>, u32)>(bytes);
    check_against_bincode::<Vec<Nested>>(bytes);
    assert_eq!(value::decode::<&str>(bytes).ok(), str::from_utf8(bytes).ok());
});
