use std::collections::{BTreeMap, BinaryHeap, HashMap, HashSet, VecDeque};
use std::fmt::Debug;

use mr_core::key::{self, Decoder, Encoded};
use mr_core::{Buffer, Desc, Result};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::self_describing::{Flattened, Skipping, Untagged};
use crate::{assert_fails, create_seeded_config, encode_key, encode_value};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Tree {
    Leaf,
    Flag(bool, char),
    Named { name: String, rank: Desc<Option<i16>> },
    List(Vec<Tree>),
    Reversed(Desc<Box<Tree>>),
    Map(BTreeMap<u8, Vec<u8>>),
}

fn decode<K: DeserializeOwned>(bytes: &[u8]) -> Result<K> {
    key::decode(bytes, &mut vec![0; bytes.len()])
}

/// Asserts that the encoded keys sort as `Ord` does, are prefix-free, and decode to the originals.
fn assert_order_and_round_trip<K: Ord + Debug + Serialize + DeserializeOwned>(keys: &[K]) {
    let encoded: Vec<_> = keys.iter().map(encode_key).collect();
    for (key, bytes) in keys.iter().zip(&encoded) {
        assert_eq!(decode::<K>(bytes).unwrap(), *key);
        for (other, other_bytes) in keys.iter().zip(&encoded) {
            assert_eq!(bytes.cmp(other_bytes), key.cmp(other), "{key:?} and {other:?}");
            assert_eq!(bytes.starts_with(other_bytes), key == other, "{key:?} and {other:?}");
        }
    }
}

fn generate_bytes() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![vec(select(&[0, 1, 2, 254, 255]), 0..4), vec(any::<u8>(), 0..70)]
}

fn generate_tree() -> impl Strategy<Value = Tree> {
    let name = vec(select(&['\0', '\u{1}', 'a', 'é']), 0..3).prop_map(String::from_iter);
    prop_oneof![
        Just(Tree::Leaf),
        any::<(bool, char)>().prop_map(|(flag, letter)| Tree::Flag(flag, letter)),
        (name, any::<Option<i16>>())
            .prop_map(|(name, rank)| Tree::Named { name, rank: Desc(rank) }),
        btree_map(0..3u8, generate_bytes(), 0..3).prop_map(Tree::Map),
    ]
    .prop_recursive(4, 8, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Tree::List),
            inner.prop_map(|tree| Tree::Reversed(Desc(Box::new(tree)))),
        ]
    })
}

proptest! {
    #![proptest_config(create_seeded_config())]

    #[test]
    fn nested_keys_keep_their_order(keys in vec(generate_tree(), 5)) {
        assert_order_and_round_trip(&keys);
    }

    #[test]
    fn floats_keep_their_order(left: f64, right: f64, narrow: f32) {
        prop_assert_eq!(Some(encode_key(&left).cmp(&encode_key(&right))), left.partial_cmp(&right));
        prop_assert_eq!(decode::<Desc<f64>>(&encode_key(&Desc(left))).unwrap().0, left);
        prop_assert_eq!(decode::<f32>(&encode_key(&narrow)).unwrap(), narrow);
    }

    #[test]
    fn borrowed_and_owned_byte_sequences_encode_equally(first in generate_bytes(), second in generate_bytes()) {
        let borrowed = (&first[..], Some(Desc(&second[..])), vec![&first[..]]);
        let owned = (first.clone(), Some(Desc(VecDeque::from(second.clone()))), vec![first.clone()]);
        let bytes = encode_key(&borrowed);
        prop_assert_eq!(&encode_key(&owned), &bytes);
        let mut scratch = vec![0; bytes.len()];
        prop_assert_eq!(borrowed, key::decode(&bytes, &mut scratch).unwrap());
        prop_assert_eq!(owned, decode(&bytes).unwrap());
        assert_order_and_round_trip(&[first, second]);
    }

    #[test]
    fn corrupt_keys_never_decode_to_the_original(key in generate_tree(), index: usize, change in 1..=255u8) {
        let mut bytes = encode_key(&key);
        let index = index % bytes.len();
        prop_assert!(decode::<Tree>(&bytes[..index]).is_err());
        bytes[index] ^= change;
        prop_assert_ne!(decode::<Tree>(&bytes).ok(), Some(key));
    }
}

#[test]
fn integers_keep_their_order_at_every_change_of_length() {
    let boundaries = (0..127).map(|bit| 1i128 << bit).chain([112, i128::MAX]);
    let numbers: Vec<_> =
        boundaries.flat_map(|boundary| [boundary, boundary - 1, -boundary, !boundary]).collect();
    assert_order_and_round_trip(&numbers);
    assert_order_and_round_trip(
        &numbers.iter().map(|&number| Desc(number as u128)).collect::<Vec<_>>(),
    );
    assert_order_and_round_trip(&[256, -1, 1, i64::MIN, 0, i64::MAX].map(Desc));
    for number in numbers {
        assert_eq!(decode::<i64>(&encode_key(&number)).ok(), number.try_into().ok());
        assert_eq!(decode::<u8>(&encode_key(&number)).ok(), number.try_into().ok());
    }
}

#[test]
fn an_integer_encodes_equally_in_every_width() {
    assert_eq!(
        encode_key(&(-1i8, -1i32, 200u8, i64::MIN)),
        encode_key(&(-1, -1i64, 200i16, -1i128 << 63))
    );
    assert_eq!(encode_key(&(0, 111, 112, -1, 256)), [0x80, 0xEF, 0xF0, 112, 0x7F, 0xF1, 1, 0]);
}

#[test]
fn equal_floats_are_one_key_and_nan_is_last() {
    assert_eq!(encode_key(&0.0), encode_key(&-0.0));
    assert_eq!(encode_key(&f64::NAN), encode_key(&f64::from_bits(u64::MAX)));
    let ascending = [f64::NEG_INFINITY, -1.5, 0.0, f64::INFINITY, f64::NAN];
    assert!(ascending.iter().map(encode_key).is_sorted_by(|left, right| left < right));
}

#[test]
fn a_string_sorts_before_its_extensions() {
    assert_order_and_round_trip(
        &[("", 9), ("a", 9), ("a\0", 1), ("a ", 0)].map(|(text, n)| (text.to_owned(), n)),
    );
    assert_ne!(encode_key(&("ab", "c")), encode_key(&("a", "bc")));
}

#[test]
fn text_of_every_length_is_escaped_at_every_index() {
    for len in 0..50 {
        for (index, special) in (0..=len).flat_map(|index| [(index, 0), (index, 1)]) {
            let text: Vec<u8> =
                (0..len).map(|i| if i == index { special } else { 2 + i }).collect();
            let escape = |&byte: &u8| if byte < 2 { vec![1, byte + 1] } else { vec![byte] };
            let expected: Vec<u8> = text.iter().flat_map(escape).chain([0]).collect();
            assert_eq!(encode_key(&text[..]), expected);
            assert_eq!(key::decode::<&[u8]>(&expected, &mut [0; 64]).unwrap(), text);
        }
    }
}

#[test]
fn plain_text_is_borrowed_and_escaped_text_needs_a_scratch_buffer() {
    assert_eq!(key::decode::<&str>(b"word\0", &mut []).unwrap(), "word");
    assert_fails(key::decode::<&str>(&encode_key("\0"), &mut []), "the buffer for decoding");
    assert_fails(decode::<String>(b"\xFF\0"), "UTF-8");
    assert_fails(decode::<u8>(&encode_key(&(1, 2))), "trailing bytes");
}

#[test]
fn encoded_suffixes_are_copied_and_decoded_incrementally() {
    let tail = encode_key(&("a\0", Desc(7)));
    let bytes = encode_key(&(1, Desc(Encoded(&tail))));
    assert_eq!(bytes, encode_key(&(1, Desc("a\0"), 7)));
    let mut scratch = [0; 16];
    assert_eq!((1, Desc(Encoded(&tail))), key::decode(&bytes, &mut scratch).unwrap());

    let mut decoder = Decoder::new(&bytes, &mut scratch);
    assert_eq!(decoder.read::<(u8, Desc<&str>)>().unwrap(), (1, Desc("a\0")));
    assert_eq!(decoder.rest(), encode_key(&7));
    assert_eq!(mr_core::value::decode::<Encoded>(&encode_value(&Encoded(&tail))).unwrap().0, tail);
}

#[test]
fn desc_is_transparent_outside_keys() {
    assert_eq!(serde_json::to_string(&Desc((1, "a"))).unwrap(), r#"[1,"a"]"#);
    assert_eq!(encode_value(&Desc(300)), encode_value(&300));
}

#[test]
fn types_without_a_sound_encoding_are_refused() {
    let out = &mut Buffer::default();
    assert_fails(key::encode(&HashMap::from([(1, 2)]), out), "use a BTreeMap");
    assert_fails(key::encode(&HashSet::from([1]), out), "has no order");
    assert_fails(key::encode(&BinaryHeap::from([1]), out), "has no order");
    assert_fails(key::encode(&Skipping::default(), out), "`note` cannot be left out");
    assert_fails(key::encode(&Flattened::default(), out), "flatten");
    assert_fails(decode::<Untagged>(&encode_key(&Untagged::Number(1))), "untagged");
}

#[test]
fn excessive_nesting_is_an_error() {
    let list_of_a_list = &encode_key(&Tree::List(vec![Tree::Leaf]))[..2];
    assert_fails(decode::<Tree>(&list_of_a_list.repeat(100_000)), "nesting depth");
}

proptest! {
    #![proptest_config(crate::create_seeded_config())]

    #[test]
    fn rust_decimal_keys_sort_by_value(parts in prop::array::uniform2((any::<i128>(), 33..128, 0..=28_u32))) {
        use rust_decimal::Decimal;
        let [first, second] =
            parts.map(|(bits, shift, scale)| Decimal::from_i128_with_scale(bits >> shift, scale));
        prop_assert_eq!(encode_key(&first).cmp(&encode_key(&&second)), first.cmp(&second));
        prop_assert_eq!(encode_key(&first), encode_key(&first.normalize()));

        let expected = (Desc(Some(first)), Box::new(second));
        let bytes = encode_key(&expected);
        let decoded = key::decode::<(Desc<Option<Decimal>>, Box<Decimal>)>(&bytes, &mut []);
        prop_assert_eq!(decoded.unwrap(), expected);
    }
}
