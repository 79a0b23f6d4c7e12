//! Any bytes decode to an error or to a key, and keys that decode encode in their own order.
#![no_main]

use std::collections::BTreeMap;
use std::fmt::Debug;

use mr_core::{Buffer, Decimal, Desc, key};
use mr_fuzz as _;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Tree {
    Leaf,
    Numbers(i8, u16, i64, u128, i128),
    Exact(Decimal),
    Text { text: String, letter: char, flag: bool },
    Bytes(Vec<u8>),
    Maybe(Option<Box<Tree>>),
    List(Vec<Tree>),
    Map(BTreeMap<String, Tree>),
    Reversed(Desc<Box<Tree>>),
}

fn decode<K: DeserializeOwned>(bytes: &[u8]) -> Option<K> {
    key::Decoder::new(bytes, &mut vec![0; bytes.len()]).read().ok()
}

fn check<K: Ord + Debug + Serialize + DeserializeOwned>(a: &[u8], b: &[u8]) {
    let (Some(a), Some(b)) = (decode::<K>(a), decode::<K>(b)) else { return };
    let [left, right] = [&a, &b].map(|value| {
        let mut bytes = Buffer::default();
        key::encode(value, &mut bytes).unwrap();
        assert_eq!(&key::decode::<K>(&bytes, &mut vec![0; bytes.len()]).unwrap(), value);
        bytes.to_vec()
    });
    assert_eq!(left.cmp(&right), a.cmp(&b), "{a:?} and {b:?}");
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (a, b) = bytes.split_at(bytes.len() / 2);
    check::<Tree>(a, b);
    check::<(Desc<String>, Option<i64>, Desc<Decimal>)>(a, b);
    let spare = &mut vec![0; bytes.len()];
    _ = key::decode::<(&str, Desc<&[u8]>, f64, Desc<f32>, Vec<&str>, Vec<()>)>(bytes, spare);
});
