use std::collections::BTreeMap;
use std::fmt::Debug;
use std::net::IpAddr;

use mr_core::{Buffer, Decimal, value};
use proptest::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::self_describing::{Flattened, Skipping, Untagged};
use crate::{assert_fails, create_seeded_config, encode_value};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Visit<'a> {
    page: &'a str,
    body: Option<&'a [u8]>,
    numbers: (i64, u128, f32),
    lists: BTreeMap<u8, Result<Vec<u8>, String>>,
}

/// Contains every type that the fast path for flat values supports.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Flat<'a> {
    #[serde(borrow)]
    texts: (&'a str, Option<&'a str>, Option<&'a [u8]>),
    small: (bool, u8, i8, f32, f64, ()),
    unsigned: (u16, u32, std::num::Wrapping<u64>),
    signed: (i16, i32, Option<i64>),
    variants: (Result<u16, &'a str>, std::ops::Bound<i32>),
    owned: (String, Vec<Option<u32>>),
}

proptest! {
    #![proptest_config(create_seeded_config())]

    #[test]
    fn flat_codec_matches_bincode(
        texts in ("[a-z]{0,40}|.{0,300}", any::<Option<String>>(), any::<Option<Vec<u8>>>()),
        small: (bool, u8, i8, f32, f64, ()),
        (number, shift, index, corrupt_byte) in (any::<i64>(), 0..64, any::<usize>(), any::<u8>()),
    ) {
        let (config, number) = (bincode::config::standard(), number >> shift);
        let flat = Flat {
            texts: (&texts.0, texts.1.as_deref(), texts.2.as_deref()),
            small,
            unsigned: (number as u16, number as u32, std::num::Wrapping(number as u64)),
            signed: (number as i16, number as i32, Some(number)),
            variants: match shift % 2 {
                0 => (Ok(number as u16), std::ops::Bound::Unbounded),
                _ => (Err(&texts.0), std::ops::Bound::Excluded(number as i32)),
            },
            owned: (texts.0.clone(), (0..shift % 5).map(|it| 900_u32.checked_pow(it as u32)).collect()),
        };
        let mut bytes = encode_value(&flat);
        prop_assert_eq!(&bytes, &bincode::serde::encode_to_vec(&flat, config).unwrap());
        prop_assert_eq!(value::decode_flat(&bytes), Some(flat));

        let index = index % bytes.len();
        prop_assert!(value::decode::<Flat>(&bytes[..index]).is_err());
        bytes[index] = corrupt_byte;
        let expected = bincode::serde::borrow_decode_from_slice::<Flat, _>(&bytes, config).ok();
        let expected = expected.filter(|it| it.1 == bytes.len()).map(|it| it.0);
        prop_assert_eq!(format!("{:?}", value::decode::<Flat>(&bytes).ok()), format!("{expected:?}"));
    }

    #[test]
    fn values_round_trip_unless_truncated_or_extended(
        page: String, body: Option<Vec<u8>>, numbers: (i64, u128, f32), truncated_len: usize
    ) {
        let lists = BTreeMap::from([(1, body.clone().ok_or(page.clone()))]);
        let visit = Visit { page: &page, body: body.as_deref(), numbers, lists };
        let mut bytes = encode_value(&visit);
        let expected = bincode::serde::encode_to_vec(&visit, bincode::config::standard()).unwrap();
        prop_assert_eq!(&bytes, &expected);
        prop_assert_eq!(value::decode::<Visit>(&bytes).unwrap(), visit);
        prop_assert!(value::decode::<Visit>(&bytes[..truncated_len % bytes.len()]).is_err());
        bytes.push(0);
        assert_fails(value::decode::<Visit>(&bytes), "trailing bytes");
    }
}

#[test]
fn integer_width_boundaries_match_bincode() {
    for number in
        [250, 0xffff, 0xffff_ffff].into_iter().flat_map(|boundary: u64| [boundary, boundary + 1])
    {
        let expected = bincode::serde::encode_to_vec(number, bincode::config::standard()).unwrap();
        assert_eq!(
            (encode_value(&number), value::decode_flat(&expected)),
            (expected.clone(), Some(number))
        );
    }
}

#[test]
fn borrowed_strings_are_raw_and_unit_is_empty() {
    assert_eq!(encode_value(&"né"), "né".as_bytes());
    assert_eq!(encode_value(&&b"\0\xFF"[..]), b"\0\xFF");
    assert_eq!(encode_value(&()), b"");
    assert_eq!(value::decode::<&[u8]>(b"\0\xFF").unwrap(), b"\0\xFF");
    assert_eq!(value::decode::<&str>(b"").unwrap(), "");
    assert_fails(value::decode::<&str>(b"\xFF"), "corrupt value");
}

/// Encodes `values` in order with one encoder, and asserts that each is decoded unchanged.
#[track_caller]
fn assert_round_trips<V: Debug + Serialize + DeserializeOwned>(values: &[V]) {
    let mut encoder = value::Encoder::new::<V>(|bytes| value::decode::<V>(bytes).is_ok());
    for expected in values {
        let mut bytes = Buffer::default();
        encoder.encode(expected, &mut bytes).unwrap();
        assert_eq!(format!("{:?}", value::decode::<V>(&bytes).unwrap()), format!("{expected:?}"));
        assert!(value::decode::<V>(&bytes[..bytes.len() - 1]).is_err());
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Tagged {
    Click { address: IpAddr, price: Decimal, body: Vec<u8>, note: Option<Option<()>> },
    Close,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", content = "data")]
enum AdjacentlyTagged {
    Pair(u8, char),
}

#[test]
fn types_that_need_names_or_types_round_trip() {
    let (address, price) = (IpAddr::from([10, 0, 0, 1]), "1.50".parse().unwrap());
    let click = Tagged::Click { address, price, body: vec![0, 255], note: Some(Some(())) };
    assert_round_trips(&[click, Tagged::Close]);
    assert_round_trips(&[AdjacentlyTagged::Pair(1, 'é')]);
    assert_round_trips(&[Untagged::Number(1)]);
    assert_round_trips(&[Flattened::default(), Flattened { inner: Skipping { note: Some(1) } }]);
    assert_round_trips(&[None, Some(Value::Null), Some(json!({"a": [1, -1, 0.5, "", null]}))]);
    assert_round_trips(&[RawValue::from_string("{\"a\": 1.50}".into()).unwrap()]);
    assert_round_trips(&["12345678901234567.890".parse::<rust_decimal::Decimal>().unwrap()]);
    assert_round_trips(&[(
        json!(1),
        i128::MIN,
        u128::MAX,
        f32::NAN,
        Ok::<_, ()>(Some(None::<u8>)),
    )]);
}

#[test]
fn a_rare_part_that_needs_names_or_types_round_trips() {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    enum Message<T> {
        Count(u64),
        Rare(Vec<T>),
    }
    fn check<T: Debug + Serialize + DeserializeOwned>(rare: T) {
        let common = (0..100).map(Message::Count).chain([Message::Rare(Vec::new())]);
        assert_round_trips(&Vec::from_iter(common.chain([Message::Rare(vec![rare])])));
    }
    check(json!([1]));
    check(Skipping::default());
    check(Tagged::Close);

    /// Rejects the samples with which a type is traced, which hides the fields after it.
    #[derive(Debug, Serialize, Deserialize)]
    #[serde(from = "String")]
    struct Validated(String);
    impl From<String> for Validated {
        fn from(text: String) -> Self {
            assert!(text.starts_with("id-"));
            Self(text)
        }
    }
    check((Validated("id-1".into()), json!("a")));
}

#[test]
fn fields_that_are_written_and_read_under_different_names_round_trip() {
    #[derive(Debug, Serialize, Deserialize)]
    #[serde(rename_all(serialize = "camelCase"))]
    struct Renamed {
        user_id: Option<u8>,
        extra: Value,
    }
    #[derive(Debug, Serialize, Deserialize)]
    #[serde(tag = "type")]
    struct WithTag {
        id: u8,
    }
    assert_round_trips(&[Renamed { user_id: Some(1), extra: json!({}) }]);
    assert_round_trips(&[WithTag { id: 1 }]);
}

#[test]
fn a_self_describing_value_borrows_from_its_encoding() {
    let bytes = encode_value(&("text", &b"\xFF"[..], Skipping::default()));
    let (text, body, _) = value::decode::<(&str, &[u8], Skipping)>(&bytes).unwrap();
    assert_eq!((text, body), ("text", &b"\xFF"[..]));
}

#[test]
fn a_plain_value_that_starts_with_the_escape_byte_round_trips() {
    let pairs = (0..=255).flat_map(|second: u8| [(254_u8, second), (255, second)]);
    assert_round_trips(&Vec::from_iter(pairs.clone().map(|it| (it, 7_u64, 'a'))));
    for pair in pairs {
        assert_eq!(value::decode::<(u8, u8)>(&encode_value(&pair)).unwrap(), pair);
    }
}

#[test]
fn corrupt_length_fails_without_a_large_allocation() {
    for len in [1 << 40, u64::MAX] {
        assert_fails(value::decode::<String>(&encode_value(&len)), "corrupt value");
        assert_fails(value::decode::<Vec<u64>>(&encode_value(&len)), "corrupt value");
    }
}

#[test]
fn large_values_round_trip() {
    for len in [(1 << 20) - 8, 3 << 20] {
        let zeros = vec![0u128; len];
        assert!(value::decode::<Vec<u128>>(&encode_value(&zeros)).unwrap() == zeros);
    }
}

#[test]
fn heap_memory_is_estimated_within_a_factor_of_two() {
    assert_eq!(value::heap_bytes(&(1u64, "borrowed", [0u8; 32])), 0);
    assert_eq!(value::heap_bytes(&(1u64, String::new())), 0);
    for (estimate, actual_bytes) in [
        (value::heap_bytes(&"x".repeat(1000)), 1000),
        (value::heap_bytes(&vec![0u8; 1000]), 1000),
        (value::heap_bytes(&(7, vec![0u64; 1000])), 8000),
        (value::heap_bytes(&vec!["x".repeat(100); 100]), 100 * 124),
    ] {
        assert!(
            (actual_bytes..2 * actual_bytes).contains(&estimate),
            "{estimate} for {actual_bytes}"
        );
    }
}

#[test]
fn an_integer_that_is_encoded_wider_than_its_type_is_corrupt() {
    let (as_u32, as_u64) = ([252, 2, 0, 0, 0], [253, 2, 0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(value::decode::<u32>(&as_u32).unwrap(), 2);
    assert_eq!(value::decode::<i64>(&as_u64).unwrap(), 1);
    assert!(value::decode::<u16>(&as_u32).is_err() && value::decode::<i16>(&as_u32).is_err());
    assert!(value::decode::<u32>(&as_u64).is_err() && value::decode::<i32>(&as_u64).is_err());
}
