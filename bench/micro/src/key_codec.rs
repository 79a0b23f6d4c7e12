//! Encoding and decoding order-preserving keys.

use divan::counter::ItemsCount;
use divan::{Bencher, black_box};
use mr_core::{Buffer, key, parse_int};

use crate::data::{KeyKind, RECORD_COUNT, split_keys};

/// Measures `encode` on each of `keys`.
fn bench_encode<K>(bencher: Bencher, keys: &[K], encode: impl Fn(&K, &mut Buffer)) {
    let mut encoded = Buffer::default();
    bencher.counter(ItemsCount::new(keys.len())).bench_local(|| {
        encoded.clear();
        keys.iter().for_each(|key| encode(key, &mut encoded));
        black_box(&encoded);
    });
}

fn generate_integers() -> Vec<i64> {
    split_keys(&KeyKind::Number.generate_text()).into_iter().filter_map(parse_int).collect()
}

#[divan::bench(args = KeyKind::ALL)]
fn encode_text(bencher: Bencher, kind: KeyKind) {
    let text = kind.generate_text();
    bench_encode(bencher, &split_keys(&text), |key, out| key::encode(key, out).unwrap());
}

/// The mapper's path, where keys borrow from the padded input batch.
#[divan::bench(args = KeyKind::ALL)]
fn encode_padded_text(bencher: Bencher, kind: KeyKind) {
    let text = kind.generate_text();
    let source = text.as_padded_slice();
    bench_encode(bencher, &split_keys(&text), |key, out| {
        key::encode_from(key, source, out).unwrap();
    });
}

#[divan::bench]
fn encode_integer(bencher: Bencher) {
    bench_encode(bencher, &generate_integers(), |key, out| key::encode(key, out).unwrap());
}

#[divan::bench(args = KeyKind::ALL)]
fn decode_text_and_integer(bencher: Bencher, kind: KeyKind) {
    let (text, mut encoded, mut ranges) = (kind.generate_text(), Buffer::default(), Vec::new());
    for key in split_keys(&text).into_iter().zip(generate_integers()) {
        let start = encoded.len();
        key::encode(&key, &mut encoded).unwrap();
        ranges.push(start..encoded.len());
    }
    let mut scratch = [0; 128];
    bencher.counter(ItemsCount::new(RECORD_COUNT)).bench_local(|| {
        for range in &ranges {
            black_box(key::decode::<(&str, i64)>(&encoded[range.clone()], &mut scratch).unwrap());
        }
    });
}
